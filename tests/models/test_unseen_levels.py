"""Test that a person at an unseen level gets no risk, and that another coding is rejected."""

import numpy as np
import pytest

import prsrecal as pr
from tests.support.analyses import (
    assert_tables_close,
    build_family_estimator,
    build_family_outcome,
    simulate_analysis_cohort,
)

DATA = simulate_analysis_cohort()
ONE_UNSEEN = DATA.assign(site=DATA["site"].mask(DATA.index == 0, "east"))


def build_model(levels):
    """Return a logistic model in which the log odds of each of `levels` is its index."""
    return pr.BinaryModel.from_coefficients({"code": {x: i for i, x in enumerate(levels)}}, 0)


@pytest.mark.parametrize("family", ["logistic", "cox"])
@pytest.mark.parametrize("pooling", ["partial", "none"])
def test_one_unseen_level_leaves_other_people_unchanged(family, pooling):
    outcome = build_family_outcome(family)
    estimator = pr.ByGroup(build_family_estimator(family), "site", pooling)
    model = estimator.fit(simulate_analysis_cohort(seed=1), outcome).model
    for predict in (
        lambda data: model.predict(data, interval=True),
        lambda data: model.explain(data, reference=DATA),
    ):
        with pytest.warns(pr.DataWarning, match="No risk for 1 row .*'site'.*'east'"):
            table = predict(ONE_UNSEEN)
        assert table.iloc[0].isna().all()
        assert_tables_close(table[1:], predict(DATA[1:]))
    with pytest.warns(pr.DataWarning, match="Left out 1 of 900 rows"):
        assessment = pr.assess(model, ONE_UNSEEN, outcome)
    assert assessment.excluded == {"a group of site that the model never saw": 1}
    assert_tables_close(assessment.metrics, pr.assess(model, DATA[1:], outcome).metrics)
    assert "never saw" in " ".join(assessment.summary().split())


@pytest.mark.parametrize(
    ("levels", "values"),
    [
        (["a", "b"], ["c"]),
        (["F", "M"], [0, 1]),
        ([0, 1], [1, 1, 1, 2]),
        ([0, 1], [0] * 60 + [1] * 35 + [2] * 5),
        ([1, 2, 3], [0, 1, 1, 2, 2]),
        ([0, 1], [1] * 50 + [2, 9]),
        (["never", "former"], ["never"] * 70 + ["ex"] * 30),
    ],
)
def test_another_coding_is_rejected(levels, values):
    data = {"code": values, "y": np.arange(len(values)) % 2}
    with pytest.raises(pr.InputError, match=r"'code' holds .* never saw"):
        build_model(levels).predict(data)
    if len(values) > 1:
        with pytest.raises(pr.InputError, match="never saw"):
            pr.assess(build_model(levels), data, "y")


@pytest.mark.parametrize(
    ("levels", "values"),
    [(["a", "b", "c"], ["a", "d"]), ([0, 1], [0, 1, 9]), ([1, 2, 3], [1, 1, 9])],
)
def test_small_batch_with_one_unseen_level_has_risks(levels, values):
    risks = build_model(levels).predict({"code": values})
    assert risks.iloc[0] == 0.5
    assert np.flatnonzero(risks.isna()).tolist() == [len(values) - 1]
