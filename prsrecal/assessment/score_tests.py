"""Score tests of predicted risks, which fit no model and so remain valid with few events."""

from collections.abc import Sequence

import numpy as np
from scipy.special import xlogy

from prsrecal._core.arrays import Array, evaluate_in_chunks, iterate_row_chunks
from prsrecal._numerics.small_sample import widen_covariance_for_wald_test
from prsrecal.data import Sample
from prsrecal.inference.estimates import ChiSquareTest

_COLLINEARITY_TOLERANCE = 1e-12
"""A column is dropped if it keeps less than this fraction of its weighted sum of squares."""
_MIN_EIGENVALUE = 1e-12
"""The floor that keeps the inverse square root of a singular covariance finite."""


def run_calibration_tests(
    sample: Sample, risk: Array, basis: Sequence[Array]
) -> dict[str, ChiSquareTest]:
    """Run score tests that the predicted `risk` is calibrated for the outcomes in `sample`.

    The keys are ``level`` (calibration-in-the-large), ``slope`` and ``shape`` (nonlinearity).
    `basis` is the linear predictor followed by its nonlinear terms. Each test is orthogonal to
    those before it. A test that has no columns has a NaN statistic.
    """
    variance = evaluate_in_chunks(
        lambda rows: sample.apply_weights(risk[rows] * (1 - risk[rows]), rows), sample.n
    )
    x, indices = orthonormalise_columns([np.broadcast_to(1.0, sample.n), *basis], variance)
    masks = {"level": indices == 0, "slope": indices == 1, "shape": indices > 1}
    tests = dict.fromkeys(masks, ChiSquareTest(np.nan, 0, np.nan))
    if not len(x):
        return tests
    score, covariance = compute_scores(sample, x, sample.event - risk)
    score[0] = _convert_to_signed_root_deviance(sample, score[0], x[0, 0])
    for name, mask in masks.items():
        if mask.any():
            block = covariance[np.ix_(mask, mask)]
            tests[name] = ChiSquareTest.from_wald(score[mask], block, sample.cluster_count)
    return tests


def compute_scores(sample: Sample, x: Array, residuals: Array) -> tuple[Array, Array]:
    """Return a score test's vector ``x @ (w * residuals)`` and its covariance; w is the weights.

    `x` has shape (score_count, n) and comes from `orthonormalise_columns`, so the model-based
    covariance is the identity. A robust design multiplies that by the design effect,
    ``E^(-1/2) S E^(-1/2)``, where S is the sandwich covariance and E the empirical covariance of
    independent rows. S alone would be too small where events are few.
    """
    chunks = list(iterate_row_chunks(sample.n))
    score = np.sum(
        [x[:, rows] @ sample.apply_weights(residuals[rows], rows) for rows in chunks], axis=0
    )
    if not sample.needs_robust_variance:
        return score, np.eye(len(x))
    row_scores, empirical = np.empty_like(x), np.zeros((len(x), len(x)))
    for rows in chunks:
        centred = x[:, rows] * residuals[rows] - score[:, None] / sample.total_weight
        row_scores[:, rows] = sample.apply_weights(centred, rows)
        empirical += row_scores[:, rows] @ centred.T
    sandwich, df = sample.compute_covariance_and_df(sample.compute_influence(row_scores))
    eigenvalues, eigenvectors = np.linalg.eigh(empirical)
    inverse_root = eigenvectors / np.sqrt(np.maximum(eigenvalues, _MIN_EIGENVALUE)) @ eigenvectors.T
    covariance = inverse_root @ sandwich @ inverse_root
    if sample.cluster_count:
        covariance = widen_covariance_for_wald_test(covariance, df, sample.cluster_count)
    return score, covariance


def orthonormalise_columns(columns: Sequence[Array], weights: Array) -> tuple[Array, Array]:
    """Apply Gram-Schmidt to `columns`, with the inner product ``sum(weights * a * b)``.

    Returns the orthonormal vectors, with shape (rank, n), and the index in `columns` of each.
    A column that is collinear with those before it is dropped.
    """
    x, indices = np.empty((len(columns), len(weights))), list[int]()
    chunks = list(iterate_row_chunks(len(weights)))
    for index, column in enumerate(columns):
        basis, residual = x[: len(indices)], x[len(indices)]
        slopes = np.zeros(len(basis))
        for rows in chunks:
            weighted_column: Array = column[rows] * weights[rows]
            slopes += basis[:, rows] @ weighted_column
        squared_norm = 0.0
        for rows in chunks:
            projection: Array = np.dot(slopes, basis[:, rows])
            chunk: Array = residual[rows]
            np.subtract(column[rows], projection, out=chunk)
            squared_norm += (chunk * weights[rows]) @ chunk
        if squared_norm > _COLLINEARITY_TOLERANCE * (squared_norm + slopes @ slopes):
            residual *= squared_norm**-0.5
            indices.append(index)
    return x[: len(indices)], np.array(indices)


def _convert_to_signed_root_deviance(sample: Sample, score: float, scale: float) -> float:
    """Replace O - E in ``score = scale * (O - E)`` by its signed root binomial deviance.

    The root is multiplied by the binomial SD of O. It stays close to normal when few events are
    expected, which O - E does not. O and E are the observed and expected numbers of events in
    `sample`, and `score` is the score statistic of calibration-in-the-large. It is returned
    unchanged unless E lies between 0 and the total weight.
    """
    total, observed = sample.total_weight, sample.weighted_event_count
    expected = observed - score / scale
    if not 0 < expected < total:
        return score
    nonevents = max(total - observed, 0)
    deviance = 2 * (
        xlogy(observed, observed / expected) + xlogy(nonevents, nonevents / (total - expected))
    )
    return float(
        np.sign(score) * scale * np.sqrt(max(deviance, 0) * expected * (1 - expected / total))
    )
