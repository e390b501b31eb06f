"""The commands that write a paper's tables match the library."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import prsrecal as pr

PCS = ["PC1", "PC2", "PC3", "PC4"]


def test_evaluate_writes_the_table_without_small_groups(run, cohort):
    run(
        "evaluate cohort.csv --score pgs --pcs 4 --outcome disease --covariates age,sex "
        "--by ancestry --out t.csv"
    )
    score = pr.adjust_ancestry("pgs", PCS, cohort)
    unsuppressed = pr.evaluate_score(
        score, cohort, "disease", ["age", "sex"], "ancestry"
    ).droplevel(0)
    written = pd.read_csv("t.csv", index_col="group").drop(columns="score")
    pd.testing.assert_frame_equal(written, unsuppressed.loc[written.index], rtol=1e-9)
    assert written["events"].min() >= 10 > unsuppressed["events"].min()
    assert 2 * written.loc["All", "events"] - written["events"].sum() >= 10


@pytest.mark.parametrize("reference", ["", "--reference panel.csv"])
def test_screen_adjusts_for_ancestry(run, cohort, reference):
    panel = pr.datasets.simulated_cohort(1000, seed=5)
    panel.to_csv("panel.csv", index=False)
    run(f"screen cohort.csv --outcome disease --scores pgs --pcs 4 {reference} --out t.csv")
    score = pr.adjust_ancestry("pgs", PCS, panel if reference else cohort)
    fitted = pr.LogisticRecalibration(pr.BinaryModel.from_score(score)).fit(cohort, "disease")
    assert pd.read_csv("t.csv")["slope"].item() == pytest.approx(fitted.params["slope"], rel=1e-6)


def test_fit_writes_held_out_risks_and_a_papers_tables(run, cohort):
    output = run.json(
        "fit cohort.csv --risk clinical_risk --add-score pgs --outcome disease --seed 1 --folds 3 "
        "--report r.html --tables paper --characteristics age,sex --label disease=angina "
        "--thresholds 0.07 --predictions p.csv"
    )
    source, score = pr.BinaryModel.from_risk("clinical_risk"), pr.adjust_ancestry("pgs", [], cohort)
    models = {"before": source, "after": pr.LogisticRecalibration(source, add=score)}
    assessment, written = pr.cross_validate(models, cohort, "disease", 3, 1), pd.read_csv("p.csv")
    assert written["IID"].equals(cohort["IID"])
    np.testing.assert_allclose(written[list(assessment.models)], assessment.predictions, rtol=1e-9)
    assert output["validation"]["improvement"]["idi"] == pytest.approx(
        assessment.improvement().loc["idi"].to_dict()
    )
    assert "report: angina" in Path("r.html").read_text(encoding="utf-8")
    table = pd.read_csv("paper/table-characteristics.csv")
    assert table["Everyone"][1] == f"{cohort['age'].mean():.1f} ({cohort['age'].std():.1f})"


def test_tables_never_replace_an_input(run):
    Path("cohort.csv").rename("table-participants.csv")
    command = "assess table-participants.csv --risk clinical_risk --outcome disease --report r.html"
    assert "could replace" in run.get_error(f"{command} --tables .")
