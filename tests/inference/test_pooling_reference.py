"""Pooling against R's mice, and survey strata against its survey package."""

from copy import replace

import numpy as np
import pytest

import prsrecal as pr
from tests.reference.cohorts import load_reference_cohort
from tests.support.reference_answers import (
    INDEX_SOURCE,
    LOGISTIC_SOURCE,
    SURVIVAL_SOURCE,
    assert_fit_matches_reference,
    build_survival_outcome,
    load_reference_values,
)

DATA, R = load_reference_cohort("untied"), load_reference_values("copies")
ROW = np.arange(1, len(DATA) + 1)
COPIES = pr.Imputed(
    [DATA.assign(x1=DATA["x1"] + (ROW % 3 == 0) * np.sin(k * ROW)) for k in range(1, 6)]
)
REFIT = pr.LogisticRecalibration(LOGISTIC_SOURCE, "refit", shrink=False)


@pytest.mark.parametrize("family", ["logistic", "cox"])
def test_pooled_coefficients_and_inference_match_mice(family):
    if family == "logistic":
        result = REFIT.fit(COPIES, "event")
    else:
        result = pr.SurvivalRecalibration(SURVIVAL_SOURCE, "refit", solver="fast").fit(
            COPIES, build_survival_outcome("plain")
        )
    actual = {"params": result.params, "bse": result.bse, "pvalues": result.pvalues}
    for name, values in (actual | dict(result.conf_int().items())).items():
        np.testing.assert_allclose(values, R[family][name], rtol=1e-5, atol=1e-12, err_msg=name)


def test_pooled_risk_and_interval_match_r():
    actual = REFIT.fit(COPIES, "event").predict(DATA[:1], interval=True)
    np.testing.assert_allclose(actual.iloc[0], R["person"], rtol=1e-4)


def test_a_likelihood_ratio_test_is_pooled_by_d2():
    statistic, df, _ = REFIT.fit(COPIES, "event").tests.loc["no gain over recalibration"]
    assert statistic / df == pytest.approx(R["gain"], rel=1e-6)


@pytest.mark.parametrize("design", R["survey"])
def test_survey_strata_enter_the_errors(design):
    data = DATA.assign(stratum=ROW % 15, psu=ROW // 15 % 3, part=(DATA["x2"] > 0) & (ROW % 45 > 2))
    settings = {
        "strata": "stratum",
        "weights": "weight",
        "cluster": "psu" if "+" in design else None,
    }
    binary, answer = pr.Binary("event", **settings), R["survey"][design]
    source = pr.BinaryModel.from_logit("eta")
    assert_fit_matches_reference(
        pr.LogisticRecalibration(source).fit(data, binary), answer["logistic"]
    )
    cox = pr.SurvivalRecalibration(INDEX_SOURCE, solver="fast")
    assert_fit_matches_reference(
        cox.fit(data, replace(build_survival_outcome("plain"), **settings)), answer["cox"]
    )
    metrics = pr.assess(source, data, binary, by="part").metrics
    assert metrics.loc[(True, "observed"), "se"] == pytest.approx(answer["part"], rel=1e-6)
