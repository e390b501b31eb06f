"""Plot calibration, or a fitted effect, along a column."""

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from prsrecal._core.arguments import check_choice
from prsrecal._core.exceptions import require
from prsrecal.plots import style
from prsrecal.plots.view import AssessmentView, select_index_rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FIGURE_SIZE = (4.6, 3.4)
_LOG_AXIS_BOUNDS, _LINEAR_AXIS_BOUNDS = (0.05, 20), (-2, 4)
"""The widest limits of the y axis."""
_MEASURES = {
    "oe_ratio": ("Observed / expected", ["oe_ratio", "lower", "upper"]),
    "slope": ("Calibration slope", ["slope", "slope_lower", "slope_upper"]),
}


def along(
    check: Any,
    column: object = None,
    measure: str = "oe_ratio",
    ax: Axes | None = None,
    *,
    group: Hashable = None,
) -> Axes:
    """Plot observed / expected risk or the calibration slope against a covariate, with a 95% band.

    The band is pointwise.

    Parameters
    ----------
    check : Assessment
        Made with the argument `along`, which lists the covariates.
    column : str or term, optional
        The covariate on the x axis. The default is the first in `along`.
    measure : {"oe_ratio", "slope"}
    ax : Axes, optional
    group : optional
        One of the assessment's groups. The default is everyone.

    Returns
    -------
    Axes

    Examples
    --------
    >>> import prsrecal as pr
    >>> source = pr.BinaryModel.from_risk("published_risk")
    >>> check = pr.assess(source, pr.datasets.simulated_cohort(), "disease", along="PC1")
    >>> pr.plots.along(check).get_xlabel()
    'PC1'
    """
    view = AssessmentView(check, group)
    check_choice("measure", measure, list(_MEASURES))
    quantity, estimate_columns = _MEASURES[measure]
    curves = view.assessment.along_curves
    known_columns = list(curves.index.unique("column"))
    require(known_columns, "No category has enough events to be drawn.")
    name = known_columns[0] if column is None else str(column)
    check_choice("column", name, known_columns)
    series = []
    for model, table in view.iterate_model_rows(select_index_rows(curves, column=name)):
        p_value = view.select_model_rows(view.assessment.along, model).loc[
            name, "slope_p_value" if measure == "slope" else "p_value"
        ]
        p_value_text = "p < 0.001" if p_value < 0.001 else f"p = {p_value:.2g}"
        values = [
            view.display_labels.format_group_level(name, value) if isinstance(value, str) else value
            for value in table["value"]
        ]
        points = table.assign(value=values)[["value", *estimate_columns]]
        series.append((view.format_label(model, p_value_text), view.series_styles[model], points))
    column_label = view.display_labels.format_name(name)
    title = view.format_title(f"Calibration along {style.wrap_label(column_label, 24, 1)}", 40)
    return _draw_along_column(ax, title, column_label, quantity, series, log=measure == "oe_ratio")


def context(result: Any, ax: Any = None, *, effect: str | None = None) -> np.ndarray:
    """Plot how an odds or hazard ratio varies with each effect modifier of a `ByContext` result.

    The ratio is per SD of the predictor, with a pointwise 95% band. ``slope`` is the effect of the
    source model's linear predictor, and ``level`` is the baseline odds or hazard relative to the
    mean.

    Parameters
    ----------
    result : result of `ByContext`
    ax : array of Axes, optional
        One for each column.
    effect : str, optional
        An added term, ``slope`` or ``level``. The default is the first of those that it has.

    Returns
    -------
    array of Axes

    Examples
    --------
    >>> import prsrecal as pr
    >>> update = pr.LogisticRecalibration(pr.BinaryModel.from_risk("published_risk"))
    >>> result = pr.ByContext(update, ["PC1", "sex"]).fit(pr.datasets.simulated_cohort(), "disease")
    >>> [ax.get_xlabel() for ax in pr.plots.context(result)]
    ['PC1', 'sex']
    """
    require(hasattr(result, "ratios"), "This plot takes a result of ByContext.")
    known_effects = sorted(
        result.ratios.index.unique("effect"), key=lambda name: (name == "level", name == "slope")
    )
    effect = effect or known_effects[0]
    check_choice("effect", effect, known_effects)
    table = select_index_rows(result.ratios, effect=effect)
    columns = list(table.index.unique("column"))
    if ax is None:
        from matplotlib import pyplot

        size = (1 + 2.4 * len(columns), 3.2)
        ax = pyplot.subplots(1, len(columns), figsize=size, layout="constrained", squeeze=False)[1]
    axes = np.ravel(ax)
    require(
        len(axes) >= len(columns),
        f"Give {len(columns)} axes in `ax`, one for each column; got {len(axes)}.",
    )
    ratio_name = "Odds ratio" if result.family == "logistic" else "Hazard ratio"
    quantity = f"{ratio_name} {'to the mean' if effect == 'level' else 'per SD'}"
    title = {"level": "Level", "slope": "The source"}.get(effect, style.wrap_label(effect, 24, 1))
    limits = table["lower"].min(), table["upper"].max()
    for column, column_ax in zip(columns, axes, strict=False):
        series = [("", style.build_series_styles(1)[0], select_index_rows(table, column=column))]
        _draw_along_column(column_ax, title, column, quantity, series, log=True, limits=limits)
        title = quantity = ""  # Only the first axes have a title and a y label.
    return axes


def _draw_along_column(
    ax: Axes | None,
    title: str,
    x_label: str,
    y_label: str,
    series: Sequence[tuple[str, style.SeriesStyle, pd.DataFrame]],
    log: bool,
    limits: tuple[float, float] | None = None,
) -> Axes:
    """Plot estimates against a covariate: curves with bands, or points if it is categorical.

    Each of `series` is a label, a style and a table whose columns are the covariate's value, the
    estimate, lower bound and upper bound. The y axis is logarithmic if `log` is set. It spans 1 and
    `limits`, which default to the range of the intervals.
    """
    ax = style.prepare_axes(ax, title, style.wrap_label(x_label, 30), y_label, _FIGURE_SIZE)
    levels = list(
        dict.fromkeys(
            value for *_, table in series for value in table["value"] if isinstance(value, str)
        )
    )
    for index, (_, series_style, table) in enumerate(series):
        estimate, lower, upper = table.iloc[:, 1:].to_numpy(float).T
        if levels:
            offset = 0.15 * (index - (len(series) - 1) / 2)
            x = np.array([levels.index(value) for value in table["value"]]) + offset
            ax.vlines(x, lower, upper, color=series_style.colour, linewidth=1.1)
            ax.plot(x, estimate, linestyle="", **series_style.marker_options)
        else:
            x = table["value"].to_numpy(float)
            ax.fill_between(x, lower, upper, color=series_style.colour, alpha=0.15, linewidth=0)
            ax.plot(x, estimate, **series_style.line_options)
            ax.margins(x=0)
    if levels:
        names = [style.wrap_label(level, 12) for level in levels]
        rotation = 90 if len(levels) > 6 else 0
        ax.set_xticks(range(len(levels)), names, rotation=rotation, **style.LITERAL_TEXT_OPTIONS)
        ax.set_xlim(-0.5, len(levels) - 0.5)
    bounds = pd.concat([table.iloc[:, 2:] for *_, table in series]).to_numpy(float)
    extremes = np.array([np.fmin.reduce(bounds[:, 0]), np.fmax.reduce(bounds[:, 1])])
    low, high = limits or np.nan_to_num(extremes, nan=1)
    min_limit, max_limit = _LOG_AXIS_BOUNDS if log else _LINEAR_AXIS_BOUNDS
    low, high = np.clip([min(low, 1) / 1.04, max(high, 1) * 1.04], min_limit, max_limit)
    ax.set(yscale="log" if log else "linear", ylim=(low, high))
    ax.set_yticks(style.choose_round_ticks(low, high, log, 6))
    ax.set_yticks([], minor=True)
    ax.yaxis.set_major_formatter(lambda value, _: f"{round(value, 12):g}")
    ax.axhline(1, color=style.GREY, linewidth=0.8, zorder=1)
    if series[0][0]:
        style.add_legend(
            ax,
            [
                (style.build_legend_handle(**series_style.line_options), name)
                for name, series_style, _ in series
            ],
            beneath=len(series) > 1,
        )
    return ax
