"""What may be published of an assessment's thresholds, reclassification and NRI."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from prsrecal._core.arrays import Array
from prsrecal.assessment import decisions
from prsrecal.assessment.improvement import compute_risk_changes
from prsrecal.assessment.metric_store import Cell
from prsrecal.assessment.metrics import Metrics
from prsrecal.assessment.sparse_bins import count_outcomes
from prsrecal.assessment.suppressed_assessment import SuppressedAssessment
from prsrecal.display.counts import CountDependent
from prsrecal.display.row_selection import is_cross_table_protected, select_whole_tables
from prsrecal.display.suppression import suppress_small_counts
from prsrecal.display.tables import TableSchema, TypedTable

_CROSS_TABLE = TableSchema(counts=("n", "events"), row_structure="cross_table")


class SuppressedDecisions(SuppressedAssessment):
    """The tables at risk thresholds.

    The whole cohort's tables lose their small cells. A group's table is whole or absent.
    """

    def build_tables(self, thresholds: Sequence[float]) -> dict[str, pd.DataFrame]:
        """Return the tables for the risk `thresholds`, with small counts suppressed.

        The key ``thresholds`` (classification measures) needs thresholds, ``improvement`` (NRI and
        IDI) needs two models with risks, and ``reclassification`` needs both.
        """
        tables = {}
        if thresholds:
            tables["thresholds"] = self.at_thresholds(thresholds)
        if len(self.store.risk_model_names) > 1:
            if thresholds:
                tables["reclassification"] = self.reclassification(thresholds)
            tables["improvement"] = self.improvement(thresholds or None)
        return tables

    @property
    def model_pair(self) -> tuple[str, str]:
        """The names of the models before and after reclassification."""
        return self.analysis.select_model_pair(self.store.risk_model_names)

    def _get_metrics(self, model_name: str, level: Any) -> Metrics:
        """Return the metrics of `model_name` in the group `level`, or overall if that is None."""
        return self.store.get_metrics(Cell(model_name, self.by, level))

    def _select_groups(self, assign_codes: Callable[[Any], Array], code_count: int) -> list[Any]:
        """Return the subgroups whose table of outcome by category discloses no small count.

        ``assign_codes(level)`` gives the category, out of `code_count`, of each person in the
        subgroup `level`. The summed table of the omitted subgroups has no small count either.
        """
        model_name, tables = next(iter(self.kinds)), {}
        for level in self.assessment.counts.index:
            event = self._get_metrics(model_name, level).cohort.sample.event
            tables[level] = count_outcomes(event, assign_codes(level), code_count)
        candidates = list(self.counts["n"].sort_values(kind="stable").index)
        return select_whole_tables(tables, candidates, self.rule)

    def at_thresholds(self, thresholds: Sequence[float]) -> pd.DataFrame:
        """Tabulate sensitivity, specificity, predictive values and net benefit at `thresholds`.

        Rows are omitted if they would disclose a small count of events or non-events between two
        risk thresholds. A subgroup keeps all its thresholds or none.
        """
        table, grid = (
            self.assessment.at_thresholds(thresholds),
            decisions.validate_thresholds(thresholds),
        )
        masks: dict[Cell, Array] = {}
        for name in self.store.risk_model_names:
            if self.by:
                categories = {
                    level: decisions.count_thresholds_reached(self._get_metrics(name, level), grid)
                    for level in self.assessment.counts.index
                }
                visible_levels = self._select_groups(categories.__getitem__, len(grid) + 1)
                for level in categories:
                    masks[Cell(name, self.by, level)] = np.full(len(grid), level in visible_levels)
            else:
                masks[Cell(name)] = self._select_thresholds(self._get_metrics(name, None), grid)
        for difference, (new, old) in self.store.get_pairs(self.by).items():
            if new in masks and old in masks:
                masks[difference] = masks[new] & masks[old]
        indices = grid.searchsorted(table.index.get_level_values("threshold"))
        row_keys = zip(self._list_row_cells(table), indices, strict=True)
        return table[[masks[cell][index] for cell, index in row_keys]]

    def reclassification(self, thresholds: Sequence[float]) -> pd.DataFrame:
        """Cross-tabulate two models' risk categories, omitting rows that disclose a small count.

        `thresholds` are the category boundaries. A subgroup keeps its whole table or none of it.
        """
        table = self.assessment.reclassification(thresholds)
        if not self.by:
            return table[self._select_cross_table_cells(table, thresholds)[0]]
        visible_levels = self._select_reclassified_groups(thresholds)
        return table[table.index.get_level_values("group").isin(visible_levels)]

    def _select_reclassified_groups(self, thresholds: Sequence[float]) -> list[Any]:
        """Return the subgroups whose reclassification table at `thresholds` has no small count."""
        grid = decisions.validate_thresholds(thresholds)
        category_count = len(grid) + 1

        def assign_cells(level: Any) -> Array:
            """Code each person in subgroup `level` by their risk categories under two models.

            The code is ``before * category_count + after``.
            """
            before, after = (
                decisions.count_thresholds_reached(self._get_metrics(name, level), grid)
                for name in self.model_pair
            )
            return before * category_count + after

        return self._select_groups(assign_cells, category_count**2)

    def _select_cross_table_cells(
        self, table: pd.DataFrame, thresholds: Sequence[float]
    ) -> tuple[Array, bool]:
        """Return a mask of the publishable rows of `table`, and whether the NRI is publishable.

        `table` is the whole cohort's reclassification table, with a row per pair of risk categories
        that `thresholds` bound. The NRI discloses how many people move up and down. It is withheld
        if those totals, with the row and column totals, would reveal a suppressed small count.
        """
        categories = pd.Index(
            decisions.format_risk_categories(decisions.validate_thresholds(thresholds))
        )
        before, after = (categories.get_indexer(table.index.get_level_values(i)) for i in (0, 1))
        counts = table.set_axis(pd.MultiIndex.from_arrays([before, after, np.sign(after - before)]))
        is_visible = suppress_small_counts(TypedTable(counts, _CROSS_TABLE), self.rule).is_visible
        if is_cross_table_protected(counts, is_visible, self.rule):
            return is_visible, True
        without_directions = TypedTable(counts.droplevel(-1), _CROSS_TABLE)
        return suppress_small_counts(without_directions, self.rule).is_visible, False

    def improvement(self, thresholds: Sequence[float] | None) -> pd.DataFrame:
        """Tabulate the IDI, the continuous NRI, and the categorical NRI at risk `thresholds`.

        An NRI is omitted if it would disclose a small count of people whose risk moves up or down.
        """

        def assign_directions(level: Any) -> Array:
            """Return 0, 1 or 2 for each person in `level` whose risk falls, stays or rises."""
            old, new = (self._get_metrics(name, level) for name in self.model_pair)
            return compute_risk_changes(old, new, None)["nri_continuous"].astype(np.intp) + 1

        table = self.assessment.improvement(thresholds)
        visible_levels = {"idi": list(self.counts.index), "nri": []}
        if self.by:
            visible_levels["nri_continuous"] = self._select_groups(assign_directions, 3)
            if thresholds:
                visible_levels["nri"] = self._select_reclassified_groups(thresholds)
        else:
            move_counts = count_outcomes(self.store.cohort.sample.event, assign_directions(None))
            overall = CountDependent(["all"], move_counts.ravel().tolist(), [])
            visible_levels["nri_continuous"] = suppress_small_counts(overall, self.rule)
            if thresholds:
                cross_table = self.assessment.reclassification(thresholds)
                if self._select_cross_table_cells(cross_table, thresholds)[1]:
                    visible_levels["nri"] = ["all"]
        names = table.index.get_level_values("measure").str.replace("_(non)?events", "", regex=True)
        levels = table.index.get_level_values("group") if self.by else ["all"] * len(table)
        return table[
            [level in visible_levels[name] for level, name in zip(levels, names, strict=True)]
        ]
