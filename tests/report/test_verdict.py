"""The verdict detects simulated errors in every assessed scope, and omits hidden groups."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, xlogy
from scipy.stats import chi2

import prsrecal as pr
from prsrecal.assessment.suppressed_metrics import SuppressedMetrics
from prsrecal.assessment.verdict import CalibrationTest, allocate_alpha
from prsrecal.display.disclosure import DisclosureRule
from tests.support.report_parser import ParsedReport

pytestmark = pytest.mark.filterwarnings("ignore::prsrecal.DataWarning")
MODEL = pr.BinaryModel.from_logit("eta")
UPDATE = pr.LogisticRecalibration(MODEL, solver="fast")


def simulate_cohort(get_risk=lambda data: expit(data.eta), row_count=12_000):
    rng = np.random.default_rng(1)
    data = pd.DataFrame(
        {
            "eta": rng.normal(-2.5, 0.7, row_count),
            "ancestry": rng.choice(["EUR", "AFR", "SAS"], row_count, p=[0.7, 0.2, 0.1]),
            "sex": rng.choice(["F", "M"], row_count),
            "age": rng.uniform(-1, 1, row_count),
        }
    )
    return data.assign(y=1 * (rng.random(row_count) < get_risk(data)))


def get_ancestry_risk(data):
    return expit(data.eta) * data.ancestry.map({"EUR": 1, "AFR": 0.5, "SAS": 2})


def get_verdict(assessment, min_count=10):
    return SuppressedMetrics(assessment, DisclosureRule(min_count)).decide_verdict("model")


def assert_reported(assessment, output_directory, *expected_sentences):
    for text in (assessment.summary(), ParsedReport(assessment, output_directory).text):
        normalized = " ".join(text.split())
        assert "is miscalibrated" in normalized
        for expected in expected_sentences:
            assert expected in normalized


@pytest.mark.parametrize("method", ["assess", "cross_validate", "imputed"])
def test_level_errors_are_reported_with_two_groupings(method, tmp_path):
    data, by = simulate_cohort(get_ancestry_risk), ["sex", "ancestry"]
    if method == "cross_validate":
        assessment = pr.cross_validate(UPDATE, data, "y", folds=3, seed=1, by=by)
    else:
        if method == "imputed":
            noise = np.random.default_rng(2).normal(0, 0.1, (3, len(data)))
            data = pr.Imputed([data.assign(eta=data.eta + row) for row in noise])
        assessment = pr.assess(MODEL, data, "y", by=by)
    rejections = get_verdict(assessment).get_rejections("group")
    actual = {(test.group, test.direction) for test in rejections if test.aspect == "level"}
    assert actual == {("AFR", -1), ("SAS", 1)}
    expected = "too high in the ancestry group AFR", "too low in the ancestry group SAS"
    assert_reported(assessment, tmp_path, *expected)


def test_a_correct_model_is_not_rejected():
    assessment = pr.assess(MODEL, simulate_cohort(), "y", by=["sex", "ancestry"], along="age")
    verdict = get_verdict(assessment)
    assert len(verdict.tests) == 3 + 2 * 5 + 2 + 2 * 5
    assert sum(test.alpha for test in verdict.tests) == pytest.approx(0.05)
    assert "The model shows no clear error in its risks." in assessment.summary()


def test_alpha_is_divided_by_scope_grouping_and_aspect():
    tests = [CalibrationTest("overall", aspect, 0.5) for aspect in ("level", "slope", "shape")]
    tests += [CalibrationTest("group", "level", 0.5, grouping=name) for name in "abb"]
    tests.append(CalibrationTest("along", "level", np.nan))
    expected = [0.014, 0.0105, 0.0105, 0.0075, 0.00375, 0.00375]
    assert [test.alpha for test in allocate_alpha(tests)] == pytest.approx(expected)


def test_the_group_level_p_value_matches_the_binomial_likelihood_ratio():
    data = pd.DataFrame({"risk": 0.2, "g": np.repeat(["a", "b"], 100)})
    data["y"] = 1 * (np.arange(200) % 100 < np.repeat([35, 20], 100))
    verdict = get_verdict(pr.assess(pr.BinaryModel.from_risk("risk"), data, "y", by="g"))
    [test] = verdict.get_rejections("group")
    expected = chi2.sf(2 * (xlogy(35, 35 / 20) + xlogy(65, 65 / 80)), 1)
    assert (test.group, test.p_value) == ("a", pytest.approx(expected))


def test_group_slope_errors_are_reported(tmp_path):
    def get_risk(data):
        return expit(-2.3 + (data.eta + 2.3) * data.sex.map({"F": 0.5, "M": 1.5}))

    assessment = pr.assess(MODEL, simulate_cohort(get_risk), "y", by="sex")
    expected = "slope is below 1 in the sex group F", "slope is above 1 in the sex group M"
    assert_reported(assessment, tmp_path, *expected)


def test_an_intercept_error_is_not_a_slope_error():
    data = simulate_cohort(lambda data: expit(data.eta + 2 * (data.sex == "F")))
    rejections = get_verdict(pr.assess(MODEL, data, "y", by="sex")).get_rejections("group")
    assert [(test.group, test.aspect) for test in rejections] == [("F", "level")]


@pytest.mark.parametrize(
    ("get_shift", "expected"),
    [
        (lambda data: 0.6 * data.age, "expected events changes along age."),
        (lambda data: data.age * (data.eta + 2.1), "slope changes along age."),
        (
            lambda data: 0.6 * data.age * data.sex.map({"F": 1, "M": -1}),
            "expected events changes along age in the sex groups F and M.",
        ),
    ],
    ids=["level", "slope", "within groups"],
)
def test_trends_along_a_column_are_reported(get_shift, expected, tmp_path):
    data = simulate_cohort(lambda data: expit(data.eta + get_shift(data)))
    assert_reported(pr.assess(MODEL, data, "y", by="sex", along="age"), tmp_path, expected)


@pytest.mark.parametrize("by", [None, "sex"])
def test_left_out_sites_are_tested(by, tmp_path):
    data = simulate_cohort(get_ancestry_risk)
    assessment = pr.cross_validate(UPDATE, data, "y", leave_out="ancestry", by=by)
    assert_reported(assessment, tmp_path, "too low in the ancestry group SAS")


def simulate_follow_up():
    """The cumulative hazard is 0.02 t at t = 10, and twice that at t = 2."""
    rng = np.random.default_rng(1)
    x = rng.normal(0, 0.5, 6000)
    time = np.interp(rng.exponential(size=6000) / np.exp(x), [0, 0.08, 0.2, 0.22], [0, 2, 10, 11])
    model = pr.SurvivalModel.from_coefficients({"x": 1.0}, pr.WeibullBaseline(0.02, 1.0))
    data = pd.DataFrame({"x": x, "years": time, "event": 1 * (time < 11)})
    return model, data, pr.TimeToEvent("years", "event", horizon=10)


def test_other_horizons_are_tested(tmp_path):
    model, data, outcome = simulate_follow_up()
    assert not get_verdict(pr.assess(model, data, outcome)).is_miscalibrated
    assessment = pr.assess(model, data, outcome, horizons=[2])
    assert_reported(assessment, tmp_path, "at another horizon", "too low at 2 years")


def test_the_source_added_by_the_report_is_tested_at_other_horizons(tmp_path):
    model, data, outcome = simulate_follow_up()
    result = pr.SurvivalRecalibration(model).fit(data, outcome)
    page = ParsedReport(pr.assess(result, data, outcome, horizons=[2]), tmp_path)
    assert "The source is miscalibrated at another horizon" in page.text


def test_hidden_groups_are_not_tested_or_named(tmp_path):
    data = simulate_cohort()
    data.loc[:7, ["ancestry", "y"]] = "RARE", 1
    assessment = pr.assess(MODEL, data, "y", by=["ancestry", "sex"])
    unsuppressed = get_verdict(assessment, min_count=0).get_rejections("group")
    assert [test.group for test in unsuppressed] == ["RARE"]
    verdict = get_verdict(assessment)
    # SAS is hidden too, because the totals would otherwise reveal the counts of RARE.
    assert {test.group for test in verdict.tests} == {None, "AFR", "EUR", "F", "M"}
    for text in (assessment.summary(), ParsedReport(assessment, tmp_path).text):
        assert "The model shows no clear error in its risks." in text
        assert "RARE" not in text


def test_a_result_without_data_reports_group_heterogeneity(tmp_path):
    result = pr.ByGroup(UPDATE, "ancestry").fit(simulate_cohort(get_ancestry_risk), "y")
    for text in (result.summary(), ParsedReport(result, tmp_path).text):
        assert "Its calibration differs between groups." in " ".join(text.split())
        assert "no clear error" not in text
