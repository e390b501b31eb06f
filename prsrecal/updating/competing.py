"""The competing hazard of an updated survival model."""

from collections.abc import Iterator
from copy import replace

import numpy as np

from prsrecal._core.exceptions import FitError, require
from prsrecal._core.messages import Count, Message, Setting, Text
from prsrecal.data import Cohort
from prsrecal.fitting.design import INTERCEPT, SHAPE
from prsrecal.fitting.fit_options import FitOptions
from prsrecal.models import BinaryModel, Model, SurvivalModel
from prsrecal.models.baselines import StratifiedBaseline
from prsrecal.models.term_algebra import flatten_term
from prsrecal.models.term_classes import During, Indicator, Linear, Link, Spline, Switch, Term
from prsrecal.updating.method_designs import build_nested_fits, select_independent_terms
from prsrecal.updating.specification import Specification

MIN_EVENTS_PER_COEFFICIENT = 10
"""The competing events that each coefficient needs, or else a simpler model is fitted."""
_UNRECORDED_NOTE = (
    "Follow-up continues past competing events, so the updated hazard already allows for them, "
    "and the source's competing hazard is dropped."
)


def attach_competing_hazard(
    model: Model, spec: Specification, cohort: Cohort, options: FitOptions
) -> tuple[Model, list[Text]]:
    """Return `model` with a hazard for the competing event in `cohort`, and notes on its origin.

    If the source (the model that `spec` updates) has a competing hazard, it is recalibrated;
    otherwise a Cox model is fitted. The largest model with 10 competing events per coefficient is
    used, by the fast solver with `options`. Nothing is fitted for a binary or subdistribution
    model, or if `cohort` has no competing event.
    """
    source = spec.source
    if isinstance(model, BinaryModel) or isinstance(source, BinaryModel) or source.subdistribution:
        return model, []
    published, is_competing_event = source.competing, cohort.sample.competing
    if published and spec.method != "none" and has_unrecorded_competing_events(cohort):
        require(
            cohort.sample.entry is None,
            t"With delayed entry, a model with a competing hazard cannot be updated on follow-up "
            t"that continues past competing events. Record them, with {Setting('cause')} or "
            t"{Setting('death')}, or use the time since entry as the time scale.",
        )
        return replace(model, competing=None), [_UNRECORDED_NOTE]
    if is_competing_event is None or not is_competing_event.any() or spec.method == "none":
        notes: list[Text] = ["The source's competing hazard is kept as it is."] if published else []
        return replace(model, competing=published), notes
    if not model.has_curve:
        return model, []
    competing_cohort = cohort.with_competing_as_event()
    events = competing_cohort.events
    if published:
        candidate_specs = _list_recalibration_specs(spec, published)
        action = t"The source's competing hazard was recalibrated to {Count(events)} events"
    else:
        candidate_specs = _list_cox_specs(spec, source, model, competing_cohort)
        action = t"The competing hazard is a Cox model of {Count(events)} events in this cohort"
    for candidate in candidate_specs:
        try:
            fits = build_nested_fits(candidate, competing_cohort, replace(options, solver="fast"))
            slope_count = len(set(fits.full.estimated) - {INTERCEPT, SHAPE})
            if events >= MIN_EVENTS_PER_COEFFICIENT * slope_count or candidate.candidates:
                assert isinstance(fits.model, SurvivalModel)
                scope = "in its level and slope" if slope_count else "in its level only"
                if slope_count and not published:
                    scope = f"on {', '.join(dict.fromkeys(fits.model.lp.columns))}"
                competing = replace(fits.model, horizon=None)
                return replace(model, competing=competing), [Message(t"{action}, {scope}.")]
        except FitError as error:
            last_error = error
    raise FitError(t"The competing hazard could not be fitted. {last_error.message}")


def has_unrecorded_competing_events(cohort: Cohort) -> bool:
    """Return whether people in `cohort` stay at risk after a competing event.

    The outcome declares that, or implies it by censoring no one before the horizon.
    """
    if cohort.sample.competing is not None or cohort.competing_events == "censored":
        return False
    return not cohort.may_censor_competing(cohort.horizon)


def _list_recalibration_specs(spec: Specification, published: SurvivalModel) -> list[Specification]:
    """List the recalibrations to try for the `published` competing hazard, in order.

    The first updates intercept and slope, and is omitted if `spec.method` is "intercept". The last
    updates only the intercept.
    """
    level = Specification(published, spec.family, "intercept")
    return [level] if spec.method == "intercept" else [replace(level, method="slope"), level]


def _list_cox_specs(
    spec: Specification, source: SurvivalModel, updated: SurvivalModel, competing_cohort: Cohort
) -> list[Specification]:
    """Specify Cox models to try for the competing event, from most to fewest predictors.

    That event is coded as the event in `competing_cohort`. The models use the separate predictors
    of `source` and `updated`, not their linear predictors: age affects death from other causes, but
    a risk score for one disease need not. With too few events for all the terms, forward selection
    chooses among them. `spec` gives the kind of baseline hazard.
    """
    strata = source.baseline if isinstance(source.baseline, StratifiedBaseline) else None
    null_specs = [
        Specification(SurvivalModel(Linear(), baseline), spec.competing_family, "intercept")
        for baseline in dict.fromkeys([strata, None])
    ]
    # A term is estimable only if it varies among the people with a competing event.
    cases = competing_cohort.take_subgroup(np.flatnonzero(competing_cohort.sample.event))
    predictors = dict.fromkeys([*_extract_predictors(source.lp), *_extract_predictors(updated.lp)])
    values = {term: term.values(cases.table) for term in predictors}
    terms = tuple(select_independent_terms(values, spec.competing_family, cases.sample))
    if not terms or competing_cohort.events < MIN_EVENTS_PER_COEFFICIENT:
        return null_specs
    selection_spec = replace(null_specs[0], candidates=terms)
    if competing_cohort.events < MIN_EVENTS_PER_COEFFICIENT * len(terms):
        return [selection_spec, *null_specs]
    return [replace(null_specs[0], add=terms, shrinkage=None), selection_spec, *null_specs]


def _extract_predictors(lp: Term) -> Iterator[Term]:
    """Yield the individual predictor terms of the linear predictor `lp`, without coefficients.

    Conversions between link scales, splines of a linear combination, and period- or group-specific
    terms are unwrapped. A group-specific term also yields its non-reference group indicators.
    """
    for term in flatten_term(lp).terms:
        if isinstance(term, Switch):
            yield from (Indicator(term.column, level, term.levels) for level in term.levels[1:])
        is_index_spline = isinstance(term, Spline) and isinstance(term.term, Linear)
        is_link_change = isinstance(term, Link) and term.source != "risk"
        if is_index_spline or is_link_change or isinstance(term, Switch | During):
            for child in term.get_children():
                yield from _extract_predictors(child)
        else:
            yield term
