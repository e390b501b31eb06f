"""Provide validated, cached access to the columns of a user's table."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from contextlib import suppress
from copy import copy
from datetime import date, timedelta
from typing import Any, Protocol

import numpy as np
import pandas as pd

from prsrecal._core.arrays import Array
from prsrecal._core.categorical import Labels, normalize_synonym
from prsrecal._core.column_names import get_column_names
from prsrecal._core.exceptions import InputError, require
from prsrecal._core.messages import Text, format_row_count, suggest_closest_name
from prsrecal._core.value_labels import ValueLabel, describe_non_numeric_labels, is_yes_no

type GroupFilter = tuple[tuple[str, str], ...]
"""The (column, level) pairs that together select a group of people."""
_TEMPORAL_TYPES = (date, timedelta, np.datetime64, np.timedelta64)
_MAX_MAGNITUDE = 1e100
"""Values of this magnitude or more are rejected like infinity, because arithmetic would overflow.
"""


class TableLike(Protocol):
    """A DataFrame, a dict of columns, or any other object that is indexed by column name."""

    def __getitem__(self, name: str, /) -> Any: ...


class Table:
    """A read-only selection of a user's columns, which caches their conversions.

    `n` is the number of rows. `time` is the follow-up time, a scalar or one per row, at which
    time-varying terms are evaluated.
    """

    def __init__(
        self, data: Any, names: Iterable[str], snapshot: bool = False, optional: Iterable[str] = ()
    ) -> None:
        """Read the columns `names` from `data`, and any of the `optional` columns that exist.

        If `snapshot` is true, the columns `names` are copied, so that later changes to `data` do
        not affect this table.
        """
        self._raw: dict[str, Any] = {}
        self._float_cache: dict[str, Array] = {}
        self._label_cache: dict[str, Labels] = {}
        self._term_cache: tuple[tuple[object, Array], ...] = ()
        self._index = data.index if isinstance(data, pd.DataFrame) else None
        self.time: float | Array = 0.0
        for name in names:
            if not (isinstance(name, str) and name in self._raw):
                values = self._read_column(data, name)
                self._raw[name] = values.copy() if snapshot else values
        for name in set(optional) - set(self._raw):
            with suppress(InputError):
                self._raw[name] = self._read_column(data, name)
        lengths = {name: len(values) for name, values in self._raw.items()}
        if len(set(lengths.values())) > 1:
            raise InputError(f"The columns differ in length: {lengths}. Give one row per person.")
        if lengths:
            self.n = next(iter(lengths.values()))
        elif isinstance(data, Mapping):
            self.n = max((np.size(values) for values in data.values()), default=0)
        else:
            require(isinstance(data, Sized), f"Expected a table, not {type(data).__name__}.")
            self.n = len(data)

    def _read_column(self, data: Any, name: str) -> Any:
        """Return the column `name` of `data` as a one-dimensional array.

        The first pandas index that is read is stored, and every later one must equal it.
        """
        require(
            isinstance(name, str),
            f"Expected a column's name, not {type(name).__name__}. Put the values in the table.",
        )
        lacks_column_names = isinstance(data, str | list | tuple) or (
            isinstance(data, np.ndarray) and not data.dtype.names
        )
        if (
            lacks_column_names
            or not hasattr(data, "__getitem__")
            or type(data).__name__ == "LazyFrame"
        ):
            raise InputError(
                f"Expected a table such as a DataFrame, not {type(data).__name__}. "
                "To read a file, use read_table."
            )
        try:
            values = data[name]
        except InputError:
            raise
        except Exception as error:  # each table library has its own error for this
            available_names = get_column_names(data)
            hint = suggest_closest_name(name, available_names)
            if re.split("[-+/=]", name)[0].strip() in available_names:
                hint = "For arithmetic, write as in (age - 60) / 5; for a level, as in sex[M]."
            raise InputError(f"There is no column {name!r}. {hint}") from error
        if isinstance(values, pd.Series):
            if self._index is None:
                self._index = values.index
            elif values.index is not self._index and not values.index.equals(self._index):
                raise InputError(
                    f"{name!r} has another index than the other columns, so its rows may be "
                    "misaligned. Put the columns in one DataFrame."
                )
            return _get_series_values(values)
        if np.ndim(values) > 1:
            raise InputError(f"{name!r} names more than one column. Give each its own name.")
        if isinstance(values, np.ma.MaskedArray | list | tuple | pd.Categorical):
            return _get_series_values(pd.Series(values))
        return np.atleast_1d(np.asarray(values))

    def __len__(self) -> int:
        return self.n

    def __getitem__(self, name: str) -> Any:
        return self._raw[name]

    @property
    def columns(self) -> list[str]:
        """The names of the columns that were read."""
        return list(self._raw)

    @property
    def index(self) -> pd.Index:
        """The user's pandas index, or a `RangeIndex` if there is none."""
        return pd.RangeIndex(self.n) if self._index is None else self._index

    def is_text(self, name: str) -> bool:
        """Return whether the column `name` is categorical, or contains strings or intervals."""
        values = self._raw[name]
        if values.dtype.kind in "biufmM":
            return False
        return isinstance(values.dtype, pd.CategoricalDtype) or any(
            isinstance(level, str | pd.Interval) for level in self.get_labels(name).levels
        )

    def get_floats(self, name: str) -> Array:
        """Return the column `name` as floats, with NaN where it is missing.

        Non-numeric text, dates and infinite values raise an `InputError`.
        """
        if name not in self._float_cache:
            values = _convert_to_floats(name, self._raw[name])
            # Two reductions screen the column without allocating a mask. NaN fails the screen too.
            if len(values) and not -_MAX_MAGNITUDE < values.min() <= values.max() < _MAX_MAGNITUDE:
                is_too_large = np.abs(values) >= _MAX_MAGNITUDE
                reject_invalid_rows(name, values, is_too_large, "Correct it, or set it to missing.")
            self._float_cache[name] = values
        return self._float_cache[name]

    def get_labels(self, name: str) -> Labels:
        """Return the column `name` as categorical codes and levels."""
        if name not in self._label_cache:
            self._label_cache[name] = Labels.from_values(name, self._raw[name])
        return self._label_cache[name]

    def evaluate_cached(self, term: object, evaluate: Callable[[Table], Array]) -> Array:
        """Return ``evaluate(self)`` as a read-only array, cached for the model term `term`.

        The cache holds the three most recently evaluated terms, and `take` subsets it with the
        rows.
        """
        for cached_term, values in self._term_cache:
            if cached_term is term:
                return values
        values = evaluate(self)
        values.flags.writeable = False
        self._term_cache = (*self._term_cache[-2:], (term, values))
        return values

    def find_missing(self, name: str) -> Array | None:
        """Return the mask of rows where the column `name` is missing, or None if none is."""
        raw_values = self._raw[name]
        if isinstance(raw_values, np.ndarray) and raw_values.dtype.kind in "biu":
            return None
        if raw_values.dtype.kind in "biuf":
            is_missing = np.isnan(self.get_floats(name))
        else:
            is_missing = self.get_labels(name).codes < 0
        return is_missing if is_missing.any() else None

    def match_rows(self, group_filter: GroupFilter) -> Array:
        """Return the mask of rows that have every (column, level) pair in `group_filter`."""
        is_match = np.ones(self.n, dtype=bool)
        for column, level in group_filter:
            is_match &= self.get_labels(column).is_level(level)
        return is_match

    def take(self, row_indices: Array) -> Table:
        """Return a table of the rows at `row_indices`, with the cached conversions subset too."""
        subset: Table = copy(self)
        subset.n, subset._index = len(row_indices), None
        subset._raw = {name: values[row_indices] for name, values in self._raw.items()}
        subset._float_cache = {
            name: subset._raw[name] if values is self._raw[name] else values[row_indices]
            for name, values in self._float_cache.items()
        }
        subset._label_cache = {
            name: Labels(name, labels.codes[row_indices], labels.levels)
            for name, labels in self._label_cache.items()
        }
        subset._term_cache = tuple((term, values[row_indices]) for term, values in self._term_cache)
        if isinstance(self.time, np.ndarray):
            subset.time = self.time[row_indices]
        return subset

    def with_column(self, name: str, values: Array) -> Table:
        """Return a copy with the floats `values` as the column `name`, new or replaced."""
        table: Table = copy(self)
        table._raw, table._float_cache = (
            self._raw | {name: values},
            self._float_cache | {name: values},
        )
        table._term_cache = () if name in self._raw else self._term_cache
        return table

    def with_categories(self, name: str, codes: Array, levels: Sequence[str]) -> Table:
        """Return a copy in which the column `name` is categorical, with `codes` into `levels`."""
        table: Table = self.with_labels([Labels(name, codes, levels)])
        table._raw = self._raw | {name: pd.Categorical.from_codes(codes, levels)}
        return table

    def with_labels(self, labels: Iterable[Labels]) -> Table:
        """Return a copy in which each of `labels` replaces its column's codes and levels."""
        table: Table = copy(self)
        table._label_cache = self._label_cache | {
            replacement.column: replacement for replacement in labels
        }
        table._term_cache = ()
        return table

    def with_time(self, time: float | Array) -> Table:
        """Return a copy whose time-varying terms are evaluated at the follow-up time `time`."""
        table: Table = copy(self)
        table.time = time
        return table


def _convert_to_floats(name: str, values: Any) -> Array:
    """Convert the `values` of the column `name` to floats, with NaN where missing or blank.

    The value labels yes and no of a Stata, SPSS or R file become 1 and 0, whatever their numeric
    codes. Dates, durations and other non-numeric text raise an `InputError`.
    """
    if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
        return values.astype(float, copy=False)
    cells = pd.Series(np.asarray(values, dtype=object), dtype=object)
    cell_types = set(map(type, cells.dropna())) if values.dtype.kind == "O" else ()
    if values.dtype.kind in "mMc" or any(
        issubclass(cell_type, _TEMPORAL_TYPES) for cell_type in cell_types
    ):
        raise InputError(
            f"{name!r} holds dates or durations. Convert it to a number, as of years, or give the "
            "dates to TimeToEvent.from_dates."
        )
    if ValueLabel in cell_types and is_yes_no(cells.dropna().unique()):
        return cells.map(normalize_synonym, na_action="ignore").to_numpy(float, na_value=np.nan)
    cells = cells.mask(cells.isna() | cells.astype(str).str.strip().eq(""))
    is_non_numeric = (pd.to_numeric(cells, errors="coerce").isna() & cells.notna()).to_numpy()
    if label_counts := Counter(
        cell for cell in cells[is_non_numeric] if isinstance(cell, ValueLabel)
    ):
        raise InputError(describe_non_numeric_labels(name, label_counts))
    reject_invalid_rows(
        name,
        cells.to_numpy(),
        is_non_numeric,
        "Expected numbers. For a categorical predictor, give a coefficient for each level.",
    )
    return cells.to_numpy(dtype=float, na_value=np.nan)


def reject_invalid_rows(column: str, values: Array, is_invalid: Array, remedy: Text) -> None:
    """Raise an `InputError` if the mask `is_invalid` selects any of the `values` of `column`.

    The message gives the first invalid value, the number of invalid rows, and `remedy`.
    """
    if is_invalid.any():
        first_invalid = values[is_invalid.argmax()]
        example = (
            f"{first_invalid:.6g}" if isinstance(first_invalid, float) else repr(str(first_invalid))
        )
        count = np.count_nonzero(is_invalid)
        suffix = " and the like" if (values[is_invalid] != first_invalid).any() else ""
        raise InputError(
            t"{column!r} holds {example + suffix} in {format_row_count(count)}. {remedy}"
        )


def _get_series_values(series: pd.Series) -> Any:
    """Return the array behind `series`, with time-zone-aware timestamps in their local wall time.

    Categorical, nullable and Arrow columns keep their extension array, which avoids a copy.
    """
    if series.dtype.kind == "M" and getattr(series.dt, "tz", None) is not None:
        # On an Arrow column, `Series.dt.tz_localize(None)` would give UTC.
        return pd.DatetimeIndex(series).tz_localize(None).to_numpy()
    if isinstance(series.dtype, np.dtype | pd.IntervalDtype | pd.PeriodDtype):
        return np.asarray(series)
    return series.array
