"""The suppression step replaces each kind of declared count by a typed value."""

import json

import pandas as pd
import pytest

from prsrecal._core.messages import Count
from prsrecal.display.counts import (
    HIDDEN_COUNT,
    CountDependent,
    EventCount,
    FlowTotal,
    SupersetCount,
    SuppressedCount,
)
from prsrecal.display.disclosure import DisclosureRule
from prsrecal.display.rendering import Summary, render_json
from prsrecal.display.suppression import suppress_small_counts
from prsrecal.display.tables import (
    EVALUATION_TABLE,
    GROUP_TABLE,
    SCREEN_TABLE,
    TableSchema,
    TypedTable,
)

RULE = DisclosureRule(10)


@pytest.mark.parametrize(
    ("count", "expected_text", "expected_json"),
    [
        (Count(0), "0", 0),
        (Count(9), "fewer than 10", None),
        (Count(10), "10", 10),
        (EventCount(97, person_count=100), "all but fewer than 10", None),
        (EventCount(100, person_count=100), "100", 100),
        (SupersetCount(53, subset_count=50), "more than 50", None),
        (SupersetCount(12, subset_count=4), "more than 9", None),
        (SupersetCount(1070, subset_count=50), "1,070", 1070),
    ],
)
def test_text_and_json_render_the_same_suppressed_count(count, expected_text, expected_json):
    suppressed = suppress_small_counts(count, RULE)
    assert str(suppressed) == expected_text
    assert json.loads(render_json({"n": suppressed})) == {"n": expected_json}
    assert suppress_small_counts(count, DisclosureRule(0)) == SuppressedCount("exact", count.value)


@pytest.mark.parametrize(
    ("final_count", "removals", "expected"),
    [
        (100, [20, 3, 40], ["more than 160", "more than 140", "140", "100"]),
        (5, [20, 0], ["more than 20", "hidden", "fewer than 10"]),
    ],
)
def test_flow_totals_before_a_small_count_are_bounds(final_count, removals, expected):
    totals = suppress_small_counts(FlowTotal.from_removals(final_count, removals), RULE)
    assert list(map(str, totals)) == expected


def test_value_is_replaced_if_any_supporting_count_is_small():
    declared = [CountDependent("mean", counts, "hidden") for counts in ([0, 10], [50, 9])]
    assert suppress_small_counts(declared, RULE) == ["mean", "hidden"]


def test_hidden_group_is_named_only_if_it_has_min_count_people():
    counts = pd.DataFrame({"n": [500, 100, 3], "events": [50, 20, 1]}, index=["a", "b", "id7"])
    table = suppress_small_counts(TypedTable(counts, GROUP_TABLE), RULE)
    assert (list(table.frame.index), table.hidden_labels) == (["a"], ["b"])
    assert table.unnamed_row_count == 1
    assert table.row_sizes[1:] == [HIDDEN_COUNT, SuppressedCount("fewer than", 10)]


def test_small_unlisted_remainder_hides_the_smallest_part():
    schema = TableSchema(counts=("n",), row_structure="parts")
    table = TypedTable(pd.DataFrame({"n": [60, 0, 37]}), schema, total=100)
    assert suppress_small_counts(table, RULE).is_visible.tolist() == [True, True, False]


def test_evaluation_counts_groups_without_a_row_as_hidden():
    index = pd.MultiIndex.from_product([["pgs"], ["a", "b", "All"]], names=["score", "group"])
    counts = pd.DataFrame({"n": [500, 100, 603], "events": [50, 20, 71]}, index)
    table = suppress_small_counts(TypedTable(counts, EVALUATION_TABLE), RULE)
    assert table.is_visible.tolist() == [True, False, True]


def test_screen_blanks_the_counts_of_a_score_that_few_people_lack():
    counts = pd.DataFrame({"n": [500, 497, 400], "events": [50, 50, 30], "error": None})
    table = suppress_small_counts(TypedTable(counts, SCREEN_TABLE), RULE)
    assert table.frame["n"].isna().tolist() == [False, True, False]
    assert table.row_sizes[1] == HIDDEN_COUNT


def test_undeclared_or_unsuppressed_counts_raise_type_error():
    counts = pd.DataFrame({"n": [3], "events": [1]})
    for content in (3, counts, TypedTable(counts, TableSchema(counts=("n",)))):
        with pytest.raises(TypeError, match="declare"):
            suppress_small_counts(content, RULE)
    with pytest.raises(TypeError):
        render_json({"n": Count(3)})
    with pytest.raises((TypeError, AttributeError)):
        Summary.from_blocks([TypedTable(counts, GROUP_TABLE)])
