"""The library fits the reported model on all rows, and agrees with the Newton solver."""

import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lifelines import CoxPHFitter, WeibullAFTFitter
from scipy.special import expit
from statsmodels.genmod.generalized_linear_model import GLM

import prsrecal as pr
from prsrecal.fitting.families import FAMILIES as FAMILY_OBJECTS
from tests.support.analyses import (
    BASELINE,
    FAMILIES,
    SURVIVAL_OUTCOME,
    assert_tables_close,
    build_family_estimator,
    build_family_outcome,
    build_source_models,
    simulate_analysis_cohort,
)

DATA, SOURCES = simulate_analysis_cohort(400), build_source_models()
LIBRARY = dict(zip(FAMILIES, ["statsmodels"] * 2 + ["lifelines"] * 2, strict=True))
METHODS = {
    "intercept": {"method": "intercept"},
    "intercept, added": {"method": "intercept", "add": "marker"},
    "slope": {},
    "spline": {"method": "spline"},
    "revise": {"method": "revise", "candidates": ["marker", "noise"]},
    "refit": {"method": "refit", "add": "site"},
    "periods": {"periods": [2]},
}
DESIGNS = {
    "weights": {"weights": "weight", "cluster": "family"},
    "prevalence": {"prevalence": 0.05, "matched": False},
    "entry": {"time": "exit", "entry": "age"},
    "competing": {"event": "status", "cause": 1},
}
ONLY_BINARY, ONLY_SURVIVAL = {"prevalence"}, {"periods", "entry", "competing"}
CASES = [
    (family, method, design)
    for family in FAMILIES
    for method, design in [*((m, "") for m in METHODS), *(("refit", d) for d in DESIGNS)]
    if not {method, design} & (ONLY_SURVIVAL if family == "logistic" else ONLY_BINARY)
]
every_family = pytest.mark.parametrize("family", FAMILIES)


@pytest.fixture
def library_calls(monkeypatch):
    """Record the row count, parameter count and fitted object of each call to a library's `fit`."""
    recorded_calls = []

    def patch_fitter(fitter):
        def fit(self, *args, original=fitter.fit, **kwargs):
            fitted = original(self, *args, **kwargs)
            if fitter is GLM:
                recorded_calls.append((*self.exog.shape, fitted))
            else:
                recorded_calls.append((len(args[0]), len(fitted.params_), fitted))
            return fitted

        monkeypatch.setattr(fitter, "fit", fit)

    for fitter in (GLM, CoxPHFitter, WeibullAFTFitter):
        patch_fitter(fitter)
    return recorded_calls


def convert_library_params(fitted):
    if isinstance(fitted, WeibullAFTFitter):
        shape = np.exp(fitted.params_["rho_", "Intercept"])
        scaled = (-shape * fitted.params_["lambda_"]).rename({"Intercept": "intercept"})
        return {**scaled, "shape": shape}
    return dict(fitted.params_ if isinstance(fitted, CoxPHFitter) else fitted.params)


def assert_library_agrees(result, data):
    library_params = convert_library_params(result.library_fit(data))
    assert set(library_params) == set(result.params.index)
    for name, value in result.params.items():
        assert abs(library_params[name] - value) < 0.001 * result.bse[name]


def assert_results_agree(first, second):
    for table in ("params", "bse", "llf", "calibration", "tests", "coefficients"):
        assert_tables_close(getattr(first, table), getattr(second, table), 1e-7)


@pytest.mark.parametrize(("family", "method", "design"), CASES)
def test_the_library_fits_the_reported_model(family, method, design, library_calls):
    settings, design_outcome = (
        METHODS[method],
        build_family_outcome(family, **DESIGNS.get(design, {})),
    )
    fast = build_family_estimator(family, **settings, solver="fast").fit(DATA, design_outcome)
    assert (fast.solver, library_calls) == ("fast", [])
    result = build_family_estimator(family, **settings).fit(DATA, design_outcome)
    assert_results_agree(result, fast)
    assert result.notes == fast.notes
    if LIBRARY[family] == "lifelines" and method.startswith("intercept"):
        assert (result.solver, library_calls) == ("fast", [])
        with pytest.raises(pr.InputError, match=r"no offset|no coefficient"):
            result.library_fit(DATA)
        return
    assert result.solver == LIBRARY[family]
    ((rows, parameters, _),) = library_calls
    episodes = np.sum(DATA["time"] > 2) * (method == "periods")
    assert (rows, parameters) == (len(DATA) + episodes, len(result.params))
    assert_library_agrees(result, DATA)


@pytest.mark.parametrize(
    ("estimator", "library"),
    [
        (
            lambda: build_family_estimator("exponential", source=SOURCES["one horizon"]),
            "statsmodels",
        ),
        (lambda: build_family_estimator("logistic", source=SOURCES["risk"]), "statsmodels"),
        (lambda: pr.ClosedTest(build_family_estimator("cox"), alpha=0.5), "lifelines"),
        (lambda: pr.Stack([SOURCES["weibull"], SOURCES["piecewise"]]), "lifelines"),
    ],
)
def test_library_fits_horizon_closed_test_and_stacked_models(estimator, library, library_calls):
    result = estimator().fit(DATA, SURVIVAL_OUTCOME)
    assert (result.solver, len(library_calls)) == (library, 1)
    fitted = convert_library_params(result.library_fit(DATA))
    assert_tables_close(list(fitted.values()), result.params[list(fitted)], 1e-5)


def test_lifelines_gets_the_strata():
    ages = pr.TimeToEvent("exit", "event", entry="age", competing_events="censored")
    result = build_family_estimator("cox", source=SOURCES["incidence"]).fit(DATA, ages)
    assert result.solver == "lifelines"
    assert_library_agrees(result, DATA)


def test_times_that_differ_by_rounding_are_tied_in_lifelines_too():
    data = DATA.assign(time=np.ceil(DATA["time"]) * (1 + 1e-14 * (DATA["noise"] > 0)))
    assert build_family_estimator("cox").fit(data, SURVIVAL_OUTCOME).solver == "lifelines"


@pytest.mark.parametrize(
    ("n", "solver", "expected"),
    [(20_000, "auto", "statsmodels"), (20_001, "auto", "fast"), (20_001, "library", "statsmodels")],
)
def test_auto_gives_the_library_up_to_20_000_rows(n, solver, expected, library_calls):
    assert (
        build_family_estimator("logistic", solver=solver)
        .fit(simulate_analysis_cohort(n), "y")
        .solver
        == expected
    )
    assert [rows for rows, *_ in library_calls] == [n] * (expected != "fast")


def test_resamples_and_measures_call_no_library(library_calls):
    assessment = pr.cross_validate(
        build_family_estimator("cox"), DATA, SURVIVAL_OUTCOME, folds=3, seed=1
    )
    assert len(assessment.metrics)
    assert len(library_calls) == 1  # the result in the whole cohort
    assert len(pr.screen(["x1", "x2"], DATA, "y")) == 2
    assert len(library_calls) == 1


def test_fallback_from_an_unsupported_library_model_is_noted():
    result = build_family_estimator("logistic", firth=True, solver="library").fit(DATA, "y")
    assert result.solver == "fast"
    assert result.notes == ("The fast solver was used, since statsmodels has no Firth penalty.",)


@every_family
@pytest.mark.parametrize("fault", ["raises", "is off"])
def test_solver_falls_back_to_newton_if_the_library_fails(family, fault, monkeypatch):
    expected = build_family_estimator(family, solver="fast").fit(DATA, build_family_outcome(family))
    original_fit = FAMILY_OBJECTS[family].fit_library

    def fit_with_fault(*args):
        if fault == "raises":
            raise ZeroDivisionError
        fitted, estimate = original_fit(*args)
        return fitted, estimate + 0.001

    monkeypatch.setattr(FAMILY_OBJECTS[family], "fit_library", fit_with_fault)
    result = build_family_estimator(family).fit(DATA, build_family_outcome(family))
    assert result.solver == "fast"
    assert f"took over from {LIBRARY[family]}" in result.notes[0]
    assert_results_agree(result, expected)


def test_p_values_match_statsmodels():
    result = build_family_estimator("logistic", "refit").fit(DATA, "y")
    assert_tables_close(result.pvalues, result.library_fit(DATA).pvalues, 1e-5)


def test_library_fit_needs_the_fitting_data():
    with pytest.raises(pr.InputError, match="Pass the fitting data"):
        build_family_estimator("logistic").fit(DATA, "y").library_fit(DATA[1:])


def build_index_source(family):
    if family == "logistic":
        return pr.BinaryModel.from_logit("eta")
    return pr.SurvivalModel.from_coefficients({"eta": 1}, BASELINE)


@settings(max_examples=25)
@given(st.sampled_from(FAMILIES), st.integers(0, 10**6), st.floats(-9, 9), st.floats(-2, 2))
def test_solvers_agree_for_any_shift_and_scale_of_the_index(family, seed, shift, log_scale):
    data = simulate_analysis_cohort(200, seed)
    data["eta"] = shift + data["eta"] * np.exp(log_scale)
    data["weight"] = np.exp(data["noise"])
    library, fast = (
        build_family_estimator(family, source=build_index_source(family), solver=solver).fit(
            data, build_family_outcome(family, weights="weight")
        )
        for solver in ("library", "fast")
    )
    assert library.solver == LIBRARY[family]
    assert_tables_close(library.params, fast.params, 1e-7)


@every_family
@pytest.mark.parametrize("error", [-9, 9])
@pytest.mark.parametrize("n", [400, 24_000])
def test_shifting_the_index_by_nine_changes_only_the_intercept(family, error, n):
    data, method = simulate_analysis_cohort(n), "slope" if family == "cox" else "intercept"
    estimator = build_family_estimator(family, method, build_index_source(family))
    actual = estimator.fit(
        data.assign(eta=data["eta"] + error), build_family_outcome(family)
    ).params
    expected = estimator.fit(data, build_family_outcome(family)).params
    assert_tables_close(actual, expected - error * (expected.index == "intercept"))


@every_family
def test_solvers_agree_with_twelve_events_in_100_000_rows(family):
    rng, n = np.random.default_rng(2), 100_000
    eta, event = rng.normal(-10, 1, n), np.zeros(n, dtype=int)
    event[rng.choice(n, 12, replace=False, p=expit(eta) / expit(eta).sum())] = 1
    data = {
        "eta": eta,
        "y": event,
        "event": event,
        "time": np.where(event, rng.uniform(0, 4, n), 4),
    }
    library, fast = (
        build_family_estimator(family, source=build_index_source(family), solver=solver).fit(
            data, build_family_outcome(family)
        )
        for solver in ("library", "fast")
    )
    assert library.solver == LIBRARY[family]
    assert_results_agree(library, fast)


@pytest.mark.parametrize("family", ["logistic", "exponential"])
@pytest.mark.parametrize("shape", ["normal", "heavy tails", "few values"])
def test_binned_fit_matches_the_library_fit(family, shape):
    rng, n = np.random.default_rng(3), 300_000
    z = rng.standard_t(3, n) / 2 if shape == "heavy tails" else rng.normal(size=n)
    eta = -2.5 + 0.6 * (z.round() if shape == "few values" else z.clip(-12, 12))
    event = 1 * (rng.random(n) < expit(eta))
    data = {"eta": eta, "y": event, "event": event, "time": np.full(n, 4.0)}
    library, fast = (
        build_family_estimator(family, source=build_index_source(family), solver=solver).fit(
            data, build_family_outcome(family)
        )
        for solver in ("library", "fast")
    )
    for table in ("params", "bse", "llf"):
        np.testing.assert_allclose(getattr(fast, table), getattr(library, table), 1e-8, 1e-10)


def test_threaded_fits_preserve_warning_filters_and_emit_every_warning():
    data = DATA.assign(weight=DATA["weight"] / 7, x1=DATA["x1"].mask(DATA.index == 0))

    def fit(family):
        return (
            build_family_estimator(family)
            .fit(data, build_family_outcome(family, weights="weight"))
            .solver
        )

    with warnings.catch_warnings(record=True) as raised:
        warnings.simplefilter("always")
        before = list(warnings.filters)
        with ThreadPoolExecutor(4) as pool:
            solvers = list(pool.map(fit, FAMILIES * 5))
        assert warnings.filters == before
    assert solvers == list(LIBRARY.values()) * 5
    assert [w.category for w in raised] == [pr.DataWarning] * 20


def test_first_fit_of_a_process_preserves_warning_filters():
    script = """
import warnings, prsrecal as pr
data, outcome = pr.datasets.gbsg(), pr.TimeToEvent("years", "event")
source = pr.datasets.rotterdam_model()
estimators = [pr.SurvivalRecalibration(source, family=f) for f in ("exponential", "cox")]
before = list(warnings.filters)
assert [e.fit(data, outcome).solver for e in estimators] == ["statsmodels", "lifelines"]
assert warnings.filters == before
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_library_fit_refuses_the_same_people_with_other_times():
    result = build_family_estimator("cox").fit(DATA, SURVIVAL_OUTCOME)
    with pytest.raises(pr.InputError, match="Pass the fitting data"):
        result.library_fit(DATA.assign(time=DATA["time"].to_numpy()[::-1]))


def test_cox_fit_notes_events_beyond_the_source_baseline():
    result = build_family_estimator("cox", source=SOURCES["piecewise"]).fit(
        DATA, pr.TimeToEvent("time", "event")
    )
    excluded_event_count = (DATA["event"].eq(1) & (DATA["time"] > 5)).sum()
    assert f"{excluded_event_count} events beyond it were not used" in result.notes[0]
