"""Open a sheet of an Excel workbook as blocks of string cells, like those of a text file."""

import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, time
from itertools import islice
from pathlib import Path
from typing import Any

from prsrecal._core.column_names import match_column_name
from prsrecal._core.exceptions import InputError
from prsrecal._core.messages import make_unquoted_setting, suggest_closest_name
from prsrecal.files import size_limits
from prsrecal.files.cell_parsing import MAX_QUOTED_LENGTH, is_data_value
from prsrecal.files.header_detection import find_header_index, parse_header
from prsrecal.files.raw_tables import (
    CELLS_PER_BLOCK,
    PREVIEW_ROW_COUNT,
    CellBlock,
    RawTable,
    TextRow,
    count_nonempty_cells,
)
from prsrecal.files.row_validation import iterate_data_blocks

# Excel's own limits.
MAX_SHEET_ROWS = 1_048_576
MAX_SHEET_COLUMNS = 16_384
_MAX_EXACT_INTEGER = 2**53  # A float64 represents every smaller integer exactly.


def open_workbook(path: Path, sheet: str | None) -> RawTable:
    """Open `sheet` of the workbook at `path`, or by default its only sheet that has a table."""
    with _load_workbook(path) as workbook:
        title, preview_rows = _choose_sheet(workbook, sheet)
    left_margin = min((_count_leading_empty(row) for row in preview_rows if any(row)), default=0)
    preview_rows = [row[left_margin:] for row in preview_rows]
    if (header_index := find_header_index(preview_rows)) is None:
        raise InputError("no table was found in it. It needs a header and a row for each person.")
    header_row_number = header_index + 1
    data_rows = preview_rows[header_row_number:]
    header_names = parse_header(preview_rows[header_index], data_rows, f"row {header_row_number}")
    field_names = [""] * left_margin + header_names

    def iterate_blocks(requested_columns: list[str]) -> Iterator[CellBlock]:
        """Yield `requested_columns` from the data rows of the sheet."""
        blocks = _iterate_sheet_blocks(path, title, header_row_number, len(field_names))
        return iterate_data_blocks(blocks, field_names, requested_columns, "row")

    column_names = [name for name in field_names if name]
    return RawTable(column_names, iterate_blocks, data_rows, position_noun="row")


def _count_leading_empty(row: TextRow) -> int:
    """Return the number of empty cells before the first value in `row`, which must have one."""
    return next(index for index, cell in enumerate(row) if cell)


def _iterate_sheet_blocks(
    path: Path, title: str, skipped_row_count: int, width: int
) -> Iterator[CellBlock]:
    """Yield batches of the non-empty rows of sheet `title` in the workbook at `path`.

    The first `skipped_row_count` rows are skipped. Each row is padded to `width` cells, and a value
    beyond that raises `InputError`.
    """
    rows, row_numbers = [], []
    with _load_workbook(path) as workbook:
        numbered_rows = enumerate(_iterate_rows(workbook[title]), 1)
        for row_number, row in islice(numbered_rows, skipped_row_count, None):
            if extra_cell := next(filter(None, row[width:]), None):
                raise InputError(
                    f"row {row_number} has {extra_cell[:MAX_QUOTED_LENGTH]!r} in a column that has "
                    "no name. Name the column in the header, or remove it."
                )
            if any(row):
                rows.append(row[:width] + [""] * (width - len(row)))
                row_numbers.append(row_number)
            if len(rows) * width >= CELLS_PER_BLOCK:
                yield CellBlock.from_rows(rows, row_numbers, width)
                rows, row_numbers = [], []
    yield CellBlock.from_rows(rows, row_numbers, width)


@contextmanager
def _load_workbook(path: Path) -> Iterator[Any]:
    """Yield the read-only openpyxl workbook at `path`, and convert any error to `InputError`."""
    import openpyxl

    try:
        with path.open("rb") as file:
            content_bytes = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
            file_bytes = path.stat().st_size
            size_limits.check_bytes(content_bytes, file_bytes, size_limits.MAX_WORKBOOK_BYTES)
            with warnings.catch_warnings(action="ignore"):  # They concern styles, which are unused.
                workbook = openpyxl.load_workbook(
                    file, read_only=True, data_only=True, keep_links=False
                )
            yield workbook
    except InputError:
        raise
    except Exception as error:  # openpyxl has no exception type of its own for a damaged file.
        raise InputError(
            f"it is not a readable xlsx workbook ({error}). "
            "Unpack it if it is a zip archive, or save it again as xlsx or CSV."
        ) from error


def _format_cell(cell: Any) -> str:
    """Return the value of an openpyxl `cell` as text, with ISO dates and any leading zeros."""
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    if isinstance(value, float) and value.is_integer() and abs(value) < _MAX_EXACT_INTEGER:
        value = int(value)
    if type(value) is int and set(cell.number_format) == {"0"}:  # The ID 7 is displayed as 007.
        return str(value).zfill(len(cell.number_format))
    return str(value).strip()


def _iterate_rows(sheet: Any) -> Iterator[TextRow]:
    """Yield every row of the openpyxl `sheet` as strings."""
    sheet.reset_dimensions()  # Some programs store incorrect dimensions.
    for index, cells in enumerate(sheet.iter_rows()):
        if index >= MAX_SHEET_ROWS:
            raise InputError(
                f"the sheet is over Excel's limit of {MAX_SHEET_ROWS:,} rows. Use CSV."
            )
        yield [_format_cell(cell) for cell in cells]


def _contains_table(rows: list[TextRow]) -> bool:
    """Return whether a sheet's first `rows` look like a table of data, and not like notes.

    Among rows with several non-empty cells, one after the first must hold a number or a
    missing-value token such as NA.
    """
    multi_cell_rows = [row for row in rows if count_nonempty_cells(row) > 1]
    return any(is_data_value(cell) for row in multi_cell_rows[1:] for cell in row)


def _choose_sheet(workbook: Any, name: str | None) -> tuple[str, list[TextRow]]:
    """Return the title and first rows of the sheet `name`, or ("", []) if it is empty.

    If `name` is None, choose the only visible sheet of `workbook` that has a table, or else the
    only one that is not empty. Several candidates raise `InputError`.
    """
    titles = [sheet.title for sheet in workbook.worksheets]
    if name is None:
        titles = [title for title in titles if workbook[title].sheet_state == "visible"]
    elif title := match_column_name(name, titles):
        titles = [title]
    else:
        raise InputError(f"there is no sheet {name!r}. {suggest_closest_name(name, titles)}")
    previews = {
        title: list(islice(_iterate_rows(workbook[title]), PREVIEW_ROW_COUNT)) for title in titles
    }
    nonempty_titles = [title for title in titles if any(map(count_nonempty_cells, previews[title]))]
    table_titles = [title for title in nonempty_titles if _contains_table(previews[title])]
    candidates = table_titles or nonempty_titles
    if len(candidates) > 1:
        raise InputError(
            t"the sheets {', '.join(map(repr, candidates))} all hold data. Set "
            t"{make_unquoted_setting('sheet')}."
        )
    return (candidates[0], previews[candidates[0]]) if candidates else ("", [])
