"""Compress a long array into a few weighted points with the same moments in each bin."""

import numpy as np

from prsrecal._core.arrays import LARGE_CHUNK_SIZE, Array, iterate_row_chunks


def compress_by_binning(
    x: Array,
    weights: Array | None,
    classes: Array | None = None,
    bins: int = 256,
    max_magnitude: float = np.inf,
) -> tuple[Array, Array, Array]:
    """Approximate the data `x` by a few weighted points, so that sums over them are fast.

    Each class, such as cases or controls, is binned separately, and each bin keeps its weight, mean
    and variance.

    Each of the `bins` equal-width bins becomes the points ``mean - sd`` and ``mean + sd``, each
    with half of its weight. A weighted sum of a quadratic function is then exact, and that of a
    smooth function nearly so. Values with ``abs(x) > max_magnitude`` are not binned, so that long
    tails do not widen the bins.

    `x`, `weights` and `classes` (booleans or non-negative codes) have shape (n,). Return the
    points, their weights and their classes.
    """
    classes = np.zeros(len(x), dtype=bool) if classes is None else classes
    minimum, maximum = x.min(), x.max()
    low, high = np.clip([minimum, maximum], -max_magnitude, max_magnitude)
    has_outliers = low > minimum or high < maximum
    outlier_indices = np.flatnonzero((x < low) | (x > high)) if has_outliers else np.arange(0)
    bin_width = (high - low) / (bins - 0.5) or 1.0  # the maximum is inside the last bin
    cell_count = (int(classes.max()) + 1) * bins
    moments = np.zeros((3, cell_count + 1))  # the last cell collects the outliers
    for rows in iterate_row_chunks(len(x), LARGE_CHUNK_SIZE):
        offsets = x[rows] - low
        offsets *= 1 / bin_width
        bin_indices = np.floor(offsets)
        offsets -= bin_indices
        cell_indices = bin_indices.astype(np.intp)
        cell_indices += classes[rows] * np.min_scalar_type(cell_count).type(bins)
        start, stop = outlier_indices.searchsorted([rows.start, rows.stop])
        cell_indices[outlier_indices[start:stop] - rows.start] = cell_count
        weighted_offsets = offsets if weights is None else offsets * weights[rows]
        np.add.at(moments[0], cell_indices, 1.0 if weights is None else weights[rows])
        np.add.at(moments[1], cell_indices, weighted_offsets)
        np.add.at(moments[2], cell_indices, np.multiply(weighted_offsets, offsets, out=offsets))
    occupied_cells = np.flatnonzero(moments[0, :-1])
    cell_weights = moments[0, occupied_cells]
    mean = moments[1, occupied_cells] / cell_weights
    sd = np.sqrt(np.maximum(moments[2, occupied_cells] / cell_weights - mean**2, 0))
    centre = occupied_cells % bins + mean
    cell_classes = (occupied_cells // bins).astype(classes.dtype)
    points = low + bin_width * np.concatenate([centre - sd, centre + sd])
    outlier_weights = np.ones(len(outlier_indices)) if weights is None else weights[outlier_indices]
    return (
        np.concatenate([points, x[outlier_indices]]),
        np.concatenate([cell_weights / 2, cell_weights / 2, outlier_weights]),
        np.concatenate([cell_classes, cell_classes, classes[outlier_indices]]),
    )
