"""`fit` and `assess` give the library's results for the estimator that the flags define."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import prsrecal as pr

RISK = pr.BinaryModel.from_risk("published_risk")
ROTTERDAM = pr.datasets.rotterdam_model()
FIVE_YEARS = pr.TimeToEvent("years", "event", horizon=5)
BINARY_ARGUMENTS = "cohort.csv --risk published_risk --outcome disease"
SURVIVAL_ARGUMENTS = "gbsg.csv --time years --event event --horizon 5"
PCS = ["PC1", "PC2", "PC3", "PC4"]
Logistic, Survival = pr.LogisticRecalibration, pr.SurvivalRecalibration


def assert_matches_library(run, arguments, result, data):
    """Assert that ``fit`` with `arguments` reproduces `result` and its risks for `data`."""
    output = run.json(f"fit {arguments} --out m.json --min-count 0")
    for name in ("params", "bse"):
        values = pd.json_normalize(output[name]).to_numpy().ravel()
        assert values == pytest.approx(getattr(result, name).to_numpy(), rel=1e-9)
    assert (output["n"], output["events"]) == (result.n, result.events)
    assert pr.load("m.json").predict(data).tolist() == pytest.approx(result.predict(data).tolist())


def test_two_by_two_table_solved_by_algebra(run):
    rows = ["-2,1"] * 10 + ["-2,0"] * 90 + ["0,1"] * 40 + ["0,0"] * 60
    Path("t.csv").write_text("\n".join(["eta,y", *rows]))
    output = run.json("fit t.csv --logit eta --outcome y")
    assert output["params"] == pytest.approx({"intercept": np.log(2 / 3), "slope": np.log(6) / 2})
    assert output["bse"]["intercept"] == pytest.approx((1 / 40 + 1 / 60) ** 0.5)
    metrics = run.json("assess t.csv --logit eta --outcome y")["metrics"]
    assert metrics["auc"]["estimate"] == pytest.approx(0.7)
    assert metrics["ici"]["se"] is None


@pytest.mark.parametrize(
    ("flags", "estimator"),
    [
        ("", Logistic(RISK)),
        ("--method none", Logistic(RISK, "none")),
        ("--method intercept --firth", Logistic(RISK, "intercept", firth=True)),
        ("--method spline --knots 3", Logistic(RISK, "spline", knots=3)),
        ("--method spline --knots -4,-2.5,-1", Logistic(RISK, "spline", knots=[-4, -2.5, -1])),
        ("--add age,sex --shrink 0.5", Logistic(RISK, add=["age", "sex"], shrink=0.5)),
        (
            "--candidates PC1 --candidates PC2 --entry-level 0.9",
            Logistic(RISK, candidates=PCS[:2], entry_level=0.9),
        ),
        ("--add site --categorical site", Logistic(RISK, add="site")),
        ("--closed-test --alpha 0.2", pr.ClosedTest(Logistic(RISK), 0.2)),
        ("--by ancestry", pr.ByGroup(Logistic(RISK), "ancestry")),
        ("--by site --pooling none", pr.ByGroup(Logistic(RISK), "site", "none")),
        (
            "--by site --spread 0.3,0.1",
            pr.ByGroup(Logistic(RISK), "site", spread={"level": 0.3, "slope": 0.1}),
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_logistic_methods_match_the_library(run, cohort, flags, estimator):
    data = cohort.astype({"site": str})
    assert_matches_library(run, f"{BINARY_ARGUMENTS} {flags}", estimator.fit(data, "disease"), data)


@pytest.mark.parametrize(
    ("flags", "estimator"),
    [
        ("--model rotterdam.json", Survival(ROTTERDAM)),
        ("--model rotterdam.json --family weibull", Survival(ROTTERDAM, family="weibull")),
        ("--model rotterdam.json --method refit", Survival(ROTTERDAM, "refit")),
        ("--model rotterdam.json --periods 2", Survival(ROTTERDAM, periods=[2])),
        ("--score nodes", Survival(pr.SurvivalModel.from_coefficients({"nodes": 1}))),
        ("--risk risk5", Survival(pr.SurvivalModel.from_risk("risk5", 5))),
        ("--risk risk5 --family logistic", Logistic(pr.BinaryModel.from_risk("risk5"))),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_survival_methods_match_the_library(run, gbsg, flags, estimator):
    assert_matches_library(
        run, f"{SURVIVAL_ARGUMENTS} {flags}", estimator.fit(gbsg, FIVE_YEARS), gbsg
    )


def test_sampling_design_matches_the_library(run, cohort):
    outcome = pr.Binary("disease", weights="w", cluster="family")
    assert_matches_library(
        run,
        f"{BINARY_ARGUMENTS} --weights w --cluster family",
        Logistic(RISK).fit(cohort, outcome),
        cohort,
    )


def test_competing_cause_and_delayed_entry(run, gbsg):
    data = gbsg.assign(event=gbsg.event * (1 + (gbsg.index % 4 == 0)), late=gbsg.years / 10)
    data.to_csv("two.csv", index=False)
    outcome = pr.TimeToEvent("years", "event", "late", cause=1, horizon=3)
    result = Survival(ROTTERDAM).fit(data, outcome)
    arguments = "--time years --event event --entry late --cause 1 --horizon 3"
    output = run.json(f"fit two.csv --model rotterdam.json {arguments} --out m.json")
    assert output["params"] == pytest.approx(result.params.to_dict())
    assert pr.load("m.json").competing is not None


def test_dates_give_years_or_ages(run, gbsg):
    born = pd.Timestamp("1930-01-01") + pd.to_timedelta(gbsg.index * 9, "D")
    seen = pd.Series(pd.Timestamp("1985-03-14"), gbsg.index)
    left = seen + pd.to_timedelta((gbsg.years * 365.25).round(), "D")
    data = gbsg.assign(born=born, seen=seen, left=left)
    data.to_csv("dates.csv", index=False, date_format="%d/%m/%Y")
    arguments = "fit dates.csv --score nodes --event event --start-date seen --end-date left"
    estimator = Survival(pr.SurvivalModel.from_coefficients({"nodes": 1}))
    plain = estimator.fit(gbsg, pr.TimeToEvent("years", "event"))
    assert run.json(arguments)["params"] == pytest.approx(plain.params.to_dict())
    days = gbsg.assign(a=(seen - data.born).dt.days, b=(left - data.born).dt.days)
    aged = estimator.fit(days, pr.TimeToEvent("b", "event", entry="a"))
    assert run.json(f"{arguments} --birth-date born")["params"] == pytest.approx(
        aged.params.to_dict()
    )


def test_several_models_are_stacked(run, cohort):
    other = pr.BinaryModel.from_coefficients({"age": 0.05}, -6)
    pr.save(other, "age.json")
    result = pr.Stack({"published": RISK, "age": other}).fit(cohort, "disease")
    assert_matches_library(
        run, "cohort.csv --model published.json --model age.json --outcome disease", result, cohort
    )


def test_ancestry_is_adjusted_on_the_cohort_its_controls_or_a_panel(run, cohort):
    def assert_adjustment_matches(flags, reference, outcome="disease", variance=True):
        z = pr.adjust_ancestry("pgs", PCS, reference, variance)
        result = Logistic(pr.BinaryModel.from_score(z)).fit(cohort, outcome)
        assert_matches_library(
            run, f"cohort.csv --score pgs --outcome disease --pcs 4 {flags}", result, cohort
        )

    assert_adjustment_matches("--mean-only", cohort, variance=False)
    assert_adjustment_matches(
        "--prevalence 0.02", cohort[cohort.disease == 0], pr.Binary("disease", prevalence=0.02)
    )
    panel = pr.datasets.simulated_cohort(500, seed=9)[["IID", "pgs", *PCS]]
    panel.to_csv("panel.csv", index=False)
    assert_adjustment_matches("--reference panel.csv", panel)
    marked = pd.concat(
        {"reference": panel, "mine": cohort[panel.columns][500:]}, names=["sampleset"]
    )
    marked.reset_index(0).to_csv("pgsc.txt", sep="\t", index=False)
    assert_adjustment_matches("--reference pgsc.txt", panel)


def test_a_score_added_to_a_risk(run, cohort):
    result = Logistic(RISK, add=pr.adjust_ancestry("pgs", PCS, cohort)).fit(cohort, "disease")
    assert_matches_library(
        run, f"{BINARY_ARGUMENTS} --add-score pgs --pcs PC1,PC2,PC3,PC4", result, cohort
    )


def test_files_are_joined_by_id_and_exclusions_are_counted(run, cohort):
    cohort[["IID", "pgs"]][10:].to_csv("scores.tsv", sep="\t", index=False)
    known = cohort.assign(disease=cohort.disease.mask(cohort.index == 20))[:-5]
    known = known[["IID", "disease"]][::-1].rename(columns={"IID": "code"})
    known.to_csv("pheno.csv", index=False)
    arguments = "scores.tsv pheno.csv --id code --score PGS --outcome disease"
    output, text = run.json(f"fit {arguments} --min-count 0"), run(f"fit {arguments}")
    result = Logistic(pr.BinaryModel.from_score("pgs")).fit(cohort[10:-5].drop(20), "disease")
    assert output["params"] == pytest.approx(result.params.to_dict())
    assert [step["remaining"] for step in output["flow"]] == [2990, 2985]
    assert output["excluded"] == {"missing disease": 1}
    assert "2,984 people" in text.stdout
    assert text.stderr.splitlines() == [
        "In scores.tsv: 2,990",
        "Also in pheno.csv: 2,985 (5 are not)",
        "Warning: Left out 1 of 2,985 rows: 1 with missing disease.",
    ]


@pytest.mark.parametrize(
    ("flags", "method", "options"),
    [
        (
            "--folds 3 --cv-repeats 2 --seed 4",
            "cross_validate",
            {"folds": 3, "repeats": 2, "seed": 4},
        ),
        ("--leave-out site", "cross_validate", {"leave_out": "site"}),
        ("--bootstrap 8 --seed 4", "bootstrap", {"replicates": 8, "seed": 4}),
    ],
)
def test_resampling_matches_the_library(run, cohort, flags, method, options):
    candidates = {"before": RISK, "after": Logistic(RISK)}
    assessment = getattr(pr, method)(candidates, cohort, "disease", **options)
    metrics = run.json(f"fit {BINARY_ARGUMENTS} {flags} --min-count 0")["validation"]["metrics"]
    for (name, measure), value in assessment.metrics["estimate"].items():
        assert metrics[name][measure]["estimate"] == pytest.approx(value)


def test_assess_compares_sources_by_group_and_at_thresholds(run, cohort):
    arguments = f"assess {BINARY_ARGUMENTS} --risk true_risk --by sex --thresholds 0.1"
    output = run.json(arguments)
    men = cohort[cohort.sex == "male"]
    ratio = output["groups"]["true_risk"]["male"]["oe_ratio"]["estimate"]
    assert ratio == pytest.approx(men.disease.sum() / men.true_risk.sum())
    flagged = output["thresholds"]["published_risk"]["male"]["0.1"]["flagged"]["estimate"]
    assert flagged == pytest.approx((men.published_risk >= 0.1).mean())
    auc = {name: measures["auc"]["estimate"] for name, measures in output["metrics"].items()}
    gain = output["differences"]["true_risk - published_risk"]["auc"]["estimate"]
    assert gain == pytest.approx(auc["true_risk"] - auc["published_risk"])
    assert f"{flagged:.4f}" in run(arguments).stdout


def test_assess_labels_the_fitting_data_as_apparent(run):
    run(f"fit {BINARY_ARGUMENTS} --by site --out m.json")
    text = " ".join(run("assess cohort.csv --model m.json --outcome disease").stdout.split())
    assert text.startswith("Apparent assessment")
    assert "Use fit with --folds" in text


def test_report_and_plot_are_of_the_saved_model(run):
    flags = (
        "--out m.json --report r.html --plot p.png --seed 7 --folds 3 --title Ours --min-count 5"
    )
    run(f"fit {SURVIVAL_ARGUMENTS} --model rotterdam.json {flags}")
    report = Path("r.html").read_text()
    assert all(text in report for text in ("Ours", "In gbsg.csv", "seed 7"))
    assert f"{pr.load('m.json').lp.coefficients[0]:.6g}" in report
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")
