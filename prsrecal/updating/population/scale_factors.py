"""SCORE2's recalibration: two scale factors from registry risks."""

from collections.abc import Mapping, Sequence
from copy import replace
from typing import Any

import numpy as np
import pandas as pd

from prsrecal._core.arguments import validate_float
from prsrecal._core.categorical import format_level
from prsrecal._core.columns import Table, TableLike
from prsrecal._core.exceptions import require
from prsrecal._core.messages import Setting
from prsrecal.models import BinaryModel, Model, ModelLike, SurvivalModel, as_model
from prsrecal.models.baseline_curves import HorizonBaseline
from prsrecal.models.baselines import iter_curves
from prsrecal.models.coefficients import linear
from prsrecal.models.term_algebra import combine_terms
from prsrecal.models.term_classes import Column, Link, Switch, Term

type ScaleFactors = Sequence[float] | Mapping[Any, Any] | pd.Series | pd.DataFrame


def scale_factors(
    table: TableLike, expected: str = "expected", observed: str = "observed", by: str | None = None
) -> pd.Series | pd.DataFrame:
    """Fit SCORE2's two scale factors to expected and registry risks, by least squares.

    ``ln(-ln(1 - observed)) = scale1 + scale2 * ln(-ln(1 - expected))``

    Parameters
    ----------
    table : table
        A row per age band, and per level of `by`.
    expected, observed : str
        The model's risk at the band's mean risk factors, and the registry's, as proportions.
    by : str, optional
        A column, such as sex, each level of which gets its own factors.

    Returns
    -------
    Series or DataFrame
        ``scale1`` and ``scale2``, to pass to `rescale`; with `by`, a row per level.

    Examples
    --------
    >>> import prsrecal as pr
    >>> bands = {"expected": [0.02, 0.05, 0.11], "observed": [0.03, 0.06, 0.11]}
    >>> pr.scale_factors(bands).round(2).to_dict()
    {'scale1': -0.51, 'scale2': 0.77}
    """
    bands = Table(table, [expected, observed, *([by] if by else [])])
    for name in bands.columns:
        require(
            bands.find_missing(name) is None, f"{name!r} has missing values. Leave those rows out."
        )
    expected_cloglog, observed_cloglog = (
        Link(Column(name), "risk", "cloglog").values(bands) for name in (expected, observed)
    )
    factors = {}
    for level, row_indices in (
        bands.get_labels(by).iterate_groups() if by else [(None, np.arange(bands.n))]
    ):
        require(
            len(set(expected_cloglog[row_indices])) > 1,
            f"Two factors need two or more different values of {expected!r}.",
        )
        factors[level] = np.polynomial.polynomial.polyfit(
            expected_cloglog[row_indices], observed_cloglog[row_indices], 1
        )
    frame = pd.DataFrame(factors, index=["scale1", "scale2"]).T.rename_axis(by)
    return frame if by else frame.iloc[0].rename(None)


def rescale(
    model: ModelLike, factors: ScaleFactors, by: str | None = None, horizon: float | None = None
) -> Model:
    """Apply SCORE2-style factors: ``risk = 1 - exp(-exp(scale1 + scale2 * ln(-ln(1 - source))))``.

    Parameters
    ----------
    model : model or result
    factors : pair, mapping or table
        ``(scale1, scale2)``; a mapping from each level of `by` to a pair; or what
        `scale_factors` returns.
    by : str, optional
        The column of levels, such as sex or risk region.
    horizon : float, optional
        For a survival model, the time that the factors are for. The result gives that risk only.

    Returns
    -------
    model

    Examples
    --------
    SCORE2's factors for men in its low-risk region:

    >>> import prsrecal as pr
    >>> local = pr.rescale(pr.BinaryModel.from_risk("score2"), (-0.5699, 0.7476))
    >>> local.predict({"score2": [0.1]}).round(4).tolist()
    [0.0998]
    """
    source = as_model(model)
    require(source.has_risks, "`model` is a raw score, which has no risks to rescale.")
    if isinstance(factors, pd.DataFrame):
        by, factors = by or factors.index.name, dict(factors.iterrows())
    by_level = isinstance(factors, Mapping) and "scale1" not in factors
    require(
        by_level == (by is not None),
        f"Give `by` if and only if `factors` has a pair per level; got by={by!r}.",
    )
    horizon = source.horizon if horizon is None else validate_float("horizon", horizon, above=0)
    log_hazard = _build_log_hazard_term(source, horizon)
    lp: Term
    if by is None or not isinstance(factors, Mapping):
        lp = _apply_factors(log_hazard, factors)
    else:
        lp = Switch(
            by,
            tuple(map(format_level, factors)),
            tuple(_apply_factors(log_hazard, pair) for pair in factors.values()),
        )
    settings: dict[str, Any] = {
        "horizon": horizon,
        "origin": replace(source.origin, lone_score=False),
        "inputs": source.inputs,
        "subdistribution": source.subdistribution,
    }
    if isinstance(source, BinaryModel):
        lp = Link(lp, "cloglog", "logit")
        return BinaryModel(lp, **settings)
    assert horizon is not None
    return SurvivalModel(lp, HorizonBaseline(horizon), **settings)


def _apply_factors(log_hazard: Term, factors: Any) -> Term:
    """Return the term ``scale1 + scale2 * log_hazard``, for one pair of `factors`."""
    if isinstance(factors, Mapping | pd.Series):
        factors = [factors.get("scale1"), factors.get("scale2")]
    require(
        np.shape(factors) == (2,),
        f"`factors` must be two factors, scale1 and scale2; got {factors!r}.",
    )
    return combine_terms(
        validate_float("scale1", factors[0]),
        [(validate_float("scale2", factors[1], above=0), log_hazard)],
    )


def _build_log_hazard_term(source: Model, horizon: float | None) -> Term:
    """Return a term for ``ln(-ln(1 - risk))``, where risk is that of `source` at `horizon`."""
    if isinstance(source, BinaryModel):
        require(
            source.horizon in (None, horizon),
            f"`horizon` is {horizon}, but the model's risk is for {source.horizon}.",
        )
        return Link(source.lp, "logit", "cloglog")
    require(horizon, t"Give {Setting('horizon')}: the time that the factors are for.")
    require(
        not source.competing and not source.lp.cuts and not next(iter_curves(source.baseline))[0],
        "`model` has competing risks, time-varying effects or a stratified baseline, so its risk "
        "is not one term. Put its risks in a column, and rescale "
        "SurvivalModel.from_risk(column, horizon).",
    )
    baseline_model = replace(source, lp=linear({}), uncertainty=(), typical=None)
    hazard = -np.log1p(-baseline_model.predict({"placeholder": [0]}, horizon).item())
    require(hazard > 0, f"The model's risk at {horizon:g} is 0, which no factor changes.")
    return combine_terms(np.log(hazard), [(1.0, source.lp)])
