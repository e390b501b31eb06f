"""Each method as a design: the blocks of terms that it adds to the level and the index.

Every richer model contains the recalibrated one. So a refit is the index plus deviations for all
of the source's terms but one, and tests, selection and shrinkage concern the added blocks alone.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from prsrecal._core.arrays import Array
from prsrecal._core.exceptions import FitError, require
from prsrecal._core.messages import Setting
from prsrecal._numerics.descriptive_statistics import EmpiricalDistribution
from prsrecal._numerics.splines import choose_spline_knots
from prsrecal.data import Cohort, Sample
from prsrecal.data.predictors import MIN_LEVEL_SIZE, describe_rare_terms, expand_categorical_terms
from prsrecal.data.subdistribution import compute_late_event_time
from prsrecal.fitting.censoring_model import with_censoring_score
from prsrecal.fitting.design import (
    INDEX,
    INTERCEPT,
    LEVEL,
    SHAPE,
    Coefficient,
    Design,
    Role,
    Shrinkage,
    TermBlock,
    build_index_block,
)
from prsrecal.fitting.families import Family, ModelFrame
from prsrecal.fitting.families.family import ONE
from prsrecal.fitting.fit_options import FitOptions
from prsrecal.fitting.matrix import Columns, ModelMatrix
from prsrecal.fitting.nested_fits import NestedFits
from prsrecal.fitting.solver import compare_nested_fits
from prsrecal.inference.estimates import ChiSquareTest
from prsrecal.models import Model
from prsrecal.models.term_algebra import expand_switches, flatten_term
from prsrecal.models.term_classes import During, Indicator, Linear, Spline, Switch, Term
from prsrecal.updating.specification import Specification

SPLINE, PERIOD_SLOPES, PERIOD_LEVELS = "spline", "period slopes", "period levels"
_INTERCEPT_AND_SLOPE = (
    Coefficient.from_column(INTERCEPT, INTERCEPT),
    Coefficient.from_column("slope", INDEX),
)
_MIN_EVENTS_FOR_FOUR_KNOTS = 100
"""With fewer events, a spline has three knots by default."""
_MAX_LISTED_TERMS = 5
"""The most terms that a caution names."""


def build_nested_fits(
    spec: Specification, cohort: Cohort, options: FitOptions, chosen_from: NestedFits | None = None
) -> NestedFits:
    """Set up the fits of `spec` to `cohort`, with the solver `options`.

    If a test selected `spec` over the larger model `chosen_from`, intervals allow for that.
    """
    cohort = apply_censoring_weights(
        cohort, spec.family, spec.source, [*spec.add, *spec.candidates]
    )
    frame = spec.family.prepare_frame(spec.source, cohort, spec.periods)
    return NestedFits(frame, build_design(spec, frame), options, chosen_from)


def apply_censoring_weights(
    cohort: Cohort, family: Family, source: Model, covariates: Sequence[Term]
) -> Cohort:
    """Return `cohort` with censoring weights, if `family` or a Fine-Gray `source` needs them.

    The weights are conditional on the source's index and on `covariates`.
    They are inverse probabilities of remaining uncensored. The index is the linear predictor.
    """
    if cohort.sample.time is None or not (family.fits_at_horizon or source.subdistribution):
        return cohort
    values = (
        term.values(cohort.table)
        for term in (source.lp, *expand_categorical_terms(covariates, cohort.table))
    )
    horizon = source.horizon or cohort.horizon
    if source.subdistribution and not source.has_one_horizon:
        horizon = cohort.horizon or compute_late_event_time(cohort.sample)
    return with_censoring_score(cohort, horizon, values)


class _DesignComponent(NamedTuple):
    """The blocks, reported coefficients and messages that one setting adds to a design."""

    blocks: Sequence[TermBlock] = ()
    reported: Sequence[Coefficient] = ()
    notes: Sequence[str] = ()
    cautions: Sequence[str] = ()


def build_design(spec: Specification, frame: ModelFrame) -> Design:
    """Return the design of the method and the new predictors in `spec`, for the rows of `frame`."""
    table = frame.cohort.table
    source_terms = flatten_term(spec.source.lp).terms
    added = expand_categorical_terms(spec.add, table, MIN_LEVEL_SIZE, source_terms)
    candidates = expand_categorical_terms(
        spec.candidates, table, MIN_LEVEL_SIZE, [*source_terms, *spec.add, *added]
    )
    components = [
        _build_method_component(spec, frame),
        _DesignComponent(
            notes=describe_rare_terms([*spec.add, *spec.candidates], table, source_terms)
        ),
        _build_predictor_component("added", added, "extension", spec.shrinkage),
        _build_predictor_component("candidate", candidates, "candidate", spec.shrinkage),
    ]
    level = [] if spec.method == "none" else [TermBlock(LEVEL)]
    blocks = (
        *level,
        build_index_block(spec.source.lp),
        *(block for component in components for block in component.blocks),
    )
    reject_cluster_as_predictor(blocks, frame.cohort)
    return Design(
        blocks,
        reported=(
            *(coefficient for component in components for coefficient in component.reported),
            Coefficient.from_column(SHAPE, SHAPE),
        ),
        offset=INDEX if spec.method in ("none", "intercept") else None,
        firth=spec.firth,
        entry_level=spec.entry_level,
        notes=tuple(note for component in components for note in component.notes),
        cautions=tuple(caution for component in components for caution in component.cautions),
    )


def reject_cluster_as_predictor(blocks: Sequence[TermBlock], cohort: Cohort) -> None:
    """Raise `InputError` if `blocks` have a coefficient for a cluster of `cohort`."""
    cluster, terms = cohort.outcome.cluster, (term for block in blocks for term in block.terms)
    require(
        not any(isinstance(term, Indicator) and term.column == cluster for term in terms),
        f"{cluster!r} cannot be both a predictor and the cluster: its errors would be near 0.",
    )


def format_parameter_name(term: object) -> str:
    """Return the name of `term` in `params`, with a suffix if a built-in parameter has it too."""
    name = str(term)
    return f"{name} (predictor)" if name in ("intercept", "slope", "shape") else name


def _build_method_component(spec: Specification, frame: ModelFrame) -> _DesignComponent:
    """Return the design terms that `spec`'s method needs beyond an intercept and a slope.

    They are period-specific slopes, spline terms, or terms for the source's own predictors, built
    for the rows of `frame`. Other methods add none.
    """
    if spec.periods:
        return _build_period_component(frame, spec.periods)
    match spec.method:
        case "spline":
            return _build_spline_component(spec, frame)
        case "revise":
            return _build_revision_component(spec, frame)
        case "refit":
            return _build_refit_component(spec, frame)
    return _DesignComponent(reported=_INTERCEPT_AND_SLOPE)


def list_block_coefficients(block: TermBlock) -> list[Coefficient]:
    """Return a reported coefficient for each column of `block`, named by its label."""
    return [
        Coefficient.from_column(*pair) for pair in zip(block.labels, block.columns, strict=True)
    ]


def _build_predictor_component(
    prefix: str, terms: Sequence[Term], role: Role, shrinkage: Shrinkage, is_new: bool = True
) -> _DesignComponent:
    """Group `terms` into a block per predictor, so that a category's levels enter together.

    Each block is named by `prefix` and its predictor, and has this `role`, `shrinkage` and
    `is_new`.
    """
    terms_by_predictor: dict[str, list[Term]] = {}
    for term in terms:
        terms_by_predictor.setdefault(term.predictor, []).append(term)
    blocks = [
        TermBlock(
            f"{prefix} {name}",
            tuple(predictor_terms),
            tuple(map(format_parameter_name, predictor_terms)),
            role,
            shrinkage,
            is_new,
        )
        for name, predictor_terms in terms_by_predictor.items()
    ]
    coefficients = (row for block in blocks for row in list_block_coefficients(block))
    reported = {coefficient.name: coefficient for coefficient in coefficients}
    return _DesignComponent(blocks, [reported[format_parameter_name(term)] for term in terms])


def select_knots(spec: Specification, frame: ModelFrame) -> tuple[float, ...]:
    """Return `spec`'s fixed spline knots, or quantiles of the source's linear predictor.

    The quantiles are taken over the rows of `frame`, with any sampling weights.
    """
    if isinstance(spec.knots, tuple):
        return spec.knots
    count = spec.knots or (3 if frame.events < _MIN_EVENTS_FOR_FOUR_KNOTS else 4)
    return choose_spline_knots(
        EmpiricalDistribution(frame.index, frame.sample.sampling_weights), count
    )


def _build_spline_component(spec: Specification, frame: ModelFrame) -> _DesignComponent:
    """Return the nonlinear spline terms of the source's linear predictor in `frame`."""
    knots = select_knots(spec, frame)
    if len(knots) < 3:
        raise FitError(
            t"The source gives too few distinct risks for a spline. Use "
            t"{Setting('method', 'slope')}.",
        )
    nonlinear = tuple(Spline(spec.source.lp, knots, j) for j in range(len(knots) - 2))
    block = TermBlock(SPLINE, nonlinear, tuple(f"spline{j + 1}" for j in range(len(nonlinear))))
    return _DesignComponent([block], [*_INTERCEPT_AND_SLOPE, *list_block_coefficients(block)])


def _build_period_component(frame: ModelFrame, cuts: tuple[float, ...]) -> _DesignComponent:
    """Return a change of slope after each of `cuts` and, except for Cox, a change of level.

    Each period must have an event in `frame`. Its reported slope is the first plus its change.
    """
    event_times, names = frame.follow_up.exit[frame.follow_up.event], []
    for start, end in pairwise([0.0, *cuts, np.inf]):
        closing_bracket = "]" if end < np.inf else ")"
        names.append(f"({start:g}, {end:g}{closing_bracket}")
        if not ((start < event_times) & (event_times <= end)).any():
            raise FitError(
                t"The period {names[-1]} has no events. Choose other {Setting('periods')}."
            )
    first_period, *later_periods = names
    spans = list(zip(cuts, [*cuts[1:], None], strict=True))
    centred_index = Linear(-float(frame.index.mean()), (1.0,), (frame.source.lp,))
    slopes = TermBlock(
        PERIOD_SLOPES,
        tuple(During(centred_index, *span) for span in spans),
        tuple(f"The slope in {period}" for period in later_periods),
    )
    levels = TermBlock(
        PERIOD_LEVELS,
        tuple(During(ONE, *span) for span in spans),
        tuple(f"level {period}" for period in later_periods),
    )
    reported = [_INTERCEPT_AND_SLOPE[0], Coefficient.from_column(f"slope {first_period}", INDEX)]
    for period, column, level in zip(
        later_periods, slopes.columns, list_block_coefficients(levels), strict=True
    ):
        reported += [Coefficient(f"slope {period}", column, {INDEX: 1.0, column: 1.0}), level]
    return _DesignComponent([slopes, levels] if frame.family.has_intercept else [slopes], reported)


def _get_deviation_shrinkage(spec: Specification) -> Shrinkage:
    """Return how `spec` shrinks changes to the source model's own coefficients.

    These changes share one shrinkage factor, so ``own`` (one per term) becomes ``common``.
    """
    return "common" if spec.shrinkage == "own" else spec.shrinkage


def _build_revision_component(spec: Specification, frame: ModelFrame) -> _DesignComponent:
    """Return the candidate terms from which the ``revise`` method selects.

    Each is the deviation of one source predictor's coefficient from its recalibrated value. There
    are none if fewer than two predictors are estimable in `frame`.
    """
    ranges, cautions = _measure_estimable_terms(frame, is_refit=False)
    if len(ranges) < 2:
        note = "The source has one predictor, so its slope is all there is to revise."
        return _DesignComponent(reported=_INTERCEPT_AND_SLOPE, notes=[note], cautions=cautions)
    deviations = _build_predictor_component(
        "deviation", list(ranges), "candidate", _get_deviation_shrinkage(spec), is_new=False
    )
    reported = [*_INTERCEPT_AND_SLOPE, *deviations.reported]
    return _DesignComponent(deviations.blocks, reported, cautions=cautions)


def _build_refit_component(spec: Specification, frame: ModelFrame) -> _DesignComponent:
    """Return the design terms that re-estimate all the coefficients of `spec`'s source model.

    Each estimable term gets a deviation from its recalibrated coefficient, except the one with the
    largest effect over its range in `frame`, which the calibration slope determines. A term's
    reported coefficient is the slope times its published coefficient, plus its deviation.
    """
    ranges, cautions = _measure_estimable_terms(frame, is_refit=True)
    if not ranges:
        return _DesignComponent(reported=_INTERCEPT_AND_SLOPE, cautions=cautions)
    source = expand_switches(spec.source.lp)
    published = dict(zip(source.terms, source.coefficients, strict=True))
    strongest = max(ranges, key=lambda term: abs(published[term]) * ranges[term])
    other_terms = tuple(term for term in ranges if term is not strongest)
    labels = tuple(map(format_parameter_name, other_terms))
    block = TermBlock(
        "deviations", other_terms, labels, "extension", _get_deviation_shrinkage(spec)
    )
    deviation_columns = dict(zip(other_terms, block.columns, strict=True))
    reported = [Coefficient(INTERCEPT, INTERCEPT, {INTERCEPT: 1.0, INDEX: source.intercept})]
    for term in ranges:
        weights = {INDEX: published[term]}
        if term in deviation_columns:
            weights[deviation_columns[term]] = 1.0
        reported.append(Coefficient(format_parameter_name(term), INDEX, weights))
    return _DesignComponent([block] if other_terms else [], reported, cautions=cautions)


def _measure_estimable_terms(
    frame: ModelFrame, is_refit: bool
) -> tuple[dict[Term, float], list[str]]:
    """Return the range in `frame` of each estimable source term, and a caution about the others.

    If `is_refit` and no row has a category's reference level, the first level present replaces it.
    """
    terms = expand_switches(frame.source.lp).terms
    if not frame.family.has_intercept:  # A new baseline absorbs terms that depend only on time.
        terms = tuple(term for term in terms if term.columns)
    ranges = {term: float(np.ptp(term.values(frame.table))) for term in terms}
    for name in {term.column for term in terms if isinstance(term, Indicator)}:
        levels = [t for t in terms if isinstance(t, Indicator) and t.column == name and ranges[t]]
        if is_refit and levels and np.all(sum(level.values(frame.table) for level in levels)):
            ranges[levels[0]] = 0
    estimable = [term for term in terms if ranges[term]]
    if any(isinstance(term, Switch) for term in frame.source.lp.iter_subterms()):
        # The cohort may have few people, or none, in some groups that the source has equations for.
        values = {term: term.values(frame.table) for term in estimable}
        supported = {
            term: x
            for term, x in values.items()
            if np.count_nonzero(x[frame.sample.event]) >= MIN_LEVEL_SIZE
        }
        estimable = select_independent_terms(supported, frame.family, frame.sample)
    ranges = {term: ranges[term] for term in estimable}
    if not (fixed_names := [str(term) for term in terms if term not in ranges]):
        return ranges, []
    subject = ", ".join(fixed_names)
    if len(fixed_names) > _MAX_LISTED_TERMS:
        subject = f"Each of {len(fixed_names)} terms, such as {fixed_names[0]},"
    return ranges, [
        f"{subject} is the same for everyone here, bears on few events, or has no reference level, "
        "so it keeps its recalibrated coefficient."
    ]


def select_independent_terms(
    values: Mapping[Term, Array], family: Family, sample: Sample
) -> list[Term]:
    """Return the terms whose `values` in `sample` are neither constant nor collinear.

    Of collinear terms, the earlier ones are selected. `family` validates the sample.
    """
    columns = Columns(list(values.values()), list(map(str, values)))
    matrix = ModelMatrix(family, sample, {"terms": columns})
    independent = matrix.find_independent_columns([], ["terms"])
    return [term for term, name in zip(values, matrix.columns, strict=True) if name in independent]


def run_structure_tests(fits: NestedFits) -> dict[str, ChiSquareTest]:
    """Test the terms of `fits` beyond an intercept and a slope, keyed by null hypothesis.

    These are any spline terms, period-specific slopes, and revised or added predictors.
    """
    tests = {}
    for block, hypothesis in ((SPLINE, "no curvature"), (PERIOD_SLOPES, "constant slope")):
        if fits.design.has_block(block):
            other_blocks = [
                name for name in fits.design.get_free_block_names("recalibration") if name != block
            ]
            tests[hypothesis] = compare_nested_fits(
                fits.recalibrated, fits.fit_submodel(other_blocks)
            )
    if fits.extended:
        tests["no gain over recalibration"] = fits.gain
    return tests
