"""Build the report's decision curve, and its tables of thresholds and reclassification."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import product

import pandas as pd

from prsrecal import plots
from prsrecal.assessment.decisions import format_risk_categories, validate_thresholds
from prsrecal.assessment.suppressed_decisions import SuppressedDecisions
from prsrecal.display.blocks import Footnote, Heading
from prsrecal.display.number_formats import format_estimate, format_interval
from prsrecal.plots import style
from prsrecal.plots.view import format_horizon_suffix, select_index_rows
from prsrecal.report.page import ReportBlock, ReportFigure
from prsrecal.report.wording import format_model_name, format_risk

_THRESHOLD_LABELS = {
    "flagged": "Flagged, %",
    "sensitivity": "Sensitivity, %",
    "specificity": "Specificity, %",
    "ppv": "Positive predictive value, %",
    "npv": "Negative predictive value, %",
    "net_benefit": "Net benefit per 100 people",
}
_IMPROVEMENT_LABELS = {"nri": "Categorical NRI", "nri_continuous": "Continuous NRI", "idi": "IDI"}
_SUFFIX_LABELS = {"": "Overall", "_events": "With the event", "_nonevents": "Without"}


def build_curve_figure(overall: SuppressedDecisions) -> ReportFigure:
    """Plot net benefit by risk threshold, from the whole-cohort assessment `overall`."""
    caption = (
        "Net benefit: true positives, less false positives weighted by the odds of the threshold. "
        "A model is worth acting on at the thresholds where it lies above both treating everyone "
        "and treating no one."
    )
    if overall.rule.is_active:
        caption += (
            " Thresholds that would reveal a small count are skipped, and the line joins the rest."
        )
    return ReportFigure.from_plot(partial(plots.decision_curve, overall), (5.6, 4.0), caption)


def build_threshold_section(
    overall: SuppressedDecisions, thresholds: Sequence[float]
) -> list[ReportBlock]:
    """Tabulate sensitivity, specificity, predictive values and net benefit at each risk threshold.

    `overall` is the whole-cohort assessment with its small counts hidden. The result has a heading
    and a table for each of `thresholds`, and then a footnote.
    """
    if not thresholds:
        return []
    measures, blocks = overall.at_thresholds(thresholds), list[ReportBlock]()
    for threshold in thresholds:
        blocks.append(
            Heading(
                "At a risk of "
                f"{style.format_percent_tick(threshold)}{format_horizon_suffix(overall)}"
            )
        )
        blocks.append(
            _build_threshold_table(overall, select_index_rows(measures, threshold=threshold))
        )
    footnote = "A person is flagged if their predicted risk is at or above the threshold."
    return [*blocks, Footnote(footnote + _describe_bootstrap_limit(overall))]


def _build_threshold_table(overall: SuppressedDecisions, measures: pd.DataFrame) -> pd.DataFrame:
    """Tabulate the classification `measures`, such as sensitivity, at one risk threshold.

    Each risk model in the assessment `overall` has a column. With several models, a last row has
    the new model's gain in net benefit over the old one.
    """

    def format_cell(model_name: str, measure: str) -> str:
        """Format the estimate and interval of `measure` for `model_name`, multiplied by 100.

        Return "hidden" if it was withheld to protect a small count.
        """
        model_measures = select_index_rows(measures, model=model_name)
        if measure not in model_measures.index:
            return "hidden"
        row, decimals = 100 * model_measures.loc[measure], 1
        if measure == "net_benefit":
            decimals = 4 if 0 < row["se"] < 0.01 else 2
        return format_estimate(row, decimals)

    names, labels = overall.store.risk_model_names, overall.analysis.display_labels
    cells = {
        label: [format_cell(name, measure) for name in names]
        for measure, label in _THRESHOLD_LABELS.items()
    }
    if len(names) > 1:
        old, new = overall.model_pair
        gain = format_cell(f"{new} - {old}", "net_benefit")
        gain_cells = [gain if name == new else "" for name in names]
        cells[f"Its gain over {format_model_name(old, labels)}"] = gain_cells
    index = pd.Index(list(cells), name="Measure (95% interval)")
    columns = [format_model_name(name, labels) for name in names]
    return pd.DataFrame(list(cells.values()), index, columns)


def _describe_bootstrap_limit(overall: SuppressedDecisions) -> str:
    """Return the footnote sentence that threshold results are not corrected for optimism.

    Return "" unless a model in the assessment `overall` is bootstrap-corrected.
    """
    if "bootstrap-corrected" not in overall.kinds.values():
        return ""
    return " The bootstrap does not correct these figures, so they are apparent."


def build_reclassification_section(
    overall: SuppressedDecisions, thresholds: Sequence[float]
) -> list[ReportBlock]:
    """Return the reclassification table, NRI and IDI that compare the old and new risk models.

    `overall` is the whole-cohort assessment with its small counts hidden, and `thresholds` bound
    the risk categories. Without thresholds, only an update that adds predictors has this section,
    with the continuous NRI and the IDI. The result is empty with fewer than two risk models.
    """
    names = overall.store.risk_model_names
    if len(names) < 2 or not (thresholds or names[-1] in overall.analysis.comparators):
        return []
    labels = overall.analysis.display_labels
    before, after = (format_model_name(name, labels) for name in overall.model_pair)
    blocks: list[ReportBlock] = [f"From “{before}” to “{after}”."]
    if thresholds:
        table, is_complete = _build_cross_table(overall, thresholds, before, after)
        footnote = (
            f"The categories of “{before}” run down the side, and those of “{after}” along the top."
        )
        if not is_complete:
            footnote += (
                " Hidden cells would give away a small count. Fewer thresholds may avoid one."
            )
        blocks += [Heading("Categories of risk"), table, Footnote(footnote)]
    estimates = overall.improvement(thresholds or None)
    measures = [name for name in _IMPROVEMENT_LABELS if thresholds or name != "nri"]

    def format_cell(measure: str) -> str:
        """Format the NRI or IDI `measure` with its interval, or "hidden" if it is suppressed."""
        if measure not in estimates.index:
            return "hidden"
        return format_interval(estimates.loc[measure], 4 if measure.startswith("idi") else 3)

    cells = [[format_cell(name + suffix) for suffix in _SUFFIX_LABELS] for name in measures]
    index = pd.Index(
        [_IMPROVEMENT_LABELS[name] for name in measures], name="Measure (95% interval)"
    )
    footnote = (
        "The net reclassification index (NRI) is the share who move the right way less the share "
        "who move the wrong way. The integrated discrimination improvement (IDI) is the mean "
        "change of risk in the right direction. Both can reward a miscalibrated model, and both "
        "weigh errors without regard to their cost, so net benefit is the better guide."
    )
    return [
        *blocks,
        Heading("NRI and IDI"),
        pd.DataFrame(cells, index, list(_SUFFIX_LABELS.values())),
        Footnote(footnote + _describe_bootstrap_limit(overall)),
    ]


def _build_cross_table(
    overall: SuppressedDecisions, thresholds: Sequence[float], before: str, after: str
) -> tuple[pd.DataFrame, bool]:
    """Return the reclassification table, and whether it has no cell hidden for a small count.

    `overall` is the whole-cohort assessment. The risk categories between `thresholds` are rows for
    the model `before` and columns for `after`.
    """
    visible = overall.reclassification(thresholds)
    occupied_cells = overall.assessment.reclassification(thresholds).index
    formatters = {
        "People": lambda row: f"{row['n']:,.0f}",
        "With the event": lambda row: f"{row['events']:,.0f}",
        "Without": lambda row: f"{row['n'] - row['events']:,.0f}",
        "Observed risk, %": lambda row: format_risk(row.rename({"observed": "estimate"})),
    }
    if format_horizon_suffix(
        overall
    ):  # Under censoring, the others are not all known to be event-free.
        del formatters["Without"]
    names, cells = format_risk_categories(validate_thresholds(thresholds)), defaultdict(list)
    for (quantity, formatter), old, new in product(formatters.items(), names, names):
        if (old, new) in visible.index:
            text = formatter(visible.loc[old, new])
        elif (old, new) in occupied_cells:
            text = "hidden"
        else:
            text = "" if quantity.startswith("Observed") else "0"
        cells[quantity, old].append(text)
    index = pd.MultiIndex.from_tuples(list(cells), names=["", f"{before} risk"])
    table = pd.DataFrame(list(cells.values()), index, [f"{after} risk {name}" for name in names])
    return table, len(visible) == len(occupied_cells)
