"""Build the summary of a fit's result: plain, by group, by context or from a closed test."""

from collections.abc import Mapping
from typing import Protocol, runtime_checkable

import pandas as pd

from prsrecal._core.messages import Message
from prsrecal.display.blocks import Code, DisplayBlock, Heading
from prsrecal.display.disclosure import DisclosureRule, describe_small_cohort
from prsrecal.display.rendering import Summary
from prsrecal.inference.estimates import ChiSquareTest, Estimate, tabulate_rows
from prsrecal.updating.result_details import ResultDetails
from prsrecal.updating.source_verdict import (
    GROUP_HOMOGENEITY,
    decide_source_verdict,
    format_source_verdict,
)
from prsrecal.updating.suppressed_result import ResultMembers, SuppressedResult

GROUP_SUMMARY_COLUMNS = (
    "n",
    "events",
    "source_oe_ratio",
    "source_oe_events",
    "ratio_per_sd",
    "borrowed",
)
"""The columns of `GroupResult.groups` that describe a group and are not coefficients."""
_REMARK_ALPHA = 0.05
"""The significance level at which a test gets a sentence of its own."""
_MAX_PRINTED_RATIO = 1e9
"""A ratio beyond this or its reciprocal, such as per unit of a tiny score, is omitted."""


@runtime_checkable
class GroupMembers(Protocol):
    """The members that `GroupResult` adds to `Result`."""

    @property
    def groups(self) -> pd.DataFrame:
        """The counts and coefficients of each group."""

    @property
    def spread(self) -> Mapping[str, float]:
        """The SD between groups of each coefficient."""

    @property
    def varying(self) -> list[str]:
        """The names of the coefficients that vary by group."""


def summarize_result(result: ResultMembers, min_count: int) -> Summary:
    """Return the summary of `result`, with counts under `min_count` suppressed."""
    rule = DisclosureRule(min_count)
    suppressed = SuppressedResult(result, rule)
    result, details = suppressed.result, suppressed.result.details
    is_fine_gray = result.model.subdistribution and not details.family.has_intercept
    title = "Fine-Gray" if is_fine_gray else details.family.title
    blocks: list[DisplayBlock] = [
        Heading(f"{title} recalibration, method {details.method!r}"),
        suppressed.cohort.describe_people(),
    ]
    equation = [Heading("Updated equation"), Code(result.model.equation())]
    if suppressed.cohort.is_reportable:
        blocks += [*_build_estimate_blocks(result), *equation, *_build_source_blocks(result)]
        if tests := details.calibration.tests:
            heading = "Robust tests" if details.is_robust else "Tests"
            blocks += [Heading(heading), tabulate_rows(tests, ChiSquareTest)]
    else:
        blocks += [describe_small_cohort(rule), *equation]
    if notes := [*details.notes, *details.cautions]:
        blocks += [Heading("Notes"), *map(Message, notes)]
    return Summary.from_blocks(blocks)


def _build_estimate_blocks(result: ResultMembers) -> list[DisplayBlock]:
    """Return the blocks of the summary that depend on the estimator of `result`."""
    if isinstance(result, GroupMembers):
        return _build_group_blocks(result, result.details)
    blocks: list[DisplayBlock] = []
    if (effect_sizes := getattr(result, "effect_sizes", None)) is not None:  # a ClosedResult
        blocks += [
            f"The closed test kept {result.details.method!r}. Each method is tested against the "
            "largest model. A large cohort rejects differences too small to matter, so read each "
            "p-value with the typical factor by which that method's odds or hazards are off.",
            pd.concat([result.tests, effect_sizes], axis=1),
        ]
    return blocks + build_coefficient_blocks(result)


def _build_group_blocks(result: GroupMembers, details: ResultDetails) -> list[DisplayBlock]:
    """Return the groups' counts, and a table by group for each coefficient of `result`."""
    groups = result.groups
    pooling = "with partial pooling" if result.spread else "each on its own"
    introduction = f"Fitted by {groups.index.name!r}, {pooling}."
    if _is_rejected(details, GROUP_HOMOGENEITY):
        introduction += (
            " The groups clearly differ, so the overall figures below hide errors in some."
        )
    blocks: list[DisplayBlock] = [
        introduction,
        groups[[column for column in GROUP_SUMMARY_COLUMNS if column in groups]],
    ]
    for name in result.varying:
        headers = {f"raw_{name}": f"raw_{name}", f"raw_{name}_se": "raw_se", name: name}
        headers |= {f"{name}_lower": "lower", f"{name}_upper": "upper"}
        blocks.append(groups[list(headers)].rename(columns=headers))
    return [*blocks, describe_group_spread(result.spread)]


def build_coefficient_blocks(result: ResultMembers) -> list[DisplayBlock]:
    """Return the coefficients of `result` and their meaning; for `ByContext`, its ratios."""
    details = result.details
    if (extremes := getattr(result, "extremes", None)) is not None:  # a ContextResult
        varies = _is_rejected(details, "nothing varies")
        return [
            f"The effects {'clearly vary' if varies else 'show no clear variation'} with the "
            f"context. These are {details.family.scale} ratios per SD, and for the level against "
            "the mean. The slope's is per SD of the source's linear predictor.",
            extremes,
        ]
    table = pd.concat([result.params, result.bse, result.conf_int()], axis=1)
    blocks: list[DisplayBlock] = [table, _interpret_coefficients(result)]
    has_one_horizon = any(source.has_one_horizon for source in result.estimator.sources.values())
    if (aft := result.aft) is not None and len(table) and not has_one_horizon:
        blocks += ["On the log-time scale, where perfect is 0, -1, 1:", aft]
    if "re-estimated" in details.step_predictors:
        blocks += [
            f"{describe_shrinkage(details.method, details.shrinkage)} The estimates above "
            "are before shrinkage; the equation is after.",
            result.coefficients,
        ]
    return blocks


def _build_source_blocks(result: ResultMembers) -> list[DisplayBlock]:
    """Return the summary's headings, text and tables on the model before updating.

    They give its calibration, or for a score with no risks its odds or hazard ratios.
    """
    details = result.details
    blocks: list[DisplayBlock] = []
    if details.score_effect:
        table = tabulate_rows(details.score_effect).drop(columns="se")
        in_range = (table["upper"] < _MAX_PRINTED_RATIO) & (table["lower"] > 1 / _MAX_PRINTED_RATIO)
        blocks += [Heading("The score"), describe_score_effect(details), table[in_range]]
    elif measures := details.calibration.measures:
        verdict = decide_source_verdict(measures, details.calibration.tests)
        text = format_source_verdict(measures, verdict)
        blocks += [Heading("The source in these data"), text, tabulate_rows(measures)]
    if (period_table := result.by_period) is not None:
        text = "Events by period of the time scale, against the source."
        if _is_rejected(details, "constant O/E") and details.family.has_intercept:
            text += " The ratio changes with time: one constant factor is not enough."
        blocks += [text, period_table]
    return blocks


def _is_rejected(details: ResultDetails, hypothesis: str) -> bool:
    """Return whether `details` has a test of `hypothesis` that is significant."""
    test = details.calibration.tests.get(hypothesis)
    return test is not None and test.p_value < _REMARK_ALPHA


def _interpret_coefficients(result: ResultMembers) -> str:
    """Explain the coefficients of `result` if it is a plain recalibration; otherwise return ""."""
    method, params, family = result.details.method, result.params, result.details.family
    if method == "none":
        return "Nothing was estimated: the model is the source."
    if method == "intercept" and list(params.index) == ["intercept"]:
        factor = Estimate(params["intercept"]).apply_exp().estimate
        return (
            f"The intercept multiplies everyone's {family.scale} by {factor:.3g}; the slope stays "
            "at 1."
        )
    if method == "intercept" and not len(params):
        return "The baseline is new; the slope stays at 1."
    if method != "slope" or "slope" not in params or result.details.score_effect:
        return ""
    text = f"The slope multiplies every difference in log {family.scale} by {params['slope']:.3g}."
    if not family.has_intercept:
        return f"{text} The baseline is new, and is that of a person at the cohort's mean index."
    return (
        f"{text} The intercept is the correction where the source's linear predictor is 0, and is "
        "read with the slope; the overall level is citl, below."
    )


def describe_score_effect(details: ResultDetails) -> str:
    """State the odds or hazard ratio per SD of the raw score in `details`."""
    ratio = details.score_effect["per SD"]
    return (
        f"The {details.family.scale} ratio per SD of the score is {ratio.estimate:.3g} (95% "
        f"interval {ratio.lower:.3g} to {ratio.upper:.3g}). The score had no risks of its own to "
        "check."
    )


def describe_shrinkage(method: str, factor: float) -> str:
    """State what the shrinkage `factor` retained of the fit by `method`."""
    if method == "stack":
        return f"Shrinkage kept {factor:.0%} of the scores' joint effect."
    return f"Shrinkage toward the recalibrated model kept {factor:.0%} of the change beyond it."


def describe_group_spread(spread: Mapping[str, float]) -> str:
    """State the SD between groups of each coefficient in `spread`; return "" if there is none."""
    phrases = " and ".join(f"{sd:.2g} in {name}" for name, sd in spread.items())
    return phrases and f"The SD between groups is {phrases}."
