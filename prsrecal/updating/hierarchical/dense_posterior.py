"""The dense back end: sets of coefficients, each normal about 0 with its own unknown SD."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from prsrecal._core.arrays import Array
from prsrecal.updating.hierarchical.sd_priors import SdPrior, draw_sds

_SWEEP_COUNT = 4
"""The number of times that each SD is updated given the others."""
_STEP_TOLERANCE = 0.05
"""A last step of this many standard errors leaves an error of about its square."""


class PenalizedBlock(NamedTuple):
    """The indices of coefficients that share one SD, and the prior of that SD."""

    indices: Array
    prior: SdPrior


@dataclass(frozen=True)
class DensePosterior:
    """The posterior of p coefficients, from t draws of the blocks' SDs."""

    mean: Array
    sds: Array
    """The posterior geometric mean of each block's SD."""
    wide_means: Array
    """The mean given each draw under the wide priors, of shape (t, p)."""
    wide_covariances: Array
    """The covariance given each draw under the wide priors, of shape (t, p, p)."""

    def compute_covariance(self, excess_variance: Array) -> Array:
        """Return the coefficients' robust posterior covariance, for confidence intervals.

        C is a draw's covariance and d is the deviation of its mean from `mean`. `excess_variance`
        is the variance of the score minus the information, of shape (p, p).
        The result is the mean of ``C + C @ excess_variance @ C + d @ d.T`` over draws of the prior
        SDs. The score is the gradient of the log-likelihood.
        """
        covariances, deviations = self.wide_covariances, self.wide_means - self.mean
        within = (covariances + covariances @ excess_variance @ covariances).mean(axis=0)
        return within + deviations.T @ deviations / len(deviations)


@dataclass(frozen=True)
class DenseBackEnd:
    """The algebra for p coefficients with a full (p, p) information matrix."""

    blocks: Sequence[PenalizedBlock]
    fixed_precisions: Array
    """The precision of a zero-mean normal prior on each coefficient outside the blocks. It applies
    to the estimates and not to the intervals."""
    column_sds: Array
    """The SD of each coefficient's column, which standardises a step."""
    max_iterations: int = 50

    def compute_posterior(self, information: Array, linear: Array) -> DensePosterior:
        """Return the posterior for the log-likelihood ``linear @ x - x @ information @ x / 2``."""

        def condition_on_sds(sd_rows: Array, precisions: Array) -> tuple[Array, Array]:
            """Return the coefficients' posterior means and covariances, one per row of `sd_rows`.

            A row has a prior SD for each penalised block of coefficients. `precisions` gives the
            prior precisions of the coefficients outside those blocks.
            """
            diagonals = np.tile(precisions, (len(sd_rows), 1))
            for block, sds in zip(self.blocks, sd_rows.T, strict=True):
                diagonals[:, block.indices] = sds[:, None] ** -2.0
            covariances = np.linalg.inv(information + diagonals[:, None] * np.eye(len(linear)))
            return covariances @ linear, covariances

        def compute_log_marginals(sds: Array) -> list[Array]:
            """Return each coefficient block's log marginal likelihood on its grid of prior SDs.

            The prior SDs of the other blocks are held at their values in `sds`.
            """
            (mean,), (covariance,) = condition_on_sds(sds[None], self.fixed_precisions)
            pairs = zip(self.blocks, sds, strict=True)
            return [_compute_log_marginal(block, sd, mean, covariance) for block, sd in pairs]

        priors = [block.prior for block in self.blocks]
        start_sds = np.array([prior.scale for prior in priors])
        draws = draw_sds(compute_log_marginals, priors, start_sds, _SWEEP_COUNT)
        narrow_means, _ = condition_on_sds(draws.narrow, self.fixed_precisions)
        wide_moments = condition_on_sds(draws.wide, np.zeros(len(linear)))
        return DensePosterior(narrow_means.mean(axis=0), draws.geometric_means, *wide_moments)

    def limit_step(self, step: Array) -> Array:
        """Scale down `step` so that no standardised coefficient changes by more than 1."""
        return step / max(1.0, np.abs(step * self.column_sds).max())

    def has_converged(self, step: Array, information: Array) -> bool:
        """Return whether `step`, in the standard errors that `information` implies, is small."""
        return bool(step @ information @ step < _STEP_TOLERANCE**2)


def _compute_log_marginal(
    block: PenalizedBlock, sd: float, mean: Array, covariance: Array
) -> Array:
    """Return the log marginal likelihood, up to a constant, of each SD on the grid of `block`.

    `mean` and `covariance` are the posterior moments when the block's SD is `sd`. Removing that
    prior leaves a score u and an information h along each eigenvector, and a variance v then gives
    ``sum(u**2 * v / (1 + v * h) - log(1 + v * h)) / 2``.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(covariance[np.ix_(block.indices, block.indices)])
    information = np.maximum(1 / eigenvalues - sd**-2, 0)
    score = mean[block.indices] @ eigenvectors / eigenvalues
    variances = block.prior.grid[:, None] ** 2
    inflation = 1 + variances * information
    return (score**2 * variances / inflation - np.log(inflation)).sum(axis=1) / 2
