"""The baseline hazard of a fitted Cox model, and its covariance with the coefficients."""

from collections.abc import Sequence
from copy import replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from prsrecal._core.arrays import Array
from prsrecal._core.columns import GroupFilter
from prsrecal._numerics.event_times import count_times_up_to
from prsrecal._numerics.small_sample import widen_covariance
from prsrecal._numerics.sums import compute_prefix_sums
from prsrecal.fitting.families.family import FittedPredictor
from prsrecal.fitting.families.follow_up import compute_time_limits
from prsrecal.fitting.families.likelihood import Maximum
from prsrecal.fitting.families.partial_likelihood import CoxLikelihood
from prsrecal.fitting.families.risk_sets import RiskSets
from prsrecal.models.baseline_curves import Curve, SmoothBaseline, StepBaseline
from prsrecal.models.baseline_knots import (
    MIN_EVENTS_PER_INTERVAL,
    find_follow_up_gaps,
    select_round_knots,
)
from prsrecal.models.baselines import Baseline, build_stratified_baseline
from prsrecal.models.record import TimeInterval, Uncertainty, as_nested_tuples

_JUMP_RATIO = 3
"""A new time interval starts where the hazard increment per event changes by this factor."""
_MAX_JUMP_LEVELS = 7
"""The most such changes that are counted on each side of the smallest increment."""


class CoxBaseline:
    """Efron's estimate of the baseline where the centred predictors are 0, as in R's survfit."""

    def __init__(
        self,
        maximum: Maximum,
        stratum_names: Sequence[GroupFilter] = ((),),
        smooth: bool = True,
        horizons: Sequence[float] = (),
    ) -> None:
        """Estimate a baseline for each of `stratum_names` at the `maximum` of a Cox likelihood.

        If `smooth`, only its values at a few rounded knots are returned. The knots include the
        `horizons`, where there are enough events.
        """
        assert isinstance(maximum.likelihood, CoxLikelihood)
        self.maximum, self.likelihood = maximum, maximum.likelihood
        self.stratum_names, self.smooth, self.horizons = stratum_names, smooth, horizons
        self.sums = self.likelihood.get_efron_sums(maximum.x, maximum.theta, maximum.evaluation)

    def _select_rows(self, stratum: int) -> Array | slice:
        """Return the selector of the rows whose stratum code is `stratum`."""
        strata = self.likelihood.strata
        return slice(None) if strata is None else strata == stratum

    @cached_property
    def _knots(self) -> list[Array]:
        """The times at which each stratum's baseline is stored, from first entry to last exit."""
        knots, sample, risk_sets = [], self.likelihood.sample, self.likelihood.risk_sets
        for stratum, time_slice in enumerate(risk_sets.stratum_slices):
            rows = self._select_rows(stratum)
            begin, end = compute_time_limits(sample, rows)
            last_exit = float(sample.exit[rows].max())
            if last_exit in self.horizons:
                end = last_exit
            times, event_counts = risk_sets.times[time_slice], risk_sets.event_counts[time_slice]
            if self.smooth:
                knots.append(select_round_knots(times, event_counts, (begin, end), self.horizons))
            else:
                knots.append(np.unique([begin, *times, max(last_exit, times[-1])]))
        return knots

    def _compute_increments(self) -> tuple[RiskSets, Array]:
        """Return the risk sets, and the hazard increments and tie corrections at their times.

        Tied competing events enter Efron's correction too. Keeping them at risk throughout would
        put the cumulative incidence below the Aalen-Johansen estimate. The array has a column per
        event time. Row 0 is the baseline hazard increment, and row 1 is what Efron's method
        subtracts from it for the events at that time.
        """
        sample = self.likelihood.sample
        if sample.competing is None:
            return self.likelihood.risk_sets, self.sums.increments
        all_causes = CoxLikelihood(replace(sample, event=sample.any_event), self.likelihood.strata)
        risk_sets = all_causes.risk_sets
        increments = all_causes.compute_efron_sums(self.maximum.x, self.maximum.theta).increments
        is_cause = sample.event[risk_sets.event_rows]
        cause_weights = risk_sets.sum_over_events(all_causes.event_weights * is_cause)
        return risk_sets, increments * cause_weights / all_causes.tied_weights

    def build_curves(self) -> Baseline:
        """Build the model's baseline: the cumulative hazard of each stratum at its knots."""
        curves: dict[GroupFilter, Curve] = {}
        risk_sets, increments = self._compute_increments()
        sample = self.likelihood.sample
        strata = zip(self.stratum_names, risk_sets.stratum_slices, strict=True)
        for stratum, (name, time_slice) in enumerate(strata):
            begin, *knots = self._knots[stratum].tolist()
            time_counts = count_times_up_to(risk_sets.times[time_slice], np.array(knots))
            hazard, tie_correction = compute_prefix_sums(increments[:, time_slice])[:, time_counts]
            unobserved: tuple[tuple[float, float], ...] = ()
            if sample.entry is not None:
                rows = self._select_rows(stratum)
                unobserved = find_follow_up_gaps(
                    sample.entry[rows], sample.exit[rows], (begin, knots[-1])
                )
            points = tuple(knots), tuple(hazard.tolist())
            if self.smooth:
                curves[name] = SmoothBaseline(*points, begin=begin, gaps=unobserved)
            else:
                steps = np.diff(tie_correction, prepend=0)
                corrections = tuple(steps.tolist()) if steps.any() else ()
                curves[name] = StepBaseline(
                    *points, begin=begin, gaps=unobserved, spared=corrections
                )
        return build_stratified_baseline(curves)

    def build_uncertainty(self, fit: FittedPredictor, final_baseline: CoxBaseline) -> Uncertainty:
        """Build the covariance of `fit`'s coefficients and the log hazard in a few time intervals.

        Sums over intervals, unlike sums at each event time, disclose no person's data.
        `final_baseline` belongs to the returned model, which may be shrunk or simpler than `fit`.
        """
        intervals, time_slices = self._choose_intervals()
        variances, covariance = self._compute_covariance(time_slices)
        if fit.departure is not None:
            hazard, final_hazard = self.sums.increments[0], final_baseline.sums.increments[0]
            log_ratios = [
                np.log(final_hazard[time_slice].sum() / hazard[time_slice].sum())
                for time_slice in time_slices
            ]
            departure = np.concatenate([fit.departure, log_ratios])
            covariance = covariance + np.outer(departure, departure)
        intervals = [
            replace(interval, noise=variance)
            for interval, variance in zip(intervals, variances, strict=True)
        ]
        scales = np.concatenate([fit.scales, np.ones(len(time_slices))])
        covariance = covariance / np.outer(scales, scales)
        return Uncertainty(fit.terms, as_nested_tuples(covariance), stretches=tuple(intervals))

    def _choose_intervals(self) -> tuple[list[TimeInterval], list[slice]]:
        """Partition each stratum's follow-up into a few intervals, for the baseline's covariance.

        Return the intervals, whose edges are knots of the baseline, and for each the slice of the
        distinct event times that it contains.
        """
        sums, risk_sets = self.sums, self.likelihood.risk_sets
        intervals, time_slices = [], []
        strata = zip(self.stratum_names, risk_sets.stratum_slices, self._knots, strict=True)
        for name, time_slice, knots in strata:
            time_counts = count_times_up_to(risk_sets.times[time_slice], knots)
            jumps = sums.variances[0][time_slice] / sums.increments[0][time_slice]
            target_edges = _choose_interval_edges(risk_sets.event_counts[time_slice], jumps)
            last_knot_before_events = time_counts.searchsorted(time_counts[-1]) - 1
            inner_knots = time_counts.searchsorted(target_edges[1:-1])
            inner_knots = np.minimum(inner_knots, last_knot_before_events)
            knot_indices = np.unique([0, *inner_knots, len(knots) - 1])
            for begin, end in pairwise(knots[knot_indices].tolist()):
                intervals.append(TimeInterval(begin, end, 0.0, name))
            for start, stop in pairwise(time_slice.start + time_counts[knot_indices]):
                time_slices.append(slice(start, stop))
        return intervals, time_slices

    def compute_total_covariance(self) -> Array:
        """Return the covariance of the log total hazard, then the standardised coefficients."""
        return np.roll(self._compute_covariance([slice(None)])[1], 1, axis=(0, 1))

    def _compute_covariance(self, time_slices: list[slice]) -> tuple[list[float], Array]:
        """Return the variances of the log hazards in `time_slices`, and a joint covariance.

        The variances are at fixed coefficients. The covariance is of the free coefficients and then
        the log hazards, and includes their dependence on the coefficients by the delta method. Each
        slice selects event times, and its hazard is the sum of the baseline hazard increments at
        those times.
        """
        maximum, sums, sample = self.maximum, self.sums, self.likelihood.sample
        free_count = len(maximum.free)
        hazards = np.array([sums.increments[0][time_slice].sum() for time_slice in time_slices])
        if sample.needs_robust_variance:
            joint = widen_covariance(
                *sample.compute_covariance_and_df(self._compute_influence(time_slices, hazards))
            )
        else:
            variances = [sums.variances[0][time_slice].sum() for time_slice in time_slices]
            joint = np.diag([*np.zeros(free_count), *(variances / hazards**2)])
            joint[:free_count, :free_count] = maximum.covariance
        gradient = sums.gradients[0][maximum.free]
        jacobian = np.eye(len(joint))
        for row, time_slice, hazard in zip(
            jacobian[free_count:], time_slices, hazards, strict=True
        ):
            row[:free_count] = -gradient[:, time_slice].sum(axis=1) / hazard
        return np.diag(joint)[free_count:].tolist(), jacobian @ joint @ jacobian.T

    def _compute_influence(self, time_slices: list[slice], hazards: Array) -> Array:
        """Return each row's influence on the free coefficients, then on the log of `hazards`.

        `hazards` are the sums of the increments in `time_slices`, and their influence is at fixed
        coefficients. The shape is (free_count + interval_count, row_count).
        """
        maximum, likelihood, sums = self.maximum, self.likelihood, self.sums
        risk_sets, free_count = likelihood.risk_sets, len(maximum.free)
        event_rows, time_indices = risk_sets.event_rows, risk_sets.event_time_indices
        # The derivative of each log hazard by the increment at each time.
        jacobian = np.zeros((len(time_slices), len(risk_sets.times)))
        for row, time_slice, hazard in zip(jacobian, time_slices, hazards, strict=True):
            row[time_slice] = 1 / hazard
        influence = np.empty((free_count + len(time_slices), likelihood.sample.n))
        if free_count:
            influence[:free_count] = maximum.influence

        # A row lowers each increment while it is at risk, and an event raises the one at its time.
        hazard_influence = influence[free_count:]
        likelihood.integrate_risk_scores(
            maximum.x, maximum.theta, jacobian * -sums.variances[0], hazard_influence
        )
        event_terms = likelihood.compute_risk_scores(sums.event_x, maximum.theta, event_rows)
        event_terms *= sums.variances[1].take(time_indices)
        increment_per_weight = sums.increments[0] / likelihood.tied_weights
        event_terms += likelihood.event_weights * increment_per_weight.take(time_indices)
        for row, derivatives in zip(hazard_influence, jacobian, strict=True):
            row[event_rows] += event_terms * derivatives.take(time_indices)
        return influence


def _choose_interval_edges(event_counts: Array, jumps: Array) -> Array:
    """Return the time indices that bound the intervals of one stratum, including both ends.

    Edges are at the quartiles of the events, and where `jumps`, the hazard increment per event,
    changes by `_JUMP_RATIO`. An edge is dropped if it leaves too few `event_counts` on a side.
    """
    log_jumps = np.log(jumps) / np.log(_JUMP_RATIO)
    minimum_index = log_jumps.argmin()
    # The lower envelope falls to the minimum and then rises, so noise adds no edges.
    falling = np.minimum.accumulate(log_jumps[:minimum_index])
    rising = np.minimum.accumulate(log_jumps[minimum_index:][::-1])[::-1]
    envelope = np.concatenate([falling, rising]) - log_jumps[minimum_index]
    level_changes = np.flatnonzero(np.diff(np.floor(np.minimum(envelope, _MAX_JUMP_LEVELS)))) + 1
    cumulative = compute_prefix_sums(event_counts)
    quartiles = np.searchsorted(cumulative, cumulative[-1] * np.array([0.25, 0.5, 0.75]))
    edges = [0]
    for edge in np.union1d(quartiles, level_changes):
        events_before = cumulative[edge] - cumulative[edges[-1]]
        events_after = cumulative[-1] - cumulative[edge]
        if min(events_before, events_after) >= MIN_EVENTS_PER_INTERVAL // 2:
            edges.append(edge)
    return np.array([*edges, len(event_counts)])
