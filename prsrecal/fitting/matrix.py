"""The model matrix: a sample's predictors, standardised once and shared by all submodels."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from prsrecal._core.arrays import Array
from prsrecal._core.exceptions import FitError
from prsrecal._numerics.sums import compute_cross_products
from prsrecal.data import Sample
from prsrecal.fitting.design import (
    INTERCEPT,
    LEVEL,
    SHAPE,
    TermBlock,
    build_index_block,
    make_column_names,
)
from prsrecal.fitting.families.family import Family, ModelFrame
from prsrecal.fitting.families.likelihood import Likelihood
from prsrecal.models.term_classes import Term

MAX_ROWS_WITHOUT_WARM_START = 5000
"""With more rows, Newton's method starts from a fit to a binned table or to a subsample."""
_BINNED_RANGE_SDS = 5.0
"""Rows more than this many SDs from the mean of a column are not binned."""
_MAX_EXACT_BIN_WIDTH = 0.005
"""If the linear predictor changes by less across a bin, the binned likelihood is exact to nine
digits, since its error is of the third order. Then no pass over all rows is needed."""
_ROWS_PER_BIN = 64
"""The target number of rows in a bin."""
_MIN_BIN_COUNT = 128
"""The number of bins for the smallest samples."""
_MAX_BIN_COUNT = 4096
"""The number of bins for the largest samples."""
_CONSTANT_TOLERANCE = 1e-13
"""A column is constant if its SD is at most this fraction of its mean, which is rounding error."""
_MIN_RESIDUAL_VARIANCE = 1e-9
"""The residual variance below which a standardised column depends linearly on others."""
_COLLINEAR_EIGENVALUE = 1e-11
"""The eigenvalue of the correlation matrix below which columns are collinear."""
_MIN_COLLINEAR_LOADING = 1e-3
"""The loading on that eigenvector above which the error message names a column."""
_MIN_INFORMATION_FRACTION = 1e-12
"""The fraction of the total weight below which the non-events are treated as absent."""


class Columns(NamedTuple):
    """The values of each predictor in one block, and the predictors' names in error messages."""

    values: Sequence[Array]
    labels: Sequence[str]


class Binned(NamedTuple):
    """Weighted points that preserve a column's mean and variance in each bin of this `width`."""

    likelihood: Likelihood
    x: Array
    width: float

    def is_exact(self, slope: float) -> bool:
        """Return whether the binned likelihood matches the unbinned one to about nine digits.

        `slope` is the coefficient of the binned column, per standard deviation.
        """
        return abs(float(slope)) * self.width < _MAX_EXACT_BIN_WIDTH


class ModelMatrix:
    """Blocks of standardised predictors, with the family's likelihood for their rows.

    Callers name a parameter by its block or its column. The parameters are ordered as the intercept
    (which Cox regression leaves at 0), the columns, and any shape. `theta` is a vector of them on
    the standardised scale. `x` has shape (1 + column_count, row_count) and starts with ones.
    `centre` and `scale` hold each column's mean and SD, and `position` maps a parameter's name to
    its index.
    """

    def __init__(
        self,
        family: Family,
        sample: Sample,
        blocks: Mapping[str, Columns],
        strata: Array | None = None,
        like: ModelMatrix | None = None,
        terms: Mapping[str, Term] | None = None,
    ) -> None:
        """Standardise the columns in `blocks`, and build the `family`'s likelihood for `sample`.

        `strata` has a code for each row. `like` is a matrix whose centres and scales are reused.
        `terms` maps column names to model terms, which are needed to convert a fit to a model.
        """
        self.family, self.sample, self.terms = family, sample, dict(terms or {})
        self.likelihood = _build_likelihood(family, sample, strata)

        intercept = [INTERCEPT] if family.has_intercept else []
        shape = [SHAPE] if family.has_shape else []
        block_columns = {
            name: make_column_names(name, len(block.values)) for name, block in blocks.items()
        }
        self.blocks = block_columns | {LEVEL: (*intercept, *shape)}
        self.columns = [column for columns in block_columns.values() for column in columns]
        self.names = [INTERCEPT, *self.columns, *shape]
        labels = [label for block in blocks.values() for label in block.labels]
        self.labels = [INTERCEPT, *labels, *shape]
        self.position = {name: j for j, name in enumerate(self.names)}

        parameter_count = len(self.names)
        self.centre, self.scale = np.zeros(parameter_count), np.ones(parameter_count)
        self.constant = np.zeros(parameter_count, dtype=bool)
        self.x = np.empty((1 + len(self.columns), sample.n))
        self.x[0] = 1
        raw_columns = [column for block in blocks.values() for column in block.values]
        for j, column in enumerate(raw_columns, 1):
            self.centre[j] = like.centre[j] if like else column.sum() / sample.n
            row = np.subtract(column, self.centre[j], out=self.x[j])
            sd = float(row @ row / sample.n) ** 0.5
            self.constant[j] = sd <= _CONSTANT_TOLERANCE * abs(self.centre[j])
            if like:
                self.scale[j] = like.scale[j]
            elif not self.constant[j]:
                self.scale[j] = sd
            row *= 1 / self.scale[j]
        if family.has_shape:
            self.centre[-1] = self.likelihood.shape_centre
        self.unstandardise = np.eye(parameter_count) / self.scale
        """The matrix that maps `theta` to the coefficients of the unstandardised columns."""
        self.unstandardise[0, 1:] = -self.centre[1:] / self.scale[1:]

    @classmethod
    def from_frame(
        cls, frame: ModelFrame, blocks: Iterable[TermBlock], like: ModelMatrix | None = None
    ) -> ModelMatrix:
        """Evaluate the terms of `blocks` in `frame`, reusing the scaling of `like` if given."""
        columns, terms = {}, dict[str, Term]()
        for block in blocks:
            columns[block.name] = Columns(
                [frame.evaluate_term(term) for term in block.terms], block.labels
            )
            terms.update(zip(block.columns, block.terms, strict=True))
        return cls(frame.family, frame.sample, columns, frame.strata, like, terms)

    @classmethod
    def from_source(cls, frame: ModelFrame, like: ModelMatrix | None = None) -> ModelMatrix:
        """Build the matrix whose only predictor is the source's linear predictor in `frame`.

        If the matrix `like` is given, its centre and scale standardise the column.
        """
        return cls.from_frame(frame, [build_index_block(frame.source.lp)], like)

    def expand_blocks(self, names: Iterable[str]) -> list[str]:
        """Return `names` with each block's name replaced by the names of its parameters."""
        return [column for name in names for column in self.blocks.get(name, (name,))]

    def get_parameter_indices(self, names: Iterable[str]) -> Array:
        """Return the sorted indices in `theta` of the blocks and columns in `names`."""
        return np.array(
            sorted({self.position[name] for name in self.expand_blocks(names)}), dtype=np.intp
        )

    def select_predictors(self, parameter_indices: Array) -> Array:
        """Return the rows of `x` for the sorted `parameter_indices`, as a view if consecutive."""
        indices = parameter_indices[parameter_indices < len(self.x)]
        if len(indices) and indices[-1] - indices[0] == len(indices) - 1:
            return self.x[indices[0] : indices[-1] + 1]
        return self.x[indices]

    def standardise_parameters(self, values: Array) -> Array:
        """Convert coefficient `values` from original units to those of standardised columns."""
        theta = values * self.scale
        theta[0] += values[1:] @ self.centre[1:]
        return theta

    def get_mean_and_sd(self, column: str) -> tuple[float, float]:
        """Return the centre and the scale by which `column` was standardised."""
        j = self.position[column]
        return float(self.centre[j]), float(self.scale[j])

    @cached_property
    def correlations(self) -> Array:
        """The unweighted mean cross-products of `x`, which are correlations of the predictors."""
        return compute_cross_products(self.x) / self.sample.n

    @cached_property
    def binned(self) -> Binned | None:
        """The rows grouped into bins of the first predictor, for fast fits of intercept and slope.

        It is None if the sample is small or the family cannot bin it.
        """
        if self.sample.n <= MAX_ROWS_WITHOUT_WARM_START:
            return None
        bin_count = int(np.clip(self.sample.n // _ROWS_PER_BIN, _MIN_BIN_COUNT, _MAX_BIN_COUNT))
        table = self.likelihood.bin_rows(self.x[:2], bin_count, _BINNED_RANGE_SDS)
        if table is None:
            return None
        likelihood, x = table
        span = min(float(np.ptp(x[1])), 2 * _BINNED_RANGE_SDS)
        return Binned(
            likelihood, x, width=np.inf if self.likelihood.bins_time else span / bin_count
        )

    def find_independent_columns(
        self, included: Iterable[str], candidates: Iterable[str]
    ) -> list[str]:
        """Return the `candidates` that are linearly independent of `included` and of earlier ones.

        Both arguments name blocks or columns, and the result names columns.
        """
        candidates = self.expand_blocks(candidates)
        return (
            self.find_independent_columns_per_set(included, [candidates])[0] if candidates else []
        )

    def find_independent_columns_per_set(
        self, included: Iterable[str], candidate_sets: Iterable[Iterable[str]]
    ) -> list[list[str]]:
        """Apply `find_independent_columns` to `included` and each of `candidate_sets` in turn."""
        included_indices = [
            0,
            *(j for j in self.get_parameter_indices(included).tolist() if 0 < j < len(self.x)),
        ]
        products = self.correlations
        slopes = (
            np.linalg.pinv(products[np.ix_(included_indices, included_indices)], hermitian=True)
            @ products[included_indices]
        )
        residual_covariance = products - products[:, included_indices] @ slopes
        min_variances = _MIN_RESIDUAL_VARIANCE * (1 + (slopes**2).sum(axis=0))

        def iter_independent(names: list[str]) -> Iterator[str]:
            """Yield each column in `names` that is not collinear with included or earlier ones."""
            indices = np.array([self.position[name] for name in names], dtype=np.intp)
            covariance = residual_covariance[indices[:, None], indices]
            for j, name in enumerate(names):
                if covariance[j, j] > min_variances[indices[j]]:
                    covariance = covariance - np.outer(
                        covariance[j], covariance[j] / covariance[j, j]
                    )
                    yield name

        return [
            list(iter_independent(self.expand_blocks(candidates))) for candidates in candidate_sets
        ]

    def require_estimable(self, free: Array) -> None:
        """Raise `FitError` if the columns at the indices `free` are constant or collinear."""
        columns = free[(free > 0) & (free < len(self.x))]
        for j in columns[self.constant[columns]]:
            raise FitError(
                f"{self.labels[j]} is the same for everyone, so it can have no coefficient."
            )
        if len(columns) > 1:
            eigenvalues, eigenvectors = np.linalg.eigh(self.correlations[np.ix_(columns, columns)])
            if eigenvalues[0] < _COLLINEAR_EIGENVALUE:
                collinear_labels = ", ".join(
                    self.labels[j]
                    for j in columns[np.abs(eigenvectors[:, 0]) > _MIN_COLLINEAR_LOADING]
                )
                raise FitError(
                    f"The columns {collinear_labels} are collinear: one is a linear combination of "
                    "the others. Leave one out."
                )


def _build_likelihood(family: Family, sample: Sample, strata: Array | None) -> Likelihood:
    """Build the likelihood of `family` for `sample` and `strata`.

    Raise `FitError` if the sample has no events, or a binary outcome has only events.
    """
    if not sample.weighted_event_count > 0:
        raise FitError(
            "There are no events, so no risk can be estimated. Check the outcome's coding and, "
            "with a horizon, the units of time."
        )
    likelihood = family.likelihood(sample, strata)
    if not likelihood.information_scale > _MIN_INFORMATION_FRACTION * sample.total_weight:
        raise FitError(
            "Every row has the event, so no risk can be estimated. Check the outcome's coding."
        )
    return likelihood
