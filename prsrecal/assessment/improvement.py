"""Net reclassification and integrated discrimination (Pencina et al., Stat Med 2008 and 2011)."""

import numpy as np

from prsrecal._core.arrays import Array
from prsrecal.assessment.decisions import count_thresholds_reached
from prsrecal.assessment.influence_statistics import apply_delta_method, compute_weighted_mean
from prsrecal.assessment.metrics import Metrics
from prsrecal.inference.estimates import Estimate

_RISK_TOLERANCE = 1e-8
"""A smaller relative change in risk reflects only the convergence tolerance of two fits."""


def compute_risk_changes(old: Metrics, new: Metrics, thresholds: Array | None) -> dict[str, Array]:
    """Return each person's change in prediction from model `old` to `new`, for the NRI and IDI.

    ``idi`` has the change in risk and ``nri_continuous`` its sign. With `thresholds`, ``nri`` has
    the sign of the change in risk category.
    """
    difference = new.risk - old.risk
    difference = np.where(np.abs(difference) > _RISK_TOLERANCE * old.risk, difference, 0)
    changes = {"nri_continuous": np.sign(difference), "idi": difference}
    if thresholds is None:
        return changes
    old_category = count_thresholds_reached(old, thresholds)
    new_category = count_thresholds_reached(new, thresholds)
    return {"nri": np.sign(new_category - old_category), **changes}


def estimate_improvement(
    old: Metrics, new: Metrics, thresholds: Array | None
) -> dict[str, Estimate]:
    """Estimate the NRI and IDI of `new` over `old`, with their components by outcome.

    Each is the mean of `compute_risk_changes` in those with the event, less its mean in the others.
    """
    sample, statistics = new.binary_sample, {}
    for name, change in compute_risk_changes(old, new, thresholds).items():
        event_gain = compute_weighted_mean(sample, change, sample.event)
        nonevent_gain = compute_weighted_mean(sample, -change, ~sample.event)
        statistics[name] = apply_delta_method(np.add, event_gain, nonevent_gain)
        statistics[f"{name}_events"] = event_gain
        statistics[f"{name}_nonevents"] = nonevent_gain
    return {
        name: Estimate(np.nan) if np.isnan(statistic.value) else statistic.to_estimate(sample)
        for name, statistic in statistics.items()
    }
