"""Any file gives the right result or an InputError, read at once or in chunks."""

import csv
import io
from contextlib import suppress
from unittest.mock import patch

import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from prsrecal.errors import InputError
from prsrecal.files import follow_up, read_chunks, read_table, write_table
from prsrecal.files.formats import text_decoding

fast_settings = settings(derandomize=True, database=None, deadline=None, max_examples=100)
id_strings = st.text("01NAé−€=+-@'\",; #\n", min_size=1, max_size=5).filter(
    lambda x: x == x.strip()
)
row_lists = st.lists(
    st.tuples(id_strings, st.floats(allow_nan=False), st.integers(-(2**63), 2**63 - 1)),
    min_size=1,
    max_size=6,
)
TEXT_FRAGMENTS = [
    *',,;\t "\n\n\n\r#%.-01279é',
    "id",
    "IID",
    "x",
    "NA",
    "true",
    "1,234",
    "1e5",
    "sep=",
    "nan",
]
CELLS = ["1", "-2", "+3", "0.5", "0,5", "1.234", "1,234", "1 000", "7%", "", "NA", "nan", "NaN"]
CELLS += ["-nan", "inf", "true", "x", "−1", "1e3", "9" * 19, " 4 ", "٣"]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("properties")


@fast_settings
@given(
    row_lists,
    st.sampled_from(",;\t"),
    st.sampled_from(".,"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["", "A title\n\n"]),
)
def test_any_dialect_gives_the_values_written(
    directory, rows, separator, decimal_mark, encoding, title
):
    rows = [(f"p{name}", x, n) for name, x, n in rows]
    text = io.StringIO()
    cells = [(name, repr(x).replace(".", decimal_mark), n) for name, x, n in rows]
    csv.writer(text, delimiter=separator).writerows([("id", "x", "n"), *cells])
    (path := directory / "dialect.csv").write_bytes((title + text.getvalue()).encode(encoding))
    assert list(read_table(path, decimal=decimal_mark).itertuples(index=False, name=None)) == rows


@fast_settings
@given(row_lists, st.sampled_from(["csv", "tsv.gz", "parquet"]))
def test_written_tables_round_trip(directory, rows, extension):
    write_table(
        pd.DataFrame(rows, columns=["IID", "x", "n"]), path := directory / f"output.{extension}"
    )
    assert list(read_table(path).itertuples(index=False, name=None)) == rows


@fast_settings
@given(st.lists(st.sampled_from(CELLS), min_size=1, max_size=4))
@example(["nan", "true"])
@example(["7%", "inf"])
def test_concatenated_chunks_equal_read_table(directory, cells):
    (path := directory / "chunks.tsv").write_bytes(
        "\n".join(["id\tx", *(f"p\t{x}" for x in cells)]).encode()
    )
    with patch.object(text_decoding, "BLOCK_BYTES", 4):
        try:
            full_table = read_table(path)
        except InputError:
            with pytest.raises(InputError):
                next(read_chunks(path))
        else:
            assert len(full_table) == len(cells)
            # pandas 3 infers no type for a chunk in which every value is missing.
            concatenated = pd.concat(read_chunks(path)).infer_objects()
            assert_frame_equal(concatenated, full_table.infer_objects(), check_exact=True)


@settings(fast_settings, max_examples=3 * fast_settings.max_examples)
@given(
    st.binary(max_size=40)
    | st.lists(st.sampled_from(TEXT_FRAGMENTS), max_size=30).map("".join).map(str.encode),
    st.sampled_from(["a.csv", "a.fam", "a.eigenvec", "a.sscore"]),
)
def test_arbitrary_bytes_raise_only_input_error(directory, contents, name):
    (directory / name).write_bytes(contents)
    with suppress(InputError):
        read_table(directory / name)


@fast_settings
@given(st.sampled_from(["csv.gz", "parquet", "xlsx"]), st.floats(0, 0.999), st.integers(1, 255))
def test_a_corrupted_byte_raises_only_input_error(directory, extension, relative_offset, xor_mask):
    if not (intact := directory / f"intact.{extension}").exists():
        write_table(pd.DataFrame({"IID": ["a", "b"], "x": [0.5, 2]}), intact)
    contents = bytearray(intact.read_bytes())
    contents[int(relative_offset * len(contents))] ^= xor_mask
    (directory / "damaged").write_bytes(contents)
    with suppress(InputError):
        read_table(directory / "damaged")


@settings(fast_settings, max_examples=fast_settings.max_examples // 3)
@given(
    st.lists(
        st.dates(pd.Timestamp("1900").date(), pd.Timestamp("2100").date()), min_size=2, max_size=2
    ),
    st.sampled_from(["%d/%m/%Y", "%m/%d/%Y", "%Y%m%d"]),
)
def test_dates_parse_correctly_or_raise_if_ambiguous(dates, date_format):
    start, end = sorted(dates)
    table = pd.DataFrame({"a": [start.strftime(date_format)], "b": [end.strftime(date_format)]})
    try:
        years = follow_up(table, "a", "b")[0]
    except InputError:
        assert max(start.day, end.day) <= 12
    else:
        assert years == (end - start).days / 365.25
