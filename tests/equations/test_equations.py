"""The published equations reproduce the worked examples of their public implementations."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import prsrecal as pr
from prsrecal import equations

NO_RISK_FACTORS = {"treated": 0, "smoker": 0, "diabetes": 0}
PCE_EXAMPLES = pd.DataFrame({"sex": [*"FFMM"], "black": [0, 1, 0, 1]}).assign(
    age=55, total_cholesterol=213, hdl=50, sbp=120, **NO_RISK_FACTORS
)
SCORE2_EXAMPLES = pd.DataFrame({"sex": ["male", "female"]}).assign(
    age=50, total_cholesterol=6.3, hdl=1.4, sbp=140, smoker=1, diabetes=0
)
KFRE_EXAMPLE = pd.DataFrame({"age": [57.28], "sex": ["F"], "egfr": [15], "acr": [1762.00184]})


def predict_percent(model, people, digits, **options):
    return (100 * model.predict(people, **options)).round(digits).to_numpy().ravel().tolist()


def test_pce_matches_worked_examples():
    assert predict_percent(equations.pce(), PCE_EXAMPLES, 2) == [2.05, 3.03, 5.38, 6.07]


@pytest.mark.parametrize(
    ("region", "risks"),
    [
        ("low", [6.3, 4.3]),
        ("Moderate", [8.1, 5.2]),
        ("high", [8.8, 7.1]),
        ("very_high", [15.1, 14.1]),
    ],
)
def test_score2_matches_worked_examples_in_each_region(region, risks):
    assert predict_percent(equations.score2(region), SCORE2_EXAMPLES, 1) == risks


def test_score2_op_begins_at_70():
    older = SCORE2_EXAMPLES.assign(age=75, total_cholesterol=5.5, hdl=1.3)
    assert predict_percent(equations.score2("low"), older, 1) == [18.6, 15.2]
    man = {"total_cholesterol": 6, "hdl": 1.4, "sbp": 150, "smoker": 0, "age": 70, "sex": "M"}
    hazard = -np.log(0.7576) * np.exp(-3 * 0.0634 - 0.0929)
    actual = equations.score2("low", diabetes=None).predict(pd.DataFrame([man])).item()
    assert actual == pytest.approx(1 - np.exp(-np.exp(-0.34) * hazard**1.19))


def test_framingham_matches_worked_example():
    assert predict_percent(equations.framingham(), PCE_EXAMPLES[2:3].assign(sbp=140), 2) == [13.53]


def test_kfre_predicts_at_two_and_five_years_only():
    model = equations.kfre("elsewhere", unit="mg/g")
    assert predict_percent(model, KFRE_EXAMPLE, 2, horizon=[2, 5]) == [44.66, 89.89]
    assert predict_percent(
        equations.kfre("elsewhere", unit="mg/g", horizon=2), KFRE_EXAMPLE, 2
    ) == [44.66]
    at_centres = KFRE_EXAMPLE.assign(age=70.36, egfr=36.11, acr=np.exp(5.137))
    expected = 1 - 0.975 ** np.exp(-0.5642 * 0.2467)
    assert equations.kfre("north america").predict(at_centres, 2).item() == pytest.approx(expected)
    with pytest.raises(pr.InputError, match="horizon 2 or 5 only"):
        model.predict(KFRE_EXAMPLE, 3)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.floats(40, 74), st.floats(130, 320), st.floats(20, 100), st.booleans())
def test_risks_are_invariant_to_units_column_names_and_codes(age, total, hdl, smoker):
    people = PCE_EXAMPLES.assign(age=age, total_cholesterol=total, hdl=hdl, smoker=int(smoker))
    recoded = people.assign(
        tc=total / 38.67,
        hdl=hdl / 38.67,
        sex=[2, 2, 1, 1],
        smoker="Yes" if smoker else "no",
        black=people["black"] == 1,
    ).drop(columns="total_cholesterol")
    options = {"total_cholesterol": "tc", "unit": "mmol/l", "female": 2, "male": 1}
    for build_model in equations.pce, equations.framingham:
        assert build_model(**options).predict(recoded).tolist() == pytest.approx(
            build_model().predict(people)
        )
    expected = equations.score2("low", unit="mg/dL").predict(people)
    assert equations.score2("low", **options).predict(recoded).tolist() == pytest.approx(expected)


def test_kfre_converts_acr_from_mg_per_mmol():
    model = equations.kfre("elsewhere", unit="mg/mmol")
    assert predict_percent(model, KFRE_EXAMPLE.assign(acr=1762.00184 / 8.84), 2) == [89.89]


@pytest.mark.parametrize(
    ("model", "people", "message"),
    [
        (equations.pce(), PCE_EXAMPLES.assign(total_cholesterol=5.5), "in mg/dL"),
        (equations.framingham(), PCE_EXAMPLES.assign(hdl=1.3), "in mg/dL"),
        (equations.score2("low"), SCORE2_EXAMPLES.assign(total_cholesterol=213), "in mmol/L"),
        (equations.score2("low"), SCORE2_EXAMPLES.assign(sbp=18.7), "in mmHg"),
        (equations.kfre("elsewhere", unit="mg/g"), KFRE_EXAMPLE.assign(egfr=0.25), "mL/min"),
        (equations.pce(), PCE_EXAMPLES.assign(sex=[0, 0, 1, 1]), "female=0, male=1"),
        (equations.pce(), PCE_EXAMPLES.assign(smoker=[0, 1, 2, 0]), "'smoker' holds '2'"),
    ],
)
def test_wrong_units_and_codes_raise_input_error(model, people, message):
    with pytest.raises(pr.InputError, match=message):
        model.predict(people)
    with pytest.raises(pr.InputError, match=message):
        pr.assess(model, people.assign(y=1, t=10), pr.TimeToEvent("t", "y"))


@pytest.mark.parametrize(
    ("model", "people", "ages"),
    [
        (equations.pce(), PCE_EXAMPLES, [39.9, 40, 79.9, 80]),
        (equations.framingham(), PCE_EXAMPLES, [29, 30, 74.5, 75]),
        (equations.score2("low"), pd.concat([SCORE2_EXAMPLES] * 2), [39, 40, 89, 90]),
        (
            equations.kfre("elsewhere", unit="mg/g"),
            pd.concat([KFRE_EXAMPLE] * 4),
            [17, 18, 99, 1950],
        ),
    ],
)
def test_ineligible_ages_get_nan_and_a_warning(model, people, ages, tmp_path):
    pr.save(model, tmp_path / "m.json")
    assert pr.load(tmp_path / "m.json") == model
    with pytest.warns(pr.DataWarning, match="No risk for 2 rows with age outside"):
        assert model.predict(people.assign(age=ages)).isna().tolist() == [True, False, False, True]
    assert "Source: " in model.equation()
