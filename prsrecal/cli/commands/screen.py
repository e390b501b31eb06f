"""The ``prsrecal screen`` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from prsrecal import files
from prsrecal._core.exceptions import InputError, warn
from prsrecal._core.messages import format_row_count
from prsrecal.cli.command import (
    define_option,
    drop_unset_options,
    print_to_stderr,
    reject_options,
    split_option_values,
)
from prsrecal.cli.commands.predict import TABLE_HELP
from prsrecal.cli.flag_names import render_with_flags
from prsrecal.cli.options.ancestry_options import (
    MeanOnlyOption,
    PcsOption,
    ReferenceOption,
    build_panel_join_options,
    parse_component_names,
    read_reference_panel,
)
from prsrecal.cli.options.input_options import InputPathsArgument, ReaderOptions, RequiredColumns
from prsrecal.cli.options.outcome_options import OutcomeOptions
from prsrecal.cli.options.output_options import (
    OUTPUT,
    MinCount,
    build_disclosure_rule,
    check_outputs,
    print_blocks,
)

if TYPE_CHECKING:
    import pandas as pd

_SCORES = "Scores"
_PRINTED_RANKS = 10


def screen(
    paths: InputPathsArgument,
    outcome: OutcomeOptions,
    *,
    scores: Annotated[
        list[str] | None,
        define_option(
            _SCORES, "Columns, or patterns such as 'PGS*'. Default: those named as scores.", "COLS"
        ),
    ] = None,
    covariates: Annotated[
        list[str] | None, define_option(_SCORES, "Adjust for these.", "COLS")
    ] = None,
    categorical: Annotated[
        list[str] | None, define_option(_SCORES, "Covariates whose numbers are codes.", "COLS")
    ] = None,
    by: Annotated[str | None, define_option(_SCORES, "Rank within each group.", "COL")] = None,
    pcs: PcsOption = None,
    reference: ReferenceOption = None,
    mean_only: MeanOnlyOption = False,
    jobs: Annotated[
        int | None, define_option(_SCORES, "Processes; -1 for all. Default 1.", "N")
    ] = None,
    out: Annotated[Path, define_option(OUTPUT, TABLE_HELP, "FILE")],
    min_count: MinCount = None,
    reading: ReaderOptions,
) -> None:
    """Recalibrate many scores against one outcome, and rank them.

    The table has a row per score, with the reason if it failed.

    \b
    Every score in pgsc_calc's output, beyond age and sex:
      prsrecal screen aggregated_scores.txt.gz pheno.csv --outcome cad \\
        --covariates age,sex --jobs 4 --out ranking.csv

    \b
    The same, with each score adjusted for ancestry on the reference panel:
      prsrecal screen pgs.txt.gz popsimilarity.txt.gz pheno.csv --outcome cad \\
        --pcs 4 --reference pgs.txt.gz --reference popsimilarity.txt.gz \\
        --out ranking.csv
    """
    if not pcs:
        reject_options("without --pcs", mean_only=mean_only)
    check_outputs([out], [*paths, *(reference or ())])
    files.table_format(out)
    rule = build_disclosure_rule(min_count)
    definition = outcome.definition
    score_patterns, covariate_names = split_option_values(scores), split_option_values(covariates)
    pc_columns = parse_component_names(pcs)
    columns = RequiredColumns(numeric=pc_columns.copy())
    columns.add_covariates(
        columns.resolve_term_columns(covariate_names, reading, paths),
        split_option_values(categorical),
    )
    columns.add_groups(by)
    joined = outcome.read_cohort(paths, reading, columns, reads_candidate_ids=False)
    data = reading.open_score_files(paths, joined, score_patterns)
    selection_note = "" if score_patterns else " (chosen by name; give --scores for others)"
    print_to_stderr(f"Scores to screen: {len(data.scores):,}{selection_note}")
    options = drop_unset_options(covariates=covariate_names, by=by, n_jobs=jobs, pcs=pc_columns)
    if reference:
        reference_table = read_reference_panel(reference, pc_columns, reading)
        join_options = build_panel_join_options(reference, reading)
        options["reference"] = files.ScoreFiles(
            reference, reference_table, data.scores, **join_options
        )
    from prsrecal.assessment.score_tables.screening import screen_with_messages
    from prsrecal.display.disclosure import describe_hidden_rows
    from prsrecal.display.suppression import suppress_small_counts
    from prsrecal.display.tables import SCREEN_TABLE, TypedTable

    table = screen_with_messages(data.scores, data, definition, variance=not mean_only, **options)
    table["error"] = table["error"].map(render_with_flags, na_action="ignore")
    if len(errors := table["error"].dropna()) == len(table):
        raise InputError(f"No score could be fitted. {errors.iloc[0]}")
    suppressed = suppress_small_counts(TypedTable(table, SCREEN_TABLE), rule)
    if not suppressed.is_complete:
        warn(describe_hidden_rows("rows", rule))
    table = suppressed.frame
    if failure_count := table["error"].count():
        warn(
            f"No fit in {format_row_count(failure_count)} of {len(table):,}; the column 'error' "
            "says why."
        )
    print_to_stderr(
        f"Wrote {format_row_count(files.write_table(table.reset_index(), out))} to {out}"
    )
    print_blocks([_select_top_scores(table)])


def _select_top_scores(table: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of `table`, a ranking of risk scores, with rank 1 to 10, for printing.

    The coefficient, standard error, z statistic and error message columns are dropped.
    """
    top_rows = table[table["rank"].le(_PRINTED_RANKS).fillna(False)]
    return top_rows.drop(columns=["intercept", "slope", "se", "z", "error"], errors="ignore")
