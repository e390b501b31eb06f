"""Test that imputations pool to one model and one assessment, counting each person once."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

import prsrecal as pr
from benchmarks.simulation import imputation
from benchmarks.simulation.study import with_fast_solver
from tests.support.analyses import (
    SURVIVAL_OUTCOME,
    assert_tables_close,
    build_family_estimator,
    build_family_outcome,
    build_source_models,
    simulate_analysis_cohort,
)
from tests.support.report_parser import ParsedReport

COMPLETE = simulate_analysis_cohort(900).assign(id=range(900))
INCOMPLETE = COMPLETE.assign(x1=COMPLETE["x1"].mask(COMPLETE.index % 3 == 0))
INCOMPLETE["smoking"] = INCOMPLETE["smoking"].mask(INCOMPLETE.index % 7 == 0)
COLUMNS = ["x1", "x2", "smoking", "marker", "site"]
COMPETING = build_family_outcome("cox", event="status", cause=1)
IMPUTED = pr.impute(INCOMPLETE, COLUMNS, COMPETING, m=4, seed=1)
ESTIMATOR_CASES = {
    "spline": (build_family_estimator("logistic", "spline"), "y"),
    "selected": (build_family_estimator("logistic", "revise", candidates=["marker", "noise"]), "y"),
    "closed": (pr.ClosedTest(build_family_estimator("cox")), SURVIVAL_OUTCOME),
    "pooled": (pr.ByGroup(build_family_estimator("cox", add="marker"), "site"), COMPETING),
    "unpooled": (
        pr.ByGroup(build_family_estimator("cox", baseline="steps"), "sex", "none"),
        SURVIVAL_OUTCOME,
    ),
    "imputed groups": (pr.ByGroup(build_family_estimator("logistic"), "smoking"), "y"),
    "weibull": (build_family_estimator("weibull"), build_family_outcome("cox", weights="weight")),
    "periods": (build_family_estimator("exponential", periods=[2]), SURVIVAL_OUTCOME),
    "one horizon": (
        build_family_estimator(
            "exponential", source=build_source_models()["one horizon"], add="x1"
        ),
        SURVIVAL_OUTCOME,
    ),
}


def compute_cloglog(risk):
    return np.log(-np.log1p(-risk))


def test_impute_is_reproducible_and_fills_only_missing_cells_with_observed_values():
    original = INCOMPLETE.copy()
    repeated = pr.impute(INCOMPLETE, COLUMNS, COMPETING, m=4, seed=1, n_jobs=2)
    pd.testing.assert_frame_equal(INCOMPLETE, original)
    for copy, repeated_copy in zip(IMPUTED.copies, repeated.copies, strict=True):
        pd.testing.assert_frame_equal(copy, repeated_copy)
        pd.testing.assert_frame_equal(copy.where(INCOMPLETE.notna()), INCOMPLETE)
        assert all(copy[name].isin(INCOMPLETE[name].dropna()).all() for name in COLUMNS)
    assert not IMPUTED.copies[0].equals(IMPUTED.copies[1])


@pytest.mark.parametrize("cell", [("logistic", "x"), ("cox", "x")], ids=str)
def test_the_slope_is_unbiased_and_its_interval_covers(cell):
    replicates = imputation.STUDY.simulate_draws(cell, range(30))
    assert replicates["slope"].mean() == pytest.approx(
        imputation.TRUE_SLOPE, abs=3.5 * replicates["slope"].sem()
    )
    assert replicates["covers"].sum() / 100 >= binom.ppf(1e-4, 30, 0.95)


@pytest.mark.parametrize("name", ESTIMATOR_CASES)
def test_pooled_model_can_be_saved_and_resampled(name, tmp_path):
    estimator, design = with_fast_solver(ESTIMATOR_CASES[name][0]), ESTIMATOR_CASES[name][1]
    result = estimator.fit(IMPUTED, design)
    assert (result.n, result.imputations, result.estimator) == (len(COMPLETE), 4, estimator)
    assert "4 imputed copies" in result.summary()
    pr.save(result, tmp_path / "model.json")
    pooled = pr.load(tmp_path / "model.json").predict(COMPLETE, interval=True)
    assert pooled.equals(result.predict(COMPLETE, interval=True))
    assert pr.assess(result, IMPUTED, design).kind == "apparent"
    for assessment in (
        pr.cross_validate(estimator, IMPUTED, design, folds=3, seed=1, by="sex"),
        pr.bootstrap(estimator, IMPUTED, design, replicates=2, seed=1),
    ):
        assert (assessment.n, assessment.failures) == (len(COMPLETE), {})
        assert assessment.metrics["estimate"].notna().all()


@pytest.mark.parametrize("name", ["unpooled", "weibull", "one horizon"])
def test_predicted_risk_and_variance_follow_rubins_rules(name):
    estimator, design = with_fast_solver(ESTIMATOR_CASES[name][0]), ESTIMATOR_CASES[name][1]
    pooled = compute_cloglog(estimator.fit(IMPUTED, design).predict(COMPLETE[:50], interval=True))
    per_imputation = [
        compute_cloglog(estimator.fit(copy, design).predict(COMPLETE[:50], interval=True))
        for copy in IMPUTED.copies
    ]
    estimates, _, uppers = np.transpose(per_imputation, (2, 0, 1))
    variance = ((uppers - estimates) ** 2).mean(0) + 1.96**2 * 1.25 * estimates.var(0, ddof=1)
    np.testing.assert_allclose(pooled["risk"], estimates.mean(0), atol=1e-3)
    np.testing.assert_allclose(pooled["upper"] - pooled["risk"], variance**0.5, rtol=0.02)


def test_measures_are_pooled_on_their_own_scales():
    source = build_family_estimator("logistic").source
    per_imputation = pd.concat(pr.assess(source, copy, "y").metrics for copy in IMPUTED.copies)
    pooled = pr.assess(source, IMPUTED, "y").metrics
    slope, ratio, auc = (per_imputation.loc[name] for name in ("slope", "oe_ratio", "auc"))
    variance = (slope["se"] ** 2).mean() + 1.25 * slope["estimate"].var()
    assert_tables_close(
        pooled.loc["slope", ["estimate", "se"]], [slope["estimate"].mean(), variance**0.5]
    )
    assert_tables_close(
        np.log(pooled.loc["oe_ratio", "estimate"]), np.log(ratio["estimate"]).mean()
    )
    odds = np.exp(np.log(auc["estimate"] / (1 - auc["estimate"])).mean())
    assert_tables_close(pooled.loc["auc", "estimate"], odds / (1 + odds))


def test_nearly_identical_imputations_reproduce_complete_data_tables():
    copies = pr.Imputed([COMPLETE.assign(x1=COMPLETE["x1"] + 1e-9 * k) for k in range(3)])
    models = {
        "source": build_family_estimator("cox").source,
        "update": with_fast_solver(build_family_estimator("cox", add="marker")),
    }
    unpooled, pooled = (
        pr.cross_validate(models, data, SURVIVAL_OUTCOME, 3, 1, by="sex")
        for data in (COMPLETE, copies)
    )
    for get_table in (
        lambda assessment: assessment.metrics,
        lambda assessment: assessment.differences,
        lambda assessment: assessment.curve,
        lambda assessment: assessment.grouped(5),
        lambda assessment: assessment.decision_curve(),
        lambda assessment: assessment.at_thresholds([0.2]),
        lambda assessment: assessment.reclassification([0.2]),
        lambda assessment: assessment.survival_curves(),
    ):
        pd.testing.assert_frame_equal(
            get_table(pooled), get_table(unpooled), atol=2e-4, check_dtype=False
        )


def test_stacked_imputations_may_be_shuffled_and_include_the_original():
    frames = [INCOMPLETE, *IMPUTED.copies]
    long_table = pd.concat(frame.assign(**{".imp": k}) for k, frame in enumerate(frames))
    stacked = pr.Imputed(long_table.sample(frac=1, random_state=1), by=".imp")
    assert all(copy["id"].equals(stacked.copies[0]["id"]) for copy in stacked.copies)
    assert_tables_close(
        *(build_family_estimator("logistic").fit(data, "y").bse for data in (stacked, IMPUTED)),
        1e-6,
    )


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([COMPLETE], "two or more"),
        ([COMPLETE, COMPLETE[1:]], "from 899 to 900 rows"),
        ([COMPLETE, COMPLETE.assign(id=COMPLETE["id"] + 1)], "same people"),
        ([COMPLETE[["x1", "y"]], COMPLETE[["x1", "y"]][::-1]], "different orders"),
        (COMPLETE, "name the column"),
    ],
)
def test_imputations_of_different_people_are_rejected(data, message):
    with pytest.raises(pr.InputError, match=message):
        pr.Imputed(data)


def test_prediction_and_score_tables_accept_imputed_data():
    result = build_family_estimator("logistic").fit(IMPUTED, "y")
    risks = result.predict(IMPUTED, interval=True)
    per_imputation = [result.predict(copy, interval=True) for copy in IMPUTED.copies]
    assert_tables_close(
        risks["risk"], np.mean([prediction["risk"] for prediction in per_imputation], axis=0)
    )
    assert_tables_close(
        risks[INCOMPLETE.notna().all(axis=1)], per_imputation[0][INCOMPLETE.notna().all(axis=1)]
    )
    assert pr.match_prevalence(result, 0.1, IMPUTED).predict(IMPUTED).mean() == pytest.approx(0.1)
    ratio = pr.added_value("marker", ["x1"], IMPUTED, "y").loc["odds_ratio_per_sd"]
    screened = pr.screen(["marker"], IMPUTED, "y", covariates=["x1"]).iloc[0]
    assert_tables_close(screened[["odds_ratio_per_sd", "upper"]], ratio[["added", "upper"]], 1e-6)
    assert pr.risk_by_percentile("x2", IMPUTED, "y").equals(
        pr.risk_by_percentile("x2", COMPLETE, "y")
    )
    settings = {"cuts": [50], "covariates": "x1"}
    tables = [pr.risk_by_percentile("marker", copy, "y", **settings) for copy in IMPUTED.copies]
    pooled = pr.risk_by_percentile("marker", IMPUTED, "y", **settings)["odds_ratio"]
    assert_tables_close(
        np.log(pooled), np.mean([np.log(table["odds_ratio"]) for table in tables], axis=0)
    )


def test_plots_and_report_accept_imputed_data(tmp_path):
    result = with_fast_solver(ESTIMATOR_CASES["pooled"][0]).fit(IMPUTED, COMPETING)
    page = ParsedReport(result, tmp_path, data=IMPUTED, seed=1, folds=3)
    assert "900 people" in page.text
    assert "multiply imputed, in 4 copies" in page.text
    assert len(page.images) == 5  # with incidence curves, and calibration along the added marker
    assert all(ax.lines for ax in pr.assess(result, IMPUTED, COMPETING).plot().ravel())


def build_sorted_copies(shuffle=True):
    """Return three copies sorted by `y`, in which a quarter of `x` differs, with the ID `patnr`."""
    rng = np.random.default_rng(1)
    people = pd.DataFrame({"patnr": rng.permutation(400), "x": rng.normal(size=400)})
    people["y"] = people["patnr"] % 2
    copies = (
        people.assign(x=people["x"] + (people.index % 4 == 0) * rng.normal(size=400))
        for _ in range(3)
    )
    return [
        copy.sample(frac=1, random_state=k * shuffle).sort_values("y", kind="stable")
        for k, copy in enumerate(copies)
    ]


@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize("id_column", ["_mi_id", "patnr"])
def test_copies_are_aligned_by_the_id_and_not_by_a_rank_or_row_number(id_column, shuffle):
    copies = [
        copy.assign(rank=copy["x"].rank(), row=range(400)).rename(columns={"patnr": id_column})
        for copy in build_sorted_copies(shuffle)
    ]
    for copy in pr.Imputed(copies).copies:
        assert copy[id_column].tolist() == copies[0][id_column].tolist()


def test_reordered_copies_without_an_id_are_rejected():
    with pytest.raises(pr.InputError, match="values of 'x' are in other rows"):
        pr.Imputed([copy.drop(columns="patnr") for copy in build_sorted_copies()])
