"""A smooth baseline is always printed; a step baseline with few events is hidden."""

import pytest

import prsrecal as pr
from tests.support.report_parser import ParsedReport

FIVE_YEARS = pr.TimeToEvent("years", "event", horizon=5)


@pytest.mark.parametrize(("min_count", "is_listed"), [(10, False), (0, True)])
def test_steps_of_few_events_are_not_listed(tmp_path, min_count, is_listed):
    cohort = pr.datasets.gbsg()
    cohort.loc[cohort.index[cohort["event"] == 1][:8], "event"] = 2
    outcome = pr.TimeToEvent("years", "event", cause=1, horizon=5)
    update = pr.SurvivalRecalibration(pr.datasets.rotterdam_model(), baseline="steps")
    result = update.fit(cohort, outcome)
    page = ParsedReport(result, tmp_path, min_count=min_count).text
    assert (str(result.model.competing.baseline) in page) == is_listed
    assert str(result.model.baseline) in page


def test_a_study_of_104_patients_prints_an_equation_that_can_be_used(tmp_path):
    cohort = pr.datasets.gbsg().sample(104, random_state=1)
    result = pr.SurvivalRecalibration(pr.datasets.rotterdam_model()).fit(cohort, FIVE_YEARS)
    page = ParsedReport(result, tmp_path, data=cohort, seed=1).text
    assert result.model.equation() in page
    assert f"{result.model.baseline.cumulative(5):.6g} at 5" in page
    assert "write the report with min_count=0" in page
