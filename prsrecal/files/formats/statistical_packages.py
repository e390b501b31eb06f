"""Open a Stata, SPSS, SAS or R file, with its value labels."""

import importlib
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from prsrecal._core.exceptions import InputError
from prsrecal.files import size_limits
from prsrecal.files.cell_parsing import try_cast
from prsrecal.files.formats.r_files import load_r_file
from prsrecal.files.formats.typed_formats import (
    MILLISECONDS_PER_DAY,
    LoadedTable,
    build_raw_table,
    convert_epoch_offsets,
)
from prsrecal.files.raw_tables import RawTable

# The name of pyreadstat's function, by file extension.
_PYREADSTAT_READERS = {
    ".dta": "read_dta",
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
}
_R_EXTENSIONS = (".rds", ".rda", ".rdata")
PACKAGE_EXTENSIONS = (*_PYREADSTAT_READERS, *_R_EXTENSIONS)

# A Stata format's prefix gives the unit, and the remainder affects only the display. pyreadstat
# recognises only a few complete formats, so Stata's dates are converted here.
_STATA_DATE_PATTERN = re.compile(r"%-?t?d")
_STATA_DATETIME_PATTERN = re.compile(r"%-?t[cC]")
_STATA_EPOCH_MILLISECONDS = -3653 * MILLISECONDS_PER_DAY  # From 1970 to 1 January 1960.


@contextmanager
def _convert_library_errors(path: Path) -> Iterator[None]:
    """Re-raise any error from reading `path` as an `InputError`, and ignore library warnings."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except InputError, MemoryError:
        raise
    except Exception as error:  # Neither library has a single exception type for a damaged file.
        raise InputError(
            f"it is not a readable {path.suffix.lower()} file ({error}). Save it as CSV."
        ) from error


def open_statistical_package_file(path: Path) -> RawTable:
    """Open the Stata, SPSS, SAS or R file at `path`. Its columns are read into memory."""
    file_bytes, extension = path.stat().st_size, path.suffix.lower()
    size_limits.check_bytes(file_bytes, file_bytes, size_limits.MAX_PACKAGE_FILE_BYTES)
    is_r_file = extension in _R_EXTENSIONS
    library_name = "rdata" if is_r_file else "pyreadstat"
    try:
        library = importlib.import_module(library_name)
    except ImportError:
        raise InputError(
            f"{extension} files need {library_name}: pip install 'prsrecal[formats]'."
        ) from None
    with _convert_library_errors(path):
        loaded = load_r_file(library, path) if is_r_file else _load_readstat_file(library, path)
    value_labels = {
        name: numeric_labels
        for name, labels in loaded.value_labels.items()
        if (numeric_labels := _select_numeric_labels(labels))
    }

    def read_batches(columns: list[str], batch_size: int) -> list[pa.RecordBatch]:
        """Return `columns` in batches of `batch_size` rows, with labelled codes as numbers."""
        table = loaded.read_columns(columns)
        arrays = [
            _parse_string_codes(table[name].combine_chunks())
            if name in value_labels
            else table[name]
            for name in columns
        ]
        return pa.table(arrays, names=columns).to_batches(batch_size)

    return build_raw_table(
        loaded.schema, read_batches, file_bytes, value_labels, loaded.unreadable_columns
    )


def _select_numeric_labels(labels: dict[Any, str]) -> dict[float, str]:
    """Return the entries of `labels`, a map from code to value label, whose codes are numbers.

    This drops empty labels, and those of missing-value codes such as Stata's .a and R's tagged NA.
    """
    codes = pd.to_numeric(pd.Series(list(labels), dtype=object), errors="coerce").astype(float)
    return {
        code: text
        for code, text in zip(codes, labels.values(), strict=True)
        if pd.notna(code) and text
    }


def _parse_string_codes(cells: pa.Array) -> pa.Array:
    """Return `cells` as floats if they are strings that all hold numbers, and else unchanged."""
    if not pa.types.is_string(cells.type):
        return cells
    numbers = try_cast(pc.if_else(pc.equal(cells, ""), None, cells), pa.float64())
    return cells if numbers is None else numbers


def _load_readstat_file(pyreadstat: Any, path: Path) -> LoadedTable:
    """Read the metadata of the file at `path`. A column is read only when it is first requested."""
    read_file = getattr(pyreadstat, _PYREADSTAT_READERS[path.suffix.lower()])
    _, metadata = read_file(str(path), metadataonly=True)
    is_stata = path.suffix.lower() == ".dta"
    arrays: dict[str, pa.Array] = {}

    def read_columns(names: list[str]) -> pa.Table:
        """Return the columns `names`, and cache them for later passes."""
        if unread_names := [name for name in names if name not in arrays]:
            with _convert_library_errors(path):
                frame, _ = read_file(
                    str(path), usecols=unread_names, disable_datetime_conversion=is_stata
                )
                for name in unread_names:
                    cells = pa.array(frame[name].to_numpy(), from_pandas=True)
                    display_format = metadata.original_variable_types[name] if is_stata else None
                    arrays[name] = _convert_stata_dates(cells, display_format or "")
        return pa.table({name: arrays[name] for name in names})

    schema = pa.schema(
        (name, pa.string() if type_name == "string" else pa.float64())
        for name, type_name in metadata.readstat_variable_types.items()
    )
    return LoadedTable(schema, read_columns, metadata.variable_value_labels, {})


def _convert_stata_dates(cells: pa.Array, display_format: str) -> pa.Array:
    """Convert `cells` to dates or timestamps if Stata's `display_format` declares them to be."""
    if _STATA_DATE_PATTERN.match(display_format):
        timestamps = convert_epoch_offsets(cells, MILLISECONDS_PER_DAY, _STATA_EPOCH_MILLISECONDS)
        return timestamps.cast(pa.date32(), safe=False)
    if _STATA_DATETIME_PATTERN.match(display_format):
        return convert_epoch_offsets(cells, 1, _STATA_EPOCH_MILLISECONDS)
    return cells
