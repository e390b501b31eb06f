"""Draw bootstrap samples, folds and subsamples that respect the sampling design."""

import numpy as np

from prsrecal._core.arrays import Array
from prsrecal._core.categorical import partition_by_code
from prsrecal._core.exceptions import InputError
from prsrecal.data.sample import Sample


def _index_sampling_units(sample: Sample) -> tuple[Array, Array]:
    """Return each row's sampling unit, numbered from 0, and whether each unit has an event.

    A unit is a cluster of `sample`, or a row if there are no clusters.
    """
    if sample.clusters is None:
        return np.arange(sample.n), sample.event
    units = np.cumsum(np.bincount(sample.clusters) > 0)[sample.clusters] - 1
    return units, np.bincount(units, sample.event) > 0


def draw_bootstrap_rows(sample: Sample, rng: np.random.Generator) -> tuple[Array, Array | None]:
    """Draw a bootstrap sample of `sample` with `rng`, and return its row indices and cluster codes.

    Clusters are drawn whole, and each draw of one gets a new code; without clusters, the codes are
    None. An unclustered case-control sample keeps the size of each stratum's cases and controls.
    """
    units, has_event = _index_sampling_units(sample)
    unit_count = len(has_event)
    if sample.case_control is None or sample.clusters is not None:
        drawn_units = rng.integers(unit_count, size=unit_count)
    else:
        drawn_units = np.concatenate(
            [
                rng.choice(rows, len(rows))
                for _, rows in partition_by_code(sample.case_control_cells)
            ]
        )
    if sample.clusters is None:
        return drawn_units, None
    draw_counts = np.bincount(drawn_units, minlength=unit_count)
    row_repeats = draw_counts[units]
    row_indices = np.repeat(np.arange(sample.n), row_repeats)
    repeat_indices = np.arange(len(row_indices)) - np.repeat(
        np.cumsum(row_repeats) - row_repeats, row_repeats
    )
    return row_indices, (np.cumsum(draw_counts) - draw_counts)[units[row_indices]] + repeat_indices


def assign_folds(sample: Sample, fold_count: int, rng: np.random.Generator) -> Array:
    """Return each row's cross-validation fold, from 0 to ``fold_count - 1``, with clusters intact.

    The clusters of `sample`, or its rows if it has none, are shuffled with `rng`, sorted by event
    count and assigned in rotation, which balances the events across folds.
    """
    units, _ = _index_sampling_units(sample)
    event_counts = np.bincount(units, sample.event)
    if fold_count > len(event_counts):
        raise InputError(
            f"{fold_count} folds need as many people or clusters; there are {len(event_counts)}."
        )
    shuffled = rng.permutation(len(event_counts))
    unit_folds = np.empty(len(event_counts), dtype=np.intp)
    unit_folds[shuffled[np.argsort(-event_counts[shuffled], kind="stable")]] = (
        np.arange(len(event_counts)) % fold_count
    )
    return unit_folds[units]


def draw_subsample_mask(sample: Sample, size: int, rng: np.random.Generator) -> Array:
    """Return a mask of about `size` rows of `sample`, drawn with `rng` as whole clusters.

    Clusters, or rows if there are none, are drawn without replacement until they include at least
    `size` rows.
    """
    units, _ = _index_sampling_units(sample)
    unit_sizes = np.bincount(units)
    order = rng.permutation(len(unit_sizes))
    is_selected = np.zeros(len(unit_sizes), dtype=bool)
    is_selected[order[: np.searchsorted(np.cumsum(unit_sizes[order]), size) + 1]] = True
    return is_selected[units]
