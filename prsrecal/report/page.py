"""Lay out a report's blocks of text, tables and figures as one HTML page."""

import base64
import io
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from prsrecal.display.blocks import DisplayBlock
from prsrecal.display.number_formats import format_table
from prsrecal.display.rendering import drop_empty_blocks, render_html


class TextTable(NamedTuple):
    """A table of text, whose cells are aligned left."""

    table: pd.DataFrame


# "default" overrides the user's rcParams, and a fixed hash salt makes the SVG reproducible. Text is
# not converted to paths, so the browser's fonts render every script.
_FIGURE_STYLE: Any = [
    "default",
    {"svg.hashsalt": "prsrecal", "svg.fonttype": "none", "pdf.fonttype": 42},
]
_PAGE_WIDTH = 112
"""The width of a printed table, in characters."""
_INDEX_WIDTH_RANGE = (10, 22)
"""The minimum and maximum characters reserved for each index level, whose text wraps."""
_MIN_BODY_WIDTH = 40
"""The minimum characters reserved for the data columns."""
_CELL_PADDING = 3
"""The characters added to the width of each data column."""


class ReportFigure(NamedTuple):
    """A Matplotlib figure with its alternative text and caption, embedded as an image."""

    canvas: Any
    description: str
    caption: str

    @classmethod
    def from_plot(
        cls, draw: Callable[..., Any], size: tuple[float, float], caption: str
    ) -> ReportFigure:
        """Call `draw` on the axes of a new figure of `size` inches, and attach `caption`."""
        from matplotlib import figure, style

        with style.context(_FIGURE_STYLE):
            canvas = figure.Figure(size, layout="constrained")
            ax = draw(ax=canvas.subplots())
        return cls(canvas, ax.get_title("left"), caption)

    def save(self, file: Any, format: str) -> None:
        """Write the figure to `file` in `format`, without metadata that varies between runs."""
        from matplotlib import style

        omitted_metadata = {"svg": ["Date", "Creator"], "pdf": ["CreationDate"]}.get(format, [])
        with style.context(_FIGURE_STYLE):
            self.canvas.savefig(
                file, format=format, dpi=300, metadata=dict.fromkeys(omitted_metadata)
            )

    @property
    def data_uri(self) -> str:
        """The figure as a base64-encoded SVG data URI."""
        image = io.BytesIO()
        self.save(image, "svg")
        return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"


type ReportBlock = DisplayBlock | TextTable | ReportFigure
type Sections = Mapping[str, Sequence[ReportBlock]]


def _split_to_page_width(table: pd.DataFrame) -> list[pd.DataFrame]:
    """Format `table`, and split its columns evenly into as few tables as fit the page's width."""
    formatted = format_table(table)
    index_width = (
        formatted.index.to_frame().astype(str).map(len).max().clip(*_INDEX_WIDTH_RANGE).sum()
    )
    column_widths = (
        max(map(len, [*str(name).split(), *cells])) for name, cells in formatted.items()
    )
    required_width = sum(width + _CELL_PADDING for width in column_widths)
    available_width = max(_PAGE_WIDTH - int(index_width), _MIN_BODY_WIDTH)
    table_count = math.ceil(required_width / available_width)
    if table_count < 2:
        return [formatted]
    column_chunks = np.array_split(
        np.arange(formatted.shape[1]), min(table_count, formatted.shape[1])
    )
    subtables = (formatted.iloc[:, indices] for indices in column_chunks)
    return [subtable[(subtable != "").any(axis=1)] for subtable in subtables]


def render_page(title: str, sections: Sections) -> str:
    """Render `sections` as an HTML page. The template lays out tables and figures for printing."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("prsrecal.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "type_name": lambda block: type(block).__name__,
        "split_to_page_width": _split_to_page_width,
        "render_html": partial(render_html, heading_tag="h3"),
    }
    nonempty_sections = {name: drop_empty_blocks(blocks) for name, blocks in sections.items()}
    template = environment.get_template("report.html")
    return template.render(title=str(title), sections=nonempty_sections)
