"""The Cox model: ``H(t) = exp(eta) * H0(t)``, with a new baseline H0 in each stratum."""

from collections.abc import Mapping, Sequence
from copy import replace
from typing import Any

import numpy as np

from prsrecal._core.arrays import Array
from prsrecal._core.columns import GroupFilter
from prsrecal._core.exceptions import FitError
from prsrecal._numerics.event_times import TIE_TOLERANCE, count_times_up_to, find_distinct_times
from prsrecal.data import Cohort, Sample
from prsrecal.fitting.families.cox_baseline import CoxBaseline
from prsrecal.fitting.families.family import Family, FittedPredictor, ModelFrame
from prsrecal.fitting.families.follow_up import build_episode_frame, compute_time_limits
from prsrecal.fitting.families.library_inputs import build_lifelines_input
from prsrecal.fitting.families.likelihood import Likelihood
from prsrecal.fitting.families.partial_likelihood import CoxLikelihood
from prsrecal.models import Model, SurvivalModel, baselines
from prsrecal.models.record import Uncertainty

_LIFELINES_OPTIONS = {"precision": 1e-9, "r_precision": 1e-13, "step_size": 1.0}
"""Full Newton steps and tight stopping rules, so that lifelines reaches the exact maximum."""


class Cox(Family):
    """Cox regression, which uses the source's linear predictor and estimates a new baseline."""

    name = "cox"
    title = "Cox"
    description = "Cox regression, with Efron's method for ties"
    likelihood = CoxLikelihood
    library = "lifelines"
    has_intercept = False

    def __init__(self, smooth: bool) -> None:
        """Store baselines as curves through a few knots if `smooth`, or else as step functions."""
        self.smooth = smooth

    def prepare_frame(
        self, source: Model, cohort: Cohort, cuts: Sequence[float] = ()
    ) -> ModelFrame:
        """Split `cohort`'s follow-up at `cuts`, and stratify it as `source`'s baseline is."""
        assert isinstance(source, SurvivalModel)
        frame = build_episode_frame(self, source, cohort, cuts)
        if not isinstance(source.baseline, baselines.StratifiedBaseline):
            return frame
        strata, names = np.zeros(frame.table.n, dtype=np.intp), list[GroupFilter]()
        for rows, where, _ in baselines.iter_stratum_rows(source.baseline, frame.table):
            if not frame.sample.event[rows].any():
                raise FitError(f"Stratum {dict(where)} has no events, so it can have no baseline.")
            strata[rows] = len(names)
            names.append(where)
        return replace(frame, strata=strata, stratum_names=tuple(names))

    def fit_library(
        self, likelihood: Likelihood, columns: Mapping[str, Array], offset: Array | None
    ) -> tuple[Any, Array]:
        """Fit lifelines' CoxPHFitter on `columns` to `likelihood`'s sample. `offset` is unused."""
        from lifelines import CoxPHFitter

        table, arguments = build_lifelines_input(
            _snap_tied_times(likelihood.sample), columns, likelihood.strata
        )
        fitted = CoxPHFitter().fit(table, **arguments, fit_options=dict(_LIFELINES_OPTIONS))
        return fitted, fitted.params_[list(columns)].to_numpy()

    def build_model(
        self, frame: ModelFrame, final: FittedPredictor, largest: FittedPredictor | None
    ) -> Model:
        """Build the model of `final` with a new baseline for `frame`, and intervals from `largest`.

        The baseline is that of a person at the cohort's means, where `final.lp` is 0.
        """
        horizons = final.lp.cuts
        if frame.horizon and frame.cohort.sample.entry is None:
            horizons = (frame.horizon, *horizons)
        settings = frame.stratum_names, self.smooth, horizons
        baseline = CoxBaseline(final.maximum, *settings)
        uncertainty: tuple[Uncertainty, ...] = ()
        if largest is not None:
            is_same_fit = largest.maximum is final.maximum
            largest_baseline = baseline if is_same_fit else CoxBaseline(largest.maximum, *settings)
            uncertainty = (largest_baseline.build_uncertainty(largest, baseline),)
        return SurvivalModel(
            final.lp,
            baseline.build_curves(),
            horizon=frame.horizon,
            first_entry=compute_time_limits(frame.sample)[0],
            uncertainty=uncertainty,
        )


COX = Cox(smooth=True)
COX_WITH_STEPS = Cox(smooth=False)


def _snap_tied_times(sample: Sample) -> Sample:
    """Return `sample` with each time that is within rounding error of an event time set to it."""
    grid = np.append(0.0, find_distinct_times(sample.exit[sample.event]))

    def snap_times(times: Array) -> Array:
        """Replace each of `times` by the preceding event time, if they differ only by rounding."""
        nearest_event = grid[count_times_up_to(grid[1:], times)]
        return np.where(times <= nearest_event * (1 + 2 * TIE_TOLERANCE), nearest_event, times)

    entry = None if sample.entry is None else snap_times(sample.entry)
    return replace(sample, time=snap_times(sample.exit), entry=entry)
