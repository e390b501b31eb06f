"""Detect hazard or odds ratios that were given in place of their logarithms.

Ratios are positive, so a model with a negative coefficient is never rejected.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from prsrecal._core.columns import Table
from prsrecal._core.exceptions import InputError
from prsrecal.models.term_classes import Column, Linear, Switch, Term

_UNIT_RATIO_RANGE = (0.8, 1.25)
"""The range of a ratio per unit of a continuous predictor, such as a year of age."""
_MAX_LOG_RATIO_PER_SD = 5.0
"""A coefficient that implies a ratio above exp(5), about 150, per SD is implausible."""
_PLAUSIBLE_LOG_RATIO_PER_SD = 1.5
"""Its logarithm must imply a ratio under exp(1.5), about 4.5, per SD."""
_MIN_POINTS_LEVEL_COUNT = 3
"""A column with this many levels or more, all with integer values, is scored in points."""
_MIN_SAMPLE_SIZE = 30
_MAX_SAMPLE_SIZE = 2000
"""The fewest and most values from which a predictor's SD is estimated."""
_NORMAL_IQR = 1.349
"""The interquartile range of a standard normal distribution."""
_LOGARITHM_REMEDY = (
    "Give the natural logarithm of each ratio or, in a table of coefficients, put the ratios in a "
    "column named hazard_ratio or odds_ratio."
)


def reject_reference_ratio(coefs: Mapping[Any, Any]) -> None:
    """Raise `InputError` if `coefs` look like hazard or odds ratios instead of their logarithms.

    The evidence is that all are positive and one category's value is exactly 1, as a reference
    level's ratio is. All-integer values are accepted as a points score, and so is a column whose
    three or more levels all have integer values, such as a tumour grade scored 1, 2 and 3.
    """
    values_by_key = {
        key: np.array(list(value.values()) if isinstance(value, Mapping) else value, dtype=float)
        for key, value in coefs.items()
    }
    if not all((values > 0).all() for values in values_by_key.values()):
        return
    if not any((values % 1).any() for values in values_by_key.values()):
        return
    for key, value in coefs.items():
        values = values_by_key[key]
        is_points = values.size >= _MIN_POINTS_LEVEL_COUNT and not (values % 1).any()
        if isinstance(value, Mapping) and not is_points and (values == 1).any():
            level = list(value)[(values == 1).argmax()]
            raise InputError(
                f"The coefficients look like hazard or odds ratios: all are positive, and that of "
                f"{key}[{level}] is exactly 1, as a reference level's ratio is. "
                f"{_LOGARITHM_REMEDY} If they are logarithms already, write that 1 as 1.000001."
            )


def reject_unit_ratios(lp: Term, table: Table) -> None:
    """Raise `InputError` if a coefficient of `lp` looks like an unlogged hazard or odds ratio.

    The evidence is a coefficient near 1 that implies an implausible effect per SD of its column in
    `table`, while no coefficient is negative. Each group's equation is checked. An equation with a
    single term is accepted, as it may be a score on an arbitrary scale.
    """
    if not isinstance(lp, Linear | Switch):
        return
    for term in lp.terms:
        reject_unit_ratios(term, table)
    if isinstance(lp, Switch) or len(lp.terms) < 2 or min(lp.coefficients) < 0:
        return
    lower, upper = _UNIT_RATIO_RANGE
    for coefficient, term in zip(lp.coefficients, lp.terms, strict=True):
        if not (isinstance(term, Column) and lower < coefficient < upper and coefficient != 1):
            continue
        sd = _estimate_robust_sd(table, term.column)
        is_plausible_as_ratio = abs(np.log(coefficient)) * sd < _PLAUSIBLE_LOG_RATIO_PER_SD
        if coefficient * sd > _MAX_LOG_RATIO_PER_SD and is_plausible_as_ratio:
            raise InputError(
                f"The {len(lp.terms)} coefficients look like hazard or odds ratios: none is "
                f"negative, and {coefficient:g} for {term.column!r} would multiply the hazard or "
                f"odds by exp({coefficient * sd:.2g}) per SD of that column. {_LOGARITHM_REMEDY} "
                "If they are the weights of a raw score, divide them all by 10 and fit its slope."
            )


def _estimate_robust_sd(table: Table, column: str) -> float:
    """Estimate the SD of `column` in `table` from its quartiles, or return 0 for too few values."""
    values = table.get_floats(column)[:: table.n // _MAX_SAMPLE_SIZE + 1]
    values = values[~np.isnan(values)]
    if len(values) < _MIN_SAMPLE_SIZE:
        return 0.0
    lower_quartile, upper_quartile = np.quantile(values, [0.25, 0.75])
    return float(upper_quartile - lower_quartile) / _NORMAL_IQR
