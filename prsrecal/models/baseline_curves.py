"""Baseline curves: the cumulative hazard H0(t) at a linear predictor of 0."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Literal

import numpy as np
from pydantic import Discriminator

from prsrecal._core.arguments import validate_float
from prsrecal._core.arrays import Array
from prsrecal._core.exceptions import InputError, require
from prsrecal._numerics.event_times import TIE_TOLERANCE, build_round_time_grid, count_times_up_to
from prsrecal._numerics.interpolation import interpolate_monotone_cubic
from prsrecal._numerics.sums import compute_prefix_sums

_WEIBULL_LOG_HAZARD_GRID = (-20, 8, 4096)
"""The range of ln H0 that a Weibull curve's knots cover, and their number."""
_MAX_LOG_TIME = 300
"""The bound on the absolute log time of a knot, which prevents overflow."""
_SMOOTH_KNOT_COUNT = 513
_POWER_KNOT_COUNT = 2049
"""The sizes of the quadratically spaced grids that approximate smooth and power curves."""
_MAX_EXACT_TIMES = 10
"""A curve with more times than this is printed at round times."""
_MAX_PRINTED_TIMES = 8
"""The maximum number of round times at which a curve is printed."""


class BaseCurve(ABC):
    """A cumulative baseline hazard H0(t) for one stratum."""

    @abstractmethod
    def cumulative(self, times: Array) -> Array:
        """Evaluate the cumulative baseline hazard H0 at `times`."""

    @abstractmethod
    def knots(self) -> Array:
        """Return sorted times between which linear interpolation approximates H0."""

    def over_follow_up(self, times: Array, event: Array) -> Array:
        """Evaluate H0 at the exit `times` of people whose event indicator is `event`.

        This equals `cumulative`, except that a step baseline corrects for tied events.
        """
        return self.cumulative(times)

    @property
    def span(self) -> tuple[float, float]:
        """The first and last time at which the curve is defined."""
        return 0.0, np.inf

    @property
    def is_table_of_rates(self) -> bool:
        """Whether the curve comes from population rates by age, so that updates keep its shape."""
        return False


@dataclass(frozen=True)
class WeibullBaseline(BaseCurve):
    """The cumulative baseline hazard ``H0(t) = rate * t**shape``.

    Parameters
    ----------
    rate, shape : float
        Positive. A shape of 1 is a constant hazard.

    Examples
    --------
    >>> import prsrecal as pr
    >>> float(pr.WeibullBaseline(rate=0.1, shape=0.5).cumulative(4))
    0.2
    """

    kind: Literal["weibull"] = field(default="weibull", kw_only=True, repr=False)
    rate: float
    shape: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "rate", validate_float("rate", self.rate, above=0))
        object.__setattr__(self, "shape", validate_float("shape", self.shape, above=0))

    def cumulative(self, times: Array) -> Array:
        """Evaluate ``H0(t) = rate * t**shape`` at `times`."""
        return self.rate * np.power(times, self.shape)

    def knots(self) -> Array:
        """Return times that are equally spaced in ln H0, for numerical integration."""
        log_times = (np.linspace(*_WEIBULL_LOG_HAZARD_GRID) - np.log(self.rate)) / self.shape
        return np.exp(np.clip(log_times, -_MAX_LOG_TIME, _MAX_LOG_TIME))

    def __str__(self) -> str:
        return f"{self.rate:.6g} * t^{self.shape:.6g}"


@dataclass(frozen=True)
class _TabulatedCurve(BaseCurve):
    """A curve defined by its `cumulative_hazard` at increasing `times`, and 0 at `begin`."""

    times: tuple[float, ...]
    cumulative_hazard: tuple[float, ...]
    begin: float = field(default=0.0, kw_only=True)

    def __post_init__(self) -> None:
        """Validate the points, drop a leading (`begin`, 0), and store them as tuples of floats."""
        try:
            times, hazard = np.asarray([self.times, self.cumulative_hazard], dtype=float)
        except (TypeError, ValueError) as error:
            raise InputError(
                "`times` and `cumulative_hazard` must be numeric and of equal length."
            ) from error
        require(np.ndim(times) == 1, "`times` and `cumulative_hazard` must be one-dimensional.")
        if len(times) and times[0] == self.begin and hazard[0] == 0:
            times, hazard = times[1:], hazard[1:]
        require(
            len(times)
            and np.isfinite(times).all()
            and (np.diff(times, prepend=self.begin) > 0).all(),
            f"A baseline's `times` must be finite, increasing and greater than {self.begin:g}.",
        )
        require(
            np.isfinite(hazard).all() and (np.diff(hazard, prepend=0) >= 0).all(),
            "`cumulative_hazard` must be finite, non-negative and non-decreasing. From survival S, "
            "take -ln(S).",
        )
        object.__setattr__(self, "times", tuple(times.tolist()))
        object.__setattr__(self, "cumulative_hazard", tuple(hazard.tolist()))

    @cached_property
    def points(self) -> tuple[Array, Array]:
        """The arrays of times and of cumulative hazards, starting with (`begin`, 0)."""
        return np.array([self.begin, *self.times]), np.array([0.0, *self.cumulative_hazard])

    def knots(self) -> Array:
        """Return the times at which H0 is tabulated: `begin`, followed by `times`."""
        return self.points[0]

    @property
    def span(self) -> tuple[float, float]:
        """The first and last time at which the curve is defined."""
        return self.begin, self.times[-1]

    def _select_printed_times(self) -> Array:
        """Select a few round-number times (such as 2, 4, 6) within `span` at which to print H0."""
        return build_round_time_grid(*self.span, max_count=_MAX_PRINTED_TIMES)

    def _format_points(self) -> str:
        """Format the cumulative baseline hazard H0 as text, such as "0.1 at 5, 0.3 at 10".

        A step function, or a curve with more than `_MAX_EXACT_TIMES` times, is shown at a few
        round-number times only.
        """
        times = np.array(self.times)
        if len(times) > _MAX_EXACT_TIMES or isinstance(self, StepBaseline):
            times = self._select_printed_times()
        pairs = zip(times, self.cumulative(times), strict=True)
        return ", ".join(f"{hazard:.6g} at {time:g}" for time, hazard in pairs)


@dataclass(frozen=True)
class PiecewiseBaseline(_TabulatedCurve):
    """A cumulative baseline hazard, interpolated linearly from (0, 0) through the given points.

    The hazard is constant between the times, and unknown after the last. A model made with a
    single point gives the risk at that time only.

    Parameters
    ----------
    times : sequence of float
        Positive and increasing.
    cumulative_hazard : sequence of float
        H0 at those times. From baseline survival S0, it is ``-ln(S0)``.
    begin : float
        Where the curve starts, if later than 0, as for a table of ages.
    from_rates : bool
        It is a population's rates by age, as is any curve with a `begin`. By default an update
        then keeps its shape.

    Examples
    --------
    >>> import prsrecal as pr
    >>> float(pr.PiecewiseBaseline([1, 5], [0.25, 0.75]).cumulative(3))
    0.5
    """

    kind: Literal["piecewise"] = field(default="piecewise", kw_only=True, repr=False)
    from_rates: bool = field(default=False, kw_only=True, repr=False)

    @property
    def is_table_of_rates(self) -> bool:
        """Whether the curve comes from population rates by age, so that updates keep its shape."""
        return self.from_rates or self.begin > 0

    def cumulative(self, times: Array) -> Array:
        """Evaluate H0 at `times` by linear interpolation."""
        return np.interp(times, *self.points)

    def __str__(self) -> str:
        return f"piecewise linear, with {self._format_points()}"


@dataclass(frozen=True)
class SmoothBaseline(_TabulatedCurve):
    """A Cox baseline: an increasing curve through Efron's estimate at a few round times.

    With u = ln(t - begin), ln H0 is a monotone cubic of u between `times`. Before the first time it
    is linear in u, with the mean slope of the next three intervals. `gaps` are the intervals in
    which no one was at risk.
    """

    kind: Literal["smooth"] = field(default="smooth", kw_only=True, repr=False)
    gaps: tuple[tuple[float, float], ...] = field(default=(), kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            (np.diff(self.points[1]) > 0).all(),
            "The `cumulative_hazard` of a smooth baseline must be strictly increasing.",
        )

    def cumulative(self, times: Array) -> Array:
        """Evaluate H0 at `times` by monotone cubic interpolation on the log-log scale.

        Outside `span`, H0 is extrapolated at the nearest interval's mean hazard rate, because a
        resample's follow-up may be shorter than the cohort's.
        """
        (grid, hazard), times = self.points, np.asarray(times, dtype=float)
        clipped_times = np.clip(times, *self.span)
        rates = np.diff(hazard) / np.diff(grid)
        extrapolated = (times - clipped_times) * np.where(
            times < clipped_times, rates[0], rates[-1]
        )
        if len(rates) == 1:
            return rates[0] * (times - self.begin)
        log_grid, log_hazard = np.log(grid[1:] - self.begin), np.log(hazard[1:])
        with np.errstate(divide="ignore"):
            log_times = np.log(clipped_times - self.begin)
        initial_slope = (log_hazard[:4][-1] - log_hazard[0]) / (log_grid[:4][-1] - log_grid[0])
        interpolated = interpolate_monotone_cubic(
            log_grid, log_hazard, np.maximum(log_times, log_grid[0])
        ) + initial_slope * np.minimum(log_times - log_grid[0], 0)
        return np.exp(interpolated) + extrapolated

    def knots(self) -> Array:
        """Return the curve's own times, merged with a grid that is densest near `begin`.

        Linear interpolation between these times approximates H0, for numerical integration.
        """
        begin, end = self.span
        fractions = np.linspace(0, 1, _SMOOTH_KNOT_COUNT)[:-1] ** 2
        return np.union1d(self.points[0], begin + (end - begin) * fractions)

    def _select_printed_times(self) -> Array:
        """Select the times at which to print H0: the first knot at or after each round-number time.

        The last knot is always included. Printing only at knots keeps a difference between printed
        values from disclosing a small event count.
        """
        times = np.array(self.times)
        indices = np.searchsorted(times, super()._select_printed_times() * (1 - TIE_TOLERANCE))
        return np.union1d(times[np.minimum(indices, len(times) - 1)], times[-1:])

    def __str__(self) -> str:
        return f"a smooth curve, with {self._format_points()}"


@dataclass(frozen=True)
class StepBaseline(_TabulatedCurve):
    """The Cox baseline of R's survival package: a step function with a step at each event time.

    `spared` is Efron's tie correction: at each time, the amount subtracted from H0 for the people
    who have the event at that time. It is empty if there were no ties. `gaps` are the intervals in
    which no one was at risk.
    """

    kind: Literal["step"] = field(default="step", kw_only=True, repr=False)
    spared: tuple[float, ...] = field(default=(), kw_only=True)
    gaps: tuple[tuple[float, float], ...] = field(default=(), kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            len(self.spared) in (0, len(self.times)),
            f"The baseline is damaged: `spared` has {len(self.spared)} values for "
            f"{len(self.times)} `times`.",
        )

    def over_follow_up(self, times: Array, event: Array) -> Array:
        """Evaluate H0 at the exit `times`, minus Efron's tie correction where `event` is true."""
        grid, hazard = self.points
        step_indices = count_times_up_to(grid[1:], times)
        if not self.spared:
            return hazard[step_indices]
        has_event_at_step = event & (times <= grid[step_indices] * (1 + 2 * TIE_TOLERANCE))
        return (
            hazard[step_indices] - has_event_at_step * np.array([0.0, *self.spared])[step_indices]
        )

    def cumulative(self, times: Array) -> Array:
        """Evaluate the right-continuous step function H0 at `times`."""
        grid, hazard = self.points
        return hazard[count_times_up_to(grid[1:], np.asarray(times, dtype=float))]

    def count_printed_events(self) -> Array:
        """Return a lower bound on the event count between consecutive times that `str` prints.

        It serves to check that the printed baseline discloses no small count. A step counts as one
        event, or as two if it has a correction for tied events.
        """
        grid, hazard = self.points
        min_event_counts = (np.diff(hazard) > 0) * np.where(np.array(self.spared or 0.0) > 0, 2, 1)
        cumulative_counts = compute_prefix_sums(min_event_counts)
        printed_indices = count_times_up_to(grid[1:], self._select_printed_times())
        return np.diff(cumulative_counts[printed_indices], prepend=0)

    def __str__(self) -> str:
        return f"a step function, with {self._format_points()}"


@dataclass(frozen=True)
class HorizonBaseline(BaseCurve):
    """The baseline of a model that defines risk only at discrete times. H0 is 1 at `horizon`.

    `other` holds any further published (time, H0) pairs.
    """

    kind: Literal["horizon"] = field(default="horizon", kw_only=True, repr=False)
    horizon: float
    other: tuple[tuple[float, float], ...] = field(default=(), kw_only=True)

    def __post_init__(self) -> None:
        validate_float("horizon", self.horizon, above=0)

    def cumulative(self, times: Array) -> Array:
        """Evaluate H0 at `times`: the published value if there is one, else ``t / horizon``."""
        hazard = np.divide(times, self.horizon)
        for time, published_hazard in self.other:
            hazard = np.where(np.isclose(times, time), published_hazard, hazard)
        return hazard

    @property
    def times(self) -> list[float]:
        """The sorted times at which the risk is defined."""
        return sorted([self.horizon, *dict(self.other)])

    def knots(self) -> Array:
        """Return the times between which H0 is interpolated linearly: 0 and `horizon`."""
        return np.array(self.span)

    @property
    def span(self) -> tuple[float, float]:
        """The interval from 0 to `horizon`."""
        return 0.0, self.horizon

    def __str__(self) -> str:
        return ", ".join(f"{self.cumulative(np.array(t)):.6g} at {t:g}" for t in self.times)


@dataclass(frozen=True)
class PowerBaseline(BaseCurve):
    """The curve ``base(t) ** shape``, which results from a Weibull recalibration."""

    kind: Literal["power"] = field(default="power", kw_only=True, repr=False)
    base: Curve
    shape: float

    def __post_init__(self) -> None:
        validate_float("shape", self.shape, above=0)

    def cumulative(self, times: Array) -> Array:
        """Evaluate ``base(t) ** shape`` at `times`."""
        return np.power(np.maximum(self.base.cumulative(times), 0), self.shape)

    def knots(self) -> Array:
        """Return the knots of `base`, merged with a grid that is densest near the first.

        Linear interpolation between these times approximates H0, for numerical integration.
        """
        base_knots = self.base.knots()
        fractions = np.linspace(0, 1, _POWER_KNOT_COUNT) ** 2
        return np.union1d(base_knots, base_knots[0] + (base_knots[-1] - base_knots[0]) * fractions)

    @property
    def span(self) -> tuple[float, float]:
        """The first and last time at which `base` is defined."""
        return self.base.span

    @property
    def is_table_of_rates(self) -> bool:
        """Whether `base` comes from population rates by age."""
        return self.base.is_table_of_rates

    def __str__(self) -> str:
        return f"({self.base})^{self.shape:.6g}"


type Curve = Annotated[
    WeibullBaseline
    | PiecewiseBaseline
    | SmoothBaseline
    | StepBaseline
    | HorizonBaseline
    | PowerBaseline,
    Discriminator("kind"),
]
CoxCurve = SmoothBaseline | StepBaseline  # not a `type` alias, which isinstance rejects
