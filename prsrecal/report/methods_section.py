"""Build the report's methods, TRIPOD+AI checklist and software sections."""

import platform
from importlib.metadata import version

import pandas as pd

from prsrecal._core.messages import Text
from prsrecal._version import __version__
from prsrecal.assessment.assessment import Assessment
from prsrecal.assessment.comparators import format_comparator_notes
from prsrecal.assessment.suppressed_metrics import list_tested_groupings
from prsrecal.data import Binary, Outcome, TimeToEvent
from prsrecal.data.calendar import Dates
from prsrecal.data.display_labels import DisplayLabels
from prsrecal.data.predictors import convert_to_terms
from prsrecal.display.blocks import Footnote
from prsrecal.display.disclosure import SHOW_ALL, DisclosureRule
from prsrecal.report.page import ReportBlock, TextTable
from prsrecal.report.report_data import ReportData
from prsrecal.updating.closed_test import ClosedTest
from prsrecal.updating.estimator import Estimator
from prsrecal.updating.estimators import Recalibration
from prsrecal.updating.hierarchical.by_context import ByContext
from prsrecal.updating.hierarchical.by_group import ByGroup
from prsrecal.updating.hierarchical.context_basis import ATTAINED_AGE
from prsrecal.updating.result import Result
from prsrecal.updating.result_summary import describe_shrinkage
from prsrecal.updating.stacking import Stack
from prsrecal.updating.suppressed_cohort import SuppressedCohort, format_prevalence

_METHOD_DESCRIPTIONS = {
    "none": "The source was kept as it is",
    "intercept": "The level of risk was estimated again, with the source as an offset",
    "slope": "The level of risk and a slope for the source's linear predictor were estimated",
    "spline": "A restricted cubic spline of the source's linear predictor was fitted",
    "revise": "The source was recalibrated, and changes to its coefficients were selected forward",
    "refit": "Every coefficient was estimated again",
    "stack": "The sources' linear predictors were combined, with no risk model's weight below 0",
}
_TRIPOD_ITEMS = (
    ("11", "Missing data", "Participants"),
    ("12c", "Building and internal validation", "Methods"),
    ("12d, 23b", "Differences between groups", "Results by group"),
    ("12e", "Measures of performance", "Methods"),
    ("12f", "How the model was updated", "Methods"),
    ("12g, 22", "The full model, and how it predicts", "Equation"),
    ("20a, 21", "Flow, numbers and events", "Participants"),
    ("20b", "Characteristics, and missing values", "Characteristics"),
    ("23a", "Performance, with intervals", "Calibration"),
    ("24", "The updated model and its performance", "Calibration, Equation"),
)


def build_section(report: ReportData, rule: DisclosureRule) -> list[ReportBlock]:
    """Return the report's Methods paragraphs: the study design, model updates and validation.

    `rule` hides small counts. The result is empty for a model without a cohort.
    """
    if (cohort := report.cohort) is None:
        return []
    suppressed = SuppressedCohort(cohort, rule)
    blocks: list[ReportBlock] = [
        _describe_design(cohort.outcome, cohort.imputations, report.display_labels)
    ]
    for name, result in report.results.items():
        notes = [note.render() for note in suppressed.suppress_notes(result.details.notes)]
        prefix = (
            [f"Model {report.display_labels.format_quoted_name(name)}:"]
            if len(report.results) > 1
            else []
        )
        if result.n != cohort.n:
            notes.append("The people in this fit are not exactly those in whom it was assessed.")
        blocks.append(
            " ".join(
                [
                    *prefix,
                    *_describe_estimator(result.estimator, result, report.display_labels),
                    *notes,
                ]
            )
        )
    if report.assessment:
        blocks.append(_describe_assessment(report.assessment, suppressed))
    if rule.is_active:
        blocks.append(
            f"Counts under {rule.min_count:,} are hidden, as are totals and groups that would "
            "reveal one. In plots, points and bars are merged until none rests on fewer. "
            f"To show everything, write the report with {SHOW_ALL} (--min-count 0)."
        )
    return blocks


def _describe_design(outcome: Outcome, imputation_count: int, labels: DisplayLabels) -> str:
    """Return the Methods paragraph on `outcome`, the sampling design and missing data.

    An `imputation_count` above 1 means multiple imputation, and otherwise a complete-case analysis.
    """
    event = labels.get_event_label(outcome) or repr(outcome.event)
    if isinstance(outcome, Binary):
        sentences = [f"The outcome was {event}, yes or no."]
        if outcome.matched is False:
            sentences.append("Controls were not matched to cases.")
        if outcome.prevalence:
            sentences.append(
                f"Cases and controls were weighted to a prevalence of {format_prevalence(outcome)}."
            )
    elif outcome.dates:
        sentences = [
            f"The outcome was {event}.",
            *_describe_follow_up_dates(outcome, outcome.dates, labels),
        ]
    else:
        sentences = [
            f"The outcome was the time, {labels.format_quoted_name(outcome.time)}, to {event}."
        ]
        if outcome.entry:
            sentences.append(
                f"People were at risk from {labels.format_quoted_name(outcome.entry)}."
            )
        if outcome.cause is not None:
            sentences.append(
                f"That was the code {outcome.cause!r}, and other causes were competing events."
            )
        if outcome.horizon:
            sentences.append(
                f"Follow-up was cut at {labels.format_duration(outcome, outcome.horizon)} from "
                "entry."
            )
    if outcome.weighting:
        sentences.append(
            f"Estimates used the sampling weights {outcome.weighting}, with robust errors."
        )
    if outcome.survey_strata:
        sentences.append(f"Errors allowed for sampling within {outcome.survey_strata!r}.")
    if outcome.cluster:
        sentences.append(f"Errors allowed for clustering by {outcome.cluster!r}.")
    missing_data_text = "Anyone missing a value in use was left out; nothing was imputed."
    if imputation_count > 1:
        missing_data_text = (
            f"Missing values were multiply imputed, in {imputation_count} copies. "
            "Ratios were pooled as logarithms, proportions as logits, and tests by the D2 rule "
            "(Li et al. 1991). In resampling, a person's copies stayed together."
        )
    return " ".join([*sentences, missing_data_text])


def _describe_follow_up_dates(
    outcome: TimeToEvent, dates: Dates, labels: DisplayLabels
) -> list[str]:
    """Return sentences on how `dates` define the follow-up of `outcome`, using `labels`."""
    end_descriptions = [repr(name) for name in (*dates.events, dates.death, dates.lost) if name]
    if dates.ends:
        end_descriptions.append(
            " or ".join(f"{day} in {group}" if group else day for group, day in dates.ends)
        )
    elif dates.end:
        end_descriptions.append(repr(dates.end))
    sentences = [
        f"Follow-up ran from {labels.format_quoted_name(dates.start)} "
        f"to the first of {', '.join(end_descriptions)}. "
        "People with the event before the start were left out."
    ]
    if dates.death:
        sentences.append(
            f"Death was {'a competing event' if outcome.cause else 'taken as censoring'}."
        )
    if dates.birth:
        sentences.append("Age was the time scale.")
    if outcome.horizon:
        sentences.append(f"Follow-up was cut after {outcome.horizon:g} years.")
    return sentences


def _describe_estimator(estimator: Estimator, result: Result, labels: DisplayLabels) -> list[str]:
    """Return the Methods sentences on how the updating method `estimator` produced `result`.

    A wrapper such as `ByGroup` also describes the estimator that it wraps. `labels` supplies the
    display names of columns.
    """
    if isinstance(estimator, ByGroup):
        pooling_clause = (
            "with partial pooling, so that small groups borrow strength from the rest"
            if estimator.pooling == "partial"
            else "each group on its own"
        )
        return [
            *_describe_estimator(estimator.estimator, result, labels),
            f"It was fitted by {labels.format_quoted_name(estimator.column)}, {pooling_clause}.",
        ]
    if isinstance(estimator, ByContext):
        columns = (
            "attained age" if value == ATTAINED_AGE else labels.format_name(value)
            for value in convert_to_terms(estimator.context)
        )
        return [
            *_describe_estimator(estimator.estimator, result, labels),
            f"Its level and effects varied with {', '.join(columns)}: as three-knot splines of "
            "numbers, and by the levels of categories. That variation was shrunk by normal priors, "
            "whose SDs were averaged over their posterior.",
        ]
    method = result.method
    if isinstance(estimator, ClosedTest):
        selection_text = (
            f"A closed test at level {estimator.alpha:g} (Vergouwe et al., Stat Med 2017) chose "
            f"the simplest update that the data did not reject, {method!r}."
        )
        return [
            selection_text,
            *_describe_estimator(getattr(result, "chosen", estimator.estimator), result, labels),
        ]
    family_clause = "" if method == "none" else f", by {result.details.family.description}"
    sentences = [f"{_METHOD_DESCRIPTIONS[method]}{family_clause}."]
    if isinstance(estimator, Recalibration):
        added_terms, candidates = (
            convert_to_terms(estimator.add),
            convert_to_terms(estimator.candidates),
        )
        if added_terms:
            sentences.append(
                f"These predictors were added: {', '.join(map(labels.format_name, added_terms))}."
            )
        if candidates:
            sentences.append(
                f"These were candidates: {', '.join(map(labels.format_name, candidates))}."
            )
        if candidates or method == "revise":
            sentences.append(f"Forward selection added a term at p < {estimator.entry_level:g}.")
        if periods := getattr(estimator, "periods", None):
            sentences.append(
                f"The slope could change at {', '.join(f'{value:g}' for value in periods)}."
            )
        if getattr(estimator, "firth", False):
            sentences.append("The likelihood had Firth's penalty.")
    if isinstance(estimator, Stack) and estimator.add:
        sentences.append(
            "The covariates were "
            f"{', '.join(map(labels.format_name, convert_to_terms(estimator.add)))}."
        )
    if result.shrinkage < 1:
        sentences.append(describe_shrinkage(method, result.shrinkage))
    return sentences


def _describe_assessment(assessment: Assessment, cohort: SuppressedCohort) -> str:
    """Return the Methods paragraph on how the models in `assessment` were validated and measured.

    `cohort` hides the small counts in the assessment's notes.
    """
    labels = assessment.analysis.display_labels
    kinds, sentences = set(assessment.kinds.values()), []
    if "cross-validated" in kinds:
        sentences.append(
            "Each update was cross-validated: every step of it was repeated in every fold, and the "
            "held-out risks were pooled. Its intervals treat those risks as fixed. For the AUC and "
            "C, each person was ranked by their place in the cohort, or group, under the fit "
            "that left them out. So an update that keeps every rank keeps the source's AUC."
        )
    if "bootstrap-corrected" in kinds:
        sentences.append("Each update's measures were corrected for optimism by the bootstrap.")
    comparator_labels = {
        labels.format_name(model_name): labels.format_name(comparator_name)
        for model_name, comparator_name in assessment.analysis.comparators.items()
    }
    labelled_notes = dict[Text, Text](
        zip(
            format_comparator_notes(assessment.analysis.comparators),
            format_comparator_notes(comparator_labels),
            strict=False,
        )
    )
    notes = [labelled_notes.get(note, note) for note in assessment.analysis.note_messages]
    sentences += [note.render() for note in cohort.suppress_notes(notes)]
    if any(model.has_risks for model in assessment.models.values()):
        sentences.append(
            "Calibration was judged by the ratio of observed to expected risk, "
            "calibration-in-the-large, the calibration slope and a restricted cubic spline curve; "
            "overall accuracy by the Brier score; and usefulness by net benefit. The verdict comes "
            "from score tests of the level, the slope and the curve's shape, and from any tests in "
            "groups, along columns and at other horizons. With a weighted Bonferroni correction, "
            "these together call a right model wrong about 5% of the time."
        )
        sentences += [
            f"Each group by {labels.format_quoted_name(by)} was assessed on its own, and its "
            "level and slope were tested unless the small-count rule hides it."
            for by in list_tested_groupings(assessment)
        ]
    if isinstance(assessment.outcome, Binary):
        sentences.append("Discrimination was judged by the AUC.")
    elif assessment.outcome.horizon is None:
        sentences.append("Discrimination was judged by Harrell's and Uno's C.")
    else:
        sentences.append(
            "Discrimination was judged by the AUC at the horizon, and by Harrell's and Uno's C. "
            "People were weighted by the inverse of their Kaplan-Meier chance of being observed to "
            f"the horizon, {_describe_censoring(assessment.outcome)}."
        )
        if assessment.outcome.cause is not None:
            sentences.append("So weighted, the observed risk is an Aalen-Johansen estimate.")
    return " ".join(sentences)


def _describe_censoring(outcome: TimeToEvent) -> str:
    """Return a clause that says what the censoring weights of `outcome` are conditional on."""
    if outcome.censoring == "marginal":
        return "from one curve for everyone"
    return " and ".join(["given predicted risk", *map(repr, outcome.censoring_columns)])


def build_checklist_section(report: ReportData, section_titles: set[str]) -> list[ReportBlock]:
    """Tabulate the section of `report` that covers each item of the TRIPOD+AI reporting checklist.

    `section_titles` names the sections that have content. An item that none of them covers is
    marked "Not in this report".
    """
    if report.cohort is None:
        return []
    kinds = set(report.assessment.kinds.values() if report.assessment else ())
    validated_kinds = kinds - {"apparent", "unverified"}
    prerequisites = {
        "12c": report.results and validated_kinds - {"external"},
        "12e": report.assessment,
        "12f": report.results,
        "24": any(
            report.assessment and report.assessment.kinds[name] in validated_kinds
            for name in report.results
        ),
    }
    rows = {}
    for item, topic, location in _TRIPOD_ITEMS:
        location = (
            location.replace("Calibration", "Performance")
            if "Performance" in section_titles
            else location
        )
        is_covered = prerequisites.get(item, True) and set(location.split(", ")) <= section_titles
        rows[item] = topic, location if is_covered else "Not in this report"
    table = pd.DataFrame(
        list(rows.values()), pd.Index(list(rows), name="Item"), ["Topic", "Section"]
    )
    note = (
        "Item numbers are those of TRIPOD+AI (Collins et al., BMJ 2024;385:e078378). A paper "
        "needs the other items too: among them the setting, dates, eligibility, definitions of the "
        "outcome and predictors, reasons for the sample size, and how this cohort differs from the "
        "source's."
    )
    return [TextTable(table), Footnote(note)]


def build_software_section(report: ReportData) -> list[ReportBlock]:
    """List the software versions and the random seed of `report`."""
    libraries = ("numpy", "pandas", "scipy", "statsmodels", "lifelines", "matplotlib")
    library_versions = ", ".join(f"{name} {version(name)}" for name in libraries)
    seed = report.assessment and report.assessment.seed
    return [
        f"prsrecal {__version__} on Python {platform.python_version()}, with {library_versions}.",
        "No seed: nothing was drawn at random." if seed is None else f"Seed: {seed}.",
    ]
