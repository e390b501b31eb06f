"""Test case-control samples that are recruited within strata, each with its own prevalence."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import prsrecal as pr

INTERCEPTS = {"A": -4.0, "B": -3.0}
SOURCE = pr.BinaryModel.from_score("z")
BY_GROUP = pr.ByGroup(pr.LogisticRecalibration(SOURCE), "group")


@pytest.fixture(scope="module")
def study():
    """Return a population, 1,000 cases and controls from each group, and their outcome."""
    rng = np.random.default_rng(1)
    population = pd.DataFrame(
        {"group": rng.choice(["A", "B"], 300_000), "z": rng.normal(size=300_000)}
    )
    population["y"] = rng.random(len(population)) < expit(
        population["group"].map(INTERCEPTS) + 0.5 * population["z"]
    )
    sample = population.groupby(["group", "y"]).head(1000)
    prevalences = population.groupby("group")["y"].mean().to_dict()
    return population, sample, pr.Binary("y", prevalence=prevalences, strata="group")


def test_mean_risk_matches_each_stratum_prevalence(study):
    population, sample, outcome = study
    risks = BY_GROUP.fit(sample, outcome).predict(population).groupby(population["group"]).mean()
    assert risks.to_dict() == pytest.approx(outcome.prevalence, rel=0.05)


def test_stratum_metrics_equal_those_of_the_stratum_alone(study):
    _, sample, outcome = study
    subgroup_metrics = pr.assess(SOURCE, sample, outcome, by="group").metrics.loc["B"]
    stratum_outcome = pr.Binary("y", prevalence=outcome.prevalence["B"])
    stratum_metrics = pr.assess(SOURCE, sample[sample["group"] == "B"], stratum_outcome).metrics
    measures = ["observed", "auc", "r2_nagelkerke"]
    pd.testing.assert_frame_equal(
        subgroup_metrics.loc[measures, ["estimate", "se"]],
        stratum_metrics.loc[measures, ["estimate", "se"]],
        atol=1e-9,
    )


def test_resamples_keep_the_prevalences(study):
    _, sample, outcome = study
    for assessment in (
        pr.bootstrap(BY_GROUP, sample, outcome, 4, 1),
        pr.cross_validate(BY_GROUP, sample, outcome, 3, 1),
    ):
        assert assessment.metrics.loc["oe_ratio", "estimate"] == pytest.approx(1, abs=0.01)


def test_single_prevalence_requires_matched_false(study):
    with pytest.raises(pr.InputError, match=r"(?s)matched=False.*strata"):
        BY_GROUP.fit(study[1], pr.Binary("y", prevalence=0.03))


def test_stratum_without_prevalence_is_rejected(study):
    with pytest.raises(pr.InputError, match="no value for 'B'"):
        BY_GROUP.fit(study[1], pr.Binary("y", prevalence={"A": 0.02}, strata="group"))


def test_assessment_without_the_fitted_design_warns(study):
    _, sample, outcome = study
    with pytest.warns(pr.DataWarning) as caught:
        pr.assess(BY_GROUP.fit(sample, outcome), sample, "y")
    assert any("same design" in str(warning.message) for warning in caught)


def test_a_case_control_sample_is_adjusted_on_its_controls():
    data = {"s": [1, 3, 1, 3, 10, 20, 50], "y": ["no"] * 4 + ["yes", "yes", None]}
    z = pr.adjust_ancestry("s", reference=data, outcome=pr.Binary("y", prevalence=0.1))
    assert z.evaluate(data).tolist() == pytest.approx([-1, 1, -1, 1, 8, 18, 48])
