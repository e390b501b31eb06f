"""Build the terms of a published equation.

Each function takes column names or other terms. Its result is a key for `from_coefficients`, or
an entry for `add` and `candidates`; ``term.evaluate(data)`` gives its values.

Examples
--------
>>> from prsrecal import terms
>>> data = {"size": [15, 30, 60], "nodes": [0, 4, 25], "grade": ["I", "III", "II"]}
>>> terms.between("size", 20, 50).evaluate(data).tolist()
[0.0, 1.0, 0.0]
>>> high = terms.indicator("grade", "III", levels=["I", "II", "III"])
>>> terms.product(high, terms.clip("nodes", upper=19)).evaluate(data).tolist()
[0.0, 4.0, 0.0]
"""

from collections.abc import Iterable

from prsrecal._core.arguments import validate_float
from prsrecal._core.categorical import format_level
from prsrecal._core.exceptions import require
from prsrecal.models import term_algebra, term_classes
from prsrecal.models.coefficients import linear
from prsrecal.models.term_algebra import as_term
from prsrecal.models.term_classes import Term

__all__ = ["between", "clip", "indicator", "linear", "log", "logit", "power", "product", "spline"]

type TermOrColumn = str | Term
"""A term, or the name of a column."""


def indicator(column: str, level: object, levels: Iterable[object]) -> Term:
    """Build a term that is 1 where `column` equals `level`, and 0 at the other `levels`.

    A value outside `levels` is an error.
    """
    require(
        isinstance(levels, Iterable) and not isinstance(levels, str),
        f"`levels` must list all the levels of {column!r}; got {levels!r}.",
    )
    return term_classes.Indicator(column, format_level(level), tuple(map(format_level, levels)))


def between(x: TermOrColumn, lower: float | None = None, upper: float | None = None) -> Term:
    """Build a term that is 1 where ``lower < x <= upper``, and 0 elsewhere."""
    return term_classes.Between(as_term(x), *_validate_bounds(lower, upper))


def clip(x: TermOrColumn, lower: float | None = None, upper: float | None = None) -> Term:
    """Build the term ``min(max(x, lower), upper)``."""
    return term_classes.Clip(as_term(x), *_validate_bounds(lower, upper))


def log(x: TermOrColumn) -> Term:
    """Build the term ``ln(x)``."""
    return term_classes.Power(as_term(x), 0.0)


def logit(risk: TermOrColumn) -> Term:
    """Build the term ``ln(risk / (1 - risk))``."""
    return term_classes.Link(as_term(risk), "risk", "logit")


def power(x: TermOrColumn, exponent: float) -> Term:
    """Build the term ``x ** exponent``. As in fractional polynomials, exponent 0 is ``ln(x)``."""
    return term_classes.Power(as_term(x), validate_float("exponent", exponent))


def product(*factors: TermOrColumn) -> Term:
    """Build the product of two or more `factors`: an interaction.

    With a categorical column it stands for a product with each level. In `add` those after the
    first are estimated; in `from_coefficients` it takes a mapping from each level.
    """
    require(len(factors) > 1, f"A product needs at least two terms; got {len(factors)}.")
    return term_algebra.multiply_terms(map(as_term, factors))


def spline(x: TermOrColumn, knots: Iterable[float]) -> tuple[Term, ...]:
    """Build a restricted cubic spline, linear beyond the outer knots, as R's ``rms::rcs`` does.

    With knots t1 < ... < tk, the columns are x and, for j = 1 to k - 2::

        [(x - tj)+^3 - (x - t(k-1))+^3 (tk - tj) / (tk - t(k-1))
                     + (x - tk)+^3 (t(k-1) - tj) / (tk - t(k-1))] / (tk - t1)^2

    Parameters
    ----------
    x : str or term
    knots : sequence of float
        Three or more, increasing.

    Returns
    -------
    tuple of terms
        k - 1 terms. As a key of `from_coefficients` it takes a list of k - 1 coefficients.

    Examples
    --------
    >>> from prsrecal import terms
    >>> linear_term, cubic_term = terms.spline("nodes", knots=[0, 1, 9])
    >>> cubic_term.evaluate({"nodes": [0, 9]}).round(4).tolist()
    [0.0, 1.8889]
    """
    require(
        isinstance(knots, Iterable), f"`knots` must be a list such as [40, 55, 70]; got {knots!r}."
    )
    term, knot_values = as_term(x), tuple(validate_float("A knot", knot) for knot in knots)
    nonlinear_count = max(
        len(knot_values) - 2, 1
    )  # at least 1, so that Spline rejects too few knots
    return term, *(
        term_classes.Spline(term, knot_values, index) for index in range(nonlinear_count)
    )


def _validate_bounds(lower: float | None, upper: float | None) -> tuple[float | None, float | None]:
    """Convert `lower` and `upper` to floats, leaving None unchanged."""
    return (
        None if lower is None else validate_float("lower", lower),
        None if upper is None else validate_float("upper", upper),
    )
