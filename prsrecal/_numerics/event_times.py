"""Compare event times with a rounding tolerance, and build grids of round times."""

import numpy as np
from numpy.typing import NDArray

from prsrecal._core.arrays import Array
from prsrecal._numerics.sorted_search import count_at_or_below

TIE_TOLERANCE = 1e-12
"""The relative difference below which two times are equal, apart from floating-point error."""
_STEP_TOLERANCE = 1e-9
"""The floating-point error allowed in a number of steps before it is rounded to an integer."""


def count_times_up_to(grid: Array, times: Array) -> NDArray[np.intp]:
    """Count the points of the sorted `grid` that precede or are tied with each of `times`.

    Times within a relative difference of 1e-12 are tied.
    """
    return count_at_or_below(grid, times, 1 + TIE_TOLERANCE)


def find_distinct_times(times: Array) -> Array:
    """Return the sorted distinct `times`, merging those that differ only by rounding error.

    Of times within the relative difference `TIE_TOLERANCE`, the smallest is kept.
    """
    sorted_times = np.unique(times)
    return sorted_times[np.diff(sorted_times, prepend=-np.inf) > TIE_TOLERANCE * sorted_times]


def build_round_time_grid(begin: float, end: float, max_count: int) -> Array:
    """Return the multiples of a round-number step, such as 0.5, that lie in ``(begin, end]``.

    The step is the smallest of 1, 2 or 5 times a power of ten that divides the interval into at
    most `max_count` steps.
    """
    unit = 10 ** np.floor(np.log10((end - begin) / max_count))
    steps = (unit * multiplier for multiplier in (1, 2, 5, 10))
    step = next(step for step in steps if (end - begin) / step <= max_count + _STEP_TOLERANCE)
    first_multiple = np.floor(begin / step + _STEP_TOLERANCE) + 1
    last_multiple = np.floor(end / step + _STEP_TOLERANCE)
    return step * np.arange(first_multiple, last_multiple + 1)


def choose_axis_times(horizon: float) -> Array:
    """Return the times at which a plot shows the numbers at risk.

    They are 0, up to six evenly spaced round numbers (such as 2, 4, 6) below 90% of `horizon`, and
    `horizon`.
    """
    interior_times = build_round_time_grid(0, horizon, 6)
    return np.array([0, *interior_times[interior_times < 0.9 * horizon], horizon])


def list_round_steps(span: float) -> list[float]:
    """List the candidate spacings of a time grid that covers a duration `span`, largest first.

    They are the numbers 1 or 5 times a power of ten (..., 10, 5, 1, 0.5, ...) from `span` down to
    ``span / 10_000``.
    """
    max_exponent = int(np.floor(np.log10(span)))
    steps = (
        float(f"{digit}e{exponent}")
        for exponent in range(max_exponent, max_exponent - 6, -1)
        for digit in (5, 1)
    )
    return [step for step in steps if span / 10_000 <= step <= span]


def choose_time_resolution(span: float) -> float:
    """Return the unit to which times in a range of length `span` are rounded.

    It is the largest number of the form 1 or 5 times a power of ten that is at most 1% of `span`.
    """
    return next(step for step in list_round_steps(span) if step <= span / 100)


def compute_step_multiples(counts: Array | float, step: float) -> Array:
    """Return ``counts * step`` without floating-point error, so that 3 steps of 0.1 are 0.3."""
    return np.round(np.multiply(counts, step), 1 - int(np.floor(np.log10(step))))


def round_interval_outward(begin: float, end: float) -> tuple[float, float]:
    """Round `begin` down and `end` up, so that neither discloses a person's exact time.

    Both become multiples of a unit that is 1 or 5 times a power of ten, and at most 1% of
    ``end - begin``.
    """
    unit = choose_time_resolution(end - begin)
    first_multiple = np.floor(begin / unit + _STEP_TOLERANCE)
    last_multiple = np.ceil(end / unit - _STEP_TOLERANCE)
    low, high = compute_step_multiples(np.array([first_multiple, last_multiple]), unit)
    return float(low), float(high)
