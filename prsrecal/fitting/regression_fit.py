"""One fitted regression: its estimates, their covariance, and Wald tests."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from prsrecal._core.arrays import Array
from prsrecal._numerics.small_sample import widen_covariance_for_wald_test
from prsrecal.fitting.design import INTERCEPT, SHAPE
from prsrecal.fitting.families.family import ONE, FittedPredictor
from prsrecal.fitting.families.likelihood import Maximum
from prsrecal.fitting.matrix import ModelMatrix
from prsrecal.inference.estimates import ChiSquareTest, Estimate
from prsrecal.models.term_algebra import combine_terms
from prsrecal.models.term_classes import Linear

type SolverName = Literal["statsmodels", "lifelines", "fast"]


@dataclass(frozen=True)
class Fit:
    """A regression fitted to `matrix`. `theta` and `maximum` are on the standardised scale."""

    matrix: ModelMatrix
    theta: Array
    """Every parameter of the matrix, with 0 for those that are not in the model."""
    active: Array
    """The indices in `theta` of the model's parameters, free or fixed. `maximum` has only these."""
    maximum: Maximum
    firth: bool = False
    solver: SolverName = "fast"
    notes: tuple[str, ...] = ()

    @property
    def loglik(self) -> float:
        """The maximised log-likelihood, without any penalty."""
        return self.maximum.evaluation.loglik

    @cached_property
    def free(self) -> Array:
        """The indices in `theta` of the estimated parameters."""
        return self.active[self.maximum.free]

    @cached_property
    def estimated(self) -> list[str]:
        """The names of the estimated parameters, in the order of `free`."""
        return [self.matrix.names[j] for j in self.free]

    @cached_property
    def values(self) -> Array:
        """Every parameter of the matrix, in the original units of its column."""
        return self.matrix.unstandardise @ self.theta

    @cached_property
    def covariance(self) -> Array:
        """The covariance matrix of `values`. It is 0 for parameters that are not estimated."""
        jacobian = self.matrix.unstandardise[:, self.free]
        return jacobian @ self.maximum.covariance @ jacobian.T

    def get_value(self, name: str) -> float:
        """Return the value of the parameter `name`, in the original units of its column."""
        return float(self.values[self.matrix.position[name]])

    def estimate_parameter(self, name: str) -> Estimate:
        """Return the parameter `name` with its standard error and 95% interval."""
        return self.estimate_contrast({name: 1.0})

    def estimate_contrast(self, weights: Mapping[str, float]) -> Estimate:
        """Estimate the sum of the parameters times `weights`, which are keyed by parameter name."""
        contrast = np.array([[weights.get(name, 0.0) for name in self.matrix.names]])
        variance = (contrast @ self.covariance @ contrast.T)[0, 0]
        df = self.compute_contrast_df(contrast)[0]
        return Estimate.from_se(contrast[0] @ self.values, abs(variance) ** 0.5, df)

    def compute_contrast_df(self, contrasts: Array) -> Array:
        """Return the degrees of freedom of the variance of each row of ``contrasts @ values``."""
        return self.maximum.compute_contrast_df(contrasts @ self.matrix.unstandardise[:, self.free])

    def compute_linear_predictor(self) -> Array:
        """Return the fitted linear predictor of each row of the sample."""
        return self.theta[: len(self.matrix.x)] @ self.matrix.x

    def run_wald_test(self, null: Mapping[str, float]) -> ChiSquareTest:
        """Run the Wald test that the estimated parameters named in `null` have those values."""
        tested_indices = [self.matrix.position[name] for name in null]
        values = self.values.copy()
        values[tested_indices] = list(null.values())
        difference = self.theta - self.matrix.standardise_parameters(values)
        free_indices = np.searchsorted(self.free, tested_indices)
        cluster_count = self.matrix.sample.cluster_count
        covariance = widen_covariance_for_wald_test(
            self.maximum.covariance, self.maximum.df, cluster_count
        )
        return ChiSquareTest.from_wald(
            difference[tested_indices],
            covariance[np.ix_(free_indices, free_indices)],
            cluster_count,
        )

    @cached_property
    def predictor(self) -> FittedPredictor:
        """The fitted linear predictor as model terms. The matrix must be built from terms."""
        matrix = self.matrix
        active_columns = [name for name in matrix.columns if matrix.position[name] in self.active]
        lp = combine_terms(
            self.get_value(INTERCEPT),
            [(self.get_value(n), matrix.terms[n]) for n in active_columns],
        )
        centred_terms = tuple(
            ONE
            if name == INTERCEPT
            else Linear(-matrix.get_mean_and_sd(name)[0], (1.0,), (matrix.terms[name],))
            for name in self.estimated
            if name != SHAPE
        )
        return FittedPredictor(lp, self.maximum, centred_terms, matrix.scale[self.free])
