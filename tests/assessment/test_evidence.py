"""Test kinds of evidence, and the error rates of verdicts, comparisons and intervals.

Each bound on a count is a binomial quantile at 1e-4. The full studies are in the manual.
"""

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import binom

import prsrecal as pr
from benchmarks.simulation import coverage, hard_intervals, resampling, verdicts
from benchmarks.simulation.assumption_cohorts import draw_binary_outcomes
from benchmarks.simulation.assumptions import LOGIT_SOURCE
from tests.support.analyses import build_family_estimator, simulate_analysis_cohort
from tests.support.report_parser import ParsedReport

DATA = simulate_analysis_cohort()
MODEL_TRANSFORMS = {
    "as fitted": lambda model: model,
    "matched": lambda model: pr.match_prevalence(model, 0.3, DATA),
    "rescaled": lambda model: pr.rescale(model, (0.1, 0.9)),
    "with a score": lambda model: pr.add_score(model, {"marker": 0.3}, DATA),
    "kept": lambda model: (
        pr.LogisticRecalibration(model, "none").fit(simulate_analysis_cohort(seed=1), "y").model
    ),
}


@pytest.mark.parametrize("transform", MODEL_TRANSFORMS.values(), ids=MODEL_TRANSFORMS)
def test_locally_fitted_model_is_external_only_with_new_people(transform, tmp_path):
    pr.save(
        transform(build_family_estimator("logistic").fit(DATA, "y").model), tmp_path / "model.json"
    )
    model = pr.load(tmp_path / "model.json")
    assert pr.assess(model, DATA[1:], "y").kind == "unverified"
    assert (
        pr.assess(model, simulate_analysis_cohort(seed=2), "y", new_people=True).kind == "external"
    )


def test_nonlinear_miscalibration_is_detected_after_recalibration(tmp_path):
    rng = np.random.default_rng(1)
    eta = rng.normal(-2.6, 1, 20_000)
    data = {"eta": eta, "y": draw_binary_outcomes(rng, 0.02 + 0.6 * expit(2 * eta + 2.4))}
    page = ParsedReport(
        pr.LogisticRecalibration(LOGIT_SOURCE).fit(data, "y"), tmp_path, data=data, seed=1
    )
    assert "The updated model is miscalibrated" in page.text
    assert "The calibration curve bends" in page.text


@pytest.mark.parametrize("cell", [(False, "cohort", 25), (True, "weights", 100)], ids=str)
def test_verdict_controls_the_false_positive_rate(cell):
    false_positive_counts = verdicts.STUDIES["false-alarms"].simulate_draws(cell, range(150)).sum()
    assert false_positive_counts.max() <= binom.isf(1e-4, 150, 0.05)


def test_recalibration_gain_is_not_attributed_to_a_noise_predictor():
    rng = np.random.default_rng(1)
    eta, noise = rng.normal(-1.5, 0.8, 20_000), rng.normal(size=20_000)
    data = {"eta": eta, "noise": noise, "y": draw_binary_outcomes(rng, expit(eta - 1))}
    models = {
        "source": LOGIT_SOURCE,
        "extended": pr.LogisticRecalibration(LOGIT_SOURCE, add="noise"),
    }
    assessment = pr.cross_validate(models, data, "y", seed=1)
    differences = assessment.at_thresholds([0.15]).xs(
        (0.15, "net_benefit"), level=["threshold", "measure"]
    )
    assert differences.loc["recalibrated - source", "lower"] > 0.01
    assert differences.loc["extended - recalibrated", "estimate"] == pytest.approx(0, abs=0.001)
    reclassified_counts = assessment.reclassification([0.15])["n"].unstack(fill_value=0).to_numpy()
    assert np.trace(reclassified_counts) > 0.98 * 20_000


@pytest.mark.parametrize(
    ("study", "cell"),
    [
        ("after-selection", ("logistic", "closed test", 0.2)),
        ("after-selection", ("cox", "closed test", 0.2)),
        ("after-selection", ("logistic", "forward selection", 0.1)),
        ("six-centres", ("logistic",)),
        ("six-centres", ("cox",)),
    ],
    ids=str,
)
def test_intervals_have_nominal_coverage_after_selection_and_with_few_clusters(study, cell):
    coverage_counts = hard_intervals.STUDIES[study].simulate_draws(cell, range(150)).sum()
    assert coverage_counts.min() >= binom.ppf(1e-4, 150, 0.95)


def test_weighted_intervals_cover_at_fifty_events():
    coverage_percentages = (
        coverage.STUDIES["engines-small"].run(400, only="exponential,case-control").iloc[0]
    )
    assert coverage_percentages.drop(["draws", "fitted"]).min() >= 92


def test_the_correction_halves_the_bias_of_a_cross_validated_slope():
    slopes = resampling.HELD_OUT_SLOPE_STUDY.run(120, only="five added,0.3").iloc[0]
    assert abs(slopes["corrected"] - slopes["new"]) < (slopes["new"] - slopes["pooled"]) / 2
