"""Detect numeric inputs that are on another scale than in a model's population.

The limits are coarse multiples of a column's SD, or powers of two, so none is a person's value.
"""

from collections.abc import Iterable, Sequence
from copy import replace
from dataclasses import dataclass
from typing import Literal

import numpy as np

from prsrecal._core.arrays import Array
from prsrecal._core.columns import Table
from prsrecal._core.exceptions import InputError, warn
from prsrecal._core.messages import Message, Setting, format_row_count

_MIN_SAMPLE_SIZE = 30
"""The fewest rows from which a column's scale is estimated or a batch's shift is tested."""
_MAX_SAMPLE_SIZE = 5000
"""Longer columns are thinned to at most this many values for the distributional checks."""
MAX_OUT_OF_RANGE_FRACTION = 0.01
"""A smaller fraction of out-of-range values indicates data errors rather than another unit."""
_LENIENT_OUT_OF_RANGE_FRACTION = 0.5
"""The fraction of out-of-range values that is rejected if `strict` is False."""
_MARGIN_IN_SDS = 10.0
"""The distance from the mean to each bound of a column with normal tails."""
_LARGE_SAMPLE_SIZE = 1000
"""Above this size, values 1 SD from zero establish a column's sign; otherwise 2 SDs are needed."""
_ZERO_MARGIN_DIVISOR = 8
"""A column of one sign excludes magnitudes below its smallest divided by this (rounded down)."""
_COLLAPSED_PREDICTOR_WIDTH = 0.4
_COLLAPSED_COMPONENT_WIDTH = 1.5
"""Values within this multiple of `InputScale.densest` from zero are tested for a smaller scale."""
_COLLAPSE_P_VALUE = 1e-6
"""The significance level of that test."""
_MAX_SHIFTED_SCORE_FRACTION = 0.5
_MAX_SHIFTED_COMPONENT_FRACTION = 0.2
"""The largest accepted fractions of a batch outside `InputScale.usual`."""
_MIN_FACTOR_TEST_SIZE = 20
_MIN_SD_TEST_SIZE = 100
"""The fewest values that are tested for factor codes, and for too small an SD."""
_MIN_TAIL_IN_SDS = 2.1
"""Both tails of a bell-shaped sample exceed this. Those of a uniform grid end at 1.73 SDs."""
_MIN_STANDARD_NORMAL_SD = 0.4
"""A bell-shaped sample with a smaller SD is not accepted as standard normal."""
_PROJECTION_REMEDY = (
    "Project these people onto the principal components that the model was made with."
)
_STANDARDISATION_REMEDY = Message(
    t"The model takes it to be standard normal. Make the model again with "
    t"{Setting('population', text='a `reference`')}: a sample of the population.",
)
_OVERRIDE_REMEDY = Message(t"If they are right, pass {Setting('check_inputs', False)}.")


@dataclass(frozen=True)
class InputScale:
    """The scale of one numeric `column` in the population that a model was built for."""

    column: str
    lower: float
    upper: float
    """`lower` and `upper` bound the accepted values, far outside the observed range."""
    densest: float = 0.0
    """The width of the shortest interval that contained a tenth of the values; 0 if unknown."""
    role: Literal["predictor", "component", "standard normal"] = "predictor"
    """Selects the checks: ordinary predictor, principal component or standardised score."""
    usual: tuple[float, float] | None = None
    """The range that must contain most of a batch, for components and standardised scores."""

    @classmethod
    def from_values(cls, column: str, values: Array, component: bool = False) -> InputScale | None:
        """Estimate the plausible range and spread of `column` from its training `values`.

        They serve to detect wrong units at prediction. Return None if `values` are few or constant.
        `component` marks a principal component, which also gets a `usual` range: the observed
        range, extended to whole SDs.
        """
        minimum, maximum = float(values.min()), float(values.max())
        if len(values) < _MIN_SAMPLE_SIZE or minimum == maximum:
            return None
        sample = np.sort(values[:: len(values) // _MAX_SAMPLE_SIZE + 1])
        if (minimum, maximum) == (0, 1) and ((sample == 0) | (sample == 1)).all():
            return cls(column, 0.0, 1.0)
        mean, sd = float(sample.mean()), float(sample.std()) or (maximum - minimum) / 10
        lower_tail, upper_tail = (mean - minimum) / sd, (maximum - mean) / sd
        lower = mean - sd * _compute_margin(lower_tail, len(values))
        upper = mean + sd * _compute_margin(upper_tail, len(values))
        zero_margin = sd * (1 if len(values) > _LARGE_SAMPLE_SIZE else 2)
        if minimum > zero_margin:  # values near 0 then indicate another unit, or a mean for a sum
            lower = max(lower, 2.0 ** np.floor(np.log2(minimum / _ZERO_MARGIN_DIVISOR)))
        elif maximum < -zero_margin:
            upper = min(upper, -(2.0 ** np.floor(np.log2(-maximum / _ZERO_MARGIN_DIVISOR))))
        decile_size = len(sample) // 10
        scale = cls(
            column,
            *_round_bounds(lower, upper, sd),
            densest=float(f"{(sample[decile_size:] - sample[:-decile_size]).min():.1g}"),
        )
        if not component:
            return scale
        usual = _round_bounds(
            mean - sd * np.ceil(lower_tail + 0.5), mean + sd * np.ceil(upper_tail + 0.5), sd
        )
        return replace(scale, role="component", usual=usual)

    def merge_with(self, other: InputScale) -> InputScale:
        """Return a scale that accepts the values of both this population and that of `other`."""
        usual = None
        if self.usual and other.usual:
            usual = min(self.usual[0], other.usual[0]), max(self.usual[1], other.usual[1])
        lower, upper = min(self.lower, other.lower), max(self.upper, other.upper)
        return InputScale(
            self.column, lower, upper, min(self.densest, other.densest), self.role, usual
        )

    @classmethod
    def from_standard_normal(cls, column: str) -> InputScale:
        """Build the plausible range and spread of a `column` assumed to be standard normal."""
        return cls(
            column,
            lower=-_MARGIN_IN_SDS,
            upper=_MARGIN_IN_SDS,
            densest=0.25,  # the width of the central tenth of a standard normal distribution
            role="standard normal",
            usual=(-4.0, 4.0),
        )


def merge_input_scales(inputs: Iterable[InputScale]) -> tuple[InputScale, ...]:
    """Merge `inputs` into one scale per column that accepts the values of all of them."""
    scales_by_column: dict[str, InputScale] = {}
    for scale in inputs:
        scales_by_column[scale.column] = scale.merge_with(scales_by_column.get(scale.column, scale))
    return tuple(scales_by_column.values())


def _compute_margin(tail_length: float, sample_size: int) -> float:
    """Compute how many SDs from the training mean a predictor's accepted range extends.

    `tail_length` is the distance to the most extreme of `sample_size` values on that side, in SDs.
    If it exceeds the normal expectation ``sqrt(2 ln n)`` by 0.5 or more, the result is 5 to 10
    times that length, and otherwise `_MARGIN_IN_SDS`.
    """
    if tail_length < np.sqrt(2 * np.log(sample_size)) + 0.5:
        return _MARGIN_IN_SDS
    return _MARGIN_IN_SDS * 2 ** np.ceil(np.log2(tail_length / 2))


def _round_bounds(lower: float, upper: float, sd: float) -> tuple[float, float]:
    """Round `lower` and `upper` to three significant digits, or to about `sd` / 100 if finer."""
    rounded = []
    for bound in (lower, upper):
        digits = max(3, int(np.log10(abs(bound) / sd + 1)) + 3)
        rounded.append(float(f"{bound:.{digits}g}"))
    return rounded[0], rounded[1]


def validate_input_scales(table: Table, inputs: Iterable[InputScale], strict: bool = True) -> Table:
    """Raise `InputError` if a column of `table` is on another scale than its entry in `inputs`.

    Return `table` with isolated out-of-range values set to NaN. If `strict` is False, those values
    are retained, a range violation must affect half the rows, and a shifted batch only warns.
    """
    scales = [scale for scale in dict.fromkeys(inputs) if scale.column in table.columns]
    for scale in scales:
        values = table.get_floats(scale.column)
        if scale.role == "standard normal" and _is_symmetric_grid(values):
            continue
        if len(values) and not scale.lower <= values.min() <= values.max() <= scale.upper:
            table = _mask_out_of_range(table, scale, strict)
        sample = _sample_column(table, scale)
        if scale.role != "component":
            _reject_collapsed_values([scale], [sample], max_width=_COLLAPSED_PREDICTOR_WIDTH)
        if scale.role == "standard normal":
            _reject_unstandardised_values(scale, sample)
            _reject_shifted_values(
                [scale], table, max_fraction=_MAX_SHIFTED_SCORE_FRACTION, warn_only=not strict
            )
    components = [scale for scale in scales if scale.role == "component"]
    _reject_collapsed_values(
        components,
        [_sample_column(table, scale) for scale in components],
        max_width=_COLLAPSED_COMPONENT_WIDTH,
    )
    _reject_shifted_values(
        components, table, max_fraction=_MAX_SHIFTED_COMPONENT_FRACTION, warn_only=not strict
    )
    return table


def _is_symmetric_grid(values: Array) -> bool:
    """Return whether `values` are symmetric about 0, as a plotting grid is but a sample is not."""
    if not 1 < len(values) < _MAX_SAMPLE_SIZE:
        return False
    sorted_values = np.sort(values)
    return np.allclose(sorted_values, -sorted_values[::-1], atol=0)


def _sample_column(table: Table, scale: InputScale) -> Array:
    """Return an evenly spaced subsample of `scale.column` in `table`, without missing values."""
    values = table.get_floats(scale.column)[:: table.n // _MAX_SAMPLE_SIZE + 1]
    return values[~np.isnan(values)]


def _mask_out_of_range(table: Table, scale: InputScale, strict: bool) -> Table:
    """Return `table` with values outside the bounds of `scale` set to NaN, and warn about them.

    Raise `InputError` if they are 1% or more of the column's non-missing values. If `strict` is
    False, raise from 50%, and otherwise return `table` unchanged.
    """
    values = table.get_floats(scale.column)
    is_out_of_range = (values < scale.lower) | (values > scale.upper)
    if not (row_count := int(np.count_nonzero(is_out_of_range))):
        return table
    suffix = " and the like" if row_count > 1 else ""
    message = Message(
        t"{scale.column!r} holds {values[is_out_of_range.argmax()]:.6g}{suffix} in "
        t"{format_row_count(row_count)}, outside the range {scale.lower:g} to {scale.upper:g} "
        t"that the model was made for. Check its units, and whether a score is a sum or an "
        t"average; declare codes in {Setting('missing', text="read_table's `missing`")}.",
    )
    max_fraction = MAX_OUT_OF_RANGE_FRACTION if strict else _LENIENT_OUT_OF_RANGE_FRACTION
    if row_count >= max_fraction * np.count_nonzero(~np.isnan(values)):
        raise InputError(t"{message} {_OVERRIDE_REMEDY}") if strict else InputError(message)
    if not strict:
        return table
    warn(t"{message} Those rows get no risk.")
    return table.with_column(scale.column, np.where(is_out_of_range, np.nan, values))


def _reject_collapsed_values(
    inputs: Sequence[InputScale], columns: Sequence[Array], max_width: float
) -> None:
    """Raise `InputError` if `columns` are implausibly close to 0, which suggests a wrong unit.

    `inputs` has each column's training scale, where `densest` is the width of the shortest interval
    that held a tenth of the values. So k distinct values lie within r such widths of 0 with
    probability at most about ``(0.2 * r) ** k``. The test applies if r is below `max_width`.
    """
    scaled = [
        column / scale.densest
        for scale, column in zip(inputs, columns, strict=True)
        if scale.densest
    ]
    values = np.abs(np.concatenate([np.zeros(0), *scaled]))
    if not len(values) or not 0 < (max_magnitude := values.max()) < max_width:
        return
    if (0.2 * max_magnitude) ** len(np.unique(values[values > 0])) < _COLLAPSE_P_VALUE:
        names = ", ".join(repr(scale.column) for scale in inputs)
        remedy = (
            _PROJECTION_REMEDY
            if inputs[0].role == "component"
            else "Check their units, or take the sum."
        )
        raise InputError(
            t"The values of {names} all lie far closer to 0 than those the model was made for. "
            t"{remedy} {_OVERRIDE_REMEDY}",
        )


def _reject_shifted_values(
    inputs: Sequence[InputScale], table: Table, max_fraction: float, warn_only: bool
) -> None:
    """Raise `InputError` if over `max_fraction` of `table` is outside a `usual` range of `inputs`.

    With `warn_only`, warn instead. A `usual` range is where a principal component or standardised
    score lies in the model's population. Tables with fewer than `_MIN_SAMPLE_SIZE` rows are not
    checked.
    """
    if table.n < _MIN_SAMPLE_SIZE:
        return
    masks = {}
    for scale in inputs:
        if scale.usual:
            values = table.get_floats(scale.column)[:: table.n // _MAX_SAMPLE_SIZE + 1]
            masks[scale] = (values < scale.usual[0]) | (values > scale.usual[1])
    if not masks or np.any(list(masks.values()), axis=0).mean() <= max_fraction:
        return
    most_shifted = max(masks, key=lambda scale: masks[scale].sum())
    low, high = most_shifted.usual or (np.nan, np.nan)
    remedy = _PROJECTION_REMEDY if most_shifted.role == "component" else _STANDARDISATION_REMEDY
    message = Message(
        t"{masks[most_shifted].mean():.0%} of {most_shifted.column!r} lie outside {low:g} to "
        t"{high:g}, the range in the model's population. {remedy}",
    )
    if not warn_only:
        raise InputError(t"{message} {_OVERRIDE_REMEDY}")
    warn(message)


def _reject_unstandardised_values(scale: InputScale, values: Array) -> None:
    """Raise `InputError` if `values` of `scale.column` are clearly not standard normal.

    That is so for factor codes 0, 1 and 2 with unequal counts, and for a bell-shaped sample with a
    small SD. A regular grid of values is accepted.
    """
    if len(values) < _MIN_FACTOR_TEST_SIZE:
        return
    if np.isin(values, (0, 1, 2)).all():
        counts = np.unique(values, return_counts=True)[1]
        is_unstandardised, evidence = bool(np.ptp(counts)), "holds only the codes of a factor"
    else:
        mean, sd = values.mean(), values.std()
        shorter_tail = min(values.max() - mean, mean - values.min())
        is_bell_shaped = (
            len(values) >= _MIN_SD_TEST_SIZE and shorter_tail > _MIN_TAIL_IN_SDS * sd > 0
        )
        is_unstandardised = bool(is_bell_shaped and sd < _MIN_STANDARD_NORMAL_SD)
        evidence = f"has an SD of {sd:.2g}"
    if is_unstandardised:
        raise InputError(
            t"{scale.column!r} {evidence}. {_STANDARDISATION_REMEDY} {_OVERRIDE_REMEDY}"
        )
