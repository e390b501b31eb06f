"""The ``prsrecal evaluate`` command."""

from pathlib import Path
from typing import Annotated

import prsrecal as pr
from prsrecal import files
from prsrecal._core.exceptions import InputError, warn
from prsrecal._core.messages import format_row_count
from prsrecal.cli.command import define_option, print_to_stderr, reject_options, split_option_values
from prsrecal.cli.commands.predict import TABLE_HELP
from prsrecal.cli.options.ancestry_options import MeanOnlyOption, PcsOption, ReferenceOption
from prsrecal.cli.options.imputation_options import ImputationOptions
from prsrecal.cli.options.input_options import InputPathsArgument, ReaderOptions
from prsrecal.cli.options.outcome_options import OutcomeOptions
from prsrecal.cli.options.output_options import (
    OUTPUT,
    MinCount,
    Seed,
    build_disclosure_rule,
    check_outputs,
    print_blocks,
)
from prsrecal.cli.options.source_options import SourceOptions

_SCORES = "Scores"


def evaluate(
    paths: InputPathsArgument,
    outcome: OutcomeOptions,
    imputing: ImputationOptions,
    *,
    score: Annotated[list[str], define_option(_SCORES, "One or more raw scores.", "COLS")],
    covariates: Annotated[
        list[str] | None, define_option(_SCORES, "Adjust for these.", "COLS")
    ] = None,
    categorical: Annotated[
        list[str] | None, define_option(_SCORES, "Covariates whose numbers are codes.", "COLS")
    ] = None,
    by: Annotated[str | None, define_option(_SCORES, "Groups, such as ancestries.", "COL")] = None,
    pcs: PcsOption = None,
    reference: ReferenceOption = None,
    mean_only: MeanOnlyOption = False,
    seed: Seed = None,
    out: Annotated[Path, define_option(OUTPUT, TABLE_HELP, "FILE")],
    min_count: MinCount = None,
    reading: ReaderOptions,
) -> None:
    """Tabulate a score's performance, as the PGS Catalog and PRS-RS ask.

    A row for each group has the counts, the ratio per SD, and the AUC or C
    and R-squared, with and without the covariates.

    \b
    By ancestry, beyond age and sex:
      prsrecal evaluate scores.sscore pheno.csv --score PGS000018 --pcs 4 \\
        --outcome cad --covariates age,sex --by ancestry --out evaluation.csv
    """
    if imputing.impute is None:
        reject_options("without --impute", seed=seed)
    names, covariate_names = (
        reading.split_column_names(paths, score),
        split_option_values(covariates),
    )
    source = SourceOptions(score=names, pcs=pcs, reference=reference, mean_only=mean_only)
    check_outputs([out], [*paths, *source.input_paths])
    files.table_format(out)
    rule, definition = build_disclosure_rule(min_count), outcome.definition
    sources = source.load_sources(reading, False, None)
    columns = sources.columns
    columns.add_covariates(
        columns.resolve_term_columns(covariate_names, reading, paths),
        split_option_values(categorical),
    )
    columns.add_groups(by)
    analysis_columns = columns.names
    columns.predictors += split_option_values(imputing.auxiliary)
    joined = outcome.read_cohort(paths, reading, columns, imputations=imputing.imputations)
    data = imputing.split_imputed_copies(joined.table)
    terms = [model.lp for model in sources.build_adjusted_models(data, definition).values()]
    data = imputing.impute_if_requested(data, analysis_columns, definition, seed=seed)
    table = pr.evaluate_score(terms, data, definition, covariate_names or None, by)

    from prsrecal.display.disclosure import describe_hidden_rows, describe_small_cohort
    from prsrecal.display.suppression import suppress_small_counts
    from prsrecal.display.tables import EVALUATION_TABLE, TypedTable

    suppressed = suppress_small_counts(TypedTable(table, EVALUATION_TABLE), rule)
    table = suppressed.frame
    if table.empty:
        raise InputError(describe_small_cohort(rule))
    if not suppressed.is_complete:
        warn(describe_hidden_rows("groups", rule))
    print_to_stderr(
        f"Wrote {format_row_count(files.write_table(table.reset_index(), out))} to {out}"
    )
    point_estimates = table.loc[:, ~table.columns.str.contains("_lower$|_upper$|^covariates$")]
    print_blocks(
        [
            score_rows.droplevel("score").astype(object).T.rename_axis(columns=name)
            for name, score_rows in point_estimates.groupby(level="score", sort=False)
        ]
    )
