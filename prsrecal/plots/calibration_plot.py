"""Plot observed against predicted risk."""

from collections.abc import Hashable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from prsrecal._core.arguments import check_choice
from prsrecal._core.exceptions import InputError
from prsrecal.plots import style
from prsrecal.plots.view import AssessmentView, PlottableAssessment, format_horizon_suffix

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_HISTOGRAM_HEIGHT = 0.13
"""The fraction of the axes' height that the histogram of risks occupies."""
_HISTOGRAM_BIN_COUNT = 50
MAX_DISCRETE_CURVE_ROWS = 20
"""A curve with no more rows than this is not smooth: it has a row for each distinct risk."""


def calibration(
    check: PlottableAssessment,
    ax: Axes | None = None,
    *,
    group: Hashable = None,
    scale: str = "auto",
    bins: int | None = None,
) -> Axes:
    """Plot observed against predicted risk, for each model that has risks.

    Lines are the smooth curve with its pointwise 95% band, and points are groups of equal size with
    95% intervals. The strip beneath shows how the predicted risks are distributed. A model with
    only a few distinct risks gets a point for each, and no curve.

    Parameters
    ----------
    check : Assessment
    ax : Axes, optional
    group : optional
        One level of the assessment's `by`. The default is everyone.
    scale : {"auto", "linear", "log"}
        ``auto`` is logarithmic if the points would otherwise crowd into the first twentieth of
        an axis. There, a group with no events is an open triangle at the foot of its interval.
    bins : int, optional
        The number of points. The default is 10, or as few as 5 with under 100 events.

    Returns
    -------
    Axes

    Examples
    --------
    >>> import prsrecal as pr
    >>> source = pr.BinaryModel.from_risk("published_risk")
    >>> check = pr.assess(source, pr.datasets.simulated_cohort(), "disease")
    >>> pr.plots.calibration(check).get_title("left")
    'Calibration (external)'
    """
    check_choice("scale", scale, ("auto", "linear", "log"))
    view = AssessmentView(check, group)
    if bins is None:
        event_count = view.assessment.counts["events"].loc["all" if group is None else group]
        bins = int(np.clip(event_count // 10, 5, 10))
    points, curves = dict(view.iterate_model_rows(view.assessment.grouped(bins))), {}
    with suppress(InputError):  # With too few events for a curve, only the points are drawn.
        curves = dict(view.iterate_model_rows(view.assessment.curve))
    low, high, log = _choose_axis_limits(list(points.values()), list(curves.values()), scale)
    label_suffix = format_horizon_suffix(check) + (" (log scale)" if log else "")
    ax = style.prepare_axes(
        ax,
        view.format_title("Calibration"),
        f"Predicted risk{label_suffix}",
        f"Observed risk{label_suffix}",
    )
    _draw_calibration_axes(ax, low, high, log)

    entries = []
    for name, table in points.items():
        series_style, curve = view.series_styles[name], curves.get(name, table[:0])
        is_smooth = len(curve) > MAX_DISCRETE_CURVE_ROWS
        if is_smooth:
            x, y, lower, upper = (
                curve[column] for column in ("expected", "observed", "lower", "upper")
            )
            band_options = {
                "color": series_style.colour,
                "alpha": 0.16 if len(points) < 4 else 0.07,
                "lw": 0,
            }
            ax.fill_between(x, lower.clip(lower=low), upper.clip(lower=low), **band_options)
            ax.plot(x, y.where(y >= low), **series_style.line_options)
        _draw_risk_groups(ax, table, series_style, low, log)
        is_single_model = len(points) == 1
        details = [
            view.format_measure(name, "oe_ratio", "O/E", with_interval=is_single_model),
            view.format_measure(name, "slope", "slope", with_interval=is_single_model),
        ]
        separator = "\n" if is_single_model else ", "
        handle_options = series_style.line_options | series_style.marker_options
        if not is_smooth:
            handle_options["linestyle"] = ""
        label = view.format_label(name, separator.join(filter(None, details)))
        entries.append((style.build_legend_handle(**handle_options), label))

    edge_count = _HISTOGRAM_BIN_COUNT + 1
    edges = np.geomspace(low, high, edge_count) if log else np.linspace(low, high, edge_count)
    _draw_risk_histograms(ax, view, edges)
    entries.append(
        (style.build_legend_handle(color=style.GREY, linewidth=0.8), "Perfect calibration")
    )
    style.add_legend(ax, entries, bbox_to_anchor=(0, _HISTOGRAM_HEIGHT, 1, 1 - _HISTOGRAM_HEIGHT))
    return ax


def _choose_axis_limits(
    points: list[pd.DataFrame], curves: list[pd.DataFrame], scale: str
) -> tuple[float, float, bool]:
    """Return a calibration plot's lower and upper axis limits, and whether to use a log scale.

    Both axes share them. `points` has each model's table of risk groups, and `curves` its smooth
    calibration curve. The limits cover the groups and the curves' predicted risks. A `scale` of
    ``auto`` is logarithmic if the typical risk is at most a twentieth of the upper limit.
    """
    groups = pd.concat(points)
    risks = pd.concat([table["expected"] for table in (*points, *curves)])
    high = min(1.06 * max(risks.max(), groups["observed"].max(), groups["upper"].median()), 1.0)
    if len(curves) == 0 or max(map(len, curves)) <= MAX_DISCRETE_CURVE_ROWS:
        high = max(high, min(1.04 * groups["upper"].max(), 2 * high, 1.0))
    typical_risk = min(table["expected"].median() for table in points)
    typical_risk = min(typical_risk, 2 * groups["observed"].mean())
    if scale == "linear" or (scale == "auto" and typical_risk > high / 20):
        return 0.0, high, False
    values = pd.concat([groups["expected"], groups["observed"]])
    return max(values[values > 0].min() / 1.8, high * 1e-7), min(1.15 * high, 1.0), True


def _draw_calibration_axes(ax: Axes, low: float, high: float, log: bool) -> None:
    """Set both axes of a calibration plot to span `low` to `high`, and draw the identity line.

    The y axis extends below `low` to make room for the histogram of predicted risks.
    """
    height_ratio = _HISTOGRAM_HEIGHT / (1 - _HISTOGRAM_HEIGHT)
    y_min = low * (low / high) ** height_ratio if log else -high * height_ratio
    scale, ticks = "log" if log else "linear", style.choose_round_ticks(low, high, log)
    ax.set(xscale=scale, yscale=scale, xlim=(low, high), ylim=(y_min, high))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_ticks(ticks)
        axis.set_ticks([], minor=True)
        axis.set_major_formatter(style.format_percent_tick)
    ax.spines["left"].set_bounds(low, high)
    ax.axhline(low, color=style.LIGHT_GREY, linewidth=0.8, zorder=0)
    ax.plot([low, high], [low, high], color=style.GREY, linewidth=0.8, zorder=1)


def _draw_risk_groups(
    ax: Axes, table: pd.DataFrame, series_style: style.SeriesStyle, low: float, log: bool
) -> None:
    """Plot observed risk, with its interval, against mean predicted risk for each row of `table`.

    On a `log` axis, a risk below the lower limit `low` is drawn as an open triangle at `low`.
    """
    x, y = table["expected"], table["observed"]
    lower, upper = (table[bound].clip(lower=low) for bound in ("lower", "upper"))
    ax.vlines(x, lower, upper, color=series_style.colour, linewidth=0.9, alpha=0.8)
    is_off_axis = (y < low) & log
    ax.plot(x[~is_off_axis], y[~is_off_axis], linestyle="", zorder=3, **series_style.marker_options)
    if is_off_axis.any():
        triangle_options = {
            "marker": "v",
            "markerfacecolor": "white",
            "markeredgecolor": series_style.colour,
        }
        ax.plot(
            x[is_off_axis],
            np.full(is_off_axis.sum(), low),
            linestyle="",
            markersize=5,
            zorder=3,
            **triangle_options,
        )


def _draw_risk_histograms(ax: Axes, view: AssessmentView, edges: np.ndarray) -> None:
    """Draw each model's histogram of predicted risks, with bin `edges`, at the bottom of `ax`."""
    proportions_by_model = {
        name: table["share"]
        for name, table in view.iterate_model_rows(view.assessment.distribution(edges))
    }
    max_proportion = max(
        1e-300, *(proportions.max() for proportions in proportions_by_model.values())
    )
    transform_options: dict[str, Any] = {"transform": ax.get_xaxis_transform()}
    for name, proportions in proportions_by_model.items():
        series_style, height = (
            view.series_styles[name],
            proportions.to_numpy() / max_proportion * _HISTOGRAM_HEIGHT * 0.85,
        )
        ax.stairs(
            height,
            edges,
            fill=True,
            color=series_style.colour,
            alpha=0.25,
            linewidth=0,
            **transform_options,
        )
        outline_options: dict[str, Any] = series_style.line_options | {"linewidth": 0.7}
        ax.stairs(height, edges, **outline_options, **transform_options)
    caption_options: dict[str, Any] = {
        "ha": "right",
        "va": "center",
        "fontsize": 7,
        "color": style.GREY,
    }
    ax.text(-0.015, _HISTOGRAM_HEIGHT * 0.4, "People", transform=ax.transAxes, **caption_options)
