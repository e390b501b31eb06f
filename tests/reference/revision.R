# Refits, new predictors, forward selection, shrinkage, the closed test and splines.
source("shared.R")
suppressMessages({library(sandwich); library(rms)})

H0 <- function(t) 0.05 * t^1.2
FAMILIES <- c("logistic", "cox", "exponential", "weibull")

# Hazard-scale or log-odds estimates in any family; `fixed` is an offset.
fit_in <- function(family, terms, d, design = "plain", fixed = 0) {
  d$fixed <- fixed
  terms <- paste(c(terms, "offset(fixed)"), collapse = " + ")
  if (family == "cox") {
    fit <- cox(terms, d, design)
    return(estimates(coef(fit), if (is.null(coef(fit))) NA else vcov(fit),
                     loglik = rev(fit$loglik)[1]))
  }
  if (family == "logistic") {
    fit <- logistic(as.formula(paste("event ~", terms)), d)
    covariance <- if (robust(design)) vcovHC(fit, "HC0") else vcov(fit, dispersion = 1)
    return(estimates(coef(fit), covariance, loglik = -deviance(fit) / 2))
  }
  d$fixed <- -d$fixed
  fit <- survreg(as.formula(paste("Surv(H0(stop), event) ~", terms)), d, dist = family,
                 control = EXACT_SURVREG)
  c(hazard_scale(fit), loglik = fit$loglik[2])
}
index <- function(family) if (family == "logistic") "eta" else "pi"
INDEX <- "I(0.6 * x1 + 0.3 * x2 + 0.2 * x3)"

# The likelihood ratio, or with weights the Wald test of the added coefficients, which come last.
gain <- function(larger, smaller, design) {
  df <- length(larger$params) - length(smaller$params)
  added <- tail(seq_along(larger$params), df)
  b <- larger$params[added]
  statistic <- if (!robust(design)) 2 * (larger$loglik - smaller$loglik) else
    sum(b * solve(larger$covariance[added, added], b))
  c(statistic, df)
}

forward <- function(family, terms, pool, d, design) {
  repeat {
    current <- fit_in(family, terms, d, design)
    # With the index in the model, the last of the source's own predictors adds nothing.
    pool <- Filter(function(term) {
      x <- model.matrix(reformulate(c(terms, term)), d)
      qr(x)$rank == ncol(x)
    }, setdiff(pool, terms))
    log_p <- sapply(pool, function(term) {
      test <- gain(fit_in(family, c(terms, term), d, design), current, design)
      pchisq(test[1], test[2], lower.tail = FALSE, log.p = TRUE)
    })
    if (!length(pool) || min(log_p) >= log(0.05)) return(c(current, list(terms = I(terms))))
    terms <- c(terms, pool[which.min(log_p)])
  }
}

ladder <- function(d, design) {
  named(if (robust(design)) FAMILIES[1:2] else FAMILIES, function(family) {
    fit <- function(...) fit_in(family, c(...), d, design)
    own <- c("x1", "x2", "x3")
    new <- c("extra", "noise", "stage")
    line <- fit(index(family))
    test <- gain(fit(index(family), "x2", "x3"), line, design)
    list(
      refit = fit(own),
      shrinkage = max(0, 1 - test[2] / test[1]),
      add = fit(index(family), "extra", "stage"),
      refit_add = fit(own, "extra"),
      revise = forward(family, INDEX, own, d, design)["loglik"],
      revise_candidates = forward(family, INDEX, c(own, new), d, design)[c("loglik", "terms")],
      refit_candidates = forward(family, own, new, d, design)
    )
  })
}

# Each simpler model against the refit. The unchanged Cox source is tested as an exponential one.
closed <- function(d, design) named(FAMILIES[1:3], function(family) {
  own <- c("x1", "x2", "x3")
  loglik <- function(terms, fixed = 0, of = family) fit_in(of, terms, d, fixed = fixed)$loglik
  none <- if (family == "logistic")
    loglik(own) - sum(dbinom(d$event, 1, plogis(d$eta), log = TRUE)) else
    loglik(own, of = "exponential") - sum(d$event * d$pi - exp(d$pi) * H0(d$stop))
  2 * c(none, loglik(own) - c(loglik("1", d$pi), loglik("pi")))
})

splines <- function(d, design) {
  knots <- c(-0.5, 0.2, 0.6, 1.1)
  d$basis <- rcspline.eval(d$pi, knots, inclx = TRUE)
  odds <- lrm(event ~ rcs(pi, c(-0.5, 0.2, 0.6, 1.1)), d, eps = 1e-12, maxit = 50)
  list(knots = knots, logistic = estimates(coef(odds), vcov(odds)), cox = fit_in("cox", "basis", d),
       risks = unname(predict(odds, data.frame(pi = c(-4, INDEXES, 4)), type = "fitted")))
}

store("revision", list(
  ladder = each(c("plain", "weights"), ladder, COHORTS[1:3]),
  closed = each("plain", closed, COHORTS[1:3]),
  splines = each("plain", splines, COHORTS[-2])
))
