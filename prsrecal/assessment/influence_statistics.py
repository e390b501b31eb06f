"""Statistics with per-person influence values, from which any sampling design gives an error."""

from collections.abc import Callable

import numpy as np

from prsrecal._core.arrays import Array, evaluate_in_chunks
from prsrecal._numerics.sums import compute_weighted_sum
from prsrecal.data import Sample
from prsrecal.inference.estimates import Estimate

_COMPLEX_STEP = 1e-30
"""A complex-step derivative subtracts nothing, so the step can be far below rounding error."""


class Statistic:
    """A `value` and its influence function.

    `compute_influence` returns one influence value per person. It runs only when a standard error
    is requested, and the arrays that it captures are then released.
    """

    def __init__(self, value: float, compute_influence: Callable[[], Array]) -> None:
        self.value = value
        self._influence: Callable[[], Array] | Array = compute_influence

    @property
    def influence(self) -> Array:
        """Each person's first-order contribution to `value`, with shape (n,)."""
        if callable(self._influence):
            self._influence = self._influence()
        return self._influence

    def __sub__(self, other: Statistic) -> Statistic:
        return Statistic(self.value - other.value, lambda: self.influence - other.influence)

    def to_estimate(self, sample: Sample) -> Estimate:
        """Return `value` with a Wald interval under the sampling design of `sample`."""
        return Estimate.from_se(self.value, *sample.compute_se_and_df(self.influence))

    def to_proportion(self, sample: Sample, denominator: float | None = None) -> Estimate:
        """Return `value` with a Wilson interval under the sampling design of `sample`.

        `denominator` is the sample size to use if `value` is 0 or 1; by default ``sample.n``.
        """
        if np.isnan(self.value):
            return Estimate(np.nan)
        return Estimate.from_proportion(
            self.value, *sample.compute_se_and_df(self.influence), denominator or sample.n
        )


def compute_weighted_mean(sample: Sample, values: Array, mask: Array | None = None) -> Statistic:
    """Average `values` with the weights of `sample`, over the rows in `mask` or over all rows.

    The influence of row i is ``w[i] * (values[i] - mean) / sum(w)``, plus its effect through any
    estimated censoring weights. The mean is NaN if the rows have no weight.
    """
    weights = sample.weights if mask is None else sample.apply_weights(mask)
    total_weight = sample.total_weight if mask is None or weights is None else weights.sum()
    if not total_weight > 0:
        return Statistic(np.nan, lambda: np.zeros(sample.n))
    mean = float(compute_weighted_sum(values, weights) / total_weight)

    def compute_row_scores(rows: slice) -> Array:
        """Return the weighted deviations of `rows` from the mean, over the total weight."""
        deviations = (values[rows] - mean) * (1 / total_weight)
        return deviations if weights is None else deviations * weights[rows]

    return Statistic(
        mean, lambda: sample.compute_influence(evaluate_in_chunks(compute_row_scores, sample.n))
    )


def apply_delta_method(function: Callable[..., float], *statistics: Statistic) -> Statistic:
    """Return the statistic ``function(*statistics)``, with its influence by the delta method.

    The gradient is ``Im(function(x + ih)) / h``, so `function` must accept complex arguments.
    """
    values = np.array([statistic.value for statistic in statistics])

    def compute_influence() -> Array:
        """Return each person's influence on the result: the gradient times the input influences."""
        steps = 1j * _COMPLEX_STEP * np.eye(len(statistics))
        gradient = np.array([np.imag(function(*(values + step))) / _COMPLEX_STEP for step in steps])
        influences = [statistic.influence for statistic in statistics]
        return evaluate_in_chunks(
            lambda rows: gradient @ [influence[rows] for influence in influences],
            len(influences[0]),
        )

    return Statistic(float(function(*values)), compute_influence)
