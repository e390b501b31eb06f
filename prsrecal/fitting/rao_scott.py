"""The likelihood-ratio test under a sampling design (Rao and Scott, Ann Stat 1984)."""

from collections.abc import Sequence
from copy import replace

import numpy as np
from scipy.special import chdtrc, fdtrc

from prsrecal.fitting.regression_fit import Fit
from prsrecal.inference.estimates import ChiSquareTest


def run_rao_scott_test(larger: Fit, smaller: Fit, tested: Sequence[str]) -> ChiSquareTest:
    """Test the parameters named in `tested`, which `larger` estimates and `smaller` fixes.

    The statistic is the weighted likelihood ratio divided by the mean design effect. The design
    effects are the eigenvalues of ``inv(model-based covariance) @ sandwich covariance``, at the
    smaller fit because the larger one's residuals are too small. The p-value uses Satterthwaite's
    approximation, which allows for unequal design effects.
    """
    sample, tested_count, theta = larger.matrix.sample, len(tested), smaller.theta[larger.active]
    evaluation = larger.matrix.likelihood.evaluate_at(larger.maximum.x, theta)
    maximum = replace(larger.maximum, theta=theta, evaluation=evaluation)
    tested_indices = larger.free.searchsorted(larger.matrix.get_parameter_indices(tested))
    block = np.ix_(tested_indices, tested_indices)
    design_effects = np.linalg.solve(
        np.linalg.inv(maximum.information)[block], maximum.covariance[block]
    )
    effect_sum, cluster_count = float(np.trace(design_effects)), sample.cluster_count
    if not effect_sum > 0 or (cluster_count is not None and cluster_count <= tested_count):
        return ChiSquareTest(np.nan, tested_count, np.nan)
    ratio = max(2 * (larger.loglik - smaller.loglik), 0) / effect_sum
    df = effect_sum**2 / float(np.trace(design_effects @ design_effects))
    p_value = (
        chdtrc(df, df * ratio)
        if cluster_count is None
        else fdtrc(df, df * (cluster_count - 1), ratio)
    )
    return ChiSquareTest(ratio * tested_count, tested_count, float(p_value))
