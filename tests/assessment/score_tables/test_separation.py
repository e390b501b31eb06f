"""Test the score tables with covariates that separate the outcome, or that are named as scores."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from lifelines import CoxPHFitter
from lifelines.utils import concordance_index
from sklearn.metrics import roc_auc_score

import prsrecal as pr
from tests.support.analyses import SURVIVAL_OUTCOME, assert_tables_close, simulate_analysis_cohort

DATA = simulate_analysis_cohort()
IS_SEPARATED = DATA.index < 60


def build_separated_cohort(level="zone", outcome_value=1):
    """Return `DATA` with a site called `level`, in which every outcome is `outcome_value`."""
    data = DATA.assign(flag=1 * IS_SEPARATED)
    data.loc[IS_SEPARATED, ["site", "y", "event"]] = level, outcome_value, outcome_value
    return data


@pytest.mark.parametrize("outcome_value", [0, 1])
@pytest.mark.parametrize(
    ("covariate", "level"), [("site", "zone"), ("site", "central"), ("flag", "zone")]
)
def test_binary_tables_match_the_limit_of_statsmodels(covariate, level, outcome_value):
    """The site "central" is the reference level, and `flag` is a numeric column."""
    data, covariates = build_separated_cohort(level, outcome_value), ["x2", covariate]
    reduced, full = (
        smf.glm(f"y ~ x2 + {covariate}{score}", data, family=sm.families.Binomial()).fit()
        for score in ("", " + x1")
    )
    aucs = [roc_auc_score(data["y"], fit.fittedvalues) for fit in (reduced, full)]
    with pytest.warns(pr.DataWarning, match=f"{covariate}, everyone or no one has the event"):
        row = pr.screen(["x1"], data, "y", covariates=covariates).iloc[0]
    expected = [900, full.params["x1"], full.bse["x1"], aucs[1] - aucs[0]]
    assert_tables_close(row[["n", "slope", "se", "auc_added"]], expected, 1e-6)
    with pytest.warns(pr.DataWarning, match="everyone or no one"):
        evaluation = pr.evaluate_score("x1", data, "y", covariates).iloc[0]
    assert_tables_close(evaluation[["n", "auc_covariates", "auc_both"]], [900, *aucs], 1e-6)
    names = ["odds_ratio_per_sd", "r2_nagelkerke_added"]
    assert_tables_close(evaluation[names], row[names], 1e-5)
    brier = pr.added_value("x1", covariates, data, "y").loc["brier", "with_score"]
    assert brier == pytest.approx(np.mean((data["y"] - full.fittedvalues) ** 2))


@pytest.mark.parametrize("outcome", [SURVIVAL_OUTCOME, pr.TimeToEvent("time", "event")])
def test_survival_tables_match_lifelines_without_the_level(outcome):
    data, covariates = build_separated_cohort(outcome_value=0), ["x2", "site"]
    end = outcome.horizon or np.inf
    data = data.assign(event=data["event"] * (data["time"] <= end))
    fit = CoxPHFitter().fit(data[~IS_SEPARATED], "time", "event", formula="x1 + x2 + site")
    row = pr.screen(["x1"], data, outcome, covariates=covariates).iloc[0]
    assert row["slope"] == pytest.approx(fit.params_["x1"], rel=1e-4)
    evaluation = pr.evaluate_score("x1", data, outcome, covariates).iloc[0]
    assert evaluation["hazard_ratio_per_sd"] == pytest.approx(row["hazard_ratio_per_sd"])
    assert evaluation["harrell_c_added"] == pytest.approx(row["harrell_c_added"])
    index = fit.predict_log_partial_hazard(data.replace({"site": {"zone": "north"}}))
    expected = concordance_index(data["time"], 100 * IS_SEPARATED - index, data["event"])
    assert evaluation["harrell_c_both"] == pytest.approx(expected, abs=1e-4)
    assert evaluation.notna().all()


def test_overall_row_is_adjusted_for_a_group_with_only_cases():
    data = build_separated_cohort()
    tables = [pr.evaluate_score("x1", rows, "y", by="site") for rows in (data, data[~IS_SEPARATED])]
    ratios = [table.loc[("x1", "All"), "odds_ratio_per_sd"] for table in tables]
    assert ratios[0] == pytest.approx(ratios[1])


def test_band_ratios_omit_the_level_and_risks_include_it():
    data = build_separated_cohort()
    data["top"] = 1 * (data["x1"] > data["x1"].median())
    fit = smf.logit("y ~ top + site", data[~IS_SEPARATED]).fit(disp=0)
    expected = [data.groupby("top")["y"].mean()[1], np.exp(fit.params["top"])]
    bands = pr.risk_by_percentile("x1", data, "y", [50], covariates="site", reference=(0, 50))
    top = pr.top_against_rest("x1", data, "y", [50], covariates="site")
    for table in (bands, top):
        assert_tables_close(table.iloc[-1][["risk", "odds_ratio"]], expected, 1e-6)


def test_survival_band_ratio_omits_a_level_with_no_events():
    data = build_separated_cohort(outcome_value=0)
    data["top"] = 1 * (data["x1"] > data["x1"].median())
    data["event"] *= data["time"] <= SURVIVAL_OUTCOME.horizon
    fit = CoxPHFitter().fit(data[~IS_SEPARATED], "time", "event", formula="top + site")
    table = pr.top_against_rest("x1", data, SURVIVAL_OUTCOME, [50], covariates="site")
    assert table["hazard_ratio"].item() == pytest.approx(fit.hazard_ratios_["top"], rel=1e-4)


def test_level_may_separate_in_only_some_imputed_copies():
    separated = build_separated_cohort()
    mixed = separated.assign(
        site=separated["site"].mask(separated.index.isin(range(60, 70)), "zone")
    )
    tables = [pr.added_value("x1", "site", copy, "y") for copy in (separated, mixed)]
    pooled = pr.added_value("x1", "site", pr.Imputed([separated, mixed]), "y")
    assert pooled.loc["auc", "added"] == pytest.approx(pd.concat(tables).loc["auc", "added"].mean())


def test_separation_by_a_competing_risk_outcome_has_a_ratio():
    data = build_separated_cohort().assign(status=DATA["status"].mask(IS_SEPARATED, 2))
    outcome = pr.TimeToEvent("time", "status", cause=1, horizon=4)
    ratios = [
        pr.added_value("x1", "site", rows, outcome).loc["hazard_ratio_per_sd", "added"]
        for rows in (data, data[~IS_SEPARATED])
    ]
    assert ratios[0] == pytest.approx(ratios[1])


@pytest.mark.parametrize(("score", "covariate"), [("x1", "copy"), ("copy", "x1")])
def test_errors_name_no_setting_that_the_call_lacks(score, covariate):
    data = DATA.assign(copy=DATA["y"])
    models = {name: pr.BinaryModel.from_logit(name) for name in ("eta", score)}
    for call in (
        lambda: pr.added_value(score, covariate, data, "y"),
        lambda: pr.evaluate_score(score, data, "y", covariate),
        lambda: pr.Stack(models, covariate).fit(data, "y"),
    ):
        with pytest.raises(pr.FitError, match="separates") as error:
            call()
        assert "firth" not in str(error.value)
    errors = pr.screen([score, "constant"], data.assign(constant=1), "y", covariates=covariate)
    assert not errors["error"].str.contains("firth|method").any()


@pytest.mark.parametrize(
    "options",
    [
        {"covariates": "ln(age)"},
        {"covariates": "age * x2"},
        {"covariates": pr.BinaryModel.from_coefficients({"age": 0.1, "x2": 1}, 0)},
        {"pcs": ["age"]},
    ],
)
def test_screen_ranks_no_covariate_or_outcome(options):
    table = pr.screen(["age", "time", "x1"], DATA, SURVIVAL_OUTCOME, **options)
    assert table["rank"].dropna().to_dict() == {"x1": 1}
    assert "among the covariates" in table.loc["age", "error"]
