"""Test that an assessment copies its input data, and warns of implausible predictions."""

import warnings

import numpy as np
import pytest

import prsrecal as pr

SOURCE = pr.BinaryModel.from_logit("eta")


def build_data():
    outcome = [1] * 10 + [0] * 90 + [1] * 40 + [0] * 60
    return {"eta": np.repeat([-2.0, 0.0], 100), "y": np.array(outcome), "w": np.ones(200)}


def test_mutating_the_input_after_assess_does_not_change_metrics():
    data = build_data()
    assessment = pr.assess(SOURCE, data, pr.Binary("y", weights="w"))
    data["eta"][:] *= 2
    data["w"][:50] = 9
    assert assessment.metrics.loc["slope", "estimate"] == pytest.approx(np.log(6) / 2)


@pytest.mark.parametrize(
    ("transform", "message"), [(lambda x: -2 - x, "flipped"), (lambda x: x - 4, "far off")]
)
def test_reversed_or_grossly_miscalibrated_source_warns(transform, message):
    data = build_data()
    with warnings.catch_warnings(action="error"):
        pr.assess(SOURCE, data, "y")
    with pytest.warns(pr.DataWarning, match=message):
        pr.assess(SOURCE, data | {"eta": transform(data["eta"])}, "y")
