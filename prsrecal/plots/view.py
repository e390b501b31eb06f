"""Select the rows of an assessment that one plot shows, and format their labels."""

from collections.abc import Hashable, Iterator, Mapping
from typing import Any, Protocol, Self

import pandas as pd

from prsrecal._core.arrays import Array
from prsrecal._core.exceptions import InputError
from prsrecal._core.messages import suggest_closest_name
from prsrecal.data import Outcome, TimeToEvent
from prsrecal.data.display_labels import DisplayLabels
from prsrecal.display.number_formats import format_interval
from prsrecal.inference.estimates import Estimate
from prsrecal.models import Model
from prsrecal.plots import style


class PlottableAssessment(Protocol):
    """The members of an `Assessment` that the plots read. Its suppressed view also has them."""

    @property
    def kinds(self) -> Mapping[str, str]:
        """How each model was validated, by name: ``external``, ``apparent`` and so on."""

    @property
    def analysis(self) -> Any:
        """The analysis settings, untyped because their class is in a higher layer."""

    @property
    def store(self) -> Any:
        """The assessment's computed results, with each performance measure's label and scale."""

    @property
    def groupings(self) -> tuple[str, ...]:
        """The names of all grouping columns."""

    @property
    def by(self) -> str | None:
        """The grouping column, if there is exactly one."""

    @property
    def outcome(self) -> Outcome:
        """The definition of the outcome."""

    @property
    def counts(self) -> pd.DataFrame:
        """The numbers of people and events in each group."""

    @property
    def metrics(self) -> pd.DataFrame:
        """The estimate and 95% interval of each performance measure, such as the AUC."""

    @property
    def curve(self) -> pd.DataFrame:
        """The smooth calibration curves."""

    @property
    def along_curves(self) -> pd.DataFrame:
        """The observed / expected ratio and calibration slope as functions of each covariate."""

    def overall(self) -> Self:
        """Return the assessment of the whole cohort, without groups."""

    def split(self, by: str) -> Self:
        """Return the assessment grouped by the column `by`."""

    def meta_analysis(self) -> pd.DataFrame:
        """Return each performance measure's random-effects meta-analysis over the groups."""

    def grouped(self, bins: int) -> pd.DataFrame:
        """Return the observed and mean predicted risks in `bins` groups of predicted risk."""

    def distribution(self, edges: Array) -> pd.DataFrame:
        """Return the proportion of predicted risks between consecutive `edges`."""

    def decision_curve(self, thresholds: Any = None) -> pd.DataFrame:
        """Return the net benefit of treating people whose risk reaches each of `thresholds`."""

    def survival_curves(self, bins: int) -> pd.DataFrame:
        """Return observed and mean predicted risk over time, in `bins` groups of predicted risk."""


class UnsuppressedAssessment(PlottableAssessment, Protocol):
    """An assessment with a ROC curve, whose steps can be single people. Reports omit it."""

    @property
    def models(self) -> Mapping[str, Model]:
        """The assessed models, by name."""

    def roc(self) -> pd.DataFrame:
        """Return the sensitivity and false positive rate at each threshold."""


def validate_assessment[AssessmentT: PlottableAssessment](assessment: AssessmentT) -> AssessmentT:
    """Return `assessment`, or raise `InputError` if it is another type of object."""
    if not hasattr(assessment, "kinds"):
        raise InputError(
            f"This plot takes an Assessment; got {type(assessment).__name__}. Make one with "
            "assess, cross_validate or bootstrap."
        )
    return assessment


def select_index_rows(table: pd.DataFrame, **levels: Any) -> pd.DataFrame:
    """Select rows of `table` by the values of its named index levels, and drop those levels.

    For example, ``model="source"`` keeps the rows whose index level ``model`` is "source". A
    keyword that names no index level is ignored.
    """
    for level, value in levels.items():
        if level in table.index.names:
            table = table[table.index.get_level_values(level) == value].droplevel(level)
    return table


def format_horizon_suffix(assessment: PlottableAssessment) -> str:
    """Return a label suffix such as " by 5 years", or "" if `assessment` has no horizon."""
    if not isinstance(assessment.outcome, TimeToEvent) or not (
        horizon := assessment.outcome.horizon
    ):
        return ""
    return f" by {assessment.analysis.display_labels.format_duration(assessment.outcome, horizon)}"


class AssessmentView[AssessmentT: PlottableAssessment]:
    """The whole cohort or one group of an assessment, with a label and a style for each model."""

    def __init__(
        self, assessment: AssessmentT, group: Hashable = None, curves: bool = True
    ) -> None:
        """Select `group` of `assessment`, or the whole cohort if it is None.

        Set `curves` if the plot draws curves. The bootstrap corrects only summary measures for
        optimism, so a bootstrap-corrected model is then labelled "apparent".
        """
        self.assessment, self.group = validate_assessment(assessment), group
        self.display_labels: DisplayLabels = assessment.analysis.display_labels
        if group is None:
            self.assessment = assessment.overall()
        elif not assessment.by:
            raise InputError("`group` needs an assessment with groups. Give `by` when assessing.")
        elif group not in (known_groups := assessment.counts.index):
            raise InputError(
                f"{assessment.by!r} has no group {group!r}. "
                f"{suggest_closest_name(group, known_groups)}"
            )
        # The bootstrap corrects the measures only.
        relabelled = {"bootstrap-corrected": "apparent"} if curves else {}
        self.kinds = {name: relabelled.get(kind, kind) for name, kind in assessment.kinds.items()}
        self.series_styles = dict(
            zip(self.kinds, style.build_series_styles(len(self.kinds)), strict=True)
        )

    def select_model_rows(self, table: pd.DataFrame, model: str) -> pd.DataFrame:
        """Return the rows of `table` for `model` in the selected group."""
        return select_index_rows(table, model=model, group=self.group)

    def iterate_model_rows(self, table: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
        """Yield each model's name and its rows of `table` in the selected group.

        A model without rows is skipped. Raise `InputError` if no model has any.
        """
        tables = {
            name: model_rows
            for name in self.kinds
            if len(model_rows := self.select_model_rows(table, name))
        }
        if not tables:
            raise InputError(
                f"The group {self.group!r} has too few events or too little follow-up."
            )
        yield from tables.items()

    def format_title(self, subject: str, width: int = 48) -> str:
        """Return a plot title such as "Calibration in EUR (external)", wrapped to `width`.

        `subject` is followed by the selected group, if any, and by the type of validation if all
        models share one.
        """
        kinds = set(self.kinds.values())
        group = self.display_labels.format_group_level(self.assessment.by, self.group)
        group_suffix = "" if self.group is None else f" in {style.wrap_label(group, 40, 1)}"
        kind_suffix = f" ({kinds.pop()})" if len(kinds) == 1 else ""
        return style.wrap_label(subject + group_suffix + kind_suffix, width, 4)

    def format_label(self, model: str, *details: str) -> str:
        """Return the legend label of `model`, followed by a line for each of `details`.

        The label includes the type of validation, such as "external", if it differs between models.
        """
        kind_suffix = f" ({self.kinds[model]})" if len(set(self.kinds.values())) > 1 else ""
        is_unnamed = list(self.kinds) == ["model"]
        name = ""
        if not is_unnamed:
            truncated_name = style.wrap_label(self.display_labels.format_name(model), 50, 1)
            name = style.wrap_label(truncated_name + kind_suffix, 34, 3)
        return "\n".join(filter(None, [name, *details])) or "Model"

    def format_measure(
        self, model: str, measure: str, name: str, with_interval: bool = True
    ) -> str:
        """Format a performance measure of `model` for a legend, as in "AUC 0.70 (0.68 to 0.72)".

        `measure` is its key in the metrics table, and `name` is the text to show. "corrected" is
        prefixed if the value is corrected for optimism but the plotted curve is not. Return "" if
        there is no estimate.
        """
        row = self.select_model_rows(self.assessment.metrics, model).reindex([measure]).iloc[0]
        text = format_interval(row if with_interval else Estimate(row["estimate"]))
        prefix = "corrected " if self.assessment.kinds[model] != self.kinds[model] else ""
        return text and f"{prefix}{name} {text}"
