"""Open a delimited text file: detect its separator and header from its first lines."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from math import inf
from pathlib import Path
from typing import NamedTuple

from prsrecal._core.column_names import is_id
from prsrecal._core.exceptions import InputError
from prsrecal.files.cell_parsing import is_data_value
from prsrecal.files.formats.compression import find_zip_member_path
from prsrecal.files.formats.delimited_parsing import TextDialect, iterate_text_blocks
from prsrecal.files.formats.genetics import infer_plink_header
from prsrecal.files.formats.text_decoding import iterate_line_blocks
from prsrecal.files.header_detection import find_header_index, parse_header
from prsrecal.files.raw_tables import (
    PREVIEW_ROW_COUNT,
    CellBlock,
    RawTable,
    TextRow,
    count_nonempty_cells,
)
from prsrecal.files.row_validation import iterate_data_blocks

_SEPARATORS = "\t;,| "  # In order of preference, for ties.
# A file with very long lines is previewed until it gives more than this many, or this many blocks.
_MIN_PREVIEW_LINES = 20
_MAX_PREVIEW_BLOCKS = 4
_MAX_LINES_PER_PREVIEW_BLOCK = 10 * PREVIEW_ROW_COUNT  # The excess allows for "##" comments.
_MAX_TRAILING_SEPARATORS = 1000  # It bounds the number of empty columns that are parsed.


class _TextLayout(NamedTuple):
    """The separator, header and first data rows of a text file."""

    separator: str
    header: TextRow
    data_rows: list[TextRow]
    header_end: int  # The number of preview lines up to and including the header.


def open_delimited_text(path: Path) -> RawTable:
    """Open the text table at `path`, which may be compressed."""
    lines = _read_first_lines(path)
    separators = _SEPARATORS
    if lines and (excel_hint := re.fullmatch(r'"?sep=([\t;,| ])"?\W*', lines[0])):
        separators, lines[0] = excel_hint[1], "\n"
    content_indices = (
        index for index, line in enumerate(lines) if line.strip() and not line.startswith("##")
    )
    start = next(content_indices, 0)
    lines = lines[start : start + PREVIEW_ROW_COUNT]
    # R's write.table quotes its header, and escapes a quote with a backslash where CSV doubles it.
    has_backslash_escapes = bool(lines) and bool(re.match(r'"[^"]*"[ \t]"', lines[0]))
    if has_backslash_escapes:
        lines = [line.replace('\\"', '""') for line in lines]
    content_path = find_zip_member_path(path) or path
    if lines and (plink_header := infer_plink_header(content_path, lines[0].split())):
        data_rows, _ = _split_lines(lines, " ")
        layout = _TextLayout(" ", plink_header, data_rows, header_end=0)
    else:
        layout = _detect_layout(lines, separators)
    header_line = start + layout.header_end
    field_names = parse_header(layout.header, layout.data_rows, f"line {header_line}")
    # Trailing separators are kept as unnamed fields, so that Arrow can parse the lines.
    padded_names = field_names + [""] * _count_trailing_fields(layout.data_rows, len(field_names))
    dialect = TextDialect(
        layout.separator, header_line, len(field_names), len(padded_names), has_backslash_escapes
    )

    def iterate_blocks(requested_columns: list[str]) -> Iterator[CellBlock]:
        """Yield `requested_columns` from the data rows of the file."""
        blocks = iterate_text_blocks(path, dialect)
        return iterate_data_blocks(blocks, padded_names, requested_columns, "line")

    return RawTable(
        [name for name in field_names if name],
        iterate_blocks,
        layout.data_rows,
        layout.separator,
        has_hash_header=layout.header[0].startswith("#"),
    )


def _read_first_lines(path: Path) -> list[str]:
    """Return enough leading lines of `path` to detect its layout."""
    lines: list[str] = []
    for _, text in islice(iterate_line_blocks(path), _MAX_PREVIEW_BLOCKS):
        lines += [line.decode() for line in islice(io.BytesIO(text), _MAX_LINES_PER_PREVIEW_BLOCK)]
        if len(lines) > _MIN_PREVIEW_LINES:
            break
    return lines


def _count_trailing_fields(rows: list[TextRow], header_width: int) -> int:
    """Count the empty fields that trailing separators add to every non-blank row in `rows`.

    `header_width` is the number of fields in the header. If any row has a value beyond that, the
    result is 0.
    """
    if any(any(row[header_width:]) for row in rows):
        return 0
    min_width = min((len(row) for row in rows if count_nonempty_cells(row)), default=0)
    return max(0, min(min_width - header_width, _MAX_TRAILING_SEPARATORS))


def _detect_layout(lines: list[str], separators: str) -> _TextLayout:
    """Detect the separator, header and data rows from the first `lines` of a text file.

    The one of `separators` is chosen that maximises the number of rows whose field count agrees
    with the header, minus the number that disagree. If none applies, the file is one column.
    """
    best_layout, best_score = None, -inf
    for separator in separators:
        layout = _try_separator(lines, separator)
        if layout is None:
            continue
        rows = layout.data_rows
        consistent_count = _count_consistent_rows(layout.header, rows)
        if separator == " " and rows and not consistent_count:
            # The spaces may be inside one column's name, unless they also split every data row.
            splits_every_row = all(len(row) > 1 and is_data_value(row[-1]) for row in rows)
            if best_layout or not splits_every_row:
                continue
        score = consistent_count - (len(rows) - consistent_count)
        if score > best_score:
            best_layout, best_score = layout, score
    if best_layout:
        return best_layout
    rows, end_lines = _split_lines(lines, "\t")
    if (header_index := find_header_index(rows)) is None:
        raise InputError("no table was found in it. It needs a header and a line for each person.")
    return _TextLayout("\t", rows[header_index], rows[header_index + 1 :], end_lines[header_index])


def _try_separator(lines: list[str], separator: str) -> _TextLayout | None:
    """Split `lines` at `separator` into a header and data rows; None if under two columns."""
    if not any(separator in line for line in lines):
        return None
    rows, end_lines = _split_lines(lines, separator)
    if (header_index := find_header_index(rows)) is None:
        return None
    header, header_end = rows[header_index], end_lines[header_index]
    data_rows = [row for row in rows[header_index + 1 :] if count_nonempty_cells(row)]
    is_header_quoted = lines[header_end - 1].startswith('"')
    if _has_row_names(header, data_rows, separator, is_header_quoted):
        header = ["", *header]
    return _TextLayout(separator, header, data_rows, header_end) if len(header) > 1 else None


def _count_consistent_rows(header: TextRow, rows: list[TextRow]) -> int:
    """Count the `rows` whose number of fields agrees with `header`.

    Such a row has a field for every named column, and no value beyond the header's last field.
    """
    named_width = max(index for index, cell in enumerate(header) if cell) + 1
    return sum(len(row) >= named_width and not any(row[len(header) :]) for row in rows)


def _split_lines(lines: list[str], separator: str) -> tuple[list[TextRow], list[int]]:
    """Split `lines` at `separator`. Return the rows, and the 1-based line on which each ends."""
    if separator == " ":
        lines = [line.replace("\t", " ").strip(" \n") + "\n" for line in lines]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, end_lines = [], []
    try:
        for row in reader:
            rows.append([cell.strip() for cell in row])
            end_lines.append(reader.line_num)
    except csv.Error:
        # A field is too long. Either the separator is wrong, or parsing will report the line.
        pass
    return rows, end_lines


def _has_row_names(
    header: TextRow, data_rows: list[TextRow], separator: str, is_header_quoted: bool
) -> bool:
    """Return whether `data_rows` start with row names that `header` omits, as R writes them."""
    if not data_rows or any(len(row) != len(header) + 1 for row in data_rows):
        return False
    first_column = [row[0] for row in data_rows]
    if len(set(first_column)) < len(first_column) or not any(row[-1] for row in data_rows):
        return False
    # Otherwise the extra field is more likely due to a decimal comma or a space inside a value.
    is_plausible = all(map(str.isdigit, first_column)) or not any(map(is_id, header))
    return is_header_quoted or (separator != "," and len(header) > 1 and is_plausible)
