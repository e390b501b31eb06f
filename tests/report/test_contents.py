"""A report has the expected content for an assessment, a result and a model."""

import re

import matplotlib
import numpy as np
import pytest

import prsrecal as pr
from prsrecal.files import FlowStep
from tests.support.plot_inspection import SOURCE, build_cohort_from_counts, simulate_plot_cohort
from tests.support.report_parser import ParsedReport

UPDATE = pr.LogisticRecalibration(SOURCE)
# 300 events where 600 are expected.
DATA = build_cohort_from_counts(
    (0.1, 500, 20, "a"), (0.5, 500, 130, "a"), (0.1, 500, 30, "b"), (0.5, 500, 120, "b")
)
SURVIVAL_DATA = simulate_plot_cohort(800)
SURVIVAL = pr.SurvivalModel.from_coefficients({"z": 1.0}, pr.WeibullBaseline(rate=0.1, shape=1))


@pytest.fixture(scope="module")
def result():
    return UPDATE.fit(DATA, "y")


@pytest.fixture(scope="module")
def page(result, tmp_path_factory):
    flow = [FlowStep("In scores.txt", 2150), FlowStep("Also in cad.csv", 2050, 100, 30)]
    output_directory = tmp_path_factory.mktemp("report")
    return ParsedReport(result, output_directory, data=DATA, by="g", seed=7, folds=4, flow=flow)


def test_sections_come_in_order(page):
    assert page.headings == [
        *("Verdict", "Participants", "Characteristics", "Calibration", "Results by group"),
        *("Decision curve", "Equation", "Methods", "TRIPOD+AI", "Software"),
    ]
    assert page.images == ["Calibration", "Observed / expected by g", "Decision curve"]
    assert "Not in this report" not in page.text


def test_verdict_describes_source_and_update(page):
    assert "The source is miscalibrated. The updated model shows no clear error" in page.text
    assert "50 events occur for every 100 expected" in page.text
    assert "too high in the g groups a and b" in page.text


def test_updated_model_is_cross_validated(page):
    assert page.get_row("Measure (95% interval)") == [
        "Source (external)",
        "Updated (cross-validated)",
    ]
    slope = pr.cross_validate(UPDATE, DATA, "y", 4, 7).metrics.loc["slope", "estimate"]
    expected_slope = np.log((250 / 750) / (50 / 950)) / np.log(9)
    assert [cell[:4] for cell in page.get_row("Calibration slope")] == [
        f"{expected_slope:.2f}",
        f"{slope:.2f}",
    ]
    assert "4-fold cross-validation" in page.text
    assert "Seed: 7." in page.text
    assert f"prsrecal {pr.__version__}" in page.text


def test_the_flow_adds_up(page):
    assert page.get_row("In scores.txt") == ["", "2,150"]
    assert page.get_row("Also in cad.csv") == ["100", "2,050"]
    assert page.get_row("Selected for analysis") == ["50", "2,000"]
    assert page.get_row("Analysed, with the event") == ["", "300"]
    assert page.get_row("a")[:2] == ["1,000", "150"]


def test_the_equation_gives_the_observed_risks(page):
    pattern = r"logit\(risk\) = (\S+) \+ (\S+) \* logit\(risk\)"
    intercept, slope = map(float, re.search(pattern, page.text).groups())
    odds = np.exp(intercept + slope * np.log([1 / 9, 1]))
    assert odds / (1 + odds) == pytest.approx([0.05, 0.25], abs=1e-5)


def test_page_has_no_external_resources(page):
    links = [value for _, tag in page.tags for key, value in tag.items() if key in ("src", "href")]
    assert all(link.startswith(("#", "data:image/svg+xml")) for link in links)
    assert not re.search(r"<script|<link|url\(|@import", page.html)


def test_names_are_html_escaped(tmp_path):
    script, formula = "<script>alert(1)</script>", "=1+1"
    data = DATA.assign(g=DATA["g"].map({"a": script, "b": formula})).rename(columns={"y": "<i>y"})
    assessment = pr.cross_validate({'"><b>{{ 7*7 }}': pr.ByGroup(UPDATE, "g")}, data, "<i>y", 2, 1)
    page = ParsedReport(assessment, tmp_path, title="</title><u>")
    assert not {"script", "i", "b", "u"} & {tag for tag, _ in page.tags}
    assert page.get_row(script)[:2] == page.get_row(formula)[:2] == ["1,000", "150"]
    assert '"><b>{{ 7*7 }} (cross-validated)' in page.text
    assert page.get_row("Observed / expected")[0].startswith(
        "0.50"
    )  # the source, which was left out


def test_a_report_is_reproducible_and_ignores_the_users_style(tmp_path):
    assessment = pr.assess(SOURCE, DATA, "y")
    first = ParsedReport(assessment, tmp_path)
    with matplotlib.rc_context({"axes.facecolor": "black"}):
        before = dict(matplotlib.rcParams)
        assert ParsedReport(assessment, tmp_path).html == first.html
        assert dict(matplotlib.rcParams) == before
    assert first.get_row("24")[1] == "Not in this report"


def test_result_in_other_data_is_assessed_without_refitting(result, tmp_path):
    page = ParsedReport(
        result, tmp_path, data=build_cohort_from_counts((0.1, 400, 40), (0.5, 400, 200))
    )
    assert page.get_row("Measure (95% interval)")[1] == "Updated (unverified)"
    assert [cell[:4] for cell in page.get_row("Observed / expected")] == ["1.00", "2.00"]


def test_apparent_performance_is_not_reported_as_validation(result, tmp_path):
    page = ParsedReport(pr.assess(result, DATA, "y"), tmp_path)
    assert "The updated model has been checked only in the data that it was fitted to" in page.text
    assert page.get_row("24")[1] == "Not in this report"


def test_a_bootstrap_keeps_its_correction_beside_the_source(tmp_path):
    assessment = pr.bootstrap(
        pr.LogisticRecalibration(SOURCE, method="spline"), SURVIVAL_DATA, "y", 10, seed=1
    )
    corrected = assessment.metrics.loc["r2_nagelkerke", "estimate"]
    assert corrected < assessment.optimism.loc["r2_nagelkerke", "apparent"] - 0.001
    assert (
        ParsedReport(assessment, tmp_path)
        .get_row("Nagelkerke's R²")[1]
        .startswith(f"{corrected:.3f}")
    )


def test_miscalibrated_group_appears_in_the_verdict(tmp_path):
    data = build_cohort_from_counts(
        (0.2, 500, 50, "a"), (0.5, 500, 200, "a"), (0.2, 500, 150, "b"), (0.5, 500, 300, "b")
    )
    page = ParsedReport(pr.assess(SOURCE, data, "y", by="g"), tmp_path)
    assert "is miscalibrated in at least one group" in page.text
    assert "too high in the g group a. Its risks are too low in the g group b." in page.text


def test_groups_may_be_booleans(tmp_path):
    result = pr.ByGroup(UPDATE, "g", pooling="none").fit(DATA.assign(g=DATA["g"] == "a"), "y")
    slope = np.log((130 / 370) / (20 / 480)) / np.log(9)
    assert ParsedReport(result, tmp_path).get_row("True")[-1].startswith(f"{slope:.2f}")


def test_competing_risk_report_has_equation_and_follow_up(tmp_path):
    outcome = pr.TimeToEvent("time", "status", cause=1, horizon=5)
    result = pr.SurvivalRecalibration(SURVIVAL).fit(SURVIVAL_DATA, outcome)
    page = ParsedReport(result, tmp_path, data=SURVIVAL_DATA, seed=1, folds=2)
    assert result.model.equation() in page.text
    assert "Aalen-Johansen" in page.text
    median = float(re.search(r"Median follow-up was ([\d.]+), in the units", page.text)[1])
    assert median == pytest.approx(SURVIVAL_DATA["time"].median(), rel=0.01)


def test_a_raw_score_has_no_calibration(tmp_path):
    page = ParsedReport(pr.assess(pr.BinaryModel.from_score("risk"), DATA, "y"), tmp_path)
    auc = 0.5 + (250 / 300 - 750 / 1700) / 2
    assert page.get_row("AUC")[0].startswith(f"{auc:.3f}")
    assert "raw score" in page.text
    assert page.images == ["Distribution", "Risk by percentile"]


def test_a_result_without_data_says_what_is_missing(result, tmp_path):
    page = ParsedReport(result, tmp_path)
    assert "50 events occur for every 100 expected" in page.text
    assert "written without the data" in page.text
    assert page.get_row("24")[1] == "Not in this report"


def test_follow_up_without_a_horizon_says_what_is_missing(tmp_path):
    result = pr.SurvivalRecalibration(SURVIVAL).fit(SURVIVAL_DATA, pr.TimeToEvent("time", "event"))
    with pytest.warns(pr.DataWarning, match="no horizon"):
        assert "Fit again with a horizon" in ParsedReport(result, tmp_path, data=SURVIVAL_DATA).text


def test_model_report_has_equation_and_fit_counts(result, tmp_path):
    page = ParsedReport(result.model, tmp_path)
    assert result.model.equation() in page.text
    assert "in 2,000 people with 300 events" in page.text


@pytest.mark.parametrize(
    ("get_subject", "options", "message"),
    [
        (lambda result: UPDATE, {}, "got LogisticRecalibration"),
        (lambda result: result, {"by": "g"}, "no use for `by`"),
        (lambda result: result, {"min_count": -1}, "min_count must be"),
        (lambda result: result, {"flow": [FlowStep("In a.csv", 5)]}, "fewer people"),
        (lambda result: result, {"flow": ["a.csv"]}, "takes the steps"),
        (lambda result: result, {"data": DATA[5:], "seed": 1}, "not fitted to these data"),
        (lambda result: result.model, {"data": DATA}, "names no outcome"),
        (lambda result: pr.assess(result, DATA, "y"), {"folds": 5}, "no use for `folds`"),
        (lambda result: pr.assess(result, DATA, "y"), {"by": "g"}, "Give `by` when making it"),
    ],
)
def test_input_error_preserves_the_existing_file(result, tmp_path, get_subject, options, message):
    path = tmp_path / "r.html"
    path.write_text("old")
    with pytest.raises(pr.InputError, match=message):
        pr.write_report(get_subject(result), path, **options)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
