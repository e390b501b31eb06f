"""Reject rows that count one person several times, whatever the columns are named.

A key is an array whose equal values may mark the rows of one person. Rows that tie on it by chance,
as on a rounded risk, have independent outcomes. Rows of one person have the same outcome.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from prsrecal._core.arrays import Array
from prsrecal._core.column_names import get_column_names
from prsrecal._core.columns import Table, TableLike
from prsrecal._core.exceptions import InputError
from prsrecal._core.messages import Count, Setting
from prsrecal.data.outcomes import Outcome
from prsrecal.data.repeated_ids import find_repeated_id, sample_row_indices
from prsrecal.data.sample import Sample

_MAX_BIAS_FACTOR = 1.1
"""Repeats that change the mean risk by this factor or more, in either direction, are an error."""
_MAX_DESIGN_EFFECT = 3 - 2 / _MAX_BIAS_FACTOR
"""The variance inflation from repeats, among cases or non-cases, that is an error without an ID.

Duplicating just enough rows to multiply their number by `_MAX_BIAS_FACTOR` gives this inflation,
which understates a standard error by 8%.
"""
_BIAS_Z_THRESHOLD = 4.0
"""The z statistic that the correlation of a person's row count with their outcome must exceed."""
_MAX_MIXED_FRACTION = 0.1
"""If more of the repeated cases also have a non-event row, the rows are separate observations."""
_ALPHA = 1e-4
"""The one-sided level of McNemar's exact test, which is strict because several keys are tested."""
_MAX_OUTCOME_DISCORDANCE = 0.25
"""The limit on how often tied rows differ in outcome, as a fraction of how often untied rows do.

It corresponds to a Cohen's kappa of 0.75, which is above that of monozygotic twins.
"""
_MAX_PREDICTOR_DISCORDANCE = 0.5
"""The same limit for a predictor, which differs between copies in the rows that were imputed."""
_SCREENING_DISCORDANCE = 0.5
"""The limit on the outcome's relative discordance in a subset, below which all rows are tested."""
_SCREENING_PREDICTOR_DISCORDANCE = 0.75
"""The same limit for a predictor: midway between `_MAX_PREDICTOR_DISCORDANCE` and chance."""
_SCREENED_TIE_COUNT = 200
"""The tied values on which an ID is screened, which give a discordance to within about 0.05."""
_PROBE_ROW_COUNT = 512
"""The rows that are read first to dismiss a column that is fractional or has few values."""
_MIN_PROBE_DISTINCT_COUNT = 100
"""A probe of an ID has more distinct values than this, because a cohort has 200 people or more."""
_MIN_TIE_COUNT = 14
"""A key with fewer ties in the screened rows is not tested, as fewer cannot reach `_ALPHA`."""
_MAX_CANDIDATE_COLUMNS = 30
"""The number of leading columns that are tested as IDs, which bounds the time on a wide table."""
_MIN_DISTINCT_FRACTION = 0.9
"""A column tells people apart if it has this many distinct values per person compared."""
_MAX_DONATED_FRACTION = 0.5
"""If this fraction of rows or more repeat a value, donor imputation does not explain the ties."""
_MAX_COPY_COUNT = 200
"""The largest number of stacked copies that is detected from the order of the rows."""
_MIN_OUTCOME_CHANGES = 10
"""A block of rows whose outcome changes less often is sorted, and may equal another by design."""


class _Ties(NamedTuple):
    """Row indices for comparing tied with untied rows, with one element per repeated key value.

    `first_rows` and `second_rows` are two random rows with that value. `neighbor_rows` is a row
    with the next larger value, which forms the untied pair with `first_rows`.
    """

    first_rows: Array
    second_rows: Array
    neighbor_rows: Array

    def find_discordant(self, values: Array) -> tuple[Array, Array]:
        """Return the masks of the tied pairs, and the untied pairs, that differ in `values`."""
        first_values = values[self.first_rows]
        return first_values != values[self.second_rows], first_values != values[self.neighbor_rows]

    def is_concordant(self, values: Array, max_discordance: float) -> bool:
        """Return whether tied rows differ in `values` significantly less often than untied rows.

        The ratio of the two frequencies must also be at most `max_discordance`.
        """
        tied, untied = self.find_discordant(values)
        if tied.sum() > max_discordance * untied.sum():
            return False
        from scipy.special import bdtr

        return bool(bdtr((tied & ~untied).sum(), (tied ^ untied).sum(), 0.5) < _ALPHA)


def reject_repeated_people(
    data: TableLike,
    table: Table,
    predictors: Sequence[str],
    outcome: Outcome,
    sample: Sample,
    inferred_cluster: str | None = None,
) -> None:
    """Raise an `InputError` if `data` repeats people in a way that makes risks or errors wrong.

    `outcome` is as the user declared it, and its `cluster` skips the check. `table` holds the
    `predictors`, and `sample` the outcome of every row. `inferred_cluster` is the column of
    `table`, if any, that `cluster_by_repeated_id` chose.
    """
    if outcome.cluster or not sample.event.any():
        return
    case_rows = np.flatnonzero(sample.event)
    case_rows = case_rows[sample_row_indices(len(case_rows))]
    is_case_control = getattr(outcome, "prevalence", None) is not None
    person_ids = (
        table.get_labels(inferred_cluster)
        if inferred_cluster
        else find_repeated_id(data, case_rows)
    )
    if person_ids is not None:
        if not is_case_control:  # The prevalence determines the mean risk.
            _reject_outcome_dependent_repeats(person_ids.column, person_ids.codes, sample)
        return
    other_rows = sample_row_indices(sample.n)
    screened_rows = np.concatenate([case_rows, other_rows[~sample.event[other_rows]]])
    for description, key in _iterate_person_keys(data, table, predictors, sample, screened_rows):
        rows = _tabulate_rows(key, sample)
        row_counts = rows[rows["event"] | (not is_case_control)].value_counts(sort=False)
        squared_sums = (row_counts**2).groupby("event").sum()
        if (squared_sums / row_counts.groupby("event").sum()).max() >= _MAX_DESIGN_EFFECT:
            repeat_count = Count(int(rows.duplicated().sum()))
            raise InputError(
                t"{repeat_count} of {Count(sample.n)} rows repeat an earlier row's "
                t"outcome and {description}, which is far more than chance, so one person would "
                t"count as several. If a join repeated them, keep one row per person. If they are "
                t"imputed copies, give {Setting('imputations', 'COL', 'Imputed(data, by=COL)')} "
                t"with the column that numbers them. Only if each row is a separate observation, "
                t"name the person's ID in {Setting('cluster')}.",
            )


def _tabulate_rows(key: Array, sample: Sample) -> pd.DataFrame:
    """Return the `key`, entry time and event of each row of `sample` whose key is not NaN.

    The entry time distinguishes a person's start-stop intervals, which are not repeats.
    """
    entry = 0.0 if sample.entry is None else sample.entry
    return pd.DataFrame({"key": key, "entry": entry, "event": sample.event}).dropna()


def _reject_outcome_dependent_repeats(id_column: str, codes: Array, sample: Sample) -> None:
    """Raise an `InputError` if people have one outcome each, and their row count depends on it.

    `codes` are those of `id_column` for the rows of `sample`.
    """
    rows = _tabulate_rows(np.where(codes < 0, -1 - np.arange(sample.n), codes), sample)
    events_by_person = rows.groupby(["key", "entry"], sort=False)["event"]
    row_counts, event_counts = events_by_person.size().to_numpy(), events_by_person.sum().to_numpy()
    is_case = event_counts > 0
    is_mixed = (event_counts < row_counts)[is_case & (row_counts > 1)]
    if is_mixed.sum() > _MAX_MIXED_FRACTION * len(is_mixed):
        return
    row_risk, person_risk = event_counts.sum() / row_counts.sum(), is_case.mean()
    if _is_risk_biased(row_risk, row_counts, is_case):
        setting = Setting("cluster", id_column)
        raise InputError(
            t"{Count(int(np.sum(row_counts > 1)))} people in {id_column!r} have several rows, and "
            t"the row count depends on the outcome, as after a join to hospital episodes. The "
            t"event is in {row_risk:.1%} of rows but {person_risk:.1%} of people. Keep one row for "
            t"each {id_column!r}, with the earliest event. Only if each row is a separate "
            t"observation, give {setting}, which keeps the risk per row.",
        )


def _is_risk_biased(row_risk: float, row_counts: Array, is_case: Array) -> bool:
    """Return whether `row_risk`, the event rate per row, differs from the event rate per person.

    `row_counts` and `is_case` have one element per person. The rates must differ by
    `_MAX_BIAS_FACTOR`, and the correlation of the two arrays must be significant.
    """
    if is_case.all() or not is_case.any() or not np.ptp(row_counts):
        return False
    risk_ratio = row_risk / is_case.mean()
    z = np.corrcoef(row_counts, is_case)[0, 1] * len(is_case) ** 0.5
    return bool(max(risk_ratio, 1 / risk_ratio) >= _MAX_BIAS_FACTOR and abs(z) > _BIAS_Z_THRESHOLD)


def _iterate_person_keys(
    data: TableLike, table: Table, predictors: Sequence[str], sample: Sample, screened_rows: Array
) -> Iterator[tuple[str, Array]]:
    """Yield the description and the values of each key whose tied rows appear to be one person.

    The candidates are each of `predictors` in `table`, their combination, the row's position in
    stacked copies, and the columns of `data`. Each is screened on `screened_rows` of `sample`.
    """
    event, screened_event = sample.event, sample.event[screened_rows]

    def passes_screening(screened_key: Array) -> bool:
        """Return whether the rows that tie on `screened_key` tend to have the same outcome."""
        tied, untied = _find_ties(screened_key).find_discordant(screened_event)
        return len(tied) >= _MIN_TIE_COUNT and tied.sum() <= _SCREENING_DISCORDANCE * untied.sum()

    def is_person_key(key: Array, predictor: Array | None = None) -> bool:
        """Return whether the rows that tie on `key` share their outcome, and any `predictor`.

        Without a `predictor`, `key` is made of predictors, whose values may have been imputed.
        """
        ties = _find_ties(key)
        if not ties.is_concordant(event, _MAX_OUTCOME_DISCORDANCE):
            return False
        if predictor is None:
            if _has_donated_values(ties, data, keys, sample.n):
                return False
            return _has_duplicate_row_evidence(key, ties, data, event)
        return ties.is_concordant(predictor, _MAX_PREDICTOR_DISCORDANCE)

    keys = {name: _encode_column(table, name) for name in predictors}
    screened_keys = {name: key[screened_rows] for name, key in keys.items()}
    distinct_counts = {name: _count_distinct_keys(key) for name, key in screened_keys.items()}
    max_distinct_count = len(screened_rows) - _MIN_TIE_COUNT
    for name, key in keys.items():
        is_candidate = _MIN_TIE_COUNT < distinct_counts[name] <= max_distinct_count
        if is_candidate and passes_screening(screened_keys[name]) and is_person_key(key):
            yield f"value of {name!r}", key
    names = sorted(keys, key=distinct_counts.__getitem__)
    if not names or distinct_counts[names[-1]] > max_distinct_count:
        return

    # Every predictor has chance ties, which may outnumber the ties of repeated people.
    if len(names) > 1 and passes_screening(_combine_keys([screened_keys[name] for name in names])):
        key = _combine_keys([keys[name] for name in names])
        if is_person_key(key):
            yield "predictors", key
    finest_predictor = keys[names[-1]]
    if block_size := _find_block_size(event):
        key = np.arange(sample.n) % block_size
        if is_person_key(key, finest_predictor):
            yield f"position in blocks of {block_size:,} rows", key
    for name, values in _iterate_leading_columns(data, sample.n):
        if name in table.columns or not _has_id_like_values(values, screened_rows):
            continue
        screened_key = _encode_ids(values[screened_rows])
        if screened_key is None or not _may_be_person_id(screened_key, screened_keys[names[-1]]):
            continue
        id_key = _encode_ids(values) if passes_screening(screened_key) else None
        if id_key is not None and is_person_key(id_key, finest_predictor):
            yield f"value of {name!r}", id_key


def _has_id_like_values(values: Array, rows: Array) -> bool:
    """Return whether a probe of `values`, spread over `rows`, has varied integers or text."""
    if len(rows) <= _PROBE_ROW_COUNT:
        return True
    probe = _encode_ids(values[rows[:: len(rows) // _PROBE_ROW_COUNT]])
    return probe is not None and _count_distinct_keys(probe) > _MIN_PROBE_DISTINCT_COUNT


def _may_be_person_id(key: Array, predictor: Array) -> bool:
    """Return whether rows that tie on the candidate ID `key` tend to share their `predictor`.

    This is a quick screen. It compares only the rows with the smallest tied values of `key`.
    """
    sorted_key = np.sort(key)
    is_repeat = sorted_key[1:] == sorted_key[:-1]
    is_first_repeat = is_repeat & ~np.append(False, is_repeat[:-1])
    tied_values = sorted_key[1:][is_first_repeat][:_SCREENED_TIE_COUNT]
    if len(tied_values) < _MIN_TIE_COUNT:
        return False
    rows = np.flatnonzero(key <= tied_values[-1])
    tied, untied = _find_ties(key[rows]).find_discordant(predictor[rows])
    return bool(tied.sum() <= _SCREENING_PREDICTOR_DISCORDANCE * untied.sum())


def _iterate_leading_columns(data: TableLike, row_count: int) -> Iterator[tuple[str, Array]]:
    """Yield the name and values of each leading column of `data` that has `row_count` values."""
    for name in get_column_names(data)[:_MAX_CANDIDATE_COLUMNS]:
        table = Table(data, [], optional=[name])
        if table.columns and table.n == row_count:
            yield name, table[name]


def _has_donated_values(
    ties: _Ties, data: TableLike, predictors: Mapping[str, Array], row_count: int
) -> bool:
    """Return whether the `ties` of a predictor are between different people in `data`.

    Predictive mean matching copies a value from a donor, who usually has the same outcome. The
    tied rows then share no ID, and differ in other `predictors` or in a column that tells people
    apart. `data` has `row_count` rows.
    """

    def is_discordant(values: Array) -> bool:
        """Return whether tied rows differ in `values` about as often as untied rows."""
        tied, untied = ties.find_discordant(values)
        return bool(tied.sum() > _MAX_PREDICTOR_DISCORDANCE * untied.sum())

    has_difference = any(map(is_discordant, predictors.values()))
    for name, values in _iterate_leading_columns(data, row_count):
        ids = None if name in predictors else _encode_ids(values)
        key = values if ids is None else ids
        if not isinstance(key, np.ndarray) or key.dtype.kind != "f":
            continue
        if len(pd.unique(key[ties.first_rows])) >= _MIN_DISTINCT_FRACTION * len(ties.first_rows):
            if is_discordant(key):
                has_difference = True
            elif ids is not None:
                return False
    return has_difference


def _has_duplicate_row_evidence(key: Array, ties: _Ties, data: TableLike, event: Array) -> bool:
    """Return whether the `ties` of the predictor `key` have a feature that donated values lack.

    Donor imputation and duplicated rows both give ties with the same `event`. Duplicates also make
    up most of the table, lie at a constant row offset, are more frequent for one outcome, or agree
    in another column of `data`.
    """
    rows = np.flatnonzero(~np.isnan(key))
    sorted_rows = rows[np.argsort(key[rows], kind="stable")]
    is_repeat = np.append(False, key[sorted_rows[1:]] == key[sorted_rows[:-1]])
    if is_repeat.mean() >= _MAX_DONATED_FRACTION:
        return True

    # In a table that is sorted by `key`, consecutive values have a constant offset even if untied.
    offsets = np.abs(np.diff(sorted_rows))
    tied_offsets, untied_offsets = offsets[is_repeat[1:]], offsets[~is_repeat[1:]]
    modal_offset = np.bincount(tied_offsets).argmax()
    if np.mean(tied_offsets == modal_offset) > 0.5 > np.mean(untied_offsets == modal_offset):
        return True

    sorted_event = event[sorted_rows]
    row_counts = np.bincount(np.cumsum(~is_repeat) - 1)
    if _is_risk_biased(sorted_event.mean(), row_counts, sorted_event[~is_repeat]):
        return True

    # Compare within one outcome, so that a column derived from the outcome is not evidence.
    has_same_event = event[ties.first_rows] == event[ties.neighbor_rows]
    matched_ties = _Ties(*(indices[has_same_event] for indices in ties))
    for _, values in _iterate_leading_columns(data, len(key)):
        column = _convert_to_comparable(values)
        if column is None or np.array_equal(column, key, equal_nan=True):
            continue
        if matched_ties.is_concordant(column, _MAX_PREDICTOR_DISCORDANCE):
            return True
    return False


def _convert_to_comparable(values: Array) -> Array | None:
    """Return the column `values` as floats with NaN if missing, or None unless numeric or text."""
    if values.dtype.kind in "biuf":
        return pd.Series(values).to_numpy(dtype=float, na_value=np.nan)
    return _encode_ids(values)


def _encode_column(table: Table, name: str) -> Array:
    """Return the column `name` of `table` as numbers, with NaN where it is missing."""
    values = table[name]
    if values.dtype.kind in "biuf":
        return values if isinstance(values, np.ndarray) else table.get_floats(name)
    codes = table.get_labels(name).codes
    return codes if codes.min() >= 0 else np.where(codes < 0, np.nan, codes)


def _encode_ids(values: Array) -> Array | None:
    """Return `values` as numbers with NaN if missing, or None unless they are integers or text."""
    if values.dtype.kind in "iuf":
        if isinstance(values, np.ndarray) and values.dtype.kind != "f":
            return values.astype(float)
        numbers = pd.Series(values).to_numpy(dtype=float, na_value=np.nan)
        return None if (np.floor(numbers) < numbers).any() else numbers
    if values.dtype.kind not in "OUT":
        return None
    try:
        codes = pd.factorize(values)[0]
    except TypeError, NotImplementedError:  # The cells are lists or other unhashable objects.
        return None
    return np.where(codes < 0, np.nan, codes)


def _count_distinct_keys(key: Array) -> int:
    """Return the number of distinct values in `key`, where each NaN is distinct."""
    sorted_key = np.sort(key)
    return 1 + int(np.count_nonzero(sorted_key[1:] != sorted_key[:-1]))


def _combine_keys(keys: Sequence[Array]) -> Array:
    """Return the lexicographic rank of each row of `keys`, or NaN if any of them is NaN."""
    frame = pd.DataFrame(dict(enumerate(keys)))
    return frame.groupby(list(frame)).ngroup().to_numpy()


def _find_ties(key: Array) -> _Ties:
    """Return the ties of `key`. Rows are shuffled, because a table may be sorted by its outcome."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(~np.isnan(key)))
    rows = rows[np.argsort(key[rows])]
    sorted_key = key[rows]
    starts = np.flatnonzero(np.append(True, sorted_key[1:] != sorted_key[:-1]))
    is_tied = np.diff(starts) > 1
    tie_starts, next_starts = starts[:-1][is_tied], starts[1:][is_tied]
    return _Ties(rows[tie_starts], rows[tie_starts + 1], rows[next_starts])


def _find_block_size(event: Array) -> int | None:
    """Return the length of the shortest unsorted block of which `event` is a repetition, if any."""
    for copy_count in range(_MAX_COPY_COUNT, 1, -1):
        size, remainder = divmod(len(event), copy_count)
        if not remainder and np.array_equal(event[size:], event[:-size]):
            return size if np.count_nonzero(np.diff(event[:size])) >= _MIN_OUTCOME_CHANGES else None
    return None
