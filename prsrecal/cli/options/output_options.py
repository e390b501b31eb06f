"""The options that send results to the terminal, JSON, an image file or a report."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import prsrecal as pr
from prsrecal import files
from prsrecal._core.atomic_writes import write_atomically
from prsrecal._core.exceptions import InputError, warn
from prsrecal._core.messages import Message, format_row_count
from prsrecal.cli.command import (
    define_option,
    define_switch,
    drop_unset_options,
    parse_float_list,
    print_to_stderr,
    reject_options,
    split_option_values,
)
from prsrecal.cli.flag_names import render_with_flags

if TYPE_CHECKING:
    from prsrecal.cli.options.input_options import ReaderOptions
    from prsrecal.display.blocks import DisplayBlock
    from prsrecal.display.disclosure import DisclosureRule

OUTPUT, RESAMPLING = "Output", "Resampling"
Seed = Annotated[int | None, define_option(RESAMPLING, "Makes resampling repeatable.", "N")]
NewPeople = Annotated[
    bool,
    define_switch(
        "Source", "A model that prsrecal fitted saw none of these people.", "--new-people"
    ),
]
Jobs = Annotated[int | None, define_option(RESAMPLING, "Processes; -1 for all. Default 1.", "N")]
AlongColumns = Annotated[
    list[str] | None, define_option("Groups", "Check calibration along numbers or dates.", "COLS")
]
MinCount = Annotated[
    int | None, define_option(OUTPUT, "Hide counts under this; 0 hides nothing. Default 10.", "N")
]
_IMAGE_SUFFIXES = (".png", ".pdf", ".svg")


@dataclass(frozen=True)
class OutputOptions:
    """The output options of ``fit`` and ``assess``."""

    report: Annotated[Path | None, define_option(OUTPUT, "Write an HTML report.", "FILE")] = None
    min_count: MinCount = None
    title: Annotated[str | None, define_option(OUTPUT, "The report's title.", "TEXT")] = None
    plot: Annotated[
        Path | None, define_option(OUTPUT, "Draw the assessment, as .png, .pdf or .svg.", "FILE")
    ] = None
    thresholds: Annotated[
        list[str] | None, define_option(OUTPUT, "Risks at which people would be flagged.", "P,P")
    ] = None
    label: Annotated[
        list[str] | None,
        define_option(OUTPUT, "Your words for a column, level or model. Repeat it.", "NAME=TEXT"),
    ] = None
    time_unit: Annotated[str | None, define_option(OUTPUT, "Of follow-up, as years.", "WORD")] = (
        None
    )
    characteristics: Annotated[
        list[str] | None, define_option(OUTPUT, "The report's table of participants.", "COLS")
    ] = None
    tables: Annotated[
        Path | None, define_option(OUTPUT, "Save the report's tables as CSV.", "DIR")
    ] = None
    figures: Annotated[
        Path | None, define_option(OUTPUT, "Save its plots as PDF and PNG.", "DIR")
    ] = None
    predictions: Annotated[
        Path | None,
        define_option(OUTPUT, "Write each person's assessed, or held-out, risks.", "FILE"),
    ] = None
    json: Annotated[
        bool, define_switch(OUTPUT, "Print JSON in place of the summary.", "--json")
    ] = False

    def __post_init__(self) -> None:
        """Raise `InputError` for output options that are invalid or lack a required --report."""
        if not self.report:
            reject_options(
                "without --report", title=self.title, characteristics=self.characteristics
            )
            reject_options("without --report", tables=self.tables, figures=self.figures)
        if invalid := [entry for entry in self.label or () if "=" not in entry]:
            raise InputError(
                f"--label takes a name and its text, as cad=Angina; got {invalid[0]!r}."
            )
        if self.predictions:
            files.table_format(self.predictions)
        build_disclosure_rule(self.min_count)
        if self.plot and self.plot.suffix.lower() not in _IMAGE_SUFFIXES:
            raise InputError(
                f"Cannot tell the format of {self.plot}. End it in .png, .pdf or .svg."
            )
        if not all(0 < risk < 1 for risk in parse_float_list("--thresholds", self.thresholds)):
            raise InputError("--thresholds takes risks between 0 and 1: 0.1 for 10%.")

    @property
    def rule(self) -> DisclosureRule:
        """The disclosure rule that suppresses counts of people or events below ``--min-count``."""
        return build_disclosure_rule(self.min_count)

    @property
    def needs_assessment(self) -> bool:
        """Whether --report, --plot, --thresholds or --predictions requires an assessment."""
        return bool(self.report or self.plot or self.thresholds or self.predictions)

    def check_outputs(self, others: Iterable[Path | None], inputs: Sequence[Path]) -> None:
        """Refuse any output, including `others`, that would replace one of `inputs` or another."""
        outputs = [*others, self.report, self.plot, self.predictions]
        check_outputs(outputs, inputs)
        for directory, prefix in ((self.tables, "table-"), (self.figures, "figure-")):
            if directory is None:
                continue
            for path in filter(None, [*inputs, *outputs]):
                if path.name.startswith(prefix) and path.resolve().parent == directory.resolve():
                    raise InputError(
                        f"Files in {directory} could replace {path}. Choose another directory."
                    )

    def list_characteristic_columns(
        self, paths: Sequence[Path], reading: ReaderOptions, has_birth_date: bool
    ) -> list[str]:
        """Return the columns to read for the report's table of participant characteristics.

        They are those of ``--characteristics``. If `has_birth_date`, ``age`` is omitted, because it
        is computed from dates, unless a file in `paths`, opened with `reading`, has that column.
        """
        names = split_option_values(self.characteristics)
        is_age_derived = (
            has_birth_date and "age" in names and not reading.find_present_columns(paths, ["age"])
        )
        return [name for name in names if not (is_age_derived and name == "age")]

    def apply_labels(self, assessment: pr.Assessment) -> pr.Assessment:
        """Return `assessment` with the display labels of ``--label`` and ``--time-unit``."""
        pairs = (entry.partition("=") for entry in self.label or ())
        labels = {name.strip(): text.strip() for name, _, text in pairs}
        return (
            assessment.labelled(labels, self.time_unit) if labels or self.time_unit else assessment
        )

    def build_assessment_output(
        self, assessment: pr.Assessment
    ) -> tuple[list[DisplayBlock], dict[str, Any]]:
        """Return the text and tables to print for `assessment`, and its fields for ``--json``."""
        from prsrecal.assessment.assessment_summary import summarize_decisions
        from prsrecal.cli.json_output import build_assessment_fields

        blocks = assessment.summary(self.rule.min_count).blocks
        thresholds = parse_float_list("--thresholds", self.thresholds)
        fields = build_assessment_fields(assessment, self.rule, thresholds)
        return blocks + summarize_decisions(fields, self.rule), fields

    def write_files(
        self, assessment: pr.Assessment, joined: files.Joined, data: Any, score: Any = None
    ) -> None:
        """Write the requested predictions, report and plot of `assessment`.

        `joined` has the cohort's IDs and participant flow, and `data` is its table or the imputed
        copies of it. `score` lists the polygenic score terms to describe in the report.
        """
        if self.predictions:
            risks, people = assessment.predictions, getattr(data, "copies", [data])[0]
            risks = risks.rename(columns={name: f"{name}_predicted" for name in joined.ids})
            table = people.loc[risks.index, joined.ids].join(risks)
            if not joined.ids:
                table.insert(0, "row", table.index + 1, allow_duplicates=True)
            print_to_stderr(
                f"Wrote {format_row_count(files.write_table(table, self.predictions))} to "
                f"{self.predictions}"
            )
        if self.report:
            options = drop_unset_options(
                min_count=self.min_count,
                title=self.title,
                characteristics=split_option_values(self.characteristics),
                score=score,
                thresholds=parse_float_list("--thresholds", self.thresholds),
                tables=self.tables,
                figures=self.figures,
            )
            characteristics_data = data if self.characteristics else None
            pr.write_report(
                assessment, self.report, data=characteristics_data, flow=joined.flow, **options
            )
            for path in dict.fromkeys(filter(None, [self.report, self.tables, self.figures])):
                print_to_stderr(f"Wrote {path}")
        if self.plot:
            self._write_plot(assessment, self.plot)

    def _write_plot(self, assessment: pr.Assessment, path: Path) -> None:
        """Save the plots of `assessment` to `path`, with small counts suppressed.

        If the cohort is too small for the disclosure rule, warn and write nothing.
        """
        from prsrecal.assessment.suppressed_assessment import SuppressedAssessment
        from prsrecal.display.disclosure import describe_small_cohort

        suppressed = SuppressedAssessment(assessment, self.rule)
        if suppressed.cohort.is_reportable:
            save_plot_panel(suppressed.plot_source, path)
            print_to_stderr(f"Wrote {path}")
        else:
            warn(t"No plot was drawn. {describe_small_cohort(self.rule)}")

    def print_output(self, blocks: Iterable[DisplayBlock], fields: Mapping[str, Any]) -> None:
        """Print `fields` as JSON if ``--json`` is set, or else the text and tables `blocks`."""
        from prsrecal.display.rendering import render_json

        if self.json:
            typer.echo(render_json(fields))
        else:
            print_blocks(blocks)


def build_disclosure_rule(min_count: int | None) -> DisclosureRule:
    """Return the rule that suppresses counts below `min_count`, or the default rule if None."""
    from prsrecal.display.disclosure import DisclosureRule

    return DisclosureRule() if min_count is None else DisclosureRule(min_count)


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Refuse any of `outputs` that would replace one of `inputs` or an earlier output."""
    protected_paths = list(filter(None, inputs))
    for path in filter(None, outputs):
        files.check_output(path, protected_paths)
        protected_paths.append(path)


def print_blocks(blocks: Iterable[DisplayBlock]) -> None:
    """Print `blocks` (headings, paragraphs and tables) as text, naming arguments by their flags."""
    from prsrecal.display.rendering import Summary

    reworded = (
        render_with_flags(block) if isinstance(block, Message) else block for block in blocks
    )
    typer.echo(Summary.from_blocks(reworded))


def save_plot_panel(assessment: Any, path: Path, title: str | None = None) -> None:
    """Save the standard panel of plots of `assessment` to `path`, under an optional `title`."""
    import matplotlib
    import numpy as np

    matplotlib.use("Agg")
    from matplotlib import pyplot

    figure = np.asarray(pr.plots.panel(assessment)).ravel()[0].figure
    if title:
        figure.suptitle(title, fontsize="x-large", parse_math=False)
    try:
        with write_atomically(path) as temporary_path:
            figure.savefig(temporary_path, dpi=150)
    finally:
        pyplot.close(figure)
