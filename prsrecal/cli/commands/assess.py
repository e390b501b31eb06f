"""The ``prsrecal assess`` command."""

from typing import Annotated

import prsrecal as pr
from prsrecal.cli.command import (
    define_option,
    drop_unset_options,
    parse_float_list,
    reject_options,
    split_option_values,
)
from prsrecal.cli.options.imputation_options import ImputationOptions
from prsrecal.cli.options.input_options import InputPathsArgument, ReaderOptions
from prsrecal.cli.options.outcome_options import OutcomeOptions
from prsrecal.cli.options.output_options import (
    RESAMPLING,
    AlongColumns,
    Jobs,
    NewPeople,
    OutputOptions,
    Seed,
)
from prsrecal.cli.options.source_options import SourceOptions


def assess(
    paths: InputPathsArgument,
    source: SourceOptions,
    outcome: OutcomeOptions,
    imputing: ImputationOptions,
    *,
    by: Annotated[
        list[str] | None, define_option("Groups", "Also assess each group.", "COLS")
    ] = None,
    along: AlongColumns = None,
    horizons: Annotated[
        list[str] | None, define_option("Groups", "Also assess at these times.", "T,T")
    ] = None,
    bootstrap: Annotated[
        int | None,
        define_option(RESAMPLING, "Resamples for the intervals of ici, e50, e90, emax.", "N"),
    ] = None,
    new_people: NewPeople = False,
    seed: Seed = None,
    jobs: Jobs = None,
    presentation: OutputOptions,
    reading: ReaderOptions,
) -> None:
    """Measure calibration, discrimination and net benefit.

    Several sources are assessed in the same people, and compared.

    \b
    A published risk, overall and by ancestry:
      prsrecal assess cohort.csv --risk published --outcome cad \\
        --by ancestry --report check.html

    \b
    Before and after an update, in new people, at five years:
      prsrecal assess new.csv --model paper.csv --model local.json \\
        --time years --event relapse --horizon 5 --thresholds 0.1,0.2
    """
    if not bootstrap and imputing.impute is None:
        reject_options("without --bootstrap or --impute", seed=seed, jobs=jobs)
    presentation.check_outputs([], [*paths, *source.input_paths])
    definition = outcome.definition
    sources = source.load_sources(reading, not outcome.outcome, outcome.horizon)
    groupings = reading.split_column_names(paths, by)
    sources.columns.add_groups(*groupings)
    along_columns = sources.columns.resolve_term_columns(split_option_values(along), reading, paths)
    sources.columns.other += [
        *along_columns,
        *presentation.list_characteristic_columns(paths, reading, bool(outcome.birth_date)),
    ]
    sources.columns.predictors += split_option_values(imputing.auxiliary)
    joined = outcome.read_cohort(paths, reading, sources.columns, imputations=imputing.imputations)
    data = imputing.split_imputed_copies(joined.table)
    models = sources.build_adjusted_models(data, definition)
    columns = [*(name for model in models.values() for name in model.columns), *groupings]
    data = imputing.impute_if_requested(data, columns, definition, seed=seed, n_jobs=jobs)
    resampling = (
        drop_unset_options(replicates=bootstrap, seed=seed, n_jobs=jobs) if bootstrap else {}
    )
    assessment = pr.assess(
        models if len(models) > 1 else models.popitem()[1],
        data,
        definition,
        groupings or None,
        along=split_option_values(along),
        horizons=parse_float_list("--horizons", horizons),
        new_people=new_people,
        **resampling,
    )
    assessment = presentation.apply_labels(assessment)
    blocks, fields = presentation.build_assessment_output(assessment)
    presentation.write_files(assessment, joined, data)
    from prsrecal.cli.json_output import build_cohort_fields

    presentation.print_output(
        blocks, build_cohort_fields(assessment, joined.flow, presentation.rule) | fields
    )
