"""Tests of stacked scores, multi-site meta-analysis and individual risk explanations."""

from copy import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.optimize import brentq
from scipy.special import expit
from sklearn.linear_model import ElasticNet

import prsrecal as pr
from benchmarks.simulation import many_scores
from benchmarks.simulation.assumption_cohorts import build_follow_up_table
from benchmarks.simulation.population import compute_population_metrics
from prsrecal.fitting.penalties import elastic_net
from prsrecal.inference.estimates import Estimate
from prsrecal.inference.meta_analysis import run_meta_analysis
from tests.support.reference_answers import load_reference_values

LOGIT = pr.BinaryModel.from_logit("eta")
UPDATE = pr.LogisticRecalibration(LOGIT, add="z")


@pytest.mark.parametrize("is_survival", [False, True])
def test_a_protective_score_is_stacked_beside_a_risk_model_and_covariates(is_survival):
    rng, n = np.random.default_rng(0), 30_000
    people = pd.DataFrame(rng.normal(size=(n, 5)), columns=["eta", "backwards", "a", "b", "age"])
    lp = people @ [0.8, -0.3, 0.3, -0.35, 0.2] - 2.5
    people = build_follow_up_table(
        rng.exponential(10 / np.exp(lp)), 10, **people, y=rng.random(n) < expit(lp)
    )
    models = {name: pr.BinaryModel.from_logit(name) for name in ("eta", "backwards")}
    models |= {name: pr.BinaryModel.from_score(name) for name in "ab"}
    if is_survival:
        baselines = {True: pr.WeibullBaseline(0.01, 1), False: None}
        models = {k: pr.SurvivalModel(m.lp, baselines[m.has_risks]) for k, m in models.items()}
    result = pr.Stack(models, add="age").fit(
        people, pr.TimeToEvent("time", "event") if is_survival else "y"
    )
    final = result.coefficients["final"]
    assert final[["eta", "a", "b", "age"]].tolist() == pytest.approx(
        [0.8, 0.3, -0.35, 0.2], abs=0.06
    )
    assert result.params["backwards"] == 0


def test_elastic_net_matches_scikit_learn():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(50, 8)) + rng.normal(size=(50, 1))
    estimate = rng.normal(0, 0.3, 8)
    actual = elastic_net._solve_elastic_net(x.T @ x, estimate, np.array([6.0]), np.array([4.0]))[0]
    expected = ElasticNet(10 / 50, l1_ratio=0.6, fit_intercept=False, tol=1e-13).fit(
        x, x @ estimate
    )
    assert actual == pytest.approx(expected.coef_, abs=1e-7)


def test_penalty_improves_out_of_sample_auc():
    gains = []
    for seed in range(4):
        data, new = many_scores.simulate_training_and_test_data(
            np.random.default_rng(seed), "sparse", 3000
        )
        result = many_scores.STACK.fit(data, "y")
        plain = expit(new[many_scores.SCORE_NAMES] @ result.params[many_scores.SCORE_NAMES])
        aucs = [
            compute_population_metrics(x.to_numpy(), new["true"].to_numpy())["auc"]
            for x in (result.predict(new), plain)
        ]
        gains.append(aucs[0] - aucs[1])
    assert np.mean(gains) > 0.008


@pytest.mark.parametrize(("name", "spread"), [("none", 0), ("some", 0.15), ("much", 0.8)])
def test_meta_analysis_matches_metafor(name, spread):
    k, (*ends, tau2) = np.arange(1, 10), load_reference_values("meta_analysis")[name]
    groups = [
        {
            "slope": Estimate(y, se),
            "oe_ratio": Estimate(np.exp(y), se * np.exp(y)),
            "auc": Estimate(expit(y), se * expit(y) * expit(-y)),
        }
        for y, se in zip(spread * np.sin(3 * k) + 0.05 * np.cos(k), 0.03 + 0.02 * k, strict=True)
    ]
    table = run_meta_analysis(groups)
    for measure, inverse_link in ("slope", np.array), ("oe_ratio", np.exp), ("auc", expit):
        assert table.loc[measure].tolist() == pytest.approx(
            [*inverse_link(ends), tau2, 9], abs=1e-7
        )


def simulate_sites(count=12, n=4000):
    rng = np.random.default_rng(5)
    site = np.arange(count).repeat(n)
    eta, z, levels = (
        *rng.normal([[-2], [0]], 1, (2, count * n)),
        0.3 * stats.norm.ppf((np.arange(count) + 0.5) / count),
    )
    lp = levels[site] + 0.9 * eta + 0.4 * z
    onset = rng.exponential(10 / np.exp(lp))
    return build_follow_up_table(
        onset, 12, site=site, eta=eta, z=z, y=rng.random(len(z)) < expit(lp)
    )


SITES = simulate_sites()


def test_leave_one_site_out_prediction_interval_shows_heterogeneity(tmp_path):
    assessment = pr.cross_validate(UPDATE, SITES, "y", leave_out="site", by="site")
    pooled = assessment.meta_analysis().loc["oe_ratio"]
    assert assessment.overall().metrics.loc["oe_ratio", "lower"] > 0.96
    assert pooled["prediction_lower"] < 0.7 < 1.4 < pooled["prediction_upper"]
    without_by = pr.cross_validate(UPDATE, SITES, "y", leave_out="site")
    assert without_by.meta_analysis().loc["oe_ratio"].equals(pooled)
    ax = pr.plots.forest(assessment, meta_analysis=True)
    assert ax.collections[0].get_segments()[-1][:, 0].tolist() == pytest.approx(
        pooled[["prediction_lower", "prediction_upper"]].tolist()
    )
    assert "In a new group" in pr.write_report(without_by, tmp_path / "r.html").read_text("utf-8")


def test_saved_fits_combine_to_the_typical_site(tmp_path):
    for site, site_rows in SITES.groupby("site"):
        pr.save(UPDATE.fit(site_rows, "y"), tmp_path / f"{site}.json")
    saved = {path.stem: pr.load(path) for path in tmp_path.glob("*.json")}
    pr.save(pr.combine(saved), tmp_path / "all.json")
    person = {"eta": [-2.0], "z": [0.0]}
    new = pr.load(tmp_path / "all.json").predict(person, interval=True).iloc[0]
    mean = pr.combine(saved, "mean").predict(person, interval=True).iloc[0]
    assert new.tolist() == pytest.approx(expit(-1.8 + np.array([0, -0.69, 0.69])), rel=0.08)
    assert new["lower"] < mean["lower"] < expit(-1.8) < mean["upper"] < new["upper"]


CURVE = pr.SurvivalModel.from_coefficients({"eta": 1}, pr.WeibullBaseline(0.1, 1))
YEARS = pr.TimeToEvent("time", "event", horizon=10)


@pytest.mark.parametrize(
    "update",
    [
        pr.SurvivalRecalibration(CURVE, "intercept", "exponential"),
        pr.SurvivalRecalibration(CURVE, family="exponential", add="z"),
        pr.SurvivalRecalibration(
            pr.SurvivalModel.from_coefficients({"eta": 1}, baseline_survival={10: 0.4})
        ),
    ],
)
def test_homogeneous_sites_combine_to_the_pooled_fit(update):
    people = SITES[SITES["site"].isin([5, 6])]
    model = pr.combine([update.fit(people[k::3], YEARS) for k in range(3)])
    expected = update.fit(people, YEARS).predict(people[:20]).tolist()
    assert model.predict(people[:20]).tolist() == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (UPDATE, replace(UPDATE, source=pr.BinaryModel.from_logit("site")), "source or added"),
        (UPDATE, replace(UPDATE, add=None), "source or added"),
        (UPDATE, pr.SurvivalRecalibration(CURVE, family="exponential"), "family or method"),
        (pr.SurvivalRecalibration(CURVE), UPDATE, "cannot be combined"),
        (pr.ByGroup(UPDATE, "site"), UPDATE, "Only the methods"),
        (replace(UPDATE, method="spline"), UPDATE, "Only the methods"),
    ],
)
@pytest.mark.filterwarnings("ignore::prsrecal.DataWarning")
def test_incompatible_fits_are_rejected(first, second, message):
    people = SITES[:8000]
    fits = [first.fit(people[::2], YEARS), second.fit(people[1::2], YEARS)]
    with pytest.raises(pr.InputError, match=message):
        pr.combine(fits)
    with pytest.raises(pr.InputError, match="same data"):
        pr.combine([UPDATE.fit(people, "y")] * 2)


RATES = {"age": [30, 50, 70, 80], "rate": [0.001, 0.003, 0.006, 0.006]}


def test_a_rare_variant_by_its_frequency_equals_a_population_with_it():
    coefs, z = {"z": 0.5, "brca": np.log(6)}, stats.norm.ppf((np.arange(4000) + 0.5) / 4000)
    population = pd.DataFrame({"z": np.tile(z, 50), "brca": np.arange(50).repeat(4000) == 0})
    patients, window = {"z": [0, 0, 2], "brca": [0, 1, 1]}, {"start": 30, "until": 80}
    for reference in None, {"z": z}:
        model = pr.SurvivalModel.from_incidence(RATES, coefs, reference, frequencies={"brca": 0.02})
        expected = pr.SurvivalModel.from_incidence(RATES, coefs, population).predict(
            patients, **window
        )
        assert model.predict(patients, **window).tolist() == pytest.approx(expected.tolist(), 1e-3)
    binary = pr.BinaryModel.from_prevalence(0.05, coefs, frequencies={"brca": 0.02})
    assert binary.predict(population).mean() == pytest.approx(0.05, rel=1e-3)


def test_explain_compares_with_registry_population():
    model = pr.SurvivalModel.from_incidence(RATES, {"z": 0.7})
    patients = pd.DataFrame({"z": [-2, 0, 1, 2.5, np.nan], "age": [50, 50, 60, 60, 60]})
    explanation = model.explain(patients, 0.1, start="age", until=80)
    registry = -np.expm1(-0.003 * (70 - patients["age"]) - 0.06)
    assert explanation["percentile"][:4].tolist() == pytest.approx(
        100 * stats.norm.cdf(patients["z"][:4]), abs=0.2
    )
    assert explanation["relative_risk"][:4].tolist() == pytest.approx(
        (explanation["risk"] / registry)[:4].tolist(), 3e-3
    )
    assert explanation.iloc[4].isna().all()
    assert explanation["age_at_threshold"].isna().tolist() == [True, False, False, False, True]
    age = explanation["age_at_threshold"][2]
    assert model.predict(patients[2:3], start=60, until=age).item() == pytest.approx(0.1, abs=1e-4)

    def compute_excess_risk(age):
        return model.predict({"z": [1]}, 10, age).item() - 0.04

    moving = model.explain({"z": [1]}, 0.04, start=35, horizon=10)["age_at_threshold"].item()
    assert moving == pytest.approx(brentq(compute_excess_risk, 35, 70), abs=0.02)


@pytest.mark.parametrize("family", ["logistic", "cox"])
def test_explain_compares_with_weighted_training_cohort(family):
    people = SITES[:20_000]
    sample = people.assign(w=np.where(people["y"], 1, 4))[people["y"] | (people.index % 4 == 0)]
    if family == "cox":
        result = pr.SurvivalRecalibration(CURVE, add="z").fit(sample, replace(YEARS, weights="w"))
    else:
        result = UPDATE.fit(sample, pr.Binary("y", weights="w"))
    approximate, exact = (result.explain(people[:200], reference=r) for r in (None, people))
    risks = result.predict(people)
    assert exact["percentile"].tolist() == pytest.approx(
        (100 * risks.rank(pct=True))[:200].tolist(), abs=0.01
    )
    assert approximate["percentile"].tolist() == pytest.approx(
        exact["percentile"].tolist(), abs=1.5
    )
    assert approximate["relative_risk"].tolist() == pytest.approx(
        (risks / risks.mean())[:200].tolist(), 0.03
    )


def test_explain_requires_reference_and_quantitative_outcome_is_rejected():
    with pytest.raises(pr.InputError, match="Give `reference`"):
        LOGIT.explain({"eta": [0]})
    with pytest.raises(pr.InputError, match="quantitative trait"):
        UPDATE.fit(SITES, "time")
