"""The reader opens workbooks and Parquet files, and enforces their size limits."""

from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from openpyxl import Workbook
from pandas.testing import assert_frame_equal

from prsrecal.errors import InputError
from prsrecal.files import read_chunks, read_table, size_limits

ROWS = [["id", "risk"], [7, 1.234], ["NA", None], ["001", "0.25"]]
EXPECTED = pd.DataFrame({"id": ["7", "NA", "001"], "risk": [1.234, np.nan, 0.25]})


def build_workbook(**sheets):
    workbook = Workbook()
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return workbook


def test_the_table_is_found_among_notes_and_margins(tmp_path):
    shifted = [["Cohort"], [], *([None, None, *row] for row in ROWS)]
    build_workbook(notes=[["Read me"], ["Made", "today"]], data=shifted).save(
        path := tmp_path / "a.xlsx"
    )
    assert_frame_equal(read_table(path), EXPECTED)
    assert_frame_equal(pd.concat(read_chunks(path)), EXPECTED)


def test_two_sheets_with_tables_require_the_sheet_option(tmp_path):
    build_workbook(men=ROWS, women=[["id", "x"], ["a", 1]]).save(path := tmp_path / "a.xlsx")
    with pytest.raises(InputError, match="'men', 'women'"):
        read_table(path)
    with pytest.raises(InputError, match="Did you mean 'women'"):
        read_table(path, sheet="woman")
    assert_frame_equal(read_table(path, sheet="Men"), EXPECTED)


def test_cells_keep_leading_zeros_and_iso_dates(tmp_path):
    workbook = build_workbook(data=[["id", "seen"], [7, date(2020, 3, 4)]])
    workbook["data"]["A2"].number_format = "000"
    workbook.save(path := tmp_path / "a.xlsx")
    assert read_table(path).iloc[0].tolist() == ["007", "2020-03-04"]


def test_a_workbook_with_a_totals_row_or_over_the_size_limit_raises(tmp_path, monkeypatch):
    build_workbook(data=[*ROWS, ["Total", 1.484]]).save(path := tmp_path / "a.xlsx")
    with pytest.raises(InputError, match="row 5 is labelled 'Total'"):
        read_table(path)
    monkeypatch.setattr(size_limits, "MAX_WORKBOOK_BYTES", path.stat().st_size)
    with pytest.raises(InputError, match="over the limit"):
        read_table(path)


def test_parquet_keeps_its_types_but_ids_are_text(tmp_path):
    columns = {
        "FID": [1.0, 2.0],
        "IID": [9007199254740993, None],
        "centre": pa.array(["01", "1"]).dictionary_encode(),
        "dose": [Decimal("0.1"), None],
        "n": pa.array([1, 2], pa.int8()),
        "case": [True, False],
        "seen": [date(2020, 3, 4), None],
    }
    pq.write_table(pa.table(columns), path := tmp_path / "a.parquet")
    expected = {
        "FID": ["1", "2"],
        "IID": ["9007199254740993", np.nan],
        "centre": ["01", "1"],
        "dose": [0.1, np.nan],
        "n": [1, 2],
        "case": [True, False],
        "seen": ["2020-03-04", np.nan],
    }
    assert_frame_equal(read_table(path), pd.DataFrame(expected), check_exact=True)
    assert_frame_equal(pd.concat(read_chunks(path)), pd.DataFrame(expected))


def test_overcompressed_or_truncated_parquet_raises(tmp_path, monkeypatch):
    pq.write_table(pa.table({"x": np.zeros(10**6)}), path := tmp_path / "a.parquet")
    monkeypatch.setattr(size_limits, "RATIO_CHECK_MIN_BYTES", 10**5)
    with pytest.raises(InputError, match="over the limit"):
        read_table(path)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match="truncated"):
        read_table(path)
