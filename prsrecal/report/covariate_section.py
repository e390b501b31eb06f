"""Build the report's section on calibration along other columns, including added scores."""

from collections.abc import Mapping
from copy import replace
from functools import partial

import pandas as pd

from prsrecal import plots
from prsrecal._core.exceptions import InputError
from prsrecal.assessment.assessment import Assessment
from prsrecal.assessment.suppressed_assessment import SuppressedAssessment
from prsrecal.assessment.verdict import Verdict
from prsrecal.display.blocks import Footnote
from prsrecal.models.term_classes import Term
from prsrecal.plots.view import select_index_rows
from prsrecal.report.page import ReportBlock, ReportFigure
from prsrecal.report.report_data import ReportData
from prsrecal.report.wording import format_model_name
from prsrecal.updating.hierarchical.context_basis import ATTAINED_AGE

_MAX_ADDED_TERMS = 4
"""The maximum number of new predictors along which calibration is plotted."""
_MAX_GROUP_PLOTS = 6
"""The maximum number of plots of miscalibrated groups, per grouping."""


def add_predictor_columns(report: ReportData, assessment: Assessment) -> Assessment:
    """Return `assessment` set to check calibration along the predictors that the updates added.

    Up to four numeric predictors from the updates in `report` are appended to its `along_terms`,
    the covariates against which calibration is plotted and tested.
    """
    analysis = assessment.analysis
    terms = tuple(
        dict.fromkeys(
            [*analysis.along_terms, *_list_added_terms(report, assessment)[:_MAX_ADDED_TERMS]]
        )
    )
    return replace(assessment, analysis=replace(analysis, along_terms=terms))


def build_section(
    suppressed: SuppressedAssessment, verdicts: Mapping[str, Verdict]
) -> list[ReportBlock]:
    """Return the report's plots and tests of whether calibration varies with each covariate.

    `suppressed` is the assessment with its small counts hidden, and `verdicts` has each model's
    calibration tests. A subgroup gets its own plot where they reject a constant observed / expected
    ratio for the last risk model. The result is empty without covariates or risk models.
    """
    if not suppressed.analysis.along_terms:
        return []
    labels = suppressed.analysis.display_labels
    overall = suppressed.overall()
    try:
        columns = overall.along_curves.index.unique("column")
    except InputError:  # No model predicts risks.
        return []
    blocks: list[ReportBlock] = []
    for column in columns:
        caption = (
            f"Observed over expected along {labels.format_name(column)}, with a pointwise 95% band."
        )
        blocks.append(
            ReportFigure.from_plot(partial(plots.along, overall, column), (5.6, 3.8), caption)
        )
    for name in suppressed.kinds:
        blocks += _build_test_tables(name, overall, suppressed)
    note = (
        "The p-values test that O/E, and the calibration slope, stay the same along the column. "
        "They come from cumulative residuals. Among many, one in twenty is under 0.05 by chance."
    )
    name = suppressed.store.risk_model_names[-1]
    return [*blocks, *_plot_rejected_groups(name, verdicts[name], suppressed), Footnote(note)]


def _list_added_terms(report: ReportData, assessment: Assessment) -> list[Term]:
    """Return the numeric predictors and effect modifiers that the updates in `report` add.

    The source models' linear predictors, attained age, and terms whose columns are not in the data
    of `assessment` are omitted.
    """
    table, terms = assessment.store.cohort.table, []
    for estimator in (result.estimator for result in report.results.values()):
        sources = [source.lp for source in estimator.sources.values()]
        for term in estimator.terms:
            is_readable = set(term.columns) <= set(table.columns) and term != ATTAINED_AGE
            if is_readable and term not in sources and not any(map(table.is_text, term.columns)):
                terms.append(term)
    return list(dict.fromkeys(terms))


def _build_test_tables(
    name: str, overall: SuppressedAssessment, suppressed: SuppressedAssessment
) -> list[ReportBlock]:
    """Tabulate the p-values for constant calibration of the model `name` along each covariate.

    One column tests the observed / expected ratio, and one the calibration slope. Rows cover the
    whole cohort, from `overall`, and each subgroup of the assessment `suppressed`. Return a list of
    that one table, or an empty list if it has no rows.
    """
    labels = suppressed.analysis.display_labels
    tables = {"Everyone": select_index_rows(overall.along, model=name)}
    for by in suppressed.groupings:
        split = suppressed.split(by)
        try:
            group_tests = select_index_rows(split.along, model=name)
        except InputError:
            continue
        for level in group_tests.index.unique("group"):
            tables[f"{labels.format_name(by)} {labels.format_group_level(by, level)}"] = (
                select_index_rows(group_tests, group=level)
            )
    table = pd.concat(tables, names=[format_model_name(name, labels), "Along"]).rename(
        labels.format_name, level=1
    )
    headers = {"p_value": "O/E constant, p", "slope_p_value": "Slope constant, p"}
    cells = table.map(lambda p: "" if pd.isna(p) else "< 0.001" if p < 0.001 else f"{p:.2g}")
    return [cells.rename(columns=headers)] if len(table) else []


def _plot_rejected_groups(
    name: str, verdict: Verdict, suppressed: SuppressedAssessment
) -> list[ReportBlock]:
    """Plot observed / expected risk along a covariate in each subgroup where it clearly varies.

    `verdict` has the calibration tests of the model `name`, and `suppressed` is the assessment with
    its small counts hidden. Each grouping column gets at most six plots, smallest p-value first.
    """
    figures, labels = list[ReportBlock](), suppressed.analysis.display_labels
    rejections = sorted(verdict.get_rejections("along_in_group"), key=lambda test: test.p_value)
    for by in suppressed.groupings:
        split = suppressed.split(by)
        tests = [test for test in rejections if test.grouping == by and test.aspect == "level"]
        for test in tests[:_MAX_GROUP_PLOTS]:
            caption = (
                f"In {labels.format_name(by)} {labels.format_group_level(by, test.group)}, "
                f"{labels.format_quoted_name(name)} is clearly miscalibrated along "
                f"{labels.format_name(test.column)}."
            )
            draw_plot = partial(plots.along, split, test.column, group=test.group)
            figures.append(ReportFigure.from_plot(draw_plot, (5.6, 3.8), caption))
    return figures
