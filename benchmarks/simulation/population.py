"""Population values of the metrics, computed from true risks without using prsrecal."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

Array = NDArray[Any]
NEWTON_STEP_COUNT = 8
"""The fixed number of iterations in `compute_logistic_slope`, which starts from slope 0."""


def compute_logistic_slope(linear_predictor: Array, true_risk: Array) -> float:
    """Return the calibration slope of `linear_predictor` in a population with `true_risk`.

    Newton's method solves the logistic score equations ``X (true_risk - expit(b X)) = 0``, where
    the rows of X, with shape (2, n_people), are a constant and the centred linear predictor.
    """
    design_matrix = np.array(
        [np.ones(len(linear_predictor)), linear_predictor - linear_predictor.mean()]
    )
    coefficients = np.array([np.log(true_risk.mean() / (1 - true_risk.mean())), 0.0])
    for _ in range(NEWTON_STEP_COUNT):
        fitted = expit(coefficients @ design_matrix)
        coefficients += np.linalg.solve(
            design_matrix * fitted * (1 - fitted) @ design_matrix.T,
            design_matrix @ (true_risk - fitted),
        )
    return float(coefficients[1])


def compute_concordance(
    score: Array,
    event_probability: Array,
    death_probability: Array,
    survival: Array,
    uncensored_probability: Array,
) -> float:
    """Return the concordance of `score`: the weighted share of comparable pairs ranked correctly.

    `event_probability` and `death_probability` are those of each time step, and `survival` is the
    probability of neither by its end; all have shape (n_steps, n_people). Each step is weighted by
    `uncensored_probability`, with shape (n_steps,). An event is compared with everyone who is
    event-free after its step, including those who have died. Tied scores count one half.
    """
    cases = event_probability * uncensored_probability[:, None]
    controls = survival * uncensored_probability[:, None] + np.cumsum(
        death_probability * uncensored_probability[:, None], axis=0
    )
    order = np.argsort(score)
    tie_starts = np.flatnonzero(np.diff(score[order], prepend=-np.inf))
    cases, controls = (
        np.add.reduceat(mass[:, order], tie_starts, axis=1) for mass in (cases, controls)
    )
    concordant_mass = np.sum(cases * (controls.cumsum(axis=1) - controls / 2))
    return float(concordant_mass / (cases.sum(axis=1) @ controls.sum(axis=1)))


def compute_auc(score: Array, true_risk: Array) -> float:
    """Return the probability that a case has a higher `score` than a control, given `true_risk`.

    Tied scores count one half.
    """
    return compute_concordance(
        score, true_risk[None], 0 * true_risk[None], 1 - true_risk[None], np.ones(1)
    )


def compute_population_metrics(predicted_risk: Array, true_risk: Array) -> dict[str, Any]:
    """Return the mean of `true_risk`, and the O/E, AUC and Brier score of `predicted_risk`."""
    return {
        "observed": true_risk.mean(),
        "oe_ratio": true_risk.mean() / predicted_risk.mean(),
        "auc": compute_auc(predicted_risk, true_risk),
        "brier": np.mean(true_risk * (1 - true_risk) + (predicted_risk - true_risk) ** 2),
    }
