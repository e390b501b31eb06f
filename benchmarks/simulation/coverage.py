"""Measure the coverage of 95% intervals and the size of 5% tests when the source is correct.

A draw records 1 for each interval that covers the truth and each test that does not reject. The
functions in `ANALYSES` share one signature: the model `family`, the sampling `design`, the sampled
`data` and a generator `rng`, which only some of them use.
"""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

import prsrecal as pr
from benchmarks.simulation import designs, population
from benchmarks.simulation.designs import (
    COMPARATOR_EFFECTS,
    DESIGNS,
    HORIZON,
    TRUE_EFFECTS,
    Columns,
    SamplingDesign,
)
from benchmarks.simulation.study import DrawResult, Study, fit_without_warnings

FAMILIES = ("logistic", "exponential", "weibull", "cox")
PERFECT_CALIBRATION: DrawResult = {"intercept": 0, "slope": 1, "shape": 1, "citl": 0, "oe_ratio": 1}
"""The value of each calibration parameter when the source is correct."""
PATIENT_SCORES = {"low": -1.5, "high": 1.5}
"""The scores of two people whose risks are predicted."""


def build_estimator(family: str, source: Any) -> Any:
    """Return the default recalibration estimator of `family` for the model `source`."""
    if family == "logistic":
        return pr.LogisticRecalibration(source)
    return pr.SurvivalRecalibration(source, family=family)


def check_coverage(table: pd.DataFrame, truth: dict[Any, float], prefix: str = "") -> DrawResult:
    """Return 1 or 0 for whether each interval in `table` covers its value in `truth`.

    Keys are `prefix` plus the row label. Rows absent from `truth` are skipped, and a missing
    interval counts as 0.
    """
    intervals = zip(table.index, table["lower"].tolist(), table["upper"].tolist(), strict=True)
    return {
        f"{prefix}{name}": float(lower <= truth[name] <= upper)
        for name, lower, upper in intervals
        if name in truth
    }


def check_non_rejection(tests: pd.DataFrame) -> DrawResult:
    """Return 1 or 0 for whether each of `tests` that has a p-value does not reject at 5%."""
    return {
        f"test {name}": float(p_value >= 0.05)
        for name, p_value in tests["p_value"].dropna().items()
    }


@cache
def build_patients(design: SamplingDesign) -> tuple[pd.DataFrame, dict[str, float], dict[str, Any]]:
    """Return the two patients, their true risks under `design`, and keywords for `predict`."""
    normals = np.zeros((6, 2))
    normals[0] = list(PATIENT_SCORES.values())
    people = design.build_predictors(normals)
    prediction_options = {"horizon": HORIZON, "start": "entry"} if design.is_survival else {}
    risks = dict(zip(PATIENT_SCORES, design.compute_risk(people), strict=True))
    return pd.DataFrame(people, index=list(PATIENT_SCORES)), risks, prediction_options


def check_recalibration(
    family: str, design: SamplingDesign, data: Columns, rng: np.random.Generator
) -> DrawResult:
    """Check the coefficient and risk intervals and the calibration tests of one fit to `data`."""
    result = fit_without_warnings(build_estimator(family, design.source), data, design.outcome)
    people, risks, prediction_options = build_patients(design)
    row = check_coverage(result.conf_int(), PERFECT_CALIBRATION) | check_non_rejection(result.tests)
    return row | check_coverage(
        result.predict(people, **prediction_options, interval=True), risks, "risk "
    )


def get_risk_threshold(design: SamplingDesign) -> float:
    """Return the decision threshold for `design`, which is lower for the rarer outcome."""
    return 0.08 if design.name == "case-control" else 0.35


@cache
def compute_true_metrics(design: SamplingDesign) -> dict[str, dict[str, float]]:
    """Return the population metrics under `design` of the source, the comparator and their gain."""
    people, threshold = design.population, get_risk_threshold(design)
    risk, metrics = design.compute_risk(people), {}
    for name, effects in (("source", TRUE_EFFECTS), ("rival", COMPARATOR_EFFECTS)):
        predicted = design.compute_risk(people, effects).round(13)
        metrics[name] = population.compute_population_metrics(predicted, risk)
        metrics[name]["net_benefit"] = np.mean(
            (predicted >= threshold) * (risk - threshold) / (1 - threshold)
        )
        if design.is_survival:
            has_ties = design.name == "ties"
            step_count = designs.VISIT_COUNT if has_ties else 100
            times = (np.arange(step_count) + (0 if has_ties else 0.5)) * HORIZON / step_count
            compute_weighted_concordance = partial(
                population.compute_concordance,
                predicted,
                *design.compute_step_probabilities(people, step_count=step_count),
            )
            metrics[name] |= {
                "harrell_c": compute_weighted_concordance(1 - times / designs.MAX_CENSORING_TIME),
                "uno_c": compute_weighted_concordance(np.ones(step_count)),
            }
    source, comparator = metrics["source"], metrics["rival"]
    gains = {name: comparator[name] - source[name] for name in ("auc", "brier", "net_benefit")}
    if design.outcome.weights is None and design.name == "case-control":
        del source["observed"]  # the prevalence is given, not estimated
    return {
        "source": source | PERFECT_CALIBRATION,
        "rival": {"oe_ratio": comparator["oe_ratio"]},
        "gain": gains,
    }


def check_metrics(
    family: str, design: SamplingDesign, data: Columns, rng: np.random.Generator
) -> DrawResult:
    """Check whether the interval of each metric in `data` covers its population value."""
    truth = compute_true_metrics(design)
    metrics = estimate_metrics(design, data)
    row = {}
    for model, true_values in truth.items():
        row |= check_coverage(metrics.loc[model], true_values, prefix=f"{model} ")
    return row


def prepare_model_comparison(
    design: SamplingDesign, data: Columns
) -> tuple[dict[str, Any], Columns]:
    """Return the source and comparator models of `design`, and `data` with their risk columns."""
    risks = {
        "source": design.compute_risk(data),
        "rival": design.compute_risk(data, COMPARATOR_EFFECTS),
    }
    models = {
        name: pr.SurvivalModel.from_risk(name, HORIZON)
        if design.is_survival
        else pr.BinaryModel.from_risk(name)
        for name in risks
    }
    if design.name != "competing":  # integrating competing risks would dominate the run time
        models["source"] = design.source
    return models, data | {
        name: np.minimum(risk.round(13), 1 - 1e-9) for name, risk in risks.items()
    }


def estimate_metrics(design: SamplingDesign, data: Columns) -> pd.DataFrame:
    """Return the estimate, standard error and interval of each metric in `data` under `design`.

    The index is (model, measure), where the model is ``source``, ``rival`` (the comparator) or
    ``gain`` (the comparator minus the source).
    """
    assessment = pr.assess(*prepare_model_comparison(design, data), design.outcome)
    decisions = assessment.at_thresholds(get_risk_threshold(design)).droplevel("threshold")
    table = pd.concat([assessment.metrics, assessment.differences, decisions])
    return table.rename({"rival - source": "gain"}, level=0)


def check_closed_test(
    family: str, design: SamplingDesign, data: Columns, rng: np.random.Generator
) -> DrawResult:
    """Check whether the closed test on `data` retains the correct source unchanged."""
    result = fit_without_warnings(
        pr.ClosedTest(build_estimator(family, design.source)), data, design.outcome
    )
    return {"keeps the source": float(result.method == "none")}


def check_heterogeneity_tests(
    family: str, design: SamplingDesign, data: Columns, rng: np.random.Generator
) -> DrawResult:
    """Check the heterogeneity tests on `data`, whose groups have identical calibration."""
    result = fit_without_warnings(
        pr.ByGroup(build_estimator(family, design.source), "group"), data, design.outcome
    )
    return check_non_rejection(result.tests.loc[["groups alike", "equal levels", "equal slopes"]])


def check_partial_pooling(
    family: str, design: SamplingDesign, data: Columns, rng: np.random.Generator
) -> DrawResult:
    """Check the slope and risk intervals of the largest and smallest group in `data`.

    Each group's true calibration level and slope are drawn with `rng`.
    """
    levels, slopes = rng.normal([0, 1], [0.25, 0.15], (len(designs.GROUP_PROPORTIONS), 2)).T

    def add_miscalibrated_index(people: Any, group: Any) -> Columns:
        """Return `people` with an ``index`` whose true level and slope are those of `group`."""
        index = (
            design.compute_linear_predictor(people) - design.intercept - levels[group]
        ) / slopes[group]
        return {**people, "group": group, "index": index}

    by_group = pr.ByGroup(build_estimator(family, design.build_model({"index": 1.0})), "group")
    result = fit_without_warnings(
        by_group, add_miscalibrated_index(data, data["group"]), design.outcome
    )
    people, risks, prediction_options = build_patients(design)
    group_patients = pd.DataFrame(
        add_miscalibrated_index(people.loc[["high", "high"]], np.array([0, 2]))
    )
    predicted = result.predict(
        group_patients.set_axis(["large", "small"]), **prediction_options, interval=True
    )
    slope_intervals = (
        result.conf_int().loc[[(0, "slope"), (2, "slope")]].set_axis(["large", "small"])
    )
    row = check_coverage(slope_intervals, {"large": slopes[0], "small": slopes[2]}, "slope ")
    return row | check_coverage(
        predicted, dict.fromkeys(["large", "small"], risks["high"]), "risk "
    )


ANALYSES = {
    "engine": check_recalibration,
    "measures": check_metrics,
    "closed": check_closed_test,
    "alike": check_heterogeneity_tests,
    "pooled": check_partial_pooling,
}
"""The keys are part of each cell's label, so changing one changes its random seeds."""


def simulate_draw(
    rng: np.random.Generator, analysis: str, family: str, sampling: str, event_count: int
) -> DrawResult:
    """Run `analysis` for `family` on one sample of about `event_count` events under `sampling`.

    ``fitted`` is 0 if the fit raised `FitError`.
    """
    design = DESIGNS[family != "logistic", sampling]
    try:
        return {"fitted": 1.0} | ANALYSES[analysis](
            family, design, design.draw_sample(rng, event_count), rng
        )
    except pr.FitError:
        return {"fitted": 0.0}


def summarise_draws(draws: pd.DataFrame) -> pd.Series:
    """Return the number of `draws` and the mean of each indicator, as a percentage."""
    return pd.concat([pd.Series({"draws": len(draws)}), 100 * draws.mean()])


def build_study(
    analysis: str,
    families: Sequence[str],
    draw_count: int,
    samplings: Sequence[str] = (),
    event_count: int = 1000,
) -> Study:
    """Return the study of `analysis` with a cell for each of `families` and `samplings`.

    Empty `samplings` means all. A cell has `draw_count` draws of about `event_count` events each.
    """
    cells = [
        (analysis, family, name, event_count)
        for family in families
        for is_survival, name in DESIGNS
        if is_survival == (family != "logistic") and name in (samplings or [name])
    ]
    return Study(
        ("part", "family", "sampling", "events"), cells, draw_count, simulate_draw, summarise_draws
    )


_MAIN_FAMILIES, _UNTIED_SAMPLINGS = ("logistic", "cox"), designs.SAMPLING_NAMES[:4]
STUDIES = {
    "engines": build_study("engine", FAMILIES, 2000),
    "measures": build_study("measures", _MAIN_FAMILIES, 2000),
    "engines-small": build_study("engine", FAMILIES, 500, event_count=50),
    "measures-small": build_study("measures", _MAIN_FAMILIES, 500, event_count=50),
    "closed": build_study("closed", FAMILIES, 2000, ["cohort", "weights"]),
    "heterogeneity": build_study("alike", _MAIN_FAMILIES, 2000, _UNTIED_SAMPLINGS),
    "pooled": build_study("pooled", _MAIN_FAMILIES, 2000, _UNTIED_SAMPLINGS),
}
