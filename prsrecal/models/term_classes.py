"""Terms: immutable expressions that evaluate to one number per row of a table."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Literal

import numpy as np
import pandas as pd
from pydantic import Discriminator

from prsrecal._core.arguments import validate_float
from prsrecal._core.arrays import Array
from prsrecal._core.categorical import partition_by_code
from prsrecal._core.columns import Table, TableLike, reject_invalid_rows
from prsrecal._core.exceptions import InputError, require
from prsrecal._core.messages import Message, Setting, Text, suggest_closest_name
from prsrecal._numerics.links import cloglog, invert_cloglog, logit
from prsrecal._numerics.splines import compute_spline_basis
from prsrecal.models.input_scales import InputScale
from prsrecal.models.measurements import Measurement, find_measurement

type Scale = Literal["risk", "logit", "cloglog"]

_MIN_CLIP = 1e-16
"""Below about this value of `clip`, ``1 - clip`` rounds to 1."""
_UNIT_COEFFICIENT_TOLERANCE = 1e-12
"""A coefficient this close to 1 differs by rounding error only, and is not printed."""
_NEGLIGIBLE_INTERCEPT = 1e-14
"""A smaller intercept is rounding error, and is not printed."""


def is_strictly_increasing(values: Iterable[float]) -> bool:
    """Return whether `values` are strictly increasing."""
    return all(previous < current for previous, current in pairwise(values))


class BaseTerm(ABC):
    """An expression that evaluates to one number per row, or NaN where an input is missing."""

    @abstractmethod
    def values(self, table: Table) -> Array:
        """Evaluate the term on `table`. Do not modify the result, which may share its memory."""

    @abstractmethod
    def __str__(self) -> str: ...

    def get_children(self) -> tuple[Term, ...]:
        """Return the terms that this term is directly computed from."""
        return (self.term,) if hasattr(self, "term") else getattr(self, "terms", ())

    def iter_subterms(self) -> Iterator[BaseTerm]:
        """Yield this term and all its nested terms, depth first."""
        yield self
        for child in self.get_children():
            yield from child.iter_subterms()

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that the term reads."""
        names = [self.column] if hasattr(self, "column") else []
        for child in self.get_children():
            names += child.columns
        return tuple(dict.fromkeys(names))

    @property
    def cuts(self) -> tuple[float, ...]:
        """The sorted follow-up times at which a time-varying term changes; otherwise empty."""
        periods = (term for term in self.iter_subterms() if isinstance(term, During))
        ends = {end for period in periods for end in (period.start, period.end)}
        return tuple(sorted(end for end in ends if end))

    @property
    def predictor(self) -> str:
        """The name of the underlying predictor, all of whose terms enter a model together."""
        return str(self)

    def evaluate(self, data: TableLike) -> pd.Series:
        """Evaluate the term for each row of `data`, as a Series on its index."""
        table = Table(data, self.columns)
        return pd.Series(self.values(table), index=table.index, name=str(self), copy=True)


@dataclass(frozen=True)
class Column(BaseTerm):
    """An untransformed numeric column."""

    kind: Literal["column"] = field(default="column", kw_only=True, repr=False)
    column: str

    def values(self, table: Table) -> Array:
        """Read the column from `table` as floats."""
        return table.get_floats(self.column)

    def __str__(self) -> str:
        return self.column


@dataclass(frozen=True)
class Indicator(BaseTerm):
    """1 where `column` equals `level`, and 0 at the other `levels`. Any other value is an error."""

    kind: Literal["indicator"] = field(default="indicator", kw_only=True, repr=False)
    column: str
    level: str
    levels: tuple[str, ...]

    def __post_init__(self) -> None:
        if self.level not in self.levels:
            raise InputError(
                f"{self.level!r} is not a level. {suggest_closest_name(self.level, self.levels)}"
            )

    def values(self, table: Table) -> Array:
        """Evaluate the indicator on `table`, with NaN where the level is missing."""
        lookup = np.array([*(level == self.level for level in self.levels), np.nan])
        return lookup[table.get_labels(self.column).recode_to_levels(self.levels)]

    @property
    def predictor(self) -> str:
        """The name of the categorical column."""
        return self.column

    def __str__(self) -> str:
        return f"{self.column}[{self.level}]"


@dataclass(frozen=True)
class _BoundedTerm(BaseTerm):
    """A function of `term` that has a `lower` bound, an `upper` bound or both."""

    term: Term
    lower: float | None
    upper: float | None

    def __post_init__(self) -> None:
        bounds = [
            validate_float("A bound", bound)
            for bound in (self.lower, self.upper)
            if bound is not None
        ]
        require(
            bounds and is_strictly_increasing(bounds),
            f"Give `lower`, `upper` or both, with lower < upper; got {self.lower} and "
            f"{self.upper}.",
        )

    @property
    def bounds(self) -> tuple[float, float]:
        """The lower and upper bound, with infinity for an absent one."""
        lower = -np.inf if self.lower is None else self.lower
        return lower, np.inf if self.upper is None else self.upper


@dataclass(frozen=True)
class Between(_BoundedTerm):
    """An indicator of lower < term ≤ upper, or of lower ≤ term < upper if `includes` is "lower"."""

    kind: Literal["between"] = field(default="between", kw_only=True, repr=False)
    includes: Literal["lower", "upper"] = field(default="upper", kw_only=True)

    def values(self, table: Table) -> Array:
        """Return 1 for rows of `table` within the bounds, 0 outside them, and NaN if missing."""
        values, (lower, upper) = self.term.values(table), self.bounds
        if self.includes == "lower":
            return np.where(np.isnan(values), np.nan, (lower <= values) & (values < upper))
        return np.where(np.isnan(values), np.nan, (lower < values) & (values <= upper))

    @property
    def predictor(self) -> str:
        """The name of the predictor that is categorised, which groups its terms in a model."""
        return self.term.predictor

    def __str__(self) -> str:
        lower_operator, upper_operator = ("<=", "<") if self.includes == "lower" else ("<", "<=")
        lower = "" if self.lower is None else f"{self.lower:g} {lower_operator} "
        upper = "" if self.upper is None else f" {upper_operator} {self.upper:g}"
        return f"[{lower}{self.term}{upper}]"


@dataclass(frozen=True)
class Limited(_BoundedTerm):
    """The value of `term` where lower ≤ term < upper, and NaN (so no risk) elsewhere.

    With a `unit`, the range covers all possible measurements and detects a wrong unit. Without one,
    it is the equation's eligibility range.
    """

    kind: Literal["limited"] = field(default="limited", kw_only=True, repr=False)
    unit: str | None = None

    @property
    def measurement(self) -> Measurement | None:
        """The measurement that has this unit and range, or None for an eligibility range."""
        return find_measurement(self.unit, self.bounds) if self.unit else None

    def _read_values(self, table: Table) -> Array:
        """Evaluate the wrapped term on `table`, without applying the range limits.

        If the measurement is reported as 0 below a detection limit, 0 becomes its
        `zero_substitute`.
        """
        values, measurement = self.term.values(table), self.measurement
        if measurement is None or measurement.zero_substitute is None:
            return values
        return np.where(values == 0, measurement.zero_substitute, values)

    def find_out_of_range(self, table: Table) -> Array:
        """Return a mask of the rows of `table` that are outside the range and not missing."""
        values, (lower, upper) = self._read_values(table), self.bounds
        return (values < lower) | (values >= upper)

    def values(self, table: Table) -> Array:
        """Evaluate the inner term on `table`, with NaN outside the range."""
        values, is_out_of_range = self._read_values(table), self.find_out_of_range(table)
        return np.where(is_out_of_range, np.nan, values) if is_out_of_range.any() else values

    @property
    def range_text(self) -> str:
        """The range as text, such as "40 to under 80"."""
        if self.lower is None or self.upper is None:
            return f"under {self.upper:g}" if self.lower is None else f"{self.lower:g} or more"
        return f"{self.lower:g} to under {self.upper:g}"

    def __str__(self) -> str:
        return str(self.term)


@dataclass(frozen=True)
class Clip(_BoundedTerm):
    """The value of `term`, clipped to [lower, upper]."""

    kind: Literal["clip"] = field(default="clip", kw_only=True, repr=False)

    def values(self, table: Table) -> Array:
        """Evaluate the inner term on `table`, and clip it to the bounds."""
        return np.clip(self.term.values(table), *self.bounds)

    def __str__(self) -> str:
        text = str(self.term) if self.lower is None else f"max({self.term}, {self.lower:g})"
        return text if self.upper is None else f"min({text}, {self.upper:g})"


@dataclass(frozen=True)
class Power(BaseTerm):
    """A power of a term; as in fractional polynomials, power 0 is the natural logarithm."""

    kind: Literal["power"] = field(default="power", kw_only=True, repr=False)
    term: Term
    power: float

    def values(self, table: Table) -> Array:
        """Evaluate the power on `table`, or raise `InputError` if it is not finite in some row."""
        base = self.term.values(table)
        with np.errstate(all="ignore"):
            result = np.log(base) if self.power == 0 else base**self.power
        is_undefined = ~np.isfinite(result) & ~np.isnan(base)
        reject_invalid_rows(
            str(self.term), base, is_undefined, f"{self} is not defined there: correct or clip it."
        )
        return result

    @property
    def predictor(self) -> str:
        """The name of the predictor that is transformed, which groups its terms in a model."""
        return self.term.predictor

    def __str__(self) -> str:
        if self.power == 0:
            return f"ln({self.term})"
        is_scaled = isinstance(self.term, Linear) and self.term.coefficients != (1.0,)
        is_power = isinstance(self.term, Power) and self.term.power != 0
        needs_parentheses = is_scaled or is_power or isinstance(self.term, Product)
        base = f"({self.term})" if needs_parentheses else _format_operand(self.term)
        return f"{base}^{self.power:g}"


@dataclass(frozen=True)
class Product(BaseTerm):
    """An interaction: the product of terms."""

    kind: Literal["product"] = field(default="product", kw_only=True, repr=False)
    terms: tuple[Term, ...]

    def __post_init__(self) -> None:
        require(len(self.terms) > 1, f"A product needs at least two terms; got {len(self.terms)}.")

    def values(self, table: Table) -> Array:
        """Multiply the values of all factors on `table`."""
        return np.prod([term.values(table) for term in self.terms], axis=0)

    @property
    def predictor(self) -> str:
        """The interaction's name: its factors' predictor names joined by colons, as in age:sex."""
        return ":".join(term.predictor for term in self.terms)

    def __str__(self) -> str:
        return ":".join(map(_format_operand, self.terms))


@dataclass(frozen=True)
class Spline(BaseTerm):
    """The nonlinear basis function number `index`, from 0, of a restricted cubic spline."""

    kind: Literal["spline"] = field(default="spline", kw_only=True, repr=False)
    term: Term
    knots: tuple[float, ...]
    index: int

    def __post_init__(self) -> None:
        is_valid = is_strictly_increasing(self.knots) and 0 <= self.index < len(self.knots) - 2
        require(is_valid, f"A spline needs three or more increasing knots; got {self.knots}.")

    def values(self, table: Table) -> Array:
        """Evaluate the basis function on `table`. `prsrecal.terms.spline` gives the formula."""
        return compute_spline_basis(self.term.values(table), self.knots, self.index)[0]

    @property
    def predictor(self) -> str:
        """The name of the spline's predictor, which groups its terms in a model."""
        return self.term.predictor

    def __str__(self) -> str:
        knots = ", ".join(f"{knot:.6g}" for knot in self.knots)
        return f"rcs{self.index + 1}({self.term}; {knots})"


@dataclass(frozen=True)
class Link(BaseTerm):
    """A risk, converted from the `source` to the `target` scale. cloglog is ln(-ln(1 - risk))."""

    kind: Literal["link"] = field(default="link", kw_only=True, repr=False)
    term: Term
    source: Scale
    target: Literal["logit", "cloglog"]
    clip: float | None = None

    def __post_init__(self) -> None:
        require(
            self.source != self.target,
            f"`source` and `target` must differ; both are {self.source!r}.",
        )
        if self.clip is not None:
            validate_float("clip", self.clip, _MIN_CLIP, 0.5)

    def values(self, table: Table) -> Array:
        """Evaluate the inner term on `table`, and convert it to the `target` scale.

        logit and cloglog are converted directly, to retain precision for risks near 0 or 1.
        """
        source_values = self.term.values(table)
        if self.source == "risk":
            risk = self._validate_and_clip_risks(source_values)
            return logit(risk) if self.target == "logit" else cloglog(risk)
        with np.errstate(invalid="ignore"):
            if self.source == "logit":
                return np.log(np.logaddexp(0, source_values))
        return np.exp(source_values) + np.log(invert_cloglog(source_values))

    def _validate_and_clip_risks(self, risk: Array) -> Array:
        """Return `risk` clipped by `clip`. Reject values outside [0, 1], or (0, 1) if unclipped."""
        if len(risk) and not (risk.min() > 0 and risk.max() < 1):
            name = str(self.term)
            remedy: Text = "A risk lies between 0 and 1. If these are percentages, divide by 100."
            reject_invalid_rows(name, risk, (risk < 0) | (risk > 1), remedy)
            if self.clip is None:
                remedy = Message(
                    t"A risk of exactly 0 or 1 cannot be updated. Unround it, or set "
                    t"{Setting('clip', '1e-6', 'clip=1e-6')}.",
                )
                reject_invalid_rows(name, risk, (risk == 0) | (risk == 1), remedy)
        return risk if self.clip is None else np.clip(risk, self.clip, 1 - self.clip)

    def __str__(self) -> str:
        if self.source == "risk":
            clipped = f" clipped at {self.clip:g}" if self.clip else ""
            return f"{self.target}({self.term}{clipped})"
        return f"{self.target}(inverse_{self.source}({self.term}))"


@dataclass(frozen=True)
class Adjusted(BaseTerm):
    """An ancestry-adjusted score: ``(score - mean) / exp(log_variance / 2)``."""

    kind: Literal["adjusted"] = field(default="adjusted", kw_only=True, repr=False)
    score: Term
    mean: Term
    log_variance: Term
    inputs: tuple[InputScale, ...] = field(default=(), compare=False, repr=False)
    """The scales of the score and of the principal components in the reference sample."""

    def get_children(self) -> tuple[Term, ...]:
        """Return the terms for the score, its mean and its log variance."""
        return self.score, self.mean, self.log_variance

    def values(self, table: Table) -> Array:
        """Standardise the score in `table` by each row's predicted mean and variance."""
        score, mean, log_variance = (term.values(table) for term in self.get_children())
        return (score - mean) * np.exp(-0.5 * log_variance)

    def __str__(self) -> str:
        return f"z({self.score})"


@dataclass(frozen=True)
class Distance(BaseTerm):
    """The Euclidean distance of `terms` from the point `centre`."""

    kind: Literal["distance"] = field(default="distance", kw_only=True, repr=False)
    terms: tuple[Term, ...]
    centre: tuple[float, ...]

    def __post_init__(self) -> None:
        require(
            len(self.terms) == len(self.centre) > 0,
            f"`centre` needs one value per term; got {len(self.centre)} for {len(self.terms)} "
            "terms.",
        )

    def values(self, table: Table) -> Array:
        """Compute each row's distance from `centre` in `table`."""
        pairs = zip(self.terms, self.centre, strict=True)
        squared_distance = np.zeros(table.n)
        for term, centre in pairs:
            squared_distance += (term.values(table) - centre) ** 2
        return np.sqrt(squared_distance)

    def __str__(self) -> str:
        return "distance"


@dataclass(frozen=True)
class Switch(BaseTerm):
    """A conditional term, equal to ``terms[i]`` in rows where `column` is ``levels[i]``."""

    kind: Literal["switch"] = field(default="switch", kw_only=True, repr=False)
    column: str
    levels: tuple[str, ...]
    terms: tuple[Term, ...]

    def __post_init__(self) -> None:
        require(
            len(set(self.levels)) == len(self.terms) > 0,
            f"A switch needs one term for each of the distinct `levels` {self.levels}.",
        )

    def values(self, table: Table) -> Array:
        """Evaluate, for each row of `table`, the term that belongs to the row's category.

        `table` caches the result unless it varies with time.
        """
        return (
            self._evaluate_branches(table)
            if self._is_time_varying
            else table.evaluate_cached(self, self._evaluate_branches)
        )

    @cached_property
    def _is_time_varying(self) -> bool:
        """Whether any category's term is limited to a period of follow-up by a `During` term."""
        return any(isinstance(term, During) for term in self.iter_subterms())

    def _evaluate_branches(self, table: Table) -> Array:
        """Evaluate each category's term on its rows of `table`, with NaN for a missing category."""
        result = np.full(table.n, np.nan)
        for code, row_indices in partition_by_code(
            table.get_labels(self.column).recode_to_levels(self.levels)
        ):
            result[row_indices] = self.terms[code].values(table.take(row_indices))
        return result

    def __str__(self) -> str:
        nested_columns = (term.column for term in self.terms if isinstance(term, Switch))
        return f"by({', '.join(dict.fromkeys([self.column, *nested_columns]))})"


@dataclass(frozen=True)
class During(BaseTerm):
    """The value of `term` while start < time ≤ end, and 0 at other times."""

    kind: Literal["during"] = field(default="during", kw_only=True, repr=False)
    term: Term
    start: float
    end: float | None

    def values(self, table: Table) -> Array:
        """Evaluate the inner term on `table`, with 0 where `table.time` is outside the period."""
        has_started = (table.time > self.start) | (self.start == 0)
        return self.term.values(table) * (has_started & (table.time <= (self.end or np.inf)))

    def __str__(self) -> str:
        period = f"{self.start:g} < t <= {self.end:g}" if self.end else f"t > {self.start:g}"
        return f"{_format_operand(self.term)}:[{period}]"


@dataclass(frozen=True)
class Linear(BaseTerm):
    """The linear combination ``intercept + sum of coefficient * term``."""

    kind: Literal["linear"] = field(default="linear", kw_only=True, repr=False)
    intercept: float = 0.0
    coefficients: tuple[float, ...] = ()
    terms: tuple[Term, ...] = ()

    def __post_init__(self) -> None:
        require(
            len(self.terms) == len(self.coefficients),
            "`terms` and `coefficients` must have equal lengths.",
        )

    def values(self, table: Table) -> Array:
        """Evaluate the linear combination on `table`."""
        total = np.full(table.n, self.intercept)
        for coefficient, term in zip(self.coefficients, self.terms, strict=True):
            total += coefficient * term.values(table)
        return total

    def format_summands(self, digits: int = 6) -> list[str]:
        """Format each nonzero summand, with its sign, to `digits` significant digits."""
        summands = (
            [f"{self.intercept:.{digits}g}"] if abs(self.intercept) > _NEGLIGIBLE_INTERCEPT else []
        )
        for coefficient, term in zip(self.coefficients, self.terms, strict=True):
            if coefficient == 0:
                continue
            if summands:
                sign = "- " if coefficient < 0 else "+ "
            else:
                sign = "-" if coefficient < 0 else ""
            is_one = abs(abs(coefficient) - 1) < _UNIT_COEFFICIENT_TOLERANCE
            multiplier = "" if is_one else f"{abs(coefficient):.{digits}g} * "
            summands.append(f"{sign}{multiplier}{_format_operand(term)}")
        return summands or ["0"]

    def __str__(self) -> str:
        return " ".join(self.format_summands())


type Term = Annotated[
    Column
    | Indicator
    | Between
    | Limited
    | Clip
    | Power
    | Product
    | Spline
    | Link
    | Adjusted
    | Distance
    | Switch
    | During
    | Linear,
    Discriminator("kind"),
]


def _format_operand(term: Term) -> str:
    """Format `term`, in parentheses if it is a sum."""
    return (
        f"({term})" if isinstance(term, Linear) and len(term.format_summands()) > 1 else str(term)
    )
