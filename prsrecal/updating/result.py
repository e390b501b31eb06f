"""The result of a fit: estimates, tests and the updated model, but no person's data."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from prsrecal._core.arguments import validate_float
from prsrecal._core.columns import TableLike
from prsrecal._core.exceptions import InputError, require
from prsrecal._core.messages import render_text
from prsrecal.data import Cohort, Outcome
from prsrecal.data.exclusions import Exclusion, WithExclusions
from prsrecal.display.disclosure import MIN_COUNT
from prsrecal.display.rendering import Summary
from prsrecal.fitting.fit_options import FAST
from prsrecal.fitting.regression_fit import SolverName
from prsrecal.fitting.reported_coefficients import ReportedFit
from prsrecal.inference.estimates import ChiSquareTest, tabulate_rows
from prsrecal.models import Model
from prsrecal.updating import diagnostics
from prsrecal.updating.estimator import Estimator
from prsrecal.updating.method_designs import format_parameter_name
from prsrecal.updating.result_details import ResultDetails
from prsrecal.updating.result_summary import summarize_result


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Result(WithExclusions):
    """A fitted update. Use it wherever a model is accepted.

    Coefficients are log odds ratios, or log hazard ratios, before any shrinkage.

    Attributes
    ----------
    model : BinaryModel or SurvivalModel
        The updated risk equation, after shrinkage.
    n : int
        The number of people used, unweighted.
    imputations : int
        The number of imputed copies that were pooled; 1 for ordinary data.
    details
        The statistics from which the tables are rendered, for prsrecal's own reports. Its
        layout may change between releases.

    Examples
    --------
    >>> import prsrecal as pr
    >>> estimator = pr.SurvivalRecalibration(pr.datasets.rotterdam_model())
    >>> result = estimator.fit(pr.datasets.gbsg(), pr.TimeToEvent("years", "event", horizon=5))
    >>> result.calibration.round(2)
               estimate    se  lower  upper
    citl           0.02  0.06  -0.10   0.14
    slope          1.06  0.12   0.82   1.30
    oe_ratio       1.02  0.05   0.93   1.11
    oe_events      1.02  0.06   0.91   1.15
    """

    model: Model
    estimator: Estimator[Result]
    outcome: Outcome
    n: int
    imputations: int = 1
    details: ResultDetails

    @property
    def method(self) -> str:
        """The method of the update, such as ``slope``."""
        return self.details.method

    @property
    def family(self) -> str:
        """The name of the regression family, such as ``cox``."""
        return self.details.family_name

    @property
    def solver(self) -> SolverName:
        """What estimated `params`: ``statsmodels``, ``lifelines``, or our own ``fast`` solver."""
        return self.details.solver

    @property
    def events(self) -> int:
        """The number of events used, unweighted."""
        return self.details.events

    @property
    def llf(self) -> float:
        """The weighted log-likelihood.

        It is partial for Cox, and of the transformed times for exponential and Weibull fits.
        """
        return self.details.llf

    @property
    def shrinkage(self) -> float:
        """The fraction of the change beyond recalibration that was kept; 1 with no shrinkage."""
        return self.details.shrinkage

    @property
    def notes(self) -> tuple[str, ...]:
        """Messages that describe what was done besides the fit."""
        return tuple(map(render_text, self.details.notes))

    @property
    def cautions(self) -> tuple[str, ...]:
        """The reasons to check the input again, which `fit` also emits as warnings."""
        return tuple(map(render_text, self.details.cautions))

    @property
    def _exclusions(self) -> tuple[Exclusion, ...]:  # type: ignore[override]
        """The excluded rows by reason, which the base class tabulates."""
        return self.details.exclusions

    @cached_property
    def _parameter_index(self) -> pd.Index:
        """The names of the coefficients, as the index of `params`."""
        return pd.Index(self.details.parameters.names)

    @property
    def params(self) -> pd.Series:
        """The estimated coefficients."""
        return pd.Series(
            self.details.parameters.values,
            index=self._parameter_index.view(),
            name="estimate",
            copy=True,
        )

    @property
    def bse(self) -> pd.Series:
        """The standard errors of `params`; robust under weights, a prevalence or clusters."""
        errors = np.sqrt(np.abs(self.details.parameters.covariance.diagonal()))
        return pd.Series(errors, index=self._parameter_index.view(), name="se")

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided Wald p-values of each coefficient against 0, from ``params / bse``.

        `tests` has the hypotheses of perfect calibration, such as a slope of 1.
        """
        z = (self.params / self.bse).to_numpy()
        return pd.Series(
            self.details.parameters.compute_p_values(z),
            self._parameter_index.view(),
            name="p_value",
        )

    def cov_params(self) -> pd.DataFrame:
        """Return the covariance matrix of `params`."""
        names, _, covariance, *_ = self.details.parameters
        return pd.DataFrame(covariance, index=pd.Index(names), columns=pd.Index(names), copy=True)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return Wald intervals, ``estimate ± z * se``, with coverage ``1 - alpha``.

        The columns are ``lower`` and ``upper``. The intervals are wider where a robust error
        depends on few clusters or few heavy weights.
        """
        margin = (
            self.details.parameters.compute_critical_values(
                1 - validate_float("alpha", alpha, 0, 1)
            )
            * self.bse
        )
        return pd.DataFrame({"lower": self.params - margin, "upper": self.params + margin})

    @property
    def calibration(self) -> pd.DataFrame:
        """The **source** in these data: ``citl``, ``slope`` and two ratios, where defined.

        ``oe_ratio`` is observed over predicted risk, which for follow-up needs a horizon.
        ``oe_events`` is the events over the source's cumulative hazard in all the follow-up.
        ``citl`` is the intercept with the slope fixed at 1, not the one fitted beside a slope.
        """
        return tabulate_rows(self.details.calibration.measures)

    @property
    def tests(self) -> pd.DataFrame:
        """Chi-square tests, each named by its null hypothesis."""
        return tabulate_rows(self.details.calibration.tests, ChiSquareTest)

    @property
    def effect(self) -> pd.DataFrame | None:
        """The odds or hazard ratio per unit and per SD of a raw score, adjusted for `add`.

        A raw score, such as a PRS, gives no risks itself. The value is None for any other source.
        """
        return tabulate_rows(self.details.score_effect) if self.details.score_effect else None

    @property
    def by_period(self) -> pd.DataFrame | None:
        """For a survival source with a baseline, observed and expected events by period."""
        if not (periods := self.details.calibration.periods):
            return None
        return pd.DataFrame(list(periods.values()), index=list(periods)).drop(columns="events")

    @property
    def aft(self) -> pd.DataFrame | None:
        """Exponential and Weibull fits as ``ln H0(T) = alpha + beta * PI + gamma * e``.

        ``alpha = -intercept / shape``, ``beta = -slope / shape`` and ``gamma = 1 / shape``, so
        perfect calibration is (0, -1, 1). What was held fixed has no standard error.
        """
        names, values, covariance, *_ = self.details.parameters
        if not self.details.family.has_log_time_form or any(isinstance(n, tuple) for n in names):
            return None
        estimates = {"intercept": 0.0, "slope": 1.0} if self.method in ("none", "intercept") else {}
        estimates |= dict(zip(names, values, strict=True))
        shape, rows = estimates.pop("shape", 1.0), {}
        # Each row is -value / shape, with a delta-method error. Gamma is the row with value -1.
        for name, value in (estimates | {"shape": -1.0}).items():
            gradient = np.array([(n == "shape") * value / shape**2 for n in names])
            if name in names and name != "shape":
                gradient[names.index(name)] = -1 / shape
            label = {"intercept": "alpha", "slope": "beta", "shape": "gamma"}.get(name, name)
            se = np.sqrt(gradient @ covariance @ gradient) if gradient.any() else np.nan
            rows[label] = 0 - value / shape, se  # Subtracting from 0 avoids a negative zero.
        return pd.DataFrame(list(rows.values()), index=list(rows), columns=["estimate", "se"])

    @property
    def coefficients(self) -> pd.DataFrame:
        """Each term's coefficient: in the source, recalibrated, re-estimated and final.

        For `ByGroup` they are those of the overall fit; the groups' are in `groups`.
        """
        columns = {}
        for step, lp in self.details.step_predictors.items():
            intercept = {"intercept": lp.intercept} if self.details.family.has_intercept else {}
            columns[step] = intercept | dict(
                zip(map(format_parameter_name, lp.terms), lp.coefficients, strict=True)
            )
        names = list(dict.fromkeys(name for column in columns.values() for name in column))
        return pd.DataFrame(columns).reindex(names).fillna(0.0)

    def predict(
        self,
        data: TableLike,
        horizon: float | Sequence[float] | None = None,
        start: float | str | None = None,
        *,
        until: float | Sequence[float] | None = None,
        interval: bool | float = False,
        check_inputs: bool = True,
    ) -> pd.Series | pd.DataFrame:
        """Predict risks for `data`, as `SurvivalModel.predict` or `BinaryModel.predict` does."""
        return self.model.predict(
            data, horizon, start, until=until, interval=interval, check_inputs=check_inputs
        )

    def explain(
        self, data: TableLike, threshold: float | None = None, **settings: Any
    ) -> pd.DataFrame:
        """Compare the risks of `data` with the population's.

        `threshold` and `settings` are those of `SurvivalModel.explain` or `BinaryModel.explain`.
        """
        return self.model.explain(data, threshold, **settings)

    def library_fit(self, data: TableLike) -> Any:
        """Return the fitted statsmodels or lifelines object of this model, for its diagnostics.

        Its coefficients are `params`; a Weibull fitter has them on the log-time scale of `aft`.
        It holds everyone's data. Take errors and risks from this result and not from it: its
        errors ignore the sampling design, and lifelines' baseline ignores delayed entry.

        Parameters
        ----------
        data : table
            The fitting data.

        Raises
        ------
        InputError
            If the library cannot express the model, as with Firth's penalty.

        Examples
        --------
        >>> import prsrecal as pr
        >>> cohort, outcome = pr.datasets.gbsg(), pr.TimeToEvent("years", "event", horizon=5)
        >>> result = pr.SurvivalRecalibration(pr.datasets.rotterdam_model()).fit(cohort, outcome)
        >>> result.solver, result.library_fit(cohort).params_.round(2).to_dict()
        ('lifelines', {'slope': 1.06})
        """
        return self._refit_regression(data).refit_with_library()

    def _refit_regression(self, data: TableLike) -> ReportedFit:
        """Fit the regression behind `params` again, after verifying that `data` produced it."""
        require(len(self.params), "This fit estimated no coefficient, so there is none to examine.")
        require(
            self.imputations == 1,
            f"This result pools {self.imputations} imputed copies. Fit one copy to examine it.",
        )
        cohort = Cohort.from_data(
            data, self.outcome, self.estimator.columns, terms=self.estimator.terms
        )
        digest, record = cohort.compute_digests(self.model.columns)[0], self.model.fit
        mismatch = "`data` differs from the table that was passed to `fit`. Pass the fitting data."
        require(record is not None and digest in record.data_digests, mismatch)
        regression = self.estimator.compute_update(cohort, FAST).reported_fit
        if regression is None:
            raise InputError(
                f"The coefficients of {type(self.estimator).__name__} do not come from one "
                "regression. Fit its `estimator` to the rows of interest, and use that result."
            )
        # Unlike the digest, the log-likelihood also depends on the times and the weights.
        require(np.isclose(regression.fit.loglik, self.llf, rtol=1e-9), mismatch)
        return regression

    def influence(self, data: TableLike) -> pd.DataFrame:
        """Return dfbeta: the first-order decrease in each coefficient if each person is removed.

        `data` must be the fitting data. Divide by `bse` to judge the size.
        """
        return self._refit_regression(data).compute_dfbeta()

    def curvature(self, data: TableLike) -> pd.Series:
        """Test the updated linear predictor against a restricted cubic spline of it in `data`."""
        return diagnostics.run_curvature_test(self.model, self._build_cohort(data))

    def proportional_hazards(self, data: TableLike) -> pd.DataFrame:
        """Test proportional hazards: that the calibration slope is constant over time in `data`.

        The table has the Cox slope of the updated linear predictor in up to three periods, cut near
        the tertiles of the event times, and the test of their equality.
        """
        return diagnostics.run_proportional_hazards_test(self.model, self._build_cohort(data))

    def _build_cohort(self, data: TableLike) -> Cohort:
        """Validate `data` for the outcome and the columns of the updated model."""
        return Cohort.from_data(data, self.outcome, self.model.columns, terms=[self.model.lp])

    def summary(self, min_count: int = MIN_COUNT) -> Summary:
        """Summarise the result in sentences and tables, as text that a notebook shows formatted.

        As in `write_report`, counts under `min_count` are hidden, with any row that would reveal
        one. 0 hides nothing. The tables that are attributes of the result are never suppressed.
        """
        return summarize_result(self, min_count)

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        """Render the summary as HTML, for notebooks."""
        return self.summary()._repr_html_()
