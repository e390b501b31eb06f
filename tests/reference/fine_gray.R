# Fine and Gray's model, by cmprsk's crr and by survival's finegray.
source("shared.R")
library(cmprsk)

fine_gray <- function(d, design) {
  x <- as.matrix(d[c("x1", "x2", "x3")])
  times <- unname(quantile(d$time[d$status == 1], c(0.25, 0.5, 0.8), type = 1)) + 1e-6
  at <- function(curve) curve[findInterval(times, curve[, 1]), -1]
  fit <- crr(d$time, d$status, x, gtol = 1e-12, maxiter = 50)
  rows <- finegray(Surv(time, factor(status)) ~ ., transform(d, id = seq_len(nrow(d))), etype = 1)
  efron <- coxph(Surv(fgstart, fgstop, fgstatus) ~ x1 + x2 + x3, rows, weights = fgwt,
                 cluster = id, control = EXACT_COX)
  list(crr = estimates(fit$coef, fit$var), efron = estimates(coef(efron), vcov(efron)),
       times = times, at_zero = at(predict(fit, c(0, 0, 0))), risks = t(at(predict(fit, x[1:5, ]))))
}

store("fine_gray", each("plain", fine_gray, c("mgus2", "untied")))
