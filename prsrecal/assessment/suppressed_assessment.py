"""The tables of an assessment that may be published: no row or point rests on a small count."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from prsrecal._core.arrays import Array
from prsrecal._core.categorical import partition_by_code
from prsrecal._numerics.event_times import choose_axis_times
from prsrecal.assessment import calibration_curves, decisions, sparse_bins, survival_curves
from prsrecal.assessment.assessment import Assessment
from prsrecal.assessment.metric_store import Cell
from prsrecal.assessment.metrics import Metrics
from prsrecal.assessment.suppressed_metrics import SuppressedMetrics
from prsrecal.display.disclosure import DisclosureRule
from prsrecal.display.row_selection import smooth_histogram
from prsrecal.display.suppression import suppress_small_counts
from prsrecal.display.tables import GROUP_TABLE, TypedTable
from prsrecal.plots.calibration_plot import MAX_DISCRETE_CURVE_ROWS
from prsrecal.plots.view import select_index_rows


class SuppressedAssessment(SuppressedMetrics[Assessment]):
    """A view with the names of the tables of `Assessment`, so that the plots accept either.

    Curves are of the whole cohort. It has no ROC curve, whose steps can be single people.
    """

    def __init__(self, assessment: Assessment, rule: DisclosureRule) -> None:
        super().__init__(assessment, rule)
        self.kinds, self.outcome = assessment.kinds, assessment.outcome

    @property
    def plot_source(self) -> Assessment | Self:
        """The object to plot: this view or, if small counts are not suppressed, the assessment."""
        return self if self.rule.is_active else self.assessment

    def overall(self) -> Self:
        """Return the assessment of the whole cohort, with small counts still suppressed."""
        return type(self)(self.assessment.overall(), self.rule)

    def split(self, by: str) -> Self:
        """Return the assessment by subgroups of the column `by`, with small counts suppressed."""
        return type(self)(self.assessment.split(by), self.rule)

    @cached_property
    def counts(self) -> pd.DataFrame:
        """The numbers of people and events in each subgroup not suppressed for small counts."""
        table = TypedTable(self.assessment.counts, GROUP_TABLE)
        return suppress_small_counts(table, self.rule).frame

    def _drop_hidden_groups(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return a copy of `table` without the subgroups that are suppressed for small counts."""
        if not self.by:
            return table.copy()
        return table[table.index.get_level_values("group").isin(self.counts.index)].copy()

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """The performance measures, without the subgroups that are suppressed for small counts.

        A measure that is one person's value, the maximum calibration error, is NaN under
        suppression.
        """
        table = self._drop_hidden_groups(self.assessment.metrics)
        table[table.index.get_level_values("measure").isin(self.hidden_measures)] = np.nan
        return table

    @cached_property
    def differences(self) -> pd.DataFrame:
        """The paired differences between models, without subgroups suppressed for small counts."""
        return self._drop_hidden_groups(self.assessment.differences)

    @property
    def along(self) -> pd.DataFrame:
        """The tests of calibration along covariates, without subgroups that have small counts."""
        return self._drop_hidden_groups(self.assessment.along)

    @cached_property
    def along_curves(self) -> pd.DataFrame:
        """O/E and the calibration slope along each covariate, with small counts suppressed.

        Suppressed subgroups are omitted. A suppressed category of a covariate has NaN estimates and
        the ``value`` "(hidden)".
        """
        table = self._drop_hidden_groups(self.assessment.along_curves)
        hidden_points = set()
        for cell in self.store.get_cells(self.by):
            calibrations = self.store.get_covariate_calibrations(cell, self.analysis.along_terms)
            for column, (first_copy, *_) in calibrations.items():
                if first_copy.levels:
                    counts = TypedTable(first_copy.counts, GROUP_TABLE)
                    is_visible = suppress_small_counts(counts, self.rule).is_visible
                    for code in counts.frame.index[~is_visible]:
                        hidden_points.add((cell.model, cell.level, column, first_copy.levels[code]))
        points = zip(
            self._list_row_cells(table),
            table.index.get_level_values("column"),
            table["value"],
            strict=True,
        )
        is_hidden = np.array(
            [
                (cell.model, cell.level, column, value) in hidden_points
                for cell, column, value in points
            ],
            dtype=bool,
        )
        table.loc[is_hidden, table.columns[1:]] = np.nan
        table.loc[is_hidden, "value"] = "(hidden)"
        return table

    def _list_row_cells(self, table: pd.DataFrame) -> list[Cell]:
        """Return the model and subgroup (`Cell`) of each row of `table`, read from its index.

        Without a ``model`` index level the model is the only one. Without ``group``, the subgroup
        is None.
        """
        only_model = next(iter(self.kinds))
        return [
            Cell(row.get("model", only_model), self.by, row.get("group"))
            for row in table.index.to_frame().to_dict("records")
        ]

    def _stack_by_model(self, build_table: Callable[[str, Metrics], pd.DataFrame]) -> pd.DataFrame:
        """Stack ``build_table(model_name, metrics)`` over the models that predict risks."""
        tables = {
            name: build_table(name, self.store.get_metrics(Cell(name)))
            for name in self.store.risk_model_names
        }
        return pd.concat(tables, names=["model"])

    def _build_risk_grouper(self, first_copy: Metrics, bins: int) -> Callable[[Metrics], Array]:
        """Return a function that gives each person's quantile group of risk in one imputed copy.

        There are at most `bins` groups. Adjacent ones are merged until each has enough events and
        non-events in `first_copy` to be published, and every copy uses the same merges.
        """

        def assign_bins(metrics: Metrics) -> Array:
            """Return each person's quantile group of predicted risk, before small groups merge."""
            weights = metrics.cohort.sample.weights
            return calibration_curves.assign_risk_groups(metrics.predictions.index, weights, bins)

        event = first_copy.cohort.sample.event
        merged_codes = sparse_bins.merge_bins(event, assign_bins(first_copy), bins, self.rule)
        return lambda metrics: merged_codes[assign_bins(metrics)]

    def grouped(self, bins: int) -> pd.DataFrame:
        """Tabulate mean predicted and observed risk in up to `bins` quantile groups of risk.

        Adjacent groups are merged until each has enough events and non-events to be published.
        """

        def build_pooled_table(model_name: str, first_copy: Metrics) -> pd.DataFrame:
            """Tabulate predicted and observed risk by risk group, pooled over imputed copies."""
            assign_groups = self._build_risk_grouper(first_copy, bins)

            def build_table(copy: Metrics) -> pd.DataFrame:
                """Tabulate predicted and observed risk by risk group in one imputed `copy`."""
                risks = np.asarray(copy.predictions.risk)
                return calibration_curves.tabulate_risk_groups(
                    copy.cohort, risks, assign_groups(copy)
                )

            schema = calibration_curves.RISK_GROUP_SCHEMA
            return self.store.pool_table(build_table, schema, Cell(model_name))

        return self._stack_by_model(build_pooled_table)

    @property
    def curve(self) -> pd.DataFrame:
        """The calibration curve between the `min_count`-th lowest and highest predicted risks."""
        curves = self.assessment.overall().curve

        def trim_curve(model_name: str, metrics: Metrics) -> pd.DataFrame:
            """Return the calibration curve of `model_name` without its extreme predicted risks.

            It spans the ``min_count``-th lowest to the ``min_count``-th highest risk, and is empty
            for a model with only a few distinct risks.
            """
            curve = select_index_rows(curves, model=model_name)
            if (
                len(curve) <= MAX_DISCRETE_CURVE_ROWS
            ):  # Its points are the unmerged risks of a few categories.
                return curve[:0]
            risks = np.asarray(metrics.predictions.risk)
            lowest, highest = sparse_bins.compute_inner_range(risks, self.rule)
            return curve[curve["expected"].between(lowest, highest)]

        return self._stack_by_model(trim_curve)

    def distribution(self, edges: Array) -> pd.DataFrame:
        """Return each model's histogram of predicted risk, as the ``share`` in each bin of `edges`.

        To hide small counts, sparse tails are set to 0 and other sparse bins are averaged with
        their neighbours.
        """
        histograms = self.assessment.overall().distribution(edges)

        def smooth_bars(model_name: str, _: Metrics) -> pd.DataFrame:
            """Return the risk histogram of `model_name`, with sparse bins averaged or set to 0."""
            bars = select_index_rows(histograms, model=model_name)
            shares = smooth_histogram(bars["n"].to_numpy(), bars["share"].to_numpy(), self.rule)
            return pd.DataFrame({"share": shares}, bars.index)

        return self._stack_by_model(smooth_bars)

    def survival_curves(self, bins: int) -> pd.DataFrame:
        """Tabulate the last model's predicted and observed risk over time, by risk group.

        There are at most `bins` groups, since small ones are merged. ``observed`` and ``at_risk``
        are NaN at the times where they would disclose a small count.
        """
        cell = Cell(self.store.risk_model_names[-1])
        ticks = choose_axis_times(self.store.cohort.get_required_horizon())
        times = np.union1d(ticks, (ticks[1:] + ticks[:-1]) / 2)
        first_copy, model = self.store.get_metrics(cell), self.store.models[cell.model]
        assign_groups = self._build_risk_grouper(first_copy, bins)

        def build_table(copy: Metrics) -> pd.DataFrame:
            """Tabulate predicted and observed risk by risk group in one imputed `copy`."""
            return survival_curves.compute_survival_curves(copy, model, assign_groups(copy), times)

        table = self.store.pool_table(build_table, survival_curves.SURVIVAL_CURVE_SCHEMA, cell)
        at_risk = [
            sparse_bins.count_at_risk(first_copy.cohort.sample.take(members), times, self.rule)
            for _, members in partition_by_code(assign_groups(first_copy))
        ]
        table["at_risk"] = np.concatenate(at_risk)
        table["observed"] = table["observed"].where(table["at_risk"].notna())
        return pd.concat({cell.model: table}, names=["model"])

    def _select_thresholds(self, metrics: Metrics, thresholds: Array) -> Array:
        """Return a mask of the risk `thresholds` at which results for `metrics` may be published.

        Between selected thresholds, the numbers of events and of non-events are each 0 or at least
        the disclosure rule's minimum count.
        """
        event, categories = (
            metrics.cohort.sample.event,
            decisions.count_thresholds_reached(metrics, thresholds),
        )
        return sparse_bins.select_cut_points(event, categories, len(thresholds), self.rule)

    def decision_curve(self, thresholds: Any = None) -> pd.DataFrame:
        """Return net benefit at `thresholds`, with NaN where it would disclose a small count."""
        curves = self.assessment.overall().decision_curve(thresholds)

        def blank_thresholds(model_name: str, metrics: Metrics) -> pd.DataFrame:
            """Return the decision curve of `model_name`, with NaN where it reveals small counts."""
            curve = select_index_rows(curves, model=model_name)
            is_visible = self._select_thresholds(metrics, curve.index.to_numpy())
            return curve.assign(net_benefit=curve["net_benefit"].where(is_visible))

        return self._stack_by_model(blank_thresholds)
