"""Define the style that all plots share. It is set on each artist, never in rcParams."""

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from prsrecal._core.exceptions import InputError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FIGURE_SIZE = (4.6, 4.4)
"""The width and height of one plot, in inches."""
SMALL_FONT_SIZE = 8.0
"""The font size of tick labels and legends, in points."""
GREY, LIGHT_GREY = "#555555", "#e8e8e8"
LITERAL_TEXT_OPTIONS: dict[str, Any] = {"parse_math": False, "usetex": False}
"""For text that holds a user's names, in which ``$`` is only a dollar sign."""

# Okabe and Ito's palette for colour-blind readers, without its yellow, which is faint on white.
_COLOURS = ("#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_LINE_STYLES = ((0, (4, 1.5)), "-", (0, (5, 1.2, 1, 1.2)), (0, (1, 1)), (0, (8, 2)))
_MARKERS = "so^DvP"
_MAX_INSET_LEGEND_LINES = 9
"""A legend with more lines of text is drawn below the axes."""


class SeriesStyle(NamedTuple):
    """The colour, line style and marker of one series."""

    colour: Any
    line_style: Any
    marker: str

    @property
    def line_options(self) -> dict[str, Any]:
        """The matplotlib keyword arguments for the series' line."""
        return {"color": self.colour, "linestyle": self.line_style, "linewidth": 1.6}

    @property
    def marker_options(self) -> dict[str, Any]:
        """The matplotlib keyword arguments for the series' markers, at the default size."""
        return self.build_marker_options(5.5)

    def build_marker_options(self, size: float) -> dict[str, Any]:
        """Return the matplotlib keyword arguments for markers of `size` points."""
        edge_options = {"markeredgecolor": "white", "markeredgewidth": 0.5 if size > 4 else 0.0}
        return {"color": self.colour, "marker": self.marker, "markersize": size, **edge_options}


def build_series_styles(count: int) -> list[SeriesStyle]:
    """Return distinct styles for `count` unordered series.

    A single series gets the style of the second of two, which is usually the updated model.
    """
    indices = [1] if count == 1 else range(count)
    return [SeriesStyle(_COLOURS[i % 7], _LINE_STYLES[i % 5], _MARKERS[i % 6]) for i in indices]


def build_sequential_colours(count: int) -> list[Any]:
    """Return `count` colours from light to dark, so that their order is visible in greyscale."""
    from matplotlib import colormaps

    return list(colormaps["viridis"](np.linspace(0.0, 0.8, count)[::-1]))


def prepare_axes(
    ax: Axes | None, title: str, x_label: str, y_label: str, size: tuple[float, float] = FIGURE_SIZE
) -> Axes:
    """Set the title, labels and style of `ax`, or of new axes of `size` inches if it is None."""
    from matplotlib.axes import Axes

    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=size, layout="constrained")[1]
    if not isinstance(ax, Axes):
        raise InputError(f"`ax` must be one matplotlib Axes; got {type(ax).__name__}.")
    set_title(ax, title)
    ax.set_xlabel(x_label, fontsize=9, **LITERAL_TEXT_OPTIONS)
    ax.set_ylabel(y_label, fontsize=9, **LITERAL_TEXT_OPTIONS)
    ax.tick_params(labelsize=SMALL_FONT_SIZE, length=3, color=GREY)
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(GREY)
    ax.set_axisbelow(True)
    return ax


def set_title(ax: Axes, title: str) -> None:
    """Set `title` on `ax`, left-aligned and without parsing it as mathematics."""
    ax.set_title(title, loc="left", fontsize=10, fontweight="bold", **LITERAL_TEXT_OPTIONS)


def wrap_label(name: object, width: int, line_count: int = 2) -> str:
    """Wrap `name` to about `line_count` lines of `width` characters.

    A longer name is truncated in the middle, because names often differ only at their ends.
    """
    text = " ".join(str(name).split())
    if len(text) > (max_length := width * line_count - 6 * (line_count - 1)):
        text = f"{text[: max_length // 2]}…{text[-(max_length // 2 - 1) :]}"
    return textwrap.fill(text, width, break_on_hyphens=False)


def format_percent_tick(value: float, _position: object = None) -> str:
    """Format the proportion `value` as a percentage. This is also a matplotlib tick formatter."""
    return np.format_float_positional(100 * value, 4, fractional=False, trim="-") + "%"


def choose_round_ticks(
    low: float, high: float, log: bool = False, max_count: int = 8
) -> list[float]:
    """Return at most `max_count` axis ticks at round numbers, such as 0.5, from `low` to `high`.

    `log` states that the axis is logarithmic.
    """
    from matplotlib.ticker import MaxNLocator

    candidates: list[Any] = []
    if log:
        powers = 10.0 ** np.arange(np.floor(np.log10(low)), np.ceil(np.log10(high)) + 1)
        steps = ([1, 1.5, 2, 3, 5, 7], [1, 2, 5], [1, 3], [1])
        candidates = [np.outer(powers, step).ravel() for step in steps]
        candidates.append(powers[::-1][:: len(powers) // max_count + 1][::-1])
    if not log or high / low < 3.5:
        locators = (MaxNLocator(bin_count, steps=[1, 2, 5, 10]) for bin_count in (7, 5, 3))
        candidates = [locator.tick_values(low, high) for locator in locators]
    tolerance = 0 if log else 1e-9 * abs(high - low)
    clipped_candidates = (
        [tick for tick in ticks if low - tolerance <= tick <= high + tolerance]
        for ticks in candidates
    )
    return next(ticks for ticks in clipped_candidates if len(ticks) <= max_count)


def build_legend_handle(**line_options: Any) -> Any:
    """Return a legend handle with `line_options` and no data."""
    from matplotlib.lines import Line2D

    return Line2D([], [], **line_options)


def add_legend(
    ax: Axes, entries: Sequence[tuple[Any, str]], beneath: bool = False, **options: Any
) -> None:
    """Add a legend of `entries`, which are (handle, label) pairs, to `ax`.

    It is drawn below the axes if `beneath` is set or it is too long to fit inside. Otherwise
    `options`, which are passed to matplotlib, position it.
    """
    from matplotlib.transforms import ScaledTranslation

    handles, labels = zip(*entries, strict=True)
    options = {"loc": "best"} | options
    if beneath or sum(label.count("\n") + 1 for label in labels) > _MAX_INSET_LEGEND_LINES:
        transform = ax.transAxes + ScaledTranslation(0, -0.45, ax.figure.dpi_scale_trans)
        max_line_length = max(len(line) for label in labels for line in label.split("\n"))
        options = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "bbox_transform": transform}
        options |= {
            "ncols": 2 if max_line_length <= 24 else 1,
            "borderaxespad": 0,
            "columnspacing": 1,
        }
    options |= {
        "edgecolor": "none",
        "framealpha": 0.85,
        "handlelength": 2.4,
        "fontsize": SMALL_FONT_SIZE,
    }
    # The labels are set afterwards because matplotlib drops any that starts with an underscore.
    legend = ax.legend(handles, [""] * len(handles), **options)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, **LITERAL_TEXT_OPTIONS)
