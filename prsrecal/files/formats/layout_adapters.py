"""Convert the layouts of pygscatalog and All of Us to layouts that the reader supports."""

from collections.abc import Iterator
from copy import replace

import pyarrow as pa
import pyarrow.compute as pc

from prsrecal._core.exceptions import InputError
from prsrecal.files.cell_parsing import find_first_true
from prsrecal.files.raw_tables import CellBlock, RawTable

_PYGSCATALOG_TO_PGSC_CALC = {
    "sample_id": "IID",
    "accession": "PGS",
    "score": "SUM",
    "score_avg": "AVG",
    "allele_count": "DENOM",
    "sampleset": "sampleset",
}
_PCA_COLUMN = "pca_features"


def adapt_layout(table: RawTable) -> RawTable:
    """Convert a `table` from pygscatalog or All of Us to standard columns; leave others unchanged.

    pygscatalog's columns get pgsc_calc's names. All of Us's list of principal components is split
    into PC1, PC2 and so on.
    """
    if {"sampleset", "accession", "sample_id", "score"} <= set(table.column_names):
        return _rename_pygscatalog_columns(table)
    readable_names = set(table.column_names) - set(table.unreadable_columns)
    if _PCA_COLUMN in readable_names and "PC1" not in table.column_names:
        return _expand_principal_components(table)
    return table


def _rename_pygscatalog_columns(table: RawTable) -> RawTable:
    """Give pygscatalog's `table` of polygenic scores pgsc_calc's column names; drop the rest."""
    stored_names = {
        _PYGSCATALOG_TO_PGSC_CALC[name]: name
        for name in table.column_names
        if name in _PYGSCATALOG_TO_PGSC_CALC
    }

    def iterate_blocks(requested_columns: list[str]) -> Iterator[CellBlock]:
        """Yield `requested_columns`, which are named as pgsc_calc names them."""
        for block in table.iterate_blocks([stored_names[name] for name in requested_columns]):
            yield CellBlock(block.cells.rename_columns(requested_columns), block.line_numbers)

    string_columns = frozenset(
        name for name, stored in stored_names.items() if stored in table.string_columns
    )
    return replace(
        table,
        column_names=list(stored_names),
        iterate_blocks=iterate_blocks,
        string_columns=string_columns,
    )


def _expand_principal_components(table: RawTable) -> RawTable:
    """Add the columns PC1, PC2, ... to `table`, from All of Us's list in ``pca_features``."""
    blocks = table.iterate_blocks([_PCA_COLUMN])
    first_block = next((block for block in blocks if len(block.line_numbers)), None)
    pc_count = 0
    if first_block:
        first_lists = _parse_lists(first_block.cells[_PCA_COLUMN])
        pc_count = pc.max(pc.list_value_length(first_lists)).as_py() or 0
    pc_names = [f"PC{index + 1}" for index in range(pc_count)]

    def iterate_blocks(requested_columns: list[str]) -> Iterator[CellBlock]:
        """Yield `requested_columns`, which may include the principal components."""
        stored_names = [_PCA_COLUMN if name in pc_names else name for name in requested_columns]
        for cells, line_numbers in table.iterate_blocks(list(dict.fromkeys(stored_names))):
            if set(requested_columns) & set(pc_names):
                lists = _parse_lists(cells[_PCA_COLUMN])
                has_wrong_length = pc.not_equal(pc.list_value_length(lists), pc_count)
                if (row_index := find_first_true(has_wrong_length)) is not None:
                    raise InputError(
                        f"{table.position_noun} {line_numbers[row_index]} does not list {pc_count} "
                        f"principal components in {_PCA_COLUMN!r}, as others do. Correct it, or "
                        "empty the cell."
                    )
                for index, name in enumerate(pc_names):
                    cells = cells.append_column(name, pc.list_element(lists, index).fill_null(""))
            yield CellBlock(cells.select(requested_columns), line_numbers)

    return replace(
        table, column_names=[*table.column_names, *pc_names], iterate_blocks=iterate_blocks
    )


def _parse_lists(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Split `cells` like "[0.1, 0.2]" into lists of strings. A cell without a bracket is null."""
    cells = pc.utf8_trim_whitespace(cells.cast(pa.string()))
    contents = pc.if_else(pc.starts_with(cells, "["), pc.utf8_trim(cells, "[]"), None)
    return pc.split_pattern_regex(contents, r"\s*,\s*")
