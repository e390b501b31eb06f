"""The input files, the columns required from them, and the flags that control reading."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import replace
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from prsrecal import files
from prsrecal._core.exceptions import InputError, suppress_warnings
from prsrecal.cli.command import (
    define_option,
    define_switch,
    drop_unset_options,
    print_to_stderr,
    reject_options,
    split_option_values,
)

if TYPE_CHECKING:
    import pandas as pd

    from prsrecal.models import Model

InputPathsArgument = Annotated[
    list[Path],
    typer.Argument(
        metavar="FILE",
        help="Tables with a row per person, joined by sample ID.",
        show_default=False,
    ),
]
_PANEL = "Reading the files"
_CANDIDATE_ID_COUNT = 5
"""The number of leading unused columns that are read as possible IDs, if a file has no known ID."""


@dataclass
class RequiredColumns:
    """The columns that a command needs, by how each is read."""

    numeric: list[str] = field(default_factory=list)
    groups: dict[str, set[str]] = field(default_factory=dict)
    """Grouping columns, which are read as text, each with the levels that a model defines."""
    text: list[str] = field(default_factory=list)
    predictors: list[str] = field(default_factory=list)
    """Columns that may be numeric or categorical."""
    other: list[str] = field(default_factory=list)
    """Columns whose type the reader infers."""

    def add_groups(self, *names: str | None) -> None:
        """Require each of `names` as a grouping column. None is ignored."""
        for name in filter(None, names):
            self.groups.setdefault(name, set())

    def add_covariates(self, names: list[str], categorical: list[str]) -> None:
        """Require the predictor columns `names`, of which `categorical` are grouping columns."""
        if unknown_names := [name for name in categorical if name not in names]:
            raise InputError(
                f"--categorical names {unknown_names[0]!r}, which is not a new predictor."
            )
        self.predictors += names
        self.add_groups(*categorical)

    def resolve_term_columns(
        self, names: list[str], reading: ReaderOptions, paths: Sequence[Path]
    ) -> list[str]:
        """Return the columns that `names`, which may be formulas, refer to.

        A name that `reading` finds in the files at `paths` is never parsed as a formula. A column
        with a named level, as in ``sex[male]``, is also recorded as categorical.
        """
        from prsrecal.models.formula import is_formula, parse_formula
        from prsrecal.models.term_classes import Indicator

        formulas = set(filter(is_formula, names))
        formulas -= set(reading.find_present_columns(paths, list(formulas)))
        terms = [term for name in names if name in formulas for term in parse_formula(name)]
        for term in terms:
            self.add_groups(
                *(inner.column for inner in term.iter_subterms() if isinstance(inner, Indicator))
            )
        plain_names = (name for name in names if name not in formulas)
        return list(
            dict.fromkeys([*plain_names, *(column for term in terms for column in term.columns)])
        )

    def add_model_columns(self, model: Model) -> None:
        """Require the columns that `model` reads, with the levels of its categorical ones."""
        from prsrecal.models.input_validation import collect_known_levels

        for column, levels in collect_known_levels(model).items():
            self.groups.setdefault(column, set()).update(levels)
        self.numeric += model.columns

    @property
    def names(self) -> list[str]:
        """The distinct names of all required columns."""
        names = [*self.numeric, *self.groups, *self.text, *self.predictors, *self.other]
        return list(dict.fromkeys(names))

    @property
    def names_by_type(self) -> dict[str, list[str]]:
        """The reader's ``numeric`` and ``text`` arguments. A grouping column is always text."""
        numeric = [name for name in self.numeric if name not in self.groups]
        return {"numeric": numeric, "text": [*self.groups, *set(self.text) - set(numeric)]}

    def normalize_table(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return `table` with group labels such as "1.0" changed to "1".

        Raise `InputError` if a mostly numeric predictor contains text, which would make it
        categorical.
        """
        import pandas as pd

        for name, model_levels in self.groups.items():
            levels = pd.Series(table[name].dropna().unique()).astype(str)
            integer_levels = levels[levels.str.fullmatch(r"-?\d+\.0") & ~levels.isin(model_levels)]
            if len(integer_levels):
                table = table.replace({name: {level: level[:-2] for level in integer_levels}})
        for name in self.predictors:
            if table[name].dtype.kind == "O" and name not in self.groups:
                counts = table[name].value_counts()
                text_counts = counts[pd.to_numeric(counts.index, errors="coerce").isna()]
                if 0 < text_counts.sum() < counts.sum() / 2:
                    raise InputError(
                        f"{name!r} holds numbers, but also {text_counts.index[0]!r}. Correct that, "
                        "declare it in --missing, or name the column in --categorical."
                    )
        return table


@dataclass(frozen=True)
class ReaderOptions:
    """The flags that control how input files are parsed and joined."""

    id: Annotated[
        list[str] | None,
        define_option(_PANEL, "The sample ID's column, if its name is unusual.", "COL"),
    ] = None
    ignore_family_id: Annotated[
        bool, define_switch(_PANEL, "Join on the sample ID alone.", "--ignore-family-id")
    ] = False
    repeat_ids: Annotated[
        bool,
        define_switch(_PANEL, "Allow a person several rows in the first file.", "--repeat-ids"),
    ] = False
    decimal: Annotated[
        str | None,
        define_option(_PANEL, "The decimal mark, . or , where 1,234 is unclear.", "MARK"),
    ] = None
    sheet: Annotated[str | None, define_option(_PANEL, "The sheet of a workbook.", "NAME")] = None
    missing: Annotated[
        list[str] | None,
        define_option(
            _PANEL, "Codes that mean missing, as -3,-1; for one column, COL=-3,-1.", "CODES"
        ),
    ] = None
    codes: Annotated[
        list[str] | None,
        define_option(_PANEL, "Labelled Stata, SPSS or R columns to read as their codes.", "COLS"),
    ] = None

    @property
    def _read_options(self) -> dict[str, Any]:
        """The arguments of `read_table` that the flags set."""
        return drop_unset_options(
            id=split_option_values(self.id),
            decimal=self.decimal,
            sheet=self.sheet,
            missing=self._missing_codes,
            codes=split_option_values(self.codes),
        )

    @property
    def _missing_codes(self) -> dict[str | None, list[str]] | None:
        """The ``--missing`` codes by column, where the key None means every column.

        A code may itself contain commas, so each value is listed both unsplit and split.
        """
        codes_by_column: dict[str | None, list[str]] = {}
        for entry in self.missing or ():
            column, _, codes = entry.rpartition("=")
            codes_by_column.setdefault(column or None, []).extend(
                [codes, *split_option_values([codes])]
            )
        return codes_by_column or None

    def _build_join_options(
        self, paths: Sequence[Path], columns: RequiredColumns
    ) -> dict[str, Any]:
        """Return the arguments for joining `columns` from `paths`, and reject unused flags."""
        if len(paths) < 2:
            reject_options(
                "with one file: nothing is joined", ignore_family_id=self.ignore_family_id
            )
        if not any(path.suffix.lower() in (".xlsx", ".xlsm") for path in paths):
            reject_options("without an xlsx workbook", sheet=self.sheet)
        return self._read_options | columns.names_by_type | {"family": not self.ignore_family_id}

    def join_files(
        self, paths: Sequence[Path], columns: RequiredColumns, copy_column: str | None = None
    ) -> files.Joined:
        """Join the files at `paths` on sample ID, read `columns`, and print the row counts.

        If `copy_column` numbers imputed copies, the counts are of people and not of rows.
        """
        options = self._build_join_options(paths, columns)
        joined = files.join_tables(paths, columns.names, repeats=self.repeat_ids, **options)
        copy_count = max(joined.table[copy_column].nunique(), 1) if copy_column else 1
        flow = tuple(
            step._replace(
                remaining=step.remaining // copy_count, removed=step.removed // copy_count
            )
            for step in joined.flow
        )
        for step in flow:
            removed_note = f" ({step.removed:,} are not)" if step.removed else ""
            print_to_stderr(f"{step.label}: {step.remaining:,}{removed_note}")
        return files.Joined(columns.normalize_table(joined.table), flow, joined.ids)

    def read_cohort(
        self,
        paths: Sequence[Path],
        columns: RequiredColumns,
        imputations: str | None = None,
        reads_candidate_ids: bool = True,
    ) -> files.Joined:
        """Join `columns` from `paths`, with the columns that identify repeated rows of a person.

        Those are the person ID or the imputation number, whose column `imputations` names if it is
        given. If there is no recognised ID and some rows are equal, `reads_candidate_ids` also
        reads the first five unused columns, which may tell those rows apart.
        """
        from prsrecal._core.column_names import find_imputation_column, find_person_id_columns

        if imputations:
            columns.other.append(imputations)
            return replace(self, repeat_ids=True).join_files(paths, columns, imputations)
        if len(paths) == 1 and not self.repeat_ids:
            # Without IDs, only a column of copy numbers reveals stacked imputations.
            names = files.other_columns(
                paths, [], **drop_unset_options(id=split_option_values(self.id), sheet=self.sheet)
            )
            columns.other += filter(None, [find_imputation_column(names)])
        joined = self.join_files(paths, columns)
        if self.repeat_ids and joined.ids and not find_person_id_columns(joined.ids):
            joined.table["person_id"] = joined.table[joined.ids[-1]]
        if reads_candidate_ids and not joined.ids and joined.table.duplicated().any():
            self._add_candidate_ids(paths, joined.table)
        return joined

    def _add_candidate_ids(self, paths: Sequence[Path], table: pd.DataFrame) -> None:
        """Add the first five unused columns of the one file in `paths` to `table`, in place.

        They are read as text, as possible person IDs that distinguish otherwise equal rows.
        """
        options = drop_unset_options(sheet=self.sheet)
        with suppress(InputError), suppress_warnings():  # An unused column may be unreadable.
            names = files.other_columns(paths, list(table), **options)[:_CANDIDATE_ID_COUNT]
            if names:
                candidates = files.join_tables(paths, names, text=names, **options).table
                if len(candidates) == len(table):
                    table[names] = candidates[names]

    def find_present_columns(self, paths: Sequence[Path], names: list[str]) -> list[str]:
        """Return the `names` that are columns of the files at `paths`."""
        from prsrecal._core.column_names import match_column_name

        options = drop_unset_options(id=split_option_values(self.id), sheet=self.sheet)
        file_columns = files.other_columns(paths, [], **options) if names else []
        return [name for name in names if match_column_name(name, file_columns)]

    def split_column_names(self, paths: Sequence[Path], values: list[str] | None) -> list[str]:
        """Split an option's `values` at commas, except a value that is a column name in `paths`."""
        comma_names = self.find_present_columns(
            paths, [value for value in values or () if "," in value]
        )
        names: list[str] = []
        for value in values or ():
            names += [value] if value in comma_names else split_option_values([value])
        return names

    def open_score_files(
        self, paths: Sequence[Path], joined: files.Joined, patterns: list[str]
    ) -> files.ScoreFiles:
        """Return the cohort `joined` with lazily read scores from `paths` that match `patterns`."""
        family = not self.ignore_family_id
        return files.ScoreFiles(
            paths,
            joined,
            patterns or None,
            family=family,
            repeats=self.repeat_ids,
            **self._read_options,
        )

    def iterate_chunks(
        self, paths: Sequence[Path], columns: RequiredColumns
    ) -> Iterator[pd.DataFrame]:
        """Stream `columns` in chunks of the first file in `paths`, joined to the other files."""
        options = self._build_join_options(paths, columns)
        chunks = files.join_chunks(paths, columns.names, repeats=self.repeat_ids, **options)
        return map(columns.normalize_table, chunks)
