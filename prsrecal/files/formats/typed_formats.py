"""Open Parquet and Feather files, and wrap any other typed Arrow data as a `RawTable`."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prsrecal._core.exceptions import InputError
from prsrecal.files import size_limits
from prsrecal.files.header_detection import parse_header
from prsrecal.files.raw_tables import CELLS_PER_BLOCK, CellBlock, RawTable

MILLISECONDS_PER_DAY = 86_400_000
# The bounds on a batch's row count, whatever the number of columns.
_MIN_BATCH_ROWS = 4096
_MAX_BATCH_ROWS = 2**16
_PARQUET_BUFFER_BYTES = 2**16  # Buffered reads avoid loading a whole row group.


class LoadedTable(NamedTuple):
    """The contents of a Stata, SPSS, SAS or R file, by the column names that it stores."""

    schema: pa.Schema
    read_columns: Callable[[list[str]], pa.Table]
    value_labels: Mapping[str, dict[Any, str]]
    unreadable_columns: Mapping[str, str]  # The reason for each, as in `RawTable`.


def _describe_unreadable_type(data_type: pa.DataType) -> str | None:
    """Return the reason that a column of `data_type` cannot be read, or None if it can."""
    if pa.types.is_nested(data_type):
        return "holds lists or records"
    return "holds durations" if pa.types.is_duration(data_type) else None


def _cast_to_number_or_string(cells: pa.Array) -> pa.Array:
    """Cast `cells` to integers, float64 or strings. A timestamp gives its local wall time."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if pa.types.is_timestamp(cells.type):
        text = pc.local_timestamp(cells).cast(pa.string())
        return pc.replace_substring_regex(text, r" 00:00:00(\.0*)?$", "")
    if pa.types.is_integer(cells.type):  # A uint64 can overflow int64.
        return cells if cells.type != pa.uint64() else cells.cast(pa.string())
    return cells.cast(pa.float64() if pa.types.is_floating(cells.type) else pa.string())


def build_raw_table(
    schema: pa.Schema,
    read_batches: Callable[[list[str], int], Iterable[pa.RecordBatch]],
    file_bytes: int,
    value_labels: Mapping[str, Mapping[float, str]] | None = None,
    unreadable_columns: Mapping[str, str] | None = None,
) -> RawTable:
    """Wrap Arrow data with `schema`, from a file of `file_bytes`, as a `RawTable`.

    ``read_batches(columns, batch_size)`` must yield the named columns from the first row.
    `value_labels` and `unreadable_columns` are as in `RawTable`, but keyed as in `schema`.
    """
    header = [name for name in schema.names if not name.startswith("__index_level_")]
    field_names = parse_header(header, [], "the header")
    stored_names = {name: stored for name, stored in zip(field_names, header, strict=False) if name}

    def iterate_blocks(requested_columns: list[str]) -> Iterator[CellBlock]:
        """Yield `requested_columns` as numbers or strings, and enforce the size limits."""
        first_row, content_bytes = 1, 0
        batch_size = CELLS_PER_BLOCK // len(requested_columns)
        batch_size = min(max(batch_size, _MIN_BATCH_ROWS), _MAX_BATCH_ROWS)
        for batch in read_batches([stored_names[name] for name in requested_columns], batch_size):
            columns = {
                name: _cast_to_number_or_string(batch[stored_names[name]])
                for name in requested_columns
            }
            cells = pa.table(columns)
            content_bytes += cells.nbytes
            size_limits.check_bytes(content_bytes, file_bytes)
            yield CellBlock(cells, np.arange(first_row, first_row + len(batch)))
            first_row += len(batch)

    # The substring also matches large_string, string_view and dictionaries of strings.
    string_columns = frozenset(
        name for name, stored in stored_names.items() if "string" in str(schema.field(stored).type)
    )
    reasons = {field.name: _describe_unreadable_type(field.type) for field in schema}
    reasons |= unreadable_columns or {}
    labels = value_labels or {}
    return RawTable(
        list(stored_names),
        iterate_blocks,
        position_noun="row",
        string_columns=string_columns,
        value_labels={name: labels[key] for name, key in stored_names.items() if key in labels},
        unreadable_columns={
            name: reason for name, key in stored_names.items() if (reason := reasons[key])
        },
    )


def open_parquet_file(path: Path) -> RawTable:
    """Open the Parquet file at `path`, and check its metadata against the size limits."""
    import pyarrow.parquet as pq

    file_bytes = path.stat().st_size
    with pq.ParquetFile(path) as file:
        metadata, schema = file.metadata, file.schema_arrow
    size_limits.check_shape(metadata.num_rows, metadata.num_columns)
    row_groups = map(metadata.row_group, range(metadata.num_row_groups))
    declared_bytes = sum(row_group.total_byte_size for row_group in row_groups)
    cell_count = metadata.num_rows * metadata.num_columns
    size_limits.check_bytes(max(declared_bytes, cell_count), file_bytes)

    def read_batches(columns: list[str], batch_size: int) -> Iterator[pa.RecordBatch]:
        """Yield `columns` from the file, `batch_size` rows at a time."""
        with pq.ParquetFile(path, buffer_size=_PARQUET_BUFFER_BYTES, pre_buffer=False) as file:
            yield from file.iter_batches(batch_size, columns=columns)

    return build_raw_table(schema, read_batches, file_bytes)


def open_parquet_directory(path: Path) -> RawTable:
    """Open the Parquet files under `path` as one table, as Spark writes them.

    Subdirectories such as ``site=A`` become a column.
    """
    import pyarrow.dataset

    if not any(path.rglob("*.parquet")):
        raise InputError("it is not an ordinary file, or a directory of Parquet files. Name one.")
    return _open_dataset(pyarrow.dataset.dataset(path, format="parquet", partitioning="hive"))


def _open_dataset(dataset: Any) -> RawTable:
    """Wrap the Arrow `dataset` as a `RawTable`, after checking its shape against the limits."""
    row_count, column_count = dataset.count_rows(), len(dataset.schema)
    file_bytes = sum(Path(file).stat().st_size for file in dataset.files)
    size_limits.check_shape(row_count, column_count)
    size_limits.check_bytes(row_count * column_count, file_bytes)

    def read_batches(columns: list[str], batch_size: int) -> Iterator[pa.RecordBatch]:
        """Yield `columns` from the dataset, `batch_size` rows at a time."""
        return dataset.to_batches(
            columns, batch_size=batch_size, fragment_readahead=1, batch_readahead=1
        )

    return build_raw_table(dataset.schema, read_batches, file_bytes)


def open_feather_file(path: Path) -> RawTable:
    """Open the Feather (Arrow IPC) file at `path`, and check its shape against the size limits."""
    import pyarrow.dataset

    return _open_dataset(pyarrow.dataset.dataset(path, format="feather"))


def convert_epoch_offsets(
    offsets: pa.Array, unit_milliseconds: int, epoch_milliseconds: int = 0
) -> pa.Array:
    """Convert numeric dates, `offsets`, to timestamps, with null where missing or infinite.

    An offset is the time since an origin, in units of `unit_milliseconds`. The origin is
    `epoch_milliseconds` after 1 January 1970.
    """
    counts = offsets.cast(pa.float64()).to_numpy(zero_copy_only=False)
    milliseconds = np.floor(counts * unit_milliseconds + epoch_milliseconds)
    return (
        pa.array(milliseconds, mask=~np.isfinite(milliseconds)).cast("int64").cast("timestamp[ms]")
    )
