"""Simulated cohorts that each violate one modelling assumption.

Each simulator draws `row_count` people with the generator `rng`. The column ``true`` holds the true
risk, which is at ten years for a time-to-event outcome.
"""

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.special import expit

import prsrecal as pr
from benchmarks.simulation.population import Array

TEN_YEARS = pr.TimeToEvent("time", "event", horizon=10)
PC_NAMES = [f"PC{k}" for k in range(1, 11)]


def draw_binary_outcomes(rng: Generator, risk: Array | pd.Series) -> Array:
    """Draw a 0/1 outcome for each probability in `risk`."""
    return 1 * (rng.random(len(risk)) < np.asarray(risk))


def build_follow_up_table(
    onset: Array, censoring_time: Array | float, **columns: object
) -> pd.DataFrame:
    """Return `columns` with the ``time`` and ``event`` of `onset` censored at `censoring_time`."""
    return pd.DataFrame(
        {
            "time": np.minimum(onset, censoring_time),
            "event": 1 * (onset <= censoring_time),
            **columns,
        }
    )


def simulate_group_specific_effect(
    rng: Generator, row_count: int, is_survival: bool
) -> pd.DataFrame:
    """Simulate a score ``z`` whose effect is weaker in group B; ``eta`` is correct in both groups.

    The outcome is a time to event if `is_survival`, and otherwise binary.
    """
    group, eta, z = (
        rng.choice(["A", "B"], row_count, p=[0.8, 0.2]),
        *rng.normal(size=(2, row_count)),
    )
    eta -= 2.6
    linear_predictor = eta + np.log(np.where(group == "A", 1.7, 1.2)) * z
    people = {"group": group, "eta": eta, "z": z}
    if not is_survival:
        return pd.DataFrame(people).assign(
            true=expit(linear_predictor), event=draw_binary_outcomes(rng, expit(linear_predictor))
        )
    onset = 10 * rng.exponential(size=row_count) / np.exp(linear_predictor)
    return build_follow_up_table(
        onset, rng.uniform(4, 20, row_count), **people, true=-np.expm1(-np.exp(linear_predictor))
    )


def simulate_age_dependent_censoring(
    rng: Generator, row_count: int, mechanism: str
) -> pd.DataFrame:
    """Simulate an event whose hazard rises with age, censored by `mechanism`.

    With ``young``, younger people are lost sooner. With ``older``, older people tend to be
    recruited later. With ``random``, censoring is independent of age. The column ``without_age`` is
    a predicted risk that omits age.
    """
    age = rng.uniform(25, 84, row_count)
    z = rng.normal(size=row_count)
    hazard = 0.06 * np.exp(0.075 * (age - 55) + 0.5 * z)
    recruited_late = draw_binary_outcomes(rng, expit(0.08 * (age - 55)))
    censoring_time = {
        "young": rng.exponential(12.5 * np.exp(0.03 * (age - 55))),
        "older": np.where(
            recruited_late, rng.uniform(3, 11, row_count), rng.uniform(9, 15, row_count)
        ),
        "random": rng.uniform(1, 13, row_count),
    }[mechanism]
    people = {"age": age, "without_age": expit(-2 + 0.5 * z), "true": -np.expm1(-hazard)}
    return build_follow_up_table(
        10 * rng.exponential(size=row_count) / hazard, censoring_time, **people
    )


def simulate_waning_effect(rng: Generator, row_count: int) -> pd.DataFrame:
    """Simulate a score ``z`` whose log hazard ratio is 0.8 for three years, and then 0.2."""
    z = rng.normal(size=row_count)
    hazard_at_onset = rng.exponential(size=row_count)
    early_hazard = 0.015 * np.exp(0.8 * z)
    late_hazard = 0.015 * np.exp(0.2 * z)
    onset = np.where(
        hazard_at_onset < 3 * early_hazard,
        hazard_at_onset / early_hazard,
        3 + (hazard_at_onset - 3 * early_hazard) / late_hazard,
    )
    return build_follow_up_table(
        onset,
        rng.uniform(1, 12, row_count),
        z=z,
        true=-np.expm1(-3 * early_hazard - 7 * late_hazard),
    )


def simulate_age_scale_cohort(
    rng: Generator, row_count: int
) -> tuple[pd.DataFrame, pr.SurvivalModel]:
    """Return people who enter at ages 40 to 70, and the true model, whose rate is low at 40."""
    ages = np.arange(30, 101)
    rates = {"age": ages, "rate": 0.002 * np.exp(0.12 * (ages - 70))}
    source = pr.SurvivalModel.from_incidence(rates, {"z": 0.5})
    z = rng.normal(size=row_count)
    entry = rng.uniform(40, 70, row_count)
    baseline = -np.log1p(-source.predict({"z": [0]}, start=30, until=ages[1:]).to_numpy()[0])
    baseline_at_onset = np.interp(entry, ages[1:], baseline) + rng.exponential(
        size=row_count
    ) / np.exp(0.5 * z)
    return build_follow_up_table(
        np.interp(baseline_at_onset, baseline, ages[1:]), entry + 12, z=z, entry=entry
    ), source


def simulate_competing_death(rng: Generator, row_count: int) -> pd.DataFrame:
    """Simulate disease (event 1) and death (2). Age raises both hazards, ``z`` only disease."""
    age = rng.uniform(55, 80, row_count)
    z = rng.normal(size=row_count)
    disease_hazard, death_hazard = (
        np.exp(0.1 * (age - 68)) * base_hazard for base_hazard in (0.009 * np.exp(0.6 * z), 0.033)
    )
    times = np.array(
        [
            np.full(row_count, 11),
            *(rng.exponential(1 / hazard) for hazard in (disease_hazard, death_hazard)),
        ]
    )
    true_risk = (
        disease_hazard
        / (disease_hazard + death_hazard)
        * -np.expm1(-10 * (disease_hazard + death_hazard))
    )
    people = {"age": age, "z": z, "true": true_risk}
    return pd.DataFrame({"time": times.min(axis=0), "event": times.argmin(axis=0), **people})


def simulate_null_pcs(rng: Generator, row_count: int) -> pd.DataFrame:
    """Simulate a clinical index ``eta``, a score ``z`` with odds ratio 1.4, and ten null PCs."""
    people = pd.DataFrame(rng.normal(size=(row_count, 11)), columns=["z", *PC_NAMES])
    people["eta"] = rng.normal(-3.2, 0.8, row_count)
    true_risk = expit(people["eta"] + np.log(1.4) * people["z"])
    return people.assign(true=true_risk, event=draw_binary_outcomes(rng, true_risk))


def simulate_correlated_scores(rng: Generator, row_count: int, correlation: float) -> pd.DataFrame:
    """Simulate ten scores of one genetic risk with pairwise `correlation`, named as the PCs are."""
    genetic_risk = rng.normal(size=row_count)
    eta = rng.normal(-2.6, 0.8, row_count)
    noise = np.sqrt(1 - correlation) * rng.normal(size=(row_count, 10))
    people = pd.DataFrame(np.sqrt(correlation) * genetic_risk[:, None] + noise, columns=PC_NAMES)
    true_risk = expit(eta + 0.45 * genetic_risk)
    return people.assign(eta=eta, true=true_risk, event=draw_binary_outcomes(rng, true_risk))


def simulate_age_matched_sample(
    rng: Generator, row_count: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return a population, and its cases with as many controls from each five-year age band."""
    age = rng.uniform(40, 80, row_count)
    true_risk = expit(-3.4 + 0.07 * (age - 60) + 0.5 * rng.normal(size=row_count))
    people = pd.DataFrame({"band": age.astype(int) // 5, "true": true_risk})
    people["event"] = draw_binary_outcomes(rng, true_risk)
    case_counts = people.groupby("band")["event"].transform("sum")
    return people, people[people.groupby(["band", "event"]).cumcount() < case_counts]


def simulate_score_correlated_with_index(rng: Generator, row_count: int) -> pd.DataFrame:
    """Simulate a score ``z`` (log odds ratio 0.45) with correlation 0.25 to the clinical ``x``."""
    z = rng.normal(size=row_count)
    x = 0.25 * z + np.sqrt(1 - 0.25**2) * rng.normal(size=row_count)
    true_risk = expit(-2.8 + 0.8 * x + 0.45 * z)
    return pd.DataFrame(
        {"x": x, "z": z, "true": true_risk, "event": draw_binary_outcomes(rng, true_risk)}
    )


def simulate_interval_censoring(rng: Generator, row_count: int) -> pd.DataFrame:
    """Simulate events that are recorded at the next two-yearly visit, if the person attends it."""
    z = rng.normal(size=row_count)
    hazard = 0.02 * np.exp(0.7 * z)
    onset = 2 * np.ceil(rng.exponential(0.5 / hazard))
    last_visit = 2 * rng.integers(1, 9, row_count)
    return build_follow_up_table(onset, last_visit, z=z, true=-np.expm1(-10 * hazard))


def simulate_missing_outcomes(rng: Generator, row_count: int) -> pd.DataFrame:
    """Simulate an outcome that is missing more often at low values of the correct index ``eta``."""
    eta = rng.normal(-2.3, 1, row_count)
    event = np.where(
        draw_binary_outcomes(rng, expit(eta + 3)), draw_binary_outcomes(rng, expit(eta)), np.nan
    )
    return pd.DataFrame({"eta": eta, "true": expit(eta), "event": event})
