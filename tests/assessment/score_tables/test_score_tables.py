"""The score tables match statsmodels, lifelines and scikit-learn."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from lifelines import CoxPHFitter
from lifelines.utils import concordance_index
from sklearn.metrics import roc_auc_score

import prsrecal as pr
from prsrecal.assessment.score_tables.screening import screen_with_messages
from prsrecal.cli.flag_names import render_with_flags
from tests.support.plot_inspection import simulate_plot_cohort

COHORT = pr.datasets.simulated_cohort(6000, seed=3)
PCS = ["PC1", "PC2", "PC3", "PC4"]


def fit_logistic(terms, data=COHORT):
    return smf.logit(f"disease ~ {terms}", data).fit(disp=0)


def compute_nagelkerke(fit):
    return (1 - np.exp(-fit.llr / fit.nobs)) / (1 - np.exp(2 * fit.llnull / fit.nobs))


@pytest.mark.parametrize(
    ("group", "terms"), [("SAS", "age + sex"), ("All", "age + sex + ancestry")]
)
def test_evaluation_row_matches_statsmodels(group, terms):
    row = pr.evaluate_score("pgs", COHORT, "disease", ["age", "sex"], "ancestry").loc["pgs", group]
    group_rows = COHORT if group == "All" else COHORT[COHORT["ancestry"] == group]
    reduced_fit, full_fit = (
        fit_logistic(terms, group_rows),
        fit_logistic(f"{terms} + pgs", group_rows),
    )
    sd = smf.ols(f"pgs ~ {terms}", group_rows).fit().scale ** 0.5
    expected = {
        "n": len(group_rows),
        "events": group_rows["disease"].sum(),
        "odds_ratio_per_sd": np.exp(sd * full_fit.params["pgs"]),
        "odds_ratio_per_sd_upper": np.exp(sd * full_fit.conf_int().loc["pgs", 1]),
        "auc_score": roc_auc_score(group_rows["disease"], group_rows["pgs"]),
        "auc_covariates": roc_auc_score(group_rows["disease"], reduced_fit.fittedvalues.round(9)),
        "auc_both": roc_auc_score(group_rows["disease"], full_fit.fittedvalues),
        "r2_nagelkerke_score": compute_nagelkerke(fit_logistic("pgs", group_rows)),
        "r2_nagelkerke_added": compute_nagelkerke(full_fit) - compute_nagelkerke(reduced_fit),
    }
    assert row[list(expected)].to_dict() == pytest.approx(expected, rel=1e-6)


def test_follow_up_without_horizon_reports_harrell_c_and_hazard_r2():
    data = simulate_plot_cohort(1500)
    row = pr.evaluate_score("z", data, pr.TimeToEvent("time", "event")).iloc[0]
    slope = CoxPHFitter().fit(data[["z", "time", "event"]], "time", "event").params_["z"]
    variance = (slope * data["z"].std()) ** 2
    assert row["hazard_ratio_per_sd"] == pytest.approx(np.exp(variance**0.5), rel=1e-4)
    assert row["r2_hazard_score"] == pytest.approx(variance / (variance + np.pi**2 / 6), rel=1e-4)
    assert row["harrell_c_score"] == pytest.approx(
        concordance_index(data["time"], -data["z"], data["event"])
    )


def test_groups_may_be_codes_or_a_covariate_or_have_no_events():
    data = COHORT.assign(site=np.where(COHORT.index % 200 == 0, 9, COHORT.index % 2))
    data.loc[data["site"] == 9, "disease"] = 0
    with pytest.warns(pr.DataWarning, match="no result for '9'"):
        assert list(pr.evaluate_score("pgs", data, "disease", by="site").loc["pgs"].index) == [
            0,
            1,
            "All",
        ]
    by_sex = pr.added_value("pgs", ["age", "sex"], COHORT, "disease", by="sex")
    women = pr.added_value("pgs", "age", COHORT[COHORT["sex"] == "female"], "disease")
    pd.testing.assert_frame_equal(by_sex.loc["female"], women)


def test_adjusted_band_ratios_match_statsmodels():
    table = pr.risk_by_percentile("pgs", COHORT, "disease", covariates=["age", "sex"])
    rank_fraction = COHORT["pgs"].rank() / len(COHORT)
    data = COHORT.assign(
        band=pd.cut(
            100 * rank_fraction - 1e-9, [0, 10, 20, 30, 40, 60, 70, 80, 90, 100], labels=False
        )
    )
    fit = fit_logistic("C(band, Treatment(4)) + age + sex", data)
    ends = np.exp(fit.conf_int().assign(ratio=fit.params).filter(like="band", axis=0))
    assert table.loc["40-60", ["n", "odds_ratio"]].tolist() == [1200, 1]
    np.testing.assert_allclose(
        table.drop("40-60")[["ratio_lower", "ratio_upper", "odds_ratio"]], ends, rtol=1e-6
    )


def test_top_against_reference_band_matches_contingency_table():
    table = pr.top_against_rest("pgs", COHORT, "disease", [5], reference=(40, 60))
    ordered = COHORT.sort_values("pgs")["disease"].to_numpy()
    top, middle = ordered[-300:].mean(), ordered[2400:3600].mean()
    expected = [top, middle, top / (1 - top) / (middle / (1 - middle))]
    assert table.loc["5%", ["risk", "risk_in_reference", "odds_ratio"]].tolist() == pytest.approx(
        expected
    )
    with pytest.raises(pr.InputError, match="must end below"):
        pr.top_against_rest("pgs", COHORT, "disease", [50], reference=(40, 60))


def test_a_screen_adjusts_each_score_as_adjust_ancestry_does():
    panel = pr.datasets.simulated_cohort(2000, seed=4)
    data = COHORT.assign(z=pr.adjust_ancestry("pgs", PCS, panel).evaluate(COHORT))
    table = pr.screen(["pgs"], COHORT, "disease", pcs=PCS, reference=panel)
    assert table["slope"].item() == pytest.approx(fit_logistic("z", data).params["z"], rel=1e-6)
    other_scale = pr.screen(
        ["pgs"], COHORT.eval("pgs = pgs / 600"), "disease", pcs=PCS, reference=panel
    )
    assert other_scale["error"].notna().all()


def test_predictions_are_held_out_and_keep_the_index():
    data = COHORT.set_index("IID").assign(wave=np.arange(6000) // 2000)
    data.loc[data.index[::50], "published_risk"] = np.nan
    estimator = pr.LogisticRecalibration(pr.BinaryModel.from_risk("published_risk"))
    risks = pr.cross_validate(estimator, data, "disease", 3, forward="wave").predictions["risk"]
    complete_rows = data.dropna()
    assert risks.index.equals(complete_rows.index[complete_rows["wave"] > 0])
    last = estimator.fit(complete_rows[complete_rows["wave"] < 2], "disease").predict(
        complete_rows[complete_rows["wave"] == 2]
    )
    np.testing.assert_allclose(risks[last.index], last, rtol=1e-7)


def test_risk_by_age_intervals_equal_predict_intervals():
    data = simulate_plot_cohort(1500).eval("entry = 40 + index % 20").eval("age = entry + time")
    source = pr.SurvivalModel.from_coefficients({"z": 1})
    result = pr.SurvivalRecalibration(source, solver="fast").fit(
        data, pr.TimeToEvent("age", "event", "entry")
    )
    table = pr.risk_by_age(result, [45, 50, 60], [50, 90], interval=True)
    direct = result.predict({"z": [1.2815515655446]}, start=45, until=60, interval=True)
    np.testing.assert_allclose(table.loc[60, 90], direct.iloc[0])
    assert len(pr.plots.risk_by_age(table).collections) == 2


@pytest.mark.parametrize(
    ("source", "alleles"),
    [(pr.BinaryModel.from_score("pgs"), True), (pr.BinaryModel.from_risk("clinical_risk"), False)],
)
def test_allele_caution_applies_only_to_raw_scores(source, alleles):
    result = pr.LogisticRecalibration(source).fit(COHORT.eval("disease = 1 - disease"), "disease")
    assert "slope is negative" in " ".join(result.cautions)
    assert ("alleles" in " ".join(result.cautions)) == alleles


def test_score_that_fails_in_one_imputed_copy_has_nan_statistics_and_an_error():
    copies = [COHORT, COHORT.assign(PC4=1.0)]
    table = pr.screen(["pgs", "PC4"], pr.Imputed(copies), "disease")
    assert table.loc["PC4"].drop("error").isna().all()
    assert "same for everyone" in table.loc["PC4", "error"]
    assert table.loc["pgs", "slope"] == pytest.approx(fit_logistic("pgs").params["pgs"])
    assert pd.isna(table.loc["pgs", "error"])


def test_screen_error_is_the_same_in_python_and_on_the_command_line():
    arguments = ["separating"], COHORT.assign(separating=COHORT["disease"]), "disease"
    error = pr.screen(*arguments)["error"].item()
    assert "separation" in error
    assert "firth" not in error  # `screen` has no such setting.
    assert render_with_flags(screen_with_messages(*arguments)["error"].item()) == error
