"""A report shows no small count, and none can be derived by subtraction."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import prsrecal as pr
from prsrecal._core.messages import Count, Message
from prsrecal.assessment.suppressed_assessment import SuppressedAssessment
from prsrecal.display.counts import CohortNote
from prsrecal.display.disclosure import DisclosureRule
from prsrecal.display.row_selection import select_groups
from prsrecal.display.suppression import suppress_small_counts
from prsrecal.files import FlowStep
from tests.support.plot_inspection import SOURCE, build_cohort_from_counts, simulate_plot_cohort
from tests.support.report_parser import ParsedReport

RULE = DisclosureRule(10)
UPDATE = pr.LogisticRecalibration(SOURCE, method="intercept")
GROUPS = build_cohort_from_counts(
    (0.2, 900, 200, "big"), (0.3, 400, 83, "mid"), (0.2, 300, 61, "less"), (0.4, 57, 7, "few")
)
property_settings = settings(derandomize=True, max_examples=60, deadline=None, database=None)


def test_small_group_also_hides_the_next_smallest(tmp_path):
    page = ParsedReport(
        pr.ByGroup(UPDATE, "g").fit(GROUPS, "y"), tmp_path, data=GROUPS, seed=1, folds=2
    )
    assert {row[0] for row in page.rows} & set(GROUPS["g"]) == {"big", "mid"}
    assert "Not shown: few, less." in page.text
    assert page.get_row("mid")[:2] == ["400", "83"]


def test_grouping_by_id_names_no_one(tmp_path):
    data = build_cohort_from_counts((0.2, 60, 20)).assign(g=[f"ID{i}" for i in range(60)])
    page = ParsedReport(pr.assess(SOURCE, data, "y", by="g"), tmp_path)
    assert "Not shown: 60 very small groups." in page.text
    assert "ID1" not in page.text
    assert page.get_row("12d, 23b")[1] == "Not in this report"


def test_hidden_groups_are_not_plotted():
    suppressed = SuppressedAssessment(pr.assess(SOURCE, GROUPS, "y", by="g"), RULE)
    assert set(suppressed.metrics.index.get_level_values("group")) == {"big", "mid"}


def test_the_minimum_can_be_lowered(tmp_path):
    page = ParsedReport(pr.assess(SOURCE, GROUPS, "y", by="g"), tmp_path, min_count=0)
    assert page.get_row("few")[:2] == ["57", "7"]


@property_settings
@given(st.lists(st.tuples(st.integers(0, 30), st.integers(1, 30)), min_size=1, max_size=6))
def test_subtraction_from_the_total_reveals_no_small_count(groups):
    counts = pd.DataFrame(
        [(events + non_events, events) for events, non_events in groups], columns=["n", "events"]
    )
    is_visible, outcomes = select_groups(counts, RULE), np.array(groups)
    assert (outcomes[is_visible] >= 10).all()
    assert (
        is_visible.all() or not is_visible.any() or (outcomes[~is_visible].sum(axis=0) >= 10).all()
    )


def test_a_report_is_the_same_whatever_the_small_counts_in_its_flow(tmp_path):
    def write_page(unmatched, missing):
        data = pd.concat(
            [GROUPS, build_cohort_from_counts((np.nan, missing, 0))], ignore_index=True
        )
        flow = [
            FlowStep("In a", len(data) + unmatched + 40),
            FlowStep("Also in b", len(data) + 40, unmatched, missing),
            FlowStep("Also in c", len(data), 40),
        ]
        return ParsedReport(UPDATE.fit(data, "y"), tmp_path, flow=flow)

    page = write_page(1, 1)
    assert page.html == write_page(9, 4).html
    assert page.get_row("Also in b") == ["fewer than 10", "more than 1,697"]


@pytest.mark.parametrize(
    ("events", "expected"), [(7, "fewer than 10"), (193, "all but fewer than 10")]
)
def test_a_cohort_with_a_small_count_shows_no_measure(tmp_path, events, expected):
    data = build_cohort_from_counts((0.2, 200, events))
    page = ParsedReport(UPDATE.fit(data, "y"), tmp_path, data=data, seed=1, folds=2)
    assert f"200 people, {expected} events" in page.text
    assert "(under 30), the estimates are unstable" in page.text
    assert "Calibration" not in page.headings
    assert not page.images


def test_a_note_on_competing_events_hides_their_number(tmp_path):
    data = simulate_plot_cohort(400)
    data = data.drop(data.index[data["status"] == 2][6:])
    source = pr.SurvivalModel.from_coefficients({"z": 1.0})
    result = pr.SurvivalRecalibration(source).fit(data, pr.TimeToEvent("time", "status", cause=1))
    assert " 6 events" in " ".join(result.notes)
    assert "of fewer than 10 events" in ParsedReport(result, tmp_path).text


@pytest.mark.parametrize(
    ("note", "expected"),
    [
        (Message(t"Cut at 5; {Count(3)} later events."), "Cut at 5; fewer than 10 later events."),
        (Message(t"It moves {Count(1003)} people."), "It moves 1,003 people."),
        (Message(t"It moves {Count(1998)} people."), "It moves a hidden number of people."),
        (
            Message(t"{'3 people'}: {Message(t'{Count(3)} rows')}"),
            "3 people: fewer than 10 rows",
        ),
    ],
)
def test_small_counts_in_notes_are_suppressed(note, expected):
    assert suppress_small_counts(CohortNote(note, 2000, 25), RULE).render() == expected


@pytest.fixture(scope="module", params=[(150, -1.5), (400, -1), (3000, -3.5)])
def suppressed(request):
    data = simulate_plot_cohort(*request.param)
    return data, SuppressedAssessment(pr.assess(SOURCE, data, "y"), RULE)


def test_every_calibration_point_has_enough_events_and_non_events(suppressed):
    data, assessment = suppressed
    table = assessment.grouped(10)
    events = (table["observed"] * table["n"]).round()
    assert len(table) > 1
    assert min(events.min(), (table["n"] - events).min()) >= 10
    assert (table["n"].sum(), events.sum()) == (len(data), data["y"].sum())


def test_decision_curve_steps_have_at_least_min_count_people(suppressed):
    data, assessment = suppressed
    thresholds = assessment.decision_curve().dropna().index.get_level_values("threshold")
    interval_counts = pd.crosstab(
        np.searchsorted(thresholds, data["risk"], "right"), data["y"]
    ).to_numpy()
    assert len(thresholds) > 1
    assert interval_counts[interval_counts > 0].min() >= 10


def test_curve_and_histogram_exclude_extreme_risks(suppressed):
    data, assessment = suppressed
    risks, edges = np.sort(data["risk"]), np.linspace(0, 1, 201)
    assert assessment.curve["expected"].between(risks[9], risks[-10]).all()
    shares = assessment.distribution(edges)["share"].to_numpy()
    nonzero_bins = np.flatnonzero(shares)
    assert edges[nonzero_bins[0] + 1] > risks[9]
    assert edges[nonzero_bins[-1]] < risks[-10]
    level = np.cumsum(np.diff(shares, prepend=-1) != 0)
    person_counts = np.bincount(level, shares * len(data)).round()
    assert person_counts[person_counts > 0].min() >= 10
