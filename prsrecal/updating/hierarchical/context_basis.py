"""The basis functions of one column, along which an effect may vary."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from prsrecal._core.arrays import Array
from prsrecal._core.columns import Table
from prsrecal._numerics.descriptive_statistics import EmpiricalDistribution
from prsrecal._numerics.event_times import build_round_time_grid
from prsrecal._numerics.splines import choose_spline_knots, compute_spline_basis
from prsrecal.data import Cohort
from prsrecal.data.predictors import MIN_LEVEL_SIZE, get_categorical_labels
from prsrecal.fitting.families.family import ONE
from prsrecal.models.term_algebra import combine_terms
from prsrecal.models.term_classes import Clip, During, Indicator, Linear, Spline, Term

ATTAINED_AGE = During(ONE, 0.0, None)
"""The placeholder in a context for the time scale itself, where that is age."""
_KNOT_COUNT = 3
"""The knots of a restricted cubic spline with one linear and one nonlinear function."""
_NONLINEAR_SD = 0.5
"""The prior SD of the nonlinear function, relative to that of the linear one."""
_MIN_RELATIVE_RESIDUAL_SD = 1e-6
"""Below this fraction of the column's SD, the nonlinear function is collinear and is dropped."""
_MAX_STANDARDISATION_ROWS = 20_000
"""The most evenly spaced order statistics from which a basis is standardised."""
_NUMERIC_RANGE, _NUMERIC_RANGE_HALF_WIDTH = np.array([0.015, 0.985]), 0.01
"""The smoothed quantiles outside which a numeric basis is constant."""
_AGE_RANGE, _AGE_RANGE_HALF_WIDTH = np.array([0.03, 0.97]), 0.02
"""The smoothed quantiles of the ages at events, between which the age bands lie."""
_POINT_COUNT = 25
"""The number of values of a numeric column at which a result reports the effects."""
_AGE_BAND_COUNT = 8
"""The target number of bands of attained age."""


@dataclass(frozen=True)
class Basis:
    """Centred functions of a column, whose coefficients share one prior SD."""

    name: str
    terms: tuple[Term, ...]
    labels: tuple[str, ...]
    points: tuple[Any, ...]
    """The values of the column at which a result reports the effects."""
    at_points: Array
    """The functions at those values, of shape (terms, points)."""


def build_basis(term: Term, cohort: Cohort) -> Basis | None:
    """Return the basis of the context `term`, or None if it is nearly constant in `cohort`.

    A categorical column has a centred indicator for each level with at least ten people.
    """
    if term == ATTAINED_AGE:
        return _build_attained_age_basis(cohort)
    if (labels := get_categorical_labels(term, cohort.table)) is None:
        return _build_numeric_basis(term, cohort.table)
    codes = np.flatnonzero(labels.counts >= MIN_LEVEL_SIZE)
    if len(codes) < 2:
        return None
    fractions = labels.counts[codes] / cohort.sample.n
    names = tuple(labels.names[code] for code in codes)
    indicators = [Indicator(labels.column, name, tuple(labels.names)) for name in names]
    terms = tuple(
        combine_terms(-fraction, [(1.0, indicator)])
        for fraction, indicator in zip(fractions, indicators, strict=True)
    )
    at_points = np.eye(len(codes)) - fractions[:, None]
    return Basis(labels.column, terms, tuple(map(str, indicators)), names, at_points)


def _build_numeric_basis(term: Term, table: Table) -> Basis | None:
    """Return a spline basis of `term` in `table`, or None if it is nearly constant.

    The basis is constant in the tails, where extrapolating a trend could reverse an effect. A term
    with at most three distinct values has only the linear function.
    """
    x = np.sort(term.values(table))
    distinct_values, counts = np.unique(x, return_counts=True)
    is_continuous = len(distinct_values) > _KNOT_COUNT
    if is_continuous:
        low, high = EmpiricalDistribution(x).compute_smoothed_quantiles(
            _NUMERIC_RANGE, _NUMERIC_RANGE_HALF_WIDTH
        )
        points = np.unique(np.linspace(low, high, _POINT_COUNT))
    else:
        points = distinct_values[counts >= MIN_LEVEL_SIZE]
    if len(points) < 2:
        return None
    clipped = Clip(term, float(points[0]), float(points[-1]))
    x = x[:: table.n // _MAX_STANDARDISATION_ROWS + 1].clip(points[0], points[-1])
    knots = choose_spline_knots(EmpiricalDistribution(x), _KNOT_COUNT) if is_continuous else ()
    coefficients = _standardise_spline(x, knots)
    raw_terms: list[Term] = [clipped, *(Spline(clipped, knots, 0) for _ in knots[2:])]
    terms = tuple(
        combine_terms(row[0], zip(row[1:], raw_terms, strict=False)) for row in coefficients
    )
    at_points = _evaluate_spline(coefficients, knots, points)
    labels = _format_labels(str(term), len(terms))
    return Basis(str(term), terms, labels, tuple(points.tolist()), at_points)


def _build_attained_age_basis(cohort: Cohort) -> Basis | None:
    """Return a spline basis of attained age, constant within equal-width age bands.

    It is constant outside the range of the events in `cohort`, and None if that range is too short.
    """
    ages = cohort.sample.exit[cohort.sample.event]
    low, high = EmpiricalDistribution(ages).compute_smoothed_quantiles(
        _AGE_RANGE, _AGE_RANGE_HALF_WIDTH
    )
    cuts = build_round_time_grid(low, high, _AGE_BAND_COUNT) if low < high else np.zeros(0)
    if len(cuts) < 2:
        return None
    band_width = cuts[1] - cuts[0]
    midpoints = np.append(cuts, cuts[-1] + band_width) - band_width / 2
    knots = choose_spline_knots(EmpiricalDistribution(ages), _KNOT_COUNT)
    coefficients = _standardise_spline(midpoints[cuts.searchsorted(ages)], knots)
    at_points = _evaluate_spline(coefficients, knots, midpoints)
    limits = zip([0.0, *cuts.tolist()], [*cuts.tolist(), None], strict=True)
    bands = tuple(During(ONE, start, end) for start, end in limits)
    terms = tuple(Linear(0.0, tuple(row.tolist()), bands) for row in at_points)
    labels = _format_labels("age", len(terms))
    return Basis("age", terms, labels, tuple(midpoints.tolist()), at_points)


def _format_labels(name: str, count: int) -> tuple[str, ...]:
    """Return `count` labels: `name` for the linear function, then ``name'`` for the nonlinear."""
    return (name, f"{name}'")[:count]


def _standardise_spline(x: Array, knots: tuple[float, ...]) -> list[Array]:
    """Return each basis function's coefficients on 1, `x` and the spline column with `knots`.

    The first function is `x` with mean 0 and SD 1. The second is the residual of the spline column
    on `x`, with mean 0 and SD `_NONLINEAR_SD`.
    """
    coefficients = [np.array([-x.mean(), 1.0]) / x.std()]
    for column in compute_spline_basis(x, knots):
        slope = np.cov(x, column, ddof=0)[0, 1] / x.var()
        residual = column - slope * x
        if residual.std() > _MIN_RELATIVE_RESIDUAL_SD * x.std():
            unscaled = np.array([-residual.mean(), -slope, 1.0])
            coefficients.append(unscaled * _NONLINEAR_SD / residual.std())
    return coefficients


def _evaluate_spline(
    coefficients: Sequence[Array], knots: tuple[float, ...], points: Array
) -> Array:
    """Return the functions with these `coefficients` and `knots` at `points`, one row each."""
    columns: Array = np.array([np.ones(len(points)), points, *compute_spline_basis(points, knots)])
    rows: list[Array] = [row @ columns[: len(row)] for row in coefficients]
    return np.array(rows)
