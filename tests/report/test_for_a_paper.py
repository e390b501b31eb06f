"""Manuscript tables match pandas' counts, use the display labels and hide small counts."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog

import prsrecal as pr
from prsrecal.assessment.suppressed_assessment import SuppressedAssessment
from prsrecal.assessment.suppressed_decisions import SuppressedDecisions
from prsrecal.display.disclosure import DisclosureRule
from prsrecal.display.row_selection import select_cross_table_cells
from tests.support.plot_inspection import SOURCE, build_cohort_from_counts, simulate_plot_cohort
from tests.support.report_parser import ParsedReport

RULE = DisclosureRule(10)
DATA = simulate_plot_cohort(3000).assign(
    pgs=lambda d: d["z"] + np.random.default_rng(1).normal(size=3000),
    risk=lambda d: 1 / (1 + np.exp(1 - 0.3 * d["z"])),
    bmi=lambda d: (25 + 4 * d["z"]).mask(d.index % 20 == 0),
    smoker=lambda d: pd.Series(np.where(d.index % 4, "no", "=yes")).mask(d.index < 3),
)
OUTCOME = pr.TimeToEvent("time", "status", cause=1, horizon=5)
HAS_EVENT = (DATA["status"] == 1) & (DATA["time"] <= 5)
LABELS = {"status": "relapse", "g[a]": "Group <A>", "bmi": "Body-mass index", "old": "Published"}


@pytest.fixture(scope="module")
def assessment():
    source = pr.SurvivalModel.from_risk("risk", 5)
    models = {"old": source, "new": pr.SurvivalRecalibration(source, add="pgs")}
    return pr.cross_validate(models, DATA, OUTCOME, 3, seed=1, by="g")


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("paper")


@pytest.fixture(scope="module")
def page(assessment, output_directory):
    options = {
        "labels": LABELS,
        "time_unit": "years",
        "tables": output_directory,
        "figures": output_directory,
    }
    return ParsedReport(
        assessment,
        output_directory,
        data=DATA,
        characteristics=["bmi", "smoker"],
        thresholds=0.3,
        **options,
    )


def read_saved_table(output_directory, name):
    return pd.read_csv(output_directory / f"table-{name}.csv", dtype=str, keep_default_na=False)


def test_the_flow_says_how_follow_up_ended(page):
    ends_by_horizon = DATA["time"] <= 5
    for status, mask in {
        "with the event": HAS_EVENT,
        "with a competing event": ends_by_horizon & (DATA["status"] == 2),
        "censored before 5 years": ends_by_horizon & (DATA["status"] == 0),
        "followed to 5 years with no event": ~ends_by_horizon,
    }.items():
        assert page.get_row(f"Analysed, {status}")[-1] == f"{mask.sum():,}"
    assert f"{HAS_EVENT.sum():,} events (relapse) within 5 years" in page.text
    assert "Recalibration report: relapse within 5 years" in page.text


def test_characteristics_match_pandas_mean_and_sd(page):
    subsets = (DATA["bmi"], DATA["bmi"][HAS_EVENT], DATA["bmi"][~HAS_EVENT])
    means = [f"{subset.mean():.1f} ({subset.std():.1f})" for subset in subsets]
    assert page.get_row("Body-mass index") == ["mean (SD)", *means, "150"]


def test_a_few_missing_values_cannot_be_found_by_subtraction(page, output_directory):
    table = read_saved_table(output_directory, "characteristics").query(
        "Characteristic == 'smoker'"
    )
    assert table.iloc[:, 1].tolist() == ["no", "'=yes or missing"]
    assert table["Everyone"].tolist() == ["2,248 (74.9%)", "752 (25.1%)"]
    assert table["Missing"].tolist() == ["", "in this row: fewer than 10"]


def test_imputed_values_are_counted_and_not_described(tmp_path):
    copies = pr.impute(DATA, ["bmi", "risk"], "y", m=2, seed=1)
    assessment = pr.cross_validate(pr.LogisticRecalibration(SOURCE, add="bmi"), copies, "y", 2, 1)
    row = ParsedReport(assessment, tmp_path).get_row("bmi")
    assert (row[1], row[-1]) == (
        f"{DATA['bmi'].mean():.1f} ({DATA['bmi'].std():.1f})",
        "150 imputed",
    )


def test_characteristics_require_the_analysed_rows(assessment, tmp_path):
    with pytest.raises(pr.InputError, match="row for row"):
        ParsedReport(assessment, tmp_path, data=DATA[::-1], characteristics=["bmi"])
    with pytest.raises(pr.InputError, match="was not in the analysis"):
        ParsedReport(assessment, tmp_path, characteristics=["bmi"])


def test_the_score_has_its_ratio_in_each_group(page, output_directory):
    table = pr.evaluate_score("pgs", DATA, OUTCOME, pr.SurvivalModel.from_risk("risk", 5), "g")
    actual = read_saved_table(output_directory, "the-score-pgs").set_index("g")[
        "Hazard ratio per SD"
    ]
    assert list(actual.index) == ["Group <A>", "b", "All"]
    assert actual.str[:4].tolist() == [f"{ratio:.2f}" for ratio in table["hazard_ratio_per_sd"]]


def test_reclassification_has_the_models_on_its_axes(assessment, tmp_path):
    page = ParsedReport(assessment, tmp_path, thresholds=0.3, min_count=0, tables=tmp_path)
    risks = assessment.predictions >= 0.3
    table = read_saved_table(tmp_path, "reclassification-categories-of-risk")
    assert list(table.columns[1:]) == ["Recalibrated risk", "new risk <30%", "new risk ≥30%"]
    counts = pd.crosstab(risks["recalibrated"], risks["new"]).map("{:,}".format)
    assert table.iloc[:2, 2:].to_numpy().tolist() == counts.to_numpy().tolist()
    assert page.get_row("Flagged, %")[0].startswith(f"{100 * risks['old'].mean():.1f} (")


def test_groups_have_their_paired_differences(page, output_directory, assessment):
    gain = assessment.differences.loc[("new - old", "b", "auc"), "estimate"]
    table = read_saved_table(
        output_directory, "results-by-group-paired-differences-new-published"
    ).set_index("g")
    assert table.loc["b", "AUC"].replace("−", "-").startswith(f"{gain:z.3f} (")


def test_every_figure_is_saved_with_its_caption(page, output_directory):
    names = pd.read_csv(output_directory / "figure-captions.csv")["figure"]
    assert len(names) == len(page.images)
    for suffix, signature in (("pdf", b"%PDF"), ("png", b"\x89PNG")):
        assert all(
            (output_directory / f"{name}.{suffix}").read_bytes()[:4] == signature for name in names
        )


def test_the_numbers_at_risk_are_drawn():
    source = pr.SurvivalModel.from_coefficients({"z": 1.0}, pr.WeibullBaseline(0.1, 1))
    ax = pr.plots.survival_curves(pr.assess(source, DATA, OUTCOME), bins=1)
    numbers = [text.get_text() for text in ax.texts if re.fullmatch(r"[\d,]+", text.get_text())]
    assert numbers == [f"{(DATA['time'] >= time).sum():,}" for time in range(6)]


@pytest.mark.parametrize("n", [200, 600])
def test_incidence_curve_steps_have_at_least_min_count_people(n):
    data = simulate_plot_cohort(n)
    assessment = pr.assess(pr.SurvivalModel.from_risk("risk", 5), data, OUTCOME)
    suppressed = SuppressedAssessment(assessment, RULE).survival_curves(1).dropna(subset="at_risk")
    times = suppressed.index.get_level_values("time")
    steps = pd.crosstab(pd.cut(data["time"], times), data["status"]).to_numpy()
    assert len(times) > 2
    assert steps[steps > 0].min() >= 10
    assert suppressed["at_risk"].tolist() == [(data["time"] > time).sum() for time in times]


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.lists(st.sampled_from([0, 3, 40, 90, 500]), min_size=9, max_size=9).filter(any))
def test_the_margins_of_a_cross_table_do_not_fix_a_small_cell(sizes):
    """Linear programming gives the minimum and maximum feasible value of each small cell."""
    index = pd.MultiIndex.from_product([range(3)] * 2)
    counts = pd.DataFrame({"events": sizes, "n": np.multiply(sizes, 2)}, index).query("n > 0")
    is_visible = select_cross_table_cells(counts, RULE)
    margin_masks = [codes == k for codes in counts.index.codes for k in range(3)]
    constraints = np.vstack([*margin_masks, np.eye(len(counts))[is_visible]])
    for cell in np.eye(len(counts))[counts["events"] == 3] if is_visible.any() else ():
        optima = [
            linprog(sign * cell, A_eq=constraints, b_eq=constraints @ counts["events"]).fun
            for sign in (1, -1)
        ]
        assert -optima[1] - optima[0] > 1


def test_nri_with_a_small_reclassified_count_is_hidden():
    data = build_cohort_from_counts((0.1, 500, 50), (0.4, 500, 200))
    data["new"] = data["risk"].mask(data.index.isin(range(46, 80)), 0.4)  # 4 events move up
    assessment = pr.assess({"old": SOURCE, "new": pr.BinaryModel.from_risk("new")}, data, "y")
    suppressed = SuppressedDecisions(assessment, RULE)
    assert list(suppressed.improvement([0.2]).index) == ["idi", "idi_events", "idi_nonevents"]
    assert ("<20%", "≥20%") not in suppressed.reclassification([0.2]).index


def test_subtracting_group_tables_from_overall_reveals_no_small_count():
    rows = [(0.1, 900, 90, "a"), (0.4, 900, 300, "a"), (0.1, 400, 40, "b"), (0.4, 400, 99, "b")]
    data = build_cohort_from_counts(*rows, (0.1, 200, 6, "c"), (0.4, 60, 20, "c"))
    assessment = pr.assess({"old": SOURCE, "new": SOURCE}, data, "y", by="g")
    suppressed = SuppressedDecisions(assessment, RULE)
    assert list(suppressed.counts.index) == ["a", "b", "c"]
    for table in suppressed.at_thresholds([0.2]), suppressed.reclassification([0.2]):
        assert set(table.index.get_level_values("group")) == {"a"}


def test_age_from_dates_and_the_table_before_imputation(tmp_path):
    cohort = pr.datasets.simulated_biobank(4000).eval("born = recruited.dt.year - age")
    outcome = pr.TimeToEvent.from_dates(
        "recruited", "cad_date", end="2023-12-31", birth=["born"], horizon=10
    )
    copies = pr.impute(cohort.drop(columns="age"), ["bmi", "pgs"], outcome, m=2, seed=1)
    assessment = pr.assess(
        pr.SurvivalModel.from_coefficients({"bmi": 1, "pgs": 1}), copies, outcome
    )
    page = ParsedReport(
        assessment, tmp_path, data=cohort.drop(columns="age"), characteristics=["age", "smoking"]
    )
    assert float(page.get_row("age")[1].split()[0]) == pytest.approx(cohort["age"].mean(), abs=0.3)
