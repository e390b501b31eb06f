"""Context, drift, sites and patients on the command line, against the library."""

import numpy as np
import pandas as pd
import pytest

import prsrecal as pr

RISK, PCS = pr.BinaryModel.from_risk("published_risk"), ["PC1", "PC2", "PC3", "PC4"]
FIT = "fit cohort.csv --risk published_risk --outcome disease"


def test_context_and_along_match_library(run, cohort):
    output = run.json(
        f"{FIT} --add-score pgs --pcs 4 --context distance,age,sex --along PC1,ancestry "
        "--assess-by sex,site --folds 3 --seed 1 --report r.html --plot p.png --out m.json"
    )
    z, distance = pr.adjust_ancestry("pgs", PCS, cohort), pr.genetic_distance(PCS, cohort)
    estimator = pr.ByContext(pr.LogisticRecalibration(RISK, add=z), [distance, "age", "sex"])
    candidates = {"before": RISK, "after": estimator}
    assessment = pr.cross_validate(candidates, cohort, "disease", 3, 1, along=["PC1", "ancestry"])
    expected = assessment.results["after"].predict(cohort).tolist()
    assert pr.load("m.json").predict(cohort).tolist() == pytest.approx(expected)
    validation = output["validation"]
    assert validation["along"]["after"]["PC1"] == pytest.approx(
        assessment.along.loc["after", "PC1"].to_dict()
    )
    assert list(validation["groups"]) == ["sex", "site"]
    assert "distance" in output["ratios"]["z(pgs)"]
    visible_levels = [
        row["value"] for row in validation["along_curves"]["after"]["ancestry"].values()
    ]
    assert cohort.groupby("ancestry")["disease"].sum()["AMR"] < 10
    assert "AMR" not in visible_levels
    assert "EUR" in visible_levels


def test_forward_validation_and_horizons_match_library(run, cohort):
    dates = pd.Timestamp("2010-01-01") + pd.to_timedelta(cohort.index, "D")
    cohort.assign(seen=dates.strftime("%d/%m/%Y")).to_csv("cohort.csv", index=False)
    output = run.json(f"{FIT} --forward seen --folds 3 --along seen")["validation"]
    estimator = pr.LogisticRecalibration(RISK)
    assessment = pr.cross_validate(
        estimator, cohort.assign(seen=dates), "disease", 3, forward="seen", along="seen"
    )
    assert output["along"]["after"]["seen"] == pytest.approx(assessment.along.loc["seen"].to_dict())
    command = "assess gbsg.csv --model rotterdam.json --time years --event event --horizon"
    multi_horizon, single_horizon = run.json(f"{command} 5 --horizons 2"), run.json(f"{command} 2")
    assert multi_horizon["by_horizon"]["2"]["auc"] == single_horizon["metrics"]["auc"]


def test_combine_and_leave_out_match_library(run, cohort):
    for site, site_rows in cohort.groupby("site"):
        site_rows.to_csv("site.csv", index=False)
        run(f"fit site.csv --risk published_risk --outcome disease --out {site}.json")
    run("combine 0.json 1.json 2.json --out all.json")
    estimator = pr.LogisticRecalibration(RISK)
    expected = pr.combine(
        [estimator.fit(site_rows, "disease") for _, site_rows in cohort.groupby("site")]
    )
    assert pr.load("all.json").predict(cohort).tolist() == pytest.approx(
        expected.predict(cohort).tolist()
    )
    assert "not a fitted update" in run.get_error("combine 0.json published.json --out no.json")
    pooled = run.json(f"{FIT} --leave-out site")["validation"]["meta_analysis"]["after"]
    assessment = pr.cross_validate(estimator, cohort, "disease", leave_out="site")
    assert pooled["slope"] == pytest.approx(assessment.meta_analysis().loc["slope"].to_dict())


def test_stacked_scores_take_covariates(run, cohort):
    output = run.json("fit cohort.csv --score pgs --score PC1 --add age --outcome disease")
    stack = pr.Stack({name: pr.BinaryModel.from_score(name) for name in ("pgs", "PC1")}, "age")
    assert output["params"] == pytest.approx(stack.fit(cohort, "disease").params.to_dict())


def test_explain_with_rare_variant_matches_library(run, cohort):
    patients = pd.DataFrame({"id": ["a", "b"], "z": [0.3, 1.0], "brca": [0, 1], "age": [45, 50]})
    patients.to_csv("patients.csv", index=False)
    figures = "--ratio-per-sd 1.6 --factor brca=5,0.003 --rates incidence.csv"
    run(f"build --score z {figures} --out m.json")
    command = "predict patients.csv --model m.json --start age --until 80 --explain --threshold 0.1"
    run(f"{command} --out r.csv")
    coefs, rates = {"z": np.log(1.6), "brca": np.log(5)}, pr.datasets.simulated_rates()[0]
    model = pr.SurvivalModel.from_incidence(rates, coefs, frequencies={"brca": 0.003})
    expected = model.explain(patients, 0.1, start="age", until=80)
    pd.testing.assert_frame_equal(pd.read_csv("r.csv").iloc[:, 1:], expected, check_dtype=False)
    command = "predict cohort.csv --model published.json --explain --out r.csv"
    assert "--population" in run.get_error(command)
    run(f"{command} --population cohort.csv")
    assert pd.read_csv("r.csv")["relative_risk"].mean() == pytest.approx(1)
