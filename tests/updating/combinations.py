"""A simulated cohort, and Hypothesis strategies over the options of an analysis of it.

Set PRSRECAL_TEST_EXAMPLES to run the property tests with more examples.
"""

import os
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
from hypothesis import strategies as st

import prsrecal as pr

HORIZON = 5
END_DATE = "2020-12-31"
PRSRECAL_ERRORS = (pr.InputError, pr.FitError)
SURVIVAL_SOURCES = ("score", "weibull", "competing", "rates", "risk", "fine_gray", "stack")
BINARY_SOURCES = ("coefficients", "risk", "logit", "score", "stack")


def get_example_count(default):
    return int(os.environ.get("PRSRECAL_TEST_EXAMPLES", default))


@cache
def simulate_cohort(row_count=600):
    """One follow-up, coded as a binary outcome, as durations, as ages and as dates."""
    rng = np.random.default_rng(1)
    pgs, bmi = rng.normal(size=row_count), rng.normal(27, 4, row_count)
    age_days = rng.integers(40 * 365, 70 * 365, row_count)
    age = age_days / 365.25
    index = 0.5 * pgs + 0.03 * (age - 55)
    recruited = pd.Series(
        np.datetime64("2010-01-01") + rng.integers(0, 730, row_count).astype("m8[D]")
    )
    event_days = np.ceil(365.25 * rng.exponential(25 * np.exp(-index)))
    death_days = np.ceil(365.25 * rng.exponential(50, row_count))
    end_days = (pd.Timestamp(END_DATE) - recruited).dt.days.to_numpy()
    exit_days = np.minimum.reduce([event_days, death_days, end_days])
    status = np.select([event_days == exit_days, death_days == exit_days], [1, 2], 0)
    birth = recruited - pd.to_timedelta(age_days, "D")
    exit_date = recruited + pd.to_timedelta(exit_days, "D")
    risk = -np.expm1(-0.15 * np.exp(index))
    columns = {
        "id": np.arange(row_count),
        "pgs": pgs,
        "bmi": bmi,
        "incomplete_bmi": np.where(rng.random(row_count) < 0.05, np.nan, bmi),
        "age": age,
        "sex": rng.choice(["female", "male"], row_count),
        "site": rng.choice(["A", "B", "C"], row_count, p=[0.6, 0.3, 0.1]),
        "published_risk": risk,
        "published_logit": np.log(risk / (1 - risk)),
        "weight": rng.uniform(1, 3, row_count),
        "household": np.arange(row_count) // 3,
        "status": status,
        "event": (status == 1).astype(int),
        "years": exit_days / 365.25,
        "exit_age": (age_days + exit_days) / 365.25,
        "birth": birth,
        "birth_year": birth.dt.year,
        "birth_month": birth.dt.month,
        "recruited": recruited,
        "exit_date": exit_date,
        "event_date": exit_date.where(status == 1),
        "death_date": exit_date.where(status == 2),
    }
    return pd.DataFrame(columns)


@cache
def build_published_model(name):
    coefficients = {"pgs": 0.4, "bmi": 0.01}
    if name == "coefficients":
        return pr.BinaryModel.from_coefficients(coefficients, intercept=-1.5)
    if name == "rates":
        rates = {"age": [0, 50, 60, 70, 90], "rate": [0.02, 0.03, 0.04, 0.05, 0.06]}
        return pr.SurvivalModel.from_incidence(rates, {"pgs": 0.4}, per=1)
    mortality = pr.SurvivalModel.from_coefficients({"pgs": 0.1}, pr.WeibullBaseline(0.02, 1))
    return pr.SurvivalModel.from_coefficients(
        coefficients,
        pr.WeibullBaseline(0.02, 1.1),
        competing=mortality if name == "competing" else None,
        subdistribution=name == "fine_gray",
    )


@dataclass(frozen=True)
class Analysis:
    """The options of one fit. `outcome` is binary, durations, event_dates or exit_dates."""

    outcome: str
    source: str
    age_scale: bool = False
    competing: bool = False
    design: tuple[str, ...] = ()
    family: str = "auto"
    method: str = "slope"
    add: str | None = None
    extra: str | None = None
    context: tuple[str, ...] = ()
    by: str | None = None
    pooling: str = "partial"

    @property
    def is_logistic(self):
        return self.outcome == "binary" or self.family == "logistic"

    def build_outcome(self):
        design = {
            name: {"weights": "weight", "cluster": "household"}.get(name) for name in self.design
        }
        if "prevalence" in design:
            design |= {"prevalence": 0.1, "matched": False}
        if self.outcome == "binary":
            return pr.Binary("event", **design)
        if self.outcome == "event_dates":
            return pr.TimeToEvent.from_dates(
                "recruited",
                "event_date",
                "death_date",
                end=END_DATE,
                birth="birth" if self.age_scale else None,
                horizon=HORIZON,
                death_competes=self.competing,
                **design,
            )
        time, entry = ("exit_age", "age") if self.age_scale else ("years", None)
        event, cause = ("status", 1) if self.competing else ("event", None)
        design["competing_events"] = None if self.competing else "censored"
        return pr.TimeToEvent(time, event, entry, cause, HORIZON, **design)

    def build_source(self, name):
        if name == "logit":
            return pr.BinaryModel.from_logit("published_logit")
        if name == "risk" and self.is_logistic:
            return pr.BinaryModel.from_risk("published_risk")
        if name == "risk":
            return pr.SurvivalModel.from_risk("published_risk", HORIZON)
        if name == "score" and self.is_logistic:
            return pr.BinaryModel.from_score("pgs")
        if name == "score":
            return pr.SurvivalModel.from_coefficients({"pgs": 1})
        return build_published_model(name)

    def get_source_names(self):
        if self.source != "stack":
            return [self.source]
        return ["score", "coefficients" if self.is_logistic else "weibull"]

    def build_estimator(self):
        sources = {name: self.build_source(name) for name in self.get_source_names()}
        options = {"add": self.add} | EXTRA_OPTIONS.get(self.extra, {})
        if self.method != "closed_test":
            options["method"] = self.method
        if self.source == "stack":
            estimator = pr.Stack(sources, self.add)
        elif self.is_logistic:
            estimator = pr.LogisticRecalibration(sources[self.source], **options)
        else:
            estimator = pr.SurvivalRecalibration(
                sources[self.source], family=self.family, **options
            )
        if self.method == "closed_test":
            estimator = pr.ClosedTest(estimator)
        if self.context:
            estimator = pr.ByContext(estimator, self.context)
        return pr.ByGroup(estimator, self.by, pooling=self.pooling) if self.by else estimator


EXTRA_OPTIONS = {
    "candidates": {"candidates": "site"},
    "firth": {"firth": True},
    "periods": {"periods": [2]},
    "age_periods": {"periods": [60]},
    "steps": {"baseline": "steps"},
    "library": {"solver": "library"},
}


@st.composite
def draw_analysis(draw):
    """Mostly valid combinations, so that most examples reach prediction."""

    def draw_one(*values):
        return draw(st.sampled_from(values))

    outcome = draw_one("event_dates", "durations", "exit_dates", "binary")
    designs = [(), (), ("weights",), ("cluster",), ("weights", "cluster")]
    if outcome == "binary":
        options = {"design": draw_one(*designs, ("prevalence",))}
        family = "auto"
    else:
        options = {
            "design": draw_one(*designs),
            "age_scale": draw_one(True, False),
            "competing": draw_one(False, True),
        }
        family = draw_one("cox", "auto", "weibull", "exponential", "logistic")
    is_logistic = outcome == "binary" or family == "logistic"
    source = draw_one(*(BINARY_SOURCES if is_logistic else SURVIVAL_SOURCES))
    if source == "fine_gray":
        options |= {"competing": True, "age_scale": False}
    if source == "stack" and family == "logistic":
        source = "logit"  # the command line takes no --family with several sources
    elif source in ("stack", "score") and not is_logistic:
        family = "auto"
    methods = ["slope", "spline", "closed_test"]
    if not (source == "score" and is_logistic):
        methods += ["intercept", "intercept", "revise", "refit", "none"]
    method = "slope" if source == "stack" else draw_one(*methods)
    if method != "none":
        options["add"] = draw_one(None, None, "sex", "ln(bmi)*pgs")
        options["context"] = draw_one((), ("age",), (), ("age", "sex"), ("bmi",))
        options["by"] = draw_one(None, None, "site")
        if options["by"]:
            options["pooling"] = draw_one("partial", "none")
    if method != "none" and source != "stack":
        extras = ["firth"] if is_logistic else ["steps"]
        if method == "slope" and not is_logistic:
            extras.append("age_periods" if options["age_scale"] else "periods")
        options["extra"] = draw_one(None, None, "candidates", "library", *extras)
    return Analysis(outcome, source, family=family, method=method, **options)


WINDOW_NAMES = ("late_start", "default", "column_start", "several_horizons", "until", "short")


def get_window(name, analysis, model):
    """The keyword arguments of `predict` for a named window, on the model's time scale."""
    if model.kind == "binary" or model.has_one_horizon:
        return {}
    origin, start_column = ({"start": 45}, "age") if analysis.age_scale else ({}, None)
    late_start = 60 if analysis.age_scale else 3
    return {
        "default": origin,
        "late_start": {"start": late_start, "horizon": 2},
        "column_start": {"start": start_column or "weight", "horizon": 1},
        "several_horizons": origin | {"horizon": [1, 4]},
        "until": {"start": start_column, "until": 72} if start_column else {"until": 4},
        "short": {"start": late_start, "horizon": 0.25},
    }[name]


def assert_valid_risks(predictions, interval):
    """Risks are in [0, 1], and with `interval` each is between its bounds."""
    values = np.asarray(predictions, dtype=float)
    if interval:
        risk, lower, upper = values.reshape(-1, 3).T
        # A risk of exactly 0, in a window with no event, is defined to have no upper bound.
        upper = np.where((risk == 0) & np.isnan(upper), 0, upper)
        assert ((lower <= risk) & (risk <= upper)).all()
        values = np.array([lower, upper])
    assert ((values >= 0) & (values <= 1)).all()
