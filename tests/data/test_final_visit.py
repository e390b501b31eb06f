"""Test that diagnoses at a common final visit are distinguished from censoring dates."""

import numpy as np
import pandas as pd
import pytest

import prsrecal as pr
from prsrecal.data import Cohort

OUTCOME = pr.TimeToEvent.from_dates("start", "onset", end="2020-01-01")


def build_trial(final_visit_count):
    """Return 3,000 people, with 300 interval events and `final_visit_count` at the last visit."""
    onset = pd.Series(pd.NaT, range(3000), dtype="datetime64[ns]")
    onset[:300] = pd.Timestamp("2015-01-01") + pd.to_timedelta(6 * np.arange(1, 301), unit="D")
    onset[300 : 300 + final_visit_count] = pd.Timestamp("2020-01-01")
    return pd.DataFrame({"start": pd.Timestamp("2015-01-01"), "onset": onset})


def test_diagnoses_at_the_final_visit_are_events():
    assert Cohort.from_data(build_trial(400), OUTCOME, []).sample.event.sum() == 700


def test_censoring_dates_for_half_of_the_non_cases_are_rejected():
    with pytest.raises(pr.InputError, match="1,350 events are on the last date"):
        Cohort.from_data(build_trial(1350), OUTCOME, [])
