"""Tell a few people at a level that a model lacks from a column that is coded differently."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping

import numpy as np

from prsrecal._core.arrays import Array
from prsrecal._core.categorical import Labels, build_unknown_level_error, suggest_known_level
from prsrecal._core.columns import Table
from prsrecal._core.exceptions import warn
from prsrecal._core.messages import format_row_count

_MAX_UNSEEN_FRACTION = 0.5
"""If a larger fraction of the rows is at unseen levels, the column has another coding."""
_MAX_REPLACEMENT_FRACTION = 0.1
"""If a known level is absent, unseen levels in a larger fraction of the rows have replaced it."""
_MIN_REPLACEMENT_COUNT = 10
"""Fewer rows are no evidence of a replacement, since a small batch lacks levels by chance."""
_MAX_THIRD_CODE_FRACTION = 0.01
"""If a larger fraction of a 0/1 column is 2, it has three levels, so that 1 may not mean yes: a
smoking status of never, former and current, for example."""


class LevelCounter:
    """Counts the rows at each level of a model's categorical columns, over one or more tables."""

    def __init__(self, known_levels: Mapping[str, Collection[str]]) -> None:
        """Start with no rows. `known_levels` maps each column to the levels that the model has."""
        self._known_levels = known_levels
        self._counts = {column: Counter[str]() for column in known_levels}

    @property
    def columns(self) -> list[str]:
        """The names of the columns that are counted."""
        return list(self._known_levels)

    def count_rows(self, table: Table) -> list[tuple[Labels, Array | None]]:
        """Add the rows of `table` to the running count of each category of each column.

        Return a pair per column: its labels in the model's spelling, and the mask of rows in
        categories that the model lacks, or None if there are none.
        """
        columns = []
        for column, known_levels in self._known_levels.items():
            labels = table.get_labels(column).merge_spellings(known_levels)
            pairs = zip(labels.names, labels.counts.tolist(), strict=True)
            counts = {name: count for name, count in pairs if count}
            self._counts[column].update(counts)
            is_unseen = None
            if counts.keys() - set(known_levels):
                lookup = np.array([*(name not in known_levels for name in labels.names), False])
                is_unseen = lookup[labels.codes]
            columns.append((labels, is_unseen))
        return columns

    def require_same_coding(self) -> None:
        """Raise `InputError` if a counted column is evidently coded differently from the model."""
        for column, known_levels in self._known_levels.items():
            counts = self._counts[column]
            unseen = _select_unseen_counts(counts, known_levels)
            if unseen and _is_coded_differently(counts, unseen.total(), set(known_levels)):
                ((name, count),) = unseen.most_common(1)
                raise build_unknown_level_error(column, name, count, sorted(known_levels))

    def warn_of_unseen_levels(self) -> None:
        """Warn, by column, how many counted rows get no risk as the model lacks their category."""
        for column, known_levels in self._known_levels.items():
            if unseen := _select_unseen_counts(self._counts[column], known_levels):
                ((name, _),) = unseen.most_common(1)
                hint = suggest_known_level(name, sorted(known_levels))
                warn(
                    f"No risk for {format_row_count(unseen.total())} in which {column!r} holds a "
                    f"group that the model never saw, such as {name!r}. {hint}"
                )


def mask_unseen_levels(table: Table, known_levels: Mapping[str, Collection[str]]) -> Table:
    """Return `table` in the spelling of `known_levels`, with any other level as missing.

    Warn of such rows, and raise `InputError` if a column is evidently coded differently.
    """
    counter = LevelCounter(known_levels)
    columns = counter.count_rows(table)
    counter.require_same_coding()
    counter.warn_of_unseen_levels()
    return table.with_labels(
        labels
        if is_unseen is None
        else Labels(labels.column, np.where(is_unseen, -1, labels.codes), labels.levels)
        for labels, is_unseen in columns
    )


def _select_unseen_counts(counts: Counter[str], known_levels: Collection[str]) -> Counter[str]:
    """Return the `counts` of the levels that are not among `known_levels`."""
    return Counter({name: count for name, count in counts.items() if name not in known_levels})


def _is_coded_differently(counts: Counter[str], unseen_count: int, known_levels: set[str]) -> bool:
    """Return whether the `counts` by level, `unseen_count` of them unseen, use another coding.

    They do if most rows are unseen, if a 0/1 column has a third code, if unseen levels replace one
    of `known_levels`, or if integer codes are shifted by one, as 1 and 2 for 0 and 1. Then even the
    shared codes may change meaning.
    """
    unseen_fraction = unseen_count / counts.total()
    if unseen_fraction > _MAX_UNSEEN_FRACTION:
        return True
    if known_levels == {"0", "1"} and counts["2"] > _MAX_THIRD_CODE_FRACTION * counts.total():
        return True
    if known_levels <= counts.keys():
        return False
    if unseen_fraction > _MAX_REPLACEMENT_FRACTION and unseen_count >= _MIN_REPLACEMENT_COUNT:
        return True
    codes, known_codes = _parse_integer_codes(counts), _parse_integer_codes(known_levels)
    return any(
        {code for code in codes if code + shift in known_codes} > codes & known_codes
        for shift in (-1, 1)
    )


def _parse_integer_codes(names: Iterable[str]) -> set[int]:
    """Return the integers among the level `names`."""
    return {int(name) for name in names if name.removeprefix("-").isdecimal()}
