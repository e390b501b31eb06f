"""Open the files of a join, and assign each requested column to the files that have it."""

import os
from collections import Counter
from collections.abc import Sequence
from typing import Any

from prsrecal._core.column_names import ColumnNames, list_distinct_names, match_column_name
from prsrecal._core.exceptions import InputError
from prsrecal._core.messages import make_unquoted_setting, suggest_closest_name
from prsrecal.files.raw_tables import FilePath
from prsrecal.files.table_reader import NO_PANEL_MESSAGE, TableReader
from prsrecal.files.value_codes import parse_missing_codes


def open_readers(
    paths: FilePath | Sequence[FilePath],
    columns: ColumnNames | None,
    *,
    text: ColumnNames = (),
    numeric: ColumnNames = (),
    **options: Any,
) -> dict[str, TableReader]:
    """Open a reader for each of `paths`, and select those of `columns` that its file has.

    The result is keyed by file name, or by path if names are repeated. `text`, `numeric` and
    `options` are as for `read_table`. If there are several files, each must have a sample ID.
    """
    paths = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not paths:
        raise InputError("No file was given. Name at least one.")
    readers = [TableReader(path, is_join_input=len(paths) > 1, **options) for path in paths]
    if len(readers) == 1:
        return {readers[0].path.name: readers[0].select_columns(columns, text, numeric)}
    if options.get("reference") and not any(reader.has_panel for reader in readers):
        raise InputError(f"{readers[0].path}: {NO_PANEL_MESSAGE}")
    readers_by_label = _label_readers(readers)
    for label, reader in readers_by_label.items():
        if not reader.id_names:
            raise InputError(
                t"{label} has no sample ID column to join by, such as IID or sample_id. Set "
                t"{make_unquoted_setting('id')} to its name. "
                t"{suggest_closest_name('id', reader.names)}",
            )
    # Each reader ignores the names in `id`, `codes` and `missing` that it lacks; check them here.
    missing_code_columns = [
        name for name in parse_missing_codes(options.get("missing", ())) if name
    ]
    _locate_columns(options.get("id"), readers_by_label)
    _locate_columns(options.get("codes"), readers_by_label)
    _locate_columns(missing_code_columns, readers_by_label)
    selected_columns = _locate_columns(columns, readers_by_label)
    text_columns = _locate_columns(text, readers_by_label)
    numeric_columns = _locate_columns(numeric, readers_by_label)
    for label, reader in readers_by_label.items():
        reader.select_columns(
            None if columns is None else selected_columns[label],
            list(text_columns[label].values()),
            list(numeric_columns[label].values()),
        )
    return readers_by_label


def _label_readers(readers: list[TableReader]) -> dict[str, TableReader]:
    """Key `readers` by file name, or by full path where several files have the same name."""
    name_counts = Counter(reader.path.name for reader in readers)
    readers_by_label = {}
    for reader in readers:
        label = reader.path.name if name_counts[reader.path.name] == 1 else str(reader.path)
        if label in readers_by_label:
            raise InputError(f"{reader.path.name} is given twice. Name each file once.")
        readers_by_label[label] = reader
    return readers_by_label


def _locate_columns(
    names: ColumnNames | None, readers: dict[str, TableReader]
) -> dict[str, dict[str, str]]:
    """Find which files have the columns `names`, as ``{file: {requested name: actual name}}``.

    `readers` is keyed by file. A name can be qualified as ``file:column``. One that no file has
    raises `InputError`.
    """
    columns_by_label: dict[str, dict[str, str]] = {label: {} for label in readers}
    for name in list_distinct_names(names):
        for label, reader in readers.items():
            if column := match_column_name(name.removeprefix(f"{label}:"), reader.names):
                columns_by_label[label][name] = column
        if not any(name in columns for columns in columns_by_label.values()):
            available = [column for reader in readers.values() for column in reader.names]
            raise InputError(
                f"No file has a column {name!r}. {suggest_closest_name(name, available)}"
            )
    return columns_by_label
