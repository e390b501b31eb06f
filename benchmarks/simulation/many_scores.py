"""Compare the AUC of `Stack` in new people with that of scikit-learn's tuned elastic net."""

import warnings

import numpy as np
import pandas as pd
from scipy.special import expit

import prsrecal as pr
from benchmarks.simulation.population import compute_population_metrics
from benchmarks.simulation.study import DrawResult, Study

SCORE_NAMES = [f"s{j}" for j in range(30)]
STACK = pr.Stack({name: pr.BinaryModel.from_score(name) for name in SCORE_NAMES})


def simulate_scores(rng: np.random.Generator, row_count: int) -> pd.DataFrame:
    """Simulate 30 scores for `row_count` people, in five blocks with internal correlation 0.5."""
    block_factors = rng.normal(size=(row_count, 5)).repeat(6, axis=1)
    return pd.DataFrame(
        (block_factors + rng.normal(size=(row_count, 30))) * 0.5**0.5, columns=SCORE_NAMES
    )


def simulate_training_and_test_data(
    rng: np.random.Generator, effect_pattern: str, row_count: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return `row_count` people with outcomes, and 20,000 test people with true risks.

    If `effect_pattern` is ``sparse``, three scores have an effect; otherwise all do. Effects have
    both signs.
    """
    effects = rng.normal(0, 0.08, 30)
    if effect_pattern == "sparse":
        effects = np.bincount([0, 7, 14], [0.35, -0.25, 0.15], 30)
    data, test_data = (
        score_table.assign(true=expit(score_table @ effects - 2.4))
        for score_table in (simulate_scores(rng, row_count), simulate_scores(rng, 20_000))
    )
    return data.assign(y=rng.random(row_count) < data["true"]), test_data


def simulate_draw(rng: np.random.Generator, effect_pattern: str, row_count: int) -> DrawResult:
    """Return each method's test AUC after a fit to `row_count` people under `effect_pattern`."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegressionCV

    data, test_data = simulate_training_and_test_data(rng, effect_pattern, row_count)
    tuning = {"alphas": 1 / np.geomspace(1e-3, 1, 10), "l1_ratios": [0, 0.5, 1], "cv": 5}
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        elastic_net = LogisticRegressionCV(
            **tuning, solver="saga", scoring="neg_log_loss", tol=1e-3, random_state=0
        ).fit(data[SCORE_NAMES], data["y"])
    result = STACK.fit(data, "y")
    risks = {
        "stack": result.predict(test_data).to_numpy(),
        "elastic net": elastic_net.predict_proba(test_data[SCORE_NAMES])[:, 1],
        "unpenalised": expit(
            test_data[SCORE_NAMES] @ result.params[SCORE_NAMES] + result.params["intercept"]
        ),
    }
    true_risk = test_data["true"].to_numpy()
    return {
        name: compute_population_metrics(np.asarray(risk), true_risk)["auc"]
        for name, risk in risks.items()
    }


def summarise_draws(draws: pd.DataFrame) -> pd.Series:
    """Return the mean AUCs of `draws`, and the stack's mean gain with its standard error."""
    gain = draws["stack"] - draws["elastic net"]
    return pd.Series({**draws.mean(), "gain": gain.mean(), "se": gain.sem()})


CELLS = [
    (effect_pattern, row_count)
    for effect_pattern in ("sparse", "dense")
    for row_count in (1500, 6000)
]
STUDY = Study(("truth", "n"), CELLS, 30, simulate_draw, summarise_draws)
