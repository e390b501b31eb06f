"""Find the header among a table's first rows, and derive the column names from it."""

import re
from collections import Counter

from prsrecal._core.column_names import is_id, normalize_column_name
from prsrecal._core.exceptions import InputError
from prsrecal.files import size_limits
from prsrecal.files.cell_parsing import (
    FORMULA_ESCAPE_PATTERN,
    MAX_QUOTED_LENGTH,
    is_data_value,
    is_number,
)
from prsrecal.files.raw_tables import TextRow, count_nonempty_cells

ROW_NAME_COLUMN = "row_name"
"""The name given to an unnamed first column that may hold IDs."""
MAX_INSPECTED_CELLS = 50
"""The number of leading cells that classify a row. It bounds the cost for wide tables."""


def find_header_index(rows: list[TextRow]) -> int | None:
    """Return the index of the header in `rows`, or None if all are empty or ``##`` comments.

    The header is normally the row with the most non-empty cells above the first data row, which is
    the first row of typical width that holds a number or a missing-value token.
    """
    widths = [count_nonempty_cells(row) for row in rows]
    candidates = [i for i, row in enumerate(rows) if widths[i] and not row[0].startswith("##")]
    if not candidates:
        return None
    # Use the second half of the rows, because titles and comments come first.
    width_counts = Counter(widths[i] for i in candidates[len(candidates) // 2 :])
    modal_width = max(width_counts, key=lambda width: (width_counts[width], width))

    def has_id_name(index: int) -> bool:
        """Return whether row `index` has an ID column's name, such as IID, as a header would.

        The row may have at most one non-empty cell fewer than the table's most common count.
        """
        # Require the suffix "id", because "patient" and "sample" can also be values.
        cells = rows[index][:MAX_INSPECTED_CELLS]
        has_name = any(is_id(cell) and normalize_column_name(cell).endswith("id") for cell in cells)
        return has_name and widths[index] >= modal_width - 1

    def is_data_row(index: int) -> bool:
        """Return whether row `index` looks like data, and not like a header or a title.

        It must have at least the most common count of non-empty cells, a number or a missing-value
        token, and no ID column's name such as IID.
        """
        is_full_width = widths[index] >= modal_width
        return is_full_width and any(map(is_data_value, rows[index])) and not has_id_name(index)

    data_index = next(filter(is_data_row, candidates), None)
    if data_index is None:  # Every cell is text, so only its width distinguishes a title.
        min_width = max(modal_width - 1, min(modal_width, 2))
        return next(i for i in candidates if widths[i] >= min_width)

    def rank_candidate(index: int) -> tuple[bool, bool, int, bool]:
        """Return the sort key of row `index` as a header. The greatest key is chosen.

        In order of priority: it is not a comment, it names an ID column, its count of non-empty
        cells, and it lies between a blank row and the first data row.
        """
        row = rows[index]
        is_comment = row[0].startswith("# ") or row[0] == "#"
        width = widths[index]
        if row[0] == "" and not any(map(is_data_value, row[:MAX_INSPECTED_CELLS])):
            width += 1  # The column of row names has no name.
        is_between_blank_and_data = index == data_index - 1 and index > 0 and not widths[index - 1]
        return not is_comment, has_id_name(index), width, is_between_blank_and_data

    rows_above = (i for i in candidates if i < data_index)
    best_index = max(rows_above, key=rank_candidate, default=data_index)
    # Below a one-cell title, a mostly textual row is a header in which some names are numbers.
    is_title = widths[best_index] == 1 and modal_width > 2
    is_mostly_text = 2 * sum(map(is_data_value, rows[data_index])) < widths[data_index]
    return data_index if is_title and is_mostly_text else best_index


def parse_header(header: TextRow, data_rows: list[TextRow], location: str) -> list[str | None]:
    """Validate `header`, and return a name for each field.

    The name is "" for an unnamed field, and None for a first column of row numbers, which is
    dropped. `data_rows` are the first rows below the header. `location`, such as "line 1", is the
    header's position, for messages.
    """
    size_limits.check_shape(column_count=len(header))
    if all(is_number(cell) for cell in header if cell):
        raise InputError(
            f"{location} holds only numbers, starting {header[0][:MAX_QUOTED_LENGTH]!r}. "
            "Add a line of column names."
        )
    names = [" ".join(re.sub(FORMULA_ESCAPE_PATTERN, r"\1", cell).split()) for cell in header]
    names[0] = names[0].removeprefix("#").strip()
    while names and not names[-1]:
        names.pop()
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise InputError(
                f"{location} has {count} columns named {name!r}. Rename or remove all but one."
            )
    if not names:
        raise InputError(f"{location} names no columns. Add a line of column names.")
    data_rows = [row for row in data_rows if count_nonempty_cells(row)]
    if len(data_rows) > 1 and _is_units_row(names, data_rows[0], data_rows[1]):
        excerpt = ", ".join(filter(None, data_rows[0]))[:MAX_QUOTED_LENGTH]
        raise InputError(
            f"the row below the header on {location} has no numbers ({excerpt!r}) and looks like "
            "units or a second header. Remove it."
        )
    first_column = [row[0] for row in data_rows]
    if names[0] in ("", "Unnamed: 0") and any(first_column):  # R's or pandas' index
        is_redundant = (
            _is_row_numbering(first_column) or any(map(is_id, names)) or ROW_NAME_COLUMN in names
        )
        return [None if is_redundant else ROW_NAME_COLUMN, *names[1:]]
    return list(names)


def _is_row_numbering(cells: list[str]) -> bool:
    """Return whether `cells` are consecutive integers that start at 0 or 1."""
    return any(cells == list(map(str, range(start, start + len(cells)))) for start in (0, 1))


def _is_units_row(names: list[str], row: TextRow, next_row: TextRow) -> bool:
    """Return whether `row`, the first below the header `names`, looks like units and not data.

    Such a row has no ID, and has text but no numbers in the columns where `next_row` has numbers.
    One text cell suffices if `names` includes an ID column. Otherwise two are required.
    """
    columns = list(zip(names, row, next_row, strict=False))
    id_cells = [cell for name, cell, _ in columns if is_id(name)]
    above_numbers = [cell for name, cell, below in columns if is_number(below) and not is_id(name)]
    if any(id_cells) or any(map(is_number, above_numbers)):
        return False
    text_count = sum(bool(cell) and not is_data_value(cell) for cell in above_numbers)
    return text_count >= (1 if id_cells else 2)
