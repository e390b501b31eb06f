"""`write_table` round-trips values, escapes formulas, and never damages an existing file."""

import csv

import numpy as np
import pandas as pd
import pytest
from openpyxl import load_workbook
from pandas.testing import assert_frame_equal

from prsrecal.errors import InputError
from prsrecal.files import read_table, write_table

TABLE = pd.DataFrame(
    {
        "IID": ["001", "NA", "=1+1", "'=2", "-5", 'a,"b"'],
        "=group": ["@x", "<script>", np.nan, "+y", "two\nlines", "é;=1"],
        "risk": [0.1 + 0.2, np.nan, 1e-300, -0.5, np.inf, 1 / 3],
        "n": range(6),
    }
)


@pytest.mark.parametrize("extension", ["csv", "tsv", "csv.gz", "txt.gz", "parquet", "xlsx"])
def test_written_chunks_round_trip_exactly(tmp_path, extension):
    path = tmp_path / f"out.{extension}"
    assert write_table(iter([TABLE[:2], TABLE[2:2], TABLE[2:3], TABLE[3:]]), path) == 6
    assert_frame_equal(read_table(path), TABLE, check_exact=True)


def test_formulas_are_escaped_in_csv_and_typed_as_text_in_xlsx(tmp_path):
    write_table(TABLE, tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8", newline="") as file:
        ids, groups, *_ = zip(*csv.reader(file), strict=True)
    assert ids == ("IID", "001", "NA", "'=1+1", "''=2", "-5", 'a,"b"')
    assert groups[:2] == ("'=group", "'@x")
    write_table(TABLE, tmp_path / "out.xlsx")
    cell = load_workbook(tmp_path / "out.xlsx").active["A4"]
    assert (cell.value, cell.data_type) == ("=1+1", "s")


def test_a_missing_value_in_a_single_column_keeps_its_row(tmp_path):
    write_table(TABLE[["risk"]], tmp_path / "out.csv")
    assert_frame_equal(read_table(tmp_path / "out.csv"), TABLE[["risk"]])


@pytest.mark.parametrize("link_method", ["symlink_to", "hardlink_to"])
def test_an_input_is_never_replaced(tmp_path, link_method):
    (input_path := tmp_path / "in.csv").write_text("original")
    getattr(link_path := tmp_path / "out.csv", link_method)(input_path)
    for path in input_path, link_path:
        with pytest.raises(InputError, match="would replace"):
            write_table(TABLE, path, inputs=[input_path])
    assert input_path.read_text() == "original"


@pytest.mark.parametrize("name", ["out.csv", "out.xlsx", "out.parquet"])
def test_a_failed_write_preserves_the_existing_file(tmp_path, name):
    (path := tmp_path / name).write_text("old")
    with pytest.raises(InputError, match="same columns"):
        write_table([TABLE, TABLE[["n"]]], path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("name", "message"), [("out.doc", "format"), ("no/out.csv", "no directory")]
)
def test_unknown_extension_or_missing_directory_raises(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        write_table(TABLE, tmp_path / name)
