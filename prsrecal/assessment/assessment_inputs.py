"""Validate and prepare the inputs that `assess` and the resampling methods share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from prsrecal._core.arguments import validate_bool
from prsrecal._core.columns import TableLike
from prsrecal._core.exceptions import InputError, require, warn
from prsrecal._core.messages import Message, Setting, Text
from prsrecal.assessment.covariate_calibration import encode_covariate
from prsrecal.assessment.metric_store import EvidenceKind
from prsrecal.assessment.predictions import Predictions
from prsrecal.data import Cohort, Outcome, TimeToEvent, as_outcome
from prsrecal.data.predictors import Predictors, convert_to_terms, parse_formula_terms
from prsrecal.models import BinaryModel, Model
from prsrecal.models.term_classes import Term
from prsrecal.updating.hierarchical.by_group import validate_group_count


@dataclass(frozen=True)
class Stratifiers:
    """The validated arguments `by` and `along`, without duplicates."""

    groupings: tuple[str, ...] = ()
    along_terms: tuple[Term, ...] = ()

    @classmethod
    def from_arguments(
        cls, by: str | Sequence[str] | None, along: Predictors | None, data: TableLike
    ) -> Stratifiers:
        """Validate `by`, the columns that define subgroups, and convert `along` to model terms.

        `along` gives the covariates in `data` against which calibration is assessed.
        """
        if by is None:
            by = ()
        names = by if isinstance(by, list | tuple) else [by]
        for name in names:
            require(
                isinstance(name, str),
                t"{Setting('by')} takes the name of a column, or a list of names; "
                t"got {type(name).__name__}.",
            )
        terms = parse_formula_terms(convert_to_terms(along), data)
        return cls(tuple(dict.fromkeys(map(str, names))), tuple(dict.fromkeys(terms)))

    @property
    def columns(self) -> list[str]:
        """The data columns that the groupings and the terms read."""
        return [*self.groupings, *(column for term in self.along_terms for column in term.columns)]


def convert_to_named_models(models: Any) -> dict[str, Any]:
    """Return a mapping of `models` with string keys. A single one gets the name ``model``."""
    if not isinstance(models, Mapping):
        return {"model": models}
    require(models, "The dict of models is empty.")
    return {str(name): model for name, model in models.items()}


def build_cohorts(
    data: TableLike,
    outcome: Outcome | str,
    models: Sequence[Model],
    columns: list[str],
    stratifiers: Stratifiers,
    added_terms: Sequence[Term] = (),
) -> list[Cohort]:
    """Build and validate the cohort of each imputed copy of `data`.

    A cohort has the rows that are complete in `columns` and `stratifiers`, and in which the terms
    of `models` and `added_terms` can be evaluated. An `outcome` with no horizon takes the models'.
    """
    outcome = as_outcome(outcome, (model.horizon for model in models))
    columns = [*columns, *stratifiers.columns]
    terms = [*(model.lp for model in models), *added_terms, *stratifiers.along_terms]
    cohorts = Cohort.from_imputations(data, outcome, columns, snapshot=True, terms=terms)
    cohort = cohorts[0]
    cohort.require_competing_event_codes(models)
    for by in stratifiers.groupings:
        validate_group_count(cohort, by)
    for term in stratifiers.along_terms:
        encode_covariate(term, cohort.table)  # This raises if the column cannot be read.
    has_only_cases = cohort.events >= cohort.sample.n and not isinstance(outcome, TimeToEvent)
    if not cohort.events or has_only_cases:
        subject = "Everyone" if cohort.events else "No one"
        period = f" by time {cohort.horizon:g}" if cohort.horizon else ""
        remedy = "its coding and the units of time" if cohort.horizon else "its coding"
        raise InputError(
            f"{subject} has the event in {outcome.event!r}{period}, so there is nothing to assess. "
            f"Check {remedy}."
        )
    return cohorts


def is_lone_score_model(model: Model) -> bool:
    """Return whether `model` is binary and has only one predictor, such as a polygenic score.

    That risk score must have been supplied without a mapping to absolute risk.
    """
    return isinstance(model, BinaryModel) and model.is_lone_score


def classify_evidence(model: Model, cohort: Cohort, new_people: bool = False) -> EvidenceKind:
    """Return the kind of validation that assessing `model` on `cohort` is.

    It is "apparent" if the model was fitted to these data, and "unverified" if it was fitted to
    data that may overlap them. It is "external" if it was not fitted here, or if `new_people`
    states that no one in `cohort` was in its fit.
    """
    if model.fit and set(model.fit.data_digests) & set(cohort.compute_digests(model.columns)):
        return "apparent"
    if model.origin.fitted and not validate_bool("new_people", new_people):
        return "unverified"
    return "external"


def predict_models(
    models: Mapping[str, Model], kinds: Mapping[str, EvidenceKind], cohort: Cohort
) -> dict[str, Predictions]:
    """Return the predictions of each of `models` for `cohort`, by model name.

    `kinds` gives each model's kind of validation; "apparent" means it was fitted to `cohort`.
    """
    return {
        name: Predictions.from_model(model, cohort, kinds[name] == "apparent")
        for name, model in models.items()
    }


def collect_design_notes(models: Mapping[str, Model], cohorts: Sequence[Cohort]) -> list[Text]:
    """Return notes on how the design of `cohorts` affects the measures of `models`.

    A note on an outcome that does not match a model is also issued as a warning.
    """
    cohort, notes = cohorts[0], list[Text]()
    for name, model in models.items():
        if getattr(model, "competing", None) and cohort.may_censor_competing(cohort.horizon):
            notes.append(
                Message(
                    t"{name} allows for a competing event, but the outcome has no "
                    t"{Setting('cause')}. So its net risk is judged: that if no one had the "
                    t"competing event. To judge the risk that it predicts, give that event a code "
                    t"of its own.",
                )
            )
        weight_setting = model.fit and model.fit.weighted_by
        is_unweighted = cohort.sample.weights is None
        if weight_setting and is_unweighted and classify_evidence(model, cohort) == "apparent":
            notes.append(
                Message(
                    t"{name} was fitted to these data with {Setting(weight_setting)}, which this "
                    t"outcome lacks, so it will look miscalibrated. Give the same design.",
                )
            )
    for note in notes:
        warn(note)
    has_baseline_curve = any(getattr(model, "has_curve", False) for model in models.values())
    if cohort.sample.entry is not None and has_baseline_curve:
        notes.append(
            "With delayed entry, each risk depends on the age at entry too, so the slope, AUC "
            "and C are those of age and the index together. A fit's own slope is the index's, "
            "given age."
        )
    if len(cohorts) > 1:
        notes.append(f"The measures of {len(cohorts)} imputed copies were pooled by Rubin's rules.")
    return notes
