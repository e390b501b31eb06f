"""Match people between tables by ID, and merge the tables' columns.

An `id_table` has the sample ID as its last column, preceded by the family ID if that is in use.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from prsrecal._core.column_names import normalize_column_name
from prsrecal._core.exceptions import InputError, warn
from prsrecal._core.messages import Message, Setting, Text, format_row_count, make_unquoted_setting
from prsrecal.files.table_reader import TableReader

_KEY_SEPARATOR = "\x1f"  # The ASCII unit separator joins the family and sample IDs.
_EXAMPLE_COUNT = 3  # The number of IDs that a message quotes.


class _FileColumn(NamedTuple):
    """A column of one of the joined files."""

    file_label: str
    name: str

    @property
    def qualified_name(self) -> str:
        """The name as ``file:column``."""
        return f"{self.file_label}:{self.name}"


def build_id_keys(id_table: pd.DataFrame) -> pd.Index:
    """Return one string key for each row of `id_table`, from its family ID and sample ID."""
    keys = id_table.iloc[:, -1].to_numpy(object)
    if len(id_table.columns) == 2:
        keys = id_table.iloc[:, 0].fillna("").to_numpy(object) + _KEY_SEPARATOR + keys
    return pd.Index(keys, dtype=object)


def _format_example_ids(id_table: pd.DataFrame) -> str:
    """Format the first few rows of `id_table` for a message."""
    return ", ".join(repr(" ".join(map(str, row))) for row in id_table[:_EXAMPLE_COUNT].to_numpy())


def reject_missing_ids(id_table: pd.DataFrame, file_label: str) -> None:
    """Raise an `InputError` that names `file_label` if a row of `id_table` has no sample ID."""
    is_missing = id_table.iloc[:, -1].isna()
    if is_missing.any():
        raise InputError(
            f"{file_label} has no {id_table.columns[-1]!r} in "
            f"{format_row_count(int(is_missing.sum()))}, first in row {is_missing.idxmax() + 1} "
            "below the header. Fill in the IDs, or remove those rows."
        )


def reject_duplicate_ids(id_table: pd.DataFrame, file_label: str, other_remedy: Text = "") -> None:
    """Raise an `InputError` that names `file_label` if `id_table` has duplicate rows.

    The message offers `other_remedy`, if there is one, as an alternative to removing them.
    """
    if pd.Index(id_table.iloc[:, -1]).is_unique:
        return
    duplicates = id_table[id_table.duplicated()].drop_duplicates()
    if len(duplicates):
        alternative = t", or {other_remedy}" if other_remedy else ""
        raise InputError(
            t"{file_label} has duplicate IDs in {' and '.join(map(repr, id_table.columns))} "
            t"({len(duplicates):,} found), such as {_format_example_ids(duplicates)}. "
            t"Keep one row for each person{alternative}.",
        )


class IndexedFile:
    """A file that is held in memory, with an index of its rows by ID."""

    def __init__(self, label: str, reader: TableReader, use_family_id: bool) -> None:
        """Read all of `reader`, whose IDs must be present and unique. Messages call it `label`.

        The index includes the family ID if `use_family_id` is true and the file has one.
        """
        self.label, self.table = label, reader.read_all()
        self.id_table = self.table[reader.id_names if use_family_id else reader.id_names[-1:]]
        reject_missing_ids(self.id_table, label)
        self.index = build_id_keys(self.id_table)
        if not self.index.is_unique:
            reject_duplicate_ids(self.id_table, label)

    def select_key_columns(self, id_table: pd.DataFrame) -> pd.DataFrame:
        """Return the columns of another file's `id_table` on which it is joined to this file.

        These are the sample ID, preceded by the family ID only if this file is indexed by both.
        """
        return id_table.iloc[:, -len(self.id_table.columns) :]

    def check_overlap(self, id_table: pd.DataFrame, is_matched: np.ndarray) -> None:
        """Raise `InputError` if no row of `id_table` is in this file, according to `is_matched`.

        Warn about rows that match by sample ID, and fail to match only by family ID.
        """
        if len(self.id_table.columns) == 2 and not is_matched.all():
            unmatched = id_table[~is_matched]
            family_mismatches = unmatched[unmatched.iloc[:, -1].isin(self.id_table.iloc[:, -1])]
            if len(family_mismatches):
                message = Message(
                    t"{format_row_count(len(family_mismatches))} matched {self.label} by sample "
                    t"ID but not by family ID, such as {_format_example_ids(family_mismatches)}. "
                    t"To join by sample ID alone, "
                    t"{Setting('ignore_family_id', text='pass family=False')}.",
                )
                if not is_matched.any():
                    raise InputError(message)
                warn(message)
        if not is_matched.any():
            raise InputError(
                t"No ID is in both {self.label} ({_format_example_ids(self.id_table)}) and the "
                t"files before it ({_format_example_ids(id_table)}). IDs match as text, so 001 is "
                t"not 1: check their form, or set {make_unquoted_setting('id')} to another column.",
            )


def merge_columns(
    id_table: pd.DataFrame,
    tables: dict[str, pd.DataFrame],
    strict: bool,
    presence_masks: dict[str, np.ndarray] | None = None,
) -> pd.DataFrame:
    """Return `id_table` followed by the columns of `tables`, which are aligned and keyed by file.

    A column that is in several files is kept once if they agree. If they conflict, `strict` raises
    `InputError`; otherwise there is a warning, and each is kept as ``file:column``. Unless `strict`
    is true, letter case and spaces in names are ignored. `presence_masks` marks the rows that a
    file contains; a file without a mask contains every row.
    """
    columns_by_name: dict[str, list[_FileColumn]] = {}
    for file_label, table in tables.items():
        for name in table:
            group = columns_by_name.setdefault(name if strict else normalize_column_name(name), [])
            group.append(_FileColumn(file_label, name))
    result = dict(id_table.items())
    for group in columns_by_name.values():
        if len({column.file_label for column in group}) > 1:
            result |= _merge_shared_column(id_table, tables, group, strict, presence_masks or {})
            continue
        for column in group:
            name = column.qualified_name if column.name in id_table else column.name
            result[name] = tables[column.file_label][column.name]
    return pd.DataFrame(result, copy=False)


def _merge_shared_column(
    id_table: pd.DataFrame,
    tables: dict[str, pd.DataFrame],
    group: list[_FileColumn],
    strict: bool,
    presence_masks: dict[str, np.ndarray],
) -> dict[str, pd.Series]:
    """Merge a column that several joined files have, and return it as ``{name: values}``.

    `group` lists its file and name in each of `tables`, whose rows align with `id_table`. If the
    values conflict, `strict` raises `InputError`; otherwise there is a warning, and every version
    is returned as ``file:column``. `presence_masks` marks the people that each file contains, and
    only those are compared.
    """
    first, *others = group
    all_rows = np.ones(len(id_table), bool)
    values = tables[first.file_label][first.name]
    is_present = presence_masks.get(first.file_label, all_rows)
    for other in others:
        other_values = tables[other.file_label][other.name]
        is_in_other = presence_masks.get(other.file_label, all_rows)
        is_different = (values != other_values) & (values.notna() | other_values.notna())
        is_conflict = is_present & is_in_other & is_different
        if is_conflict.any():
            message = (
                f"{first.name!r} differs between {first.file_label} and {other.file_label} in "
                f"{format_row_count(int(is_conflict.sum()))}, such as "
                f"{_format_example_ids(id_table[is_conflict][:1])}. "
                f"Choose {first.qualified_name!r} or {other.qualified_name!r}."
            )
            if strict:
                raise InputError(message)
            warn(message)
            return {
                column.qualified_name: tables[column.file_label][column.name] for column in group
            }
        if not is_present.all():
            values = values.where(is_present, other_values)
        is_present = is_present | is_in_other
    return {first.name: values}
