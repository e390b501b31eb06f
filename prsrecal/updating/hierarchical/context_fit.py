"""The level, the slope and the added effects as smooth functions of other columns."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from prsrecal._core.arrays import Array
from prsrecal._core.exceptions import FitError, require
from prsrecal._numerics.descriptive_statistics import compute_mean_and_sd
from prsrecal._numerics.small_sample import widen_covariance
from prsrecal.data import Cohort
from prsrecal.fitting.calibration import fit_level
from prsrecal.fitting.design import INDEX, INTERCEPT, LEVEL, TermBlock, build_index_block
from prsrecal.fitting.families import Family
from prsrecal.fitting.families.family import ONE
from prsrecal.fitting.families.likelihood import Evaluation
from prsrecal.fitting.matrix import Columns, ModelMatrix
from prsrecal.fitting.nested_fits import build_fitted_model
from prsrecal.fitting.solver import fit_regression
from prsrecal.inference.estimates import ChiSquareTest
from prsrecal.models import Model
from prsrecal.models.record import Uncertainty, as_nested_tuples
from prsrecal.models.term_algebra import combine_terms
from prsrecal.models.term_classes import Indicator, Linear, Product, Term
from prsrecal.updating.decomposition import ADDED, Decomposition
from prsrecal.updating.hierarchical.context_basis import Basis
from prsrecal.updating.hierarchical.dense_posterior import DenseBackEnd, PenalizedBlock
from prsrecal.updating.hierarchical.hierarchical_fit import find_posterior_mean
from prsrecal.updating.hierarchical.sd_priors import SdPrior

_LEVEL_PRIOR = SdPrior(0.025, 0.07)
"""The prior on the size of the change in the level, per SD of a context column."""
_EFFECT_PRIOR = SdPrior(0.0125, 0.035)
"""The same for the change in an effect per SD of its term."""
_MAX_COEFFICIENTS = 300
"""The limit on the varying coefficients, whose dense matrix is inverted for every draw."""
_RANK_TOLERANCE = 1e-9
"""An eigenvalue below this fraction of the largest information adds no degree of freedom."""


class VaryingEffect(NamedTuple):
    """The level, or the effect of one term, which may vary with the context."""

    name: str
    column: str
    standardised: Term
    """The term with mean 0 and SD 1."""
    sd: float
    """The SD of the original term."""


class Variation(NamedTuple):
    """The variation of one effect along the basis of one context column."""

    effect: VaryingEffect
    basis: Basis

    @property
    def name(self) -> str:
        """The label of this interaction: its key in the design and in `ContextResult.spread`."""
        return f"{self.effect.name} along {self.basis.name}"

    def build_interaction(self, function: Term) -> Term:
        """Return the product of the standardised effect and a `function` of the context."""
        if self.effect.column == INTERCEPT:
            return function
        return Product((self.effect.standardised, function))


class ContextFit:
    """The hierarchical fit of effects that vary with the context.

    Attributes
    ----------
    matrix : ModelMatrix
        The index, the added terms and a block for each of `variations`.
    values : Array
        The posterior mean of every parameter of `matrix`, per unit of its column.
    covariance : Array
        The covariance of `values`. Its intercept is the level at the columns' means.
    test : Test
        The score test that nothing varies.
    """

    def __init__(
        self,
        overall: Model,
        decomposition: Decomposition,
        family: Family,
        cohort: Cohort,
        bases: Sequence[Basis],
    ) -> None:
        """Fit the `decomposition` of `overall` along `bases`, in `family` and `cohort`."""
        self._overall, self._decomposition, self._family = overall, decomposition, family
        terms = [*decomposition.added_terms, *(term for basis in bases for term in basis.terms)]
        cuts = [cut for term in terms for cut in term.cuts]
        self._frame = family.prepare_frame(replace(overall, lp=decomposition.index), cohort, cuts)
        main_blocks = [build_index_block(decomposition.index), decomposition.added_block]
        self._main_matrix = ModelMatrix.from_frame(self._frame, main_blocks)
        self.effects = list(self._generate_effects())
        self.variations = [
            Variation(effect, basis)
            for effect in self.effects
            for basis in bases
            if self._can_vary(effect, basis)
        ]
        if not self.variations:
            raise FitError("A new baseline already lets the level vary with age. Add a column.")
        coefficient_count = sum(len(variation.basis.terms) for variation in self.variations)
        require(
            coefficient_count <= _MAX_COEFFICIENTS,
            f"The context would have {coefficient_count:,} coefficients; the limit is "
            f"{_MAX_COEFFICIENTS}. Use fewer columns, or fewer new predictors.",
        )
        self.matrix = self._build_matrix(bases)
        self._estimate_coefficients()

    def _generate_effects(self) -> Iterator[VaryingEffect]:
        """Yield the effects that can vary with the context variables.

        They are the intercept (named ``level``), any calibration slope, and each added predictor
        that is not a category's indicator.
        """
        yield VaryingEffect("level", INTERCEPT, ONE, 1.0)
        matrix, added = self._main_matrix, self._decomposition.added_block
        named_columns = [("slope", INDEX)] if self._decomposition.has_slope else []
        named_columns += zip(added.labels, added.columns, strict=True)
        for name, column in named_columns:
            term, (centre, scale) = matrix.terms[column], matrix.get_mean_and_sd(column)
            if not isinstance(term, Indicator):
                row = matrix.x[matrix.position[column]]
                mean, sd = compute_mean_and_sd(row, self._frame.sample.sampling_weights)
                centre, scale = centre + mean * scale, sd * scale
                standardised = combine_terms(-centre / scale, [(1 / scale, term)])
                yield VaryingEffect(name, column, standardised, scale)

    def _can_vary(self, effect: VaryingEffect, basis: Basis) -> bool:
        """Return whether to fit the interaction of `effect` with the context variable of `basis`.

        A Cox baseline absorbs an intercept that varies only with time, and no predictor interacts
        with itself.
        """
        if effect.column == INTERCEPT:
            return self._family.has_intercept or bool(basis.terms[0].columns)
        return effect.name != basis.name

    def _build_matrix(self, bases: Sequence[Basis]) -> ModelMatrix:
        """Return the matrix of the main effects and their products with each of `bases`."""
        frame, main, added = self._frame, self._main_matrix, self._decomposition.added_block
        basis_values = {
            basis.name: [term.values(frame.table) for term in basis.terms] for basis in bases
        }
        main_values = {
            column: main.x[j] * main.scale[j] + main.centre[j]
            for j, column in enumerate(main.columns, 1)
        }
        blocks = {
            INDEX: Columns([main_values[INDEX]], ["slope"]),
            ADDED: Columns([main_values[column] for column in added.columns], added.labels),
        }
        terms = dict(main.terms)
        for variation in self.variations:
            effect, basis = variation
            values = basis_values[basis.name]
            if effect.column != INTERCEPT:
                row = main_values[effect.column]
                mean = np.average(row, weights=frame.sample.sampling_weights)
                standardised = (row - mean) / effect.sd
                values = [standardised * function for function in values]
            labels = [f"{effect.name}:{label}" for label in basis.labels]
            blocks[variation.name] = Columns(values, labels)
            block = TermBlock(variation.name, tuple(map(variation.build_interaction, basis.terms)))
            terms.update(zip(block.columns, block.terms, strict=True))
        return ModelMatrix(self._family, frame.sample, blocks, frame.strata, terms=terms)

    def _estimate_coefficients(self) -> None:
        """Set `values`, `covariance`, `posterior`, `loglik` and `test`, by Newton's method."""
        matrix, main, has_slope = self.matrix, self._main_matrix, self._decomposition.has_slope
        main_blocks = [LEVEL, INDEX, ADDED] if has_slope else [LEVEL, ADDED]
        overall_fit = fit_regression(main, main_blocks, None if has_slope else INDEX)
        theta = np.zeros(len(matrix.names))
        theta[[matrix.position[name] for name in main.names]] = overall_fit.theta
        variation_blocks = [variation.name for variation in self.variations]
        self._free_indices = free = matrix.get_parameter_indices([*main_blocks, *variation_blocks])
        scale, free_block = matrix.scale[free], np.ix_(free, free)
        scale_products, back_end = np.outer(scale, scale), self._build_back_end()

        # The test and the design effect come from the overall fit.
        start = matrix.likelihood.evaluate_at(matrix.x, theta)
        information = start.information[free_block]
        variance = self._compute_score_variance(theta, start, information)
        self.test = _test_no_variation(start.score[free], variance, information, back_end.blocks)
        efficiency = np.trace(information) / np.trace(variance)
        excess_variance = (efficiency * variance - information) * efficiency * scale_products

        def rescale_evaluation(evaluation: Evaluation) -> Evaluation:
            """Return `evaluation` with the gradient and information of the estimated coefficients.

            Both are converted to unstandardised coefficients and divided by the design effect. The
            log-likelihood is unchanged.
            """
            return Evaluation(
                evaluation.loglik,
                efficiency * evaluation.score[free] * scale,
                efficiency * evaluation.information[free_block] * scale_products,
            )

        def evaluate_likelihood(values: Array) -> Evaluation:
            """Return the log-likelihood, gradient and information at unstandardised `values`.

            `values` holds only the estimated coefficients; the others stay fixed.
            """
            trial_theta = theta.copy()
            trial_theta[free] = values * scale
            return rescale_evaluation(matrix.likelihood.evaluate_at(matrix.x, trial_theta))

        solution = find_posterior_mean(
            evaluate_likelihood,
            back_end,
            theta[free] / scale,
            "The effects along the context did not converge. Use fewer columns.",
            rescale_evaluation(start),
        )
        theta[free] = solution.values * scale
        self.values = matrix.unstandardise @ theta
        self.posterior, self.loglik = solution.posterior, solution.evaluation.loglik
        self._information = solution.evaluation.information
        self.covariance = np.zeros((len(theta), len(theta)))
        self.covariance[free_block] = self.posterior.compute_covariance(excess_variance)

    def _build_back_end(self) -> DenseBackEnd:
        """Return the posterior solver, with the priors of the estimated coefficients.

        The coefficients of each effect-by-context interaction share one prior SD.
        """
        matrix, free, added = self.matrix, self._free_indices, self._decomposition.added
        precisions = np.zeros(len(matrix.names))
        precisions[matrix.get_parameter_indices([ADDED])] = [term.precision for term in added]
        blocks = [
            PenalizedBlock(
                free.searchsorted(matrix.get_parameter_indices([variation.name])),
                _LEVEL_PRIOR if variation.effect.column == INTERCEPT else _EFFECT_PRIOR,
            )
            for variation in self.variations
        ]
        return DenseBackEnd(blocks, precisions[free], matrix.scale[free])

    def _compute_score_variance(
        self, theta: Array, evaluation: Evaluation, information: Array
    ) -> Array:
        """Return the sandwich variance of the score at `theta`, or `information` if model-based.

        `evaluation` is the likelihood at `theta`, whose sums the row scores reuse.
        """
        matrix, sample = self.matrix, self.matrix.sample
        if not sample.needs_robust_variance:
            return information
        scores = matrix.likelihood.compute_row_scores(matrix.x, theta, evaluation)[
            self._free_indices
        ]
        return widen_covariance(*sample.compute_covariance_and_df(sample.compute_influence(scores)))

    def _get_coefficient(self, column: str) -> float:
        """Return the posterior mean of the coefficient of `column`."""
        return float(self.values[self.matrix.position[column]])

    @cached_property
    def lp(self) -> Term:
        """The fitted linear predictor, with all the variation of each effect as one product."""
        main_terms = self._main_matrix.terms
        weighted_terms = [(self._get_coefficient(name), term) for name, term in main_terms.items()]
        for effect in self.effects:
            variations = [variation for variation in self.variations if variation.effect is effect]
            functions: list[tuple[float, Term]] = []
            for variation in variations:
                coefficients = map(self._get_coefficient, self.matrix.blocks[variation.name])
                functions += zip(coefficients, variation.basis.terms, strict=True)
            if variations:
                interaction = variations[0].build_interaction(combine_terms(0.0, functions))
                weighted_terms.append((1.0, interaction))
        return combine_terms(self._get_coefficient(INTERCEPT), weighted_terms)

    def build_model(self, with_uncertainty: bool) -> Model:
        """Return the model, with its intercept and any baseline re-estimated with offset `lp`.

        It holds the covariances for intervals only if `with_uncertainty`.
        """
        frame = replace(self._frame, source=replace(self._frame.source, lp=self.lp))
        final = fit_level(ModelMatrix.from_source(frame))
        model = build_fitted_model(frame, final, final if with_uncertainty else None)
        if competing := getattr(self._overall, "competing", None):
            model = replace(model, competing=competing)
        if not with_uncertainty:
            return model
        return replace(model, uncertainty=(*model.uncertainty, self._build_uncertainty()))

    @property
    def term_columns(self) -> Array:
        """The indices of the estimated parameters, except the intercept and any baseline shape."""
        free = self._free_indices
        return free[(free > 0) & (free < len(self.matrix.x))]

    def _build_uncertainty(self) -> Uncertainty:
        """Return the coefficients' covariance, on terms centred to be uncorrelated with the level.

        The centres are information-weighted means or, for Cox, the means among the events.
        """
        matrix, sample, indices = self.matrix, self.matrix.sample, self.term_columns
        if self._family.has_intercept:
            level_row = self._information[0]
            shifts = level_row[self._free_indices.searchsorted(indices)] / level_row[0]
        else:
            event_totals = matrix.x @ sample.apply_weights(sample.event * 1.0)
            shifts = event_totals[indices] / sample.weighted_event_count * matrix.scale[indices]
        terms = (
            Linear(-float(centre), (1.0,), (matrix.terms[matrix.names[j]],))
            for centre, j in zip(matrix.centre[indices] + shifts, indices, strict=True)
        )
        return Uncertainty(
            tuple(terms), as_nested_tuples(self.covariance[np.ix_(indices, indices)])
        )


def _test_no_variation(
    score: Array, variance: Array, information: Array, blocks: Sequence[PenalizedBlock]
) -> ChiSquareTest:
    """Return the score test that every coefficient in `blocks` is 0.

    `score` (p,), its `variance` (p, p) and `information` (p, p) are at the overall fit. The
    model-based statistic of the efficient score is divided by the mean design effect.
    """
    tested = np.concatenate([block.indices for block in blocks])
    nuisance = np.setdiff1d(np.arange(len(score)), tested)
    projection = np.eye(len(score))[tested]
    projection[:, nuisance] = -np.linalg.solve(
        information[np.ix_(nuisance, nuisance)], information[np.ix_(nuisance, tested)]
    ).T
    eigenvalues, eigenvectors = np.linalg.eigh(projection @ information @ projection.T)
    is_positive = eigenvalues > _RANK_TOLERANCE * information.diagonal().max()
    whitening = (eigenvectors[:, is_positive] / np.sqrt(eigenvalues[is_positive])).T @ projection
    df = is_positive.sum()
    design_effect = np.trace(whitening @ variance @ whitening.T) / max(df, 1)
    return ChiSquareTest.from_statistic(((whitening @ score) ** 2).sum() / (design_effect or 1), df)
