"""Each rendering of one cohort gives the clean result, or an InputError that names the cause."""

import json
import re
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import prsrecal as pr
from prsrecal.cli import app
from tests.support.cohort_renderings import (
    BINARY_CODINGS,
    DATE_COLUMNS,
    DATE_CONVENTIONS,
    END_DATE,
    FILE_WRITERS,
    LABELLED_FORMATS,
    NO_EVENT_VALUES,
    ROW_LAYOUTS,
    STATUS_CODINGS,
    UNUSUAL_ID_NAMES,
    USUAL_ID_NAMES,
    Rendering,
    arrange_rows,
    mark_missing_outcome,
    write_rendering,
)

EXAMPLE_COUNT = 60
HORIZON = 10
NEW_PEOPLE = {"pgs": [-1.0, 0.0, 2.0], "drinks": [2.0, 5.0, 9.0]}
OUTCOME_FLAGS = {
    "binary": "--outcome disease",
    "status": f"--time years --event status --horizon {HORIZON}",
    "dates": "--start-date recruited --event-date onset --death-date deceased "
    f"--end-date {END_DATE} --horizon {HORIZON}",
}
REGRESSION_RENDERINGS = [
    Rendering(file_format="sav", binary_coding="labelled 0=Yes"),
    Rendering(file_format="dta", binary_coding="labelled 0=case", has_missing_outcome=True),
    Rendering(file_format="doubles.dta", missing_coding="labelled"),
    Rendering(file_format="rds", missing_coding="declared", id_name="person_id"),
    Rendering(file_format="csv.xz", row_layout="repeated cases", is_layout_declared=True),
    Rendering(file_format="csv.zip", row_layout="random repeats", id_name="record_id"),
    Rendering(row_layout="imputed copies", id_name="patnr", copy_name="Impnr"),
    Rendering("status", "dta", status_coding="labelled 0=Event-free"),
    Rendering("dates", "feather", date_convention="sas text"),
    Rendering("dates", "rds", date_convention="zoned timestamp"),
    Rendering("dates", "doubles.dta", date_convention="date"),
    Rendering("dates", "xlsx", date_convention="excel serial", are_dates_declared=True),
    Rendering("dates", no_event_value="1900-01-01"),
    Rendering("dates", no_event_value="censoring date"),
]
"""Combinations that are too specific for a short random search to include reliably."""


def sample_with_default(values):
    """Return a strategy that gives the first of `values` in about 75% of draws."""
    return st.sampled_from([values[0]] * 2 * len(values) + list(values))


def build_renderings(outcome_type):
    """Return a strategy that crosses all the options that apply to `outcome_type`."""
    outcome_options = {
        "binary": {
            "binary_coding": st.sampled_from(list(BINARY_CODINGS)),
            "event_declaration": st.sampled_from(["none", "none", "code", "label"]),
        },
        "status": {
            "status_coding": st.sampled_from(list(STATUS_CODINGS)),
            "event_declaration": st.sampled_from(["code", "label"]),
        },
        "dates": {
            "date_convention": st.sampled_from(DATE_CONVENTIONS),
            "are_dates_declared": st.booleans(),
            "no_event_value": sample_with_default(NO_EVENT_VALUES),
        },
    }
    return st.builds(
        Rendering,
        outcome_type=st.just(outcome_type),
        file_format=st.sampled_from([*FILE_WRITERS, *LABELLED_FORMATS]),
        has_missing_outcome=st.booleans(),
        missing_coding=sample_with_default(["empty", "labelled", "declared"]),
        id_name=st.sampled_from(USUAL_ID_NAMES + UNUSUAL_ID_NAMES),
        row_layout=sample_with_default(ROW_LAYOUTS),
        copy_name=st.sampled_from(["imputation", "_mi_m", "Impnr"]),
        is_layout_declared=st.booleans(),
        is_shuffled=st.booleans(),
        **outcome_options[outcome_type],
    ).filter(lambda rendering: (rendering.file_format, rendering.copy_name) != ("sav", "_mi_m"))


def fit_table(table, outcome_type, imputations=None, **outcome_settings):
    """Return the risks of `NEW_PEOPLE` and the standard errors, from a fit to `table`."""
    if outcome_type == "binary":
        outcome = pr.Binary("disease", **outcome_settings)
        estimator_type, source = pr.LogisticRecalibration, pr.BinaryModel.from_score("pgs")
    else:
        if outcome_type == "status":
            outcome = pr.TimeToEvent("years", "status", horizon=HORIZON, **outcome_settings)
        else:
            outcome = pr.TimeToEvent.from_dates(
                *DATE_COLUMNS, end=END_DATE, horizon=HORIZON, **outcome_settings
            )
        estimator_type = pr.SurvivalRecalibration
        source = pr.SurvivalModel.from_coefficients({"pgs": 1})
    data = pr.Imputed(table, by=imputations) if imputations else table
    result = estimator_type(source, add="drinks", shrink=False, solver="fast").fit(data, outcome)
    return np.asarray(result.predict(NEW_PEOPLE)), dict(result.bse)


@cache
def fit_clean_cohort(outcome_type, row_layout, has_missing_outcome):
    """Return the expected result, from numeric columns in memory with the design declared.

    Follow-up is the simulated `years`, so no date is parsed.
    """
    if row_layout in ("duplicated", "repeated cases"):
        row_layout = "unique"
    rows = arrange_rows(row_layout, outcome_type).drop(columns=list(DATE_COLUMNS))
    rows = rows[~(mark_missing_outcome(rows) & has_missing_outcome)]
    design = {"random repeats": {"cluster": "person"}, "imputed copies": {"imputations": "copy"}}
    if outcome_type == "binary":
        return fit_table(rows, "binary", **design.get(row_layout, {}))
    return fit_table(rows, "status", cause=1, **design.get(row_layout, {}))


def fit_in_python(path, outcome_type, missing=(), repeat_ids=False, **fit_settings):
    """Return the result of a fit to `path`. `repeat_ids` applies only to the command line."""
    return fit_table(pr.read_table(path, missing=missing), outcome_type, **fit_settings)


def fit_on_command_line(path, outcome_type, missing=None, repeat_ids=False, **fit_settings):
    """Return the result of ``prsrecal fit``, or raise its error message as an `InputError`."""
    model_path = path.with_name("model.json")
    flags = f"--score pgs --add drinks --shrink 1 --solver fast {OUTCOME_FLAGS[outcome_type]}"
    arguments = ["fit", str(path), *flags.split(), "--json", "--out", str(model_path)]
    arguments += [f"--{name.replace('_', '-')}={value}" for name, value in fit_settings.items()]
    arguments += [f"--missing={name}={code}" for name, [code] in (missing or {}).items()]
    arguments += ["--repeat-ids"] * repeat_ids
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    if result.exit_code == 2:
        raise pr.InputError(result.stderr.splitlines()[-1])
    assert result.exit_code == 0, result.output
    return np.asarray(pr.load(model_path).predict(NEW_PEOPLE)), json.loads(result.stdout)["bse"]


def check_rendering(directory, rendering, fit_file):
    """Assert the property for `rendering`, and return whether `fit_file` accepted it."""
    path, rendered = write_rendering(directory, rendering)
    try:
        risks, standard_errors = fit_file(path, rendering.outcome_type, **rendered.settings)
    except pr.InputError as error:
        if not set(re.findall(r"\w+", str(error))) & set(rendered.causes):
            pytest.fail(f"The refusal names none of {rendered.causes}: {error}")
        return False
    expected_risks, expected_errors = fit_clean_cohort(
        rendering.outcome_type, rendering.row_layout, rendering.has_missing_outcome
    )
    assert_allclose(risks, expected_risks, rtol=1e-5)
    assert standard_errors == pytest.approx(expected_errors, rel=1e-5)
    return True


@pytest.mark.parametrize("fit_file", [fit_in_python, fit_on_command_line])
def test_rendering_gives_clean_result_or_names_cause(tmp_path, fit_file):
    acceptances = []

    @settings(max_examples=EXAMPLE_COUNT)
    @given(st.one_of([build_renderings(outcome_type) for outcome_type in OUTCOME_FLAGS]))
    def check_renderings(rendering):
        acceptances.append(check_rendering(tmp_path, rendering, fit_file))

    check_renderings()
    assert np.mean(acceptances) > 0.5


@pytest.mark.parametrize("rendering", REGRESSION_RENDERINGS)
@pytest.mark.parametrize("fit_file", [fit_in_python, fit_on_command_line])
def test_regression_rendering_gives_clean_result_or_names_cause(tmp_path, fit_file, rendering):
    check_rendering(tmp_path, rendering, fit_file)
