"""Plots of an assessment or of a table.

Each function takes `ax`, draws what the tables hold, and returns the axes. Without `ax` it opens a
pyplot figure of a size that suits it. Series differ by line and marker as well as by colour.
"""

from prsrecal.plots.along_plot import along, context
from prsrecal.plots.calibration_plot import calibration
from prsrecal.plots.forest_plot import forest
from prsrecal.plots.panels import panel
from prsrecal.plots.score_plots import risk_by_age, risk_by_percentile
from prsrecal.plots.survival_plot import survival_curves
from prsrecal.plots.threshold_plots import decision_curve, roc

__all__ = [
    "along",
    "calibration",
    "context",
    "decision_curve",
    "forest",
    "panel",
    "risk_by_age",
    "risk_by_percentile",
    "roc",
    "survival_curves",
]
