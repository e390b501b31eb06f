"""The reader applies the conventions of PLINK, pgsc_calc, PRSice and REGENIE files."""

import csv
import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy import nan
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal

from prsrecal.errors import DataWarning, InputError
from prsrecal.files import join_tables, read_chunks, read_table, score_columns
from prsrecal.files.formats import text_decoding

DATA_DIRECTORY = Path(__file__).parents[4] / "shared" / "data"
requires_external_data = pytest.mark.skipif(
    not DATA_DIRECTORY.is_dir(), reason="the external data are absent"
)
LONG_FILE_TEXT = """sampleset FID IID PGS SUM DENOM AVG
mine f 001 PGS000001_hmPOS_GRCh38 1.5 10 0.15
mine f 1 PGS000001_hmPOS_GRCh38 2.5 10 0.25
reference f 1 PGS000001_hmPOS_GRCh38 9 10 0.9
mine f 1 PGS000002_hmPOS_GRCh38 -4 20 -0.2
mine f 001 PGS000002_hmPOS_GRCh38 -3 20 -0.15
reference f 1 PGS000002_hmPOS_GRCh38 8 20 0.4
""".replace(" ", "\t")


def read_exact_csv(path, dtype, **options):
    """Read with pandas, but parse floats with Python: pandas 2's parser loses the last digit."""
    table, cells = (pd.read_csv(path, dtype=types, **options) for types in (dtype, object))
    return table.assign(**{name: cells[name].map(float) for name in table.select_dtypes(float)})


def write_file(directory, name, text):
    (directory / name).write_text(text)
    return directory / name


@pytest.mark.parametrize(
    ("name", "header", "row", "column", "scores"),
    [
        ("a.fam", "", "f {i} 0 0 1 {y}", "PHENO", []),
        ("a.sscore", "IID\tALLELE_CT\tPHENO1\n", "{i}\t8\t{y}", "PHENO1", []),
        ("a.psam", "#IID\tSEX\tCAD\n", "{i}\t2\t{y}", "CAD", []),
        (
            "a.profile",
            " FID IID  PHENO CNT CNT2  SCORE\n",
            "  f {i} {y} 8  4 0.5",
            "PHENO",
            ["SCORE"],
        ),
        (
            "renamed.txt",
            "#IID\tCAD\tALLELE_CT\tNAMED_ALLELE_DOSAGE_SUM\tA_AVG\tB_AVG\tA_SUM\n",
            "{i}\t{y}\t2\t1\t0.1\t0.2\t1",
            "CAD",
            ["A_SUM", "B_AVG"],
        ),
    ],
)
def test_plink_phenotypes_are_recoded_by_plinks_rule(tmp_path, name, header, row, column, scores):
    def read_codes(*codes):
        rows = "".join(row.format(i=f"00{i}", y=y) + "\n" for i, y in enumerate(codes))
        return read_table(write_file(tmp_path, name, header + rows))

    table = read_codes(1, 2, 0, -9, "NA")
    assert_array_equal(table[column], [0, 1, nan, nan, nan])
    assert table["IID"][0] == "000"
    assert score_columns(table) == scores
    assert_array_equal(read_codes(1, 2, 0, -9, 3.5)[column], [1, 2, 0, nan, 3.5])
    with pytest.warns(DataWarning, match="no 2"):
        assert_array_equal(read_codes(0, 1)[column], [nan, 0])


@pytest.mark.parametrize("header", ["FID IID Y", "#FID IID Y"])
def test_other_phenotype_files_are_not_decoded(tmp_path, header):
    path = write_file(tmp_path, "pheno.txt", f"{header}\n1 1 0\n2 2 1\n3 3 NA\n4 4 2\n5 5 -9\n")
    assert_array_equal(read_table(path)["Y"], [0, 1, nan, 2, -9])


def test_headerless_eigenvec_gets_pc_names(tmp_path):
    table = read_table(write_file(tmp_path, "a.eigenvec", "1 01 0.5 -0.25\n"))
    assert table.to_dict("records") == [{"FID": "1", "IID": "01", "PC1": 0.5, "PC2": -0.25}]


def test_prsice_scores_are_detected_and_best_file_warns(tmp_path):
    with pytest.warns(DataWarning, match="tuned"):
        best = read_table(
            write_file(tmp_path, "a.best", "FID IID In_Regression PRS\nf 1 Yes 2e-05\n")
        )
    assert score_columns(best) == ["PRS"]
    legacy_table = read_table(
        write_file(tmp_path, "a.all.score", "FID IID 5e-08 0.05\nf 1    0.1   0.2  \n")
    )
    assert score_columns(legacy_table) == ["5e-08", "0.05"]


def test_a_long_file_becomes_a_row_for_each_person(tmp_path):
    path = write_file(tmp_path, "aggregated_scores.txt", LONG_FILE_TEXT)
    table = read_table(path)
    first_score, second_score = score_columns(table)
    assert table[["IID", first_score, second_score, f"{second_score}_AVG"]].to_numpy().tolist() == [
        ["001", 1.5, -3, -0.15],
        ["1", 2.5, -4, -0.2],
    ]
    assert read_table(path, reference=True)[[first_score, second_score]].to_numpy().tolist() == [
        [9, 8]
    ]
    assert_frame_equal(pd.concat(read_chunks(path)), table)
    with pytest.raises(InputError, match="line 8 gives '001' a second value"):
        read_table(
            write_file(tmp_path, "twice.txt", LONG_FILE_TEXT + LONG_FILE_TEXT.splitlines()[1])
        )


def test_one_score_of_a_long_file_streams(tmp_path, monkeypatch):
    monkeypatch.setattr(text_decoding, "BLOCK_BYTES", 32)
    chunks = read_chunks(write_file(tmp_path, "long.txt", LONG_FILE_TEXT), ["PGS000002"])
    assert [chunk["PGS000002"].tolist() for chunk in chunks] == [[-4], [-3]]


def test_a_wide_file_accepts_the_same_score_names(tmp_path):
    text = "sampleset\tIID\tDENOM\tPGS000002_hmPOS_GRCh37_SUM\nmine\t1\t9\t-4\nreference\t1\t9\t8\n"
    assert read_table(write_file(tmp_path, "wide.txt", text), ["PGS000002"])[
        "PGS000002"
    ].tolist() == [-4]
    with pytest.raises(InputError, match="no reference panel"):
        read_table(write_file(tmp_path, "plain.csv", "IID,x\na,1\n"), reference=True)


def test_score_columns_excludes_ids_covariates_and_binary_columns():
    table = pd.DataFrame({"eid": [1, 2], "age": [50, 60], "cad": [0, 1], "ldl": [0.3, 0.1]})
    table = table.assign(PC1=0.2, Mahalanobis_P_EUR=0.7, ldl_prs=0.2, pain_score=3, site="x")
    assert score_columns(table, exclude=["Pain score"]) == ["ldl_prs"]


@requires_external_data
@pytest.mark.parametrize("path", sorted(DATA_DIRECTORY.rglob("*.csv*")), ids=lambda path: path.name)
def test_external_tables_equal_pandas(path):
    expected = read_exact_csv(path, dict.fromkeys(["id", "IID", "eid"], str))
    assert_frame_equal(read_table(path), expected, check_exact=True)


@requires_external_data
def test_external_plink_versions_agree():
    tables = {path.name: read_table(path) for path in (DATA_DIRECTORY / "plink").iterdir()}
    status = tables["d.fam"]["PHENO"]
    assert (status.eq(0).sum(), status.eq(1).sum(), status.isna().sum()) == (78, 105, 17)
    for name in "p1_avg.profile", "p1_sum.profile", "p2_default.psam", "p2_multi.sscore":
        assert_array_equal(tables[name].filter(like="PHENO").squeeze(), status)
    assert_array_equal(tables["p1_avg.profile"]["SCORE"], tables["p2_default.sscore"]["SCORE1_AVG"])
    assert_frame_equal(tables["p1_avg.eigenvec"], tables["p2_default.eigenvec"])
    assert_frame_equal(tables["p2_nofid.sscore"], tables["p2_nofid_zs.sscore.zst"])


@requires_external_data
@pytest.mark.parametrize(("reference", "count"), [(False, 929), (True, 2575)])
def test_external_pgsc_calc_values_match_the_csv_module(reference, count):
    paths = [
        DATA_DIRECTORY / "pgsc_calc" / f"hgdp_{name}.txt.gz" for name in ("pgs", "popsimilarity")
    ]
    table = join_tables(paths, ["PGS001229", "PC1"], reference=reference).table
    assert len(table) == count
    for path, file_column, result_column in zip(
        paths, ["SUM", "PC1"], ["PGS001229", "PC1"], strict=True
    ):
        with gzip.open(path, "rt") as file:
            values = {
                row["IID"]: float(row[file_column]) for row in csv.DictReader(file, delimiter="\t")
            }
        assert np.array_equal(table[result_column], table["IID"].map(values))


@requires_external_data
def test_external_regenie_and_prsice_tables_equal_pandas():
    for path in [*(DATA_DIRECTORY / "regenie").iterdir(), *(DATA_DIRECTORY / "prsice").iterdir()]:
        id_dtypes = {"FID": str, "IID": str}
        expected = read_exact_csv(path, id_dtypes, sep=r"\s+")
        assert_frame_equal(read_table(path), expected, check_exact=True)


@pytest.mark.parametrize("order", ["by score", "by person", "shuffled"])
@pytest.mark.parametrize("row_fraction", [1, 0.9])
def test_a_long_file_of_many_blocks_equals_a_pivot(tmp_path, monkeypatch, order, row_fraction):
    monkeypatch.setattr("prsrecal.files.formats.text_decoding.BLOCK_BYTES", 1000)
    people = [f"P{i}" for i in range(150)]
    index = pd.MultiIndex.from_product([["A", "B", "C", "D"], people], names=["PGS", "IID"])
    long_table = index.to_frame(index=False).assign(sampleset="own", SUM=np.arange(600) / 8)
    long_table = long_table.sample(frac=row_fraction, random_state=1)
    if order != "shuffled":
        long_table = (
            long_table.sort_index()
            if order == "by score"
            else long_table.sort_values(["IID", "PGS"])
        )
    long_table.to_csv(path := tmp_path / "long.csv", index=False)
    expected = long_table.pivot(index="IID", columns="PGS", values="SUM")
    expected = expected.loc[long_table["IID"].unique(), long_table["PGS"].unique()]
    actual = read_table(path).drop(columns="sampleset").set_index("IID")
    pd.testing.assert_frame_equal(actual, expected, check_names=False)
    pd.concat([long_table, long_table[:1]]).to_csv(path, index=False)
    with pytest.raises(InputError, match=f"line {len(long_table) + 2} gives .* a second value"):
        read_table(path)
