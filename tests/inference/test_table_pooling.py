"""`pool_tables` against Rubin's rules worked by hand."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from prsrecal.display.tables import EstimateColumns, TableSchema
from prsrecal.inference.estimates import Estimate
from prsrecal.inference.imputation_pooling import pool_estimates, pool_tables

Z = stats.norm.ppf(0.975)
SCHEMA = TableSchema(
    estimates=(EstimateColumns("ratio", scale="log"),), counts=("n",), labels=("name",)
)


def build_table(log_ratio, count, index=("a",)):
    ratio, lower, upper = np.exp(log_ratio + np.array([0, -Z, Z]) * 0.5)
    columns = {"name": "x", "n": count, "ratio": ratio, "lower": lower, "upper": upper}
    return pd.DataFrame(columns, index=list(index))


@given(st.permutations(["name", "n", "ratio", "lower", "upper"]))
def test_ratio_is_pooled_on_log_scale_in_any_column_order(order):
    copies = [build_table(log_ratio, 10 + log_ratio)[order] for log_ratio in (0, 1, 2)]
    # Within variance 1/4, between variance 1, and m = 3.
    total, df = 1 / 4 + 4 / 3, 2 * (1 + 3 / 16) ** 2
    margin = stats.t.ppf(0.975, df) * np.sqrt(total)
    pooled = pool_tables(copies, SCHEMA)
    assert list(pooled) == order
    assert pooled.loc["a", ["name", "n"]].tolist() == ["x", 11]
    expected = np.exp([1, 1 - margin, 1 + margin])
    assert pooled.loc["a", ["ratio", "lower", "upper"]].tolist() == pytest.approx(expected)


def test_row_absent_from_a_copy_counts_zero_and_has_no_estimate():
    pooled = pool_tables([build_table(0, 8), build_table(0, 8, "ab")], SCHEMA)
    assert pooled["n"].to_dict() == {"a": 8, "b": 4}
    assert pooled["ratio"].isna().to_dict() == {"a": False, "b": True}


def test_each_measure_uses_its_declared_scale():
    copies = [dict.fromkeys(["ratio", "slope"], Estimate(x, 0.5, x / 2, x * 2)) for x in (1, 4)]
    copies[0]["absent"] = Estimate(1.0)
    pooled = pool_estimates(copies, {"ratio": "log"})
    assert {name: value.estimate for name, value in pooled.items()} == pytest.approx(
        {"ratio": 2, "slope": 2.5}
    )
    assert pooled["slope"].se == pytest.approx(np.sqrt(0.25 + 1.5 * 4.5))
