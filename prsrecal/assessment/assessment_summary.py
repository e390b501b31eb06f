"""Build the summary of an assessment."""

from collections.abc import Container, Mapping
from typing import Any

import numpy as np
import pandas as pd

from prsrecal._core.categorical import format_level
from prsrecal._core.messages import Message, Setting, make_unquoted_setting
from prsrecal.assessment.measure_registry import MEASURES
from prsrecal.assessment.metric_store import Cell, EvidenceKind
from prsrecal.assessment.suppressed_metrics import AssessmentMembers, SuppressedMetrics
from prsrecal.assessment.verdict_text import format_details, format_status
from prsrecal.display.blocks import DisplayBlock, Heading
from prsrecal.display.disclosure import SHOW_ALL, DisclosureRule, describe_small_cohort
from prsrecal.display.number_formats import format_interval
from prsrecal.display.rendering import Summary
from prsrecal.inference.estimates import tabulate_rows

EVIDENCE_DESCRIPTIONS: dict[EvidenceKind, Message] = {
    "external": Message("This assumes that the model was not fitted to any of these people."),
    "unverified": Message(
        t"This model was fitted locally, and may have seen these people. If it saw some, the "
        t"results are too good. If it saw none, say so with {Setting('new_people', True)}.",
    ),
    "apparent": Message(
        t"These are the data that the model was fitted to, so its calibration is good by "
        t"construction. Use {make_unquoted_setting('cross_validate')} to see how it will do on "
        t"new people.",
    ),
    "cross-validated": Message("Each person's risk comes from a fit that did not include them."),
    "bootstrap-corrected": Message(
        t"The measures are corrected for optimism by the bootstrap. Curves and net benefit are "
        t"apparent; {make_unquoted_setting('cross_validate')} gives honest ones.",
    ),
}
_COMPARISON_MEASURES = ("oe_ratio", "slope", "ici", "auc", "scaled_brier", "harrell_c")
"""The columns of the opening table that compares several models."""


def summarize_assessment(assessment: AssessmentMembers, min_count: int) -> Summary:
    """Return the summary of `assessment`, with counts under `min_count` suppressed."""
    suppressed = SuppressedMetrics(assessment, DisclosureRule(min_count))
    store, analysis = assessment.store, assessment.analysis
    blocks: list[DisplayBlock] = [
        Heading(f"{assessment.kind.capitalize()} assessment"),
        suppressed.cohort.describe_people(analysis.display_labels),
    ]
    if not suppressed.cohort.is_reportable:
        return Summary.from_blocks([*blocks, describe_small_cohort(suppressed.rule)])
    if len(store.models) > 1:
        blocks.append(_build_comparison_table(suppressed))
    for model_name in store.kinds:
        blocks += _build_model_blocks(suppressed, model_name)
    if analysis.along_terms:
        blocks += [
            Heading("Calibration along other columns"),
            assessment.overall().along,
            "A small p_value says that observed over expected changes along the column, and a "
            "small slope_p_value that the calibration slope does.",
        ]
    if assessment.horizons:
        blocks += [Heading("By horizon"), _build_horizon_table(suppressed.by_horizon)]
    if analysis.site_column and len(pooled := suppressed.meta_analysis()):
        blocks += [Heading(f"Meta-analysis by {assessment.by or analysis.site_column}"), pooled]
    if len(store.models) > 1:
        blocks += [Heading("Paired differences"), assessment.overall().differences]
    notes = [
        *suppressed.notes,
        *_describe_failures(suppressed),
        *_describe_missing_measures(suppressed),
        *suppressed.hidden_group_notes,
    ]
    if notes:
        blocks += [Heading("Notes"), *notes]
    return Summary.from_blocks(blocks + _build_stability_blocks(assessment))


def select_headline_measures(available: Container[str]) -> list[str]:
    """Return the first three of O/E, slope, AUC and Harrell's C whose names are in `available`.

    They are the columns of the summary's tables by subgroup and by horizon.
    """
    return [name for name in ("oe_ratio", "slope", "auc", "harrell_c") if name in available][:3]


def _format_measure(measure: str, row: Any) -> str:
    """Format the estimate and interval in `row` with the decimal places defined for `measure`."""
    return format_interval(row, MEASURES[measure].decimals or 2, minus="-")


def _build_comparison_table(suppressed: SuppressedMetrics[Any]) -> pd.DataFrame:
    """Return the main point estimates in `suppressed`, with a row for each model."""
    columns = {
        cell.model: {name: row.estimate for name, row in suppressed.get_estimates(cell).items()}
        for cell in suppressed.store.get_cells()
    }
    table = pd.DataFrame(columns)[list(suppressed.store.kinds)].T
    return table[[measure for measure in _COMPARISON_MEASURES if measure in table]]


def _build_model_blocks(suppressed: SuppressedMetrics[Any], model_name: str) -> list[DisplayBlock]:
    """Return the summary's headings, paragraphs and tables for the model `model_name`.

    They give the type of validation, the conclusion of the calibration tests, and the performance
    measures overall and by subgroup. `suppressed` is the assessment with small counts hidden.
    """
    store, labels = suppressed.store, suppressed.analysis.display_labels
    kind = store.kinds[model_name]
    blocks: list[DisplayBlock] = (
        [Heading(f"{model_name} ({kind})")] if store.has_model_level else []
    )
    blocks.append(EVIDENCE_DESCRIPTIONS[kind])
    if kind != "apparent" and store.models[model_name].has_risks:
        verdict = suppressed.decide_verdict(model_name)
        blocks.append(f"The model {format_status(verdict)}.")
        blocks.append(format_details(verdict, "The model", labels, store.cohort.outcome))
    blocks.append(tabulate_rows(suppressed.get_estimates(Cell(model_name))))
    for by in suppressed.groupings:
        counts = suppressed.get_groups(by).frame
        if groups := [suppressed.get_estimates(Cell(model_name, by, g)) for g in counts.index]:
            columns = {
                measure: [_format_measure(measure, group[measure]) for group in groups]
                for measure in select_headline_measures(groups[0])
            }
            blocks += [f"By {by!r}, with 95% intervals:", counts.assign(**columns)]
    return blocks


def _build_horizon_table(metrics: pd.DataFrame) -> pd.DataFrame:
    """Format up to three main measures in `metrics` as text, with a row per horizon and model."""
    cells = metrics.apply(lambda row: _format_measure(row.name[-1], row), axis=1).unstack("measure")
    return cells[select_headline_measures(cells.columns)]


def _describe_failures(suppressed: SuppressedMetrics[Any]) -> list[Message]:
    """Return a message for each model and reason with failed resamples in `suppressed`."""
    messages = []
    for model_name, counts in suppressed.failures.items():
        for reason, count in counts.items():
            noun = "resamples" if count > 1 else "resample"
            explanation = t"{SHOW_ALL} says why." if reason is None else reason
            messages.append(Message(t"{model_name}: {count:,} {noun} failed. {explanation}"))
    return messages


def _describe_missing_measures(suppressed: SuppressedMetrics[Any]) -> list[Message]:
    """Return a message for each model and subgroup in which a measure could not be computed.

    Subgroups that `suppressed` hides for their small counts are skipped. If the assessment has no
    subgroups, the messages are about the whole cohort.
    """
    cells = [cell for by in suppressed.groupings for cell in suppressed.get_visible_cells(by)]
    messages = []
    for cell in cells if suppressed.groupings else suppressed.store.get_cells():
        if problems := suppressed.store.get_metrics(cell).problems:
            subject = (
                cell.model if cell.by is None else f"{cell.model} in {format_level(cell.level)}"
            )
            messages.append(Message(t"Some measures of {subject} are missing. {problems[0]}"))
    return messages


def _build_stability_blocks(assessment: AssessmentMembers) -> list[DisplayBlock]:
    """Describe how risks and coefficients vary over resamples, if `assessment` is a bootstrap."""
    store, analysis = assessment.store, assessment.analysis
    blocks: list[DisplayBlock] = []
    for model_name, coefficients in analysis.coefficient_tables.items():
        changes = analysis.stability_tables[model_name]["mean_absolute_change"]
        mean_change = np.average(changes, weights=store.cohort.sample.weights)
        blocks += [
            Heading(f"Stability of {model_name}" if store.has_model_level else "Stability"),
            f"From one resample to another, a person's risk moves by {mean_change:.2g} on average.",
            coefficients,
        ]
    return blocks


def summarize_decisions(
    tables: Mapping[str, pd.DataFrame], rule: DisclosureRule
) -> list[DisplayBlock]:
    """Return the summary's headings and tables on risk thresholds, reclassification and the NRI.

    `tables` come from `SuppressedDecisions.build_tables`, with small counts already removed under
    the disclosure `rule`. The result is empty if there is no ``thresholds`` table.
    """
    if "thresholds" not in tables:
        return []
    estimates = tables["thresholds"]["estimate"]
    row_order = estimates.index.droplevel("measure").unique()
    column_order = estimates.index.unique("measure")
    blocks: list[DisplayBlock] = [
        Heading("Thresholds"),
        estimates.unstack("measure").reindex(row_order, columns=column_order),
    ]
    if "reclassification" in tables:
        blocks += [Heading("Reclassification"), tables["reclassification"]]
        blocks.append(Heading("Net reclassification and integrated discrimination"))
        blocks.append(tables["improvement"])
    if rule.is_active:
        blocks.append(
            Message(
                t"A row that would reveal a count under {rule.min_count:,} is left out. "
                t"{SHOW_ALL} shows every row.",
            )
        )
    return blocks
