"""Recalibration by group, with and without pooling."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import prsrecal as pr
from tests.support.analyses import (
    FAMILIES,
    assert_tables_close,
    build_family_estimator,
    build_family_outcome,
    simulate_analysis_cohort,
)

DATA = simulate_analysis_cohort()
parametrize_family = pytest.mark.parametrize("family", FAMILIES)
OVERALL = pr.LogisticRecalibration(pr.BinaryModel.from_logit("eta"))


def simulate_groups(**groups):
    """Simulate `groups`, each a pair of a row count and an error in the source's log odds."""
    rng = np.random.default_rng(0)
    sizes, errors = zip(*groups.values(), strict=True)
    eta = rng.normal(-2, 1, sum(sizes))
    y = rng.binomial(1, expit(eta + np.repeat(errors, sizes)))
    return pd.DataFrame({"group": np.repeat(list(groups), sizes), "eta": eta, "y": y})


def test_partial_pooling_shrinks_small_groups_more():
    data = simulate_groups(a=(20_000, 0), b=(20_000, 0.3), c=(20_000, -0.3), small=(80, 1.2))
    result = pr.ByGroup(OVERALL, "group").fit(data, "y")
    table = result.groups
    large, small = table.drop("small"), table.loc["small"]
    assert (large["borrowed"] < 0.02).all()
    variance = 1 / (80 * data["y"][-80:].var())  # This approximates that of its own level.
    expected_fraction = variance / (variance + result.spread["level"] ** 2)
    assert small["borrowed"] == pytest.approx(expected_fraction, abs=0.1)
    assert small["slope_se"] < small["raw_slope_se"] / 2
    predicted = result.predict(data).groupby(data["group"]).mean()
    observed = data.groupby("group")["y"].mean()
    np.testing.assert_allclose(predicted[large.index], observed[large.index], rtol=0.01)
    assert observed["a"] < predicted["small"] < observed["small"]
    assert result.tests.loc["equal levels", "p_value"] < 1e-10


def test_between_group_sd_is_positive_for_identical_groups():
    group_data = simulate_groups(a=(1000, 0))
    data = pd.concat(group_data.assign(group=g) for g in "abc")
    # One cluster per row declares that the identical rows are different people.
    result = pr.ByGroup(OVERALL, "group").fit(
        data.assign(id=np.arange(len(data))), pr.Binary("y", cluster="id")
    )
    assert min(result.spread.values()) > 0.01
    assert_tables_close(
        result.groups["slope"], [OVERALL.fit(group_data, "y").params["slope"]] * 3, 1e-6
    )


@parametrize_family
@pytest.mark.parametrize("method", ["intercept", "slope", "refit"])
def test_no_pooling_equals_separate_fits(family, method):
    result = pr.ByGroup(build_family_estimator(family, method), "sex", "none").fit(
        DATA, build_family_outcome(family)
    )
    risks = result.predict(DATA, interval=True)
    for sex, people in DATA.groupby("sex"):
        separate_result = build_family_estimator(family, method).fit(
            people, build_family_outcome(family)
        )
        assert_tables_close(risks.loc[people.index], separate_result.predict(people, interval=True))
        assert_tables_close(
            [result.params[sex, name] for name in separate_result.params.index],
            separate_result.params,
        )


@pytest.mark.parametrize("family", ["logistic", "exponential"])
def test_fixed_spread_limits_equal_complete_and_no_pooling(family):
    def predict_intervals(estimator):
        return estimator.fit(DATA, build_family_outcome(family)).predict(DATA, interval=True)

    def build_fixed_spread_estimator(sd):
        return pr.ByGroup(build_family_estimator(family), "site", spread={"level": sd, "slope": sd})

    assert_tables_close(
        predict_intervals(build_fixed_spread_estimator(0)),
        predict_intervals(build_family_estimator(family)),
        1e-5,
    )
    assert_tables_close(
        predict_intervals(build_fixed_spread_estimator(1000)),
        predict_intervals(pr.ByGroup(build_family_estimator(family), "site", "none")),
        1e-5,
    )


@parametrize_family
@pytest.mark.parametrize("pooling", ["partial", "none"])
def test_a_group_without_events_gets_an_estimate_and_a_flag(family, pooling):
    data = DATA.copy()
    data.loc[data.query("y == 0 and event == 0 and time > 1").index[:10], "site"] = "tiny"
    with pytest.warns(pr.DataWarning, match="Could not be fitted alone.*tiny"):
        result = pr.ByGroup(build_family_estimator(family), "site", pooling).fit(
            data, build_family_outcome(family)
        )
    assert result.groups.query("flagged").index.tolist() == ["tiny"]
    assert np.isnan(result.groups.loc["tiny", "raw_slope"])
    tiny = data.query("site == 'tiny'")
    risks, overall = (
        result.predict(tiny, interval=True),
        build_family_estimator(family).fit(data, build_family_outcome(family)),
    )
    assert ((risks["lower"] > 0) & (risks["upper"] < 1)).all()
    assert 0.3 < risks["risk"].mean() / overall.predict(tiny).mean() < 1


def test_pooling_does_not_depend_on_the_origin_of_the_index():
    data = simulate_groups(a=(2000, 0), b=(300, 0.5), c=(100, -0.5))
    rescaled = data.eval("eta = 40 + 7 * eta")
    actual, expected = (
        pr.ByGroup(OVERALL, "group").fit(d, "y").predict(d, interval=True) for d in (rescaled, data)
    )
    assert_tables_close(actual, expected, 1e-6)


@pytest.mark.parametrize("pooling", ["partial", "none"])
def test_negative_slope_in_one_group_warns(pooling):
    data = simulate_groups(north=(4000, 0), west=(1000, 0))
    data.loc[data["group"] == "west", "eta"] = -4 - data["eta"]
    with pytest.warns(pr.DataWarning, match="west") as caught:
        pr.ByGroup(OVERALL, "group", pooling).fit(data, "y")
    assert "flipped" in str(caught[0].message)


def test_a_group_inside_one_cluster_gets_the_errors_of_independent_people():
    """The sandwich variance of a single cluster is 0, so it must not be used within a group."""

    def compute_errors(design):
        metrics = pr.assess(OVERALL.source, DATA, design, by="site").metrics
        return (
            pr.ByGroup(OVERALL, "site").fit(DATA, design).groups.filter(like="_se"),
            metrics["se"].drop(["ici", "e50", "e90", "emax"], level="measure"),
            pr.screen(["eta"], DATA, design, by="site")["se"],
        )

    clustered, independent = map(compute_errors, [pr.Binary("y", cluster="site"), pr.Binary("y")])
    for actual, expected in zip(clustered, independent, strict=True):
        assert len(actual) >= 3
        # An SD from the smallest group's 180 people has a relative error of 1 / sqrt(360), or 5%.
        np.testing.assert_allclose(actual, expected, rtol=0.1, equal_nan=False)


def test_a_small_group_not_followed_to_the_horizon_still_gets_an_estimate():
    data = DATA.copy()
    data.loc[data.query("event == 0 and time < 2").index[:3], "site"] = "tiny"
    result = pr.ByGroup(OVERALL, "site").fit(data, build_family_outcome("cox"))
    assert result.groups.query("flagged").index.tolist() == ["tiny"]
    assert result.predict(data).between(0, 1, "neither").all()


def test_bands_from_pandas_cut_are_groups():
    bands = DATA.assign(band=pd.cut(DATA["age"], [40, 50, 60]))
    actual, expected = (
        pr.ByGroup(OVERALL, "band").fit(data, "y").predict(data)
        for data in (bands, DATA.assign(band=DATA["age"] > 50))
    )
    assert_tables_close(actual, expected)
