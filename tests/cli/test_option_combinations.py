"""For every combination of options, the command line agrees with the library."""

import shlex
from collections import Counter

import numpy as np
import pandas as pd
from hypothesis import example, given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

import prsrecal as pr
from prsrecal.cli import app
from tests.updating.combinations import (
    END_DATE,
    EXTRA_OPTIONS,
    HORIZON,
    PRSRECAL_ERRORS,
    WINDOW_NAMES,
    Analysis,
    assert_valid_risks,
    build_published_model,
    draw_analysis,
    get_example_count,
    get_window,
    simulate_cohort,
)

COLUMN_SOURCE_FLAGS = {
    "risk": "--risk published_risk",
    "logit": "--logit published_logit",
    "score": "--score pgs",
}
DESIGN_FLAGS = {
    "weights": "--weights weight",
    "cluster": "--cluster household",
    "prevalence": "--prevalence 0.1 --unmatched",
}
MODEL_NAMES = ("coefficients", "weibull", "competing", "rates", "fine_gray")


def format_flags(options):
    flags = []
    for name, value in options.items():
        if value is True:
            flags.append(f"--{name}")
        elif value:
            flags.append(f"--{name} {','.join(map(str, np.atleast_1d(value)))}")
    return " ".join(flags)


def format_outcome_flags(analysis):
    if analysis.outcome == "binary":
        return "--outcome event"
    event = "--event status --cause 1"
    if not analysis.competing:
        event = "--event event --competing-events censored"
    if analysis.outcome == "durations":
        time = "--time exit_age --entry age" if analysis.age_scale else "--time years"
        return f"{event} {time} --horizon {HORIZON}"
    flags = f"--start-date recruited --horizon {HORIZON}"
    flags += " --birth-date birth" if analysis.age_scale else ""
    if analysis.outcome == "exit_dates":
        return f"{flags} {event} --end-date exit_date"
    flags += "" if analysis.competing else " --censor-deaths"
    return f"{flags} --event-date event_date --death-date death_date --end-date {END_DATE}"


def format_fit_command(analysis):
    options = {"add": analysis.add, "context": analysis.context, "by": analysis.by}
    options |= EXTRA_OPTIONS.get(analysis.extra, {})
    if analysis.by:
        options["pooling"] = analysis.pooling
    if analysis.family != "auto":
        options["family"] = analysis.family
    if analysis.method == "closed_test":
        options["closed-test"] = True
    else:
        options["method"] = "stack" if analysis.source == "stack" else analysis.method
    flags = [
        *(
            COLUMN_SOURCE_FLAGS.get(name, f"--model {name}.json")
            for name in analysis.get_source_names()
        ),
        *(DESIGN_FLAGS[name] for name in analysis.design),
        format_outcome_flags(analysis),
        format_flags(options),
    ]
    return f"fit cohort.csv {' '.join(flags)} --out fitted.json"


def run_command(command, expect_success):
    """An exception that would print a traceback propagates."""
    result = CliRunner().invoke(app, shlex.split(command), catch_exceptions=False)
    assert (result.exit_code == 0) == expect_success, f"{command}\n{result.stderr}"
    if not expect_success:
        assert result.stderr.splitlines()[-1].startswith("Error: ")


def check_commands(analysis, window_name):
    """Return whether the commands gave risks. They must fail exactly when the library does."""
    cohort = simulate_cohort()
    try:
        model = analysis.build_estimator().fit(cohort, analysis.build_outcome()).model
    except PRSRECAL_ERRORS:
        model = None
    run_command(format_fit_command(analysis), expect_success=model is not None)
    if model is None:
        return False
    window = get_window(window_name, analysis, model) | {"interval": bool(model.uncertainty)}
    try:
        expected = model.predict(cohort[:20], **window)
    except PRSRECAL_ERRORS:
        expected = None
    command = f"predict patients.csv --model fitted.json {format_flags(window)} --out risks.csv"
    run_command(command, expect_success=expected is not None)
    if expected is None:
        return False
    actual = pd.read_csv("risks.csv", index_col="id")
    assert_valid_risks(actual, window["interval"])
    np.testing.assert_allclose(actual, pd.DataFrame(expected), rtol=1e-6)
    return True


def test_commands_agree_with_library(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    simulate_cohort().to_csv("cohort.csv", index=False)
    simulate_cohort()[:20].to_csv("patients.csv", index=False)
    for name in MODEL_NAMES:
        pr.save(build_published_model(name), f"{name}.json")
    success_counts = Counter()

    @settings(max_examples=get_example_count(30))
    @given(draw_analysis(), st.sampled_from(WINDOW_NAMES))
    @example(Analysis("event_dates", "score", age_scale=True, context=("age",)), "default")
    @example(Analysis("durations", "score", age_scale=True, method="intercept"), "late_start")
    def check_example(analysis, window_name):
        success_counts[check_commands(analysis, window_name)] += 1

    check_example()
    assert success_counts[True] > 2 / 3 * success_counts.total(), success_counts
