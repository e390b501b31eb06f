"""Pivot a long pgsc_calc file, which has a row for each person and score, to a row per person.

The file is read twice, a block at a time: first to index the people and the scores, and then to
store each value at its index. Memory use is therefore proportional to the size of the result.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from itertools import count

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from prsrecal._core.exceptions import InputError
from prsrecal.files import size_limits
from prsrecal.files.formats.genetics import format_wide_name
from prsrecal.files.raw_tables import CellBlock
from prsrecal.files.type_inference import ColumnParser

_KEY_SEPARATOR = "\x1f"  # The ASCII unit separator joins a row's IDs into one key.
# The array of keys is rebuilt only after it grows by this factor, so the total cost is linear.
_KEY_ARRAY_GROWTH_FACTOR = 1.1


class IdIndexer:
    """An index for each distinct combination of some ID columns, in order of first appearance."""

    def __init__(self, parsers: list[ColumnParser]) -> None:
        """Start an empty index of the columns that `parsers` read."""
        self._parsers = parsers
        self._index_by_key: dict[str, int] = defaultdict(count().__next__)
        self._key_array = pa.array([], pa.string())  # The leading keys of `_index_by_key`.
        self._new_values_by_block: list[list[np.ndarray]] = []  # One array for each column.

    def __len__(self) -> int:
        return len(self._index_by_key)

    @property
    def blank_index(self) -> int | None:
        """The integer assigned to the empty ID, or None if no row so far has had an empty ID."""
        return self._index_by_key.get("")

    def assign_indices(self, cells: pa.Table) -> np.ndarray:
        """Return an integer for the ID in each row of `cells`, the same for equal IDs across calls.

        IDs are numbered from 0 in order of first appearance.
        """
        ids = [parser.parse_ids(cells[parser.name].combine_chunks()) for parser in self._parsers]
        keys = pc.binary_join_element_wise(*ids, _KEY_SEPARATOR, null_handling="replace")
        indices, previous_count = self._match_sequential_keys(keys), len(self)
        if len(unmatched_rows := np.flatnonzero(indices < 0)):
            encoded = keys.take(unmatched_rows).dictionary_encode()
            distinct_keys = encoded.dictionary.to_numpy(zero_copy_only=False).tolist()
            distinct_indices = np.fromiter(
                map(self._index_by_key.__getitem__, distinct_keys), np.int32, len(distinct_keys)
            )
            indices[unmatched_rows] = distinct_indices[encoded.indices.to_numpy()]
        if len(self) > previous_count:
            new_rows = np.flatnonzero(indices >= previous_count)
            _, first_occurrences = np.unique(indices[new_rows], return_index=True)
            new_cells = cells.take(new_rows[first_occurrences])
            new_values = [
                parser.convert_block(new_cells[parser.name].combine_chunks())
                for parser in self._parsers
            ]
            self._new_values_by_block.append(new_values)
        return indices

    def _match_sequential_keys(self, keys: pa.Array) -> np.ndarray:
        """Return the integer already assigned to each ID in `keys`, or -1 if it is out of sequence.

        The IDs are expected in their order of first appearance, cyclically from ``keys[0]``,
        because a file normally lists the people in the same order for every polygenic score. One
        vectorised comparison then replaces a dictionary lookup for each row. New IDs also get -1.
        """
        first_index = self._index_by_key.get(keys[0].as_py())
        if first_index is None:
            return np.full(len(keys), -1, np.int32)
        if len(self) >= _KEY_ARRAY_GROWTH_FACTOR * len(self._key_array):
            self._key_array = pa.array(list(self._index_by_key), pa.string())
        indices = (first_index + np.arange(len(keys), dtype=np.int32)) % len(self._key_array)
        is_match = pc.equal(self._key_array.take(indices), keys).to_numpy(zero_copy_only=False)
        return np.where(is_match, indices, np.int32(-1))

    def collect_values(self) -> dict[str, np.ndarray]:
        """Return the distinct IDs in order of first appearance, as an array for each ID column."""
        arrays_by_column = zip(*self._new_values_by_block, strict=True)
        return {
            parser.name: np.concatenate(arrays)
            for parser, arrays in zip(self._parsers, arrays_by_column, strict=True)
        }


class LongScorePivot:
    """A pivot of a long file. Call `index_block` on every block, and then `build_columns`."""

    def __init__(self, person_parsers: list[ColumnParser], score_parser: ColumnParser) -> None:
        """Identify a person by the columns of `person_parsers`, and a score by `score_parser`'s."""
        self._people, self._scores = IdIndexer(person_parsers), IdIndexer([score_parser])
        self._id_column, self._score_parser = person_parsers[-1].name, score_parser
        self._indices_by_block: deque[tuple[np.ndarray, np.ndarray]] = deque()

    def index_block(self, block: CellBlock) -> None:
        """Record which polygenic score and which person each row of `block` belongs to.

        This is the first pass of pivoting a file with a row per person and score to a row per
        person. A row without a score name raises `InputError`.
        """
        score_indices = self._scores.assign_indices(block.cells)
        if (blank_index := self._scores.blank_index) is not None:
            line_number = block.line_numbers[np.argmax(score_indices == blank_index)]
            raise InputError(
                f"{self._score_parser.position_noun} {line_number} names no score in "
                f"{self._score_parser.name!r}. Fill it in."
            )
        self._indices_by_block.append((score_indices, self._people.assign_indices(block.cells)))
        size_limits.check_shape(column_count=len(self._scores))

    def build_columns(
        self,
        blocks: Iterable[CellBlock],
        converters: Mapping[str, Callable[[pa.Array], np.ndarray]],
    ) -> dict[str, np.ndarray]:
        """Pivot rows of (person, polygenic score) to columns with one row per person, by name.

        The columns are the IDs, and then every measure (such as ``SUM`` or ``AVG``) of every score.
        `blocks` must repeat the batches of rows passed to `index_block`, in order. `converters`
        maps each measure to the function that converts its cells.
        """
        columns = self._people.collect_values()
        if not converters:
            return columns
        (score_names,) = self._scores.collect_values().values()
        shape = len(score_names), len(self._people)
        is_filled = np.zeros(shape, bool)
        matrices: dict[str, np.ndarray] = {}  # One of `shape` for each measure.
        for cells, line_numbers in blocks:
            score_indices, person_indices = self._indices_by_block.popleft()
            flat_indices = np.ravel_multi_index((score_indices, person_indices), shape)
            is_duplicate = is_filled.ravel()[flat_indices] | pd.Index(flat_indices).duplicated()
            if is_duplicate.any():
                row = is_duplicate.argmax()
                raise InputError(
                    f"{self._score_parser.position_noun} {line_numbers[row]} gives "
                    f"{columns[self._id_column][person_indices[row]]!r} a second value of "
                    f"{score_names[score_indices[row]]!r}. Keep one row for each person and score."
                )
            is_filled.ravel()[flat_indices] = True
            for measure, convert_cells in converters.items():
                values = convert_cells(cells[measure].combine_chunks())
                if measure not in matrices:
                    dtype = object if values.dtype == object else float
                    matrices[measure] = np.full(shape, np.nan, dtype)
                matrices[measure].ravel()[flat_indices] = values
        for index, score in enumerate(score_names):
            for measure, matrix in matrices.items():
                columns[format_wide_name(score, measure)] = matrix[index]
        return columns
