"""Hold validated outcomes as arrays, and compute variances under their sampling design."""

from copy import replace
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from prsrecal._core.arrays import Array, count_distinct, divide_or_zero
from prsrecal._core.exceptions import InputError, require
from prsrecal._numerics.event_times import TIE_TOLERANCE, compute_step_multiples, list_round_steps
from prsrecal._numerics.sums import sum_by_code
from prsrecal.data.censoring import Censoring, assign_censoring_bands
from prsrecal.data.survey import SurveyDesign
from prsrecal.data.unit_totals import UnitTotals

_HORIZON_TOLERANCE = 1e-9
"""Follow-up within this relative distance of the horizon counts as reaching it."""
_SIGNIFICANT_DIGITS = 10
"""The digits of the largest exit time to which time since entry is rounded."""


@dataclass(frozen=True)
class CaseControlDesign:
    """The design of a full case-control sample, which its subgroups share.

    `prevalences` has one element per stratum. The counts and sums have one per cell, as numbered by
    `Sample.case_control_cells`.
    """

    prevalences: Array
    shares: Array | None
    """Each stratum's fraction of the population, or None if it is estimated from the cases."""
    counts: Array
    weight_sums: Array
    squared_weight_sums: Array


@dataclass(frozen=True)
class Sample:
    """The outcomes and sampling design of a set of rows, as arrays of shape (n,).

    `event` and `competing` are masks, and `clusters` and `strata` are codes. `time` and `entry` are
    the exit and entry times. A field that does not apply is None.
    """

    event: Array
    weights: Array | None = None
    clusters: Array | None = None
    time: Array | None = None
    entry: Array | None = None
    competing: Array | None = None
    person_indices: Array | None = None
    """The person to whom each row belongs, if follow-up is split into several rows per person."""
    case_control: CaseControlDesign | None = None
    censoring: Censoring | None = None
    """The censoring model, if `weights` include inverse-probability-of-censoring weights."""
    strata: Array | None = None
    """The groups within which cases and controls, or a survey's units, were sampled."""
    survey: SurveyDesign | None = None
    censoring_score: Array | None = None
    """The predictor of censoring. Censoring weights are estimated within its quantile bands."""
    small_sample: bool = True
    """Whether robust intervals get the small-sample correction."""

    @property
    def n(self) -> int:
        """The number of rows."""
        return len(self.event)

    @property
    def exit(self) -> Array:
        """Each row's time of event or censoring. Only a time-to-event sample has these."""
        assert self.time is not None
        return self.time

    @property
    def any_event(self) -> Array:
        """The mask of rows with an event of any cause."""
        return self.event if self.competing is None else self.event | self.competing

    @property
    def needs_robust_variance(self) -> bool:
        """Whether weights, clusters or survey strata require sandwich variances and tests."""
        return not (self.weights is None and self.clusters is None and self.survey is None)

    @property
    def sampling_weights(self) -> Array | None:
        """The weights without any censoring weights, or None if the sampling is unweighted."""
        return self.censoring.weights if self.censoring else self.weights

    @cached_property
    def event_rows(self) -> Array:
        """The indices of the rows with the event."""
        return np.flatnonzero(self.event)

    @cached_property
    def total_weight(self) -> float:
        """The sum of the weights, or the number of rows if there are none."""
        return float(self.n if self.weights is None else self.weights.sum())

    @cached_property
    def weighted_event_count(self) -> float:
        """The sum of the weights of the rows with the event, or their number if unweighted."""
        if self.weights is None:
            return float(np.count_nonzero(self.event))
        return float(self.weights.take(self.event_rows).sum())

    @cached_property
    def follow_up(self) -> Array:
        """Each row's time from entry to exit."""
        return self.exit if self.entry is None else self.exit - self.entry

    @cached_property
    def rounded_follow_up(self) -> Array:
        """The follow-up, rounded so that the error in ``exit - entry`` does not break ties."""
        if self.entry is None:
            return self.exit
        resolution = 10.0 ** np.ceil(np.log10(self.exit.max()) - _SIGNIFICANT_DIGITS)
        return np.round(self.follow_up / resolution) * resolution

    def apply_weights(self, values: Array, rows: slice = slice(None)) -> Array:
        """Multiply `values` by the weights of `rows`, or return them unchanged if unweighted."""
        return values if self.weights is None else values * self.weights[rows]

    def take(self, row_indices: Array) -> Sample:
        """Return the rows at `row_indices` as a subgroup of the sample.

        It keeps the full sample's case-control or survey totals, so that its variances are those of
        a subpopulation (domain) analysis.
        """
        assert self.censoring is None
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return Sample(
            **{name: _take_if_array(value, row_indices) for name, value in values.items()}
        )

    @cached_property
    def case_control_cells(self) -> Array:
        """Each row's code for its sampling stratum and case status, ``2 * stratum + event``."""
        return self.event.astype(np.intp) if self.strata is None else 2 * self.strata + self.event

    def with_prevalence(self, prevalences: Array, shares: Array | None = None) -> Sample:
        """Reweight a case-control sample so that each stratum has its population prevalence.

        `prevalences` and `shares` have one element per stratum. `shares` are the strata's relative
        population sizes, by default their weighted cases divided by their prevalence. The new
        weights sum to n.
        """
        cell_codes, cell_count = self.case_control_cells, 2 * len(prevalences)
        counts, input_weight_sums = (
            np.bincount(cell_codes, values, cell_count) for values in (None, self.weights)
        )
        is_stratum_present = counts.reshape(-1, 2).any(axis=1)
        if counts[is_stratum_present.repeat(2)].min() < 2:
            raise InputError("A case-control sample, or stratum, needs two cases and two controls.")
        stratum_sizes = (
            input_weight_sums[1::2] / prevalences if shares is None else shares * is_stratum_present
        )
        outcome_fractions = np.column_stack([1 - prevalences, prevalences])
        weight_sums = (
            self.n * stratum_sizes[:, None] / stratum_sizes.sum() * outcome_fractions
        ).ravel()
        weights = self.apply_weights(
            divide_or_zero(weight_sums, input_weight_sums).take(cell_codes)
        )
        squared_weight_sums = np.bincount(cell_codes, weights * weights, cell_count)
        design = CaseControlDesign(prevalences, shares, counts, weight_sums, squared_weight_sums)
        return replace(self, weights=weights, case_control=design)

    def is_followed_to(self, horizon: float) -> bool:
        """Return whether anyone's follow-up is at least `horizon`."""
        return bool(self.follow_up.max() >= horizon * (1 - _HORIZON_TOLERANCE))

    def require_follow_up_to(self, horizon: float) -> None:
        """Raise an `InputError` if no one's follow-up is as long as `horizon`."""
        if not self.is_followed_to(horizon):
            # The message rounds the longest time down, so that it discloses no person's value.
            longest = self.follow_up.max()
            step = list_round_steps(longest)[2]
            longest = compute_step_multiples(np.ceil(longest / step) - 1, step)
            raise InputError(
                f"The horizon, {horizon:g}, is past the longest follow-up, just over {longest:g}. "
                "Choose a shorter one, in the units of the outcome's time."
            )

    def censor_at_horizon(self, horizon: float) -> Sample:
        """Return the sample with follow-up censored at `horizon` after each person's entry."""
        limit = horizon if self.entry is None else self.entry + horizon
        ends_by_horizon = self.exit <= limit * (1 + TIE_TOLERANCE)
        competing = None if self.competing is None else self.competing & ends_by_horizon
        time = np.minimum(self.exit, limit) if (self.exit > limit).any() else self.exit
        return replace(self, event=self.event & ends_by_horizon, time=time, competing=competing)

    def with_competing_as_event(self) -> Sample:
        """Return the sample with the event and the competing event exchanged.

        A model fitted to the result estimates the cause-specific hazard of the competing event.
        """
        assert self.competing is not None
        return replace(self, event=self.competing, competing=self.event)

    def find_censored_before(self, horizon: float) -> Array:
        """Return the mask of rows that are censored less than `horizon` after entry."""
        return ~self.any_event & (self.follow_up < horizon * (1 - _HORIZON_TOLERANCE))

    def dichotomize_at_horizon(self, horizon: float) -> Sample:
        """Return a binary sample of the event by `horizon`, weighted for censoring.

        People censored earlier have weight 0. The others' weights are divided by their probability
        of remaining uncensored, estimated by Kaplan-Meier within quantile groups of
        `censoring_score`, the predictor of censoring.
        """
        truncated, is_censored = self.censor_at_horizon(horizon), self.find_censored_before(horizon)
        binary = Sample(
            truncated.event,
            self.weights,
            self.clusters,
            strata=self.strata,
            survey=self.survey,
            small_sample=self.small_sample,
        )
        if not is_censored.any():
            return binary
        bands = assign_censoring_bands(self.censoring_score, ~(is_censored | truncated.any_event))
        censoring = Censoring.from_follow_up(
            truncated.rounded_follow_up, is_censored, self.weights, bands
        )
        require(
            censoring.reaches_horizon, "No one is followed to the horizon. Choose a shorter one."
        )
        return replace(
            binary, weights=self.apply_weights(censoring.inverse_probability), censoring=censoring
        )

    def split_into_episodes(self, cuts: tuple[float, ...]) -> Sample:
        """Split follow-up at the times `cuts`, into one row per person and period at risk."""
        entry = np.zeros(self.n) if self.entry is None else self.entry
        edges = np.array([0.0, *cuts, np.inf])
        is_at_risk = [
            (self.exit > start * (1 + TIE_TOLERANCE)) & (entry < stop)
            for start, stop in pairwise(edges)
        ]
        period, row_indices = np.nonzero(is_at_risk)
        episodes, (period_start, period_end) = (
            self.take(row_indices),
            (edges[period], edges[period + 1]),
        )
        is_final_episode = episodes.exit <= period_end * (1 + TIE_TOLERANCE)
        return replace(
            episodes,
            event=episodes.event & is_final_episode,
            competing=None if episodes.competing is None else episodes.competing & is_final_episode,
            time=np.minimum(episodes.exit, period_end),
            entry=np.maximum(entry[row_indices], period_start),
            person_indices=row_indices
            if self.person_indices is None
            else self.person_indices[row_indices],
        )

    def compute_influence(self, scores: Array) -> Array:
        """Convert estimating-function contributions to influence values, in place, and return them.

        `scores` has each person's weighted contribution to each statistic, with shape (statistics,
        n) or (n,). This adds each person's effect through the estimated censoring weights; without
        such weights, `scores` is unchanged.
        """
        if self.censoring is not None:
            for row in np.atleast_2d(scores):
                self.censoring.add_weight_influence(row)
        return scores

    def compute_covariance(self, influence: Array) -> Array:
        """Return the design-based covariance (k, k) of k statistics, from their influence values.

        `influence` (k, n) has each row's weighted first-order contribution to each statistic.
        """
        return self.compute_covariance_and_df(influence)[0]

    def compute_covariance_and_df(self, influence: Array) -> tuple[Array, Array]:
        """Return the design-based covariance (k, k) of k statistics, and each variance's df (k,).

        `influence` (k, n) has each row's weighted first-order contribution to each statistic. The
        degrees of freedom are Satterthwaite's if the small-sample correction applies, and otherwise
        infinite.
        """
        return self.aggregate_by_unit(influence).compute_covariance_and_df()

    def aggregate_by_unit(self, influence: Array) -> UnitTotals:
        """Sum the influence values (k statistics, n rows) within independent sampling units.

        The units are clusters, or else people, and their totals give the sandwich covariance.
        Values are centred within each stratum's cases and controls, or within survey strata,
        because the design fixes the sizes of those groups.
        """
        values = np.atleast_2d(influence)
        extra_covariance: Array | float = 0.0
        if self.case_control is not None:
            values, extra_covariance = self._centre_within_cells(values, self.case_control)
        units = self.clusters if self.cluster_count else self.person_indices
        factor, max_df = 1.0, (self.cluster_count or np.inf) - 1
        if self.survey is not None and self.strata is not None and len(values):
            units = self.person_indices if self.clusters is None else self.clusters
            values, extra_covariance, max_df = self.survey.centre_unit_totals(
                values, self.strata, units
            )
        elif units is not None and len(values):
            values = sum_by_code(units, values, int(units.max()) + 1)
            # R corrects a GLM's clustered errors, but not a survival model's.
            if self.time is None and self.cluster_count:
                factor = self.cluster_count / max(self.cluster_count - 1, 1)
        return UnitTotals(
            values,
            factor,
            extra_covariance,
            max_df if self.needs_robust_variance and self.small_sample else None,
        )

    def compute_se_and_df(self, influence: Array) -> tuple[float, float]:
        """Return the standard error and df of one statistic, from its `influence` values (n,)."""
        covariance, df = self.compute_covariance_and_df(influence)
        return float(np.sqrt(covariance[0, 0])), float(df[0])

    @cached_property
    def cluster_count(self) -> int | None:
        """The effective number of clusters: one more than the design's degrees of freedom.

        It is None without clusters. It is also None for a subgroup inside one or two clusters,
        whose people are then treated as independent.
        """
        count = 0 if self.clusters is None else count_distinct(self.clusters)
        if count and self.survey is not None and self.strata is not None:
            count = int((self.survey.counts[np.unique(self.strata)] - 1).sum()) + 1
        return count if count > 2 else None

    def _centre_within_cells(self, values: Array, design: CaseControlDesign) -> tuple[Array, Array]:
        """Centre influence `values` (k, n) within the cases and the controls of each stratum.

        Those groups are the cells, whose sizes the case-control `design` fixes. Return the centred
        values, and a term (k, k) to add to their covariance. That term has two sources. In a
        subgroup, each person outside it has an influence of 0 before centring. If the strata's
        population shares are estimated, each case also affects the weight of their whole stratum.
        """
        assert self.weights is not None
        cell_codes, cell_count = self.case_control_cells, len(design.counts)
        sums = np.array([np.bincount(cell_codes, row, cell_count) for row in values])
        means = divide_or_zero(sums, design.weight_sums)
        centred = values - means.take(cell_codes, axis=1) * self.weights
        bessel = np.ones(cell_count)
        if self.clusters is None:
            bessel = np.sqrt(design.counts / np.maximum(design.counts - 1, 1))
            centred *= bessel.take(cell_codes)
        extra_covariance = np.zeros((len(values), len(values)))
        if self.n != design.counts.sum():
            outside_squared_weights = np.maximum(
                design.squared_weight_sums - np.bincount(cell_codes, self.weights**2, cell_count), 0
            )
            extra_covariance += (means * outside_squared_weights * bessel**2) @ means.T
        if design.shares is None and cell_count > 2:
            stratum_sums, case_weights = sums[:, ::2] + sums[:, 1::2], design.weight_sums[1::2]
            stratum_effects = (
                divide_or_zero(stratum_sums, case_weights)
                - stratum_sums.sum(axis=1, keepdims=True) / case_weights.sum()
            )
            extra_covariance += (
                stratum_effects * design.squared_weight_sums[1::2]
            ) @ stratum_effects.T
        return centred, extra_covariance


def _take_if_array(value: Any, row_indices: Array) -> Any:
    """Return ``value[row_indices]`` if `value` is an array, and otherwise `value` itself."""
    return value[row_indices] if isinstance(value, np.ndarray) else value
