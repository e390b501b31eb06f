"""Check a published equation's eligibility ranges, units and coefficients against a table."""

from collections.abc import Iterable, Iterator

import numpy as np

from prsrecal._core.arrays import Array
from prsrecal._core.columns import Table, reject_invalid_rows
from prsrecal._core.exceptions import InputError
from prsrecal._core.messages import Count
from prsrecal.models.input_scales import MAX_OUT_OF_RANGE_FRACTION
from prsrecal.models.ratio_detection import reject_unit_ratios
from prsrecal.models.term_classes import Limited, Term

_SIGN_TEST_ALPHA = 1e-6
"""The one-sided significance level at which a median is implausible. It needs 20 or more values."""
_MIN_DISTINCT_VALUE_COUNT = 5
"""Fewer distinct values indicate scenarios for one person, and not a sample of people."""
_MAX_SAMPLE_SIZE = 5000
"""Longer columns are thinned to at most this many values for the sign test."""


def find_limited_terms(terms: Iterable[Term]) -> list[Limited]:
    """Find the distinct `Limited` terms nested anywhere in `terms`.

    A `Limited` term restricts a predictor to an eligibility range or to its possible values.
    """
    subterms = (subterm for term in terms for subterm in term.iter_subterms())
    return list(dict.fromkeys(subterm for subterm in subterms if isinstance(subterm, Limited)))


def iter_limit_violations(terms: Iterable[Term], table: Table) -> Iterator[tuple[str, Array]]:
    """Yield a reason and a row mask for each limit in `terms` that rows of `table` violate.

    Raise `InputError` if at least `MAX_OUT_OF_RANGE_FRACTION` of a measurement's values are
    impossible in its unit, or its median is implausible, which indicates another unit; or if the
    coefficients of `terms` are evidently ratios.
    """
    terms = list(terms)
    for term in terms:
        reject_unit_ratios(term, table)
    for limit in sorted(find_limited_terms(terms), key=lambda term: term.unit is None):
        is_out_of_range = limit.find_out_of_range(table)
        if not is_out_of_range.any():
            _reject_implausible_median(limit, table)
            continue
        if limit.unit is None:
            yield f"{limit} outside the equation's range, {limit.range_text}", is_out_of_range
            continue
        values = limit.term.values(table)
        if np.count_nonzero(is_out_of_range) >= MAX_OUT_OF_RANGE_FRACTION * np.count_nonzero(
            ~np.isnan(values)
        ):
            remedy = (
                f"The equation takes it in {limit.unit}, {limit.range_text}. Convert it or, for "
                "cholesterol and albumin, give your `unit`. Set codes such as -9 to missing."
            )
            reject_invalid_rows(str(limit), values, is_out_of_range, remedy)
        _reject_implausible_median(limit, table)
        yield f"{limit} not possible in {limit.unit}", is_out_of_range


def _reject_implausible_median(limit: Limited, table: Table) -> None:
    """Raise `InputError` if a sign test puts the median of `limit` outside its plausible range.

    Missing values in `table` are ignored, and so are zeros, which are below the detection limit.
    """
    measurement = limit.measurement
    if measurement is None or limit.unit != measurement.unit:  # the user confirmed the unit
        return
    values = limit.term.values(table)[:: table.n // _MAX_SAMPLE_SIZE + 1]
    values, (lower, upper) = values[values > 0], measurement.median_range
    outside_count = max(np.count_nonzero(values < lower), np.count_nonzero(values > upper))
    if 2 * outside_count <= len(values) or len(np.unique(values)) < _MIN_DISTINCT_VALUE_COUNT:
        return
    from scipy.special import bdtrc  # imported late, so that `predict` does not load SciPy

    if bdtrc(outside_count - 1, len(values), 0.5) < _SIGN_TEST_ALPHA:
        raise InputError(
            t"The median of {str(limit)!r} in {Count(table.n)} rows is about "
            t"{float(f'{np.median(values):.2g}'):g}, but a cohort's median in {limit.unit} is "
            t"{lower:g} to {upper:g}. Check the column and its conversion or, for cholesterol and "
            t"albumin, give your `unit`. If the values are right, give the equation "
            t"check_medians=False."
        )
