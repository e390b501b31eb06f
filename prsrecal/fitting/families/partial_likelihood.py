"""Cox's partial likelihood with Efron's correction for ties. `EfronSums` defines the notation."""

from collections.abc import Iterator

import numpy as np

from prsrecal._core.arrays import LARGE_CHUNK_SIZE, Array, iterate_row_chunks
from prsrecal._numerics.binning import compress_by_binning
from prsrecal._numerics.sums import (
    compute_prefix_sums,
    compute_weighted_cross_products,
    sum_by_code,
)
from prsrecal.data import Sample
from prsrecal.fitting.families.efron_sums import EfronSums
from prsrecal.fitting.families.likelihood import Evaluation, Likelihood
from prsrecal.fitting.families.risk_sets import RiskSets

_REUSE_TOLERANCE = 5e-9
"""The change in the coefficients below which Efron's sums are the same to eight digits."""
_MAX_LOG_HAZARD_RATIO = 300
"""The bound on the linear predictor, which keeps a squared sum of hazard ratios finite."""
_EXTREME_HAZARD_RATIO = 1e4
"""The risk score, in mean weights, above which a row is summed by a `TimeTree`."""
_MIN_ROWS_TO_BIN = 50_000
"""The smallest sample whose starting values come from a binned table."""
_BINNED_PERIOD_COUNT = 100
"""The number of periods of follow-up in a binned table."""
_BINS_PER_PERIOD = 32
"""The number of bins of the predictor for each period and event status."""
_MAX_TIMES_IN_CPU_CACHE = 100_000
"""With more event times, the sums for one time are stored contiguously and chunks are shorter, so
that a chunk loads them from memory once."""


class CoxLikelihood(Likelihood):
    """The partial likelihood of ``h(t) = h0(t) * exp(theta @ x)``, with one h0 per stratum.

    `event_weights` has the weight of each event, and `tied_weights` their sum at each event time.
    """

    bins_time = True

    def __init__(self, sample: Sample, strata: Array | None = None) -> None:
        """Index the risk sets of `sample` within `strata`, and rank the tied events."""
        super().__init__(sample, strata)
        self.risk_sets = RiskSets(sample, strata)
        event_rows, event_counts = self.risk_sets.event_rows, self.risk_sets.event_counts
        weights = sample.weights
        self.event_weights = np.ones(len(event_rows)) if weights is None else weights[event_rows]
        self.tied_weights = self.risk_sets.sum_over_events(self.event_weights)

        # These arrays have one entry per event, in order of time: its time index, f and w.
        self._time_indices = np.repeat(np.arange(len(event_counts)), event_counts)
        earlier_event_counts = np.cumsum(event_counts) - event_counts
        tie_ranks = np.arange(len(event_rows)) - earlier_event_counts[self._time_indices]
        self._tie_fractions = tie_ranks / event_counts[self._time_indices]
        self._mean_weights = (self.tied_weights / event_counts)[self._time_indices]

        self._extreme_risk_score = _EXTREME_HAZARD_RATIO * sample.total_weight / sample.n
        self._has_many_times = self.risk_sets.cell_count > _MAX_TIMES_IN_CPU_CACHE

    def evaluate_at(self, x: Array, theta: Array) -> Evaluation:
        """Return the log partial likelihood, score and information of `x` at `theta`.

        With ``m = (risk_set_sums - f * event_sums) / D``, the mean of x for one event::

            score = sum over events of (weight * x - w * m)
            information = sum over rows of (expected events * x x') - sum over events of w * m m'

        A row's expected events are r times its hazard increments while at risk, less the tie
        correction at its own event.
        """
        sums = self.compute_efron_sums(x, theta)
        hazard, tie_correction = sums.increments
        hazard_gradient, correction_gradient = sums.gradients
        score = sums.event_x @ self.event_weights - sums.risk_set_sums @ hazard
        score += sums.event_sums @ tie_correction
        information = correction_gradient @ sums.event_sums.T
        information -= hazard_gradient @ sums.risk_set_sums.T
        if len(x) == 1:
            information += sums.second_moment
        else:
            corrections = self.compute_risk_scores(sums.event_x, theta, self.risk_sets.event_rows)
            corrections *= tie_correction.take(self.risk_sets.event_time_indices)
            information -= compute_weighted_cross_products(sums.event_x, corrections)
            expected = self.integrate_risk_scores(x, theta, hazard, np.empty(self.sample.n))
            for rows in iterate_row_chunks(self.sample.n, LARGE_CHUNK_SIZE):
                information += compute_weighted_cross_products(x[:, rows], expected[rows])
        return Evaluation(sums.loglik, score, information, efron_sums=sums)

    def compute_loglik(self, x: Array, theta: Array) -> float:
        """Return the log partial likelihood of `x` at `theta`, without its derivatives."""
        event_x = x.take(self.risk_sets.event_rows, axis=1)
        return self._sum_moments(x, event_x, theta, max_power=0)[0]

    def compute_row_scores(
        self, x: Array, theta: Array, evaluation: Evaluation | None = None
    ) -> Array:
        """Return the weighted score residuals of `x` at `theta`, with the shape of `x`.

        A row's residual is the integral of ``x - m(t)`` against its martingale residual, where m is
        the mean of x in the risk set (Therneau and Grambsch, *Modeling Survival Data*, 2000).
        `evaluation` is passed to `get_efron_sums`.
        """
        sums = self.get_efron_sums(x, theta, evaluation)
        event_rows, time_indices = self.risk_sets.event_rows, self.risk_sets.event_time_indices
        hazard, tie_correction = sums.increments
        hazard_gradient, correction_gradient = sums.gradients

        # Every row contributes -r * (x - m) * hazard at each time at which it is at risk.
        integrals = np.empty((1 + len(x), self.sample.n))
        self.integrate_risk_scores(x, theta, np.vstack([hazard, hazard_gradient]), integrals)
        expected, residuals = integrals[0], integrals[1:]
        for rows in iterate_row_chunks(self.sample.n, LARGE_CHUNK_SIZE):
            residuals[:, rows] -= x[:, rows] * expected[rows]

        # An event also contributes weight * (x - m), and the tie correction at its own time.
        means = (hazard * sums.risk_set_sums - tie_correction * sums.event_sums) / self.tied_weights
        event_terms = sums.event_x * tie_correction.take(time_indices)
        event_terms -= correction_gradient.take(time_indices, axis=1)
        event_terms *= self.compute_risk_scores(sums.event_x, theta, event_rows)
        event_terms += self.event_weights * (sums.event_x - means.take(time_indices, axis=1))
        residuals[:, event_rows] += event_terms
        return residuals

    def get_efron_sums(self, x: Array, theta: Array, evaluation: Evaluation | None) -> EfronSums:
        """Return the Cox risk-set sums at each event time, for predictors `x` at `theta`.

        Those cached in `evaluation` are reused if it was made at the same coefficients.
        """
        sums = None if evaluation is None else evaluation.efron_sums
        if sums is not None and np.abs(sums.theta - theta).max(initial=0) < _REUSE_TOLERANCE:
            return sums
        return self.compute_efron_sums(x, theta)

    def compute_efron_sums(self, x: Array, theta: Array) -> EfronSums:
        """Compute the Cox risk-set sums and hazard increments at each event time (Efron's ties).

        `x` holds the predictors, and `theta` their coefficients.
        """
        column_count, time_count = len(x), len(self.risk_sets.times)
        event_x = x.take(self.risk_sets.event_rows, axis=1)
        loglik, denominators, risk_set_sums, event_sums = self._sum_moments(
            x, event_x, theta, max_power=2 if column_count == 1 else 1
        )
        f = self._tie_fractions
        increment = self._mean_weights / denominators
        variance = increment / denominators
        terms = (increment, increment * f, variance, variance * f, variance * f * f)
        totals = np.array([sum_by_code(self._time_indices, term, time_count) for term in terms])
        hazard, tie_correction = totals[:2]
        second_moment = risk_set_sums[column_count:] @ hazard
        second_moment -= event_sums[column_count:] @ tie_correction
        return EfronSums(
            theta=theta.copy(),
            event_x=event_x,
            loglik=loglik,
            increments=totals[:2],
            variances=totals[2:],
            risk_set_sums=risk_set_sums[:column_count],
            event_sums=event_sums[:column_count],
            second_moment=second_moment,
        )

    def _sum_moments(
        self, x: Array, event_x: Array, theta: Array, max_power: int
    ) -> tuple[float, Array, Array, Array]:
        """Return the log-likelihood at `theta`, each event's D, and two sums of ``r * x**k``.

        The sums are over each risk set and over the events at each time, for k = 1 to `max_power`.
        Both have shape (column_count * max_power, time_count). `event_x` is `x` for the events. r
        is a row's weight times ``exp(theta @ x)``, and D is the sum of r over an event's risk set,
        with Efron's correction for ties.
        """
        risk_sets = self.risk_sets
        shape = (1 + max_power * len(x), risk_sets.cell_count)
        changes = np.zeros(shape, order="F" if self._has_many_times else "C")
        extreme_chunks = []
        for rows, risk_scores, extreme_rows in self._iter_risk_scores(x, theta):
            moments = _iter_moments(risk_scores, x[:, rows], max_power)
            for moment_changes, moment in zip(changes, moments, strict=True):
                risk_sets.accumulate_changes(moment_changes, moment, rows)
            extreme_chunks.append(extreme_rows)
        risk_set_sums = risk_sets.sum_over_risk_sets(changes)

        extreme_rows = np.concatenate(extreme_chunks)
        if len(extreme_rows):
            risk_scores = self.compute_risk_scores(x[:, extreme_rows], theta, extreme_rows)
            extreme_moments = np.array([*_iter_moments(risk_scores, x[:, extreme_rows], max_power)])
            risk_set_sums += risk_sets.build_time_tree(extreme_rows).sum_by_time(extreme_moments)

        risk_scores = self.compute_risk_scores(event_x, theta, risk_sets.event_rows)
        moments = _iter_moments(risk_scores, event_x, max_power)
        event_sums = np.array([risk_sets.sum_over_events(moment) for moment in moments])
        # A risk set contains its events, so its sum can be the smaller only by rounding error.
        denominators = np.maximum(risk_set_sums[0], event_sums[0]).take(self._time_indices)
        denominators -= self._tie_fractions * event_sums[0].take(self._time_indices)
        loglik = theta @ (event_x @ self.event_weights) - self._mean_weights @ np.log(denominators)
        return float(loglik), denominators, risk_set_sums[1:], event_sums[1:]

    def compute_risk_scores(self, x: Array, theta: Array, rows: slice | Array) -> Array:
        """Return ``r = weight * exp(theta @ x)``, where `x` holds only the sample's `rows`."""
        ratios = np.dot(theta, x)
        ratios.clip(-_MAX_LOG_HAZARD_RATIO, _MAX_LOG_HAZARD_RATIO, out=ratios)
        np.exp(ratios, out=ratios)
        return ratios if self.sample.weights is None else ratios * self.sample.weights[rows]

    def _iter_risk_scores(self, x: Array, theta: Array) -> Iterator[tuple[slice, Array, Array]]:
        """Yield each chunk of rows of `x`, its risk scores at `theta`, and its extreme rows.

        An extreme row's score is set to 0, and the caller sums it by a `TimeTree`. With delayed
        entry or strata it would be subtracted from a cumulative sum, and cancellation would erase
        the other rows. A row's risk score is its weight times its hazard ratio, ``exp(theta @ x)``.
        Extreme rows are the indices of those with a very large score; there are none without
        delayed entry or strata.
        """
        for rows in iterate_row_chunks(
            self.sample.n, LARGE_CHUNK_SIZE // 4 if self._has_many_times else LARGE_CHUNK_SIZE
        ):
            risk_scores = self.compute_risk_scores(x[:, rows], theta, rows)
            extreme_indices = np.arange(0)
            if self.risk_sets.starts is not None and risk_scores.max() > self._extreme_risk_score:
                extreme_indices = np.flatnonzero(risk_scores > self._extreme_risk_score)
                risk_scores[extreme_indices] = 0
            yield rows, risk_scores, rows.start + extreme_indices

    def integrate_risk_scores(self, x: Array, theta: Array, increments: Array, out: Array) -> Array:
        """Multiply each row's risk score by the sum of `increments` while the row is at risk.

        The risk scores are those of `x` at `theta`. `increments` has shape (..., time_count), and
        the result is written to `out`, with shape (..., row_count). A row's risk score is its
        weight times its hazard ratio, ``exp(theta @ x)``. With baseline hazard increments, the
        result is each row's weighted expected event count.
        """
        risk_sets, cumulative, extreme_chunks = self.risk_sets, compute_prefix_sums(increments), []
        for rows, risk_scores, extreme_rows in self._iter_risk_scores(x, theta):
            np.multiply(
                risk_sets.compute_increase_at_risk(cumulative, rows),
                risk_scores,
                out=out[..., rows],
            )
            extreme_chunks.append(extreme_rows)
        extreme_rows = np.concatenate(extreme_chunks)
        if len(extreme_rows):
            risk_scores = self.compute_risk_scores(x[:, extreme_rows], theta, extreme_rows)
            tree = risk_sets.build_time_tree(extreme_rows)
            out[..., extreme_rows] = tree.sum_by_range(increments) * risk_scores
        return out

    def bin_rows(self, x: Array, bin_count: int, limit: float) -> tuple[Likelihood, Array] | None:
        """Bin the rows by ``x[1]`` within +/- `limit`, by period of exit and by event status.

        `_BINS_PER_PERIOD` replaces `bin_count`. Periods are equal steps in the cube root of the
        fraction of events so far, so they are shortest while the highest risks leave the risk set.
        Return the likelihood and design matrix of the weighted bins, which approximate all rows for
        speed, or None for a small sample, delayed entry or strata.
        """
        risk_sets = self.risk_sets
        if risk_sets.starts is not None or self.sample.n < _MIN_ROWS_TO_BIN:
            return None
        event_fractions = compute_prefix_sums(risk_sets.event_counts) / len(risk_sets.event_rows)
        periods = _BINNED_PERIOD_COUNT * np.cbrt(event_fractions)
        # A row's class is 2 * period + event.
        classes = (2 * np.rint(periods)).astype(np.uint8).take(risk_sets.stops, mode="clip")
        event_classes = (2 * np.ceil(periods[1:]) + 1).astype(np.uint8)
        classes[risk_sets.event_rows] = event_classes.take(risk_sets.event_time_indices)
        points, weights, classes = compress_by_binning(
            x[1], self.sample.weights, classes, _BINS_PER_PERIOD, limit
        )
        table = Sample(classes % 2 == 1, weights, time=classes // 2 + 1.0)
        return type(self)(table), np.array([np.ones(len(points)), points])


def _iter_moments(risk_scores: Array, x: Array, max_power: int) -> Iterator[Array]:
    """Yield `risk_scores`, then their product with each predictor in `x` up to `max_power`.

    `risk_scores` are the rows' weighted hazard ratios. Each predictor in turn is raised to the
    powers 1 to `max_power`, giving the terms of the Cox score and information.
    """
    yield risk_scores
    for column in x:
        product = risk_scores
        for _ in range(max_power):
            product = product * column
            yield product
