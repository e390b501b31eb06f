"""`join_tables` and `join_chunks` match people by ID, and count those who are excluded."""

import pandas as pd
import pytest
from numpy import nan
from numpy.testing import assert_array_equal

from prsrecal.errors import DataWarning, InputError
from prsrecal.files import FlowStep, join_chunks, join_tables
from prsrecal.files.formats import text_decoding


@pytest.fixture
def write_files(tmp_path):
    def write_texts(*texts):
        """Write `texts` to a.csv, b.csv and so on, with a line break for each space."""
        paths = [tmp_path / f"{name}.csv" for name in "abc"[: len(texts)]]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text.replace(" ", "\n"))
        return paths

    return write_texts


def test_ids_match_as_text_and_flow_counts_every_row(write_files):
    joined = join_tables(
        write_files(
            "IID,x 001,1 1,2 NA,3 b,4", "eid,y NA,30 1,20 001,10 c,0 d,0", "ID,z 001,7 NA,9"
        )
    )
    assert joined.table.to_dict("list") == {
        "IID": ["001", "NA"],
        "x": [1, 3],
        "y": [10, 30],
        "z": [7, 9],
    }
    assert joined.ids == ["IID"]
    assert joined.flow == (
        FlowStep("In a.csv", 4),
        FlowStep("Also in b.csv", 3, removed=1, unused=2),
        FlowStep("Also in c.csv", 2, removed=1),
    )


def test_family_ids_are_matched_when_both_files_have_them(write_files):
    paths = write_files("FID,IID,x f,1,1 g,1,2", "#FID,IID,y g,1,20 f,1,10")
    assert join_tables(paths).table["y"].tolist() == [10, 20]
    with pytest.raises(InputError, match=r"a\.csv has duplicate IDs.*'1'"):
        join_tables(write_files("FID,IID,x f,1,1 g,1,2", "IID,y 1,10"))
    family_id_from_second_file = join_tables(
        write_files("IID,x 1,1", "FID,IID,y f,1,10", "FID,IID,z g,1,5 f,1,6")
    )
    assert family_id_from_second_file.table.to_dict("records") == [
        {"FID": "f", "IID": "1", "x": 1, "y": 10, "z": 6}
    ]


def test_mismatched_family_ids_raise_unless_ignored(write_files):
    paths = write_files("FID,IID,x 0,a,1", "FID,IID,y a,a,2")
    with pytest.raises(InputError, match="not by family ID"):
        join_tables(paths)
    assert join_tables(paths, family=False).table["y"].tolist() == [2]


@pytest.mark.parametrize(
    ("texts", "columns", "message"),
    [
        (["id,x a,1 a,2"], None, "duplicate IDs.*'a'"),
        (["id,x a,1", "id,y a,1 b,2 b,3"], None, r"b\.csv has duplicate IDs.*'b'"),
        (["id,x ,1 a,2", "id,y a,1"], None, "no 'id' in 1 row"),
        (["id,x 001,1", "id,y 1,1"], None, "001 is not 1"),
        (["id,x a,1", "code,y a,1"], None, r"b\.csv has no sample ID"),
        (["id,prs a,1", "id,cad a,1"], ["cadd"], "Did you mean 'cad'"),
        (["id,age a,1", "id,Age a,2"], ["age"], r"Choose 'a\.csv:age' or 'b\.csv:age'"),
    ],
)
def test_invalid_joins_raise_input_error(write_files, texts, columns, message):
    with pytest.raises(InputError, match=message):
        join_tables(write_files(*texts), columns)


def test_conflicting_columns_warn_and_get_qualified_names(write_files):
    paths = write_files("id,age,sex a,50,1", "id,age,SEX a,51,1")
    with pytest.warns(DataWarning, match="'age' differs"):
        assert list(join_tables(paths).table) == ["id", "a.csv:age", "b.csv:age", "sex"]
    assert join_tables(paths, ["b.csv:age", "Sex"]).table.iloc[0].tolist() == ["a", 51, 1]


def test_options_apply_to_the_file_that_has_the_column(write_files):
    paths = write_files("IID,x 01,1", "barcode,site 01,02")
    assert join_tables(paths, id="barcode", text="site").table.iloc[0].tolist() == ["01", 1, "02"]
    assert len(join_tables(write_files("id,x a,1 a,2", "id,y a,3"), repeats=True).table) == 2
    assert len(join_tables(write_files("x 1 1")[0]).table) == 2


def test_streaming_keeps_every_row_of_the_first_file(write_files, monkeypatch):
    monkeypatch.setattr(text_decoding, "BLOCK_BYTES", 8)
    paths = write_files("id,x,sex a,1,1 b,2,0 c,3,1", "id,y,sex c,30,1 a,10,1 z,0,0")
    with pytest.warns(DataWarning, match="1 row of a.csv had no match in b.csv"):
        chunks = list(join_chunks(paths, ["x", "y", "sex"]))
    assert len(chunks) > 1
    assert_array_equal(pd.concat(chunks)[["x", "y", "sex"]], [[1, 10, 1], [2, nan, 0], [3, 30, 1]])
    with pytest.raises(InputError, match="duplicate IDs"):
        list(join_chunks(write_files("id,x a,1 b,2 c,2 d,2 a,3", "id,y a,1"), ["x", "y"]))
    with pytest.raises(InputError, match="No ID is in both"):
        list(join_chunks(write_files("id,x a,1", "id,y b,1"), ["x", "y"]))
