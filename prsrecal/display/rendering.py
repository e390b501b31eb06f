"""Render suppressed content as plain text, HTML, JSON or the cells of a CSV file."""

import json
import math
import textwrap
from collections.abc import Iterable, Mapping
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from prsrecal._core.categorical import format_level
from prsrecal._core.messages import Message
from prsrecal.display.blocks import (
    Caution,
    Code,
    DisplayBlock,
    Footnote,
    Heading,
    LabelledParagraph,
    Lead,
)
from prsrecal.display.counts import SuppressedCount
from prsrecal.display.number_formats import format_table

_LINE_WIDTH = 88
_CSS_CLASSES: dict[type, str] = {Lead: "lead", Caution: "caution", Footnote: "aside"}


class Summary(str):
    """Plain text that a notebook shows as formatted paragraphs and tables."""

    blocks: list[DisplayBlock]

    @classmethod
    def from_blocks(cls, blocks: Iterable[DisplayBlock]) -> Summary:
        """Join the non-empty `blocks` (paragraphs, headings and tables) into one text summary."""
        nonempty_blocks = drop_empty_blocks(blocks)
        summary = cls("".join(map(render_plain_text, nonempty_blocks)).strip("\n"))
        summary.blocks = nonempty_blocks
        return summary

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        """Return the HTML that a notebook displays."""
        return "<div>" + "\n".join(map(render_html, self.blocks)) + "</div>"


def drop_empty_blocks[T](blocks: Iterable[T]) -> list[T]:
    """Return `blocks` without empty strings and tables that have no rows."""
    return [block for block in blocks if not isinstance(block, str | pd.DataFrame) or len(block)]


def render_plain_text(block: DisplayBlock) -> str:
    """Render `block`, a paragraph, heading or table, as terminal text with trailing line breaks."""
    if isinstance(block, Message):
        block = block.render()
    if isinstance(block, LabelledParagraph):
        block = f"{block.label}. {block.text}"
    if isinstance(block, pd.DataFrame):
        return format_table(block).to_string(index_names=False) + "\n\n"
    if isinstance(block, Heading):
        return f"{block}\n{'-' * len(block)}\n"
    if isinstance(block, Code):
        return textwrap.indent(block, "  ") + "\n\n"
    return textwrap.fill(block, _LINE_WIDTH, break_on_hyphens=False) + "\n\n"


def render_html(block: DisplayBlock, heading_tag: str = "h4") -> str:
    """Render `block`, a paragraph, heading or table, as an HTML element with escaped text.

    A heading uses `heading_tag`.
    """
    if isinstance(block, Message):
        block = block.render()
    if isinstance(block, LabelledParagraph):
        return f"<p><strong>{escape(block.label)}.</strong> {escape(block.text)}</p>"
    if isinstance(block, pd.DataFrame):
        return format_table(block).to_html(index_names=False, border=0)
    if css_class := _CSS_CLASSES.get(type(block)):
        return f'<p class="{css_class}">{escape(block)}</p>'
    tag = heading_tag if isinstance(block, Heading) else "pre" if isinstance(block, Code) else "p"
    return f"<{tag}>{escape(block)}</{tag}>"


def render_csv_cells(table: pd.DataFrame) -> pd.DataFrame:
    """Return the displayed text of `table` with its index as columns, for `files.write_table`."""
    cells = format_table(table).rename_axis([name or "" for name in table.index.names])
    return cells.reset_index(allow_duplicates=True).astype(str)


def render_json(fields: Mapping[str, Any]) -> str:
    """Render `fields` as JSON. A table nests by its index levels and then by its columns.

    A suppressed count and a number that is not finite become ``null``.
    """
    return json.dumps(_convert_to_json_value(fields), indent=1, allow_nan=False)


def _convert_to_json_value(value: Any) -> Any:
    """Convert `value` recursively to the types that `json.dumps` accepts."""
    if isinstance(value, Message):
        return value.render()
    if isinstance(value, SuppressedCount):
        value = value.exact_value
    if isinstance(value, pd.DataFrame):
        value = dict(zip(value.index, value.to_dict("records"), strict=True))
    if isinstance(value, Mapping | pd.Series):
        root: dict[str, Any] = {}
        for key, item in value.items():
            *parent_keys, leaf_key = map(format_level, key if isinstance(key, tuple) else [key])
            node = root
            for parent_key in parent_keys:
                node = node.setdefault(parent_key, {})
            node[leaf_key] = _convert_to_json_value(item)
        return root
    if isinstance(value, list | tuple):
        return [_convert_to_json_value(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return None if value is pd.NA or (type(value) is float and not math.isfinite(value)) else value
