# What the scripts share. The one argument is the folder of cohorts; see regenerate.py.
suppressMessages(library(survival))

COHORTS <- c("mgus2", "retinopathy", "yearly", "untied")
EXACT_GLM <- glm.control(epsilon = 1e-14, maxit = 100)
EXACT_COX <- coxph.control(eps = 1e-13, toler.chol = 1e-14, iter.max = 100)
EXACT_SURVREG <- survreg.control(rel.tolerance = 1e-14, maxiter = 200)
INDEXES <- c(-1, 0.25, 1.5)

has <- function(design, word) grepl(word, design, fixed = TRUE)

# A cohort, with the columns w, unit, start and stop as the design makes them.
cohort <- function(name, design = "plain") {
  d <- read.csv(file.path(commandArgs(TRUE)[1], paste0(name, ".csv")))
  d$w <- if (has(design, "weights")) d$weight else 1
  if (has(design, "prevalence")) {
    d$w <- ifelse(d$event == 1, 0.05, 0.95) * d$w / ave(d$w, d$event, FUN = sum) * nrow(d)
  }
  d$unit <- if (has(design, "cluster")) d$family else seq_len(nrow(d))
  d$start <- if (has(design, "entry")) d$entry else 0
  d$stop <- if (has(design, "entry")) d$exit else d$time
  d
}

robust <- function(design) grepl("weights|cluster|prevalence", design)
named <- function(values, f) sapply(values, f, simplify = FALSE)
each <- function(designs, f, cohorts = COHORTS) {
  named(cohorts, function(name) named(designs, function(design) f(cohort(name, design), design)))
}
estimates <- function(params, covariance, ...) {
  list(params = unname(params), covariance = unname(as.matrix(covariance)), ...)
}

logistic <- function(formula, d) {
  fit <- do.call(glm, list(formula, quasibinomial, d, weights = d$w, control = EXACT_GLM))
  # One more pass, so that the working weights behind the errors are those of the final estimate.
  update(fit, start = coef(fit))
}

cox <- function(terms, d, design = "plain") {
  formula <- as.formula(paste("Surv(start, stop, event) ~", terms))
  settings <- list(formula, d, weights = d$w, control = EXACT_COX, model = TRUE, x = TRUE)
  do.call(coxph, c(settings, if (robust(design)) list(cluster = d$unit)))
}

# survreg's log-time parameters as hazard-scale coefficients, and for Weibull a shape.
hazard_scale <- function(fit, covariance = vcov(fit)) {
  b <- coef(fit)
  if (nrow(covariance) == length(b)) return(estimates(-b, covariance))
  params <- c(-b, 1) / fit$scale
  jacobian <- cbind(rbind(diag(-1 / fit$scale, length(b)), 0), -params)
  estimates(params, jacobian %*% covariance %*% t(jacobian))
}

store <- function(script, answers) {
  loaded <- sort(setdiff(.packages(), c(getOption("defaultPackages"), "base")))
  versions <- named(loaded, function(name) as.character(packageVersion(name)))
  answers <- c(list(versions = c(R = as.character(getRversion()), versions)), answers)
  json <- jsonlite::toJSON(answers, digits = I(12), auto_unbox = TRUE, pretty = 1, na = "null")
  writeLines(json, paste0(script, ".json"))
}
