"""Compare each person's risk with a population's, and find the age at a risk threshold."""

from copy import replace
from typing import Any

import numpy as np
import pandas as pd

from prsrecal._core.arguments import validate_float
from prsrecal._core.arrays import Array
from prsrecal._core.categorical import partition_by_code
from prsrecal._core.columns import Table, TableLike
from prsrecal._core.exceptions import require, suppress_warnings
from prsrecal._core.messages import Setting
from prsrecal._numerics.links import expit
from prsrecal.models import prediction
from prsrecal.models.baselines import evaluate_baseline, iter_curves
from prsrecal.models.imputed_copies import Imputed, read_reference_sample
from prsrecal.models.input_validation import validate_prediction_table
from prsrecal.models.term_classes import Linear

_AGE_STEP_COUNT = 160
"""The steps in the search for the age at a threshold. Risk is interpolated linearly in each."""
_MAX_DISTINCT_STARTS = 200
"""The limit on distinct start times, each of which costs a prediction for the reference sample."""
_UNBOUNDED_SEARCH_LENGTH = 100
"""How far past the latest start that search extends if the baseline has no end."""


def explain_risks(
    model: Any,
    data: TableLike,
    threshold: float | None,
    reference: TableLike | None,
    window: dict[str, Any],
) -> pd.DataFrame:
    """Build the table that `explain` returns for `model` and the people in `data`.

    `window` holds the `horizon`, `start` and `until` arguments of `predict`, and is empty for a
    binary model. The comparison is with the sample `reference`, or else with the model's stored
    distribution. `threshold` adds the threshold columns.
    """
    require(not isinstance(data, Imputed), "`data` must be one table, not imputed copies.")
    require(
        all(np.ndim(time) == 0 for time in window.values()),
        "`explain` takes one window: `horizon`, `start` and `until` must not be sequences.",
    )
    risk, start = model.predict(data, **window), window.get("start")
    start_columns = [start] if isinstance(start, str) else []
    table = Table(data, [*model.columns, *start_columns])
    with suppress_warnings():
        table = validate_prediction_table(model, table, check_inputs=True)
    start_times = (
        table.get_floats(start) if isinstance(start, str) else np.full(table.n, start or 0.0)
    )
    start_times = np.where(risk.isna(), np.nan, start_times)
    if reference is None:
        percentile, mean_risk = _compare_with_stored_distribution(model, table, start_times, window)
    else:
        percentile, mean_risk = _compare_with_reference(
            model, risk.to_numpy(), start_times, window, reference
        )
    explanation = risk.to_frame().assign(percentile=percentile, relative_risk=risk / mean_risk)
    explanation = explanation.mask(risk.isna(), axis=0)
    if threshold is not None:
        threshold = validate_float("threshold", threshold, 0, 1)
        explanation["above_threshold"] = (risk >= threshold).astype("boolean").mask(risk.isna())
        if start is not None:
            explanation["age_at_threshold"] = _find_age_at_threshold(
                model, table, start_times, window, threshold
            )
    return explanation


def _get_window_length(model: Any, window: dict[str, Any]) -> float | None:
    """Return the horizon of `window` or of `model`, or None if `window` ends at a fixed age.

    `window` holds the `horizon`, `start` and `until` arguments of `predict`.
    """
    return None if window["until"] else window["horizon"] or model.horizon


def _compare_with_stored_distribution(
    model: Any, table: Table, start_times: Array, window: dict[str, Any]
) -> tuple[Array, Array | float]:
    """Return each row's percentile of the linear predictor, and the population's mean risk.

    The population is the distribution of the linear predictor stored in `model.typical`. Its mean
    risk is computed for the stratum of each row of `table`, from that row's entry in `start_times`.
    `window` holds the time arguments of `predict`, and is empty for a binary model.
    """
    distribution = model.typical
    require(
        distribution and distribution.values,
        t"This model does not hold its population's distribution. Give "
        t"{Setting('population_sample', text='`reference`')}: a sample of it.",
    )
    percentile = distribution.compute_percentiles(model.lp.values(table))
    if not window:
        return percentile, float(expit(np.array(distribution.values)) @ distribution.shares)
    length = _get_window_length(model, window)
    if not isinstance(window.get("start"), str):  # every row has the same window
        start_times = np.array([window.get("start") or 0.0])
    end_times = start_times + length if length else np.full(len(start_times), window["until"])
    # Registry rates apply to event-free people, so weight by survival to the start time.
    start_hazard = np.zeros(1)
    if model.is_table_of_rates and not model.origin.fitted:
        start_hazard = evaluate_baseline(
            model.baseline, table, np.broadcast_to(start_times, table.n)
        )
    risk_sum = weight_sum = np.zeros(1)
    for value, probability in zip(distribution.values, distribution.shares, strict=True):
        event_free_weight = probability * np.exp(-np.exp(value) * start_hazard)
        risk = prediction.compute_window_risk(
            replace(model, lp=Linear(value)), table, start_times, end_times
        )
        risk_sum, weight_sum = risk_sum + event_free_weight * risk, weight_sum + event_free_weight
    return percentile, risk_sum / weight_sum


def _compare_with_reference(
    model: Any, risk: Array, start_times: Array, window: dict[str, Any], reference: TableLike
) -> tuple[Array, Array]:
    """Return the percentile of each `risk` in the sample `reference`, and that sample's mean risk.

    `model` predicts for the sample over `window` once for each distinct value of `start_times`.
    `window` holds the time arguments of `predict`. Both results have one value per entry of `risk`.
    """
    reference_table = read_reference_sample(reference, model.columns)
    percentile, mean_risk = np.full((2, len(risk)), np.nan)
    codes, starts = pd.factorize(start_times)
    if len(starts) > _MAX_DISTINCT_STARTS:
        codes, starts = pd.factorize(np.round(start_times))
    require(
        len(starts) <= _MAX_DISTINCT_STARTS,
        f"`start` has {len(starts)} distinct values after rounding; the limit is "
        f"{_MAX_DISTINCT_STARTS}.",
    )
    for code, row_indices in partition_by_code(codes):
        start_window = (
            window | {"start": starts[code]} if window.get("start") is not None else window
        )
        reference_risks = np.sort(
            model.predict(reference_table, **start_window).dropna().to_numpy()
        )
        require(len(reference_risks), "No row of the reference sample has a predicted risk.")
        lower_ranks = reference_risks.searchsorted(risk[row_indices], "left")
        upper_ranks = reference_risks.searchsorted(risk[row_indices], "right")
        mid_ranks = (lower_ranks + upper_ranks) / 2
        percentile[row_indices] = 100 * mid_ranks / len(reference_risks)
        mean_risk[row_indices] = reference_risks.mean()
    return percentile, mean_risk


def _find_age_at_threshold(
    model: Any, table: Table, start_times: Array, window: dict[str, Any], threshold: float
) -> Array:
    """Find the first age at which each row of `table` reaches the risk `threshold`, or NaN.

    If `window` has a horizon, the risk is over that horizon from each age; otherwise it accumulates
    from `start_times`. The search covers a grid of ages up to the end of the baseline of `model`.
    """
    length = _get_window_length(model, window)
    ends = [curve.span[1] for cause in model.causes for _, curve in iter_curves(cause.baseline)]
    end = min([*ends, model.follow_up or np.inf]) - (length or 0)
    end = end if np.isfinite(end) else np.nanmax(start_times, initial=0) + _UNBOUNDED_SEARCH_LENGTH
    threshold_ages = np.full(table.n, np.nan)
    age, previous_risk = start_times, None

    for fraction in np.linspace(0, 1, _AGE_STEP_COUNT + 1):
        previous_age, age = age, start_times + fraction * (end - start_times)
        window_start, window_end = (age, age + length) if length else (start_times, age)
        risk = prediction.compute_window_risk(
            model, table, window_start, window_end, extrapolate=True
        )
        crossed = np.isnan(threshold_ages) & (risk >= threshold)
        step_fraction: Array | float = 1.0
        if previous_risk is not None:
            step_fraction = (threshold - previous_risk[crossed]) / (risk - previous_risk)[crossed]
        step = (age - previous_age)[crossed]
        threshold_ages[crossed] = previous_age[crossed] + step_fraction * step
        previous_risk = risk
    return threshold_ages
