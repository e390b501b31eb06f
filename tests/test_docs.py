"""The examples in the README and the manual run, and their links and API lists are valid."""

import inspect
import pydoc
import re
from importlib import import_module
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import prsrecal as pr

ROOT = Path(__file__).resolve().parents[1]
MODULES = ("plots", "terms", "datasets", "equations", "files")
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]


def extract_examples(page):
    """Return each Python block of `page`, with the output block that follows it, if any."""
    pattern = r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?"
    return re.findall(pattern, page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if extract_examples(page)], ids=lambda page: page.name
)
def test_examples_print_the_documented_output(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for code, expected_output in extract_examples(page):
        exec(compile(code, page.name, "exec"), namespace)
        printed = capsys.readouterr().out
        assert not expected_output or printed.split() == expected_output.split()
    plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_ci_runs_the_readmes_test_command():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    (command,) = re.findall(r"^python3 .*pytest.*$", readme, re.MULTILINE)
    assert command in (ROOT / ".ci" / "run").read_text(encoding="utf-8")


def collect_public_callables():
    """Return every exported function and class, by its name relative to prsrecal."""
    modules = {"": pr, **{f"{module}.": import_module(f"prsrecal.{module}") for module in MODULES}}
    members = {
        prefix + name: getattr(module, name)
        for prefix, module in modules.items()
        for name in module.__all__
    }
    return {name: member for name, member in members.items() if callable(member)}


def test_api_reference_lists_every_public_name():
    listed = set((ROOT / "docs" / "api.rst").read_text(encoding="utf-8").split())
    assert set(collect_public_callables()) - listed == {"files.read_table", "files.join_tables"}


def test_signatures_do_not_expand_type_aliases():
    functions = [
        member for member in collect_public_callables().values() if inspect.isfunction(member)
    ]
    for owner in filter(inspect.isclass, collect_public_callables().values()):
        functions += [method for _, method in inspect.getmembers(owner, inspect.isroutine)]
    help_texts = [pydoc.render_doc(function, renderer=pydoc.plaintext) for function in functions]
    assert [
        text[:60]
        for text in help_texts
        if "Annotated[" in text or "prsrecal.models.term_classes." in text
    ] == []
    assert len(str(inspect.signature(pr.terms.log))) < 40
