"""Test that repeated people are detected by structure, and that each remedy gives the right fit."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import prsrecal as pr

ESTIMATOR = pr.LogisticRecalibration(pr.BinaryModel.from_score("x"), solver="fast")


def simulate_people(row_count=3000):
    rng = np.random.default_rng(1)
    x = rng.normal(size=row_count)
    y = 1 * (rng.random(row_count) < expit(-2.3 + 0.8 * x))
    return pd.DataFrame({"patnr": np.arange(row_count), "x": x, "y": y})


def repeat_rows(people, mean_repeat_count):
    row_counts = 1 + np.random.default_rng(2).poisson(mean_repeat_count, len(people))
    return people.loc[people.index.repeat(row_counts)]


PEOPLE = simulate_people()


@pytest.mark.parametrize(
    ("id_column", "decimals"), [("eid", 9), ("patnr", 9), ("eid", 0), ("patnr", 0)]
)
def test_repeated_cases_are_rejected_and_the_remedy_gives_the_risk(id_column, decimals):
    people = PEOPLE.round(decimals).rename(columns={"patnr": id_column})
    rows = repeat_rows(people, 0.5 * people["y"])
    with pytest.raises(pr.InputError, match=r"[Kk]eep one row.*cluster"):
        ESTIMATOR.fit(rows, "y")
    result = ESTIMATOR.fit(rows.drop_duplicates(id_column), "y")
    assert result.predict(people).mean() == pytest.approx(people["y"].mean())
    assert ESTIMATOR.fit(rows, pr.Binary("y", cluster=id_column)).n == len(rows)


@pytest.mark.parametrize("id_column", ["eid", "patnr"])
def test_repeats_in_under_1_percent_of_a_large_table_are_rejected(id_column):
    people = simulate_people(200_000).rename(columns={"patnr": id_column})
    people["y"] *= people.index % 10 == 0
    with pytest.raises(pr.InputError, match=r"[Kk]eep one row"):
        ESTIMATOR.fit(repeat_rows(people, 0.15 * people["y"]), "y")


def test_repeated_cases_with_follow_up_are_rejected():
    people = PEOPLE.assign(time=np.where(PEOPLE["y"], 1 + PEOPLE.index % 4, 5))
    with pytest.raises(pr.InputError, match="keep one row"):
        pr.evaluate_score("x", repeat_rows(people, people["y"]), pr.TimeToEvent("time", "y"))


def test_repeats_are_detected_in_a_combination_of_discrete_predictors():
    rng = np.random.default_rng(3)
    people = PEOPLE[["x", "y"]].round(1)
    people["age"], people["sbp"] = rng.integers(40, 90, (2, len(people)))
    with pytest.raises(pr.InputError, match="outcome and predictors"):
        pr.evaluate_score("x", repeat_rows(people, 1), "y", ["age", "sbp"])


@pytest.mark.parametrize(
    ("columns", "decimals"), [(["x", "y"], 9), (["x", "y"], 0), (["patnr", "x", "y"], 0)]
)
def test_stacked_copies_are_rejected_under_any_names(columns, decimals):
    people = PEOPLE[columns].round(decimals)
    stacked = pd.concat(people.assign(Impnr=k) for k in range(1, 11))
    with pytest.raises(pr.InputError, match=r"count as several.*Imputed"):
        ESTIMATOR.fit(stacked, "y")
    pd.testing.assert_series_equal(
        ESTIMATOR.fit(pr.Imputed(stacked, by="Impnr"), "y").bse, ESTIMATOR.fit(people, "y").bse
    )


@pytest.mark.parametrize(
    "data",
    [
        PEOPLE.round(0).sort_values(["y", "x"]),
        PEOPLE.round(3).sort_values("y"),
        PEOPLE.round(1).sort_values("y").assign(plate=PEOPLE.index // 8),
        PEOPLE.assign(family=PEOPLE.index // 2, x=PEOPLE["x"].to_numpy()[PEOPLE.index // 2]),
        PEOPLE.round(1).assign(matched_set=PEOPLE.index // 4, y=1 * (PEOPLE.index % 4 == 0)),
        PEOPLE.round(1).assign(notes=[[]] * len(PEOPLE), visit=pd.Timestamp("2020-01-01")),
        pd.concat([PEOPLE.assign(y=0), PEOPLE.assign(y=0), PEOPLE]),
    ],
    ids=["points", "rounded", "plates", "twins", "matched", "other types", "person-periods"],
)
def test_chance_ties_are_accepted(data):
    assert ESTIMATOR.fit(data, "y").n == len(data)


def test_screen_rejects_repeated_people():
    with pytest.raises(pr.InputError, match="value of 'x'"):
        pr.screen(["x"], repeat_rows(PEOPLE, 1), "y")


@pytest.mark.parametrize("columns", [["x", "y"], ["patnr", "x", "y"]])
def test_values_imputed_from_donors_are_not_repeats(columns):
    incomplete = PEOPLE[columns].assign(x=PEOPLE["x"].mask(PEOPLE.index % 3 == 0))
    imputed = pr.impute(incomplete, "x", "y", m=2, seed=1)
    assert ESTIMATOR.fit(imputed, "y").n == len(PEOPLE)
    assert ESTIMATOR.fit(imputed.copies[0].assign(patnr=PEOPLE["patnr"]), "y").n == len(PEOPLE)


@pytest.mark.parametrize("sort_columns", [[], ["x"], ["y", "x"]])
def test_donor_imputed_table_without_other_columns_is_accepted(sort_columns):
    incomplete = PEOPLE[["x", "y"]].assign(x=PEOPLE["x"].mask(PEOPLE.index % 3 == 0))
    completed = pr.impute(incomplete, "x", "y", m=2, seed=1).copies[0]
    assert ESTIMATOR.fit(completed.sort_values(sort_columns), "y").n == len(PEOPLE)


@pytest.mark.parametrize(
    "rows",
    [
        repeat_rows(PEOPLE[["x", "y"]], 2).sample(frac=1, random_state=0),
        repeat_rows(PEOPLE[["x", "y"]], 0.3),
        pd.concat([PEOPLE, PEOPLE[:1000]])[["x", "y"]],
        repeat_rows(PEOPLE[["x", "y"]], 0.5 * PEOPLE["y"]).sample(frac=1, random_state=0),
        repeat_rows(PEOPLE[["x", "y"]].assign(age=40 + PEOPLE.index % 30), 0.3).sort_values("x"),
    ],
    ids=["most rows", "adjacent", "appended", "cases only", "same age"],
)
def test_duplicate_rows_without_id_are_rejected(rows):
    with pytest.raises(pr.InputError, match="value of 'x'"):
        ESTIMATOR.fit(rows, "y")
