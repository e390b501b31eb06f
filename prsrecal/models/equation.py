"""Format a model's equation as text, as a paper would print it."""

from collections.abc import Iterator

from prsrecal.models.baselines import Baseline, iter_curves
from prsrecal.models.eligibility import find_limited_terms
from prsrecal.models.record import Origin
from prsrecal.models.term_algebra import (
    combine_terms,
    flatten_term,
    get_factors,
    multiply_terms,
    replace_subterm,
)
from prsrecal.models.term_classes import (
    Adjusted,
    Column,
    Distance,
    Indicator,
    Linear,
    Power,
    Switch,
    Term,
)

_LARGE_INTERCEPT = 100
"""From this absolute intercept on, coefficients are printed in full precision."""
_MAX_LINE_LENGTH = 84
"""A longer sum is printed with one summand per line."""


def format_term_definitions(name: str, term: Term) -> list[str]:
    """Format `term` as lines that define `name`, then each symbol that it uses, once each."""
    definitions = [(name + condition, case) for condition, case in _iter_cases(term)]
    symbols = list(
        dict.fromkeys(symbol for _, case in definitions for symbol in _iter_symbols(case))
    )
    switch_names = _assign_switch_names([term for term in symbols if isinstance(term, Switch)])
    for switch, switch_name in switch_names.items():
        definitions += [(switch_name + condition, case) for condition, case in _iter_cases(switch)]

    lines = []
    for left_side, right_side in definitions:
        for switch, switch_name in switch_names.items():
            if switch_name != str(switch):
                right_side = replace_subterm(right_side, switch, Column(switch_name))
        lines += _format_definition(left_side, right_side)
    for adjusted in (symbol for symbol in symbols if isinstance(symbol, Adjusted)):
        lines.append(f"{adjusted} = ({adjusted.score} - mean) / exp(log_variance / 2)")
        lines += _format_definition("  mean", adjusted.mean) + _format_definition(
            "  log_variance", adjusted.log_variance
        )
    for distance in (symbol for symbol in symbols if isinstance(symbol, Distance)):
        squares = [
            (1.0, Power(combine_terms(-centre, [(1.0, coordinate)]), 2))
            for coordinate, centre in zip(distance.terms, distance.centre, strict=True)
        ]
        lines += _format_definition(f"{distance}^2", combine_terms(0.0, squares))
    return lines


def format_hazard(lp: Term, baseline: Baseline | None, suffix: str = "") -> list[str]:
    """Return text lines that define the cumulative hazard H(t), `lp` and the baseline H0(t).

    H0 has one line per stratum of `baseline`. `suffix`, such as "_competing", follows each symbol.
    """
    template = "integral of exp(lp{0}) dH0{0}(t)" if lp.cuts else "exp(lp{0}) * H0{0}(t)"
    lines = [
        f"H{suffix}(t) = {template.format(suffix)}",
        *format_term_definitions(f"lp{suffix}", lp),
    ]
    for where, curve in iter_curves(baseline):
        condition = "".join(f" if {column} is {level}" for column, level in where)
        lines.append(f"H0{suffix}(t){condition} = {curve}")
    return lines


def _assign_switch_names(switches: list[Switch]) -> dict[Switch, str]:
    """Name `switches` as ``by(sex)``, or as ``by1(sex)``, ``by2(sex)`` if names would repeat.

    A `Switch` is a term with one expression per category. The names are its symbols in a printed
    equation.
    """
    names = [str(switch) for switch in switches]
    if len(set(names)) < len(names):
        names = [f"by{index}{name.removeprefix('by')}" for index, name in enumerate(names, 1)]
    return dict(zip(switches, names, strict=True))


def format_remarks(lp: Term, origin: Origin, subdistribution: bool) -> list[str]:
    """Format the notes below an equation.

    They state whether it is a `subdistribution` model, the units and eligibility ranges in `lp`,
    and the citations in `origin`.
    """
    lines = ["The risk allows for competing events."] if subdistribution else []
    if units := [f"{limit} in {limit.unit}" for limit in find_limited_terms([lp]) if limit.unit]:
        lines.append(f"Units: {', '.join(units)}.")
    lines += [
        f"A value of 0 for {limit} is taken as {measurement.zero_substitute:.3g}."
        for limit in find_limited_terms([lp])
        if (measurement := limit.measurement) and measurement.zero_substitute
    ]
    if ranges := [
        f"{limit} {limit.range_text}" for limit in find_limited_terms([lp]) if not limit.unit
    ]:
        lines.append(f"For {' and '.join(ranges)}.")
    return [*lines, *(f"Source: {citation}." for citation in origin.citations)]


def _iter_symbols(term: Term) -> Iterator[Term]:
    """Yield the subterms of `term` that are printed as a symbol with a separate definition."""
    if isinstance(term, Switch | Adjusted | Distance):
        yield term
    children = (
        [child for _, child in _iter_cases(term)]
        if isinstance(term, Switch)
        else term.get_children()
    )
    for child in children:
        yield from _iter_symbols(child)


def _iter_cases(term: Term, outer_condition: str = "") -> Iterator[tuple[str, Term]]:
    """Yield a condition such as " if sex is F" and its equation for each group in `term`.

    An ungrouped term yields itself. Conditions are appended to `outer_condition`.
    """
    switch = term if isinstance(term, Switch) else _find_refitted_switch(term)
    if switch is None:
        yield outer_condition, term
        return
    for level, branch in zip(switch.levels, switch.terms, strict=True):
        condition = (
            f"{outer_condition} {'and' if outer_condition else 'if'} {switch.column} is {level}"
        )
        yield from _iter_cases(
            branch if switch is term else _restrict_to_level(term, switch.column, level), condition
        )


def _find_refitted_switch(term: Term) -> Switch | None:
    """Find a `Switch` (one expression per category) in the sum `term` that a refit has adjusted.

    That is one whose column also occurs in indicator terms of the sum, so that the two can be
    printed as one equation per category. Return None if there is none.
    """
    summands = flatten_term(term).terms if isinstance(term, Linear) else ()
    factors = [factor for summand in summands for factor in get_factors(summand)]
    columns = {factor.column for factor in factors if isinstance(factor, Indicator)}
    return next(
        (
            summand
            for summand in summands
            if isinstance(summand, Switch) and summand.column in columns
        ),
        None,
    )


def _restrict_to_level(term: Term, column: str, level: str) -> Linear:
    """Simplify `term` for rows where `column` equals `level`, resolving switches and indicators."""
    linear_term, pairs = flatten_term(term), list[tuple[float, Term]]()
    for coefficient, summand in zip(linear_term.coefficients, linear_term.terms, strict=True):
        if isinstance(summand, Switch) and summand.column == column and level in summand.levels:
            pairs.append((coefficient, summand.terms[summand.levels.index(level)]))
            continue
        factors = get_factors(summand)
        indicators = [
            factor
            for factor in factors
            if isinstance(factor, Indicator) and factor.column == column
        ]
        if not all(level in indicator.levels for indicator in indicators):
            pairs.append((coefficient, summand))
        elif all(indicator.level == level for indicator in indicators):
            other_factors = [factor for factor in factors if factor not in indicators]
            pairs.append(
                (coefficient, multiply_terms(other_factors) if other_factors else Linear(1.0))
            )
    return combine_terms(linear_term.intercept, pairs)


def _format_definition(name: str, term: Term) -> list[str]:
    """Format ``name = term``, with one summand per line if it is too long for one line."""
    if not isinstance(term, Linear):
        return [f"{name} = {term}"]
    # A large intercept cancels against a score with a large mean, so it needs more digits.
    summands = term.format_summands(digits=6 if abs(term.intercept) < _LARGE_INTERCEPT else 15)
    if len(line := f"{name} = {' '.join(summands)}") <= _MAX_LINE_LENGTH:
        return [line]
    return [f"{name} = {summands[0]}", *(f"    {summand}" for summand in summands[1:])]
