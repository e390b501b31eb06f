"""Time the jobs that have no peer, through the library and through the command line."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from copy import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import prsrecal as pr
from benchmarks import cohorts
from benchmarks.simulation import context
from benchmarks.timing import format_duration, print_header, print_row, time_call
from prsrecal.data import Cohort
from prsrecal.updating.estimator import fit_risk_model

ROW_COUNTS = (2000, 50_000, 500_000)


def _build_library_jobs(row_count: int, output_directory: Path) -> dict[str, Callable[[], Any]]:
    """Return the library jobs by name, for `row_count` people; they write to `output_directory`."""
    data = cohorts.simulate_cohort(row_count)
    wide_data = cohorts.simulate_wide_cohort(row_count, 20)
    logistic = pr.LogisticRecalibration(cohorts.BINARY_SOURCE)
    cox = pr.SurvivalRecalibration(cohorts.SURVIVAL_SOURCE)
    sampling_options = {"weights": "weight", "cluster": "family"}
    competing_outcome = pr.TimeToEvent(
        "first", "status", cause=1, horizon=10 * cohorts.DAYS_PER_YEAR
    )
    coefficients = {"pi": 1.0, **{f"x{j}": 0.05 * (j % 3 - 1) + 0.01 for j in range(19)}}
    multivariable_logistic = pr.BinaryModel.from_coefficients(coefficients, intercept=-2.5)
    multivariable_cox = pr.SurvivalModel.from_coefficients(coefficients)
    cox_result = cox.fit(data, cohorts.FOLLOW_UP)
    competing_result = cox.fit(data, competing_outcome)
    cohort = Cohort.from_data(data, "y", logistic.columns)
    resample = cohort.take_resample(np.random.default_rng(1).integers(row_count, size=row_count))
    source_and_update = {"source": cohorts.BINARY_SOURCE, "updated": logistic}
    assess_binary = partial(pr.assess, cohorts.BINARY_SOURCE, data, "y")
    assess_survival = partial(pr.assess, cohorts.SURVIVAL_SOURCE, data, cohorts.TEN_YEAR_OUTCOME)

    fine_gray = pr.SurvivalRecalibration(replace(cohorts.SURVIVAL_SOURCE, subdistribution=True))

    heart = pr.datasets.simulated_heart_cohort(row_count)
    pce = pr.equations.pce()
    with_score = pr.SurvivalRecalibration(pce, add="pgs")
    ten_years = pr.TimeToEvent("years", "event", horizon=10)
    start = pd.Timestamp("2008-01-01")
    exit_date = start + pd.to_timedelta(np.ceil(365.25 * heart["years"]), "D")
    has_event = heart["event"] == 1
    dated_data = heart.assign(
        start=start, diagnosed=exit_date.where(has_event), lost=exit_date.mask(has_event)
    )
    dated_outcome = pr.TimeToEvent.from_dates(
        start="start", event="diagnosed", lost="lost", end="2026-01-01", horizon=10
    )
    incomplete_data = heart.assign(hdl=heart["hdl"].mask(heart.index % 5 == 0))
    impute = partial(pr.impute, incomplete_data, with_score.columns, ten_years, m=5, seed=1)
    imputations = impute()

    heart_by_context = pr.ByContext(with_score, ["age", "sex"])
    by_context = pr.ByContext(context.ESTIMATORS["logistic"], context.CONTEXT_COLUMNS)
    admixed = context.simulate_admixed_cohort(np.random.default_rng(1), row_count, varies=True)
    admixed["y"] = np.random.default_rng(2).random(row_count) < 1 / (1 + np.exp(-admixed["lp"]))
    stack = pr.Stack({name: pr.BinaryModel.from_score(name) for name in coefficients})

    people = pr.datasets.simulated_cohort(row_count)
    biobank = pr.datasets.simulated_biobank(row_count)
    score = pr.adjust_ancestry("pgs", ["PC1", "PC2", "PC3", "PC4"], reference=people)
    evaluation_options = {"data": people, "outcome": "disease", "covariates": ["age", "sex"]}
    coronary = pr.TimeToEvent.from_dates(
        "recruited", "cad_date", "death_date", end="2023-12-31", horizon=10
    )
    clinical = pr.SurvivalModel.from_risk("clinical_risk", horizon=10)
    by_ancestry = pr.ByGroup(pr.SurvivalRecalibration(clinical, add=score), "ancestry")
    assess_two_models = partial(
        pr.assess, {"a": cohorts.SURVIVAL_SOURCE, "b": cox_result}, data, cohorts.TEN_YEAR_OUTCOME
    )

    def write_paper_report() -> None:
        """Cross-validate the update by ancestry; write its report, tables and figures."""
        models = {"clinical": clinical, "updated": by_ancestry}
        assessment = pr.cross_validate(models, biobank, coronary, by="ancestry", seed=1)
        pr.write_report(
            assessment,
            output_directory / "r.html",
            data=biobank,
            characteristics=["age", "sex", "smoking", "bmi"],
            thresholds=[0.075],
            tables=output_directory / "paper",
            figures=output_directory / "paper",
        )

    def draw_plot(plot_name: str, build_assessment: Callable[[], Any]) -> None:
        """Draw the plot `plot_name` of the assessment from `build_assessment`, and save it."""
        figure = Figure()
        getattr(pr.plots, plot_name)(build_assessment(), ax=figure.subplots())
        figure.savefig(output_directory / "plot.png")

    def run_sklearn_classifier() -> None:
        """Fit the scikit-learn wrapper and predict from it."""
        from prsrecal.sklearn import RecalibratedClassifier

        RecalibratedClassifier(logistic).fit(data[["risk"]], data["y"]).predict_proba(
            data[["risk"]]
        )

    return {
        "Logistic, from risks": lambda: logistic.fit(data, "y"),
        "Logistic, weights and clusters": lambda: logistic.fit(
            data, pr.Binary("y", **sampling_options)
        ),
        "Logistic, prevalence": lambda: logistic.fit(
            data, pr.Binary("y", prevalence=0.02, matched=False)
        ),
        "Logistic, spline": lambda: pr.LogisticRecalibration(cohorts.BINARY_SOURCE, "spline").fit(
            data, "y"
        ),
        "Logistic, Firth": lambda: pr.LogisticRecalibration(cohorts.BINARY_SOURCE, firth=True).fit(
            data, "y"
        ),
        "Logistic, 20 predictors with selection": lambda: pr.LogisticRecalibration(
            multivariable_logistic, "revise"
        ).fit(wide_data, "y"),
        "Logistic, closed test of 20 predictors": lambda: pr.ClosedTest(
            pr.LogisticRecalibration(multivariable_logistic)
        ).fit(wide_data, "y"),
        "Logistic, 100 groups": lambda: pr.ByGroup(logistic, "site").fit(data, "y"),
        "scikit-learn, fit and predict_proba": run_sklearn_classifier,
        "Cox, untied times": lambda: cox.fit(data, pr.TimeToEvent("exact", "died")),
        "Cox, weights and clusters": lambda: cox.fit(
            data, pr.TimeToEvent("days", "died", **sampling_options)
        ),
        "Cox, competing risks": lambda: cox.fit(data, competing_outcome),
        "Cox, 20 predictors with selection": lambda: pr.SurvivalRecalibration(
            multivariable_cox, "revise"
        ).fit(wide_data, cohorts.FOLLOW_UP),
        "Cox, 100 groups": lambda: pr.ByGroup(cox, "site").fit(data, cohorts.FOLLOW_UP),
        "Predict, Cox with intervals": lambda: cox_result.predict(
            data, 10 * cohorts.DAYS_PER_YEAR, interval=True
        ),
        "Predict, competing risks": lambda: competing_result.predict(data),
        "Predict, competing risks with intervals": lambda: competing_result.predict(
            data, interval=True
        ),
        "Assess, weights and clusters": lambda: (
            pr.assess(cohorts.BINARY_SOURCE, data, pr.Binary("y", **sampling_options)).metrics
        ),
        "Assess, 100 groups": lambda: assess_binary("site").metrics,
        "Assess, untied times": lambda: (
            pr.assess(
                cohorts.SURVIVAL_SOURCE, data, pr.TimeToEvent("exact", "died", horizon=3650)
            ).metrics
        ),
        "Assess, competing risks": lambda: (
            pr.assess(competing_result, data, competing_outcome).metrics
        ),
        "Three thresholds, with intervals": lambda: assess_survival().at_thresholds(
            [0.05, 0.1, 0.2]
        ),
        "Reclassification": lambda: assess_two_models().reclassification([0.05, 0.1]),
        "NRI and IDI": lambda: assess_two_models().improvement([0.05, 0.1]),
        "Evaluate a score by ancestry": lambda: pr.evaluate_score(
            score, **evaluation_options, by="ancestry"
        ),
        "Risk by percentile, with covariates": lambda: pr.risk_by_percentile(
            score, **evaluation_options
        ),
        "Clinical risk and a score by ancestry, from dates": lambda: by_ancestry.fit(
            biobank, coronary
        ),
        "Cross-validate, logistic": lambda: (
            pr.cross_validate(source_and_update, data, "y", seed=1).differences
        ),
        "Cross-validate, Cox": lambda: (
            pr.cross_validate(cox, data, cohorts.TEN_YEAR_OUTCOME, seed=1).metrics
        ),
        "Logistic, the fit to one resample": lambda: fit_risk_model(logistic, [resample]),
        "Bootstrap, 10 replicates": lambda: pr.bootstrap(logistic, data, "y", 10, seed=1).metrics,
        "Pooled Cohort Equations, predict": lambda: pce.predict(heart),
        "The same with a score, fit": lambda: with_score.fit(heart, ten_years),
        "The same, from dates": lambda: with_score.fit(dated_data, dated_outcome),
        "The same, on five imputed copies": lambda: with_score.fit(imputations, ten_years),
        "Impute one column, five copies": impute,
        "Pooled Cohort Equations with a score, by context": lambda: heart_by_context.fit(
            heart, ten_years
        ),
        "Logistic, by context of three columns": lambda: by_context.fit(admixed, "y"),
        "Stack 20 scores": lambda: stack.fit(wide_data, "y"),
        "Assess along a column": lambda: (
            pr.assess(cohorts.BINARY_SOURCE, data, "y", along="age_in").along
        ),
        "Explain, Cox": lambda: cox_result.explain(data, horizon=10 * cohorts.DAYS_PER_YEAR),
        "Fine-Gray": lambda: fine_gray.fit(data, competing_outcome),
        "Ancestry adjustment, 10 PCs": lambda: pr.adjust_ancestry(
            "pi", list(coefficients)[1:11], wide_data
        ),
        "Plot, calibration": partial(draw_plot, "calibration", assess_binary),
        "Plot, decision curve": partial(draw_plot, "decision_curve", assess_binary),
        "Plot, ROC": partial(draw_plot, "roc", assess_binary),
        "Plot, survival curves": partial(draw_plot, "survival_curves", assess_survival),
        "Plot, forest of 100 groups": partial(draw_plot, "forest", partial(assess_binary, "site")),
        "Report, with its cross-validation": lambda: pr.write_report(
            logistic.fit(data, "y"), output_directory / "r.html", data=data, seed=1
        ),
        "Report by ancestry, with a paper's tables and figures": write_paper_report,
    }


def report_library_jobs(name_filter: str) -> None:
    """Print the duration of each library job whose name contains `name_filter`."""
    print_header("Other jobs", "Job", *(f"{row_count:,} rows" for row_count in ROW_COUNTS))
    with tempfile.TemporaryDirectory() as output_directory:
        jobs_by_size = [
            _build_library_jobs(row_count, Path(output_directory)) for row_count in ROW_COUNTS
        ]
        for name in jobs_by_size[0]:
            if name_filter.casefold() in name.casefold():
                timings = [time_call(jobs[name], budget_seconds=0.5) for jobs in jobs_by_size]
                print_row(name, *(format_duration(timing.seconds) for timing in timings))


def report_commands(name_filter: str) -> None:
    """Print the duration of each file job or command whose name contains `name_filter`.

    A command is timed from process start to exit, and the shorter of two runs is reported.
    """
    print_header("Files and commands", "Job", *(f"{row_count:,} rows" for row_count in ROW_COUNTS))
    durations_by_job: dict[str, list[float]] = {}
    for row_count in ROW_COUNTS:
        with tempfile.TemporaryDirectory() as output_directory:
            for name, function in _build_command_jobs(row_count, Path(output_directory)).items():
                if name_filter.casefold() in name.casefold():
                    durations_by_job.setdefault(name, []).append(
                        min(_measure_wall_time(function), _measure_wall_time(function))
                    )
    for name, durations in durations_by_job.items():
        print_row(name, *map(format_duration, durations))


def _measure_wall_time(function: Callable[[], Any]) -> float:
    """Return the wall-clock seconds of one call to `function`, including its subprocesses."""
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def _build_command_jobs(row_count: int, output_directory: Path) -> dict[str, Callable[[], Any]]:
    """Write inputs of `row_count` rows to `output_directory`; return the command jobs by name."""
    data = cohorts.simulate_cohort(row_count).assign(IID=[f"P{i:07d}" for i in range(row_count)])
    paths = [output_directory / "scores.csv", output_directory / "outcomes.csv"]
    data[["IID", "risk", "pi"]].to_csv(paths[0], index=False)
    data[["IID", "y", "days", "died"]].sample(frac=1, random_state=1).to_csv(paths[1], index=False)
    pr.save(
        pr.LogisticRecalibration(cohorts.BINARY_SOURCE).fit(data, "y"),
        output_directory / "model.json",
    )
    pr.datasets.simulated_heart_cohort(row_count).to_csv(
        output_directory / "heart.csv", index=False
    )
    pr.datasets.simulated_biobank(row_count).to_csv(output_directory / "extract.csv", index=False)
    heart_command = (
        "fit heart.csv --model pce --add-score pgs --time years --event event --horizon 10"
    )
    biobank_args = (
        "extract.csv --start-date recruited --event-date cad_date --death-date death_date"
    )
    biobank_args += " --end-date 2023-12-31 --horizon 10 --pcs 4 --by ancestry"
    command_lines = {
        "--help": "--help",
        "fit, logistic": "fit scores.csv outcomes.csv --risk risk --outcome y --out new.json",
        "fit, Cox": "fit scores.csv outcomes.csv --score pi --time days --event died",
        "fit --report": "fit scores.csv outcomes.csv --risk risk --outcome y --report r.html",
        "assess": "assess scores.csv outcomes.csv --risk risk --outcome y",
        "predict": "predict scores.csv --model model.json --out risks.csv",
        "screen": "screen scores.csv outcomes.csv --outcome y --scores * --out table.csv",
        "fit, an equation and a score": heart_command,
        "fit, by context": f"{heart_command} --context age,sex",
        "fit, by ancestry from dates": f"fit {biobank_args} --risk clinical_risk --add-score pgs",
        "evaluate": f"evaluate {biobank_args} --score pgs --covariates age,sex --out table.csv",
    }
    run_command = partial(subprocess.run, cwd=output_directory, check=True, capture_output=True)
    return {
        "Read and join two files": lambda: pr.join_tables(paths),
        "The same by pandas": lambda: pd.merge(*map(pd.read_csv, paths), validate="1:1"),
        **{
            f"`prsrecal {name}`": partial(
                run_command, [sys.executable, "-m", "prsrecal.cli", *command_line.split()]
            )
            for name, command_line in command_lines.items()
        },
    }
