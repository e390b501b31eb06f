"""Short runs of the simulation studies, whose full results are in docs/validation.md.

They detect only large errors: each coverage bound is a binomial quantile at 1 in 10,000.
"""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

from benchmarks.simulation import (
    coverage,
    gusto,
    improvement,
    pooling,
    resampling,
    shrinkage,
    verdicts,
)
from benchmarks.simulation.__main__ import main
from benchmarks.simulation.designs import DESIGNS
from benchmarks.simulation.study import fit_without_warnings


@pytest.mark.parametrize("family", coverage.FAMILIES)
def test_study_fit_matches_public_fit(family):
    design = DESIGNS[family != "logistic", "weights"]
    data = design.draw_sample(np.random.default_rng(1), 100)
    estimator = coverage.build_estimator(family, design.source)
    fast_result = fit_without_warnings(estimator, data, design.outcome)
    public_result = estimator.fit(data, design.outcome)
    pd.testing.assert_frame_equal(
        fast_result.conf_int(), public_result.conf_int(), atol=1e-7, rtol=0
    )
    pd.testing.assert_frame_equal(fast_result.tests, public_result.tests, atol=1e-6, rtol=0)


@pytest.mark.parametrize("design", DESIGNS.values(), ids=str)
def test_large_sample_metrics_match_quadrature(design):
    metrics = coverage.estimate_metrics(
        design, design.draw_sample(np.random.default_rng(1), 15_000)
    )
    for model, true_values in coverage.compute_true_metrics(design).items():
        for name in true_values.keys() & set(metrics.loc[model].index):
            estimate, standard_error = metrics.loc[(model, name), ["estimate", "se"]]
            expected = pytest.approx(true_values[name], abs=4 * standard_error)
            assert estimate == expected, (model, name)


@pytest.mark.parametrize(
    ("study", "cell", "draw_count"),
    [
        ("engines", "logistic,case-control", 100),
        ("engines", "logistic,families", 100),
        ("engines", "exponential,weights", 100),
        ("engines", "weibull,delayed entry", 100),
        ("engines", "cox,ties", 100),
        ("engines", "cox,competing", 50),
        ("measures", "logistic,weights", 100),
        ("measures", "cox,families", 100),
        ("closed", "logistic,cohort", 100),
        ("heterogeneity", "logistic,weights", 40),
        ("pooled", "logistic,cohort", 40),
    ],
)
def test_coverage_and_test_size_are_nominal(study, cell, draw_count):
    proportions = coverage.STUDIES[study].run(draw_count, only=cell).iloc[0] / 100
    assert proportions["fitted"] == 1
    proportions = proportions.drop(["draws", "fitted"])
    assert proportions.min() >= binom.ppf(1e-4, draw_count, 0.95) / draw_count, proportions
    if len(proportions) > 5:
        assert proportions.mean() < 0.99, "the intervals are too wide"


@pytest.mark.parametrize("cell", ["False,case-control", "True,families"])
def test_nri_and_idi_coverage_is_nominal(cell):
    proportions = improvement.STUDIES["improvement"].run(100, only=cell).iloc[0]
    assert proportions.min() >= binom.ppf(1e-4, 100, 0.95)


def test_false_positive_study_reports_each_scope():
    summary = verdicts.STUDIES["false-alarms-sites"].run(1)
    assert {"any", "overall", "group", "along", "horizon"} <= set(summary.columns)


def test_shrinkage_by_candidate_count_has_lowest_error_under_the_null():
    summary = shrinkage.STUDY.run(20, only="null,250").iloc[0]
    assert summary["error candidates"] < summary["error chosen"] < summary["error unshrunk"]


def test_partial_pooling_has_lowest_error_under_moderate_heterogeneity():
    assert pooling.STUDY.run(15, only="logistic,5,moderate").iloc[0].idxmin() == "partial"


def test_resampling_removes_most_of_the_optimism():
    summary = resampling.STUDY.run(6, only="logistic,cohort").iloc[0]
    for method in ("cross-validated", "bootstrap"):
        assert abs(summary[f"slope {method}"] - summary["slope new"]) < 1 - summary["slope new"]
        assert summary[f"auc {method}"] < summary["auc apparent"]


def test_shrunk_firth_fit_matches_published_gusto_results(external_data_directory):
    table = gusto.run_study(
        external_data_directory / "gusto.csv.gz", 60, sizes=[200], methods=["Firth, shrunk"]
    )
    summary = table.iloc[0]
    assert summary["failed"] == 0
    assert 0.9 <= summary["median_slope"] <= 1.1
    assert summary["auc"] >= 0.775


def test_cached_draws_reproduce_an_uncached_run(tmp_path, capsys):
    def capture_study_output(*arguments):
        """Run one cell with the extra command-line `arguments`, and return what it prints."""
        main(["--study", "engines-small", "--only", "logistic,cohort", *arguments])
        return capsys.readouterr().out

    capture_study_output("--draws", "10", "--keep", str(tmp_path))
    extended = capture_study_output("--draws", "30", "--keep", str(tmp_path))
    assert "risk high" in extended
    assert extended == capture_study_output("--draws", "30")
