"""The regression families, which hold everything that differs between kinds of regression."""

import numpy as np

from prsrecal.data import Cohort
from prsrecal.fitting.families.cloglog import CLOGLOG
from prsrecal.fitting.families.cox import COX, COX_WITH_STEPS
from prsrecal.fitting.families.exponential import EXPONENTIAL
from prsrecal.fitting.families.family import Family, ModelFrame
from prsrecal.fitting.families.glm import GLMFamily
from prsrecal.fitting.families.logistic import LOGISTIC
from prsrecal.fitting.families.weibull import WEIBULL
from prsrecal.models import BinaryModel, Model

__all__ = [
    "CLOGLOG",
    "COX",
    "COX_WITH_STEPS",
    "EXPONENTIAL",
    "FAMILIES",
    "LOGISTIC",
    "WEIBULL",
    "Family",
    "ModelFrame",
    "select_default_family",
    "select_level_family",
]

FAMILIES: dict[str, Family] = {
    family.name: family for family in (LOGISTIC, CLOGLOG, EXPONENTIAL, WEIBULL, COX)
}


def select_default_family(source: Model, cohort: Cohort) -> Family:
    """Select the family that updates the survival model `source` in `cohort`.

    It is cloglog if the source has one horizon that the cohort reaches, which avoids assuming
    proportional hazards. It is exponential for a rate table, which preserves the table's shape at
    ages without events. Otherwise it is Cox.
    """
    if source.has_one_horizon and source.horizon:
        is_same_horizon = cohort.horizon is None or np.isclose(cohort.horizon, source.horizon)
        if is_same_horizon and cohort.sample.is_followed_to(source.horizon):
            return CLOGLOG
    return EXPONENTIAL if source.is_table_of_rates else COX


def select_level_family(model: Model) -> GLMFamily:
    """Select the regression family whose intercept is `model`'s calibration-in-the-large."""
    if isinstance(model, BinaryModel):
        return LOGISTIC
    return CLOGLOG if model.has_one_horizon else EXPONENTIAL
