"""Summaries that a fitted model stores about its fit. None of them describes one person."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from numbers import Real
from statistics import NormalDist
from typing import Literal

import numpy as np

from prsrecal._core.arguments import validate_float
from prsrecal._core.arrays import Array
from prsrecal._core.columns import GroupFilter, Table
from prsrecal._core.exceptions import require, warn
from prsrecal._numerics.descriptive_statistics import (
    compute_mean_and_sd,
    compute_weighted_quantiles,
)
from prsrecal._numerics.normal import compute_normal_critical_value
from prsrecal._numerics.sorted_search import count_strictly_below
from prsrecal._version import __version__
from prsrecal.display.disclosure import DisclosureRule
from prsrecal.models.term_classes import Term

type Matrix = tuple[tuple[float, ...], ...]
type Weighting = Literal["weights", "prevalence"]

_BAND_QUANTILES = np.array([NormalDist().cdf(z / 4) for z in range(-14, 15)])
"""The quantiles that separate a distribution's bands: normal scores -3.5 to 3.5, by 0.25."""
_MIN_TAIL_PROBABILITY = 1e-12
"""The clipping bound that keeps the probit of a cumulative probability finite."""
_OUTLIER_SDS = 10
_MIN_OUTLIER_DISTANCE = 5
"""A linear predictor is atypical if it is further from the mean than both of these."""
_MIN_BATCH_SIZE = 100
"""The fewest rows whose mean and range are compared with the population's."""
_MAX_MEAN_SHIFT_SDS = 2
_COLLAPSED_RANGE_DIVISOR = 100
"""Such a batch is atypical if its mean shifts further, or its range is below SD / this."""


def as_nested_tuples(matrix: Array) -> Matrix:
    """Convert the two-dimensional array `matrix` to nested tuples, which are hashable."""
    return tuple(map(tuple, matrix.tolist()))


@dataclass(frozen=True)
class TimeInterval:
    """An interval (start, end] of a Cox baseline, whose log hazard is one estimated parameter.

    `noise` is the component of that parameter's variance that is due to the interval's event count.
    `where` holds the (column, level) conditions of the stratum.
    """

    start: float
    end: float
    noise: float
    where: GroupFilter = ()

    def __post_init__(self) -> None:
        require(
            self.start < self.end and self.noise >= 0,
            "The baseline's uncertainty is damaged: expected start < end and noise >= 0; got "
            f"start={self.start}, end={self.end}, noise={self.noise}.",
        )


@dataclass(frozen=True)
class Uncertainty:
    """A covariance block of parameters that affect the log odds or the log hazard.

    The parameters are, in order: the coefficients of `terms`, the log Weibull shape if `shape` is
    True, and the log hazard in each baseline interval in `stretches`. The block applies to rows
    that meet the (column, level) conditions in `where`. A model's blocks are mutually independent.
    """

    terms: tuple[Term, ...]
    covariance: Matrix
    shape: bool = False
    stretches: tuple[TimeInterval, ...] = ()
    where: GroupFilter = ()

    def __post_init__(self) -> None:
        size = len(self.terms) + self.shape + len(self.stretches)
        is_square = len(self.covariance) == size and all(
            len(row) == size for row in self.covariance
        )
        require(
            is_square, f"`covariance` must have shape ({size}, {size}) to match its parameters."
        )

    @property
    def cuts(self) -> set[float]:
        """The times at which a baseline hazard interval or a time-varying term starts or ends."""
        ends = {end for interval in self.stretches for end in (interval.start, interval.end)}
        return ends.union(*(term.cuts for term in self.terms))

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that `terms` read."""
        return tuple(column for term in self.terms for column in term.columns)

    @staticmethod
    def evaluate_term(term: Term, table: Table) -> Array:
        """Evaluate the centred `term` on `table`, using its mean of 0 where an input is missing.

        The covariance matrix also covers candidate predictors that were not selected, whose columns
        `table` may lack.
        """
        if not set(term.columns) <= set(table.columns):
            return np.zeros(table.n)
        return np.nan_to_num(term.values(table))

    def compute_variance(self, gradient: list[Array]) -> Array:
        """Compute the delta-method variance ``g' V g`` for each person.

        `gradient` has one array of shape (n,) per parameter. The summation order is fixed, so that
        a person's result does not depend on the batch.
        """
        variance = np.zeros_like(gradient[0], dtype=float)
        for i, row in enumerate(self.covariance):
            row_sum = row[i] * gradient[i]
            for j in range(i):
                row_sum += 2 * row[j] * gradient[j]
            variance += row_sum * gradient[i]
        return np.maximum(variance, 0)


@dataclass(frozen=True)
class LinearPredictorDistribution:
    """The distribution of the linear predictor in a model's target population.

    It is summarised in quantile bands, each of ten or more people if it comes from a sample.
    `values` are the band means, and `shares` are the bands' population fractions.
    """

    mean: float
    sd: float
    values: tuple[float, ...] = ()
    shares: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        require(
            len(self.values) == len(self.shares),
            "The model's distribution is damaged: `values` and `shares` differ in length.",
        )

    @classmethod
    def from_values(
        cls, lp: Array, weights: Array | None, is_sample: bool = True
    ) -> LinearPredictorDistribution:
        """Summarise the linear predictor values `lp` by their mean, SD and means in quantile bands.

        `weights` are optional observation weights. If `is_sample` is True, the values belong to
        people, and bands with small counts are merged to prevent disclosure.
        """
        edges = np.unique(compute_weighted_quantiles(lp, weights, _BAND_QUANTILES))
        bands = count_strictly_below(edges, lp)
        if is_sample:
            bands = DisclosureRule().merge_into_runs(np.bincount(bands))[bands]
        totals = np.bincount(bands, weights)
        sums = np.bincount(bands, lp if weights is None else lp * weights)
        is_occupied = totals > 0
        values = sums[is_occupied] / totals[is_occupied]
        shares = totals[is_occupied] / totals.sum()
        return cls(
            *compute_mean_and_sd(lp, weights), tuple(values.tolist()), tuple(shares.tolist())
        )

    def compute_percentiles(self, lp: Array) -> Array:
        """Compute the population percentile, from 0 to 100, of each value in `lp`.

        The probit is interpolated linearly between band means, with normal tails outside them.
        """
        from scipy.special import ndtr, ndtri

        values, shares = np.array(self.values), np.array(self.shares)
        midpoints = shares.cumsum() - shares / 2
        probits = ndtri(np.clip(midpoints, _MIN_TAIL_PROBABILITY, 1 - _MIN_TAIL_PROBABILITY))
        tail_distance = (lp - np.clip(lp, values[0], values[-1])) / (self.sd or np.inf)
        return 100 * ndtr(np.interp(lp, values, probits) + tail_distance)

    def warn_if_atypical(self, lp: Array) -> None:
        """Warn if the linear predictors `lp` are far from this population distribution.

        That suggests wrong units, as when an unstandardised polygenic score replaces a z-score.
        """
        if not len(lp):
            return None
        if np.isnan(mean := lp.mean()):
            return self.warn_if_atypical(lp[~np.isnan(lp)])
        max_distance = max(lp.max() - self.mean, self.mean - lp.min())
        is_atypical = max_distance > max(_OUTLIER_SDS * self.sd, _MIN_OUTLIER_DISTANCE)
        if len(lp) >= _MIN_BATCH_SIZE and self.sd > 0:
            is_collapsed = 0 < np.ptp(lp) < self.sd / _COLLAPSED_RANGE_DIVISOR
            is_atypical |= is_collapsed or abs(mean - self.mean) > _MAX_MEAN_SHIFT_SDS * self.sd
        if is_atypical:
            warn(
                "These people's predictors are far from those that the model was made for. Check "
                "their units, codes for missing values, and whether a score must be standardised."
            )
        return None


@dataclass(frozen=True)
class Origin:
    """The provenance of a model, which models derived from it inherit."""

    fitted: bool = False
    """Whether it was fitted to local outcomes, so that new data may overlap its training data."""
    lone_score: bool = False
    """Whether its only predictor is one raw score."""
    citations: tuple[str, ...] = ()
    """The references of the published equations that it derives from."""

    @classmethod
    def from_origins(cls, origins: Iterable[Origin]) -> Origin:
        """Merge the `origins` of the models that are combined into one."""
        origins = list(origins)
        citations = tuple(
            dict.fromkeys(citation for origin in origins for citation in origin.citations)
        )
        return cls(any(origin.fitted for origin in origins), citations=citations)


@dataclass(frozen=True)
class FitRecord:
    """The method, sample size and unshrunken estimates of a fit."""

    method: str
    family: str
    outcome: str
    weighted_by: Weighting | None
    n: int | None
    events: int | None
    """None in a saved model if the count of events or of non-events is below `min_count`."""
    names: tuple[str, ...]
    coefficients: tuple[float, ...]
    covariance: Matrix
    shrinkage: float
    data_digests: tuple[str, ...]
    """The hashes from `compute_data_digest` that identify the training data."""
    prsrecal_version: str = field(default_factory=lambda: __version__)
    imputations: int = 1


def compute_data_digest(table: Table, columns: Iterable[str], non_event_count: int) -> str:
    """Hash the totals of `columns` in `table` and `non_event_count`, to recognise training data.

    The hash does not depend on the row order.
    """
    totals: list[object] = [table.n, non_event_count]
    for name in sorted(set(columns)):
        values = table[name]
        if not (isinstance(values, np.ndarray) and values.dtype.kind in "biuf"):
            labels = table.get_labels(name)
            if not all(isinstance(level, Real | np.bool_) for level in labels.levels):
                pairs = zip(labels.names, labels.counts.tolist(), strict=True)
                totals.append(sorted(pair for pair in pairs if pair[1]))
                continue
            values = np.array([*labels.levels, np.nan], dtype=float)[labels.codes]
        # Single precision makes the hash insensitive to rounding in a text file.
        with np.errstate(over="ignore"):
            totals.append(int(values.astype(np.float32).view(np.uint32).sum(dtype=np.uint64)))
    return hashlib.sha256(repr(totals).encode()).hexdigest()[:16]


def compute_interval_multiplier(
    interval: bool | float, uncertainty: tuple[Uncertainty, ...]
) -> float:
    """Return the normal critical value for the confidence level `interval`; True means 0.95.

    Raise `InputError` if the model's `uncertainty` is empty.
    """
    require(
        uncertainty,
        "`interval` requires a coefficient covariance matrix, and this model holds no covariance. "
        "Fit a recalibration estimator and predict from its result.",
    )
    return compute_normal_critical_value(
        0.95 if interval in (True,) else validate_float("interval", interval, 0, 1)
    )
