"""Provide the array arithmetic that several layers share."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]

PREDICTOR_TIE_TOLERANCE = 2e-15
"""The relative difference below which two linear predictors are tied: about 9 float64 epsilons."""
LARGE_CHUNK_SIZE = 32768
"""The rows per chunk for loops that have few temporary arrays and no dot product."""
_DEFAULT_CHUNK_SIZE = 9216
"""The default rows per chunk. From 10,000 rows, OpenBLAS uses its threads for each dot product."""


def iterate_row_chunks(row_count: int, chunk_size: int = _DEFAULT_CHUNK_SIZE) -> Iterator[slice]:
    """Return an iterator of slices that cover `row_count` rows, `chunk_size` rows at a time.

    Processing a chunk at a time keeps temporary arrays in the CPU cache.
    """
    return (slice(start, start + chunk_size) for start in range(0, row_count, chunk_size))


def evaluate_in_chunks(evaluate_chunk: Callable[[slice], Array], row_count: int) -> Array:
    """Call `evaluate_chunk` on slices of `row_count` rows, and join the results on the last axis.

    This avoids temporary arrays of length `row_count`.
    """
    first_chunk = evaluate_chunk(slice(0, LARGE_CHUNK_SIZE))
    if row_count <= LARGE_CHUNK_SIZE:
        return first_chunk
    values = np.empty((*first_chunk.shape[:-1], row_count), dtype=first_chunk.dtype)
    for rows in iterate_row_chunks(row_count, LARGE_CHUNK_SIZE):
        values[..., rows] = evaluate_chunk(rows) if rows.start else first_chunk
    return values


def count_distinct(codes: Array) -> int:
    """Count the distinct values in `codes`, which are non-negative integers."""
    is_present = np.zeros(codes.max(initial=0) + 1, dtype=bool)
    is_present[codes] = True
    return int(np.count_nonzero(is_present))


def order_by_code(codes: Array) -> Array:
    """Return the indices that stably sort `codes`, which are non-negative integers.

    The codes are cast to the smallest dtype, because NumPy sorts 16-bit integers in linear time.
    """
    return np.argsort(codes.astype(np.min_scalar_type(codes.max(initial=0))), kind="stable")


def divide_or_zero(numerator: Array, denominator: Array) -> Array:
    """Return ``numerator / denominator`` elementwise, with 0 where `denominator` is 0."""
    shape = np.broadcast_shapes(np.shape(numerator), np.shape(denominator))
    return np.divide(numerator, denominator, out=np.zeros(shape), where=denominator != 0)
