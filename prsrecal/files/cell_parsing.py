"""Recognise numbers and missing values in text cells, and convert arrays of cells."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MISSING_TOKENS = [
    *("", ".", "NA", "N/A", "n/a", "N/a", "N.A.", "n.a.", "na", "#N/A", "#NA", "<NA>", "NaN"),
    *("nan", "NAN", "NULL", "null", "Null", "NaT", "\\N"),
]
"""The cells that are missing in any column except an ID column."""
NUMERIC_MISSING_TOKENS = [
    *MISSING_TOKENS,
    *("None", "-", "--", "–", "—", "?", "Na"),
    *("#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"),
    *("missing", "Missing", "MISSING", "unknown", "Unknown", "UNKNOWN"),
]
"""The cells that are missing in a numeric column. In a text column, some can be categories."""
FORMULA_ESCAPE_PATTERN = r"^'('*[-=+@])"
"""An apostrophe that stops a spreadsheet from evaluating the text in group 1 as a formula."""
MAX_QUOTED_LENGTH = 60
"""The number of characters of a cell or line that an error message quotes."""

# Spaces and apostrophes that separate thousands under either decimal mark.
_GROUP_SEPARATORS = " '’\u00a0\u202f\u2009"
# A test of this many leading cells rejects most columns without scanning the whole array.
ARROW_PROBE_SIZE = 64
_PYTHON_PROBE_SIZE = 8
_TRUE = pa.scalar(True)


def _build_number_pattern(decimal_mark: str, thousands_mark: str) -> str:
    """Return the regex for a number or percentage with `decimal_mark` and `thousands_mark`."""
    integer = rf"(\d+|[1-9]\d{{0,2}}([{thousands_mark}{_GROUP_SEPARATORS}]\d{{3}})+)"
    mantissa = rf"({integer}([{decimal_mark}]\d*)?|[{decimal_mark}]\d+)"
    return rf"(?i)^[-+−]?({mantissa}(e[-+−]?\d+|[{_GROUP_SEPARATORS}]?%)?|inf|infinity|nan)$"


NUMBER_PATTERNS = {".": _build_number_pattern(".", ","), ",": _build_number_pattern(",", ".")}
"""The regex for a number, by decimal mark."""
INTEGER_PATTERN = rf"^[-+−]?[\d{_GROUP_SEPARATORS}]{{1,18}}$"
"""An integer of at most 18 digits, which always fits in int64."""


def find_decimal_marks(cell: str) -> set[str]:
    """Return the decimal marks under which `cell` is a number: none, ".", "," or both."""
    return {mark for mark, pattern in NUMBER_PATTERNS.items() if re.match(pattern, cell)}


def is_number(cell: str) -> bool:
    """Return whether `cell` is a number under either decimal mark."""
    return bool(find_decimal_marks(cell))


def is_data_value(cell: str) -> bool:
    """Return whether `cell` is a number or a non-empty missing token, and so not a column name."""
    return bool(cell) and (cell in MISSING_TOKENS or is_number(cell))


def trim_and_mask(cells: pa.Array, missing_tokens: list[str]) -> pa.Array:
    """Trim whitespace from `cells`, and replace those in `missing_tokens` with null."""
    cells = pc.utf8_trim_whitespace(cells)
    is_missing = pc.is_in(cells, value_set=pa.array(missing_tokens))
    return pc.if_else(is_missing, None, cells) if pc.any(is_missing).as_py() else cells


def try_cast(cells: pa.Array, target_type: pa.DataType) -> pa.Array | None:
    """Cast `cells` to `target_type`, or return None if any cell is invalid for that type."""
    try:
        cells[:ARROW_PROBE_SIZE].cast(target_type)  # A cast that fails on every cell is slow.
        return cells.cast(target_type)
    except pa.ArrowInvalid:
        return None


def match_all_cells(cells: pa.Array, pattern: str) -> bool:
    """Return whether every non-null element of `cells` matches the regex `pattern`."""
    probe = cells[:_PYTHON_PROBE_SIZE].to_pylist()
    if not all(re.match(pattern, cell) for cell in probe if cell is not None):
        return False
    return pc.all(pc.match_substring_regex(cells, pattern), min_count=0).as_py()


def normalize_numbers(cells: pa.Array, decimal_mark: str) -> pa.Array:
    """Rewrite `cells`, which are numbers with `decimal_mark`, in the syntax that Arrow parses.

    12% becomes 12e-2, which parses to the nearest float. Dividing by 100 would round twice.
    """
    thousands_mark = "." if decimal_mark == "," else ","
    cells = pc.replace_substring_regex(cells, f"[{_GROUP_SEPARATORS}{thousands_mark}]|^[+]", "")
    for old, new in (",", "."), ("−", "-"), ("%", "e-2"):
        cells = pc.replace_substring(cells, old, new)
    return cells


def remove_formula_escapes(cells: pa.Array) -> pa.Array:
    """Remove from `cells` the apostrophe that stops a spreadsheet from evaluating a formula."""
    if not pc.any(pc.starts_with(cells, "'")).as_py():
        return cells
    return pc.replace_substring_regex(cells, FORMULA_ESCAPE_PATTERN, r"\1")


def cast_to_string(cells: pa.Array) -> pa.Array:
    """Cast `cells` to strings. If all are integral floats, 1.0 becomes "1", as an ID requires."""
    if pa.types.is_floating(cells.type):
        cells = pc.if_else(pc.is_nan(cells), None, cells)
        integers = try_cast(cells, pa.int64())
        cells = cells if integers is None else integers
    return cells.cast(pa.string())


def convert_to_numpy(cells: pa.Array) -> np.ndarray:
    """Convert string or boolean `cells` to a NumPy array, with NaN for null."""
    values = cells.to_numpy(zero_copy_only=False)
    if cells.null_count:
        values[cells.is_null().to_numpy(zero_copy_only=False)] = np.nan
    return values


def find_first_true(mask: pa.Array | pa.ChunkedArray) -> int | None:
    """Return the index of the first true element of `mask`, or None if there is none."""
    index = pc.index(mask, _TRUE).as_py()
    return index if index >= 0 else None
