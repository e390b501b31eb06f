"""Build survival equations from published tables of survival by group or incidence by age."""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np

from prsrecal._core.arguments import validate_float
from prsrecal._core.arrays import Array
from prsrecal._core.column_names import get_column_names
from prsrecal._core.columns import Table, TableLike, reject_invalid_rows
from prsrecal._core.exceptions import require, warn
from prsrecal._numerics.binning import compress_by_binning
from prsrecal.models.baseline_curves import PiecewiseBaseline, WeibullBaseline
from prsrecal.models.baselines import Baseline, build_stratified_baseline
from prsrecal.models.coefficients import Frequencies, compute_lp_distribution, linear
from prsrecal.models.imputed_copies import read_reference_sample
from prsrecal.models.incidence import TIME_TOLERANCE
from prsrecal.models.rates import iter_cumulative_rates
from prsrecal.models.record import LinearPredictorDistribution
from prsrecal.models.term_classes import Linear

_MAX_PLAUSIBLE_CUMULATIVE_RATE = 5
"""Above this cumulative rate over 99% of people have the event, which suggests a wrong unit."""
_MAX_HAZARD_STEP = 0.005
"""The target for the largest increase in cumulative rate between two ages of the baseline."""
_MAX_STEPS_PER_BAND = 200
"""The limit on the number of those steps in one age band."""
_MAX_LP_RANGE = 200
"""A wider range of log hazard ratios indicates wrong units."""
_MAX_UNBINNED_SIZE = 4096
"""A distribution with more points is condensed into half this many bins."""
_MAX_ITERATIONS = 200
_RELATIVE_TOLERANCE = 1e-13
_ABSOLUTE_TOLERANCE = 1e-15
"""The stopping rule of Newton's method, close to floating-point precision."""


def build_survival_baseline(survival: Mapping[float, float]) -> PiecewiseBaseline:
    """Build the baseline ``H0 = -ln(S0)`` from `survival`, which maps each time to S0."""
    require(
        isinstance(survival, Mapping) and survival,
        "Give baseline_survival as a dict from time to survival, as in {10: 0.9144}.",
    )
    points = sorted(
        (validate_float("A time", time), validate_float("Survival", probability))
        for time, probability in survival.items()
    )
    times, probabilities = np.array(points).T
    is_valid = ((probabilities > 0) & (probabilities <= 1)).all()
    require(is_valid, "baseline_survival lies between 0 and 1. Divide percentages by 100.")
    require(
        (np.diff(probabilities) <= 0).all(),
        "baseline_survival rises. If it is a risk, take 1 - risk.",
    )
    return PiecewiseBaseline(tuple(times), tuple(0 - np.log(probabilities)))


def get_single_point(baseline: Baseline | None) -> tuple[float, float] | None:
    """Return the time and ln H0 of a piecewise `baseline` with one point, and otherwise None.

    Such a baseline defines the risk at that time only. A table of rates does not count as one.
    """
    if not isinstance(baseline, PiecewiseBaseline) or baseline.is_table_of_rates:
        return None
    if len(baseline.times) > 1:
        return None
    require(baseline.cumulative_hazard[0] > 0, "The baseline gives everyone a risk of 0.")
    return baseline.times[0], float(np.log(baseline.cumulative_hazard[0]))


def fit_survival_table(
    data: TableLike, group: str, time: str, survival: str
) -> tuple[Linear, WeibullBaseline]:
    """Fit ``ln(-ln S) = ln(rate) + shape * ln(t) + lp[group]`` to `data` by least squares.

    `group`, `time` and `survival` name its columns. Return the linear predictor, with the last
    group as the reference, and the Weibull baseline (van Houwelingen 2000).
    """
    table = Table(data, [group, time, survival])
    groups, times, probabilities = (
        table.get_labels(group),
        table.get_floats(time),
        table.get_floats(survival),
    )
    reject_invalid_rows(time, times, ~(times > 0), "Times must be positive.")
    remedy = "Survival must lie strictly between 0 and 1. If these are percentages, divide by 100."
    reject_invalid_rows(
        survival, probabilities, ~((probabilities > 0) & (probabilities < 1)), remedy
    )
    require((groups.codes >= 0).all(), f"Every row of the table needs its {group!r}.")
    group_count = len(groups.levels)
    design = np.column_stack([np.eye(group_count)[groups.codes], np.log(times)])
    solution, _, rank, _ = np.linalg.lstsq(design, np.log(-np.log(probabilities)))
    require(
        rank > group_count > 1, "The table needs two or more groups, and one of them at two times."
    )
    require(solution[-1] > 0, f"{survival!r} rises with time. If it holds risks, take 1 - risk.")
    effects = dict(zip(groups.names, solution[:-1] - solution[-2], strict=True))
    return linear({group: effects}), WeibullBaseline(np.exp(solution[-2]), solution[-1])


def solve_incidence_baseline(
    rates: TableLike,
    lp: Linear,
    reference: TableLike | None,
    by: str | None,
    per: float | None,
    frequencies: Frequencies | None,
) -> tuple[Linear, Baseline, LinearPredictorDistribution]:
    """Solve for the baseline at which a population with predictor `lp` has the incidence `rates`.

    Return the centred `lp`, the baseline, and the distribution of the centred `lp`. `reference`,
    `by`, `per` and `frequencies` are as in `SurvivalModel.from_incidence`.
    """
    values, probabilities = compute_lp_distribution(lp, reference, frequencies)
    centre = float(probabilities @ values) if reference is not None else lp.intercept
    curves_by_stratum = {}
    typical = LinearPredictorDistribution.from_values(
        values - centre, probabilities, is_sample=reference is not None
    )
    for where, ages, cumulative_rate in iter_cumulative_rates(rates, by, per):
        if cumulative_rate[-1] > _MAX_PLAUSIBLE_CUMULATIVE_RATE and len(lp.terms):
            warn("By these rates over 99% of people have the event. Check their unit.")
        if where and reference is not None:
            sampled_columns = (column for column in lp.columns if column not in (frequencies or ()))
            table = read_reference_sample(reference, [*sampled_columns, where[0][0]])
            row_indices = np.flatnonzero(table.match_rows(where))
            require(len(row_indices), f"The reference sample has no one with {by} {where[0][1]!r}.")
            values, probabilities = compute_lp_distribution(
                lp, table.take(row_indices), frequencies
            )
        step_ages = _split_age_bands(ages, cumulative_rate)
        hazard = _invert_marginal_survival(
            np.interp(step_ages, ages, cumulative_rate), values - centre, probabilities
        )
        curves_by_stratum[where] = PiecewiseBaseline(
            tuple(step_ages), tuple(hazard), begin=float(ages[0]), from_rates=True
        )
    return (
        Linear(lp.intercept - centre, lp.coefficients, lp.terms),
        build_stratified_baseline(dict(curves_by_stratum)),
        typical,
    )


def _split_age_bands(ages: Array, cumulative_rate: Array) -> Array:
    """Split the bands between `ages` into equal steps, and return the age at the end of each.

    The baseline hazard changes within a band as high-risk people leave the risk set. So a step
    covers at most a year and `_MAX_HAZARD_STEP` of `cumulative_rate`, which is given at `ages`.
    """
    step_counts = np.maximum(np.diff(ages), np.diff(cumulative_rate) / _MAX_HAZARD_STEP)
    step_counts = np.ceil(np.clip(step_counts, 1, _MAX_STEPS_PER_BAND) - TIME_TOLERANCE)
    bands = zip(pairwise(ages), step_counts.astype(int), strict=True)
    return np.concatenate([np.linspace(start, end, count + 1)[1:] for (start, end), count in bands])


def build_mortality_baseline(rates: TableLike, by: str | None, per: float | None) -> Baseline:
    """Integrate the mortality `rates`, given per `per` person-years, into a baseline.

    It is stratified by the column `by` if `rates` has that column.
    """
    if by is not None and by not in get_column_names(rates):
        by = None
    return build_stratified_baseline(
        {
            where: PiecewiseBaseline(
                tuple(ages[1:]), tuple(cumulative_rate[1:]), begin=float(ages[0]), from_rates=True
            )
            for where, ages, cumulative_rate in iter_cumulative_rates(
                rates, by, per, is_mortality=True
            )
        }
    )


def _invert_marginal_survival(cumulative_rate: Array, lp: Array, probabilities: Array) -> Array:
    """Solve ``sum(probabilities * exp(-exp(lp) * H)) = exp(-cumulative_rate)`` for H at each age.

    `lp` and `probabilities` have shape (n_points,); `cumulative_rate` and H have shape (n_ages,).
    Newton's method starts at 0 and runs on the logarithm of both sides, using log-sum-exp.
    """
    require(
        np.ptp(lp) < _MAX_LP_RANGE,
        f"The log hazard ratios have a range of {_MAX_LP_RANGE} or more. Check the predictors' "
        "units.",
    )
    if len(lp) > _MAX_UNBINNED_SIZE:
        lp, probabilities, _ = compress_by_binning(lp, probabilities, bins=_MAX_UNBINNED_SIZE // 2)
    hazard_ratios, hazard = np.exp(lp), np.zeros(len(cumulative_rate))
    for _ in range(_MAX_ITERATIONS):
        exponent = -np.outer(hazard, hazard_ratios)
        max_exponent = exponent.max(axis=1)
        survivor_weights = np.exp(exponent - max_exponent[:, None]) * probabilities
        total = survivor_weights.sum(axis=1)
        log_residual = cumulative_rate + max_exponent + np.log(total)
        step = log_residual * total / (survivor_weights @ hazard_ratios)
        hazard += step * (cumulative_rate > 0)
        if (np.abs(step) <= _RELATIVE_TOLERANCE * hazard + _ABSOLUTE_TOLERANCE).all():
            break
    return np.maximum.accumulate(np.maximum(hazard, 0))
