"""Test the metric store's cells, its cache, and the assessments that are derived from it."""

import pickle

import pandas as pd
import pytest

import prsrecal as pr
from prsrecal.assessment.assessment_edits import add_model, rename_model
from prsrecal.assessment.metric_store import Cell

DATA = pd.DataFrame(
    {
        "risk": [0.1] * 100 + [0.5] * 100,
        "y": [1] * 10 + [0] * 90 + [1] * 40 + [0] * 60,
        "first": ["a", "b"] * 100,
        "second": ["a", "a", "a", "b"] * 50,
    }
)
MODEL = pr.BinaryModel.from_risk("risk")


def test_equal_levels_of_two_groupings_are_distinct_cells():
    store = pr.assess(MODEL, DATA, "y", by=["first", "second"]).store
    for by in ("first", "second"):
        estimates = store.get_estimates(Cell("model", by, "a"))
        assert estimates["observed"].estimate == pytest.approx(DATA["y"][DATA[by] == "a"].mean())


def test_views_share_one_store_whose_cache_is_not_pickled():
    assessment = pr.assess(MODEL, DATA, "y", by=["first", "second"])
    assert assessment.overall().store is assessment.split("first").store is assessment.store
    metrics = assessment.metrics
    assert b"CalibrationRegressions" not in pickle.dumps(assessment)
    restored = pickle.loads(pickle.dumps(assessment))
    pd.testing.assert_frame_equal(restored.split("first").metrics, metrics.loc["first"])


def test_renaming_and_adding_a_model_keep_the_optimism_correction():
    original = pr.bootstrap(pr.LogisticRecalibration(MODEL), DATA, "y", 3, seed=1, by="first")
    edited = add_model(rename_model(original, "model", "updated"), "source", MODEL)
    assert edited.kinds == {"source": "external", "updated": "bootstrap-corrected"}
    for table in ("optimism", "coefficients", "stability"):
        actual, expected = getattr(edited, table).loc["updated"], getattr(original, table)
        pd.testing.assert_frame_equal(actual, expected)


def test_adding_a_model_with_an_absent_column_returns_none():
    assert add_model(pr.assess(MODEL, DATA, "y"), "other", pr.BinaryModel.from_risk("z")) is None
