# Exponential and Weibull recalibration on time transformed by H0(t) = 0.05 * t^1.2.
source("shared.R")
suppressMessages(library(survey))

H0 <- function(t) 0.05 * t^1.2
MODELS <- list(
  "exponential intercept" = list(dist = "exponential",
                                 formula = Surv(H0(stop), event) ~ offset(-pi)),
  "exponential slope" = list(dist = "exponential", formula = Surv(H0(stop), event) ~ pi),
  "weibull slope" = list(dist = "weibull", formula = Surv(H0(stop), event) ~ pi)
)

# survey multiplies its covariance by m / (m - 1) for m units, which coxph and prsrecal do not.
by_survreg <- function(d, design) lapply(MODELS, function(model) {
  settings <- list(model$formula, dist = model$dist, control = EXACT_SURVREG)
  if (!robust(design)) {
    fit <- do.call(survreg, c(settings, list(data = d)))
    return(c(hazard_scale(fit), loglik = fit$loglik[2]))
  }
  plan <- svydesign(~unit, weights = ~w, data = d)
  fit <- do.call(svysurvreg, c(settings, list(design = plan)))
  hazard_scale(fit, fit$var * (1 - 1 / length(unique(d$unit))))
})

# survreg has no delayed entry, so the likelihood is written out and differentiated by deriv().
by_likelihood <- function(d, design) {
  free <- list("exponential intercept" = "a", "exponential slope" = c("a", "b"),
               "weibull intercept" = c("a", "k"), "weibull slope" = c("a", "b", "k"))
  rows <- list(event = d$event, x = d$pi, late = d$start > 0, u = H0(d$stop),
               v = ifelse(d$start > 0, H0(d$start), 1))
  lapply(free, function(names) {
    at <- function(expression, theta, data) {
      values <- modifyList(list(a = 0, b = 1, k = 1), as.list(setNames(theta, names)))
      eval(deriv(expression, names, hessian = TRUE), c(values, data))
    }
    each_row <- function(theta) at(~ event * (a + b * x + log(k) + (k - 1) * log(u)) -
                                     exp(a + b * x) * (u^k - late * v^k), theta, rows)
    scores <- function(theta) d$w * attr(each_row(theta), "gradient")
    information <- function(theta) -colSums(d$w * attr(each_row(theta), "hessian"))
    theta <- nlminb(c(a = 0, b = 1, k = 1)[names], function(t) -sum(d$w * each_row(t)),
                    lower = c(a = -Inf, b = -Inf, k = 0.01)[names])$par
    for (i in 1:5) theta <- theta + solve(information(theta), colSums(scores(theta)))
    covariance <- solve(information(theta))
    if (robust(design)) covariance <- crossprod(rowsum(scores(theta), d$unit) %*% covariance)
    # The risk over (2, 5], with a delta-method interval for its log cumulative hazard.
    window <- at(~ a + b * x + log(u^k - v^k), theta, list(x = INDEXES, u = H0(5), v = H0(2)))
    gradient <- attr(window, "gradient")
    margin <- qnorm(0.975) * sqrt(rowSums(gradient %*% covariance * gradient))
    estimates(theta, covariance, loglik = sum(d$w * each_row(theta)),
              risks = 1 - exp(-exp(c(window) + outer(margin, c(0, -1, 1)))))
  })
}

store("parametric", list(
  survreg = each(c("plain", "weights", "cluster", "weights+cluster"), by_survreg),
  likelihood = each(c("plain", "entry", "entry+weights", "entry+weights+cluster"), by_likelihood)
))
