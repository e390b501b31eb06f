"""Scores and times on another scale than the model's raise an error or a warning."""

import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import prsrecal as pr

Z_SCORES = np.random.default_rng(1).normal(size=500)
DATA_IN_DAYS = (
    pr.datasets.gbsg().eval("days = years * 365.25").assign(risk=lambda d: 0.2 + d["nodes"] / 99)
)
OUTCOME_IN_DAYS = pr.TimeToEvent("days", "event")


@pytest.mark.parametrize(
    "score",
    [Z_SCORES + 12, Z_SCORES * 1e-5, Z_SCORES / 10 + 0.5, [95.0], [0] * 99 + [1]],
    ids=["sum", "mean", "narrow", "rank", "carrier"],
)
def test_raw_score_is_rejected_where_z_score_is_expected(score):
    rates = pr.datasets.simulated_rates()[0]
    for model, times in (
        (pr.BinaryModel.from_prevalence(0.06, {"z": 0.5}), {}),
        (pr.SurvivalModel.from_incidence(rates, {"z": 0.5}), {"start": 50, "horizon": 10}),
    ):
        with warnings.catch_warnings(action="error"):
            for valid_scores in (
                Z_SCORES,
                [0],
                [0, 1, 2] * 30,
                np.linspace(-6, 6),
                np.sort(Z_SCORES)[225:275],
            ):
                model.predict({"z": valid_scores}, **times)
        with pytest.raises(pr.InputError, match=r"'z'.*check_inputs=False"):
            model.predict({"z": score}, **times)
        assert model.predict({"z": score}, **times, check_inputs=False).notna().all()


def test_shifted_score_warns():
    with pytest.warns(pr.DataWarning, match="far from those"):
        pr.BinaryModel.from_prevalence(0.06, {"z": 0.5}).predict({"z": Z_SCORES + 3})


def fit_score_model(values):
    """Fit a logistic model of a random outcome on the score `values`."""
    event = np.random.default_rng(1).random(len(values)) < 0.3
    estimator = pr.LogisticRecalibration(pr.BinaryModel.from_score("x"), solver="fast")
    return estimator.fit({"x": values, "y": event}, "y")


DISTRIBUTIONS = {
    "normal": lambda rng, n: rng.normal(2.6, 0.35, n),
    "negative": lambda rng, n: rng.normal(-40, 3, n),
    "skewed": lambda rng, n: rng.lognormal(0, 1.2, n),
    "mildly skewed": lambda rng, n: rng.lognormal(3.3, 0.17, n),
    "heavy tails": lambda rng, n: rng.standard_t(4, n),
    "counts": lambda rng, n: rng.poisson(0.4, n),
    "mostly zero": lambda rng, n: rng.exponential(20, n) * (rng.random(n) < 0.3),
}


@pytest.mark.parametrize("draw_sample", DISTRIBUTIONS.values(), ids=DISTRIBUTIONS)
@settings(max_examples=10)
@given(seed=st.integers(0, 10_000), n=st.sampled_from([200, 5000]))
def test_training_distribution_is_accepted_in_any_batch(draw_sample, seed, n):
    rng = np.random.default_rng(seed)
    result, new_values = (
        fit_score_model(training_values := draw_sample(rng, n)),
        np.sort(draw_sample(rng, 2000)),
    )
    for batch in (
        training_values,
        new_values[2:3],
        new_values[-3:-2],
        new_values[-200:-2],
        new_values[900:1100],
        new_values[2:200],
    ):
        assert result.predict({"x": batch}).notna().all()


@pytest.mark.parametrize(
    "invalid_values", [[3.4 / 200_000], [-9], [260], Z_SCORES / 1e4], ids=lambda x: str(x[0])
)
def test_loaded_model_rejects_input_on_another_scale(invalid_values, tmp_path):
    pr.save(
        fit_score_model(DISTRIBUTIONS["normal"](np.random.default_rng(1), 5000)),
        tmp_path / "m.json",
    )
    with pytest.raises(pr.InputError, match=r"'x' holds .* outside the range"):
        pr.load(tmp_path / "m.json").predict({"x": invalid_values})


def test_isolated_out_of_range_value_predicts_nan():
    result = fit_score_model(Z_SCORES + 10)
    with pytest.warns(pr.DataWarning, match="-9 in 1 row.*no risk"):
        risks = result.predict({"x": [-9, *(Z_SCORES + 10)]})
    assert risks.isna().tolist() == [True] + [False] * len(Z_SCORES)


def test_a_factor_coded_1_and_2_is_refused():
    with pytest.raises(pr.InputError, match="'x' holds 2"):
        fit_score_model(1 * (Z_SCORES > 0)).predict({"x": [1, 2]})


COHORT, PCS = pr.datasets.simulated_cohort(), ["PC1", "PC2", "PC3", "PC4"]
ADJUSTED_MODEL = pr.BinaryModel.from_prevalence(0.06, {pr.adjust_ancestry("pgs", PCS, COHORT): 0.5})


def test_single_ancestry_batch_is_accepted():
    for _, batch in pr.datasets.simulated_cohort(seed=5).groupby("ancestry"):
        for size in (1, 3, 40, None):
            assert ADJUSTED_MODEL.predict(batch[:size]).notna().all()


@pytest.mark.parametrize(
    ("factor", "size"), [(1e-3, None), (1e-3, 1), (0.01, 50), (100, 1), (-1, None)]
)
def test_predict_rejects_rescaled_principal_components(factor, size):
    rescaled_cohort = COHORT.assign(**(COHORT[PCS] * factor))[:size]
    with pytest.raises(pr.InputError, match=r"'PC\d'"):
        ADJUSTED_MODEL.predict(rescaled_cohort)


def test_fit_and_assess_reject_rescaled_principal_components():
    rescaled_cohort = COHORT.assign(**(COHORT[PCS] / 1000))
    for call in (
        pr.LogisticRecalibration(ADJUSTED_MODEL).fit,
        lambda *a: pr.assess(ADJUSTED_MODEL, *a),
    ):
        with pytest.raises(pr.InputError, match="Project these people"):
            call(rescaled_cohort, "disease")


def test_follow_up_in_days_is_rejected_for_horizon_in_years():
    with pytest.raises(pr.InputError, match="source's units"):
        pr.SurvivalRecalibration(pr.SurvivalModel.from_risk("risk", 5)).fit(
            DATA_IN_DAYS, OUTCOME_IN_DAYS
        )


def test_follow_up_in_days_warns_for_baseline_in_years():
    with pytest.warns(pr.DataWarning, match="in its units"):
        result = pr.SurvivalRecalibration(pr.datasets.rotterdam_model()).fit(
            DATA_IN_DAYS, OUTCOME_IN_DAYS
        )
    with pytest.warns(pr.DataWarning, match="Check its units"):
        result.predict(DATA_IN_DAYS, horizon=5)


def test_age_scale_source_requires_entry():
    source = pr.SurvivalModel.from_incidence(pr.datasets.simulated_rates()[0], {"nodes": 0.05})
    with pytest.raises(pr.InputError, match="`entry`"):
        pr.SurvivalRecalibration(source).fit(
            DATA_IN_DAYS.eval("exit = 40 + years"), pr.TimeToEvent("exit", "event")
        )


def test_start_after_until_predicts_nan():
    model = pr.SurvivalModel.from_incidence(pr.datasets.simulated_rates()[0], {})
    with pytest.warns(pr.DataWarning, match="past until=80"):
        risks = model.predict({"age": [50, 85]}, start="age", until=80)
    assert risks.isna().tolist() == [False, True]
