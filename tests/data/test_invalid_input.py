"""Test that invalid input is excluded and counted, or rejected with an informative error."""

import re
import warnings

import numpy as np
import pandas as pd
import pytest

import prsrecal as pr
from tests.support.analyses import (
    FAMILIES,
    SURVIVAL_OUTCOME,
    assert_tables_close,
    build_family_estimator,
    build_family_outcome,
    simulate_analysis_cohort,
)

DATA = simulate_analysis_cohort(400)
LOGISTIC, COX = build_family_estimator("logistic"), build_family_estimator("cox")
FROM_RISK = build_family_estimator("logistic", source=pr.BinaryModel.from_risk("risk"))
parametrize_family = pytest.mark.parametrize("family", FAMILIES)


def replace_first_rows(column, value, data=DATA):
    """Return `data` with `value` in the first three rows of `column`."""
    return data.assign(**{column: [value] * 3 + data[column].tolist()[3:]})


def build_message_pattern(*phrases):
    """Return a regular expression that matches `phrases` in order."""
    return ".*".join(map(re.escape, phrases))


@parametrize_family
def test_incomplete_rows_are_excluded_and_counted_with_one_warning(family):
    data = replace_first_rows("x1", np.nan).assign(noise=np.nan)
    data.loc[2:4, "smoking"] = [None, "", " "]
    data.loc[5, ["time", "event"]] = 0
    expected = {"missing x1": 3, "missing smoking": 2}
    expected |= {} if family == "logistic" else {"no follow-up time": 1}
    with pytest.warns(pr.DataWarning, match="3 with missing x1") as caught:
        result = build_family_estimator(family).fit(data, build_family_outcome(family))
    assert [warning.filename for warning in caught] == [__file__]
    assert result.excluded == expected
    assert "2 with missing smoking" in result.summary(min_count=0)
    complete = build_family_estimator(family).fit(
        DATA[sum(expected.values()) :], build_family_outcome(family)
    )
    assert result.n == complete.n
    assert_tables_close(result.params, complete.params)
    risks = result.predict(data, interval=True)
    assert risks.isna().sum(axis=1).tolist() == [3] * 5 + [0] * (len(data) - 5)


@parametrize_family
def test_valid_data_raise_no_warning(family):
    with warnings.catch_warnings(action="error"):
        assert build_family_estimator(family).fit(DATA, build_family_outcome(family)).cautions == ()


@pytest.mark.parametrize(
    "codes", [(0.0, 1.0), (False, True), ("no", "yes"), ("Control", "CASE "), ("0", "1")], ids=str
)
def test_usual_codes_for_an_outcome_are_accepted(codes):
    data = DATA.assign(y=[codes[y] for y in DATA["y"]])
    assert LOGISTIC.fit(data, "y").params.equals(LOGISTIC.fit(DATA, "y").params)


@pytest.mark.parametrize(
    ("estimator", "design", "column", "value", "example", "remedy"),
    [
        (LOGISTIC, "y", "y", 2, "2", "case=2"),
        (LOGISTIC, "y", "y", -9, "-9", "missing"),
        (LOGISTIC, "y", "y", "maybe", "'maybe'", "yes or no"),
        (COX, SURVIVAL_OUTCOME, "event", 2, "2", "`cause`"),
        (COX, build_family_outcome("cox", event="status", cause=1), "status", -9, "-9", "missing"),
        (COX, SURVIVAL_OUTCOME, "time", -1, "-1", "negative"),
        (COX, SURVIVAL_OUTCOME, "time", np.inf, "inf", "missing"),
        (COX, build_family_outcome("cox", time="exit", entry="age"), "exit", 2, "2", "one scale"),
        (LOGISTIC, pr.Binary("y", weights="weight"), "weight", -1, "-1", "negative"),
        (LOGISTIC, pr.Binary("y", weights="weight"), "weight", np.inf, "inf", "missing"),
        (LOGISTIC, "y", "x1", -np.inf, "-inf", "missing"),
        (LOGISTIC, "y", "x1", "<0.1", "'<0.1'", "numbers"),
        (FROM_RISK, "y", "risk", 0, "0", "clip"),
        (FROM_RISK, "y", "risk", 1, "1", "clip"),
        (FROM_RISK, "y", "risk", 12.5, "12.5", "percentages"),
    ],
)
def test_invalid_value_error_gives_column_example_count_and_remedy(
    estimator, design, column, value, example, remedy
):
    data, message = (
        replace_first_rows(column, value),
        build_message_pattern(repr(column), example, "3 rows", remedy),
    )
    with pytest.raises(pr.InputError, match=message):
        estimator.fit(data, design)
    with pytest.raises(pr.InputError, match=message):
        pr.assess(estimator.source, data, design).summary()


def test_fit_rejects_a_level_that_the_source_lacks_and_assess_excludes_it():
    data = replace_first_rows("smoking", "pipe")
    message = build_message_pattern("'smoking'", "'pipe'", "3 rows", "Recode")
    with pytest.raises(pr.InputError, match=message):
        LOGISTIC.fit(data, "y")
    assert list(pr.assess(LOGISTIC.source, data, "y").excluded.values()) == [3]


def test_clip_bounds_risks_but_still_rejects_percentages():
    clipped = build_family_estimator(
        "logistic", source=pr.BinaryModel.from_risk("risk", clip=0.001)
    )
    expected = FROM_RISK.fit(replace_first_rows("risk", 0.001), "y")
    assert_tables_close(clipped.fit(replace_first_rows("risk", 0), "y").params, expected.params)
    with pytest.raises(pr.InputError, match="percentages"):
        clipped.fit(DATA.eval("risk = 100 * risk"), "y")


@parametrize_family
@pytest.mark.parametrize(
    ("data", "add", "message"),
    [
        (DATA[:0], None, "no usable row"),
        (DATA.assign(x1=None), None, "400 with missing x1"),
        (DATA[:1], None, "event|same for everyone"),
        (DATA.assign(y=0, event=0), None, "no events"),
        (DATA.assign(x1=1, x2=1, smoking="never"), None, "same for everyone.*intercept"),
        (DATA.eval("new = 2 * marker + 1"), ["marker", "new"], "marker, new are collinear"),
        (DATA.drop(columns="x2").assign(X2=0), None, "no column 'x2'. Did you mean 'X2'"),
        (DATA.rename(columns={"noise": "x1"}), None, "'x1' names more than one column"),
        (DATA.assign(x1=pd.Timestamp("2020")), None, "'x1' holds dates"),
        (DATA.to_dict("list") | {"x1": [1, 2]}, None, "differ in length"),
        (DATA.to_dict("series") | {"x1": DATA["x1"][::-1]}, None, "another index"),
        ("cohort.csv", None, "read_table"),
        (DATA.to_numpy(), None, "Expected a table"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_degenerate_or_malformed_data_raise_an_error(family, data, add, message):
    with pytest.raises((pr.InputError, pr.FitError), match=message):
        build_family_estimator(family, add=add).fit(data, build_family_outcome(family))


@parametrize_family
@pytest.mark.parametrize(
    ("data", "message"),
    [
        (DATA[:60], "so few events"),
        (DATA.eval("x1 = -x1"), "flipped signs of coefficients"),
        (DATA.eval("x2 = x2 + 70"), "units"),
        (DATA.eval("x1 = 1000 * x1"), "units"),
    ],
    ids=["few events", "flipped", "shifted", "stretched"],
)
def test_implausible_fit_warns_and_returns_a_result(family, data, message):
    with pytest.warns(pr.DataWarning) as caught:
        result = build_family_estimator(family).fit(data, build_family_outcome(family))
    assert any(message in str(warning.message) for warning in caught)
    assert message in " ".join(result.summary().split())
    assert np.isfinite(result.bse).all()


@pytest.mark.parametrize("family", FAMILIES[1:])
def test_horizon_beyond_follow_up_is_rejected(family):
    with pytest.raises(pr.InputError, match="past the longest follow-up"):
        build_family_estimator(family).fit(DATA, build_family_outcome(family, horizon=50))
    with pytest.raises(
        pr.InputError, match=build_message_pattern("5", "past 4", "shorter horizon")
    ):
        build_family_estimator(family).fit(DATA, SURVIVAL_OUTCOME).predict(DATA, 5)


@pytest.mark.parametrize("family", FAMILIES[1:])
def test_a_fit_on_the_age_scale_needs_a_start(family):
    """Without `start`, the window would begin at birth, outside the cohort's observed ages."""
    result = build_family_estimator(family).fit(
        DATA, build_family_outcome(family, time="exit", entry="age")
    )
    with pytest.raises(pr.InputError, match="Give `start`"):
        result.predict(DATA)


def test_a_published_baseline_is_not_extrapolated():
    model = pr.SurvivalModel.from_coefficients({"x1": 1}, pr.PiecewiseBaseline([1, 3], [0.1, 0.2]))
    with pytest.raises(pr.InputError, match="past 3"):
        model.predict(DATA, 3.1)
    with pytest.raises(pr.InputError, match="horizon 10 only"):
        pr.SurvivalModel.from_risk("risk", 10).predict(DATA, 5)


@pytest.mark.parametrize("family", ["logistic", "cox"])
@pytest.mark.parametrize("pooling", ["partial", "none"])
def test_mostly_unseen_groups_are_rejected_and_missing_group_predicts_nan(family, pooling):
    result = pr.ByGroup(build_family_estimator(family), "site", pooling).fit(
        DATA, build_family_outcome(family)
    )
    with pytest.raises(
        pr.InputError, match=build_message_pattern("'site'", "'east'", "3 rows", "never saw")
    ):
        result.predict(replace_first_rows("site", "east")[:4])
    assert (
        result.predict(replace_first_rows("site", None), interval=True).isna().sum().tolist()
        == [3] * 3
    )
    assert result.predict(DATA[:0], interval=True).shape == (0, 3)


def test_missing_start_predicts_nan():
    result = COX.fit(DATA, SURVIVAL_OUTCOME)
    risks = result.predict(
        replace_first_rows("at", np.nan, DATA.assign(at=1.0)), 2, "at", interval=True
    )
    assert risks[:3].isna().all(axis=None)
    assert_tables_close(risks[3:], result.predict(DATA[3:], 2, 1, interval=True))


@pytest.mark.parametrize("name", ["intercept", "slope", "shape"])
def test_column_name_does_not_collide_with_parameter_name(name):
    renamed = build_family_estimator("weibull", add=name).fit(
        DATA.rename(columns={"marker": name}), SURVIVAL_OUTCOME
    )
    expected = build_family_estimator("weibull", add="marker").fit(DATA, SURVIVAL_OUTCOME)
    assert renamed.params[name] == expected.params[name]
    assert_tables_close(renamed.aft, expected.aft)


def test_error_for_unconventional_labels_names_a_remedy_that_works():
    data = {"risk": [0.2] * 50, "status": ["Died"] * 10 + ["Survived"] * 40}
    source = pr.BinaryModel.from_risk("risk")
    with pytest.raises(pr.InputError, match="name the event's code in `case`"):
        pr.assess(source, data, "status")
    metrics = pr.assess(source, data, pr.Binary("status", case="Died")).metrics
    assert metrics.loc["observed", "estimate"] == pytest.approx(0.2)
