"""Measures of how well an index ranks people: the AUC, and concordance under censoring."""

from functools import reduce

import numpy as np

from prsrecal._core.arrays import (
    LARGE_CHUNK_SIZE,
    PREDICTOR_TIE_TOLERANCE,
    Array,
    evaluate_in_chunks,
    iterate_row_chunks,
)
from prsrecal._numerics.event_times import count_times_up_to, find_distinct_times
from prsrecal._numerics.sorted_search import count_at_or_below
from prsrecal.assessment.concordant_pairs import WeightedPairs, build_pairs
from prsrecal.assessment.influence_statistics import Statistic
from prsrecal.data import Sample

_RELATIVE_WEIGHT_TOLERANCE = 1e-12
"""Comparable pairs with less than this fraction of the weight of all pairs are rounding error."""


def rank_against_cases(index: Array, sample: Sample) -> Array:
    """Rank each person's linear predictor, `index`, among the cases of `sample`, for the AUC and C.

    The k-th distinct case value has rank 2k - 1, and values between it and the next have rank 2k.
    Values that differ by rounding only are tied.
    """
    tolerance = PREDICTOR_TIE_TOLERANCE * max(-index.min(), index.max())
    case_values = np.sort(index[sample.event_rows])
    lower_bounds = case_values[np.diff(case_values, prepend=-np.inf) > tolerance] - tolerance
    upper_bounds = case_values[np.diff(case_values, append=np.inf) > tolerance] + tolerance
    upper_bounds = np.append(-np.inf, upper_bounds)
    ranks = count_at_or_below(lower_bounds, index)
    for rows in iterate_row_chunks(len(index), LARGE_CHUNK_SIZE):
        is_tied = index[rows] <= upper_bounds.take(ranks[rows])
        ranks[rows] = 2 * ranks[rows] - is_tied
    return ranks


def sum_weights_by_rank(sample: Sample, ranks: Array) -> Array:
    """Sum the weights of the controls (row 0) and the cases (row 1) of `sample` at each rank."""
    sums = np.zeros((ranks.max() + 1, 2))
    for rows in iterate_row_chunks(sample.n, LARGE_CHUNK_SIZE):
        weights = 1.0 if sample.weights is None else sample.weights[rows]
        cells: Array = 2 * ranks[rows] + sample.event[rows]
        np.add.at(sums.ravel(), cells, weights)
    return sums.T


def compute_auc(sample: Sample, ranks: Array) -> Statistic:
    """Compute the probability that a case in `sample` outranks a control, with ties as one half.

    The influence values are the centred placement values of DeLong et al. (Biometrics 1988).
    """
    control_weights, case_weights = sum_weights_by_rank(sample, ranks)
    totals = np.array(
        [sample.total_weight - sample.weighted_event_count, sample.weighted_event_count]
    )
    case_placements = (np.cumsum(control_weights) - control_weights / 2) / totals[0]
    auc = float(case_weights @ case_placements / totals[1])

    def compute_influence() -> Array:
        """Return each person's weighted, centred placement value over their class's weight."""
        control_placements = 1 - (np.cumsum(case_weights) - case_weights / 2) / totals[1]
        scale = 1 / totals
        # DeLong's variance divides by n - 1. A case-control design applies that factor itself.
        if sample.case_control is None:
            case_count = np.count_nonzero(sample.event)
            counts = np.array(
                [sample.n] * 2 if sample.censoring else [sample.n - case_count, case_count]
            )
            scale *= np.sqrt(counts / np.maximum(counts - 1, 1))
        scores = (np.column_stack([control_placements, case_placements]) - auc) * scale

        def get_row_scores(rows: slice) -> Array:
            """Return the weighted, centred and scaled DeLong placement values of `rows`."""
            return sample.apply_weights(scores.take(2 * ranks[rows] + sample.event[rows]), rows)

        return sample.compute_influence(evaluate_in_chunks(get_row_scores, sample.n))

    return Statistic(auc, compute_influence)


def compute_concordance(
    sample: Sample, binary_sample: Sample, ranks: Array
) -> dict[str, Statistic]:
    """Compute ``harrell_c`` and ``uno_c`` of `ranks`, on the time since entry in `sample`.

    A case is compared with everyone followed for longer and, as in Wolbers et al. (2009), with
    everyone who had a competing event before. Uno's C weights each pair by the inverse probability
    that neither member is censored, which the censoring model of `binary_sample` gives.
    """
    weights = np.broadcast_to(1.0, sample.n) if sample.weights is None else sample.weights
    cases, censoring = sample.event_rows, binary_sample.censoring
    event_times = find_distinct_times(sample.rounded_follow_up[cases])
    time_keys = count_times_up_to(event_times, sample.rounded_follow_up)
    time_keys[cases] -= 1
    survivor_pairs, competing_pairs = build_pairs(time_keys, ranks, cases), None
    harrell = [WeightedPairs(survivor_pairs, weights[cases], weights)]
    if sample.competing is not None and sample.competing.any():
        reversed_keys = sample.any_event * (2 * (time_keys.max() - time_keys) + sample.competing)
        competing_pairs = build_pairs(reversed_keys, ranks, cases)
        harrell.append(WeightedPairs(competing_pairs, weights[cases], weights * sample.competing))
    if censoring is None:
        return dict.fromkeys(("harrell_c", "uno_c"), _compute_concordant_fraction(harrell))

    assert binary_sample.weights is not None
    case_weights = binary_sample.weights[cases]
    if censoring.bands is None:
        uno = [WeightedPairs(survivor_pairs, case_weights**2 / weights[cases], weights)]
    else:
        band_factors, time_factors = _factorize_weights(
            1 / censoring.compute_uncensored_probabilities(event_times)
        )
        pair_case_weights = case_weights * time_factors.take(time_keys[cases])
        comparator_weights = sample.apply_weights(band_factors.take(censoring.bands))
        uno = [WeightedPairs(survivor_pairs, pair_case_weights, comparator_weights)]
    if competing_pairs is not None:
        competing_weights = binary_sample.weights * sample.competing
        uno.append(WeightedPairs(competing_pairs, case_weights, competing_weights))
    return {
        "harrell_c": _compute_concordant_fraction(harrell),
        "uno_c": _compute_concordant_fraction(uno),
    }


def _compute_concordant_fraction(pair_sets: list[WeightedPairs]) -> Statistic:
    """Divide the concordant weight of all `pair_sets` by their total weight; NaN if that is 0."""
    total = sum(pairs.total_weight for pairs in pair_sets)
    if not total > _RELATIVE_WEIGHT_TOLERANCE * sum(pairs.weight_scale for pairs in pair_sets):
        return Statistic(np.nan, lambda: np.full(len(pair_sets[0].comparator_weights), np.nan))
    fraction = float(np.clip(sum(pairs.concordant_weight for pairs in pair_sets) / total, 0, 1))
    return Statistic(
        fraction,
        lambda: reduce(
            np.add, (pairs.compute_pair_influence(fraction, total) for pairs in pair_sets)
        ),
    )


def _factorize_weights(weights: Array) -> tuple[Array, Array]:
    """Return complex vectors a and b such that ``real(outer(a, b))`` approximates `weights`.

    `weights` are the inverse probabilities of remaining uncensored, by censoring stratum (rows) and
    event time (columns). The approximation is the best of rank 2. In this form, Uno's C takes one
    pass over the pairs, and not one per stratum.
    """
    band_factors = np.linalg.eigh(weights @ weights.T)[1][:, -2:] @ np.array([1j, 1])
    return band_factors, band_factors.real @ weights - 1j * (band_factors.imag @ weights)
