"""A person's confidence interval does not depend on the other rows in the batch."""

import numpy as np
import pytest

from tests.updating.combinations import Analysis, assert_valid_risks, simulate_cohort


@pytest.mark.parametrize("competing", [False, True])
@pytest.mark.parametrize(
    "options",
    [{"method": "intercept"}, {"context": ("age",)}, {"method": "intercept", "by": "site"}],
    ids=str,
)
def test_interval_is_independent_of_batch(options, competing):
    analysis = Analysis("event_dates", "score", age_scale=True, competing=competing, **options)
    cohort = simulate_cohort()
    result = analysis.build_estimator().fit(cohort, analysis.build_outcome())
    # Together, these windows overlap every segment of the baseline. Each alone omits some.
    batch = cohort[:7].assign(start_age=np.arange(40.5, 71, 5))
    expected = result.predict(batch, start="start_age", horizon=4, interval=True)
    assert_valid_risks(expected, interval=True)
    for index, start_age in enumerate(batch["start_age"]):
        actual = result.predict(batch.iloc[[index]], start=start_age, horizon=4, interval=True)
        np.testing.assert_allclose(actual, expected.iloc[[index]], rtol=1e-12)
