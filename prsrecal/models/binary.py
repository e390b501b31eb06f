"""The risk equation for a binary outcome."""

from collections.abc import Mapping, Sequence
from copy import replace
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd

from prsrecal._core.arguments import validate_float
from prsrecal._core.arrays import Array
from prsrecal._core.columns import Table, TableLike
from prsrecal._core.exceptions import require
from prsrecal._core.messages import Setting, make_unquoted_setting
from prsrecal._numerics.links import expit
from prsrecal._numerics.normal import solve_intercept_shift
from prsrecal.models.coefficients import (
    Coefficients,
    Frequencies,
    build_linear_predictor,
    compute_lp_distribution,
    estimate_population_scales,
)
from prsrecal.models.equation import format_remarks, format_term_definitions
from prsrecal.models.explanation import explain_risks
from prsrecal.models.grouped import merge_common_fields, validate_level_models
from prsrecal.models.imputed_copies import Imputed
from prsrecal.models.input_scales import InputScale
from prsrecal.models.input_validation import (
    PLAUSIBILITY_SAMPLE_SIZE,
    validate_prediction_table,
    warn_if_risks_extreme,
)
from prsrecal.models.record import (
    FitRecord,
    LinearPredictorDistribution,
    Origin,
    Uncertainty,
    compute_interval_multiplier,
)
from prsrecal.models.score_detection import is_raw_score
from prsrecal.models.term_algebra import as_term
from prsrecal.models.term_classes import Link, Term


@dataclass(frozen=True, repr=False)
class BinaryModel:
    """A frozen risk equation, ``risk = 1 / (1 + exp(-lp))``, with `lp` on the log-odds scale.

    Make one with a ``from_`` method, take one from ``result.model``, or `load` one.

    Attributes
    ----------
    lp : term
        The linear predictor. ``model.lp.evaluate(data)`` gives its values.
    has_risks : bool
        False for a raw score, which ranks people but gives no risks.
    horizon : float or None
        The time that the risk refers to, if it was fitted to follow-up.
    subdistribution : bool
        The risk is known to allow for competing events, as that of an update of SCORE2 is.
    fit : record or None
        What was fitted: method, n, events, coefficients, covariance and version.

    Examples
    --------
    >>> import prsrecal as pr
    >>> model = pr.BinaryModel.from_coefficients({"eta": 1.2}, intercept=0.3)
    >>> model.predict({"eta": [-1.0]}).round(4).tolist()
    [0.2891]
    """

    kind: Literal["binary"] = field(default="binary", kw_only=True)
    lp: Term
    has_risks: bool = True
    horizon: float | None = None
    fit: FitRecord | None = None
    uncertainty: tuple[Uncertainty, ...] = ()
    typical: LinearPredictorDistribution | None = None
    origin: Origin = field(default_factory=Origin)
    inputs: tuple[InputScale, ...] = ()
    subdistribution: bool = False

    @classmethod
    def from_risk(cls, col: str | Term, clip: float | None = None) -> BinaryModel:
        """Build a model from a column of risks: ``lp = ln(risk / (1 - risk))``.

        Parameters
        ----------
        col : str
            Risks, strictly between 0 and 1.
        clip : float, optional
            Hold risks within ``[clip, 1 - clip]``. Without it, exactly 0 or 1 is an error.

        Examples
        --------
        >>> BinaryModel.from_risk("p", clip=0.01).predict({"p": [0, 0.2]}).round(6).tolist()
        [0.01, 0.2]
        """
        return cls(Link(as_term(col), "risk", "logit", clip))

    @classmethod
    def from_logit(cls, col: str | Term) -> BinaryModel:
        """Build a model whose log odds are the column or term `col`.

        Examples
        --------
        >>> BinaryModel.from_logit("eta").predict({"eta": [0.0]}).tolist()
        [0.5]
        """
        return cls(as_term(col))

    @classmethod
    def from_score(cls, col: str | Term) -> BinaryModel:
        """Build a model from `col`, a score on an arbitrary scale. It has no risks until fitted.

        Examples
        --------
        >>> BinaryModel.from_score("PGS000018").has_risks
        False
        """
        return cls(as_term(col), has_risks=False)

    @classmethod
    def from_coefficients(cls, coefs: Coefficients, intercept: float) -> BinaryModel:
        """Build a published logistic model: ``lp = intercept + sum of coefficient * term``.

        Parameters
        ----------
        coefs : mapping
            A column's name or a term from `prsrecal.terms`, to its log odds ratio. A categorical
            column takes a mapping from every level to its coefficient; a spline takes a list.
        intercept : float
            The log odds when every term is 0.

        Examples
        --------
        >>> BinaryModel.from_coefficients({"age": 0.05, "sex": {"F": 0, "M": 0.4}}, intercept=-6)
        BinaryModel: logit(risk) = -6 + 0.05 * age + 0.4 * sex[M]
        """
        return cls(build_linear_predictor(coefs, intercept))

    @classmethod
    def from_prevalence(
        cls,
        k: float,
        coefs: Coefficients,
        reference: TableLike | None = None,
        *,
        frequencies: Frequencies | None = None,
    ) -> BinaryModel:
        """Build a model whose intercept `a` solves ``population mean of expit(a + lp) = k``.

        Parameters
        ----------
        k : float
            The prevalence, as a proportion.
        coefs : mapping
            Log odds ratios, as in `from_coefficients`.
        reference : table, optional
            A sample of the population. Without it, the one score is standard normal.
        frequencies : mapping, optional
            Yes-or-no columns of `coefs`, such as a rare variant, to their population frequencies.
            They are assumed independent of each other and of the other predictors.

        Examples
        --------
        >>> BinaryModel.from_prevalence(0.05, {"z": np.log(2)})
        BinaryModel: logit(risk) = -3.15545 + 0.693147 * z
        """
        k, lp = validate_float("The prevalence `k`", k, 0, 1), build_linear_predictor(coefs)
        values, probabilities = compute_lp_distribution(lp, reference, frequencies)
        initial_shift = np.log(k / (1 - k)) - probabilities @ values
        shift = solve_intercept_shift(k, lambda a: probabilities @ expit(a + values), initial_shift)
        typical = LinearPredictorDistribution.from_values(
            values + shift, probabilities, is_sample=reference is not None
        )
        shifted_lp = replace(lp, intercept=lp.intercept + shift)
        return cls(
            shifted_lp,
            typical=typical,
            inputs=estimate_population_scales(lp, reference, frequencies),
        )

    @classmethod
    def by(cls, column: str, models: Mapping[Any, Any]) -> BinaryModel:
        """Combine `models`, one for each level of `column` (such as sex), into one model.

        Parameters
        ----------
        column : str
        models : mapping
            Each level, to its `BinaryModel` or result.

        Examples
        --------
        >>> women = BinaryModel.from_coefficients({"age": 0.06}, intercept=-7)
        >>> men = BinaryModel.from_coefficients({"age": 0.05}, intercept=-6)
        >>> BinaryModel.by("sex", {"F": women, "M": men})
        BinaryModel: logit(risk) if sex is F = -7 + 0.06 * age
        logit(risk) if sex is M = -6 + 0.05 * age
        """
        models_by_level = validate_level_models(cls, column, models)
        has_risks = all(model.has_risks for model in models_by_level.values())
        return cls(has_risks=has_risks, **merge_common_fields(column, models_by_level))

    @property
    def is_lone_score(self) -> bool:
        """Whether the only predictor is one score that was supplied without a mapping to risk.

        An example is a polygenic score passed to `from_score`. It remains True after a fit.
        """
        return self.origin.lone_score or is_raw_score(self.lp, self.has_risks)

    @property
    def has_one_horizon(self) -> bool:
        """Whether this is a survival model whose risk is known at one time only: never."""
        return False

    @property
    def is_table_of_rates(self) -> bool:
        """Whether this is a survival model on a population's rates by age: never."""
        return False

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that prediction needs."""
        return self.lp.columns

    @property
    def interval_columns(self) -> tuple[str, ...]:
        """The columns that confidence intervals read if present, such as unselected predictors."""
        return tuple(dict.fromkeys(name for block in self.uncertainty for name in block.columns))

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
        """Predict each person's risk, ``1 / (1 + exp(-lp))``.

        Parameters
        ----------
        data : table
        horizon, start, until
            For survival models. A binary model accepts only the horizon that it was fitted for.
        interval : bool or float
            True, or a level such as 0.9, adds a confidence interval, found on the log-odds scale.
        check_inputs : bool
            Refuse a column that is on another scale than where the model was made.

        Returns
        -------
        Series or DataFrame
            On the index of `data`, NaN where an input is missing. With `interval`, the columns
            are ``risk``, ``lower`` and ``upper``.
        """
        require(
            self.has_risks,
            t"A raw score has no risks. Fit {Setting('method', 'slope')}, and use the result.",
        )
        time_scale = f"at horizon {self.horizon:g} only" if self.horizon else "with no time scale"
        require(
            start is None
            and until is None
            and (horizon is None or np.array_equal(horizon, self.horizon or np.nan)),
            t"This model gives one risk, {time_scale}. Leave out "
            t"{make_unquoted_setting('horizon')} and {make_unquoted_setting('start')}.",
        )
        if isinstance(data, Imputed):
            predict_copy = partial(self.predict, interval=interval, check_inputs=check_inputs)
            return data.pooled_risks(predict_copy, interval)
        table = Table(data, self.columns, optional=self.interval_columns if interval else ())
        table = validate_prediction_table(self, table, check_inputs)
        lp = self.lp.values(table)
        if self.typical and check_inputs:
            self.typical.warn_if_atypical(lp)
        if check_inputs:
            warn_if_risks_extreme(self, expit(lp[:PLAUSIBILITY_SAMPLE_SIZE]))
        if not interval:
            return pd.Series(expit(lp), index=table.index, name="risk")
        margin = compute_interval_multiplier(interval, self.uncertainty) * np.sqrt(
            self._compute_lp_variance(table)
        )
        bounds = {"risk": expit(lp), "lower": expit(lp - margin), "upper": expit(lp + margin)}
        return pd.DataFrame(bounds, index=table.index)

    def explain(
        self, data: TableLike, threshold: float | None = None, *, reference: TableLike | None = None
    ) -> pd.DataFrame:
        """Compare each person's risk with the model's target population.

        Parameters
        ----------
        data : table
        threshold : float, optional
            A risk. It adds ``above_threshold``.
        reference : table, optional
            A sample of the population to compare with. A published model needs one.

        Returns
        -------
        DataFrame
            ``risk``; its ``percentile``; and ``relative_risk``, the risk over the mean risk.

        Examples
        --------
        >>> BinaryModel.from_prevalence(0.05, {"z": 0.5}).explain({"z": [0.0, 1.645]}).round(
        ...     {"risk": 3, "percentile": 0, "relative_risk": 1}
        ... )
            risk  percentile  relative_risk
        0  0.045        50.0            0.9
        1  0.097        95.0            1.9
        """
        return explain_risks(self, data, threshold, reference, {})

    def _compute_lp_variance(self, table: Table) -> Array:
        """Compute the sampling variance of the linear predictor for each row of `table`."""
        variance = np.zeros(table.n)
        for block in self.uncertainty:
            row_indices = np.flatnonzero(table.match_rows(block.where))
            subtable = table.take(row_indices)
            variance[row_indices] += block.compute_variance(
                [block.evaluate_term(term, subtable) for term in block.terms]
            )
        return variance

    def equation(self) -> str:
        """Return the complete equation as text, with its units, eligibility and citations."""
        lines = format_term_definitions("logit(risk)" if self.has_risks else "score", self.lp)
        return "\n".join([*lines, *format_remarks(self.lp, self.origin, self.subdistribution)])

    def __repr__(self) -> str:
        return f"BinaryModel: {self.equation()}"
