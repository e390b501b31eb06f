"""Test that commands detect repeated people, although they read few of a file's columns."""

import pandas as pd
import pytest

from tests.data.test_repeated_people import PEOPLE, repeat_rows

COMMAND = "assess rows.csv --logit x --outcome y"


@pytest.mark.parametrize(
    ("id_column", "decimals", "flags"),
    [("patnr", 9, ""), ("patnr", 0, ""), ("SEQN", 0, "--repeat-ids")],
)
def test_repeated_cases_are_rejected(run, id_column, decimals, flags):
    rows = repeat_rows(PEOPLE.round(decimals), 0.5 * PEOPLE["y"])
    rows = rows.rename(columns={"patnr": id_column})
    rows.to_csv("rows.csv", index=False)
    assert "eep one row" in run.get_error(f"{COMMAND} {flags}")
    run(f"{COMMAND} {flags} --cluster {id_column}")
    rows.drop_duplicates(id_column).to_csv("rows.csv", index=False)
    observed = run.json(COMMAND)["metrics"]["observed"]["estimate"]
    assert observed == pytest.approx(PEOPLE["y"].mean())


def test_stacked_copies_are_rejected_and_aligned_by_an_unconventional_id(run):
    copies = [
        PEOPLE.assign(Impnr=k, x=PEOPLE["x"] + k * 1e-9 * (PEOPLE.index % 4 == 0))
        .sample(frac=1, random_state=k)
        .sort_values("y", kind="stable")
        for k in range(1, 4)
    ]
    pd.concat(copies).to_csv("rows.csv", index=False)
    assert "--imputations COL" in run.get_error(COMMAND)
    assert "--id" in run.get_error(f"{COMMAND} --imputations Impnr")
    pooled = run.json(f"{COMMAND} --imputations Impnr --id patnr")["metrics"]["slope"]
    PEOPLE.to_csv("rows.csv", index=False)
    assert pooled == pytest.approx(run.json(COMMAND)["metrics"]["slope"], rel=1e-3)
