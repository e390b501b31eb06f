"""Measure the coverage of the intervals of the NRI and the IDI."""

import warnings
from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit

import prsrecal as pr
from benchmarks.simulation import coverage
from benchmarks.simulation.designs import COMPARATOR_EFFECTS, DESIGNS, SamplingDesign
from benchmarks.simulation.population import Array
from benchmarks.simulation.study import DrawResult, Study, compute_percentages


def compute_true_improvement(
    old_risk: Array, new_risk: Array, true_risk: Array, threshold: float
) -> dict[str, float]:
    """Return the population NRI at `threshold`, continuous NRI and IDI of `new_risk` on `old_risk`.

    Each is the mean change among cases minus that among controls, where a person is a case with
    weight `true_risk`. The change is in risk category, in sign and in risk, respectively.
    """
    changes = {
        "nri": 1.0 * (new_risk >= threshold) - (old_risk >= threshold),
        "nri_continuous": np.sign(new_risk - old_risk),
        "idi": new_risk - old_risk,
    }
    return {
        name: np.average(change, weights=true_risk) - np.average(change, weights=1 - true_risk)
        for name, change in changes.items()
    }


@cache
def _compute_design_improvement(design: SamplingDesign) -> dict[str, float]:
    """Return the population NRI and IDI of the source over the comparator under `design`."""
    risk = design.compute_risk(design.population)
    return compute_true_improvement(
        design.compute_risk(design.population, COMPARATOR_EFFECTS),
        risk,
        risk,
        coverage.get_risk_threshold(design),
    )


def simulate_fixed_models(rng: np.random.Generator, is_survival: bool, sampling: str) -> DrawResult:
    """Record the coverage for two fixed models; `is_survival` and `sampling` select the design."""
    design = DESIGNS[is_survival, sampling]
    models, data = coverage.prepare_model_comparison(design, design.draw_sample(rng, 300))
    with warnings.catch_warnings(action="ignore", category=pr.DataWarning):
        assessment = pr.assess(models, data, design.outcome)
    return coverage.check_coverage(
        assessment.improvement(coverage.get_risk_threshold(design), "rival", "source"),
        _compute_design_improvement(design),
    )


def simulate_cross_validation(rng: np.random.Generator, effect: float) -> DrawResult:
    """Record the cross-validated coverage when a score with log odds ratio `effect` is added.

    The true values are those of the two fits to all 3,000 people, in 100,000 new people.
    """
    eta = rng.normal(-2.3, 0.8, 103_000)
    score = rng.normal(size=103_000)
    risk = expit(eta + effect * score)
    people = pd.DataFrame({"eta": eta, "score": score, "y": rng.random(len(eta)) < risk})
    source = pr.BinaryModel.from_logit("eta")
    estimators = {
        "old": pr.LogisticRecalibration(source, solver="fast"),
        "new": pr.LogisticRecalibration(source, add="score", solver="fast"),
    }
    assessment = pr.cross_validate(estimators, people[:3000], "y", seed=1)
    old_risk, new_risk = (
        assessment.models[name].predict(people[3000:]).to_numpy().round(9) for name in estimators
    )
    return coverage.check_coverage(
        assessment.improvement(0.1), compute_true_improvement(old_risk, new_risk, risk[3000:], 0.1)
    )


STUDIES = {
    "improvement": Study(
        ("timed", "sampling"), list(DESIGNS), 1000, simulate_fixed_models, compute_percentages
    ),
    "held-out-improvement": Study(
        ("effect",), [(0.0,), (0.4,)], 400, simulate_cross_validation, compute_percentages
    ),
}
