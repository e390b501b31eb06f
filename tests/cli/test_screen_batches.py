"""`prsrecal screen` gives the same result for any batch size."""

from importlib import import_module

import numpy as np
import pandas as pd
from typer.testing import CliRunner

import prsrecal as pr
from prsrecal.cli import app


def test_batches_of_two_scores_match_library(tmp_path, monkeypatch):
    cohort = pr.datasets.simulated_cohort(1000)
    noise = np.random.default_rng(1).normal(size=(1000, 5))
    scores = pd.DataFrame(noise, columns=["PGS1", "PGS2", "PGS3", "height_prs", "bmi_prs"])
    scores.assign(IID=cohort["IID"], smoker=cohort["age"] % 2, bmi=cohort["age"] / 2).to_csv(
        tmp_path / "a.csv", index=False
    )
    cohort[["IID", "disease"]][:100:-1].to_csv(tmp_path / "b.csv", index=False)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(import_module("prsrecal.files.score_files"), "MAX_BATCH_CELLS", 2000)
    command = "screen a.csv b.csv --outcome disease --out table.csv"
    assert CliRunner().invoke(app, command.split()).exit_code == 0
    expected = pr.screen(list(scores), scores.assign(disease=cohort["disease"])[101:], "disease")
    actual = pd.read_csv("table.csv", index_col="score")
    pd.testing.assert_series_equal(actual["slope"], expected["slope"], rtol=1e-9)


def test_long_format_scores_are_aligned_by_id(tmp_path, monkeypatch):
    cohort = pr.datasets.simulated_cohort(1000).assign(
        other=lambda table: table["pgs"] + table["PC4"]
    )
    score_tables = [
        cohort[["IID"]].assign(PGS="PGS1", SUM=cohort["pgs"]),
        cohort[["IID"]].assign(PGS="PGS2", SUM=cohort["other"]).sample(frac=1, random_state=1),
        cohort[["IID"]].assign(PGS="PGS3", SUM=cohort["other"])[200:],
    ]
    pd.concat(score_tables).assign(sampleset="own").to_csv(tmp_path / "a.csv", index=False)
    cohort[["IID", "disease"]].to_csv(tmp_path / "b.csv", index=False)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(import_module("prsrecal.files.score_files"), "MAX_BATCH_CELLS", 1000)
    command = "screen a.csv b.csv --outcome disease --out table.csv"
    assert CliRunner().invoke(app, command.split()).exit_code == 0
    wide = cohort.assign(PGS1=cohort["pgs"], PGS2=cohort["other"], PGS3=cohort["other"][200:])
    expected = pr.screen(["PGS1", "PGS2", "PGS3"], wide, "disease")
    actual = pd.read_csv("table.csv", index_col="score")
    pd.testing.assert_series_equal(actual["slope"], expected["slope"], rtol=1e-9)
