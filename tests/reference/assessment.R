# Measures of the fixed predictions `risk` and `rival`, for binary outcomes and at a horizon.
source("shared.R")
suppressMessages({library(pROC); library(rms); library(survey); library(prodlim)
  library(riskRegression)})

# Off every cohort's grid of times: Score does not count someone censored at the horizon as known.
HORIZON <- 4.305
pair <- function(estimate, variance) unname(c(estimate, sqrt(variance)))

binary <- function(d, design) {
  curves <- lapply(d[c("risk", "rival")], function(p) {
    roc(d$event, p, direction = "<", quiet = TRUE)
  })
  test <- roc.test(curves$rival, curves$risk, method = "delong", paired = TRUE)
  difference <- test$estimate[1] - test$estimate[2]
  list(
    auc = pair(curves$risk$auc, pROC::var(curves$risk)),
    difference = unname(c(difference, difference / test$statistic)),
    val_prob = as.list(val.prob(d$risk, d$event, pl = FALSE)[c("R2", "Brier", "Slope")])
  )
}

# survey's means and ratios, in everyone and in the domain stage == "a".
surveyed <- function(d, design) {
  fixed <- has(design, "prevalence")
  d$flagged <- as.numeric(d$risk >= 0.3)
  d$benefit <- d$flagged * (d$event - (1 - d$event) * 0.3 / 0.7)
  plan <- svydesign(~unit, strata = if (fixed) ~event, weights = ~w, data = d)
  plans <- list(all = plan, a = subset(plan, stage == "a"))
  lapply(plans, function(plan) {
    of <- function(statistic) pair(coef(statistic), vcov(statistic))
    start <- coef(logistic(event ~ qlogis(risk), plan$variables))
    line <- do.call(svyglm, list(event ~ qlogis(risk), plan, family = quasibinomial, start = start))
    list(
      observed = of(svymean(~event, plan)), expected = of(svymean(~risk, plan)),
      oe_ratio = of(svyratio(~event, ~risk, plan)),
      brier = of(svymean(~ I((event - risk)^2), plan)),
      slope = pair(coef(line)[2], vcov(line)[2, 2]), net_benefit = of(svymean(~benefit, plan)),
      sensitivity = of(svyratio(~ I(flagged * event), ~event, plan)),
      ppv = of(svyratio(~ I(flagged * event), ~flagged, plan))
    )
  })
}

scored <- function(d, design) {
  if (!has(design, "competing")) d$status <- d$event
  found <- Score(as.list(d[c("risk", "rival")]), Hist(time, status) ~ 1, d, times = HORIZON,
                 cause = 1, summary = "ipa")
  auc <- found$AUC
  brier <- found$Brier
  list(auc = c(auc$score$AUC[1], auc$score$se[1]),
       brier = c(brier$score$Brier[2], brier$score$se[2]),
       scaled_brier = brier$score$IPA[2],
       auc_difference = c(auc$contrasts$delta.AUC, auc$contrasts$se),
       brier_difference = c(brier$contrasts$delta.Brier[3], brier$contrasts$se[3]))
}

followed <- function(d, design) {
  at <- function(formula, ...) {
    summary(do.call(survfit, list(formula, d, weights = d$w, id = seq_len(nrow(d)),
                                  cluster = d$unit, ...)), HORIZON)
  }
  km <- at(Surv(time, event) ~ 1, robust = TRUE)
  aj <- at(Surv(time, factor(status)) ~ 1)
  d$event <- d$event * (d$time <= HORIZON)
  d$time <- pmin(d$time, HORIZON)
  ranked <- function(formula, ...) {
    do.call(concordance, list(formula, d, weights = d$w, cluster = d$unit, reverse = TRUE, ...))
  }
  harrell <- ranked(Surv(time, event) ~ rival)
  uno <- ranked(Surv(time, event) ~ rival, timewt = "n/G2")
  # With several states this survfit ignores `cluster`, so its error is then no reference.
  c(list(kaplan_meier = c(1 - km$surv, km$std.err), harrell_c = pair(coef(harrell), harrell$var),
         uno_c = pair(coef(uno), uno$var)),
    if (!has(design, "cluster")) list(aalen_johansen = c(aj$pstate[2], aj$std.err[2])))
}

# A restricted cubic spline at Harrell's knots: its calibration errors, and its band at two risks.
smoothed <- function(d, design) {
  at <- c(0.3, 0.4)
  if (design == "survival") {
    d$event <- d$event * (d$time <= HORIZON)
    d$stop <- pmin(d$time, HORIZON)
  }
  link <- if (design == "survival") function(p) log(-log(1 - p)) else qlogis
  count <- 3 + (sum(d$event) >= 500) + (sum(d$event) >= 2000)
  knots <- rcspline.eval(link(d$risk), nk = count, knots.only = TRUE)
  basis <- function(p) data.frame(s = I(rcspline.eval(link(p), knots, inclx = TRUE)))
  d$s <- basis(d$risk)$s
  if (design == "survival") {
    fit <- cox("s", d)
    found <- summary(survfit(fit, basis(c(at, d$risk)), conf.type = "log-log"), HORIZON)
    band <- 1 - cbind(c(found$surv), c(found$upper), c(found$lower))
  } else {
    found <- predict(glm(event ~ s, binomial, d), basis(c(at, d$risk)), se.fit = TRUE)
    band <- unname(plogis(found$fit + outer(found$se.fit, qnorm(c(0.5, 0.025, 0.975)))))
  }
  gap <- abs(band[-(1:2), 1] - d$risk)
  list(at = at, band = band[1:2, ], errors = unname(c(mean(gap), quantile(gap, c(0.5, 0.9)))))
}

store("assessment", list(
  smooth = each(c("plain", "survival"), smoothed, c("mgus2", "yearly")),
  horizon = HORIZON,
  binary = each("plain", binary),
  survey = each(c("weights", "weights+cluster", "prevalence"), surveyed, c("mgus2", "yearly")),
  score = c(each(c("plain", "competing"), scored, COHORTS[-2]), each("plain", scored, COHORTS[2])),
  followed = each(c("plain", "weights", "weights+cluster"), followed, COHORTS[1:3])
))
