"""Search a sorted grid for many values, several times faster than by binary search."""

import numpy as np
from numpy.typing import NDArray

from prsrecal._core.arrays import LARGE_CHUNK_SIZE, Array, iterate_row_chunks
from prsrecal._numerics.sums import compute_prefix_sums

# These constants affect speed only, never the result.
_MIN_LOOKUP_VALUES = 4096
"""Fewer values than this use a binary search, without a lookup table."""
_MIN_CELL_COUNT = 4096
"""The minimum number of cells in the lookup table of a non-integer grid."""
_TAIL_DIVISOR = 500
"""The cells span all but 1 / 500 of the grid at each end, so that outliers do not widen them."""
_LONG_GRID_LENGTH = 1000
"""A longer grid gets two linear steps over all values instead of one."""
_MAX_BINARY_SEARCHES = 100
"""If more values than this remain unresolved, they get further linear steps first."""
_EXTRA_STEP_COUNT = 3
"""The number of those further steps."""


def count_at_or_below(grid: Array, values: Array, factor: float = 1.0) -> NDArray[np.intp]:
    """Count the points of the sorted `grid` that are at or below each of ``values * factor``.

    The result equals ``np.searchsorted(grid, values * factor, side="right")``. A lookup table of
    equal-width cells gives a lower bound on each count, which linear steps then correct. For a grid
    of integers, such as days, the lookup is exact.
    """
    if np.size(values) < _MIN_LOOKUP_VALUES or len(grid) < 2:
        return np.searchsorted(grid, values * factor, side="right")
    is_integer_grid = grid[0] >= 0 and grid[-1] - grid[0] < len(values) and not (grid % 1).any()
    tail_length = 0 if is_integer_grid else len(grid) // _TAIL_DIVISOR
    low, span = grid[tail_length], grid[-1 - tail_length] - grid[tail_length]
    if not 0 < span < np.inf:
        return np.searchsorted(grid, values * factor, side="right")
    cell_count = (
        int(span) if is_integer_grid else min(max(2 * len(grid), _MIN_CELL_COUNT), 2 * len(values))
    )

    def find_cells(points: Array) -> NDArray[np.intp]:
        """Return the index of the equal-width lookup-table bin that contains each of `points`.

        The first and last bins hold the points outside the table's range; NaN is in the last.
        """
        position = np.floor(points) if is_integer_grid else (points - low) * (cell_count / span)
        position += 1 - low if is_integer_grid else 1
        if np.isnan(position.max()):  # NaN sorts last
            position[np.isnan(position)] = np.inf
        return position.clip(0, cell_count + 1, out=position).astype(np.intp)

    count_by_cell = compute_prefix_sums(np.bincount(find_cells(grid), minlength=cell_count + 2))
    if is_integer_grid:  # a cell's only grid point is its lower edge, so that point is counted too
        count_by_cell = count_by_cell[1:]
    count_by_cell = count_by_cell.astype(np.min_scalar_type(len(grid)))
    padded_grid = np.append(grid, np.nan)
    counts = np.empty(len(values), dtype=np.intp)
    for rows in iterate_row_chunks(len(values), LARGE_CHUNK_SIZE):
        chunk_values, chunk_counts = values[rows] * float(factor), counts[rows]
        chunk_counts[:] = count_by_cell.take(find_cells(chunk_values))
        if not is_integer_grid:
            _refine_counts(padded_grid, chunk_values, chunk_counts)
    return counts


def _refine_counts(padded_grid: Array, values: Array, counts: Array) -> None:
    """Raise the lower bounds `counts`, in place, to the number of grid points at or below `values`.

    `padded_grid` is the sorted grid followed by NaN. A few linear steps resolve most values, and a
    binary search resolves the remainder.
    """
    for _ in range(2 if len(padded_grid) > _LONG_GRID_LENGTH else 1):
        counts += padded_grid.take(counts) <= values
    unresolved = np.flatnonzero((padded_grid.take(counts) <= values) | np.isnan(values))
    for _ in range(_EXTRA_STEP_COUNT if len(unresolved) > _MAX_BINARY_SEARCHES else 0):
        counts[unresolved] += 1
        next_points = padded_grid.take(counts[unresolved], mode="clip")
        unresolved = unresolved[~(next_points > values.take(unresolved))]
    counts[unresolved] = np.searchsorted(padded_grid[:-1], values[unresolved], side="right")


def count_strictly_below(grid: Array, values: Array) -> NDArray[np.intp]:
    """Count the points of the sorted `grid` that are strictly below each of `values`."""
    return count_at_or_below(np.nextafter(grid, np.inf), values)
