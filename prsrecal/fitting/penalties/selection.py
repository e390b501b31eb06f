"""Forward selection of blocks."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from prsrecal._core.arrays import Array
from prsrecal.fitting.regression_fit import Fit
from prsrecal.fitting.solver import compare_nested_fits
from prsrecal.inference.estimates import ChiSquareTest

_SHORTLIST_SIZE = 3
"""The most blocks that are fitted at each step."""
_MAX_CANDIDATES_WITHOUT_BATCHING = 30
"""With more candidates, several enter between one fit and the next."""
_BATCH_DIVISOR = 6
"""A batch has at most the number of candidates divided by this."""
_SHORTLIST_ALPHA_FACTOR = 3
"""A block is fitted only if the p-value of its score test is below this multiple of alpha."""
_SHORTLIST_STATISTIC_FRACTION = 0.5
"""A block is fitted only if its score statistic is at least this fraction of the best block's."""


def select_forward(
    current: Fit, candidates: Sequence[str], alpha: float, refit: Callable[[list[str], Fit], Fit]
) -> Fit:
    """Add the most significant of `candidates` to `current` while its p-value is below `alpha`.

    Score tests rank all blocks in one pass over the rows. A shortlist is then fitted, and nested
    tests choose among it. With many candidates, a batch enters on sequential score tests alone, so
    that the number of fits stays bounded. `refit` takes the free parameters and a starting fit.
    """
    batch_size = (
        len(candidates) // _BATCH_DIVISOR
        if len(candidates) > _MAX_CANDIDATES_WITHOUT_BATCHING
        else 0
    )
    while True:
        scores, entered = _ScoreTester(current), list[str]()
        ranked = scores.rank_candidates(entered, candidates)
        for _ in range(batch_size):
            if not ranked:
                break
            best_test, best_columns = ranked[0]
            if not best_test.p_value < alpha:
                break
            entered += best_columns
            ranked = scores.rank_candidates(entered, candidates)
        if entered:
            current = refit([*current.estimated, *entered], current)
            continue
        shortlist = [
            block
            for test, block in ranked[:_SHORTLIST_SIZE]
            if test.p_value < _SHORTLIST_ALPHA_FACTOR * alpha
            and test.statistic >= _SHORTLIST_STATISTIC_FRACTION * ranked[0][0].statistic
        ]
        fits = [refit([*current.estimated, *block], current) for block in shortlist]
        tested_fits = [(compare_nested_fits(larger, current), larger) for larger in fits]
        best = min(tested_fits, key=_get_sort_key, default=None)
        if best is None or not best[0].p_value < alpha:
            return current
        current = best[1]


def _get_sort_key(pair: tuple[ChiSquareTest, object]) -> tuple[float, float]:
    """Return the key that sorts `pair` by its test's p-value, then by statistic minus df.

    The most significant test sorts first, and a NaN p-value counts as 1.
    """
    test = pair[0]
    return (1.0, 0.0) if np.isnan(test.p_value) else (test.p_value, test.df - test.statistic)


def run_score_tests(current: Fit, blocks: list[list[str]]) -> list[ChiSquareTest]:
    """Run the score test of adding each of `blocks`, a list of columns, to the `current` fit."""
    return _ScoreTester(current).run_tests([], blocks)


class _ScoreTester:
    """Score tests at the `current` fit, which share one lazily computed pass over the rows."""

    def __init__(self, current: Fit) -> None:
        self.current, self.matrix = current, current.matrix
        self.parameter_indices = self.matrix.get_parameter_indices(self.matrix.blocks)

    @cached_property
    def _moments(self) -> tuple[Array, Array, Array]:
        """The log-likelihood gradient at the current fit, the information, and a covariance.

        The third item is the gradient's covariance: design-based under a sampling design, and
        otherwise the information. All cover every parameter of the model matrix.
        """
        matrix = self.matrix
        x, theta = (
            matrix.select_predictors(self.parameter_indices),
            self.current.theta[self.parameter_indices],
        )
        evaluation = matrix.likelihood.evaluate_at(x, theta)
        score, information = evaluation.score, evaluation.information
        if not matrix.sample.needs_robust_variance:
            return score, information, information
        scores = matrix.sample.compute_influence(
            matrix.likelihood.compute_row_scores(x, theta, evaluation)
        )
        return score, information, matrix.sample.compute_covariance(scores)

    def rank_candidates(
        self, entered: list[str], candidates: Sequence[str]
    ) -> list[tuple[ChiSquareTest, list[str]]]:
        """Return the score test and the columns of each of `candidates`, most significant first.

        Columns that depend linearly on the fit's columns and those in `entered` are omitted.
        """
        included = [*self.current.estimated, *entered]
        independent_sets = self.matrix.find_independent_columns_per_set(
            included, ([name] for name in candidates)
        )
        blocks = [columns for columns in independent_sets if columns]
        if not blocks:
            return []
        return sorted(zip(self.run_tests(entered, blocks), blocks, strict=True), key=_get_sort_key)

    def run_tests(self, entered: list[str], blocks: list[list[str]]) -> list[ChiSquareTest]:
        """Test each of `blocks`, adjusted for the fit's parameters and the columns in `entered`.

        With U the score, I the information and a the adjusting parameters, the efficient score is
        ``U - I[:, a] @ inv(I[a, a]) @ U[a]``.
        """
        included, *block_indices = (
            self.parameter_indices.searchsorted(self.matrix.get_parameter_indices(names))
            for names in ([*self.current.estimated, *entered], *blocks)
        )
        score, information, variance = self._moments
        projection, included_information = np.eye(len(score)), information[included]
        projection[:, included] -= np.linalg.solve(
            included_information[:, included], included_information
        ).T
        score, variance = projection @ score, projection @ variance @ projection.T
        return [
            ChiSquareTest.from_wald(score[indices], variance[indices[:, None], indices])
            for indices in block_indices
        ]
