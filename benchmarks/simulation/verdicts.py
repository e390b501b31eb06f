"""Measure the false-positive rate and the power of the calibration verdict."""

import warnings
from typing import get_args

import numpy as np
from scipy.special import expit

import prsrecal as pr
from benchmarks.simulation import coverage
from benchmarks.simulation.assumption_cohorts import draw_binary_outcomes
from benchmarks.simulation.designs import DESIGNS, HORIZON
from benchmarks.simulation.study import DrawResult, Study, compute_percentages
from prsrecal.assessment.suppressed_metrics import SuppressedMetrics
from prsrecal.assessment.verdict import Scope
from prsrecal.display.disclosure import DisclosureRule

SCOPES = get_args(Scope.__value__)
"""The scopes of the verdict's tests. `get_args` does not unwrap a ``type`` alias."""


def detect_miscalibration(assessment: pr.Assessment) -> float:
    """Return 1 if the verdict on the first model of `assessment` rejects, testing every group."""
    return float(
        SuppressedMetrics(assessment, DisclosureRule(0))
        .decide_verdict(next(iter(assessment.models)))
        .is_miscalibrated
    )


def simulate_correct_model(
    rng: np.random.Generator, is_survival: bool, sampling: str, event_count: int
) -> DrawResult:
    """Record whether the verdict rejects a correct model, without and with groups.

    `is_survival` and `sampling` select the design, and the sample has about `event_count` events.
    """
    design = DESIGNS[is_survival, sampling]
    models, data = coverage.prepare_model_comparison(design, design.draw_sample(rng, event_count))
    with warnings.catch_warnings(action="ignore", category=pr.DataWarning):
        return {
            name: detect_miscalibration(pr.assess(models["source"], data, design.outcome, by=by))
            for name, by in (("overall", None), ("with groups", "group"))
        }


def simulate_multiple_scopes(
    rng: np.random.Generator, is_survival: bool, sampling: str, event_count: int
) -> DrawResult:
    """Record rejections of a correct model with three groupings and two `along` columns.

    `is_survival` and `sampling` select the design, and the sample has about `event_count` events. A
    survival model is also assessed at a second horizon.
    """
    design = DESIGNS[is_survival, sampling]
    data = design.draw_sample(rng, event_count)
    row_count = len(data["z"])
    data["sex"], data["region"] = (rng.integers(count, size=row_count) for count in (2, 5))
    data["age"] = rng.uniform(40, 70, row_count)
    with warnings.catch_warnings(action="ignore", category=pr.DataWarning):
        assessment = pr.assess(
            design.source,
            data,
            design.outcome,
            by=["group", "sex", "region"],
            along=["z", "age"],
            horizons=[HORIZON / 2] if is_survival else [],
        )
    return _get_rejection_row(assessment)


def simulate_left_out_sites(rng: np.random.Generator, site_count: int) -> DrawResult:
    """Record rejections of a correct update, cross-validated over `site_count` identical sites."""
    eta = rng.normal(-2, 1, 3000)
    data = {
        "eta": eta,
        "y": draw_binary_outcomes(rng, expit(0.8 * eta)),
        "site": np.arange(3000) % site_count,
    }
    estimator = pr.LogisticRecalibration(pr.BinaryModel.from_logit("eta"), solver="fast")
    return _get_rejection_row(pr.cross_validate(estimator, data, "y", leave_out="site"))


def _get_rejection_row(assessment: pr.Assessment) -> DrawResult:
    """Return the rejections in `assessment`, in total and by scope, under default suppression."""
    verdict = SuppressedMetrics(assessment, DisclosureRule()).decide_verdict(
        next(iter(assessment.models))
    )
    by_scope = {scope: float(bool(verdict.get_rejections(scope))) for scope in SCOPES}
    return {"any": float(verdict.is_miscalibrated), **by_scope}


def simulate_nonlinear_miscalibration(rng: np.random.Generator, row_count: int) -> DrawResult:
    """Record whether the verdict rejects a linear recalibration of a nonlinear true curve.

    The training and test samples each have `row_count` people. Risks are wrong by up to twofold.
    """
    eta = rng.normal(-2.6, 1, (2, row_count))
    training_data, test_data = (
        {"eta": logits, "y": draw_binary_outcomes(rng, 0.02 + 0.6 * expit(2 * logits + 2.4))}
        for logits in eta
    )
    estimator = pr.LogisticRecalibration(pr.BinaryModel.from_logit("eta"), solver="fast")
    return {
        "overall": detect_miscalibration(
            pr.assess(estimator.fit(training_data, "y"), test_data, "y", new_people=True)
        )
    }


STUDIES = {
    "false-alarms": Study(
        ("timed", "sampling", "events"),
        [(*key, event_count) for key in DESIGNS for event_count in (25, 100, 500)],
        400,
        simulate_correct_model,
        compute_percentages,
    ),
    "false-alarms-scopes": Study(
        ("timed", "sampling", "events"),
        [
            (False, "cohort", 100),
            (False, "cohort", 500),
            (False, "weights", 500),
            (True, "cohort", 500),
        ],
        300,
        simulate_multiple_scopes,
        compute_percentages,
    ),
    "false-alarms-sites": Study(
        ("site_count",), [(3,)], 300, simulate_left_out_sites, compute_percentages
    ),
    "bent": Study(
        ("n",), [(2000,), (10_000,)], 200, simulate_nonlinear_miscalibration, compute_percentages
    ),
}
