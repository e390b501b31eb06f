"""Combine one model per group into a single binary or survival model."""

from collections.abc import Mapping
from copy import replace
from typing import Any

from prsrecal._core.categorical import format_level
from prsrecal._core.exceptions import require
from prsrecal.models.input_scales import merge_input_scales
from prsrecal.models.record import Origin
from prsrecal.models.term_classes import Switch, Term


def validate_level_models(
    model_class: type, column: str, models: Mapping[Any, Any]
) -> dict[str, Any]:
    """Return `models`, the models or results for each level of `column`, keyed by level label.

    All must be of `model_class`, and agree in `has_risks`, `horizon` and `subdistribution`.
    """
    require(
        isinstance(column, str) and isinstance(models, Mapping) and models,
        "`column` must be a column name, and `models` a dict from each of its levels to a model.",
    )
    models_by_level = {
        format_level(level): getattr(model_or_result, "model", model_or_result)
        for level, model_or_result in models.items()
    }
    require(
        all(isinstance(model, model_class) for model in models_by_level.values()),
        f"Every level needs a {model_class.__name__}.",
    )
    for attribute, message in (
        ("has_risks", "Some of these models give risks, and others only rank people."),
        ("horizon", "These models are for different horizons."),
        ("subdistribution", "Give `subdistribution` to all of these models, or to none."),
    ):
        require(
            len({getattr(model, attribute) for model in models_by_level.values()}) == 1, message
        )
    return models_by_level


def merge_common_fields(column: str, models: Mapping[str, Any]) -> dict[str, Any]:
    """Combine `models`, one per level of `column`, into constructor arguments for a single model.

    The result has the fields that `BinaryModel` and `SurvivalModel` share. Its linear predictor is
    that of each row's level.
    """
    first_model = next(iter(models.values()))
    terms = tuple(_select_branch(model.lp, column, level) for level, model in models.items())
    uncertainty = tuple(
        replace(block, where=(*block.where, (column, level)))
        for level, model in models.items()
        for block in model.uncertainty
        if dict(block.where).get(column, level) == level
    )
    return {
        "lp": Switch(column, tuple(models), terms),
        "horizon": first_model.horizon,
        "uncertainty": uncertainty if all(model.uncertainty for model in models.values()) else (),
        "origin": Origin.from_origins(model.origin for model in models.values()),
        "inputs": merge_input_scales(scale for model in models.values() for scale in model.inputs),
        "subdistribution": first_model.subdistribution,
    }


def _select_branch(lp: Term, column: str, level: str) -> Term:
    """Return the branch of `lp` for `level` if it is a `Switch` on `column`, and otherwise `lp`.

    A `Switch` is a term with a separate expression, or branch, for each category of a column.
    """
    if isinstance(lp, Switch) and lp.column == column and level in lp.levels:
        return lp.terms[lp.levels.index(level)]
    return lp
