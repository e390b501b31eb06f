"""Plot a polygenic score's distribution, and risk by its percentiles."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from prsrecal._core.arrays import Array
from prsrecal._core.exceptions import InputError
from prsrecal.plots import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def risk_by_percentile(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Plot the observed risk in each percentile band of a risk score, with 95% intervals.

    Each point stands at the middle of its band, and a pale bar spans the band. If `table` has
    groups, each group's points are joined by a line instead.

    Parameters
    ----------
    table : DataFrame
        From `prsrecal.risk_by_percentile`.
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> import prsrecal as pr
    >>> table = pr.risk_by_percentile("pgs", pr.datasets.simulated_cohort(), "disease")
    >>> pr.plots.risk_by_percentile(table).get_xlabel()
    'Percentile of the score'
    """
    if not {"from", "to", "risk", "lower", "upper"} <= set(getattr(table, "columns", ())):
        raise InputError("This plot takes the table that prsrecal.risk_by_percentile returns.")
    y_label = "Observed risk (95% interval)"
    ax = style.prepare_axes(ax, "Risk by percentile", "Percentile of the score", y_label)
    is_grouped = "group" in table.index.names
    tables = dict(iter(table.groupby(level="group", sort=False))) if is_grouped else {"": table}
    entries, series_styles = [], style.build_series_styles(len(tables))
    for index, ((group, bands), series_style) in enumerate(
        zip(tables.items(), series_styles, strict=True)
    ):
        midpoints = (bands["from"] + bands["to"]) / 2 + 1.2 * (index - (len(tables) - 1) / 2)
        marker_size = 5.5 if len(bands) <= 25 else 3.5
        line_options = (
            series_style.line_options | {"linewidth": 0.9} if is_grouped else {"linestyle": ""}
        )
        if not is_grouped:
            ax.hlines(
                bands["risk"],
                bands["from"],
                bands["to"],
                series_style.colour,
                alpha=0.25,
                linewidth=2,
            )
        ax.vlines(
            midpoints,
            bands["lower"],
            bands["upper"],
            color=series_style.colour,
            linewidth=marker_size / 5,
        )
        [line] = ax.plot(
            midpoints,
            bands["risk"],
            **line_options | series_style.build_marker_options(marker_size),
        )
        entries.append((line, style.wrap_label(group, 24)))
    ax.set_xlim(-1.5, 101.5)
    _format_risk_axis(ax)
    if is_grouped:
        style.add_legend(ax, entries, beneath=True)
    return ax


def plot_score_distribution(
    proportions_by_group: Mapping[str, Array], edges: Array, title: str, x_label: str, ax: Axes
) -> Axes:
    """Draw the distribution of a risk score in each group, as the outline of a density histogram.

    `proportions_by_group` maps each group's label to its proportion of people between consecutive
    bin `edges`.
    """
    ax, entries = style.prepare_axes(ax, title, style.wrap_label(x_label, 36), "Density"), []
    for (name, proportions), series_style in zip(
        proportions_by_group.items(),
        style.build_series_styles(len(proportions_by_group)),
        strict=True,
    ):
        line_options: dict[str, Any] = series_style.line_options | {"linewidth": 1.2}
        ax.stairs(proportions / np.diff(edges), edges, **line_options)
        entries.append((style.build_legend_handle(**line_options), style.wrap_label(name, 22)))
    ax.set_yticks([])
    ax.locator_params(axis="x", nbins=5)
    style.add_legend(ax, entries, beneath=True)
    return ax


def risk_by_age(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Plot predicted cumulative risk by age, with a line for each percentile of a score.

    Parameters
    ----------
    table : DataFrame
        From `prsrecal.risk_by_age`. If it has intervals, they are drawn as bands.
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> import prsrecal as pr
    >>> model = pr.SurvivalModel.from_incidence(pr.datasets.simulated_rates()[0], {"z": 0.5})
    >>> pr.plots.risk_by_age(pr.risk_by_age(model, range(40, 81))).get_ylabel()
    'Predicted risk from age 40'
    """
    if not isinstance(table, pd.DataFrame) or table.index.name != "age" or table.empty:
        raise InputError("This plot takes the table that prsrecal.risk_by_age returns.")
    y_label = f"Predicted risk from age {table.index[0]:g}"
    ax = style.prepare_axes(ax, "Cumulative risk by age", "Age", y_label)
    percentiles, entries = table.columns.unique(0), []
    count = len(percentiles)
    for percentile, colour, series_style in zip(
        percentiles,
        style.build_sequential_colours(count),
        style.build_series_styles(count),
        strict=True,
    ):
        risk = estimates = table[percentile]
        if estimates.ndim > 1:
            risk = estimates["risk"]
            ax.fill_between(
                estimates.index,
                estimates["lower"],
                estimates["upper"],
                color=colour,
                alpha=0.18,
                lw=0,
            )
        [line] = ax.plot(risk, **series_style._replace(colour=colour).line_options)
        entries.append((line, f"{_format_ordinal(percentile)} percentile"))
    ax.margins(x=0)
    _format_risk_axis(ax)
    style.add_legend(ax, entries[::-1])
    return ax


def _format_risk_axis(ax: Axes) -> None:
    """Start the y axis of `ax` at zero, with percentage ticks and grid lines."""
    ax.set_ylim(0, min(ax.get_ylim()[1], 1.02))
    ax.locator_params(axis="y", nbins=7, steps=[1, 2, 5, 10])
    ax.yaxis.set_major_formatter(style.format_percent_tick)
    ax.grid(axis="y", color=style.LIGHT_GREY, linewidth=0.6)


def _format_ordinal(value: Any) -> str:
    """Format `value` as an ordinal, such as "1st" or "97.5th"."""
    suffixes = {} if 10 < value < 14 else {1: "st", 2: "nd", 3: "rd"}
    return f"{value:g}{suffixes.get(value % 10, 'th')}"
