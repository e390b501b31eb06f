# Times R's packages on a cohort. Usage: Rscript peers.R cohort.csv JOB. Prints JSON.
arguments <- commandArgs(trailingOnly = TRUE)
suppressMessages(library(survival))
d <- read.csv(arguments[1])
horizon <- 3650

cox <- function(formula) function() {
  fit <- coxph(formula, data = d, model = TRUE)
  basehaz(fit, centered = FALSE)
  c(coef(fit), sqrt(vcov(fit)))
}

job <- switch(arguments[2],
  cox = cox(Surv(days, died) ~ pi),
  entry = cox(Surv(age_in, age_out, died) ~ pi),
  bare = {
    x <- cbind(d$pi)
    y <- Surv(d$days, d$died)
    function() {
      fit <- coxph.fit(x, y, NULL, NULL, NULL, coxph.control(), NULL, "efron", NULL, resid = FALSE)
      c(fit$coefficients, sqrt(fit$var))
    }
  },
  weibull = function() {
    fit <- survreg(Surv(1e-5 * days^1.1, died) ~ pi, data = d)
    c(coef(fit), fit$scale)
  },
  binary = {
    suppressMessages({ library(rms); library(pROC) })
    function() {
      stats <- val.prob(d$risk, d$y, pl = FALSE)
      interval <- ci.auc(roc(d$y, d$risk, quiet = TRUE))
      c(stats[["Slope"]], stats[["Brier"]], interval[2], (interval[3] - interval[2]) / qnorm(0.975))
    }
  },
  survival = {
    suppressMessages(library(riskRegression))
    d$predicted <- 1 - exp(-exp(d$pi) * 1e-5 * horizon^1.1)
    function() {
      score <- Score(list(d$predicted), Surv(days, died) ~ 1, data = d, times = horizon,
                     null.model = FALSE)
      harrell <- concordance(Surv(days, died) ~ pi, data = d, reverse = TRUE, ymax = horizon)
      c(score$AUC$score$AUC, score$Brier$score$Brier, harrell$concordance)
    }
  },
  bootstrap = {
    suppressMessages(library(rms))
    function() {
      table <- validate(lrm(y ~ eta, data = d, x = TRUE, y = TRUE), B = 50)
      c(0.5 + table["Dxy", "index.corrected"] / 2, table["B", "index.corrected"])
    }
  }
)

clock <- if (Sys.getenv("PRSRECAL_CLOCK") == "cpu") c("user.self", "sys.self") else "elapsed"
seconds <- Inf
for (run in 1:(2 + 3 * (arguments[2] == "bare"))) seconds <- min(seconds, system.time(answer <- job())[clock] |> sum())
cat(sprintf('{"seconds": %.4f, "answer": [%s]}', seconds, toString(sprintf("%.15g", answer))))
