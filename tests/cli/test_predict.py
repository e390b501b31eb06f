"""Tests of the `predict`, `screen` and `build` commands."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import prsrecal as pr

PCS = ["PC1", "PC2", "PC3", "PC4"]


def test_every_row_is_kept_with_its_id(run):
    pr.save(pr.BinaryModel.from_coefficients({"z": 1, "site": {1: 0, 2: np.log(3)}}, 0), "m.json")
    Path("z.txt").write_text("FID IID z\nf 001 0\nf 1 0\nf NA NA\nf =1+1 0\nf gone 0\n")
    Path("sites.csv").write_text("IID,site\n1,2.0\n001,1.0\nNA,1.0\n=1+1,2.0\n")
    result = run("predict z.txt sites.csv --model m.json --out r.csv")
    table = pr.read_table("r.csv")
    assert table.columns.tolist() == ["FID", "IID", "risk"]
    assert table.IID.tolist() == ["001", "1", "NA", "=1+1", "gone"]
    assert table.risk.tolist() == pytest.approx([0.5, 0.75, np.nan, 0.75, np.nan], nan_ok=True)
    assert "No risk in 2 rows of 5" in result.stderr
    assert not result.stdout


def test_repeated_ids_require_flag_and_keep_copies_columns(run):
    pr.save(pr.BinaryModel.from_coefficients({"z": 1, "x": 1}, 0), "m.json")
    Path("visits.csv").write_text("id,visit,x\na,01,0\na,02,1\n")
    Path("z.csv").write_text("id,z\na,-1\n")
    command = "predict visits.csv z.csv --model m.json --out r.csv --keep visit"
    run.get_error(command)
    run(f"{command} --repeat-ids")
    assert Path("r.csv").read_text().splitlines()[::2] == ["id,visit,risk", "a,02,0.5"]


def test_horizons_and_intervals_equal_library_exactly(run, gbsg):
    run("fit gbsg.csv --model rotterdam.json --time years --event event --out m.json")
    run("predict gbsg.csv --model m.json --horizon 2,4.5 --interval --level 0.9 --out r.tsv.gz")
    table, expected = (
        pr.read_table("r.tsv.gz"),
        pr.load("m.json").predict(gbsg, [2, 4.5], interval=0.9),
    )
    assert table.columns[[0, 4]].tolist() == ["risk_2", "lower_4.5"]
    assert np.array_equal(table, expected)


def test_a_large_file_is_streamed_and_a_late_error_leaves_the_old_output(run, monkeypatch):
    sizes, predict = [], pr.BinaryModel.predict
    monkeypatch.setattr(
        pr.BinaryModel,
        "predict",
        lambda model, table, **_: sizes.append(len(table)) or predict(model, table),
    )
    text = "IID,published_risk\n" + "".join(f"{i:060},0.25\n" for i in range(300_000))
    Path("big.csv").write_text(text)
    command = "predict big.csv --model published.json --out r.parquet"
    run(command)
    assert max(sizes) < sum(sizes) == 300_000
    Path("big.csv").write_text(f"{text}last,25\n")
    assert "percentages" in run.get_error(command)
    assert np.allclose(pd.read_parquet("r.parquet").risk, [0.25] * 300_000)


def test_screen_selects_scores_and_reports_failures(run, cohort):
    scores = cohort[["IID"]].assign(PGS1=cohort.PC4, PGS2=cohort.pgs, PGS3=2.5)
    scores.to_csv("scores.csv", index=False)
    cohort[["IID", "disease", "age", "sex", "w"]].to_csv("pheno.csv", index=False)
    command = (
        "screen scores.csv pheno.csv --outcome Disease --weights W --covariates AGE --out s.csv"
    )
    outcome = pr.Binary("disease", weights="w")
    expected = pr.screen(["pgs", "PC4"], cohort, outcome, covariates="age").slope.tolist()
    for flags in ("", "--scores 'pgs*'", "--scores PGS1,PGS2,PGS3"):
        result, table = run(f"{command} {flags}"), pd.read_csv("s.csv")
        assert table.score.tolist() == ["PGS2", "PGS1", "PGS3"]
        assert table.slope[:2].tolist() == pytest.approx(expected)
        assert "same for everyone" in table.error[2]
        assert "PGS2" in result.stdout
    run(f"{command} --by sex")
    assert pd.read_csv("s.csv").group.tolist() == ["female"] * 3 + ["male"] * 3


def test_a_model_from_a_prevalence_has_that_mean_risk(run, cohort):
    for source in ("--score pgs --ratio-per-sd 1.7", "--risk published_risk"):
        run(f"build cohort.csv {source} --mean-risk 0.03 --out m.json")
        assert pr.load("m.json").predict(cohort).mean() == pytest.approx(0.03)
    run("build --score z --ratio-per-sd 2 --mean-risk 0.05 --out m.json")
    assert pr.load("m.json") == pr.BinaryModel.from_prevalence(0.05, {"z": np.log(2)})


def test_lifetime_risk_from_registry_rates_matches_library(run, cohort):
    incidence, mortality = pr.datasets.simulated_rates()
    rates = pd.concat([incidence.assign(sex="female"), mortality.assign(sex="male")])
    rates.to_csv("rates.csv", index=False)
    figures = "--ratio-per-sd 1.6 --rates rates.csv --rates-by sex --competing-rates mortality.csv"
    run(f"build cohort.csv --score pgs --pcs 4 {figures} --out m.json")
    run("predict cohort.csv --model m.json --start age --until 80 --out r.csv")
    coefs = {pr.adjust_ancestry("pgs", PCS, cohort): np.log(1.6)}
    model = pr.SurvivalModel.from_incidence(rates, coefs, cohort, mortality, "sex")
    expected = model.predict(cohort, start="age", until=80)
    assert np.allclose(pd.read_csv("r.csv").risk, expected, rtol=1e-9, atol=0)


def test_a_published_score_added_to_a_risk_keeps_its_mean(run, cohort):
    figures = "--add-score pgs --ratio-per-sd 1.5 --horizon 10"
    run(f"build cohort.csv --risk published_risk {figures} --out m.json")
    risk = pr.load("m.json").predict(cohort)
    assert risk.mean() == pytest.approx(cohort.published_risk.mean())
    before, after = (np.log(-np.log1p(-risks)) for risks in (cohort.published_risk, risk))
    residual = after - np.log(1.5) * cohort.pgs / cohort.pgs.std(ddof=0)
    assert residual.corr(before) == pytest.approx(1, abs=1e-12)


def test_scale_factors_follow_score2_formula(run):
    run("build --risk r --scale-factors -0.57,0.75 --out m.json")
    expected = 1 - np.exp(-np.exp(-0.57 + 0.75 * np.log(-np.log(0.9))))
    assert pr.load("m.json").predict({"r": [0.1]}).item() == pytest.approx(expected)


def test_unseen_level_is_judged_over_all_chunks(run, monkeypatch):
    pr.save(pr.BinaryModel.from_coefficients({"site": {1: 0, 2: np.log(3)}}, 0), "m.json")
    sites = pd.DataFrame({"id": range(5), "site": ["1", "2", "1", "2", "3"]})
    sites.to_csv("sites.csv", index=False)
    monkeypatch.setattr(pr.files, "join_chunks", lambda *_, **__: [sites[:4], sites[4:]])
    result = run("predict sites.csv --model m.json --keep site --out r.csv")
    table = pd.read_csv("r.csv")
    assert table.risk.tolist() == pytest.approx([0.5, 0.75, 0.5, 0.75, np.nan], nan_ok=True)
    assert table.site.tolist() == [1, 2, 1, 2, 3]
    assert "No risk for 1 row in which 'site'" in result.stderr


def test_shifted_codes_are_rejected_and_nothing_is_written(run):
    pr.save(pr.BinaryModel.from_coefficients({"sex": {0: 0, 1: 1}}, 0), "m.json")
    Path("people.csv").write_text("id,sex\na,1\nb,1\nc,2\n")
    assert "never saw" in run.get_error("predict people.csv --model m.json --out r.csv")
    assert not Path("r.csv").exists()
