"""Apply Rubin's rules to arrays whose first axis indexes the m imputations.

The source is Rubin, Multiple Imputation for Nonresponse in Surveys (1987).
"""

from collections.abc import Callable
from typing import Literal

import numpy as np

from prsrecal._core.arrays import Array
from prsrecal._numerics.links import expit, logit
from prsrecal._numerics.normal import compute_normal_critical_value

type PoolingScale = Literal["plain", "log", "logit"]
"""The scale on which estimates are averaged; "plain" is untransformed."""


def compute_between_variance(values: Array) -> Array:
    """Return ``(1 + 1 / m) * B``, the variance that imputation adds to the mean of `values`.

    B is the sample variance of the m estimates along the first axis.
    """
    return (1 + 1 / len(values)) * np.var(values - values[0], axis=0, ddof=1)


def compute_rubin_df(
    within_variance: Array, between_variance: Array, imputation_count: int
) -> Array:
    """Return Rubin's degrees of freedom, ``(m - 1) * (1 + within_variance / between_variance)**2``.

    m is `imputation_count`, and `between_variance` includes the factor ``1 + 1 / m``. Where it is
    0, the result is infinite.
    """
    with np.errstate(all="ignore"):
        return np.where(
            between_variance > 0,
            (imputation_count - 1) * (1 + within_variance / between_variance) ** 2,
            np.inf,
        )


def pool_interval(
    values: Array, lower: Array, upper: Array, scale: PoolingScale = "plain", level: float = 0.95
) -> tuple[Array, Array, Array]:
    """Pool estimates and their confidence limits over m imputations, by Rubin's rules.

    `values`, `lower` and `upper` have shape (m, ...), and `level` is the confidence level. Return
    the estimate and its two limits, each of shape (...). Pooling is on `scale`; where that is not
    finite, as for a proportion of 0, the untransformed result is used, clipped to the valid range.
    """
    untransformed = _pool_untransformed(values, lower, upper, level)
    if scale == "plain":
        return untransformed
    transform: Callable[[Array], Array]
    inverse: Callable[[Array], Array]
    transform, inverse = (np.log, np.exp) if scale == "log" else (logit, expit)
    with np.errstate(all="ignore"):
        transformed = _pool_untransformed(
            transform(values), transform(lower), transform(upper), level
        )
        pooled = np.array([inverse(statistic) for statistic in transformed])
    has_no_interval = np.isnan(untransformed[1])
    is_usable = np.isfinite(pooled).all(axis=0) | (np.isfinite(pooled[0]) & has_no_interval)
    maximum = np.inf if scale == "log" else 1
    estimate, pooled_lower, pooled_upper = (
        np.where(is_usable, preferred, np.clip(fallback, 0, maximum))
        for preferred, fallback in zip(pooled, untransformed, strict=True)
    )
    return estimate, pooled_lower, pooled_upper


def _pool_untransformed(
    values: Array, lower: Array, upper: Array, level: float
) -> tuple[Array, Array, Array]:
    """Pool `values` by Rubin's rules on their own scale; return the mean and its two limits.

    The first axis indexes the imputations. The limits use Student's t at the confidence `level`.

    Each side has its own within-imputation variance, ``mean((limit - value)**2) / z**2``, from
    `lower` or `upper`, so that an asymmetric or widened interval stays so.
    """
    from scipy.special import stdtrit

    mean, between_variance, z = (
        values.mean(axis=0),
        compute_between_variance(values),
        compute_normal_critical_value(level),
    )
    lower_variance, upper_variance = (
        np.mean((limit - values) ** 2, axis=0) / z**2 for limit in (lower, upper)
    )
    t = stdtrit(
        compute_rubin_df((lower_variance + upper_variance) / 2, between_variance, len(values)),
        0.5 + level / 2,
    )
    return (
        mean,
        mean - t * np.sqrt(lower_variance + between_variance),
        mean + t * np.sqrt(upper_variance + between_variance),
    )
