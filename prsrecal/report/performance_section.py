"""Build the report's sections on the whole cohort's performance, at each horizon."""

from functools import partial

from prsrecal import plots
from prsrecal.assessment.suppressed_assessment import SuppressedAssessment
from prsrecal.data import TimeToEvent
from prsrecal.display.blocks import Footnote, Heading
from prsrecal.plots.view import select_index_rows
from prsrecal.report.page import ReportBlock, ReportFigure
from prsrecal.report.wording import (
    build_measure_table,
    format_model_heading,
    list_model_differences,
)


def build_section(overall: SuppressedAssessment) -> list[ReportBlock]:
    """Return the report's calibration plots, performance measures and differences between models.

    `overall` is the whole-cohort assessment with its small counts hidden.
    """
    has_risks = bool(overall.store.risk_model_names)
    blocks: list[ReportBlock] = []
    if has_risks:
        blocks.append(_build_calibration_figure(overall))
        if isinstance(overall.outcome, TimeToEvent):
            blocks.append(_build_incidence_figure(overall))
    tables = {
        format_model_heading(name, overall): select_index_rows(overall.metrics, model=name)
        for name in overall.kinds
    }
    blocks += [Heading("Measures"), build_measure_table(tables)]
    if has_risks:
        footnote = (
            "Perfect calibration has observed / expected 1, calibration-in-the-large 0 and "
            "slope 1. Calibration-in-the-large is the intercept with the slope fixed at 1."
        )
        if "cross-validated" in overall.kinds.values():
            footnote += (
                " An update's cross-validated level is close to right almost by construction; "
                "only another cohort can show that it carries over."
            )
        blocks.append(Footnote(footnote))
    if len(overall.kinds) > 1:
        tables = {
            heading: select_index_rows(overall.differences, models=key)
            for key, heading in list_model_differences(overall).items()
        }
        blocks += [
            Heading("Paired differences"),
            build_measure_table(tables),
            Footnote("A lower Brier score is better. For the other measures, higher is better."),
        ]
    return blocks


def _build_calibration_figure(overall: SuppressedAssessment) -> ReportFigure:
    """Return the captioned calibration plot of every risk model in the assessment `overall`."""
    caption = (
        "A well calibrated model follows the diagonal. Curves are smooth, with a "
        "pointwise 95% band; points are groups of people with similar risks, with 95% "
        "intervals. The strip shows how the predicted risks are distributed."
    )
    if overall.rule.is_active:
        caption += (
            f" Points are merged until each has {overall.rule.min_count:,} people with the "
            "event and as many without."
        )
    height = 4.7 + 0.3 * max(len(overall.kinds) - 2, 0)
    return ReportFigure.from_plot(partial(plots.calibration, overall), (5.6, height), caption)


def _build_incidence_figure(overall: SuppressedAssessment) -> ReportFigure:
    """Return the captioned plot of observed and predicted risk over time, by predicted risk group.

    `overall` is the whole-cohort assessment with its small counts hidden.
    """
    caption = (
        "Observed and predicted risk over follow-up, in groups of predicted risk. Those at risk "
        "are the people who are still followed just after each time."
    )
    if overall.rule.is_active:
        caption += " A time that would reveal a small count has no point and no number."
    return ReportFigure.from_plot(partial(plots.survival_curves, overall), (5.6, 4.9), caption)


def build_horizon_section(overall: SuppressedAssessment) -> list[ReportBlock]:
    """Tabulate each model's performance at each prediction horizon of the assessment `overall`.

    The result is empty unless it has several horizons.
    """
    if not overall.assessment.horizons:
        return []
    format_time = partial(overall.analysis.display_labels.format_duration, overall.outcome)
    metrics, blocks = overall.by_horizon, list[ReportBlock]()
    for name in overall.kinds:
        model_metrics = select_index_rows(metrics, model=name)
        tables = {
            f"By {format_time(time)}": select_index_rows(model_metrics, horizon=time)
            for time in model_metrics.index.unique("horizon")
        }
        blocks += [Heading(format_model_heading(name, overall)), build_measure_table(tables)]
    main_horizon = format_time(overall.store.cohort.get_required_horizon())
    return [*blocks, Footnote(f"The other sections are at {main_horizon}.")]
