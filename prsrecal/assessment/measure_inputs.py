"""One model's predictions in one cohort, with the intermediate results that measures share."""

from copy import replace
from functools import cached_property

import numpy as np

from prsrecal._core.arrays import Array, evaluate_in_chunks
from prsrecal._core.exceptions import FitError
from prsrecal._numerics.binning import compress_by_binning
from prsrecal._numerics.descriptive_statistics import compute_weighted_quantiles
from prsrecal.assessment.calibration_regressions import CalibrationRegressions
from prsrecal.assessment.discrimination import compute_concordance, rank_against_cases
from prsrecal.assessment.influence_statistics import Statistic, compute_weighted_mean
from prsrecal.assessment.predictions import Predictions
from prsrecal.data import Binary, Cohort, Sample
from prsrecal.fitting.fit_options import FAST, FitOptions

_MAX_UNBINNED_ROW_COUNT = 20_000
"""A larger resample is binned, which changes its regressions far less than resampling does."""
_RESAMPLE_BIN_COUNT = 128
"""The resolution at which the index of a large resample is binned."""
_RESAMPLE_FIT_OPTIONS = FitOptions(tolerance=1e-3)
"""After a Newton step this small a measure has six correct digits, more than resamples share."""
_MAX_OBSERVED_RISK = 1 - 1e-12
"""An observed risk above this is 1 apart from rounding error."""


class MeasureInputs:
    """The argument of every function that computes a measure.

    Attributes
    ----------
    cohort, predictions
        The people, and one model's predictions for them.
    is_resample : bool
        Whether only point estimates are needed, which allows faster regressions.
    has_follow_up : bool
        Whether the outcome is a time to an event.
    has_binary_outcome : bool
        Whether the outcome is binary, or has a horizon at which it becomes binary.
    uses_cox_regression : bool
        Whether the calibration slope is estimated over follow-up, and not at the horizon.
    """

    def __init__(self, cohort: Cohort, predictions: Predictions, is_resample: bool = False) -> None:
        self.cohort = cohort
        self.predictions = predictions
        self.is_resample = is_resample
        self.has_follow_up = not isinstance(cohort.outcome, Binary)
        self.has_binary_outcome = not self.has_follow_up or cohort.horizon is not None
        self.uses_cox_regression = predictions.link.scale == "hazard" and (
            predictions.risk is None or predictions.hazard is not None
        )

    @property
    def has_risks(self) -> bool:
        """Whether the model predicts absolute risks, and not only a score that ranks people."""
        return self.predictions.risk is not None

    @property
    def risk(self) -> Array:
        """Each person's predicted risk, for a model that `has_risks`."""
        assert self.predictions.risk is not None
        return self.predictions.risk

    @cached_property
    def binary_sample(self) -> Sample:
        """The outcome at the horizon, or at the last follow-up time, with censoring weights."""
        if self.has_binary_outcome:
            return self.cohort.as_binary_sample()
        return self.cohort.sample.dichotomize_at_horizon(self.cohort.sample.follow_up.max())

    @cached_property
    def design(self) -> Sample:
        """The sampling design, which converts influence values to standard errors."""
        return replace(self.cohort.sample, time=None)

    @cached_property
    def ranks(self) -> Array:
        """Each person's rank in predicted risk relative to the cases, for the AUC and C.

        The k-th lowest distinct case value has rank 2k - 1, and values between it and the next have
        rank 2k.
        """
        return rank_against_cases(self.predictions.ranking_values, self.cohort.sample)

    @cached_property
    def observed_risk(self) -> Statistic:
        """The weighted fraction of people who have the event."""
        return compute_weighted_mean(self.binary_sample, self.binary_sample.event)

    @cached_property
    def brier_score(self) -> Statistic:
        """The weighted mean of ``(event - risk) ** 2``."""
        sample, risk = self.binary_sample, self.risk
        squared_errors = evaluate_in_chunks(
            lambda rows: (sample.event[rows] - risk[rows]) ** 2, sample.n
        )
        return compute_weighted_mean(sample, squared_errors)

    @cached_property
    def concordance(self) -> dict[str, Statistic]:
        """Harrell's and Uno's C, under the keys ``harrell_c`` and ``uno_c``."""
        self.require_events()
        return compute_concordance(self.cohort.sample, self.binary_sample, self.ranks)

    @cached_property
    def regressions(self) -> CalibrationRegressions:
        """The regressions that give calibration-in-the-large, the slope and the smooth curve."""
        cohort, binary_sample, predictions = self.cohort, self.binary_sample, self.predictions
        is_large = cohort.sample.n > _MAX_UNBINNED_ROW_COUNT
        if self.is_resample and is_large and self.has_risks and not self.has_follow_up:
            index, weights, event = compress_by_binning(
                predictions.index,
                cohort.sample.weights,
                cohort.sample.event,
                bins=_RESAMPLE_BIN_COUNT,
            )
            binary_sample = Sample(event, weights)
            cohort = replace(cohort, sample=binary_sample)
            predictions = Predictions(
                predictions.link, index, predictions.link.apply_inverse_link(index)
            )
        options = _RESAMPLE_FIT_OPTIONS if self.is_resample else FAST
        return CalibrationRegressions(
            cohort,
            binary_sample,
            predictions,
            self.uses_cox_regression,
            self.cohort.events,
            options,
        )

    @cached_property
    def calibration_errors(self) -> dict[str, float]:
        """The ``mean``, ``median``, ``p90`` and ``max`` of ``abs(smooth curve - risk)``.

        Each is over people, and compares the smoothed observed risk with the predicted risk. They
        are the ICI, E50, E90 and Emax.
        """
        regressions = self.regressions
        errors = regressions.curve_regressions.fitted_risk - regressions.predictions.risk
        np.abs(errors, out=errors)
        weights = regressions.cohort.sample.weights
        mean = np.average(errors, weights=weights)
        median, p90, maximum = compute_weighted_quantiles(
            errors, weights, np.array([0.5, 0.9, 1])
        ).tolist()
        return {"mean": float(mean), "median": median, "p90": p90, "max": maximum}

    def require_events(self) -> None:
        """Raise `FitError` if no one has the event."""
        if not self.binary_sample.weighted_event_count > 0:
            raise FitError("There are no events.")

    def require_both_outcomes(self) -> None:
        """Raise `FitError` if no one, or everyone, has the event."""
        self.require_events()
        if not self.observed_risk.value < _MAX_OBSERVED_RISK:
            raise FitError("Everyone has the event.")
