"""Complementary log-log regression: ``ln(-ln(1 - P(event by the horizon))) = eta``."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from prsrecal._core.arrays import Array
from prsrecal._core.messages import Message
from prsrecal._numerics.links import invert_cloglog
from prsrecal.data import Cohort
from prsrecal.fitting.families.family import FittedPredictor, ModelFrame
from prsrecal.fitting.families.glm import BinomialLikelihood, GLMFamily, build_glm_uncertainty
from prsrecal.models import Model

_LOG_HAZARD_BOUNDS = -600, 6
"""The range of the linear predictor in which neither the risk nor exp(-hazard) underflows."""


class CLogLogLikelihood(BinomialLikelihood):
    """The Bernoulli likelihood with ``risk = 1 - exp(-exp(eta))``."""

    def compute_derivatives(self, eta: Array, chunk: slice) -> tuple[float, Array, Array]:
        """Return the log-likelihood of `chunk` at `eta`, and each row's score and information.

        With ``h = exp(eta)``, a non-event has the score -h and the information h. An event has the
        score ``s = h * (1 - risk) / risk`` and the information ``s * (s + h - 1)``.
        """
        event = self.sample.event[chunk]
        hazard = np.exp(np.clip(eta, *_LOG_HAZARD_BOUNDS))
        risk = -np.expm1(-hazard)
        event_score = hazard * (1 - risk) / risk
        loglik = self._sum_weighted(np.where(event, np.log(risk), -hazard), chunk)
        curvature = np.where(event, event_score * (event_score + hazard - 1), hazard)
        return loglik, np.where(event, event_score, -hazard), curvature


class CLogLog(GLMFamily):
    """Complementary log-log regression, for a survival source with a risk at one horizon only."""

    name = "cloglog"
    title = "Complementary log-log"
    description = "complementary log-log regression at the horizon"
    likelihood = CLogLogLikelihood
    fits_at_horizon = True
    has_log_time_form = True

    def apply_inverse_link(self, lp: Array) -> Array:
        """Convert the log cumulative hazards `lp` to risks."""
        return invert_cloglog(lp)

    def create_statsmodels_family(self) -> Any:
        """Create the binomial family with the complementary log-log link."""
        from statsmodels.genmod.families import Binomial, links

        return Binomial(links.CLogLog())

    def prepare_frame(
        self, source: Model, cohort: Cohort, cuts: Sequence[float] = ()
    ) -> ModelFrame:
        """Build the frame of `cohort`'s outcome at `source`'s horizon. `cuts` is unused."""
        horizon = source.horizon
        assert horizon is not None
        if cohort.horizon and cohort.horizon < horizon:  # A longer one is truncated.
            cohort.require_same_horizon(horizon)
        cohort.sample.require_follow_up_to(horizon)
        sample = cohort.sample.dichotomize_at_horizon(horizon)
        note = Message(
            f"The source gives the risk at {horizon:g} only, so follow-up was cut there and "
            "that risk was fitted on the log-hazard scale, with censoring weights."
        )
        return ModelFrame(self, source, cohort, cohort.table, sample, sample, notes=(note,))

    def build_model(
        self, frame: ModelFrame, final: FittedPredictor, largest: FittedPredictor | None
    ) -> Model:
        """Return `frame`'s source with the predictor of `final` and intervals from `largest`.

        `final` supplies the coefficients. `largest` is the unshrunk fit with all candidate
        predictors; if it is None, the model stores no uncertainty.
        """
        return replace(
            frame.source, lp=final.lp, fit=None, uncertainty=build_glm_uncertainty(largest)
        )


CLOGLOG = CLogLog()
