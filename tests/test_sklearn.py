"""Tests of `RecalibratedClassifier` with scikit-learn's pipelines and model selection."""

import importlib
import pickle
import sys

import numpy as np
import pytest
from sklearn.base import clone, is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import prsrecal as pr
from prsrecal.sklearn import RecalibratedClassifier

COHORT = pr.datasets.simulated_cohort(3000, seed=3)
Y, PGS = COHORT["disease"], COHORT[["pgs"]]
SCORE = pr.LogisticRecalibration(pr.BinaryModel.from_score("pgs"))
RISK = pr.LogisticRecalibration(pr.BinaryModel.from_risk("published_risk"))


def build_reference_classifier():
    return LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-12)


@pytest.mark.parametrize("output", ["default", "pandas"])
def test_weighted_pipeline_equals_plain_logistic_regression(output):
    weights = COHORT["age"].set_axis(COHORT.index[::-1]) / 50  # matched by position, not index
    pipeline = make_pipeline(StandardScaler(), RecalibratedClassifier(SCORE))
    pipeline.set_output(transform=output).fit(PGS, Y, recalibratedclassifier__sample_weight=weights)
    expected = build_reference_classifier().fit(PGS, Y, weights)
    assert pipeline.predict_proba(PGS) == pytest.approx(expected.predict_proba(PGS), abs=1e-8)
    assert (pipeline.predict(PGS + 2) == expected.predict(PGS + 2)).all()


def test_cross_val_predict_equals_plain_logistic_regression():
    actual, expected = (
        cross_val_predict(classifier, PGS, Y, cv=KFold(3), method="predict_proba")
        for classifier in (RecalibratedClassifier(SCORE), build_reference_classifier())
    )
    assert actual == pytest.approx(expected, abs=1e-8)


def test_an_array_of_several_columns_needs_names():
    estimator = pr.ByGroup(SCORE, "sex")
    steps = ColumnTransformer([("keep", "passthrough", ["sex", "pgs"])])
    with pytest.raises(pr.InputError, match="`columns`"):
        make_pipeline(steps, RecalibratedClassifier(estimator)).fit(COHORT, Y)
    pipeline = make_pipeline(steps, RecalibratedClassifier(estimator, columns=["sex", "pgs"]))
    risk = pipeline.fit(COHORT, Y).predict_proba(COHORT)[:, 1]
    assert risk == pytest.approx(estimator.fit(COHORT, "disease").predict(COHORT).to_numpy())
    with pytest.raises(ValueError, match="features"):
        pipeline[-1].predict_proba(np.ones((2, 3)))


def test_grid_search_sets_nested_settings_without_mutation():
    estimator = pr.ByGroup(RISK, "ancestry")
    grid = {"estimator__pooling": ["none"], "estimator__estimator__method": ["intercept", "slope"]}
    search = GridSearchCV(RecalibratedClassifier(estimator), grid, scoring="neg_log_loss", cv=2)
    best = search.fit(COHORT, Y).best_estimator_
    assert len(set(search.cv_results_["mean_test_score"])) == 2
    assert best.get_params().items() >= search.best_params_.items()
    assert best.result_.estimator.pooling == "none"
    assert estimator == pr.ByGroup(RISK, "ancestry")


def test_settings_change_together_and_a_wrong_one_is_refused():
    classifier = RecalibratedClassifier(RISK).set_params(
        estimator__knots=3, estimator__method="spline"
    )
    assert classifier.estimator == pr.LogisticRecalibration(RISK.source, "spline", knots=3)
    assert clone(classifier).set_params(**classifier.get_params()).estimator == classifier.estimator
    with pytest.raises(pr.InputError, match="Did you mean 'method'"):
        classifier.set_params(estimator__methd="slope")


def test_clone_is_unfitted_and_a_pickle_is_fitted():
    fitted = RecalibratedClassifier(RISK, prevalence=0.01, matched=False).fit(COHORT, Y)
    assert is_classifier(fitted)
    with pytest.raises(NotFittedError):
        clone(fitted).predict(COHORT)
    risk = RISK.fit(COHORT, pr.Binary("disease", prevalence=0.01, matched=False)).predict(COHORT)
    assert np.array_equal(pickle.loads(pickle.dumps(fitted)).predict_proba(COHORT)[:, 1], risk)


@pytest.mark.parametrize(
    ("no", "yes", "named"),
    [("control", "case", "case"), ("no", "yes", None), (-1, 1, None), ("well", "ill", "ill")],
)
def test_the_event_is_not_taken_from_the_sort_order(no, yes, named):
    estimator = pr.LogisticRecalibration(RISK.source, "none")
    fitted = RecalibratedClassifier(estimator, pos_label=named).fit(COHORT, np.where(Y, yes, no))
    assert fitted.classes_.tolist() == sorted([no, yes])
    risk = fitted.predict_proba(COHORT)[:, fitted.classes_.tolist().index(yes)]
    assert risk == pytest.approx(COHORT["published_risk"].to_numpy())
    assert fitted.predict(COHORT).tolist() == np.where(risk > 0.5, yes, no).tolist()


@pytest.mark.parametrize(
    ("estimator", "y", "message"),
    [
        (RISK, np.where(Y, "ill", "well"), "pos_label"),
        (RISK, np.where(Y, "case", "control"), "pos_label"),
        (RISK, Y + 1, "pos_label"),
        (RISK, COHORT["ancestry"], "two classes, not 5"),
        (RISK, Y.mask(Y.index == 0), "missing"),
        (RISK, Y[1:], "differ in length"),
        (RISK.source, Y, "Expected an estimator"),
        (pr.SurvivalRecalibration(pr.datasets.rotterdam_model()), Y, "logistic"),
    ],
)
def test_invalid_input_raises_input_error(estimator, y, message):
    with pytest.raises(pr.InputError, match=message):
        RecalibratedClassifier(estimator).fit(COHORT, y)


def test_a_missing_input_never_becomes_a_class():
    fitted, incomplete = RecalibratedClassifier(SCORE).fit(PGS, Y), PGS[:2].assign(pgs=[12, np.nan])
    assert np.isnan(fitted.predict_proba(incomplete)).tolist() == [[False, False], [True, True]]
    with pytest.raises(pr.InputError, match="missing in 1 row"):
        fitted.predict(incomplete)


def test_without_scikit_learn_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn.base", None)
    monkeypatch.delitem(sys.modules, "prsrecal.sklearn")
    with pytest.raises(ImportError, match=r"prsrecal\[sklearn\]"):
        importlib.import_module("prsrecal.sklearn")
