"""Typed tables: schemas that declare what the columns and rows of a result table mean."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from prsrecal._core.arrays import Array
from prsrecal._numerics.rubins_rules import PoolingScale
from prsrecal.display.counts import SuppressedCount

if TYPE_CHECKING:
    import pandas as pd

type RowStructure = Literal[
    "groups", "parts", "cumulative", "cross_table", "groups_then_total", "scores_by_group"
]
"""How the counts in a table's rows add up. `row_selection` has a function for each structure."""


@dataclass(frozen=True)
class EstimateColumns:
    """The columns that hold one estimate, its 95% interval and its standard error.

    `scale` is the scale on which the estimate is approximately normal. In a table with one measure
    per row, it maps the innermost index level to a scale, and unlisted measures are ``plain``.
    """

    estimate: str = "estimate"
    lower: str = "lower"
    upper: str = "upper"
    se: str | None = None
    scale: PoolingScale | Mapping[str, PoolingScale] = "plain"


@dataclass(frozen=True, kw_only=True)
class TableSchema:
    """The role of each column of a table. An undeclared column is a plain number.

    Attributes
    ----------
    estimates : tuple of EstimateColumns
    counts : tuple of str
        Unweighted numbers of people or events. With a `row_structure`, they are the people and then
        the events, or one column if no outcome splits the people.
    fractions : tuple of str
        Fractions of the cohort, which are 0 for a row that holds no one.
    labels : tuple of str
        Columns that identify or describe a row, and are not statistics.
    row_structure : str, optional
        The sums by which one row's counts could be derived from other published counts.
    """

    estimates: tuple[EstimateColumns, ...] = ()
    counts: tuple[str, ...] = ()
    fractions: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    row_structure: RowStructure | None = None


GROUP_TABLE = TableSchema(counts=("n", "events"), row_structure="groups")
"""The schema of a table with a row for each of the disjoint groups that make up a cohort."""
EVALUATION_TABLE = TableSchema(counts=("n", "events"), row_structure="groups_then_total")
"""The schema of the table of `evaluate_score`."""
SCREEN_TABLE = TableSchema(counts=("n", "events"), row_structure="scores_by_group")
"""The schema of the table of `screen`. A row whose ``error`` is set has no counts."""


@dataclass(frozen=True)
class TypedTable:
    """A table with its schema. No renderer accepts it until it has been suppressed.

    Attributes
    ----------
    frame : DataFrame
    schema : TableSchema
    total : int
        For ``parts``, the published total, which may exceed the sum of the rows.
    is_eligible : array of bool, optional
        For ``groups``, false for the rows that are hidden whatever their counts.
    """

    frame: pd.DataFrame
    schema: TableSchema
    total: int = 0
    is_eligible: Array | None = None


@dataclass(frozen=True)
class SuppressedTable:
    """What may be published of a `TypedTable`.

    Attributes
    ----------
    frame : DataFrame
        The visible rows.
    is_visible : array of bool
        One value for each original row.
    row_sizes : list of SuppressedCount
        The first count column of each original row: exact only if the row is visible.
    hidden_labels : list
        The index labels of the hidden rows that have at least `min_count` people. The label of a
        smaller row could identify a person.
    """

    frame: pd.DataFrame
    is_visible: Array
    row_sizes: list[SuppressedCount]
    hidden_labels: list[Hashable]

    @property
    def is_complete(self) -> bool:
        """Whether every row of the original table may be published, so that none was hidden."""
        return bool(self.is_visible.all())

    @property
    def unnamed_row_count(self) -> int:
        """The number of hidden rows with so few people that even their labels are withheld."""
        return len(self.is_visible) - len(self.frame) - len(self.hidden_labels)
