"""Baselines with one curve per stratum, and their evaluation for the rows of a table."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Annotated, Literal

import numpy as np
from pydantic import Discriminator

from prsrecal._core.arrays import Array
from prsrecal._core.categorical import partition_by_code
from prsrecal._core.columns import GroupFilter, Table
from prsrecal._core.exceptions import require
from prsrecal.models.baseline_curves import (
    Curve,
    HorizonBaseline,
    PiecewiseBaseline,
    PowerBaseline,
    SmoothBaseline,
    StepBaseline,
    WeibullBaseline,
)


@dataclass(frozen=True)
class StratifiedBaseline:
    """A separate baseline for each of the `levels` of `column`. Strata may be nested."""

    kind: Literal["stratified"] = field(default="stratified", kw_only=True, repr=False)
    column: str
    levels: tuple[str, ...]
    baselines: tuple[Baseline, ...]

    def __post_init__(self) -> None:
        require(
            len(set(self.levels)) == len(self.baselines) > 0,
            f"`baselines` needs one entry for each of the distinct `levels` {self.levels}.",
        )


type Baseline = Annotated[
    WeibullBaseline
    | PiecewiseBaseline
    | SmoothBaseline
    | StepBaseline
    | HorizonBaseline
    | PowerBaseline
    | StratifiedBaseline,
    Discriminator("kind"),
]
type Rows = Array | slice


def iter_curves(
    baseline: Baseline | None, where: GroupFilter = ()
) -> Iterator[tuple[GroupFilter, Curve]]:
    """Yield each stratum of `baseline` as its (column, level) conditions and its curve.

    `where` holds the conditions of the enclosing strata. An unstratified baseline yields one pair,
    and None yields nothing.
    """
    if isinstance(baseline, StratifiedBaseline):
        for level, level_baseline in zip(baseline.levels, baseline.baselines, strict=True):
            yield from iter_curves(level_baseline, (*where, (baseline.column, level)))
    elif baseline is not None:
        yield where, baseline


def iter_stratum_rows(
    baseline: Baseline, table: Table
) -> Iterator[tuple[Rows, GroupFilter, Curve]]:
    """Yield the rows of `table`, the conditions and the curve of each stratum of `baseline`.

    Rows with a missing stratum are omitted.
    """
    if not isinstance(baseline, StratifiedBaseline):
        yield slice(None), (), baseline
        return
    for code, row_indices in partition_by_code(
        table.get_labels(baseline.column).recode_to_levels(baseline.levels)
    ):
        condition = (baseline.column, baseline.levels[code])
        for nested_rows, where, curve in iter_stratum_rows(
            baseline.baselines[code], table.take(row_indices)
        ):
            yield row_indices[nested_rows], (condition, *where), curve


def build_stratified_baseline(curves_by_stratum: dict[GroupFilter, Curve]) -> Baseline:
    """Build a baseline from `curves_by_stratum`. This is the inverse of `iter_curves`."""
    if () in curves_by_stratum:
        return curves_by_stratum[()]
    curves_by_level: dict[str, dict[GroupFilter, Curve]] = {}
    for where, curve in curves_by_stratum.items():
        curves_by_level.setdefault(where[0][1], {})[where[1:]] = curve
    column = next(iter(curves_by_stratum))[0][0]
    return StratifiedBaseline(
        column,
        tuple(curves_by_level),
        tuple(map(build_stratified_baseline, curves_by_level.values())),
    )


def transform_curves(baseline: Baseline, transform: Callable[[Curve], Curve]) -> Baseline:
    """Return `baseline` with `transform` applied to the curve of every stratum."""
    return build_stratified_baseline(
        {where: transform(curve) for where, curve in iter_curves(baseline)}
    )


def evaluate_baseline(
    baseline: Baseline, table: Table, times: Array | float, event: Array | None = None
) -> Array:
    """Evaluate H0 of `baseline` at `times` for each row of `table`, in that row's stratum.

    `times` is a scalar or has one value per row. If the indicator `event` is passed, tied events
    get Efron's correction. An unstratified baseline and a scalar time give a scalar.
    """
    if not isinstance(baseline, StratifiedBaseline):
        time_array = np.asarray(times)
        return (
            baseline.cumulative(time_array)
            if event is None
            else baseline.over_follow_up(time_array, event)
        )
    hazards, time_array = np.full(table.n, np.nan), np.asarray(times)
    for row_indices, _, curve in iter_stratum_rows(baseline, table):
        if event is None:
            hazards[row_indices] = curve.cumulative(
                time_array[row_indices] if time_array.ndim else time_array
            )
        else:
            hazards[row_indices] = curve.over_follow_up(time_array[row_indices], event[row_indices])
    return hazards
