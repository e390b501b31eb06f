"""Compute link functions and their inverses without overflow warnings."""

import numpy as np

from prsrecal._core.arrays import Array

_MAX_EXPONENT = 300
"""The cap on an exponent. The square of exp(300), about 4e260, is still finite in float64."""


def compute_capped_exp(x: Array) -> Array:
    """Return ``exp(min(x, 300))``, whose sums and squares cannot overflow."""
    return np.exp(x if x.max(initial=0) <= _MAX_EXPONENT else np.minimum(x, _MAX_EXPONENT))


def expit(x: Array) -> Array:
    """Convert the log odds `x` to a probability, ``1 / (1 + exp(-x))``."""
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-x))


def logit(risk: Array) -> Array:
    """Convert `risk` to log odds, ``log(risk / (1 - risk))``, which are infinite at 0 and 1."""
    buffer = 1 - risk
    with np.errstate(divide="ignore"):
        odds = np.divide(risk, buffer, out=buffer)
        return np.log(odds, out=buffer)


def cloglog(risk: Array) -> Array:
    """Convert `risk` to a log cumulative hazard, ``log(-log(1 - risk))``."""
    with np.errstate(divide="ignore"):
        return np.log(-np.log1p(-risk))


def invert_cloglog(x: Array) -> Array:
    """Convert the log cumulative hazard `x` to a risk, ``1 - exp(-exp(x))``."""
    return -np.expm1(-compute_capped_exp(np.asarray(x)))
