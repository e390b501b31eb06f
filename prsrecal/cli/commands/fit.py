"""The command ``prsrecal fit``."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import prsrecal as pr
from prsrecal._core.exceptions import InputError
from prsrecal.cli.command import (
    define_option,
    drop_unset_options,
    format_flag_names,
    print_to_stderr,
    reject_options,
    split_option_values,
)
from prsrecal.cli.options.estimator_options import EstimatorOptions
from prsrecal.cli.options.imputation_options import ImputationOptions
from prsrecal.cli.options.input_options import InputPathsArgument, ReaderOptions
from prsrecal.cli.options.outcome_options import OutcomeOptions
from prsrecal.cli.options.output_options import (
    OUTPUT,
    RESAMPLING,
    AlongColumns,
    Jobs,
    NewPeople,
    OutputOptions,
    Seed,
)
from prsrecal.cli.options.source_options import SourceOptions


@dataclass(frozen=True)
class ValidationOptions:
    """The flags that select how the update is validated by resampling."""

    folds: Annotated[int | None, define_option(RESAMPLING, "Cross-validate in N folds.", "N")] = (
        None
    )
    cv_repeats: Annotated[int | None, define_option(RESAMPLING, "Repeat that N times.", "N")] = None
    leave_out: Annotated[
        str | None,
        define_option(RESAMPLING, "Cross-validate by leaving out each site in turn.", "COL"),
    ] = None
    bootstrap: Annotated[
        int | None, define_option(RESAMPLING, "Correct for optimism with N resamples.", "N")
    ] = None
    assess_by: Annotated[
        list[str] | None,
        define_option(RESAMPLING, "Groups to assess separately. Default --by.", "COLS"),
    ] = None
    along: AlongColumns = None
    forward: Annotated[
        str | None,
        define_option(RESAMPLING, "Predict each period of this date from earlier ones.", "COL"),
    ] = None
    new_people: NewPeople = False
    seed: Seed = None
    jobs: Jobs = None

    def __post_init__(self) -> None:
        """Refuse two resampling methods at once, and flags that the chosen one ignores."""
        if len(self.method_flags) > 1:
            raise InputError(
                f"{format_flag_names(self.method_flags)} cannot be used together. Choose one."
            )
        if self.bootstrap is not None:
            reject_options("with --bootstrap, which has no held-out risks", along=self.along)
        if self.leave_out or self.bootstrap is not None or self.cv_repeats:
            reject_options("with another way of resampling", forward=self.forward)
        if self.folds is None:
            reject_options("without --folds", cv_repeats=self.cv_repeats)

    @property
    def method_flags(self) -> dict[str, Any]:
        """The flags that were passed among --folds, --leave-out and --bootstrap."""
        return drop_unset_options(
            folds=self.folds, leave_out=self.leave_out, bootstrap=self.bootstrap
        )

    @property
    def is_requested(self) -> bool:
        """Whether any of these flags requests resampling."""
        return bool(self.method_flags or self.forward or self.along)

    def run_resampling(
        self, candidates: Any, data: Any, outcome: Any, by: list[str]
    ) -> pr.Assessment:
        """Validate `candidates` on `data` and `outcome` by bootstrap or by cross-validation.

        `candidates` are the models and estimators to compare. `by` lists the columns whose groups
        are also assessed separately.
        """
        common_options = drop_unset_options(
            new_people=self.new_people, seed=self.seed, n_jobs=self.jobs, by=by
        )
        if self.bootstrap is not None:
            return pr.bootstrap(candidates, data, outcome, self.bootstrap, **common_options)
        fold_options = self.method_flags | drop_unset_options(
            repeats=self.cv_repeats, forward=self.forward, along=split_option_values(self.along)
        )
        return pr.cross_validate(candidates, data, outcome, **fold_options, **common_options)


def _validate_flags(
    source: SourceOptions,
    estimator_options: EstimatorOptions,
    imputing: ImputationOptions,
    validation: ValidationOptions,
    presentation: OutputOptions,
) -> None:
    """Raise `InputError` for ``prsrecal fit`` flags that conflict or would have no effect.

    Each parameter is a group of options. Only combinations across groups are checked here.
    """
    if len(source.sources_by_flag) > 1 and estimator_options.method != "stack":
        raise InputError(
            f"{format_flag_names(source.sources_by_flag)} are different sources. Give one, or "
            "combine them with --method stack. To add a score to a risk, use --add-score."
        )
    if not (presentation.needs_assessment or validation.is_requested):
        imputation_flags = {} if imputing.impute is None else {"seed": None, "jobs": None}
        reject_options(
            "without resampling, such as --folds 10", **vars(validation) | imputation_flags
        )
        reject_options(
            "without --report", label=presentation.label, time_unit=presentation.time_unit
        )
    if (validation.leave_out or validation.forward) and imputing.impute is None:
        reject_options(
            "with --leave-out or --forward, in which nothing is random", seed=validation.seed
        )


def fit(
    paths: InputPathsArgument,
    source: SourceOptions,
    outcome: OutcomeOptions,
    estimator_options: EstimatorOptions,
    imputing: ImputationOptions,
    validation: ValidationOptions,
    *,
    out: Annotated[Path | None, define_option(OUTPUT, "Save the updated model.", "FILE")] = None,
    presentation: OutputOptions,
    reading: ReaderOptions,
) -> None:
    """Recalibrate a score or a model to a cohort.

    Name one source and one outcome. Several --model files are stacked.
    --report, --plot, --thresholds and --predictions cross-validate in 10 folds.

    \b
    A polygenic score, adjusted for ancestry, in a case-control study:
      prsrecal fit scores.sscore pheno.csv --score CAD_SUM --pcs 4 \\
        --outcome cad --prevalence 0.04 --unmatched --by ancestry \\
        --out cad.json --report cad.html --seed 1

    \b
    A ten-year clinical risk, with a score added:
      prsrecal fit cohort.csv --risk qrisk --add-score PGS000018 \\
        --time years --event cvd --horizon 10 --folds 10

    \b
    The same from a biobank's dates, with missing values imputed:
      prsrecal fit pgs.txt.gz extract.csv --risk qrisk --add-score PGS000018 \\
        --start-date p53_i0 --event-date p42000 --death-date p40000_i0 \\
        --end-date 2022-10-31 --horizon 10 --missing -3,-1 --impute 20

    \b
    A published model, changed only as far as the data demand:
      prsrecal fit cohort.csv --model paper.csv --outcome died --closed-test
    """
    from prsrecal.assessment.resampling.update_comparison import (
        UPDATE_NAME,
        build_update_comparison,
    )
    from prsrecal.cli.json_output import build_cohort_fields, build_result_fields
    from prsrecal.updating.hierarchical.derived_context import NamedContext

    _validate_flags(source, estimator_options, imputing, validation, presentation)
    presentation.check_outputs([out], [*paths, *source.input_paths])
    is_resampled = presentation.needs_assessment or validation.is_requested
    definition, has_follow_up = outcome.definition, not outcome.outcome
    is_survival = has_follow_up and not estimator_options.is_logistic
    sources = source.load_sources(
        reading, is_survival, outcome.horizon, estimator_options.add_score
    )
    has_horizon = outcome.horizon or any(model.horizon for model in sources.models.values())
    if is_resampled and has_follow_up and not has_horizon:
        raise InputError("To assess the update, a risk needs a time. Give --horizon.")

    # An estimator is built before the files are read, so that invalid settings fail early.
    score_names = [estimator_options.add_score] if estimator_options.add_score else []
    context_names = split_option_values(estimator_options.context)
    context = NamedContext.from_available_inputs(
        context_names,
        estimator_options.build_estimator(
            sources.models, has_follow_up, score_names, context_names
        ),
        reading.find_present_columns(paths, context_names),
        has_principal_components=bool(source.pcs),
        has_birth_dates=bool(outcome.birth_date),
        has_computed_entry_age=bool(outcome.event),
    )

    # Declare the columns in use, and read them.
    columns = sources.columns
    predictor_names = [*estimator_options.new_predictor_names, *context.input_names]
    predictor_columns = columns.resolve_term_columns(predictor_names, reading, paths)
    columns.add_covariates(predictor_columns, split_option_values(estimator_options.categorical))
    groupings = reading.split_column_names(paths, validation.assess_by)
    columns.add_groups(estimator_options.by, *groupings, validation.leave_out)
    assessed_names = [*split_option_values(validation.along), *filter(None, [validation.forward])]
    columns.other += columns.resolve_term_columns(assessed_names, reading, paths)
    columns.other += presentation.list_characteristic_columns(
        paths, reading, bool(outcome.birth_date)
    )
    columns.predictors += split_option_values(imputing.auxiliary)
    joined = outcome.read_cohort(paths, reading, columns, imputations=imputing.imputations)
    data = imputing.split_imputed_copies(joined.table)

    # Ancestry adjustment and genetic distance depend on the data.
    models = sources.build_adjusted_models(data, definition)
    added_scores = [sources.standardise_score(name, data, definition) for name in score_names]
    context_terms = context.resolve_terms(definition, lambda: sources.build_distance_term(data))
    estimator = estimator_options.build_estimator(
        models, has_follow_up, added_scores, context_terms
    )
    estimator = estimator.resolve_terms_and_horizon(data, definition)
    required_columns = [*estimator.columns, *groupings, *filter(None, [validation.leave_out])]
    data = imputing.impute_if_requested(
        data, required_columns, definition, seed=validation.seed, n_jobs=validation.jobs
    )

    if is_resampled:
        candidates = build_update_comparison(estimator, models)
        by = groupings or list(filter(None, [estimator_options.by]))
        assessment = validation.run_resampling(candidates, data, definition, by)
        assessment = presentation.apply_labels(assessment)
        result = assessment.results[UPDATE_NAME]
        blocks, validation_fields = presentation.build_assessment_output(assessment)
        presentation.write_files(assessment, joined, data, added_scores)
    else:
        result, blocks, validation_fields = estimator.fit(data, definition), [], {}

    rule = presentation.rule
    fields = build_cohort_fields(result, joined.flow, rule) | build_result_fields(result, rule)
    if out:
        pr.save(result, out, min_count=rule.min_count)
        print_to_stderr(f"Wrote {out}")
    blocks = [*result.summary(rule.min_count).blocks, *blocks]
    presentation.print_output(
        blocks, fields | drop_unset_options(validation=validation_fields or None)
    )
