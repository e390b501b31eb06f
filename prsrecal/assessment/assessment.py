"""The result of assessing one or more models."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from prsrecal._core.arguments import check_choice, convert_to_list, validate_float, validate_integer
from prsrecal._core.arrays import Array
from prsrecal._core.exceptions import require
from prsrecal._core.messages import Setting, render_text
from prsrecal.assessment import assessment_tables, calibration_curves, decisions
from prsrecal.assessment.analysis_metadata import AnalysisMetadata
from prsrecal.assessment.assessment_summary import summarize_assessment
from prsrecal.assessment.assessment_tables import tabulate_cells, tabulate_covariates
from prsrecal.assessment.covariate_calibration import pool_covariate_curves, pool_p_values
from prsrecal.assessment.curve_alignment import align_calibration_curves, align_roc_curves
from prsrecal.assessment.decisions import Thresholds
from prsrecal.assessment.metric_store import EvidenceKind, MetricStore
from prsrecal.assessment.predictions import average_risks
from prsrecal.data import Outcome
from prsrecal.data.exclusions import Exclusion, WithExclusions
from prsrecal.display.disclosure import MIN_COUNT
from prsrecal.display.rendering import Summary
from prsrecal.display.tables import TableSchema
from prsrecal.inference.estimates import tabulate_rows
from prsrecal.models import Model
from prsrecal.models.term_classes import is_strictly_increasing
from prsrecal.updating.result import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_KINDS_BY_STRENGTH = (
    "apparent",
    "unverified",
    "bootstrap-corrected",
    "cross-validated",
    "external",
)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Assessment(WithExclusions):
    """The performance of models in a cohort, from `assess`, `cross_validate` or `bootstrap`.

    Every table gains the index level ``model`` if a dict of models was given, and ``group`` if
    `by` was. An assessment keeps the predictions in memory, and only `predictions` shows them.

    Attributes
    ----------
    groupings : tuple of str
        Every column that was given as `by`. With several, `metrics` and `counts` have them all, and
        `split` gives the whole assessment by one.

    Examples
    --------
    >>> import prsrecal as pr
    >>> outcome = pr.TimeToEvent("years", "event", horizon=5)
    >>> assessment = pr.assess(pr.datasets.rotterdam_model(), pr.datasets.gbsg(), outcome)
    >>> assessment.kind, round(assessment.metrics.loc["harrell_c", "estimate"].item(), 3)
    ('external', 0.652)
    """

    store: MetricStore
    analysis: AnalysisMetadata
    groupings: tuple[str, ...] = ()
    other_horizons: Mapping[float, Assessment] = field(default_factory=dict)

    @property
    def kinds(self) -> dict[str, EvidenceKind]:
        """The type of validation of each model, by model name.

        It is ``external``, ``apparent``, ``cross-validated``, ``bootstrap-corrected``, or
        ``unverified`` if prsrecal fitted the model and these people may have been in that fit.
        """
        return self.store.kinds

    @property
    def kind(self) -> EvidenceKind:
        """The type of validation, such as ``external``; with several models, the weakest one."""
        return min(self.kinds.values(), key=_KINDS_BY_STRENGTH.index)

    @property
    def models(self) -> dict[str, Model]:
        """The assessed models, by name."""
        return self.store.models

    @property
    def results(self) -> dict[str, Result]:
        """Each estimator's result on the whole cohort, by name."""
        return self.analysis.results

    @property
    def by(self) -> str | None:
        """The name of the column that defines subgroups, or None unless there is exactly one."""
        return self.groupings[0] if len(self.groupings) == 1 else None

    @property
    def horizons(self) -> tuple[float, ...]:
        """The horizons that `at_horizon` accepts, if several were assessed, in increasing order."""
        if not self.other_horizons:
            return ()
        return tuple(sorted([self.store.cohort.get_required_horizon(), *self.other_horizons]))

    @property
    def seed(self) -> int | None:
        """The seed of the resamples, or None if there were none."""
        return self.analysis.seed

    @property
    def notes(self) -> tuple[str, ...]:
        """Remarks on the design of the analysis and on the meaning of its measures."""
        return tuple(map(render_text, self.analysis.note_messages))

    @property
    def failures(self) -> dict[str, dict[str, int]]:
        """For each estimator, the number of failed resamples by reason."""
        return {
            name: {reason.render(): count for reason, count in counts.items()}
            for name, counts in self.analysis.failure_messages.items()
        }

    @property
    def imputations(self) -> int:
        """The number of imputed copies that are pooled; 1 for ordinary data."""
        return len(self.store.cohorts)

    @property
    def outcome(self) -> Outcome:
        """The outcome, with the horizon at which it was assessed."""
        return self.store.cohort.outcome

    @property
    def n(self) -> int:
        """The number of people assessed."""
        return self.store.cohort.sample.n

    @property
    def events(self) -> int:
        """The number of people with the event; over imputed copies, the rounded mean."""
        return round(float(np.mean([cohort.events for cohort in self.store.cohorts])))

    @property
    def _exclusions(self) -> tuple[Exclusion, ...]:  # type: ignore[override]
        """The rows excluded from the cohort, by reason."""
        return self.store.cohort.exclusions

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """Each measure's ``estimate``, ``se`` and 95% interval (``lower``, ``upper``)."""
        if len(self.groupings) > 1:
            return pd.concat({by: self.split(by).metrics for by in self.groupings}, names=["by"])
        tables = {
            cell: tabulate_rows(self.store.get_estimates(cell)).rename_axis("measure")
            for cell in self.store.get_cells(self.by)
        }
        return self.store.stack_tables(tables)

    @property
    def counts(self) -> pd.DataFrame:
        """The people and events in each group, unweighted."""
        if len(self.groupings) > 1:
            return pd.concat({by: self.split(by).counts for by in self.groupings}, names=["by"])
        return self.store.get_counts(self.by)

    @property
    def predictions(self) -> pd.DataFrame:
        """Each person's risk, on the data's index, with a column for each model or just ``risk``.

        After `cross_validate` these are held-out risks, from the first repeat. After `bootstrap`
        they are apparent. Over imputed copies they are means. Rows that were left out are absent.
        """
        store = self.store
        require(store.risk_model_names, "A raw score has no risks. Recalibrate it first.")
        copies = store.predictions[: self.imputations]
        risks = {
            name if store.has_model_level else "risk": average_risks(
                [copy[name] for copy in copies]
            )
            for name in store.risk_model_names
        }
        return pd.DataFrame(risks, store.cohort.index)

    @cached_property
    def differences(self) -> pd.DataFrame:
        """Paired differences in each measure between two models: the later less the earlier."""
        require(len(self.models) > 1, "To compare models, give a dict of two or more.")
        tables = {
            pair: tabulate_rows(self.store.compute_differences(*cells)).rename_axis("measure")
            for pair, cells in self.store.get_pairs(self.by).items()
        }
        return self.store.stack_tables(tables, "models")

    @cached_property
    def curve(self) -> pd.DataFrame:
        """The smooth calibration curve, with a pointwise 95% confidence band.

        ``expected`` is the predicted risk, and ``observed`` is the smoothed observed risk there.
        """
        return tabulate_cells(
            self.store,
            self.by,
            lambda metrics: metrics.regressions.curve_regressions.compute_curve().rename_axis(
                "point"
            ),
            calibration_curves.CALIBRATION_CURVE_SCHEMA,
            align_copies=align_calibration_curves,
        )

    def grouped(self, bins: int = 10) -> pd.DataFrame:
        """Tabulate mean predicted (``expected``) and ``observed`` risk by quantile of risk.

        `bins` is the number of quantile groups, such as 10 for deciles.
        """
        validate_integer("bins", bins, 1)
        build_table = partial(calibration_curves.tabulate_quantile_groups, group_count=bins)
        return tabulate_cells(
            self.store,
            self.by,
            lambda metrics: build_table(metrics.cohort, metrics.predictions),
            calibration_curves.RISK_GROUP_SCHEMA,
        )

    def distribution(self, edges: Array) -> pd.DataFrame:
        """Tabulate a histogram of predicted risk, whose bin boundaries are `edges`.

        ``n`` is the number of people in a bin, and ``share`` is their weighted fraction of the
        total.
        """
        edges = np.array([validate_float("An edge", edge) for edge in convert_to_list(edges)])
        require(
            len(edges) > 1 and is_strictly_increasing(edges),
            f"Give two or more increasing edges; got `edges`={edges.tolist()}.",
        )
        build_table = partial(calibration_curves.tabulate_risk_histogram, edges=edges)
        return tabulate_cells(
            self.store,
            self.by,
            lambda metrics: build_table(metrics.cohort.sample, metrics.risk),
            calibration_curves.HISTOGRAM_SCHEMA,
        )

    def roc(self) -> pd.DataFrame:
        """Compute the ROC curve: ``false_positive_rate`` and ``sensitivity``."""
        return tabulate_cells(
            self.store,
            self.by,
            decisions.compute_roc_curve,
            TableSchema(),
            needs_risks=False,
            align_copies=align_roc_curves,
        )

    def decision_curve(self, thresholds: Thresholds | None = None) -> pd.DataFrame:
        """Compute the net benefit of the model, and of treating everyone, at `thresholds`.

        By default the thresholds run up to about the 99th percentile of predicted risk.
        """
        if thresholds is None:
            thresholds = assessment_tables.choose_default_thresholds(self.store)
        grid = decisions.validate_thresholds(thresholds)
        build_table = partial(decisions.compute_decision_curve, thresholds=grid)
        return tabulate_cells(self.store, self.by, build_table, TableSchema())

    def at_thresholds(self, thresholds: Thresholds) -> pd.DataFrame:
        """Estimate the results of flagging everyone at or above each of `thresholds`.

        The measures are ``flagged``, ``sensitivity``, ``specificity``, ``ppv``, ``npv`` and
        ``net_benefit``. Several models add rows for their paired differences in net benefit.
        """
        grid = decisions.validate_thresholds(thresholds)
        return assessment_tables.build_threshold_table(self.store, self.by, grid)

    def reclassification(
        self, thresholds: Thresholds, before: str | None = None, after: str | None = None
    ) -> pd.DataFrame:
        """Cross-tabulate two models' risk categories, whose boundaries are `thresholds`.

        By default `after` is the last model. `before` is the first or, if the last has new
        predictors, the same update without them.
        """
        grid = decisions.validate_thresholds(thresholds)
        pair = self.analysis.select_model_pair(self.store.risk_model_names, before, after)
        return assessment_tables.build_reclassification_table(self.store, self.by, grid, *pair)

    def improvement(
        self,
        thresholds: Thresholds | None = None,
        before: str | None = None,
        after: str | None = None,
    ) -> pd.DataFrame:
        """Estimate net reclassification (NRI) and integrated discrimination improvement (IDI).

        Each is the sum of a part for those with the event by the horizon, and one for the others::

            NRI = P(up | event) - P(down | event) + P(down | none) - P(up | none)
            IDI = mean(new - old risk | event)    + mean(old - new risk | none)

        People carry their sampling and censoring weights. The intervals follow the design, and
        take both models' risks as fixed. Either measure can reward a model for being
        miscalibrated, so let `decision_curve` decide.

        Parameters
        ----------
        thresholds : float or sequence of float, optional
            The risks between categories. Without them there is no categorical ``nri``.
        before, after : str, optional
            As in `reclassification`.

        Returns
        -------
        DataFrame
            ``estimate``, ``se``, ``lower`` and ``upper`` of ``nri``, of ``nri_continuous``, in
            which any change of risk is a move, and of ``idi``. Their parts end in ``_events`` and
            ``_nonevents``. All are proportions.

        Examples
        --------
        >>> import prsrecal as pr
        >>> data = {"old": [0.2] * 4, "new": [0.4, 0.1, 0.1, 0.3], "y": [1, 0, 0, 0]}
        >>> both = {name: pr.BinaryModel.from_risk(name) for name in ("old", "new")}
        >>> table = pr.assess(both, data, "y").improvement([0.25])
        >>> table.loc[["nri_events", "nri_nonevents", "idi"], "estimate"].round(3).to_dict()
        {'nri_events': 1.0, 'nri_nonevents': -0.333, 'idi': 0.233}
        """
        grid = None if thresholds is None else decisions.validate_thresholds(thresholds)
        pair = self.analysis.select_model_pair(self.store.risk_model_names, before, after)
        return assessment_tables.build_improvement_table(self.store, self.by, grid, *pair)

    def survival_curves(self, bins: int = 4) -> pd.DataFrame:
        """Tabulate risk and the number ``at_risk`` over time, in `bins` groups of predicted risk.

        Time runs from entry. ``observed`` is the cumulative incidence and ``expected`` the mean
        predicted risk, which for an estimator comes from its fit to the whole cohort. A model that
        predicts at one horizon only has ``expected`` at that time only.
        """
        validate_integer("bins", bins, 1)
        return assessment_tables.build_survival_table(self.store, self.by, bins)

    def meta_analysis(self) -> pd.DataFrame:
        """Pool O/E, the slope, the AUC and C over the groups, or else over the left-out sites.

        Each group's true value is taken as normal about a mean, with a variance ``tau2`` that is
        estimated by REML. O/E is pooled as a logarithm, and the AUC and C as logits. Intervals are
        Knapp and Hartung's, on one df fewer than there are groups, as in R's metafor.

        Returns
        -------
        DataFrame
            A row per measure: the mean ``estimate`` with ``lower`` and ``upper``; what a new group
            should expect, from ``prediction_lower`` to ``prediction_upper``; ``tau2``, on the
            scale of pooling; and the number of ``groups``.

        Examples
        --------
        >>> import prsrecal as pr
        >>> source = pr.BinaryModel.from_risk("published_risk")
        >>> assessment = pr.assess(source, pr.datasets.simulated_cohort(), "disease", by="ancestry")
        >>> assessment.meta_analysis()["groups"].to_dict()
        {'oe_ratio': 5, 'slope': 5, 'auc': 5}
        """
        by = self.by or self.analysis.site_column or ""
        require(by, t"A meta-analysis needs one column of groups in {Setting('by')}.")
        table = self.store.compute_meta_analysis(by, self.store.get_counts(by).index)
        require(len(table), "A meta-analysis needs three or more groups with events.")
        return table

    def overall(self) -> Self:
        """Return the same assessment for the whole cohort, without the split into subgroups."""
        return self._get_view(())

    def split(self, by: str) -> Self:
        """Return the same assessment grouped by only `by`, which is one of its `groupings`."""
        require(self.groupings, t"This assessment has no groups. Give {Setting('by')}.")
        check_choice("by", by, list(self.groupings))
        return self._get_view((by,))

    def _get_view(self, groupings: tuple[str, ...]) -> Self:
        """Return this assessment split by the columns `groupings`, cached to reuse its tables."""
        if groupings == self.groupings:
            return self
        return self._views.setdefault(groupings, replace(self, groupings=groupings))

    @cached_property
    def _views(self) -> dict[tuple[str, ...], Self]:
        """The cache of this assessment split by other columns, keyed by those columns' names."""
        return {}

    @property
    def by_horizon(self) -> pd.DataFrame:
        """The `metrics` at each of the `horizons` that `assess` was given."""
        require(self.horizons, t"Give several {Setting('horizons')} to assess.")
        tables = {horizon: self.at_horizon(horizon).metrics for horizon in self.horizons}
        return pd.concat(tables, names=["horizon"])

    def at_horizon(self, horizon: float) -> Assessment:
        """Return the whole assessment at `horizon`, which is one of its `horizons`."""
        if horizon == self.store.cohort.horizon:
            return self
        horizons: list[float | None] = [*self.horizons] or [self.store.cohort.horizon]
        require(horizon in horizons, f"The horizons assessed are {horizons}; got {horizon!r}.")
        return replace(self.other_horizons[horizon], groupings=self.groupings)

    @cached_property
    def along(self) -> pd.DataFrame:
        """Tests of whether calibration varies with each covariate given to `assess` as `along`.

        ``p_value`` is that of a constant O/E, and ``slope_p_value`` that of a constant calibration
        slope. They come from cumulative residuals, and need no bins. Over imputed copies they are
        medians (Eekhout et al., BMC Med Res Methodol 2017).
        """
        table = tabulate_covariates(
            self.store,
            self.by,
            self.analysis.along_terms,
            lambda copies: pool_p_values(copies).to_frame().T,
        )
        return table.droplevel(-1)

    @cached_property
    def along_curves(self) -> pd.DataFrame:
        """Calibration as a smooth function of each `along` covariate, with pointwise 95% bands.

        At each ``value`` they have ``oe_ratio`` (``lower``, ``upper``) and the calibration
        ``slope`` (``slope_lower``, ``slope_upper``). Dates are given as years.
        """
        terms = self.analysis.along_terms
        return tabulate_covariates(self.store, self.by, terms, pool_covariate_curves)

    def labelled(
        self, labels: Mapping[Any, str] | None = None, time_unit: str | None = None
    ) -> Self:
        """Return the same assessment with these display labels in its plots and its report.

        Parameters
        ----------
        labels : dict, optional
            The text to show for a column, a model or a level. The outcome's column stands for the
            event. One column's level is written as in ``sex[1]``. Tables keep their own names.
        time_unit : str, optional
            Such as ``years``. It is known already for dates, or if the time's column names it.

        Examples
        --------
        >>> import prsrecal as pr
        >>> source = pr.BinaryModel.from_risk("published_risk")
        >>> assessment = pr.assess(source, pr.datasets.simulated_cohort(), "disease", by="ancestry")
        >>> ax = pr.plots.forest(assessment.labelled({"AFR": "African"}))
        >>> ax.get_yticklabels()[0].get_text()
        'African'
        """
        display_labels = self.analysis.display_labels.with_overrides(labels, time_unit)
        return replace(self, analysis=replace(self.analysis, display_labels=display_labels))

    def plot(self, ax: Axes | Array | None = None) -> Axes | Array:
        """Draw the standard panel of plots on the array `ax`, or on new axes, and return them."""
        from prsrecal import plots

        return plots.panel(self, ax)

    def summary(self, min_count: int = MIN_COUNT) -> Summary:
        """Summarise the assessment in sentences and tables.

        As in `write_report`, counts under `min_count` are hidden, with any row that would reveal
        one and with ``emax``, which is one person's. 0 hides nothing. The tables that are
        attributes of the assessment are never suppressed.
        """
        return summarize_assessment(self, min_count)

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        """Return the summary as HTML, for notebooks."""
        return self.summary()._repr_html_()
