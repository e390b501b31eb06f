# Cox recalibration with Efron's ties, and the risks that survfit gives from it.
source("shared.R")

DESIGNS <- c("plain", "weights", "cluster", "weights+cluster",
             "entry", "entry+weights", "entry+cluster", "entry+weights+cluster")
TIMES <- c(1, 2.5, 5)

# A row per person and a column per time.
risks <- function(fit, people, times = TIMES, ...) {
  found <- lapply(seq_len(nrow(people)), function(i) {
    summary(survfit(fit, people[i, , drop = FALSE], conf.type = "log-log", ...), times)
  })
  lapply(c(risk = "surv", lower = "upper", upper = "lower"), function(part) {
    1 - t(sapply(found, function(one) c(one[[part]])))
  })
}

slope <- function(d, design) {
  fit <- cox("pi", d, design)
  people <- data.frame(pi = INDEXES)
  found <- risks(fit, people, if (has(design, "entry")) TIMES + 3 else TIMES)
  c(estimates(coef(fit), vcov(fit), loglik = fit$loglik[2]),
    if (robust(design)) found["risk"] else found,
    list(dfbeta = unname(residuals(fit, "dfbeta", weighted = TRUE)[1:5])))
}

# The slope is held at 1 by taking no step from it.
baseline_only <- function(d, design) {
  fit <- coxph(Surv(start, stop, event) ~ pi, d, weights = w, init = 1, iter.max = 0, model = TRUE)
  risks(fit, data.frame(pi = INDEXES), TIMES + 3 * has(design, "entry"))$risk
}

# For someone free of the event at time 3.
later_start <- function(d, design) risks(cox("pi", d), data.frame(pi = INDEXES), c(4, 6),
                                         start.time = 3 + 1e-9)$risk

stratified <- function(d, design) {
  fit <- cox("pi + strata(stage)", d, design)
  found <- risks(fit, data.frame(pi = INDEXES, stage = sort(unique(d$stage))[c(1, 2, 1)]), c(4, 5))
  c(estimates(coef(fit), vcov(fit)), if (robust(design)) found["risk"] else found)
}

periods <- function(d, design) {
  cuts <- c(2, 4) + 2 * has(design, "entry")
  split <- survSplit(Surv(start, stop, event) ~ ., d, cut = cuts, episode = "period")
  for (k in 1:3) split[[paste0("pi", k)]] <- split$pi * (split$period == k)
  fit <- cox("pi1 + pi2 + pi3", split, design)
  change <- diff(diag(3))
  gaps <- change %*% coef(fit)
  wald <- t(gaps) %*% solve(change %*% vcov(fit) %*% t(change), gaps)
  path <- function(x) data.frame(start = c(0, cuts), stop = c(cuts, 100), event = 0, who = 1,
                                 pi1 = c(x, 0, 0), pi2 = c(0, x, 0), pi3 = c(0, 0, x))
  risk <- sapply(INDEXES, function(x) {
    1 - summary(survfit(fit, path(x), id = who, se.fit = FALSE), cuts + 1)$surv
  })
  estimates(coef(fit), vcov(fit), cuts = cuts, risk = t(risk),
            test = if (robust(design)) c(wald) else 2 * (fit$loglik[2] - cox("pi", d)$loglik[2]))
}

# survfit's errors leave out the sampling design's effect on the baseline. Here each family's
# influence on a log cumulative hazard is found by nudging its weights and fitting again.
nudged <- function(d, design) {
  log_hazard <- function(w) {
    d$w <- w
    fit <- coxph(Surv(start, stop, event) ~ pi, d, weights = w, robust = FALSE, control = EXACT_COX,
                 model = TRUE)
    log(summary(survfit(fit, data.frame(pi = INDEXES), se.fit = FALSE), TIMES)$cumhaz)
  }
  centre <- log_hazard(d$w)
  squares <- lapply(unique(d$unit), function(unit) {
    ((log_hazard(d$w * (1 + 1e-5 * (d$unit == unit))) - centre) / 1e-5)^2
  })
  unname(t(sqrt(Reduce(`+`, squares))))
}

SOME <- c("plain", "weights", "entry", "entry+weights+cluster")
store("cox", list(
  slope = each(DESIGNS, slope),
  baseline = each(c("plain", "entry+weights"), baseline_only),
  nudged = each("weights+cluster", nudged, COHORTS[2:3]),
  later = each(c("plain", "entry"), later_start),
  strata = each(SOME, stratified, COHORTS[-1]),
  periods = each(SOME, periods, COHORTS[-1])
))
