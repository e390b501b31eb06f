"""Choose the sections of a report, and their order."""

from collections.abc import Sequence

from prsrecal._core.messages import Text, render_text
from prsrecal.assessment.suppressed_assessment import SuppressedAssessment
from prsrecal.assessment.suppressed_decisions import SuppressedDecisions
from prsrecal.display.blocks import Caution, Footnote, Lead
from prsrecal.display.disclosure import DisclosureRule, describe_small_cohort
from prsrecal.report import (
    age_section,
    characteristics_section,
    covariate_section,
    decision_section,
    equation_section,
    group_section,
    methods_section,
    participant_section,
    performance_section,
    score_section,
    verdict_section,
)
from prsrecal.report.page import ReportBlock, Sections
from prsrecal.report.report_data import ContentOptions, ReportData
from prsrecal.report.wording import (
    build_measure_table,
)
from prsrecal.updating.suppressed_cohort import SuppressedCohort
from prsrecal.updating.suppressed_result import SuppressedResult


def build_sections(report: ReportData, rule: DisclosureRule, contents: ContentOptions) -> Sections:
    """Return the paragraphs, tables and figures of each section of `report`, by section title.

    `contents` selects the optional tables and figures, and `rule` hides small counts.
    """
    cohort = None if report.cohort is None else SuppressedCohort(report.cohort, rule)
    sections: dict[str, Sequence[ReportBlock]] = {
        "Verdict": [],
        "Participants": participant_section.build_section(report, rule, contents.flow),
    }
    if cohort is None:
        sections["Verdict"] = [Lead("No performance is reported.")]
    elif not cohort.is_reportable:
        lead = Lead("The cohort is too small for its results to be shown.")
        sections["Verdict"] = [lead, describe_small_cohort(rule)]
    else:
        scores = score_section.select_scores(report, contents.scores)
        sections["Characteristics"] = characteristics_section.build_section(report, rule, contents)
        sections["The score"] = score_section.build_section(report, rule, scores)
        if report.assessment is None:
            [result] = report.results.values()
            sections["Verdict"] = verdict_section.build_result_verdict(
                SuppressedResult(result, rule)
            )
            if result.effect is None and len(result.calibration):
                table = build_measure_table({"Source (external)": result.calibration})
                sections["Calibration"] = [table]
        else:
            suppressed = SuppressedDecisions(report.assessment, rule)
            sections |= _build_assessment_sections(report, suppressed, contents.thresholds)
        sections["Risk by age"] = age_section.build_section(report, scores)
    sections["Verdict"] = [*sections["Verdict"], *_build_cautions(report, cohort)]
    sections["Equation"] = equation_section.build_section(report, rule)
    sections["Methods"] = methods_section.build_section(report, rule)
    filled_titles = {
        title
        for title, blocks in sections.items()
        if any(not isinstance(block, Footnote) for block in blocks)
    }
    sections["TRIPOD+AI"] = methods_section.build_checklist_section(report, filled_titles)
    sections["Software"] = methods_section.build_software_section(report)
    return sections


def _build_assessment_sections(
    report: ReportData, suppressed: SuppressedDecisions, thresholds: Sequence[float]
) -> Sections:
    """Return the report's sections on model performance, by title.

    They cover the verdict, calibration, subgroups and decision analysis. `suppressed` is the
    assessment with its small counts hidden, and `thresholds` are the risk cut-offs for the
    classification and reclassification tables.
    """
    overall, model_names = suppressed.overall(), suppressed.store.risk_model_names
    extended = SuppressedAssessment(
        covariate_section.add_predictor_columns(report, suppressed.assessment), suppressed.rule
    )
    verdicts = {name: extended.decide_verdict(name) for name in model_names}
    performance_title = "Calibration" if model_names else "Performance"
    return {
        "Verdict": verdict_section.build_assessment_verdict(report, overall, verdicts),
        performance_title: performance_section.build_section(overall),
        "By horizon": performance_section.build_horizon_section(overall),
        "Results by group": group_section.build_section(suppressed),
        "Along other columns": covariate_section.build_section(extended, verdicts),
        "Decision curve": [decision_section.build_curve_figure(overall)] if model_names else [],
        "Thresholds": decision_section.build_threshold_section(overall, thresholds),
        "Reclassification": decision_section.build_reclassification_section(overall, thresholds),
    }


def _build_cautions(report: ReportData, cohort: SuppressedCohort | None) -> list[Caution]:
    """Return the report's warnings: omitted analyses, cautions from fits, and failed resamples.

    `cohort` hides the small counts in the last two. If it is None, they are left out.
    """
    notes = [caution for result in report.results.values() for caution in result.details.cautions]
    failures = report.assessment.analysis.failure_messages if report.assessment else {}
    for name, reasons in failures.items():
        # The reasons are omitted, because one may quote a person's value.
        notes.append(f"The fit of {name!r} failed in {sum(reasons.values()):,} of its resamples.")
    messages = cohort.suppress_notes(dict.fromkeys(notes)) if cohort else []
    texts: list[Text] = [*report.limitations, *messages]
    return [Caution(render_text(text)) for text in texts]
