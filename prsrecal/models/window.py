"""Compute the risk over a time window, and its variance, within one baseline stratum."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import pairwise
from typing import Any

import numpy as np

from prsrecal._core.arrays import Array, divide_or_zero
from prsrecal._core.columns import Table
from prsrecal._numerics.links import compute_capped_exp
from prsrecal.models.baseline_curves import Curve
from prsrecal.models.incidence import TINY, CompetingHazards
from prsrecal.models.record import Uncertainty
from prsrecal.models.term_classes import Term

_COMPETING_SEGMENT_COUNT = 8
"""The variance under competing risks splits the baseline into about this many segments."""
_MIN_TOTAL_HAZARD = 1e-6
_MAX_TOTAL_HAZARD = 700
"""The range of H in which ``1 / H - 1 / expm1(H)`` neither cancels nor overflows."""


@dataclass(frozen=True)
class CauseHazard:
    """The cumulative hazard of one cause, ``H(t) = exp(lp) * curve(t)``, and its uncertainty."""

    lp: Term
    curve: Curve
    uncertainty: tuple[Uncertainty, ...]


@dataclass(frozen=True)
class _Segment:
    """The overlap of each person's window with (start, end], in which every term is constant."""

    start: float
    end: float
    start_hazards: Array
    end_hazards: Array
    """Each cause's cumulative baseline hazard at the two ends of the overlap, one row per cause."""
    hazards: list[Array]
    """Each cause's cumulative hazard over the overlap, for each person."""
    risk: Array
    """The probability of the event in this segment, given event-free at the window's start."""


@dataclass(frozen=True)
class PredictionWindow:
    """The prediction windows (start, end] of the rows of `table`, which share their baselines.

    The first of `causes` is the event, and a second is the competing event. `start` and `end` have
    shape (1,) or (n,).
    """

    causes: Sequence[CauseHazard]
    table: Table
    start: Array
    end: Array
    max_time: float
    """The last time at which any cause's baseline is defined."""

    @cached_property
    def _competing_hazards(self) -> CompetingHazards | None:
        """The two baselines tabulated together, or None if there is no competing event."""
        event_curve, *competing_curves = (cause.curve for cause in self.causes)
        if not competing_curves:
            return None
        return CompetingHazards.from_curves(event_curve, competing_curves[0], self.max_time)

    def _evaluate_baselines(self, times: Array) -> Array:
        """Evaluate the cumulative baseline hazards at `times`, with one column per time.

        Row 0 is the event's. With a competing event, further rows are as in
        `CompetingHazards.evaluate_hazards`.
        """
        if self._competing_hazards:
            return self._competing_hazards.evaluate_hazards(times)
        return self.causes[0].curve.cumulative(times)[None]

    @cached_property
    def _endpoint_hazards(self) -> tuple[Array, Array]:
        """The cumulative baseline hazards at `start` and at `end`."""
        return self._evaluate_baselines(self.start), self._evaluate_baselines(self.end)

    def _clip_endpoint_hazards(self, start: float, end: float) -> tuple[Array, Array]:
        """Return H0 at the start and at the end of each window's overlap with (`start`, `end`].

        A window is a person's prediction interval, and H0 is each cause's cumulative baseline
        hazard. H0 is non-decreasing in time, so clipping it is equivalent to clipping the times.
        """
        start_hazards, end_hazards = self._endpoint_hazards
        if start > 0:
            floor = self._evaluate_baselines(np.array([start]))
            start_hazards = np.maximum(start_hazards, floor)
            end_hazards = np.maximum(end_hazards, floor)
        if end < np.inf:
            ceiling = self._evaluate_baselines(np.array([end]))
            start_hazards = np.minimum(start_hazards, ceiling)
            end_hazards = np.minimum(end_hazards, ceiling)
        return start_hazards, end_hazards

    def _iter_segments(self, cuts: set[float]) -> Iterator[_Segment]:
        """Yield consecutive time segments that cover everyone's prediction window.

        They are split at the times `cuts` and wherever a time-varying term changes. Each holds
        every person's cumulative hazards and probability of the event within it.
        """
        change_times = {cut for cause in self.causes for cut in cause.lp.cuts}
        earliest, latest = np.fmin.reduce(self.start), np.fmax.reduce(self.end)
        boundaries = cuts | change_times
        interior = sorted(cut for cut in boundaries if earliest < cut < latest)
        begin = max((cut for cut in boundaries if cut <= earliest), default=0.0)
        end = min((cut for cut in boundaries if cut >= latest and cut > begin), default=np.inf)
        survival: Array | float = 1.0
        hazard_ratios: list[Array] = []
        for segment_start, segment_end in pairwise([begin, *interior, end]):
            if not hazard_ratios or segment_start in change_times:
                hazard_ratios = [
                    compute_capped_exp(cause.lp.values(self.table.with_time(segment_end)))
                    for cause in self.causes
                ]
            start_hazards, end_hazards = self._clip_endpoint_hazards(segment_start, segment_end)
            hazards = [
                hazard_ratio * (end_hazard - start_hazard)
                for hazard_ratio, start_hazard, end_hazard in zip(
                    hazard_ratios, start_hazards, end_hazards, strict=False
                )
            ]
            if self._competing_hazards:
                risk = self._competing_hazards.compute_risk(
                    hazard_ratios[0], hazard_ratios[1], self.start, start_hazards, end_hazards
                )
            else:
                risk = -np.expm1(-hazards[0])
            yield _Segment(
                segment_start, segment_end, start_hazards, end_hazards, hazards, survival * risk
            )
            if segment_end < end:
                survival = survival * np.exp(-sum(hazards))

    def compute_risk(self) -> Array:
        """Compute each person's probability of the event in the window."""
        return _sum_segment_risks(self._iter_segments(set()))

    def compute_hazard_and_risk(self) -> tuple[Array, Array]:
        """Compute each person's cumulative hazard of the event over the window, and the risk."""
        segments = list(self._iter_segments(set()))
        event_hazard = reduce(np.add, (segment.hazards[0] for segment in segments))
        return event_hazard, _sum_segment_risks(segments)

    def compute_variance(self) -> Array:
        """Compute the delta-method variance of each person's risk due to parameter estimation."""
        cuts = {cut for cause in self.causes for block in cause.uncertainty for cut in block.cuts}
        if len(self.causes) > 1:  # the two hazards are nearly proportional in short segments
            knots = self.causes[0].curve.knots()
            knots = knots[knots <= self.max_time]
            cuts |= set(knots[:: max(len(knots) // _COMPETING_SEGMENT_COUNT, 1)].tolist())
        segments = list(self._iter_segments(cuts))
        variance = np.zeros(self.table.n)
        for cause_index, cause in enumerate(self.causes):
            derivatives = _differentiate_by_log_hazard(segments, cause_index)
            for block in cause.uncertainty:
                is_in_block = self.table.match_rows(block.where)
                if is_in_block.any():
                    variance += is_in_block * self._compute_block_variance(
                        block, cause_index, segments, derivatives
                    )
        return variance

    def _compute_block_variance(
        self,
        block: Uncertainty,
        cause_index: int,
        segments: list[_Segment],
        derivatives: list[Array],
    ) -> Array:
        """Compute the variance of the risk that is due to one covariance `block` of one cause.

        `derivatives` are those of the risk with respect to the log hazard of cause `cause_index` in
        each of `segments`. The chain rule converts them to the gradient for the parameters. A block
        is the covariance matrix of one independent set of parameters, and `segments` are
        consecutive time intervals. `cause_index` is 0 for the event and 1 for the competing event.
        """
        pairs = list(zip(segments, derivatives, strict=True))
        gradient: list[Any] = self._differentiate_by_coefficients(block, segments, derivatives)
        if block.shape:
            gradient.append(
                sum(
                    derivative * _differentiate_by_log_shape(segment, cause_index)
                    for segment, derivative in pairs
                )
            )
        partial_interval_variance = np.zeros(self.table.n)
        for interval in block.stretches:
            interval_derivatives = [
                derivative
                for segment, derivative in pairs
                if interval.start <= segment.start and segment.end <= interval.end
            ]
            gradient.append(self.table.match_rows(interval.where) * sum(interval_derivatives, 0.0))
            if not interval_derivatives:
                continue
            # A window that covers a fraction f of an interval's hazard depends on that fraction
            # of its events, which inflates `noise` by 1 / f. The excess is (1 - f) / f.
            curve = self.causes[cause_index].curve
            bounds = curve.cumulative(np.array([interval.start, interval.end]))
            start, end = (hazards[cause_index].clip(*bounds) for hazards in self._endpoint_hazards)
            excess = divide_or_zero(bounds[1] - bounds[0] - end + start, end - start)
            partial_interval_variance += gradient[-1] ** 2 * interval.noise * excess
        return block.compute_variance(gradient) + np.maximum(partial_interval_variance, 0)

    def _differentiate_by_coefficients(
        self, block: Uncertainty, segments: list[_Segment], derivatives: list[Array]
    ) -> list[Array]:
        """Differentiate each person's risk with respect to the coefficient of each term in `block`.

        `derivatives` are those of the risk with respect to the log hazard in each of the time
        `segments`. The result, one array per term, sums them times the term's value.
        """
        row_indices = np.flatnonzero(self.table.match_rows(block.where))
        subtable = self.table.take(row_indices)
        by_segment = list(zip((segment.end for segment in segments), derivatives, strict=True))
        overall = [(0.0, np.sum(derivatives, axis=0))]
        gradient = []
        for term in block.terms:
            term_gradient = np.zeros(self.table.n)
            term_gradient[row_indices] = sum(
                derivative[row_indices] * block.evaluate_term(term, subtable.with_time(time))
                for time, derivative in (by_segment if term.cuts else overall)
            )
            gradient.append(term_gradient)
        return gradient


def _sum_segment_risks(segments: Iterable[_Segment]) -> Array:
    """Sum each person's event probabilities over consecutive time `segments`, capped at 1."""
    return np.minimum(sum(segment.risk for segment in segments), 1)


def _differentiate_by_log_hazard(segments: list[_Segment], cause_index: int) -> list[Array]:
    """Differentiate the risk with respect to the log hazard of `cause_index` in each of `segments`.

    With that cause's hazard h and total hazard H in a segment of risk r, the derivative is::

        r * [cause is the event] - h * (risk in later segments + e * r)

    where ``e = 1 / H - 1 / (exp(H) - 1)`` is the mean fraction of the segment before an event in
    it.
    """
    later_risk: Array | float = 0.0
    derivatives = []
    for segment in reversed(segments):
        total_hazard = np.clip(sum(segment.hazards), _MIN_TOTAL_HAZARD, _MAX_TOTAL_HAZARD)
        elapsed_fraction = 1 / total_hazard - 1 / np.expm1(total_hazard)
        depletion = segment.hazards[cause_index] * (later_risk + elapsed_fraction * segment.risk)
        derivatives.append(segment.risk - depletion if cause_index == 0 else -depletion)
        later_risk = later_risk + segment.risk
    return derivatives[::-1]


def _differentiate_by_log_shape(segment: _Segment, cause_index: int) -> Array:
    """Differentiate a cause's log hazard in `segment` with respect to the log Weibull shape.

    With baseline hazards a and b of cause `cause_index` at the segment's ends, the derivative is
    ``(b ln b - a ln a) / (b - a)``.
    """
    start = np.maximum(segment.start_hazards[cause_index], TINY)
    end = np.maximum(segment.end_hazards[cause_index], TINY)
    return divide_or_zero(end * np.log(end) - start * np.log(start), end - start)
