"""The ``prsrecal demo`` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import prsrecal as pr
from prsrecal._core.exceptions import InputError
from prsrecal.cli.command import print_to_stderr
from prsrecal.cli.options.output_options import check_outputs, print_blocks, save_plot_panel

if TYPE_CHECKING:
    import pandas as pd

    from prsrecal.display.blocks import DisplayBlock

type _Example = tuple[str, list[DisplayBlock], pr.Result, pr.Assessment]
"""A title, the blocks to print, the fitted update and its assessment."""
_SEED = 1
_FILE_DESCRIPTIONS = {
    ".json": "the updated model",
    ".png": "before and after",
    ".html": "the full report",
}


def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The directory to write to.")] = Path(
        "prsrecal-demo"
    ),
) -> None:
    """Run two worked examples, and save their models, plots and reports.

    A clinical risk and a polygenic score in simulated people, and a published model in a trial.
    """
    examples = {"simulated": _run_polygenic_example, "gbsg": _run_survival_example}
    output_files = {
        out / f"{name}{suffix}": description
        for name in examples
        for suffix, description in _FILE_DESCRIPTIONS.items()
    }
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot create the directory {out}: {error.strerror}.") from error
    check_outputs(output_files, [])
    for number, (name, example) in enumerate(examples.items(), 1):
        print_to_stderr(f"Running example {number} of {len(examples)}...")
        title, blocks, result, assessment = example()
        pr.save(result, out / f"{name}.json")
        save_plot_panel(assessment, out / f"{name}.png", title)
        pr.write_report(assessment, out / f"{name}.html", title=title)
        _print_section(f"{number}. {title}", blocks)
    width = max(len(str(path)) for path in output_files)
    typer.echo("Saved\n-----")
    typer.echo(
        "\n".join(
            f"  {path!s:{width}}  {description}" for path, description in output_files.items()
        )
    )
    typer.echo("\nFor your own data, start with: prsrecal fit --help")


def _print_section(title: str, blocks: list[DisplayBlock]) -> None:
    """Print `blocks` (paragraphs, tables and equations) under the heading `title`."""
    from prsrecal.display.blocks import Heading

    print_blocks([Heading(title), *blocks])
    typer.echo()


def _run_survival_example() -> _Example:
    """Recalibrate the Rotterdam model in the GBSG trial, and cross-validate the update.

    Return the title, the content to print, the fitted update and its assessment.
    """
    import pandas as pd

    from prsrecal.display.blocks import Code
    from prsrecal.display.disclosure import DisclosureRule
    from prsrecal.updating.suppressed_cohort import SuppressedCohort

    cohort, source = pr.datasets.gbsg(), pr.datasets.rotterdam_model()
    outcome = pr.TimeToEvent("years", "event", horizon=5)
    estimator = pr.SurvivalRecalibration(source)
    assessment = pr.cross_validate(
        {"before": source, "after": estimator}, cohort, outcome, seed=_SEED
    )
    result = assessment.results["after"]
    blocks = [
        "The published Rotterdam model of recurrence or death within five years of breast cancer "
        "surgery, recalibrated by Cox regression in a German trial: "
        + SuppressedCohort(result, DisclosureRule()).describe_people(),
        pd.concat([result.params, result.bse, result.conf_int()], axis=1),
        Code(result.model.equation()),
        "Observed over expected risk (oe_ratio) and the calibration slope are 1 when a model is "
        "right. This one was right already, and the update leaves it nearly as it was. With 95% "
        "intervals, and 'after' cross-validated:",
        _build_comparison_table(assessment, ["oe_ratio", "slope", "harrell_c"]),
    ]
    return "Real data: the Rotterdam model in the GBSG cohort", blocks, result, assessment


def _run_polygenic_example() -> _Example:
    """Add a polygenic score to a clinical risk by ancestry, in simulated people.

    Return the title, the content to print, the fitted update and its held-out assessment.
    """
    from prsrecal.display.number_formats import format_interval

    cohort = pr.datasets.simulated_cohort(80_000, seed=_SEED)
    training, held_out = cohort.iloc[::2], cohort.iloc[1::2]
    clinical = pr.BinaryModel.from_risk("clinical_risk")
    score = pr.adjust_ancestry("pgs", ["PC1", "PC2", "PC3", "PC4"], reference=training)
    update = pr.ByGroup(pr.LogisticRecalibration(clinical, add=score), "ancestry")
    result = update.fit(training, "disease")
    models: dict[str, Any] = {"before": clinical, "after": result}
    assessment = pr.assess(models, held_out, "disease", by="ancestry", new_people=True)
    gain = assessment.overall().differences.loc[("after - recalibrated", "auc")]
    blocks = [
        "No one here is real. A clinical risk that was made for Europeans is recalibrated by "
        f"ancestry in {result.n:,} simulated people, and a polygenic score is added to it. "
        f"Observed over expected events in {assessment.n:,} other people, where 1 is right:",
        _build_comparison_table(assessment, ["oe_ratio"]).droplevel("measure"),
        "Before, some ancestries had many more events than predicted, and others far fewer. Beyond "
        "that repair, the score raises the AUC by "
        f"{format_interval(gain, 3, minus='-')}. Its log odds ratio per SD differs by ancestry, "
        "and is partly pooled:",
        result.groups[["n", "events", str(score)]],
    ]
    return "Simulated data: a clinical risk and a polygenic score", blocks, result, assessment


def _build_comparison_table(assessment: pr.Assessment, measures: list[str]) -> pd.DataFrame:
    """Tabulate the performance `measures` of `assessment` before and after recalibration.

    Each entry is an estimate with its confidence interval, as text.
    """
    import pandas as pd

    from prsrecal.display.number_formats import format_interval

    table = assessment.metrics[assessment.metrics.index.isin(measures, level="measure")]
    cells = table.apply(format_interval, minus="-", axis=1)
    return pd.DataFrame({name: cells[name] for name in ("before", "after")})
