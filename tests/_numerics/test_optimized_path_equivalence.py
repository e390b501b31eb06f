"""Each optimised code path agrees with a direct computation."""

from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import expit

import prsrecal as pr
from prsrecal._core.categorical import Labels
from prsrecal._numerics.binning import compress_by_binning
from prsrecal._numerics.sorted_search import count_at_or_below, count_strictly_below
from prsrecal.assessment.concordant_pairs import SortedPairs, TabledPairs, WeightedPairs
from prsrecal.fitting.families.time_tree import TimeTree

SEEDS = st.integers(0, 2**32 - 1)
DISTRIBUTIONS = {
    "days": lambda rng, n: rng.integers(0, 900, n).astype(float),
    "quarter days": lambda rng, n: rng.integers(-8, 3600, n) / 4,
    "normal": lambda rng, n: rng.normal(size=n),
    "heavy tails": lambda rng, n: rng.standard_cauchy(n),
    "a few far away": lambda rng, n: np.where(rng.random(n) < 0.01, 1e300, rng.random(n)),
}


@settings(max_examples=60)
@given(
    SEEDS,
    st.sampled_from(list(DISTRIBUTIONS)),
    st.sampled_from(list(DISTRIBUTIONS)),
    st.integers(1, 3000),
)
def test_sorted_search_matches_searchsorted(seed, grid_distribution, value_distribution, size):
    rng = np.random.default_rng(seed)
    grid = np.sort(DISTRIBUTIONS[grid_distribution](rng, size))
    values = np.concatenate(
        [DISTRIBUTIONS[value_distribution](rng, 5000), grid, [-np.inf, np.inf, np.nan]]
    )
    assert np.array_equal(count_at_or_below(grid, values), np.searchsorted(grid, values, "right"))
    assert np.array_equal(count_strictly_below(grid, values), np.searchsorted(grid, values))


@pytest.mark.parametrize("pairs", [SortedPairs, TabledPairs])
@pytest.mark.parametrize("second", [0, 1j])
@settings(max_examples=40)
@given(SEEDS, st.sampled_from([2, 5, 70, 1100]), st.sampled_from([1, 3, 2000]))
def test_pair_sums_match_brute_force_enumeration(pairs, second, seed, times, risks):
    rng, n = np.random.default_rng(seed), 600
    key, ranks, comparator_weights = (
        rng.integers(times, size=n),
        rng.integers(risks, size=n),
        rng.random(n),
    )
    cases = np.flatnonzero(rng.random(n) < 0.3)
    case_weights = rng.random(len(cases))
    case_weights, comparator_weights = (
        weights + second * rng.random(len(weights))
        for weights in (case_weights, comparator_weights)
    )
    weight = np.outer(case_weights, comparator_weights).real * (key[cases, None] < key)
    concordant = weight * (np.sign(ranks[cases, None] - ranks) + 1) / 2
    excess = (concordant - 0.6 * weight).sum(axis=0)
    excess[cases] += (concordant - 0.6 * weight).sum(axis=1)
    with patch(
        "prsrecal.assessment.concordant_pairs._MAX_CASES_PER_BAND",
        int(rng.choice([1, 7, 64, 1000])),
    ):
        actual = WeightedPairs(pairs(key, ranks, cases), case_weights, comparator_weights)
    assert (actual.total_weight, actual.concordant_weight) == pytest.approx(
        (weight.sum(), concordant.sum()), rel=1e-10
    )
    assert actual.compute_pair_influence(0.6, 1.0) == pytest.approx(excess, abs=1e-9)


@pytest.mark.parametrize("dtype", ["int16", "int32", "int64"])
@pytest.mark.parametrize("minimum", [-5, 0, 700])
def test_integer_labels_are_coded_in_order_of_appearance(dtype, minimum):
    values = np.random.default_rng(1).integers(minimum, 32768, 40_000).astype(dtype)
    labels, (codes, levels) = Labels.from_values("family", values), pd.factorize(values)
    assert np.array_equal(labels.codes, codes)
    assert np.array_equal(labels.levels, levels)


def test_binning_preserves_values_beyond_the_limit():
    x = np.random.default_rng(1).standard_cauchy(50_000)
    points, weights, _ = compress_by_binning(x, None, max_magnitude=8)
    assert set(x[abs(x) > 8]) <= set(points)
    assert weights @ expit(points) == pytest.approx(expit(x).sum(), rel=1e-7)


def simulate_correlated_scores(effects, n=4000):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(n, len(effects))) + 0.4 * rng.normal(size=(n, 1))
    data = pd.DataFrame(x).add_prefix("x").assign(eta=rng.normal(-1, 0.5, n))
    return data.assign(y=rng.random(n) < expit(data["eta"] + x @ effects)), list(data)[:-1]


def test_batched_selection_matches_exhaustive_forward_selection():
    data, names = simulate_correlated_scores(np.r_[np.linspace(0.5, 0.25, 10), np.zeros(30)])

    def compute_loglik(columns):
        return sm.Logit(data["y"], sm.add_constant(data[columns])).fit(disp=0).llf

    selected = ["eta"]
    while True:
        best, name = max((compute_loglik([*selected, x]), x) for x in names if x not in selected)
        if 2 * (best - compute_loglik(selected)) < 3.841:
            break
        selected.append(name)
    update = pr.LogisticRecalibration(pr.BinaryModel.from_logit("eta"), candidates=names)
    assert set(update.fit(data, "y").model.columns) == set(selected)


def test_stack_with_duplicate_models_reaches_the_constrained_maximum():
    data, names = simulate_correlated_scores(np.tile([0.15, 0, -0.1], 10))
    x, y = sm.add_constant(data[names]).to_numpy(), data["y"].to_numpy()

    def compute_loss_and_gradient(b):
        return np.logaddexp(0, x @ b).sum() - y @ x @ b, x.T @ (expit(x @ b) - y)

    bounds = [(None, None)] + [(0, None)] * len(names)
    best = minimize(
        compute_loss_and_gradient, np.zeros(31), jac=True, bounds=bounds, options={"ftol": 1e-15}
    ).x
    models = {name: pr.BinaryModel.from_logit(name) for name in names}
    stacked = pr.Stack(models | {"again": models["x0"]}).fit(data, "y")
    assert np.asarray(stacked.predict(data)) == pytest.approx(expit(x @ best), abs=1e-6)


@settings(max_examples=40)
@given(SEEDS, st.sampled_from([1, 2, 7, 64, 300]))
def test_time_tree_matches_dense_range_sums(seed, count):
    rng = np.random.default_rng(seed)
    starts, stops = np.sort(rng.integers(count + 1, size=(2, 50)), axis=0)
    is_in_range = (starts[:, None] <= np.arange(count)) & (np.arange(count) < stops[:, None])
    values, increments = (np.exp(rng.normal(0, 30, (2, size))) for size in (50, count))
    tree = TimeTree(starts, stops, count)
    np.testing.assert_allclose(tree.sum_by_time(values), values @ is_in_range, rtol=1e-12)
    np.testing.assert_allclose(
        tree.sum_by_range(increments), increments @ is_in_range.T, rtol=1e-12
    )


@pytest.mark.parametrize("others", [[], ["x"]])
@pytest.mark.parametrize("outlier", [15, 45, 120])
def test_an_extreme_hazard_ratio_under_delayed_entry_leaves_the_other_risk_sets_exact(
    outlier, others
):
    """A row with such a hazard ratio has its event on entry, which adds nothing to the fit."""
    rng, n = np.random.default_rng(1), 3000
    data = pd.DataFrame({"z": rng.normal(size=n), "x": rng.normal(size=n), "w": 1 + rng.random(n)})
    time = rng.exponential(10 * np.exp(-data["z"]))
    data = data.assign(entry=rng.uniform(40, 60, n), event=time < 8)
    data["exit"] = data["entry"] + np.minimum(time, 8)
    extreme = {
        "z": 2 * outlier,
        "x": 0.0,
        "w": 1.0,
        "entry": 55.0,
        "exit": 55 + 1e-7,
        "event": True,
    }
    estimator = pr.SurvivalRecalibration(
        pr.SurvivalModel.from_coefficients({"z": 1.0}), add=others, solver="fast"
    )
    for design in ({}, {"weights": "w"}):
        outcome = pr.TimeToEvent("exit", "event", entry="entry", **design)
        expected = estimator.fit(data, outcome)
        actual = estimator.fit(
            pd.concat([data, pd.DataFrame([extreme])], ignore_index=True), outcome
        )
        np.testing.assert_allclose(actual.params, expected.params, rtol=1e-6)
        np.testing.assert_allclose(actual.bse, expected.bse, rtol=1e-6)


LARGE_DISTRIBUTIONS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "points": lambda rng, n: rng.binomial(12, 0.3, n) / 2,
    "outliers": lambda rng, n: np.r_[rng.normal(0, 0.05, n - 3), 20, -30, 9],
}


def simulate_survival_data(shape, n):
    rng = np.random.default_rng(5)
    z = LARGE_DISTRIBUTIONS[shape](rng, n)
    time, censoring_time = (
        rng.exponential(60 * np.exp(-0.8 * z - 0.1 * np.sin(z))),
        rng.uniform(1, 15, n),
    )
    return pd.DataFrame(
        {
            "z": z,
            "days": np.ceil(365 * np.minimum(time, censoring_time)),
            "e": time < censoring_time,
        }
    )


@pytest.mark.parametrize("shape", LARGE_DISTRIBUTIONS)
def test_large_survival_assessment_matches_unoptimised_paths(shape):
    data, outcome = (
        simulate_survival_data(shape, 210_000),
        pr.TimeToEvent("days", "e", horizon=3650),
    )
    model = pr.SurvivalModel.from_coefficients({"z": 0.7}, pr.WeibullBaseline(5e-5, 1.0))

    def run_assessment():
        assessment = pr.assess(model, data, outcome)
        return assessment.metrics[["estimate", "se"]], assessment.curve

    metrics, curve = run_assessment()
    with (
        patch("prsrecal.fitting.families.partial_likelihood._MIN_ROWS_TO_BIN", np.inf),
        patch("prsrecal.assessment.calibration_regressions._ONE_STEP_ROW_COUNT", np.inf),
        patch("prsrecal.data.censoring._PEOPLE_PER_SHARED_TIME", np.inf),
        patch("prsrecal.assessment.discrimination.build_pairs", SortedPairs),
    ):
        expected, expected_curve = run_assessment()
    calibration_errors = ["ici", "e50", "e90", "emax"]
    np.testing.assert_allclose(
        metrics.drop(calibration_errors), expected.drop(calibration_errors), rtol=1e-6
    )
    np.testing.assert_allclose(
        metrics.loc[calibration_errors], expected.loc[calibration_errors], atol=1e-5
    )
    np.testing.assert_allclose(curve["observed"], expected_curve["observed"], rtol=2e-5)
    np.testing.assert_allclose(curve, expected_curve, rtol=1e-3)


@pytest.mark.parametrize("shape", LARGE_DISTRIBUTIONS)
def test_binned_oe_ratio_matches_the_row_level_ratio(shape):
    data = simulate_survival_data(shape, 210_000)
    model = pr.BinaryModel.from_coefficients({"z": 0.7}, intercept=-2.5)
    risk, observed = expit(0.7 * data["z"] - 2.5), data["e"].sum()
    ratio = observed / risk.sum()
    error = np.linalg.norm(data["e"] - ratio * risk) / risk.sum()
    actual = pr.LogisticRecalibration(model).fit(data, "e").calibration.loc["oe_ratio"]
    assert [actual["estimate"], actual["se"]] == pytest.approx([ratio, error], rel=1e-9)
