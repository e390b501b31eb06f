"""Convert the predictors that a user names to model terms."""

from collections.abc import Iterable, Mapping, Sequence, Set
from itertools import product

import numpy as np
import pandas as pd

from prsrecal._core.categorical import Labels, normalize_synonym
from prsrecal._core.column_names import get_column_names
from prsrecal._core.columns import Table, TableLike
from prsrecal._core.exceptions import InputError, require
from prsrecal.models.formula import is_formula, parse_formula
from prsrecal.models.imputed_copies import read_reference_sample
from prsrecal.models.term_algebra import as_term, multiply_terms
from prsrecal.models.term_classes import Column, Indicator, Product, Term

type Predictors = str | Term | Iterable[Predictors]
"""A column's name, a term, a spline, or a list of those."""


def convert_to_terms(specification: Predictors | None) -> tuple[Term, ...]:
    """Flatten `specification` (a name, a term, a spline, a list of those, or None) into terms."""
    if specification is None:
        return ()
    require(
        not isinstance(specification, Mapping),
        "New predictors take names only: their coefficients are estimated. To add one by its "
        "published effect, use add_score.",
    )
    if isinstance(specification, Set):
        specification = sorted(specification, key=str)
    if isinstance(specification, str) or not isinstance(specification, Iterable):
        return (as_term(specification),)
    return tuple(term for item in specification for term in convert_to_terms(item))


def parse_formula_terms(terms: Sequence[Term], data: TableLike) -> tuple[Term, ...]:
    """Parse as a formula each of `terms` that looks like one and is not a column of `data`."""

    def build_indicator(column: str, name: str) -> Indicator:
        """Return the 0/1 term for the category `name` of `column`, matching synonyms too."""
        labels = read_reference_sample(data, [column]).get_labels(column).merge_spellings()
        matches = (
            candidate
            for candidate in labels.names
            if normalize_synonym(candidate) == normalize_synonym(name)
        )
        return Indicator(column, next(matches, name), tuple(labels.names))

    parsed_terms: list[Term] = []
    for term in terms:
        looks_like_formula = isinstance(term, Column) and is_formula(term.column)
        if looks_like_formula and str(term) not in get_column_names(data):
            parsed_terms += parse_formula(str(term), build_indicator)
        else:
            parsed_terms.append(term)
    return tuple(parsed_terms)


_MAX_LEVEL_COUNT = 100
"""The most levels that a text predictor may have."""
_MAX_NUMERIC_LEVELS = 10
"""A text column with more distinct numbers than this is treated as numeric."""
MIN_LEVEL_SIZE = 10
"""A level with fewer people gets no coefficient, because one would disclose their outcomes."""


def expand_categorical_terms(
    terms: Sequence[Term], table: Table, min_count: int = 1, existing_terms: Sequence[Term] = ()
) -> list[Term]:
    """Replace each text column of `table` in `terms` by indicators of its non-reference levels.

    A level with fewer than `min_count` people joins the reference level, which is the first. A
    numeric term that is constant, or is so for all but fewer than `min_count` people, is dropped,
    unless `min_count` is 1. An interaction with a text column also adds its lower-order term,
    unless `existing_terms` has it.
    """
    expanded: list[Term] = []
    for term in _add_lower_order_terms(terms, table, existing_terms):
        if _is_categorical_interaction(term, table):
            factors = [_expand_factor(factor, table, min_count) for factor in term.get_children()]
            expanded += expand_categorical_terms(
                [multiply_terms(combination) for combination in product(*factors)], table, min_count
            )
            continue
        if (labels := get_categorical_labels(term, table)) is None:
            is_redundant = _has_redundant_factor(term, table, [*terms, *existing_terms])
            if not (is_redundant or _is_nearly_constant(term, table, min_count)):
                expanded.append(term)
            continue
        common_levels = [
            name
            for name, count in zip(labels.names, labels.counts, strict=True)
            if count >= min_count
        ]
        expanded += [
            Indicator(labels.column, level, tuple(labels.names)) for level in common_levels[1:]
        ]
    return expanded


def _add_lower_order_terms(
    terms: Sequence[Term], table: Table, existing_terms: Sequence[Term]
) -> list[Term]:
    """Precede each interaction with a text column of `table` by the product of its other factors.

    That product is the effect at the reference level. It is not added if it is already in `terms`
    or `existing_terms`.
    """
    completed_terms: list[Term] = []
    for term in terms:
        factors = term.get_children() if _is_categorical_interaction(term, table) else ()
        for category in (factor for factor in factors if get_categorical_labels(factor, table)):
            lower_order = multiply_terms(factor for factor in factors if factor is not category)
            if str(lower_order) not in map(str, (*terms, *existing_terms, *completed_terms)):
                completed_terms += _add_lower_order_terms(
                    [lower_order], table, (*terms, *existing_terms, *completed_terms)
                )
        completed_terms.append(term)
    return completed_terms


def _is_categorical_interaction(term: Term, table: Table) -> bool:
    """Return whether `term` is a product in which a factor is a text column of `table`."""
    return isinstance(term, Product) and any(
        get_categorical_labels(factor, table) for factor in term.terms
    )


def _expand_factor(factor: Term, table: Table, min_count: int) -> list[Term]:
    """Return the indicators of `factor` if it is a text column of `table`, and else ``[factor]``.

    Levels with fewer than `min_count` people get no indicator.
    """
    return (
        expand_categorical_terms([factor], table, min_count)
        if get_categorical_labels(factor, table)
        else [factor]
    )


def describe_rare_terms(
    terms: Sequence[Term], table: Table, existing_terms: Sequence[Term] = ()
) -> list[str]:
    """Return a note for each of `terms` that is constant in `table`, or has a level too rare.

    The notes describe what `expand_categorical_terms` does with `existing_terms` and a `min_count`
    of `MIN_LEVEL_SIZE`.
    """
    notes = []
    for term in terms:
        if _is_categorical_interaction(term, table):
            notes += describe_rare_terms(
                [factor for factor in term.get_children() if get_categorical_labels(factor, table)],
                table,
            )
        elif (labels := get_categorical_labels(term, table)) is None:
            if _is_nearly_constant(term, table, MIN_LEVEL_SIZE):
                people = "everyone" if _is_constant(term, table) else "all but a few people"
                notes.append(f"{term} is left out: it is the same for {people}.")
            elif _has_redundant_factor(term, table, [*terms, *existing_terms]):
                notes.append(f"{term} is left out: one of its factors is the same for everyone.")
        elif np.count_nonzero(labels.counts) == 1:
            notes.append(f"{term} is left out: it is the same for everyone.")
        elif ((labels.counts > 0) & (labels.counts < MIN_LEVEL_SIZE)).any():
            notes.append(f"Levels of {term} with under ten people join the reference level.")
    return list(dict.fromkeys(notes))


def get_categorical_labels(term: Term, table: Table) -> Labels | None:
    """Return the labels of `term` if it is a categorical column of `table`, and else None.

    Text with many distinct numbers is treated as numeric. Too many levels raise an `InputError`.
    """
    if not (isinstance(term, Column) and table.is_text(term.column)):
        return None
    labels = table.get_labels(term.column)
    levels = [name for name, count in zip(labels.names, labels.counts, strict=True) if count]
    is_numeric = pd.to_numeric(pd.Series(levels), errors="coerce").notna()
    if is_numeric.sum() > _MAX_NUMERIC_LEVELS and not isinstance(
        table[term.column], pd.Categorical
    ):
        table.get_floats(term.column)  # raises an error that names any non-numeric value
        return None
    if len(levels) > _MAX_LEVEL_COUNT:
        raise InputError(
            f"{term.column!r} is text with {len(levels):,} levels, such as {levels[-1]!r}; "
            f"the limit is {_MAX_LEVEL_COUNT}. If it is meant to hold numbers, convert it."
        )
    return labels


def _is_nearly_constant(term: Term, table: Table, min_count: int) -> bool:
    """Return whether `term` is constant in `table`, or varies in fewer than `min_count` rows.

    Such rows differ from the most common value. The result is False if `min_count` is under 2.
    """
    if min_count < 2:
        return False
    values = term.values(table)
    # If fewer than min_count rows differ from the mode, it is the median of these rows.
    modal_value = np.median(values[: 2 * min_count + 1])
    if not (differing_count := int(np.count_nonzero(values != modal_value))):
        return not term.cuts
    return differing_count < min_count and table.n > 2 * min_count


def _is_constant(term: Term, table: Table) -> bool:
    """Return whether the numeric `term` has one value in all rows of `table`, at all times."""
    return not (term.cuts or np.ptp(term.values(table)))


def _has_redundant_factor(term: Term, table: Table, other_terms: Sequence[Term]) -> bool:
    """Return whether a constant factor in `table` makes `term` a multiple of one of `other_terms`.

    For example, ``age * female`` duplicates ``age`` in a table of women.
    """
    if not isinstance(term, Product):
        return False
    varying = [factor for factor in term.terms if not _is_constant(factor, table)]
    return 0 < len(varying) < len(term.terms) and multiply_terms(varying) in other_terms
