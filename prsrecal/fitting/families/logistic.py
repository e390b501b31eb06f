"""Logistic regression: ``logit P(event) = eta``."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from prsrecal._core.arrays import Array
from prsrecal._numerics.links import expit
from prsrecal.data import Cohort
from prsrecal.fitting.families.family import FittedPredictor, ModelFrame
from prsrecal.fitting.families.glm import BinomialLikelihood, GLMFamily, build_glm_uncertainty
from prsrecal.fitting.families.likelihood import Evaluation
from prsrecal.models import BinaryModel, Model

_MAX_EXPONENT = 700
"""Above this linear predictor, `exp` is close to overflow and a slower formula is used."""


class LogisticLikelihood(BinomialLikelihood):
    """The Bernoulli likelihood with ``risk = expit(eta)``."""

    def compute_derivatives(self, eta: Array, chunk: slice) -> tuple[float, Array, Array]:
        """Return (log-likelihood, ``event - risk``, ``risk * (1 - risk)``) for the `chunk` rows.

        `eta` is their log odds. The first is a weighted total, and the others are per row.
        """
        event = self.sample.event[chunk].astype(float)
        if eta.max() > _MAX_EXPONENT:
            risk = expit(eta)
            loglik = self._sum_weighted(event * eta - np.logaddexp(0, eta), chunk)
            return loglik, event - risk, risk * (1 - risk)
        odds = np.exp(eta)
        denominator = odds + 1
        loglik = self._sum_weighted(event * eta - np.log(denominator), chunk)
        risk = odds / denominator
        return loglik, event - risk, risk / denominator

    def evaluate_with_firth(self, x: Array, theta: Array, free: Array) -> Evaluation:
        """Evaluate `x` at `theta` with the penalty ``w * ln(det(I)) / 2`` (Firth, Biometrika 1993).

        I is the information of the `free` parameters. The penalty adds half a case and half a
        control per parameter, each of weight w. That is the mean weight of the rarer outcome: under
        a low prevalence, the overall mean weight would outweigh many real cases.
        """
        sample, unpenalised = self.sample, self.evaluate_at(x, theta)
        is_rarer_outcome = (
            sample.event
            if 2 * sample.weighted_event_count <= sample.total_weight
            else ~sample.event
        )
        penalty_weight = self.information_scale / np.count_nonzero(is_rarer_outcome)
        information = unpenalised.information[np.ix_(free, free)]
        sign, log_determinant = np.linalg.slogdet(information)
        if sign <= 0:
            return unpenalised._replace(penalty=-np.inf)
        risk = expit(theta @ x)
        variance = risk * (1 - risk)
        solved = np.linalg.pinv(information, hermitian=True) @ x[free]
        leverage = (
            penalty_weight * self.sample.apply_weights(variance) * (solved * x[free]).sum(axis=0)
        )
        return unpenalised._replace(
            score=unpenalised.score + x @ (leverage * (0.5 - risk)),
            penalty=penalty_weight * log_determinant / 2,
            curvature=unpenalised.information + (x * (leverage * variance)) @ x.T,
            penalty_variance=penalty_weight * (x * (leverage * (0.5 - variance))) @ x.T,
        )


class Logistic(GLMFamily):
    """Logistic regression of a binary outcome, or of the event by a horizon."""

    name = "logistic"
    title = "Logistic"
    description = "logistic regression"
    scale = "odds"
    likelihood = LogisticLikelihood
    fits_at_horizon = True
    has_firth = True

    def apply_inverse_link(self, lp: Array) -> Array:
        """Convert the log odds `lp` to risks."""
        return expit(lp)

    def create_statsmodels_family(self) -> Any:
        """Create the binomial family with the logit link."""
        from statsmodels.genmod.families import Binomial

        return Binomial()

    def prepare_frame(
        self, source: Model, cohort: Cohort, cuts: Sequence[float] = ()
    ) -> ModelFrame:
        """Build the frame of `cohort`'s binary outcome at `source`'s horizon. `cuts` is unused."""
        cohort.require_same_horizon(source.horizon)
        sample = cohort.as_binary_sample()
        return ModelFrame(self, source, cohort, cohort.table, sample, sample)

    def build_model(
        self, frame: ModelFrame, final: FittedPredictor, largest: FittedPredictor | None
    ) -> Model:
        """Build the binary model of `final` at `frame`'s horizon, with intervals from `largest`.

        `final` supplies the coefficients. `largest` is the unshrunk fit with all candidate
        predictors; if it is None, the model stores no uncertainty.
        """
        return BinaryModel(
            final.lp, horizon=frame.horizon, uncertainty=build_glm_uncertainty(largest)
        )


LOGISTIC = Logistic()
