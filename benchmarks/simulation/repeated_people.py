"""Refusal rates of the checks for repeated people, in valid cohorts and in faulty ones."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.special import expit

import prsrecal as pr
from benchmarks.simulation.study import DrawResult, Study, compute_percentages
from prsrecal._core.exceptions import suppress_warnings
from prsrecal.data import Cohort

type Rendering = Callable[[pd.DataFrame, np.random.Generator], pd.DataFrame]
"""A function that derives a table from a cohort with one row per person."""


def simulate_people(rng: np.random.Generator, row_count: int) -> pd.DataFrame:
    """Return people with the unconventional ID `patnr`, a score `x` and the outcome `y`."""
    x, intercept, slope = rng.normal(size=row_count), rng.uniform(-2.8, -1), rng.uniform(0.3, 1.5)
    y = rng.random(row_count) < expit(intercept + slope * x)
    return pd.DataFrame({"patnr": np.arange(row_count), "x": x, "y": y.astype(int)})


def repeat_rows(people: pd.DataFrame, row_counts: np.ndarray | pd.Series) -> pd.DataFrame:
    """Repeat each row of `people` by its element of `row_counts`."""
    return people.loc[people.index.repeat(row_counts)].reset_index(drop=True)


def repeat_cases(people: pd.DataFrame, rng: np.random.Generator, mean: float = 0.5) -> pd.DataFrame:
    """Give each case in `people` a Poisson number of additional rows, with the given `mean`."""
    return repeat_rows(people, 1 + people["y"] * rng.poisson(mean, len(people)))


def stack_copies(people: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Stack five copies of `people`, numbered in `nr`, in which a quarter of `x` is imputed."""
    is_missing = rng.random(len(people)) < 0.25
    return pd.concat(
        (
            people.assign(nr=k, x=people["x"] + is_missing * rng.normal(0, 0.7, len(people)))
            for k in range(1, 6)
        ),
        ignore_index=True,
    )


def simulate_twins(people: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Return monozygotic twins, who share `x` and half of the residual variance in liability."""
    twins = repeat_rows(people[: len(people) // 2], np.full(len(people) // 2, 2))
    shared = rng.normal(size=len(twins) // 2).repeat(2)
    liability = 0.3 * twins["x"] + 0.5**0.5 * (shared + rng.normal(size=len(twins)))
    return twins.assign(y=1 * (liability > 1.2)).rename(columns={"patnr": "family"})


def split_follow_up(people: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Return one row per person and period, in which cases leave early with the event last."""
    period_counts = np.where(people["y"], rng.integers(1, 5, len(people)), 4)
    rows = repeat_rows(people, period_counts)
    return rows.assign(y=rows["y"] * ~rows["patnr"].duplicated(keep="last"))


def impute_from_donors(people: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Replace about 30% of `x` in `people` with the values of donors who have the same outcome."""
    donated_values = people.groupby("y")["x"].transform(lambda x: rng.choice(x, len(x)))
    return people.assign(x=people["x"].mask(rng.random(len(people)) < 0.3, donated_values))


def name_id(rows: pd.DataFrame) -> pd.DataFrame:
    """Return `rows` with a conventional name for the ID."""
    return rows.rename(columns={"patnr": "eid"})


VALID_RENDERINGS: dict[str, Rendering] = {
    "rounded": lambda people, rng: people.round({"x": int(rng.integers(1, 5))}),
    "points, sorted": lambda people, _: people.round({"x": 0}).sort_values(["y", "x"]),
    "three discrete predictors": lambda people, rng: people.round({"x": 1}).assign(
        x_age=rng.integers(40, 70, len(people)), x_sex=rng.integers(2, size=len(people))
    ),
    "plates of cases": lambda people, _: (
        people.round({"x": 1}).sort_values("y").assign(plate=np.arange(len(people)) // 8)
    ),
    "imputed once": impute_from_donors,
    "twins": simulate_twins,
    "matched sets": lambda people, _: people.assign(
        matched_set=people.index // 4,
        y=1 * (people.index % 4 == 0),
        x=people["x"].round(2).to_numpy()[people.index // 4],
    ),
    "split follow-up": split_follow_up,
    "split follow-up, named ID": lambda people, rng: name_id(split_follow_up(people, rng)),
    "visits, named ID": lambda people, rng: name_id(
        repeat_rows(people, 1 + rng.poisson(1, len(people)))
    ),
}
FAULTY_RENDERINGS: dict[str, Rendering] = {
    "episodes, named ID": lambda people, rng: name_id(repeat_cases(people, rng)),
    "episodes": repeat_cases,
    "episodes, rounded": lambda people, rng: repeat_cases(people.round({"x": 1}), rng),
    "episodes, no ID": lambda people, rng: repeat_cases(people, rng).drop(columns="patnr"),
    "15% more case rows": lambda people, rng: repeat_cases(people, rng, 0.15),
    "stacked": stack_copies,
    "stacked, points, no ID": lambda people, rng: stack_copies(people, rng)[["x", "y"]].round(),
}
RENDERINGS = VALID_RENDERINGS | FAULTY_RENDERINGS


def simulate_draw(rng: np.random.Generator, rendering: str, person_count: int) -> DrawResult:
    """Return whether a cohort of `person_count` people is refused in the given `rendering`."""
    data = RENDERINGS[rendering](simulate_people(rng, person_count), rng)
    try:
        with suppress_warnings():
            Cohort.from_data(data, "y", [name for name in data if name.startswith("x")])
    except pr.InputError:
        return {"refused": 1.0}
    return {"refused": 0.0}


def build_study(person_counts: tuple[int, ...], draw_count: int) -> Study:
    """Return the study of every rendering, with `draw_count` draws at each of `person_counts`."""
    cells = [(rendering, count) for rendering in RENDERINGS for count in person_counts]
    return Study(("table", "people"), cells, draw_count, simulate_draw, compute_percentages)


def simulate_alignment(rng: np.random.Generator, order: str, person_count: int) -> DrawResult:
    """Return whether two imputed copies without an ID are refused, in the given row `order`.

    Both are sorted by outcome. If `order` is "shuffled", they differ in order within it.
    """
    people = simulate_people(rng, person_count).drop(columns="patnr").sort_values("y")
    people = people.round({"x": int(rng.integers(2, 10))})
    is_missing = rng.random(person_count) < rng.uniform(0.05, 0.5)
    copies = [
        people.assign(x=people["x"].mask(is_missing, rng.choice(people["x"], person_count)))
        for _ in range(2)
    ]
    if order == "shuffled":
        copies[1] = copies[1].sample(frac=1, random_state=rng).sort_values("y")
    try:
        pr.Imputed(copies)
    except pr.InputError:
        return {"refused": 1.0}
    return {"refused": 0.0}


ALIGNMENT_CELLS = [
    (order, count) for order in ("same", "shuffled") for count in (200, 2000, 30_000)
]
STUDIES = {
    "copy-order": Study(
        ("order", "people"), ALIGNMENT_CELLS, 100, simulate_alignment, compute_percentages
    ),
    "repeated-people": build_study((200, 2000), 200),
    "repeated-people-large": build_study((30_000, 500_000), 3),
}
