"""Time each main job against other packages (peers), and check that their answers agree."""

import json
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import statsmodels.api as sm
from lifelines import CoxPHFitter, WeibullAFTFitter

import prsrecal as pr
from benchmarks import cohorts
from benchmarks.timing import Timing, format_duration, print_header, print_row, time_call
from prsrecal.files import write_table


@dataclass
class Peer:
    """Another package's implementation of a job.

    `run` times it, and returns None if it is not installed. `target` is the speed-up that prsrecal
    should reach over it. `tolerance` is the largest relative difference allowed in the answers.
    """

    name: str
    run: Callable[[], Timing | None]
    target: float | None = None
    tolerance: float = 1e-6


Job = tuple[str, Callable[[], Any], list[Peer]]
"""The name of a job, the prsrecal call that performs it, and its peers."""


def make_python_timer(
    function: Callable[[], Any], package: str = "numpy"
) -> Callable[[], Timing | None]:
    """Return a callable that times `function`, or returns None if `package` is not installed."""
    return lambda: time_call(function) if find_spec(package) else None


def make_r_timer(job_name: str, data: pd.DataFrame) -> Callable[[], Timing | None]:
    """Return a callable that times the job `job_name` of peers.R on `data`."""

    def time_r_job() -> Timing | None:
        """Run Rscript and return its timing, or None if R or an R package is not installed."""
        if not shutil.which("Rscript"):
            return None
        with tempfile.TemporaryDirectory() as temporary_directory:
            path = Path(temporary_directory) / "cohort.csv"
            write_table(data, path)
            command = ["Rscript", Path(__file__).with_name("peers.R"), path, job_name]
            process = subprocess.run(command, capture_output=True, text=True)
        if "there is no package called" in process.stderr:
            return None
        process.check_returncode()
        return Timing(**json.loads(process.stdout))

    return time_r_job


def fit_with_prsrecal(estimator: Any, data: pd.DataFrame, outcome: Any) -> list[float]:
    """Fit `estimator` to `outcome` in `data`; return the coefficients, then standard errors."""
    result = estimator.fit(data, outcome)
    return [*result.params, *result.bse]


def fit_statsmodels_glm(y: np.ndarray, x: np.ndarray) -> list[float]:
    """Fit a logistic regression of `y` on `x`; return the coefficients, then standard errors."""
    result = sm.GLM(y, np.column_stack([np.ones(len(x)), x]), sm.families.Binomial()).fit()
    return [*result.params, *result.bse]


def generate_fit_jobs(row_count: int, targets: Mapping[str, float | None]) -> Iterator[Job]:
    """Yield the logistic, Cox, delayed-entry and Weibull jobs for `row_count` people.

    `targets` maps the name of each peer to include to its target speed-up, or to None.
    """
    data = cohorts.simulate_cohort(row_count)
    y, eta = data["y"].to_numpy(), data["eta"].to_numpy()

    def fit_sklearn_logistic() -> list[float]:
        """Return the intercept and slope from scikit-learn's unpenalised logistic regression."""
        from sklearn.linear_model import LogisticRegression

        model = LogisticRegression(alpha=0, solver="newton-cholesky").fit(eta[:, None], y)
        return [*model.intercept_, *model.coef_[0]]

    def fit_lifelines_cox(time: str = "days", entry: str | None = None) -> list[float]:
        """Return lifelines' Cox slope and standard error for the columns `time` and `entry`."""
        columns = ["pi", time, "died"]
        if entry:
            columns.append(entry)
        model = CoxPHFitter().fit(data[columns], time, "died", entry_col=entry)
        return [*model.params_, *model.standard_errors_]

    def fit_lifelines_weibull() -> list[float]:
        """Return lifelines' accelerated-failure-time intercept, slope and scale."""
        frame = data[["pi", "died"]].assign(time=1e-5 * data["days"] ** 1.1)
        params = WeibullAFTFitter().fit(frame, "time", "died").params_
        return [*params["lambda_"][["Intercept", "pi"]], np.exp(-params["rho_", "Intercept"])]

    def select_peer(name: str, timer: Any, tolerance: float = 1e-6) -> list[Peer]:
        """Return a list with the peer `name` if it is in `targets`, and otherwise an empty list."""
        return [Peer(name, timer, targets[name], tolerance)] if name in targets else []

    yield (
        f"Logistic intercept and slope, {row_count:,}",
        partial(
            fit_with_prsrecal, pr.LogisticRecalibration(pr.BinaryModel.from_logit("eta")), data, "y"
        ),
        select_peer(
            "statsmodels GLM", make_python_timer(partial(fit_statsmodels_glm, y, eta)), 1e-5
        )
        + select_peer("scikit-learn", make_python_timer(fit_sklearn_logistic, "sklearn"), 1e-2),
    )
    yield (
        f"Cox slope and baseline, {row_count:,}",
        partial(
            fit_with_prsrecal,
            pr.SurvivalRecalibration(cohorts.SURVIVAL_SOURCE),
            data,
            cohorts.FOLLOW_UP,
        ),
        select_peer("R coxph + basehaz", make_r_timer("cox", data))
        + select_peer("lifelines Cox", make_python_timer(fit_lifelines_cox), 1e-4),
    )
    delayed_entry_peers = select_peer("R coxph + basehaz", make_r_timer("entry", data))
    delayed_entry_peers += select_peer(
        "lifelines Cox, with entry",
        make_python_timer(partial(fit_lifelines_cox, "age_out", "age_in")),
        1e-4,
    )
    if delayed_entry_peers:
        estimator = pr.SurvivalRecalibration(cohorts.NO_BASELINE_SOURCE)
        yield (
            f"The same with delayed entry, {row_count:,}",
            partial(fit_with_prsrecal, estimator, data, cohorts.AGE_SCALE_OUTCOME),
            delayed_entry_peers,
        )
    weibull_estimator = pr.SurvivalRecalibration(cohorts.SURVIVAL_SOURCE, family="weibull")
    yield (
        f"Weibull, {row_count:,}",
        lambda: weibull_estimator.fit(data, cohorts.FOLLOW_UP).aft["estimate"],
        select_peer("R survreg", make_r_timer("weibull", data))
        + select_peer("lifelines Weibull", make_python_timer(fit_lifelines_weibull), 1e-2),
    )


def generate_large_jobs() -> Iterator[Job]:
    """Yield the fitting, assessment, bootstrap, screening and lifetime-risk jobs at full size."""
    targets = {
        "statsmodels GLM": 20,
        "scikit-learn": 3,
        "R coxph + basehaz": 8,
        "lifelines Cox": 30,
        "R survreg": 5,
        "lifelines Weibull": 6,
    }
    yield from generate_fit_jobs(500_000, targets)
    data = cohorts.simulate_cohort(500_000)

    def compute_metrics(model: Any, outcome: Any) -> pd.DataFrame:
        """Assess `model` against `outcome`, computing the curve too, and return the metrics."""
        assessment = pr.assess(model, data, outcome)
        assert len(assessment.curve)
        return assessment.metrics

    def assess_binary_model() -> list[float]:
        """Return the calibration slope, Brier score, AUC and the AUC's standard error."""
        metrics = compute_metrics(cohorts.BINARY_SOURCE, "y")
        return [*metrics.loc[["slope", "brier", "auc"], "estimate"], metrics.loc["auc", "se"]]

    peers = [Peer("rms val.prob + pROC ci.auc", make_r_timer("binary", data), 5, 1e-5)]
    yield "Binary assessment, with intervals and curve", assess_binary_model, peers
    yield (
        "Survival assessment, with intervals and curve",
        lambda: compute_metrics(cohorts.SURVIVAL_SOURCE, cohorts.TEN_YEAR_OUTCOME).loc[
            ["auc", "brier", "harrell_c"], "estimate"
        ],
        [Peer("riskRegression Score + concordance", make_r_timer("survival", data), 4, 1e-3)],
    )
    estimator = pr.LogisticRecalibration(pr.BinaryModel.from_logit("eta"))
    bootstrap_data = cohorts.simulate_cohort(50_000)

    def run_bootstrap() -> pd.Series:
        """Return the optimism-corrected AUC and Brier score."""
        assessment = pr.bootstrap(estimator, bootstrap_data, "y", 50, seed=1)
        return assessment.metrics.loc[["auc", "brier"], "estimate"]

    # The tolerance is wide because R draws different resamples.
    peers = [Peer("rms validate", make_r_timer("bootstrap", bootstrap_data), 10, 1e-2)]
    yield "Bootstrap optimism, 50 replicates of 50,000", run_bootstrap, peers
    score_names = [f"x{j}" for j in range(1000)]

    def time_glm_loop() -> Timing:
        """Time one GLM for each of 100 scores, and extrapolate the duration to all 1,000."""
        table = cohorts.simulate_wide_cohort(100_000, 1000)
        subset_timing = time_call(
            lambda: [
                fit_statsmodels_glm(table["y"].to_numpy(), table[name].to_numpy())[1]
                for name in score_names[:100]
            ]
        )
        return Timing(10 * subset_timing.seconds, subset_timing.answer)

    yield (
        "Screening 1,000 scores in 100,000",
        lambda: pr.screen(score_names, cohorts.simulate_wide_cohort(100_000, 1000), "y").loc[
            score_names[:100], "slope"
        ],
        [Peer("a loop of statsmodels GLM (100 scores, times 10)", time_glm_loop, 10)],
    )
    yield build_lifetime_risk_job(data)


def build_lifetime_risk_job(data: pd.DataFrame) -> Job:
    """Return the job that predicts the risk to age 85 for `data`, with pyicare as its peer."""
    incidence, mortality = cohorts.build_rate_tables()
    people = pd.DataFrame(
        {"z": data["pi"] / 0.6, "age": (data["age_in"] // cohorts.DAYS_PER_YEAR).astype(int)}
    )
    reference = people[["z"]].head(10_000)

    def predict_lifetime_risk() -> pd.Series:
        """Build prsrecal's model from the rate tables and return each person's risk."""
        model = pr.SurvivalModel.from_incidence(incidence, {"z": 0.47}, reference, mortality)
        return model.predict(people, start="age", until=85)

    def time_pyicare() -> Timing | None:
        """Time pyicare on the same inputs, or return None if it is not installed."""
        if not find_spec("icare"):
            return None
        from icare.absolute_risk_model import AbsoluteRiskModel

        # pyicare reads its input only from files.
        with tempfile.TemporaryDirectory() as directory_name:
            directory = Path(directory_name)
            tables = {"incidence": incidence, "mortality": mortality, "reference": reference}
            tables["people"] = people[["z"]].reset_index(names="id")
            for file_name, table in tables.items():
                table.to_csv(directory / file_name, index=False)
            (directory / "formula").write_text("z")
            (directory / "effects").write_text('{"z": 0.47}')
            window = people["age"].tolist(), (85 - people["age"]).tolist()
            build_model = partial(
                AbsoluteRiskModel,
                *window,
                *(directory / "incidence", directory / "formula", None, directory / "effects"),
                *(
                    directory / "reference",
                    None,
                    directory / "mortality",
                    None,
                    5,
                    directory / "people",
                ),
                *(None, False),
            )
            return time_call(
                lambda: build_model().compute_absolute_risks().risk_estimates.to_numpy()
            )

    # pyicare sums by year where prsrecal integrates, so they differ most at extreme scores.
    return "Lifetime risk", predict_lifetime_risk, [Peer("pyicare", time_pyicare, 5, 0.05)]


def generate_small_jobs() -> Iterator[Job]:
    """Yield the fitting jobs for small cohorts, with no target speed-up.

    At these sizes prsrecal delegates to the peer, so the peer's time is a lower bound.
    """
    peer_names = [
        "statsmodels GLM",
        "lifelines Cox",
        "lifelines Weibull",
        "lifelines Cox, with entry",
    ]
    for row_count in (200, 2000, 20_000):
        yield from generate_fit_jobs(row_count, dict.fromkeys(peer_names))


def compare_with_peers(
    title: str, jobs: Iterator[Job], name_filter: str, include_peers: bool
) -> bool:
    """Print the table `title` for `jobs`, and return whether every peer's answer agreed.

    Only jobs whose name contains `name_filter` run. Peers run only if `include_peers` is true.
    """
    print_header(
        title, "Job", "prsrecal", "Peer", "Its time", "Ratio", "Target", "Answers differ by"
    )
    all_agree = True
    for name, function, peers in jobs:
        if name_filter.casefold() not in name.casefold():
            continue
        timing = time_call(function)
        for peer in peers:
            if not include_peers or (peer_timing := peer.run()) is None:
                print_row(name, format_duration(timing.seconds), peer.name, "not run", "", "", "")
                continue
            peer_answer = np.asarray(peer_timing.answer)
            relative_difference = np.abs(
                np.asarray(timing.answer)[: len(peer_answer)] / peer_answer - 1
            ).max()
            agrees = bool(relative_difference <= peer.tolerance)
            all_agree &= agrees
            speedup = peer_timing.seconds / timing.seconds
            target_cell = f"{peer.target:.2g}x" if peer.target else ""
            if peer.target and speedup < peer.target:
                target_cell += " **missed**"
            difference_cell = f"{relative_difference:.0e}"
            if not agrees:
                difference_cell += " **disagree**"
            print_row(
                name,
                format_duration(timing.seconds),
                peer.name,
                format_duration(peer_timing.seconds),
                f"{speedup:.3g}x",
                target_cell,
                difference_cell,
            )
    return all_agree
