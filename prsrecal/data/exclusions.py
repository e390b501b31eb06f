"""Count excluded rows by reason, and test whether excluding them biases the risks."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from prsrecal._core.arrays import Array, divide_or_zero
from prsrecal._core.columns import Table
from prsrecal._core.exceptions import InputError
from prsrecal._core.messages import Message, Setting
from prsrecal.data.sample import Sample

_MAX_BIAS_FACTOR = 1.1
"""Exclusions that change the mean risk by this factor or more, in either direction, are an error.
"""
_BIAS_Z_THRESHOLD = 4.0
"""The z statistic that the bias must also exceed, so that chance rarely causes that error."""
_RISK_BAND_COUNT = 10
"""The number of quantile bands of predicted risk by which the bias test is stratified."""
_MAX_PREDICTOR_LEVELS = 100
"""A text column with more levels is omitted from the prediction that defines those bands."""
_MIN_EXPOSURE = 1e-9
"""The follow-up added to every row, so that each has a positive exposure."""


class ExclusionReason(NamedTuple):
    """A reason to exclude rows: its description, its mask (None for no rows) and its category.

    The category names the missing input, or is "equation" for rows outside a model's eligibility
    limits, or "ineligible" for rows outside the study population, such as prevalent cases.
    """

    text: str
    mask: Array | None
    category: Literal["outcome", "time", "weight", "predictor", "equation", "ineligible"]


class Exclusion(NamedTuple):
    """The counts for one reason. `left_out` omits the rows that an earlier reason excluded."""

    reason: str
    left_out: int
    events: int | None
    """The events among the `left_out` rows, or None if their outcomes are missing or ineligible."""
    in_all: int
    """The number of rows to which the reason applies, including those excluded earlier."""


class WithExclusions:
    """A mixin that gives a result or an assessment its public tables of excluded rows."""

    _exclusions: tuple[Exclusion, ...]

    @property
    def excluded(self) -> dict[str, int]:
        """The number of excluded rows by reason, each counted under the first that applies."""
        return {
            exclusion.reason: exclusion.left_out
            for exclusion in self._exclusions
            if exclusion.left_out
        }

    @property
    def exclusions(self) -> pd.DataFrame:
        """A table of the excluded rows by reason.

        ``left_out`` counts the rows first excluded for that reason, ``events`` the events among
        them, and ``in_all`` every row to which the reason applies.
        """
        table = pd.DataFrame(list(self._exclusions), columns=list(Exclusion._fields))
        return table.set_index("reason").astype("Int64")


def count_exclusions(
    reasons: Sequence[ExclusionReason], event: Array
) -> tuple[tuple[Exclusion, ...], Array]:
    """Apply `reasons` in order, and return their counts and the indices of the remaining rows.

    `event` is the event mask of all the rows. Each reason that applies to any row gets an
    `Exclusion`: the rows that it is the first to exclude, their events, and all the rows to which
    it applies.
    """
    exclusions, is_excluded = [], np.zeros(len(event), dtype=bool)
    for text, mask, category in reasons:
        if mask is not None and (total_count := int(np.count_nonzero(mask))):
            newly_excluded = mask & ~is_excluded
            has_outcome = category not in ("outcome", "ineligible")
            event_count = int(np.count_nonzero(event & newly_excluded)) if has_outcome else None
            exclusions.append(
                Exclusion(text, int(np.count_nonzero(newly_excluded)), event_count, total_count)
            )
            is_excluded |= mask
    return tuple(exclusions), np.flatnonzero(~is_excluded)


def reject_biased_exclusions(
    reasons: Sequence[ExclusionReason], sample: Sample, table: Table, weighted: bool
) -> None:
    """Raise an `InputError` if the exclusions depend on the outcome enough to bias the risks.

    `sample` and `table` hold every row, before `reasons` are applied. The test concerns missing
    times and predictors. If the crude comparison shows a bias, it is repeated within deciles of the
    risk predicted from the fully observed predictors. A `weighted` sample is assumed to be
    corrected for missing predictors.
    """

    def combine_masks(*categories: str) -> Array:
        """Return the mask of the rows that a reason in any of `categories` excludes."""
        combined = np.zeros(sample.n, dtype=bool)
        for reason in reasons:
            if reason.mask is not None and reason.category in categories:
                combined |= reason.mask
        return combined

    tested_categories = ("time",) if weighted else ("time", "predictor")
    eligible = np.flatnonzero(~combine_masks("outcome", "ineligible", "equation", "weight"))
    dropped, event = combine_masks(*tested_categories)[eligible], sample.event[eligible]
    if not dropped.any() or dropped.all():
        return
    has_times = sample.time is not None and not combine_masks("time")[eligible].any()
    exposure = sample.follow_up[eligible] + _MIN_EXPOSURE if has_times else np.ones(len(eligible))
    factor, z = _estimate_bias(event, exposure, dropped, np.zeros(len(eligible), dtype=np.intp))
    if _is_biased(factor, z):
        predictor_names = [
            reason.text.removeprefix("missing ")
            for reason in reasons
            if reason.category == "predictor"
        ]
        bands = _assign_risk_bands(table.take(eligible), predictor_names, event)
        factor, z = _estimate_bias(event, exposure, dropped, bands)
    if not _is_biased(factor, z):
        return
    main_reason = max(
        (
            reason
            for reason in reasons
            if reason.category in tested_categories and reason.mask is not None
        ),
        key=lambda reason: np.count_nonzero(np.asarray(reason.mask)[eligible]),
    )
    remedy = Message(t"Fill them in with {_IMPUTE_SETTING}, or give sampling {Setting('weights')}.")
    if main_reason.category == "time":
        remedy = Message(
            t"Everyone needs a time at which their follow-up ends: {_END_DATE_SETTING}."
        )
    raise InputError(
        t"{np.count_nonzero(dropped):,} rows would be left out, most with {main_reason.text}. Of "
        t"them {event[dropped].mean():.1%} had the event, against "
        t"{event[~dropped].mean():.1%} of the rest, so risks would be off by a factor of about "
        t"{factor:.2g}. {remedy} If missingness is independent of the outcome, given the "
        t"predictors, pass {Setting('complete_cases', True)}.",
    )


_IMPUTE_SETTING = Setting("impute", text="`impute`")
_END_DATE_SETTING = Setting("dates", text="fill it in, or give TimeToEvent.from_dates an `end`")


def _is_biased(factor: float, z: float) -> bool:
    """Return whether excluding rows biases the mean risk both materially and significantly.

    `factor`, the ratio of observed to expected events in the retained rows, must be at least 1.1 or
    at most 1 / 1.1, and its test statistic `z` must exceed 4 in magnitude.
    """
    return not 1 / _MAX_BIAS_FACTOR < factor < _MAX_BIAS_FACTOR and abs(z) > _BIAS_Z_THRESHOLD


def _estimate_bias(
    event: Array, exposure: Array, dropped: Array, bands: Array
) -> tuple[float, float]:
    """Return the ratio O / E of observed to expected events in the retained rows, and its z-score.

    E assumes that retained and `dropped` rows have the same event rate within each stratum of
    `bands`. `exposure` is each row's follow-up time, or 1. All arrays have shape (n,). For a
    stratum with d events, a risk r and a fraction f of its exposure retained, E sums ``d * f`` and
    its variance sums ``d * f * (1 - f) * (1 - r)``, as in a Mantel-Haenszel test.
    """
    events, total_exposure, retained_exposure = (
        np.bincount(bands, values) for values in (event, exposure, exposure * ~dropped)
    )
    retained_fraction, risk = (
        divide_or_zero(retained_exposure, total_exposure),
        divide_or_zero(events, np.bincount(bands)),
    )
    observed, expected = np.count_nonzero(event & ~dropped), float(events @ retained_fraction)
    variance = float(events @ (retained_fraction * (1 - retained_fraction) * (1 - risk)))
    if not variance > 0:
        return 1.0, 0.0
    return observed / expected, (observed - expected) / variance**0.5


def _assign_risk_bands(table: Table, names: Sequence[str], event: Array) -> Array:
    """Return each row's decile of the least-squares prediction of `event`.

    The predictors are the columns `names` of `table` that have no missing value.
    """
    columns: list[Array] = [np.ones(table.n)]
    for name in names:
        if table.find_missing(name) is not None:
            continue
        if not table.is_text(name):
            columns.append(table.get_floats(name) - table.get_floats(name).mean())
        elif len((labels := table.get_labels(name)).levels) <= _MAX_PREDICTOR_LEVELS:
            columns += [labels.codes == code for code in range(1, len(labels.levels))]
    x = np.array(columns, dtype=float)
    x /= np.maximum(np.abs(x).max(axis=1, keepdims=True), 1e-300)  # avoids 0 / 0
    fitted = np.linalg.lstsq(x @ x.T, x @ event)[0] @ x
    return np.searchsorted(
        np.quantile(fitted, np.arange(1, _RISK_BAND_COUNT) / _RISK_BAND_COUNT), fitted
    )
