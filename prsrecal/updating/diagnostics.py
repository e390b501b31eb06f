"""Tests of an updated model's assumptions, on data that the caller passes again."""

import numpy as np
import pandas as pd

from prsrecal._core.exceptions import require
from prsrecal._numerics.descriptive_statistics import compute_weighted_quantiles
from prsrecal._numerics.event_times import choose_time_resolution, compute_step_multiples
from prsrecal.data import Cohort
from prsrecal.fitting.families import COX, LOGISTIC
from prsrecal.fitting.fit_options import FAST
from prsrecal.inference.estimates import ChiSquareTest, tabulate_rows
from prsrecal.models import BinaryModel, Model, SurvivalModel
from prsrecal.updating.method_designs import build_nested_fits, run_structure_tests
from prsrecal.updating.specification import Specification

_ROUNDING_TOLERANCE = 1e-9
"""The tolerance that keeps a time that is already round from being rounded up."""


def run_curvature_test(model: Model, cohort: Cohort) -> pd.Series:
    """Test the linear predictor of `model` against a restricted cubic spline of it in `cohort`."""
    family = LOGISTIC if isinstance(model, BinaryModel) else COX
    fits = build_nested_fits(Specification(model, family, "spline"), cohort, FAST)
    return pd.Series(run_structure_tests(fits)["no curvature"]._asdict(), name="no curvature")


def run_proportional_hazards_test(model: Model, cohort: Cohort) -> pd.DataFrame:
    """Return the Cox slope of `model` in each third of `cohort`'s events, and test equality."""
    require(
        isinstance(model, SurvivalModel),
        f"Only a survival model has hazards to check; got {type(model).__name__}.",
    )
    event_times = cohort.sample.exit[cohort.sample.event]
    unit = choose_time_resolution(event_times.max())
    tertiles = compute_weighted_quantiles(event_times, None, np.array([1 / 3, 2 / 3]))
    cuts = np.unique(compute_step_multiples(np.ceil(tertiles / unit - _ROUNDING_TOLERANCE), unit))
    cuts = cuts[cuts < event_times.max()]
    require(len(cuts), "The events are at too few distinct times.")
    fits = build_nested_fits(Specification(model, COX, periods=tuple(cuts.tolist())), cohort, FAST)
    names, values, covariance, *_ = fits.reported.parameters
    slopes = pd.DataFrame({"estimate": values, "se": np.sqrt(covariance.diagonal())}, index=names)
    return pd.concat([slopes, tabulate_rows(run_structure_tests(fits), ChiSquareTest)])
