"""Format the measures, group counts and model names of a report."""

from itertools import combinations
from typing import Any

import pandas as pd

from prsrecal.assessment.measure_registry import MEASURES
from prsrecal.assessment.suppressed_assessment import SuppressedAssessment
from prsrecal.data.display_labels import DisplayLabels
from prsrecal.display.blocks import Footnote
from prsrecal.display.disclosure import DisclosureRule
from prsrecal.display.number_formats import format_estimate
from prsrecal.display.tables import SuppressedTable

_REGRESSION_LABELS = {
    "oe_events": "Observed / expected events, in all follow-up",
    "r2_hazard": "Kent and O'Quigley's R²",
}
"""The labels of measures that only fits and score tables have, and `MEASURES` therefore lacks."""
_REGRESSION_DECIMALS = {"oe_events": 2, "r2_hazard": 3}
_BUILT_IN_MODEL_NAMES = ("source", "recalibrated", "updated", "model", "before", "after")


def get_measure_label(measure: str) -> str:
    """Return the display name of the performance measure whose key is `measure`, without a unit."""
    return _REGRESSION_LABELS.get(measure) or MEASURES[measure].label


def format_measure(measure: str, row: Any) -> str:
    """Format the estimate and interval in `row` with the unit and decimals of `measure`."""
    if measure in _REGRESSION_DECIMALS:
        return format_estimate(row, _REGRESSION_DECIMALS[measure])
    return format_estimate(row, MEASURES[measure].decimals, MEASURES[measure].is_percent)


def format_risk(row: Any) -> str:
    """Format the risk and interval in `row` as percentages, to three significant digits."""
    return format_estimate(row, None, is_percent=True)


def build_measure_table(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Tabulate performance measures as "estimate (interval)", with a column for each of `tables`.

    `tables` maps a column heading to estimates indexed by measure. A measure that is one person's
    value is omitted, to avoid disclosing it.
    """
    order = [name for name, definition in MEASURES.items() if not definition.is_individual]
    order.insert(order.index("oe_ratio") + 1, "oe_events")
    rows = {}
    for measure in order:
        if any(measure in table.index for table in tables.values()):
            unit = ", %" if measure in MEASURES and MEASURES[measure].is_percent else ""
            rows[get_measure_label(measure) + unit] = [
                format_measure(measure, table.loc[measure]) if measure in table.index else ""
                for table in tables.values()
            ]
    index = pd.Index(list(rows), name="Measure (95% interval)")
    return pd.DataFrame(list(rows.values()), index, list(tables))


def label_group_index(table: pd.DataFrame, labels: DisplayLabels) -> pd.DataFrame:
    """Return `table` with display `labels` for its index: a grouping column and its categories."""
    column = table.index.name
    levels = [labels.format_group_level(column, level) for level in table.index]
    return table.set_axis(pd.Index(levels, name=labels.format_name(column)))


def describe_hidden_groups(
    groups: SuppressedTable, rule: DisclosureRule, labels: DisplayLabels
) -> list[Footnote]:
    """Return a footnote naming the subgroups withheld for small counts, or ``[]`` if none was.

    `groups` is the table of subgroups after the disclosure `rule` was applied.
    """
    if groups.is_complete:
        return []
    names = [
        labels.format_group_level(groups.frame.index.name, level) for level in groups.hidden_labels
    ]
    if unnamed_count := groups.unnamed_row_count:
        names.append(f"{unnamed_count:,} very small {'groups' if unnamed_count > 1 else 'group'}")
    text = (
        f"Not shown: {', '.join(names)}. Each has fewer than "
        f"{rule.min_count:,} people with the event or without it, or would let such a count be "
        "found by subtraction. They are part of the overall results."
    )
    return [Footnote(text)]


def format_model_name(name: str, labels: DisplayLabels) -> str:
    """Return the model's text in `labels`, or else `name`, capitalized if prsrecal chose it."""
    return labels.labels.get(name, name.capitalize() if name in _BUILT_IN_MODEL_NAMES else name)


def format_model_heading(name: str, suppressed: SuppressedAssessment) -> str:
    """Return the label of the model `name` and how it was validated, as in "Source (external)".

    `suppressed` is the assessment that contains the model.
    """
    label = format_model_name(name, suppressed.analysis.display_labels)
    return f"{label} ({suppressed.kinds[name]})"


def list_model_differences(suppressed: SuppressedAssessment) -> dict[str, str]:
    """Return a heading for each pair of models whose difference in performance the report shows.

    The keys, ``"new - old"``, index the table of differences in the assessment `suppressed`. With
    more than three models, only the differences from the first are shown.
    """
    models, labels = suppressed.store.models, suppressed.analysis.display_labels
    pairs = list(combinations(models, 2))[: max(len(models) - 1, 3)]
    return {
        f"{new} - {old}": f"{format_model_name(new, labels)} − {format_model_name(old, labels)}"
        for old, new in pairs
    }
