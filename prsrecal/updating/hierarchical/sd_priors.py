"""Priors on the SDs of a hierarchical model, and the averaging over their posterior.

The SDs are averaged over and not fixed at a maximum, because with a few groups that maximum is
often 0 and would remove real differences. Estimates use a narrow prior. Intervals use a wide one,
because under the narrow prior a small group's 95% interval covers only about 90% of the time when
groups do differ.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from prsrecal._core.arrays import Array

DRAW_COUNT = 32
"""The number of draws of the SDs under each of the two priors."""
_RELATIVE_SD_GRID = np.geomspace(0.02, 40, 24)
"""The SDs at which the posterior is evaluated, as multiples of the narrow prior's scale."""
_MIN_FIXED_SD = 1e-6
"""The value that replaces a fixed SD of 0, so that its precision is finite."""


class SdPrior(NamedTuple):
    """Half-Cauchy priors on the SD of a set of standardised coefficients."""

    scale: float
    """The scale of the narrow prior, which gives the estimates."""
    wide_scale: float
    """The scale of the wide prior, which gives the intervals."""
    fixed_sd: float | None = None
    """The SD, if the caller fixes it."""

    @property
    def grid(self) -> Array:
        """The candidate SDs for numerical integration of the posterior; one if the SD is fixed."""
        if self.fixed_sd is None:
            return self.scale * _RELATIVE_SD_GRID
        return np.array([max(self.fixed_sd, _MIN_FIXED_SD)])

    @property
    def log_weights(self) -> Array:
        """The unnormalised log prior of `grid`, with a row for the narrow and the wide scale.

        The grid is geometric, so a weight is the density ``1 / (1 + (sd / scale)**2)`` times sd.
        Both priors are half-Cauchy: the narrow serves point estimates, and the wide intervals.
        """
        sds, scales = self.grid, np.array([[self.scale], [self.wide_scale]])
        return np.log(sds / (1 + (sds / scales) ** 2))


class SdDraws(NamedTuple):
    """Posterior draws of k SDs under each prior, each array of shape (`DRAW_COUNT`, k)."""

    narrow: Array
    wide: Array
    geometric_means: Array
    """The posterior geometric mean of each SD under the narrow prior, of shape (k,)."""


def compute_posterior_weights(log_marginals: Array, log_priors: Array) -> Array:
    """Return the posterior probabilities of t grid points under both priors, of shape (2, t).

    `log_marginals` of shape (t,) are the log marginal likelihoods, and `log_priors` of shape
    (2, t) are the unnormalised log weights under the narrow and the wide prior.
    A grid point is a candidate value of the random-effect SDs. The narrow prior serves point
    estimates and the wide prior serves intervals.
    """
    log_posteriors = log_marginals + log_priors
    weights = np.exp(log_posteriors - log_posteriors.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


def draw_sds(
    compute_log_marginals: Callable[[Array], Sequence[Array]],
    priors: Sequence[SdPrior],
    start_sds: Array,
    sweep_count: int,
) -> SdDraws:
    """Draw each SD from its posterior, conditional on the others at their geometric means.

    `compute_log_marginals` takes the current SDs, and returns for each of `priors` the log marginal
    likelihood on its grid. The geometric means begin at `start_sds` and are updated `sweep_count`
    times. The draws form a Latin hypercube with a fixed seed, so that a fit is reproducible.
    """
    sds, log_grids = start_sds, [np.log(prior.grid) for prior in priors]
    for _ in range(sweep_count):
        posteriors = [
            compute_posterior_weights(log_marginals, prior.log_weights)
            for log_marginals, prior in zip(compute_log_marginals(sds), priors, strict=True)
        ]
        sds = np.exp([w[0] @ log_grid for w, log_grid in zip(posteriors, log_grids, strict=True)])
    rng = np.random.default_rng(0)
    log_draws = np.empty((2, DRAW_COUNT, len(priors)))
    for k, posterior in enumerate(posteriors):
        probabilities = rng.permutation((np.arange(DRAW_COUNT) + 0.5) / DRAW_COUNT)
        midpoint_cdfs = posterior.cumsum(axis=1) - posterior / 2
        log_draws[:, :, k] = [np.interp(probabilities, cdf, log_grids[k]) for cdf in midpoint_cdfs]
    narrow, wide = np.exp(log_draws)
    return SdDraws(narrow, wide, sds)
