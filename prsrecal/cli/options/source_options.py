"""The model to start from: a column, a saved model or a published one."""

from dataclasses import dataclass
from inspect import signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import prsrecal as pr
from prsrecal._core.exceptions import InputError
from prsrecal.cli.command import (
    define_option,
    drop_unset_options,
    parse_float_list,
    reject_options,
    split_option_values,
)
from prsrecal.cli.options.ancestry_options import (
    MeanOnlyOption,
    PcsOption,
    ReferenceOption,
    parse_component_names,
    read_reference_panel,
)
from prsrecal.cli.options.input_options import ReaderOptions, RequiredColumns

if TYPE_CHECKING:
    import pandas as pd

    from prsrecal.models import Model
    from prsrecal.models.term_classes import Term

_PANEL = "Source"
MODEL_HELP = (
    "A saved model, a table of coefficients, or pce, framingham, score2:low, kfre:REGION,unit=U."
)
_EQUATIONS = ("framingham", "kfre", "pce", "score2")


def _is_equation(path: Path) -> bool:
    """Return whether `path` names a built-in equation, such as ``score2:low``, and no file."""
    return str(path).partition(":")[0].casefold() in _EQUATIONS and not path.is_file()


def load_source_model(path: Path, reading: ReaderOptions, is_survival: bool = False) -> Model:
    """Load the model that `path` names: a file, or an equation such as ``score2:low,age=age0``.

    A table of coefficients is read with the decimal mark in `reading`, and as a survival model if
    `is_survival`.
    """
    if not _is_equation(path):
        return pr.load(path, survival=is_survival, decimal=reading.decimal)
    name, _, text = str(path).partition(":")
    build_equation = getattr(pr.equations, name.casefold())
    parameters, settings = signature(build_equation).parameters, dict[str, Any]()
    for item in filter(None, split_option_values([text])):
        setting, _, value = item.rpartition("=")
        setting = setting.strip().replace("-", "_") or "region"
        if setting not in parameters:
            raise InputError(
                f"--model {name} has no {setting!r}. It takes {', '.join(parameters)}."
            )
        settings[setting] = value.strip()
    if "region" in parameters and "region" not in settings:
        raise InputError(f"--model {name} needs a region, as in score2:low or kfre:elsewhere.")
    if "horizon" in settings:
        (settings["horizon"],) = parse_float_list("--model's horizon", [settings["horizon"]])
    if "check_medians" in settings:
        value = settings["check_medians"]
        settings["check_medians"] = {"true": True, "false": False}.get(value.casefold(), value)
    return build_equation(**settings)


@dataclass(frozen=True)
class SourceOptions:
    """The flags that name the source models, and that adjust a score for ancestry."""

    risk: Annotated[
        list[str] | None,
        define_option(_PANEL, "Risks from 0 to 1; with follow-up, at --horizon.", "COL"),
    ] = None
    logit: Annotated[list[str] | None, define_option(_PANEL, "Log odds.", "COL")] = None
    score: Annotated[
        list[str] | None, define_option(_PANEL, "A raw score, in any units.", "COL")
    ] = None
    model: Annotated[list[Path] | None, define_option(_PANEL, MODEL_HELP, "FILE")] = None
    clip: Annotated[
        float | None, define_option(_PANEL, "Hold --risk this far from 0 and 1, as 1e-6.", "P")
    ] = None
    pcs: PcsOption = None
    reference: ReferenceOption = None
    mean_only: MeanOnlyOption = False

    def __post_init__(self) -> None:
        """Require --risk, --logit, --score or --model; reject duplicates and unused flags."""
        if not self.sources_by_flag:
            raise InputError("Name the source: --risk, --logit or --score COL, or --model FILE.")
        if not self.risk:
            reject_options("without --risk", clip=self.clip)
        if not self.pcs:
            reject_options("without --pcs", mean_only=self.mean_only)
        names = self.names
        if repeated := [name for name in names if names.count(name) > 1]:
            raise InputError(f"The source {repeated[0]!r} is given twice. Give it once.")

    @property
    def sources_by_flag(self) -> dict[str, list[Any]]:
        """The columns or paths of the existing models, by flag: risk, logit, score or model."""
        return drop_unset_options(
            risk=self.risk, logit=self.logit, score=self.score, model=self.model
        )

    @property
    def names(self) -> list[str]:
        """The name of each existing model: its column, its built-in equation, or its file's stem.

        If an equation's name or a stem is not unique, the whole ``--model`` value is used.
        """
        sources = [source for group in self.sources_by_flag.values() for source in group]
        names = [
            _get_short_name(source) if isinstance(source, Path) else source for source in sources
        ]
        return [
            name if names.count(name) == 1 else str(source)
            for name, source in zip(names, sources, strict=True)
        ]

    @property
    def input_paths(self) -> list[Path]:
        """The model files and reference-panel files that these flags read."""
        models = (path for path in self.model or () if not _is_equation(path))
        return [*models, *(self.reference or ())]

    @property
    def component_names(self) -> list[str]:
        """The column names of the principal components."""
        return parse_component_names(self.pcs)

    def load_sources(
        self,
        reading: ReaderOptions,
        is_survival: bool,
        horizon: float | None,
        added_score: str | None = None,
    ) -> LoadedSources:
        """Load the existing models and any ancestry reference panel, before the cohort is read.

        `reading` says how to read files. If `is_survival`, risks, scores and coefficient tables are
        loaded as survival models, and ``--risk`` refers to the time `horizon`. `added_score` is the
        column of ``--add-score``.
        """
        if not (self.score or added_score):
            reject_options("without a score to adjust", pcs=self.pcs, reference=self.reference)
        if is_survival and self.risk and horizon is None:
            raise InputError("With follow-up, --risk needs --horizon: the time its risks refer to.")
        models: list[Model] = [
            pr.SurvivalModel.from_risk(name, horizon, self.clip)
            if is_survival and horizon is not None
            else pr.BinaryModel.from_risk(name, self.clip)
            for name in self.risk or ()
        ]
        models += map(pr.BinaryModel.from_logit, self.logit or ())
        models += (_build_score_model(name, is_survival) for name in self.score or ())
        models += (load_source_model(path, reading, is_survival) for path in self.model or ())
        scores = [*(self.score or ()), *filter(None, [added_score])]
        columns = RequiredColumns(numeric=[*scores, *self.component_names])
        reference_table = (
            read_reference_panel(self.reference, columns.names, reading).table
            if self.reference
            else None
        )
        for model in models:
            columns.add_model_columns(model)
        return LoadedSources(
            self, dict(zip(self.names, models, strict=True)), columns, reference_table, is_survival
        )


@dataclass
class LoadedSources:
    """The source models before ancestry adjustment, and the columns that they require."""

    options: SourceOptions
    models: dict[str, Model]
    columns: RequiredColumns
    panel: pd.DataFrame | None
    is_survival: bool

    def build_adjusted_models(self, cohort: Any, outcome: Any) -> dict[str, Model]:
        """Return the models by name, with each ``--score`` standardised and adjusted for ancestry.

        Without ``--pcs`` or ``--reference``, the models are unchanged. Without a reference panel,
        the adjustment is estimated in `cohort`, in its controls if `outcome` is case-control.
        """
        if not (self.options.pcs or self.options.reference):
            return self.models
        terms = {
            name: self.standardise_score(name, cohort, outcome) for name in self.options.score or ()
        }
        return self.models | {
            name: _build_score_model(term, self.is_survival) for name, term in terms.items()
        }

    def build_distance_term(self, cohort: Any) -> Term:
        """Return a model term for genetic distance in the space of the principal components.

        It is measured from the centre of the reference panel, or of `cohort` if there is no panel.
        """
        return pr.genetic_distance(
            self.options.component_names, cohort if self.panel is None else self.panel
        )

    def standardise_score(self, score: str, cohort: Any, outcome: Any = None) -> Term:
        """Return a term for the column `score` in SD units, adjusted for any ``--pcs``.

        The reference sample is the panel if there is one. Otherwise it is `cohort`, restricted to
        controls if `outcome` declares a case-control sample.
        """
        pcs, variance = self.options.component_names, not self.options.mean_only
        if self.panel is not None:
            return pr.adjust_ancestry(score, pcs, self.panel, variance)
        return pr.adjust_ancestry(score, pcs, cohort, variance, outcome=outcome)


def _get_short_name(path: Path) -> str:
    """Return the name of the equation that `path` specifies, or the stem of the file."""
    return str(path).partition(":")[0] if _is_equation(path) else path.stem


def _build_score_model(score: str | Term, is_survival: bool) -> Model:
    """Return a model whose linear predictor is `score`, which ranks people but gives no risks.

    It is a survival model if `is_survival`, and otherwise a binary one.
    """
    if is_survival:
        return pr.SurvivalModel.from_coefficients({score: 1})
    return pr.BinaryModel.from_score(score)
