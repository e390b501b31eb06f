"""Invariants that hold for every family and method."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import prsrecal as pr
from tests.support.analyses import (
    COEFFICIENTS,
    FAMILIES,
    HORIZON,
    SURVIVAL_OUTCOME,
    assert_tables_close,
    build_family_estimator,
    build_family_outcome,
    simulate_analysis_cohort,
)

METHODS = ("none", "intercept", "slope", "spline", "revise", "refit")
DATA = simulate_analysis_cohort()
every_family = pytest.mark.parametrize("family", FAMILIES)
every_method = pytest.mark.parametrize("method", METHODS)


@cache
def fit_cached(family, method):
    return build_family_estimator(family, method).fit(DATA, build_family_outcome(family))


def predict_risks(model, data, method="slope"):
    """Predict risks, with intervals unless `method` fits nothing."""
    horizon_argument = (
        {} if isinstance(getattr(model, "model", model), pr.BinaryModel) else {"horizon": 3}
    )
    return model.predict(data, interval=method != "none", **horizon_argument)


@every_family
@every_method
def test_reloaded_equals_saved_bit_for_bit(family, method, tmp_path):
    result = fit_cached(family, method)
    pr.save(result, tmp_path / "model.json")
    reloaded = pr.load(tmp_path / "model.json")
    assert reloaded == result.model
    assert predict_risks(reloaded, DATA, method).equals(predict_risks(result, DATA, method))
    record = reloaded.fit
    assert (record.method, record.n, record.events) == (method, len(DATA), result.events)
    assert record.coefficients == tuple(result.params)
    assert record.covariance == tuple(map(tuple, result.cov_params().to_numpy()))
    assert record.prsrecal_version == pr.__version__


@every_family
@every_method
def test_row_order_and_index_do_not_matter(family, method):
    shuffled = DATA.sample(frac=1, random_state=1).set_axis(["a", "b", "c"] * (len(DATA) // 3))
    result, expected = (
        build_family_estimator(family, method).fit(shuffled, build_family_outcome(family)),
        fit_cached(family, method),
    )
    for table in ("params", "bse", "calibration", "tests"):
        assert_tables_close(getattr(result, table), getattr(expected, table), 1e-7)
    actual = predict_risks(result, shuffled, method)
    assert actual.index.equals(shuffled.index)
    assert_tables_close(actual, predict_risks(expected, shuffled, method))


@every_family
@every_method
def test_a_risk_does_not_depend_on_the_batch(family, method):
    result = fit_cached(family, method)
    all_risks = predict_risks(result, DATA, method)
    for rows in ([7], [500, 3], DATA.index[DATA["smoking"] == "never"]):
        assert predict_risks(result, DATA.loc[rows], method).equals(all_risks.loc[rows])


@every_family
@pytest.mark.parametrize(
    ("method", "scale", "shift"), [("slope", 1e-7, 3e-5), ("spline", 1e6, -2e8)]
)
def test_the_units_of_a_score_do_not_matter(family, method, scale, shift):
    def fit_rescaled(scale, shift):
        if family == "logistic":
            source = pr.BinaryModel.from_score("score")
        elif family == "cox":
            source = pr.SurvivalModel.from_coefficients({"score": 1})
        else:
            source = pr.SurvivalModel.from_coefficients({"score": 1}, pr.WeibullBaseline(0.1, 1))
        data = DATA.assign(score=DATA["x1"] * scale + shift)
        result = build_family_estimator(family, method, source).fit(
            data, build_family_outcome(family)
        )
        return result, predict_risks(result, data)

    (unscaled, expected), (scaled, actual) = fit_rescaled(1, 0), fit_rescaled(scale, shift)
    assert_tables_close(actual, expected, 1e-7)
    assert_tables_close(scaled.params["slope"] * scale, unscaled.params["slope"], 1e-7)
    assert_tables_close(scaled.bse["slope"] * scale, unscaled.bse["slope"], 1e-7)
    if family in ("logistic", "cox"):
        assert_tables_close(scaled.effect.loc["per SD"], unscaled.effect.loc["per SD"], 1e-7)


@pytest.mark.parametrize("family", ["logistic", "exponential", "weibull"])
@pytest.mark.parametrize("method", ["intercept", "slope", "spline", "refit"])
def test_integer_weights_give_the_estimates_of_repeated_rows(family, method):
    """Cox is excluded, as Efron's rule treats copies as ties. A row's copies form one cluster."""
    knots = {"knots": [-1.5, -0.5, 0.5]} if method == "spline" else {}
    estimator = build_family_estimator(family, method, **knots)
    copies = DATA.loc[DATA.index.repeat(DATA["weight"])].reset_index(names="person")
    weighted = estimator.fit(DATA, build_family_outcome(family, weights="weight"))
    repeated = estimator.fit(copies, build_family_outcome(family, cluster="person"))
    assert_tables_close(weighted.params, repeated.params)
    assert_tables_close(weighted.llf, repeated.llf)
    np.testing.assert_allclose(weighted.bse, repeated.bse, rtol=1 / len(DATA))


@every_family
def test_the_scale_of_the_weights_does_not_matter(family):
    small, large = (
        build_family_estimator(family, "refit").fit(
            DATA.assign(w=DATA["weight"] * k), build_family_outcome(family, weights="w")
        )
        for k in (1e-4, 1e4)
    )
    for table in ("params", "bse", "calibration", "tests"):
        assert_tables_close(getattr(small, table), getattr(large, table), 1e-7)
    assert_tables_close(predict_risks(small, DATA), predict_risks(large, DATA))


@every_family
@pytest.mark.parametrize("method", ["slope", "spline", "revise", "refit"])
def test_recalibrating_twice_changes_nothing(family, method):
    design = {"weights": "weight"} if method in ("spline", "refit") else {}
    unshrunk = {"shrink": False} if method in ("revise", "refit") else {}
    once = build_family_estimator(family, method, **unshrunk).fit(
        DATA, build_family_outcome(family, **design)
    )
    twice = build_family_estimator(family, source=once).fit(
        DATA, build_family_outcome(family, **design)
    )
    assert_tables_close(
        twice.params, pd.Series({"intercept": 0, "slope": 1, "shape": 1})[twice.params.index]
    )
    assert_tables_close(predict_risks(twice, DATA)["risk"], predict_risks(once, DATA)["risk"])


@pytest.mark.parametrize("family", FAMILIES[1:])
def test_the_unit_of_time_does_not_matter(family):
    baseline = pr.WeibullBaseline(rate=0.06 / 365.25**1.1, shape=1.1)
    source = pr.SurvivalModel.from_coefficients(COEFFICIENTS, baseline)
    days = pr.TimeToEvent("days", "event", horizon=HORIZON * 365.25)
    in_days = DATA.assign(days=DATA["time"] * 365.25)
    result = build_family_estimator(family, source=source).fit(in_days, days)
    years = build_family_estimator(family).fit(DATA, SURVIVAL_OUTCOME)
    assert_tables_close(result.params, years.params)
    assert_tables_close(result.predict(DATA), years.predict(DATA))
    if family == "cox":  # a smooth baseline has its knots at round times, in either unit
        result = build_family_estimator(family, source=source, baseline="steps").fit(in_days, days)
        years = build_family_estimator(family, baseline="steps").fit(DATA, SURVIVAL_OUTCOME)
    assert_tables_close(result.predict(DATA, 3 * 365.25), years.predict(DATA, 3))


@pytest.mark.parametrize("family", FAMILIES[1:])
def test_splitting_follow_up_into_episodes_changes_nothing(family):
    first_episodes = DATA.assign(entry=0.0, time=DATA["time"].clip(upper=2))
    first_episodes["event"] *= DATA["time"] <= 2
    episodes = pd.concat([first_episodes, DATA[DATA["time"] > 2].assign(entry=2.0)])
    split = build_family_estimator(family).fit(
        episodes, pr.TimeToEvent("time", "event", entry="entry")
    )
    unsplit = build_family_estimator(family).fit(DATA, pr.TimeToEvent("time", "event"))
    assert_tables_close(split.params, unsplit.params)
    assert_tables_close(split.bse, unsplit.bse)
    assert_tables_close(split.predict(DATA, 5), unsplit.predict(DATA, 5))
