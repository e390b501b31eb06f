"""Choose how much to update by a closed test."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from prsrecal._core.arguments import validate_float
from prsrecal._core.exceptions import FitError, InputError, require
from prsrecal._core.messages import Setting
from prsrecal._numerics.descriptive_statistics import compute_mean_and_sd
from prsrecal.data import Cohort
from prsrecal.fitting.calibration import (
    build_horizon_frame,
    build_level_frame,
    fit_unchanged_source,
    predicts_cumulative_incidence,
)
from prsrecal.fitting.design import INDEX, LEVEL, TermBlock, build_index_block
from prsrecal.fitting.families import CLOGLOG
from prsrecal.fitting.families.family import ModelFrame
from prsrecal.fitting.fit_options import RESAMPLE, FitOptions
from prsrecal.fitting.matrix import ModelMatrix
from prsrecal.fitting.nested_fits import NestedFits, build_fitted_model
from prsrecal.fitting.regression_fit import Fit
from prsrecal.fitting.solver import compare_nested_fits, fit_regression
from prsrecal.inference.estimates import ChiSquareTest, Estimate, tabulate_rows
from prsrecal.inference.imputation_pooling import pool_tests
from prsrecal.models import Model, as_model
from prsrecal.updating.competing import attach_competing_hazard, has_unrecorded_competing_events
from prsrecal.updating.decomposition import decompose_predictor
from prsrecal.updating.estimator import Update, Wrapper, replace_settings
from prsrecal.updating.estimators import Recalibration
from prsrecal.updating.method_designs import build_nested_fits
from prsrecal.updating.recalibration_details import compute_recalibration_details
from prsrecal.updating.result import Result
from prsrecal.updating.result_builder import build_result
from prsrecal.updating.result_pooling import POOL, average_by_key
from prsrecal.updating.specification import Specification

type _NestedPair = tuple[Fit, Fit]
"""A larger fit, and a smaller fit that is nested in it."""


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ClosedResult(Result):
    """The result of the method that a closed test selected, which `method` names.

    `chosen` is the selected estimator. `method_tests` and `typical_ratios` hold the values of
    `tests` and `effect_sizes`, by method.
    """

    chosen: Recalibration
    method_tests: dict[str, ChiSquareTest]
    typical_ratios: dict[str, float] = field(metadata={POOL: average_by_key})

    @property
    def tests(self) -> pd.DataFrame:
        """The tests of ``none``, ``intercept`` and ``slope``, each against the largest model."""
        return tabulate_rows(self.method_tests, ChiSquareTest)

    @property
    def effect_sizes(self) -> pd.Series:
        """The typical factor by which each method's odds or hazards differ from the largest's.

        It is the exponential of the root mean square difference in the linear predictor.
        """
        return pd.Series(self.typical_ratios, name="typical_ratio")


@dataclass(frozen=True)
class ClosedTest(Wrapper[ClosedResult]):
    """Keep the simplest update that the data do not reject (Vergouwe et al., Stat Med 2017).

    With p coefficients in the source, ``none``, ``intercept`` and ``slope`` are tested in turn
    against the refit, on p + 1, p and p - 1 degrees of freedom. A lone score has p = 1, and its
    largest model is ``slope``. Tests are likelihood-ratio tests, or robust tests under weights or
    clusters.

    Survival models follow the same steps in their own family. The Weibull ``none`` also fixes
    the shape, so it has p + 2. Cox's partial likelihood cannot see the baseline, so its ``none``
    is tested in the exponential family; a source with no baseline starts at ``intercept``.

    Parameters
    ----------
    estimator : LogisticRecalibration or SurvivalRecalibration
        Gives the source, the family, and how the refit is shrunk. Its `add` goes into the
        largest model only. Leave its method at the default, or give ``refit``.
    alpha : float
        The chance of changing a source that is right.

    Examples
    --------
    >>> import prsrecal as pr
    >>> test = pr.ClosedTest(pr.SurvivalRecalibration(pr.datasets.rotterdam_model()))
    >>> test.fit(pr.datasets.gbsg(), pr.TimeToEvent("years", "event", horizon=5)).tests.df.tolist()
    [6, 5, 4]
    """

    estimator: Recalibration
    alpha: float = 0.05

    def __post_init__(self) -> None:
        """Validate `alpha`, and that `estimator` leaves the method to the test."""
        inner = self.estimator
        require(
            isinstance(inner, Recalibration),
            "`estimator` must be a LogisticRecalibration or a SurvivalRecalibration; got "
            f"{type(inner).__name__}. To combine ClosedTest with groups, put it inside: "
            "ByGroup(ClosedTest(estimator), column).",
        )
        validate_float("alpha", self.alpha, 0, 1)
        periods = getattr(inner, "periods", None)
        require(
            inner.method in ("slope", "refit") and not inner.candidates and not periods,
            t"{Setting('closed_test', text='ClosedTest')} chooses the method itself, against a "
            t"refit that is fixed beforehand. Leave out {Setting('method')}, "
            t"{Setting('candidates')} and {Setting('periods')}.",
        )
        require(
            as_model(inner.source).has_risks or not inner.is_binary,
            t"A raw score has no risks to keep, so there is nothing to test. Use "
            t"{Setting('method', 'slope')}.",
        )

    def compute_update(self, cohort: Cohort, options: FitOptions) -> Update[ClosedResult]:
        """Select a method by the closed test in `cohort`, and fit it with the solver `options`."""
        has_competing_hazard = getattr(as_model(self.estimator.source), "competing", None)
        require(
            not (has_competing_hazard and has_unrecorded_competing_events(cohort)),
            t"The source's cause-specific hazard cannot be tested on follow-up that continues past "
            t"competing events. Record them, with {Setting('cause')} or {Setting('death')}, or "
            t"leave out {Setting('closed_test', text='ClosedTest')}.",
        )
        selection = self._select_method(cohort, self.estimator.resolve_solver(options))
        spec, fits = selection.spec, selection.fits
        model, competing_notes = attach_competing_hazard(
            fits.model, spec, fits.frame.cohort, fits.options
        )
        if spec.method == "none" and options.uncertainty:
            with suppress(FitError, InputError):
                model = _attach_uncertainty(model, selection.largest_fits)

        def build_closed_result() -> ClosedResult:
            """Compute the tests and messages of the selected method."""
            return build_result(
                ClosedResult,
                self,
                fits.frame.cohort,
                model,
                compute_recalibration_details(spec, fits, competing_notes, model),
                chosen=selection.estimator,
                method_tests=selection.tests,
                typical_ratios=selection.typical_ratios,
            )

        # As after a refit, groups may differ in slope whichever method was selected overall.
        decomposition = decompose_predictor(replace(spec, method="refit"), fits)
        return Update(model, build_closed_result, decomposition, fits.reported)

    def resolve_shared_choices(self, copies: Sequence[Cohort]) -> ClosedTest:
        """Return a closed test that selects one method for all `copies`, from pooled tests."""
        tests = pool_tests([self._select_method(copy, RESAMPLE).tests for copy in copies])
        return _PooledClosedTest(self.estimator, self.alpha, tests)

    def _run_tests(self, pairs: Mapping[str, _NestedPair | None]) -> dict[str, ChiSquareTest]:
        """Test each method's pair of fits in `pairs`. A method with no pair gets 0 df and NaN."""
        return {
            method: compare_nested_fits(*pair) if pair else ChiSquareTest(np.nan, 0, np.nan)
            for method, pair in pairs.items()
        }

    def _select_method(self, cohort: Cohort, options: FitOptions) -> _Selection:
        """Run the closed test in `cohort`, and set up the selected method's fits with `options`."""
        refit = replace_settings(self.estimator, method="refit")
        refit_spec = tested_spec = refit.build_specification(cohort)
        if refit_spec.source.has_one_horizon and predicts_cumulative_incidence(
            refit_spec.source, cohort
        ):
            tested_spec = replace(refit_spec, family=CLOGLOG)
        fast_options = replace(options, solver="fast")
        largest = build_nested_fits(tested_spec, cohort, fast_options)
        pairs = {
            "none": _fit_unchanged_source_pair(largest),
            "intercept": (largest.full, largest.fit_submodel([LEVEL])),
            "slope": (largest.full, largest.recalibrated),
        }
        tests = self._run_tests(pairs)
        ratios = {
            method: _compute_typical_ratio(*pair) if pair else np.nan
            for method, pair in pairs.items()
        }
        method = _find_simplest_unrejected_method(tests, self.alpha)
        uses_library = options.uses_library(largest.matrix.sample.n)
        if method is None and tested_spec == refit_spec and not uses_library:
            return _Selection(refit, refit_spec, largest, largest, tests, ratios)
        selected = refit if method is None else _simplify_estimator(refit, method)
        spec = selected.build_specification(cohort)
        # Intervals allow for the selection, through the largest model in the selected family.
        interval_fits = None
        if method is not None and options.uncertainty:
            interval_spec = replace(tested_spec, family=spec.family)
            interval_fits = largest
            if interval_spec != tested_spec:
                interval_fits = build_nested_fits(interval_spec, cohort, fast_options)
        fits = build_nested_fits(spec, cohort, options, interval_fits)
        return _Selection(selected, spec, fits, largest, tests, ratios)


@dataclass(frozen=True)
class _PooledClosedTest(ClosedTest):
    """A closed test that decides every imputed copy by the same pooled `tests`."""

    tests: dict[str, ChiSquareTest] = field(default_factory=dict)

    def _run_tests(self, pairs: Mapping[str, _NestedPair | None]) -> dict[str, ChiSquareTest]:
        """Return the pooled tests, and ignore this copy's `pairs` of fits."""
        return self.tests


class _Selection(NamedTuple):
    """The selected estimator with its specification and fits, and the evidence for it."""

    estimator: Recalibration
    spec: Specification
    fits: NestedFits
    largest_fits: NestedFits
    tests: dict[str, ChiSquareTest]
    typical_ratios: dict[str, float]


def _find_simplest_unrejected_method(
    tests: Mapping[str, ChiSquareTest], alpha: float
) -> str | None:
    """Return the first method in `tests` whose p-value is at least `alpha`, or None."""
    for method, test in tests.items():
        if test.df and np.isnan(test.p_value):
            raise FitError(
                f"The test of {method!r} has {test.df} df, more than the design's clusters or "
                "events can support. Choose a method yourself."
            )
        if test.p_value >= alpha:
            return method
    return None


def _simplify_estimator(refit: Recalibration, method: str) -> Recalibration:
    """Return `refit` with the simpler `method`, and without the settings of the largest model."""
    no_penalty = {"firth": False} if method == "none" and refit.is_binary else {}
    return replace_settings(refit, method=method, add=None, shrink=True, **no_penalty)


def _fit_unchanged_source_pair(largest: NestedFits) -> _NestedPair | None:
    """Return fits of the `largest` model and the unchanged source, nested for testing.

    Return None if there is no such family, as for a source with no baseline.
    """
    fitted_frame, blocks = largest.frame, largest.design.blocks
    source, cohort, family = fitted_frame.source, fitted_frame.cohort, fitted_frame.family
    if predicts_cumulative_incidence(source, cohort) and not family.fits_at_horizon:
        frame = build_horizon_frame(source, cohort)
        if frame is not None:
            blocks = tuple(
                build_index_block(frame.source.lp) if block.name == INDEX else block
                for block in blocks
            )
    elif family.contains_source(source):
        return largest.full, fit_unchanged_source(largest.matrix)
    else:
        frame = build_level_frame(fitted_frame)
    return None if frame is None else _fit_largest_and_unchanged(largest, frame, blocks)


def _attach_uncertainty(source: Model, largest: NestedFits) -> Model:
    """Return the unchanged `source`, with intervals from the `largest` model of its test."""
    if (frame := build_level_frame(largest.frame)) is None:
        return source
    full, unchanged = _fit_largest_and_unchanged(largest, frame, largest.design.blocks)
    return replace(source, uncertainty=build_fitted_model(frame, unchanged, full).uncertainty)


def _fit_largest_and_unchanged(
    largest: NestedFits, frame: ModelFrame, blocks: Sequence[TermBlock]
) -> _NestedPair:
    """Return two fits to `frame`: the largest model, then the source with no update.

    The first uses the design of `largest`, whose terms are in `blocks`, less collinear columns.
    """
    matrix = ModelMatrix.from_frame(frame, blocks)
    block_names = largest.design.get_free_block_names("recalibration", "extension")
    free_columns = matrix.find_independent_columns(
        [], [name for name in block_names if name != LEVEL]
    )
    return fit_regression(matrix, [LEVEL, *free_columns]), fit_unchanged_source(matrix)


def _compute_typical_ratio(larger: Fit, smaller: Fit) -> float:
    """Return ``exp(RMS difference)`` between the linear predictors of `larger` and `smaller`.

    A Cox baseline absorbs the mean difference, so in that family only the SD counts.
    """
    matrix, difference = (
        larger.matrix,
        larger.compute_linear_predictor() - smaller.compute_linear_predictor(),
    )
    mean, sd = compute_mean_and_sd(difference, matrix.sample.sampling_weights)
    return Estimate(np.hypot(sd, mean if matrix.family.has_intercept else 0)).apply_exp().estimate
