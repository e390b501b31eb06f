"""Normalize an assessment, a result or a model into the inputs of a report."""

from collections.abc import Mapping, Sequence
from copy import replace
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from prsrecal._core.columns import TableLike
from prsrecal._core.exceptions import InputError, require, warn
from prsrecal._core.messages import Setting
from prsrecal.assessment.assess_models import assess
from prsrecal.assessment.assessment import Assessment
from prsrecal.assessment.assessment_edits import add_model, rename_model
from prsrecal.assessment.assessment_inputs import classify_evidence
from prsrecal.assessment.resampling.cross_validation import cross_validate
from prsrecal.data import Cohort, TimeToEvent
from prsrecal.data.display_labels import DEFAULT_DISPLAY_LABELS, DisplayLabels
from prsrecal.files.table_joins import FlowStep
from prsrecal.models import BinaryModel, Model, SurvivalModel
from prsrecal.models.term_classes import Term
from prsrecal.updating.hierarchical.by_group import ByGroup, validate_group_count
from prsrecal.updating.hierarchical.group_result import GroupResult
from prsrecal.updating.result import Result

UPDATED, RECALIBRATED = "updated", "recalibrated"
_DEFAULT_FOLD_COUNT = 10
"""The default of `folds` in `write_report`; any other value counts as set by the caller."""
_NO_DATA = (
    "This report was written without the data, so it has no plots and does not show how the "
    "updated model does in new people. Give `data` to write_report to add them."
)
_NO_HORIZON = (
    "The outcome has no horizon, so no risks could be checked: the report has no calibration plot "
    "and no cross-validation. Fit again with a horizon to add them."
)
_NO_ASSESSMENT = (
    "This report describes a model alone, and says nothing of how well it predicts. Assess it in "
    "a cohort, and report that assessment."
)


@dataclass(frozen=True)
class ContentOptions:
    """The arguments of `write_report` that select optional tables and figures."""

    flow: Sequence[FlowStep]
    characteristics: Sequence[str] | None
    data: TableLike | None
    """The table of the characteristics that the analysis did not read."""
    scores: Sequence[Term] | None
    thresholds: Sequence[float]

    def validate_against(self, report: ReportData) -> None:
        """Raise `InputError` if an option needs data or an assessment that `report` lacks."""
        if not report.copies:
            is_set_by_option = {
                "characteristics": bool(self.characteristics),
                "score": bool(self.scores),
            }
            _reject_unused_options(
                is_set_by_option,
                "it has no people. Give a result with its `data`, or an assessment",
            )
        if not (report.assessment and report.assessment.store.risk_model_names):
            _reject_unused_options(
                {"thresholds": bool(self.thresholds)}, "it has no assessment of risks"
            )


@dataclass(frozen=True)
class ReportData:
    """Models by name, the results that made some of them, and their assessment if there is one."""

    models: dict[str, Model]
    results: dict[str, Result] = field(default_factory=dict)
    assessment: Assessment | None = None
    limitations: tuple[str, ...] = ()
    """Messages that say which analyses the report omits, and why."""
    copies: Sequence[Cohort] = ()
    """One cohort per imputation, or none if the report has no individual data."""
    display_labels: DisplayLabels = DEFAULT_DISPLAY_LABELS

    @classmethod
    def from_subject(
        cls,
        subject: Any,
        data: TableLike | None,
        by: str | None,
        seed: int | None,
        folds: int,
        new_people: bool,
    ) -> ReportData:
        """Collect the models and assessment of `subject`: an assessment, a result or a model.

        A result is assessed in `data`, if given. `by`, `seed`, `folds` and `new_people` are as in
        `write_report`; one that does not apply to `subject` raises `InputError`.
        """
        is_set_by_option = {
            "data": data is not None,
            "seed": seed is not None,
            "folds": folds != _DEFAULT_FOLD_COUNT,
        }
        is_set_by_option["new_people"] = new_people
        if isinstance(subject, Assessment):
            is_set_by_option["seed"] = seed not in (None, subject.seed)
            _reject_unused_options(is_set_by_option, "an assessment is already made")
            return _add_reference_models(subject, subject.results, by)
        if isinstance(subject, Result) and data is not None:
            return _assess_result(subject, data, by, seed, folds, new_people)
        is_set_by_option["by"] = by is not None
        if isinstance(subject, Result):
            _reject_unused_options(is_set_by_option, "there is no `data` to cross-validate in")
            return cls({UPDATED: subject.model}, {UPDATED: subject}, limitations=(_NO_DATA,))
        require(
            isinstance(subject, BinaryModel | SurvivalModel),
            f"A report takes an assessment, a result or a model; got {type(subject).__name__}.",
        )
        _reject_unused_options(
            is_set_by_option, "a model names no outcome. Report assess(model, data, outcome)"
        )
        return cls({"model": subject}, limitations=(_NO_ASSESSMENT,))

    def with_labels(self, labels: Mapping[Any, str] | None, time_unit: str | None) -> ReportData:
        """Return a copy whose display labels include `labels` and `time_unit`."""
        if self.assessment is None:
            return replace(
                self, display_labels=DEFAULT_DISPLAY_LABELS.with_overrides(labels, time_unit)
            )
        assessment = (
            self.assessment.labelled(labels, time_unit) if labels or time_unit else self.assessment
        )
        return replace(
            self, assessment=assessment, display_labels=assessment.analysis.display_labels
        )

    @property
    def group_column(self) -> str | None:
        """The name of the first grouping column, or None if there are no groups."""
        if self.assessment:
            return next(iter(self.assessment.groupings), None)
        estimators = (result.estimator for result in self.results.values())
        return next(
            (estimator.column for estimator in estimators if isinstance(estimator, ByGroup)), None
        )

    @property
    def cohort(self) -> Assessment | Result | None:
        """The assessment, or else the first fit, that describes the analysed people.

        It supplies ``n``, ``events``, ``outcome`` and ``excluded``. It is None if the report
        describes a model alone.
        """
        return self.assessment or next(iter(self.results.values()), None)

    @property
    def title(self) -> str:
        """The default heading: the type of report, the event and the horizon."""
        if self.cohort is None:
            return "Risk equation"
        outcome, labels = self.cohort.outcome, self.display_labels
        title = "Recalibration report" if self.results else "Validation report"
        event, horizon = labels.describe_event(outcome), getattr(outcome, "horizon", None)
        if horizon and labels.infer_time_unit(outcome):
            return f"{title}: {event or 'risk'} within {labels.format_duration(outcome, horizon)}"
        return f"{title}: {event}" if event else title

    @cached_property
    def sources(self) -> list[str]:
        """The names of the original models, from which the report's updated models were derived."""
        source_models = [
            source
            for result in self.results.values()
            for source in result.estimator.sources.values()
        ]
        return [
            name
            for name, model in self.models.items()
            if name not in self.results and model in source_models
        ]


def _reject_unused_options(is_set_by_option: dict[str, bool], reason: str) -> None:
    """Raise `InputError` if the caller set an argument that this report cannot use.

    `is_set_by_option` maps each inapplicable argument of `write_report` to whether it was set, and
    `reason` says in the message why they do not apply.
    """
    names = [f"`{name}`" for name, is_set in is_set_by_option.items() if is_set]
    if names:
        raise InputError(f"The report has no use for {' or '.join(names)}: {reason}.")


def _assess_result(
    result: Result, data: TableLike, by: str | None, seed: int | None, folds: int, new_people: bool
) -> ReportData:
    """Assess `result` in `data`, grouped by the column `by`, and return the report's inputs.

    In its training data, the estimator is cross-validated with `folds` and `seed`. In other data,
    the fitted model is assessed. `new_people` is as in `assess`.
    """
    results, outcome = {UPDATED: result}, result.outcome
    horizons = [outcome.horizon] if isinstance(outcome, TimeToEvent) else [1.0]
    copies = Cohort.from_imputations(
        data, outcome, result.estimator.columns, terms=result.estimator.terms
    )
    if not any([*horizons, *(source.horizon for source in result.estimator.sources.values())]):
        warn(_NO_HORIZON)
        return ReportData(
            {UPDATED: result.model}, results, limitations=(_NO_HORIZON,), copies=copies
        )
    if by is None and isinstance(result, GroupResult):
        by = str(result.groups.index.name)
    is_source_unchanged = result.method == "none" and copies[0].sample.n == result.n
    if is_source_unchanged or classify_evidence(result.model, copies[0]) == "apparent":
        compared_models = _prepend_comparator(
            result.estimator, result.estimator.drop_new_predictors()
        )
        assessment = cross_validate(
            compared_models, data, outcome, folds, seed, by=by, new_people=new_people
        )
    else:
        reason = "the result was not fitted to these data, so it is assessed as it stands"
        _reject_unused_options(
            {"seed": seed is not None, "folds": folds != _DEFAULT_FOLD_COUNT}, reason
        )
        source_models = {
            name: source
            for name, source in result.estimator.sources.items()
            if name != UPDATED and not set(source.columns) <= set(result.model.columns)
        }
        compared_models = _prepend_comparator(result, result.details.comparator)
        assessment = assess(
            source_models | compared_models, data, outcome, by, new_people=new_people
        )
    return _add_reference_models(assessment, results, by)


def _prepend_comparator(update: object, comparator: object) -> dict[str, Any]:
    """Return the models to compare, as ``{"recalibrated": comparator, "updated": update}``.

    `comparator` is the same update without its added predictors. It is omitted if None.
    """
    if comparator is None:
        return {UPDATED: update}
    return {RECALIBRATED: comparator, UPDATED: update}


def _add_reference_models(
    assessment: Assessment, results: dict[str, Result], by: str | None
) -> ReportData:
    """Add the models against which each update is compared, and return the report's inputs.

    `results` has the fitted updates by name. `assessment` gains their original (source) models and,
    where available, the comparator: the same update without its added predictors. `by` names the
    grouping column.
    """
    if results and not assessment.store.has_model_level:
        result = results["model"]
        comparator = result.estimator.drop_new_predictors()
        if comparator and assessment.analysis.rerun:
            compared_models = _prepend_comparator(result.estimator, comparator)
            assessment = _replace_analysis(
                assessment.analysis.rerun(compared_models),
                display_labels=assessment.analysis.display_labels,
            )
        else:
            assessment = rename_model(assessment, "model", UPDATED)
            if result.details.comparator:
                assessment = (
                    add_model(assessment, RECALIBRATED, result.details.comparator) or assessment
                )
        results = {UPDATED: result}
    has_new_predictors = UPDATED in results and results[UPDATED].estimator.drop_new_predictors()
    if has_new_predictors and RECALIBRATED in assessment.models:
        comparators = {UPDATED: RECALIBRATED, **assessment.analysis.comparators}
        assessment = _replace_analysis(assessment, comparators=comparators)
    results = {
        key: result
        for key, result in results.items()
        if key not in assessment.analysis.comparators.values()
    }
    limitations = []
    for name, result in results.items():
        for role, source in result.estimator.sources.items():
            if source not in [
                model for key, model in assessment.models.items() if key not in results
            ]:
                source_name = role if role not in assessment.models else f"{role} of {name}"
                if (with_source := add_model(assessment, source_name, source)) is None:
                    limitations.append(
                        f"The source of {name!r} could not be assessed in these people."
                    )
                assessment = with_source or assessment
    models = assessment.models | {name: result.model for name, result in results.items()}
    return ReportData(
        models,
        results,
        _apply_grouping(assessment, by),
        tuple(limitations),
        assessment.store.cohorts,
    )


def _replace_analysis(assessment: Assessment, **changes: Any) -> Assessment:
    """Return a copy of `assessment` with `changes` to its settings, the fields of `analysis`."""
    return replace(assessment, analysis=replace(assessment.analysis, **changes))


def _apply_grouping(assessment: Assessment, by: str | None) -> Assessment:
    """Return `assessment` grouped by the column `by`.

    If `by` is None, an ungrouped assessment uses the column of a `ByGroup` or the site column.
    """
    is_grouping_fixed = (
        assessment.by or assessment.groupings or "bootstrap-corrected" in assessment.kinds.values()
    )
    if by is None and not is_grouping_fixed:
        estimators = (result.estimator for result in assessment.results.values())
        by = next(
            (estimator.column for estimator in estimators if isinstance(estimator, ByGroup)),
            assessment.analysis.site_column,
        )
    if by is None or by == assessment.by:
        return assessment
    if by in assessment.groupings:
        return assessment.split(by)
    require(
        not is_grouping_fixed and by in assessment.store.cohort.table.columns,
        t"This assessment cannot be split by {by!r} afterwards. Give {Setting('by')} when making "
        t"it.",
    )
    validate_group_count(assessment.store.cohort, by)
    return replace(assessment, groupings=(by,))
