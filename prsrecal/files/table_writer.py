"""Write tables atomically, never over an input, and with spreadsheet formulas escaped."""

import codecs
import gzip
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from prsrecal._core.atomic_writes import write_atomically
from prsrecal._core.exceptions import InputError
from prsrecal.files.cell_parsing import MAX_QUOTED_LENGTH
from prsrecal.files.raw_tables import FilePath

_SEPARATOR_BY_EXTENSION = {".csv": ",", ".tsv": "\t", ".txt": "\t"}
_EXTENSIONS = (
    *_SEPARATOR_BY_EXTENSION,
    *(f"{extension}.gz" for extension in _SEPARATOR_BY_EXTENSION),
    *(".parquet", ".xlsx"),
)
_BATCH_ROWS = 100_000  # The number of rows that are converted at once. It bounds the memory used.
_GZIP_LEVEL = 3  # From 1 (fastest) to 9 (smallest).
_MAX_WORKBOOK_CELL_LENGTH = 32_767  # Excel's limit, in characters.


def check_output(path: FilePath, inputs: Iterable[FilePath] = ()) -> None:
    """Raise `InputError` if `path` would replace an input or cannot be created.

    Call it before a long computation, so that the error comes early.

    Parameters
    ----------
    path : str or path
        The file to be written, of any kind.
    inputs : list of paths
        Files to protect, under any of their names: symbolic and hard links count. Other outputs,
        which need not exist yet, can be listed too.

    Examples
    --------
    >>> check_output("cohort.csv", ["./cohort.csv"])
    Traceback (most recent call last):
    prsrecal.errors.InputError: Cannot write cohort.csv: it would replace ./cohort.csv. ...
    """
    target = Path(os.path.realpath(path))
    for input_path in [inputs] if isinstance(inputs, str | os.PathLike) else inputs:
        is_same_file = target == Path(os.path.realpath(input_path))
        with suppress(OSError):  # Either file may not exist yet.
            is_same_file = is_same_file or target.samefile(input_path)
        if is_same_file:
            raise InputError(
                f"Cannot write {path}: it would replace {input_path}. Choose another name."
            )
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {path}: there is no directory {target.parent}. Create it.")
    if target.exists() and not target.is_file():
        raise InputError(f"Cannot write {path}: it is not an ordinary file. Give a file's name.")
    if not os.access(target.parent, os.W_OK):
        raise InputError(f"Cannot write {path}: its directory is read-only. Choose another.")


def table_format(path: FilePath) -> str:
    """Return the extension of `path` by which `write_table` chooses a format.

    An unsupported extension raises `InputError`.

    Examples
    --------
    >>> table_format("risks.TSV.gz")
    '.tsv.gz'
    """
    for extension in _EXTENSIONS:
        if Path(path).name.lower().endswith(extension):
            return extension
    raise InputError(f"Cannot tell the format of {path}. End it in {', '.join(_EXTENSIONS)}.")


def write_table(
    table: pd.DataFrame | Iterable[pd.DataFrame],
    path: FilePath,
    *,
    inputs: Iterable[FilePath] = (),
    bom: bool = False,
) -> int:
    """Write a table, or a stream of its chunks, without its index.

    The file appears only when it is complete. Text such as ``=1+1`` stays text in a spreadsheet:
    in CSV and TSV it gets a leading apostrophe, which `read_table` removes.

    Parameters
    ----------
    table : DataFrame or iterable of DataFrames
        Chunks must have the same columns.
    path : str or path
        The output, with the extension .csv, .tsv or .txt (each also with .gz), .parquet or
        .xlsx.
    inputs : list of paths
        Files that must not be replaced; see `check_output`.
    bom : bool
        Start a text file with a byte-order mark, so that Excel reads it as UTF-8.

    Returns
    -------
    int
        The number of rows written.

    Examples
    --------
    >>> path = getfixture("tmp_path") / "risks.csv"
    >>> write_table(pd.DataFrame({"IID": ["001", "=1+1"], "risk": [0.25, None]}), path)
    2
    >>> print(path.read_text())
    IID,risk
    001,0.25
    '=1+1,NA
    """
    check_output(path, inputs)
    extension, row_count = table_format(path), 0

    def iterate_batches() -> Iterator[pa.Table]:
        """Yield the chunks as Arrow tables of at most `_BATCH_ROWS` rows, and count the rows."""
        nonlocal row_count
        names = None
        for chunk in [table] if isinstance(table, pd.DataFrame) else table:
            names = list(chunk.columns) if names is None else names
            if not names or list(chunk.columns) != names:
                raise InputError(f"Cannot write {path}: every chunk needs the same columns.")
            row_count += len(chunk)
            # An empty chunk still yields one batch, which supplies the header.
            for start in range(0, max(len(chunk), 1), _BATCH_ROWS):
                batch = chunk.iloc[start : start + _BATCH_ROWS]
                arrays = [_convert_to_arrow(values) for _, values in batch.items()]
                yield pa.table(arrays, names=list(map(str, names)))

    with write_atomically(path) as temporary_path:
        batches = iterate_batches()
        if (first_batch := next(batches, None)) is None:
            raise InputError(f"Cannot write {path}: there is no table to write.")
        batches = chain([first_batch], batches)
        if extension == ".parquet":
            _write_parquet(first_batch.schema, batches, temporary_path)
        elif extension == ".xlsx":
            _write_workbook(first_batch.column_names, batches, temporary_path)
        else:
            _write_text(first_batch.column_names, batches, temporary_path, extension, bom)
    return row_count


def _convert_to_arrow(values: pd.Series) -> pa.Array:
    """Convert `values` to Arrow. Numbers and booleans keep their type; others become strings."""
    if values.dtype.kind in "iufb":
        return pa.array(values, from_pandas=True)
    try:
        return pa.array(values.to_numpy(object), pa.string(), from_pandas=True)
    except pa.ArrowInvalid, pa.ArrowTypeError:
        return pa.array(
            values.astype(str).to_numpy(object), pa.string(), mask=values.isna().to_numpy()
        )


def _format_text_fields(cells: pa.Array, is_only_column: bool = False) -> pa.Array:
    """Format `cells` as fields of delimited text, with formulas escaped and separators quoted.

    If `is_only_column` is true, an empty string is quoted so that its line is not blank.
    """
    if not pa.types.is_string(cells.type):
        return cells.cast(pa.string()).fill_null("NA")
    cells = cells.fill_null("")
    if pc.any(pc.match_substring_regex(cells, "^[-=+@'\\s]|[\"\r\n,;\t]")).as_py():
        # A negative integer, which biobanks use as an ID, is not a formula.
        escaped = pc.replace_substring_regex(cells, r"^\s*('*[-=+@])", r"'\1")
        cells = pc.if_else(pc.match_substring_regex(cells, r"^-\d+$"), cells, escaped)
        quoted = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
        # Quote every common separator, because a spreadsheet may split on a different one.
        cells = pc.if_else(pc.match_substring_regex(cells, '["\r\n,;\t]'), quoted, cells)
    return pc.if_else(pc.equal(cells, ""), '""', cells) if is_only_column else cells


def _write_text(
    names: list[str], batches: Iterable[pa.Table], path: Path, extension: str, bom: bool
) -> None:
    """Write the header `names` and then `batches` to `path` as UTF-8 delimited text.

    `extension` selects the separator and the compression, and `bom` adds a byte-order mark.
    """
    separator = _SEPARATOR_BY_EXTENSION[extension.removesuffix(".gz")]
    with path.open("wb") as file:
        # Omit gzip's file name and timestamp, so that equal tables give identical files.
        is_compressed = extension.endswith(".gz")
        stream = gzip.GzipFile("", "wb", _GZIP_LEVEL, file, mtime=0) if is_compressed else file
        with stream:
            if bom:
                stream.write(codecs.BOM_UTF8)
            header = separator.join(_format_text_fields(pa.array(names)).to_pylist())
            stream.write(f"{header}\n".encode())
            for batch in filter(len, batches):
                fields = [
                    _format_text_fields(column.combine_chunks(), is_only_column=len(names) == 1)
                    for column in batch.columns
                ]
                lines = pc.binary_join_element_wise(*fields, separator)
                text = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")
                stream.write(text[0].as_buffer())
                stream.write(b"\n")


def _write_parquet(schema: pa.Schema, batches: Iterable[pa.Table], path: Path) -> None:
    """Write `batches` to `path` as Parquet, casting each one to `schema`."""
    import pyarrow.parquet as pq

    with pq.ParquetWriter(path, schema) as writer:
        for batch in batches:
            try:
                writer.write_table(batch.cast(schema))
            except pa.ArrowException as error:
                raise InputError(f"Every chunk needs the same types: {error}.") from error


def _write_workbook(names: list[str], batches: Iterable[pa.Table], path: Path) -> None:
    """Write the header `names` and then `batches` to `path` as a workbook with one sheet."""
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    from prsrecal.files.formats.workbook import MAX_SHEET_COLUMNS, MAX_SHEET_ROWS

    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet("table")

    def create_cell(value: Any) -> Any:
        """Return `value` as a workbook cell typed as text or number, so that it is not a formula.

        None and booleans are returned unchanged.
        """
        if value is None or isinstance(value, bool):
            return value
        text = str(value)
        if len(text) > _MAX_WORKBOOK_CELL_LENGTH or ILLEGAL_CHARACTERS_RE.search(text):
            raise InputError(
                f"A workbook cannot hold the text {text[:MAX_QUOTED_LENGTH]!r}. Write CSV instead."
            )
        # An explicit type keeps formulas as text, and keeps all 17 digits of a number.
        cell = WriteOnlyCell(sheet, text)
        cell.data_type = "s" if isinstance(value, str) or np.isinf(value) else "n"
        return cell

    try:
        sheet.append([create_cell(name) for name in names])
        row_count = 1
        for batch in batches:
            row_count += len(batch)
            if row_count > MAX_SHEET_ROWS or len(names) > MAX_SHEET_COLUMNS:
                raise InputError(
                    f"A sheet holds at most {MAX_SHEET_ROWS:,} rows and {MAX_SHEET_COLUMNS:,} "
                    "columns. Write CSV or Parquet instead."
                )
            for row in zip(*(column.to_pylist() for column in batch.columns), strict=True):
                sheet.append([create_cell(value) for value in row])
    finally:
        workbook.save(path)  # This also removes openpyxl's temporary file.
