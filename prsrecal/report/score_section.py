"""Build the report's section on a polygenic score: distribution, effect and percentiles."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from prsrecal import plots
from prsrecal._core.arrays import Array
from prsrecal._core.exceptions import FitError, InputError, require, suppress_warnings
from prsrecal._core.messages import Setting
from prsrecal._numerics.descriptive_statistics import EmpiricalDistribution
from prsrecal.assessment import sparse_bins
from prsrecal.assessment.score_tables.percentiles import (
    assign_band_codes,
    build_band_table,
    pool_band_tables,
)
from prsrecal.assessment.score_tables.score_evaluation import build_evaluation_table
from prsrecal.assessment.score_tables.score_regression import get_regression_family
from prsrecal.data import Cohort
from prsrecal.display.blocks import Caution, Footnote, Heading
from prsrecal.display.disclosure import DisclosureRule
from prsrecal.display.number_formats import format_estimate
from prsrecal.display.suppression import suppress_small_counts
from prsrecal.display.tables import GROUP_TABLE, TypedTable
from prsrecal.models.score_detection import find_model_scores, find_polygenic_scores
from prsrecal.models.term_classes import Term
from prsrecal.plots import style
from prsrecal.plots.forest_plot import compute_forest_size, plot_ratio_forest
from prsrecal.plots.score_plots import plot_score_distribution
from prsrecal.report.page import ReportBlock, ReportFigure
from prsrecal.report.report_data import ReportData
from prsrecal.report.wording import (
    describe_hidden_groups,
    format_measure,
    format_risk,
    get_measure_label,
    label_group_index,
)

_MAX_SCORE_COUNT = 3
"""If more scores than this are detected, none is described by default."""
_MAX_LINE_COUNT = 7
"""With more groups than this, a plot with a line for each cannot be read."""
_PERCENTILE_CUTS = np.array([5.0, 10, 20, 40, 60, 80, 90, 95])
"""The percentiles that bound the bands of the full cohort; each group uses quintiles."""
_REFERENCE_BAND = (40, 60)
_HISTOGRAM_QUANTILES = np.array([0.005, 0.995])
"""The range of the histogram, which omits the extreme scores."""
_QUANTILE_HALF_WIDTH = 0.004
"""The probability half-width over which each is averaged, so that neither is one person's score."""
_BIN_COUNT_RANGE = (10, 30)
"""The bounds on the number of bins, which is otherwise the square root of the event count."""
_QUINTILE_CUTS = np.array([20.0, 40, 60, 80])
_SUBMODEL_LABELS = {
    "score": "Score alone",
    "covariates": "Covariates",
    "both": "Both",
    "added": "Added",
}
_R2_MEASURES = ("r2_nagelkerke", "r2_liability", "r2_hazard")


def select_scores(report: ReportData, requested: Sequence[Term] | None) -> Sequence[Term]:
    """Return the risk scores that the report describes: those `requested`, or else those detected.

    If `requested` is None, detect the polygenic scores in `report` and any score that is used as a
    model without absolute risks; if there are more than three, return none. Raise `InputError` if a
    requested score needs a column that the analysis did not read.
    """
    available_columns = set(report.copies[0].table.columns) if report.copies else set()
    for term in requested or ():
        require(
            set(term.columns) <= available_columns,
            t"{Setting('score')} is for a score that the analysis used, and {term} is none.",
        )
    if requested is not None:
        return requested
    estimators = [result.estimator for result in report.results.values()]
    models = [
        *report.models.values(),
        *(source for estimator in estimators for source in estimator.sources.values()),
    ]
    detected = [score for model in models for score in find_model_scores(model.lp, model.has_risks)]
    detected += find_polygenic_scores(term for estimator in estimators for term in estimator.terms)
    available_scores = [
        term
        for term in dict.fromkeys(detected)
        if available_columns and set(term.columns) <= available_columns
    ]
    return available_scores if len(available_scores) <= _MAX_SCORE_COUNT else []


def _find_covariates(report: ReportData, score: Term) -> list[Term]:
    """Return the covariates for which to adjust the effect of the risk score `score`.

    They are the other time-constant predictors of the last update in `report` that includes the
    score. The list is empty if no update includes it.
    """
    for result in reversed(report.results.values()):
        other_terms = [
            term for term in result.estimator.terms if not set(term.columns) >= set(score.columns)
        ]
        if len(other_terms) < len(result.estimator.terms):
            return [
                term
                for term in other_terms
                if set(term.columns) <= set(report.copies[0].table.columns)
                and term.columns
                and not term.cuts
            ]
    return []


def build_section(
    report: ReportData, rule: DisclosureRule, scores: Sequence[Term]
) -> list[ReportBlock]:
    """Return the report's tables and plots of each risk score's distribution and effect.

    `rule` hides small counts. A score whose effect cannot be estimated gets a warning instead.
    """
    blocks: list[ReportBlock] = []
    for score in scores:
        try:
            with suppress_warnings():  # The warnings concern small groups, which are hidden.
                blocks += _ScoreSectionBuilder(report, rule, score).build_blocks()
        except FitError, InputError:
            blocks.append(Caution(f"The effect of {score} has no estimate in these people."))
    return blocks


class _ScoreSectionBuilder:
    """The builder of one score's tables and figures, overall and in each visible group."""

    def __init__(self, report: ReportData, rule: DisclosureRule, score: Term) -> None:
        """Find the adjustment covariates of the risk score `score`, and the subgroups to show.

        A subgroup of `report` is hidden if it would disclose a count that is small under `rule`.
        """
        self.copies, self.rule, self.score, self.by = (
            report.copies,
            rule,
            score,
            report.group_column,
        )
        self.cohort, self.labels = report.copies[0], report.display_labels
        self.covariates, self.name = _find_covariates(report, score), self.labels.format_name(score)
        self.scale = get_regression_family(self.cohort.outcome).scale
        self.group_rows = (
            dict(self.cohort.table.get_labels(self.by).iterate_groups()) if self.by else {}
        )
        event = self.cohort.sample.event
        counts = pd.DataFrame(
            [(len(rows), event[rows].sum()) for rows in self.group_rows.values()],
            pd.Index(list(self.group_rows), name=self.by),
            ["n", "events"],
        )
        groups = suppress_small_counts(TypedTable(counts, GROUP_TABLE), rule)
        self.hidden_group_notes = describe_hidden_groups(groups, rule, self.labels)
        self.visible_levels = list(groups.frame.index)
        self.plotted_levels = (
            self.visible_levels if len(self.visible_levels) <= _MAX_LINE_COUNT else []
        )

    def build_blocks(self) -> list[ReportBlock]:
        """Return the risk score's histogram, its effect estimates and the risk by its percentiles.

        The last is omitted for a time-to-event outcome without a horizon.
        """
        blocks = [
            Heading(self.name),
            self._plot_distribution(),
            *self._build_effect_blocks(),
            *self.hidden_group_notes,
        ]
        if self.cohort.sample.time is None or self.cohort.horizon:
            blocks += self._build_percentile_blocks()
        return blocks

    def _plot_distribution(self) -> ReportFigure:
        """Plot the score's histogram by outcome and by group."""
        values, sample = self.score.values(self.cohort.table), self.cohort.sample
        low, high = EmpiricalDistribution(values).compute_smoothed_quantiles(
            _HISTOGRAM_QUANTILES, _QUANTILE_HALF_WIDTH
        )
        bin_count = int(np.clip(self.cohort.events**0.5, *_BIN_COUNT_RANGE))
        edges = np.linspace(low, high, bin_count + 1)

        def compute_bin_shares(members: Array) -> Array:
            """Return the weighted proportion of the people `members` in each bin of the risk score.

            `members` is a mask or row indices. Bins with too few people to publish are averaged
            with their neighbours or set to 0.
            """
            weights = sample.apply_weights(np.ones(sample.n))[members]
            return sparse_bins.compute_histogram(values[members], weights, edges, self.rule)

        panels = {
            "By outcome": {
                "With the event": compute_bin_shares(sample.event),
                "Without": compute_bin_shares(~sample.event),
            }
        }
        if self.plotted_levels:
            panels[f"By {self.labels.format_name(self.by)}"] = {
                self.labels.format_group_level(self.by, level): compute_bin_shares(
                    self.group_rows[level]
                )
                for level in self.plotted_levels
            }

        def draw_panels(ax: Any) -> Any:
            """Replace `ax` with one histogram per panel, and return the first panel's axes."""
            figure = ax.figure
            figure.clear()
            panel_axes = figure.subplots(1, len(panels), squeeze=False)[0]
            for panel_ax, (title, series) in zip(panel_axes, panels.items(), strict=True):
                plot_score_distribution(series, edges, title, self.name, panel_ax)
            return panel_axes[0]

        figure = ReportFigure.from_plot(
            draw_panels, (6.0, 3.2), f"The distribution of {self.name}, without its extremes."
        )
        return figure._replace(description="Distribution")

    def _build_effect_blocks(self) -> list[ReportBlock]:
        """Return tables of the risk score's odds or hazard ratio per SD, discrimination and R².

        If there are subgroups, each has its own rows, and a forest plot of the ratios follows.
        """
        unsuppressed = build_evaluation_table(self.score, self.covariates, self.copies, self.by)
        groups = (
            unsuppressed[:-1]
            .loc[lambda rows: rows.index.isin(self.visible_levels)]
            .rename_axis(self.by)
        )
        table = unsuppressed.loc[[*groups.index, unsuppressed.index[-1]]]
        table.index = pd.Index(
            [*label_group_index(groups, self.labels).index, unsuppressed.index[-1]]
        )
        table = table.rename_axis(self.labels.format_name(self.by) if self.by else "")

        def select_estimates(column: str) -> pd.DataFrame:
            """Return the statistic `column` and its 95% limits for each subgroup and overall.

            The columns are renamed ``estimate``, ``lower`` and ``upper``.
            """
            interval = table.reindex(columns=[column, f"{column}_lower", f"{column}_upper"])
            return interval.set_axis(["estimate", "lower", "upper"], axis=1)

        def format_cells(column: str, measure: str) -> list[str]:
            """Format the statistic `column` as "estimate (interval)" for each subgroup and overall.

            `measure` names the performance measure whose unit and decimals are used.
            """
            return [format_measure(measure, row) for _, row in select_estimates(column).iterrows()]

        ratio_column, quantity = (
            f"{self.scale}_ratio_per_sd",
            f"{self.scale.capitalize()} ratio per SD",
        )
        effect_table = table[["n", "events"]].set_axis(["People", "Events"], axis=1)
        effect_table[quantity] = [
            format_estimate(row, 2) for _, row in select_estimates(ratio_column).iterrows()
        ]
        measures = ["auc" if "auc_score" in table else "harrell_c"]
        measures += [name for name in _R2_MEASURES if f"{name}_score" in table]
        submodel_labels = (
            _SUBMODEL_LABELS if self.covariates else {"score": _SUBMODEL_LABELS["score"]}
        )
        submodel_tables = {
            submodel_label: pd.DataFrame(
                {
                    get_measure_label(measure): format_cells(f"{measure}_{submodel}", measure)
                    for measure in measures
                },
                table.index,
            )
            for submodel, submodel_label in submodel_labels.items()
        }
        accuracy_index = pd.MultiIndex.from_product(
            [table.index, submodel_tables], names=[table.index.name, "Model"]
        )
        # Reorder the rows from model-major to group-major.
        row_order = np.arange(len(accuracy_index)).reshape(len(submodel_labels), -1).T.ravel()
        accuracy = pd.concat(submodel_tables).iloc[row_order]
        blocks: list[ReportBlock] = [
            effect_table,
            accuracy.set_axis(accuracy_index),
            Footnote(self._describe_adjustment()),
        ]
        if len(groups):
            title = f"{quantity} by {self.labels.format_name(self.by)}"
            width, height = compute_forest_size(len(table), 1)
            draw = partial(plot_ratio_forest, select_estimates(ratio_column), title, quantity)
            blocks.append(
                ReportFigure.from_plot(
                    draw, (width, min(height, 8)), f"The effect of {self.name} in each group."
                )
            )
        return blocks

    def _describe_adjustment(self) -> str:
        """Return the footnote that names the covariates of the score's regressions."""
        columns = dict.fromkeys(column for term in self.covariates for column in term.columns)
        text = "Each row is a regression in its own people, so its measures are apparent."
        if columns:
            text += f" The covariates come from {', '.join(map(self.labels.format_name, columns))}."
        if self.by and self.by not in columns:
            text += f" For all groups together, {self.labels.format_name(self.by)} is a covariate."
        return text

    def _tabulate_bands(
        self, copies: Sequence[Cohort], cuts: Array, with_ratios: bool
    ) -> pd.DataFrame:
        """Tabulate observed risk between the score's percentiles `cuts`, pooled over imputations.

        `copies` has one cohort per imputation. Adjacent percentile bands are merged until each has
        enough events and non-events to publish. `with_ratios` adds each band's odds or hazard ratio
        relative to the reference band, the 40th to 60th percentile.
        """
        cohort, event = copies[0], copies[0].sample.event
        codes = assign_band_codes(self.score.values(cohort.table), cohort, cuts)
        merged_cuts = cuts[
            np.diff(sparse_bins.merge_bins(event, codes, len(cuts) + 1, self.rule)) > 0
        ]
        reference_band = _REFERENCE_BAND if with_ratios else None
        return pool_band_tables(
            [
                build_band_table(merged_cuts, reference_band, self.score, self.covariates, copy)
                for copy in copies
            ]
        )

    def _build_percentile_blocks(self) -> list[ReportBlock]:
        """Return the table and plots of observed risk by percentile of the score."""
        overall = self._tabulate_bands(self.copies, _PERCENTILE_CUTS, with_ratios=True)
        caption = f"Observed risk in bands of {self.name}, with 95% intervals."
        blocks: list[ReportBlock] = [self._plot_percentiles(overall, "Risk by percentile", caption)]
        groups = {}
        for level in self.plotted_levels:
            group_copies = [copy.take_subgroup(self.group_rows[level]) for copy in self.copies]
            groups[self.labels.format_group_level(self.by, level)] = self._tabulate_bands(
                group_copies, _QUINTILE_CUTS, with_ratios=False
            )
        if groups:
            title = f"Risk by percentile and {self.labels.format_name(self.by)}"
            caption += " Each group has its own percentiles."
            blocks.append(
                self._plot_percentiles(pd.concat(groups, names=["group"]), title, caption)
            )

        table = overall[["n", "events"]].set_axis(["People", "Events"], axis=1)
        ratio_column = f"{self.scale}_ratio"
        risks = overall.rename(columns={"risk": "estimate"})
        table["Observed risk, %"] = [format_risk(row) for _, row in risks.iterrows()]
        ratio_intervals = overall[[ratio_column, "ratio_lower", "ratio_upper"]].set_axis(
            ["estimate", "lower", "upper"], axis=1
        )
        prefix = "Adjusted " if self.covariates else ""
        table[f"{prefix}{self.scale} ratio".capitalize()] = [
            "reference"
            if row["estimate"] == 1 and np.isnan(row["lower"])
            else format_estimate(row, 2)
            for _, row in ratio_intervals.iterrows()
        ]
        names = pd.Index(table.index.str.replace("-", " to "), name="Percentile")
        return [Heading(f"Percentiles of {self.name}"), table.set_axis(names), *blocks]

    def _plot_percentiles(self, table: pd.DataFrame, title: str, caption: str) -> ReportFigure:
        """Return a figure of the observed risk in `table`, by percentile band of the risk score."""

        def draw_risks(ax: Any) -> Any:
            """Plot observed risk by score percentile on `ax`, with any horizon in the y label."""
            plots.risk_by_percentile(table, ax)
            if horizon := self.cohort.horizon:
                horizon_text = self.labels.format_duration(self.cohort.outcome, horizon)
                ax.yaxis.label.set_text(f"Observed risk by {horizon_text} (95% interval)")
            style.set_title(ax, title)
            return ax

        return ReportFigure.from_plot(draw_risks, (5.6, 4.0), caption)
