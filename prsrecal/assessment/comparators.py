"""The comparator of an update with new predictors: the same update without them."""

from collections.abc import Mapping
from typing import Any

from prsrecal.models import BinaryModel, Model, SurvivalModel
from prsrecal.updating.estimator import Estimator
from prsrecal.updating.result import Result


def add_comparators(candidates: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """For each model update that adds predictors, insert the same update without them before it.

    `candidates` are estimators, results and models by name. Comparing an update only with its
    source (the original model) would attribute the gain from recalibration to the new predictors.
    So this comparator is added if it is missing and the source is also a candidate.

    Returns the extended candidates, and a dict from each update's name to its comparator's name.
    """
    fixed_models = [
        model for model in candidates.values() if isinstance(model, BinaryModel | SurvivalModel)
    ]
    extended, comparator_names = dict[str, Any](), dict[str, str]()
    for name, candidate in candidates.items():
        estimator = _get_estimator(candidate)
        if estimator and (reduced := estimator.drop_new_predictors()):
            existing = {**candidates, **extended}
            matches = [other for other in existing if _get_estimator(existing[other]) == reduced]
            comparator = candidate.details.comparator if isinstance(candidate, Result) else reduced
            if matches:
                comparator_names[name] = matches[0]
            elif comparator and any(_is_source(model, estimator) for model in fixed_models):
                comparator_names[name] = "recalibrated"
                if "recalibrated" in existing:
                    comparator_names[name] = f"{name}, without new predictors"
                extended[comparator_names[name]] = comparator
        extended[name] = candidate
    return extended, comparator_names


def format_comparator_notes(comparator_names: Mapping[str, str]) -> list[str]:
    """Return a sentence for each update that says which model to compare it with.

    `comparator_names` maps the name of an update with new predictors to the name of the same update
    without them.
    """
    return [
        f"What the new predictors of {name!r} add is its difference from {comparator!r}, the same "
        "update without them."
        for name, comparator in comparator_names.items()
    ]


def _get_estimator(candidate: object) -> Estimator[Any] | None:
    """Return the estimator that `candidate` is or that produced it, or None for a fixed model."""
    estimator = candidate.estimator if isinstance(candidate, Result) else candidate
    return estimator if isinstance(estimator, Estimator) else None


def _is_source(model: Model, estimator: Estimator[Any]) -> bool:
    """Return whether `model` reads the same columns as a model that `estimator` updates.

    Equality would be too strict, because an estimator may hold that model on another scale.
    """
    return any(model.columns == source.columns for source in estimator.sources.values())
