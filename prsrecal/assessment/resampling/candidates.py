"""The estimators and fixed models that one resampling method compares."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from prsrecal._core.columns import TableLike
from prsrecal._core.exceptions import FitError, InputError, require, warn
from prsrecal._core.messages import Message, Setting, Text
from prsrecal.assessment.analysis_metadata import AnalysisMetadata
from prsrecal.assessment.assessment_inputs import (
    Stratifiers,
    build_cohorts,
    classify_evidence,
    collect_design_notes,
    convert_to_named_models,
    is_lone_score_model,
    predict_models,
)
from prsrecal.assessment.comparators import add_comparators, format_comparator_notes
from prsrecal.assessment.metric_store import EvidenceKind, MetricStore
from prsrecal.assessment.predictions import Predictions, attach_censoring_weights
from prsrecal.data import Cohort, Outcome
from prsrecal.models import Model, ModelLike, as_model
from prsrecal.models.imputed_copies import Imputed
from prsrecal.models.input_scales import validate_input_scales
from prsrecal.models.input_validation import collect_panel_scales
from prsrecal.updating.estimator import Estimator, fit_result
from prsrecal.updating.result import Result

type CandidatesLike = Estimator[Result] | Mapping[str, Estimator[Result] | ModelLike]
"""An estimator, or estimators and fixed models by name."""
FIT_FAILURES = (FitError, InputError)
"""The exceptions that count as one failed fit, and do not stop the other fits."""


@dataclass(frozen=True)
class Candidates:
    """Estimators and fixed models, validated by fitting the estimators to the whole cohort."""

    cohorts: list[Cohort]
    """The cohort of each imputed copy."""
    estimators: dict[str, Estimator[Result]]
    models: dict[str, Model]
    """The fixed models, and each estimator's model of the whole cohort."""
    results: dict[str, Result]
    has_model_level: bool
    comparators: dict[str, str]
    new_people: bool

    @classmethod
    def from_arguments(
        cls,
        estimator: CandidatesLike,
        data: TableLike,
        outcome: Outcome | str,
        stratifiers: Stratifiers,
        fold_column: str | None = None,
        *,
        new_people: bool = False,
    ) -> Candidates:
        """Validate the arguments of a resampling method, and fit each estimator to all of `data`.

        `fold_column` is a column that defines the folds, which the cohort must also hold.
        """
        arguments, comparators = add_comparators(convert_to_named_models(estimator))
        estimators, fixed_models = dict[str, Estimator[Result]](), dict[str, Model]()
        columns = list[str]()
        for name, argument in arguments.items():
            if isinstance(argument, Estimator):
                estimators[name] = argument.resolve_terms_and_horizon(data, outcome)
                columns += estimators[name].columns
            else:
                fixed_models[name] = as_model(argument)
                columns += fixed_models[name].columns
        require(estimators, "Give an estimator to resample. For a model that is fixed, use assess.")
        if fold_column:
            columns.append(fold_column)
        sources = _get_sources(estimators)
        terms = [term for name in estimators for term in estimators[name].terms]
        known_models = [*sources, *fixed_models.values()]
        cohorts = build_cohorts(data, outcome, known_models, columns, stratifiers, terms)
        cohorts[0].require_known_matching(
            not stratifiers.groupings
            and all(estimators[name].has_lone_score for name in estimators)
            and all(map(is_lone_score_model, fixed_models.values()))
        )
        require(
            all(classify_evidence(source, cohorts[0]) != "apparent" for source in sources),
            "The source was itself fitted to `data`, so the validation samples overlap its "
            "training data. Pass the estimator that produced the source.",
        )

        results = {name: fit_result(estimators[name], cohorts) for name in estimators}
        cautions = [caution for result in results.values() for caution in result.details.cautions]
        for caution in dict.fromkeys(cautions):
            warn(caution)
        models = {
            name: results[name].model if name in results else fixed_models[name]
            for name in arguments
        }
        for model in models.values():
            validate_input_scales(cohorts[0].table, collect_panel_scales(model), strict=False)
        has_model_level = isinstance(estimator, Mapping)
        candidates = cls(
            cohorts, estimators, models, results, has_model_level, comparators, new_people
        )
        if cohorts[0].horizon is None:
            return candidates
        weighted_cohorts = [
            attach_censoring_weights(cohort, predictions.values())
            for cohort, predictions in zip(cohorts, candidates.predict_cohorts(), strict=True)
        ]
        return replace(candidates, cohorts=weighted_cohorts)

    @property
    def cohort(self) -> Cohort:
        """The first imputed copy of the cohort."""
        return self.cohorts[0]

    @property
    def worker_cohorts(self) -> list[Cohort]:
        """The `cohorts` with only the fields that a worker process needs."""
        return [Cohort(cohort.table, cohort.sample, cohort.outcome) for cohort in self.cohorts]

    def predict_cohorts(self) -> list[dict[str, Predictions]]:
        """Return each model's predictions in each imputed copy, from fits to the whole cohort."""
        kinds = self._classify_models("apparent")
        return [predict_models(self.models, kinds, cohort) for cohort in self.cohorts]

    def build_store(
        self, estimator_kind: EvidenceKind, predictions: list[dict[str, Predictions]]
    ) -> MetricStore:
        """Return the `MetricStore` that computes performance measures from `predictions`.

        `estimator_kind` is the type of validation of the refitted models, such as
        ``cross-validated``.
        """
        return MetricStore(
            cohorts=self.cohorts,
            predictions=predictions,
            models=self.models,
            kinds=self._classify_models(estimator_kind),
            has_model_level=self.has_model_level,
        )

    def build_metadata(self, design_note: str) -> AnalysisMetadata:
        """Return an assessment's metadata: the whole-cohort fits, the models to compare, and notes.

        `design_note` is a sentence that describes the resampling, and becomes the first note.
        """
        notes: list[Text] = [design_note, *format_comparator_notes(self.comparators)]
        source_kinds = [
            classify_evidence(source, self.cohort, self.new_people)
            for source in _get_sources(self.estimators)
        ]
        if "unverified" in source_kinds:
            notes.append(
                Message(
                    t"The source was fitted locally. If that fit saw some of these people, no "
                    t"resample is new to it, and the results are too good. If it saw none, say so "
                    t"with {Setting('new_people', True)}.",
                )
            )
        notes += collect_design_notes(self.models, self.cohorts)
        return AnalysisMetadata(
            results=self.results, note_messages=tuple(notes), comparators=self.comparators
        )

    def bind_cohort(self, resample: Callable[..., Any], **settings: Any) -> Callable[..., Any]:
        """Bind these people and `settings` to `resample`, so that it takes only the estimators.

        `resample` is `cross_validate` or `bootstrap`. The result repeats the analysis for other
        estimators.
        """
        tables = [cohort.full_table or cohort.table for cohort in self.cohorts]
        data = (
            tables[0]
            if len(tables) == 1
            else Imputed(tables).with_imputed_masks(self.cohort.imputed_masks)
        )
        return partial(
            resample, data=data, outcome=self.cohort.outcome, new_people=self.new_people, **settings
        )

    def _classify_models(self, estimator_kind: EvidenceKind) -> dict[str, EvidenceKind]:
        """Return each model's type of validation, such as ``external`` or ``apparent``, by name.

        Every estimator gets `estimator_kind`. A fixed model's type depends on its training data.
        """
        return {
            name: estimator_kind
            if name in self.estimators
            else classify_evidence(model, self.cohort, self.new_people)
            for name, model in self.models.items()
        }


def count_failures(
    failures: Mapping[str, Sequence[Message]], resample_count: int
) -> dict[str, dict[Message, int]]:
    """Count each estimator's `failures` by message, and warn with the most common message.

    Raises `FitError` if an estimator failed in all `resample_count` resamples.
    """
    counts = {name: Counter(messages) for name, messages in failures.items() if messages}
    for name, counter in counts.items():
        reason = counter.most_common(1)[0][0]
        message = Message(
            t"{name} failed in {counter.total()} of {resample_count} resamples. {reason}"
        )
        if counter.total() >= resample_count:
            raise FitError(message)
        warn(message)
    return {name: dict(counter) for name, counter in counts.items()}


def _get_sources(estimators: Mapping[str, Estimator[Result]]) -> list[Model]:
    """Return the original (source) models that the `estimators` update."""
    return [source for estimator in estimators.values() for source in estimator.sources.values()]
