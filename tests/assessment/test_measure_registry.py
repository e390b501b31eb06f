"""Test that one registry entry adds a measure to every output."""

import json

import pandas as pd
import pytest
from matplotlib.figure import Figure
from typer.testing import CliRunner

import prsrecal as pr
from prsrecal.assessment.influence_statistics import compute_weighted_mean
from prsrecal.assessment.measure_registry import MEASURES, MeasureDefinition
from prsrecal.cli import app

DATA = pd.DataFrame(
    {"risk": [0.1] * 100 + [0.5] * 100, "y": [1] * 20 + [0] * 80 + [1] * 40 + [0] * 60}
)
MODEL = pr.BinaryModel.from_risk("risk")
LABEL = "Mean absolute residual"
EXPECTED = (20 * 0.9 + 80 * 0.1 + 100 * 0.5) / 200


def measure_absolute_residual(inputs):
    sample = inputs.binary_sample
    return compute_weighted_mean(sample, abs(sample.event - inputs.risk))


@pytest.fixture(autouse=True)
def register_measure(monkeypatch):
    definition = MeasureDefinition(
        name="absolute_residual", label=LABEL, compute=measure_absolute_residual, is_compared=True
    )
    monkeypatch.setitem(MEASURES, definition.name, definition)


def test_registered_measure_is_in_the_summary_report_and_forest_plot(tmp_path):
    assessment = pr.assess(MODEL, DATA, "y")
    assert assessment.metrics.loc["absolute_residual", "estimate"] == pytest.approx(EXPECTED)
    assert "absolute_residual" in assessment.summary()
    assert LABEL in pr.write_report(assessment, tmp_path / "r.html").read_text(encoding="utf-8")
    axes = pr.plots.forest(assessment, "absolute_residual", Figure().subplots())
    assert axes.get_xlabel().startswith(LABEL)


def test_registered_measure_is_compared_and_corrected_for_optimism():
    models = {"source": MODEL, "updated": pr.LogisticRecalibration(MODEL)}
    assessment = pr.bootstrap(models, DATA, "y", replicates=3, seed=1)
    estimates = assessment.metrics["estimate"].xs("absolute_residual", level="measure")
    difference = assessment.differences.loc[("updated - source", "absolute_residual"), "estimate"]
    assert difference == pytest.approx(estimates["updated"] - EXPECTED)
    assert assessment.optimism.loc[("updated", "absolute_residual"), "optimism"] != 0


def test_registered_measure_is_in_the_json_output(tmp_path):
    DATA.to_csv(path := tmp_path / "cohort.csv", index=False)
    arguments = ["assess", str(path), "--risk", "risk", "--outcome", "y", "--json"]
    output = json.loads(CliRunner().invoke(app, arguments).stdout)
    assert output["metrics"]["absolute_residual"]["estimate"] == pytest.approx(EXPECTED)
