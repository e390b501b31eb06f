"""Test the plotted coordinates against values that are computed by hand."""

import numpy as np
import pandas as pd
import pytest
from lifelines import KaplanMeierFitter
from numpy.testing import assert_allclose

import prsrecal as pr
from tests.support.plot_inspection import (
    SOURCE,
    build_cohort_from_counts,
    get_legend_labels,
    get_marker_coordinates,
    simulate_plot_cohort,
)

TWO_RISK_COHORT = build_cohort_from_counts((0.1, 100, 10), (0.5, 100, 40))
SURVIVAL_MODEL = pr.SurvivalModel.from_coefficients(
    {"z": 0.0}, pr.WeibullBaseline(rate=0.1, shape=1)
)


def test_a_four_group_index_gets_four_points_and_no_curve(ax):
    data = build_cohort_from_counts((0.1, 50, 5), (0.2, 50, 15), (0.4, 100, 30), (0.7, 50, 40))
    assert pr.plots.calibration(pr.assess(SOURCE, data, "y"), ax) is ax
    assert_allclose(
        get_marker_coordinates(ax, "o"), [[0.1, 0.1], [0.2, 0.3], [0.4, 0.3], [0.7, 0.8]]
    )
    assert max(len(line.get_xdata()) for line in ax.lines) == 4
    assert "O/E 1.00" in get_legend_labels(ax)[0]  # 90 events, and 90 expected
    bars = ax.patches[0].get_data().values
    assert_allclose(bars[bars > 0] / bars.max(), [0.5, 0.5, 1, 0.5])


def test_the_smooth_curve_matches_the_true_risk(ax):
    # At each of 20 risks, the odds of the event are exactly half of those predicted.
    data = build_cohort_from_counts(*((2 * k / (100 + k), 100, k) for k in range(2, 42, 2)))
    pr.plots.calibration(pr.assess(SOURCE, data, "y"), ax)
    x, y = max((line.get_xydata() for line in ax.lines), key=len).T
    assert_allclose(y, x / (2 - x), atol=1e-6)


def test_risks_under_two_percent_fill_the_axes(ax):
    data = simulate_plot_cohort(30_000, intercept=-6, score_effect=0.35)
    pr.plots.calibration(pr.assess(SOURCE, data, "y"), ax)
    assert data["risk"].max() < 0.02
    assert data["risk"].quantile(0.99) < ax.get_xlim()[1] < 0.02
    assert ax.get_xscale() == "linear"


@pytest.mark.parametrize(("scale", "used"), [("auto", "log"), ("linear", "linear")])
def test_skewed_risks_get_log_axes_by_default(ax, scale, used):
    assessment = pr.assess(SOURCE, simulate_plot_cohort(5000, intercept=-5, score_effect=1.8), "y")
    pr.plots.calibration(assessment, ax, scale=scale)
    assert (ax.get_xscale(), ax.get_yscale()) == (used, used)


def test_a_point_with_no_events_stays_on_log_axes(ax):
    assessment = pr.assess(
        SOURCE, build_cohort_from_counts((0.01, 100, 0), (0.1, 100, 10), (0.5, 100, 40)), "y"
    )
    pr.plots.calibration(assessment, ax, scale="log")
    assert_allclose(get_marker_coordinates(ax, "v"), [[0.01, ax.get_xlim()[0]]])


def test_one_group_is_drawn_alone(ax):
    data = build_cohort_from_counts(
        (0.1, 100, 10, 0), (0.5, 100, 40, 0), (0.1, 100, 30, 1), (0.5, 100, 70, 1)
    )
    pr.plots.calibration(pr.assess(SOURCE, data, "y", by="g"), ax, group=0)
    assert_allclose(get_marker_coordinates(ax, "o"), [[0.1, 0.1], [0.5, 0.4]])
    assert ax.get_title("left") == "Calibration in 0 (external)"


def test_decision_curve_matches_manual_net_benefit(ax):
    pr.plots.decision_curve(pr.assess(SOURCE, TWO_RISK_COHORT, "y"), ax, thresholds=[0.05, 0.2])
    treat_all = [0.25 - 0.75 / 19, 0.25 - 0.75 / 4]
    assert_allclose(ax.lines[0].get_ydata(), treat_all)
    assert_allclose(
        get_marker_coordinates(ax, "o"), [[0.05, treat_all[0]], [0.2, (40 - 60 / 4) / 200]]
    )
    assert ax.get_ylabel() == "Net benefit per 100 people"
    assert ax.yaxis.get_major_formatter()(0.15) == "15"


def test_roc_matches_manual_rates(ax):
    pr.plots.roc(pr.assess(SOURCE, TWO_RISK_COHORT, "y"), ax)
    assert_allclose(ax.lines[-1].get_xydata(), [[0, 0], [60 / 150, 40 / 50], [1, 1]])
    assert get_legend_labels(ax)[0].startswith("AUC 0.70 (")


def test_observed_survival_matches_kaplan_meier(ax):
    data = simulate_plot_cohort(300)
    assessment = pr.assess(SURVIVAL_MODEL, data, pr.TimeToEvent("time", "event", horizon=5))
    observed, predicted = pr.plots.survival_curves(assessment, ax, bins=1).lines
    times, survival = observed.get_data()
    assert_allclose(survival, KaplanMeierFitter().fit(data["time"], data["event"]).predict(times))
    assert_allclose(predicted.get_ydata(), np.exp(-0.1 * times))


def test_competing_events_give_cumulative_incidence(ax):
    data = simulate_plot_cohort(300).query("status > 0")
    assessment = pr.assess(
        SURVIVAL_MODEL, data, pr.TimeToEvent("time", "status", cause=1, horizon=5)
    )
    observed, _ = pr.plots.survival_curves(assessment, ax, bins=1).lines
    assert observed.get_ydata()[-1] == pytest.approx((data["event"] & (data["time"] <= 5)).mean())
    assert "Aalen-Johansen" in get_legend_labels(ax)


def test_forest_has_each_group_and_the_whole_cohort(ax):
    data = build_cohort_from_counts((0.1, 100, 20, "a"), (0.5, 100, 25, "b"))
    pr.plots.forest(pr.assess(SOURCE, data, "y", by="g"), ax=ax)
    assert_allclose(get_marker_coordinates(ax, "o"), [[2, 0], [0.5, 1], [0.75, 2]])
    assert [label.get_text() for label in ax.get_yticklabels()] == ["a", "b", "All"]
    assert [text.get_text()[:4] for text in ax.texts] == ["2.00", "0.50", "0.75"]


def test_forest_marks_a_group_that_is_off_the_log_axis(ax):
    data = build_cohort_from_counts((0.1, 100, 20, "a"), (0.5, 100, 25, "b"), (0.1, 30, 0, "c"))
    pr.plots.forest(pr.assess(SOURCE, data, "y", by="g"), ax=ax)
    assert_allclose(get_marker_coordinates(ax, "<"), [[ax.get_xlim()[0], 2]])


def test_forest_of_a_result_shows_pooling(ax):
    data = build_cohort_from_counts((0.5, 100, 20, "a"), (0.5, 100, 50, "b"), (0.5, 100, 60, "c"))
    estimator = pr.ByGroup(pr.LogisticRecalibration(SOURCE, method="intercept"), "g")
    pr.plots.forest(estimator.fit(data, "y"), ax=ax)
    unpooled, pooled = get_marker_coordinates(ax, "s")[:, 0], get_marker_coordinates(ax, "o")[:, 0]
    assert_allclose(unpooled, np.log([20 / 80, 1, 60 / 40]), atol=1e-6)
    assert unpooled[0] < pooled[0] < pooled[2] < unpooled[2]


def test_many_groups_are_sorted_where_their_names_cannot_fit(ax):
    data = build_cohort_from_counts(*((0.5, 200, 1 + 37 * g % 100, g) for g in range(100)))
    assessment = pr.assess(SOURCE, data, "y", by="g")
    assert_allclose(
        get_marker_coordinates(pr.plots.forest(assessment, ax=ax), "o")[:100, 0],
        np.arange(1, 101) / 100,
    )
    assert len(pr.plots.forest(assessment).get_yticklabels()) == 101


def test_risk_by_percentile_plots_band_midpoints(ax):
    pr.plots.risk_by_percentile(pr.risk_by_percentile("risk", TWO_RISK_COHORT, "y", cuts=[50]), ax)
    assert_allclose(get_marker_coordinates(ax, "o"), [[25, 0.1], [75, 0.4]])


def test_risk_by_age_plots_a_line_per_percentile(ax):
    risks = {1: [0, 0.1], 12: [0, 0.2], 97.5: [0, 0.4]}
    pr.plots.risk_by_age(pd.DataFrame(risks, pd.Index([40, 80], name="age")), ax)
    assert [line.get_ydata()[-1] for line in ax.lines] == [0.1, 0.2, 0.4]
    assert get_legend_labels(ax) == ["97.5th percentile", "12th percentile", "1st percentile"]
