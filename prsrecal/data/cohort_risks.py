"""Predict a survival model's risk for each person in a cohort."""

from copy import replace

import numpy as np

from prsrecal._core.arrays import Array
from prsrecal.data.cohort import Cohort
from prsrecal.models import Model, SurvivalModel, prediction


def predict_cohort_index_and_risk(
    model: Model, cohort: Cohort, horizon: float, is_training_data: bool = False
) -> tuple[Array, Array]:
    """Predict each person's risk of the event within `horizon` of entry, from a survival `model`.

    Return two arrays: ``log(-log(1 - risk))`` (the "index") and the risk. `is_training_data` states
    that `model` was fitted to `cohort` or to a resample of it, which relaxes the check that the
    prediction window is within the model's follow-up.
    """
    assert isinstance(model, SurvivalModel)
    if model.competing and cohort.may_censor_competing(horizon):
        model = replace(model, competing=None)  # this outcome identifies only the net risk
    entry = cohort.sample.entry
    start = np.zeros(1) if entry is None or not model.has_curve else entry
    return prediction.compute_cloglog_and_risk(
        model, cohort.table, start, start + horizon, is_training_data
    )
