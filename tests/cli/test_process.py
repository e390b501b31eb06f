"""Tests that need a full run: the demo, the manual's shell block, imports and signals."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import prsrecal as pr

MANUAL = Path(__file__).parents[2] / "docs" / "command-line.md"
COMMANDS = ("demo", "fit", "assess", "predict", "screen", "build")


def list_imported_packages(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "prsrecal.cli", *shlex.split(arguments)]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    return set(re.findall(r"(?m)\| +(\w+)[\w.]*$", process.stderr))


def test_help_loads_no_numerical_library():
    modules = list_imported_packages("fit --help")
    assert "typer" in modules
    assert not modules & {"numpy", "pandas", "pyarrow"}


def test_predict_loads_no_fitting_library(run):
    run("fit gbsg.csv --model rotterdam.json --time years --event event --horizon 5 --out m.json")
    modules = list_imported_packages("predict gbsg.csv --model m.json --interval --out r.csv")
    assert "pandas" in modules
    assert not modules & {"statsmodels", "lifelines", "scipy", "matplotlib", "sklearn"}


def test_manual_shell_block_gives_calibrated_risks(tmp_path):
    (script,) = re.findall(r"(?s)```bash\n(.*?)```", MANUAL.read_text())
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    subprocess.run(
        ["bash", "-c", script], cwd=tmp_path, env=os.environ | {"PATH": path}, check=True
    )
    risks = pd.read_csv(tmp_path / "risks.csv").merge(pd.read_csv(tmp_path / "pheno.csv"))
    assert len(risks) == 5000
    assert risks.risk.mean() == pytest.approx(risks.disease.mean(), rel=0.02)
    assert "cross-validated" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("command", COMMANDS)
def test_every_flag_is_in_the_manual_and_every_example_uses_real_flags(run, command):
    examples, _, panels = run(f"{command} --help").stdout.partition("╭")
    flags = set(re.findall(r"(?m)^│ [* ]*(--[a-z-]+)", panels))
    assert "--help" in flags
    assert set(re.findall(r"--[a-z-]+", examples)) - {"--model"} <= flags
    assert flags <= set(re.findall(r"--[a-z-]+", MANUAL.read_text()))


def test_demo_writes_calibrated_models_and_reports(run, gbsg):
    text, output_directory = run("demo").stdout, Path("prsrecal-demo")
    assert len(text.splitlines()) < 80
    assert "Simulated data" in text
    assert sorted(p.suffix for p in output_directory.iterdir()) == sorted(
        [".html", ".json", ".png"] * 2
    )
    assert pr.load(output_directory / "gbsg.json").fit.coefficients == pytest.approx(
        [1.06], abs=0.005
    )
    test_cohort = pr.datasets.simulated_cohort(50_000, seed=99)
    means = test_cohort.assign(
        after=pr.load(output_directory / "simulated.json").predict(test_cohort)
    ).groupby("ancestry")
    before, after = (
        means[name].mean() / means.true_risk.mean() for name in ("published_risk", "after")
    )
    assert before.max() > 1.8
    assert after.tolist() == pytest.approx([1] * 5, abs=0.2)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
@pytest.mark.parametrize(("name", "code"), [("SIGTERM", 143), ("SIGHUP", 129), ("SIGINT", 130)])
def test_a_signal_leaves_no_partial_file_of_risks(run, name, code):
    script = f"""
import os, signal, prsrecal
from prsrecal.cli import main
signal.signal(signal.{name}, signal.default_int_handler if {code} == 130 else signal.SIG_DFL)
def send_signal(*_, **__):
    assert any(file.startswith(".") for file in os.listdir())
    signal.raise_signal(signal.{name})
prsrecal.BinaryModel.predict = send_signal
main()
"""
    before = set(Path().iterdir())
    arguments = shlex.split("predict cohort.csv --model published.json --out risks.csv")
    assert subprocess.run([sys.executable, "-c", script, *arguments]).returncode == code
    assert set(Path().iterdir()) == before
