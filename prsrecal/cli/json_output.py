"""Select the fields of ``--json`` from the suppressed views of results and assessments."""

from collections.abc import Sequence
from typing import Any

from prsrecal._core.messages import Count
from prsrecal._version import __version__
from prsrecal.assessment.assessment import Assessment
from prsrecal.assessment.resampling.bootstrap_optimism import Bootstrap
from prsrecal.assessment.suppressed_decisions import SuppressedDecisions
from prsrecal.display.disclosure import DisclosureRule, describe_small_cohort
from prsrecal.display.suppression import suppress_small_counts
from prsrecal.files import FlowStep
from prsrecal.inference.estimates import ChiSquareTest, tabulate_rows
from prsrecal.updating.closed_test import ClosedResult
from prsrecal.updating.result import Result
from prsrecal.updating.suppressed_cohort import SuppressedCohort
from prsrecal.updating.suppressed_result import SuppressedResult

_RESULT_ATTRIBUTES = (
    *("params", "bse", "pvalues", "llf", "shrinkage", "coefficients", "calibration", "tests"),
    *("effect", "aft", "by_period", "groups", "spread", "ratios"),
)
"""The attributes of a result that become fields, if it has them."""


def build_cohort_fields(
    analysis: Result | Assessment, flow: Sequence[FlowStep], rule: DisclosureRule
) -> dict[str, Any]:
    """Return the JSON fields that count the people, events and exclusions in `analysis`.

    `flow` is the participant flow through the joined files. The disclosure `rule` suppresses small
    counts.
    """
    cohort = SuppressedCohort(analysis, rule)
    totals = cohort.suppress_flow_totals([step.removed for step in flow[1:]])
    steps = [
        {
            "label": step.label,
            "remaining": total,
            "removed": suppress_small_counts(Count(step.removed), rule),
            "unused": suppress_small_counts(Count(step.unused), rule),
        }
        for step, total in zip(flow, totals, strict=False)
    ]
    return {
        "n": cohort.people,
        "events": cohort.events if cohort.is_reportable else None,
        "excluded": {row.reason: row.left_out for row in cohort.exclusions if not row.is_empty},
        "exclusions": {
            row.reason: {"left_out": row.left_out, "events": row.events, "in_all": row.in_all}
            for row in cohort.exclusions
        },
        "imputations": analysis.imputations,
        "flow": steps,
        "min_count": rule.min_count,
        "version": __version__,
    }


def build_result_fields(result: Result, rule: DisclosureRule) -> dict[str, Any]:
    """Return the JSON fields of the fitted `result`: its method, equation, notes and estimates.

    The tables of estimates are omitted if the cohort is too small for the disclosure `rule`.
    """
    suppressed = SuppressedResult(result, rule)
    result, details = suppressed.result, suppressed.result.details
    fields: dict[str, Any] = {
        "method": result.method,
        "family": result.family,
        "solver": result.solver,
        "equation": result.model.equation(),
        "notes": details.notes,
        "cautions": details.cautions,
    }
    if not suppressed.cohort.is_reportable:
        return fields | {"notes": [*details.notes, describe_small_cohort(rule)]}
    fields["conf_int"] = result.conf_int()
    tables = {name: getattr(result, name, None) for name in _RESULT_ATTRIBUTES}
    if isinstance(result, ClosedResult):
        tables["tests"] = result.tests.join(result.effect_sizes)
        tables["source_tests"] = tabulate_rows(details.calibration.tests, ChiSquareTest)
    return fields | {name: table for name, table in tables.items() if table is not None}


def build_assessment_fields(
    assessment: Assessment, rule: DisclosureRule, thresholds: Sequence[float]
) -> dict[str, Any]:
    """Return the JSON fields of `assessment`: its notes and its tables of performance measures.

    The disclosure `rule` suppresses results that rest on small counts. `thresholds` are the risk
    thresholds for the decision tables, such as net benefit.
    """
    suppressed, analysis = SuppressedDecisions(assessment, rule), assessment.analysis
    notes = suppressed.notes
    failures = {
        name: {reason.render() if reason else "failed": count for reason, count in counts.items()}
        for name, counts in suppressed.failures.items()
    }
    fields: dict[str, Any] = {
        "kind": assessment.kind,
        "seed": analysis.seed,
        "notes": notes,
        "failures": failures,
    }
    if not suppressed.cohort.is_reportable:
        return fields | {"notes": [*notes, describe_small_cohort(rule)]}
    overall = suppressed.overall()
    fields |= {"notes": [*notes, *suppressed.hidden_group_notes], "metrics": overall.metrics}
    if assessment.by:
        fields |= {"groups": suppressed.metrics, "counts": suppressed.counts}
    elif assessment.groupings:
        fields["groups"] = {by: suppressed.split(by).metrics for by in assessment.groupings}
        fields["counts"] = {by: suppressed.split(by).counts for by in assessment.groupings}
    if analysis.along_terms:
        fields |= {"along": overall.along, "along_curves": overall.along_curves}
        if assessment.by:
            fields["along_in_groups"] = suppressed.along
    if assessment.horizons:
        fields["by_horizon"] = suppressed.by_horizon
    if len(pooled := suppressed.meta_analysis()):
        fields["meta_analysis"] = pooled
    if isinstance(assessment, Bootstrap):
        fields["coefficients"] = assessment.coefficients
    if len(assessment.models) > 1:
        fields["differences"] = overall.differences
    return fields | suppressed.build_tables(thresholds)
