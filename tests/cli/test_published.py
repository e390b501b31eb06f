"""Tables of coefficients give the risks that their formulas define."""

from math import exp, log
from pathlib import Path

import pandas as pd
import pytest

import prsrecal as pr
from tests.equations.test_equations import KFRE_EXAMPLE, PCE_EXAMPLES, SCORE2_EXAMPLES

PREDICT = "predict person.csv --model paper.csv --out r.csv"


@pytest.fixture
def predict_risk(run):
    Path("person.csv").write_text("id,age,sbp,smoking,ipi\na,60,140,current,2\n")

    def predict_from_table(table, flags=""):
        Path("paper.csv").write_text(table)
        run(f"{PREDICT} {flags}")
        return pd.read_csv("r.csv").risk.item()

    return predict_from_table


def test_every_term_type_matches_formula(predict_risk):
    table = """term,level,above,up_to,power,centre,coefficient,se
    (Intercept),,,,,,-3,0.2
    age - 50,,,,,,0.04,
    age,,,,2,,0.0001,
    age,,50,60,,,0.3,
    age,,60,,,,9,
    sbp,,,,0,4.8,0.5,
    (age - 10) * ipi,,,,,,-0.0001,
    smoking,never,,,,,0,
    smoking,current,,,,,0.7,
    """
    lp = -3 + 0.04 * 10 + 0.36 + 0.3 + 0.5 * (log(140) - 4.8) - 0.01 + 0.7
    assert predict_risk(table) == pytest.approx(1 / (1 + exp(-lp)))


def test_every_baseline_type_matches_formula(predict_risk, run):
    header, ratio = "Term;Time;Beta\nage;;0,01\n", exp(0.6)
    assert predict_risk(f"{header}baseline_survival;10;0,9\n") == pytest.approx(1 - 0.9**ratio)
    assert "at horizon 10 only" in run.get_error(f"{PREDICT} --horizon 5")
    table = f"{header}cumulative_hazard;4;0,3\ncumulative_hazard;2;0,1\n"
    assert predict_risk(table, "--horizon 3") == pytest.approx(1 - exp(-0.2 * ratio))
    table = f"{header}weibull_rate;;0,1\nweibull_shape;;0,5\n"
    assert predict_risk(table, "--horizon 4") == pytest.approx(1 - exp(-0.2 * ratio))


def test_survival_table_matches_library(predict_risk):
    table = pr.datasets.ipi_table().rename(columns={"years": "time"})
    expected = pr.SurvivalModel.from_survival_table(table, "ipi").predict({"ipi": [2]}, 5).item()
    assert predict_risk(table.to_csv(index=False), "--horizon 5") == pytest.approx(expected)


def test_table_without_baseline_loads_as_linear_predictor(run, gbsg):
    Path("paper.csv").write_text("term,coefficient\nnodes,0.1\nsize,0.02\n")
    output = run.json("fit gbsg.csv --model paper.csv --time years --event event")
    source = pr.SurvivalModel.from_coefficients({"nodes": 0.1, "size": 0.02})
    result = pr.SurvivalRecalibration(source).fit(gbsg, pr.TimeToEvent("years", "event"))
    assert output["params"] == pytest.approx(result.params.to_dict())
    assert "Give FILE" in run.get_error("build --model paper.csv --mean-risk 0.1 --out m.json")


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("term,coefficient,mean\nage,1,50", "'mean' would have no effect"),
        ("term,coefficient,beta\nage,1,2", "would have no effect"),
        ("term,effect\nage,1.1", "term and coefficient"),
        ("term,coefficient\nage,1\nage,2", "two rows"),
        ("term,coefficient\nage,\nsbp,1", "row 1 needs"),
        ("term,level,coefficient\nsmoking,current,1", "List every level"),
        ("term,time,coefficient\nage,5,1", "cannot take time"),
        ("term,coefficient\nbaseline_survival,0.9", "time"),
        ("term,time,coefficient\nbaseline_survival,5,90", "between 0 and 1"),
        ("term,time,coefficient\nintercept,,1\nbaseline_survival,5,0.9", "cannot be made"),
        ("term,coefficient\nweibull_rate,0.1", "cannot be made"),
        ("term,power,coefficient\nage * sbp,0,1", "of the product or of each factor"),
        ("term,centre,coefficient\nage,50,1\nage * sbp,,1", "may or may not apply"),
        ("term,power,coefficient\nage,0,1\nage * sbp,,1", "may or may not apply"),
        ("term,coefficient\nage * sbp,1\nsbp:age,2", "two rows"),
        ("term,coefficient\nage * smoking[current],1", "List every level"),
        ("term,coefficient\nsmoking[never],0\nsmoking[current],1\nage*smoking,1", "which level"),
        ('term,coefficient\n"rcs(age, 40, 50, 60)",1', "several coefficients"),
        ("term,coefficient\nln(age) * open('x'),1", "is unknown"),
        ("term,coefficient,male\nage,1,2", "term and coefficient"),
        ("term,F,M\nage,1,#DIV/0!", "row 1 needs"),
        ("term,F,female\nage,1,2", "same group"),
        ("term,sex=F,black=1\nage,1,2", "same columns"),
        ("term,coefficient\nage,1\nscale1,1", "both scale1 and scale2"),
    ],
)
def test_ambiguous_table_is_rejected(run, table, message):
    Path("paper.csv").write_text(table)
    assert message in run.get_error(PREDICT)


PCE = """term,time,sex=F & black=0,sex=F & black=1,sex=M & black=0,sex=M & black=1
ln(age),,-29.799,17.114,12.344,2.469
ln(age)^2,,4.884,0,0,0
ln(total_cholesterol),,13.540,0.940,11.853,0.302
ln(age) * ln(total_cholesterol),,-3.114,0,-2.664,0
ln(hdl),,-13.578,-18.920,-7.990,-0.307
ln(age) * ln(hdl),,3.149,4.475,1.769,0
ln(sbp) * treated[1],,2.019,29.291,1.797,1.916
ln(age) * ln(sbp) * treated[1],,0,-6.432,0,0
ln(sbp) * treated[0],,1.957,27.820,1.764,1.809
ln(age) * ln(sbp) * treated[0],,0,-6.087,0,0
smoker,,7.574,0.691,7.837,0.549
ln(age) * smoker,,-1.665,0,-1.795,0
diabetes,,0.661,0.874,0.658,0.645
mean,,-29.18,86.61,61.18,19.54
baseline_survival,10,0.9665,0.9533,0.9144,0.8954
"""
FRAMINGHAM = """term,level,time,Men,Women
ln(age),,,3.06117,2.32888
ln(total_cholesterol),,,1.12370,1.20904
ln(hdl),,,-0.93263,-0.70833
treated,0,,0,0
treated,1,,0,0
ln(sbp):treated,0,,1.93303,2.76157
ln(sbp):treated,1,,1.99881,2.82263
smoker,,,0.65451,0.52873
diabetes,,,0.57367,0.69154
mean,,,23.9802,26.1931
baseline_survival,,10,0.88936,0.95012
"""
SCORE2 = """term,time,male,female
(age - 60) / 5,,0.3742,0.4648
smoker,,0.6012,0.7744
(sbp - 120) / 20,,0.2777,0.3131
total_cholesterol - 6,,0.1458,0.1002
(hdl - 1.3) / 0.5,,-0.2698,-0.2606
diabetes,,0.6457,0.8096
(age - 60) / 5 * smoker,,-0.0755,-0.1088
(age - 60) / 5 * (sbp - 120) / 20,,-0.0255,-0.0277
(age - 60) / 5 * (total_cholesterol - 6),,-0.0281,-0.0226
(age - 60) / 5 * (hdl - 1.3) / 0.5,,0.0426,0.0613
(age - 60) / 5 * diabetes,,-0.0983,-0.1272
baseline_survival,10,0.9605,0.9776
scale1,,-0.5699,-0.7380
scale2,,0.7476,0.7019
subdistribution,,1,1
"""
KFRE = """term,centre,time,coefficient
age / 10,7.036,,-0.2201
sex[female],,,0
sex[male],0.5642,,0.2467
egfr / 5,7.222,,-0.5567
ln(acr),5.137,,0.4510
baseline_survival,,2,0.9832
baseline_survival,,5,0.9365
"""


@pytest.mark.parametrize(
    ("table", "name", "example", "horizon"),
    [
        (PCE, "pce", PCE_EXAMPLES, 10),
        (FRAMINGHAM, "framingham", PCE_EXAMPLES, 10),
        (SCORE2, "score2:low", SCORE2_EXAMPLES, 10),
        (KFRE, "kfre:elsewhere,unit=mg/g", KFRE_EXAMPLE, 2),
    ],
    ids=["pce", "framingham", "score2", "kfre"],
)
def test_coefficient_table_equals_built_in_equation(run, table, name, example, horizon):
    changed = example.assign(
        age=66, treated=1, smoker=1, diabetes=1, sex=example["sex"].str.upper()
    )
    pd.concat([example, changed]).to_csv("people.csv", index=False)
    Path("paper.csv").write_text(table)
    run(f"predict people.csv --model paper.csv --horizon {horizon} --out typed.csv")
    run(f"predict people.csv --model {name} --horizon {horizon} --out ready.csv")
    typed, built_in = (pd.read_csv(f"{file}.csv")["risk"] for file in ("typed", "ready"))
    assert typed.tolist() == pytest.approx(built_in.tolist(), rel=1e-9)
    assert pr.load("paper.csv").subdistribution == (name == "score2:low")


def test_spline_terms_and_literal_column_names_are_parsed(tmp_path):
    rows = "term;coefficient\nldl-c * age at entry;0.5\nx;2\nrcs1(x, 0, 1, 9);-1\n`a*b`;3"
    (tmp_path / "t.csv").write_text(rows)
    person = {"ldl-c": [2], "age at entry": [50], "x": [9], "a*b": [1]}
    spline_basis = (9**3 - 8**3 * 9 / 8) / 81
    assert pr.load(tmp_path / "t.csv").lp.evaluate(person).item() == pytest.approx(
        71 - spline_basis
    )


def test_equation_with_settings_and_added_terms_matches_library(run):
    people = pr.datasets.simulated_heart_cohort(4000)
    people.assign(sex=1 * people["sex"].eq("male")).rename(columns={"age": "age0"}).to_csv(
        "heart.csv", index=False
    )
    add = "pgs,pgs*ln(age0),rcs1(sbp, 110, 130, 160),pgs*sex[1]"
    command = (
        f"fit heart.csv --time years --event event --add '{add}' --folds 3 --seed 1 --model pce"
    )
    output = run.json(f"{command}:age=age0,female=0,male=1")
    pgs, terms = "pgs", pr.terms
    added = [
        pgs,
        terms.product(pgs, terms.log("age")),
        terms.spline("sbp", [110, 130, 160])[1],
        terms.product(pgs, "sex"),
    ]
    estimator = pr.SurvivalRecalibration(pr.equations.pce(), add=added)
    expected = estimator.fit(people, pr.TimeToEvent("years", "event")).params
    assert list(output["params"].values()) == pytest.approx(expected.tolist())
    assert "female=0, male=1" in run.get_error(f"{command}:age=age0")
    assert "has no 'ages'" in run.get_error(f"{command}:ages=age0")
    assert "needs a region" in run.get_error("predict heart.csv --model score2 --out r.csv")


@pytest.mark.parametrize("header", ["odds_ratio", "OR", "Hazard ratio"])
def test_ratio_column_is_converted_to_logarithms(predict_risk, header):
    rows = "intercept,-6,\nage,,1.05\nsbp,0.004,1.00\nsmoking[never],,1\nsmoking[current],,1.9"
    odds = exp(-6 + 0.004 * 140) * 1.05**60 * 1.9
    assert predict_risk(f"term,coefficient,{header}\n{rows}") == pytest.approx(odds / (1 + odds))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("term,coefficient\nsmoking[never],1\nsmoking[current],1.9", "named hazard_ratio"),
        ("term,odds_ratio\nintercept,0.01\nage,1.05", "'intercept' is not a ratio"),
        ("term,odds_ratio\nage,-0.2", "A ratio is positive"),
        ("term,coefficient,hr\nage,0.05,1.65", "logarithm of its ratio"),
    ],
)
def test_ambiguous_ratios_are_rejected(run, predict_risk, table, message):
    Path("paper.csv").write_text(table)
    assert message in run.get_error(PREDICT)


def test_equation_remedies_work_on_command_line(run):
    Path("patient.csv").write_text("age,sex,egfr,acr\n65,M,25,30\n")
    command = "predict patient.csv --out r.csv --model kfre:elsewhere"
    assert "kfre:elsewhere,unit=mg/mmol" in run.get_error(command)
    run(f"{command},unit=mg/mmol")
    assert pd.read_csv("r.csv")["risk"].item() == pytest.approx(0.29, abs=0.005)
    people = pr.datasets.simulated_heart_cohort(200)
    people.assign(hdl=people["hdl"] / 2.5).to_csv("heart.csv", index=False)
    command = "predict heart.csv --out risks.csv --model pce"
    assert "check_medians=False" in run.get_error(command)
    run(f"{command}:check_medians=False")
