"""Predicted risk by age, at percentiles of a score."""

from collections.abc import Mapping, Sequence
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

from prsrecal._core.columns import TableLike
from prsrecal._core.exceptions import InputError, require
from prsrecal.assessment.score_tables.percentiles import validate_percentages
from prsrecal.models import ModelLike, SurvivalModel, as_model
from prsrecal.models.term_algebra import as_term, replace_subterm
from prsrecal.models.term_classes import Adjusted, Column, Term, is_strictly_increasing

_SCORE_COLUMN = "(score)"
"""The column that replaces the score's term, so that its values can be set directly."""


def risk_by_age(
    model: ModelLike,
    ages: Sequence[float],
    percentiles: Sequence[float] = (1, 20, 50, 80, 99),
    *,
    score: str | Term | None = None,
    reference: TableLike | None = None,
    profile: Mapping[str, Any] | None = None,
    interval: bool | float = False,
) -> pd.DataFrame:
    """Predict cumulative risk from the first age to each later one, at percentiles of a score.

    Parameters
    ----------
    model : SurvivalModel or result
        With age as its time scale.
    ages : sequence of float
    percentiles : sequence of float
    score : str or term, optional
        Needed if the model has several predictors and not exactly one adjusted score.
    reference : table, optional
        A sample that gives the score's percentiles. Without it, the score is standard normal.
    profile : mapping, optional
        The value of each other column that the model reads, such as ``{"sex": "female"}``.
    interval : bool or float
        For a fitted model: add pointwise 95% intervals, or those of another level.

    Returns
    -------
    DataFrame
        A row per age and a column per percentile. With `interval`, each percentile has the
        columns ``risk``, ``lower`` and ``upper``.

    Examples
    --------
    >>> import prsrecal as pr
    >>> model = pr.SurvivalModel.from_incidence(pr.datasets.simulated_rates()[0], {"z": 0.5})
    >>> risk_by_age(model, [40, 60, 80], percentiles=[50, 99]).round(2)
    percentile    50    99
    age
    40          0.00  0.00
    60          0.02  0.07
    80          0.11  0.30
    """
    source, profile = as_model(model), dict(profile or {})
    if not isinstance(source, SurvivalModel):
        raise InputError(f"Risk by age needs a survival model; `model` is {type(source).__name__}.")
    require(
        len(ages) > 1 and is_strictly_increasing(ages),
        f"`ages` must be two or more increasing ages; got {ages}.",
    )
    probabilities = validate_percentages("percentiles", percentiles) / 100
    term = _find_score_term(source, score, profile)
    if reference is None:
        values = np.array([NormalDist().inv_cdf(probability) for probability in probabilities])
    else:
        values = np.nanquantile(term.evaluate(reference), probabilities)
    profiles = pd.DataFrame({_SCORE_COLUMN: values}).assign(**profile)
    risks = replace_subterm(source, term, Column(_SCORE_COLUMN)).predict(
        profiles, start=ages[0], until=list(ages[1:]), interval=interval
    )
    columns = pd.Index(np.ravel(percentiles), name="percentile")
    if interval:
        columns = pd.MultiIndex.from_product([columns, ["risk", "lower", "upper"]])
    # The axes of `by_age` are age, percentile and statistic. The risk at the first age is 0.
    by_age = risks.to_numpy().reshape(len(values), len(ages) - 1, -1).swapaxes(0, 1)
    rows = np.vstack([np.zeros(len(columns)), by_age.reshape(len(ages) - 1, -1)])
    return pd.DataFrame(rows, pd.Index(ages, name="age"), columns)


def _find_score_term(model: SurvivalModel, score: Any, profile: Mapping[str, Any]) -> Term:
    """Return the term of `model` that `score` names.

    If `score` is None, return the only ancestry-adjusted term, or else the only column that is
    absent from `profile`.
    """
    terms = list(dict.fromkeys(model.lp.iter_subterms()))
    if score is not None:
        require(as_term(score) in terms, f"The model has no term {score}. Check `score`.")
        return as_term(score)
    candidates: list[Term] = [term for term in terms if isinstance(term, Adjusted)]
    if not candidates:
        candidates = [
            term for term in terms if isinstance(term, Column) and term.column not in profile
        ]
    require(
        len(candidates) == 1,
        f"The model has {len(candidates)} terms that could be the score. Name the `score`, and "
        "give the model's other columns in `profile`.",
    )
    return candidates[0]
