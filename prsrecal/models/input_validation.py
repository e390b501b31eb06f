"""Validate prediction data against a model's categorical levels and numeric scales."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from prsrecal._core.arrays import Array
from prsrecal._core.columns import Table
from prsrecal._core.exceptions import warn
from prsrecal._core.messages import format_row_count
from prsrecal.models.baselines import iter_curves
from prsrecal.models.eligibility import iter_limit_violations
from prsrecal.models.input_scales import InputScale, validate_input_scales
from prsrecal.models.term_classes import (
    Adjusted,
    BaseTerm,
    Column,
    Indicator,
    Limited,
    Link,
    Switch,
)
from prsrecal.models.unseen_levels import mask_unseen_levels

PLAUSIBILITY_SAMPLE_SIZE = 100
"""The number of leading rows whose risks are passed to `warn_if_risks_extreme`."""
_NEAR_ZERO_RISK = 1e-12
_NEAR_ONE_RISK = 1 - 1e-9
"""Risks beyond these bounds in every row indicate a mistranscribed equation."""


def _get_causes(model: Any) -> tuple[Any, ...]:
    """Return `model`, followed by its competing-event model if it has one."""
    return getattr(model, "causes", (model,))


def _iter_terms(model: Any) -> Iterator[BaseTerm]:
    """Iterate over every nested term in the linear predictors of all causes of `model`."""
    return (term for cause in _get_causes(model) for term in cause.lp.iter_subterms())


def collect_known_levels(model: Any) -> dict[str, set[str]]:
    """Collect the levels of each categorical column in the terms and strata of `model`."""
    levels_by_column: dict[str, set[str]] = {}
    for term in _iter_terms(model):
        if isinstance(term, Indicator | Switch):
            levels_by_column.setdefault(term.column, set()).update(term.levels)
    for cause in _get_causes(model):
        for where, _ in iter_curves(getattr(cause, "baseline", None)):
            for column, level in where:
                levels_by_column.setdefault(column, set()).add(level)
    return levels_by_column


def collect_panel_scales(model: Any) -> list[InputScale]:
    """Collect the plausible input ranges that the ancestry adjustments in `model` store.

    They describe the polygenic score and principal components in the reference panel, the sample on
    which each adjustment was fitted.
    """
    return [
        scale for term in _iter_terms(model) if isinstance(term, Adjusted) for scale in term.inputs
    ]


def estimate_input_scales(model: Any, table: Table) -> tuple[InputScale, ...]:
    """Estimate the plausible range of each numeric column of `model` from its training `table`.

    The ranges detect wrong units at prediction. Each is widened to cover any ancestry reference
    sample. Risk columns and `Limited` terms are skipped, because they have explicit bounds.
    """
    terms = list(_iter_terms(model))
    panel_scales = {scale.column: scale for scale in collect_panel_scales(model)}
    risk_terms = (term for term in terms if isinstance(term, Link) and term.source == "risk")
    limited_terms = (term for term in terms if isinstance(term, Limited))
    skipped_columns = {column for term in (*risk_terms, *limited_terms) for column in term.columns}
    scales = []
    for name in dict.fromkeys(term.column for term in terms if isinstance(term, Column)):
        panel_scale = panel_scales.get(name)
        is_component = panel_scale is not None and panel_scale.role == "component"
        if name not in skipped_columns and (
            scale := InputScale.from_values(name, table.get_floats(name), is_component)
        ):
            scales.append(scale.merge_with(panel_scale) if panel_scale else scale)
    return tuple(scales)


def warn_if_risks_extreme(model: Any, risks: Array) -> None:
    """Warn if `model` is a published equation and all `risks` are almost exactly 0 or 1."""
    valid_risks = risks[~np.isnan(risks)]
    are_extreme = (valid_risks > _NEAR_ONE_RISK).all() or (
        (valid_risks > 0) & (valid_risks < _NEAR_ZERO_RISK)
    ).all()
    if len(valid_risks) and are_extreme and not (model.origin.fitted or model.inputs):
        warn(
            "Every risk is almost exactly 0 or 1. Check that the coefficients are logarithms of "
            "ratios, that the paper's mean or centres are included, and the predictors' units."
        )


def validate_prediction_table(model: Any, table: Table, check_inputs: bool) -> Table:
    """Return `table` with its categorical labels respelled to match the levels of `model`.

    Any other level becomes missing, as in `mask_unseen_levels`. If `check_inputs` is True, also
    validate eligibility limits and numeric scales.
    """
    table = mask_unseen_levels(table, collect_known_levels(model))
    if not check_inputs:
        return table
    inputs = {scale.column: scale for scale in (*collect_panel_scales(model), *model.inputs)}
    table = validate_input_scales(table, inputs.values())
    for reason, is_out_of_range in iter_limit_violations(
        (cause.lp for cause in _get_causes(model)), table
    ):
        warn(t"No risk for {format_row_count(int(is_out_of_range.sum()))} with {reason}.")
    return table
