"""Write a self-contained HTML report of aggregate results, for printing or export."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from prsrecal._core.arguments import convert_to_list
from prsrecal._core.atomic_writes import write_atomically
from prsrecal._core.columns import TableLike
from prsrecal._core.exceptions import require
from prsrecal.assessment.assessment import Assessment
from prsrecal.assessment.decisions import Thresholds, validate_thresholds
from prsrecal.data.predictors import Predictors, convert_to_terms
from prsrecal.display.disclosure import MIN_COUNT, DisclosureRule
from prsrecal.models import ModelLike
from prsrecal.report import manuscript_files, page, sections
from prsrecal.report.report_data import ContentOptions, ReportData

if TYPE_CHECKING:
    from prsrecal.files import FlowStep

__all__ = ["write_report"]


def write_report(
    thing: Assessment | ModelLike,
    path: str | os.PathLike[str],
    *,
    data: TableLike | None = None,
    by: str | None = None,
    seed: int | None = None,
    folds: int = 10,
    new_people: bool = False,
    min_count: int = MIN_COUNT,
    flow: Sequence[FlowStep] | None = None,
    title: str | None = None,
    labels: Mapping[Any, str] | None = None,
    time_unit: str | None = None,
    characteristics: Sequence[str] | None = None,
    score: Predictors | None = None,
    thresholds: Thresholds | None = None,
    tables: str | os.PathLike[str] | None = None,
    figures: str | os.PathLike[str] | None = None,
) -> Path:
    """Write a report: the verdict, participants, score, calibration, groups and net benefit.

    It ends with the equation, the methods, the TRIPOD+AI items that it covers, the versions and the
    seed. It holds no script, loads nothing, and shows no person's data.

    Parameters
    ----------
    thing : Assessment, result or model
        An assessment is shown as it is, beside the source of each update in it. A result needs
        `data` for its plots; without them, the report says what it lacks. A model has only its
        equation and the record of its fit.
    path : path
        The HTML file, which is replaced atomically.
    data : table, optional
        For a result. In the data that it was fitted to, its estimator is cross-validated against
        the source. In any other data, its model is assessed as it stands. For an assessment, the
        table that it was made from, if that is needed for `characteristics`.
    by : str, optional
        A column of groups. The default is the assessment's, or that of a `ByGroup`.
    seed, folds : int
        For that cross-validation. Without a seed, one is drawn and reported.
    new_people : bool
        As in `assess`, for a result with other `data` than it was fitted to.
    min_count : int
        Counts of people or events under this are hidden, and so is any figure or plotted point
        that would give one away. 0 hides nothing.
    flow : sequence of FlowStep, optional
        The steps that led to the data, from ``join_tables(...).flow``.
    title : str, optional
        The page's heading. The default names the type of report and the outcome.
    labels, time_unit : optional
        Display labels, as in `Assessment.labelled`. Equations keep the columns' names.
    characteristics : list of str, optional
        The columns in the table of participants. The default is those that the analysis read.
    score : str or term, or a list of them, optional
        Those whose distribution, ratio per SD and percentiles are shown. The default is up to three
        that are used without risks, are ancestry-adjusted, or are named like ``pgs`` or ``prs``.
    thresholds : float or sequence of float, optional
        Risks at which to show sensitivity and the like, and reclassification.
    tables, figures : path, optional
        Output directories for each table as ``table-*.csv``, and each plot as ``figure-*.pdf``
        and ``.png``. They show what the page does, with the same counts hidden.

    Returns
    -------
    Path

    Examples
    --------
    >>> import prsrecal as pr
    >>> cohort = pr.datasets.simulated_cohort(5000)
    >>> source = pr.BinaryModel.from_risk("published_risk")
    >>> result = pr.LogisticRecalibration(source).fit(cohort, "disease")
    >>> path = pr.write_report(result, getfixture("tmp_path") / "r.html", data=cohort, seed=1)
    >>> "risks are too high overall" in path.read_text(encoding="utf-8")
    True
    """
    rule = DisclosureRule(min_count)
    require(isinstance(path, str | os.PathLike), "Give the report's `path` as a file's name.")
    # Open `path` first, so that an invalid path fails before the cross-validation runs.
    with write_atomically(path) as temporary_path:
        is_data_descriptive_only = characteristics is not None and isinstance(thing, Assessment)
        analysis_data = None if is_data_descriptive_only else data
        report = ReportData.from_subject(thing, analysis_data, by, seed, folds, new_people)
        report = report.with_labels(labels, time_unit)
        contents = ContentOptions(
            flow or (),
            None if characteristics is None else convert_to_list(characteristics),
            data,
            None if score is None else convert_to_terms(score),
            [] if thresholds is None else validate_thresholds(thresholds).tolist(),
        )
        contents.validate_against(report)
        report_sections = sections.build_sections(report, rule, contents)
        html = page.render_page(title or report.title, report_sections)
        temporary_path.write_text(html, "utf-8", errors="replace")
        if tables is not None:
            manuscript_files.write_tables(report_sections, tables)
        if figures is not None:
            manuscript_files.write_figures(report_sections, figures)
    return Path(path)
