# Cumulative incidence from two cause-specific Cox models of the source's index.
source("shared.R")
suppressMessages({library(riskRegression); library(prodlim)})

incidence <- function(d, design) {
  fit <- CSC(Hist(time, status) ~ pi, d, control = EXACT_COX)
  at <- function(...) predict(fit, data.frame(pi = INDEXES), cause = 1, ...)
  errors <- at(times = c(2.5, 5), se = TRUE, confint = FALSE)
  list(
    slopes = unname(unlist(coef(fit))),
    product_limit = at(times = c(2.5, 5))$absRisk,
    exponential = at(times = c(2.5, 5), product.limit = FALSE)$absRisk,
    se = errors$absRisk.se,
    # For the short grid, each cause's Efron baseline at an index of 0, to integrate by hand.
    hazards = if (length(unique(d$time)) < 20) lapply(unname(fit$models), function(model) {
      predictCox(model, newdata = data.frame(pi = 0), times = 1:5)$cumhazard[1, ]
    })
  )
}

store("competing", list(csc = each("plain", incidence, COHORTS[-2])))
