"""Predict from a survival model, within the time range on which it is defined."""

from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np
import pandas as pd

from prsrecal._core.arguments import convert_to_list, validate_float
from prsrecal._core.arrays import Array, iterate_row_chunks
from prsrecal._core.columns import Table, reject_invalid_rows
from prsrecal._core.exceptions import InputError, require, warn
from prsrecal._core.messages import Setting, format_row_count
from prsrecal._numerics.links import cloglog, invert_cloglog
from prsrecal.models.baseline_curves import CoxCurve, Curve, HorizonBaseline, PowerBaseline
from prsrecal.models.baselines import Baseline, Rows, iter_curves, iter_stratum_rows
from prsrecal.models.eligibility import find_limited_terms
from prsrecal.models.incidence import CHUNK_ROW_COUNT, TIME_TOLERANCE, TINY
from prsrecal.models.record import Uncertainty, compute_interval_multiplier
from prsrecal.models.term_classes import Term
from prsrecal.models.window import CauseHazard, PredictionWindow

_NEAR_CERTAIN_RISK = 1 - 1e-12
"""Larger risks are too close to 1 for their cloglog to rank people."""
_MAX_RISK = 1 - 1e-16
"""The largest float below 1, at which the cloglog is still finite."""
_MAX_FOLLOW_UP_RATIO = 200
"""Follow-up of over this many horizons suggests mixed units, such as days and years."""


class HazardModel(Protocol):
    """The attributes of a `SurvivalModel` that prediction reads."""

    @property
    def lp(self) -> Term:
        """The linear predictor, on the log-hazard scale."""

    @property
    def baseline(self) -> Baseline | None:
        """The cumulative baseline hazard, or None if the model only ranks people."""

    @property
    def causes(self) -> tuple[HazardModel, ...]:
        """This model, followed by the model of the competing event if there is one."""

    @property
    def horizon(self) -> float | None:
        """The default length of the prediction window."""

    @property
    def first_entry(self) -> float:
        """The earliest entry time in the training data."""

    @property
    def follow_up(self) -> float | None:
        """The last exit time in the training data, if it limits prediction."""

    @property
    def uncertainty(self) -> tuple[Uncertainty, ...]:
        """The covariance matrices of the estimated parameters, one per independent set."""


def predict_survival_risks(
    model: HazardModel,
    table: Table,
    horizon: Any,
    start: float | str | None,
    until: Any,
    interval: bool | float,
) -> pd.Series | pd.DataFrame:
    """Predict the risks of the validated `table` from `model`, for each requested window.

    `horizon`, `start`, `until`, `interval` and the result are as in `SurvivalModel.predict`.
    """
    require(
        model.baseline,
        t"This model has no baseline, so no risks. Fit one with {Setting('family', 'cox')}.",
    )
    parameter_name = "horizon" if until is None else "until"
    times: Any = horizon if until is None else until
    if times is None:
        times = model.horizon
    require(times is not None, t"Give {Setting('horizon')}: the length of the prediction window.")
    start_times = _resolve_start_times(model, table, start)

    columns: dict[Any, Array] = {}
    for time in convert_to_list(times):
        time_value = validate_float(parameter_name, time, above=0)
        require(
            start is not None or until is not None or not model.first_entry,
            t"This model was fitted with delayed entry, from {model.first_entry:g} on. Give "
            t"{Setting('start')}, such as a column of ages.",
        )
        end_times = start_times + time_value if until is None else np.array([time_value])
        starts_after_end = start_times > end_times
        if starts_after_end.any():
            require(
                isinstance(start, str),
                t"{Setting('start', start)} is past {Setting('until', time)}.",
            )
            warn(t"Those whose {start!r} is past {Setting('until', time)} have no risk to give.")
        valid_starts = np.where(starts_after_end, np.nan, start_times)
        columns[time, "risk"] = estimate = compute_window_risk(
            model, table, valid_starts, end_times
        )
        if until is None and time_value < _get_follow_up_length(model) / _MAX_FOLLOW_UP_RATIO:
            warn(f"The horizon, {time:g}, is far below the model's follow-up. Check its units.")
        elif (estimate == 0).any() and not (estimate > 0).any():
            warn(
                f"Every risk is 0: the model has no hazard by {parameter_name} {time:g}. Check its "
                "units."
            )
        if interval:
            critical_value = compute_interval_multiplier(interval, model.uncertainty)
            variance = _compute_risk_variance(model, table, valid_starts, end_times)
            bounds = _compute_risk_bounds(estimate, variance, critical_value)
            columns[time, "lower"], columns[time, "upper"] = bounds
    require(columns, f"`{parameter_name}` is empty. Give one or more times.")
    if np.ndim(times) == 0 and not interval:
        return pd.Series(columns.popitem()[1], index=table.index, name="risk")
    frame = pd.DataFrame(columns, index=table.index).rename_axis(columns=[parameter_name, None])
    if np.ndim(times) == 0:
        return frame.droplevel(0, axis=1)
    return frame if interval else frame.droplevel(1, axis=1)


def _resolve_start_times(model: HazardModel, table: Table, start: float | str | None) -> Array:
    """Return the start of the prediction window: one time (0 if None), or the column `start`.

    In a column, rows of `table` that are ineligible for `model` are NaN, so their windows are not
    validated.
    """
    if isinstance(start, str):
        start_times = table.get_floats(start)
    elif start is None:
        start_times = np.zeros(1)
    else:
        start_times = np.array([validate_float("start, if not a column's name,", start)])
    reject_invalid_rows(str(start), start_times, start_times < 0, "The start cannot be negative.")
    if isinstance(start, str):
        for limit in find_limited_terms([model.lp]):
            start_times = np.where(limit.find_out_of_range(table), np.nan, start_times)
    return start_times


def _get_follow_up_length(model: HazardModel) -> float:
    """Return the length of follow-up in the training data of `model`, or 0 if it was not fitted."""
    cox_ends = (
        curve.span[1] for _, curve in iter_curves(model.baseline) if isinstance(curve, CoxCurve)
    )
    return max(cox_ends, default=model.follow_up or 0) - model.first_entry


def compute_window_risk(
    model: HazardModel, table: Table, start: Array, end: Array, extrapolate: bool = False
) -> Array:
    """Compute the risk under `model` over (`start`, `end`] for each row of `table`.

    `start` and `end` have shape (1,) or (n,). `extrapolate` permits windows beyond the training
    follow-up, which varies between resamples of one cohort. The hazard then continues as at the
    nearer end of the baseline.
    """
    risks = np.full(table.n, np.nan)
    for row_indices, window in _iter_windows(model, table, start, end, extrapolate):
        risks[row_indices] = window.compute_risk()
    risks[np.broadcast_to(np.isnan(start), table.n)] = np.nan
    return risks


def compute_cloglog_and_risk(
    model: HazardModel, table: Table, start: Array, end: Array, extrapolate: bool
) -> tuple[Array, Array]:
    """Return ``ln(-ln(1 - risk))`` and the risk under `model` for each row of `table`.

    The former is computed from the hazard, so that it still ranks people whose risks round to 1.
    `start`, `end` and `extrapolate` are as in `compute_window_risk`.
    """
    hazard, risks = np.empty(table.n), np.empty(table.n)
    for row_indices, window in _iter_windows(model, table, start, end, extrapolate):
        hazard[row_indices], risks[row_indices] = window.compute_hazard_and_risk()
    index = np.log(hazard.clip(TINY, np.inf, out=hazard), out=hazard)
    if len(model.causes) > 1:
        is_near_certain = risks > _NEAR_CERTAIN_RISK
        excess_log_hazard = index - index[is_near_certain].min(initial=np.inf)
        index = np.where(
            is_near_certain,
            cloglog(np.array(_NEAR_CERTAIN_RISK)) + excess_log_hazard,
            cloglog(risks.clip(TINY, _NEAR_CERTAIN_RISK)),
        )
    return index, risks


def _compute_risk_variance(model: HazardModel, table: Table, start: Array, end: Array) -> Array:
    """Compute the variance of the risk under `model` over (`start`, `end`] for each row of `table`.

    Rows are chunked in order of `start`, so that each chunk overlaps few baseline intervals.
    """
    variance = np.full(table.n, np.nan)
    order = np.argsort(start) if len(start) > 1 else np.arange(table.n)
    for chunk in iterate_row_chunks(table.n, CHUNK_ROW_COUNT):
        chunk_rows = order[chunk]
        windows = _iter_windows(
            model,
            table.take(chunk_rows),
            _select_times(start, chunk_rows),
            _select_times(end, chunk_rows),
            extrapolate=True,
        )
        for row_indices, window in windows:
            variance[chunk_rows[row_indices]] = window.compute_variance()
    return variance


def _compute_risk_bounds(
    estimate: Array, variance: Array, critical_value: float
) -> tuple[Array, Array]:
    """Compute confidence bounds for the risk `estimate` from its `variance`, on the cloglog scale.

    By the delta method, they are ``cloglog(p) ± critical_value * SE / (-(1 - p) * ln(1 - p))``. A
    risk of 0, before any event, has an upper bound of NaN.
    """
    clipped_risk = np.clip(estimate, TINY, _MAX_RISK)
    margin = critical_value * np.sqrt(variance) / (-(1 - clipped_risk) * np.log1p(-clipped_risk))
    lower, upper = (invert_cloglog(cloglog(clipped_risk) + sign * margin) for sign in (-1, 1))
    return np.minimum(lower, estimate), np.where(estimate == 0, np.nan, np.maximum(upper, estimate))


def _select_times(times: Array, row_indices: Rows) -> Array:
    """Return `times` at `row_indices`, or unchanged if one time applies to all rows."""
    return times if len(times) == 1 else times[row_indices]


def _iter_windows(
    model: HazardModel, table: Table, start: Array, end: Array, extrapolate: bool
) -> Iterator[tuple[Array, PredictionWindow]]:
    """Yield the row indices and a validated window for each baseline stratum in `table`.

    `model`, `start`, `end` and `extrapolate` are as in `compute_window_risk`. A window is the
    object that computes those rows' risks over (`start`, `end`].
    """
    if not table.n:
        return
    groups = _partition_by_curves(model.causes, table, np.arange(table.n))
    for row_indices, subtable, cause_curves in groups:
        start_times, end_times = (
            times if subtable is table else _select_times(times, row_indices)
            for times in (start, end)
        )
        pairs = list(zip(model.causes, cause_curves, strict=True))
        for cause, curve in pairs:
            _validate_window(curve, cause, start_times, end_times, extrapolate)
        hazards = [CauseHazard(cause.lp, curve, cause.uncertainty) for cause, curve in pairs]
        last_times = [curve.span[1] for curve in cause_curves]
        last_times += [cause.follow_up or np.inf for cause in model.causes]
        max_time = max(filter(np.isfinite, last_times), default=np.inf)
        yield row_indices, PredictionWindow(hazards, subtable, start_times, end_times, max_time)


def _partition_by_curves(
    causes: tuple[HazardModel, ...], table: Table, row_indices: Array
) -> Iterator[tuple[Array, Table, list[Curve]]]:
    """Group the rows of `table` by their baseline stratum in every model in `causes`.

    `causes` are the models of the event and any competing event. Yield each group's entries of
    `row_indices` (positions in the original table), its rows, and one cumulative baseline hazard
    per cause.
    """
    if not causes:
        yield row_indices, table, []
        return
    assert causes[0].baseline is not None
    for stratum_rows, _, curve in iter_stratum_rows(causes[0].baseline, table):
        subtable = table if isinstance(stratum_rows, slice) else table.take(stratum_rows)
        groups = _partition_by_curves(causes[1:], subtable, row_indices[stratum_rows])
        for group_rows, group_table, other_curves in groups:
            yield group_rows, group_table, [curve, *other_curves]


def _validate_window(
    curve: Curve, model: HazardModel, start: Array, end: Array, extrapolate: bool
) -> None:
    """Raise `InputError` if `curve` of `model` is undefined anywhere in a window (`start`, `end`].

    `extrapolate` waives the limits that come from the training follow-up.
    """
    start, end = np.broadcast_arrays(start, end)
    begin, limit = curve.span
    if isinstance(curve, HorizonBaseline):
        is_other_horizon = np.all(
            [abs(end / time - 1) > TIME_TOLERANCE for time in curve.times], axis=0
        )
        require(
            not (is_other_horizon | (start > 0)).any(),
            t"This model gives the risk at horizon "
            t"{' or '.join(f'{time:g}' for time in curve.times)} only, from each person's "
            t"entry. For other times, fit a baseline with {Setting('family', 'cox')}.",
        )
        return
    base_curve = curve.base if isinstance(curve, PowerBaseline) else curve
    if extrapolate and isinstance(base_curve, CoxCurve):
        return
    if model.follow_up and not extrapolate:
        begin, limit = max(begin, model.first_entry), min(limit, model.follow_up)
    ends_too_late = end > limit * (1 + TIME_TOLERANCE)
    if ends_too_late.any():
        remedy = "Choose a shorter horizon."
        if not ends_too_late.all():
            latest_start = limit - (end - start)[ends_too_late].min()
            remedy = (
                f"Leave out those who start after {latest_start:g}, or choose a shorter horizon."
            )
        row_text = (
            f" in {format_row_count(np.count_nonzero(ends_too_late))}"
            if len(ends_too_late) > 1
            else ""
        )
        raise InputError(
            f"The horizon reaches time {end[ends_too_late].max():.4g}{row_text}, past {limit:.4g}, "
            f"where the model's baseline or follow-up ends. {remedy}"
        )
    starts_too_early = start < begin - TIME_TOLERANCE
    if starts_too_early.any():
        raise InputError(
            t"The window starts at {start[starts_too_early].min():g}, but the model is known only "
            t"from {begin:g}. Give {Setting('start')}, such as a column of ages, from then on.",
        )
    for gap_start, gap_end in base_curve.gaps if isinstance(base_curve, CoxCurve) else ():
        if row_count := np.count_nonzero((start < gap_end) & (end > gap_start)):
            raise InputError(
                f"The window of {format_row_count(row_count)} overlaps the times from "
                f"{gap_start:g} to {gap_end:g}, when no one in the fitting cohort was at risk. "
                "Choose a window outside them."
            )
