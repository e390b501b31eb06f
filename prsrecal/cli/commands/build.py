"""``prsrecal build``."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import prsrecal as pr
from prsrecal._core.arguments import validate_float
from prsrecal._core.exceptions import InputError, warn
from prsrecal.cli.command import (
    define_option,
    drop_unset_options,
    format_flag_names,
    parse_float_list,
    print_to_stderr,
    reject_options,
)
from prsrecal.cli.options.input_options import ReaderOptions, RequiredColumns
from prsrecal.cli.options.output_options import OUTPUT, check_outputs
from prsrecal.cli.options.source_options import LoadedSources, SourceOptions

if TYPE_CHECKING:
    import pandas as pd

    from prsrecal.models import Model

_PANEL = "Published figures"


@dataclass(frozen=True)
class PublishedFigureOptions:
    """The flags that give a score's published effect and a population's level of risk."""

    ratio_per_sd: Annotated[
        float | None, define_option(_PANEL, "The score's odds or hazard ratio per SD.", "R")
    ] = None
    add_score: Annotated[
        str | None,
        define_option(_PANEL, "A score to add to a risk, keeping its calibration.", "COL"),
    ] = None
    factor: Annotated[
        list[str] | None,
        define_option(_PANEL, "A yes-or-no column, its ratio and its frequency.", "COL=R,F"),
    ] = None
    mean_risk: Annotated[
        float | None, define_option(_PANEL, "The population's prevalence, or mean risk.", "K")
    ] = None
    rates: Annotated[
        Path | None,
        define_option(_PANEL, "Incidence: a column of ages or bands, and one of rates.", "FILE"),
    ] = None
    competing_rates: Annotated[
        Path | None, define_option(_PANEL, "Death from other causes, laid out likewise.", "FILE")
    ] = None
    rates_per: Annotated[
        float | None, define_option(_PANEL, "Their unit, as 100000, if no header gives it.", "N")
    ] = None
    rates_by: Annotated[str | None, define_option(_PANEL, "The rates' strata, as sex.", "COL")] = (
        None
    )
    scale_factors: Annotated[
        list[str] | None, define_option(_PANEL, "SCORE2's scale1 and scale2.", "A,B")
    ] = None
    horizon: Annotated[
        float | None, define_option(_PANEL, "The time that the risks and figures refer to.", "T")
    ] = None

    def __post_init__(self) -> None:
        """Allow at most one of --mean-risk, --rates and --scale-factors; reject unused flags."""
        if len(self.risk_level_options) > 1:
            raise InputError(
                f"{format_flag_names(self.risk_level_options)} each set the level of risk. Choose "
                "one."
            )
        if self.rates:
            reject_options("with --rates, which cover every age", horizon=self.horizon)
        else:
            reject_options(
                "without --rates",
                competing_rates=self.competing_rates,
                rates_by=self.rates_by,
                rates_per=self.rates_per,
            )

    @property
    def risk_level_options(self) -> dict[str, Any]:
        """The options that were given among --mean-risk, --rates and --scale-factors, by name.

        Each of them determines the model's absolute risks.
        """
        return drop_unset_options(
            mean_risk=self.mean_risk, rates=self.rates, scale_factors=self.scale_factors
        )

    def build_model(
        self, sources: LoadedSources, sample: pd.DataFrame | None, reading: ReaderOptions
    ) -> Model:
        """Build a risk model from the one model in `sources` and the published values in the flags.

        Those values are effect sizes, and a mean risk, incidence rates or SCORE2's scale factors.
        `sample` is a sample of the target population, if any. `reading` says how to read the rates.
        """
        (model,) = sources.models.values()
        coefs: dict[Any, float] = {model.lp: 1.0}
        if score := self.add_score or next(iter(sources.options.score or ()), None):
            coefs = self._build_score_coefficients(score, sources, sample)
        else:
            reject_options("without --score or --add-score", ratio_per_sd=self.ratio_per_sd)
            if not model.has_risks:
                sample = _require_sample(sample)
        if not model.has_risks:
            unusable = drop_unset_options(
                add_score=self.add_score, scale_factors=self.scale_factors
            )
            reject_options("with a source that has no risks yet", horizon=self.horizon, **unusable)
            return self._build_absolute_risk_model(coefs, sample, reading)
        reject_options(
            "with a source that has risks of its own", rates=self.rates, factor=self.factor
        )
        if not (self.risk_level_options or self.add_score or sources.options.risk):
            reject_options("without figures to apply at that time", horizon=self.horizon)
        if self.add_score:
            model = pr.add_score(model, coefs, _require_sample(sample), self.horizon)
        if self.scale_factors:
            factors = parse_float_list("--scale-factors", self.scale_factors)
            return pr.rescale(model, factors, horizon=self.horizon)
        if self.mean_risk is not None:
            risk = validate_float("--mean-risk", self.mean_risk, 0, 1)
            return pr.match_prevalence(model, risk, _require_sample(sample), self.horizon)
        return model

    def _build_score_coefficients(
        self, score: str, sources: LoadedSources, sample: Any
    ) -> dict[Any, float]:
        """Return ``{term: log(ratio_per_sd)}``, where the term is the column `score` in SD units.

        The score is standardised in the reference panel of `sources`, or else in the population
        `sample`. With neither, it is assumed to be standardised already.
        """
        if self.ratio_per_sd is None:
            raise InputError("A score needs its published effect: give --ratio-per-sd.")
        effect = math.log(validate_float("--ratio-per-sd", self.ratio_per_sd, above=0))
        if sample is not None or sources.panel is not None:
            return {sources.standardise_score(score, sample): effect}
        reject_options("without a FILE or --reference to adjust on", pcs=sources.options.pcs)
        warn(f"With no FILE or --reference, {score!r} is taken to have mean 0 and SD 1 already.")
        return {score: effect}

    def _build_absolute_risk_model(
        self, coefs: dict[Any, float], sample: Any, reading: ReaderOptions
    ) -> Model:
        """Return a model whose intercept or baseline hazard reproduces --mean-risk or --rates.

        Its log odds or hazard ratios are `coefs`, plus those of any binary risk factor in --factor.
        `sample` gives the distribution of the predictors. `reading` says how to read the rates.
        """
        frequencies = {}
        for name, _, figures in (factor.rpartition("=") for factor in self.factor or ()):
            if not name or len(pair := parse_float_list("--factor", [figures])) != 2:
                raise InputError("--factor takes a column, a ratio and a frequency: brca=5,0.003.")
            coefs = coefs | {name: math.log(validate_float("--factor's ratio", pair[0], above=0))}
            frequencies[name] = pair[1]
        if self.mean_risk is not None:
            risk = validate_float("--mean-risk", self.mean_risk, 0, 1)
            return pr.BinaryModel.from_prevalence(risk, coefs, sample, frequencies=frequencies)
        if not self.rates:
            raise InputError("The source has no absolute risks. Give --mean-risk or --rates.")
        rates = self._read_rates(self.rates, reading)
        competing = (
            self._read_rates(self.competing_rates, reading) if self.competing_rates else None
        )
        return pr.SurvivalModel.from_incidence(
            rates,
            coefs,
            sample,
            competing,
            self.rates_by,
            per=self.rates_per,
            frequencies=frequencies,
        )

    def _read_rates(self, path: Path, reading: ReaderOptions) -> pd.DataFrame:
        """Read the age, rate and stratum columns at `path`, with the decimal mark in `reading`."""
        from prsrecal._core.column_names import match_column_name
        from prsrecal.files.table_reader import TableReader
        from prsrecal.models.rates import find_rate_columns

        reader = TableReader(path, decimal=reading.decimal)
        age, rate = find_rate_columns(
            reader.names, self.rates_by and match_column_name(self.rates_by, reader.names)
        )
        columns = RequiredColumns(numeric=[rate], other=[age])
        if self.rates_by and match_column_name(self.rates_by, reader.names):
            columns.add_groups(self.rates_by)
        return columns.normalize_table(
            reader.select_columns(columns.names, **columns.names_by_type).read_all()
        )


def _require_sample(sample: pd.DataFrame | None) -> pd.DataFrame:
    """Return `sample`, or raise `InputError` if no FILE was given."""
    if sample is None:
        raise InputError("A mean risk depends on the population. Give FILE: a sample of it.")
    return sample


def build(
    *,
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="FILE", help="A sample of the population.", show_default=False),
    ] = None,
    source: SourceOptions,
    figures: PublishedFigureOptions,
    out: Annotated[Path, define_option(OUTPUT, "Save the model.", "FILE")],
    reading: ReaderOptions,
) -> None:
    """Make a model from published figures, with no outcomes.

    Give the result to assess, fit or predict as --model.

    \b
    Risk by age, from a hazard ratio per SD and a registry's rates:
      prsrecal build people.csv --score PGS000004 --pcs 4 --ratio-per-sd 1.6 \\
        --rates incidence.csv --competing-rates mortality.csv --out breast.json

    \b
    From an odds ratio per SD and a prevalence:
      prsrecal build people.csv --score PGS000018 --ratio-per-sd 1.7 \\
        --mean-risk 0.04 --out cad.json
    """
    if len(source.names) > 1:
        raise InputError("Give one source. To add a score to a risk, use --add-score.")
    check_outputs(
        [out], [*(paths or ()), *source.input_paths, figures.rates, figures.competing_rates]
    )
    sources = source.load_sources(
        reading, figures.horizon is not None, figures.horizon, figures.add_score
    )
    sources.columns.add_groups(figures.rates_by)
    if not paths:
        reject_options("without a FILE", **vars(reading) | {"decimal": None})
    elif not (source.score or figures.add_score or figures.rates or figures.mean_risk is not None):
        raise InputError("This model does not depend on a sample of people. Leave out FILE.")
    sample = reading.join_files(paths, sources.columns).table if paths else None
    model = figures.build_model(sources, sample, reading)
    pr.save(model, out)
    print_to_stderr(f"Wrote {out}")
    typer.echo(model.equation())
