"""The reader uses what a file declares: value labels, missing values, classes and time zones."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from numpy.testing import assert_array_equal

import prsrecal as pr
from prsrecal.files import join_chunks, read_chunks
from tests.cli.conftest import CommandRunner

R_FILE = Path(__file__).with_name("awkward") / "attributes.rds"
ROW_COUNT = 600
RNG = np.random.default_rng(1)
COHORT = pd.DataFrame({"id": np.arange(ROW_COUNT), "pgs": RNG.normal(size=ROW_COUNT)})
IS_CASE = RNG.random(ROW_COUNT) < 1 / (1 + np.exp(1.5 - COHORT["pgs"].to_numpy()))
LOGISTIC = pr.LogisticRecalibration(pr.BinaryModel.from_score("pgs"))


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return CommandRunner()


def write_labelled(name, codes, labels, **columns):
    """Write `COHORT` and `columns` to the file `name`, with `codes` as the labelled column `x`."""
    write_file = pyreadstat.write_dta if name.endswith(".dta") else pyreadstat.write_sav
    write_file(COHORT.assign(x=codes, **columns), name, variable_value_labels={"x": labels})
    return name


def compute_mean_risk(table, outcome):
    """Return the mean fitted risk, which for a logistic fit is the proportion of cases."""
    return LOGISTIC.fit(table, outcome).predict(table).mean()


def test_a_missing_value_keeps_the_labels_of_a_stata_byte_column(run):
    status = pd.Categorical(np.where(IS_CASE, "case", "control"))
    status[0] = None
    COHORT.assign(x=status).to_stata("a.dta", write_index=False)
    assert compute_mean_risk(pr.read_table("a.dta")[1:], "x") == pytest.approx(IS_CASE[1:].mean())


@pytest.mark.parametrize("name", ["a.dta", "a.sav"])
@pytest.mark.parametrize(("yes_code", "no_code"), [(0, 1), (1, 0), (1, 2), (2, 1)])
def test_yes_is_the_event_whatever_its_code(run, name, yes_code, no_code):
    write_labelled(name, np.where(IS_CASE, yes_code, no_code), {yes_code: "Yes", no_code: "No"})
    table = pr.read_table(name)
    for case in (None, "Yes", yes_code):
        assert compute_mean_risk(table, pr.Binary("x", case=case)) == pytest.approx(IS_CASE.mean())
    assert_array_equal(pr.read_table(name, numeric="x")["x"], IS_CASE)
    model = pr.BinaryModel.from_coefficients({"x": 1}, intercept=0)
    assert_array_equal(model.predict(table) > 0.5, IS_CASE)


def test_codes_survive_joins_chunks_row_selection_and_pickling(run):
    write_labelled("a.sav", np.where(IS_CASE, 5, 7), {5: "Ill", 7: "Well"})
    COHORT[["id"]][::-1].to_csv("b.csv", index=False)
    table = pr.read_table("a.sav")
    for variant in (
        pr.join_tables(["b.csv", "a.sav"]).table,
        pd.concat(join_chunks(["b.csv", "a.sav"], ["pgs", "x"])),
        pd.concat(read_chunks("a.sav")),
        pd.concat([table[table["pgs"] > 0], table.query("pgs <= 0")]),
        pickle.loads(pickle.dumps(table)),
    ):
        assert compute_mean_risk(variant, pr.Binary("x", case=5)) == pytest.approx(IS_CASE.mean())
    command = "fit b.csv a.sav --score pgs --outcome x"
    assert "--case" in run.get_error(command)
    for case in ("5", "ill"):
        assert run.json(f"{command} --case {case}")["events"] == IS_CASE.sum()


def test_a_value_that_is_both_a_code_and_another_label_is_refused(run):
    write_labelled("a.dta", 1 + IS_CASE, {1: "0", 2: "1"})
    with pytest.raises(pr.InputError, match="codes='x'"):
        LOGISTIC.fit(pr.read_table("a.dta"), pr.Binary("x", case=1))
    risk = compute_mean_risk(pr.read_table("a.dta", codes="x"), pr.Binary("x", case=2))
    assert risk == pytest.approx(IS_CASE.mean())


@pytest.mark.parametrize(
    "labels", [{0: "Event-free", 1: "Stroke", 2: "Death"}, {2: "Alive", 1: "Stroke", 0: "Death"}]
)
def test_cause_takes_a_code_or_a_label(run, labels):
    status = np.where(IS_CASE, 1, 2 * (COHORT["id"] % 5 == 0))
    time = 1.0 + COHORT["id"] % 17
    table = pr.read_table(write_labelled("a.dta", np.array(list(labels))[status], labels, t=time))
    estimator = pr.SurvivalRecalibration(pr.SurvivalModel.from_coefficients({"pgs": 1}))
    plain = COHORT.assign(x=status, t=time)
    expected = estimator.fit(plain, pr.TimeToEvent("t", "x", cause=1)).predict(plain, 10)
    for cause in (1, "Stroke"):
        result = estimator.fit(table, pr.TimeToEvent("t", "x", cause=cause))
        assert_array_equal(result.predict(plain, 10), expected)


@pytest.mark.parametrize("labels", [{}, {0: "No", 1: "Yes"}, {0: "Never", 1: "Daily"}])
def test_a_labelled_code_is_a_number_only_on_request(run, labels):
    codes = np.where(COHORT["id"] < 30, 99, COHORT["id"] % 2)
    write_labelled("a.dta", codes, labels | {99: "Don't know"})
    pr.save(pr.BinaryModel.from_coefficients({"x": 0.01}, intercept=0), "m.json")
    with pytest.raises(pr.InputError, match=r"know\" in 30 rows.*missing=\{'x': '99'\}.*codes='x'"):
        pr.read_table("a.dta", numeric="x")
    command = "predict a.dta --model m.json --out r.csv"
    assert "--missing x=99" in run.get_error(command)
    assert "--codes x" in run.get_error(command)
    expected = 1 / (1 + np.exp(-0.01 * codes))
    run(f"{command} --codes x")
    assert pd.read_csv("r.csv")["risk"].tolist() == pytest.approx(expected)
    run(f"{command} --missing x=99" + " --codes x" * ("Never" in labels.values()))
    assert pd.read_csv("r.csv")["risk"].dropna().tolist() == pytest.approx(expected[30:])


def test_a_label_among_numbers_is_refused_as_a_predictor(run):
    drinks = np.where(COHORT["id"] < 30, 99, COHORT["id"] % 40)
    write_labelled("a.sav", drinks, {99: "Don't know"}, y=1 * IS_CASE)
    with pytest.warns(pr.errors.DataWarning, match="label for the code 99"):
        table = pr.read_table("a.sav")
    with pytest.raises(pr.InputError, match="label for the code 99"):
        pr.LogisticRecalibration(pr.BinaryModel.from_score("pgs"), add="x").fit(table, "y")
    assert "--missing" in run.get_error("fit a.sav --score pgs --outcome y --add x")
    table = pr.read_table("a.sav", missing={"x": "99"})
    assert_array_equal(table["x"], np.where(drinks == 99, np.nan, drinks))


def test_codes_that_share_a_label_stay_distinct(run):
    write_labelled("a.sav", COHORT["id"] % 3, {0: "Other", 1: "Other", 2: "N/A"})
    assert pr.read_table("a.sav")["x"][:3].dropna().tolist() == ["Other (0)", "Other (1)"]


@pytest.mark.parametrize(
    ("display_format", "value"),
    [
        *((text, 21978) for text in ("%td", "%tdDD/NN/CCYY", "%-tdMon_dd,_CCYY", "%dD_m_Y")),
        ("%tcDDmonCCYY_HH:MM", 21978 * 86_400_000),
    ],
)
def test_every_stata_date_format_is_a_date(run, display_format, value):
    table = pd.DataFrame({"seen": [value, np.nan]})
    pyreadstat.write_dta(table, "a.dta", variable_format={"seen": display_format})
    assert pr.read_table("a.dta")["seen"].fillna("").tolist() == ["2020-03-04", ""]


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        ("smoker", ["yes", "no", None]),
        ("drinks", [4, None, 0]),
        ("disease", ["Yes", "No", "No"]),
        ("count", [61, -58, None]),
        ("pgs", [-1, 0, 1]),
        ("onset", ["2010-06-01", None, "2037-07-07"]),
        ("first", ["1969-12-31", None, "1970-01-01"]),
    ],
)
def test_r_attributes_determine_the_values(column, expected):
    values = pr.read_table(R_FILE, [column])[column]
    assert [None if pd.isna(value) else value for value in values] == expected


def test_an_unreadable_column_is_an_error_only_if_it_is_requested(run):
    COHORT.assign(visits=[[1]] * ROW_COUNT, y=1 * IS_CASE).to_parquet("a.parquet")
    for path in (R_FILE, "a.parquet"):
        with pytest.warns(pr.errors.DataWarning, match="so it is not read"):
            assert "pgs" in pr.read_table(path)
        with pytest.raises(pr.InputError, match="'visits' holds lists"):
            pr.read_table(path, ["visits"])
    with pytest.raises(pr.InputError, match="matrix of several columns"):
        pr.read_table(R_FILE, ["components"])
    run("screen a.parquet --outcome y --scores '*' --out s.csv")


def test_a_zoned_parquet_timestamp_keeps_its_local_day(run):
    pd.DataFrame({"onset": [pd.Timestamp("2010-06-01", tz="Asia/Tokyo")]}).to_parquet("a.parquet")
    assert pr.read_table("a.parquet")["onset"].tolist() == ["2010-06-01"]


@pytest.mark.parametrize("name", ["a.cov", "a.psam", "a.sscore"])
def test_only_upper_case_none_is_missing_in_plink_files(run, name):
    rows = "".join(f"{text}\t{text}\t388\t0.1\n" for text in ("none", "None", "NONE"))
    Path(name).write_text(f"#IID\talcohol\tALLELE_CT\tSCORE1_AVG\n{rows}")
    table = pr.read_table(name)
    assert (table["alcohol"].isna().tolist(), table["IID"][2]) == ([False, False, True], "NONE")


def test_screen_ranks_only_columns_that_are_named_as_scores(run):
    table = COHORT.assign(y=1 * IS_CASE, bmi=COHORT["id"] % 9, Mahalanobis_P_EUR=COHORT["id"] / 999)
    table.to_csv("a.csv", index=False)
    run("screen a.csv --outcome y --out s.csv")
    assert pd.read_csv("s.csv")["score"].tolist() == ["pgs"]
    table.rename(columns={"pgs": "ldpred"}).to_csv("a.csv", index=False)
    assert "--scores" in run.get_error("screen a.csv --outcome y --out s.csv")
    run("screen a.csv --outcome y --scores ldpred --out s.csv")
