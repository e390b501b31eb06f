import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure


@pytest.fixture
def ax():
    return Figure((4.6, 4.4), layout="constrained").subplots()


@pytest.fixture(autouse=True)
def _close_figures():
    pyplot.close("all")  # other tests and doctests leave theirs open
    yield
    pyplot.close("all")
