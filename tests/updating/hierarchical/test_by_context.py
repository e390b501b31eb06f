"""Tests of `ByContext` and `along` against a known truth."""

from copy import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import prsrecal as pr
from benchmarks.simulation import context
from benchmarks.simulation.assumption_cohorts import build_follow_up_table
from prsrecal.inference.quadratic_forms import compute_tail_probability

LOGIT_SOURCE = pr.BinaryModel.from_logit("eta")
TEN_YEARS = pr.TimeToEvent("time", "event", horizon=10)
WEIBULL_SOURCE = pr.SurvivalModel.from_coefficients({"eta": 1}, pr.WeibullBaseline(0.1, 1))


def simulate_admixed_cohort(n=30_000, varies=True, seed=0):
    """Simulate `n` admixed people from `seed`, whose effects vary with the context if `varies`."""
    rng = np.random.default_rng(seed)
    people = context.simulate_admixed_cohort(rng, n, varies)
    onset = rng.exponential(10 / np.exp(people["lp"]))
    people = build_follow_up_table(onset, rng.uniform(5, 25, n), **people)
    return people.assign(
        y=rng.random(n) < expit(people["lp"]),
        true=-np.expm1(-np.exp(people["lp"])),
        risk=-np.expm1(-np.exp(people["eta"])),
        w=1 + people.index % 3,
        family=people.index // 3,
    )


PEOPLE = simulate_admixed_cohort()


@pytest.mark.parametrize("family", ["logistic", "cox"])
def test_context_reduces_error_only_where_effects_vary(family):
    def compute_errors(varies):
        rngs = (np.random.default_rng([1, seed]) for seed in range(10))
        rows = [
            context.simulate_context_draw(rng, family, "cohort", varies, 60_000) for rng in rngs
        ]
        return context.summarise_context_draws(pd.DataFrame(rows))

    varying, constant = compute_errors(True), compute_errors(False)
    assert varying["error by context"] < 0.4 * varying["error overall"]
    assert constant["error by context"] < constant["error overall"] + 0.15


@pytest.mark.parametrize(
    ("estimator", "design"),
    [
        (pr.SurvivalRecalibration(WEIBULL_SOURCE, family="exponential", add="z"), {"weights": "w"}),
        (pr.SurvivalRecalibration(WEIBULL_SOURCE, family="weibull", add="z"), {}),
        (pr.SurvivalRecalibration(WEIBULL_SOURCE, "intercept", add="z"), {"cluster": "family"}),
        (pr.SurvivalRecalibration(pr.SurvivalModel.from_risk("risk", 10), add="z"), {}),
        (pr.LogisticRecalibration(pr.BinaryModel.from_risk("risk"), "spline", add="z"), {}),
        (pr.ClosedTest(pr.SurvivalRecalibration(WEIBULL_SOURCE, add="z")), {}),
        (pr.Stack({"a": WEIBULL_SOURCE, "b": pr.SurvivalModel.from_coefficients({"z": 1})}), {}),
    ],
)
def test_context_reduces_error_in_every_family_after_reload(estimator, design, tmp_path):
    outcome, new = replace(TEN_YEARS, **design), simulate_admixed_cohort(3000, seed=1)
    result = pr.ByContext(estimator, context.CONTEXT_COLUMNS).fit(PEOPLE, outcome)
    pr.save(result, tmp_path / "m.json")
    risks = pr.load(tmp_path / "m.json").predict(new, interval=True)
    before = estimator.fit(PEOPLE, outcome).predict(new)
    assert np.std(risks["risk"] - new["true"]) < 0.7 * np.std(before - new["true"])
    assert new["true"].between(risks["lower"], risks["upper"]).mean() > 0.8
    assert result.tests.loc["nothing varies", "p_value"] < 1e-4


def test_ratios_match_the_fitted_linear_predictor():
    result = pr.ByContext(pr.LogisticRecalibration(LOGIT_SOURCE, add="z"), "distance").fit(
        PEOPLE, "y"
    )
    ratios = result.ratios.xs(("z", "distance"))
    people = pd.DataFrame({"distance": ratios["value"].astype(float), "eta": -2.5})
    low, high = (result.model.lp.evaluate(people.assign(z=z)) for z in (0, PEOPLE["z"].std()))
    assert ratios["ratio"].tolist() == pytest.approx(np.exp(high - low).tolist())
    true = np.exp(0.45 + 0.45 * (np.exp(-1.5 * people["distance"]) - 0.7))
    assert true.between(ratios["lower"], ratios["upper"]).mean() > 0.9
    plotted = pr.plots.context(result)[0].lines[0].get_ydata()
    assert plotted.tolist() == ratios["ratio"].tolist()


def test_effects_are_constant_outside_the_observed_range():
    result = pr.ByContext(pr.LogisticRecalibration(LOGIT_SOURCE, add="z"), "distance").fit(
        PEOPLE, "y"
    )
    distant_people = pd.DataFrame({"distance": [1.0, 2.5], "eta": -2.5, "z": 2})
    assert result.predict(distant_people).nunique() == 1


def test_summary_omits_a_rare_context_value():
    people = PEOPLE[:600].assign(k=lambda d: (1.0 * (d["age"] > 55)).mask(d.index == 0, 7.25))
    result = pr.ByContext(pr.LogisticRecalibration(LOGIT_SOURCE), "k").fit(people, "y")
    assert "7.25" not in result.summary()


def test_distance_term_predicts_from_principal_components():
    people = PEOPLE.assign(PC1=0.6 * PEOPLE["distance"] + 1, PC2=-0.8 * PEOPLE["distance"])
    distance = pr.genetic_distance(["PC1", "PC2"], {"PC1": [0.9, 1.1], "PC2": [0.2, -0.2]})
    estimator = pr.LogisticRecalibration(LOGIT_SOURCE, add="z")
    by_term, by_column = (
        pr.ByContext(estimator, x).fit(people, "y") for x in (distance, "distance")
    )
    patients = people[["eta", "z", "PC1", "PC2"]][:5]
    assert by_term.predict(patients).tolist() == pytest.approx(
        by_column.predict(people[:5]).tolist()
    )


@pytest.mark.parametrize("family", ["cox", "exponential"])
def test_age_varying_effect_gives_true_lifetime_risk(family):
    rng, n, ages = np.random.default_rng(0), 60_000, np.arange(40, 85, 0.5)

    def compute_hazards(z):
        return 0.5 * 0.004 * np.exp(0.05 * (ages - 40) + np.outer(z, 0.9 - 0.02 * (ages - 40)))

    z, entry = rng.normal(size=n), rng.integers(40, 70, n)
    total = (compute_hazards(z) * (ages >= entry[:, None])).cumsum(axis=1)
    onset = 40 + 0.5 * ((total < rng.exponential(size=(n, 1))).sum(axis=1) + rng.random(n))
    people = build_follow_up_table(onset, entry + 15, z=z, age=entry)
    source = pr.SurvivalModel.from_incidence({"age": [40, 85], "rate": [0.01] * 2}, {"z": 0.5})
    estimator, outcome = (
        pr.SurvivalRecalibration(source, family=family),
        pr.TimeToEvent("time", "event", "age"),
    )
    varying, constant = (
        pr.ByContext(estimator, "age").fit(people, outcome),
        estimator.fit(people, outcome),
    )
    for start, until in (40, 50), (70, 80), (40, 80):
        true = -np.expm1(-compute_hazards([2.0])[0, (start <= ages) & (ages < until)].sum())
        actual, before = (
            m.predict({"z": [2]}, start=start, until=until).item() for m in (varying, constant)
        )
        assert actual == pytest.approx(true, rel=0.15)
        assert until - start > 10 or abs(actual - true) < abs(before - true) / 2


def test_competing_hazard_varies_with_the_context():
    rng = np.random.default_rng(2)
    death = rng.exponential(25 / np.exp(2 * PEOPLE["distance"]))
    status = np.where(death < PEOPLE["time"], 2, PEOPLE["event"])
    people = PEOPLE.assign(time=np.minimum(death, PEOPLE["time"]), event=status)
    estimator = pr.ByContext(
        pr.SurvivalRecalibration(WEIBULL_SOURCE, add="z"), context.CONTEXT_COLUMNS
    )
    distant_people = people[people["distance"] > 0.7]
    first, second = np.exp(distant_people["lp"]), 0.4 * np.exp(2 * distant_people["distance"])
    true = first / (first + second) * -np.expm1(-first - second)
    actual = estimator.fit(people, replace(TEN_YEARS, cause=1)).predict(distant_people)
    assert actual.mean() == pytest.approx(true.mean(), rel=0.08)


def test_along_detects_miscalibration_that_context_corrects(tmp_path):
    estimator = pr.LogisticRecalibration(LOGIT_SOURCE, add="z")
    both = {"overall": estimator, "context": pr.ByContext(estimator, context.CONTEXT_COLUMNS)}
    assessment = pr.cross_validate(both, PEOPLE, "y", 3, 1, by="sex", along=["distance", "family"])
    tests = assessment.overall().along["p_value"]
    assert tests["overall", "distance"] < 1e-10
    assert tests["context", "distance"] > 0.05
    assert tests["overall", "family"] > 0.01
    curve = assessment.overall().along_curves.xs(("overall", "distance"))
    ratio = expit(PEOPLE["lp"]) / assessment.models["overall"].predict(PEOPLE)
    low_distance_ratio = ratio[PEOPLE["distance"] < 0.03].mean()
    assert curve["lower"].iloc[0] < low_distance_ratio < curve["upper"].iloc[0] < 1
    assert pr.plots.along(assessment).lines[0].get_ydata().tolist() == curve["oe_ratio"].tolist()
    page = pr.write_report(assessment, tmp_path / "r.html").read_text(encoding="utf-8")
    for text in "expected along distance", "expected along z", "fitted effect of z", "sex M":
        assert text in page


def test_along_detects_varying_slope_with_constant_level():
    rng = np.random.default_rng(0)
    eta, x = rng.normal(size=20_000), rng.random(20_000)
    people = {"eta": eta, "x": x, "y": rng.random(20_000) < expit(eta * (0.7 + 0.6 * x))}
    assessment = pr.assess(LOGIT_SOURCE, people, "y", along="x")
    assert (
        assessment.along.loc["x", "slope_p_value"]
        < 1e-6
        < 0.01
        < assessment.along.loc["x", "p_value"]
    )
    curve = assessment.along_curves
    assert curve["slope"].tolist() == pytest.approx((0.7 + 0.6 * curve["value"]).tolist(), abs=0.1)


def simulate_drifting_cohort(drift, seed, n=8000):
    """Simulate `n` people recruited over ten years, with one end date and a yearly log `drift`."""
    rng = np.random.default_rng(seed)
    eta, year = rng.normal(-2, 0.7, n), 10 * rng.random(n)
    people = build_follow_up_table(
        rng.exponential(10 / np.exp(eta + drift * (year - 5))), 17 - year, eta=eta
    )
    day = pd.Timestamp("2000-01-01") + pd.to_timedelta((365.25 * year).round(), "D")
    return people.assign(date=day.strftime("%d/%m/%Y"), risk=-np.expm1(-np.exp(eta)))


@pytest.mark.parametrize("model", [WEIBULL_SOURCE, pr.SurvivalModel.from_risk("risk", 10)])
def test_date_drift_is_not_confounded_with_shorter_follow_up(model):
    def compute_p_value(drift, seed):
        return (
            pr.assess(model, simulate_drifting_cohort(drift, seed), TEN_YEARS, along="date")
            .along["p_value"]
            .item()
        )

    assert compute_p_value(-0.08, 0) < 0.001
    assert stats.kstest([compute_p_value(0, seed) for seed in range(15)], "uniform").pvalue > 0.01


def test_forward_validation_detects_drift_that_random_folds_miss():
    people, estimator = (
        simulate_drifting_cohort(-0.08, 0, 20_000),
        pr.SurvivalRecalibration(WEIBULL_SOURCE, solver="fast"),
    )
    outcome = replace(TEN_YEARS, horizon=5)
    random = pr.cross_validate(estimator, people, outcome, 4, 1)
    forward = pr.cross_validate(estimator, people, outcome, 4, forward="date")
    assert random.metrics.loc["oe_ratio", "estimate"] == pytest.approx(1, abs=0.01)
    assert forward.metrics.loc["oe_ratio", "upper"] < 0.85
    later = people[pd.to_datetime(people["date"], dayfirst=True).rank(pct=True) > 0.25]
    auc = pr.assess(WEIBULL_SOURCE, later, outcome).metrics.loc["auc", "estimate"]
    assert forward.metrics.loc["auc", "estimate"] == pytest.approx(auc, abs=0.003)
    assert forward.excluded["date in the first period"] == pytest.approx(5000, abs=10)


@pytest.mark.parametrize("value", [0.5, 3, 7.8, 20])
def test_quadratic_form_tail_matches_chi_square(value):
    assert compute_tail_probability(2 * value, np.full(3, 2.0)) == pytest.approx(
        stats.chi2.sf(value, 3), rel=0.02
    )


@pytest.mark.parametrize("function_name", ["assess", "cross_validate", "bootstrap"])
def test_several_groupings_equal_separate_assessments(function_name, tmp_path):
    people = PEOPLE[:3000].assign(a=PEOPLE["distance"] > 0.3, b=PEOPLE["age"] > 55)
    estimator = pr.ByGroup(pr.LogisticRecalibration(LOGIT_SOURCE), "a")

    def run_assessment(by):
        if function_name == "assess":
            return pr.assess(LOGIT_SOURCE, people, "y", by, replicates=4, seed=1)
        return getattr(pr, function_name)(estimator, people, "y", 3, 1, by=by)

    both = run_assessment(["a", "b"])
    for by in "ab":
        pd.testing.assert_frame_equal(both.metrics.loc[by], run_assessment(by).metrics)
        assert f"By {by!r}" in both.summary()
        assert f"Results by {by}" in pr.write_report(both, tmp_path / "r.html").read_text("utf-8")


def test_several_horizons_equal_separate_assessments(tmp_path):
    assessment = pr.assess(
        WEIBULL_SOURCE, PEOPLE[:4000], TEN_YEARS, "sex", horizons=[2, 12]
    ).overall()
    assert assessment.outcome.horizon == 10
    for time in 2, 10, 12:
        single_horizon = pr.assess(WEIBULL_SOURCE, PEOPLE[:4000], replace(TEN_YEARS, horizon=time))
        pd.testing.assert_frame_equal(assessment.by_horizon.loc[time], single_horizon.metrics)
        assert assessment.at_horizon(time).events == single_horizon.events
    assert "By horizon" in assessment.summary()
    assert "By time 2" in pr.write_report(assessment, tmp_path / "r.html").read_text("utf-8")


def test_imputed_copies_are_pooled():
    people = PEOPLE[:6000]
    copies = pr.Imputed([people.assign(distance=people["distance"] + k * 1e-9) for k in (0, 1)])
    estimator = pr.ByContext(
        pr.LogisticRecalibration(LOGIT_SOURCE, add="z"), context.CONTEXT_COLUMNS
    )
    pooled, single = (estimator.fit(data, "y") for data in (copies, people))
    assert pooled.ratios["upper"].tolist() == pytest.approx(single.ratios["upper"].tolist())
    assert pooled.predict(people[:9]).tolist() == pytest.approx(single.predict(people[:9]).tolist())
    pooled, single = (
        pr.assess(LOGIT_SOURCE, data, "y", along="distance") for data in (copies, people)
    )
    pd.testing.assert_frame_equal(pooled.along, single.along)
    pd.testing.assert_frame_equal(pooled.along_curves, single.along_curves)
