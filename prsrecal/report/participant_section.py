"""The flow of participants, from the files to how each one's follow-up ended."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from prsrecal._core.exceptions import require
from prsrecal._core.messages import Count
from prsrecal._numerics.descriptive_statistics import EmpiricalDistribution
from prsrecal.assessment.calibration_curves import compute_cumulative_incidence
from prsrecal.data import Cohort, Sample
from prsrecal.display.blocks import Footnote
from prsrecal.display.counts import SuppressedCount
from prsrecal.display.disclosure import DisclosureRule
from prsrecal.display.suppression import suppress_small_counts
from prsrecal.display.tables import TableSchema, TypedTable
from prsrecal.files.table_joins import FlowStep
from prsrecal.report.page import ReportBlock
from prsrecal.report.report_data import ReportData
from prsrecal.updating.suppressed_cohort import SuppressedCohort

_QUANTILE_HALF_WIDTH = 0.005
"""A quantile is averaged over probabilities this near, so that it is no single person's time."""
_ENDING_TABLE = TableSchema(counts=("n",), row_structure="parts")


def build_section(
    report: ReportData, rule: DisclosureRule, flow: Sequence[FlowStep]
) -> list[ReportBlock]:
    """Return the report's participant flow: a summary, a table of exclusions and a footnote.

    `flow` lists the file joins that preceded the analysis, and `rule` hides small counts. The
    result is empty for a model without a cohort.
    """
    if (analysis := report.cohort) is None:
        require(not flow, "A model alone has no participants, so it takes no `flow`.")
        return []
    require(
        isinstance(flow, Sequence) and all(hasattr(step, "remaining") for step in flow),
        "`flow` takes the steps in join_tables(...).flow.",
    )
    cohort, labels = SuppressedCohort(analysis, rule), report.display_labels
    format_step = partial(labels.format_flow_step, outcome=analysis.outcome)
    step_labels = [format_step(step.label) for step in flow] or ["In the data"]
    removals = [step.removed for step in flow[1:]]
    row_count = analysis.n + sum(analysis.excluded.values())
    if flow and (unselected_count := flow[-1].remaining - row_count):
        require(
            unselected_count > 0,
            f"`flow` ends with fewer people than the {row_count:,} in the data. Give their own.",
        )
        step_labels.append("Selected for analysis")
        removals.append(unselected_count)

    removed_counts = ["", *suppress_small_counts([Count(count) for count in removals], rule)]
    rows: list[tuple[object, ...]] = [(removed_count, "", "") for removed_count in removed_counts]
    exclusions = [exclusion for exclusion in cohort.exclusions if not exclusion.is_empty]
    for exclusion in exclusions:
        step_labels.append(f"Less those with {format_step(exclusion.reason)}")
        rows.append((exclusion.left_out, exclusion.events or "", exclusion.in_all))
    totals = cohort.suppress_flow_totals(removals)
    table = pd.DataFrame(
        [(*row, total) for row, total in zip(rows, totals, strict=True)],
        index=pd.Index(step_labels, name="Step"),
        columns=["Left out", "Their events", "In all the data", "People"],
    )

    text = f"Analysed: {cohort.describe_people(labels, include_exclusions=False)}"
    if cohort.is_reportable:
        for ending, count in _count_endings(report, rule).items():
            table.loc[f"Analysed, {ending}"] = "", "", "", count
        if report.copies and report.copies[0].sample.time is not None:
            text += " " + _describe_follow_up(
                report.copies[0], labels.infer_time_unit(analysis.outcome)
            )
    footnotes = [
        f"{format_step(step.label)}: {suppress_small_counts(Count(step.unused), rule)} others in "
        "that file were not used."
        for step in flow
        if step.unused
    ]
    if all(exclusion.events is None for exclusion in exclusions):
        del table["Their events"]
    if any(exclusion.overlaps_earlier_reason for exclusion in exclusions):
        footnotes.append(
            "“In all the data” also counts those who were left out at an earlier step."
        )
    else:
        del table["In all the data"]
    return [text, table, Footnote(" ".join(footnotes))]


def _count_endings(report: ReportData, rule: DisclosureRule) -> dict[str, SuppressedCount]:
    """Count the analysed people by how follow-up ended, such as by event or by censoring.

    The keys are row labels. `rule` hides small counts. The cohort of `report` must have enough
    events and non-events to be published.
    """
    assert report.cohort is not None
    event_count = report.cohort.events
    non_event_count = report.cohort.n - event_count
    counts = {}
    if not report.copies or (cohort := report.copies[0]).sample.time is None:
        counts["without it"] = non_event_count
    else:
        if cohort.sample.competing is not None:
            counts["with a competing event"] = int(cohort.sample.competing.sum())
        last_ending = "censored"
        if cohort.horizon:
            horizon = report.display_labels.format_duration(cohort.outcome, cohort.horizon)
            counts[f"censored before {horizon}"] = int(
                cohort.sample.find_censored_before(cohort.horizon).sum()
            )
            last_ending = f"followed to {horizon} with no event"
        counts[last_ending] = non_event_count - sum(counts.values())
    table = TypedTable(pd.DataFrame({"n": counts}), _ENDING_TABLE, total=non_event_count)
    non_events = dict(zip(counts, suppress_small_counts(table, rule).row_sizes, strict=True))
    return {"with the event": suppress_small_counts(Count(event_count), rule)} | non_events


def _describe_follow_up(cohort: Cohort, unit: str | None) -> str:
    """State the unweighted quartiles of follow-up in `cohort`, before any cut at the horizon.

    The sentence gives times in `unit`, and adds the reverse Kaplan-Meier median if that is reached.
    """
    assert cohort.full_sample is not None
    sample = cohort.full_sample.take(cohort.row_indices)
    time, quartiles = sample.follow_up, np.array([0.25, 0.5, 0.75])
    low, median, high = map(
        _format_time,
        EmpiricalDistribution(time).compute_smoothed_quantiles(quartiles, _QUANTILE_HALF_WIDTH),
    )
    units = f" {unit}" if unit else ", in the units of the data"
    text = f"Median follow-up was {median}{units} (quartiles {low} to {high})"
    grid = np.linspace(0, time.max(), 2001)
    censored = compute_cumulative_incidence(Sample(~sample.any_event, time=time), grid)
    if censored[-1] > 0.5 + _QUANTILE_HALF_WIDTH:
        probabilities = 0.5 + np.linspace(-_QUANTILE_HALF_WIDTH, _QUANTILE_HALF_WIDTH, 9)
        median_time = grid[censored.searchsorted(probabilities)].mean()
        text += f", or {_format_time(median_time)} by reverse Kaplan-Meier"
    return f"{text}."


def _format_time(time: float) -> str:
    """Format `time` to three significant digits, without an exponent."""
    return f"{float(f'{time:.3g}'):,.0f}" if time >= 99.95 else f"{time:#.3g}"
