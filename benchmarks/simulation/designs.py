"""Populations in which the source model is correct, and the designs that sample them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit, ndtr, ndtri
from scipy.stats import qmc

import prsrecal as pr
from benchmarks.simulation.population import Array

Columns = dict[str, Any]
TRUE_EFFECTS = {"z": 0.7, "a": 0.5, "b": 0.5, "c": -0.25, "d": 0.25}
"""The coefficients of a normal score and four binary factors."""
COMPARATOR_EFFECTS = {"z": 0.95}
"""The coefficients of a second model, which omits the factors and overstates the score."""
HORIZON, WEIBULL_SHAPE = 5.0, 1.3
MAX_CENSORING_TIME = 12.0
"""Censoring is uniform up to this time, so 42% of it falls before the horizon."""
DEATH_INTERCEPT, DEATH_EFFECT = -1.3, 0.3
"""The log cumulative hazard of competing death at the horizon, and its slope in the score."""
VISIT_COUNT = 10
"""The number of visits up to the horizon in the ``ties`` design."""
FAMILY_SIZE = 4
GROUP_PROPORTIONS = (0.55, 0.3, 0.15)
SAMPLING_NAMES = ("cohort", "case-control", "weights", "families", "ties")


@dataclass(frozen=True)
class SamplingDesign:
    """A population with a binary or, if `is_survival`, a time-to-event outcome, and its sampling.

    `name` is one of `SAMPLING_NAMES` or, for survival, ``delayed entry`` or ``competing``.
    """

    is_survival: bool
    name: str

    @property
    def intercept(self) -> float:
        """The log odds, or the log cumulative hazard at the horizon, when all predictors are 0."""
        return -3.0 if self.name == "case-control" else -1.3

    def build_model(self, effects: dict[str, float] = TRUE_EFFECTS) -> Any:
        """Return the model with this population's intercept or baseline and with `effects`."""
        if not self.is_survival:
            return pr.BinaryModel.from_coefficients(effects, intercept=self.intercept)
        competing_model = None
        if self.name == "competing":
            competing_model = pr.SurvivalModel.from_coefficients(
                {"z": DEATH_EFFECT}, _build_baseline(DEATH_INTERCEPT)
            )
        return pr.SurvivalModel.from_coefficients(
            effects, _build_baseline(self.intercept), competing_model
        )

    @cached_property
    def source(self) -> Any:
        """The model that generates the outcomes."""
        return self.build_model()

    @cached_property
    def outcome(self) -> Any:
        """The outcome specification that declares this sampling design."""
        settings_by_design: dict[str, dict[str, Any]] = {
            "case-control": {"weights": "weight"},
            "weights": {"weights": "weight"},
            "families": {"cluster": "family"},
            "delayed entry": {"entry": "entry"},
            "competing": {"cause": 1},
        }
        settings = settings_by_design.get(self.name, {})
        if self.is_survival:
            return pr.TimeToEvent("time", "event", horizon=HORIZON, **settings)
        if self.name == "case-control":
            settings = {"prevalence": self.compute_risk(self.population).mean(), "matched": False}
        return pr.Binary("event", **settings)

    def build_predictors(self, normals: Array) -> Columns:
        """Return predictors and entry times from the first six rows of the variates `normals`."""
        z = np.clip(np.round(normals[0]), -2, 2) if self.name == "ties" else normals[0]
        factors = dict(zip("abcd", 1.0 * (normals[1:5] > 0.5), strict=True))
        entry = 6 * ndtr(0.5 * z + normals[5]) if self.name == "delayed entry" else np.zeros_like(z)
        return {"z": z, **factors, "entry": entry}

    @cached_property
    def population(self) -> Columns:
        """The predictors of 2**15 Sobol points, over which means approximate population means."""
        return self.build_predictors(ndtri(qmc.Sobol(6, seed=0).random_base2(15).T))

    def compute_linear_predictor(
        self, people: Columns, effects: dict[str, float] = TRUE_EFFECTS
    ) -> Array:
        """Return the intercept plus the sum of `effects` times the predictors of `people`."""
        return self.intercept + np.sum(
            [effect * people[name] for name, effect in effects.items()], axis=0
        )

    def _compute_death_hazard(self, people: Columns) -> Array:
        """Return the cumulative hazard of death of `people` at the horizon; 0 unless competing."""
        if self.name != "competing":
            return np.zeros(len(people["z"]))
        return np.exp(DEATH_INTERCEPT + DEATH_EFFECT * people["z"])

    def compute_step_probabilities(
        self, people: Columns, effects: dict[str, float] = TRUE_EFFECTS, step_count: int = 1
    ) -> tuple[Array, Array, Array]:
        """Return the probabilities of the event, of death, and of neither yet, in each time step.

        Follow-up of `people` from entry to the horizon is divided into `step_count` steps, and each
        array has shape (step_count, n_people). Both causes have Weibull hazards of one shape, so
        the event's share of the exits in any step is its share of the total hazard. `effects` are
        the event's log hazard ratios.
        """
        times = np.linspace(0, HORIZON, step_count + 1)[:, None] + people["entry"]
        hazard = np.exp(self.compute_linear_predictor(people, effects))
        total_hazard = hazard + self._compute_death_hazard(people)
        baseline_fraction = (times / HORIZON) ** WEIBULL_SHAPE
        survival = np.exp(-total_hazard * (baseline_fraction - baseline_fraction[0]))
        exit_probability = -np.diff(survival, axis=0)
        return (
            exit_probability * hazard / total_hazard,
            exit_probability * (1 - hazard / total_hazard),
            survival[1:],
        )

    def compute_risk(self, people: Columns, effects: dict[str, float] = TRUE_EFFECTS) -> Array:
        """Return the risk of `people` under `effects`; for survival, over `HORIZON` from entry."""
        if self.is_survival:
            return self.compute_step_probabilities(people, effects)[0][0]
        return expit(self.compute_linear_predictor(people, effects))

    def draw_sample(self, rng: np.random.Generator, event_count: int) -> Columns:
        """Return a sample, drawn with `rng`, whose expected number of events is `event_count`."""
        row_count = round(event_count / self._events_per_person / FAMILY_SIZE) * FAMILY_SIZE
        if self.is_survival or self.name != "case-control":
            return self._sample_cohort(rng, row_count)
        # The cohort is oversized by about 8 standard deviations, so that it has enough cases.
        data = self._simulate_cohort(rng, row_count + 8 * round(row_count / np.sqrt(event_count)))
        cases, controls = (np.flatnonzero(data["event"] == value) for value in (1, 0))
        return _select_rows(data, np.r_[cases[:event_count], controls[: 2 * event_count]])

    @cached_property
    def _events_per_person(self) -> float:
        """The expected number of sampled events for each person in the full cohort."""
        row_count = 100_000
        data = self._sample_cohort(np.random.default_rng(0), row_count)
        return np.sum(data["event"] == 1) / row_count

    def _sample_cohort(self, rng: np.random.Generator, row_count: int) -> Columns:
        """Simulate `row_count` people; if the design is weighted, return a weighted subsample."""
        data = self._simulate_cohort(rng, row_count)
        is_case = data["event"] == 1
        if self.name == "case-control":
            inclusion_probability = np.where(is_case, 1, 0.15)
        elif self.name == "weights":
            inclusion_probability = 0.15 + 0.85 * expit(data["z"] + is_case - 0.5)
        else:
            return data
        return _select_rows(
            data | {"weight": 1 / inclusion_probability},
            np.flatnonzero(rng.random(row_count) < inclusion_probability),
        )

    def _simulate_cohort(self, rng: np.random.Generator, row_count: int) -> Columns:
        """Simulate the predictors, groups and outcomes of `row_count` people.

        Relatives' latent normal variates, for both predictors and outcome, have correlation 0.5,
        which leaves each person's marginal risk unchanged.
        """
        family_size = FAMILY_SIZE if self.name == "families" else 1
        normals = rng.standard_normal((7, row_count))
        family = np.arange(row_count) // family_size
        if family_size > 1:
            family_normals = rng.standard_normal((7, row_count // family_size))
            normals = (normals + family_normals[:, family]) / np.sqrt(2)
        group = np.searchsorted(np.cumsum(GROUP_PROPORTIONS), rng.random(row_count))[family]
        data = self.build_predictors(normals) | {"family": family, "group": group}
        outcome_quantile = ndtr(normals[6])
        if not self.is_survival:
            return data | {"event": 1 * (outcome_quantile < self.compute_risk(data))}
        entry = data["entry"]
        # Invert the cumulative hazard from entry, in units of its value at the horizon.
        increment = -np.log1p(-outcome_quantile) * np.exp(-self.compute_linear_predictor(data))
        baseline_at_onset = (entry / HORIZON) ** WEIBULL_SHAPE + increment
        onset = HORIZON * baseline_at_onset ** (1 / WEIBULL_SHAPE) - entry
        death_hazard = self._compute_death_hazard(data) + 1e-30  # avoids division by zero
        death = HORIZON * (rng.exponential(1, row_count) / death_hazard) ** (1 / WEIBULL_SHAPE)
        censoring_time = np.minimum(rng.uniform(0, MAX_CENSORING_TIME, row_count), HORIZON)
        if self.name == "ties":  # an event is dated halfway between two visits
            visit_interval = HORIZON / VISIT_COUNT
            onset = (np.ceil(onset / visit_interval) - 0.5) * visit_interval
            censoring_time = np.ceil(censoring_time / visit_interval) * visit_interval
        times = np.array([censoring_time, onset, death])
        return data | {"time": entry + times.min(axis=0), "event": times.argmin(axis=0)}


def _build_baseline(intercept: float) -> pr.WeibullBaseline:
    """Return the Weibull baseline whose log cumulative hazard at `HORIZON` is `intercept`."""
    return pr.WeibullBaseline(np.exp(intercept) / HORIZON**WEIBULL_SHAPE, WEIBULL_SHAPE)


def _select_rows(data: Columns, row_indices: Any) -> Columns:
    """Return the rows `row_indices` of each column of `data`."""
    return {name: column[row_indices] for name, column in data.items()}


DESIGNS = {
    (is_survival, name): SamplingDesign(is_survival, name)
    for is_survival, names in (
        (False, SAMPLING_NAMES),
        (True, (*SAMPLING_NAMES, "delayed entry", "competing")),
    )
    for name in names
}
