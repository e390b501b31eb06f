"""The block-diagonal back end: each group's coefficients are normal about a common mean.

Array shapes use t for the sets of SDs, g for the groups and p for a group's coefficients.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from prsrecal._core.arrays import Array
from prsrecal.updating.hierarchical.sd_priors import (
    DRAW_COUNT,
    SdPrior,
    compute_posterior_weights,
    draw_sds,
)

_MAX_GRID_DIMENSIONS = 2
"""The most SDs that are integrated over a full grid, whose size is exponential in their number."""
_SWEEP_COUNT = 3
"""The number of times that each SD is updated given the others, if there is no full grid."""
_MIN_INFORMATION = 1e-12
"""The floor on a group's information, which is a difference that rounding can make negative."""
_STEP_TOLERANCE = 1e-6
"""The largest change in a standardised coefficient at which Newton's method stops."""


class CoefficientPrior(NamedTuple):
    """The prior of a coefficient's SD between groups, and a normal prior on its common mean."""

    sd: SdPrior
    mean: float = 0.0
    precision: float = 0.0


class _ConditionalPosterior(NamedTuple):
    """The normal posterior given each of t sets of SDs."""

    sds: Array
    """The SDs between groups, of shape (t, p)."""
    log_marginals: Array
    """Their log marginal likelihoods up to a constant, of shape (t,)."""
    group_means: Array
    """The groups' coefficients, of shape (t, g, p)."""
    group_covariances: Array
    """A group's covariance if the common mean were known, of shape (t, g, p, p)."""
    shrinkage_matrices: Array
    """The derivative of a group's coefficients by the common mean, of shape (t, g, p, p)."""
    common_means: Array
    """The common mean, of shape (t, p)."""
    common_covariances: Array
    """Its covariance, of shape (t, p, p)."""


@dataclass(frozen=True)
class BlockPosterior:
    """A mixture of normal posteriors, with weights of shape (t,) under each prior on the SDs."""

    conditional: _ConditionalPosterior
    narrow_weights: Array
    wide_weights: Array

    @property
    def mean(self) -> Array:
        """The posterior mean of the groups' coefficients, of shape (g, p)."""
        return np.einsum("t,tgi->gi", self.narrow_weights, self.conditional.group_means)

    @property
    def sds(self) -> Array:
        """The posterior geometric mean of each coefficient's SD between groups."""
        return np.exp(self.narrow_weights @ np.log(self.conditional.sds))

    @property
    def borrowed_fractions(self) -> Array:
        """The fraction by which each group's intercept is shrunk toward the mean of all groups."""
        return self.narrow_weights @ self.conditional.shrinkage_matrices[:, :, 0, 0]

    def compute_covariance(self, excess_variance: Array) -> Array:
        """Return the covariance of all coefficients under the wide priors, of shape (g p, g p).

        It sums the uncertainty of the common mean, of the SDs, and of each group given both.
        `excess_variance` is each score's variance minus its information, of shape (g, p, p).
        There are g groups of p coefficients. The wide priors are the more diffuse priors on the
        between-group SDs, used for intervals, and a score is a log-likelihood gradient.
        """
        conditional, root_weights = self.conditional, np.sqrt(self.wide_weights)
        set_count, group_count, size = conditional.group_means.shape
        common_roots = np.linalg.cholesky(conditional.common_covariances)[:, None]
        loadings = conditional.shrinkage_matrices @ common_roots * root_weights[:, None, None, None]
        loadings = loadings.transpose(1, 2, 0, 3).reshape(group_count * size, -1)
        deviations = (conditional.group_means - self.mean).reshape(set_count, -1).T * root_weights
        total = loadings @ loadings.T + deviations @ deviations.T
        covariances = conditional.group_covariances
        sandwiches = covariances + covariances @ excess_variance @ covariances
        for g, block in enumerate(np.einsum("t,tgij->gij", self.wide_weights, sandwiches)):
            total[g * size : (g + 1) * size, g * size : (g + 1) * size] += block
        return total


@dataclass(frozen=True)
class BlockBackEnd:
    """The algebra for independent groups, with `priors` for the standardised coefficients."""

    priors: Sequence[CoefficientPrior]
    max_iterations: int = 100

    def compute_posterior(self, information: Array, linear: Array) -> BlockPosterior:
        """Return the posterior for log-likelihoods ``linear @ x - x @ information @ x / 2``.

        `information` has shape (g, p, p) and `linear` has shape (g, p). One or two SDs are
        integrated over a grid. With more, or with a prior on a mean, the SDs are drawn.
        """
        priors = self.priors
        if len(priors) > _MAX_GRID_DIMENSIONS or any(prior.precision for prior in priors):
            return _average_over_draws(information, linear, priors)
        axes = [np.column_stack([prior.sd.grid, *prior.sd.log_weights]) for prior in priors]
        grid = np.array(list(product(*axes))).transpose(2, 0, 1)
        conditional = _condition_on_sds(information, linear, grid[0], priors)
        weights = compute_posterior_weights(conditional.log_marginals, grid[1:].sum(axis=2))
        return BlockPosterior(conditional, *weights)

    def limit_step(self, step: Array) -> Array:
        """Clip each element of `step` to [-1, 1], so that one group does not slow the others."""
        return np.clip(step, -1, 1)

    def has_converged(self, step: Array, information: Array) -> bool:
        """Return whether every element of `step` is negligible. `information` is not used."""
        return bool(np.abs(step).max() < _STEP_TOLERANCE)


def _average_over_draws(
    information: Array, linear: Array, priors: Sequence[CoefficientPrior]
) -> BlockPosterior:
    """Return the posterior as a mixture over draws of the SDs. See `compute_posterior`."""

    def compute_log_marginals(sds: Array) -> list[Array]:
        """Return each coefficient's log marginal likelihood on its grid of between-group SDs.

        The between-group SDs of the other coefficients are held at their values in `sds`.
        """
        current = _condition_on_sds(information, linear, sds[None], priors)
        log_marginals = []
        for k, prior in enumerate(priors):
            # Removing the coefficient's own prior leaves each group's information and score.
            variances, precision = current.group_covariances[0, :, k, k], sds[k] ** -2
            informations = np.maximum(1 / variances - precision, _MIN_INFORMATION)
            scores = current.group_means[0, :, k] / variances
            scores -= current.common_means[0, k] * precision
            univariate = _condition_on_sds(
                informations[:, None, None], scores[:, None], prior.sd.grid[:, None], [prior]
            )
            log_marginals.append(univariate.log_marginals)
        return log_marginals

    sd_priors = [prior.sd for prior in priors]
    start_sds = np.array([np.median(prior.grid) for prior in sd_priors])
    draws = draw_sds(compute_log_marginals, sd_priors, start_sds, _SWEEP_COUNT)
    # Intervals are those of unshrunk means, so the wide draws have no prior on the common mean.
    is_narrow = np.repeat([1.0, 0.0], DRAW_COUNT)
    sd_rows = np.vstack([draws.narrow, draws.wide])
    conditional = _condition_on_sds(information, linear, sd_rows, priors, is_narrow)
    return BlockPosterior(conditional, is_narrow / DRAW_COUNT, (1 - is_narrow) / DRAW_COUNT)


def _condition_on_sds(
    information: Array,
    linear: Array,
    sds: Array,
    priors: Sequence[CoefficientPrior],
    uses_mean_prior: Array | float = 1.0,
) -> _ConditionalPosterior:
    """Return the normal posterior of the groups' coefficients, given between-group `sds`.

    With a group's `information` I and `linear` term b, the precision ``D = diag(sds**-2)``, and
    the mean m0 and precision P of `priors`::

        C = inv(I + D)                   the group's covariance, given the common mean
        V = inv(sum(D @ C @ I) + P)      the covariance of the common mean
        m = V @ (sum(D @ C @ b) + P @ m0)
        x = C @ b + C @ D @ m            the group's mean

    The sums are over groups. P is multiplied by `uses_mean_prior`, which is 0 or 1 for each row.
    `sds` has shape (t, p), for t candidate sets of SDs and p coefficients.
    """
    identity = np.eye(len(priors))
    covariances, log_determinants = _invert_matrices(
        information + (identity / sds[:, None, :] ** 2)[:, None]
    )
    shrinkage = covariances / sds[:, None, None, :] ** 2
    means_about_zero = (covariances * linear[:, None]).sum(axis=-1)

    mean_precisions = np.outer(uses_mean_prior, [prior.precision for prior in priors])
    common_information = np.tensordot(shrinkage, information, axes=([1, 2], [0, 1]))
    common_information = common_information + identity * mean_precisions[:, None]
    symmetric_information = (common_information + common_information.transpose(0, 2, 1)) / 2
    common_covariances = np.linalg.inv(symmetric_information)
    common_linear = means_about_zero.sum(axis=1) / sds**2
    common_linear += mean_precisions * [prior.mean for prior in priors]
    common_means = np.einsum("tij,tj->ti", common_covariances, common_linear)

    quadratic_form = np.einsum("tgi,gi->t", means_about_zero, linear)
    quadratic_form += (common_means * common_linear).sum(axis=1)
    log_volume = np.linalg.slogdet(common_covariances)[1] - log_determinants.sum(axis=1)
    log_volume -= 2 * len(linear) * np.log(sds).sum(axis=1)
    return _ConditionalPosterior(
        sds=sds,
        log_marginals=(quadratic_form + log_volume) / 2,
        group_means=means_about_zero + (shrinkage * common_means[:, None, None]).sum(axis=-1),
        group_covariances=covariances,
        shrinkage_matrices=shrinkage,
        common_means=common_means,
        common_covariances=common_covariances,
    )


def _invert_matrices(matrices: Array) -> tuple[Array, Array]:
    """Return the inverses and log determinants of positive definite `matrices` (..., p, p).

    For p of 1 or 2, closed forms avoid a LAPACK call for each matrix.
    """
    if matrices.shape[-1] > 2:
        return np.linalg.inv(matrices), np.linalg.slogdet(matrices)[1]
    if matrices.shape[-1] == 1:
        return 1 / matrices, np.log(matrices[..., 0, 0])
    determinants = matrices[..., 0, 0] * matrices[..., 1, 1] - matrices[..., 0, 1] ** 2
    adjugates = matrices[..., ::-1, ::-1] * [[1, -1], [-1, 1]]
    return adjugates / determinants[..., None, None], np.log(determinants)
