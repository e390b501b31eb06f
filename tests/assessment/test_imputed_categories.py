"""Test that tables are pooled by category when imputed copies differ in their categories."""

import numpy as np
import pytest

import prsrecal as pr
from tests.support.analyses import (
    build_binary_source,
    build_family_estimator,
    simulate_analysis_cohort,
)

DATA = simulate_analysis_cohort()
WITH_EAST = DATA.assign(site=DATA["site"].mask(DATA.index < 100, "east"))


@pytest.mark.parametrize("copies", [[DATA, WITH_EAST], [WITH_EAST, DATA]])
def test_along_curves_match_categories_by_name(copies):
    source = build_binary_source()
    curve = pr.assess(source, pr.Imputed(copies), "y", along="site").along_curves
    totals = [
        copy.assign(expected=source.predict(copy)).groupby("site")[["y", "expected"]].sum()
        for copy in copies
    ]
    ratios = [total["y"] / total["expected"] for total in totals]
    expected = np.sqrt(ratios[0] * ratios[1]).dropna().to_dict()
    assert curve.set_index("value")["oe_ratio"].to_dict() == pytest.approx(expected)


def test_group_table_has_a_group_that_the_first_copy_lacks():
    estimator = pr.ByGroup(build_family_estimator("logistic"), "site")
    tables = [
        estimator.fit(pr.Imputed(copies), "y").groups.sort_index()
        for copies in ([DATA, WITH_EAST], [WITH_EAST, DATA])
    ]
    assert tables[0].loc["east", "n"] == 100
    np.testing.assert_allclose(tables[0].astype(float), tables[1].astype(float))
