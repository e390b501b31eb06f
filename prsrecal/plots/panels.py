"""Draw the standard plots of an assessment in one figure."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from prsrecal._core.arrays import Array
from prsrecal._core.exceptions import InputError
from prsrecal.plots import style
from prsrecal.plots.along_plot import along
from prsrecal.plots.calibration_plot import calibration
from prsrecal.plots.forest_plot import compute_forest_size, forest
from prsrecal.plots.survival_plot import survival_curves
from prsrecal.plots.threshold_plots import decision_curve, roc
from prsrecal.plots.view import AssessmentView, UnsuppressedAssessment

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def panel(check: UnsuppressedAssessment, ax: Axes | Array | None = None) -> Axes | Array:
    """Draw the plots that apply to an assessment. ``check.plot()`` calls this.

    In order, and where the assessment has them: calibration, a forest plot by group, O/E along
    other columns, the decision curve, the ROC curve, and survival by risk group.

    Parameters
    ----------
    check : Assessment
    ax : Axes or array of Axes, optional
        Fewer axes than plots get the first plots, so one gets the calibration plot. Axes that are
        left over are turned off.

    Returns
    -------
    array of Axes
        Flat; or `ax` itself, if it was given.

    Examples
    --------
    >>> import prsrecal as pr
    >>> source = pr.BinaryModel.from_risk("published_risk")
    >>> check = pr.assess(source, pr.datasets.simulated_cohort(), "disease")
    >>> [ax.get_title("left") for ax in pr.plots.panel(check)]
    ['Calibration (external)', 'Decision curve (external)', 'ROC curve (external)']
    """
    plots = _select_plots(check)
    if ax is None:
        from matplotlib import pyplot

        row_count = 2 if len(plots) > 3 else 1
        column_count = math.ceil(len(plots) / row_count)
        width, height = style.FIGURE_SIZE
        size = (width * column_count, (height + 0.15 * max(len(check.kinds) - 2, 0)) * row_count)
        size = size if len(plots) > 1 else compute_forest_size(2, len(check.kinds))
        figure = pyplot.figure(figsize=size, layout="constrained")
        # Each plot has a subgrid, so that its long labels do not shrink the adjacent plots.
        grid = figure.add_gridspec(row_count, column_count)
        ax = np.array([grid[i].subgridspec(1, 1).subplots() for i in range(len(plots))])
    axes = np.asarray(ax).ravel()
    if not len(axes):
        raise InputError("`ax` holds no axes.")
    for plot, plot_ax in zip(plots, axes, strict=False):
        plot(ax=plot_ax)
    for unused_ax in axes[len(plots) :]:
        unused_ax.set_axis_off()
    return ax


def _select_plots(assessment: UnsuppressedAssessment) -> list[Callable[..., Any]]:
    """Return the plotting functions that apply to `assessment`, in the order of the figure.

    Each is already bound to its data, and takes only the axes ``ax`` on which to draw.
    """
    overall = AssessmentView(assessment).assessment
    splits = [assessment.split(by) for by in assessment.groupings]
    assessment = splits[0] if splits else assessment
    measures = set(overall.metrics.index.unique("measure"))
    has_risks = "oe_ratio" in measures
    is_unsuppressed = hasattr(assessment, "roc")  # A suppressed view has no ROC curve.
    has_survival_curves = is_unsuppressed and any(
        getattr(model, "has_curve", False) for model in assessment.models.values()
    )
    columns: Any = ()
    with suppress(InputError):  # The assessment has no `along` columns.
        columns = overall.along_curves.index.unique("column")
    has_roc = is_unsuppressed and "auc" in measures
    plots: list[Callable[..., Any]] = []
    if has_risks:
        plots.append(partial(calibration, overall))
    if assessment.by or not (has_risks or has_roc):
        plots.append(partial(forest, assessment))
    plots += [partial(forest, split) for split in splits[1:]]
    if has_risks:
        plots += [partial(along, overall, column) for column in columns]
        if assessment.by and has_survival_curves:
            plots.append(partial(forest, assessment, "slope"))
        plots.append(partial(decision_curve, overall))
    if has_roc:
        plots.append(partial(roc, overall))
    if has_survival_curves:
        plots.append(partial(survival_curves, overall))
    return plots
