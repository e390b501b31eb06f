"""Compute grouped, weighted and cumulative sums, and cross products, over long arrays."""

import numpy as np

from prsrecal._core.arrays import Array, iterate_row_chunks

_MAX_PAIRWISE_ROWS = 6
"""Up to this many matrix rows, pairwise dot products are faster than BLAS's matrix product."""


def sum_by_code(codes: Array, values: Array | None, code_count: int) -> Array:
    """Sum `values` (..., n) by `codes` (n,), giving shape (..., `code_count`).

    If `values` is None, count the codes. Unlike `np.bincount`, this accepts several rows and
    complex values.
    """
    values = np.ones(()) if values is None else values
    sums = np.zeros((*values.shape[:-1], code_count), dtype=np.result_type(values, float))
    for row in np.ndindex(values.shape[:-1]):
        np.add.at(sums[row], codes, values[row].astype(sums.dtype, copy=False))
    return sums


def compute_weighted_sum(values: Array, weights: Array | None) -> float:
    """Return ``sum(values * weights)``. Either may be boolean, and `weights` may be None."""
    if weights is None:
        return float(values.sum())
    chunks = iterate_row_chunks(len(values))
    return float(
        sum(np.dot(values[rows], weights[rows].astype(float, copy=False)) for rows in chunks)
    )


def compute_weighted_cross_products(matrix: Array, weights: Array) -> Array:
    """Return the weighted cross products ``(matrix * weights) @ matrix.T``, of shape (p, p).

    `matrix` has p variables by n observations, and the n `weights` are non-negative.
    """
    if len(matrix) <= _MAX_PAIRWISE_ROWS:
        return np.vecdot((matrix * weights)[:, None], matrix)
    scaled_matrix = matrix * np.sqrt(weights.clip(0, np.inf))
    return scaled_matrix @ scaled_matrix.T


def compute_cross_products(matrix: Array) -> Array:
    """Return ``matrix @ matrix.T``, of shape (p, p), for a `matrix` of shape (p, n)."""
    if not 0 < len(matrix) <= _MAX_PAIRWISE_ROWS:
        return matrix @ matrix.T
    chunks = (matrix[:, columns] for columns in iterate_row_chunks(matrix.shape[1]))
    return sum((np.vecdot(chunk[:, None], chunk) for chunk in chunks), np.zeros((len(matrix),) * 2))


def compute_prefix_sums(values: Array) -> Array:
    """Return the cumulative sums of `values` along the last axis, preceded by 0."""
    sums = np.zeros((*values.shape[:-1], 1 + values.shape[-1]), dtype=values.dtype)
    np.cumsum(values, axis=-1, out=sums[..., 1:])
    return sums


def compute_suffix_sums(values: Array) -> Array:
    """Return ``sum(values[i + 1:])`` for each index i of the vector `values`; the last is 0."""
    return compute_prefix_sums(values[:0:-1])[::-1]
