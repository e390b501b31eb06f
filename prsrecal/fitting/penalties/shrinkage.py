"""Shrink the change from the recalibrated model to the extended one.

The change is split into uncorrelated steps, so that noise predictors do not shrink a strong one:
first each significant new predictor, strongest first; then the deviations from the source's
coefficients; then all other new predictors together, after their first principal component if they
are correlated. Each step retains ``max(0, 1 - df / chi2)`` of its change. With one step, that is
the rule of Steyerberg, *Clinical Prediction Models*, chapter 20.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from prsrecal._core.arrays import Array
from prsrecal.fitting.design import Design, TermBlock
from prsrecal.fitting.regression_fit import Fit
from prsrecal.inference.estimates import ChiSquareTest

_SEPARATE_SHRINKAGE_ALPHA = 0.05
"""The p-value below which a predictor has its own factor. It is divided among the candidates."""
_MIN_EIGENVALUE_RATIO = 2.5
"""The first principal component is a step if its variance is this many times the second's."""
_MEDIAN_MARGIN = 3
"""The median of k standardised statistics exceeds chance if its log exceeds this / sqrt(k)."""


class ShrinkageResult(NamedTuple):
    """The shrunk parameters, and the shrinkage factors that produced them."""

    values: Array
    """Every parameter, as in `Fit.values`."""
    overall_factor: float
    """The mean of the steps' factors, weighted by their chi-square statistics."""
    factors: Mapping[str, float]
    """The factor of each column's step."""


class _ShrinkageStep(NamedTuple):
    """A set of columns whose change is shrunk by one factor."""

    columns: list[str]
    df: int
    """The degrees of freedom, including candidates that were not selected."""
    axis: Array | None = None
    """A linear combination of later columns, for a step that has no columns of its own."""


def shrink_coefficients(
    recalibrated: Fit, full: Fit, design: Design, gain: ChiSquareTest
) -> ShrinkageResult | None:
    """Shrink the `full` fit toward the `recalibrated` one, by the rules of `design`'s blocks.

    `gain` is the test of `full` against `recalibrated`. Return None if no block has shrinkage.
    """
    blocks = [block for block in design.blocks if block.shrinkage is not None]
    if not blocks:
        return None
    columns = [name for name in full.estimated if name not in recalibrated.estimated]
    if isinstance(blocks[0].shrinkage, float):
        factor = blocks[0].shrinkage
    else:
        separate_blocks = [block for block in blocks if block.shrinkage == "own"]
        if separate_blocks and len(blocks) > 1 and gain.statistic > 0:
            change = _SubmodelApproximation(full, columns, gain.statistic)
            if len(steps := _plan_steps(change, blocks, gain.df)) > 1:
                return change.shrink_steps(steps)
        factor = _compute_shrinkage_factor(gain.statistic, gain.df)
    values = recalibrated.values + factor * (full.values - recalibrated.values)
    return ShrinkageResult(values, factor, dict.fromkeys(columns, factor))


def _compute_shrinkage_factor(statistic: float, df: int) -> float:
    """Return the heuristic shrinkage factor, ``max(0, 1 - df / statistic)``.

    `statistic` is the chi-square, on `df` degrees of freedom, of the coefficients to be shrunk. The
    factor is 0 unless it is positive.
    """
    return max(0.0, 1 - df / statistic) if statistic > 0 else 0.0


class _SubmodelApproximation:
    """Models between the recalibrated and the full one, by the full fit's normal approximation.

    A model's gain is its chi-square statistic against the recalibrated model.
    """

    def __init__(self, full: Fit, columns: list[str], gain: float) -> None:
        """Approximate the likelihood of `full` as normal in the coefficients of `columns`.

        Those are the columns added to the recalibrated model. Statistics are rescaled so that
        adding them all has the chi-square `gain`.
        """
        self.full, self.columns = full, columns
        self._column_index = {name: j for j, name in enumerate(columns)}
        self.free_indices = np.array([full.estimated.index(name) for name in columns])
        self.estimate = full.theta[full.free[self.free_indices]]
        covariance = full.maximum.covariance[np.ix_(self.free_indices, self.free_indices)]
        self.precision = np.linalg.pinv(covariance, hermitian=True)
        self.score = self.precision @ self.estimate
        self.scale = gain / (self.score @ self.estimate)

    def _get_column_indices(self, columns: Sequence[str]) -> Array:
        """Return the sorted indices of `columns` among the added columns."""
        return np.array(sorted(self._column_index[name] for name in columns), dtype=np.intp)

    def build_basis(self, columns: Sequence[str]) -> Array:
        """Return a unit vector for each of `columns`, with shape (added_count, len(columns))."""
        return np.eye(len(self.columns))[:, self._get_column_indices(columns)]

    def _estimate_in_subspace(self, basis: Array) -> Array:
        """Return the added coefficients that maximise the likelihood within the span of `basis`."""
        return basis @ np.linalg.solve(basis.T @ self.precision @ basis, basis.T @ self.score)

    def find_dominant_component(
        self, included: Sequence[str], columns: Sequence[str]
    ) -> Array | None:
        """Return the first principal component of `columns`, adjusted for those in `included`.

        Return None unless there are three or more columns and that component is dominant.
        """
        included_basis, new_basis = self.build_basis(included), self.build_basis(columns)
        cross_information = included_basis.T @ self.precision @ new_basis
        information = new_basis.T @ self.precision @ new_basis
        information -= cross_information.T @ np.linalg.solve(
            included_basis.T @ self.precision @ included_basis, cross_information
        )
        scale = information.diagonal() ** -0.5
        eigenvalues, eigenvectors = np.linalg.eigh(information * np.outer(scale, scale))
        is_dominant = len(columns) > 2 and eigenvalues[-1] > _MIN_EIGENVALUE_RATIO * eigenvalues[-2]
        return new_basis @ (scale * eigenvectors[:, -1])[:, None] if is_dominant else None

    def compute_gain(self, columns: Sequence[str]) -> float:
        """Return the approximate chi-square for adding only `columns` to the recalibrated model."""
        return self.scale * float(
            self.score @ self._estimate_in_subspace(self.build_basis(columns))
        )

    def compute_conditional_gains(
        self, included: Sequence[str], blocks: Mapping[str, Sequence[str]]
    ) -> dict[str, float]:
        """Return the approximate chi-square for adding each of `blocks`, keyed by block name.

        A block is a list of columns, added to the recalibrated model plus the `included` columns.
        """
        included_indices = self._get_column_indices(included)
        slopes = np.linalg.solve(
            self.precision[included_indices[:, None], included_indices],
            self.precision[included_indices],
        )
        score = self.score - self.score[included_indices] @ slopes
        precision = self.precision - self.precision[:, included_indices] @ slopes
        gains = {}
        for name, columns in blocks.items():
            new_indices = self._get_column_indices(columns)
            step = np.linalg.solve(precision[new_indices[:, None], new_indices], score[new_indices])
            gains[name] = self.scale * float(score[new_indices] @ step)
        return gains

    def compute_adjusted_gain(self, columns: Sequence[str]) -> float:
        """Return the approximate chi-square of `columns`, adjusted for all other added columns."""
        others = [name for name in self.columns if name not in columns]
        return self.compute_gain(self.columns) - self.compute_gain(others)

    def shrink_steps(self, steps: Sequence[_ShrinkageStep]) -> ShrinkageResult:
        """Shrink the change at each of `steps` by its own factor, and sum the shrunk changes.

        A step adds a group of predictors to the preceding model, starting from the recalibrated
        one. Its change in the coefficients is multiplied by ``max(0, 1 - df / chi2)``.
        """
        shrunk_estimate, overall_factor, factors = (
            np.zeros(len(self.columns)),
            0.0,
            dict[str, float](),
        )
        previous, total_gain = np.zeros(len(self.columns)), self.compute_gain(self.columns)
        for step in steps:
            basis = self.build_basis([*factors, *step.columns])
            current = self._estimate_in_subspace(
                basis if step.axis is None else np.hstack([basis, step.axis])
            )
            gain = self.scale * float(self.score @ (current - previous))
            factor = _compute_shrinkage_factor(gain, step.df)
            shrunk_estimate += factor * (current - previous)
            overall_factor += factor * gain / total_gain
            factors |= dict.fromkeys(step.columns, factor)
            previous = current
        # Move the other parameters to their conditional estimates, given the shrunk coefficients.
        full, theta = self.full, self.full.theta.copy()
        score_change = self.precision @ (shrunk_estimate - self.estimate)
        theta[full.free] += full.maximum.covariance[:, self.free_indices] @ score_change
        return ShrinkageResult(full.matrix.unstandardise @ theta, overall_factor, factors)


def _plan_steps(
    submodels: _SubmodelApproximation, blocks: Sequence[TermBlock], df: int
) -> list[_ShrinkageStep]:
    """Split `blocks` into steps: each significant predictor, the common blocks, then the others.

    `submodels` supplies the test statistics, and `df` is the total degrees of freedom. A step is a
    group of columns that share one shrinkage factor. A block is a predictor's columns, and common
    blocks are those with ``shrinkage="common"``.
    """
    selected_columns = {
        block.name: [column for column in block.columns if column in submodels.columns]
        for block in blocks
    }
    separate_blocks = [block for block in blocks if block.shrinkage == "own"]
    steps, remaining = _plan_predictor_steps(submodels, separate_blocks, selected_columns)
    significant_columns = [column for step in steps for column in step.columns]

    remaining_columns = [column for name in remaining for column in selected_columns[name]]
    separate_df = sum(len(block.columns) for block in separate_blocks)
    remaining_df = separate_df - len(significant_columns)
    common_blocks = [block for block in blocks if block.shrinkage == "common"]
    common_columns = [column for block in common_blocks for column in selected_columns[block.name]]
    steps.append(_ShrinkageStep(common_columns, max(df - separate_df, len(common_columns))))

    has_candidates = any(block.role == "candidate" for block in separate_blocks)
    if len(remaining) > 2 and not has_candidates:
        included = [*significant_columns, *common_columns]
        axis = submodels.find_dominant_component(included, remaining_columns)
        if axis is not None:
            steps.append(_ShrinkageStep([], 1, axis))
            remaining_df -= 1
    steps.append(_ShrinkageStep(remaining_columns, remaining_df))
    return [step for step in steps if step.columns or step.df]


def _plan_predictor_steps(
    submodels: _SubmodelApproximation,
    blocks: Sequence[TermBlock],
    selected_columns: Mapping[str, list[str]],
) -> tuple[list[_ShrinkageStep], list[str]]:
    """Return a step for each significant block, strongest first, and the other blocks' names.

    Only `blocks` with `selected_columns` are considered. `submodels` supplies the test statistics.
    A step is a group of columns with its own shrinkage factor, and a block is one predictor's
    columns.
    """
    candidate_count = sum(block.role == "candidate" for block in blocks)
    alphas = {
        block.name: _SEPARATE_SHRINKAGE_ALPHA
        / (candidate_count if block.role == "candidate" else 1)
        for block in blocks
    }
    bonferroni_alphas = dict.fromkeys(alphas, _SEPARATE_SHRINKAGE_ALPHA / len(blocks))
    remaining = {name: selected_columns[name] for name in alphas if selected_columns[name]}
    adjusted_gains = {name: submodels.compute_adjusted_gain(remaining[name]) for name in remaining}
    steps: list[_ShrinkageStep] = []
    while remaining:
        included = [column for step in steps for column in step.columns]
        gains = submodels.compute_conditional_gains(included, remaining)
        dfs = {name: len(columns) for name, columns in remaining.items()}
        best = _find_significant_predictor(gains, dfs, alphas)
        if not best:
            # If no predictor passes the sequential test, test each one adjusted for all the
            # others, with a Bonferroni-corrected alpha.
            best = _find_significant_predictor(adjusted_gains, dfs, bonferroni_alphas)
        if best is None:
            break
        steps.append(_ShrinkageStep(remaining.pop(best), dfs[best]))
    return steps, list(remaining)


def _find_significant_predictor(
    statistics: Mapping[str, float], dfs: Mapping[str, int], alphas: Mapping[str, float]
) -> str | None:
    """Name the predictor whose chi-square most exceeds its critical value, or return None.

    `statistics`, `dfs` and `alphas` are keyed by predictor. If many predictors have small effects,
    the largest statistic is largest by chance. So if the others' median clearly exceeds the null
    median, the critical value is multiplied by their ratio.
    """
    critical_ratios = {name: statistics[name] / chdtri(dfs[name], alphas[name]) for name in dfs}
    best = max(critical_ratios, key=lambda name: critical_ratios[name])
    median_ratios = [statistics[name] / chdtri(dfs[name], 0.5) for name in dfs if name != best]
    is_inflated = len(median_ratios) > 2 and np.median(median_ratios) > np.exp(
        _MEDIAN_MARGIN / np.sqrt(len(median_ratios))
    )
    return (
        best if critical_ratios[best] > (np.median(median_ratios) if is_inflated else 1) else None
    )
