"""Test cross-validation, the bootstrap, learning curves and screening."""

import numpy as np
import pandas as pd
import pytest

import prsrecal as pr
from tests.support.analyses import (
    FAMILIES,
    assert_tables_close,
    build_binary_source,
    build_family_estimator,
    build_family_outcome,
    simulate_analysis_cohort,
)

DATA = simulate_analysis_cohort(600)
LOGISTIC = build_family_estimator("logistic")
NOISE = pd.DataFrame(np.random.default_rng(1).normal(size=(600, 30))).add_prefix("noise")
OVERFIT = build_family_estimator("logistic", add=list(NOISE), shrink=False)


def get_estimate(assessment, measure):
    return assessment.metrics.loc[measure, "estimate"]


@pytest.fixture
def training_sets(monkeypatch):
    """The rows of `DATA` in each resample that a logistic model is fitted to."""
    training_rows, compute_update = [], pr.LogisticRecalibration.compute_update

    def record_training_rows(self, cohort, options):
        if not options.uncertainty:  # Only resamples are fitted without it.
            training_rows.append(DATA.set_index("x1").loc[cohort.table["x1"]])
        return compute_update(self, cohort, options)

    monkeypatch.setattr(pr.LogisticRecalibration, "compute_update", record_training_rows)
    return training_rows


def test_folds_are_stratified(training_sets):
    pr.cross_validate(LOGISTIC, DATA, "y", folds=5, repeats=2, seed=1)
    assert [len(rows) for rows in training_sets] == [480] * 10
    assert np.ptp([rows["y"].sum() for rows in training_sets]) <= 1


def test_resampling_never_splits_a_cluster(training_sets):
    families = pr.Binary("y", cluster="family")
    pr.cross_validate(LOGISTIC, DATA, families, folds=4, seed=1)
    pr.bootstrap(LOGISTIC, DATA, families, replicates=3, seed=1)
    pr.learning_curve(LOGISTIC, DATA, families, [100], draws=2, seed=1)
    assert len(training_sets) == 9
    for rows in training_sets:
        assert (rows.groupby("family").size() % 3 == 0).all()


@pytest.mark.parametrize("family", FAMILIES)
def test_leave_one_site_out_matches_a_manual_loop(family):
    estimator, design = build_family_estimator(family, "refit"), build_family_outcome(family)
    if family != "logistic":  # The default censoring weights would depend on the model.
        design = build_family_outcome(family, censoring="marginal")
    held_out = pd.concat(
        estimator.fit(DATA.drop(subset.index), design).predict(subset)
        for _, subset in DATA.groupby("site")
    )
    manual_assessment = pr.assess(
        pr.BinaryModel.from_risk("risk"), DATA.assign(risk=held_out), design
    )
    assessment = pr.cross_validate(estimator, DATA, design, leave_out="site")
    assert assessment.kind == "cross-validated"
    for measure in ("expected", "oe_ratio", "brier"):
        assert_tables_close(
            get_estimate(assessment, measure), get_estimate(manual_assessment, measure)
        )


@pytest.mark.parametrize("family", FAMILIES)
def test_a_monotone_update_keeps_its_auc(family):
    models = {
        "before": build_family_estimator(family).source,
        "after": build_family_estimator(family),
    }
    assessment = pr.cross_validate(models, DATA, build_family_outcome(family), folds=5, seed=1)
    assert_tables_close(assessment.differences.loc[("after - before", "auc"), "estimate"], 0)


def test_failed_resamples_are_counted_and_shown():
    rare = [*DATA.query("y == 1").index[:1], *DATA.query("y == 0").index[:39]]
    data = DATA.assign(rare=DATA.index.isin(rare))
    estimator = build_family_estimator(
        "logistic", add="rare"
    )  # Without its one case, `rare` separates.
    with pytest.warns(pr.DataWarning, match="failed in 1 of 10"):
        assessment = pr.cross_validate(estimator, data, "y", seed=1)
    assert assessment.excluded == {"a failed fold": 60}
    assert "rare has no finite coefficient" in " ".join(assessment.summary(min_count=0).split())
    with pytest.warns(pr.DataWarning, match="failed in"):
        assessment = pr.bootstrap(estimator, data, "y", replicates=40, seed=1)
    assert 6 < sum(assessment.failures["model"].values()) < 24  # 40 / e = 15


@pytest.mark.parametrize(
    "run",
    [
        lambda **options: pr.cross_validate(LOGISTIC, DATA, "y", folds=3, **options).metrics,
        lambda **options: pr.bootstrap(LOGISTIC, DATA, "y", replicates=24, **options).metrics,
        lambda **options: pr.learning_curve(LOGISTIC, DATA, "y", [100], draws=7, **options),
        lambda **options: (
            pr.assess(build_binary_source(), DATA, "y", replicates=24, **options).metrics
        ),
    ],
    ids=["cross_validate", "bootstrap", "learning_curve", "assess"],
)
def test_seeded_result_is_independent_of_n_jobs(run):
    assert run(seed=1).equals(run(seed=1, n_jobs=2))
    assert not run(seed=1).equals(run(seed=2))


def test_generated_seed_reproduces_the_result():
    first = pr.cross_validate(LOGISTIC, DATA, "y", folds=3)
    assert first.metrics.equals(pr.cross_validate(LOGISTIC, DATA, "y", 3, first.seed).metrics)


def test_resampling_reduces_the_optimism_of_an_overfitted_model():
    data = DATA.join(NOISE)
    result = OVERFIT.fit(data, "y")
    new = simulate_analysis_cohort(12_000, seed=9).join(
        NOISE.sample(12_000, replace=True, random_state=0, ignore_index=True)
    )
    truth, apparent = (pr.assess(result, subset, "y") for subset in (new, data))
    corrected = pr.bootstrap(OVERFIT, data, "y", replicates=30, seed=1)
    assert corrected.kind == "bootstrap-corrected"
    assert_tables_close(corrected.optimism["apparent"], apparent.metrics["estimate"])
    for assessment in (corrected, pr.cross_validate(OVERFIT, data, "y", seed=1)):
        for measure in ("auc", "slope"):
            resampled_error, apparent_error = (
                abs(get_estimate(compared, measure) - get_estimate(truth, measure))
                for compared in (assessment, apparent)
            )
            assert resampled_error < apparent_error / 2


def test_bootstrap_sd_matches_the_analytic_standard_error():
    assessment = pr.bootstrap(LOGISTIC, DATA, "y", replicates=100, seed=1)
    result = LOGISTIC.fit(DATA, "y")
    assert assessment.coefficients.loc["x1", "sd"] == pytest.approx(
        0.8 * result.bse["slope"], rel=0.2
    )
    risks = result.predict(DATA, interval=True)
    assert_tables_close(assessment.stability["risk"], risks["risk"])
    np.testing.assert_allclose(
        assessment.stability["sd"], risks.eval("(upper - lower) / 3.92"), rtol=0.25
    )


def test_a_learning_curve_favours_simple_methods_in_small_samples():
    methods = {"intercept": build_family_estimator("logistic", "intercept")}
    methods["refit"] = build_family_estimator("logistic", "refit", shrink=False, firth=True)
    curve = pr.learning_curve(
        methods, simulate_analysis_cohort(4000), "y", [25, 1500], draws=10, seed=1
    )
    assert curve["wins"].unstack().idxmax(axis=1).to_dict() == {25: "intercept", 1500: "refit"}
    assert curve["failed"].sum() == 0


@pytest.mark.parametrize("family", ["logistic", "cox"])
@pytest.mark.parametrize("covariates", [None, ["x2", "smoking"]])
@pytest.mark.parametrize("design", [{}, {"weights": "weight", "cluster": "family"}], ids=len)
def test_a_screen_equals_single_fits(family, covariates, design):
    data = DATA.assign(marker=DATA["marker"].mask(DATA.index < 50))
    design, scores = build_family_outcome(family, **design), ["noise", "marker", "x1"]
    table = pr.screen(scores, data, design, covariates=covariates, by="sex")
    assert len(table) == 6
    for (sex, score), row in table.iterrows():
        binary, survival = pr.BinaryModel.from_score, pr.SurvivalModel.from_coefficients
        source = binary(score) if family == "logistic" else survival({score: 1})
        single_fit = build_family_estimator(family, source=source, add=covariates).fit(
            data[data["sex"] == sex], design
        )
        ratio = single_fit.effect.loc["per SD", ["lower", "upper"]]
        expected = [single_fit.n, single_fit.params["slope"], single_fit.bse["slope"], *ratio]
        assert_tables_close(row[["n", "slope", "se", "lower", "upper"]], expected)
    assert table.loc["F", "z"].abs().is_monotonic_decreasing
    assert table.loc["F", "rank"].tolist() == [1, 2, 3]


def test_failed_score_has_a_row_with_its_error_message():
    data = DATA.assign(flat=1, empty=np.nan, leak=DATA["y"])
    reasons = {
        "flat": "same for",
        "empty": "missing",
        "leak": "separat",
        "sex": "numbers",
        "absent": "no column",
    }
    table = pr.screen([*reasons, "eta"], data, "y")
    assert table["slope"].dropna().index.tolist() == [table.index[0]] == ["eta"]
    assert_tables_close(
        table.loc["eta", "auc"], get_estimate(pr.assess(build_binary_source(), DATA, "y"), "auc")
    )
    for score, reason in reasons.items():
        assert reason in table.loc[score, "error"]
