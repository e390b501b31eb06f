"""Recalibrate by ancestry, sex or site."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from prsrecal._core.arguments import check_choice, validate_float
from prsrecal._core.categorical import format_level
from prsrecal._core.exceptions import FitError, InputError, require
from prsrecal._core.messages import Count, Message, Setting
from prsrecal.data import Cohort
from prsrecal.fitting.families import Family
from prsrecal.fitting.fit_options import FitOptions
from prsrecal.fitting.regression_fit import SolverName
from prsrecal.models import Model
from prsrecal.updating.closed_test import ClosedTest
from prsrecal.updating.decomposition import Decomposition
from prsrecal.updating.estimator import Estimator, Update, Wrapper, as_estimator
from prsrecal.updating.hierarchical.group_fits import Group, GroupFits
from prsrecal.updating.hierarchical.group_models import fit_grouped_model
from prsrecal.updating.hierarchical.group_result import GroupResult
from prsrecal.updating.hierarchical.group_tables import (
    GroupEstimates,
    build_group_cautions,
    compute_score_ratios,
    tabulate_groups,
    tabulate_source_ratios,
)
from prsrecal.updating.hierarchical.hierarchical_fit import (
    fit_with_separation_fallback,
    vary_competing_level,
)
from prsrecal.updating.result import Result
from prsrecal.updating.result_builder import build_result
from prsrecal.updating.result_details import ResultDetails

_FIRTH_NOTE = "Firth's penalty applies to the overall fit; pooling steadies the groups."
MAX_GROUPS = 1000
"""The limit on the number of groups. A column with more is probably continuous or an ID."""
MAX_COEFFICIENTS = 4000
"""The limit on the coefficients of all groups, whose joint covariance matrix is dense."""


def validate_group_count(cohort: Cohort, column: str) -> None:
    """Raise `InputError` if `column` has more than `MAX_GROUPS` groups in `cohort`."""
    if (count := np.count_nonzero(cohort.table.get_labels(column).counts)) > MAX_GROUPS:
        raise InputError(
            t"{column!r} has {count:,} groups; the limit is {MAX_GROUPS:,}. Put a continuous "
            t"column in bands. For families, use {Setting('cluster')} in the outcome.",
        )


@dataclass(frozen=True)
class ByGroup(Wrapper[GroupResult]):
    """Coefficients for each group: ``lp = a[g] + b[g] * index + sum of c[g] * added term``.

    Partial pooling draws each group's level at the cohort's means, its slope and its added
    effects from normal distributions around common values. A small group moves toward the others,
    and a large one keeps its own estimate. The SDs have half-Cauchy priors and are averaged over,
    so they never collapse to 0. Survival groups share a Cox baseline or a Weibull shape. A group
    of fewer than ten people takes the common equation.

    Parameters
    ----------
    estimator : estimator
        With ``intercept`` or ``slope``, the index is the source's. Anything richer is fitted to
        everyone first, and its linear predictor, less the added terms, is the index.
    column : str
        The groups; at most 1,000.
    pooling : {"partial", "none"}
        ``none`` fits the estimator to each group alone. A group that cannot be fitted alone
        gets its pooled estimate, and is flagged.
    spread : dict, optional
        Fixes the SD between groups of the ``level``, the ``slope``, or both.

    Examples
    --------
    >>> import prsrecal as pr
    >>> overall = pr.LogisticRecalibration(pr.BinaryModel.from_risk("published_risk"))
    >>> result = pr.ByGroup(overall, "ancestry").fit(pr.datasets.simulated_cohort(), "disease")
    >>> result.groups.index.tolist()
    ['AFR', 'AMR', 'EAS', 'EUR', 'SAS']
    """

    estimator: Estimator[Result]
    column: str
    pooling: Literal["partial", "none"] = "partial"
    _: KW_ONLY
    spread: Mapping[str, float] | None = None

    def __post_init__(self) -> None:
        """Validate the settings, and that the inner estimator fits something."""
        method = getattr(as_estimator(self.estimator), "method", None)
        require(
            isinstance(self.column, str),
            f"`column` must be the name of a column of groups; got {type(self.column).__name__}.",
        )
        check_choice("pooling", self.pooling, ("partial", "none"))
        require(
            method != "none",
            t"{Setting('method', 'none')} fits nothing by group. Use assess with {Setting('by')}.",
        )
        if self.spread is not None:
            require(
                self.pooling == "partial",
                t"{Setting('spread')} is for {Setting('pooling', 'partial')}.",
            )
            require(
                isinstance(self.spread, Mapping),
                f"Give `spread` as {{'level': sd, 'slope': sd}}; got {self.spread!r}.",
            )
            valid_names = ("level",) if method == "intercept" else ("level", "slope")
            for name, sd in self.spread.items():
                check_choice("spread", name, valid_names)
                validate_float(f"The spread of the {name}", sd, above=-1e-300)  # 0 is valid.

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns of the inner estimator, followed by the grouping column."""
        return (*self.estimator.columns, self.column)

    def resolve_shared_choices(self, copies: Sequence[Cohort]) -> ByGroup:
        """Return a copy whose inner estimator makes the same choices in all imputed `copies`."""
        if self.pooling == "none" and isinstance(self.estimator, ClosedTest):
            return self  # Each group has its own test.
        return super().resolve_shared_choices(copies)

    def compute_update(self, cohort: Cohort, options: FitOptions) -> Update[GroupResult]:
        """Fit the inner estimator to `cohort` with `options`, then fit each group."""
        overall, overall_model, decomposition = self._compute_inner_update(cohort, options)
        model, fits = self._fit_partial_pooling(overall_model, decomposition, cohort)
        separate_results = None
        if self.pooling == "none":
            model, separate_results = self._fit_separately(fits.groups, model, options)
        return Update(
            model,
            lambda: self._build_result(cohort, model, overall.result, fits, separate_results),
        )

    def _fit_partial_pooling(
        self, overall: Model, decomposition: Decomposition, cohort: Cohort
    ) -> tuple[Model, GroupFits]:
        """Fit each group's coefficients, shrunk toward their mean; return the model and fits.

        `overall` is the model updated on the whole `cohort`, and `decomposition` splits its linear
        predictor into the effects that vary. Any competing hazard gets an intercept by group.
        """
        validate_group_count(cohort, self.column)
        family, group_count = (
            self.select_family(cohort),
            len(cohort.table.get_labels(self.column).levels),
        )
        coefficient_count = group_count * (2 + len(decomposition.added))
        require(
            coefficient_count <= MAX_COEFFICIENTS,
            f"The groups would have {coefficient_count:,} coefficients; the limit is "
            f"{MAX_COEFFICIENTS:,}. Use fewer groups or fewer new predictors.",
        )
        model, fits = fit_with_separation_fallback(
            partial(fit_grouped_model, column=self.column, fixed_sds=self.spread or {}),
            overall,
            decomposition,
            family,
            cohort,
            fallback_has_slope=decomposition.has_slope,
        )
        return vary_competing_level(model, cohort, self._fit_competing_model), fits

    def _fit_competing_model(
        self, competing: Model, decomposition: Decomposition, family: Family, cohort: Cohort
    ) -> Model:
        """Return the competing-event model `competing` with partially pooled group intercepts.

        The between-group SDs that the `spread` setting fixes do not apply to it.
        """
        return fit_grouped_model(competing, decomposition, family, cohort, self.column, {})[0]

    def _fit_separately(
        self, groups: Sequence[Group], pooled_model: Model, options: FitOptions
    ) -> tuple[Model, list[Result | None]]:
        """Fit the inner estimator to each of `groups` alone, and join their models into one.

        A group that cannot be fitted takes `pooled_model`. Also return each group's result, which
        is None for such a group and whenever `options` omits the uncertainty.
        """
        models: dict[str, Model] = {}
        results: list[Result | None] = []
        for group in groups:
            model, result = pooled_model, None
            if group.likelihood:
                with suppress(FitError, InputError):
                    update = self.estimator.compute_update(group.cohort, options)
                    result = update.result if options.uncertainty else None
                    model = result.model if result else update.model
            models[format_level(group.level)] = model
            results.append(result)
        if len({model.has_one_horizon for model in models.values()}) > 1:
            raise InputError(
                t"Some groups keep a risk at one horizon and others get a curve over time, which "
                t"one model cannot hold. Use {Setting('family', 'exponential')}, or "
                t"{Setting('pooling', 'partial')}.",
            )
        return type(next(iter(models.values()))).by(self.column, models), results

    def _build_result(
        self,
        cohort: Cohort,
        model: Model,
        overall: Result,
        fits: GroupFits,
        separate_results: Sequence[Result | None] | None,
    ) -> GroupResult:
        """Build the result for `model`, from the `overall` result and the pooled group `fits`.

        `separate_results` are the groups' own results with ``pooling="none"``, and otherwise None.
        """
        details = replace(
            overall.details,
            solver="fast",
            llf=fits.loglik,
            calibration=overall.details.calibration.with_tests(fits.run_homogeneity_tests()),
        )
        estimates = GroupEstimates.from_fits(fits, details.family)
        spread = {}
        if separate_results is None:
            spread = fits.between_group_sds
            if getattr(self.estimator, "firth", False):
                details = replace(details, notes=(*details.notes, _FIRTH_NOTE))
        else:
            estimates = estimates.with_separate_results(separate_results)
            details = _merge_separate_results(details, fits.groups, separate_results)
        table = tabulate_groups(fits, estimates)
        source, *other_sources = self.sources.values()
        if source.has_risks and not other_sources:
            table = table.join(tabulate_source_ratios(source, fits.groups).set_axis(table.index))
        elif fits.decomposition.index is source.lp and "slope" in table and not other_sources:
            table["ratio_per_sd"], score_effect = compute_score_ratios(fits, estimates)
            details = replace(details, score_effect=score_effect)
        parameters = estimates.concatenate_parameters(table.index)
        table = table[table["n"] > 0]
        cautions = (*details.cautions, *build_group_cautions(table, source))
        details = replace(details, parameters=parameters, cautions=cautions)
        return build_result(
            GroupResult,
            self,
            cohort,
            model,
            details,
            varies_by=self.column,
            groups=table,
            spread=spread,
        )


def _merge_separate_results(
    details: ResultDetails, groups: Sequence[Group], results: Sequence[Result | None]
) -> ResultDetails:
    """Return `details` with the log-likelihood, solver and messages of the `groups`' `results`."""
    notes = list(details.notes)
    for group, result in zip(groups, results, strict=True):
        if result is None:
            continue
        for text in (*result.details.notes, *result.details.cautions):
            # A count in one group could reveal the counts of suppressed groups.
            has_count = any(isinstance(field, Count) for field in Message(text).fields)
            if text not in details.notes and not has_count:
                notes.append(Message(t"{format_level(group.level)}: {text}"))
    solvers: set[SolverName] = {result.solver if result else "fast" for result in results}
    return replace(
        details,
        notes=tuple(notes),
        llf=sum(result.llf if result else np.nan for result in results),
        solver=solvers.pop() if len(solvers) == 1 else "fast",
    )
