"""Small cohorts with known metrics, and functions that read values from a plot."""

import numpy as np
import pandas as pd
from scipy.special import expit

import prsrecal as pr

SOURCE = pr.BinaryModel.from_risk("risk")


def build_cohort_from_counts(*rows):
    """Return a cohort from `rows` of (risk, row count, event count) and, optionally, a group."""
    tables = [
        pd.DataFrame(
            {"risk": risk, "y": np.arange(row_count) < event_count, "g": group[0] if group else "a"}
        )
        for risk, row_count, event_count, *group in rows
    ]
    return pd.concat(tables, ignore_index=True)


def simulate_plot_cohort(row_count, intercept=-1.5, score_effect=0.8, groups=("a", "b"), seed=0):
    """Simulate `row_count` people from `seed`, assigned to `groups` in rotation.

    The true log odds are ``intercept + score_effect * z``, and those of ``risk`` are 0.5 higher. In
    ``status``, 2 is a competing event.
    """
    rng = np.random.default_rng(seed)
    z = rng.normal(size=row_count)
    times = rng.exponential(
        [10 * np.exp(-score_effect * z), np.full(row_count, 20), np.full(row_count, 15)]
    )
    columns = {
        "z": z,
        "risk": expit(intercept + 0.5 + score_effect * z),
        "y": rng.random(row_count) < expit(intercept + score_effect * z),
        "g": np.resize(groups, row_count),
        "time": times.min(axis=0),
        "status": np.array([1, 2, 0])[times.argmin(axis=0)],
    }
    return pd.DataFrame(columns).assign(event=lambda table: table["status"] == 1)


def get_marker_coordinates(ax, marker):
    """Return the (x, y) coordinates of the points on `ax` that are drawn with `marker`."""
    return np.vstack([line.get_xydata() for line in ax.lines if line.get_marker() == marker])


def get_legend_labels(ax):
    """Return the labels in the legend of `ax`."""
    return [text.get_text() for text in ax.get_legend().get_texts()]
