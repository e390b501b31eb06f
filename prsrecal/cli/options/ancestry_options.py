"""The flags that adjust a score for ancestry, and the reference panel that they may name."""

from pathlib import Path
from typing import Annotated, Any

from prsrecal import files
from prsrecal._core.exceptions import InputError
from prsrecal.cli.command import (
    define_option,
    define_switch,
    drop_unset_options,
    split_option_values,
)
from prsrecal.cli.options.input_options import ReaderOptions

_PANEL = "Ancestry adjustment of a score"
_MAX_COMPONENT_COUNT = 1000
"""The largest N that ``--pcs N`` expands to names."""
PcsOption = Annotated[
    list[str] | None,
    define_option(_PANEL, "Principal components: their columns, or N for PC1 to PCN.", "COLS"),
]
ReferenceOption = Annotated[
    list[Path] | None,
    define_option(_PANEL, "Adjust on this panel, not on the cohort. Repeat to join.", "FILE"),
]
MeanOnlyOption = Annotated[
    bool, define_switch(_PANEL, "Adjust the score's mean but not its variance.", "--mean-only")
]


def parse_component_names(pcs: list[str] | None) -> list[str]:
    """Return the principal-component columns in `pcs`. A single integer N means PC1 to PCN."""
    names = split_option_values(pcs)
    if len(names) == 1 and names[0].isdecimal():
        if not 0 < int(names[0]) <= _MAX_COMPONENT_COUNT:
            raise InputError(
                f"--pcs takes from 1 to {_MAX_COMPONENT_COUNT:,} components; got {names[0]}."
            )
        return [f"PC{number}" for number in range(1, int(names[0]) + 1)]
    return names


def build_panel_join_options(paths: list[Path], reading: ReaderOptions) -> dict[str, Any]:
    """Return the keyword arguments of `join_tables` for the ancestry reference panel in `paths`.

    The ID and decimal-mark arguments come from `reading`. For pgsc_calc's files, which also hold
    the cohort, the arguments select only the reference panel's rows.
    """
    from prsrecal.files.formats.genetics import find_sampleset_column
    from prsrecal.files.table_reader import TableReader

    headers = [TableReader(path).header for path in paths]
    options = drop_unset_options(
        reference=any(map(find_sampleset_column, headers)),
        id=[
            name
            for name in split_option_values(reading.id)
            if any(name in header for header in headers)
        ],
        decimal=reading.decimal,
    )
    return options | {"family": not reading.ignore_family_id}


def read_reference_panel(
    paths: list[Path], names: list[str], reading: ReaderOptions
) -> files.Joined:
    """Read the numeric columns `names` of the ancestry reference panel, joining `paths` by ID.

    `reading` gives the ID columns and the decimal mark.
    """
    return files.join_tables(
        paths, names, numeric=names, **build_panel_join_options(paths, reading)
    )
