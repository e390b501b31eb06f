"""Convert the data frame in an R file to Arrow, one column at a time.

rdata parses the file. Its own conversion of a data frame drops each column's attributes, and fails
as a whole if one column is not a vector, so the columns are converted here.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prsrecal._core.exceptions import InputError
from prsrecal.files.formats.typed_formats import (
    MILLISECONDS_PER_DAY,
    LoadedTable,
    convert_epoch_offsets,
)

_NUMERIC_TYPES = ("LGL", "INT", "REAL")
_INTEGER64_MISSING = np.iinfo(np.int64).min  # bit64's NA.
_MILLISECONDS_PER_SECOND = 1000


class _RObject:
    """A parsed R object, with access to its values and its attributes."""

    def __init__(self, node: Any, converter: Any) -> None:
        """Wrap rdata's `node`, whose strings `converter` decodes."""
        self._node, self._converter = node, converter
        self.type_name: str = node.info.type.name
        self.attributes = dict(self._iterate_pairlist(node.attributes))

    def _iterate_pairlist(self, node: Any) -> Iterator[tuple[str, _RObject]]:
        """Yield the name and the value of each element of the pairlist `node`."""
        while node is not None and node.info.type.name == "LIST":
            name = self._converter.convert(node.tag) if node.tag else ""
            yield name, _RObject(node.value[0], self._converter)
            node = node.value[1]

    def list_elements(self) -> list[_RObject]:
        """Return the elements of a list or a pairlist. Any other object has none."""
        if self.type_name == "VEC":
            return [_RObject(node, self._converter) for node in self._node.value]
        return [element for _, element in self._iterate_pairlist(self._node)]

    def convert_vector(self) -> pa.Array:
        """Return the values of a character, logical or numeric vector, with null for NA and NaN."""
        if self.type_name == "STR":
            return pa.array(map(self._converter.convert, self._node.value), pa.string())
        if self.type_name not in _NUMERIC_TYPES:
            raise InputError("holds lists, records or complex numbers")
        values, mask = np.ma.getdata(self._node.value), np.ma.getmaskarray(self._node.value)
        if "integer64" in self.get_attribute("class"):  # The bytes of each double are an int64.
            values = values.view(np.int64)
            return pa.array(values, mask=values == _INTEGER64_MISSING)
        return pa.array(values, mask=mask | np.isnan(values))

    def get_attribute(self, name: str) -> list[Any]:
        """Return the values of the attribute `name`, or an empty list if there is none."""
        return self.attributes[name].convert_vector().to_pylist() if name in self.attributes else []


def load_r_file(rdata: Any, path: Path) -> LoadedTable:
    """Load the only data frame in the R file at `path`, using the module `rdata`."""
    parsed = rdata.parser.parse_file(path)
    encoding = parsed.extra.encoding or "utf-8"
    root = _RObject(parsed.object, rdata.conversion.SimpleConverter(default_encoding=encoding))
    candidates = [root] if _is_data_frame(root) else root.list_elements()
    frames = list(filter(_is_data_frame, candidates))
    if len(frames) != 1:
        raise InputError(f"it holds {len(frames)} data frames. Save one, with saveRDS.")
    names, row_count = frames[0].get_attribute("names"), _count_rows(frames[0])
    arrays, value_labels, unreadable_columns = [], {}, {}
    for name, column in zip(names, frames[0].list_elements(), strict=True):
        try:
            arrays.append(_convert_column(column, row_count))
        except (InputError, ValueError, pa.ArrowException) as error:
            is_known = isinstance(error, InputError)
            unreadable_columns[name] = str(error) if is_known else f"is damaged ({error})"
            arrays.append(pa.nulls(row_count))
            continue
        if labels := column.attributes.get("labels"):
            codes = labels.convert_vector().to_pylist()
            value_labels[name] = dict(zip(codes, labels.get_attribute("names"), strict=False))
    table = pa.table(arrays, names=names)
    return LoadedTable(table.schema, table.select, value_labels, unreadable_columns)


def _is_data_frame(r_object: _RObject) -> bool:
    """Return whether `r_object` is a data frame, which includes a tibble and a data.table."""
    return "data.frame" in r_object.get_attribute("class")


def _count_rows(frame: _RObject) -> int:
    """Return the number of rows of `frame`. R stores default row names as NA and that number."""
    match frame.get_attribute("row.names"):
        case [None, int(signed_count)]:
            return abs(signed_count)
        case row_names:
            return len(row_names)


def _convert_column(column: _RObject, row_count: int) -> pa.Array:
    """Convert the R vector `column`, which must have `row_count` values, to an Arrow array.

    A factor becomes strings, a Date becomes dates, and a POSIXct becomes local timestamps.
    """
    cells, classes = column.convert_vector(), column.get_attribute("class")
    if len(cells) != row_count:
        raise InputError("is a matrix of several columns")
    cells = _mask_declared_missing(cells, column)
    if "factor" in classes:
        # R numbers the levels from 1.
        return pa.array([None, *column.get_attribute("levels")], pa.string()).take(cells)
    if "Date" in classes:
        return convert_epoch_offsets(cells, MILLISECONDS_PER_DAY).cast(pa.date32(), safe=False)
    if "POSIXct" in classes:
        zone = next(iter(column.get_attribute("tzone")), None) or "UTC"
        timestamps = convert_epoch_offsets(cells, _MILLISECONDS_PER_SECOND)
        return pc.local_timestamp(timestamps.cast(pa.timestamp("ms", zone)))
    return cells


def _mask_declared_missing(cells: pa.Array, column: _RObject) -> pa.Array:
    """Replace with null the `cells` that are user-defined missing values of the R vector `column`.

    The R package haven stores these in the attributes ``na_values`` and ``na_range``.
    """
    if codes := column.get_attribute("na_values"):
        cells = pc.if_else(pc.is_in(cells, pa.array(codes)), None, cells)
    if bounds := column.get_attribute("na_range"):
        is_above_lower = pc.greater_equal(cells, bounds[0])
        is_in_range = pc.and_(is_above_lower, pc.less_equal(cells, bounds[1]))
        cells = pc.if_else(is_in_range, None, cells)
    return cells
