"""The interface of a regression family, and the data that it takes and returns."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np

from prsrecal._core.arrays import Array
from prsrecal._core.columns import GroupFilter, Table
from prsrecal._core.messages import Message
from prsrecal.data import Cohort, Sample
from prsrecal.fitting.families.likelihood import Likelihood, Maximum
from prsrecal.models import Model
from prsrecal.models.baselines import Baseline
from prsrecal.models.term_classes import Linear, Term

type LibraryName = Literal["statsmodels", "lifelines"]
ONE = Linear(1.0)
"""The intercept, as a term."""


@dataclass(frozen=True)
class ModelFrame:
    """The rows of `cohort` as `family` fits them, given the `source` model to be updated."""

    family: Family
    source: Model
    cohort: Cohort
    table: Table
    """The predictors: a row per person, or per episode if a term changes with time."""
    sample: Sample
    """The outcome in the likelihood: at a horizon, or on a transformed time scale."""
    follow_up: Sample
    """The same rows before any transformation of time."""
    strata: Array | None = None
    stratum_names: tuple[GroupFilter, ...] = ((),)
    baseline: Baseline | None = None
    """The baseline that transformed the times."""
    notes: tuple[Message, ...] = ()

    @cached_property
    def index(self) -> Array:
        """The source's linear predictor."""
        return self.source.lp.values(self.table)

    @property
    def events(self) -> int:
        """The unweighted number of events in `sample`."""
        return int(np.count_nonzero(self.sample.event))

    @property
    def horizon(self) -> float | None:
        """The time by which the updated model predicts risk: the cohort's, or else the source's."""
        return self.cohort.horizon or self.source.horizon

    def evaluate_term(self, term: Term) -> Array:
        """Return the value of `term` in each row, reusing `index` for the source's predictor."""
        return self.index if term is self.source.lp else term.values(self.table)


@dataclass(frozen=True)
class FittedPredictor:
    """A fitted linear predictor with its covariance, which a family converts to a model."""

    lp: Linear
    maximum: Maximum
    terms: tuple[Term, ...]
    """The centred term of each free coefficient. Centring avoids cancellation in a variance."""
    scales: Array
    """The SDs by which the free parameters were standardised."""
    departure: Array | None = None
    """The final model's free parameters minus this fit's, after selection or shrinkage."""

    @property
    def mean_square_error(self) -> Array:
        """The final model's standardised mean square error: ``covariance + departure departure'``.

        The second term widens intervals for data-driven model selection (Buckland et al.,
        Biometrics 1997).
        """
        covariance, departure = self.maximum.interval_covariance, self.departure
        return covariance if departure is None else covariance + np.outer(departure, departure)


class Family(ABC):
    """A kind of regression: how it prepares a cohort, fits it and builds the updated model."""

    name: ClassVar[str]
    title: ClassVar[str]
    description: ClassVar[str]
    """The name of the regression in a report's methods section."""
    scale: ClassVar[Literal["odds", "hazard"]] = "hazard"
    likelihood: ClassVar[type[Likelihood]]
    library: ClassVar[LibraryName]
    library_takes_offset: ClassVar[bool] = False

    has_intercept: ClassVar[bool] = True
    """Whether the level is an intercept. If not, the family estimates a whole baseline."""
    has_shape: ClassVar[bool] = False
    fits_at_horizon: ClassVar[bool] = False
    """Whether follow-up is converted to a binary outcome, with censoring weights."""
    has_firth: ClassVar[bool] = False
    has_log_time_form: ClassVar[bool] = False
    """Whether a fit can be written as an accelerated failure time model."""

    @property
    def reshapes_baseline(self) -> bool:
        """Whether a fit changes the shape of the baseline hazard, and not only its level."""
        return self.has_shape or not self.has_intercept

    @abstractmethod
    def prepare_frame(
        self, source: Model, cohort: Cohort, cuts: Sequence[float] = ()
    ) -> ModelFrame:
        """Build the rows to fit for `source` in `cohort`, splitting follow-up at `cuts`."""

    def contains_source(self, source: Model) -> bool:
        """Return whether `source` is a special case of the family, as a nested test requires."""
        return self.has_intercept

    @abstractmethod
    def fit_library(
        self, likelihood: Likelihood, columns: Mapping[str, Array], offset: Array | None
    ) -> tuple[Any, Array]:
        """Fit the sample of `likelihood` on `columns` and `offset` with statsmodels or lifelines.

        Return the library's fitted object and its estimates on the log odds or log hazard scale.
        Their order is the intercept, the `columns` and the shape, as far as the family has them.
        """

    @abstractmethod
    def build_model(
        self, frame: ModelFrame, final: FittedPredictor, largest: FittedPredictor | None
    ) -> Model:
        """Build the model of the `final` fit to `frame`, with intervals from `largest` if given.

        `final` supplies the coefficients. `largest` is the unshrunk fit with all candidate
        predictors; if it is None, the model stores no uncertainty.
        """
