"""Simulated populations, in which the truth is known."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import mannwhitneyu, norm

import prsrecal as pr

ROW_COUNT = 200_000


def simulate_follow_up(n, seed):
    """Simulate `n` people with constant hazards of event and death, most censored by year 10."""
    rng = np.random.default_rng(seed)
    z = rng.normal(size=n)
    event_rate, death_rate = 0.03 * np.exp(0.6 * z), 0.06 * np.exp(0.3 * z)
    ends = [
        np.minimum(rng.exponential(4, n), 10),
        rng.exponential(1 / event_rate),
        rng.exponential(1 / death_rate),
    ]
    truth = event_rate / (event_rate + death_rate) * -np.expm1(-10 * (event_rate + death_rate))
    columns = {"time": np.min(ends, axis=0), "status": np.argmin(ends, axis=0)}
    return pd.DataFrame({"z": z, "truth": truth, **columns})


def test_a_calibrated_model_under_heavy_censoring_and_death_at_the_end_of_follow_up():
    people = simulate_follow_up(60_000, seed=1)
    assert people["time"].max() == 10
    assert ((people["status"] == 0) & (people["time"] < 10)).mean() > 0.7
    death = pr.SurvivalModel.from_coefficients({"z": 0.3}, pr.WeibullBaseline(0.06, 1))
    model = pr.SurvivalModel.from_coefficients({"z": 0.6}, pr.WeibullBaseline(0.03, 1), death)
    np.testing.assert_allclose(model.predict(people, horizon=10), people["truth"], rtol=1e-9)
    metrics = pr.assess(
        model, people, pr.TimeToEvent("time", "status", cause=1, horizon=10)
    ).metrics
    actual = metrics.loc[["oe_ratio", "citl", "slope"]]
    assert (abs(actual["estimate"] - [1, 0, 1]) < 3 * actual["se"]).all()
    np.testing.assert_allclose(actual.loc["oe_ratio", "estimate"], 1, atol=0.04)
    assert metrics.loc["ici", "estimate"] < 0.01


def test_a_case_control_sample_reproduces_its_cohort():
    rng = np.random.default_rng(2)
    z = rng.normal(size=ROW_COUNT)
    population = pd.DataFrame({"eta": z - 3.2, "y": rng.random(ROW_COUNT) < expit(0.8 * z - 3.5)})
    sample = population.groupby("y").sample(2500, random_state=1)
    source, design = (
        pr.BinaryModel.from_logit("eta"),
        pr.Binary("y", prevalence=population["y"].mean(), matched=False),
    )
    population_assessment, sample_assessment = (
        pr.assess(source, population, "y"),
        pr.assess(source, sample, design),
    )
    for table in (
        lambda assessment: assessment.metrics,
        lambda assessment: assessment.at_thresholds([0.05]),
    ):
        truth = table(population_assessment).dropna()
        actual = table(sample_assessment).loc[truth.index]
        assert len(truth) >= 6
        assert (abs(actual["estimate"] - truth["estimate"]) < 3 * actual["se"] + 1e-12).all()
    errors = (
        assessment.metrics.loc[["ici", "e50", "e90"], "estimate"]
        for assessment in (sample_assessment, population_assessment)
    )
    np.testing.assert_allclose(*errors, atol=0.003)


def simulate_liability(r2, prevalence, n, seed):
    """Simulate `n` people from a liability-threshold model with this `r2` and `prevalence`."""
    rng = np.random.default_rng(seed)
    z = rng.normal(size=n)
    total = np.sqrt(r2) * z + np.sqrt(1 - r2) * rng.normal(size=n)
    return pd.DataFrame({"z": z, "y": total > norm.isf(prevalence)})


@pytest.mark.parametrize(("k", "controls"), [(0.02, 3000), (0.1, 12_000)])
def test_liability_r2_is_the_formula_of_lee_et_al_2012_and_finds_the_truth(k, controls):
    people = simulate_liability(0.1, k, ROW_COUNT, seed=3)
    sample = pd.concat([people[people["y"]].head(3000), people[~people["y"]].head(controls)])
    p, observed, t = sample["y"].mean(), sample["z"].corr(sample["y"]) ** 2, norm.isf(k)
    m = norm.pdf(t) / k
    c = k * (1 - k) / norm.pdf(t) ** 2 * k * (1 - k) / (p * (1 - p))
    theta = m * (p - k) / (1 - k) * (m * (p - k) / (1 - k) - t)
    assessment = pr.assess(pr.BinaryModel.from_score("z"), sample, pr.Binary("y", prevalence=k))
    estimate, se = assessment.metrics.loc["r2_liability", ["estimate", "se"]]
    np.testing.assert_allclose(estimate, observed * c / (1 + observed * theta * c), rtol=1e-9)
    assert abs(estimate - 0.1) < 3 * se < 0.02


@pytest.mark.parametrize(("r2", "prevalence"), [(0.05, 0.04), (0.3, 0.2)])
def test_effect_from_r2_matches_logistic_regression(r2, prevalence):
    estimator = pr.LogisticRecalibration(pr.BinaryModel.from_score("z"))
    result = estimator.fit(simulate_liability(r2, prevalence, 2 * ROW_COUNT, seed=4), "y")
    assert abs(pr.effect_from_r2(r2, prevalence) - result.params["slope"]) < 3 * result.bse["slope"]


@pytest.mark.parametrize(("auc", "prevalence"), [(0.63, 0.1), (0.8, 0.3)])
def test_effect_from_auc_gives_that_auc(auc, prevalence):
    rng = np.random.default_rng(5)
    z = rng.normal(size=ROW_COUNT)
    model = pr.BinaryModel.from_prevalence(prevalence, {"z": pr.effect_from_auc(auc, prevalence)})
    case = rng.random(ROW_COUNT) < model.predict({"z": z}).to_numpy()
    actual = mannwhitneyu(z[case], z[~case]).statistic / case.sum() / (~case).sum()
    np.testing.assert_allclose([actual, case.mean()], [auc, prevalence], atol=0.005)
    # For a rare disease, cases are normal with their mean moved by the log odds ratio.
    np.testing.assert_allclose(norm.cdf(pr.effect_from_auc(auc) / np.sqrt(2)), auc, rtol=1e-9)


@pytest.mark.parametrize("width", [1, 5, 20])
@pytest.mark.parametrize("sampled", [False, True])
def test_a_populations_risks_average_back_to_the_rate_table(width, sampled):
    """With death that ignores the score, the mean risk is that of the two tables' rates alone."""
    ages, rng = np.arange(30, 90, width), np.random.default_rng(6)
    rates = {"F": 0.0004 * np.exp(0.06 * (ages - 30)), "M": 0.02 - 0.0002 * ages}
    death_rates = 0.0005 * np.exp(0.09 * (ages - 30))
    table = pd.concat(pd.DataFrame({"sex": s, "age": ages, "rate": r}) for s, r in rates.items())
    z, quadrature_weights = np.polynomial.hermite_e.hermegauss(40)
    people = pd.concat(
        pd.DataFrame({"sex": sex, "z": z, "share": quadrature_weights}) for sex in rates
    )
    if sampled:
        sex = rng.choice(list(rates), 10_000)
        people = pd.DataFrame(
            {"sex": sex, "z": rng.gamma(2, 0.7, 10_000) + (sex == "M"), "share": 1}
        )
    model = pr.SurvivalModel.from_incidence(
        table, {"z": 0.6}, people if sampled else None, {"age": ages, "rate": death_rates}, by="sex"
    )
    for sex, group in people.groupby("sex"):
        risks = model.predict(group, start=30, until=ages + width)
        total = width * (rates[sex] + death_rates)
        incidence = (
            np.exp(total - total.cumsum())
            * -np.expm1(-total)
            * rates[sex]
            / (rates[sex] + death_rates)
        )
        mean = np.average(risks, axis=0, weights=group["share"])
        np.testing.assert_allclose(mean, incidence.cumsum(), rtol=1e-4)
