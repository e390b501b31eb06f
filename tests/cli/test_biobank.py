"""One command converts a biobank's raw files to a calibrated model and its report."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import prsrecal as pr
from tests.support.analyses import simulate_analysis_cohort
from tests.support.biobank import END_DATE_BY_COUNTRY, simulate_biobank_extract

TABLE = "term,coefficient\nage,0.03\nbmi,0.036\n"
"""A clinical index whose effects are 0.6 of the true ones."""


def test_pgsc_calc_scores_and_raw_extract_give_calibrated_model(run):
    people, rng = simulate_biobank_extract(30_000), np.random.default_rng(2)
    people["PC1"] = rng.normal(size=len(people)) + 8 * (rng.random(len(people)) < 0.2)
    people["PGS000018"] = 5 + 0.3 * people["z"] + 0.05 * people["PC1"]
    scores = {"sampleset": "ukb", "FID": people["eid"], "IID": people["eid"]}
    scores |= {"PGS": "PGS000018_hmPOS_GRCh38", "SUM": people["PGS000018"], "DENOM": 2000}
    pd.DataFrame(scores).sample(frac=1, random_state=1).to_csv("pgs.txt.gz", sep="\t", index=False)

    raw_extract = people.drop(
        columns=["z", "years", "status", "prevalent", "true", "end", "PGS000018"]
    )
    is_missing = rng.random(len(people)) < expit(-0.8 - 1.2 * (people["status"] == 1))
    raw_extract["bmi"] = people["bmi"].mask(
        is_missing, pd.Series(rng.choice(["-3", "Prefer not to answer", ""], len(is_missing)))
    )
    raw_extract["country"] = raw_extract["country"].mask(
        raw_extract.index % 9 == 0, raw_extract["country"].str.upper()
    )
    raw_extract.loc[:11, "chd"] = pd.Timestamp("2037-07-07")
    raw_extract.rename(columns={"eid": "participant.eid"}).to_csv(
        "ukb.csv", index=False, date_format="%d/%m/%Y"
    )
    Path("paper.csv").write_text(TABLE)

    ends = ",".join(f"{country}={day}" for country, day in END_DATE_BY_COUNTRY.items())
    command = (
        "fit pgs.txt.gz ukb.csv --model paper.csv --add-score PGS000018 --pcs 1 --start-date seen "
        f"--event-date chd --death-date died --lost-date lost --end-date {ends} --end-by country "
        "--horizon 10 --missing -3 --missing 'Prefer not to answer'"
    )
    assert "--impute 20" in run.get_error(command)
    output = run.json(f"{command} --impute 5 --seed 1 --folds 3 --out m.json --report r.html")
    prevalent = int(people["prevalent"][12:].sum())
    assert output["excluded"] == {
        "a placeholder date in chd": 12,
        "chd before the start": prevalent,
    }
    assert (output["n"], output["imputations"]) == (len(people) - 12 - prevalent, 5)
    risks = pr.load("m.json").predict(people)
    quintiles = pd.qcut(people["true"], 5, labels=False)
    ratios = risks.groupby(quintiles).mean() / people["true"].groupby(quintiles).mean()
    assert ratios.tolist() == pytest.approx([1] * 5, abs=0.08)
    report = Path("r.html").read_text(encoding="utf-8")
    assert "Less those with chd before the start" in report
    assert "shows no clear error" in report


def test_a_year_and_month_of_birth_make_age_the_time_scale(run):
    simulate_biobank_extract().to_csv("ukb.csv", index=False)
    command = "fit ukb.csv --score z --start-date seen --event-date chd --end-date 2018-01-01"
    by_date = run.json(f"{command} --birth-date born")["params"]
    assert run.json(f"{command} --birth-date birth_year,birth_month")["params"] == pytest.approx(
        by_date
    )


def test_a_year_of_birth_alone_is_1_july(run):
    people = simulate_biobank_extract().query("not prevalent").eval("ill = status == 1")
    people["born"] = people["birth_year"].astype(str) + "-07-01"
    people["exit"] = people[["chd", "died", "lost", "end"]].min(axis=1)
    people.to_csv("ukb.csv", index=False)
    for flags in "--event-date chd --end-date end", "--event ill --end-date exit":
        command = f"fit ukb.csv --score z --start-date seen {flags} --birth-date"
        expected = run.json(f"{command} born")["params"]
        assert run.json(f"{command} birth_year")["params"] == pytest.approx(expected)


def test_each_date_error_names_a_flag_that_resolves_it(run):
    people = simulate_biobank_extract()
    people["null"] = people["chd"].fillna(pd.Timestamp("1900-01-01"))
    people["baseline"] = people["chd"].mask(people["prevalent"], people["seen"])
    people["serial"] = (people["chd"] - pd.Timestamp("1899-12-30")).dt.days
    people["truncated"] = people["chd"].where(people["chd"] < "2013-01-01")
    people.to_csv("ukb.csv", index=False)
    command = "fit ukb.csv --score z --start-date seen --end-date end --event-date"
    expected = run.json(f"{command} chd")["params"]
    for column, flag in {
        "null": "--null-date 1900-01-01",
        "baseline": "--event-at-start prevalent",
        "serial": "--date-origin excel",
    }.items():
        assert flag in run.get_error(f"{command} {column}")
        assert run.json(f"{command} {column} {flag}")["params"] == pytest.approx(expected)
    assert "--unchecked-dates" in run.get_error(f"{command} truncated")
    assert run.json(f"{command} truncated --unchecked-dates")["n"] == (~people["prevalent"]).sum()


def test_stacked_copies_are_pooled_and_never_counted_as_people(run):
    people = simulate_analysis_cohort(600).assign(code=range(600))
    copies = [people.assign(eta=people["eta"] + np.sin(k * people.index) / 3) for k in range(1, 4)]
    long = pd.concat(copy.assign(copy=k) for k, copy in enumerate(copies, 1))
    long.rename(columns={"code": "eid"}).to_csv("long.csv", index=False)
    long.to_csv("coded.csv", index=False)
    command = "long.csv --logit eta --outcome y"
    assert "--imputations COL" in run.get_error(f"fit {command}")
    assert "--imputations COL" in run.get_error(f"fit {command} --repeat-ids")
    assert "--imputations" in run.get_error(
        "assess coded.csv --logit eta --outcome y --id code --repeat-ids"
    )
    result = pr.LogisticRecalibration(pr.BinaryModel.from_logit("eta")).fit(pr.Imputed(copies), "y")
    output = run.json(f"fit {command} --imputations copy")
    assert (output["n"], output["flow"][0]["remaining"]) == (600, 600)
    assert output["bse"] == pytest.approx(result.bse.to_dict())
    slope = run.json(f"assess {command} --imputations copy")["metrics"]["slope"]
    assert slope["se"] == pytest.approx(result.bse["slope"])
