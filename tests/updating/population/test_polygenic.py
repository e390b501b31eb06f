"""Sampling weights, ancestry adjustment and absolute risk, on iCARE's and pgsc_calc's files."""

import numpy as np
import pandas as pd
import pytest

import prsrecal as pr
from tests.support.published_figures import assert_matches_published


def test_weighted_nested_case_control_fit_matches_reference(external_data_directory):
    sample = pd.read_csv(external_data_directory / "icare" / "nested_case_control.csv")
    sample["weight"] = 1 / sample["inclusion_probability"]
    estimator = pr.LogisticRecalibration(pr.BinaryModel.from_score("prs"))
    result = estimator.fit(sample, pr.Binary("observed_outcome", weights="weight"))
    assert_matches_published(result.params, "-3.324865 0.4021379")
    assert_matches_published(result.bse, "0.0334146 0.1030284")


@pytest.mark.parametrize(("variance", "column"), [(False, "Z_norm1"), (True, "Z_norm2")])
def test_ancestry_adjustment_matches_pgsc_calc(external_data_directory, variance, column):
    scores, components = (
        pd.read_csv(
            external_data_directory / "pgsc_calc" / f"hgdp_{name}.txt.gz",
            sep="\t",
            dtype={"FID": str},
        )
        for name in ("pgs", "popsimilarity")
    )
    people = scores.merge(components, on=["sampleset", "IID"])
    for _, rows in people.groupby("PGS"):
        panel = rows[(rows["sampleset"] == "reference") & rows["Unrelated"].eq(True)]
        term = pr.adjust_ancestry("SUM", ["PC1", "PC2", "PC3", "PC4"], panel, variance)
        np.testing.assert_allclose(term.evaluate(rows), rows[column], atol=1e-6, rtol=0)


@pytest.fixture(scope="module")
def breast_cancer(external_data_directory):
    incidence, mortality = (
        pd.read_csv(external_data_directory / "icare" / f"{name}.csv")
        for name in ("incidence", "mortality")
    )
    return pr.SurvivalModel.from_incidence(incidence, {"z": np.log(1.6)}, competing=mortality)


def test_risk_from_50_to_60_matches_icare(breast_cancer):
    risks = breast_cancer.predict({"z": [-2, 0, 2]}, horizon=10, start=50)
    assert_matches_published(risks, "0.009188 0.023350 0.058679")
    # pyicare 1.3 sums by year, which comes out a little higher.
    np.testing.assert_allclose(risks, [0.009209, 0.023423, 0.058973], rtol=0.006)


def test_baseline_ends_at_last_non_missing_rate(external_data_directory, breast_cancer):
    end = pd.read_csv(external_data_directory / "icare" / "mortality.csv").dropna()["age"].max() + 1
    assert 0 < breast_cancer.predict({"z": [0]}, start=50, until=end).item() < 1
    with pytest.raises(pr.InputError, match="baseline or follow-up ends"):
        breast_cancer.predict({"z": [0]}, start=50, until=end + 1)
