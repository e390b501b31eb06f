"""Read a published model from a small table that a user has copied from the paper."""

import math
import re
from pathlib import Path
from typing import Any

import pandas as pd

from prsrecal._core.categorical import normalize_synonym
from prsrecal._core.column_names import normalize_column_name
from prsrecal._core.columns import GroupFilter
from prsrecal._core.exceptions import InputError, require
from prsrecal._core.messages import suggest_closest_name
from prsrecal.files.coefficient_rows import (
    TRANSFORM_COLUMNS,
    CoefficientRow,
    build_model_from_rows,
    is_constant_name,
)
from prsrecal.files.table_reader import TableReader
from prsrecal.models import Model, SurvivalModel

_TEXT_COLUMNS = ("term", "level")
_NUMERIC_COLUMNS = ("coefficient", "ratio", "time", *TRANSFORM_COLUMNS)
_CANONICAL_NAME_BY_KEY = {
    normalize_column_name(name): name for name in (*_TEXT_COLUMNS, *_NUMERIC_COLUMNS)
} | {
    **dict.fromkeys(("beta", "coef", "estimate"), "coefficient"),
    **dict.fromkeys(("hazardratio", "hr", "oddsratio", "or", "exp(coef)"), "ratio"),
    **dict.fromkeys(("predictor", "variable"), "term"),
    "center": "centre",
}
_IGNORED_COLUMN_KEYS = {
    *("se", "stderror", "statistic", "p", "pvalue", "lower", "upper"),
    *("note", "notes", "remarks", "comment", "rowname"),
}
_MAX_COEFFICIENT_ROWS = 10_000
_RATIO_TOLERANCE = 0.06
"""The accepted difference between a ratio and exp(coefficient), which papers round to 0.1."""


def read_published_model(path: Path, is_survival: bool, decimal: str | None) -> Model:
    """Read the model in `path`, a table of coefficients or of survival by group and time.

    With no intercept or baseline the model only ranks people, and is a `SurvivalModel` if
    `is_survival` is true. `decimal` is the table's decimal mark, if that is ambiguous.
    """
    reader = TableReader(path, decimal=decimal)
    name_by_key = {normalize_column_name(name): name for name in reader.names}
    if len(name_by_key) == 3 and {"time", "survival"} < set(name_by_key):
        time, survival = name_by_key.pop("time"), name_by_key.pop("survival")
        (group,) = name_by_key.values()
        table = reader.select_columns(None, text=group, numeric=[time, survival]).read_all()
        return SurvivalModel.from_survival_table(table, group, time, survival)
    rows_by_group = _read_rows_by_group(reader, name_by_key)
    all_rows = [row for rows in rows_by_group.values() for row in rows]
    try:
        models = {
            conditions: build_model_from_rows(rows, all_rows, is_survival)
            for conditions, rows in rows_by_group.items()
        }
        return _combine_group_models(models)
    except InputError as error:
        raise InputError(t"{path}: {error.message}") from error


def _parse_group_header(header: str) -> GroupFilter:
    """Parse a `header` like ``female`` or ``sex=F & black=1`` into (column, level) conditions.

    The result is empty if the header does not name a group.
    """
    if normalize_synonym(header) in ("female", "male"):
        return (("sex", normalize_synonym(header)),)
    pairs = [condition.split("=") for condition in re.split("[&,]", header)]
    if not all(len(pair) == 2 and all(map(str.strip, pair)) for pair in pairs):
        return ()
    return tuple((column.strip(), level.strip()) for column, level in pairs)


def _resolve_columns(
    path: Path, name_by_key: dict[str, str], groups: dict[str, GroupFilter]
) -> dict[str, str]:
    """Validate the header of the coefficient table `path`, and map standard names to its names.

    For example, ``coefficient`` may map to ``Beta``. `name_by_key` has all the file's columns by
    normalised name, and `groups` has those that hold one subgroup's coefficients, such as
    ``female``.
    """
    columns = {
        _CANONICAL_NAME_BY_KEY[name_key]: name
        for name_key, name in name_by_key.items()
        if name_key in _CANONICAL_NAME_BY_KEY
    }
    require(
        "term" in columns and bool({"coefficient", "ratio"} & set(columns)) != bool(groups),
        f"{path} is not a model. A table of coefficients has the columns term and coefficient "
        "or, in place of the second, hazard_ratio, odds_ratio or a column of coefficients for each "
        "group, such as female and male.",
    )
    require(len(set(groups.values())) == len(groups), f"{path} has two columns for the same group.")
    columns |= {name: name for name in groups}
    for name_key, name in name_by_key.items():
        require(
            name in columns.values() or name_key in _IGNORED_COLUMN_KEYS,
            f"{path}: the column {name!r} would have no effect on the model, so remove or rename "
            f"it. {suggest_closest_name(name, (*_TEXT_COLUMNS, *_NUMERIC_COLUMNS, 'note'))}",
        )
    return columns


def _read_rows_by_group(
    reader: TableReader, name_by_key: dict[str, str]
) -> dict[GroupFilter, list[CoefficientRow]]:
    """Read a coefficient table from `reader`, and return its rows for each subgroup's equation.

    `name_by_key` has the file's columns by normalised name. A key of the result is a subgroup's
    (column, level) pairs, such as ``(("sex", "female"),)``, or ``()`` if there are no subgroups.
    """
    path = reader.path
    groups = {name: group for name in reader.names if (group := _parse_group_header(name))}
    columns = _resolve_columns(path, name_by_key, groups)
    text = [columns[name] for name in _TEXT_COLUMNS if name in columns]
    numeric = [columns[name] for name in (*_NUMERIC_COLUMNS, *groups) if name in columns]
    table = reader.select_columns(columns, text, numeric).read_all()
    require(
        len(table) <= _MAX_COEFFICIENT_ROWS,
        f"{path} has over {_MAX_COEFFICIENT_ROWS:,} rows, the limit for a model.",
    )
    groups = groups or {"coefficient": ()}
    rows_by_group: dict[GroupFilter, list[CoefficientRow]] = {
        group: [] for group in groups.values()
    }
    for row_number, cells in enumerate(table.to_dict("records"), 1):
        row = {name: value for name, value in cells.items() if pd.notna(value)}
        if "ratio" in row and "term" in row:
            row["coefficient"] = _convert_ratio(row.pop("ratio"), row, f"{path}: row {row_number}")
        coefficients = {group: row.pop(name) for name, group in groups.items() if name in row}
        require(
            "term" in row and len(coefficients) == len(groups),
            f"{path}: row {row_number} needs a term and a coefficient. Write 0 for a reference "
            "level, and for a term that a group's equation lacks.",
        )
        for group, coefficient in coefficients.items():
            rows_by_group[group].append(row | {"coefficient": coefficient})
    return rows_by_group


def _convert_ratio(ratio: float, row: CoefficientRow, location: str) -> float:
    """Return the coefficient of a table `row` that has the hazard or odds `ratio`: its logarithm.

    A coefficient in `row` takes precedence, but must agree with the ratio up to rounding.
    `location` is the file and row number, for error messages.
    """
    require(
        ratio > 0,
        f"{location} has the ratio {ratio:g}. A ratio is positive; write 1 for a reference level.",
    )
    if "coefficient" not in row:
        require(
            not is_constant_name(row["term"]),
            f"{location}: {row['term']!r} is not a ratio. Put it in a column named coefficient; an "
            "intercept is on the log-odds scale.",
        )
        return math.log(ratio)
    tolerance = math.log1p(_RATIO_TOLERANCE / min(ratio, 1))
    require(
        abs(math.log(ratio) - row["coefficient"]) <= tolerance,
        f"{location} has the coefficient {row['coefficient']:g}, but the logarithm of its ratio "
        f"{ratio:g} is {math.log(ratio):.3g}. Empty the cell that is not per unit of the term.",
    )
    return float(row["coefficient"])


def _combine_group_models(models: dict[GroupFilter, Any]) -> Model:
    """Combine subgroup `models` into one model that applies each person's subgroup equation.

    Each key is a subgroup's (column, level) pairs. Several columns are nested one at a time.
    """
    if () in models and len(models) == 1:
        return models[()]
    first_columns = {conditions[0][0] if conditions else None for conditions in models}
    require(len(first_columns) == 1, "Name the same columns, in one order, above each group.")
    models_by_level: dict[str, dict[GroupFilter, Model]] = {}
    for conditions, model in models.items():
        _, level = conditions[0]
        models_by_level.setdefault(level, {})[conditions[1:]] = model
    submodels = {level: _combine_group_models(nested) for level, nested in models_by_level.items()}
    model_class = type(next(iter(submodels.values())))
    return model_class.by(str(first_columns.pop()), submodels)
