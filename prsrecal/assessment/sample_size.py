"""The sample size of a validation study."""

import numpy as np
import pandas as pd

from prsrecal._core.arguments import validate_float
from prsrecal._core.exceptions import require
from prsrecal._numerics.links import expit
from prsrecal._numerics.normal import build_normal_quadrature, solve_intercept_shift
from prsrecal.inference.estimates import Z
from prsrecal.updating.population.effect_conversions import effect_from_auc

_MAX_AUC = 0.995
_MAX_MEAN_LOGIT = 30
"""The limits of the accepted `auc` and of the size of the mean logit."""
_GRID_POINT_COUNT = 4001
"""The number of quadrature points for expectations over the normal logit."""


def sample_size(
    prevalence: float,
    auc: float,
    *,
    oe_width: float = 0.2,
    slope_width: float = 0.2,
    auc_width: float = 0.1,
    logits: tuple[float, float] | None = None,
) -> pd.DataFrame:
    """Compute the people and events needed to estimate O/E, the slope and the AUC precisely.

    The formulas are those of Riley et al., Stat Med 2021, for a binary outcome and a model that
    is well calibrated. With prevalence p, AUC c, logit x and ``v = risk * (1 - risk)``::

        var(ln O/E) = (1 - p) / (n p)
        var(slope)  = E[v] / (n (E[v] E[v x²] - E[v x]²))
        var(AUC)    = c (1 - c) (1 + (n/2 - 1) ((1 - c)/(2 - c) + c/(1 + c))) / (n² p (1 - p))

    Parameters
    ----------
    prevalence, auc : float
        As anticipated in the new population.
    oe_width, slope_width, auc_width : float
        The full width of each 95% interval.
    logits : (float, float), optional
        The mean and SD of the model's logit, taken as normal. By default they are those that give
        `prevalence` and `auc`.

    Returns
    -------
    DataFrame
        ``n``, ``events``, ``se`` and ``width`` for each measure. Plan for the largest `n`.

    Examples
    --------
    >>> sample_size(0.018, 0.8, oe_width=1, logits=(-5, 2.5))["n"].to_dict()
    {'oe_ratio': 906, 'slope': 4554, 'auc': 4252}
    """
    p, c = validate_float("prevalence", prevalence, 0, 1), validate_float("auc", auc, 0.5, _MAX_AUC)
    arguments = {"oe_ratio": oe_width, "slope": slope_width, "auc": auc_width}
    widths = np.array(
        [
            validate_float(f"The width for {name}", width, above=0)
            for name, width in arguments.items()
        ]
    )
    # The interval of O/E is symmetric on the log scale, so its width is 2 sinh(Z se).
    se = np.array([np.arcsinh(widths[0] / 2), *widths[1:] / 2]) / Z
    z, weights = build_normal_quadrature(_GRID_POINT_COUNT)
    if logits is None:
        sd = effect_from_auc(c, p)
        mean = solve_intercept_shift(p, lambda intercept: weights @ expit(intercept + sd * z))
    else:
        require(
            np.shape(logits) == (2,),
            f"`logits` is the mean and the SD of the model's logit; got {logits!r}.",
        )
        mean = validate_float("The mean logit", logits[0], -_MAX_MEAN_LOGIT, _MAX_MEAN_LOGIT)
        sd = validate_float("Its SD", logits[1], above=0)
    x = mean + sd * z
    v = weights * expit(x) * expit(-x)
    oe_size = (1 - p) / (p * se[0] ** 2)
    slope_size = v.sum() / (se[1] ** 2 * (v.sum() * (v @ x**2) - (v @ x) ** 2))
    # The formula for var(AUC) is a quadratic equation in n.
    auc_term = (1 - c) / (2 - c) + c / (1 + c)
    leading_coefficient = se[2] ** 2 * p * (1 - p) / (c * (1 - c))
    auc_size = float(np.roots([leading_coefficient, -auc_term / 2, auc_term - 1]).max())
    n = np.ceil([oe_size, slope_size, auc_size])
    columns = {"n": n.astype(int), "events": np.ceil(n * p).astype(int), "se": se, "width": widths}
    return pd.DataFrame(columns, index=pd.Index(list(arguments), name="measure"))
