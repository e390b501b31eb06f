"""``prsrecal predict``."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from prsrecal import files
from prsrecal._core.arguments import validate_float
from prsrecal._core.exceptions import InputError, suppress_warnings, warn
from prsrecal._core.messages import format_row_count
from prsrecal.cli.command import (
    define_option,
    define_switch,
    drop_unset_options,
    parse_float_list,
    print_to_stderr,
    reject_options,
    split_option_values,
)
from prsrecal.cli.options.input_options import InputPathsArgument, ReaderOptions, RequiredColumns
from prsrecal.cli.options.output_options import OUTPUT, check_outputs
from prsrecal.cli.options.source_options import MODEL_HELP, load_source_model

if TYPE_CHECKING:
    import pandas as pd

    from prsrecal.models import Model
    from prsrecal.models.unseen_levels import LevelCounter

_PANEL = "The risk"
TABLE_HELP = "The table to write: .csv or .tsv (also .gz), .parquet or .xlsx."


def predict(
    paths: InputPathsArgument,
    *,
    model: Annotated[Path, define_option(_PANEL, MODEL_HELP, "FILE")],
    horizon: Annotated[
        list[str] | None,
        define_option(_PANEL, "The window's length. Default: that of the fit.", "T,T"),
    ] = None,
    start: Annotated[
        str | None,
        define_option(_PANEL, "When it starts: a column, such as age, or a number.", "COL"),
    ] = None,
    until: Annotated[
        list[str] | None,
        define_option(_PANEL, "When it ends, in place of --horizon, as age 80.", "T,T"),
    ] = None,
    interval: Annotated[
        bool, define_switch(_PANEL, "Add a confidence interval.", "--interval")
    ] = False,
    level: Annotated[float | None, define_option(_PANEL, "Its level. Default 0.95.", "P")] = None,
    unchecked_inputs: Annotated[
        bool,
        define_switch(
            _PANEL, "Allow values far from those the model was made for.", "--unchecked-inputs"
        ),
    ] = False,
    explain: Annotated[
        bool,
        define_switch(_PANEL, "Add the percentile and the risk relative to the mean.", "--explain"),
    ] = False,
    threshold: Annotated[
        float | None, define_option(_PANEL, "With --explain: when this risk is reached.", "P")
    ] = None,
    population: Annotated[
        Path | None, define_option(_PANEL, "With --explain: a sample to compare with.", "FILE")
    ] = None,
    out: Annotated[Path, define_option(OUTPUT, TABLE_HELP, "FILE")],
    keep: Annotated[
        list[str] | None, define_option(OUTPUT, "Columns to copy to it.", "COLS")
    ] = None,
    reading: ReaderOptions,
) -> None:
    """Write each person's risk from a model.

    Every row of the first file is kept, in order, with its IDs and 'risk'.
    A risk is NA where an input is missing, or is a group that the model
    never saw. The first file is streamed.

    \b
    From a score file and a file of covariates:
      prsrecal predict new.sscore new.csv --model cad.json --out risks.csv

    \b
    From each person's age to 80, with intervals:
      prsrecal predict people.csv --model breast.json --start age --until 80 \\
        --interval --out risks.parquet
    """
    if not interval:
        reject_options("without --interval", level=level)
    if explain:
        reject_options("with --explain", unchecked_inputs=unchecked_inputs)
    else:
        reject_options("without --explain", threshold=threshold, population=population)
    check_outputs([out], [*paths, model, population])
    risk_model = load_source_model(model, reading)
    if risk_model.kind == "binary":
        reject_options("with a model that has no time scale", start=start, until=until)
    columns, copied_columns = (
        RequiredColumns(text=split_option_values(keep)),
        split_option_values(keep),
    )
    columns.add_model_columns(risk_model)
    reference_table = (
        ReaderOptions(decimal=reading.decimal)
        .join_files([population], _get_model_columns(risk_model))
        .table
        if population
        else None
    )
    if interval:
        columns.other += reading.find_present_columns(
            paths, [name for name in risk_model.interval_columns if name not in columns.names]
        )
    window = drop_unset_options(
        horizon=_parse_times("--horizon", horizon),
        until=_parse_times("--until", until),
        start=start and _parse_number_or_name(start),
        interval=interval if level is None else validate_float("--level", level, 0, 1),
    )
    if isinstance(window.get("start"), str):
        columns.numeric.append(window["start"])
    from prsrecal.models.input_validation import collect_known_levels
    from prsrecal.models.unseen_levels import LevelCounter

    missing_count, level_counter = 0, LevelCounter(collect_known_levels(risk_model))

    def predict_chunks() -> Iterator[pd.DataFrame]:
        """Yield the output rows for each chunk of the input, and count the missing risks."""
        nonlocal missing_count
        for chunk in reading.iterate_chunks(paths, columns):
            inputs = _mask_unseen_cells(chunk, level_counter)
            risks = _flatten_columns(
                risk_model.predict(inputs, **window, check_inputs=not unchecked_inputs)
            )
            if explain:
                times = {
                    name: value
                    for name, value in window.items()
                    if name != "interval" and risk_model.kind != "binary"
                }
                with suppress_warnings():  # `predict` has issued the same warnings.
                    explanation = risk_model.explain(
                        inputs, threshold, reference=reference_table, **times
                    )
                risks = risks.assign(**explanation.drop(columns="risk"))
            output_columns = list(
                dict.fromkeys(
                    [*files.id_columns(chunk, split_option_values(reading.id)), *copied_columns]
                )
            )
            if not output_columns:
                warn(
                    "The first file has no ID column, so risks can be matched to people only by "
                    "their order. Name the ID in --id, or copy columns with --keep."
                )
            if duplicates := [name for name in output_columns if name in risks]:
                raise InputError(
                    f"The output would have two columns {duplicates[0]!r}. Rename one."
                )
            missing_count += int(risks.iloc[:, 0].isna().sum())
            yield chunk[output_columns].assign(**risks)
        # The whole file decides, since one chunk of a sorted file may hold only an unseen level.
        level_counter.require_same_coding()

    row_count = files.write_table(predict_chunks(), out)
    level_counter.warn_of_unseen_levels()
    if missing_count:
        warn(
            f"No risk in {format_row_count(missing_count)} of {row_count:,}, where an input is "
            "missing or out of range."
        )
    print_to_stderr(f"Wrote {format_row_count(row_count)} to {out}")


def _mask_unseen_cells(chunk: pd.DataFrame, level_counter: LevelCounter) -> pd.DataFrame:
    """Return `chunk` with each category that the model does not know replaced by a missing value.

    `level_counter` has the known categories, and accumulates row counts across the chunks.
    """
    from prsrecal._core.columns import Table

    masked_columns = {
        labels.column: chunk[labels.column].mask(is_unseen)
        for labels, is_unseen in level_counter.count_rows(Table(chunk, level_counter.columns))
        if is_unseen is not None
    }
    return chunk.assign(**masked_columns) if masked_columns else chunk


def _get_model_columns(model: Model) -> RequiredColumns:
    """Return the columns that `model` requires."""
    columns = RequiredColumns()
    columns.add_model_columns(model)
    return columns


def _parse_times(flag: str, values: list[str] | None) -> Any:
    """Parse the `values` of `flag` as a list of times, or as a scalar if there is only one."""
    times = parse_float_list(flag, values)
    return times[0] if len(times) == 1 else times


def _parse_number_or_name(text: str) -> float | str:
    """Return `text` as a float if it is one, or else unchanged, as a column name."""
    try:
        return float(text)
    except ValueError:
        return text


def _flatten_columns(risks: pd.Series | pd.DataFrame) -> pd.DataFrame:
    """Return `risks` with flat column names: ``risk``, or ``risk_5``, ``lower_5`` and so on.

    The suffix is the prediction time. ``lower`` and ``upper`` are confidence limits.
    """
    from prsrecal._core.categorical import format_level

    def format_name(column: Any) -> str:
        """Return the output name of `column`: a name, a time, or a (time, statistic) pair."""
        if isinstance(column, str):
            return column
        time, statistic = column if isinstance(column, tuple) else (column, "risk")
        return f"{statistic}_{format_level(time)}"

    table = risks.to_frame() if risks.ndim == 1 else risks
    return table.set_axis([format_name(column) for column in table], axis=1)
