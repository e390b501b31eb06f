"""Global test configuration and shared fixtures."""

from pathlib import Path

import hypothesis
import matplotlib
import pytest

matplotlib.use("Agg")
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def external_data_directory():
    """Return the directory of third-party data sets, or skip the test if it is absent."""
    data_directory = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not data_directory.is_dir():
        pytest.skip("the directory of third-party data sets is absent")
    return data_directory
