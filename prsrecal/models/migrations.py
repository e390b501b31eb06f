"""Migrate a saved model from an earlier format version to the current one."""

import ast
from typing import Any


def migrate_model(model: Any, version: int) -> Any:
    """Migrate the JSON value `model` from format `version` to the current format."""
    for migrate in _MIGRATIONS[version - 1 :]:
        model = migrate(model)
    return model


def _migrate_to_version_2(model: Any) -> Any:
    """Add `origin`, `weighted_by` and `from_rates`, which version 1 left implicit, to `model`."""
    if not isinstance(model, dict):
        return model
    migrated_model = dict(model)
    if model.get("competing"):
        migrated_model["competing"] = _migrate_to_version_2(model["competing"])
    if model.get("baseline") and model.get("typical") and not model.get("follow_up"):
        migrated_model["baseline"] = _mark_as_rates(model["baseline"])
    if isinstance(fit := model.get("fit"), dict):
        migrated_model["origin"] = {"fitted": fit.get("method") != "none", "lone_score": False}
        migrated_model["fit"] = fit | {"weighted_by": _parse_weighting(fit.get("outcome"))}
    return migrated_model


def _mark_as_rates(baseline: Any) -> Any:
    """Set `from_rates` on every piecewise curve in the JSON value `baseline`.

    The flag marks a baseline hazard that comes from population rates by age.
    """
    if not isinstance(baseline, dict):
        return baseline
    if isinstance(strata := baseline.get("baselines"), list):
        return baseline | {"baselines": [_mark_as_rates(stratum) for stratum in strata]}
    return baseline | {"from_rates": True} if baseline.get("kind") == "piecewise" else baseline


def _parse_weighting(outcome: Any) -> str | None:
    """Return "weights" or "prevalence" if the text `outcome` has that keyword, else None.

    `outcome` is text such as ``Binary(event='y', prevalence=0.04)``. It is parsed, never executed.
    The result names the argument that weighted the observations in a saved model's fit.
    """
    try:
        call = ast.parse(outcome, mode="eval").body
    except SyntaxError, TypeError, ValueError, RecursionError, MemoryError:
        return None
    keyword_names = {keyword.arg for keyword in getattr(call, "keywords", ())}
    return next((name for name in ("weights", "prevalence") if name in keyword_names), None)


_MIGRATIONS = (_migrate_to_version_2,)
"""The entry at index i migrates format version i + 1 to version i + 2."""
