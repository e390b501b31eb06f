"""Each group's level, slope and added effects, fitted separately and with partial pooling."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from prsrecal._core.arrays import Array
from prsrecal._core.categorical import format_level, partition_by_code
from prsrecal._core.exceptions import FitError, InputError
from prsrecal.data import Cohort
from prsrecal.data.predictors import MIN_LEVEL_SIZE
from prsrecal.fitting.design import INDEX, INTERCEPT, build_index_block
from prsrecal.fitting.families import select_level_family
from prsrecal.fitting.families.family import ModelFrame
from prsrecal.fitting.families.likelihood import Evaluation, Likelihood
from prsrecal.fitting.matrix import ModelMatrix
from prsrecal.fitting.regression_fit import Fit
from prsrecal.fitting.solver import fit_regression
from prsrecal.inference.estimates import ChiSquareTest
from prsrecal.models import Model
from prsrecal.models.record import Uncertainty, as_nested_tuples
from prsrecal.models.term_algebra import combine_terms
from prsrecal.models.term_classes import Indicator, Switch
from prsrecal.updating.decomposition import ADDED, Decomposition
from prsrecal.updating.hierarchical import heterogeneity
from prsrecal.updating.hierarchical.block_posterior import BlockBackEnd, CoefficientPrior
from prsrecal.updating.hierarchical.hierarchical_fit import find_posterior_mean
from prsrecal.updating.hierarchical.sd_priors import SdPrior

MIN_RELIABLE_EVENTS = 10
"""The number of events that a group needs before its own sandwich variance is used."""
_LEVEL_PRIOR = SdPrior(0.25, np.inf)
"""The prior on the SD between groups of the log odds or log hazard at the cohort's means."""
_EFFECT_PRIOR = SdPrior(0.15, 0.6)
"""The same for an effect per SD of its term. The wide scale exceeds most whole effects."""


@dataclass(frozen=True)
class Group:
    """The rows with one `level` of the grouping column."""

    level: object
    cohort: Cohort
    likelihood: Likelihood | None
    """None for a group of fewer than ten people, which takes the common equation."""
    x: Array
    """The group's columns, standardised as in the whole cohort, of shape (columns, rows)."""
    separate_fit: Fit | None
    """The fit to this group alone, or None if it has no estimate."""

    @property
    def reliable_fit(self) -> Fit | None:
        """The separate fit, if the group has at least `MIN_RELIABLE_EVENTS` events."""
        return self.separate_fit if self.cohort.events >= MIN_RELIABLE_EVENTS else None


class GroupFits:
    """The coefficients of every group, conditional on the overall model's baseline.

    With the baseline known, a survival group is an exponential fit on transformed time.

    Attributes
    ----------
    matrix : ModelMatrix
        The whole cohort's columns, whose centres and scales standardise all coefficients.
    overall : Fit
        The fit to the whole cohort.
    varying_columns, free_indices, names
        The p parameters that differ by group: their columns in `matrix`, their indices in a row of
        `theta`, and their names in a result.
    theta : Array
        The partially pooled parameters, with a row for each of the g `groups`.
    covariance : Array
        The covariance of the varying parameters, of shape (g p, g p).
    """

    def __init__(
        self,
        model: Model,
        decomposition: Decomposition,
        cohort: Cohort,
        column: str,
        fixed_sds: Mapping[str, float],
    ) -> None:
        """Fit the `decomposition` of `model` to the groups that `column` defines in `cohort`.

        `fixed_sds` may fix the SD between groups of the ``level`` or the ``slope``.
        """
        self.decomposition, self.column = decomposition, column
        self._model, self._family = (
            replace(model, lp=decomposition.index),
            select_level_family(model),
        )
        added = decomposition.added_block
        self._blocks = [build_index_block(decomposition.index), added]
        self._cuts = [cut for term in added.terms for cut in term.cuts]
        frame = self._family.prepare_frame(self._model, cohort, self._cuts)
        self.matrix = ModelMatrix.from_frame(frame, self._blocks)
        self._main_columns, main_names = [INTERCEPT], ["intercept"]
        if decomposition.has_slope:
            self._main_columns, main_names = [INTERCEPT, INDEX], ["intercept", "slope"]
        self.varying_columns = [*self._main_columns, *added.columns]
        self.names = [*main_names, *added.labels]
        self.free_indices = self.matrix.get_parameter_indices(self.varying_columns)
        offset = None if decomposition.has_slope else INDEX
        self.overall = fit_regression(self.matrix, self.varying_columns, offset)

        labels = cohort.table.get_labels(column)
        rows_by_code, no_rows = dict(partition_by_code(labels.codes)), np.zeros(0, dtype=np.intp)
        self.groups = [
            self._build_group(level, rows_by_code.get(code, no_rows), cohort)
            for code, level in enumerate(labels.levels)
        ]
        if not any(group.likelihood for group in self.groups):
            raise FitError(f"No group by {column!r} has ten people. Merge them.")
        self._fit_partial_pooling(self._build_priors(fixed_sds))

    def _build_group(self, level: object, rows: Array, full_cohort: Cohort) -> Group:
        """Return the data, likelihood and any unpooled fit of the `rows` of `full_cohort`.

        `level` is their value of the grouping column. A group with fewer than `MIN_LEVEL_SIZE` rows
        has no likelihood and no fit.
        """
        cohort, matrix, family = full_cohort.take_subgroup(rows), self.matrix, self._family
        if len(rows) < MIN_LEVEL_SIZE:
            return Group(level, cohort, None, matrix.x[:, :0], None)
        if matrix.sample.censoring and (
            cohort.events < MIN_RELIABLE_EVENTS
            or not cohort.sample.is_followed_to(self._model.horizon or np.inf)
        ):
            # With too little follow-up for its own censoring weights, it uses the whole cohort's.
            sample = replace(matrix.sample, censoring=None).take(rows)
            return Group(level, cohort, family.likelihood(sample), matrix.x[:, rows], None)
        try:
            frame = family.prepare_frame(self._model, cohort, self._cuts)
        except (InputError, FitError) as error:
            message = t"In group {format_level(level)!r} of {self.column!r}: {error.message}"
            raise type(error)(message) from error
        x = np.array([np.ones(frame.sample.n), *map(frame.evaluate_term, matrix.terms.values())])
        x = (x - matrix.centre[:, None]) / matrix.scale[:, None]
        return Group(level, cohort, family.likelihood(frame.sample), x, self._fit_group(frame))

    def _fit_group(self, frame: ModelFrame) -> Fit | None:
        """Fit one group's `frame` alone, or return None if it has no estimate.

        Added terms that the group cannot estimate are held at their overall effects.
        """
        main_columns = self._main_columns
        with suppress(FitError):
            matrix = ModelMatrix.from_frame(frame, self._blocks, like=self.matrix)
            estimable = matrix.find_independent_columns(main_columns, [ADDED])
            for free in dict.fromkeys([(*main_columns, *estimable), tuple(main_columns)]):
                fixed = {
                    name: self.overall.get_value(name)
                    for name in matrix.columns
                    if name not in free
                }
                with suppress(FitError):
                    return fit_regression(matrix, free, fixed, start=self.overall)
        return None

    def _build_priors(self, fixed_sds: Mapping[str, float]) -> list[CoefficientPrior]:
        """Return the prior of each standardised coefficient's deviation from the overall fit.

        `fixed_sds` are per unit of the columns.
        """
        matrix = self.matrix
        priors = [CoefficientPrior(_LEVEL_PRIOR._replace(fixed_sd=fixed_sds.get("level")))]
        if self.decomposition.has_slope:
            fixed_sd = fixed_sds.get("slope")
            if fixed_sd is not None:
                fixed_sd *= matrix.get_mean_and_sd(INDEX)[1]
            priors.append(CoefficientPrior(_EFFECT_PRIOR._replace(fixed_sd=fixed_sd)))
        for added, column in zip(
            self.decomposition.added, matrix.expand_blocks([ADDED]), strict=True
        ):
            sd, effect = (
                matrix.get_mean_and_sd(column)[1],
                self.overall.theta[matrix.position[column]],
            )
            # This gives a rare category the prior of one with 50% prevalence, whose SD is 1 / 2.
            unit = 2 * sd if isinstance(added.term, Indicator) else 1.0
            sd_prior = SdPrior(unit * _EFFECT_PRIOR.scale, unit * _EFFECT_PRIOR.wide_scale)
            priors.append(CoefficientPrior(sd_prior, -effect, added.precision / sd**2))
        return priors

    def _fit_partial_pooling(self, priors: Sequence[CoefficientPrior]) -> None:
        """Set `theta`, `covariance`, `posterior` and `loglik` from a joint fit under `priors`.

        The joint fit uses the data of groups that have no estimate alone.
        """
        free, overall_values = self.free_indices, self.overall.theta[self.free_indices]
        efficiencies = [
            _compute_efficiency(group.reliable_fit or self.overall) for group in self.groups
        ]
        self.theta = np.array([(group.reliable_fit or self.overall).theta for group in self.groups])

        def evaluate_likelihood(deviations: Array) -> Evaluation:
            """Return the total log-likelihood, and each group's gradient and information.

            `deviations` has a row for each group: its coefficients minus those of the overall fit.
            """
            theta = self.theta.copy()
            theta[:, free] = overall_values + deviations
            loglik, score = 0.0, np.zeros(deviations.shape)
            information = np.zeros((*deviations.shape, len(free)))
            for g, group in enumerate(self.groups):
                if group.likelihood:
                    evaluation = group.likelihood.evaluate_at(group.x, theta[g])
                    loglik += evaluation.loglik
                    score[g] = efficiencies[g] * evaluation.score[free]
                    information[g] = efficiencies[g] * evaluation.information[np.ix_(free, free)]
            return Evaluation(loglik, score, information)

        solution = find_posterior_mean(
            evaluate_likelihood,
            BlockBackEnd(priors),
            self.theta[:, free] - overall_values,
            f"The groups by {self.column!r} did not converge. Merge the smallest.",
        )
        self.theta[:, free] = overall_values + solution.values
        self.posterior, self.loglik = solution.posterior, solution.evaluation.loglik
        excess_variance = self._compute_excess_variance(solution.evaluation.information)
        self.covariance = self.posterior.compute_covariance(excess_variance)

    def _compute_excess_variance(self, information: Array) -> Array:
        """Return each group's sandwich score variance minus its `information`, shape (g, p, p).

        It is 0 for a group with a model-based variance or with no reliable fit.
        """
        excess = np.zeros_like(information)
        for g, group in enumerate(self.groups):
            if (group_fit := group.reliable_fit) and group_fit.matrix.sample.needs_robust_variance:
                indices = self.free_indices.searchsorted(group_fit.free)
                block = np.ix_(indices, indices)
                bread = information[g][block]
                excess[g][block] = bread @ group_fit.maximum.interval_covariance @ bread - bread
        return excess

    @property
    def between_group_sds(self) -> dict[str, float]:
        """The posterior SD between groups of each coefficient, per unit of its column."""
        sds = self.posterior.sds / self.matrix.scale[self.free_indices]
        return dict(zip(["level", *self.names[1:]], sds.tolist(), strict=True))

    def measure_change(self, previous: GroupFits) -> float:
        """Return the largest change in a coefficient since `previous`, in standard errors.

        A shift common to all groups' intercepts is ignored, because the baseline absorbs it.
        """
        change = (self.theta - previous.theta)[:, self.free_indices]
        change[:, 0] -= change[:, 0].mean()
        return float(np.abs(change.ravel() / np.sqrt(self.covariance.diagonal())).max())

    def get_group_covariance(self, group_index: int) -> Array:
        """Return the (p, p) covariance of the coefficients of the group at `group_index`."""
        block = slice(group_index * len(self.names), (group_index + 1) * len(self.names))
        return self.covariance[block, block]

    def build_linear_predictor(self) -> Switch:
        """Return the term that gives each row its own group's pooled linear predictor."""
        terms = tuple(
            combine_terms(intercept, zip(slopes, self.matrix.terms.values(), strict=True))
            for intercept, *slopes in self.theta @ self.matrix.unstandardise.T
        )
        return Switch(self.column, tuple(format_level(group.level) for group in self.groups), terms)

    def build_uncertainties(self) -> list[Uncertainty]:
        """Return each group's covariance in the form that a model stores for its intervals."""
        predictor = self.overall.predictor
        scale_products = np.outer(predictor.scales, predictor.scales)
        return [
            Uncertainty(
                predictor.terms,
                as_nested_tuples(self.get_group_covariance(g) / scale_products),
                where=((self.column, format_level(group.level)),),
            )
            for g, group in enumerate(self.groups)
        ]

    def run_homogeneity_tests(self) -> dict[str, ChiSquareTest]:
        """Return Cochran's Q of all coefficients and of each, from the groups' separate fits."""
        fits = [group.separate_fit for group in self.groups if group.separate_fit]
        variances = []
        for group_fit in fits:
            if np.count_nonzero(group_fit.matrix.sample.event) >= MIN_RELIABLE_EVENTS:
                variances.append(heterogeneity.compute_jackknife_covariance(group_fit))
            else:  # The overall design effect replaces an unreliable sandwich variance.
                information = group_fit.maximum.information * _compute_efficiency(self.overall)
                variances.append((np.linalg.inv(information), np.full(len(group_fit.free), np.inf)))
        common_columns = [
            column
            for column in self.varying_columns
            if all(column in group_fit.estimated for group_fit in fits)
        ]
        hypotheses = {"groups alike": common_columns}
        if len(self.names) > 1:
            main_hypotheses = {INTERCEPT: "equal levels", INDEX: "equal slopes"}
            for column, name in zip(self.varying_columns, self.names, strict=True):
                hypotheses[main_hypotheses.get(column, f"equal effects of {name}")] = [column]
        return {
            hypothesis: test
            for hypothesis, columns in hypotheses.items()
            if (test := heterogeneity.run_q_test(fits, variances, columns))
        }


def _compute_efficiency(regression: Fit) -> float:
    """Return the inverse of the mean design effect of `regression`, ``p / trace(V @ I)``.

    V is the covariance and I is the information. This factor scales a weighted log-likelihood to
    the precision that its data have.
    """
    covariance = heterogeneity.compute_contrast_covariance(regression)
    return float(len(regression.free) / np.trace(covariance @ regression.maximum.information))
