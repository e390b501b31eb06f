"""Build the report's section on performance in each group."""

from collections.abc import Sequence
from functools import partial

import pandas as pd

from prsrecal import plots
from prsrecal.assessment.assessment_summary import select_headline_measures
from prsrecal.assessment.suppressed_assessment import SuppressedAssessment
from prsrecal.display.blocks import Footnote, Heading
from prsrecal.display.number_formats import MINUS_SIGN
from prsrecal.plots.forest_plot import compute_forest_size
from prsrecal.plots.view import select_index_rows
from prsrecal.report.page import ReportBlock, ReportFigure
from prsrecal.report.wording import (
    describe_hidden_groups,
    format_measure,
    format_model_heading,
    format_model_name,
    get_measure_label,
    label_group_index,
    list_model_differences,
)

_MIN_META_ANALYSIS_GROUPS = 6
"""From this many, groups are more likely to be sites than sexes or ancestries."""
_DIFFERENCE_MEASURES = ("auc", "harrell_c", "scaled_brier")


def build_section(suppressed: SuppressedAssessment) -> list[ReportBlock]:
    """Return the report's plots and tables of performance by subgroup, for every grouping column.

    `suppressed` is the assessment with its small counts hidden.
    """
    blocks = []
    for by in suppressed.groupings:
        blocks += _build_grouping_blocks(suppressed.split(by), by)
    return blocks


def _build_grouping_blocks(split: SuppressedAssessment, by: str) -> list[ReportBlock]:
    """Return the forest plot and tables of performance in each subgroup of the column `by`.

    `split` is the assessment grouped by that column only, with its small counts hidden. Study
    sites, or six or more subgroups, also get a meta-analysis.
    """
    labels, groups = split.analysis.display_labels, split.get_groups(by)
    counts = groups.frame.set_axis(["People", "Events"], axis=1)
    footnotes = describe_hidden_groups(groups, split.rule, labels)
    if counts.empty:
        return [*footnotes]
    width, height = compute_forest_size(len(counts) + 1, len(split.kinds))
    caption = (
        f"Results by {labels.format_name(by)}. About one interval in twenty misses the truth "
        "by chance alone, and a wide one cannot show that a model is right."
    )
    blocks: list[ReportBlock] = [
        ReportFigure.from_plot(partial(plots.forest, split), (width, min(height, 8)), caption)
    ]
    for name in split.kinds:
        metrics = select_index_rows(split.metrics, model=name)
        measures = select_headline_measures(metrics.index.unique("measure"))
        table = counts.assign(**_format_by_group(metrics, measures, counts.index))
        blocks += [Heading(format_model_heading(name, split)), label_group_index(table, labels)]
    for key, heading in list_model_differences(split).items():
        differences = select_index_rows(split.differences, models=key)
        if columns := _format_by_group(differences, _DIFFERENCE_MEASURES, counts.index):
            table = label_group_index(pd.DataFrame(columns, counts.index), labels)
            blocks += [Heading(f"Paired differences: {heading}"), table]
    if split.analysis.site_column == by or len(counts) >= _MIN_META_ANALYSIS_GROUPS:
        blocks += _build_meta_analysis_blocks(split)
    return [*blocks, *footnotes]


def _format_by_group(
    table: pd.DataFrame, measures: Sequence[str], levels: pd.Index
) -> dict[str, list[str]]:
    """Format each of the performance `measures` in `table` as "estimate (interval)" by subgroup.

    `table` is indexed by subgroup and measure. The result maps the label of each measure that it
    has to one string for each subgroup in `levels`.
    """
    columns = {}
    for measure in measures:
        if len(estimates := select_index_rows(table, measure=measure)):
            cells = [format_measure(measure, row) for row in estimates.reindex(levels).itertuples()]
            columns[get_measure_label(measure)] = cells
    return columns


def _build_meta_analysis_blocks(split: SuppressedAssessment) -> list[ReportBlock]:
    """Tabulate a random-effects meta-analysis of each model's performance over subgroups.

    Each measure gets its mean and prediction interval. `split` is the assessment by one grouping
    column; subgroups that are hidden for their small counts are left out.
    """
    pooled, tables = split.meta_analysis(), []
    for name in split.kinds:
        cells = {}
        for measure, row in select_index_rows(pooled, model=name).iterrows():
            prediction = f"{row['prediction_lower']:.2f} to {row['prediction_upper']:.2f}"
            prediction = prediction.replace("-", MINUS_SIGN)
            cells[get_measure_label(measure)] = format_measure(measure, row), prediction
        if cells:
            index = pd.Index(
                list(cells), name=format_model_name(name, split.analysis.display_labels)
            )
            columns = ["Mean (95% interval)", "In a new group (95% range)"]
            tables.append(pd.DataFrame(list(cells.values()), index, columns))
    footnote = (
        "A random-effects meta-analysis of the groups above (REML, with Knapp and Hartung's "
        "intervals). The range takes them as a random sample of groups."
    )
    return [Heading("Across groups"), *tables, Footnote(footnote)] if tables else []
