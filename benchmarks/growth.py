"""Time the jobs whose cost could be superlinear in the number of inputs, ages or scores."""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

import prsrecal as pr
from benchmarks import cohorts
from benchmarks.timing import format_duration, print_header, print_row, time_call

PERSON_COUNT, SCORE_COUNT = 100_000, 100
_PRINT_PEAK_MEMORY = "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
"""Code that prints the peak resident memory of its process, in KiB."""


def report_many_inputs(name_filter: str) -> None:
    """Print the cost of stacking and selection relative to one fit, if `name_filter` matches.

    All 100 scores are associated with the outcome, so most are selected.
    """
    rng, row_count = np.random.default_rng(3), 50_000
    common_factor = rng.normal(size=row_count)
    specific_factors = rng.normal(size=(100, row_count))
    data = pd.DataFrame((specific_factors + 0.5 * common_factor).T).add_prefix("x")
    names = list(data)
    linear_predictor = -2.5 + rng.uniform(0.03, 0.09, 100) @ (
        specific_factors + 0.05 * common_factor
    )
    onset = rng.exponential(size=row_count) / np.exp(linear_predictor)
    data = data.assign(
        eta=0.3 * common_factor - 2.5, y=onset < 1.2, days=np.ceil(1e3 * onset.clip(0, 1.2))
    )
    models = {
        "Logistic": (pr.LogisticRecalibration, pr.BinaryModel.from_logit, "y"),
        "Cox": (
            pr.SurvivalRecalibration,
            lambda name: pr.SurvivalModel.from_coefficients({name: 1}),
            pr.TimeToEvent("days", "y"),
        ),
    }
    column_names = "One full fit", "`Stack` (target 5 fits)", "Selection (target 15 fits)"
    print_header("100 inputs in 50,000 people", "Model", *column_names)
    for name, (estimator_class, build_source, outcome) in models.items():
        if name_filter.casefold() in f"{name} inputs".casefold():
            estimators = (
                estimator_class(build_source("eta"), add=names, shrink=False),
                pr.Stack({column: build_source(column) for column in names}),
                estimator_class(build_source("eta"), candidates=names),
            )
            full_fit_seconds, *other_durations = (
                time_call(partial(estimator.fit, data, outcome)).seconds for estimator in estimators
            )
            print_row(
                name,
                format_duration(full_fit_seconds),
                *(
                    f"{format_duration(seconds)}, {seconds / full_fit_seconds:.1f} fits"
                    for seconds in other_durations
                ),
            )


def report_competing_intervals(name_filter: str) -> None:
    """Print the cost of competing-risk intervals on the age scale, if `name_filter` matches."""
    if name_filter.casefold() not in "competing intervals":
        return
    print_header(
        "Competing-risk intervals on the age scale (target 2 s)", "50,000", "500,000", "Growth"
    )
    durations = []
    for row_count in 50_000, 500_000:
        data = (
            cohorts.simulate_cohort(row_count)
            .eval("age = age_in / 365")
            .eval("exit = age + first / 365")
        )
        outcome = pr.TimeToEvent("exit", "status", "age", cause=1)
        result = pr.SurvivalRecalibration(cohorts.NO_BASELINE_SOURCE).fit(data, outcome)
        durations.append(time_call(partial(result.predict, data, 10, "age", interval=True)).seconds)
    print_row(*map(format_duration, durations), f"{durations[1] / durations[0]:.1f}x")


def _write_long_score_file(path: Path, ids: list[str]) -> None:
    """Write `SCORE_COUNT` scores for the people `ids` to `path`, in pgsc_calc's long format."""
    rng = np.random.default_rng(4)
    write_options = pyarrow.csv.WriteOptions(
        include_header=False, delimiter="\t", quoting_style="none"
    )
    with path.open("wb") as file:
        file.write(b"sampleset\tFID\tIID\tPGS\tSUM\tDENOM\tAVG\n")
        for score_index in range(SCORE_COUNT):
            sums = rng.normal(size=PERSON_COUNT).round(7)
            score_name = f"PGS{score_index:06d}_hmPOS_GRCh38"
            columns = [
                ["cohort"] * PERSON_COUNT,
                ids,
                ids,
                [score_name] * PERSON_COUNT,
                sums,
                [1234] * PERSON_COUNT,
            ]
            pyarrow.csv.write_csv(
                pa.table([*columns, sums / 1234], list("abcdefg")), file, write_options
            )


def report_long_file(name_filter: str) -> None:
    """Print the cost of reading a long score file, if `name_filter` matches.

    Each job is timed from process start to exit. Its peak resident memory comes from /proc, so the
    table needs Linux.
    """
    if name_filter.casefold() not in "long file" or sys.platform != "linux":
        return
    print_header(
        f"A long pgsc_calc file of {SCORE_COUNT} scores in {PERSON_COUNT:,} people",
        "Job",
        "Time",
        "Memory",
    )
    screen_template = (
        "from prsrecal.cli import app; app('screen {} y.csv --outcome y --out t.csv'.split())"
    )
    read_template = "import prsrecal; prsrecal.read_table('{}')"
    with tempfile.TemporaryDirectory() as temporary_directory:
        ids = [f"P{i:07d}" for i in range(PERSON_COUNT)]
        _write_long_score_file(Path(temporary_directory, "long.txt"), ids)
        subprocess.run(["gzip", "-1", "--keep", "long.txt"], cwd=temporary_directory, check=True)
        outcomes = (
            cohorts.simulate_cohort(PERSON_COUNT)[["y"]]
            .assign(IID=ids)
            .sample(frac=1, random_state=1)
        )
        outcomes.to_csv(Path(temporary_directory, "y.csv"), index=False)
        for name, code in {
            "`prsrecal screen` (target 20 s, 600 MB)": screen_template.format("long.txt"),
            "The same, gzipped": screen_template.format("long.txt.gz"),
            "`read_table`, all 300 columns": read_template.format("long.txt"),
        }.items():
            command = [sys.executable, "-c", f"try:\n {code}\nfinally:\n {_PRINT_PEAK_MEMORY}"]
            start = time.perf_counter()
            process = subprocess.run(
                command, cwd=temporary_directory, check=True, capture_output=True
            )
            peak_bytes = int(process.stdout.split()[-1]) * 1024
            print_row(
                name, format_duration(time.perf_counter() - start), f"{peak_bytes / 1e6:.0f} MB"
            )


def report_growth(name_filter: str) -> None:
    """Print each table of this module whose name contains `name_filter`."""
    for report_table in report_many_inputs, report_competing_intervals, report_long_file:
        report_table(name_filter)
