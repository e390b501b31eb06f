"""The exponential model on the source's time scale: ``H(t) = exp(eta) * H0(t)``, a Poisson GLM."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from prsrecal._core.arrays import Array, iterate_row_chunks
from prsrecal._numerics.binning import compress_by_binning
from prsrecal._numerics.links import compute_capped_exp
from prsrecal.data import Cohort, Sample
from prsrecal.fitting.families.family import FittedPredictor, ModelFrame
from prsrecal.fitting.families.follow_up import (
    build_episode_frame,
    build_parametric_model,
    convert_to_hazard_scale,
)
from prsrecal.fitting.families.glm import GLMFamily, GLMLikelihood, build_glm_uncertainty
from prsrecal.fitting.families.likelihood import Likelihood
from prsrecal.models import Model, SurvivalModel


class ExponentialLikelihood(GLMLikelihood):
    """The Poisson likelihood with ``expected = exp(eta) * follow_up``."""

    def compute_derivatives(self, eta: Array, chunk: slice) -> tuple[float, Array, Array]:
        """Return the log-likelihood of `chunk` at `eta`, ``event - expected`` and `expected`.

        `chunk` selects rows and `eta` is their log hazard ratio. `expected` is each row's expected
        event count, ``exp(eta) * follow_up``. The log-likelihood is a weighted total.
        """
        event = self.sample.event[chunk].astype(float)
        expected = compute_capped_exp(eta)
        expected *= self.sample.follow_up[chunk]
        return self._sum_weighted(event * eta - expected, chunk), event - expected, expected

    def estimate_starting_intercept(self, offset: Array) -> float:
        """Return ``ln(observed / expected)``, the exact intercept given each row's `offset`."""
        sample = self.sample
        expected = sum(
            self._sum_weighted(compute_capped_exp(offset[chunk]) * sample.follow_up[chunk], chunk)
            for chunk in iterate_row_chunks(sample.n)
        )
        return float(np.log(np.divide(sample.weighted_event_count, expected)))

    def bin_rows(self, x: Array, bin_count: int, limit: float) -> tuple[Likelihood, Array] | None:
        """Bin the one predictor in `x` into `bin_count` bins within +/- `limit`.

        Events and exposure are separate sums in the likelihood, so they are binned separately.
        Return the likelihood and design matrix of the weighted bins, which approximate all rows for
        speed, or None unless `x` holds the intercept and one predictor.
        """
        if len(x) != 2:
            return None
        sample, events = self.sample, self.sample.event_rows
        event_weights = None if sample.weights is None else sample.weights[events]
        event_points, event_totals, _ = compress_by_binning(
            x[1].take(events), event_weights, None, bin_count, limit
        )
        exposure_points, exposures, _ = compress_by_binning(
            x[1], sample.apply_weights(sample.follow_up), None, bin_count, limit
        )
        points = np.concatenate([event_points, exposure_points])
        weights = np.concatenate([event_totals, exposures])
        event = np.arange(len(points)) < len(event_points)
        table = Sample(event, weights, time=1.0 - event)
        return type(self)(table), np.array([np.ones(len(points)), points])


class Exponential(GLMFamily):
    """Exponential regression, which preserves the shape of the source's baseline."""

    name = "exponential"
    title = "Exponential"
    description = "exponential regression on the source's cumulative hazard"
    likelihood = ExponentialLikelihood
    has_log_time_form = True

    def apply_inverse_link(self, lp: Array) -> Array:
        """Convert the log hazard ratios `lp` to hazard ratios."""
        return compute_capped_exp(lp)

    def get_exposure(self, sample: Sample) -> Array:
        """Return each row's follow-up in `sample`, which is its cumulative baseline hazard."""
        return sample.follow_up

    def create_statsmodels_family(self) -> Any:
        """Create the Poisson family with the log link."""
        from statsmodels.genmod.families import Poisson

        return Poisson()

    def prepare_frame(
        self, source: Model, cohort: Cohort, cuts: Sequence[float] = ()
    ) -> ModelFrame:
        """Split `cohort`'s follow-up at `cuts`, and express time as baseline cumulative hazard.

        `cuts` are on the outcome's time scale. Each time t is then replaced by `source`'s H0(t).
        """
        assert isinstance(source, SurvivalModel)
        assert source.baseline is not None
        return convert_to_hazard_scale(
            build_episode_frame(self, source, cohort, cuts), source.baseline
        )

    def build_model(
        self, frame: ModelFrame, final: FittedPredictor, largest: FittedPredictor | None
    ) -> Model:
        """Build the model of `final` on `frame`'s baseline, with intervals from `largest`.

        `final` supplies the coefficients. `largest` is the unshrunk fit with all candidate
        predictors; if it is None, the model stores no uncertainty.
        """
        return build_parametric_model(frame, final.lp, 1.0, build_glm_uncertainty(largest))


EXPONENTIAL = Exponential()
