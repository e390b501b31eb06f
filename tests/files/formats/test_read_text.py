"""Every variant of a text file gives the clean file's result, or an error with the cause."""

import gzip
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal

from prsrecal.errors import DataWarning, InputError
from prsrecal.files import find_column, id_columns, read_chunks, read_table, size_limits
from prsrecal.files.formats import text_decoding

CLEAN = "id,risk,age,town\n001,0.125,61,Zürich\n1,NA,58,Bern\nNA,0.07,70,Genève\n"
HEADER, BODY = CLEAN.split("\n", 1)
EXPECTED = pd.DataFrame(
    {
        "id": ["001", "1", "NA"],
        "risk": [0.125, np.nan, 0.07],
        "age": [61, 58, 70],
        "town": ["Zürich", "Bern", "Genève"],
    }
)


def transform_lines(transform):
    """Return `CLEAN` with ``transform(index, line)`` applied to each line."""
    return "".join(transform(index, line) + "\n" for index, line in enumerate(CLEAN.splitlines()))


def quote_cells(text, separator):
    return separator.join(f'"{cell}"' for cell in text.split(","))


FILE_VARIANTS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "spaces and decimal commas": CLEAN.replace(",", " ").replace(".", ","),
    "aligned": transform_lines(lambda _, x: "".join(f"{cell:>9}" for cell in x.split(",")) + "  "),
    "bom": CLEAN.encode("utf-8-sig"),
    "cp1252": CLEAN.encode("cp1252"),
    "utf-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "cr": CLEAN.replace("\n", "\r"),
    "doubled line ends": CLEAN.replace("\n", "\r\r\n"),
    "no last line end": CLEAN.strip(),
    "padded separators": CLEAN.replace(",", " , "),
    "quoted": transform_lines(lambda _, x: quote_cells(x, ",")),
    "quoted and spaced": transform_lines(lambda _, x: quote_cells(x, ", ")),
    "empty rows": CLEAN.replace("Bern\n", "Bern\n\n,,,\n") + ",,,\n\n",
    "title": "Cohort, second wave\n\n" + CLEAN,
    "padded title": "Cohort,,,\nRows,3,,\n,,,\n" + CLEAN,
    "comments": "##made by a tool\n# a, b, c, d\n#" + CLEAN + "# end\n",
    "excel hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "trailing separators": transform_lines(lambda _, x: x + ",,"),
    "trailing separators below": transform_lines(lambda i, x: x + "," * (i > 0)),
    "percent": CLEAN.replace("0.125", "12.5%").replace("0.07", "7 %"),
    "excel missing": CLEAN.replace("1,NA", "1,#DIV/0!"),
    "write.csv": transform_lines(lambda i, x: f'"{i or ""}",{x}'),
    "write.table": transform_lines(lambda i, x: quote_cells(f"{i},{x}" if i else x, " ")),
    "gzip in two members": gzip.compress(CLEAN[:25].encode()) + gzip.compress(CLEAN[25:].encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
}


@pytest.fixture
def write_file(tmp_path):
    def write_contents(contents):
        path = tmp_path / "table.csv"
        path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return path

    return write_contents


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_file_variants_give_the_clean_result(write_file, variant, monkeypatch):
    path = write_file(FILE_VARIANTS[variant])
    assert_frame_equal(read_table(path), EXPECTED, check_exact=True)
    monkeypatch.setattr(text_decoding, "BLOCK_BYTES", 16)
    assert_frame_equal(pd.concat(read_chunks(path)), EXPECTED, check_exact=True)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("", "no table"),
        (HEADER, "no rows"),
        ("1,2\n3,4\n", "line 1 holds only numbers"),
        ("id,x,x\na,1,2\n", "line 1 has 2 columns named 'x'"),
        (CLEAN + "\nTotal,0.195,189,\n", "line 6 is labelled 'Total'"),
        (CLEAN + ",0.195,189,\n", "line 5 has no ID"),
        (CLEAN + CLEAN, "line 5 repeats the header"),
        (CLEAN + "9,0.3\n", "line 5 has 2 fields but the header has 4"),
        ("id,risk\n1,0,5\n2,0,25\n", "line 2 has 3 fields"),
        ("id,,x\na,,1\nb,7,2\n", "line 3 has '7' in column 2"),
        (f"{HEADER}\n,%,years,\n{BODY}", "line 1 .* units"),
        ('id,x,note\na,1,ok\nb,2,"oops\nc,3,ok\n', "line 3 opens a quote"),
        ('id,x,note\na,1,"oops\nb,2,ok\nc,3,oops"\n', "line 2 opens a quote"),
        ("id;x\na;1.234\n", "'1.234' on line 2.*decimal"),
        ("id\tx\na\t5\nb\t1,234\n", "'1,234' on line 3.*decimal"),
        ("id,x\na,12%\nb,15\n", "'12%' on line 2 but '15' on line 3"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "truncated"),
        (FILE_VARIANTS["zstd"][:-5], "truncated"),
        (b"\x6c\x1b\x01\x00\xff", "not a table"),
        (b"PK\x03\x04 and no more", "not a readable xlsx"),
    ],
)
def test_invalid_files_raise_an_error_that_names_the_cause(write_file, contents, message):
    with pytest.raises(InputError, match=message):
        read_table(write_file(contents))


def test_paths_that_are_not_files_raise(tmp_path):
    for path in tmp_path, tmp_path / "absent.csv", None:
        with pytest.raises(InputError):
            read_table(path)


@pytest.mark.parametrize(
    ("contents", "options", "values"),
    [
        ("x\n0,5\n0,25\n", {}, [0.5, 0.25]),
        ("x\n0.5\n\n0.25\n", {}, [0.5, 0.25]),
        ("id;x\na;1.234\n", {"decimal": "."}, [1.234]),
        ("id;x\na;1.234\n", {"decimal": ","}, [1234]),
        ("x;y\n1,234;0,5\n", {}, [1.234]),
        ('x,y\n"1,234",0.5\n', {}, [1234]),
        ("id;x\na;1.234\nb;1.234,5\nc;1 000\n", {}, [1234, 1234.5, 1000]),
        ("id,x\na,−0.5\nb,+2\nc,inf\n", {}, [-0.5, 2, np.inf]),
        ("id,x\na,9007199254740993\n", {}, [9007199254740993]),
        ("role,x\npatient,1\ncontrol,2\n", {}, [1, 2]),
        ("id,x\na,North\u00a0Bay\n", {}, ["North Bay"]),
        ("id,x\na,0x10\n", {}, ["0x10"]),
        ("id,x\na,TRUE\nb,false\n", {}, [True, False]),
        ("id,x\na,None\nb,Daily\n", {}, ["None", "Daily"]),
        ("id,x\na,01\nb,1\n", {"text": "X"}, ["01", "1"]),
        ("x,y\n01,1\nNA,2\n", {"id": "x"}, ["01", "NA"]),
        ('id,x\na,"two\nlines ""quoted"""\nb,5\'11"\n', {}, ['two\nlines "quoted"', "5'11\""]),
    ],
)
def test_cells_are_parsed_to_the_expected_values(write_file, contents, options, values):
    assert read_table(write_file(contents), **options)["x"].tolist() == values


def test_text_in_a_numeric_column_warns_or_raises(write_file):
    path = write_file("id,x\na,1\n\nb,<0.1\nc,3\n")
    with pytest.warns(DataWarning, match="'<0.1' on line 4"):
        assert read_table(path)["x"].tolist() == ["1", "<0.1", "3"]
    with pytest.raises(InputError, match=r"'<0\.1' on line 4"):
        read_table(path, numeric=["x"])


def test_row_names_that_may_be_ids_are_kept(write_file):
    table = read_table(write_file('"","x"\n"007",1\n"12",2\n'))
    assert table.to_dict("list") == {"row_name": ["007", "12"], "x": [1, 2]}
    assert id_columns(table) == []


def test_column_names_match_ignoring_case_and_spaces(write_file):
    path = write_file("#FID\tIID\t Risk Score \tother\nf\t01\t0.5\t1,234\n")
    assert read_table(path, ["risk_score"]).to_dict("list") == {
        "FID": ["f"],
        "IID": ["01"],
        "risk_score": [0.5],
    }
    with pytest.raises(InputError, match="Did you mean 'Risk Score'"):
        read_table(path, ["risk scor"])
    with pytest.raises(InputError, match="'age' or 'AGE'"):
        find_column(["age", "AGE"], "Age")
    assert find_column(["Pt_0.05", "Pt_00.5"], "pt_0.05") == "Pt_0.05"


def test_the_end_of_a_file_decides_the_types_of_its_first_chunk(write_file, monkeypatch):
    monkeypatch.setattr(text_decoding, "BLOCK_BYTES", 256)
    text = "id;n;x;town\n" + "".join(f"p{i};{i};1.234;7\n" for i in range(300)) + "z;;0,5;Zürich\n"
    with pytest.warns(DataWarning, match="line 302"):
        chunks = list(read_chunks(write_file(text.encode("cp1252"))))
    assert len(chunks) > 10
    assert chunks[0].iloc[0].tolist() == ["p0", 0.0, 1234.0, "7"]
    assert chunks[0]["n"].dtype == float
    assert chunks[-1].loc[300, "town"] == "Zürich"


@pytest.mark.parametrize(
    ("limit", "value"),
    [("MAX_ROWS", 2), ("MAX_COLUMNS", 3), ("MAX_CONTENT_BYTES", 50), ("MAX_LINE_BYTES", 10)],
)
def test_exceeding_a_size_limit_raises(write_file, monkeypatch, limit, value):
    monkeypatch.setattr(size_limits, limit, value)
    with pytest.raises(InputError, match="over the limit"):
        read_table(write_file(CLEAN))


@pytest.mark.parametrize("filler", [b"\n", b"x"])
def test_exceeding_the_compression_ratio_limit_raises(write_file, filler):
    with pytest.raises(InputError, match="over the limit"):
        read_table(
            write_file(gzip.compress(CLEAN.encode(), mtime=0) + gzip.compress(filler * 2**22) * 500)
        )


def test_importing_loads_neither_pyarrow_csv_nor_openpyxl():
    code = "import sys, prsrecal.files; assert not {'pyarrow.csv', 'openpyxl'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
