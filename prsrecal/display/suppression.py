"""The suppression step: apply a disclosure rule to declared counts, messages and tables."""

from functools import partial
from typing import Any, overload

import numpy as np

from prsrecal._core.messages import Count, Field, Message
from prsrecal.display import row_selection
from prsrecal.display.counts import (
    HIDDEN_COUNT,
    CohortNote,
    CountDependent,
    EventCount,
    FlowTotal,
    SupersetCount,
    SuppressedCount,
)
from prsrecal.display.disclosure import DisclosureRule
from prsrecal.display.tables import SuppressedTable, TypedTable


@overload
def suppress_small_counts(content: Count, rule: DisclosureRule) -> SuppressedCount: ...
@overload
def suppress_small_counts(content: Message | CohortNote, rule: DisclosureRule) -> Message: ...
@overload
def suppress_small_counts(content: TypedTable, rule: DisclosureRule) -> SuppressedTable: ...
@overload
def suppress_small_counts[T](content: CountDependent[T], rule: DisclosureRule) -> T: ...
@overload
def suppress_small_counts(content: list[Any], rule: DisclosureRule) -> list[Any]: ...
def suppress_small_counts(content: Any, rule: DisclosureRule) -> Any:
    """Return what `rule` allows to be published of `content`, or of each item in a list.

    A count that is, or would reveal, a positive count below `rule.min_count` becomes a bound or is
    hidden, and a table loses such rows. Content of a type that does not declare its counts, such as
    a plain integer or DataFrame, raises `TypeError`.

    Examples
    --------
    >>> message = Message(t"{Count(200)} people, {EventCount(197, 200)} events")
    >>> suppress_small_counts(message, DisclosureRule(10)).render()
    '200 people, all but fewer than 10 events'
    """
    match content:
        case list():
            return [suppress_small_counts(item, rule) for item in content]
        case Count():
            return _suppress_count(content, rule)
        case Message():
            return content.map_fields(partial(_suppress_field, rule=rule, totals=()))
        case CohortNote(text, person_count, event_count):
            totals = (person_count, event_count, person_count - event_count)
            return Message(text).map_fields(partial(_suppress_field, rule=rule, totals=totals))
        case CountDependent(value, supporting_counts, replacement):
            return replacement if rule.is_small(np.asarray(supporting_counts)).any() else value
        case TypedTable():
            return _suppress_table(content, rule)
    raise TypeError(f"`content` must declare its counts; got {type(content).__name__}.")


def _suppress_count(count: Count, rule: DisclosureRule) -> SuppressedCount:
    """Return `count` exactly, or as a bound if it would disclose a count below `rule.min_count`.

    Besides its own value, this checks what subtraction would give: the non-events of an
    `EventCount`, the remainder of a `SupersetCount`, and the later removals of a `FlowTotal`.
    """
    if isinstance(count, FlowTotal) and count.later_removals:
        # Exact totals on both sides of a small removal would disclose it, so the earlier total is
        # replaced by the bound that the published counts already imply.
        addends = [count.value - sum(count.later_removals), *count.later_removals]
        published_sum = sum(addend for addend in addends if not rule.is_small(addend))
        if published_sum < count.value:
            return SuppressedCount("more than", published_sum) if published_sum else HIDDEN_COUNT
    if rule.is_small(count.value):
        return SuppressedCount("fewer than", rule.min_count)
    if isinstance(count, EventCount) and rule.is_small(count.person_count - count.value):
        return SuppressedCount("all but fewer than", rule.min_count)
    if isinstance(count, SupersetCount) and rule.is_small(count.value - count.subset_count):
        bound = rule.min_count - 1 if rule.is_small(count.subset_count) else count.subset_count
        return SuppressedCount("more than", bound)
    return SuppressedCount("exact", count.value)


def _suppress_field(field: Field, rule: DisclosureRule, totals: tuple[int, ...]) -> Field:
    """Return the publishable text of a value interpolated in a message, if it is a count.

    A count that is small under `rule` becomes a bound. One that differs by a small number from any
    of the published `totals` is hidden. A `field` that is not a count is returned unchanged.
    """
    if not isinstance(field, Count):
        return field
    is_near_total = any(rule.is_small(abs(total - field.value)) for total in totals)
    if is_near_total and not rule.is_small(field.value):
        return "a hidden number of"
    return str(_suppress_count(field, rule))


def _suppress_table(table: TypedTable, rule: DisclosureRule) -> SuppressedTable:
    """Remove the rows of `table` that would disclose a small count, directly or by subtraction.

    The schema's `row_structure` says how the rows add up, and `rule` which counts are small.
    """
    frame, count_columns = table.frame, list(table.schema.counts)
    people = frame[count_columns[0]].fillna(0).to_numpy()
    if len(count_columns) == 1:
        counts = row_selection.pad_single_counts(people, rule).set_axis(frame.index)
    else:
        counts = frame[count_columns].set_axis(["n", "events"], axis=1)
    is_blank = np.zeros(len(frame), dtype=bool)
    match table.schema.row_structure:
        case "groups":
            is_eligible = True if table.is_eligible is None else table.is_eligible
            is_visible = row_selection.select_groups(counts, rule, is_eligible)
        case "parts":
            is_visible = row_selection.select_parts(people, table.total, rule)
        case "cumulative":
            is_visible = row_selection.select_cumulative_rows(counts, rule)
        case "cross_table":
            is_visible = row_selection.select_cross_table_cells(counts, rule)
        case "groups_then_total":
            is_visible = row_selection.select_groups_then_total(counts, rule)
        case "scores_by_group":
            has_failed = frame["error"].notna().to_numpy()
            is_visible, is_blank = row_selection.select_screened_scores(counts, has_failed, rule)
            frame = frame.assign(**{name: frame[name].mask(is_blank) for name in count_columns})
        case None:
            raise TypeError("`table.schema.row_structure` must be declared; got None.")
    row_sizes = [
        _suppress_count(Count(int(size)), rule) if is_exact or rule.is_small(size) else HIDDEN_COUNT
        for size, is_exact in zip(people, is_visible & ~is_blank, strict=True)
    ]
    is_named = ~is_visible & (people >= rule.min_count)
    return SuppressedTable(frame[is_visible], is_visible, row_sizes, list(frame.index[is_named]))
