# The NRI and IDI from `rival` to `risk`: by Hmisc, and by survey under a sampling design.
source("shared.R")
suppressMessages({library(Hmisc); library(survey)})

plain <- function(d, design) {
  found <- improveProb(d$rival, d$risk, d$event)
  banded <- improveProb(findInterval(d$rival, c(0.2, 0.4)) / 2, findInterval(d$risk, c(0.2, 0.4)) / 2, d$event)
  list(
    nri = c(banded$nri, banded$se.nri), nri_events = c(banded$nri.ev, banded$se.nri.ev),
    nri_nonevents = c(banded$nri.ne, banded$se.nri.ne),
    nri_continuous = c(found$nri, found$se.nri), idi = c(found$idi, found$se.idi)
  )
}

surveyed <- function(d, design) {
  d$idi <- d$risk - d$rival
  d$nri <- sign(findInterval(d$risk, c(0.2, 0.4)) - findInterval(d$rival, c(0.2, 0.4)))
  plan <- svydesign(~unit, strata = if (has(design, "prevalence")) ~event, weights = ~w, data = d)
  named(c("nri", "idi"), function(name) {
    fit <- svyglm(reformulate("event", name), plan)
    unname(c(coef(fit)[2], SE(fit)[2]))
  })
}

store("improvement", list(
  plain = each("plain", plain, c("retinopathy", "untied")),
  surveyed = each(c("weights+cluster", "prevalence"), surveyed, c("retinopathy", "untied"))
))
