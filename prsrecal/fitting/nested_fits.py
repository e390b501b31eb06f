"""The nested fits of a design: recalibrate, extend, then shrink (Steyerberg, chapter 20)."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.special import chdtri

from prsrecal._core.arrays import Array
from prsrecal._core.exceptions import FitError
from prsrecal._core.messages import Setting, Text
from prsrecal.fitting.design import INDEX, LEVEL, Design
from prsrecal.fitting.families.family import ModelFrame
from prsrecal.fitting.fit_options import FitOptions
from prsrecal.fitting.matrix import ModelMatrix
from prsrecal.fitting.penalties.selection import select_forward
from prsrecal.fitting.penalties.shrinkage import ShrinkageResult, shrink_coefficients
from prsrecal.fitting.regression_fit import Fit
from prsrecal.fitting.reported_coefficients import (
    ReportedFit,
    build_reporting_contrasts,
    compute_reported_columns,
)
from prsrecal.fitting.solver import (
    NoEstimate,
    compare_nested_fits,
    describe_separation,
    fit_regression,
)
from prsrecal.inference.estimates import ChiSquareTest
from prsrecal.models import Model


class NeedsFirthPenalty(FitError):
    """Separation in a fit that Firth's penalty would make finite.

    `diagnosis` is the message without that remedy, for a caller that has no such setting.
    """

    def __init__(self, diagnosis: Text) -> None:
        super().__init__(t"{diagnosis} To keep it, use {Setting('firth', True)}.")
        self.diagnosis = diagnosis

    def __reduce__(self) -> tuple[type[NeedsFirthPenalty], tuple[Text]]:
        return type(self), (self.diagnosis,)


class NestedFits:
    """The fits of one design to one frame, each computed when it is first needed."""

    def __init__(
        self,
        frame: ModelFrame,
        design: Design,
        options: FitOptions,
        chosen_from: NestedFits | None = None,
    ) -> None:
        """Build the model matrix of `design` for the rows of `frame`.

        `options.solver` applies to `full`, whose coefficients are reported. If a test preferred
        this design to a larger one, `chosen_from`, the intervals allow for that selection.
        """
        self.frame, self.design, self.options = frame, design, options
        self.chosen_from = chosen_from
        self.matrix = ModelMatrix.from_frame(frame, design.blocks)
        self.extended = bool(design.get_free_block_names("extension", "candidate"))
        self._fast = replace(options, solver="fast")

    @cached_property
    def recalibrated(self) -> Fit:
        """The fit of the recalibration blocks alone, without extensions or candidates."""
        options = self._fast if self.extended else self.options
        return self._fit_blocks(self.design.get_free_block_names("recalibration"), None, options)

    @cached_property
    def full(self) -> Fit:
        """The fit with every extension and the selected candidates, before shrinkage."""
        if not self.extended:
            return self.recalibrated
        forced_blocks = self.design.get_free_block_names("recalibration", "extension")
        if not (candidates := self.design.get_free_block_names("candidate")):
            return self._fit_blocks(forced_blocks, self.recalibrated, self.options)
        forced_fit = (
            self.fit_submodel(forced_blocks)
            if self.design.get_free_block_names("extension")
            else self.recalibrated
        )
        selected_fit = select_forward(
            forced_fit, candidates, self.design.entry_level, self.fit_submodel
        )
        if self.options.uses_library(self.matrix.sample.n):
            return self._fit_blocks(selected_fit.estimated, selected_fit, self.options)
        return selected_fit

    @cached_property
    def gain(self) -> ChiSquareTest:
        """Test whether the added predictors improve on recalibration (`full` vs `recalibrated`).

        The degrees of freedom also count the candidates that forward selection rejected.
        """
        design, matrix = self.design, self.matrix
        forced_blocks = design.get_free_block_names("recalibration", "extension")
        df = len(matrix.expand_blocks(design.get_free_block_names("extension")))
        df += len(
            matrix.find_independent_columns(forced_blocks, design.get_free_block_names("candidate"))
        )
        test = compare_nested_fits(self.full, self.recalibrated)
        if matrix.sample.clusters is not None and test.df and test.p_value > 0:
            # Few clusters inflate a robust statistic, and with it the shrinkage factor.
            test = test._replace(statistic=float(chdtri(test.df, test.p_value)))
        return test if test.df == df else ChiSquareTest.from_statistic(test.statistic, df)

    @cached_property
    def shrunk(self) -> ShrinkageResult | None:
        """The coefficients of `full` after shrinkage, or None if the design has no shrinkage."""
        if not self.extended:
            return None
        return shrink_coefficients(self.recalibrated, self.full, self.design, self.gain)

    @cached_property
    def largest(self) -> Fit:
        """The fit with all candidate predictors, selected or not, used for confidence intervals.

        It is `full`, the fit after selection, if that larger model has no estimate.
        """
        candidates = self.design.get_free_block_names("candidate")
        return fit_largest_model(self.full, candidates, self.fit_submodel)

    @cached_property
    def final(self) -> Fit:
        """The fit with shrunk coefficients fixed and the intercept or baseline re-estimated.

        Without shrinkage it is `full`, the unshrunk fit.
        """
        if self.shrunk is None:
            return self.full
        matrix, values = self.matrix, self.shrunk.values
        fixed_values = {
            matrix.names[j]: values[j]
            for j in self.full.active
            if matrix.names[j] in matrix.columns
        }
        return fit_regression(matrix, [LEVEL], fixed_values, start=self.full, options=self._fast)

    @cached_property
    def model(self) -> Model:
        """The updated risk model: `final`, with the uncertainty of the largest model considered."""
        if not self.design.has_block(LEVEL):
            source = self.frame.source
            return source if source.has_one_horizon else replace(source, horizon=self.frame.horizon)
        if not self.options.uncertainty:
            return build_fitted_model(self.frame, self.final, None)
        model = build_fitted_model(self.frame, self.final, self.largest)
        if (larger := self.chosen_from) is None:
            return model
        recalibrated_in_larger = larger.fit_submodel(
            self.design.get_free_block_names("recalibration")
        )
        return replace(
            model,
            uncertainty=build_fitted_model(
                larger.frame, recalibrated_in_larger, larger.largest
            ).uncertainty,
        )

    @cached_property
    def reported(self) -> ReportedFit:
        """The `full` fit, expressed in the coefficients that a result reports."""
        return ReportedFit(self.frame, self.full, self.design.reported)

    def fit_submodel(self, free: Sequence[str], start: Fit | None = None) -> Fit:
        """Fit the `free` blocks by Newton's method, starting from `start` or `recalibrated`.

        The source's index is the offset unless it is in `free`.
        """
        return self._fit_blocks(free, start or self.recalibrated, self._fast)

    def _fit_blocks(self, free: Sequence[str], start: Fit | None, options: FitOptions) -> Fit:
        """Fit the `free` blocks from `start` with `options`.

        If an extension causes separation, the error names the reported coefficient. An error also
        names the estimator's setting that would avoid it.
        """
        matrix, offset = self.matrix, None if INDEX in free else INDEX
        try:
            return fit_regression(
                matrix, free, offset, start=start, firth=self.design.firth, options=options
            )
        except NoEstimate as error:
            if error.direction is None:
                raise
            diagnosis = error.message
            if set(free) & set(self.design.get_free_block_names("extension")):
                name = self._find_separating_coefficient(free, error.direction)
                diagnosis = describe_separation(name)
            if matrix.family.has_firth and not self.design.firth:
                raise NeedsFirthPenalty(diagnosis) from None
            raise FitError(diagnosis) from None
        except FitError as error:
            has_constant_index = offset is None and matrix.constant[matrix.position[INDEX]]
            if not (has_constant_index and self.frame.source.has_risks):
                raise
            raise FitError(t"{error.message} Use {Setting('method', 'intercept')}.") from None

    def _find_separating_coefficient(self, free: Sequence[str], direction: Array) -> str:
        """Name the reported coefficient of the `free` blocks that grows fastest along `direction`.

        Growth is measured per SD of the coefficient's predictor, which may combine several columns.
        """
        matrix = self.matrix
        names, contrasts = build_reporting_contrasts(
            self.design.reported, matrix, matrix.expand_blocks(free)
        )
        sds = compute_reported_columns(matrix, matrix.get_parameter_indices(free), contrasts).std(
            axis=1
        )
        divergence_rates = np.abs(contrasts @ (direction / matrix.scale))[: len(sds)] * sds
        return names[divergence_rates.argmax()]


def fit_largest_model(
    selected: Fit, candidates: Sequence[str], fit_columns: Callable[[Sequence[str], Fit], Fit]
) -> Fit:
    """Refit `selected` with the `candidates` it omits, so that intervals allow for selection.

    `fit_columns` fits the named columns from a starting fit. Return `selected` itself if the larger
    model has no estimate.
    """
    if omitted := selected.matrix.find_independent_columns(selected.estimated, candidates):
        with suppress(FitError):
            return fit_columns([*selected.estimated, *omitted], selected)
    return selected


def build_fitted_model(frame: ModelFrame, final: Fit, largest: Fit | None) -> Model:
    """Build the model of the `final` fit to `frame`, with intervals from `largest` if given.

    The result is a risk model with the coefficients of `final`. `largest` is the unshrunk fit with
    all candidate predictors; if it is None, the model stores no uncertainty.
    """
    reference = None if largest is None else largest.predictor
    if largest is not None and largest is not final:
        departure = (final.theta - largest.theta)[largest.free]
        reference = replace(largest.predictor, departure=departure)
    model = frame.family.build_model(frame, final.predictor, reference)
    return replace(model, typical=None, subdistribution=frame.source.subdistribution)
