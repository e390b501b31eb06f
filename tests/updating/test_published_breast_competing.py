"""Recurrence with competing death: R's figures, and van Geloven et al., BMJ 2022."""

import pandas as pd
import pytest

import prsrecal as pr
from tests.support.published_figures import assert_matches_published


@pytest.mark.parametrize(
    "source", [pr.BinaryModel.from_risk("risk5"), pr.SurvivalModel.from_risk("risk5", horizon=5)]
)
def test_measures_at_five_years(external_data_directory, source):
    patients = pd.read_csv(external_data_directory / "breast_competing.csv")
    outcome = pr.TimeToEvent("time", "status", cause=1, horizon=5, censoring="marginal")
    metrics = pr.assess(source, patients, outcome).metrics
    value = metrics["estimate"]
    assert_matches_published(
        value[["observed", "expected", "oe_ratio"]], "0.1032066 0.1280508 0.80598"
    )
    assert_matches_published(
        value[["auc", "brier", "scaled_brier"]], "0.71491 0.08730 0.05683", rtol=1e-3
    )
    assert_matches_published(metrics.loc[["observed", "auc"], "se"], "0.0096 0.0271", rtol=1e-3)
    assert_matches_published(value[["oe_ratio", "auc"]], "0.81 0.71")
