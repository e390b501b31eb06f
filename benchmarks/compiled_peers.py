"""Time the main jobs against the fastest compiled packages, for several score distributions."""

from collections.abc import Iterator
from functools import partial

import numpy as np

import prsrecal as pr
from benchmarks import cohorts
from benchmarks.against_peers import (
    Job,
    Peer,
    fit_statsmodels_glm,
    fit_with_prsrecal,
    make_python_timer,
    make_r_timer,
)

ROW_COUNT = 500_000


def generate_jobs() -> Iterator[Job]:
    """Yield the jobs for every score distribution."""
    for distribution in cohorts.SCORE_DISTRIBUTIONS:
        yield from _generate_distribution_jobs(distribution)


def _generate_distribution_jobs(distribution: str) -> Iterator[Job]:
    """Yield the logistic, Cox and assessment jobs for the score `distribution`."""
    data = cohorts.simulate_cohort(ROW_COUNT, distribution)
    columns = {name: data[name].to_numpy() for name in data}
    y = columns["y"]
    eta = columns["eta"][:, None]
    prognostic_index = columns["pi"][:, None]
    days, died = columns["days"], columns["died"].astype(np.int32)

    def fit_glum() -> list[float]:
        """Return glum's logistic coefficients, then their standard errors."""
        from glum import GeneralizedLinearRegressor

        model = GeneralizedLinearRegressor(family="binomial", alpha=0).fit(eta, y)
        standard_errors = model.std_errors(eta, y, robust=False, dispersion=1)
        return [model.intercept_, *model.coef_, *standard_errors]

    def fit_rust_cox() -> list[float]:
        """Fit the Rust Cox model and its baseline; return the slope and its standard error."""
        from survival._survival import coxph_fit

        model = coxph_fit(days, died, prognostic_index)
        model.basehaz()
        return [*model.coefficients, np.sqrt(model.var[0][0])]

    def fit_rust_delayed_entry() -> list[float]:
        """Fit the Rust Cox model with delayed entry; return the slope and its standard error."""
        from survival._survival import coxph_fit_raw

        model = coxph_fit_raw(
            columns["age_out"], died, prognostic_index, columns["age_in"], resid=False
        )
        return [*model.coefficients, np.sqrt(model.var[0][0])]

    def compute_rust_concordance() -> list[float]:
        """Return the Rust package's ten-year concordance and its standard error."""
        from survival._survival import CovariateMatrix, SurvivalData, concordancefit

        covariates = CovariateMatrix(columns["pi"], ROW_COUNT, 1)
        result = concordancefit(
            SurvivalData(days, died), covariates, ymax=10 * cohorts.DAYS_PER_YEAR, reverse=True
        )
        return [*result.concordance, np.sqrt(result.var[0][0])]

    def assess_survival_model() -> list[float]:
        """Compute prsrecal's metrics and curve; return Harrell's C and its standard error."""
        assessment = pr.assess(cohorts.SURVIVAL_SOURCE, data, cohorts.TEN_YEAR_OUTCOME)
        assert len(assessment.curve)
        return list(assessment.metrics.loc["harrell_c", ["estimate", "se"]])

    yield (
        f"Logistic, {distribution}",
        partial(
            fit_with_prsrecal, pr.LogisticRecalibration(pr.BinaryModel.from_logit("eta")), data, "y"
        ),
        [
            Peer(
                "statsmodels GLM",
                make_python_timer(partial(fit_statsmodels_glm, y, eta[:, 0])),
                20,
                1e-5,
            ),
            Peer("glum", make_python_timer(fit_glum, "glum"), 10, 1e-2),
        ],
    )
    yield (
        f"Cox and baseline, {distribution}",
        partial(
            fit_with_prsrecal,
            pr.SurvivalRecalibration(cohorts.SURVIVAL_SOURCE),
            data,
            cohorts.FOLLOW_UP,
        ),
        [
            Peer("Rust `coxph_fit`, `basehaz`", make_python_timer(fit_rust_cox, "survival"), 8),
            Peer("R `coxph.fit`", make_r_timer("bare", data), 1),
        ],
    )
    yield (
        f"Cox, delayed entry, {distribution}",
        partial(
            fit_with_prsrecal,
            pr.SurvivalRecalibration(cohorts.NO_BASELINE_SOURCE),
            data,
            cohorts.AGE_SCALE_OUTCOME,
        ),
        [Peer("Rust `coxph_fit_raw`", make_python_timer(fit_rust_delayed_entry, "survival"), 2)],
    )
    yield (
        f"Survival assessment, {distribution}",
        assess_survival_model,
        [
            Peer(
                "Rust `concordancefit`",
                make_python_timer(compute_rust_concordance, "survival"),
                1.5,
                1e-5,
            )
        ],
    )
