"""Test that any type of table is accepted, and is neither modified nor retained."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest

import prsrecal as pr
from prsrecal._core.columns import Table
from tests.support.analyses import (
    FAMILIES,
    assert_tables_close,
    build_family_estimator,
    build_family_outcome,
    simulate_analysis_cohort,
)

DATA = simulate_analysis_cohort(600)
INCOMPLETE = DATA.assign(
    x1=DATA["x1"].mask(DATA.index == 3),
    smoking=DATA["smoking"].mask(DATA.index == 5, None),
    y=DATA["y"].mask(DATA.index == 8),
    event=DATA["event"].mask(DATA.index == 8),
)
TEXT_COLUMNS = ["smoking", "site", "sex"]
TABLE_CONVERTERS = {
    "dict of arrays": lambda frame: {name: frame[name].to_numpy() for name in frame},
    "dict of lists": lambda frame: frame.to_dict("list"),
    "dict of series": lambda frame: frame.to_dict("series"),
    "polars": pl.from_pandas,
    "polars categorical": lambda frame: pl.from_pandas(frame).cast(
        dict.fromkeys(TEXT_COLUMNS, pl.Categorical)
    ),
    "nullable": lambda frame: frame.convert_dtypes().astype({"y": "boolean"}),
    "arrow": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "categorical": lambda frame: frame.astype(
        dict.fromkeys([*TEXT_COLUMNS, "y", "event", "family"], "category")
    ),
    "unused level": lambda frame: frame.astype(
        {"site": pd.CategoricalDtype(["east", *frame["site"].unique()])}
    ),
    "objects": lambda frame: frame.astype(object),
    "two-level index": lambda frame: frame.set_index(["family", "sex"], drop=False),
}


@pytest.mark.parametrize("family", ["logistic", "cox"])
@pytest.mark.parametrize("table_type", TABLE_CONVERTERS)
def test_every_table_type_gives_the_same_result(family, table_type):
    estimator = pr.ByGroup(build_family_estimator(family, add="sex"), "site")
    design = build_family_outcome(family, weights="weight", cluster="family")
    data = TABLE_CONVERTERS[table_type](INCOMPLETE)
    expected, result = estimator.fit(INCOMPLETE, design), estimator.fit(data, design)
    assert result.excluded == expected.excluded
    assert_tables_close(
        result.groups.sort_index(key=lambda index: index.astype(str)), expected.groups
    )
    assert_tables_close(
        result.predict(data, interval=True), expected.predict(INCOMPLETE, interval=True)
    )
    assert pr.assess(result, INCOMPLETE, design).kind == "apparent"


@pytest.mark.parametrize("family", FAMILIES)
def test_input_data_are_not_modified(family):
    """A write to the read-only arrays would raise an error, even if it were later reverted."""
    data = {name: DATA[name].to_numpy(float if name not in TEXT_COLUMNS else str) for name in DATA}
    for values in data.values():
        values.flags.writeable = False
    design = build_family_outcome(family, weights="weight", cluster="family")
    result = build_family_estimator(family, "revise", add="marker").fit(data, design)
    result.predict(data, interval=True), result.influence(data), result.curvature(data)
    pr.ByGroup(build_family_estimator(family), "site").fit(data, design)
    pr.assess(result, data, design, by="sex").summary()
    pr.cross_validate(build_family_estimator(family), data, design, folds=2, seed=1).summary()
    pr.screen(["x1"], data, design)
    pd.testing.assert_frame_equal(pd.DataFrame(data), DATA, check_dtype=False, check_exact=True)


def test_returned_tables_share_no_memory():
    data = DATA.copy()
    result = build_family_estimator("logistic").fit(data, "y")
    original_summary = result.summary()
    column = pr.BinaryModel.from_logit("eta").lp.evaluate(data)
    for table in (result.params, result.cov_params(), result.calibration, column):
        table.iloc[:] = 0.0
    assert result.summary() == original_summary
    assert data.equals(DATA)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    "wrap",
    [lambda estimator: estimator, pr.ClosedTest, lambda estimator: pr.ByGroup(estimator, "site")],
)
def test_results_and_saved_models_contain_no_individual_data(family, wrap, tmp_path):
    data = (
        simulate_analysis_cohort(3000)
        .rename(lambda i: f"patient{i}")
        .eval("family = family + 7770000")
    )
    result = wrap(build_family_estimator(family, add="marker")).fit(
        data, build_family_outcome(family, cluster="family")
    )
    pr.save(result, tmp_path / "model.json")
    text, pickled = (tmp_path / "model.json").read_text(), pickle.dumps(result)
    assert "patient" not in text + result.summary()
    assert b"patient" not in pickled
    assert len(pickled) < 8 * len(data)  # too small for one number per person
    for value in data[["x1", "x2", "marker", "eta"]].to_numpy().ravel().tolist()[::7]:
        assert repr(value) not in text
        assert np.float64(value).tobytes() not in pickled


def test_spline_knots_are_not_observed_values():
    data = simulate_analysis_cohort(1001)
    result = build_family_estimator("logistic", "spline", pr.BinaryModel.from_score("x1")).fit(
        data, "y"
    )
    assert not data["x1"].isin(result.model.lp.terms[-1].knots).any()


def test_loading_and_predicting_import_no_heavy_library(tmp_path):
    for family in FAMILIES:
        pr.save(
            build_family_estimator(family).fit(DATA, build_family_outcome(family)),
            tmp_path / f"{family}.json",
        )
    script = (
        "import pathlib, sys, prsrecal as pr\n"
        "for path in pathlib.Path().glob('*.json'):\n"
        "    pr.load(path).predict({'x1': [0], 'x2': [0], 'smoking': ['never']}, interval=True)\n"
        "print(*{name.partition('.')[0] for name in sys.modules})"
    )
    imported = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert "pandas" in imported.split()
    assert not {"statsmodels", "lifelines", "matplotlib"} & set(imported.split())


@pytest.mark.parametrize(
    "dtype", ["datetime64[ns, Asia/Tokyo]", "timestamp[s, tz=Asia/Tokyo][pyarrow]"]
)
def test_zoned_timestamps_keep_their_local_calendar_day(dtype):
    midnight = pd.Series([pd.Timestamp("2010-06-01", tz="Asia/Tokyo"), None], dtype=dtype)
    values = Table({"onset": midnight}, ["onset"])["onset"]
    assert values[0] == np.datetime64("2010-06-01")
    assert pd.isna(values[1])
