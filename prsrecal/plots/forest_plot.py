"""Plot an estimate and its interval for each group."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import numpy as np
import pandas as pd

from prsrecal._core.arguments import check_choice
from prsrecal._core.exceptions import require
from prsrecal.display.number_formats import format_interval
from prsrecal.plots import style
from prsrecal.plots.view import AssessmentView, PlottableAssessment, select_index_rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SUMMARY_ROW_LABELS = ["All", "Mean of groups", "A new group"]
_ESTIMATE_COLUMNS = ["estimate", "lower", "upper"]
_MAX_RELATIVE_WIDTH = 8
"""An interval wider than this multiple of the median width does not affect the axis limits."""
_MIN_LABELLED_ROW_HEIGHT = 6
"""The row height, in points, below which groups are sorted and not labelled."""


@runtime_checkable
class FittedByGroup(Protocol):
    """The members of a `ByGroup` result that the forest plot reads."""

    @property
    def groups(self) -> pd.DataFrame:
        """Each group's coefficients: fitted to it alone (``raw_*``), and as the model uses them."""

    @property
    def spread(self) -> Mapping[str, float]:
        """The between-group standard deviation of each partially pooled coefficient."""

    @property
    def varying(self) -> list[str]:
        """The names of the coefficients that vary by group."""

    @property
    def effect(self) -> pd.DataFrame | None:
        """The odds or hazard ratio of the updated score, or None if the source predicted risks."""


def forest(
    check: PlottableAssessment | FittedByGroup,
    measure: str | None = None,
    ax: Axes | None = None,
    *,
    meta_analysis: bool = False,
) -> Axes:
    """Plot a measure with its 95% interval in each group, and in the whole cohort.

    An interval that runs off the axis ends in an arrow. Where the axes are too short to name every
    group, the groups are sorted by their estimate and left unnamed.

    Parameters
    ----------
    check : Assessment, or a result of `ByGroup`
        A result shows each group's unpooled coefficient beside the one that its model uses.
    measure : str, optional
        Any row of ``check.metrics``: by default ``oe_ratio``, or without risks ``auc``. For a
        result, ``slope`` (the default, if it was fitted), ``intercept`` or an added term.
    ax : Axes, optional
    meta_analysis : bool
        Add the mean over an assessment's groups, and the prediction interval for a new group.

    Returns
    -------
    Axes

    Examples
    --------
    >>> import prsrecal as pr
    >>> source = pr.BinaryModel.from_risk("published_risk")
    >>> check = pr.assess(source, pr.datasets.simulated_cohort(), "disease", by="ancestry")
    >>> [label.get_text() for label in pr.plots.forest(check).get_yticklabels()]
    ['AFR', 'AMR', 'EAS', 'EUR', 'SAS', 'All']
    """
    require(
        not meta_analysis or getattr(check, "by", None),
        "A meta-analysis needs an assessment with `by`.",
    )
    if isinstance(check, FittedByGroup):
        return _plot_group_coefficients(check, measure, ax)
    has_several_groupings = len(getattr(check, "groupings", ())) > 1
    require(
        not has_several_groupings,
        "This assessment has several groupings. Plot one: check.split(column).",
    )
    view = AssessmentView(check, curves=False)
    known_measures = list(view.assessment.metrics.index.unique("measure"))
    if measure is None:
        measure = next(name for name in ("oe_ratio", "auc", "harrell_c") if name in known_measures)
    check_choice("measure", measure, known_measures)
    groups, series = list(check.counts.index) if check.by else [], []
    pooled = check.meta_analysis() if meta_analysis else None
    if pooled is not None:
        check_choice("measure", measure, list(pooled.index.unique("measure")))
    for name, overall in view.iterate_model_rows(view.assessment.metrics):
        if measure in overall.index:
            tables = [overall.loc[[measure]]]
            if check.by:
                tables.insert(
                    0, select_index_rows(check.metrics, model=name, measure=measure).reindex(groups)
                )
            if pooled is not None:
                mean = select_index_rows(pooled, model=name).reindex([measure])
                prediction_interval = mean.assign(
                    lower=mean["prediction_lower"], upper=mean["prediction_upper"]
                )
                tables += [mean, prediction_interval]
            series.append(
                (
                    view.format_label(name),
                    view.series_styles[name],
                    np.vstack([table[_ESTIMATE_COLUMNS] for table in tables]),
                )
            )
    definition = check.store.measure_definitions[measure]
    subject = definition.label
    if check.by:
        subject += f" by {style.wrap_label(view.display_labels.format_name(check.by), 40, 1)}"
    title = view.format_title(subject, 36)
    names = [view.display_labels.format_group_level(check.by, group) for group in groups]
    return _draw_forest(
        ax,
        title,
        definition.label,
        names,
        series,
        definition.reference_value,
        definition.scale == "log",
    )


def plot_ratio_forest(
    table: pd.DataFrame, title: str, quantity: str, ax: Axes | None = None
) -> Axes:
    """Draw a forest plot of the ratios in `table`, with `quantity` on a logarithmic axis.

    The columns are the estimate, lower bound and upper bound. The last row is the whole cohort.
    """
    series = [("Model", style.build_series_styles(1)[0], table.to_numpy(float))]
    return _draw_forest(
        ax, title, quantity, list(table.index[:-1]), series, reference_value=1, log=True
    )


def compute_forest_size(row_count: int, series_count: int) -> tuple[float, float]:
    """Return a forest plot's width and height in inches, for `series_count` intervals per row."""
    row_height = 0.12 + 0.13 * series_count
    if row_count > 30:
        row_height /= 2
    return 5.6, min(1.7 + row_count * row_height, 24.0)


def _plot_group_coefficients(result: FittedByGroup, measure: str | None, ax: Axes | None) -> Axes:
    """Draw a forest plot of the coefficient `measure` in each group of `result`.

    Each group shows its unpooled estimate and the one that the model uses, which may be partially
    pooled. If `measure` is None, plot the slope, or else the first coefficient that varies by
    group.
    """
    table = result.groups
    coefficient_names = sorted(result.varying, key=lambda name: name != "slope")
    require(
        coefficient_names,
        "Each group has only a baseline of its own, so there is no coefficient to plot.",
    )
    measure = measure or coefficient_names[0]
    check_choice("measure", measure, coefficient_names)
    final_label = "Partially pooled" if result.spread else "In use"
    columns = {"Each group alone": f"raw_{measure}", final_label: measure}
    series = [
        (label, series_style, table[[name, f"{name}_lower", f"{name}_upper"]].to_numpy(float))
        for (label, name), series_style in zip(
            columns.items(), style.build_series_styles(2), strict=True
        )
    ]
    title = f"Fitted by {style.wrap_label(table.index.name, 24, 1)}"
    reference_value = 1 if measure == "slope" and result.effect is None else None
    return _draw_forest(
        ax,
        title,
        measure.capitalize() if measure in ("slope", "intercept") else f"Effect of {measure}",
        list(table.index),
        series,
        reference_value,
    )


def _draw_forest(
    ax: Axes | None,
    title: str,
    quantity: str,
    groups: list[Any],
    series: list[tuple[str, style.SeriesStyle, np.ndarray]],
    reference_value: float | None,
    log: bool = False,
) -> Axes:
    """Draw a forest plot with a row for each of `groups` and a vertical line at `reference_value`.

    Each of `series` is a label, a style and an array of shape (rows, 3): the estimate, lower bound
    and upper bound. Rows after the groups are labelled from `_SUMMARY_ROW_LABELS`. `quantity`
    labels the x axis, which is logarithmic if `log` is set.
    """
    row_count = len(series[0][2])
    label = f"{quantity} (95% interval{', log scale' if log else ''})"
    ax = style.prepare_axes(ax, title, label, "", compute_forest_size(row_count, len(series)))
    row_height = 72 * ax.bbox.height / ax.figure.dpi / row_count  # in points
    order = np.arange(row_count)
    if row_height < _MIN_LABELLED_ROW_HEIGHT:
        order[: len(groups)] = np.argsort(series[0][2][: len(groups), 0])
        ax.set_yticks(order[len(groups) :], _SUMMARY_ROW_LABELS[: row_count - len(groups)])
        ax.set_ylabel(f"{len(groups):,} groups, in order of estimate")
    else:
        names = [
            style.wrap_label(
                group, 18 if row_height >= 24 else 24, int(np.clip(row_height // 12, 1, 3))
            )
            for group in groups
        ] + _SUMMARY_ROW_LABELS
        ax.set_yticks(
            order,
            names[:row_count],
            fontsize=min(style.SMALL_FONT_SIZE, row_height),
            **style.LITERAL_TEXT_OPTIONS,
        )
        for row in order[1::2]:
            ax.axhspan(row - 0.5, row + 0.5, color="#f4f4f4", linewidth=0, zorder=0)
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    low, high = _choose_x_limits(np.vstack([values for *_, values in series]), reference_value, log)
    if row_count == len(groups) + len(
        _SUMMARY_ROW_LABELS
    ):  # Always include the prediction interval.
        prediction_limits = _choose_x_limits(
            np.vstack([values[-1] for *_, values in series]), reference_value, log
        )
        low, high = min(low, prediction_limits[0]), max(high, prediction_limits[1])
    ax.set(xscale="log" if log else "linear", xlim=(low, high), ylim=(row_count - 0.5, -0.5))
    ax.set_xticks(style.choose_round_ticks(low, high, log, 3 if abs(high) < 0.01 else 5))
    ax.set_xticks([], minor=True)
    ax.xaxis.set_major_formatter(lambda value, _: f"{round(value, 12):g}".replace("-", "−"))
    if reference_value is not None:
        ax.axvline(reference_value, color=style.GREY, linewidth=0.8, zorder=1)
    if 0 < len(groups) < row_count:
        ax.axhline(len(groups) - 0.5, color=style.GREY, linewidth=0.5)

    series_spacing = 0.8 / len(series)
    for index, (_, series_style, values) in enumerate(series):
        y = np.arange(row_count) + (index - (len(series) - 1) / 2) * series_spacing
        _draw_intervals(ax, y, values[order], series_style, row_height * series_spacing)
    if len(series) > 1 or series[0][0] != "Model":
        entries = [
            (style.build_legend_handle(linewidth=1.1, **series_style.marker_options), name)
            for name, series_style, _ in series
        ]
        style.add_legend(ax, entries, beneath=True)
    return ax


def _choose_x_limits(
    values: np.ndarray, reference_value: float | None, log: bool
) -> tuple[float, float]:
    """Return axis limits that cover `reference_value` and `values`, except outlying intervals.

    `values` has shape (rows, 3): the estimate, lower bound and upper bound. Widths and margins are
    measured on the log scale if `log` is set.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        scaled = pd.DataFrame(np.log(values) if log else values, columns=_ESTIMATE_COLUMNS)
    scaled = scaled.where(np.isfinite(scaled))
    width = scaled["upper"] - scaled["lower"]
    inliers = scaled[~(width > _MAX_RELATIVE_WIDTH * width.median())] if width.any() else scaled
    reference_values = [] if reference_value is None else [0 if log else reference_value]
    included_values = pd.Series([*inliers.to_numpy().ravel(), *reference_values]).dropna()
    low, high = (
        (included_values.min(), included_values.max()) if len(included_values) else (0.0, 1.0)
    )
    margin = 0.06 * (high - low) or 0.1
    limits = np.array([low - margin, high + margin])
    return tuple(np.exp(limits) if log else limits)


def _draw_intervals(
    ax: Axes, y: np.ndarray, values: np.ndarray, series_style: style.SeriesStyle, row_height: float
) -> None:
    """Draw the estimates and intervals in `values` (rows, 3) at the vertical positions `y`.

    An interval that exceeds the axis limits ends in an arrow. The values are also printed if
    `row_height`, in points, is sufficient.
    """
    low, high = ax.get_xlim()
    estimate, lower, upper = values.T
    marker_size = float(np.clip(row_height, 2.5, 5.5))
    bounds = np.clip([lower, upper], low, high)
    ax.hlines(y, *bounds, color=series_style.colour, linewidth=marker_size / 5)
    visible_estimates = np.where((low <= estimate) & (estimate <= high), estimate, np.nan)
    ax.plot(
        visible_estimates,
        y,
        linestyle="",
        zorder=3,
        **series_style.build_marker_options(marker_size),
    )
    arrow_options = {
        "color": series_style.colour,
        "markersize": marker_size * 0.8,
        "clip_on": False,
    }
    for limit, is_off_axis, marker in (
        (low, np.fmin(lower, estimate) < low, "<"),
        (high, np.fmax(upper, estimate) > high, ">"),
    ):
        if is_off_axis.any():
            ax.plot(np.full(is_off_axis.sum(), limit), y[is_off_axis], marker, **arrow_options)
    if row_height >= 8:
        median_magnitude = np.median(
            np.abs(estimate[np.isfinite(estimate) & (estimate != 0)]).tolist() or 1
        )
        digits = int(np.clip(1 - np.floor(np.log10(median_magnitude)), 2, 6))
        text_options: dict[str, Any] = {
            "transform": ax.get_yaxis_transform(),
            "va": "center",
            "fontsize": 7,
        }
        for height, row in zip(y, values, strict=True):
            text = format_interval(pd.Series(row, _ESTIMATE_COLUMNS), digits)
            ax.text(1.03, height, text or "not estimable", **text_options)
