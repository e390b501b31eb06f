"""A registry's table gives the same model in any notation for its age bands and unit."""

import numpy as np
import pandas as pd
import pytest

import prsrecal as pr

RATES = np.array([12.5, 120.1, 189.4, 224.0])


def predict_risk(rates, until=55, **options):
    """Predict the risk from age 30 to `until` under `rates`, with no predictors."""
    model = pr.SurvivalModel.from_incidence(rates, {}, **options)
    return model.predict({"age": [30]}, start="age", until=until).item()


EXPECTED = -np.expm1(-RATES @ [10, 5, 5, 5] / 1e5)


@pytest.mark.parametrize(
    "bands",
    [
        [0, 40, 45, 50],
        ["<40", "40-44", "45–49 years", "50 to 54"],
        ["Under 40", "40-44", "45-49", "50+"],
        ["≤39", "40 - 44", "45 - 49", "50 and over"],
        ["00-40", "40-45", "45-50", "50-55"],
        pd.IntervalIndex.from_breaks([0, 40, 45, 50, 55], closed="left"),
    ],
    ids=lambda bands: str(bands[0]),
)
def test_age_band_notations_give_equal_risk(bands):
    table = pd.DataFrame({"Age group": bands, "rate": RATES / 1e5})
    assert predict_risk(table[::-1]) == pytest.approx(EXPECTED)
    with pytest.raises(pr.InputError, match="past 55"):
        predict_risk(table, until=56)


@pytest.mark.parametrize(
    ("header", "unit", "options"),
    [
        ("Rate per 100000", 1, {}),
        ("Age-specific incidence (per 100,000 person-years)", 1, {}),
        ("rate_per_100k", 1, {}),
        ("Cases per 1,000", 0.01, {}),
        ("rate per million", 10, {}),
        ("rate", 1, {"per": 100_000}),
    ],
)
def test_rate_units_give_equal_risk(header, unit, options):
    table = {"age": [0, 40, 45, 50], header: RATES * unit}
    assert predict_risk(table, **options) == pytest.approx(EXPECTED)


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ({"age": [30, 60], "rate": [0.05, 0.05]}, {}, "implausibly high.*`per`"),
        ({"age": [30, 60], "rate per 1000": [1, 2]}, {"per": 1e5}, "another unit"),
        ({"age": ["30-39", "50-59"], "rate": [1e-3] * 2}, {}, "does not begin where"),
        ({"age": ["30-39", "All ages"], "rate": [1e-3] * 2}, {}, "'All ages'"),
        (
            {"age": [30, 60], "rate": [5, 9]},
            {"per": 1e5, "competing": {"age": [30, 60], "rate": [0.001, 0.01]}},
            "almost no one dies",
        ),
    ],
)
def test_ambiguous_rate_table_is_rejected(table, options, message):
    with pytest.raises(pr.InputError, match=message):
        predict_risk(table, **options)


def test_high_rate_is_accepted_with_explicit_unit():
    assert predict_risk({"age": [30, 60], "rate": [0.05, 0.05]}, per=1) == pytest.approx(
        -np.expm1(-1.25)
    )
