"""Detect people who have several rows, so that each is counted once."""

from dataclasses import replace
from functools import lru_cache

import numpy as np
import pandas as pd

from prsrecal._core.arrays import Array
from prsrecal._core.categorical import Labels
from prsrecal._core.column_names import (
    find_imputation_column,
    find_person_id_columns,
    get_column_names,
)
from prsrecal._core.columns import Table, TableLike
from prsrecal._core.exceptions import InputError, require, warn
from prsrecal._core.messages import Setting
from prsrecal._numerics.event_times import TIE_TOLERANCE
from prsrecal.data.outcomes import Outcome, TimeToEvent
from prsrecal.data.sample import Sample

_MAX_ROWS_PER_ID = 200
"""A column that averages more rows per value is not a person's ID, whatever its name."""
_MIN_STACKED_PEOPLE = 10
"""Equal row counts are evidence of stacked imputations only among more people than this."""
_SUBSET_SIZE_FACTOR = 20
"""Repeats among n rows are sought in a random subset of this many times ``sqrt(n)`` rows.

If repeats add a tenth to the rows, about 36 duplicate pairs are expected in the subset.
"""
_MAX_FULL_SCAN_ROWS = 5000
"""Up to this many rows are all searched for repeats."""
_CONTIGUITY_TOLERANCE = 1000 * TIE_TOLERANCE
"""The relative gap between an exit and the next entry below which intervals are contiguous."""
_INSPECTED_ENTRY_COUNT = 200
"""The number of delayed entries that are inspected for start-stop rows without an ID."""
_MIN_DISTINCT_ENTRIES = 20
"""More entry times than this must be distinct, because coarse times match exits by chance."""


def cluster_by_repeated_id(data: TableLike, outcome: Outcome) -> Outcome:
    """Return `outcome` clustered by the ID column of `data`, with a warning, if IDs repeat.

    An `outcome` that already has a cluster is unchanged. Data that appear to be stacked imputations
    raise an `InputError`.
    """
    names = get_column_names(data)
    if imputation_column := find_imputation_column(names):
        copy_sizes = Table(data, [imputation_column]).get_labels(imputation_column).counts
        if 1 < len(copy_sizes) < copy_sizes.min() == copy_sizes.max():
            raise _build_stacked_data_error(
                f"{imputation_column!r} numbers {len(copy_sizes)} copies of one size",
                imputation_column,
            )
    if outcome.cluster or not (id_labels := find_repeated_id(data)):
        return outcome
    id_column = id_labels.column
    event_column = outcome.columns[1 if isinstance(outcome, TimeToEvent) else 0]
    pairs = pd.DataFrame(
        {"id": id_labels.codes, "event": Table(data, [event_column]).get_labels(event_column).codes}
    )
    person_count = len(id_labels.levels)
    has_one_outcome_per_person = (
        len(pairs.drop_duplicates()) == person_count and person_count > _MIN_STACKED_PEOPLE
    )
    if has_one_outcome_per_person and id_labels.counts.min() == id_labels.counts.max():
        raise _build_stacked_data_error(
            f"Everyone in {id_column!r} has {id_labels.counts[0]} rows with one outcome", None
        )
    warn(f"Some people in {id_column!r} have several rows, so errors are clustered by it.")
    return replace(outcome, cluster=id_column)


def _build_stacked_data_error(evidence: str, column: str | None) -> InputError:
    """Return the error for stacked imputations, from the `evidence` and their number `column`."""
    call = f"Imputed(data, by={column or '.imp'!r})"
    return InputError(
        t"{evidence}, so one person would count as several. If these are imputed copies, give "
        t"{Setting('imputations', column or 'COL', call)}. "
        t"If they are repeated measurements, name the person's ID in {Setting('cluster')}.",
    )


def find_repeated_id(data: TableLike, row_indices: Array | None = None) -> Labels | None:
    """Return the conventionally named ID column of `data`, if an ID repeats among `row_indices`.

    By default, those are the rows that `sample_row_indices` selects.
    """
    if not (id_names := find_person_id_columns(get_column_names(data))):
        return None
    table = Table(data, id_names)
    ids = table.take(sample_row_indices(table.n) if row_indices is None else row_indices)
    if pd.Index(ids[id_names[-1]]).dropna().is_unique:
        return None
    if not pd.DataFrame({name: ids[name] for name in id_names}).dropna().duplicated().any():
        return None
    labels = table.get_labels(id_names[-1])
    is_person_id = table.n <= _MAX_ROWS_PER_ID * len(labels.levels) and labels.counts.max() > 1
    return labels if is_person_id else None


@lru_cache(maxsize=8)
def sample_row_indices(row_count: int) -> Array:
    """Return the sorted, read-only indices of the rows, of `row_count`, to search for repeats."""
    if row_count <= _MAX_FULL_SCAN_ROWS:
        indices = np.arange(row_count)
    else:
        draw_count = int(_SUBSET_SIZE_FACTOR * row_count**0.5)
        draws = np.sort(np.random.default_rng(0).integers(row_count, size=draw_count))
        indices = draws[np.diff(draws, prepend=-1) > 0]
    indices.flags.writeable = False
    return indices


def merge_start_stop_rows(
    sample: Sample, table: Table, outcome: TimeToEvent
) -> tuple[Sample, Array | None]:
    """Merge each person's start-stop rows, and return the sample and the mask of redundant rows.

    A person's first row in `sample` keeps its predictors, and extends to their first event or gap
    in follow-up. The clusters of `outcome` in `table` are treated as people only if no cluster's
    intervals overlap and some are contiguous. Otherwise the mask is None.
    """
    if sample.entry is None:
        return sample, None
    if outcome.cluster is None:
        _reject_start_stop_rows_without_id(sample)
        return sample, None
    person_codes = table.get_labels(outcome.cluster).codes
    order = np.lexsort([sample.entry, person_codes])
    entry, exit, sorted_codes = sample.entry[order], sample.exit[order], person_codes[order]
    is_later_row = np.append(
        False, (sorted_codes[1:] == sorted_codes[:-1]) & (sorted_codes[1:] >= 0)
    )
    gap, tolerance = entry - np.roll(exit, 1), _CONTIGUITY_TOLERANCE * entry
    is_contiguous = is_later_row & (np.abs(gap) <= tolerance)
    if (is_later_row & (gap < -tolerance)).any() or not is_contiguous.any():
        return sample, None
    starts_run = ~is_contiguous | np.roll(sample.any_event[order], 1)
    run_ends = np.append(np.flatnonzero(starts_run)[1:], sample.n) - 1
    final_rows, is_continuation = np.arange(sample.n), np.zeros(sample.n, dtype=bool)
    final_rows[order[starts_run]], is_continuation[order] = order[run_ends], is_later_row
    return replace(sample.take(final_rows), entry=sample.entry), is_continuation


def _reject_start_stop_rows_without_id(sample: Sample) -> None:
    """Raise an `InputError` if `sample` appears to have start-stop rows but no person ID.

    The evidence is that delayed entries have many distinct times, each of which equals a censoring
    time and none an event time.
    """
    assert sample.entry is not None
    if not (sample.entry == 0).any():
        return
    entries = sample.entry[sample.entry > 0][:_INSPECTED_ENTRY_COUNT]
    has_distinct_entries = len(np.unique(entries)) > max(len(entries) / 2, _MIN_DISTINCT_ENTRIES)
    is_start_stop = (
        has_distinct_entries
        and np.isin(entries, sample.exit[~sample.any_event]).all()
        and not np.isin(entries, sample.exit[sample.any_event]).any()
    )
    require(
        not is_start_stop,
        t"Each late row enters just when another is censored, so these look like start-stop rows. "
        t"Name the person's ID in {Setting('cluster')}, and their rows will be joined.",
    )
