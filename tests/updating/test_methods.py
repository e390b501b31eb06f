"""Shrinkage, selection, separation, splines and stacking."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, logit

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


def fit_and_predict(family, *args, **settings):
    return (
        build_family_estimator(family, *args, **settings)
        .fit(DATA, build_family_outcome(family))
        .predict(DATA)
    )


@parametrize_family
@pytest.mark.parametrize("method", ["revise", "refit"])
def test_shrinkage_limits_equal_recalibration_and_refit(family, method):
    assert_tables_close(
        fit_and_predict(family, method, add="marker", shrink=0), fit_and_predict(family, "slope")
    )
    unshrunk = fit_and_predict(family, method, add="marker", shrink=False)
    assert_tables_close(fit_and_predict(family, method, add="marker", shrink=1), unshrunk)


@parametrize_family
def test_shrinkage_follows_its_formula(family):
    small, large = (
        build_family_estimator(family, **options).fit(DATA, build_family_outcome(family))
        for options in ({}, {"method": "refit", "add": "marker", "shrink": "common"})
    )
    chi2 = 2 * (large.llf - small.llf)
    assert_tables_close(
        large.shrinkage, (chi2 - 4) / chi2
    )  # five coefficients in place of one slope
    table = large.coefficients.drop("intercept", errors="ignore")
    assert_tables_close(table["recalibrated"], small.params["slope"] * table["source"])
    assert_tables_close(table["re-estimated"], large.params[table.index])
    change = table["re-estimated"] - table["recalibrated"]
    assert_tables_close(table["final"], table["recalibrated"] + large.shrinkage * change)


def test_mean_risk_equals_event_fraction_after_shrinkage():
    assert_tables_close(
        fit_and_predict("logistic", "refit", add="marker", shrink=0.4).mean(), DATA["y"].mean()
    )


@parametrize_family
def test_refit_is_independent_of_source_coefficients(family):
    other_coefficients = {"x1": -3, "x2": 0, "smoking": {"never": 0, "former": 1, "current": -1}}
    source = (
        pr.BinaryModel.from_coefficients(other_coefficients, 2)
        if family == "logistic"
        else pr.SurvivalModel.from_coefficients(
            other_coefficients, build_family_estimator(family).source.baseline
        )
    )
    actual, expected = (
        build_family_estimator(family, "refit", s).fit(DATA, build_family_outcome(family))
        for s in (source, None)
    )
    assert_tables_close(actual.params, expected.params)
    assert_tables_close(actual.bse, expected.bse)


@parametrize_family
def test_selection_adds_true_predictors_with_all_category_levels(family):
    data = simulate_analysis_cohort(3000)
    options = {"candidates": ["noise", "marker", "site"], "entry_level": 0.005}
    result = build_family_estimator(family, "revise", **options).fit(
        data, build_family_outcome(family)
    )
    chosen = set(result.params.index) - {"intercept", "slope", "shape"}
    assert chosen - {"x1", "x2"} == {"marker", "site[south]", "site[west]"}
    assert chosen & {"x1", "x2"}


@parametrize_family
def test_separation_names_the_column(family):
    data = DATA.assign(rare=(DATA["y"] + DATA["event"] == 0) & (DATA["noise"] > 1))
    remedy = "firth=True" if family == "logistic" else "Leave it out"
    for method in ("slope", "refit"):
        with pytest.raises(pr.FitError, match=f"^rare .*separation.*{remedy}"):
            build_family_estimator(family, method, add=["marker", "rare"]).fit(
                data, build_family_outcome(family)
            )


def test_separation_by_one_of_the_sources_own_predictors_names_it():
    data = DATA.assign(y=DATA["y"] * (DATA["smoking"] != "former"))
    with pytest.raises(pr.FitError, match=r"^smoking\[former\].*firth=True"):
        build_family_estimator("logistic", "refit").fit(data, "y")


@settings(max_examples=25)
@given(cells=st.tuples(*[st.integers(0, 30)] * 2, *[st.integers(1, 30)] * 2))
def test_firth_adds_a_half_to_each_cell_of_a_two_by_two_table(cells):
    """The cells that may be empty are those that separate the outcome."""
    data = {"eta": np.repeat([0, 1, 0, 1], cells), "y": np.repeat([1, 0, 0, 1], cells)}
    result = build_family_estimator(
        "logistic", source=pr.BinaryModel.from_logit("eta"), firth=True
    ).fit(data, "y")
    a, b, c, d = np.log(np.add(cells, 0.5))
    assert_tables_close(result.params, [a - c, d - b - (a - c)], 1e-7)


@settings(max_examples=25)
@given(a=st.floats(-20, 20), b=st.floats(0.01, 50), seed=st.integers(0, 100))
def test_a_linear_distortion_of_the_logit_is_undone(a, b, seed):
    data, estimator = (
        simulate_analysis_cohort(100, seed),
        build_family_estimator("logistic", source=pr.BinaryModel.from_logit("eta")),
    )
    distorted = data.assign(eta=a + b * data["eta"])
    actual = estimator.fit(distorted, "y").predict(distorted, interval=True)
    assert_tables_close(actual, estimator.fit(data, "y").predict(data, interval=True), 1e-7)
    assert_tables_close(actual["risk"].mean(), data["y"].mean())


@pytest.mark.parametrize("firth", [False, True])
def test_a_prevalence_sets_the_populations_mean_risk(firth):
    """Firth's penalty is worth about one case, of nearly 300."""
    result = build_family_estimator("logistic", firth=firth).fit(
        DATA, pr.Binary("y", prevalence=0.001, matched=False)
    )
    mean = result.predict(DATA).groupby(DATA["y"]).mean() @ [0.999, 0.001]
    assert mean == pytest.approx(0.001, rel=0.01 if firth else 1e-8)


@pytest.mark.parametrize("design", [{"weights": "weight"}, {"cluster": "family"}], ids=str)
def test_firth_errors_stay_wide_under_a_sampling_design(design):
    """An empty cell counts as a half, so its log odds ratio has an error of about the root of 2."""
    data = DATA.eval("rare = y == 0 and noise > 1.5")
    result = build_family_estimator("logistic", add="rare", firth=True).fit(
        data, pr.Binary("y", **design)
    )
    assert 1 < result.bse["rare"] < 2.5


@parametrize_family
def test_refit_fixes_inestimable_coefficients(family):
    for absent in ("former", "never"):
        data = DATA[DATA["smoking"] != absent]
        with pytest.warns(pr.DataWarning, match="smoking"):
            result = build_family_estimator(family, "refit", shrink=False).fit(
                data, build_family_outcome(family)
            )
        second_update = build_family_estimator(family, source=result, add="x2").fit(
            data, build_family_outcome(family)
        )
        assert_tables_close(second_update.params[["slope", "x2"]], [1, 0])


def build_spline_case(truth):
    """Return a spline estimator, and data whose log odds are `truth` of the source's."""
    rng = np.random.default_rng(0)
    eta = rng.normal(size=4000)
    data = {"eta": eta, "y": rng.binomial(1, expit(truth(eta)))}
    return build_family_estimator("logistic", "spline", pr.BinaryModel.from_logit("eta")), data


def test_a_spline_is_linear_in_its_tails_and_keeps_a_monotone_order():
    estimator, data = build_spline_case(lambda eta: np.where(eta < 0, 0.5 * eta, 2 * eta) - 1)
    result = estimator.fit(data, "y")
    assert result.tests.loc["no curvature", "p_value"] < 1e-6
    assert result.cautions == ()
    for tail in ([-9, -6, -3], [3, 4, 5]):
        assert_tables_close(np.diff(logit(result.predict({"eta": tail})), 2), [0])


def test_non_monotone_spline_warns_with_rank_change_count():
    estimator, data = build_spline_case(lambda eta: eta**2 / 2 + eta / 2 - 1)
    with pytest.warns(pr.DataWarning, match="changes the rank") as caught:
        risk = estimator.fit(data, "y").predict({"eta": np.sort(data["eta"])}).to_numpy()
    crossed = np.triu(risk[:, None] > risk)
    assert f"{(crossed.any(axis=0) | crossed.any(axis=1)).sum():,} people" in str(caught[0].message)


@pytest.mark.parametrize("family", ["logistic", "cox"])
def test_stack_equals_regression_on_positively_weighted_models(family):
    def build_model(**coefficients):
        if family == "logistic":
            return pr.BinaryModel.from_coefficients(coefficients, 0)
        return pr.SurvivalModel.from_coefficients(coefficients, pr.WeibullBaseline(0.1, 1))

    models = {"a": build_model(x1=1), "backwards": build_model(marker=-1), "b": build_model(x2=1)}
    stack = pr.Stack(models).fit(DATA, build_family_outcome(family))
    both = build_family_estimator(family, source=models["a"], add="x2", shrink=False).fit(
        DATA, build_family_outcome(family)
    )
    assert stack.params["backwards"] == 0
    assert_tables_close(stack.params.drop("backwards"), both.params)
    stacked, plain = (result.predict(DATA, interval=True) for result in (stack, both))
    assert_tables_close(stacked["risk"], plain["risk"])
    assert (stacked["upper"] > plain["upper"]).mean() > 0.99  # it allows for the dropped model


@pytest.mark.parametrize("family", ["logistic", "exponential", "cox"])
def test_influence_is_the_change_from_leaving_a_person_out(family):
    estimator = build_family_estimator(family, "refit")
    result = estimator.fit(DATA, build_family_outcome(family))
    influence = result.influence(DATA)
    person = influence["x1"].abs().idxmax()
    change = result.params - estimator.fit(DATA.drop(person), build_family_outcome(family)).params
    np.testing.assert_allclose(influence.loc[person], change, atol=0.1 * change.abs().max())
