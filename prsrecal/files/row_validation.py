"""Drop empty rows, and reject rows that are not data: repeated headers and totals."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prsrecal._core.column_names import is_id, normalize_column_name
from prsrecal._core.exceptions import InputError
from prsrecal.files.cell_parsing import MAX_QUOTED_LENGTH, find_first_true, is_data_value
from prsrecal.files.header_detection import MAX_INSPECTED_CELLS
from prsrecal.files.raw_tables import CellBlock

_TOTALS_PATTERN = r"(?i)((grand |sub-?)?totals?|sum|summe|gesamt|mean|average|median)\s*(:|\(.*\))?"
_FOOTER_ROW_COUNT = 3  # The number of final rows that are searched for totals.
_TERM_COLUMN_KEYS = {"term", "predictor", "variable"}
"""A table with such a column lists coefficients, and its last row can be the model's "mean"."""


def iterate_data_blocks(
    blocks: Iterable[CellBlock],
    field_names: list[str | None],
    requested_columns: list[str],
    position_noun: str,
) -> Iterator[CellBlock]:
    """Yield the `requested_columns` of `blocks`, which are batches of rows, without empty rows.

    `field_names` names each column, with "" if it is unnamed and None if it holds row numbers.
    `position_noun` is "line" or "row", for messages. A value in an unnamed column, a repeated
    header or a totals row raises `InputError`.
    """
    column_indices = {name: index for index, name in enumerate(field_names) if name}
    first_index = min(column_indices.values())
    last_block = None
    for block in blocks:
        # In a one-column table, an empty cell is a missing value.
        if len(field_names) > 1:
            block = _drop_empty_rows(block)
        if not len(block.line_numbers):
            continue
        _reject_unnamed_values(block, field_names, position_noun)
        _reject_repeated_header(block, column_indices, position_noun)
        last_block = block
        cells = block.cells.select([column_indices[name] for name in requested_columns])
        yield CellBlock(cells.rename_columns(requested_columns), block.line_numbers)
    if last_block is not None and _TERM_COLUMN_KEYS.isdisjoint(
        map(normalize_column_name, column_indices)
    ):
        id_index = first_index if is_id(str(field_names[first_index])) else None
        _reject_totals_row(last_block, id_index, position_noun)


def _drop_empty_rows(block: CellBlock) -> CellBlock:
    """Return `block` without the rows in which every cell is empty or whitespace."""
    is_empty = np.ones(len(block.line_numbers), bool)
    for index in range(block.cells.num_columns):
        is_empty &= pc.equal(pc.utf8_trim_whitespace(block.cells.column(index)), "").to_numpy()
        if not is_empty.any():
            return block
    return CellBlock(block.cells.filter(~is_empty), block.line_numbers[~is_empty])


def _reject_unnamed_values(
    block: CellBlock, field_names: list[str | None], position_noun: str
) -> None:
    """Raise `InputError` if `block` has a value in a column that is "" in `field_names`."""
    for column_index, name in enumerate(field_names):
        if name != "":
            continue
        cells = pc.utf8_trim_whitespace(block.cells.column(column_index))
        if (row_index := find_first_true(pc.not_equal(cells, ""))) is not None:
            cell = cells[row_index].as_py()[:MAX_QUOTED_LENGTH]
            raise InputError(
                f"{position_noun} {block.line_numbers[row_index]} has {cell!r} in column "
                f"{column_index + 1}, which has no name. Name the column in the header, or "
                "remove it."
            )


def _reject_repeated_header(
    block: CellBlock, column_indices: dict[str, int], position_noun: str
) -> None:
    """Raise `InputError` if a row of `block` repeats the header, as in concatenated files.

    `column_indices` maps column names to indices, and its first two columns are compared.
    `position_noun` is "line" or "row", for the message.
    """
    is_header = np.ones(len(block.line_numbers), bool)
    for name, index in islice(column_indices.items(), 2):
        spellings = pa.array([name, f"#{name}", f"\ufeff{name}"])
        is_header &= pc.is_in(block.cells.column(index), value_set=spellings).to_numpy()
        if not is_header.any():
            return
    raise InputError(
        f"{position_noun} {block.line_numbers[is_header.argmax()]} repeats the header "
        f"({next(iter(column_indices))!r}...), as when files are concatenated. "
        f"Remove that {position_noun}."
    )


def _reject_totals_row(block: CellBlock, id_index: int | None, position_noun: str) -> None:
    """Raise `InputError` if one of the final rows of `block` appears to hold totals.

    Such a row has a label like "Total" as its first text cell, or is the last row and is empty in
    the ID column `id_index`. That cell must also be unique in its column of the block.
    """
    row_count = len(block.line_numbers)
    columns = block.cells.columns[:MAX_INSPECTED_CELLS]
    for row_index in range(max(row_count - _FOOTER_ROW_COUNT, 0), row_count):
        row = [column[row_index].as_py() for column in columns]
        text_indices = (i for i, cell in enumerate(row) if cell.strip() and not is_data_value(cell))
        label_index = next(text_indices, None)
        is_last_of_several = row_index == row_count - 1 and row_count > 1
        if label_index is not None and re.fullmatch(_TOTALS_PATTERN, row[label_index].strip()):
            cause, column_index = f"is labelled {row[label_index].strip()!r}", label_index
        elif id_index is not None and is_last_of_several and not row[id_index].strip():
            cause, column_index = "has no ID", id_index
        else:
            continue
        if pc.sum(pc.equal(columns[column_index], row[column_index])).as_py() == 1:
            raise InputError(
                f"{position_noun} {block.line_numbers[row_index]} {cause} and looks like a totals "
                f"row, not a person. Remove that {position_noun}."
            )
