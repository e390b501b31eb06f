"""Derive an assessment with a renamed or an additional model, as a report needs."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import cycle

from prsrecal._core.exceptions import InputError
from prsrecal.assessment.assessment import Assessment
from prsrecal.assessment.assessment_inputs import classify_evidence, predict_models
from prsrecal.assessment.metric_store import Cell
from prsrecal.models import Model


def rename_model(assessment: Assessment, old_name: str, new_name: str) -> Assessment:
    """Rename the model `old_name` to `new_name`, and give the tables the index level ``model``."""

    def get_name(name: str) -> str:
        """Return `new_name` if the model name `name` is `old_name`, and otherwise `name`."""
        return new_name if name == old_name else name

    def rename_keys[Value](values: Mapping[str, Value]) -> dict[str, Value]:
        """Copy `values`, which is keyed by model name, with `old_name` changed to `new_name`."""
        return {get_name(name): value for name, value in values.items()}

    def rename_cells[Value](values: Mapping[Cell, Value]) -> dict[Cell, Value]:
        """Copy `values`, keyed by model and subgroup, with model `old_name` named `new_name`."""
        return {cell._replace(model=get_name(cell.model)): values[cell] for cell in values}

    store, analysis = assessment.store, assessment.analysis
    store = replace(
        store,
        predictions=[rename_keys(predictions) for predictions in store.predictions],
        models=rename_keys(store.models),
        kinds=rename_keys(store.kinds),
        has_model_level=True,
        refitted_aspects=rename_keys(store.refitted_aspects),
        bootstrap_estimates=rename_cells(store.bootstrap_estimates),
        optimism=rename_cells(store.optimism),
    )
    analysis = replace(
        analysis,
        results=rename_keys(analysis.results),
        failure_messages=rename_keys(analysis.failure_messages),
        comparators={
            get_name(name): get_name(other) for name, other in analysis.comparators.items()
        },
        coefficient_tables=rename_keys(analysis.coefficient_tables),
        stability_tables=rename_keys(analysis.stability_tables),
    )
    other_horizons = {
        horizon: rename_model(other, old_name, new_name)
        for horizon, other in assessment.other_horizons.items()
    }
    return replace(assessment, store=store, analysis=analysis, other_horizons=other_horizons)


def add_model(assessment: Assessment, name: str, model: Model) -> Assessment | None:
    """Insert the fixed `model` as the first model of `assessment`, under `name`.

    Returns None if the cohort lacks a column of `model`, or `model` cannot predict at its horizon.
    """
    store = assessment.store
    if not set(model.columns) <= set(store.cohort.table.columns):
        return None
    try:
        kind = classify_evidence(model, store.cohort, "external" in store.kinds.values())
        copies = [predict_models({name: model}, {name: kind}, cohort) for cohort in store.cohorts]
    except InputError:
        return None
    store = replace(
        store,
        predictions=[added | existing for added, existing in zip(cycle(copies), store.predictions)],
        models={name: model} | store.models,
        kinds={name: kind} | store.kinds,
        has_model_level=True,
    )
    other_horizons = {
        horizon: add_model(other, name, model) or other
        for horizon, other in assessment.other_horizons.items()
    }
    return replace(assessment, store=store, other_horizons=other_horizons)
