"""Test the handling of excluded, split, repeated, weighted and misspelled rows."""

import unicodedata
from copy import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

import prsrecal as pr
from tests.support.analyses import (
    FAMILIES,
    SURVIVAL_OUTCOME,
    assert_tables_close,
    build_family_estimator,
    build_family_outcome,
    simulate_analysis_cohort,
)

DATA = simulate_analysis_cohort(6000).assign(id=range(6000))
UNIFORM_DRAWS = np.random.default_rng(1).random(len(DATA))
parametrize_family = pytest.mark.parametrize("family", FAMILIES)


def fit_family(family, data, design=None, **settings):
    return build_family_estimator(family, solver="fast", **settings).fit(
        data, design or build_family_outcome(family)
    )


@pytest.mark.parametrize("entry", [None, "age"])
@pytest.mark.parametrize("family", ["logistic", "cox"])
def test_events_at_entry_are_included(family, entry):
    data = DATA.assign(time=np.floor(DATA["time"]).where(DATA["event"] == 1, 9))
    data["exit"], observed = data["age"] + data["time"], data.eval("event and time <= 4").mean()
    design = pr.TimeToEvent("exit" if entry else "time", "event", entry, horizon=4)
    result = fit_family(family, data, design)
    assert (result.n, result.excluded) == (len(data), {})
    assert result.events == round(observed * len(data))
    assessment = pr.assess(pr.BinaryModel.from_risk("risk"), data, design)
    assert assessment.metrics.loc["observed", "estimate"] == pytest.approx(observed)


def test_a_cox_fit_with_events_at_time_0_is_that_of_shifted_times():
    data = DATA.assign(time=np.floor(DATA["time"]))
    result = fit_family("cox", data)
    shifted = fit_family(
        "cox", data.assign(time=data["time"] + 1), replace(SURVIVAL_OUTCOME, horizon=5)
    )
    assert_tables_close(result.predict(data), shifted.predict(data))


def test_exclusions_report_events_and_total_missing_counts():
    data = DATA.copy()
    data.loc[:29, "x1"], data.loc[10:59, "x2"] = np.nan, np.nan
    events = [int(DATA["y"][rows].sum()) for rows in (slice(30), slice(30, 60))]
    for analysis in (
        fit_family("logistic", data),
        pr.assess(build_family_estimator("logistic").source, data, "y"),
    ):
        assert analysis.exclusions.to_dict("split")["data"] == [
            [30, events[0], 30],
            [30, events[1], 50],
        ]
        assert f"30 with missing x2 ({events[1]} events; 50 in all)" in " ".join(
            analysis.summary(0).split()
        )


@parametrize_family
def test_outcome_dependent_missingness_is_rejected(family):
    event = DATA["y" if family == "logistic" else "event"]
    data = DATA.assign(x1=DATA["x1"].where((event == 1) | (UNIFORM_DRAWS < 0.6)))
    with pytest.raises(pr.InputError, match=r"missing x1.*impute.*complete_cases=True"):
        fit_family(family, data)
    assert (
        fit_family(family, data, build_family_outcome(family, complete_cases=True)).n
        == data["x1"].count()
    )
    weighted = fit_family(
        family,
        data.assign(w=np.where(event, 1, 1 / 0.6)),
        build_family_outcome(family, weights="w"),
    )
    assert weighted.predict(DATA).mean() == pytest.approx(
        fit_family(family, DATA).predict(DATA).mean(), rel=0.03
    )


@parametrize_family
def test_predictor_dependent_missingness_is_accepted(family):
    data = DATA.assign(x2=DATA["x2"].where(expit(1.5 * DATA["x1"] + 0.3) > UNIFORM_DRAWS))
    assert fit_family(family, data).n == data["x2"].count()


@pytest.mark.parametrize("column", ["time", "event"])
def test_outcome_column_missing_for_all_non_events_is_rejected(column):
    with pytest.raises(pr.InputError, match=r"needs a time|Code those without the event"):
        fit_family("cox", DATA.assign(**{column: DATA[column].where(DATA["event"] == 1)}))


@parametrize_family
def test_inclusion_probabilities_equal_inverse_weights(family):
    data = DATA.assign(p=np.where(DATA["y"] | DATA["event"], 0.9, 0.2))
    data = data[data["p"] > UNIFORM_DRAWS].eval("w = 1 / p\nscaled = w / w.sum()")
    with pytest.raises(pr.InputError, match="inclusion='p'"):
        fit_family(family, data, build_family_outcome(family, weights="p"))
    expected = fit_family(family, data, build_family_outcome(family, weights="w")).conf_int()
    for design in ({"inclusion": "p"}, {"weights": "scaled"}):
        assert_tables_close(
            fit_family(family, data, build_family_outcome(family, **design)).conf_int(),
            expected,
            1e-6,
        )


def test_icare_inclusion_probabilities_are_rejected_as_weights(external_data_directory):
    data = pd.read_csv(external_data_directory / "icare" / "nested_case_control.csv")
    design = pr.Binary("observed_outcome", weights="inclusion_probability")
    with pytest.raises(pr.InputError, match="chances of inclusion"):
        pr.LogisticRecalibration(pr.BinaryModel.from_score("prs")).fit(data, design)


def split_at_visits(data, visits):
    """Split `data` into shuffled start-stop rows at `visits`, changing x1 in the later rows."""
    intervals, ongoing = [], data.assign(entry=0.0)
    for visit in visits:
        is_followed = ongoing["time"] > visit
        intervals += [
            ongoing[~is_followed],
            ongoing[is_followed].assign(time=pd.Series(visit, data.index), event=0),
        ]
        ongoing = ongoing[is_followed].assign(entry=pd.Series(visit, data.index), x1=9.0)
    return pd.concat([*intervals, ongoing]).sample(frac=1, random_state=1)


@settings(max_examples=10)
@given(
    st.sampled_from(FAMILIES),
    st.lists(st.sampled_from([0.5, 1, 2.25, 5]), min_size=1, unique=True).map(sorted),
    st.sampled_from(["id", None]),
)
def test_start_stop_rows_are_merged_per_person(family, visits, cluster):
    result = fit_family(
        family,
        split_at_visits(DATA, visits),
        replace(SURVIVAL_OUTCOME, entry="entry", cluster=cluster),
    )
    expected = fit_family(family, DATA, SURVIVAL_OUTCOME)
    assert (result.n, result.events) == (expected.n, expected.events)
    assert_tables_close(result.params, expected.params, 1e-6)


def test_start_stop_rows_without_id_are_rejected():
    data = split_at_visits(DATA, [pd.Series(1 + UNIFORM_DRAWS)]).drop(columns="id")
    with pytest.raises(pr.InputError, match=r"start-stop rows.*`cluster`"):
        fit_family("cox", data, replace(SURVIVAL_OUTCOME, entry="entry"))


def test_relatives_with_contiguous_ages_are_not_merged():
    data = DATA.assign(exit=np.ceil(DATA["exit"]))
    design = pr.TimeToEvent("exit", "event", "age", cluster="family")
    assert fit_family("cox", data, design).n == len(data)


@pytest.mark.parametrize("marker_columns", [["id"], [".imp"], ["id", "_Imputation_"]])
def test_stacked_imputations_are_rejected(marker_columns):
    copies = [DATA.assign(**{".imp": k, "_Imputation_": k}, x1=DATA["x1"] + k) for k in (1, 2, 3)]
    with pytest.raises(pr.InputError, match=r"count as several.*Imputed"):
        fit_family("logistic", pd.concat(copies)[[*marker_columns, "y", "x1", "x2", "smoking"]])


@pytest.mark.parametrize("size", [600, 30_000])
def test_a_repeated_id_clusters_the_errors(size):
    data = simulate_analysis_cohort(size).assign(eid=np.arange(size) // 2)
    assert_tables_close(
        fit_family("logistic", data).bse,
        fit_family("logistic", data, pr.Binary("y", cluster="eid")).bse,
    )
    assert fit_family("logistic", data.assign(FID=np.arange(size) % 2)).outcome.cluster is None


def test_alternative_spellings_of_a_level_are_merged():
    names = {"north": "EUR", "south": "Māori", "west": "AFR"}
    clean = DATA.assign(site=DATA["site"].map(names))
    variants = clean["site"].map(lambda name: unicodedata.normalize("NFD", name).lower() + " ")
    misspelled = clean.assign(site=clean["site"].where(UNIFORM_DRAWS < 0.8, variants))
    for estimator in (
        pr.ByGroup(build_family_estimator("logistic"), "site"),
        build_family_estimator("logistic", add="site"),
    ):
        with pytest.warns(pr.DataWarning, match="other spellings"):
            result = estimator.fit(misspelled, "y")
        expected = estimator.fit(clean, "y")
        pd.testing.assert_series_equal(result.params, expected.params)
        assert_tables_close(
            result.predict(misspelled, interval=True), expected.predict(clean, interval=True)
        )


def test_genotypes_keep_their_case():
    data = DATA.assign(site=DATA["site"].map({"north": "AA", "south": "Aa", "west": "aa"}))
    assert len(pr.ByGroup(build_family_estimator("logistic"), "site").fit(data, "y").groups) == 3


def test_case_argument_accepts_plink_coding():
    data = DATA.assign(y=np.select([DATA.index < 5, DATA.index < 9], [0, -9], DATA["y"] + 1))
    result = fit_family("logistic", data, pr.Binary("y", case=2))
    assert result.excluded == {"missing y": 9}
    assert_tables_close(result.params, fit_family("logistic", DATA[9:]).params)


@pytest.mark.parametrize("id_column", ["record_id", "USUBJID", "SEQN", "_mi_id"])
def test_ids_of_data_standards_cluster_the_errors(id_column):
    data = DATA.drop(columns="id").assign(patient=1, **{id_column: DATA.index // 2})
    assert fit_family("logistic", data).outcome.cluster == id_column
