"""Integrate the cumulative incidence of an event in the presence of a competing event."""

from dataclasses import dataclass

import numpy as np

from prsrecal._core.arrays import Array, divide_or_zero, iterate_row_chunks
from prsrecal._numerics.sorted_search import count_at_or_below
from prsrecal._numerics.sums import compute_prefix_sums
from prsrecal.models.baseline_curves import Curve, StepBaseline

_MAX_EXACT_KNOT_COUNT = 160
"""A grid with at most this many knots is integrated knot by knot, and a longer one in blocks."""
_BLOCK_COUNT = 32
"""The number of block edges spaced by cumulative hazard, and again by knot index."""
_UNBOUNDED_BLOCK_COUNT = 512
"""The number of block edges spaced by knot index if the curves have no last time."""
_JUMP_DIVISOR = 128
"""A grid interval with more than 1 / this of the normalised hazard is a separate block."""
_MAX_CURVATURE_CORRECTION = 0.5
"""The bound on a block's first-order relative correction, which keeps its risk positive."""
CHUNK_ROW_COUNT = 16384
"""The number of rows that are processed at a time."""
TINY = 1e-300
"""A positive floor that prevents division by 0 and the logarithm of 0."""
TIME_TOLERANCE = 1e-9
"""Times that differ by less than this are treated as equal."""


def _select_block_edges(event_hazard: Array, competing_hazard: Array, is_bounded: bool) -> Array:
    """Select the indices that divide a time grid into intervals of numerical integration.

    `event_hazard` and `competing_hazard` are the cumulative hazards on the grid. Up to
    `_MAX_EXACT_KNOT_COUNT` points, every index is selected. Otherwise the edges are equally spaced
    both by index and by hazard, and surround each large jump. `is_bounded` is False if the curves
    have no last time.
    """
    knot_count = len(event_hazard)
    if knot_count <= _MAX_EXACT_KNOT_COUNT:
        return np.arange(knot_count)
    event_fraction = divide_or_zero(event_hazard, event_hazard[-1])
    normalised = event_fraction + divide_or_zero(competing_hazard, competing_hazard[-1])
    hazard_edges = np.searchsorted(normalised, np.linspace(0, normalised[-1], _BLOCK_COUNT))
    jumps = np.flatnonzero(np.diff(normalised) > normalised[-1] / _JUMP_DIVISOR)
    block_count = _BLOCK_COUNT if is_bounded else _UNBOUNDED_BLOCK_COUNT
    index_edges = np.linspace(0, knot_count - 1, block_count).astype(int)
    return np.union1d(index_edges, np.concatenate([hazard_edges, jumps, jumps + 1]))


@dataclass(frozen=True)
class CompetingHazards:
    """The baselines of an event and of its competing event, tabulated on one time grid.

    If the two hazards are proportional within a block, with cumulative hazards a and b, the risk of
    the event in that block is exactly ``a / (a + b) * (1 - exp(-a - b))``. A short grid has one
    block per knot. A long grid has a bounded number of blocks, each corrected by the competing
    hazard's mean deviation from proportionality, so the cost is linear in the number of people.
    """

    event_curve: Curve
    competing_curve: Curve
    grid: Array
    totals: Array
    """Shape (3, len(grid)): both cumulative hazards, and the integral of competing over event."""
    edges: Array
    """The indices into `grid` of the block boundaries."""

    @classmethod
    def from_curves(
        cls, event_curve: Curve, competing_curve: Curve, max_time: float
    ) -> CompetingHazards:
        """Tabulate two cumulative baseline hazards on one time grid that ends by `max_time`.

        The grid is divided into blocks: the time intervals over which cumulative incidence is
        summed.
        """
        grid = np.union1d(np.union1d(event_curve.knots(), competing_curve.knots()), [0.0])
        step_curves = [
            curve for curve in (event_curve, competing_curve) if isinstance(curve, StepBaseline)
        ]
        if len(step_curves) == 1:
            # A knot just before each step prevents the other hazard from accruing during it.
            grid = np.union1d(grid, step_curves[0].knots() * (1 - TIME_TOLERANCE))
        grid = grid[grid <= max_time]
        event_hazard = event_curve.cumulative(grid)
        competing_hazard = competing_curve.cumulative(grid)
        cross_integral = compute_prefix_sums(
            np.diff(event_hazard) * (competing_hazard[1:] + competing_hazard[:-1]) / 2
        )
        totals = np.array([event_hazard, competing_hazard, cross_integral])
        edges = _select_block_edges(event_hazard, competing_hazard, max_time < np.inf)
        return cls(event_curve, competing_curve, grid, totals, edges)

    def evaluate_hazards(self, times: Array) -> Array:
        """Evaluate the event's and the competing cumulative baseline hazard at `times`, a row each.

        If the integration intervals span several grid points, a third row holds the integral of the
        competing hazard with respect to the event's, by the trapezoid rule.
        """
        event_hazard, competing_hazard = (
            self.event_curve.cumulative(times),
            self.competing_curve.cumulative(times),
        )
        if len(self.edges) == len(self.grid):
            return np.array([event_hazard, competing_hazard])
        knot_totals = self.totals[:, count_at_or_below(self.grid, times) - 1]
        return np.array(
            [
                event_hazard,
                competing_hazard,
                knot_totals[2]
                + (event_hazard - knot_totals[0]) * (competing_hazard + knot_totals[1]) / 2,
            ]
        )

    def compute_risk(
        self,
        event_ratios: Array,
        competing_ratios: Array,
        start: Array,
        start_hazards: Array,
        end_hazards: Array,
    ) -> Array:
        """Compute each person's cumulative incidence over a window, in chunks of rows.

        `event_ratios` and `competing_ratios` are hazard ratios, of shape (n,). `start_hazards` and
        `end_hazards` are `evaluate_hazards` at the window's `start` and end, with 1 or n columns.
        """
        start_hazards, end_hazards = np.broadcast_arrays(start_hazards, end_hazards)
        if len(event_ratios) <= CHUNK_ROW_COUNT:
            return self._integrate_chunk(event_ratios, competing_ratios, start_hazards, end_hazards)
        # Sorting by start time lets each chunk skip the blocks outside its windows.
        risks = np.empty(len(event_ratios))
        order = np.argsort(start) if len(start) > 1 else np.arange(len(event_ratios))
        for chunk in iterate_row_chunks(len(event_ratios), CHUNK_ROW_COUNT):
            row_indices = order[chunk]
            chunk_hazards = (
                hazards if hazards.shape[1] == 1 else hazards.take(row_indices, axis=1)
                for hazards in (start_hazards, end_hazards)
            )
            risks[row_indices] = self._integrate_chunk(
                event_ratios[row_indices], competing_ratios[row_indices], *chunk_hazards
            )
        return risks

    def _integrate_chunk(
        self, event_ratios: Array, competing_ratios: Array, start_hazards: Array, end_hazards: Array
    ) -> Array:
        """Compute the cumulative incidence of the event for a subset of people.

        It is the sum over time intervals of event-free survival times the risk in the interval.
        `event_ratios` and `competing_ratios` are each person's hazard ratios. `start_hazards` and
        `end_hazards` are `evaluate_hazards` at the two ends of the prediction window.
        """
        # The summed cumulative hazard is monotone in time, so it orders the block edges.
        summed_hazard = self.totals[:2].sum(axis=0)
        start, end = start_hazards[0] + start_hazards[1], end_hazards[0] + end_hazards[1]
        edge_hazards = summed_hazard[self.edges]
        interior_edges = self.edges[
            (edge_hazards > np.fmin.reduce(start)) & (edge_hazards < np.fmax.reduce(end))
        ]
        latest_start, earliest_end = np.fmax.reduce(start), np.fmin.reduce(end)
        risks, survival = np.zeros(len(event_ratios)), np.ones(len(event_ratios))
        previous = start_hazards
        for edge in [*interior_edges, None]:
            current = end_hazards
            if edge is not None:
                current = self.totals[: len(start_hazards), edge, None]
                if not latest_start < summed_hazard[edge] < earliest_end:
                    current = np.minimum(np.maximum(current, start_hazards), end_hazards)
            increment = current - previous
            event_hazard = event_ratios * increment[0]
            total_hazard = event_hazard + competing_ratios * increment[1] + TINY
            survival_change = np.expm1(-total_hazard) * survival
            event_fraction = event_hazard / total_hazard
            if len(increment) == 3:
                curvature = (
                    divide_or_zero(increment[2], increment[0]) - previous[1] - increment[1] / 2
                )
                correction = competing_ratios * np.clip(curvature, -increment[1], increment[1])
                event_fraction *= 1 - np.clip(
                    correction, -_MAX_CURVATURE_CORRECTION, _MAX_CURVATURE_CORRECTION
                )
            risks -= event_fraction * survival_change
            survival += survival_change
            previous = current
        return np.minimum(risks, 1)
