"""Plot decision curves and ROC curves."""

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from prsrecal.plots import style
from prsrecal.plots.view import (
    AssessmentView,
    PlottableAssessment,
    UnsuppressedAssessment,
    format_horizon_suffix,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def decision_curve(
    check: PlottableAssessment,
    ax: Axes | None = None,
    *,
    group: Hashable = None,
    thresholds: Sequence[float] | None = None,
) -> Axes:
    """Plot net benefit by threshold: of each model, of treating everyone, and of treating no one.

    Parameters
    ----------
    check : Assessment
    ax : Axes, optional
    group : optional
        One level of the assessment's `by`. The default is everyone.
    thresholds : sequence of float, optional
        By default they run up to the risk that few people exceed.

    Returns
    -------
    Axes

    Examples
    --------
    >>> import prsrecal as pr
    >>> source = pr.BinaryModel.from_risk("published_risk")
    >>> check = pr.assess(source, pr.datasets.simulated_cohort(), "disease")
    >>> pr.plots.decision_curve(check).get_ylabel()
    'Net benefit per 100 people'
    """
    view = AssessmentView(check, group)
    tables = dict(view.iterate_model_rows(view.assessment.decision_curve(thresholds)))
    treat_all = max(tables.values(), key=len)["treat_all"]
    values = np.concatenate([treat_all, *(table["net_benefit"] for table in tables.values())])
    y_max = np.nanmax(values) if np.nanmax(values) > 0 else max(-np.nanmin(values), 1e-3)
    denominator = 10 ** max(2, int(np.ceil(-np.log10(y_max / 2))))
    x_label, y_label = (
        f"Threshold of risk{format_horizon_suffix(check)}",
        f"Net benefit per {denominator:,} people",
    )
    ax = style.prepare_axes(ax, view.format_title("Decision curve"), x_label, y_label)
    reference_entries = [
        (ax.plot(treat_all, color="#999999", linewidth=1.3)[0], "Treat all"),
        (ax.axhline(0, color="black", linewidth=0.8), "Treat none"),
    ]
    entries = []
    for name, table in tables.items():
        series_style = view.series_styles[name]
        benefit = table["net_benefit"].dropna()
        marker_options = series_style.marker_options if len(benefit) < 10 else {}
        entries.append(
            (
                ax.plot(benefit, **series_style.line_options | marker_options)[0],
                view.format_label(name),
            )
        )
    min_benefit = np.nanmin([0, *values[len(treat_all) :]])
    ax.set_ylim(np.clip(1.1 * min_benefit, -y_max, -0.1 * y_max), 1.08 * y_max)
    ax.margins(x=0.03 if len(treat_all) < 10 else 0)
    if thresholds is None:
        ax.set_xlim(left=0)
    ax.locator_params(nbins=6, steps=[1, 2, 5, 10])
    ax.xaxis.set_major_formatter(style.format_percent_tick)
    ax.yaxis.set_major_formatter(
        lambda value, _: f"{round(value * denominator, 9):g}".replace("-", "−")
    )
    style.add_legend(ax, entries + reference_entries)
    return ax


def roc(check: UnsuppressedAssessment, ax: Axes | None = None, *, group: Hashable = None) -> Axes:
    """Plot the ROC curve of each model or risk score, with its AUC and 95% interval.

    Parameters
    ----------
    check : Assessment
    ax : Axes, optional
    group : optional
        One level of the assessment's `by`. The default is everyone.

    Returns
    -------
    Axes

    Examples
    --------
    >>> import prsrecal as pr
    >>> score = pr.BinaryModel.from_score("pgs")
    >>> check = pr.assess(score, pr.datasets.simulated_cohort(), "disease")
    >>> pr.plots.roc(check).get_ylabel()
    'Sensitivity'
    """
    view = AssessmentView(check, group)
    tables = dict(view.iterate_model_rows(view.assessment.roc()))
    ax = style.prepare_axes(
        ax,
        view.format_title("ROC curve"),
        "1 − specificity",
        f"Sensitivity{format_horizon_suffix(check)}",
    )
    ax.plot([0, 1], [0, 1], color=style.GREY, linewidth=0.8)
    entries = []
    for name, table in tables.items():
        series_style = view.series_styles[name]
        # Recalibration often keeps every rank, so dashed lines are drawn over solid ones.
        zorder = 2.0 if series_style.line_style == "-" else 2.1
        [line] = ax.plot(
            table["false_positive_rate"],
            table["sensitivity"],
            **series_style.line_options,
            zorder=zorder,
            clip_on=False,
        )
        entries.append((line, view.format_label(name, view.format_measure(name, "auc", "AUC"))))
    ax.set(xlim=(0, 1), ylim=(0, 1))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(style.format_percent_tick)
    is_below_diagonal = any(
        (table["sensitivity"] - table["false_positive_rate"]).mean() < 0
        for table in tables.values()
    )
    style.add_legend(ax, entries, loc="best" if is_below_diagonal else "lower right")
    return ax
