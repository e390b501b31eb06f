"""Random-effects meta-analysis of a model's performance over groups (Debray et al., BMJ 2017)."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from scipy.special import expit, logit, stdtrit

from prsrecal._core.arrays import Array
from prsrecal.inference.estimates import Estimate
from prsrecal.inference.random_effects import RandomEffects

MIN_GROUP_COUNT = 3
"""The number of groups with a usable estimate below which a measure is omitted."""
_Scale = tuple[Callable[..., Array], Callable[..., Array], Callable[..., Array]]
_LOG: _Scale = (np.log, lambda x: 1 / x, np.exp)
_LOGIT: _Scale = (logit, lambda x: 1 / (x * (1 - x)), expit)
_PLAIN: _Scale = (np.asarray, np.ones_like, np.asarray)
_SCALES = {"oe_ratio": _LOG, "slope": _PLAIN, "auc": _LOGIT, "harrell_c": _LOGIT}
"""For each measure: its transformation, the derivative of that, and its inverse."""
_COLUMNS = ["estimate", "lower", "upper", "prediction_lower", "prediction_upper", "tau2", "groups"]


def run_meta_analysis(groups: Sequence[dict[str, Estimate]]) -> pd.DataFrame:
    """Pool each measure over `groups`, each of which maps measure names to estimates.

    The table has a row for each measure, with the mean, its confidence interval, the prediction
    interval for a new group, and tau² on the transformed scale.
    """
    rows = {}
    for measure, (transform, derivative, inverse) in _SCALES.items():
        estimates = [group[measure] for group in groups if measure in group]
        values = np.array([estimate.estimate for estimate in estimates])
        ses = np.array([estimate.se for estimate in estimates])
        with np.errstate(all="ignore"):
            y, variances = transform(values), (ses * derivative(values)) ** 2
        usable = np.isfinite(y) & np.isfinite(variances) & (variances > 0)
        if (group_count := int(usable.sum())) >= MIN_GROUP_COUNT:
            estimate_and_limits, tau2 = _pool_groups(y[usable], variances[usable])
            rows[measure] = (*inverse(estimate_and_limits), tau2, group_count)
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="measure"), _COLUMNS)


def _pool_groups(y: Array, variances: Array) -> tuple[Array, float]:
    """Pool the estimates `y`, which have sampling `variances`, by a random-effects model.

    Return an array of the mean, its 95% confidence limits and its 95% prediction limits, and tau².
    Both intervals use the t distribution with ``len(y) - 1`` degrees of freedom.
    """
    mean, variance, _, tau2 = RandomEffects.from_estimates(y, variances)
    confidence_margin, prediction_margin = stdtrit(len(y) - 1, 0.975) * np.sqrt(
        [variance, variance + tau2]
    )
    return mean + np.array(
        [0, -confidence_margin, confidence_margin, -prediction_margin, prediction_margin]
    ), tau2
