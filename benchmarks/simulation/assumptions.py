"""Measure the bias of default risk estimates in cohorts that violate an assumption.

Each case simulates `row_count` people with the generator `rng`. It returns the true mean risk
(``true``) and the estimated one (``found``) of the people whom the violation affects most.
"""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd
from numpy.random import Generator

import prsrecal as pr
from benchmarks.simulation import assumption_cohorts as cohorts
from benchmarks.simulation.assumption_cohorts import TEN_YEARS
from benchmarks.simulation.study import DrawResult, Study, fit_without_warnings

LOGIT_SOURCE = pr.BinaryModel.from_logit("eta")
RISK_SOURCE = pr.BinaryModel.from_risk("true")
TEN_YEAR_RISK_SOURCE = pr.SurvivalModel.from_risk("true", horizon=10)
SCORE_SOURCE = pr.SurvivalModel.from_coefficients({"z": 1})


def compare_top_risks(model: Any, people: pd.DataFrame, column: str = "true") -> DrawResult:
    """Return the true and `model`'s mean risk in the 5% of `people` with the highest `column`."""
    top_rows = people.assign(found=model.predict(people)).nlargest(len(people) // 20, column)
    return {"true": top_rows["true"].mean(), "found": top_rows["found"].mean()}


def evaluate_group_specific_effect(rng: Generator, row_count: int, family: str) -> DrawResult:
    """Compare the risks of a `family` fit by group, in the group with the weaker score."""
    people = cohorts.simulate_group_specific_effect(
        rng, row_count, is_survival=family != "logistic"
    )
    estimator: Any = pr.LogisticRecalibration(LOGIT_SOURCE, add="z")
    if family != "logistic":
        source = pr.SurvivalModel.from_coefficients({"eta": 1}, pr.WeibullBaseline(0.1, 1))
        estimator = pr.SurvivalRecalibration(source, family=family, add="z")  # type: ignore[arg-type]
    result = fit_without_warnings(
        pr.ByGroup(estimator, "group"), people, TEN_YEARS if "time" in people else "event"
    )
    return compare_top_risks(result, people[people["group"] == "B"], "z")


def evaluate_late_recruitment(rng: Generator, row_count: int, estimator: Any) -> DrawResult:
    """Compare `estimator`'s risks when older people have shorter follow-up."""
    people = cohorts.simulate_age_dependent_censoring(rng, row_count, "older")
    return compare_top_risks(fit_without_warnings(estimator, people, TEN_YEARS), people)


def evaluate_loss_of_young(
    rng: Generator, row_count: int, column: str, **settings: Any
) -> DrawResult:
    """Compare the observed risk in an assessment of `column` when the young are censored sooner.

    `settings` are passed to `TimeToEvent`.
    """
    people = cohorts.simulate_age_dependent_censoring(rng, row_count, "young")
    people["halved"] = people["true"] / 2
    outcome = pr.TimeToEvent("time", "event", horizon=10, **settings)
    metrics = pr.assess(pr.BinaryModel.from_risk(column), people, outcome).metrics
    return {"true": people["true"].mean(), "found": metrics.loc["observed", "estimate"]}


def evaluate_waning_effect(rng: Generator, row_count: int, estimator: Any) -> DrawResult:
    """Compare `estimator`'s risks when the score's hazard ratio decreases over time."""
    people = cohorts.simulate_waning_effect(rng, row_count)
    return compare_top_risks(fit_without_warnings(estimator, people, TEN_YEARS), people)


def evaluate_young_ages(rng: Generator, row_count: int) -> DrawResult:
    """Compare the risk from age 40 to 45, a window in which the cohort has few events."""
    people, source = cohorts.simulate_age_scale_cohort(rng, row_count)
    result = fit_without_warnings(
        pr.SurvivalRecalibration(source), people, pr.TimeToEvent("time", "event", "entry")
    )
    true_risk, estimated_risk = (
        model.predict({"z": [2]}, start=40, until=45).item() for model in (source, result)
    )
    return {"true": true_risk, "found": estimated_risk}


def evaluate_competing_death(rng: Generator, row_count: int, family: Any) -> DrawResult:
    """Compare the risks of a `family` fit when the score does not affect competing death."""
    people = cohorts.simulate_competing_death(rng, row_count)
    source = pr.SurvivalModel.from_coefficients({"age": 0.1, "z": 0.6}, pr.WeibullBaseline(1e-5, 1))
    outcome = pr.TimeToEvent("time", "event", cause=1, horizon=10)
    return compare_top_risks(
        fit_without_warnings(pr.SurvivalRecalibration(source, family=family), people, outcome),
        people,
        "z",
    )


def evaluate_matched_controls(rng: Generator, row_count: int) -> DrawResult:
    """Compare the risks fitted to an age-matched sample, given each band's prevalence."""
    people, sample = cohorts.simulate_age_matched_sample(rng, 4 * row_count)
    prevalence_by_band = people.groupby("band")["event"].mean().to_dict()
    outcome = pr.Binary("event", prevalence=prevalence_by_band, strata="band")
    return compare_top_risks(
        fit_without_warnings(pr.LogisticRecalibration(RISK_SOURCE), sample, outcome), people
    )


def evaluate_correlated_score(rng: Generator, row_count: int) -> DrawResult:
    """Compare the risks from `add_score` when the score is correlated with the clinical index."""
    people = cohorts.simulate_score_correlated_with_index(rng, row_count)
    clinical_result = fit_without_warnings(
        pr.LogisticRecalibration(pr.BinaryModel.from_score("x")), people, "event"
    )
    return compare_top_risks(pr.add_score(clinical_result, {"z": 0.45}, people), people)


def evaluate_interval_censoring(rng: Generator, row_count: int) -> DrawResult:
    """Compare the risks of a Cox fit when events are recorded only at visits."""
    people = cohorts.simulate_interval_censoring(rng, row_count)
    return compare_top_risks(
        fit_without_warnings(pr.SurvivalRecalibration(SCORE_SOURCE), people, TEN_YEARS), people
    )


def evaluate_missing_outcomes(rng: Generator, row_count: int) -> DrawResult:
    """Compare the risks of a complete-case fit when missingness depends on the index."""
    people = cohorts.simulate_missing_outcomes(rng, row_count)
    with warnings.catch_warnings(action="ignore", category=pr.DataWarning):
        return compare_top_risks(
            fit_without_warnings(pr.LogisticRecalibration(LOGIT_SOURCE), people, "event"), people
        )


_ONE_HORIZON_ESTIMATOR = pr.SurvivalRecalibration(TEN_YEAR_RISK_SOURCE)
CASES: dict[str, Callable[[Generator, int], DrawResult]] = {
    **{
        f"weaker in one group, {family}": partial(evaluate_group_specific_effect, family=family)
        for family in ("logistic", "exponential", "weibull", "cox")
    },
    "older centre, logistic": partial(
        evaluate_late_recruitment, estimator=pr.LogisticRecalibration(RISK_SOURCE)
    ),
    "older centre, one horizon": partial(
        evaluate_late_recruitment, estimator=_ONE_HORIZON_ESTIMATOR
    ),
    "young move away, right source": partial(evaluate_loss_of_young, column="true"),
    "young move away, wrong source": partial(evaluate_loss_of_young, column="halved"),
    "young move away, age named": partial(
        evaluate_loss_of_young, column="without_age", censoring=["age"]
    ),
    "fading effect, one horizon": partial(evaluate_waning_effect, estimator=_ONE_HORIZON_ESTIMATOR),
    "fading effect, score": partial(
        evaluate_waning_effect, estimator=pr.SurvivalRecalibration(SCORE_SOURCE)
    ),
    "young ages": evaluate_young_ages,
    **{
        f"death ignores the score, {family}": partial(evaluate_competing_death, family=family)
        for family in ("exponential", "cox")
    },
    "matched controls": evaluate_matched_controls,
    "score shares the index": evaluate_correlated_score,
    "dated at the next visit": evaluate_interval_censoring,
    "missing by score": evaluate_missing_outcomes,
}
"""The keys are the cells' labels, so changing one changes its random seeds."""


def simulate_draw(rng: Generator, case: str, row_count: int = 50_000) -> DrawResult:
    """Run the entry `case` of `CASES` on `row_count` people."""
    return CASES[case](rng, row_count)


def summarise_draws(draws: pd.DataFrame) -> pd.Series:
    """Return the mean risks of `draws` and the standard error of their difference, in percent."""
    return 100 * pd.Series({**draws.mean(), "se": (draws["found"] - draws["true"]).sem()})


STUDY = Study(("case",), [(case,) for case in CASES], 20, simulate_draw, summarise_draws)
