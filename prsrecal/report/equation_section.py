"""Build the report's equations, with the coefficients and tests behind them."""

from dataclasses import replace
from typing import Any

import pandas as pd

from prsrecal import plots
from prsrecal._core.messages import Count, Message
from prsrecal.data.display_labels import DisplayLabels
from prsrecal.display.blocks import Code, Footnote, Heading
from prsrecal.display.counts import CountDependent, EventCount
from prsrecal.display.disclosure import SHOW_ALL, DisclosureRule
from prsrecal.display.number_formats import format_estimate, format_table
from prsrecal.display.suppression import suppress_small_counts
from prsrecal.models import Model
from prsrecal.models.baseline_curves import StepBaseline
from prsrecal.models.baselines import iter_curves
from prsrecal.models.term_classes import Column
from prsrecal.report.page import ReportBlock, ReportFigure
from prsrecal.report.report_data import ReportData
from prsrecal.report.wording import (
    describe_hidden_groups,
    format_model_name,
    label_group_index,
)
from prsrecal.updating import result_summary
from prsrecal.updating.closed_test import ClosedResult
from prsrecal.updating.hierarchical.context_result import ContextResult
from prsrecal.updating.hierarchical.group_result import GroupResult
from prsrecal.updating.result import Result
from prsrecal.updating.suppressed_result import SuppressedResult


def _format_equation(model: Model, rule: DisclosureRule) -> str:
    """Return the equation of `model` as text that is safe to publish.

    A step-function baseline hazard is replaced by a note if any printed increment may rest on fewer
    events than the disclosure `rule` allows.
    """
    text = model.equation()
    replacement = f"a step function with few events, which {SHOW_ALL} lists"
    for cause in getattr(model, "causes", ()):
        for _, curve in iter_curves(cause.baseline):
            if isinstance(curve, StepBaseline):
                listing = CountDependent(
                    str(curve), curve.count_printed_events().tolist(), replacement
                )
                text = text.replace(str(curve), suppress_small_counts(listing, rule))
    return text


def build_section(report: ReportData, rule: DisclosureRule) -> list[ReportBlock]:
    """Return the report's section with each model's equation, fitted coefficients and tests.

    `rule` hides small counts.
    """
    blocks: list[ReportBlock] = []
    printed: list[tuple[Model, str]] = []
    for name in sorted(report.models, key=lambda name: name not in report.results):
        if report.assessment and name in report.assessment.analysis.comparators.values():
            continue
        model = report.models[name]
        abbreviated = model
        if any(
            model.lp in printed_model.lp.iter_subterms() and f"\n{model.lp} if " in text
            for printed_model, text in printed
        ):
            abbreviated = replace(model, lp=Column(f"{model.lp}, as above"))
        printed.append((model, _format_equation(abbreviated, rule)))
        blocks += [Heading(format_model_name(name, report.display_labels)), Code(printed[-1][1])]
        result = report.results.get(name)
        if result is not None:
            blocks += _build_estimate_blocks(SuppressedResult(result, rule), report.display_labels)
        elif (fit := model.fit) and report.cohort is None:
            text = f"It was fitted with method {fit.method!r} ({fit.family}) to {fit.outcome}"
            if fit.n and fit.events:
                counts = Message(
                    t", in {Count(fit.n)} people with {EventCount(fit.events, fit.n)} events"
                )
                text += suppress_small_counts(counts, rule).render()
            blocks.append(f"{text}.")
    if any("H0" in block for block in blocks if isinstance(block, Code)):
        blocks.append(
            Footnote("A long baseline is listed at round times; the saved model has it whole.")
        )
    return blocks


def _build_estimate_blocks(
    suppressed: SuppressedResult[Result], labels: DisplayLabels
) -> list[ReportBlock]:
    """Return the report's tables of the coefficients and hypothesis tests of one fitted update.

    `suppressed` is the fit with its small counts hidden. The result is empty if its cohort has too
    few events or non-events to publish.
    """
    if not suppressed.cohort.is_reportable:
        return []
    result, blocks = suppressed.result, list[ReportBlock]()
    if isinstance(result, GroupResult) and suppressed.groups is not None:
        blocks.append(_build_group_table(result, labels))
        blocks += describe_hidden_groups(suppressed.groups, suppressed.cohort.rule, labels)
        blocks.append(result_summary.describe_group_spread(result.spread))
    else:
        blocks += result_summary.build_coefficient_blocks(result)
    if isinstance(result, ContextResult):
        blocks += _build_context_figures(result)
    if result.effect is not None:
        blocks += [result_summary.describe_score_effect(result.details)]
    if len(tests := result.tests):
        names = {"statistic": "Chi-square", "p_value": "p"}
        is_closed_test = isinstance(result, ClosedResult)
        heading = "Method, against the largest model" if is_closed_test else "Hypothesis tested"
        blocks.append(format_table(tests).rename(columns=names).rename_axis(heading))
    return blocks


def _build_context_figures(result: ContextResult) -> list[ReportBlock]:
    """Plot how up to four fitted effects vary with the effect modifiers (context) of `result`.

    The effects are those of the added predictors; failing those, the slope of the source model's
    linear predictor; and failing that, the baseline risk.
    """
    effects = [name for name in result.ratios.index.unique("effect") if name != "level"]
    if not effects:
        effects = ["level"]
    elif effects[0] == "slope" and len(effects) > 1:
        effects = effects[1:]
    blocks: list[ReportBlock] = []
    for effect in effects[:4]:
        count = len(result.ratios.xs(effect, level="effect").index.unique("column"))

        def draw_panels(ax: Any, effect: str = effect, count: int = count) -> Any:
            """Replace `ax` by `count` plots of `effect`, one per effect modifier."""
            figure = ax.figure
            figure.clear()
            return plots.context(result, figure.subplots(1, count, squeeze=False), effect=effect)[0]

        caption = f"The fitted effect of {effect} along each column, with a pointwise 95% band."
        blocks.append(ReportFigure.from_plot(draw_panels, (6.4, 2.8), caption))
    return blocks


def _build_group_table(result: GroupResult, labels: DisplayLabels) -> pd.DataFrame:
    """Tabulate each subgroup's coefficients in `result`, with their intervals.

    "Alone" is the estimate from that subgroup only, and "in use" is the one in the final model,
    which may be partially pooled. Subgroups with small counts must already have been removed.
    """
    groups, columns = result.groups, {}
    for name in result.varying:
        title = name.capitalize() if name in ("intercept", "slope") else labels.format_name(name)
        for column, heading in ((f"raw_{name}", f"{title}, alone"), (name, f"{title}, in use")):
            estimates = groups[[column, f"{column}_lower", f"{column}_upper"]]
            estimates = estimates.set_axis(["estimate", "lower", "upper"], axis=1)
            columns[heading] = [format_estimate(row, 2) for row in estimates.itertuples()]
    if not columns:
        return pd.DataFrame()
    return label_group_index(pd.DataFrame(columns, index=groups.index), labels)
