"""Test that messages keep their typed fields, including after pickling."""

import pickle

import pandas as pd
import pytest

import prsrecal as pr
from prsrecal._core.messages import Count, Message, Setting
from tests.support.analyses import (
    SURVIVAL_OUTCOME,
    build_family_estimator,
    simulate_analysis_cohort,
)

DATA = simulate_analysis_cohort(300)


def test_an_error_names_its_settings_as_fields():
    with pytest.raises(pr.InputError) as caught:
        build_family_estimator("logistic", knots=4)
    error = pickle.loads(pickle.dumps(caught.value))
    assert str(error) == "`knots` is for method='spline'."
    assert error.message.fields == (Setting("knots"), Setting("method", "spline"))


def test_a_note_holds_its_count_as_a_field():
    result = build_family_estimator("cox").fit(DATA, pr.TimeToEvent("time", "status", cause=1))
    (note,) = pickle.loads(pickle.dumps(result)).details.notes
    assert Count((DATA["status"] == 2).sum()) in note.fields


@pytest.mark.parametrize("resample", [pr.cross_validate, pr.bootstrap])
def test_an_assessment_pickles_after_it_has_been_read(resample):
    models = {
        "before": build_family_estimator("cox").source,
        "after": build_family_estimator("cox"),
    }
    assessment = resample(models, DATA, SURVIVAL_OUTCOME, 3, seed=1, by="sex")
    text, curve, differences = assessment.summary(), assessment.curve, assessment.differences
    copy = pickle.loads(pickle.dumps(assessment))
    assert copy.summary() == text
    pd.testing.assert_frame_equal(copy.curve, curve)
    pd.testing.assert_frame_equal(copy.differences, differences)


@pytest.mark.parametrize(
    "combine", [lambda message: message + ".", "{}.".format, lambda message: " ".join([message])]
)
def test_message_cannot_become_text_implicitly(combine):
    with pytest.raises(TypeError):
        combine(Message(t"{Count(3)} events"))


def test_nested_template_keeps_its_typed_fields():
    inner = Message(t"{Count(3)} events of {0.5:.0%}")
    message = Message(t"In {'{a}'!r}: {inner}.")
    assert message.fields == ("'{a}'", Count(3), "50%")
    assert message.render() == "In '{a}': 3 events of 50%."
