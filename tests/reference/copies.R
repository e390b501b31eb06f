# Rubin's rules as mice applies them, and a survey's strata as survey does.
source("shared.R")
suppressMessages({library(mice); library(survey)})

d <- cohort("untied")
row <- seq_len(nrow(d))
# Stand-ins for five imputations of a third of x1.
copies <- lapply(1:5, function(k) transform(d, x1 = x1 + (row %% 3 == 0) * sin(k * row)))

pooled <- function(fits) {
  table <- summary(pool(as.mira(fits), dfcom = 1e12), conf.int = TRUE)
  list(params = table$estimate, bse = table$std.error, pvalues = table$p.value,
       lower = table$`2.5 %`, upper = table$`97.5 %`)
}
glms <- function(formula) lapply(copies, function(x) glm(formula, binomial, x, control = EXACT_GLM))
full <- glms(event ~ x1 + x2 + x3)
links <- sapply(full, function(fit) unlist(predict(fit, d[1, ], se.fit = TRUE)[1:2]))
person <- pool.scalar(links[1, ], links[2, ]^2)
gains <- mapply(function(a, b) deviance(b) - deviance(a), full,
                glms(event ~ I(0.6 * x1 + 0.3 * x2 + 0.2 * x3)))

plan <- function(design) {
  d <- transform(d, stratum = row %% 15, psu = row %/% 15 %% 3, part = x2 > 0 & row %% 45 > 2)
  ids <- if (has(design, "cluster")) ~psu else ~1
  svydesign(ids, strata = ~stratum, weights = ~weight, nest = TRUE, data = d)
}
by_survey <- function(design) {
  logistic <- svyglm(event ~ eta, plan(design), family = quasibinomial, control = EXACT_GLM)
  cox <- svycoxph(Surv(time, event) ~ pi, plan(design), control = EXACT_COX)
  list(logistic = estimates(coef(logistic), vcov(logistic)), cox = estimates(coef(cox), vcov(cox)),
       part = as.numeric(SE(svymean(~event, subset(plan(design), part)))))
}

store("copies", list(
  logistic = pooled(full),
  cox = pooled(lapply(copies, function(x) coxph(Surv(time, event) ~ x1 + x2 + x3, x))),
  person = plogis(person$qbar + c(0, -1, 1) * qnorm(0.975) * sqrt(person$t)),
  gain = as.numeric(mitml:::.D2(gains, 2)$F),
  survey = named(c("strata", "strata+cluster"), by_survey)
))
