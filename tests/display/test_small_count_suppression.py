"""A small group's outcomes determine no coefficient and appear in no shareable output."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import prsrecal as pr
from tests.cli.conftest import CommandRunner
from tests.support.analyses import (
    FAMILIES,
    build_family_estimator,
    build_family_outcome,
    simulate_analysis_cohort,
)

DATA = simulate_analysis_cohort(3000)
SMALL_GROUP_ROWS = [0, 1]
PERSON = DATA[:1].assign(site="few", smoking="never", x1=0.0, x2=0.0, carrier=1)
UPDATES = {
    "pooled": lambda family: pr.ByGroup(build_family_estimator(family), "site"),
    "apart": lambda family: pr.ByGroup(build_family_estimator(family), "site", "none"),
    "level": lambda family: build_family_estimator(family, add="site", shrink=False),
    "candidate level": lambda family: build_family_estimator(family, candidates="site"),
    "carrier": lambda family: build_family_estimator(family, add="carrier", shrink=False),
}


def build_small_group_cohort(has_event):
    data = DATA.assign(carrier=1 * DATA.index.isin(SMALL_GROUP_ROWS))
    data.loc[SMALL_GROUP_ROWS, ["site", "y", "event", "time"]] = (
        "few",
        has_event,
        has_event,
        1.0 if has_event else 5.0,
    )
    return data


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("update", UPDATES.values(), ids=UPDATES)
def test_outcomes_of_two_people_have_negligible_effect_on_their_risk(update, family):
    non_event_risk, event_risk = (
        update(family)
        .fit(build_small_group_cohort(y), build_family_outcome(family))
        .predict(PERSON)
        for y in (0, 1)
    )
    assert event_risk.item() == pytest.approx(non_event_risk.item(), abs=0.005)


@pytest.mark.parametrize("family", ["logistic", "cox"])
@pytest.mark.parametrize("update", UPDATES.values(), ids=UPDATES)
def test_singleton_groups_fail_no_cross_validation_fold(update, family):
    data = build_small_group_cohort(1)
    data.loc[:2, "site"] = ["a", "b", "c"]
    assessment = pr.cross_validate(update(family), data, build_family_outcome(family), seed=1)
    assert (assessment.n, assessment.failures) == (len(data), {})


@pytest.fixture
def run_cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    build_small_group_cohort(1).assign(w=np.where(DATA.index < 3, np.nan, 1)).to_csv(
        "c.csv", index=False
    )
    return CommandRunner()


@pytest.mark.parametrize(
    "command",
    [
        "fit c.csv --risk risk --outcome y --by site --folds 3 --seed 1 --thresholds 0.2",
        "assess c.csv --risk risk --outcome y --by site --thresholds 0.2",
    ],
)
def test_min_count_governs_json_and_the_summary(run_cli, command):
    for flags in ("", "--json"):
        suppressed, unsuppressed = (
            run_cli(f"{command} {flags} {extra_flags}").stdout
            for extra_flags in ("", "--min-count 0")
        )
        for group in ("few", "west"):  # "west" is hidden to prevent subtraction from the total.
            rows = [f'"{group}": {{', f"\n{group} "]
            assert not any(row in suppressed for row in rows)
            assert any(row in unsuppressed for row in rows)


def test_json_hides_a_small_exclusion_and_the_total_before_it(run_cli):
    command = "fit c.csv --risk risk --outcome y --weights w"
    suppressed, unsuppressed = run_cli.json(command), run_cli.json(f"{command} --min-count 0")
    assert (suppressed["excluded"], suppressed["flow"][0]["remaining"]) == (
        {"missing w": None},
        None,
    )
    assert (unsuppressed["excluded"], unsuppressed["flow"][0]["remaining"]) == (
        {"missing w": 3},
        3000,
    )


def test_screen_follows_min_count(run_cli):
    command = "screen c.csv --scores x1,x2 --outcome y --by site --out t.csv"
    run_cli(command)
    assert set(pd.read_csv("t.csv")["group"]) == {"north", "south"}
    run_cli(f"{command} --min-count 0")
    assert set(pd.read_csv("t.csv")["group"]) == {"north", "south", "west", "few"}


def test_a_cohort_with_few_events_shares_no_count_and_no_plot(run_cli):
    DATA.drop(DATA.index[DATA["y"] == 1][7:]).to_csv("c.csv", index=False)
    command = "fit c.csv --risk risk --outcome y --out m.json --plot p.png --seed 1"
    suppressed = run_cli.json(command)
    assert (suppressed["events"], pr.load("m.json").fit.events) == (None, None)
    assert "calibration" not in suppressed
    assert not Path("p.png").exists()
    assert run_cli.json(f"{command} --min-count 5")["events"] == pr.load("m.json").fit.events == 7
