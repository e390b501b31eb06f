"""Exponential and Weibull recalibration against survreg, svysurvreg and a likelihood in R."""

import numpy as np
import pytest

import prsrecal as pr
from tests.reference.cohorts import load_reference_cohort
from tests.support.reference_answers import (
    INDEX_SOURCE,
    INDEX_VALUES,
    assert_fit_matches_reference,
    build_survival_outcome,
    list_reference_cases,
    load_reference_values,
)


def iter_fits_and_answers(section, name, design):
    for model, answer in load_reference_values("parametric")[section][name][design].items():
        family, method = model.split()
        estimator = pr.SurvivalRecalibration(INDEX_SOURCE, method, family)
        yield estimator.fit(load_reference_cohort(name), build_survival_outcome(design)), answer


@pytest.mark.parametrize(("name", "design"), list_reference_cases("parametric", "survreg"))
def test_weights_and_clusters_match_survreg(name, design):
    for result, answer in iter_fits_and_answers("survreg", name, design):
        assert_fit_matches_reference(result, answer)
        if design == "plain":
            np.testing.assert_allclose(result.llf, answer["loglik"], rtol=1e-9)


@pytest.mark.parametrize(("name", "design"), list_reference_cases("parametric", "likelihood"))
def test_delayed_entry_and_risk_intervals_match_r(name, design):
    for result, answer in iter_fits_and_answers("likelihood", name, design):
        assert_fit_matches_reference(result, answer)
        np.testing.assert_allclose(result.llf, answer["loglik"], rtol=1e-9)
        risks = result.predict({"pi": INDEX_VALUES}, start=2, horizon=3, interval=True)
        np.testing.assert_allclose(risks, answer["risks"], rtol=1e-6)


def test_exponential_slopes_by_period_are_separate_fits_to_each_period():
    data, single_slope = (
        load_reference_cohort("mgus2"),
        pr.SurvivalRecalibration(INDEX_SOURCE, family="exponential"),
    )
    estimator = pr.SurvivalRecalibration(INDEX_SOURCE, family="exponential", periods=[3])
    result = estimator.fit(data, build_survival_outcome("plain"))
    first_period = single_slope.fit(data, build_survival_outcome("plain", horizon=3))
    second_period = single_slope.fit(
        data[data["time"] > 3].assign(entry=3, exit=data["time"]), build_survival_outcome("entry")
    )
    for attribute in ("params", "bse"):
        separate = [getattr(fit, attribute)["slope"] for fit in (first_period, second_period)]
        np.testing.assert_allclose(
            getattr(result, attribute).filter(like="slope"), separate, rtol=1e-7
        )
    people = {"pi": INDEX_VALUES}
    survival = (1 - first_period.predict(people)) * (
        1 - second_period.predict(people, start=3, until=8)
    )
    np.testing.assert_allclose(result.predict(people, horizon=8), 1 - survival, rtol=1e-7)


def test_events_by_period_match_direct_sums():
    data = load_reference_cohort("yearly")
    table = (
        pr.SurvivalRecalibration(INDEX_SOURCE)
        .fit(data, build_survival_outcome("entry+weights"))
        .by_period
    )
    assert len(table) > 2
    for period, row in table.iterrows():
        low, high = map(float, period.strip("(]").split(","))
        first, last = (0.05 * data[column].clip(low, high) ** 1.2 for column in ("entry", "exit"))
        within = data["event"] * data["exit"].between(low, high, inclusive="right")
        expected = [
            data["weight"] @ values for values in (within, np.exp(data["pi"]) * (last - first))
        ]
        np.testing.assert_allclose(row[["observed", "expected"]], expected, rtol=1e-9)
