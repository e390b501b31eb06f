"""Every combination of options gives valid risks or a prsrecal error."""

from collections import Counter

import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st

import prsrecal as pr
from tests.updating.combinations import (
    PRSRECAL_ERRORS,
    WINDOW_NAMES,
    Analysis,
    assert_valid_risks,
    draw_analysis,
    get_example_count,
    get_window,
    simulate_cohort,
)


def check_analysis(analysis, window_name, model_path):
    """Return whether the analysis gave risks. Any exception but a prsrecal error propagates."""
    cohort = simulate_cohort()
    try:
        result = analysis.build_estimator().fit(cohort, analysis.build_outcome())
        window = get_window(window_name, analysis, result.model)
        risks = result.predict(cohort[:20], **window)
    except PRSRECAL_ERRORS:
        return False
    assert_valid_risks(risks, interval=False)
    assert np.isfinite(result.params).all()
    assert str(result.summary())
    pr.save(result, model_path)
    loaded = pr.load(model_path)
    np.testing.assert_array_equal(loaded.predict(cohort[:20], **window), risks)
    if result.model.uncertainty:
        intervals = result.predict(cohort[:20], **window, interval=True)
        assert_valid_risks(intervals, interval=True)
        np.testing.assert_array_equal(
            loaded.predict(cohort[:20], **window, interval=True), intervals
        )
        single_row = result.predict(cohort[:1], **window, interval=True)
        np.testing.assert_allclose(single_row, intervals.iloc[:1], rtol=1e-12)
    return True


def test_options_give_valid_risks_or_prsrecal_error(tmp_path):
    success_counts = Counter()

    @settings(max_examples=get_example_count(70))
    @given(draw_analysis(), st.sampled_from(WINDOW_NAMES))
    @example(Analysis("event_dates", "score", age_scale=True, context=("age",)), "late_start")
    @example(Analysis("event_dates", "score", age_scale=True, method="intercept"), "late_start")
    def check_example(analysis, window_name):
        success_counts[check_analysis(analysis, window_name, tmp_path / "model.json")] += 1

    check_example()
    assert success_counts[True] > 2 / 3 * success_counts.total(), success_counts
