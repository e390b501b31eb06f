"""Test that plots have accurate, literal labels, no overlap and no global side effects."""

import subprocess
import sys
from itertools import combinations

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

import prsrecal as pr
from tests.support.plot_inspection import SOURCE, get_legend_labels, simulate_plot_cohort

NAMES = [r"$\nonsense$", "_a", "A very long name for a group, which goes on and on and on and on"]
DATA = simulate_plot_cohort(900, groups=NAMES)
UPDATE = pr.LogisticRecalibration(SOURCE)
SCORE = pr.SurvivalModel.from_coefficients({"z": 1.0})
SURVIVAL_OUTCOME = pr.TimeToEvent("time", "event", horizon=5)


@pytest.fixture(scope="module")
def assessment():
    return pr.cross_validate({NAMES[0]: SOURCE, NAMES[1]: UPDATE}, DATA, "y", 3, 1, by="g")


@pytest.fixture(scope="module")
def panel(assessment):
    axes = assessment.plot()
    axes[0].figure.draw_without_rendering()  # parsing a name as mathematics would fail here
    return axes


def test_labels_are_literal_and_include_the_evidence_kind(panel):
    for ax in panel:
        first, second = (label.split("\n")[0] for label in get_legend_labels(ax)[:2])
        assert (first, second) == (r"$\nonsense$ (external)", "_a (cross-validated)")
    assert {*NAMES[:2]} < {label.get_text() for label in panel[1].get_yticklabels()}


def test_artists_are_disjoint_and_inside_the_figure(panel):
    boxes, figure_box = [ax.get_tightbbox() for ax in panel], panel[0].figure.bbox.padded(1)
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    assert all(figure_box.contains(*box.min) and figure_box.contains(*box.max) for box in boxes)
    for ax in panel:
        ticks = [*ax.get_xticklabels()[1:], *ax.get_yticklabels()[1:-1]]
        texts = [*ax.texts, ax.get_legend(), ax.xaxis.label, *ticks]
        extents = [text.get_window_extent() for text in texts]
        assert not any(a.overlaps(b) for a, b in combinations(extents, 2))


def test_models_differ_by_more_than_colour(panel):
    first, second = panel[0].get_legend().legend_handles[:2]
    assert first.get_linestyle() != second.get_linestyle()
    assert first.get_marker() != second.get_marker()


def test_bootstrap_curves_are_labelled_apparent(ax):
    pr.plots.calibration(pr.bootstrap(UPDATE, DATA, "y", replicates=5, seed=1), ax)
    assert ax.get_title("left") == "Calibration (apparent)"
    assert get_legend_labels(ax)[0].startswith("corrected O/E")


@pytest.mark.parametrize(
    ("build_assessment", "titles"),
    [
        (
            lambda: pr.assess(pr.BinaryModel.from_score("z"), DATA, "y", "g"),
            ["AUC by g", "ROC curve"],
        ),
        (lambda: pr.assess(SCORE, DATA, pr.TimeToEvent("time", "event")), ["Harrell's C"]),
    ],
)
def test_raw_score_panel_has_only_discrimination_plots(build_assessment, titles):
    assert [ax.get_title("left") for ax in build_assessment().plot()] == [
        f"{t} (external)" for t in titles
    ]


def test_the_panel_of_a_survival_update_fills_given_axes():
    assessment = pr.cross_validate(pr.SurvivalRecalibration(SCORE), DATA, SURVIVAL_OUTCOME, 3, 1)
    axes = Figure().subplots(2, 3)
    assert assessment.plot(axes) is axes
    assert axes[0, 0].get_title("left") == "Calibration (cross-validated)"
    assert axes[1, 0].get_title("left") == "Survival by risk group (apparent)"
    assert [ax.axison for ax in axes.flat] == [True] * 4 + [False] * 2


def test_global_state_is_unchanged(assessment):
    def get_global_state():
        random_state = np.random.get_state()  # noqa: NPY002
        return (
            dict(matplotlib.rcParams),
            random_state[1].tolist(),
            random_state[2],
            pyplot.get_fignums(),
        )

    before = get_global_state()
    assessment.plot(Figure().subplots(2, 2))
    assert get_global_state() == before


def test_matplotlib_is_imported_only_on_use():
    code = "import sys, prsrecal as pr; pr.plots.panel, pr.write_report; print(*sys.modules)"
    module_names = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True
    ).stdout
    assert "prsrecal.report" in module_names.split()
    assert "matplotlib" not in module_names.split()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda assessment: pr.plots.calibration(UPDATE.fit(DATA, "y")), "takes an Assessment"),
        (lambda assessment: pr.plots.calibration(assessment, scale="logs"), "Did you mean 'log'"),
        (lambda assessment: pr.plots.calibration(assessment, group="_b"), "has no group '_b'"),
        (lambda assessment: pr.plots.roc(assessment.overall(), group="_a"), "Give `by`"),
        (lambda assessment: pr.plots.roc(assessment, Figure()), "one matplotlib Axes"),
        (lambda assessment: pr.plots.forest(assessment, "slop"), "Did you mean 'slope'"),
        (lambda assessment: pr.plots.survival_curves(assessment), "need follow-up"),
        (lambda assessment: pr.plots.risk_by_age(DATA), "risk_by_age returns"),
        (lambda assessment: pr.plots.risk_by_percentile(DATA), "risk_by_percentile returns"),
    ],
)
def test_invalid_arguments_raise_before_a_figure_opens(assessment, call, message):
    with pytest.raises(pr.InputError, match=message):
        call(assessment)
    assert not pyplot.get_fignums()
