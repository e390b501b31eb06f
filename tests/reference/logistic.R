# Logistic recalibration under each sampling design.
source("shared.R")
suppressMessages({library(sandwich); library(survey); library(brglm2)})

FORMULAS <- list(intercept = event ~ offset(eta), slope = event ~ eta)

by_sandwich <- function(d, design) lapply(FORMULAS, function(formula) {
  fit <- logistic(formula, d)
  covariance <- if (!robust(design)) vcov(fit, dispersion = 1) else
    vcovCL(fit, cluster = d$unit, type = "HC0", cadjust = has(design, "cluster"))
  x <- cbind(1, INDEXES - 1)[, seq_along(coef(fit)), drop = FALSE]
  link <- predict(fit, data.frame(eta = INDEXES - 1))
  margin <- qnorm(0.975) * sqrt(rowSums(x %*% covariance * x))
  estimates(coef(fit), covariance, loglik = -deviance(fit) / 2,
            risks = unname(plogis(link + outer(margin, c(0, -1, 1)))))
})

by_survey <- function(d, design) lapply(FORMULAS, function(formula) {
  plan <- svydesign(~unit, strata = if (!has(design, "cluster")) ~event, weights = ~w, data = d)
  if (has(design, "prevalence")) plan <- postStratify(plan, ~event, xtabs(w ~ event, d))
  start <- coef(logistic(formula, d))
  fit <- do.call(svyglm, list(formula, plan, family = quasibinomial, start = start))
  estimates(coef(fit), vcov(fit))
})

firth <- function(d, design) {
  d <- d[1:60, ]
  d$x2 <- as.numeric(d$event == 0 & seq_len(60) %% 4 == 0)  # separated
  formulas <- list(intercept = event ~ offset(I(0.6 * x1 + 0.3 * x2 + 0.2 * x3 - 1)),
                   slope = event ~ I(0.6 * x1 + 0.3 * x2 + 0.2 * x3 - 1),
                   refit = event ~ x1 + x2 + x3)
  lapply(formulas, function(formula) {
    fit <- glm(formula, binomial, d, method = "brglmFit", type = "AS_mean", epsilon = 1e-10,
               maxit = 1000, start = rep(0, ncol(model.matrix(formula, d))), slowit = 0.5)
    stopifnot(fit$converged)
    estimates(coef(fit), vcov(fit))
  })
}

# Likelihood-ratio tests, and the first-order dfbeta of the first five people.
checks <- function(d, design) {
  deviances <- sapply(c(event ~ 0 + offset(eta), FORMULAS), function(f) deviance(logistic(f, d)))
  fit <- logistic(FORMULAS$slope, d)
  list(tests = unname(c(-diff(deviances), deviances[1] - deviances[3])),
       dfbeta = unname((estfun(fit) %*% bread(fit) / nrow(d))[1:5, ]))
}

store("logistic", list(
  sandwich = each(c("plain", "weights", "cluster", "weights+cluster"), by_sandwich),
  survey = each(c("weights+cluster", "prevalence", "weights+prevalence", "cluster+prevalence"),
                by_survey),
  firth = each("plain", firth),
  checks = each("plain", checks)
))
