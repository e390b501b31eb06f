"""Test that a constant covariate is left out with a note, in a cohort, a group or a fold."""

import numpy as np
import pytest

import prsrecal as pr
from tests.support.analyses import (
    FAMILIES,
    assert_tables_close,
    build_binary_source,
    build_family_estimator,
    build_family_outcome,
    simulate_analysis_cohort,
)

DATA = simulate_analysis_cohort().assign(female=1, country="UK")
CONSTANT_TERMS = ["female", "country", "marker * female"]
STACKED_MODELS = [build_binary_source(), pr.BinaryModel.from_logit("x2")]


def build_logistic(add):
    """Return the logistic recalibration with the covariates `add`."""
    return build_family_estimator("logistic", add=add)


def assert_constants_are_left_out(build_estimator, outcome):
    """Assert that `build_estimator` gives the same risks of `outcome` with constant covariates."""
    result = build_estimator(["marker", *CONSTANT_TERMS]).fit(DATA, outcome)
    expected = build_estimator(["marker"]).fit(DATA, outcome)
    assert_tables_close(result.predict(DATA), expected.predict(DATA))
    for name in ("female", "country", "marker:female"):
        assert f"{name} is left out" in " ".join(result.summary().split())


@pytest.mark.parametrize("family", FAMILIES)
def test_constant_covariate_is_left_out_in_every_family(family):
    assert_constants_are_left_out(
        lambda add: build_family_estimator(family, add=add), build_family_outcome(family)
    )


@pytest.mark.parametrize(
    "build_estimator",
    [
        lambda add: build_family_estimator("logistic", candidates=add),
        lambda add: pr.ClosedTest(build_family_estimator("logistic", "refit", add=add)),
        lambda add: pr.Stack(STACKED_MODELS, add),
        lambda add: pr.ByGroup(build_logistic(add), "site"),
        lambda add: pr.ByGroup(build_logistic(add), "site", "none"),
        lambda add: pr.ByContext(build_logistic(add), ["pc"]),
    ],
    ids=["candidates", "closed test", "stack", "pooled", "separate", "context"],
)
def test_constant_covariate_is_left_out_by_every_estimator(build_estimator):
    assert_constants_are_left_out(build_estimator, "y")


def test_covariate_that_is_constant_in_one_group_is_left_out_there():
    is_west = DATA["site"] == "west"
    data = DATA.assign(marker=DATA["marker"].mask(is_west, 0))
    result = pr.ByGroup(build_logistic("marker"), "site", "none").fit(data, "y")
    expected = build_logistic(None).fit(data[is_west], "y")
    assert_tables_close(result.predict(data[is_west]), expected.predict(data[is_west]))
    assert "west: marker is left out" in " ".join(result.summary().split())


def test_covariate_that_is_constant_in_one_training_fold_is_left_out_there():
    data = DATA.assign(wave=np.arange(900) // 300)
    data["marker"] *= data["wave"] > 0
    validation = pr.cross_validate(build_logistic("marker"), data, "y", 3, forward="wave")
    expected = build_logistic(None).fit(data[:300], "y").predict(data[300:600])
    assert_tables_close(validation.predictions.loc[300:599, "risk"], expected)


def test_stack_rejects_the_cluster_as_a_covariate():
    with pytest.raises(pr.InputError, match="both a predictor and the cluster"):
        pr.Stack(STACKED_MODELS, "site").fit(DATA, pr.Binary("y", cluster="site"))
