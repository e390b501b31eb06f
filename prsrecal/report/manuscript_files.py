"""Write a report's tables and figures as separate files, for a manuscript."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from prsrecal._core.atomic_writes import as_path, write_atomically
from prsrecal._core.exceptions import InputError
from prsrecal.display.blocks import Footnote, Heading
from prsrecal.display.rendering import render_csv_cells
from prsrecal.files.table_writer import write_table
from prsrecal.report.page import ReportFigure, Sections, TextTable

_MAX_STEM_LENGTH = 80
"""The maximum characters of a title that are used in a file name."""


def _create_directory(output_directory: object) -> Path:
    """Create `output_directory` and its parents if necessary, and return its path."""
    try:
        as_path(output_directory).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot create the directory {output_directory}: {error.strerror}."
        ) from error
    return as_path(output_directory)


def _iterate_named_blocks(sections: Sections, block_type: Any) -> Iterator[tuple[str, Any]]:
    """Yield a unique file stem and the item, for each table or figure of `block_type` in a report.

    The stem is made from the section's title and the table's heading or the figure's description.
    """
    stem_counts = Counter[str]()
    for section, blocks in sections.items():
        heading = ""
        for block in blocks:
            heading = block if isinstance(block, Heading) else heading
            if isinstance(block, block_type) and len(block):
                title = block.description if isinstance(block, ReportFigure) else heading
                title = title if title.startswith(section) else f"{section} {title}"
                stem = "-".join(re.findall("[a-z0-9]+", title.lower()))[:_MAX_STEM_LENGTH]
                stem_counts[stem] += 1
                yield (stem if stem_counts[stem] == 1 else f"{stem}_{stem_counts[stem]}"), block


def write_tables(sections: Sections, path: object) -> None:
    """Write each table of `sections`, and their footnotes, as CSV in the directory `path`."""
    output_directory = _create_directory(path)
    notes = [
        (name, block)
        for name, blocks in sections.items()
        for block in blocks
        if isinstance(block, Footnote) and block
    ]
    write_table(
        pd.DataFrame(notes, columns=["section", "note"]).astype(str),
        output_directory / "table-notes.csv",
        bom=True,
    )
    for name, block in _iterate_named_blocks(sections, pd.DataFrame | TextTable):
        cells = render_csv_cells(block.table if isinstance(block, TextTable) else block)
        write_table(cells, output_directory / f"table-{name}.csv", bom=True)


def write_figures(sections: Sections, path: object) -> None:
    """Write each figure of `sections` as PDF and PNG, and the captions, in the directory `path`."""
    output_directory = _create_directory(path)
    captions = {}
    for name, figure in _iterate_named_blocks(sections, ReportFigure):
        captions[f"figure-{name}"] = figure.caption
        for format in ("pdf", "png"):
            with write_atomically(output_directory / f"figure-{name}.{format}") as temporary_path:
                figure.save(temporary_path, format)
    table = pd.DataFrame(list(captions.items()), columns=["figure", "caption"])
    write_table(table, output_directory / "figure-captions.csv", bom=True)
