"""Every number that a command prints in a table is in its ``--json``, under the same names."""

import pandas as pd
import pytest

from prsrecal._core.categorical import format_level
from prsrecal.cli.options import output_options
from prsrecal.display.number_formats import format_table
from prsrecal.display.rendering import Summary

BINARY_ARGUMENTS = "cohort.csv --risk published_risk --outcome disease"
SURVIVAL_ARGUMENTS = "gbsg.csv --model rotterdam.json --time years --event event --horizon 5"
COMMAND_LINES = [
    f"fit {BINARY_ARGUMENTS} --thresholds 0.075 --seed 1",
    f"fit {BINARY_ARGUMENTS} --add age --by sex --thresholds 0.2,0.05 --seed 1 --folds 3",
    f"fit {BINARY_ARGUMENTS} --closed-test",
    f"fit {BINARY_ARGUMENTS} --bootstrap 4 --seed 1",
    f"fit {SURVIVAL_ARGUMENTS} --family weibull --method refit --thresholds 0.4 --seed 1 --folds 3",
    "fit cohort.csv --score pgs --outcome disease --by site",
    f"assess {BINARY_ARGUMENTS} --thresholds 0.075",
    f"assess {BINARY_ARGUMENTS} --risk true_risk --by sex --thresholds 0.1,0.05",
]
JSON_KEY_BY_COLUMN = {"raw_se": "se"}


def iterate_json_numbers(value, path=()):
    """Yield each number in the JSON `value`, with the `path` of keys that leads to it."""
    if isinstance(value, dict):
        for key, child in value.items():
            yield from iterate_json_numbers(child, (*path, key))
    elif isinstance(value, int | float):
        yield path, value


def has_column_key(path, name):
    """Return whether a key in `path` is the column `name`, as in ``slope_lower`` or ``bse``."""
    name = JSON_KEY_BY_COLUMN.get(name, name)
    is_coefficient = name == "estimate" and path[0] == "params"
    return is_coefficient or any(
        key in (name, f"b{name}") or key.endswith(f"_{name}") for key in path
    )


@pytest.mark.parametrize("command_line", COMMAND_LINES)
def test_printed_tables_agree_with_json(run, monkeypatch, command_line):
    json_numbers, blocks = list(iterate_json_numbers(run.json(command_line))), []
    show = output_options.print_blocks
    monkeypatch.setattr(
        output_options, "print_blocks", lambda output: (blocks.extend(output), show(blocks))
    )
    printed = run(command_line).stdout
    tables = [block for block in blocks if isinstance(block, pd.DataFrame) and len(block)]
    assert len(tables) > 1
    for table in tables:
        assert Summary.from_blocks([table]) in printed
        for row, cells in zip(table.index, table.to_dict("records"), strict=True):
            names = list(map(format_level, row if isinstance(row, tuple) else [row]))
            for column, value in cells.items():
                if isinstance(value, str) or pd.isna(value):
                    continue
                paths = [path for path, number in json_numbers if number == pytest.approx(value)]
                assert any(
                    set(names) <= set(path) and has_column_key(path, column) for path in paths
                ), (
                    names,
                    column,
                    format_table(table),
                )


def test_screen_table_advises_no_flag_that_the_command_lacks(run, cohort):
    cohort.assign(separating=cohort["disease"]).to_csv("scores.csv", index=False)
    run("screen scores.csv --scores pgs,separating --outcome disease --out table.csv")
    error = pd.read_csv("table.csv", index_col="score").loc["separating", "error"]
    assert "separation" in error
    assert "firth" not in error.lower()


def test_screen_table_renders_the_variance_setting_as_a_flag(run, cohort):
    # The score is constant where PC1 is 0, so its variance model has no finite estimate.
    indicator = (cohort["PC1"] > 0).astype(float)
    scores = cohort.assign(PC1=indicator, degenerate=cohort["pgs"] * indicator)
    scores.to_csv("scores.csv", index=False)
    run("screen scores.csv --scores pgs,degenerate --pcs 1 --outcome disease --out table.csv")
    error = pd.read_csv("table.csv", index_col="score").loc["degenerate", "error"]
    assert "--mean-only" in error
    assert "variance=" not in error
