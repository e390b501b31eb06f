"""Test equations by group, formula parsing, and the recalibration of published equations."""

from copy import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st

import prsrecal as pr
from prsrecal.data import Cohort
from prsrecal.models.formula import parse_formula
from prsrecal.updating.estimator import fit_risk_model

HEART = pr.datasets.simulated_heart_cohort(30_000)
OUTCOME, PCE = pr.TimeToEvent("years", "event", horizon=10), pr.equations.pce()
Binary, Survival = pr.BinaryModel, pr.SurvivalModel


def compute_rmse(model, cohort=HEART):
    """Compute the root mean squared error of `model` against the true risks in `cohort`."""
    return np.sqrt(np.mean((model.predict(cohort) - cohort["true_risk"]) ** 2))


@pytest.mark.parametrize(
    "estimator",
    [
        pr.SurvivalRecalibration(PCE, add="pgs"),
        pr.SurvivalRecalibration(PCE, "refit", add="pgs"),
        pr.SurvivalRecalibration(PCE, "revise", "cox", add="pgs"),
        pr.LogisticRecalibration(PCE, add="pgs"),
        pr.ByGroup(pr.SurvivalRecalibration(PCE, add="pgs"), "sex"),
        pr.ByGroup(pr.SurvivalRecalibration(PCE, "refit", add="pgs"), "black", "none"),
    ],
)
def test_update_recovers_true_risks_and_retains_age_limits(estimator, tmp_path):
    cohort = HEART.assign(age=HEART["age"].mask(HEART.index < 40, 85))
    with pytest.warns(pr.DataWarning) as caught:
        result = estimator.fit(cohort, OUTCOME)
    assert "40 with age outside the equation's range" in str(caught[0].message)
    assert sum(result.excluded.values()) == 40
    assert compute_rmse(result) < 0.015 < 0.05 < compute_rmse(PCE)

    pr.save(result, tmp_path / "m.json")
    model = pr.load(tmp_path / "m.json")
    with pytest.warns(pr.DataWarning, match="No risk for 40 rows"):
        assert model.predict(cohort[:100], interval=True)["upper"].isna().sum() == 40
    assert "Goff" in model.equation()
    abbreviated_data = HEART[:50].assign(sex=HEART["sex"].str[0].str.upper())
    assert model.predict(abbreviated_data, interval=True).equals(
        model.predict(HEART[:50], interval=True)
    )


def test_every_analysis_reports_ineligible_rows():
    cohort = HEART[:3000].assign(age=HEART["age"].mask(HEART.index < 40, 30))
    estimator = pr.SurvivalRecalibration(PCE, add="pgs")
    with pytest.warns(pr.DataWarning, match="40 .*age outside"):
        assessment = pr.cross_validate({"before": PCE, "after": estimator}, cohort, OUTCOME, 3, 1)
    with pytest.warns(pr.DataWarning, match="40 .*age outside"):
        added = pr.added_value("pgs", PCE, cohort, OUTCOME)
    with pytest.warns(pr.DataWarning, match="40 .*age outside"):
        extended_model = pr.add_score(PCE, {"pgs": 0.4}, cohort)
    assert assessment.n == 2960
    assert added.equals(pr.added_value("pgs", PCE, cohort[40:], OUTCOME))
    assert extended_model.predict(cohort[40:]).mean() == pytest.approx(
        PCE.predict(cohort[40:]).mean()
    )


def test_kfre_update_uses_outcome_horizon():
    rng, n = np.random.default_rng(0), 20_000
    cohort = pd.DataFrame({"age": rng.uniform(40, 85, n), "sex": rng.choice([*"FM"], n)})
    cohort = cohort.assign(egfr=rng.uniform(12, 59, n), acr=rng.lognormal(4.5, 1.3, n))
    model = pr.equations.kfre("elsewhere", unit="mg/g")
    hazards = -np.log1p(-model.predict(cohort, [2, 5]).to_numpy())
    draw = rng.exponential(size=n)
    cohort["years"] = np.select([draw < hazards[:, 0], draw < hazards[:, 1]], [1, 4], 6)
    for horizon in 2, 5:
        outcome = pr.TimeToEvent("years", "event", horizon=horizon)
        result = pr.SurvivalRecalibration(model).fit(cohort.assign(event=1), outcome)
        assert (result.family, result.model.horizon) == ("cloglog", horizon)
        assert (abs(result.params - [0, 1]) < 3 * result.bse).all()
        ratio = pr.assess(model, cohort.assign(event=1), outcome).metrics.loc["oe_ratio"]
        assert abs(ratio["estimate"] - 1) < 3 * ratio["se"]
        with pytest.raises(pr.InputError, match=f"horizon {horizon} only"):
            result.predict(cohort, 7 - horizon)


def test_single_baseline_point_predicts_only_at_that_horizon():
    as_printed = Survival.from_coefficients({"x": 0.5}, baseline_survival={10: 0.9}, centre=1)
    one_point = pr.PiecewiseBaseline([10], [-np.log(0.9) * np.exp(-1)])
    for model in as_printed, Survival.from_coefficients({"x": 0.5}, one_point):
        assert model.predict({"x": [4]}).item() == pytest.approx(1 - 0.9**np.e)
        with pytest.raises(pr.InputError, match="horizon 10 only"):
            model.predict({"x": [4]}, 5)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (Survival.from_coefficients({"x": 1}, baseline_survival={5: 0.9}), "different horizons"),
        (Survival.from_coefficients({"x": 1}), "only rank"),
        (Survival.from_risk("x", 10, subdistribution=True), "subdistribution"),
        (Binary.from_risk("x"), "needs a SurvivalModel"),
    ],
)
def test_by_rejects_incompatible_models(other, message):
    with pytest.raises(pr.InputError, match=message):
        Survival.by("sex", {"F": Survival.from_risk("x", 10), "M": other})


BY_SEX = Binary.by(
    "sex",
    {
        "F": Binary.from_coefficients({"age": 0.06, "smoker": 0.7}, intercept=-6),
        "M": Binary.from_coefficients({"age": 0.05, "sbp": 0.01, "smoker": 0.5}, intercept=-6),
    },
)


def test_refit_by_sex_matches_separate_regressions():
    result = pr.LogisticRecalibration(BY_SEX, "refit", shrink=False).fit(HEART, "event")
    for sex, columns in ("female", ["age", "smoker"]), ("male", ["age", "sbp", "smoker"]):
        subgroup = HEART[HEART["sex"] == sex]
        fitted = sm.Logit(subgroup["event"], sm.add_constant(subgroup[columns])).fit(disp=0)
        assert result.predict(subgroup).tolist() == pytest.approx(fitted.predict().tolist())
        name = f"sex[{sex[0].upper()}]:smoker"
        assert result.params[name] == pytest.approx(fitted.params["smoker"])
        assert result.coefficients.loc[name, "final"] == pytest.approx(fitted.params["smoker"])
    assert result.model.equation().count("age") == 2
    closed = pr.ClosedTest(pr.LogisticRecalibration(BY_SEX)).fit(HEART, "event")
    assert closed.tests["df"].tolist() == [7, 6, 5]


def test_a_group_that_is_absent_or_tiny_keeps_its_recalibrated_equation():
    cohort = HEART[(HEART["black"] == 0) | (HEART.index < 30)]
    with pytest.warns(pr.DataWarning, match="keeps its recalibrated"):
        result = pr.SurvivalRecalibration(PCE, "refit").fit(cohort, OUTCOME)
    assert not [name for name in result.params.index if "black[1]" in name]


def test_the_report_prints_each_equation_once(tmp_path):
    estimator = pr.ByGroup(pr.SurvivalRecalibration(PCE, add="pgs"), "diabetes")
    assessment = pr.cross_validate({"before": PCE, "after": estimator}, HEART[:4000], OUTCOME, 3, 1)
    pr.write_report(assessment, tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text(encoding="utf-8").count("29.799 *") == 1


FORMULA_DATA = {"a": np.array([2.0, 50]), "b": np.array([3.0, 0.5]), "c d": np.array([1.0, 4])}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ln(a) * ln(b)", np.log(FORMULA_DATA["a"]) * np.log(FORMULA_DATA["b"])),
        ("ln(a * b)", np.log(FORMULA_DATA["a"] * FORMULA_DATA["b"])),
        ("Ln(a) × b²", np.log(FORMULA_DATA["a"]) * FORMULA_DATA["b"] ** 2),
        ("a/10*b", FORMULA_DATA["a"] / 10 * FORMULA_DATA["b"]),
        ("a:b", FORMULA_DATA["a"] * FORMULA_DATA["b"]),
        ("a * a", FORMULA_DATA["a"] ** 2),
        ("(a - 60) / 5 * (b + 1)", (FORMULA_DATA["a"] - 60) / 5 * (FORMULA_DATA["b"] + 1)),
        (
            "(a / 10)^-0.5 * log10(b)",
            (FORMULA_DATA["a"] / 10) ** -0.5 * np.log10(FORMULA_DATA["b"]),
        ),
        ("-a^2 + 1", 1 - FORMULA_DATA["a"] ** 2),
        ("a * -2 - 3", -2 * FORMULA_DATA["a"] - 3),
        ("a - 2 * b", FORMULA_DATA["a"] - 2 * FORMULA_DATA["b"]),
        ("max(min(a, 40) - 10, -1)", [-1, 30]),
        ("(a >= 50) * sqrt(`c d`)", [0, 2]),
        ("(a < 50) * (b > 2)", [1, 0]),
        ("I(a + b) / b", FORMULA_DATA["a"] / FORMULA_DATA["b"] + 1),
    ],
)
def test_formula_evaluates_as_arithmetic(text, expected):
    (term,) = parse_formula(text)
    assert term.evaluate(FORMULA_DATA).tolist() == pytest.approx(list(expected))


FORMULA_TOKENS = [
    *"ab2()*^-+/:,[]`'<",
    "ln(",
    "rcs(",
    "max(",
    " ",
    "1.5",
    "__import__('os')",
    "{",
    ".",
]


@settings(max_examples=400, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(FORMULA_TOKENS), max_size=9).map("".join))
def test_arbitrary_text_parses_or_raises_input_error(text):
    try:
        terms = parse_formula(text)
    except pr.InputError as error:
        terms = () if "Cannot read the term" in str(error) else None
    assert all(term.columns for term in terms)


def test_add_parses_formulas_unless_a_column_has_that_name():
    cohort = HEART[:5000].assign(**{"pgs*age": HEART["hdl"], "smoking": HEART.index[:5000] % 3})
    cohort["smoking"] = cohort["smoking"].map(dict(enumerate("abc")))
    estimator = pr.LogisticRecalibration(BY_SEX, shrink=False)
    fitted = sm.Logit.from_formula(
        "event ~ eta + pgs + pgs:C(smoking) + I(pgs * np.log(age)) + hdl",
        cohort.assign(eta=BY_SEX.lp.evaluate(cohort)),
    ).fit(disp=0)
    for product in "pgs * smoking", pr.terms.product("pgs", "smoking"):
        add = ["pgs", product, "pgs * ln(age)", "pgs*age"]
        result = replace(estimator, add=add).fit(cohort, "event")
        assert result.predict(cohort).tolist() == pytest.approx(fitted.predict().tolist())
    with pytest.raises(pr.InputError, match="each predictor on its own"):
        replace(estimator, add="pgs + age").fit(cohort, "event")


def test_a_product_with_a_category_takes_a_coefficient_for_each_level():
    coefs = {"sex": {"F": 0, "M": 1}, pr.terms.product("age", "sex"): {"F": 0.1, "M": 0.2}}
    assert pr.terms.linear(coefs).evaluate({"sex": [*"FM"], "age": [10, 10]}).tolist() == [1, 3]


def test_two_switches_on_one_column_print_distinct_symbols():
    combined = pr.terms.linear({pr.equations.framingham().lp: 0.5, BY_SEX.lp: 0.2})
    text = Binary(combined).equation()
    assert "= 0.5 * by1(sex) + 0.2 * by2(sex)" in text
    assert "by2(sex) if sex is F = -6 + 0.06 * age" in text


def test_a_product_with_a_category_gives_every_level_an_effect():
    product_only, combined = (
        pr.SurvivalRecalibration(PCE, add=add).fit(HEART[:5000], OUTCOME).params
        for add in ("sex * pgs", ["pgs", "sex * pgs"])
    )
    assert product_only.equals(combined)


def test_closed_test_retains_correct_equation_under_censoring():
    rng, cohort = np.random.default_rng(0), HEART[:4000]
    rate, is_source_retained = np.exp(PCE.lp.evaluate(cohort)) / 10, []
    for _ in range(12):
        onset, end = rng.exponential(1 / rate), rng.uniform(6, 16, len(cohort))
        cohort = cohort.assign(years=np.minimum(onset, end), event=onset <= end)
        test = pr.ClosedTest(pr.SurvivalRecalibration(PCE, solver="fast"))
        is_source_retained.append(
            fit_risk_model(test, [Cohort.from_data(cohort, OUTCOME, PCE.columns)]) == PCE
        )
    assert sum(is_source_retained) >= 10


def test_out_of_range_imputed_value_excludes_row_from_every_copy():
    cohort = HEART[:3000]
    copies = pr.Imputed(
        [cohort.assign(age=cohort["age"].mask(cohort.index == k, 35)) for k in (0, 1)]
    )
    with pytest.warns(pr.DataWarning, match="2 with age outside"):
        result = pr.SurvivalRecalibration(PCE).fit(copies, OUTCOME)
    expected = pr.SurvivalRecalibration(PCE).fit(cohort[2:], OUTCOME)
    assert result.params.tolist() == pytest.approx(expected.params.tolist())


def test_a_standardised_score_is_added_by_its_published_effect():
    cohort = HEART[:4000].assign(z=lambda d: d["pgs"] - d["pgs"].mean())
    extended_model = pr.add_score(PCE, {"z": 0.34}, cohort)
    assert extended_model.predict(cohort).mean() == pytest.approx(PCE.predict(cohort).mean())


@pytest.mark.parametrize("coefficient", [1.05, -1.0])
def test_extreme_risks_warn(coefficient):
    model = Survival.from_coefficients({"age": coefficient}, baseline_survival={10: 0.95})
    with pytest.warns(pr.DataWarning, match="logarithms of ratios"):
        model.predict({"age": [55]})


def test_coefficient_within_rounding_error_of_one_is_not_printed():
    model = pr.BinaryModel.from_coefficients({"x": np.nextafter(1, 2), "z": 1.001}, intercept=-2)
    assert " ".join(model.equation().split()) == "logit(risk) = -2 + x + 1.001 * z"
