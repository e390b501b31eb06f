"""The reader accepts other tools' files unmodified. The people in ``awkward/`` are simulated."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import rdata

import prsrecal as pr
from tests.cli.conftest import CommandRunner

EXAMPLE_DIRECTORY = Path(__file__).with_name("awkward")
CAD = pd.read_csv(EXAMPLE_DIRECTORY / "pheno01.csv")["cad"]


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(EXAMPLE_DIRECTORY, tmp_path / "work"))
    return CommandRunner()


def read_example(name, **options):
    return pr.read_table(EXAMPLE_DIRECTORY / name, **options)


@pytest.mark.parametrize(
    ("name", "column", "count"),
    [("plink19.cov", "age", 20), ("none.psam", "pop", 40), ("unknown_sex.fam", "SEX", 26)],
)
def test_plink_missing_codes_become_nan(name, column, count):
    for options in ({}, {"text": [column]}):
        assert read_example(name, **options)[column].isna().sum() == count


def test_phenotypes_coded_1_and_2_are_recoded_only_in_plink_files(run):
    assert read_example("cad12.pheno")["cad"].tolist() == CAD.tolist()
    assert read_example("phenos.sscore")["cad"][:3].tolist() == [0, 1, 0]
    assert read_example("phenos.sscore")["bmi"][0] == 28.0968
    assert read_example("headerless.pheno").to_dict("list")["PHENO1"] == [0, 1, 0, 1, 0]
    shutil.copy("cad12.pheno", "plain.txt")
    command_line = "fit scores.tsv {} --score prs --outcome cad"
    assert "--case 2" in run.get_error(command_line.format("plain.txt"))
    assert run.json(command_line.format("plain.txt --case 2"))["events"] == CAD.sum()


def test_a_pheno_file_of_0_and_1_is_not_recoded(tmp_path):
    (tmp_path / "a.pheno").write_text("FID IID cad status\na a 0 0\nb b 1 1\nc c NA 2\n")
    table = pr.read_table(tmp_path / "a.pheno")
    assert (table["cad"][:2].tolist(), table["status"].tolist()) == ([0, 1], [0, 1, 2])


@pytest.mark.parametrize("name", ["s", "research_id", "participant.eid", "FINNGENID"])
def test_hail_and_biobank_id_names_are_recognised(run, name):
    Path("t.tsv").write_text(name + Path("hail.tsv").read_text()[1:])
    run("fit t.tsv --score prs --outcome cad --out m.json")
    run("predict t.tsv --model m.json --out r.csv")
    assert pd.read_csv("r.csv").columns.tolist() == [name, "risk"]
    run("screen t.tsv --outcome cad --out s.csv")
    assert pd.read_csv("s.csv")["score"].tolist() == ["prs"]
    assert run.json("fit t.tsv plink19.cov --score prs --outcome cad")["n"] == 400


def test_a_score_named_s_is_not_an_id_and_predict_warns_without_ids(run):
    pd.read_csv("hail.tsv", sep="\t")[["prs", "cad"]].to_csv(
        "t.csv", header=["s", "y"], index=False
    )
    run("fit t.csv --score s --outcome y --out m.json")
    assert "no ID column" in run("predict t.csv --model m.json --out r.csv").stderr


def test_all_of_us_pca_features_expand_to_columns(run):
    pc_lists = pd.read_csv("ancestry_preds.tsv", sep="\t")["pca_features"].str.strip("[]")
    expected = pc_lists.str.split(",", expand=True).astype(float)
    assert np.array_equal(read_example("ancestry_preds.tsv").filter(regex="^PC"), expected)
    run("fit hail.tsv ancestry_preds.tsv --score prs --outcome cad --pcs 4 --out m.json")
    assert pr.load("m.json").columns == ("prs", "PC1", "PC2", "PC3", "PC4")


def test_pygscatalog_long_layout_is_pivoted(run):
    run("screen pgsc_calc_v3.txt.gz pheno01.csv --outcome cad --out s.csv")
    assert pd.read_csv("s.csv")["n"].tolist() == [400, 400]
    score = read_example("pgsc_calc_v3.txt.gz", columns=["PGS000018"])["PGS000018"]
    assert score.tolist() == pytest.approx(read_example("scores.tsv")["prs"].tolist(), abs=1e-6)


def test_a_row_with_a_placeholder_date_is_excluded(run):
    command_line = "ukb_2037.csv --score prs --start-date p53_i0 --end-date end --event event"
    assert run.json(f"fit {command_line} --out m.json")["n"] == 399
    assert "follow-up ends" in run.get_error(
        "predict ukb_2037.csv --model m.json --horizon 28 --out r.csv"
    )


@pytest.mark.parametrize("separator", [" ", "\t"])
def test_backslash_escaped_quotes_from_r_are_parsed(tmp_path, separator):
    text = (EXAMPLE_DIRECTORY / "r_write_table.txt").read_text().replace(" ", separator)
    for value in ("St John", 'a \\"b\\" c', "x y"):
        text = text.replace(value.replace(" ", separator), value)
    (tmp_path / "t.txt").write_text(text)
    assert pr.read_table(tmp_path / "t.txt")["site"].tolist() == ["St John's", 'a "b" c', "x y"]


def test_rate_table_age_bands_and_unit_are_parsed(run):
    run("build scores.tsv --score prs --ratio-per-sd 1 --rates age_bands.csv --out m.json")
    hazard = np.dot([12.5, 120.1, 189.4, 224.0, 390.2, 335.7], [40, 5, 5, 5, 30, 5]) / 1e5
    for model in (
        pr.load("m.json"),
        pr.SurvivalModel.from_incidence(read_example("age_bands.csv"), {}),
    ):
        assert model.predict({"prs": [0]}, until=90).item() == pytest.approx(-np.expm1(-hazard))


def test_a_header_longer_than_its_rows_is_an_error(tmp_path):
    for separator in ",\t; ":
        (tmp_path / "t.txt").write_text(
            "IID age bmi y\na 50 1\nb 61 0\nc 44 0\n".replace(" ", separator)
        )
        with pytest.raises(pr.InputError, match="3 fields but the header has 4"):
            pr.read_table(tmp_path / "t.txt")


def test_screen_gives_empty_and_constant_columns_a_reason(run):
    read_example("hail.tsv").assign(empty=np.nan, zero=0, one=1).to_csv("t.csv", index=False)
    assert "No fit in 3 rows" in run("screen t.csv --outcome cad --scores '*' --out s.csv").stderr
    assert set(pd.read_csv("s.csv").dropna(subset="error")["score"]) == {"empty", "zero", "one"}


def test_a_pgsc_calc_reference_panel_joins_a_plain_file(run):
    scores, pcs = read_example("scores.tsv"), read_example("ancestry_preds.tsv", columns=["PC1"])
    pcs.to_csv("pcs.csv", index=False)
    samplesets = np.where(scores.index < 150, "reference", "mine")
    scores.assign(sampleset=samplesets).to_csv("pgs.txt", sep="\t", index=False)
    command_line = "fit pgs.txt pcs.csv pheno01.csv --score prs --outcome cad --pcs 1 --out m.json"
    run(f"{command_line} --reference pgs.txt --reference pcs.csv")
    assert pr.load("m.json").lp.terms == (
        pr.adjust_ancestry("prs", ["PC1"], scores.join(pcs)[:150]),
    )


def test_missing_codes_match_in_any_case_and_number_format(run):
    cells = ["-3", "-3.0", " −3", "prefer not to answer", "-30", "24.5"]
    pd.DataFrame({"eid": [-3, *range(5)], "bmi": cells, "z": -3}).to_csv("t.csv", index=False)
    table = pr.read_table("t.csv", missing=[-3, "Prefer not to answer"])
    assert table["bmi"].dropna().tolist() == [-30, 24.5]
    assert (table["eid"][0], table["z"].count()) == ("-3", 0)
    assert pr.read_table("t.csv", ["z"], missing={"BMI": -3})["z"].count() == 6
    command_line = "fit scores.tsv pheno01.csv plink19.cov --score prs --outcome cad --add age"
    ages = read_example("plink19.cov")["age"]
    assert (
        run.json(f"{command_line} --missing age=64,43")["n"]
        == ages.count() - ages.isin([64, 43]).sum()
    )


PEOPLE = pd.DataFrame(
    {
        "eid": [1001.0, 1002.0, 1003.0],
        "prs": [0.25, np.nan, -1.5],
        "site": ["Leeds", "York", "Leeds"],
        "smoking": [1.0, 2.0, -3.0],
        "cad": [0.0, 1.0, 0.0],
    }
)
LABELS = {"smoking": {1: "never", 2: "current", -3: "Refused"}, "cad": {0: "No", 1: "Yes"}}
WRITERS = {
    "t.dta": lambda path: pyreadstat.write_dta(PEOPLE, str(path), variable_value_labels=LABELS),
    "t.sav": lambda path: pyreadstat.write_sav(PEOPLE, str(path), variable_value_labels=LABELS),
    "t.xpt": lambda path: pyreadstat.write_xport(PEOPLE, str(path)),
    "t.rds": lambda path: rdata.write_rds(path, PEOPLE.astype({"site": "category"})),
    "t.RData": lambda path: rdata.write_rda(path, {"people": PEOPLE.astype({"site": "category"})}),
    "parquet_directory": lambda path: PEOPLE.assign(part=[1, 1, 2]).to_parquet(
        path, partition_cols=["part"]
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_statistical_package_files_round_trip(tmp_path, name):
    WRITERS[name](tmp_path / name)
    table = pr.read_table(tmp_path / name, list(PEOPLE), codes=["smoking"])
    assert table["eid"].tolist() == ["1001", "1002", "1003"]
    pd.testing.assert_frame_equal(table.iloc[:, 1:], PEOPLE.iloc[:, 1:], check_dtype=False)


@pytest.mark.parametrize("name", ["t.dta", "t.sav"])
@pytest.mark.parametrize("code", [-3, "refused"])
def test_value_labels_replace_categorical_codes(tmp_path, name, code):
    WRITERS[name](tmp_path / name)
    table = pr.read_table(tmp_path / name, missing=[code])
    assert table["smoking"].dropna().tolist() == ["never", "current"]
    assert table["cad"].tolist() == [0, 1, 0]


def test_an_rds_file_written_by_r_keeps_factors_dates_and_missing_values():
    table = read_example("from_r.rds")
    assert table["sex"].tolist()[:2] == ["F", "M"]
    assert table["seen"].fillna("").tolist() == ["2010-03-04", "", "1999-12-31"]
    assert table[["count", "case"]].isna().sum().tolist() == [1, 1]


def test_a_damaged_file_or_missing_library_raises_input_error(tmp_path, monkeypatch):
    for name in ("t.dta", "t.rds", "t.sas7bdat"):
        (tmp_path / name).write_bytes(b"not this at all" * 99)
        with pytest.raises(pr.InputError, match="not a readable"):
            pr.read_table(tmp_path / name)
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(pr.InputError, match=r"prsrecal\[formats\]"):
        pr.read_table(tmp_path / "t.dta")


def run_subprocess(command_line, **options):
    """Run the CLI with `command_line` in a subprocess, and decode its output as Windows-1252."""
    arguments = [sys.executable, "-m", "prsrecal.cli", *command_line.split()]
    return subprocess.run(arguments, stderr=subprocess.PIPE, encoding="cp1252", **options)


def test_output_escapes_characters_outside_a_windows_code_page(run, monkeypatch):
    read_example("hail.tsv").assign(g=["Māori", "中"] * 200).to_csv("t.csv", index=False)
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    process = run_subprocess("fit t.csv --score prs --outcome cad --by g", stdout=subprocess.PIPE)
    assert (process.returncode, "M\\u0101ori" in process.stdout) == (0, True)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_gives_a_one_line_error(run):
    with Path("/dev/full").open("w") as full:
        process = run_subprocess("fit hail.tsv --score prs --outcome cad --json", stdout=full)
    assert process.returncode == 2
    assert (
        process.stderr.splitlines()[-1]
        == "Error: Cannot write the results: No space left on device."
    )
