"""Combine several published models, or many scores, by stacked regression."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from prsrecal._core.columns import TableLike
from prsrecal._core.exceptions import require
from prsrecal._core.messages import Text
from prsrecal.data import Cohort, Outcome
from prsrecal.data.predictors import (
    MIN_LEVEL_SIZE,
    Predictors,
    convert_to_terms,
    describe_rare_terms,
    expand_categorical_terms,
    parse_formula_terms,
)
from prsrecal.fitting.design import INTERCEPT, LEVEL, Coefficient, Design, TermBlock
from prsrecal.fitting.families import COX, LOGISTIC, Family, select_default_family
from prsrecal.fitting.fit_options import FitOptions
from prsrecal.fitting.matrix import ModelMatrix
from prsrecal.fitting.nested_fits import build_fitted_model, fit_largest_model
from prsrecal.fitting.penalties.elastic_net import estimate_elastic_net
from prsrecal.fitting.penalties.non_negative import fit_non_negative
from prsrecal.fitting.regression_fit import Fit
from prsrecal.fitting.reported_coefficients import (
    ReportedFit,
    build_reporting_contrasts,
    compute_parameters,
)
from prsrecal.fitting.solver import fit_regression
from prsrecal.models import (
    BinaryModel,
    Model,
    ModelLike,
    SurvivalModel,
    as_model,
    restrict_to_horizon,
)
from prsrecal.models.baselines import StratifiedBaseline
from prsrecal.models.score_detection import is_raw_score
from prsrecal.models.term_algebra import flatten_term
from prsrecal.models.term_classes import Term
from prsrecal.updating.cautions import build_cohort_cautions
from prsrecal.updating.competing import attach_competing_hazard
from prsrecal.updating.decomposition import (
    MIN_SHRINKAGE_FACTOR,
    AddedTerm,
    Decomposition,
    compute_prior_precision,
)
from prsrecal.updating.estimator import Estimator, Update
from prsrecal.updating.method_designs import (
    apply_censoring_weights,
    format_parameter_name,
    list_block_coefficients,
    reject_cluster_as_predictor,
)
from prsrecal.updating.result import Result
from prsrecal.updating.result_builder import build_result
from prsrecal.updating.result_details import ResultDetails
from prsrecal.updating.specification import Specification

_COVARIATES = "covariates"


class _StackFits(NamedTuple):
    """The regressions of a stack.

    `reported` has the unpenalised weights. In `final`, the weights of the raw scores, whose
    columns are `score_columns`, are penalised.
    """

    design: Design
    reported: ReportedFit
    final: Fit
    score_columns: list[str]

    @property
    def shrinkage(self) -> float:
        """The slope of the penalised sum of scores on the unpenalised sum, clipped to [0, 1]."""
        if not self.score_columns:
            return 1.0
        matrix = self.final.matrix
        indices = matrix.get_parameter_indices(self.score_columns)
        unpenalised, shrunken = self.reported.fit.theta[indices], self.final.theta[indices]
        covariances = matrix.correlations[np.ix_(indices, indices)] @ unpenalised
        return float(np.clip(shrunken @ covariances / (unpenalised @ covariances), 0, 1))


@dataclass(frozen=True)
class Stack(Estimator[Result]):
    """One model from several: ``lp = a + w1 * lp1 + w2 * lp2 + ...``.

    A risk model's weight is at least 0 (Debray et al., Stat Med 2014). A raw score's has either
    sign, and an elastic-net penalty, as in PRSmix (Truong et al., Cell Genom 2024). `params` are
    the weights before that penalty, and `bse` is conditional on which are above 0.

    Binary models take logistic regression. Survival models take their default family if those with
    risks share it, and otherwise Cox. The weights need not sum to 1, so the result is also
    recalibrated. Strata, and any competing hazard, come from the first model that has them.

    Parameters
    ----------
    models : dict or list
        Two or more models or results of one kind, by name. A raw score is a model of one term with
        no risks.
    add : names or terms, optional
        Covariates, such as age and sex, which are not penalised.

    Examples
    --------
    >>> import prsrecal as pr
    >>> models = {"published": pr.BinaryModel.from_risk("published_risk"),
    ...           "noise": pr.BinaryModel.from_coefficients({"age": -0.1}, intercept=0)}
    >>> pr.Stack(models).fit(pr.datasets.simulated_cohort(), "disease").params["noise"].item()
    0.0
    """

    models: Mapping[str, ModelLike] | Sequence[ModelLike]
    add: Predictors | None = None

    def __post_init__(self) -> None:
        """Validate the settings, and store `models` as a dict and `add` as terms."""
        is_collection = isinstance(self.models, Mapping | list | tuple)
        require(
            is_collection and len(self.models) > 1,
            "Stack takes two or more models, as a dict or a list in `models`.",
        )
        self._set_fields(models=self.sources, add=convert_to_terms(self.add))
        model_types = {type(model) for model in self.sources.values()}
        require(len(model_types) == 1, "Stack takes binary models or survival models, not both.")
        for term in convert_to_terms(self.add):
            require(str(term) not in self.sources, f"{term} is both a model's name and in `add`.")

    @property
    def sources(self) -> dict[str, Model]:
        """The stacked models by name. Those in a list are ``model 1``, ``model 2`` and so on."""
        if isinstance(self.models, Mapping):
            return {str(name): as_model(model) for name, model in self.models.items()}
        return {f"model {number}": as_model(model) for number, model in enumerate(self.models, 1)}

    @property
    def terms(self) -> tuple[Term, ...]:
        """The models' linear predictors, followed by the covariates in `add`."""
        return *super().terms, *convert_to_terms(self.add)

    @property
    def _risk_models(self) -> list[Model]:
        """The stacked models except raw scores (a PRS with no risks, say); all if none remain."""
        models = list(self.sources.values())
        return [model for model in models if not is_raw_score(model.lp, model.has_risks)] or models

    def resolve_terms_and_horizon(self, data: TableLike, outcome: Outcome | str) -> Self:
        """Return a copy with formulas parsed against `data`, and the horizon of `outcome`."""
        horizon = getattr(outcome, "horizon", None)
        models = {name: restrict_to_horizon(model, horizon) for name, model in self.sources.items()}
        add = parse_formula_terms(convert_to_terms(self.add), data)
        if (models, add) == (self.sources, self.add):
            return self
        return replace(self, models=models, add=add)

    def select_family(self, cohort: Cohort) -> Family:
        """Return logistic, or the risk models' common default family in `cohort`, or else Cox."""
        if self.is_binary:
            return LOGISTIC
        cohort.require_follow_up()
        families = {select_default_family(model, cohort) for model in self._risk_models}
        horizons = {model.horizon for model in self._risk_models if model.has_one_horizon}
        return families.pop() if len(families) == 1 and len(horizons) < 2 else COX

    def compute_update(self, cohort: Cohort, options: FitOptions) -> Update[Result]:
        """Estimate the models' weights in `cohort` with the solver `options`."""
        fits = self._fit_weights(cohort, options)
        model, competing_notes = self._build_model(fits, options)

        def build_stack_result() -> Result:
            """Compute the coefficients and messages of the fit."""
            details = self._compute_details(fits, cohort, competing_notes)
            return build_result(Result, self, cohort, model, details)

        return Update(model, build_stack_result, _decompose_stack(fits), fits.reported)

    def _build_frame_source(self, family: Family, cohort: Cohort) -> Model:
        """Return a model with the baseline or strata, and the horizon, that `family` needs."""
        models, first = self.sources.values(), self._risk_models[0]
        subdistribution = any(model.subdistribution for model in models)
        if isinstance(first, BinaryModel):
            for model in models:
                cohort.require_same_horizon(model.horizon)
            return BinaryModel(first.lp, subdistribution=subdistribution)
        if family.has_intercept:
            return replace(first, uncertainty=(), competing=None, subdistribution=subdistribution)
        baselines = (getattr(model, "baseline", None) for model in models)
        stratified = (base for base in baselines if isinstance(base, StratifiedBaseline))
        return SurvivalModel(first.lp, next(stratified, None), subdistribution=subdistribution)

    def _build_design(self, cohort: Cohort) -> Design:
        """Return a design with a block for each model, and one for the covariates in `cohort`."""
        models, add, table = self.sources, convert_to_terms(self.add), cohort.table
        source_terms = [term for model in models.values() for term in flatten_term(model.lp).terms]
        covariates = tuple(expand_categorical_terms(add, table, MIN_LEVEL_SIZE, source_terms))
        blocks = [
            TermBlock(_format_block_name(name), (model.lp,), (format_parameter_name(name),))
            for name, model in models.items()
        ]
        blocks.append(
            TermBlock(_COVARIATES, covariates, tuple(map(format_parameter_name, covariates)))
        )
        reported = [Coefficient.from_column(INTERCEPT, INTERCEPT)]
        for block in blocks:
            reported += list_block_coefficients(block)
        reject_cluster_as_predictor(blocks, cohort)
        notes = tuple(describe_rare_terms(add, table, source_terms))
        return Design((TermBlock(LEVEL), *blocks), tuple(reported), notes=notes)

    def _fit_weights(self, cohort: Cohort, options: FitOptions) -> _StackFits:
        """Estimate the stacking weight of each model's linear predictor in `cohort`.

        Risk models' weights are non-negative. Those of raw scores, which give no risks themselves,
        have either sign and an elastic-net penalty.
        """
        family = self.select_family(cohort)
        source = self._build_frame_source(family, cohort)
        cohort = apply_censoring_weights(cohort, family, source, self.terms)
        frame = family.prepare_frame(
            source, cohort, [cut for term in self.terms for cut in term.cuts]
        )
        design = self._build_design(cohort)
        matrix = ModelMatrix.from_frame(frame, design.blocks)

        score_blocks, risk_blocks = list[str](), list[str]()
        for name, model in self.sources.items():
            is_score = is_raw_score(model.lp, model.has_risks)
            (score_blocks if is_score else risk_blocks).append(_format_block_name(name))
        covariate_columns = matrix.blocks[_COVARIATES]
        score_columns = matrix.find_independent_columns(covariate_columns, score_blocks)
        constrained = fit_non_negative(matrix, risk_blocks, [*covariate_columns, *score_columns])
        final = full = fit_regression(
            matrix, constrained.estimated, start=constrained, options=options
        )
        if score_columns:
            unpenalised = [name for name in full.estimated if name not in score_columns]
            final = fit_regression(
                matrix, unpenalised, estimate_elastic_net(full, score_columns), start=full
            )
        return _StackFits(design, ReportedFit(frame, full, design.reported), final, score_columns)

    def _build_model(self, fits: _StackFits, options: FitOptions) -> tuple[Model, list[Text]]:
        """Return the model that `fits` give, with any competing hazard and a note about it."""
        frame = fits.reported.frame
        largest = _fit_unconstrained_weights(fits.reported.fit) if options.uncertainty else None
        model = build_fitted_model(frame, fits.final, largest)
        if isinstance(model, BinaryModel) or model.subdistribution:
            return model, []
        competing_models = (getattr(source, "competing", None) for source in self.sources.values())
        source = SurvivalModel(model.lp, model.baseline, next(filter(None, competing_models), None))
        spec = Specification(source, frame.family)
        return attach_competing_hazard(model, spec, frame.cohort, options)

    def _compute_details(
        self, fits: _StackFits, cohort: Cohort, competing_notes: Sequence[Text]
    ) -> ResultDetails:
        """Return the coefficients of `fits`, including weights held at 0, and the messages."""
        full, matrix = fits.reported.fit, fits.final.matrix
        notes: list[Text] = [*fits.reported.frame.notes, *fits.design.notes, *full.notes]
        notes += competing_notes
        zero_weights = [
            format_parameter_name(name)
            for name in self.sources
            if _format_block_name(name) not in full.estimated
        ]
        if zero_weights:
            notes.append(
                f"No weight goes to {', '.join(zero_weights)}; a weight held at 0 has no error."
            )
        steps = {"final": fits.final.predictor.lp}
        if fits.score_columns:
            notes.append("The raw scores' weights have either sign, and an elastic-net penalty.")
            steps = {"re-estimated": full.predictor.lp} | steps
        names, contrasts = build_reporting_contrasts(
            fits.design.reported, matrix, matrix.expand_blocks(matrix.blocks)
        )
        return ResultDetails.from_regression(
            fits.reported,
            method="stack",
            shrinkage=fits.shrinkage,
            parameters=compute_parameters(full, names, contrasts),
            step_predictors=steps,
            notes=tuple(notes),
            cautions=tuple(build_cohort_cautions(cohort, fits.reported.frame.events)),
        )


def _format_block_name(model_name: str) -> str:
    """Return the name of the design's block that holds the model named `model_name`."""
    return f"weight of {model_name}"


def _fit_unconstrained_weights(constrained: Fit) -> Fit:
    """Free the weights that `constrained` holds at 0, so that intervals allow for them."""
    matrix = constrained.matrix
    return fit_largest_model(
        constrained, matrix.columns, lambda free, start: fit_regression(matrix, free, start=start)
    )


def _decompose_stack(fits: _StackFits) -> Decomposition:
    """Split the stacked linear predictor into terms whose effects can vary by group or context.

    The main term (`index`) is the first risk model with a positive weight, or else the raw score
    with the largest standardised weight. The other estimated terms are `added`.
    """
    full, matrix, final_theta = fits.reported.fit, fits.final.matrix, fits.final.theta
    columns = [column for column in matrix.columns if column in full.estimated]
    other_columns = {*fits.score_columns, *matrix.blocks[_COVARIATES]}
    risk_columns = [column for column in columns if column not in other_columns]
    index_column = next(iter(risk_columns), None) or max(
        fits.score_columns or columns, key=lambda column: abs(final_theta[matrix.position[column]])
    )
    columns.remove(index_column)
    added = []
    for column in columns:
        j, precision = matrix.position[column], 0.0
        if column in fits.score_columns:
            factor = np.clip(final_theta[j] / full.theta[j], MIN_SHRINKAGE_FACTOR, 1)
            precision = compute_prior_precision(factor, full.covariance[j, j])
        added.append(AddedTerm(matrix.labels[j], matrix.terms[column], precision))
    return Decomposition(matrix.terms[index_column], True, tuple(added))
