"""Build the report's opening section, which states the verdict on each model."""

from collections.abc import Mapping

from prsrecal.assessment.assessment_summary import EVIDENCE_DESCRIPTIONS
from prsrecal.assessment.metric_store import Cell
from prsrecal.assessment.suppressed_assessment import SuppressedAssessment
from prsrecal.assessment.verdict import Verdict
from prsrecal.assessment.verdict_text import format_details, format_status
from prsrecal.display.blocks import LabelledParagraph, Lead
from prsrecal.display.number_formats import format_interval
from prsrecal.inference.estimates import Estimate
from prsrecal.report.page import ReportBlock
from prsrecal.report.report_data import ReportData
from prsrecal.report.wording import format_model_heading, get_measure_label
from prsrecal.updating.result import Result
from prsrecal.updating.source_verdict import (
    GROUP_HOMOGENEITY,
    decide_source_verdict,
    format_source_verdict,
)
from prsrecal.updating.suppressed_result import SuppressedResult


def build_result_verdict(suppressed: SuppressedResult[Result]) -> list[ReportBlock]:
    """Return the report's conclusion on whether the model was miscalibrated before its update.

    This serves a report without a separate validation, so it uses the calibration tests stored in
    the fit. `suppressed` is that fit with its small counts hidden. If the source model had no risks
    to test, the text says only that the fitted model has not been validated.
    """
    details = suppressed.result.details
    measures, tests = details.calibration.measures, dict(details.calibration.tests)
    if details.score_effect or not measures:
        return [Lead("The model was fitted to this cohort, and has not been validated here.")]
    if suppressed.groups is not None and not suppressed.groups.is_complete:
        tests.pop(GROUP_HOMOGENEITY, None)  # It includes the hidden groups.
    verdict = decide_source_verdict(measures, tests)
    status = "shows no clear error in its overall level or spread"
    if verdict.is_rejected_overall:
        status = "is miscalibrated"
    elif verdict.rejected_hypotheses:
        status = "is miscalibrated in at least one group or period, though not clearly overall"
    return [Lead(f"The source {status}."), format_source_verdict(measures, verdict)]


def build_assessment_verdict(
    report: ReportData, overall: SuppressedAssessment, verdicts: Mapping[str, Verdict]
) -> list[ReportBlock]:
    """Return the report's conclusion, then a paragraph on each model's performance.

    `overall` is the whole-cohort assessment with its small counts hidden, and `verdicts` has the
    calibration test results of each risk model. An update that adds predictors also gets a
    paragraph on their gain in discrimination.
    """
    blocks: list[ReportBlock] = [_build_lead(report, overall, verdicts)]
    for name in report.models:
        kind, sentences = overall.kinds[name], []
        if kind != "external":
            sentences.append(EVIDENCE_DESCRIPTIONS[kind].render())
        if name in verdicts and kind != "apparent":
            subject = "The source" if name in report.sources else "The model"
            labels = report.display_labels
            sentences.append(format_details(verdicts[name], subject, labels, overall.outcome))
        sentences.append(_describe_discrimination(overall.get_estimates(Cell(name))))
        blocks.append(LabelledParagraph(format_model_heading(name, overall), " ".join(sentences)))
    for name, comparator in overall.analysis.comparators.items():
        blocks.append(_describe_added_predictors(overall, name, comparator))
    return blocks


def _build_lead(
    report: ReportData, overall: SuppressedAssessment, verdicts: Mapping[str, Verdict]
) -> Lead:
    """Return the report's opening paragraph, which says whether each model is miscalibrated.

    `verdicts` has the calibration test results by model name, and the assessment `overall` says how
    each model was validated.
    """

    def describe_status(name: str) -> str:
        """Return the phrase that follows the model's name to state its calibration verdict.

        If the model `name` predicts no risks, or was checked only in its training data, the phrase
        says that instead.
        """
        if not report.models[name].has_risks:
            return "is a raw score, with no risks to check"
        if overall.kinds[name] == "apparent":
            return "has been checked only in the data that it was fitted to"
        if overall.kinds[name] == "unverified":
            return f"{format_status(verdicts[name])}, in people who may not be new to it"
        return format_status(verdicts[name])

    updates, sources = list(report.results), report.sources
    main_models = set(report.models) - set(overall.analysis.comparators.values())
    if len(sources) == len(updates) == 1 and len(main_models) == 2:
        subjects = {sources[0]: "The source", updates[0]: "The updated model"}
    elif len(report.models) == 1:
        subjects = dict.fromkeys(report.models, "The model")
    else:
        subjects = {name: f"“{report.display_labels.format_name(name)}”" for name in report.models}
    return Lead(" ".join(f"{text} {describe_status(name)}." for name, text in subjects.items()))


def _describe_added_predictors(
    overall: SuppressedAssessment, name: str, comparator: str
) -> LabelledParagraph:
    """State the change in AUC, or else Harrell's C, from the predictors that an update added.

    `name` is the updated model in the assessment `overall`, and `comparator` is the same update
    without those predictors.
    """
    gains = overall.store.compute_differences(Cell(name), Cell(comparator))
    labels = overall.analysis.display_labels
    measure = "auc" if "auc" in gains else "harrell_c"
    change = format_interval(gains[measure], 3) if measure in gains else "an unknown amount"
    text = (
        f"They change the {get_measure_label(measure)} by {change}. That compares "
        f"“{labels.format_name(name)}” with “{labels.format_name(comparator)}”, the same update "
        "without them; the rest of any gain over the source is from recalibration."
    )
    return LabelledParagraph("The new predictors", text)


def _describe_discrimination(measures: Mapping[str, Estimate]) -> str:
    """State the AUC in `measures`, or else Harrell's C; return "" if it has no estimate."""
    measure = "auc" if "auc" in measures else "harrell_c"
    if not (value := format_interval(measures[measure])):
        return ""
    return f"Its {get_measure_label(measure)} is {value}, where 0.5 is ranking people by chance."
