"""The risk equation for the time to an event."""

from collections.abc import Mapping, Sequence
from copy import replace
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

import pandas as pd

from prsrecal._core.arguments import validate_bool, validate_float
from prsrecal._core.arrays import Array
from prsrecal._core.columns import Table, TableLike
from prsrecal._core.exceptions import InputError, require
from prsrecal._core.messages import Setting
from prsrecal.models import baselines, prediction, published
from prsrecal.models.baseline_curves import BaseCurve, HorizonBaseline, WeibullBaseline
from prsrecal.models.baselines import Baseline, StratifiedBaseline
from prsrecal.models.coefficients import (
    Coefficients,
    Frequencies,
    build_linear_predictor,
    estimate_population_scales,
)
from prsrecal.models.equation import format_hazard, format_remarks, format_term_definitions
from prsrecal.models.explanation import explain_risks
from prsrecal.models.grouped import merge_common_fields, validate_level_models
from prsrecal.models.imputed_copies import Imputed
from prsrecal.models.input_scales import InputScale
from prsrecal.models.input_validation import (
    PLAUSIBILITY_SAMPLE_SIZE,
    validate_prediction_table,
    warn_if_risks_extreme,
)
from prsrecal.models.record import FitRecord, LinearPredictorDistribution, Origin, Uncertainty
from prsrecal.models.term_algebra import as_term, combine_terms
from prsrecal.models.term_classes import Linear, Link, Term

_NEGLIGIBLE_LOG_HAZARD = -300.0
"""Represents a hazard of 0 with a finite number, which the saved format requires."""


@dataclass(frozen=True, repr=False)
class SurvivalModel:
    """A frozen risk equation: the cumulative hazard is ``H(t) = exp(lp) * H0(t)``.

    The risk by time t is ``1 - exp(-H(t))``. With a competing cause it is the cumulative
    incidence, ``integral of exp(-H(u) - H_competing(u)) dH(u)``.

    Make one with a ``from_`` method, take one from ``result.model``, or `load` one.

    Attributes
    ----------
    lp : term
        The linear predictor, on the log-hazard scale.
    baseline : baseline or None
        H0, at ``lp = 0``. Without it the model ranks people but gives no risks.
    competing : SurvivalModel or None
        The hazard of events that rule this one out, such as death.
    subdistribution : bool
        H is Fine and Gray's subdistribution hazard, so ``1 - exp(-H)`` is the cumulative incidence.
    horizon : float or None
        The horizon that `predict` uses when given none.
    follow_up : float or None
        The last time in the fitting data, rounded up, past which the model does not predict.
    first_entry : float
        The first time in the fitting data, rounded down. If it is not 0, `predict` needs a `start`.
    fit : record or None
        What was fitted: method, n, events, coefficients, covariance and version.

    Examples
    --------
    >>> import prsrecal as pr
    >>> baseline = pr.WeibullBaseline(rate=0.727, shape=0.439)
    >>> ipi = pr.SurvivalModel.from_coefficients({"pi": 1.0}, baseline=baseline)
    >>> ipi.predict({"pi": [-1.638, 0.0]}, horizon=[2, 5]).round(2)
    horizon     2     5
    0        0.17  0.25
    1        0.63  0.77
    """

    kind: Literal["survival"] = field(default="survival", kw_only=True)
    lp: Term
    baseline: Baseline | None = None
    competing: SurvivalModel | None = None
    horizon: float | None = None
    follow_up: float | None = None
    first_entry: float = 0.0
    fit: FitRecord | None = None
    uncertainty: tuple[Uncertainty, ...] = ()
    typical: LinearPredictorDistribution | None = None
    origin: Origin = field(default_factory=Origin)
    inputs: tuple[InputScale, ...] = ()
    subdistribution: bool = False

    def __post_init__(self) -> None:
        require(
            isinstance(self.baseline, BaseCurve | StratifiedBaseline | None),
            "`baseline` must be a WeibullBaseline or a PiecewiseBaseline; got "
            f"{type(self.baseline).__name__}.",
        )
        if (competing := self.competing) is not None:
            require(
                not self.subdistribution,
                "A subdistribution model allows for competing events already. Omit `competing`.",
            )
            require(
                isinstance(competing, SurvivalModel)
                and competing.has_curve
                and competing.competing is None,
                "`competing` must be a SurvivalModel of one cause, with a baseline over time.",
            )

    @classmethod
    def from_coefficients(
        cls,
        coefs: Coefficients,
        baseline: Baseline | None = None,
        competing: SurvivalModel | None = None,
        *,
        baseline_survival: Mapping[float, float] | None = None,
        centre: float = 0.0,
        subdistribution: bool = False,
    ) -> SurvivalModel:
        """Build a published proportional-hazards model: ``risk = 1 - S0(t) ** exp(sum - centre)``.

        The sum is that of each coefficient times its term.

        Parameters
        ----------
        coefs : mapping
            A column's name or a term from `prsrecal.terms`, to its log hazard ratio. A
            categorical column takes a mapping from every level to its coefficient; a spline
            takes a list. For a raw score, give ``{"score": 1}``.
        baseline : WeibullBaseline or PiecewiseBaseline, optional
            The cumulative hazard ``-ln S0``, in place of `baseline_survival`.
        competing : SurvivalModel, optional
            The cause-specific model of the competing event.
        baseline_survival : mapping, optional
            Each published time, to S0. One time gives the risk at that time only. Between
            several, the hazard is constant.
        centre : float
            The sum at which S0 holds, which papers often call the mean.
        subdistribution : bool
            It is a Fine-Gray model: its risks are cumulative incidences, and it is assessed and
            updated as such.

        Examples
        --------
        >>> SurvivalModel.from_coefficients({"nodes": 0.3})
        SurvivalModel: lp = 0.3 * nodes
        >>> paper = {"baseline_survival": {10: 0.9}, "centre": 3.0}
        >>> model = SurvivalModel.from_coefficients({"age": 0.05}, **paper)
        >>> model.predict({"age": [60]}).round(9).tolist()
        [0.1]
        """
        lp, horizon = build_linear_predictor(coefs, 0 - validate_float("centre", centre)), None
        if baseline_survival is not None:
            require(baseline is None, "Give `baseline` or `baseline_survival`, not both.")
            baseline = published.build_survival_baseline(baseline_survival)
        if point := published.get_single_point(baseline):
            require(
                competing is None,
                "With `competing`, the baseline must be known over time. If the hazard is "
                "constant, give WeibullBaseline(rate, 1).",
            )
            horizon, log_hazard = point
            lp, baseline = combine_terms(log_hazard, [(1.0, lp)]), HorizonBaseline(horizon)
        subdistribution = validate_bool("subdistribution", subdistribution)
        return cls(lp, baseline, competing, horizon, subdistribution=subdistribution)

    @classmethod
    def from_risk(
        cls,
        col: str | Term,
        horizon: float,
        clip: float | None = None,
        *,
        subdistribution: bool = False,
    ) -> SurvivalModel:
        """Build a model from a column of risks at one horizon: ``lp = ln(-ln(1 - risk))``.

        Parameters
        ----------
        col : str
            Risks, strictly between 0 and 1.
        horizon : float
            The time that they refer to, counted from each person's entry.
        clip : float, optional
            Hold risks within ``[clip, 1 - clip]``.
        subdistribution : bool
            The risks allow for competing events, so the outcome must tell those from censoring.

        Examples
        --------
        >>> SurvivalModel.from_risk("qrisk", horizon=10).predict({"qrisk": [0.2]}).round(9).tolist()
        [0.2]
        """
        horizon = validate_float("horizon", horizon, above=0)
        lp = Link(as_term(col), "risk", "cloglog", clip)
        subdistribution = validate_bool("subdistribution", subdistribution)
        return cls(lp, HorizonBaseline(horizon), horizon=horizon, subdistribution=subdistribution)

    @classmethod
    def by(cls, column: str, models: Mapping[Any, Any]) -> SurvivalModel:
        """Combine `models`, one for each level of `column` (such as sex), into one model.

        Parameters
        ----------
        column : str
        models : mapping
            Each level, to its `SurvivalModel` or result. Each may have its own baseline.

        Examples
        --------
        >>> women = SurvivalModel.from_coefficients({"z": 0.5}, baseline_survival={10: 0.95})
        >>> men = SurvivalModel.from_coefficients({"z": 0.4}, baseline_survival={10: 0.89})
        >>> both = SurvivalModel.by("sex", {"F": women, "M": men})
        >>> both.predict({"sex": ["F", "M"], "z": [0, 0]}).round(9).tolist()
        [0.05, 0.11]
        """
        models_by_level = validate_level_models(cls, column, models)
        level_baselines = tuple(model.baseline for model in models_by_level.values())
        has_common_baseline = all(baseline == level_baselines[0] for baseline in level_baselines)
        require(
            has_common_baseline
            or not any(model.has_one_horizon for model in models_by_level.values()),
            "Some of these models give the risk at one time only, and others at further times.",
        )
        competing = None
        if any(model.competing for model in models_by_level.values()):
            zero_hazard = cls(Linear(_NEGLIGIBLE_LOG_HAZARD), WeibullBaseline(1.0, 1.0))
            hazards = {
                level: model.competing or zero_hazard for level, model in models_by_level.items()
            }
            hazards = {level: replace(model, horizon=None) for level, model in hazards.items()}
            competing = cls.by(column, hazards)
        return cls(
            baseline=level_baselines[0]
            if has_common_baseline
            else StratifiedBaseline(column, tuple(models_by_level), level_baselines),
            competing=competing,
            follow_up=max(
                (model.follow_up for model in models_by_level.values() if model.follow_up),
                default=None,
            ),
            first_entry=min(model.first_entry for model in models_by_level.values()),
            **merge_common_fields(column, models_by_level),
        )

    @classmethod
    def from_survival_table(
        cls, table: TableLike, group: str = "group", time: str = "time", survival: str = "survival"
    ) -> SurvivalModel:
        """Fit a Weibull model to published survival by risk group (van Houwelingen 2000).

        Fits ``ln(-ln S) = ln(rate) + shape * ln(t) + lp[group]`` by least squares.

        Parameters
        ----------
        table : table
            A row per group and time.
        group, time, survival : str
            Its columns. People's groups are later read from a column with the name `group`.
            The last group in sort order is the reference.

        Examples
        --------
        >>> import prsrecal as pr
        >>> model = pr.SurvivalModel.from_survival_table(pr.datasets.ipi_table(), "ipi", "years")
        >>> round(model.baseline.rate, 3), round(model.baseline.shape, 3)
        (0.727, 0.439)
        """
        return cls(*published.fit_survival_table(table, group, time, survival))

    @classmethod
    def from_incidence(
        cls,
        rates: TableLike,
        coefs: Coefficients,
        reference: TableLike | None = None,
        competing: TableLike | None = None,
        by: str | None = None,
        *,
        per: float | None = None,
        frequencies: Frequencies | None = None,
    ) -> SurvivalModel:
        """Build an absolute-risk model from hazard ratios and a registry's rates by age.

        The baseline solves ``mean of exp(-exp(lp) * H0(age)) = exp(-integral of rate)``, so the
        population keeps the table's incidence as its high-risk members fall ill and leave.

        Parameters
        ----------
        rates : table
            A column of ages, or of bands such as ``40-44`` and ``85+``, and a column of rates.
            A rate holds until the next age. An open last band is as wide as the one before it;
            an age with no rate ends the table.
        coefs : mapping
            Log hazard ratios, as in `from_coefficients`.
        reference : table, optional
            A sample of the population. Without it, the one score is standard normal.
        competing : table, optional
            Rates of death from other causes, laid out as `rates`.
        by : str, optional
            A column of strata, such as sex, in `rates`, `reference` and the people to predict.
        per : float, optional
            The person-years that a rate is for, such as 100000, in a table whose header does not
            say so as ``Rate per 100,000`` does. With neither it is 1, and a rate that is
            implausibly high for its age is refused.
        frequencies : mapping, optional
            Yes-or-no columns of `coefs`, such as a rare variant, to their population frequencies.
            They are assumed independent of each other and of the other predictors.

        Examples
        --------
        >>> rates = {"age": [40, 50, 60, 70], "rate": [0.001, 0.002, 0.004, 0.005]}
        >>> model = SurvivalModel.from_incidence(rates, {"z": 0.47})
        >>> model.predict({"z": [0, 2], "age": [50, 50]}, start="age", until=80).round(3).tolist()
        [0.095, 0.226]
        """
        uncentred_lp = build_linear_predictor(coefs)
        lp, baseline, typical = published.solve_incidence_baseline(
            rates, uncentred_lp, reference, by, per, frequencies
        )
        competing_model = None
        if competing is not None:
            competing_model = cls(Linear(), published.build_mortality_baseline(competing, by, per))
        inputs = estimate_population_scales(uncentred_lp, reference, frequencies)
        return cls(lp, baseline, competing_model, typical=typical, inputs=inputs)

    @property
    def has_risks(self) -> bool:
        """Whether the model has a baseline, and so predicts absolute risks."""
        return self.baseline is not None

    @property
    def has_curve(self) -> bool:
        """Whether the baseline is known over time, and not at one horizon only."""
        return self.has_risks and not isinstance(self.baseline, HorizonBaseline)

    @property
    def has_one_horizon(self) -> bool:
        """Whether the risk is defined only at fixed horizons (usually one), not as a curve."""
        return isinstance(self.baseline, HorizonBaseline)

    @property
    def is_table_of_rates(self) -> bool:
        """Whether the baseline is a population's rates by age."""
        strata = baselines.iter_curves(self.baseline)
        return self.has_risks and all(curve.is_table_of_rates for _, curve in strata)

    @property
    def causes(self) -> tuple[SurvivalModel, ...]:
        """This model, followed by the model of the competing event if there is one."""
        return (self, self.competing) if self.competing else (self,)

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that prediction needs."""
        names: list[str] = []
        for cause in self.causes:
            names += cause.lp.columns
            for where, _ in baselines.iter_curves(cause.baseline):
                names += [column for column, _ in where]
        return tuple(dict.fromkeys(names))

    @property
    def interval_columns(self) -> tuple[str, ...]:
        """The columns that confidence intervals read if present, such as unselected predictors."""
        blocks = (block for cause in self.causes for block in cause.uncertainty)
        return tuple(dict.fromkeys(column for block in blocks for column in block.columns))

    def predict(
        self,
        data: TableLike,
        horizon: float | Sequence[float] | Array | None = None,
        start: float | str | None = None,
        *,
        until: float | Sequence[float] | Array | None = None,
        interval: bool | float = False,
        check_inputs: bool = True,
    ) -> pd.Series | pd.DataFrame:
        """Predict each person's risk over ``(start, start + horizon]``, if event-free at `start`.

        Parameters
        ----------
        data : table
        horizon : float or sequence of float
            The length of the window. The default is the horizon of the fit, if it had one.
        start : float or str, optional
            A time, or a column of times such as each person's age. The default is 0.
        until : float or sequence of float, optional
            The end of the window, in place of `horizon`: 80 gives the risk up to age 80.
        interval : bool or float
            True, or a level such as 0.9, adds a confidence interval, found for ln(-ln(1 - risk)).
        check_inputs : bool
            Refuse a column that is on another scale than where the model was made.

        Returns
        -------
        Series or DataFrame
            On the index of `data`, NaN where an input is missing. Several horizons give a column
            each. `interval` gives the columns ``risk``, ``lower`` and ``upper``.
        """
        if horizon is not None and until is not None:
            raise InputError(t"Give either {Setting('horizon')} or {Setting('until')}, not both.")
        if isinstance(data, Imputed):
            predict_window = partial(self.predict, horizon=horizon, start=start, until=until)
            predict_copy = partial(predict_window, interval=interval, check_inputs=check_inputs)
            return data.pooled_risks(predict_copy, interval)
        required_columns = [*self.columns, *([start] if isinstance(start, str) else [])]
        table = Table(data, required_columns, optional=self.interval_columns if interval else ())
        table = validate_prediction_table(self, table, check_inputs)
        if self.typical and check_inputs and self.has_risks:
            self.typical.warn_if_atypical(self.lp.values(table))
        risks = prediction.predict_survival_risks(self, table, horizon, start, until, interval)
        if check_inputs:
            warn_if_risks_extreme(self, risks.iloc[:PLAUSIBILITY_SAMPLE_SIZE].to_numpy().ravel())
        return risks

    def explain(
        self,
        data: TableLike,
        threshold: float | None = None,
        *,
        horizon: float | None = None,
        start: float | str | None = None,
        until: float | None = None,
        reference: TableLike | None = None,
    ) -> pd.DataFrame:
        """Compare each person's risk with the model's target population.

        Parameters
        ----------
        data : table
        threshold : float, optional
            A risk. It adds ``above_threshold`` and, with a `start`, ``age_at_threshold``: the age
            by which the risk since `start` reaches it or, with a `horizon`, the first age from
            which the risk over that horizon does. It is NaN if the model's ages end first.
        horizon, start, until
            One window, as in `predict`.
        reference : table, optional
            A sample of the population to compare with. A published model needs one, and so does a
            model whose effects change with time.

        Returns
        -------
        DataFrame
            ``risk``; its ``percentile``; and ``relative_risk``, the risk over the population's
            mean risk in the same window and the same stratum of the baseline.

        Examples
        --------
        >>> model = SurvivalModel.from_incidence({"age": [40, 80], "rate": [0.002] * 2}, {"z": 0.5})
        >>> table = model.explain({"z": [1.645]}, threshold=0.1, start=40, until=80)
        >>> table[["percentile", "relative_risk", "age_at_threshold"]].round()
           percentile  relative_risk  age_at_threshold
        0        95.0            2.0              66.0
        """
        window = {"horizon": horizon, "start": start, "until": until}
        return explain_risks(self, data, threshold, reference, window)

    def equation(self) -> str:
        """Return the complete equation as text.

        A baseline hazard with many time points is printed at a few round-number times only.
        """
        lines = (
            format_hazard(self.lp, self.baseline)
            if self.has_risks
            else format_term_definitions("lp", self.lp)
        )
        if self.competing:
            lines = ["risk(t) = integral of exp(-H(u) - H_competing(u)) dH(u), up to t", *lines]
            lines += format_hazard(self.competing.lp, self.competing.baseline, "_competing")
        elif self.has_risks:
            lines = ["risk(t) = 1 - exp(-H(t))", *lines]
        return "\n".join([*lines, *format_remarks(self.lp, self.origin, self.subdistribution)])

    def __repr__(self) -> str:
        return f"SurvivalModel: {self.equation()}"
