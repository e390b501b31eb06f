"""Shareable outputs contain no individual's time, age, predictor or risk."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

import prsrecal as pr
from benchmarks.simulation.study import with_fast_solver
from prsrecal.cli.json_output import build_assessment_fields, build_result_fields
from prsrecal.display.disclosure import DisclosureRule
from prsrecal.display.rendering import render_json
from tests.support.report_parser import ParsedReport

COEFFICIENTS = {"x": 0.6, "z": 0.3}
BINARY = pr.BinaryModel.from_coefficients(COEFFICIENTS, -1)
SURVIVAL = pr.SurvivalModel.from_coefficients(COEFFICIENTS, pr.WeibullBaseline(0.05, 1))
INDEX = pr.SurvivalModel.from_coefficients(COEFFICIENTS)
RATES = pr.SurvivalModel.from_incidence(
    {"age": [30, 60, 90], "rate": [0.04, 0.05, 0.06]}, {"z": 0.3}, per=1
)
BINARY_OUTCOME = pr.Binary("event")
SINCE_ENTRY = pr.TimeToEvent("time", "event", horizon=5)
COMPETING = pr.TimeToEvent("time", "status", cause=1, horizon=5)
AGES = pr.TimeToEvent("exit", "status", "age", cause=1, horizon=5)
Logistic, Survival = pr.LogisticRecalibration, pr.SurvivalRecalibration
CASES = {
    "spline": (Logistic(BINARY, "spline", add="w"), BINARY_OUTCOME),
    "closed": (pr.ClosedTest(Logistic(BINARY)), BINARY_OUTCOME),
    "pooled": (pr.ByGroup(Logistic(BINARY, add="w"), "site"), BINARY_OUTCOME),
    "cox": (Survival(SURVIVAL, "revise", candidates="w"), SINCE_ENTRY),
    "no horizon": (Survival(SURVIVAL, "spline"), pr.TimeToEvent("time", "event")),
    "periods": (Survival(SURVIVAL, periods=[2]), COMPETING),
    "weibull": (Survival(SURVIVAL, family="weibull"), COMPETING),
    "ages": (Survival(INDEX), AGES),
    "ages, no horizon": (Survival(INDEX), pr.TimeToEvent("exit", "event", "age")),
    "rates": (Survival(RATES), AGES),
    "cox pooled": (pr.ByGroup(Survival(INDEX), "site"), AGES),
    "cox apart": (pr.ByGroup(Survival(SURVIVAL), "site", "none"), COMPETING),
    "context": (pr.ByContext(pr.SurvivalRecalibration(INDEX), "w"), COMPETING),
    "stack": (pr.Stack([INDEX, pr.SurvivalModel.from_coefficients({"w": 1})]), COMPETING),
}
NUMBER = re.compile(r"\d+\.\d+(?:e-?\d+)?")


def simulate_cohort(seed, n=300):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(n, 3)), columns=["x", "z", "w"])
    lp = 0.6 * data["x"] + 0.3 * data["z"]
    times = np.array(
        [rng.uniform(2, 12, n), rng.exponential(12 / np.exp(lp)), rng.exponential(25, n)]
    )
    data = data.assign(time=times.min(axis=0), status=times.argmin(axis=0), risk=expit(lp - 1))
    data = data.assign(event=data["status"] == 1, age=rng.uniform(40, 70, n))
    return data.assign(
        exit=data["age"] + data["time"], site=["lone", *rng.choice(["A", "B"], n - 1)]
    )


def find_individual_values(text, data):
    """Return the values of `data` that `text` prints in full or to an equation's six digits."""
    individual_values = (
        data[["x", "z", "w", "time", "age", "exit", "risk"]].abs().to_numpy().ravel()
    )
    parsed_numbers = np.array(NUMBER.findall(text), dtype=float)
    is_disclosed = np.isclose(individual_values[:, None], parsed_numbers, rtol=1e-11, atol=0).any(
        axis=1
    )
    times = data[["time", "age", "exit"]].to_numpy().ravel()
    printed = {f"{time:.6g}" for time in times} & set(NUMBER.findall(text))
    return [*individual_values[is_disclosed], *(number for number in printed if len(number) > 6)]


def render_shareable_outputs(result, data, output_directory):
    """Return the saved model, summaries, JSON and report of `result` as one string."""
    rule = DisclosureRule()
    pr.save(result, output_directory / "model.json")
    texts = [(output_directory / "model.json").read_text(), result.summary(), result._repr_html_()]
    texts.append(render_json(build_result_fields(result, rule)))
    if getattr(result.outcome, "horizon", True):
        assessment = pr.assess(result, data, result.outcome, by="site")
        texts += [
            assessment.summary(),
            render_json(build_assessment_fields(assessment, rule, [0.3])),
        ]
    return "\n".join([*texts, ParsedReport(result, output_directory).text])


@pytest.mark.parametrize("name", CASES)
@settings(max_examples=4)
@given(seed=st.integers(0, 10_000))
def test_outputs_contain_no_individual_value(name, seed, tmp_path_factory):
    (estimator, outcome), data = CASES[name], simulate_cohort(seed)
    text = render_shareable_outputs(
        set_fast_solver(estimator).fit(data, outcome), data, tmp_path_factory.getbasetemp()
    )
    assert find_individual_values(text, data) == []


def set_fast_solver(estimator):
    return estimator if isinstance(estimator, pr.Stack) else with_fast_solver(estimator)


def test_a_report_with_plots_has_no_record(tmp_path):
    data = simulate_cohort(1)
    result = set_fast_solver(CASES["cox pooled"][0]).fit(data, AGES)
    assert (
        find_individual_values(
            ParsedReport(result, tmp_path, data=data, seed=1, folds=3).text, data
        )
        == []
    )


def test_the_search_finds_the_times_in_a_baseline_of_steps(tmp_path):
    data = simulate_cohort(1)
    result = Survival(INDEX, baseline="steps", solver="fast").fit(data, SINCE_ENTRY)
    cases = data.query("event and time <= 5")["time"]
    assert set(cases) <= set(
        find_individual_values(render_shareable_outputs(result, data, tmp_path), data)
    )
    assert "exact time or age" in " ".join(result.notes)


@settings(max_examples=20)
@given(st.integers(0, 10_000), st.sampled_from([60, 300, 3000]), st.sampled_from([COMPETING, AGES]))
def test_each_piece_of_a_baseline_holds_ten_events(seed, n, outcome):
    data = simulate_cohort(seed, n)
    model = Survival(INDEX, solver="fast").fit(data, outcome).model
    for code, cause in enumerate(model.causes, 1):
        times = data.loc[(data["status"] == code) & (data["time"] <= 5), outcome.time]
        counts = np.histogram(times, [0, *cause.baseline.times])[0]
        assert counts.sum() == len(times)
        assert len(counts) == 1 or counts.min() >= 10
