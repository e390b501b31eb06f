"""Parse the data lines of a delimited text file into blocks of string cells.

Arrow parses a block in which each line is exactly one row. The slower `csv` module parses any
other block, and reports the line of an error.
"""

import csv
import io
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from prsrecal._core.exceptions import InputError
from prsrecal.files.cell_parsing import MAX_QUOTED_LENGTH
from prsrecal.files.formats.text_decoding import count_lines, iterate_line_blocks
from prsrecal.files.raw_tables import CellBlock

_MAX_TRAILING_BLANK_LINES = 100  # A block that ends in more is parsed by the `csv` module.


class TextDialect(NamedTuple):
    """The settings that are needed to parse a text file's data lines."""

    separator: str
    skipped_line_count: int  # The lines up to and including the header.
    header_width: int  # The number of fields that a row must have.
    padded_width: int  # `header_width` plus the empty fields due to trailing separators.
    has_backslash_escapes: bool  # A quote inside a value is \" and not "".


def iterate_text_blocks(path: Path, dialect: TextDialect) -> Iterator[CellBlock]:
    """Parse the data lines of `path`, and yield batches of rows with all columns as strings.

    `dialect` gives the separator, the number of lines to skip and the number of fields.
    """
    # The lines of a row whose quoted value continues in the next block.
    pending_text, pending_line = b"", 0
    for first_line, text in iterate_line_blocks(path):
        if first_line <= dialect.skipped_line_count:
            *skipped_lines, text = text.split(b"\n", dialect.skipped_line_count - first_line + 1)
            first_line += len(skipped_lines)
        if dialect.has_backslash_escapes:
            text = text.replace(b'\\"', b'""')
        if pending_text:
            first_line, text, pending_text = pending_line, pending_text + text, b""
        if not text or text.isspace():
            continue
        if dialect.separator == " ":
            text = _collapse_spaces(text)
        block = _parse_with_arrow(text, first_line, dialect)
        if block is None:
            block, pending_text, pending_line = _parse_with_csv_module(text, first_line, dialect)
        yield block
    if pending_text:
        raise InputError(
            f'line {pending_line} opens a quote (") that is never closed. Close or remove it.'
        )


def _collapse_spaces(text: bytes) -> bytes:
    """Rewrite the space-aligned lines in `text` with one space between fields and no padding."""
    text = text.replace(b"\t", b" ")
    if b'"' in text:  # Spaces within quotes belong to the value.
        return text
    byte_values = np.frombuffer(text, np.uint8)
    is_padding = byte_values == ord(" ")
    is_padding[1:] &= is_padding[:-1] | (byte_values[:-1] == ord("\n"))
    if is_padding.any():
        text = byte_values[~is_padding].tobytes()
    return text.replace(b" \n", b"\n")


def _parse_with_arrow(text: bytes, first_line: int, dialect: TextDialect) -> CellBlock | None:
    """Parse the delimited lines in `text` into rows of strings, with Arrow's fast CSV reader.

    `first_line` is the line number at which `text` starts, and `dialect` gives the separator and
    field count. Return None, so that the `csv` module is used, unless each line is one full row.
    """
    end = len(text)
    while end > len(text) - _MAX_TRAILING_BLANK_LINES and text[end - 2 : end] == b"\n\n":
        end -= 1
    text = text[:end]
    if b'"' in text:
        last_line_start = text.rfind(b"\n", 0, -1) + 1
        ends_inside_quote = text.count(b'"', last_line_start) % 2
        # Arrow treats a quote that follows a space as part of the value.
        if ends_inside_quote or f'{dialect.separator} "'.encode() in text or b'\n "' in text:
            return None
    names = list(map(str, range(dialect.padded_width)))
    try:
        cells = pyarrow.csv.read_csv(
            pa.BufferReader(text),
            pyarrow.csv.ReadOptions(column_names=names, block_size=end + 1, use_threads=False),
            pyarrow.csv.ParseOptions(delimiter=dialect.separator, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), check_utf8=False
            ),
        )
    except pa.ArrowInvalid:
        return None
    line_count = count_lines(text)
    if cells.num_rows != line_count:
        return None
    return CellBlock(cells, np.arange(first_line, first_line + line_count))


def _parse_with_csv_module(
    text: bytes, first_line: int, dialect: TextDialect
) -> tuple[CellBlock, bytes, int]:
    """Parse `text`, which starts on `first_line`, allowing blank lines and multi-line values.

    Return the complete rows, the text of a final row whose quote is still open (empty if there is
    none), and the line on which that row starts.
    """
    lines = io.StringIO(text.decode(), newline="\n").readlines()
    # The sentinel line becomes a row of its own, unless a quote is open.
    reader = csv.reader([*lines, "\n"], delimiter=dialect.separator, skipinitialspace=True)
    width = dialect.padded_width
    rows, line_numbers, consumed_count = [], [], 0
    try:
        for row in reader:
            if reader.line_num > len(lines):
                break
            start_index, consumed_count = consumed_count, reader.line_num
            line_number = first_line + start_index
            if consumed_count - start_index > 1:
                _reject_unmatched_quote(lines[start_index:consumed_count], line_number, dialect)
            if len(row) != width:
                if not "".join(row).strip() or lines[start_index].startswith("#"):
                    continue
                _check_field_count(row, lines[start_index], line_number, dialect)
                row = (row + [""] * width)[:width]
            rows.append(row)
            line_numbers.append(line_number)
    except csv.Error as error:
        raise InputError(
            f"line {first_line + consumed_count} has a very long value. "
            'Look for a quote (") that is not closed.'
        ) from error
    block = CellBlock.from_rows(rows, line_numbers, width)
    return block, "".join(lines[consumed_count:]).encode(), first_line + consumed_count


def _check_field_count(row: list[str], line: str, line_number: int, dialect: TextDialect) -> None:
    """Raise `InputError`, quoting `line`, if `row` has too few fields or too many values."""
    if len(row) < dialect.header_width or "".join(row[dialect.padded_width :]).strip():
        noun = "fields" if len(row) > 1 else "field"
        raise InputError(
            f"line {line_number} has {len(row)} {noun} but the header has {dialect.header_width}: "
            f"{line.strip()[:MAX_QUOTED_LENGTH]!r}. Give it one value for each column "
            "(NA if missing, in quotes if it holds the separator), or remove it."
        )


def _reject_unmatched_quote(lines: list[str], first_line: int, dialect: TextDialect) -> None:
    """Raise `InputError` if the `lines` that one quoted value spans are each a complete row.

    The quote is then a typing error, which would merge several people into one row.
    """
    separator = dialect.separator
    separator_count = dialect.header_width - 1
    if separator != " " and all(line.count(separator) == separator_count for line in lines):
        raise InputError(
            f'line {first_line} opens a quote (") that runs on to line '
            f"{first_line + len(lines) - 1}. Close or remove it."
        )
