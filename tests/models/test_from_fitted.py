"""`from_fitted` reproduces each library's predicted risks."""

import lifelines
import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy.special import softmax
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

import prsrecal as pr

DATA = pr.datasets.gbsg().assign(
    stage=lambda d: 1 + d.index % 3, old=lambda d: d["age"] > 60, site=lambda d: d.index % 2
)
NUMERIC_PREDICTORS, EVENTS = DATA[["age", "size", "nodes"]], DATA["event"]
SURVIVAL_DATA = DATA[["age", "size", "nodes", "years", "event"]]
FORMULA = "np.log(nodes) * grade + C(stage) + I(age ** 2) + age:size"
CLOGLOG = sm.families.Binomial(sm.families.links.CLogLog())


@pytest.mark.parametrize(
    "fit_model",
    [
        lambda: smf.logit(f"event ~ {FORMULA} + old", DATA).fit(disp=0),
        lambda: smf.logit("event ~ 0 + grade + C(stage, Treatment(2))", DATA).fit(disp=0),
        lambda: smf.glm("event ~ age + grade", DATA, family=CLOGLOG).fit(),
        lambda: sm.GLM(EVENTS, sm.add_constant(NUMERIC_PREDICTORS), sm.families.Binomial()).fit(),
        lambda: sm.Logit(EVENTS, NUMERIC_PREDICTORS).fit(disp=0),
        lambda: smf.logit("event ~ I(age > 60) * I(grade == 'II')", DATA).fit(disp=0),
    ],
)
def test_risks_match_statsmodels(fit_model):
    fitted = fit_model()
    assert pr.from_fitted(fitted).predict(DATA).tolist() == pytest.approx(fitted.predict().tolist())


def test_array_fit_requires_column_names():
    for fitted in (
        sm.Logit(EVENTS.to_numpy(), sm.add_constant(NUMERIC_PREDICTORS.to_numpy())).fit(disp=0),
        LogisticRegression(alpha=0, tol=1e-12, max_iter=999).fit(
            NUMERIC_PREDICTORS.to_numpy(), EVENTS
        ),
    ):
        with pytest.raises(pr.InputError, match="give `columns`"):
            pr.from_fitted(fitted)
        risks = pr.from_fitted(fitted, columns=list(NUMERIC_PREDICTORS)).predict(DATA)
        assert risks.mean() == pytest.approx(EVENTS.mean(), rel=1e-5)


def test_risks_match_scikit_learn():
    fitted = LogisticRegression(alpha=100).fit(NUMERIC_PREDICTORS, EVENTS.map({0: "no", 1: "yes"}))
    model = pr.from_fitted(fitted, "yes")
    assert model.predict(DATA).tolist() == pytest.approx(
        fitted.predict_proba(NUMERIC_PREDICTORS)[:, 1]
    )
    assert pr.assess(model, DATA, "event").kinds == {"model": "unverified"}


@pytest.mark.parametrize(
    ("non_event", "event"),
    [("Survived", "Died"), ("control", "case"), ("no", "yes"), (1, 2), (2.0, 1.0), (-1, 1)],
)
def test_event_label_is_required_and_selects_the_class(non_event, event):
    data = DATA.assign(y=EVENTS.map({0: non_event, 1: event}))
    for fitted in (
        LogisticRegression(alpha=0, tol=1e-12, max_iter=999).fit(NUMERIC_PREDICTORS, data["y"]),
        smf.glm("C(y) ~ age", data, family=sm.families.Binomial()).fit(),
    ):
        with pytest.raises(pr.InputError, match="the event in `event_label`"):
            pr.from_fitted(fitted)
        with pytest.raises(pr.InputError, match="`event_label` must be"):
            pr.from_fitted(fitted, "other")
        risks = pr.from_fitted(fitted, event_label=event).predict(DATA)
        assert risks.mean() == pytest.approx(EVENTS.mean(), rel=1e-5)


@pytest.mark.parametrize("dtype", [bool, int, float])
def test_binary_outcome_needs_no_event_label(dtype):
    data = DATA.assign(y=EVENTS.astype(dtype))
    for fitted in (
        LogisticRegression(alpha=0, tol=1e-12, max_iter=999).fit(NUMERIC_PREDICTORS, data["y"]),
        smf.glm("y ~ age", data, family=sm.families.Binomial()).fit(),
        smf.glm("C(y) ~ age", data, family=sm.families.Binomial()).fit(),
    ):
        for event_label, expected in (None, EVENTS.mean()), (0, 1 - EVENTS.mean()):
            risks = pr.from_fitted(fitted, event_label).predict(DATA)
            assert risks.mean() == pytest.approx(expected, rel=1e-5)


class LegacyMultinomialRegression(LogisticRegression):
    """Predicts as a two-class multinomial fit did before scikit-learn 1.8."""

    def predict_proba(self, X):
        decision = self.decision_function(X)
        return softmax(np.column_stack([-decision, decision]), axis=1)


@pytest.mark.parametrize("estimator_class", [LogisticRegression, LegacyMultinomialRegression])
def test_sparsified_and_multinomial_fits_match_scikit_learn(estimator_class):
    fitted = estimator_class(max_iter=999).fit(NUMERIC_PREDICTORS, EVENTS)
    expected = fitted.predict_proba(NUMERIC_PREDICTORS)[:, 1]
    assert pr.from_fitted(fitted).predict(DATA).tolist() == pytest.approx(expected)
    assert pr.from_fitted(fitted.sparsify()).predict(DATA).tolist() == pytest.approx(expected)
    with pytest.raises(pr.InputError, match="has 'size' where the fit has 'age'"):
        pr.from_fitted(fitted, columns=["size", "age", "nodes"])


def test_results_are_converted_after_remove_data():
    design, columns = sm.add_constant(NUMERIC_PREDICTORS), list(NUMERIC_PREDICTORS)
    for fitted, options in (
        (smf.logit(f"event ~ {FORMULA}", DATA).fit(disp=0), {}),
        (sm.Logit(EVENTS, design).fit(disp=0), {"columns": columns}),
        (sm.Logit(EVENTS, design.to_numpy()[:, 1:]).fit(disp=0), {"columns": columns}),
        (
            sm.GLM(EVENTS, design, sm.families.Binomial()).fit(),
            {"columns": columns, "event_label": 1},
        ),
    ):
        expected = fitted.predict().tolist()
        fitted.remove_data()
        assert pr.from_fitted(fitted, **options).predict(DATA).tolist() == pytest.approx(expected)
    with pytest.raises(pr.InputError, match="discarded this GLM's class labels"):
        pr.from_fitted(fitted, columns=columns)


def test_duplicate_index_with_missing_values_is_converted_and_verified():
    data = DATA.assign(grade=DATA["grade"].mask(DATA.index % 7 == 0)).set_axis(DATA.index // 2)
    fitted = smf.logit(f"event ~ {FORMULA}", data).fit(disp=0)
    risks = pr.from_fitted(fitted).predict(data).dropna()
    assert risks.tolist() == pytest.approx(fitted.predict().tolist())
    with pytest.raises(pr.InputError, match="differ from the library's"):
        pr.from_fitted(smf.logit("event ~ log(age)", data).fit(disp=0))
    cox = lifelines.CoxPHFitter().fit(SURVIVAL_DATA.set_axis(data.index), "years", "event")
    expected = predict_with_lifelines(cox, 3).tolist()
    assert pr.from_fitted(cox).predict(DATA, 3).tolist() == pytest.approx(expected)


@pytest.mark.parametrize("fitter_class", [lifelines.CoxPHFitter, lifelines.WeibullAFTFitter])
@pytest.mark.parametrize("formula", ["age + I(age^2)", "size + I(old + large)"])
def test_lifelines_operator_with_another_meaning_is_rejected(fitter_class, formula):
    data = DATA.assign(age=DATA["age"].astype(int), large=DATA["size"] > 30)
    with pytest.raises(pr.InputError, match="differ from the library's"):
        pr.from_fitted(fitter_class().fit(data, "years", "event", formula=formula))


def predict_with_lifelines(fitted, time):
    """Predict the risk by `time` for `DATA` with the lifelines model `fitted`."""
    return 1 - fitted.predict_survival_function(DATA, [time]).iloc[0].reindex(DATA.index)


@pytest.mark.parametrize("strata", [None, "grade", ["site", "old"]])
@pytest.mark.parametrize("formula", ["age + size + nodes", "np.log(nodes) * C(stage) + I(age**2)"])
def test_cox_is_exact_at_its_horizon_and_close_elsewhere(strata, formula, tmp_path):
    fitted = lifelines.CoxPHFitter().fit(DATA, "years", "event", strata=strata, formula=formula)
    model = pr.from_fitted(fitted, horizon=2.25)
    exact = (DATA["grade"] != "I") | (strata != "grade")  # its 18 events allow no interior knot
    actual, expected = model.predict(DATA)[exact], predict_with_lifelines(fitted, 2.25)[exact]
    assert actual.tolist() == pytest.approx(expected.tolist())
    if strata is None:  # small strata have widely spaced knots
        assert abs(model.predict(DATA, 3.1) - predict_with_lifelines(fitted, 3.1)).mean() < 0.015
    pr.save(model, tmp_path / "m.json")
    text = (tmp_path / "m.json").read_text()
    assert not any(repr(time) in text for time in DATA["years"] if len(repr(time)) > 6)


def test_cox_risks_match_lifelines_without_formula():
    fitted = lifelines.CoxPHFitter().fit(SURVIVAL_DATA, "years", "event")
    assert pr.from_fitted(fitted).predict(DATA, 3).tolist() == pytest.approx(
        predict_with_lifelines(fitted, 3)
    )


@pytest.mark.parametrize("formula", [None, FORMULA])
def test_weibull_aft_risks_match_lifelines(formula):
    data = DATA if formula else SURVIVAL_DATA
    fitted = lifelines.WeibullAFTFitter().fit(data, "years", "event", formula=formula)
    expected = predict_with_lifelines(fitted, 3.3).tolist()
    assert pr.from_fitted(fitted).predict(DATA, 3.3).tolist() == pytest.approx(expected)


def test_univariate_weibull_risk_matches_lifelines():
    fitted = lifelines.WeibullFitter().fit(DATA["years"], EVENTS)
    assert pr.from_fitted(fitted).predict(DATA[:1], 3).item() == pytest.approx(
        1 - fitted.predict(3)
    )


def log(x):
    """Return the base-10 logarithm, to shadow the natural logarithm in a formula."""
    return np.log10(x)


@pytest.mark.parametrize(
    "fit_model",
    [
        lambda: RandomForestClassifier(2).fit(NUMERIC_PREDICTORS, EVENTS),
        LogisticRegression,
        lambda: LogisticRegression(max_iter=999).fit(NUMERIC_PREDICTORS, DATA["grade"]),
        lambda: smf.probit("event ~ age", DATA).fit(disp=0),
        lambda: smf.glm("event ~ age", DATA).fit(),
        lambda: smf.logit("event ~ age", DATA),
        lambda: smf.logit("event ~ bs(age, df=4)", DATA).fit(disp=0),
        lambda: smf.logit("event ~ C(grade, Sum)", DATA).fit(disp=0),
        lambda: smf.logit("event ~ log(age)", DATA).fit(disp=0),
        lambda: sm.GLM(
            EVENTS, NUMERIC_PREDICTORS, sm.families.Binomial(), offset=DATA["site"]
        ).fit(),
        lifelines.CoxPHFitter,
        lambda: lifelines.CoxPHFitter().fit(
            SURVIVAL_DATA.assign(a=0.01), "years", "event", entry_col="a"
        ),
        lambda: lifelines.WeibullAFTFitter().fit(SURVIVAL_DATA, "years", "event", ancillary=True),
        lambda: lifelines.LogNormalAFTFitter().fit(SURVIVAL_DATA, "years", "event"),
    ],
)
def test_unsupported_fit_is_rejected_with_remedy(fit_model):
    fitted = fit_model()
    with pytest.raises(pr.InputError, match="Put its predictions in a column"):
        pr.from_fitted(fitted)
