"""Join files by sample ID, and count the people who are excluded at each step."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from prsrecal._core.arrays import count_distinct
from prsrecal._core.column_names import ColumnNames, list_distinct_names, match_column_name
from prsrecal._core.exceptions import warn
from prsrecal._core.messages import Message, Setting, format_row_count
from prsrecal.files.id_matching import (
    IndexedFile,
    build_id_keys,
    merge_columns,
    reject_duplicate_ids,
    reject_missing_ids,
)
from prsrecal.files.join_inputs import open_readers
from prsrecal.files.raw_tables import FilePath
from prsrecal.files.table_reader import TableReader

_REPEATED_ID_REMEDY = Message(
    t"give {Setting('imputations', 'COL', 'repeats=True and then Imputed')} if they are imputed "
    t"copies, or {Setting('repeat_ids', text='repeats=True')} if they are repeated measurements",
)


class FlowStep(NamedTuple):
    """One step of a participant flow. It holds counts, and no IDs."""

    label: str
    remaining: int
    removed: int = 0  # People who remained after the previous step, and not after this one.
    unused: int = 0  # People in this step's file who were not in the previous step.


@dataclass(frozen=True)
class Joined:
    """The people who are in every file (`table`), the participant `flow`, and the ID columns."""

    table: pd.DataFrame
    flow: tuple[FlowStep, ...]
    ids: list[str]


def join_tables(
    paths: FilePath | Sequence[FilePath],
    columns: ColumnNames | None = None,
    *,
    family: bool = True,
    repeats: bool = False,
    **options: Any,
) -> Joined:
    """Read one or more files and keep the people who are in all of them, in the first one's order.

    A column that is in several files is kept once if they agree. If they differ, asking for it is
    an error, and each version is available as ``file:column``.

    Parameters
    ----------
    paths : path or list of paths
        The files. A single file needs no ID column.
    columns : list of str, optional
        Read only these and the IDs, from whichever file has them, spelled as given here.
    family : bool
        Also match on family ID where both sides have one.
    repeats : bool
        Allow a person several rows in the first file. Otherwise a repeated ID is an error.
    **options
        As for `read_table`. `id` may list a name for each file that needs one.

    Returns
    -------
    Joined
        With `table`, `ids` and `flow`, which has a `FlowStep` for each file.

    Examples
    --------
    >>> directory = getfixture("tmp_path")
    >>> _ = (directory / "scores.txt").write_text("IID PRS\\n001 0.3\\n1 0.7\\n")
    >>> _ = (directory / "cad.csv").write_text("id,cad\\n1,0\\n2,1\\n3,1\\n")
    >>> joined = join_tables([directory / "scores.txt", directory / "cad.csv"])
    >>> joined.table
      IID  PRS  cad
    0   1  0.7    0
    >>> joined.flow[1]
    FlowStep(label='Also in cad.csv', remaining=1, removed=1, unused=2)
    """
    readers = open_readers(paths, columns, **options)
    (first_label, first_reader), *other_readers = readers.items()
    table = first_reader.read_all()
    flow = [FlowStep(f"In {first_label}", len(table))]
    id_table = table[first_reader.id_names]
    if not other_readers:
        if first_reader.id_names and not repeats:
            present_ids = id_table.dropna(subset=first_reader.id_names[-1:])
            reject_duplicate_ids(present_ids, first_label, _REPEATED_ID_REMEDY)
        return Joined(table, tuple(flow), list(id_table.columns))

    tables = {first_label: table}  # Every table is aligned with `id_table`.
    for label, reader in other_readers:
        other = IndexedFile(label, reader, family and len(id_table.columns) == 2)
        reject_missing_ids(id_table, first_label)
        key_columns = other.select_key_columns(id_table)
        keys = build_id_keys(key_columns)
        if not repeats and not keys.is_unique:
            reject_duplicate_ids(key_columns, first_label, _REPEATED_ID_REMEDY)
        row_indices = other.index.get_indexer(keys)
        is_matched = row_indices >= 0
        other.check_overlap(id_table, is_matched)
        row_indices = row_indices[is_matched]
        removed_count = len(id_table) - len(row_indices)
        unused_count = int(len(other.table) - count_distinct(row_indices))
        flow.append(FlowStep(f"Also in {label}", len(row_indices), removed_count, unused_count))
        if removed_count:
            tables = {
                file_label: frame[is_matched].reset_index(drop=True)
                for file_label, frame in tables.items()
            }
            id_table = id_table[is_matched].reset_index(drop=True)
        tables[label] = other.table.take(row_indices).reset_index(drop=True)
        if len(id_table.columns) < len(reader.id_names):  # Adopt this file's family ID.
            id_table = pd.concat([tables[label][reader.id_names[0]], id_table], axis=1)
    id_names = list(id_table.columns)
    table = merge_columns(id_table, _drop_id_columns(tables, readers), strict=columns is not None)
    if columns is not None:
        table = _order_columns(table, id_names, columns, tables)
    return Joined(table, tuple(flow), id_names)


def join_chunks(
    paths: FilePath | Sequence[FilePath],
    columns: ColumnNames,
    *,
    family: bool = True,
    repeats: bool = False,
    **options: Any,
) -> Iterator[pd.DataFrame]:
    """Stream the first file, adding columns from the others.

    Every row of the first file is kept, in order; someone who is absent from another file has
    missing values there, and one warning gives the count. The first file is read as by
    `read_chunks`. The others' IDs and chosen columns are held in memory.

    Parameters
    ----------
    paths, columns, family, repeats, **options
        As for `join_tables`.

    Yields
    ------
    DataFrame
        The first file's ID columns, then `columns`.

    Examples
    --------
    >>> directory = getfixture("tmp_path")
    >>> _ = (directory / "scores.txt").write_text("IID PRS\\na 0.3\\nb 0.7\\n")
    >>> _ = (directory / "ages.csv").write_text("id,age\\nb,61\\n")
    >>> next(join_chunks([directory / "scores.txt", directory / "ages.csv"], ["prs", "age"]))
      IID  prs   age
    0   a  0.3   NaN
    1   b  0.7  61.0
    """
    readers = open_readers(paths, columns, **options)
    (first_label, first_reader), *other_readers = readers.items()
    if not other_readers:
        yield from first_reader.iterate_chunks()
        return
    use_family_id = family and len(first_reader.id_names) == 2
    other_files = [IndexedFile(label, reader, use_family_id) for label, reader in other_readers]
    # For each other file, the rows that some chunk has matched.
    used_masks = {other.label: np.zeros(len(other.table), bool) for other in other_files}
    row_count = 0
    for chunk in first_reader.iterate_chunks():
        id_table = chunk[first_reader.id_names]
        reject_missing_ids(id_table, first_label)
        row_count += len(chunk)
        tables, presence_masks = {first_label: chunk}, {}
        for other in other_files:
            key_columns = other.select_key_columns(id_table)
            row_indices = other.index.get_indexer(build_id_keys(key_columns))
            is_matched = presence_masks[other.label] = row_indices >= 0
            is_used = used_masks[other.label]
            is_repeat = is_matched & (is_used[row_indices] | pd.Index(row_indices).duplicated())
            if is_repeat.any() and not repeats:
                # The first occurrence may be in an earlier chunk, so list each repeat twice.
                reject_duplicate_ids(pd.concat([key_columns[is_repeat]] * 2), first_label)
            is_used[row_indices[is_matched]] = True
            aligned = other.table.reindex(row_indices).set_axis(chunk.index)
            # An unmatched row is NaN, so integers are floats in every chunk.
            integer_columns = other.table.select_dtypes("integer").columns
            tables[other.label] = aligned.astype(dict.fromkeys(integer_columns, float))
        value_tables = _drop_id_columns(tables, readers)
        table = merge_columns(id_table, value_tables, strict=True, presence_masks=presence_masks)
        yield _order_columns(table, first_reader.id_names, columns, tables)
    for other in other_files:
        matched_count = int(used_masks[other.label].sum())
        if not matched_count:
            other.check_overlap(id_table, np.zeros(len(id_table), bool))
        if matched_count < row_count:
            unmatched_count = row_count - matched_count
            warn(
                f"{format_row_count(unmatched_count)} of {first_label} had no match in "
                f"{other.label}."
            )


def other_columns(
    paths: FilePath | Sequence[FilePath], used: ColumnNames, **options: Any
) -> list[str]:
    """List the columns that are neither IDs nor in `used`, without reading their values.

    Parameters
    ----------
    paths : path or list of paths
        The files.
    used : str or list of str
        The columns to leave out.
    **options
        As for `read_table`.

    Returns
    -------
    list of str
        A name that several files share is given as ``file:column``.

    Examples
    --------
    >>> path = getfixture("tmp_path") / "cohort.csv"
    >>> _ = path.write_text("IID,age,prs\\na,61,0.3\\n")
    >>> other_columns(path, ["age"])
    ['prs']
    """
    labelled_names = []
    for label, reader in open_readers(paths, None, **options).items():
        excluded = {
            match_column_name(name.removeprefix(f"{label}:"), reader.names)
            for name in list_distinct_names(used)
        }
        excluded.update(reader.id_names, reader.unreadable_columns)
        labelled_names += [(label, name) for name in reader.names if name not in excluded]
    counts = Counter(name for _, name in labelled_names)
    return [name if counts[name] == 1 else f"{label}:{name}" for label, name in labelled_names]


def _drop_id_columns(
    tables: dict[str, pd.DataFrame], readers: dict[str, TableReader]
) -> dict[str, pd.DataFrame]:
    """Return each of `tables` without the ID columns of its file's entry in `readers`."""
    return {label: table.drop(columns=readers[label].id_names) for label, table in tables.items()}


def _order_columns(
    merged: pd.DataFrame, id_names: list[str], columns: ColumnNames, tables: dict[str, pd.DataFrame]
) -> pd.DataFrame:
    """Return the columns `id_names` and then `columns` of `merged`, in that order.

    A later file's own ID column is not in `merged`, and is taken from `tables` if it is requested.
    """
    frames = [merged, *tables.values()]
    ordered = {}
    for name in list_distinct_names([*id_names, *list_distinct_names(columns)]):
        ordered[name] = next(frame[name] for frame in frames if name in frame)
    return pd.DataFrame(ordered, copy=False)
