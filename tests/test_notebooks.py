"""The notebooks run and reproduce their stored tables, which their prose quotes.

To store new outputs, run ``TQDM_DISABLE=1 jupyter execute --inplace notebooks/*.ipynb``, and read
the prose against them.
"""

import re
from pathlib import Path

import nbclient
import nbformat
import pytest

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
parametrize_notebooks = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def read_notebook(path):
    """Read the notebook at `path`."""
    return nbformat.read(path, as_version=4)


def list_outputs(notebook):
    """Return the outputs of every cell of `notebook`."""
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def get_output_text(output):
    """Return the stream or plain text of a cell's `output`."""
    return output.get("text") or output.get("data", {}).get("text/plain", "")


def extract_table_numbers(notebook):
    """Return the numeric cells of each pandas table in `notebook`, as displayed strings."""
    html_outputs = [
        output.get("data", {}).get("text/html", "") for output in list_outputs(notebook)
    ]
    tables = [html for html in html_outputs if html.startswith("<div>\n<style scoped>")]
    return [re.findall(r"<td>(-?\d+\.?\d*)</td>", table) for table in tables]


def make_approximation(number):
    """Return a matcher for the string `number`, to one unit in its last decimal.

    Rounding can differ between machines. Integers must match exactly.
    """
    decimals = len(number.partition(".")[2])
    return pytest.approx(float(number), abs=1.01 * 10**-decimals if decimals else 0)


def test_there_are_five_notebooks():
    assert len(NOTEBOOKS) == 5


@parametrize_notebooks
def test_notebook_reproduces_stored_tables_without_warnings(path, tmp_path, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "module://matplotlib_inline.backend_inline")
    resources = {"metadata": {"path": tmp_path}}
    executed = nbclient.NotebookClient(
        read_notebook(path), timeout=300, resources=resources
    ).execute()

    assert not [
        get_output_text(output)
        for output in list_outputs(executed)
        if "Warning: " in get_output_text(output)
    ]
    assert any("image/png" in output.get("data", {}) for output in list_outputs(executed))
    stored_tables = extract_table_numbers(read_notebook(path))
    assert stored_tables
    for actual, expected in zip(extract_table_numbers(executed), stored_tables, strict=True):
        assert [float(number) for number in actual] == [
            make_approximation(number) for number in expected
        ]


@parametrize_notebooks
def test_notebook_is_stored_as_one_sequential_run_without_errors(path):
    notebook = read_notebook(path)
    nbformat.validate(notebook)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    for output in list_outputs(notebook):
        assert output.output_type != "error"
        assert output.get("name") != "stderr"
        assert not re.search(r"(?<![\w.])/\w+/\w|[A-Z]:\\", get_output_text(output)), (
            "a path is stored"
        )
    assert path.stat().st_size < 500_000


@parametrize_notebooks
def test_relative_links_resolve(path):
    prose = "\n".join(
        cell.source for cell in read_notebook(path).cells if cell.cell_type == "markdown"
    )
    targets = re.findall(r"\]\((?!http)([^)]+)\)", prose)
    assert [target for target in targets if not (path.parent / target).is_file()] == []
