"""A directory of small input files, and a fixture that runs commands in it."""

import json
import shlex
import shutil

import pytest
from typer.testing import CliRunner

import prsrecal as pr
from prsrecal.cli import app


class CommandRunner:
    """A runner of command lines in the test process."""

    def __call__(self, command, code=0):
        result = CliRunner().invoke(app, shlex.split(command), catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    def json(self, command):
        """Run `command` with ``--json``, and parse its output as strict JSON."""

        def reject_constant(constant):
            raise AssertionError(f"{constant} is not JSON")

        return json.loads(self(f"{command} --json").stdout, parse_constant=reject_constant)

    def get_error(self, command):
        """Run `command`, require exit code 2, and return the last line of standard error."""
        result = self(command, code=2)
        assert not result.stdout
        return result.stderr.splitlines()[-1]


@pytest.fixture(scope="session")
def cohort():
    people = pr.datasets.simulated_cohort(3000, seed=2)
    return people.assign(site=people.index % 3, family=people.index // 4, w=1 + people.index % 2)


@pytest.fixture(scope="session")
def gbsg():
    trial = pr.datasets.gbsg()
    return trial.assign(risk5=pr.datasets.rotterdam_model().predict(trial, horizon=5))


@pytest.fixture(scope="session")
def _input_directory(tmp_path_factory, cohort, gbsg):
    directory = tmp_path_factory.mktemp("files")
    cohort.to_csv(directory / "cohort.csv", index=False)
    gbsg.to_csv(directory / "gbsg.csv", index=False)
    pr.save(pr.datasets.rotterdam_model(), directory / "rotterdam.json")
    pr.save(pr.BinaryModel.from_risk("published_risk"), directory / "published.json")
    for name, rates in zip(("incidence", "mortality"), pr.datasets.simulated_rates(), strict=True):
        rates.to_csv(directory / f"{name}.csv", index=False)
    return directory


@pytest.fixture
def run(_input_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(_input_directory, tmp_path / "work"))
    return CommandRunner()
