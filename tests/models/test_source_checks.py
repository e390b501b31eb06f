"""Sources with wrong units or with ratios for coefficients are refused, and each remedy works."""

import numpy as np
import pandas as pd
import pytest

import prsrecal as pr
from prsrecal.models.formula import parse_formula
from tests.equations.test_equations import KFRE_EXAMPLE

PEOPLE = pr.datasets.simulated_heart_cohort(1000)
OUTCOME = pr.TimeToEvent("years", "event")
RATIOS = {"age": 1.07, "smoker": 1.9, "sbp": 1.015}


def test_kfre_requires_unit_outside_north_america():
    with pytest.raises(pr.InputError, match="needs the `unit`"):
        pr.equations.kfre("elsewhere")
    assert pr.equations.kfre("North America") == pr.equations.kfre("North America", unit="mg/g")


@pytest.mark.parametrize("unit", ["mg/g", "mg/mmol"])
def test_albumin_ratio_of_zero_is_taken_as_one_mg_per_g(unit):
    model = pr.equations.kfre("elsewhere", unit=unit)
    lp = -0.2201 * (5.728 - 7.036) - 0.2467 * 0.5642 - 0.5567 * (3 - 7.222) - 0.4510 * 5.137
    risks = model.predict(pd.concat([KFRE_EXAMPLE] * 40).assign(acr=0))
    assert risks.tolist() == pytest.approx([1 - 0.9365 ** np.exp(lp)] * 40)
    assert "A value of 0 for acr is taken as" in model.equation()
    with pytest.raises(pr.InputError, match="Set codes such as -9"):
        model.predict(KFRE_EXAMPLE.assign(acr=-9))


@pytest.mark.parametrize(
    ("column", "factor"), [("total_cholesterol", 0.4), ("hdl", 18 / 38.67), ("sbp", 0.65)]
)
def test_implausible_median_is_refused_unless_confirmed(column, factor, tmp_path):
    people = PEOPLE.assign(**{column: PEOPLE[column] * factor})
    pr.save(pr.equations.pce(), tmp_path / "checked.json")
    checked = pr.load(tmp_path / "checked.json")
    for use_model in checked.predict, lambda data: pr.assess(checked, data, OUTCOME):
        with pytest.raises(pr.InputError, match=f"median of '{column}'.*check_medians=False"):
            use_model(people)
    pr.save(pr.equations.pce(check_medians=False), tmp_path / "confirmed.json")
    risks = pr.load(tmp_path / "confirmed.json").predict(people[:100])
    assert risks[:10].tolist() == checked.predict(people[:10]).tolist()


def test_scenarios_for_one_person_are_not_tested_as_a_cohort():
    scenarios = PEOPLE.iloc[[0] * 30].assign(age=np.arange(40, 70), total_cholesterol=95)
    assert pr.equations.pce().predict(scenarios).notna().all()


def test_ratios_per_unit_are_refused_wherever_data_are_given():
    survival = pr.SurvivalModel.from_coefficients(RATIOS)
    binary = pr.BinaryModel.from_coefficients(RATIOS, -8)
    for use_ratios in (
        lambda: pr.SurvivalRecalibration(survival).fit(PEOPLE, OUTCOME),
        lambda: pr.assess(binary, PEOPLE, "event"),
        lambda: pr.BinaryModel.by("black", {0: binary, 1: binary}).predict(PEOPLE),
        lambda: pr.BinaryModel.from_prevalence(0.1, RATIOS, PEOPLE),
    ):
        with pytest.raises(pr.InputError, match=r"odds ratios.*1\.07 for 'age'"):
            use_ratios()


@pytest.mark.parametrize("transform", [np.log, lambda value: value / 10, np.round])
def test_logarithms_and_raw_score_weights_are_accepted(transform):
    coefs = {name: transform(ratio) for name, ratio in RATIOS.items()}
    model = pr.BinaryModel.from_prevalence(0.1, coefs, PEOPLE)
    assert model.predict(PEOPLE).mean() == pytest.approx(0.1)


def test_reference_level_with_ratio_of_one_is_refused():
    with pytest.raises(pr.InputError, match=r"grade\[I\] is exactly 1"):
        pr.SurvivalModel.from_coefficients({"z": 1.5, "grade": {"I": 1, "II": 1.8}})
    for effects in {"I": 1.000001, "II": 1.8}, {"I": 0, "II": 1}, {"I": 1, "II": 2}:
        lp = pr.SurvivalModel.from_coefficients({"grade": effects}).lp
        assert lp.evaluate({"grade": list(effects)}).tolist() == pytest.approx([*effects.values()])


@pytest.mark.parametrize(
    "formula",
    [
        *("a * -b^2", "a*-b**2", "a * - b^2", "a / -b^2 * a", "a - -b^2", "a + -b^2", "-b^2 * a"),
        *("a * b^-2", "a * b^ -2 * a", "a * -b^-2", "a * (-b)^2", "a / -b * a", "(a / 10)^2"),
        *("(a * b)^2", "(a^2)^3"),
    ],
)
def test_operator_precedence_matches_python(formula):
    expected = pd.eval(formula.replace("^", "**"), local_dict={"a": 2.0, "b": 3.0})
    (term,) = parse_formula(f"I({formula})")
    (reparsed_term,) = parse_formula(f"I({term})")
    for parsed_term in term, reparsed_term:
        assert parsed_term.evaluate({"a": [2], "b": [3]}).item() == pytest.approx(expected)


def test_nottingham_prognostic_index_is_accepted_as_points():
    points = {"I": 1, "II": 2, "III": 3}
    model = pr.BinaryModel.from_coefficients({"size": 0.2, "grade": points, "stage": points}, -5)
    risk = model.predict({"size": [5.0], "grade": ["III"], "stage": ["I"]})
    assert risk.item() == pytest.approx(0.5)
