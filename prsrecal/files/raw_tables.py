"""Define the form in which every file format supplies its cells, before type inference."""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from prsrecal.files.cell_parsing import find_decimal_marks

type FilePath = str | os.PathLike[str]
type TextRow = list[str]
"""The cells of one row, as strings."""

PREVIEW_ROW_COUNT = 200
"""The number of leading rows from which the header and the separator are detected."""
CELLS_PER_BLOCK = 500_000
"""The target size of a block from a workbook or a typed file. It bounds the memory used."""
_PREVIEW_COLUMN_COUNT = 200  # The number of leading columns that are searched for decimal marks.


class CellBlock(NamedTuple):
    """Consecutive rows of a table, with the line of the file on which each row starts."""

    cells: pa.Table
    line_numbers: np.ndarray

    @classmethod
    def from_rows(
        cls, rows: list[TextRow], line_numbers: list[int], column_count: int
    ) -> CellBlock:
        """Build a block from `rows` of `column_count` cells. The columns are named "0", "1"..."""
        flat_cells = pa.array([cell for row in rows for cell in row], pa.string())
        row_offsets = np.arange(len(rows)) * column_count
        columns = [flat_cells.take(row_offsets + index) for index in range(column_count)]
        names = list(map(str, range(column_count)))
        return cls(pa.table(columns, names=names), np.array(line_numbers, int))


@dataclass
class RawTable:
    """An opened table of any format, whose cells have not been interpreted."""

    column_names: list[str]
    # Yields the named columns. Every call starts again at the first row.
    iterate_blocks: Callable[[list[str]], Iterator[CellBlock]]
    preview_rows: list[TextRow] = field(default_factory=list)  # The first rows below the header.
    separator: str | None = None  # None unless the file is delimited text.
    position_noun: str = "line"  # "line" or "row", for messages
    has_hash_header: bool = False  # The header starts with "#", as PLINK 2 writes it.
    string_columns: frozenset[str] = frozenset()  # The file declares these to be strings.
    value_labels: Mapping[str, Mapping[float, str]] = field(default_factory=dict)  # By column.
    # The reason that each of these cannot be read, as a predicate such as "holds durations".
    unreadable_columns: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def _unambiguous_marks(self) -> set[str]:
        """The decimal marks ("." or ",") that numbers in the file's first rows show unambiguously.

        For example, 0,5 shows a decimal comma, but 1,234 could have a thousands separator.
        """
        marks: set[str] = set()
        for row in self.preview_rows:
            for cell in row[:_PREVIEW_COLUMN_COUNT]:
                if len(candidates := find_decimal_marks(cell)) == 1:
                    marks |= candidates
        return marks

    def infer_decimal_mark(self, punctuation: str) -> str | None:
        """Return the decimal mark for a column of values like 1.234 or 1,234, or None if unknown.

        `punctuation` is the point or comma in those values. For a comma, the result is the one
        decimal mark that the file's unambiguous numbers use. A point is decimal, unless the file
        has decimal commas, or has semicolon separators and no unambiguous number.
        """
        marks = self._unambiguous_marks
        if punctuation == ",":
            return next(iter(marks)) if len(marks) == 1 else None
        is_ambiguous = "," in marks or (self.separator == ";" and not marks)
        return None if is_ambiguous else "."


def count_nonempty_cells(row: TextRow) -> int:
    """Return the number of cells in `row` that are not the empty string."""
    return len(row) - row.count("")
