"""Rules that pool the fields of results over imputed copies.

A dataclass declares the rule of a field with ``field(metadata={POOL: rule})``. A rule takes the
field's value in each copy and returns the pooled value.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np
import pandas as pd

from prsrecal._core.messages import Message, Text
from prsrecal._numerics.rubins_rules import PoolingScale
from prsrecal.display.tables import EstimateColumns, TableSchema
from prsrecal.fitting.by_period import Period
from prsrecal.fitting.calibration import SourceCalibration
from prsrecal.inference.estimates import tabulate_rows
from prsrecal.inference.imputation_pooling import pool_estimates, pool_tables, pool_tests
from prsrecal.models.averaging import average_terms
from prsrecal.models.term_algebra import flatten_term
from prsrecal.models.term_classes import Linear

POOL = "pool"
"""The metadata key under which a dataclass field declares its pooling rule."""
_CALIBRATION_SCALES: dict[str, PoolingScale] = {"oe_ratio": "log", "oe_events": "log"}
_PERIOD_SCHEMA = TableSchema(
    estimates=(EstimateColumns("oe_events", scale="log"),), counts=("events",)
)


def pool_fields(copies: Sequence[Any]) -> Any:
    """Pool dataclass `copies` field by field. A field with no rule keeps its first value."""
    pooled_values = {}
    for field in fields(copies[0]):
        if rule := field.metadata.get(POOL):
            pooled_values[field.name] = rule([getattr(copy, field.name) for copy in copies])
    return replace(copies[0], **pooled_values)


def average_numbers(copies: Sequence[float]) -> float:
    """Return the mean of `copies`."""
    return float(np.mean(copies))


def average_counts(copies: Sequence[int]) -> int:
    """Return the mean of `copies`, rounded to an integer."""
    return round(average_numbers(copies))


def average_by_key(copies: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """Return the mean for each key, over the `copies` that have a value for it."""
    return pd.DataFrame(copies).mean().to_dict()


def average_predictors(copies: Sequence[Mapping[str, Linear]]) -> dict[str, Linear]:
    """Return the mean of each named linear predictor that all `copies` have."""
    return {
        name: flatten_term(average_terms([copy[name] for copy in copies]))
        for name in _list_shared_keys(copies)
    }


def select_majority_messages(copies: Sequence[Sequence[Text]]) -> tuple[Text, ...]:
    """Return the messages whose template occurs in at least half of `copies`.

    Each takes its counts from the first copy in which it occurs.
    """
    templates_by_copy = [{Message(text).strings for text in copy} for copy in copies]
    copy_counts = Counter(template for templates in templates_by_copy for template in templates)
    pending = {template for template, count in copy_counts.items() if 2 * count >= len(copies)}
    selected: list[Text] = []
    for copy, templates in zip(copies, templates_by_copy, strict=True):
        selected += [text for text in copy if Message(text).strings in pending]
        pending -= templates
    return tuple(selected)


def pool_calibration(copies: Sequence[SourceCalibration]) -> SourceCalibration:
    """Pool the measures, tests and periods that all `copies` have, by Rubin's rules."""
    return replace(
        copies[0],
        measures=pool_estimates([copy.measures for copy in copies], _CALIBRATION_SCALES),
        tests=pool_tests([copy.tests for copy in copies]),
        periods=_pool_periods([copy.periods for copy in copies]),
    )


def _pool_periods(copies: Sequence[Mapping[str, Period]]) -> dict[str, Period]:
    """Pool the observed and expected events of each period that all `copies` have."""
    if not (names := _list_shared_keys(copies)):
        return {}
    tables = [tabulate_rows({name: copy[name] for name in names}, Period) for copy in copies]
    # If the outcome was not imputed, an unweighted `observed` column stays an integer.
    is_identical = all(table["observed"].equals(tables[0]["observed"]) for table in tables)
    schema = replace(_PERIOD_SCHEMA, labels=("observed",)) if is_identical else _PERIOD_SCHEMA
    return {name: Period(*row) for name, *row in pool_tables(tables, schema).itertuples()}


def _list_shared_keys(copies: Sequence[Mapping[str, object]]) -> list[str]:
    """Return the keys that all `copies` have, in the order of the first copy."""
    return [key for key in copies[0] if all(key in copy for copy in copies)]
