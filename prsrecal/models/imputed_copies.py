"""Hold multiply imputed copies of one table, with their rows aligned."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from prsrecal._core.arrays import Array
from prsrecal._core.column_names import (
    find_imputation_column,
    find_person_id_columns,
    get_column_names,
)
from prsrecal._core.columns import Table, TableLike
from prsrecal._core.exceptions import InputError, require, suppress_warnings
from prsrecal._core.messages import Count, Setting
from prsrecal._numerics.rubins_rules import pool_interval

_COMPARED_ROW_COUNT = 1000
"""The number of evenly spaced rows on which two copies are compared to choose their alignment."""
_MIN_MOVED_VALUES = 10
"""Fewer values than this in other rows of another copy may be a coincidence of imputation."""


class Imputed:
    """Two or more completed copies of one cohort, to pass wherever `data` is taken.

    Each copy is analysed, and the results are pooled by Rubin's rules: the estimate is the mean,
    and its variance is ``W + (1 + 1 / m) * B``, from the mean variance W within the m copies and
    the variance B between them. A person counts once, and stays in one fold.

    Parameters
    ----------
    data : list of tables, or one table
        The copies; or all of them stacked, as mice, Stata and SAS write them. Rows are matched by
        an ID column of any name if there is one, and otherwise by their order.
    by : str, optional
        The column that numbers stacked copies; by default ``.imp`` or a like name. If number 0 has
        missing values that the others fill, it is the original, and is left out.

    Attributes
    ----------
    copies : list of tables

    Examples
    --------
    >>> long = pd.DataFrame({".imp": [1, 1, 2, 2], "age": [50, 61] * 2, "bmi": [24, 31, 24, 28]})
    >>> Imputed(long, by=".imp")
    Imputed: 2 copies of 2 rows
    """

    def __init__(self, data: Sequence[TableLike] | TableLike, by: str | None = None) -> None:
        self.imputed_masks: Mapping[str, Array] | None = None
        if isinstance(data, list | tuple):
            require(by is None, "`by` is for one stacked table, not for a list of copies.")
            copies = list(data)
        else:
            copies = _split_stacked_copies(
                data, by or find_imputation_column(get_column_names(data))
            )
        require(len(copies) > 1, f"`data` must hold two or more copies; got {len(copies)}.")
        self.copies: list[Any] = _align_copies(copies)

    def with_imputed_masks(self, masks: Mapping[str, Array] | None) -> Self:
        """Record `masks`, the imputed rows of each column, in place, and return this object."""
        self.imputed_masks = masks
        return self

    @property
    def columns(self) -> list[str]:
        """The column names of the first copy."""
        return get_column_names(self.copies[0])

    def differs_in(self, names: Iterable[str]) -> bool:
        """Return whether any of the columns in `names` differs between the copies."""
        names = list(names)
        first, *others = (Table(copy, names) for copy in self.copies)
        return not all(
            has_equal_values(first[name], other[name]) for name in names for other in others
        )

    def stacked(self, names: Sequence[str]) -> dict[str, Any]:
        """Concatenate the columns in `names` over all copies, as one sample of the population."""
        tables = [Table(copy, names) for copy in self.copies]
        return {name: pd.concat(pd.Series(table[name]) for table in tables).array for name in names}

    def pooled_risks(self, predict: Callable[[TableLike], Any], interval: bool | float) -> Any:
        """Call `predict` on each copy, and return each person's mean risk.

        If `interval` is True or a confidence level, the bounds are pooled by Rubin's rules on the
        logit scale.
        """
        first_risks = predict(self.copies[0])
        with suppress_warnings():
            risks = np.array([first_risks, *map(predict, self.copies[1:])])
        pooled = first_risks.copy()
        pooled[:] = risks.mean(axis=0)
        if interval:  # each horizon has three columns: risk, lower and upper
            level = 0.95 if interval in (True,) else float(interval)
            values, lower, upper = (risks[..., offset::3] for offset in range(3))
            estimate_and_bounds = pool_interval(values, lower, upper, "logit", level)
            pooled.iloc[:, 1::3], pooled.iloc[:, 2::3] = estimate_and_bounds[1:]
        return pooled

    def __getitem__(self, name: str) -> Any:
        """Return the column `name`, which must be identical in every copy."""
        require(
            not self.differs_in([name]),
            f"{name!r} was imputed, and this call cannot pool its copies. Give it each of "
            "`.copies` in turn.",
        )
        return self.copies[0][name]

    def __repr__(self) -> str:
        row_count = Table(self.copies[0], self.columns[:1]).n
        return f"Imputed: {len(self.copies)} copies of {row_count:,} rows"


def read_reference_sample(reference: TableLike, names: Sequence[str]) -> Table:
    """Read the columns `names` of the sample `reference`, stacking imputed copies that differ."""
    if isinstance(reference, Imputed) and reference.differs_in(names):
        return Table(reference.stacked(names), names)
    return Table(reference, names)


def has_equal_values(first: Any, second: Any) -> bool:
    """Return whether the columns `first` and `second` are equal, including missing values."""
    if len(first) != len(second):
        return False
    left, right = (pd.Series(np.asarray(values)) for values in (first, second))
    return left.equals(right) or bool(((left == right) | (left.isna() & right.isna())).all())


def as_frame(data: Any) -> pd.DataFrame:
    """Convert the table `data` to a pandas DataFrame, unless it is one."""
    if isinstance(data, pd.DataFrame):
        return data
    table = Table(data, get_column_names(data))
    return pd.DataFrame({name: table[name] for name in table.columns})


def _split_stacked_copies(data: Any, by: str | None) -> list[pd.DataFrame]:
    """Split the stacked imputations `data` into one table per imputation number in column `by`.

    Number 0 is dropped as the original data if it has more missing values than the next.
    """
    if by is None:
        raise InputError("Give a list of copies, or name the column that numbers them in `by`.")
    labels, frame = Table(data, [by]).get_labels(by), as_frame(data).drop(columns=by)
    require((labels.codes >= 0).all(), f"Every row needs the number of its copy in {by!r}.")
    copies = [
        frame.iloc[row_indices].reset_index(drop=True) for _, row_indices in labels.iterate_groups()
    ]
    if labels.names[:1] == ["0"] and len(copies) > 1:
        original_completeness, imputed_completeness = (
            copy.notna().to_numpy().mean() for copy in copies[:2]
        )
        if original_completeness < imputed_completeness:
            require(
                len(copies[1]) == len(copies[0]),
                "The copies have fewer rows than the original. In Stata, use mi convert flong.",
            )
            return copies[1:]
    return copies


def _align_copies(copies: list[Any]) -> list[Any]:
    """Return `copies` with their rows in the same order, matched by ID columns if there are any.

    Without a conventionally named ID, the order is inferred from the values. Raise `InputError`
    unless some non-constant column is then identical in every copy.
    """
    names = get_column_names(copies[0])
    require(names, "Each imputed copy must be a table with named columns.")
    row_counts = {Table(copy, names[:1]).n for copy in copies}
    if len(row_counts) > 1:
        raise InputError(
            t"The copies have from {min(row_counts):,} to {max(row_counts):,} rows. Each must hold "
            t"the same people; check {Setting('imputations', text='how they are numbered')}.",
        )

    def is_identical_in_copies(name: str) -> bool:
        """Return whether the column `name` is identical in every copy."""
        first, *others = (Table(copy, [name])[name] for copy in copies)
        return all(has_equal_values(first, other) for other in others)

    id_columns = find_person_id_columns(names)
    if id_columns and not all(map(is_identical_in_copies, id_columns)):
        return _reorder_by_ids(list(map(as_frame, copies)), id_columns)
    if not id_columns or as_frame(Table(copies[0], id_columns)).duplicated().any():
        copies = [copies[0], *(_align_by_values(copies[0], copy) for copy in copies[1:])]
    varying_columns = (name for name in names if len(pd.unique(Table(copies[0], [name])[name])) > 1)
    require(
        id_columns
        or row_counts == {1}
        or any(map(is_identical_in_copies, varying_columns))
        or len(names) == 1,
        "No column is the same in every copy, so their rows seem to be in different orders. Add an "
        "ID column, or sort them alike.",
    )
    return copies


def _align_by_values(reference: Any, copy: Any) -> Any:
    """Return `copy` with its rows in the order in which most cells equal those of `reference`.

    The candidates are the current order, and that of each column which is a permutation of distinct
    integers or strings. Raise `InputError` if rows have moved and no column identifies them.
    """
    copy_names = set(get_column_names(copy))
    names = [name for name in get_column_names(reference) if name in copy_names]
    first, other = Table(reference, names), Table(copy, names)
    rows = np.arange(0, first.n, max(first.n // _COMPARED_ROW_COUNT, 1))
    cells = {name: pd.Series(np.asarray(first[name][rows])) for name in names}

    def count_equal_cells(order: Array) -> int:
        """Count the values, in the sampled rows, that are equal in `reference` and `copy`.

        `order` is the permutation of row indices that is first applied to `copy`.
        """
        return sum(
            int(cells[name].eq(np.asarray(other[name][order[rows]])).sum()) for name in names
        )

    orders, moved_counts, has_fixed_id = [np.arange(first.n)], {}, False
    for name in names:
        if has_equal_values(cells[name], other[name][rows]):
            # An increasing column may be a row number that was assigned after sorting.
            has_fixed_id |= not cells[name].is_monotonic_increasing and cells[name].is_unique
            continue
        first_rows, other_rows = _match_unique_values(first[name], other[name])
        moved_count = int(np.count_nonzero(first_rows != other_rows))
        has_fractions = cells[name].dtype.kind == "f" and (cells[name] % 1).any()
        if len(first_rows) == first.n and not has_fractions:
            if not any(np.array_equal(other_rows, order) for order in orders):
                orders.append(other_rows)
        elif moved_count > max(len(first_rows) / 2, first.n / 4, _MIN_MOVED_VALUES):
            moved_counts[name] = moved_count
    if (best_order := max(orders, key=count_equal_cells)) is not orders[0]:
        return as_frame(copy).iloc[best_order].set_axis(first.index)
    if moved_counts and not has_fixed_id:
        name, moved_count = moved_counts.popitem()
        raise InputError(
            t"{Count(moved_count)} values of {name!r} are in other rows of another copy, so the "
            t"copies seem to be in different orders. Include "
            t"{Setting('id', text='an ID column')}, or sort them alike.",
        )
    return copy


def _match_unique_values(first: Any, second: Any) -> tuple[Array, Array]:
    """Pair the values that occur exactly once in both of the columns `first` and `second`.

    Return two aligned arrays: the values' row indices in `first`, and those in `second`.
    """
    first_values, second_values = (
        pd.Series(np.asarray(values)).dropna().drop_duplicates(keep=False)
        for values in (first, second)
    )
    matches = pd.Index(second_values).get_indexer(pd.Index(first_values))
    is_matched = matches >= 0
    first_rows, second_rows = first_values.index.to_numpy(), second_values.index.to_numpy()
    return first_rows[is_matched], second_rows[matches[is_matched]]


def _reorder_by_ids(frames: list[pd.DataFrame], id_columns: list[str]) -> list[pd.DataFrame]:
    """Reorder the rows of all `frames` to match the first frame on `id_columns`."""
    first_keys, *other_keys = (pd.MultiIndex.from_frame(frame[id_columns]) for frame in frames)
    has_same_ids = all(
        keys.is_unique and keys.isin(first_keys).all() for keys in (first_keys, *other_keys)
    )
    require(
        has_same_ids, f"The copies do not hold the same people, once each, in {id_columns[-1]!r}."
    )
    row_orders = (keys.get_indexer(first_keys) for keys in (first_keys, *other_keys))
    pairs = zip(frames, row_orders, strict=True)
    return [frame.iloc[row_order].set_axis(frames[0].index) for frame, row_order in pairs]
