"""Build a linear predictor from published coefficients, and find its population distribution."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from prsrecal._core.arguments import validate_float
from prsrecal._core.arrays import Array
from prsrecal._core.categorical import format_level
from prsrecal._core.columns import TableLike
from prsrecal._core.exceptions import InputError, require
from prsrecal._core.messages import Setting
from prsrecal._numerics.binning import compress_by_binning
from prsrecal._numerics.normal import build_normal_quadrature
from prsrecal.models.imputed_copies import read_reference_sample
from prsrecal.models.input_scales import InputScale
from prsrecal.models.ratio_detection import reject_reference_ratio, reject_unit_ratios
from prsrecal.models.term_algebra import as_term, combine_terms, multiply_terms
from prsrecal.models.term_classes import Column, Indicator, Linear, Product, Term

type Coefficients = Mapping[Any, Any]
type Frequencies = Mapping[str, float]
_MAX_POINT_COUNT = 8192
"""A distribution with more points is binned before a binary factor doubles its size."""


def linear(coefs: Coefficients, intercept: float = 0.0) -> Linear:
    """Build the term ``intercept + sum of coefficient * term``.

    Parameters
    ----------
    coefs : mapping
        A column's name or a term, to its coefficient. A categorical column, or a product with
        one, takes a mapping from every level to its coefficient. A spline takes a list.
    intercept : float

    Examples
    --------
    >>> from prsrecal import terms
    >>> print(terms.linear({"age": 0.03, "smoking": {"never": 0, "current": 0.7}}, -4))
    -4 + 0.03 * age + 0.7 * smoking[current]
    """
    require(
        isinstance(coefs, Mapping | pd.Series),
        f"`coefs` must be a dict from column name to coefficient; got {type(coefs).__name__}.",
    )
    categorical_columns = {key for key, value in coefs.items() if isinstance(value, Mapping)}
    pairs = [
        pair
        for key, value in coefs.items()
        for pair in _expand_coefficient(key, value, categorical_columns)
    ]
    return combine_terms(validate_float("intercept", intercept), pairs)


def build_linear_predictor(coefs: Coefficients, intercept: float = 0.0) -> Linear:
    """Build ``intercept + sum of coefficient * term`` from log odds or log hazard ratios.

    `coefs` is as in `linear`. Raise `InputError` if its values look like unlogged ratios.
    """
    lp = linear(coefs, intercept)
    reject_reference_ratio(coefs)
    return lp


def _expand_coefficient(
    key: Any, value: Any, categorical_columns: set[Any]
) -> Iterator[tuple[float, Term]]:
    """Yield the (coefficient, term) pairs for one `key` and `value` of a `coefs` mapping.

    A spline yields a pair per basis term, and a categorical column its reference level's constant
    and an indicator per other level. `categorical_columns` are the keys that have levels.
    """
    if isinstance(key, tuple):
        require(np.shape(value) == (len(key),), f"The spline of {key[0]} takes {len(key)} numbers.")
        for term, coefficient in zip(key, value, strict=True):
            yield from _expand_coefficient(term, coefficient, categorical_columns)
    elif isinstance(key, Product) and isinstance(value, Mapping):
        yield from _expand_categorical_product(key, value, categorical_columns)
    elif isinstance(value, Mapping):
        effects = {
            format_level(level): validate_float(f"The coefficient of {key}[{level}]", effect)
            for level, effect in value.items()
        }
        require(
            isinstance(key, str) and len(effects) > 1,
            f"List every level of {key!r}, with a coefficient of 0 for the reference.",
        )
        zero_levels = [level for level, effect in effects.items() if effect == 0]
        reference = (zero_levels or list(effects))[0]
        yield effects[reference], Linear(1.0)
        for level, effect in effects.items():
            if level != reference:
                yield effect - effects[reference], Indicator(key, level, tuple(effects))
    else:
        yield validate_float(f"The coefficient of {key}", value), as_term(key)


def _expand_categorical_product(
    product: Product, coefficients: Mapping[Any, Any], categorical_columns: set[Any]
) -> Iterator[tuple[float, Term]]:
    """Yield a (coefficient, term) pair for each level with a nonzero entry in `coefficients`.

    The categorical factor of `product` is the one in `categorical_columns`, or else its only
    untransformed column. Each term replaces that factor with the level's indicator.
    """
    column_factors = [factor for factor in product.terms if isinstance(factor, Column)]
    candidates = [
        factor for factor in column_factors if factor.column in categorical_columns
    ] or column_factors
    require(
        len(candidates) == 1 and len(coefficients) > 1,
        f"For {product}, list every level of its categorical column. List them for that column "
        "alone too, with zeros if it has no effect of its own.",
    )
    levels = tuple(map(format_level, coefficients))
    for level, coefficient in zip(levels, coefficients.values(), strict=True):
        if effect := validate_float(f"The coefficient of {product}[{level}]", coefficient):
            indicator = Indicator(candidates[0].column, level, levels)
            factors = [indicator if factor is candidates[0] else factor for factor in product.terms]
            yield effect, multiply_terms(factors)


def compute_lp_distribution(
    lp: Linear, reference: TableLike | None, frequencies: Frequencies | None = None
) -> tuple[Array, Array]:
    """Return the population distribution of `lp`, as values and their probabilities.

    It is the empirical distribution in the sample `reference` or, without one, that of a standard
    normal score. Binary factors in `frequencies` are assumed independent of all other terms.
    """
    lp, factors = _split_binary_factors(lp, frequencies)
    if reference is None:
        require(
            len(lp.terms) <= 1 and not any(isinstance(term, Indicator) for term in lp.terms),
            t"Without a reference sample the model takes one standard normal score, and binary "
            t"factors with their {Setting('frequencies')}. For other predictors, give "
            t"{Setting('population', text='`reference`')}: a sample of the population.",
        )
        points, probabilities = build_normal_quadrature()
        values = lp.intercept + sum(lp.coefficients) * points
    else:
        table = read_reference_sample(reference, lp.columns)
        reject_unit_ratios(lp, table)
        values = lp.values(table)
        values = values[~np.isnan(values)]
        if not len(values):
            raise InputError(f"No row of the reference sample has all of {', '.join(lp.columns)}.")
        probabilities = np.full(len(values), 1 / len(values))
    for effect, frequency in factors:
        if len(values) > _MAX_POINT_COUNT:
            values, probabilities, _ = compress_by_binning(
                values, probabilities, bins=_MAX_POINT_COUNT // 4
            )
        values = np.concatenate([values, values + effect])
        probabilities = np.concatenate([probabilities * (1 - frequency), probabilities * frequency])
    return values, probabilities


def _split_binary_factors(
    lp: Linear, frequencies: Frequencies | None
) -> tuple[Linear, list[tuple[float, float]]]:
    """Separate the 0/1 predictors named in `frequencies` from the linear predictor `lp`.

    Return `lp` without them, and a (coefficient, population frequency) pair for each.
    """
    require(
        isinstance(frequencies, Mapping | None),
        "`frequencies` must map each binary column to its frequency, as in {'brca': 0.003}; got "
        f"{type(frequencies).__name__}.",
    )
    coefficients_by_term, factors = dict(zip(lp.terms, lp.coefficients, strict=True)), []
    for name, frequency in (frequencies or {}).items():
        require(
            Column(name) in coefficients_by_term,
            f"{name!r} is in `frequencies`, so it needs a coefficient too.",
        )
        effect = coefficients_by_term.pop(Column(name))
        factors.append((effect, validate_float(f"The frequency of {name}", frequency, 0, 1)))
    coefficients, terms = tuple(coefficients_by_term.values()), tuple(coefficients_by_term)
    return Linear(lp.intercept, coefficients, terms), factors


def estimate_population_scales(
    lp: Linear, reference: TableLike | None, frequencies: Frequencies | None = None
) -> tuple[InputScale, ...]:
    """Return the expected scale of each untransformed column of `lp` in the population.

    Columns in `frequencies` are 0 or 1. The others follow the sample `reference`, or are standard
    normal without one. A scale holds the range of plausible values, which is used to detect wrong
    units at prediction.
    """
    factor_scales = [InputScale(name, 0.0, 1.0) for name in frequencies or ()]
    remaining_lp, _ = _split_binary_factors(lp, frequencies)
    column_names = [term.column for term in remaining_lp.terms if isinstance(term, Column)]
    if reference is None:
        return *factor_scales, *map(InputScale.from_standard_normal, column_names)
    table = read_reference_sample(reference, column_names)
    columns = {name: table.get_floats(name) for name in column_names}
    scales = (
        InputScale.from_values(name, values[~np.isnan(values)]) for name, values in columns.items()
    )
    return *factor_scales, *filter(None, scales)
