"""The groups' coefficients on their reported scale, and the table and cautions made from them."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from prsrecal._core.arrays import Array
from prsrecal._core.categorical import format_level
from prsrecal._core.exceptions import FitError, InputError
from prsrecal.data.predictors import MIN_LEVEL_SIZE
from prsrecal.fitting.calibration import compute_source_ratios
from prsrecal.fitting.families import Family
from prsrecal.fitting.regression_fit import Fit
from prsrecal.inference.estimates import Estimate
from prsrecal.inference.parameters import Parameters
from prsrecal.models import Model
from prsrecal.updating.cautions import describe_reversal_causes
from prsrecal.updating.hierarchical.group_fits import MIN_RELIABLE_EVENTS, Group, GroupFits
from prsrecal.updating.result import Result
from prsrecal.updating.result_summary import GROUP_SUMMARY_COLUMNS
from prsrecal.updating.score_effect import compute_score_contrast

_ESTIMATE_SUFFIXES = ("", "_se", "_lower", "_upper")


class GroupEstimates(NamedTuple):
    """The coefficients of every group, per unit of their columns."""

    final: list[Parameters]
    """The coefficients that the model uses."""
    raw: list[Parameters | None]
    """The coefficients fitted to each group alone, or None where that fit failed."""
    covariance: Array
    """The covariance of all the `final` coefficients, ordered by group."""
    borrowed_fractions: Array
    """The fraction of each group's level that comes from the other groups."""

    @classmethod
    def from_fits(cls, fits: GroupFits, family: Family) -> GroupEstimates:
        """Convert the standardised, partially pooled coefficients of `fits`.

        If `family` has no intercept, each level is relative to the whole cohort at its means.
        """
        free = fits.free_indices
        jacobian, origin = fits.matrix.unstandardise[free], np.zeros(len(fits.overall.theta))
        if not family.has_intercept:
            jacobian[0, 1:], origin[0] = 0, fits.overall.theta[0]

        def convert_separate_fit(fit: Fit) -> Parameters:
            """Unstandardise the coefficients that one group's own `fit` estimates."""
            is_estimated = np.isin(free, fit.free)
            contrasts = jacobian[is_estimated][:, fit.free]
            return Parameters(
                np.array(fits.names)[is_estimated].tolist(),
                jacobian[is_estimated] @ (fit.theta - origin),
                contrasts @ fit.maximum.covariance @ contrasts.T,
                fit.maximum.compute_contrast_df(contrasts),
            )

        final: list[Parameters] = []
        raw: list[Parameters | None] = []
        for g, group in enumerate(fits.groups):
            covariance = jacobian[:, free] @ fits.get_group_covariance(g) @ jacobian[:, free].T
            final.append(Parameters(fits.names, jacobian @ (fits.theta[g] - origin), covariance))
            raw.append(convert_separate_fit(group.separate_fit) if group.separate_fit else None)
        joint_jacobian = np.kron(np.eye(len(fits.groups)), jacobian[:, free])
        joint_covariance = joint_jacobian @ fits.covariance @ joint_jacobian.T
        return cls(final, raw, joint_covariance, fits.posterior.borrowed_fractions)

    def with_separate_results(self, results: Sequence[Result | None]) -> GroupEstimates:
        """Return the estimates of the groups' `results`. A group with None keeps its pooled one."""
        raw = [result.details.parameters if result else None for result in results]
        final = [separate or pooled for separate, pooled in zip(raw, self.final, strict=True)]
        covariance = block_diag(*(parameters.covariance for parameters in final))
        is_pooled = [result is None for result in results]
        return GroupEstimates(
            final, raw, covariance, np.where(is_pooled, self.borrowed_fractions, 0)
        )

    def concatenate_parameters(self, levels: pd.Index) -> Parameters:
        """Return all the final coefficients, named by pairs of a group's level and a name."""
        names, values, df = [], [], []
        for level, parameters in zip(levels, self.final, strict=True):
            names += [(level, name) for name in parameters.names]
            values.append(parameters.values)
            df.append(np.broadcast_to(parameters.df, len(parameters.names)))
        return Parameters(names, np.concatenate(values), self.covariance, np.concatenate(df))


def tabulate_groups(fits: GroupFits, estimates: GroupEstimates) -> pd.DataFrame:
    """Return a row for each group of `fits`, with its counts and coefficient `estimates`.

    Columns prefixed ``raw_`` come from the group's own unpooled fit, and ``flagged`` marks a group
    without one. ``borrowed`` is the fraction of shrinkage toward the common mean.
    """
    rows, reserved_names = [], (*GROUP_SUMMARY_COLUMNS, "flagged")
    for g, group in enumerate(fits.groups):
        final, raw = estimates.final[g], estimates.raw[g]
        row: dict[str, Any] = {"n": group.cohort.sample.n, "events": group.cohort.events}
        for name in fits.names:
            if name not in final.names:
                continue
            column = f"{name} (predictor)" if name in reserved_names else name
            for prefix, parameters in (("", final), ("raw_", raw)):
                keys = (f"{prefix}{column}{suffix}" for suffix in _ESTIMATE_SUFFIXES)
                row |= dict(zip(keys, _get_estimate(parameters, name), strict=True))
        rows.append(row | {"borrowed": estimates.borrowed_fractions[g], "flagged": raw is None})
    levels = pd.Index([group.level for group in fits.groups], name=fits.column)
    return pd.DataFrame(rows, index=levels)


def _get_estimate(parameters: Parameters | None, name: str) -> Estimate:
    """Return the coefficient `name` with its interval, or NaN if `parameters` lacks it."""
    if parameters is None or name not in parameters.names:
        return Estimate(np.nan)
    names, values, covariance, df, _ = parameters
    j = names.index(name)
    return Estimate.from_se(
        values[j], np.sqrt(covariance[j, j]), np.broadcast_to(df, len(names))[j]
    )


def build_group_cautions(table: pd.DataFrame, source: Model) -> list[str]:
    """Return cautions about groups in `table` that failed alone, reverse `source` or are tiny.

    A tiny group is not named, because its label may identify a person.
    """
    is_tiny = table["n"] < MIN_LEVEL_SIZE
    is_reversed = (table.get("raw_slope", 0) < 0) & (table["events"] >= MIN_RELIABLE_EVENTS)
    cautions = []
    if names := ", ".join(map(format_level, table.index[table["flagged"] & ~is_tiny])):
        cautions.append(f"Could not be fitted alone, so estimated by pooling: {names}.")
    if names := ", ".join(map(format_level, table.index[is_reversed])):
        causes = describe_reversal_causes(source)
        cautions.append(f"The slope is negative in {names}. Check there for {causes}.")
    if is_tiny.any():
        cautions.append("Groups of fewer than ten people take the common equation.")
    return cautions


def tabulate_source_ratios(source: Model, groups: Sequence[Group]) -> pd.DataFrame:
    """Return the observed-to-expected ratio of `source` in each of `groups`, as `assess` does."""
    rows: list[dict[str, float]] = [{} for _ in groups]
    for row, group in zip(rows, groups, strict=True):
        if group.likelihood:
            with suppress(FitError, InputError):
                row |= compute_source_ratios(source, group.cohort)
    table = pd.DataFrame(rows)
    return table[["oe_ratio"] if "oe_ratio" in table else list(table)].add_prefix("source_")


def compute_score_ratios(
    fits: GroupFits, estimates: GroupEstimates
) -> tuple[Array, dict[str, Estimate]]:
    """Return a raw score's odds or hazard ratio per SD in each group of `fits`, and its mean.

    The mean, per unit and per SD, averages the log ratios of `estimates` by the groups' weights.
    A raw score is a predictor, such as a PRS, that gives no risks itself. The result is an array
    with a ratio for each group, then the means keyed by ``per unit`` and ``per SD``.
    """
    values = np.concatenate([parameters.values for parameters in estimates.final])
    offsets = np.cumsum([0, *(len(parameters.names) for parameters in estimates.final)])
    unit_contrasts = np.zeros((len(fits.groups), len(values)))
    sds, group_weights = np.zeros((2, len(fits.groups)))
    for g, (group, parameters) in enumerate(zip(fits.groups, estimates.final, strict=True)):
        if group.likelihood is None:
            continue
        sample = group.likelihood.sample
        group_weights[g] = sample.total_weight
        weights, sds[g] = compute_score_contrast(
            fits.matrix,
            fits.matrix.columns,
            fits.decomposition.index,
            group.cohort.table,
            group.x,
            sample,
        )
        for column, name in zip(fits.varying_columns, fits.names, strict=True):
            if name in parameters.names:
                j = offsets[g] + parameters.names.index(name)
                unit_contrasts[g, j] = weights.get(column, 0.0)
    mean_ratios = {}
    sd_contrasts = unit_contrasts * sds[:, None]
    for name, contrasts in (("per unit", unit_contrasts), ("per SD", sd_contrasts)):
        contrast = group_weights @ contrasts / group_weights.sum()
        se = np.sqrt(contrast @ estimates.covariance @ contrast)
        mean_ratios[name] = Estimate.from_se(contrast @ values, se).apply_exp()
    return np.where(sds > 0, np.exp(unit_contrasts @ values * sds), np.nan), mean_ratios
