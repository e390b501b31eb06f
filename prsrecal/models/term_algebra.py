"""Build and rewrite terms: sums, products and substitution."""

from collections.abc import Iterable
from dataclasses import fields, is_dataclass, replace
from typing import Any

from prsrecal._core.exceptions import require
from prsrecal.models.term_classes import (
    BaseTerm,
    Column,
    Indicator,
    Linear,
    Product,
    Switch,
    Term,
)


def as_term(name_or_term: Any) -> Term:
    """Convert `name_or_term` to a `Column` if it is a string, and validate it otherwise."""
    if isinstance(name_or_term, str):
        return Column(name_or_term)
    require(
        isinstance(name_or_term, BaseTerm),
        f"Expected a column's name or a term, not {type(name_or_term).__name__}. "
        "Put the values in the table and give their name.",
    )
    return name_or_term


def combine_terms(intercept: float, pairs: Iterable[tuple[float, Term]]) -> Linear:
    """Build ``intercept + sum of coefficient * term`` from the (coefficient, term) `pairs`.

    Nested sums are expanded and equal terms are merged, so each term appears once.
    """
    weights: dict[Term, float] = {}
    for coefficient, term in pairs:
        if isinstance(term, Linear):
            expanded = combine_terms(
                term.intercept, zip(term.coefficients, term.terms, strict=True)
            )
        else:
            expanded = Linear(0.0, (1.0,), (term,))
        intercept += coefficient * expanded.intercept
        for value, subterm in zip(expanded.coefficients, expanded.terms, strict=True):
            weights[subterm] = weights.get(subterm, 0.0) + float(coefficient * value)
    return Linear(float(intercept), tuple(weights.values()), tuple(weights))


def flatten_term(term: Term) -> Linear:
    """Rewrite `term` as one `Linear` term that contains no other."""
    return combine_terms(0.0, [(1.0, term)])


def get_factors(term: Term) -> tuple[Term, ...]:
    """Return the factors of `term` if it is a `Product`, and otherwise `term` alone."""
    return term.terms if isinstance(term, Product) else (term,)


def multiply_terms(factors: Iterable[Term]) -> Term:
    """Build the product of one or more `factors`, flattening nested products."""
    flat_factors = tuple(nested for factor in factors for nested in get_factors(factor))
    return Product(flat_factors) if len(flat_factors) > 1 else flat_factors[0]


def expand_switches(term: Term) -> Linear:
    """Flatten `term`, replacing each `Switch` with its branches' terms times level indicators.

    The first level is the reference for the intercept. A `Switch` is a term with a separate
    expression, or branch, for each category of a column.
    """
    linear_term, pairs = flatten_term(term), list[tuple[float, Term]]()
    for weight, summand in zip(linear_term.coefficients, linear_term.terms, strict=True):
        if not isinstance(summand, Switch):
            pairs.append((weight, summand))
            continue
        equations = [expand_switches(subterm) for subterm in summand.terms]
        pairs.append((weight * equations[0].intercept, Linear(1.0)))
        for level, equation in zip(summand.levels, equations, strict=True):
            indicator = Indicator(summand.column, level, summand.levels)
            if level != summand.levels[0]:
                pairs.append((weight * (equation.intercept - equations[0].intercept), indicator))
            level_pairs = zip(equation.coefficients, equation.terms, strict=True)
            pairs += [
                (weight * coefficient, multiply_terms([indicator, subterm]))
                for coefficient, subterm in level_pairs
            ]
    return combine_terms(linear_term.intercept, pairs)


def replace_subterm(node: Any, old: Term, new: Term) -> Any:
    """Replace the term `old` with `new` throughout `node`: a model, a term or a field of one."""
    if isinstance(node, tuple) and node and is_dataclass(node[0]):
        return tuple(replace_subterm(child, old, new) for child in node)
    if not is_dataclass(node) or isinstance(node, type):
        return node
    if node == old:
        return new
    field_values = {
        field.name: replace_subterm(getattr(node, field.name), old, new) for field in fields(node)
    }
    return replace(node, **field_values)
