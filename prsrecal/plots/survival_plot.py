"""Plot predicted and observed risk over follow-up, with the numbers at risk."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import pandas as pd

from prsrecal._core.arguments import check_choice
from prsrecal._numerics.event_times import choose_axis_times
from prsrecal.data import TimeToEvent
from prsrecal.plots import style
from prsrecal.plots.view import AssessmentView, PlottableAssessment

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_MARKER_TIME_COUNT = 20
"""Observed risks at no more times than this are drawn as points, and not as steps."""


def survival_curves(
    check: PlottableAssessment,
    ax: Axes | None = None,
    *,
    model: str | None = None,
    group: Hashable = None,
    bins: int = 4,
) -> Axes:
    """Plot a model's mean predicted survival and the Kaplan-Meier curve, by predicted risk group.

    With competing events it shows cumulative incidence, over the Aalen-Johansen curve. An
    estimator's curves come from its fit to the whole cohort, so they are labelled apparent. A
    model with one horizon has a point there. The numbers at risk stand beneath.

    Parameters
    ----------
    check : Assessment
    ax : Axes, optional
    model : str, optional
        Its name in the assessment. The default is the last that has risks.
    group : optional
        One level of the assessment's `by`. The default is everyone.
    bins : int
        The number of risk groups.

    Returns
    -------
    Axes

    Examples
    --------
    >>> import prsrecal as pr
    >>> outcome = pr.TimeToEvent("years", "event", horizon=5)
    >>> check = pr.assess(pr.datasets.rotterdam_model(), pr.datasets.gbsg(), outcome)
    >>> pr.plots.survival_curves(check).get_ylabel()
    'Event-free survival'
    """
    view = AssessmentView(check, group)
    tables = dict(view.iterate_model_rows(view.assessment.survival_curves(bins)))
    name = list(tables)[-1] if model is None else model
    check_choice("model", name, tables)
    assert isinstance(check.outcome, TimeToEvent)
    has_competing_events = check.outcome.cause is not None
    model_suffix = (
        f": {style.wrap_label(view.display_labels.format_name(name), 40, 1)}"
        if len(view.kinds) > 1
        else ""
    )
    has_curve = tables[name]["expected"].notna().all()
    is_refitted = has_curve and view.kinds[name] == "cross-validated"
    view.kinds = {name: "apparent" if is_refitted else view.kinds[name]}
    unit = view.display_labels.infer_time_unit(check.outcome) or style.wrap_label(
        check.outcome.time, 30, 1
    )
    ax = style.prepare_axes(
        ax,
        view.format_title(
            f"{'Incidence' if has_competing_events else 'Survival'} by risk group{model_suffix}"
        ),
        f"Time since entry ({unit})",
        "Cumulative incidence" if has_competing_events else "Event-free survival",
        (style.FIGURE_SIZE[0], style.FIGURE_SIZE[1] + 0.8),
    )
    groups = [table.droplevel("bin") for _, table in tables[name].groupby(level="bin")]
    observed_options: dict[str, Any] = {"linewidth": 1.2, "drawstyle": "steps-post"}
    predicted_options: dict[str, Any] = {"linewidth": 1.6, "linestyle": (0, (3, 1.5))}
    if len(groups[0]) <= _MAX_MARKER_TIME_COUNT:
        observed_options = {"linewidth": 1.2, "marker": "o", "markersize": 3}
    if not has_curve:
        predicted_options = {
            "linestyle": "",
            "marker": "D",
            "markerfacecolor": "white",
            "markersize": 5,
        }
    group_entries, colours = [], style.build_sequential_colours(len(groups))
    for number, (table, colour) in enumerate(zip(groups, colours, strict=True), 1):
        curves = table if has_competing_events else 1 - table
        ax.plot(curves["observed"].dropna(), color=colour, **observed_options)
        ax.plot(curves["expected"], color=colour, **predicted_options)
        label_suffix = {1: ", lowest risk", len(groups): ", highest risk"}.get(number, "")
        group_entries.append(
            (style.build_legend_handle(color=colour, linewidth=4), f"Group {number}{label_suffix}")
        )
    entries = [
        (
            style.build_legend_handle(color="black", **observed_options),
            "Aalen-Johansen" if has_competing_events else "Kaplan-Meier",
        ),
        (style.build_legend_handle(color="black", **predicted_options), "Predicted"),
    ]
    ax.set_xlim(0, 1.025 * groups[0].index[-1])
    _draw_numbers_at_risk(ax, groups, colours)
    bottom, top = ax.get_ylim()
    ax.set_ylim(max(bottom, 0), min(top, 1))
    ax.yaxis.set_major_formatter(style.format_percent_tick)
    if len(groups) > 1:  # List the groups in the vertical order of their curves.
        entries += group_entries[::-1] if has_competing_events else group_entries
    style.add_legend(ax, entries)
    return ax


def _draw_numbers_at_risk(ax: Axes, groups: list[pd.DataFrame], colours: list[Any]) -> None:
    """Print the numbers at risk below the time axis of `ax`, with one row per risk group.

    Each table in `groups` has an ``at_risk`` column indexed by time. A count that is missing
    because it is too small to publish is printed as a dash.
    """
    times = choose_axis_times(groups[0].index[-1])
    ax.set_xticks(times, [f"{time:g}" for time in times])

    def draw_cell(
        text: str, time: float, row: float, x_offset: float = 0, **text_options: Any
    ) -> None:
        """Print one entry of the numbers-at-risk table, on line `row` below the time axis.

        `text` is placed `x_offset` points to the right of `time`.
        """
        offset = (x_offset, -44 - 10 * row)
        ax.annotate(
            text,
            (time, 0),
            offset,
            ("data", "axes fraction"),
            "offset points",
            fontsize=7,
            **text_options,
        )

    max_count_length = len(f"{groups[0]['n'].max():,}")
    draw_cell("At risk", 0, 0, -2.4 * max_count_length - 6, ha="right", fontweight="bold")
    for row, (table, colour) in enumerate(zip(groups, colours, strict=True), 1):
        draw_cell(f"Group {row}", 0, row, -2.4 * max_count_length - 6, ha="right", color=colour)
        for time, count in table["at_risk"].reindex(times).items():
            draw_cell("–" if pd.isna(count) else f"{count:,.0f}", time, row, ha="center")
