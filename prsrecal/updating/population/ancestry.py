"""Genetic ancestry: a score standardised for it, and the distance from a reference."""

from collections.abc import Iterable, Sequence

import numpy as np

from prsrecal._core.arguments import validate_bool
from prsrecal._core.arrays import Array
from prsrecal._core.columns import TableLike
from prsrecal._core.event_coding import find_control_indices
from prsrecal._core.exceptions import FitError, InputError, require, warn
from prsrecal._core.messages import Setting
from prsrecal.data import Binary, Outcome
from prsrecal.fitting.families.likelihood import Evaluation
from prsrecal.fitting.newton import Unbounded, maximise_likelihood
from prsrecal.models.imputed_copies import read_reference_sample
from prsrecal.models.input_scales import InputScale
from prsrecal.models.term_algebra import as_term, combine_terms
from prsrecal.models.term_classes import Adjusted, Column, Distance, Linear, Term

_MIN_ROWS_PER_COMPONENT = 5
"""The reference rows required for each principal component, beyond the two that an SD needs."""
_CONSTANT_TOLERANCE = 1e-13
"""A column is constant if its SD is below this fraction of its mean."""
_MIN_EIGENVALUE = 1e-11
"""The components are collinear if their correlation matrix has a smaller eigenvalue."""
_MIN_RESIDUAL_VARIANCE = 1e-20
"""The components determine the standardised score if they leave less variance than this."""
_MAX_LOG_VARIANCE = 200
"""The bound on the absolute log variance, which prevents overflow in a trial step."""


def adjust_ancestry(
    score: str | Term,
    pcs: Sequence[str] = (),
    reference: TableLike | None = None,
    variance: bool = True,
    *,
    outcome: Outcome | str | None = None,
) -> Term:
    """Build a term for the score in SD units among people of the same genetic ancestry.

    ``z = (score - mean) / exp(log_variance / 2)``, where the mean, and the log variance if
    `variance`, are linear in the principal components. These are pgsc_calc's ``Z_norm2`` and,
    without `variance`, ``Z_norm1``. The constants are frozen in the term and saved with any
    model that uses it, so one new patient can be scored alone.

    Parameters
    ----------
    score : str or term
    pcs : sequence of str
        Principal components, on the same axes in `reference` and in everyone scored later. With
        none, this is plain standardisation (the SD has ddof 0).
    reference : table
        A reference panel of unrelated people, or the cohort itself. In a case-control study, the
        controls.
    variance : bool
        Fit the mean and the log variance together, by Gaussian likelihood. Otherwise the mean is
        fitted by least squares, with one residual SD.
    outcome : Binary, TimeToEvent or str, optional
        The outcome, if `reference` is the cohort itself. If it has a `prevalence`, which marks a
        case-control sample, only the controls are used.

    Returns
    -------
    term
        Use it as a key of `from_coefficients` and the like, or call ``evaluate(data)``.

    Examples
    --------
    >>> import prsrecal as pr
    >>> cohort = pr.datasets.simulated_cohort()
    >>> z = pr.adjust_ancestry("pgs", pcs=["PC1", "PC2", "PC3", "PC4"], reference=cohort)
    >>> bool(z.evaluate(cohort).groupby(cohort["ancestry"]).mean().abs().max() < 0.1)
    True
    """
    if reference is None:
        raise InputError("Give `reference`: a reference panel, or the cohort itself.")
    require(
        isinstance(pcs, Iterable | None), f"`pcs` takes names, as in ['PC1', 'PC2']; got {pcs!r}."
    )
    raw_score = as_term(score)
    if isinstance(pcs, str):
        pcs = [pcs]
    components = [] if pcs is None else [as_term(pc) for pc in pcs]
    table = read_reference_sample(
        reference, [column for term in (raw_score, *components) for column in term.columns]
    )
    values = np.array([term.values(table) for term in (raw_score, *components)])
    if isinstance(outcome, Binary) and outcome.prevalence is not None:
        cases = read_reference_sample(reference, [*table.columns, outcome.event])
        values = values[:, find_control_indices(cases, outcome.event, outcome.case)]
    complete = ~np.isnan(values).any(axis=0)
    if not complete.all():
        warn(
            f"Left out {np.sum(~complete):,} of {len(complete):,} reference rows with missing "
            "values."
        )
        values = values[:, complete]
    row_count, min_row_count = values.shape[1], 2 + _MIN_ROWS_PER_COMPONENT * len(components)
    if row_count < min_row_count:
        raise InputError(f"The reference has {row_count} usable rows; it needs {min_row_count}.")
    centre, scale = values.mean(axis=1), values.std(axis=1)
    for term, mean, sd in zip((raw_score, *components), centre, scale, strict=True):
        require(
            sd > _CONSTANT_TOLERANCE * abs(mean),
            f"{term} is the same for everyone in the reference.",
        )
    design: Array = values - centre[:, None]
    design /= scale[:, None]
    standardised_score = design[0].copy()
    design[0] = 1  # The intercept replaces the score's row.
    fit_variance = validate_bool("variance", variance) and bool(components)
    mean, log_variance = _fit_mean_and_variance(design, standardised_score, fit_variance)

    def build_unscaled_term(coefficients: Array, offset: float) -> Linear:
        """Return `offset` plus a linear term in the unstandardised principal components.

        `coefficients` holds the intercept, then the slopes of the standardised components.
        """
        slopes = coefficients[1:] / scale[1 : len(coefficients)]
        intercept = offset + coefficients[0] - slopes @ centre[1 : len(coefficients)]
        return combine_terms(intercept, zip(slopes, components, strict=False))

    inputs = (
        InputScale.from_values(term.column, row, component=term is not raw_score)
        for term, row in zip((raw_score, *components), values, strict=True)
        if isinstance(term, Column)
    )
    return Adjusted(
        raw_score,
        build_unscaled_term(mean * scale[0], centre[0]),
        build_unscaled_term(log_variance, 2 * np.log(scale[0])),
        tuple(filter(None, inputs)),
    )


def genetic_distance(pcs: Sequence[str], reference: TableLike) -> Term:
    """Build a term for the distance from the centre of a reference sample (Ding et al. 2023).

    ``distance = sqrt(sum of (PC - its mean in the reference) ** 2)``. The means are saved with any
    model that uses the term, so a new patient needs only their principal components.

    Parameters
    ----------
    pcs : sequence of str
        Principal components as they come, with the first ones widest.
    reference : table
        People like those in whom the score was trained, on the same axes.

    Returns
    -------
    term
        For `ByContext`, or for `along`.

    Examples
    --------
    >>> distance = genetic_distance(["PC1", "PC2"], reference={"PC1": [-1, 1], "PC2": [0, 2]})
    >>> distance.evaluate({"PC1": [3], "PC2": [5]}).tolist()
    [5.0]
    """
    require(
        isinstance(pcs, Iterable) and len(pcs),
        f"`pcs` takes names, as in ['PC1', 'PC2']; got {pcs!r}.",
    )
    components = tuple(map(as_term, [pcs] if isinstance(pcs, str) else pcs))
    table = read_reference_sample(
        reference, [column for component in components for column in component.columns]
    )
    values = np.array([component.values(table) for component in components])
    values = values[:, ~np.isnan(values).any(axis=0)]
    require(
        values.shape[1] > 1,
        f"`reference` needs two or more rows with every component; it has {values.shape[1]}.",
    )
    return Distance(components, tuple(values.mean(axis=1).tolist()))


def _fit_mean_and_variance(x: Array, y: Array, fit_variance: bool) -> tuple[Array, Array]:
    """Fit ``y ~ Normal(b @ x, exp(g @ x))`` by maximum likelihood, and return b and g.

    `x` has shape (1 + component_count, row_count), with the intercept first. Unless `fit_variance`,
    b is the least-squares estimate and g holds only the log residual variance.
    """
    gram = x @ x.T
    if np.linalg.eigvalsh(gram)[0] < _MIN_EIGENVALUE * len(y):
        raise FitError("The principal components are collinear. Leave out the repeated one.")
    mean = np.linalg.solve(gram, x @ y)
    residual_variance = np.mean((y - mean @ x) ** 2)
    if residual_variance < _MIN_RESIDUAL_VARIANCE:
        raise FitError("The principal components determine the score. Is it among them?")
    if not fit_variance:
        return mean, np.log([residual_variance])

    def evaluate_likelihood(coefficients: Array) -> Evaluation:
        """Return the normal log-likelihood, its gradient and the observed information.

        `coefficients` holds those of the mean, followed by those of the log variance.
        """
        fitted_mean, log_variance = coefficients.reshape(2, -1) @ x
        precision = np.exp(-np.clip(log_variance, -_MAX_LOG_VARIANCE, _MAX_LOG_VARIANCE))
        weighted_residuals = (y - fitted_mean) * precision
        squared_z = weighted_residuals * (y - fitted_mean)
        blocks = [(x * weights) @ x.T for weights in (precision, weighted_residuals, squared_z / 2)]
        gradient = np.concatenate([x @ weighted_residuals, x @ (squared_z - 1) / 2])
        return Evaluation(
            -(log_variance + squared_z).sum() / 2, gradient, np.block([blocks[:2], blocks[1:]])
        )

    start = np.concatenate([mean, np.eye(len(x))[0] * np.log(residual_variance)])
    try:
        coefficients, _ = maximise_likelihood(
            evaluate_likelihood, start, np.arange(len(start)), len(y)
        )
    except Unbounded:
        raise FitError(
            t"The variance model has no estimate. Use {Setting('variance', False)}."
        ) from None
    return coefficients[: len(x)], coefficients[len(x) :]
