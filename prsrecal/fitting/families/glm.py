"""The base classes of the logistic, complementary log-log and exponential families."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from prsrecal._core.arrays import Array, iterate_row_chunks
from prsrecal._numerics.binning import compress_by_binning
from prsrecal._numerics.sums import compute_weighted_cross_products
from prsrecal.data import Sample
from prsrecal.fitting.families.family import Family, FittedPredictor, ModelFrame
from prsrecal.fitting.families.library_inputs import normalise_weights
from prsrecal.fitting.families.likelihood import Evaluation, Likelihood
from prsrecal.models.record import Uncertainty, as_nested_tuples


class GLMLikelihood(Likelihood):
    """A likelihood that is a sum over rows, each a function of its own linear predictor."""

    @abstractmethod
    def compute_derivatives(self, eta: Array, chunk: slice) -> tuple[float, Array, Array]:
        """Return the log-likelihood of the rows in `chunk` at their linear predictors `eta`.

        The result is the weighted total, then each row's unweighted first derivative by `eta`, then
        minus its second derivative.
        """

    def _sum_weighted(self, values: Array, chunk: slice) -> float:
        """Sum `values`, which belong to the rows in `chunk`, with the sample's weights."""
        weights = self.sample.weights
        return float(values.sum() if weights is None else weights[chunk] @ values)

    def evaluate_at(self, x: Array, theta: Array) -> Evaluation:
        """Sum the log-likelihood, score and information of `x` at `theta` over chunks of rows."""
        loglik, score, information = 0.0, np.zeros(len(x)), np.zeros((len(x), len(x)))
        for chunk in iterate_row_chunks(self.sample.n):
            chunk_x = x[:, chunk]
            chunk_loglik, residual, variance = self.compute_derivatives(
                np.dot(theta, chunk_x), chunk
            )
            loglik += chunk_loglik
            score += chunk_x @ self.sample.apply_weights(residual, chunk)
            information += compute_weighted_cross_products(
                chunk_x, self.sample.apply_weights(variance, chunk)
            )
        return Evaluation(loglik, score, information)

    def compute_row_scores(
        self, x: Array, theta: Array, evaluation: Evaluation | None = None
    ) -> Array:
        """Return `x` times each row's weighted residual at `theta`. `evaluation` is unused."""
        scores = np.empty(x.shape)
        for chunk in iterate_row_chunks(self.sample.n):
            residuals = self.compute_derivatives(np.dot(theta, x[:, chunk]), chunk)[1]
            np.multiply(
                x[:, chunk], self.sample.apply_weights(residuals, chunk), out=scores[:, chunk]
            )
        return scores


class BinomialLikelihood(GLMLikelihood):
    """The likelihood of a binary outcome."""

    @property
    def information_scale(self) -> float:
        """The total weight of the rarer outcome: the order of magnitude of the information."""
        return min(
            self.sample.weighted_event_count,
            self.sample.total_weight - self.sample.weighted_event_count,
        )

    def estimate_starting_intercept(self, offset: Array) -> float:
        """Return the log odds of the event in the sample. `offset` is unused."""
        return float(
            np.log(
                self.sample.weighted_event_count
                / (self.sample.total_weight - self.sample.weighted_event_count)
            )
        )

    def bin_rows(self, x: Array, bin_count: int, limit: float) -> tuple[Likelihood, Array] | None:
        """Bin the one predictor in `x` into `bin_count` bins within +/- `limit`, by outcome.

        Return the likelihood and design matrix of the weighted bins, which approximate all rows for
        speed, or None unless `x` holds the intercept and one predictor.
        """
        if len(x) != 2:
            return None
        points, weights, event = compress_by_binning(
            x[1], self.sample.weights, self.sample.event, bin_count, limit
        )
        return type(self)(Sample(event, weights)), np.array([np.ones(len(points)), points])


class GLMFamily(Family):
    """A family that gives each row an expected outcome, so that it can assess a model's level."""

    library = "statsmodels"
    library_takes_offset = True

    @abstractmethod
    def apply_inverse_link(self, lp: Array) -> Array:
        """Return the risk, or the rate, at each value of the linear predictor `lp`."""

    @abstractmethod
    def create_statsmodels_family(self) -> Any:
        """Create the statsmodels family object with this distribution and link."""

    def get_exposure(self, sample: Sample) -> Array | None:
        """Return the multiplier of each row's rate in `sample`, or None for a binary outcome."""
        return None

    def compute_expected_outcomes(self, frame: ModelFrame) -> Array:
        """Return the expected outcome of each row of `frame` under the unchanged source."""
        mean, exposure = self.apply_inverse_link(frame.index), self.get_exposure(frame.sample)
        return mean if exposure is None else mean * exposure

    def fit_library(
        self, likelihood: Likelihood, columns: Mapping[str, Array], offset: Array | None
    ) -> tuple[Any, Array]:
        """Fit statsmodels' GLM on `columns` and `offset` to the exposed rows of `likelihood`."""
        from statsmodels.genmod.generalized_linear_model import GLM

        sample, exposure = likelihood.sample, self.get_exposure(likelihood.sample)
        rows = slice(None) if exposure is None else exposure > 0
        arrays = {"offset": offset, "exposure": exposure, "var_weights": normalise_weights(sample)}
        design = np.column_stack([np.ones(sample.n), *columns.values()])
        model = GLM(
            sample.event[rows].astype(float),
            pd.DataFrame(design[rows], columns=["intercept", *columns]),
            family=self.create_statsmodels_family(),
            hasconst=True,
            **{name: values[rows] for name, values in arrays.items() if values is not None},
        )
        fitted = model.fit()
        return fitted, fitted.params.to_numpy()


def build_glm_uncertainty(fit: FittedPredictor | None) -> tuple[Uncertainty, ...]:
    """Build a model's uncertainty from the mean square error of `fit`, or nothing if it is None.

    The result is a tuple of one coefficient covariance, in original units, which includes the
    squared change from selection or shrinkage.
    """
    if fit is None:
        return ()
    covariance = fit.mean_square_error / np.outer(fit.scales, fit.scales)
    return (Uncertainty(fit.terms, as_nested_tuples(covariance)),)
