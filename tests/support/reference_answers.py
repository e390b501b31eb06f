"""The stored reference values, and the source models and outcomes that they were computed for."""

import json
from functools import cache
from pathlib import Path

import numpy as np

import prsrecal as pr
from tests.reference.cohorts import COEFFICIENTS

LOGISTIC_SOURCE = pr.BinaryModel.from_coefficients(COEFFICIENTS, intercept=-1)
BASELINE = pr.WeibullBaseline(rate=0.05, shape=1.2)
SURVIVAL_SOURCE = pr.SurvivalModel.from_coefficients(COEFFICIENTS, BASELINE)
INDEX_SOURCE = pr.SurvivalModel.from_coefficients({"pi": 1}, BASELINE)
INDEX_VALUES = np.array([-1, 0.25, 1.5])
_SETTINGS = {"weights": "weight", "cluster": "family", "prevalence": 0.05, "entry": "entry"}


@cache
def load_reference_values(script):
    """Return the cached JSON output of the reference script named `script`."""
    path = Path(__file__).parents[1] / "reference" / f"{script}.json"
    return json.loads(path.read_text(encoding="utf-8"))


def list_reference_cases(script, section):
    """Return each (cohort name, design) for which `section` of `script` has reference values."""
    return [
        (name, design)
        for name, values_by_design in load_reference_values(script)[section].items()
        for design in values_by_design
    ]


def _parse_design(design):
    """Return the outcome's keyword arguments for a `design` such as "weights+cluster"."""
    return {option: _SETTINGS[option] for option in design.split("+") if option != "plain"}


def build_binary_outcome(design):
    """Return the binary outcome for `design`, with no small-sample correction, as in R."""
    settings = _parse_design(design) | ({"matched": False} if "prevalence" in design else {})
    return pr.Binary("event", **settings, small_sample=False)


def build_survival_outcome(design, event="event", **overrides):
    """Return the survival outcome of the column `event` for `design`, with any `overrides`.

    As in R, it uses one marginal censoring curve and no small-sample correction.
    """
    settings = {"censoring": "marginal", "small_sample": False} | _parse_design(design) | overrides
    return pr.TimeToEvent("exit" if "entry" in design else "time", event, **settings)


def assert_fit_matches_reference(result, reference, names=None):
    """Assert that the coefficients `names` of `result`, and their covariance, match `reference`."""
    names = names or result.params.index
    covariance = np.atleast_2d(reference["covariance"])
    standard_errors = np.sqrt(np.diag(covariance))
    np.testing.assert_allclose(result.params[names], reference["params"], rtol=1e-6)
    np.testing.assert_allclose(result.bse[names], standard_errors, rtol=1e-6)
    scaled_difference = (result.cov_params().loc[names, names] - covariance) / np.outer(
        standard_errors, standard_errors
    )
    np.testing.assert_allclose(scaled_difference, 0, atol=2e-6)
