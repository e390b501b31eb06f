# Random-effects meta-analysis by metafor, with REML and Knapp and Hartung's intervals.
source("shared.R")
suppressMessages(library(metafor))

pooled <- function(spread) {
  k <- 1:9
  fit <- rma(spread * sin(3 * k) + 0.05 * cos(k), sei = 0.03 + 0.02 * k, method = "REML",
             test = "knha", control = list(threshold = 1e-13, maxiter = 1000))
  p <- predict(fit)
  c(p$pred, p$ci.lb, p$ci.ub, p$pi.lb, p$pi.ub, fit$tau2)
}
store("meta_analysis", list(none = pooled(0), some = pooled(0.15), much = pooled(0.8)))
