"""Conversions between the ways in which papers report a score's strength."""

from statistics import NormalDist

import numpy as np

from prsrecal._core.arguments import validate_float
from prsrecal._core.arrays import Array
from prsrecal._numerics.links import expit
from prsrecal._numerics.normal import build_normal_quadrature, solve_intercept_shift

_NORMAL = NormalDist()
_AUC_GRID_SIZE = 4001
"""The number of quadrature points for the AUC, which is a double integral over the score."""


def effect_from_auc(auc: float, prevalence: float | None = None) -> float:
    """Return the log odds ratio per SD of a normal score that has this AUC.

    For a rare disease it is ``sqrt(2) * inverse_normal(auc)``. Given the prevalence, it is the
    effect at which a logistic model of a standard normal score has exactly this AUC.

    Parameters
    ----------
    auc : float
        Of the score alone, without age, sex or other covariates.
    prevalence : float, optional

    Examples
    --------
    >>> round(effect_from_auc(0.63), 3), round(effect_from_auc(0.63, prevalence=0.2), 3)
    (0.469, 0.478)
    """
    rare_disease_effect = np.sqrt(2) * _NORMAL.inv_cdf(validate_float("auc", auc, 0.5, 0.995))
    if prevalence is None:
        return float(rare_disease_effect)
    prevalence = validate_float("prevalence", prevalence, 0, 1)
    z, weights = build_normal_quadrature(_AUC_GRID_SIZE)

    def compute_auc(log_effect: float) -> float:
        """Return the AUC when the log odds ratio per SD is ``exp(log_effect)``."""
        lp = np.exp(log_effect) * z
        cases = _compute_case_weights(lp, weights, prevalence)
        controls = weights - cases
        return float(cases @ (np.cumsum(controls) - controls / 2)) / (prevalence * (1 - prevalence))

    return float(np.exp(solve_intercept_shift(auc, compute_auc, np.log(rare_disease_effect))))


def effect_from_r2(r2_liability: float, prevalence: float) -> float:
    """Return the log odds ratio per SD of a normal score that explains this share of liability.

    Under the liability-threshold model the risk at score z is
    ``Phi((sqrt(r2) * z - threshold) / sqrt(1 - r2))``. The effect is the slope that logistic
    regression would find in that population.

    Parameters
    ----------
    r2_liability : float
        Of the score alone, as a proportion.
    prevalence : float

    Examples
    --------
    >>> round(effect_from_r2(0.05, prevalence=0.04), 2)
    0.51
    """
    from scipy.special import ndtr

    r2 = validate_float("r2_liability", r2_liability, 0, 0.95)
    prevalence = validate_float("prevalence", prevalence, 0, 1)
    z, weights = build_normal_quadrature()
    # Logistic regression matches the mean of z * outcome, by its score equation for the slope.
    target = weights @ (z * ndtr((np.sqrt(r2) * z + _NORMAL.inv_cdf(prevalence)) / np.sqrt(1 - r2)))

    def compute_moment(log_effect: float) -> float:
        """Return E[z * risk] for a standardised risk score z, at the given prevalence.

        The log odds ratio per SD of z is ``exp(log_effect)``.
        """
        lp = np.exp(log_effect) * z
        return float(z @ _compute_case_weights(lp, weights, prevalence))

    return float(np.exp(solve_intercept_shift(target, compute_moment)))


def _compute_case_weights(lp: Array, weights: Array, prevalence: float) -> Array:
    """Return ``weights * expit(intercept + lp)``: the mass of cases at each quadrature point.

    The intercept is chosen so that the masses sum to `prevalence`.
    """
    return weights * expit(
        lp + solve_intercept_shift(prevalence, lambda intercept: weights @ expit(intercept + lp))
    )


def convert_to_liability_r2(observed_r2: float, prevalence: float, case_fraction: float) -> float:
    """Convert `observed_r2` from the 0/1 scale to the liability scale.

    The result is ``R² C / (1 + R² C θ)`` (Lee et al., Genet Epidemiol 2012), with
    ``C = (K (1 - K))² / (φ² P (1 - P))``, ``θ = d (d - t)`` and ``d = φ (P - K) / (K (1 - K))``.
    K is `prevalence`, P is the sample's `case_fraction`, t is the liability threshold, and φ is the
    normal density at t.
    """
    threshold = _NORMAL.inv_cdf(1 - prevalence)
    density = _NORMAL.pdf(threshold)
    scale = (prevalence * (1 - prevalence)) ** 2 / (
        density**2 * case_fraction * (1 - case_fraction)
    )
    mean_shift = density / prevalence * (case_fraction - prevalence) / (1 - prevalence)
    return observed_r2 * scale / (1 + observed_r2 * scale * mean_shift * (mean_shift - threshold))
