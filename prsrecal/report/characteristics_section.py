"""The table of participants' characteristics, by outcome and by group."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from prsrecal._core.arrays import Array
from prsrecal._core.categorical import Labels
from prsrecal._core.column_names import get_column_names
from prsrecal._core.columns import Table
from prsrecal._core.exceptions import require
from prsrecal._core.messages import Count, Setting
from prsrecal.data import Cohort, TimeToEvent
from prsrecal.data.dates import contains_dates, read_ordering_column
from prsrecal.data.display_labels import DisplayLabels
from prsrecal.display.blocks import Footnote, Heading
from prsrecal.display.counts import CountDependent
from prsrecal.display.disclosure import DisclosureRule
from prsrecal.display.number_formats import MINUS_SIGN
from prsrecal.display.suppressed_exclusion import SuppressedExclusion
from prsrecal.display.suppression import suppress_small_counts
from prsrecal.display.tables import GROUP_TABLE, TableSchema, TypedTable
from prsrecal.models.imputed_copies import Imputed, has_equal_values
from prsrecal.models.term_classes import Adjusted, Distance
from prsrecal.report.page import ReportBlock
from prsrecal.report.report_data import ContentOptions, ReportData

_MAX_CATEGORICAL_VALUES = 5
"""A numeric column with at most this many distinct values is treated as categorical."""
_MAX_LEVEL_COUNT = 15
"""Levels beyond this many of the most frequent are merged into one row."""
_MAX_GROUP_COUNT = 12
"""With more visible groups than this, the table by group is omitted."""
_MAX_DEFAULT_COLUMN_COUNT = 40
"""The maximum number of characteristics that are selected by default."""
_MAX_NAMED_MERGED_LEVELS = 4
"""A merged row of more levels than this is labelled "other"."""
_PREFIX_ROW_COUNT = 1000
"""The rows checked first, which usually suffice to show that a column is continuous."""
_CROSS_TABLE = TableSchema(counts=("n",), row_structure="cross_table")


def build_section(
    report: ReportData, rule: DisclosureRule, contents: ContentOptions
) -> list[ReportBlock]:
    """Return the report's tables of baseline characteristics, by outcome and by group.

    `contents` names the columns to describe, and `rule` hides small counts. The result is empty if
    `report` has no individual data.
    """
    if not report.copies:
        return []
    cohort, display_labels, by = report.copies[0], report.display_labels, report.group_column
    names = (
        _list_default_columns(report)
        if contents.characteristics is None
        else contents.characteristics
    )
    characteristics = {
        name: _Characteristic.from_column(name, report.copies, contents.data, rule)
        for name in names
    }
    if not characteristics:
        return []
    event = cohort.sample.event
    outcome_masks = {
        "Everyone": np.ones(len(event), dtype=bool),
        "With the event": event,
        "Without": ~event,
    }
    table = _build_table(list(characteristics.values()), outcome_masks, display_labels, rule, None)
    table["Missing"] = [
        "",
        *(
            cell
            for characteristic in characteristics.values()
            for cell in characteristic.missing_cells
        ),
    ]
    blocks: list[ReportBlock] = [table]

    characteristics.pop(by or "", None)
    if (
        by
        and characteristics
        and (group_masks := _build_group_masks(cohort, by, display_labels, rule))
    ):
        is_ungrouped = ~np.any(list(group_masks.values()), axis=0)
        blocks += [
            Heading(f"By {display_labels.format_name(by)}"),
            _build_table(
                list(characteristics.values()), group_masks, display_labels, rule, is_ungrouped
            ),
        ]
    note = "The people as they were sampled, with no weights. Percentages are of each column."
    if rule.is_active:
        note += " Levels are merged, or cells hidden, where a count would be small."
    return [*blocks, Footnote(note)]


def _list_default_columns(report: ReportData) -> list[str]:
    """List the columns that the table of baseline characteristics describes by default.

    They are the entry time, the predictors, the covariates along which calibration was checked, and
    the grouping columns of `report`, up to 40 in all. Principal components used in ancestry
    adjustments and distances are omitted.
    """
    terms = [model.lp for model in report.models.values()]
    terms += (term for result in report.results.values() for term in result.estimator.terms)
    terms += report.assessment.analysis.along_terms if report.assessment else ()
    subterms = [subterm for term in terms for subterm in term.iter_subterms()]
    components = {
        column for term in subterms if isinstance(term, Adjusted) for column in term.mean.columns
    }
    components |= {
        column for term in subterms if isinstance(term, Distance) for column in term.columns
    }
    names = [
        *(column for term in terms for column in term.columns),
        *getattr(report.assessment, "groupings", ()),
    ]
    available_columns = set(report.copies[0].table.columns) - components
    entry_columns = filter(None, [getattr(report.copies[0].outcome, "entry", None)])
    return list(
        dict.fromkeys([*entry_columns, *(name for name in names if name in available_columns)])
    )[:_MAX_DEFAULT_COLUMN_COUNT]


def _count_by_level(labels: Labels, event: Array) -> pd.DataFrame:
    """Count the people (``n``) and ``events`` in each category of `labels`, indexed by its code.

    `event` is each person's event indicator.
    """
    return pd.Series(event).groupby(labels.codes).agg(n="size", events="sum")


def _build_group_masks(
    cohort: Cohort, by: str, display_labels: DisplayLabels, rule: DisclosureRule
) -> dict[str, Array]:
    """Return a row mask of `cohort` for each category of the column `by`, keyed by display label.

    Categories that would disclose a count that is small under `rule` are omitted. If more than 12
    remain, too many to tabulate, the result is empty.
    """
    labels = cohort.table.get_labels(by)
    counts = _count_by_level(labels, cohort.sample.event)
    visible_codes = suppress_small_counts(TypedTable(counts, GROUP_TABLE), rule).frame.index
    if len(visible_codes) > _MAX_GROUP_COUNT:
        return {}
    return {
        display_labels.format_group_level(by, labels.levels[code]): labels.codes == code
        for code in visible_codes
    }


@dataclass(frozen=True)
class _Characteristic:
    """One column to describe. `values` holds floats with NaN, or indices into `levels`."""

    name: str
    values: Array
    levels: list[list[str | None]] | None
    """Levels per row; None if continuous. A missing level is None, and an unnamed one is empty."""
    missing_text: str

    @property
    def missing_cells(self) -> list[str]:
        """The text of the table's "Missing" column, for each row of this characteristic.

        The count of missing values is in the first row, or in the last if they were merged with its
        rare categories. The other rows are blank.
        """
        rows = [levels for levels in self.levels or [[""]] if levels != [None]]
        empty_cells = [""] * (len(rows) - 1)
        if rows and None in rows[-1]:
            return [*empty_cells, f"in this row: {self.missing_text}"]
        return [self.missing_text, *empty_cells] if rows else []

    @classmethod
    def from_column(
        cls, name: str, copies: Sequence[Cohort], data: object, rule: DisclosureRule
    ) -> _Characteristic:
        """Read the column `name` for the table of baseline characteristics.

        It comes from the first of the imputed `copies`, or from the user's table `data` if the
        analysis did not read it. Categories that would disclose a count that is small under `rule`
        are merged.
        """
        cohort = copies[0]
        if name in _list_entry_age_names(cohort) and name not in (
            *cohort.table.columns,
            *get_column_names(data),
        ):
            return cls(name, np.asarray(cohort.sample.entry), None, "0")
        table = (
            cohort.table if name in cohort.table.columns else _read_extra_column(name, cohort, data)
        )
        is_missing = np.asarray(pd.isna(table[name])) | (
            table.is_text(name) and table.get_labels(name).codes < 0
        )
        is_missing, missing_text = _describe_missing_values(name, is_missing, copies, data, rule)
        if contains_dates(table[name]) or not _is_categorical(name, table):
            return cls(
                name,
                np.where(is_missing, np.nan, read_ordering_column(table, name)),
                None,
                missing_text,
            )
        labels = table.get_labels(name).merge_spellings()
        labels = Labels(name, np.where(is_missing, -1, labels.codes), labels.levels)
        return cls(name, *_merge_small_levels(labels, cohort.sample.event, rule), missing_text)


def _list_entry_age_names(cohort: Cohort) -> list[str]:
    """List the column names by which a user may request age at entry as a characteristic.

    They are the outcome's entry name and "age" if `cohort` derives ages from birth dates. Otherwise
    the list is empty.
    """
    outcome = cohort.outcome
    entry_column = isinstance(outcome, TimeToEvent) and outcome.dates and outcome.entry
    return [str(entry_column), "age"] if entry_column else []


def _is_categorical(name: str, table: Table) -> bool:
    """Return whether the column `name` of `table` is text or has at most 5 distinct values."""
    if table.is_text(name):
        return True
    values = table.get_floats(name)
    return all(
        pd.Series(subset).nunique() <= _MAX_CATEGORICAL_VALUES
        for subset in (values[:_PREFIX_ROW_COUNT], values)
    )


def _read_extra_column(name: str, cohort: Cohort, data: object) -> Table:
    """Return a table of the rows of `cohort` with the column `name`, read from `data`.

    Raise `InputError` unless `data` matches the analysed table row for row.
    """
    require(
        data is not None,
        t"{name!r} was not in the analysis. To describe it, give the report the same "
        t"{Setting('data')}.",
    )
    source = data.copies[0] if isinstance(data, Imputed) else data
    analysed_table = cohort.table if cohort.full_table is None else cohort.full_table
    table = Table(source, [*analysed_table.columns, name])
    is_observed = {column: ~np.asarray(pd.isna(table[column])) for column in analysed_table.columns}
    is_same_table = table.n == analysed_table.n and all(
        has_equal_values(table[column][rows], analysed_table[column][rows])
        for column, rows in is_observed.items()
    )
    require(is_same_table, t"{Setting('data')} is not the table that was analysed, row for row.")
    return table.take(cohort.row_indices)


def _describe_missing_values(
    name: str, is_missing: Array, copies: Sequence[Cohort], data: object, rule: DisclosureRule
) -> tuple[Array, str]:
    """Return a mask of the people with no measured `name`, and the text of its "Missing" cell.

    `is_missing` marks the NaNs in the first of the imputed `copies`. The text also counts the
    people who were imputed, or excluded for lacking the value. `data` is the user's table, which
    may record who was imputed, and `rule` hides small counts.
    """
    cohort, clauses = copies[0], []
    if is_missing.any():
        clauses = [str(suppress_small_counts(Count(int(is_missing.sum())), rule))]
    masks_by_column = cohort.imputed_masks or (
        data.imputed_masks if isinstance(data, Imputed) else None
    )
    if masks_by_column and name in masks_by_column:
        is_missing = masks_by_column[name][cohort.row_indices]
        clauses = [f"{suppress_small_counts(Count(int(is_missing.sum())), rule)} imputed"]
    elif masks_by_column is None and name in cohort.table.columns and len(copies) > 1:
        first_values, *other_copies = (np.asarray(copy.table[name]) for copy in copies)
        if count := int(np.any([first_values != values for values in other_copies], axis=0).sum()):
            clause = CountDependent(f"at least {count:,} imputed", [count], "some imputed")
            clauses = [suppress_small_counts(clause, rule)]
    for exclusion in cohort.exclusions:
        if exclusion.reason == f"missing {name}" and exclusion.left_out:
            clauses.append(f"{SuppressedExclusion.from_exclusion(exclusion, rule).in_all} left out")
    return is_missing, "; ".join(clauses) or "0"


def _merge_small_levels(
    labels: Labels, event: Array, rule: DisclosureRule
) -> tuple[Array, list[list[str | None]]]:
    """Merge the categories of `labels` that are rare, or that `rule` hides, into a last table row.

    `event` is each person's event indicator. Return each person's table row number, and the
    category names in each row. Among the names, None means missing and "" means unnamed others.
    """
    counts = _count_by_level(labels, event)
    is_frequent = counts["n"].rank(method="first", ascending=False) <= _MAX_LEVEL_COUNT
    table = TypedTable(counts, GROUP_TABLE, is_eligible=is_frequent.to_numpy())
    suppressed = suppress_small_counts(table, rule if rule.is_active else DisclosureRule(0))
    visible_codes = counts.index[suppressed.is_visible & (counts.index >= 0)]
    names = {code: None if code < 0 else labels.names[code] for code in counts.index}
    rows: list[list[str | None]] = [[names[code]] for code in visible_codes]
    merged_counts = counts.drop(visible_codes)
    if len(merged_counts):
        is_named = merged_counts.index < 0
        if len(merged_counts) <= _MAX_NAMED_MERGED_LEVELS:
            is_named |= merged_counts.index.isin(suppressed.hidden_labels)
        merged_levels = [names[code] for code in merged_counts.index[is_named][::-1]]
        if not is_named.all():
            merged_levels.append("")
        rows.append(merged_levels)
    row_index_by_code = np.full(len(labels.levels) + 1, len(visible_codes))
    row_index_by_code[visible_codes] = range(len(visible_codes))
    return row_index_by_code[labels.codes], rows


def _build_table(
    characteristics: Sequence[_Characteristic],
    column_masks: dict[str, Array],
    display_labels: DisplayLabels,
    rule: DisclosureRule,
    is_ungrouped: Array | None,
) -> pd.DataFrame:
    """Tabulate the mean (SD), or the count (%) per category, of each of `characteristics`.

    `column_masks` maps each column's heading to a mask of its people. For a table by group,
    `is_ungrouped` marks the people in no column, and cells that would disclose a count that is
    small under `rule` are hidden. It is None for the table by outcome, whose category counts are
    all shown.
    """
    sizes = np.array([np.count_nonzero(mask) for mask in column_masks.values()])
    rows = [(("People", ""), [f"{size:,}" for size in sizes])]
    for characteristic in characteristics:
        name = display_labels.format_name(characteristic.name)
        if characteristic.levels is None:
            cells = [
                _format_mean_and_sd(characteristic.values[mask], rule)
                for mask in column_masks.values()
            ]
            rows.append(((name, "mean (SD)"), cells))
            continue
        masks = [*column_masks.values(), *([] if is_ungrouped is None else [is_ungrouped])]
        level_count = len(characteristic.levels)
        column_counts: list[Array] = []
        for mask in masks:
            codes: Array = characteristic.values[mask]
            column_counts.append(np.bincount(codes, minlength=level_count))
        counts: Array = np.array(column_counts).T
        is_visible = (
            np.ones(counts.shape, dtype=bool)
            if is_ungrouped is None
            else _select_visible_cells(counts, rule)
        )
        for levels, row_counts, row_visibility in zip(
            characteristic.levels, counts, is_visible, strict=True
        ):
            if levels != [None]:
                cells = [
                    f"{count:,} ({count / size:.1%})" if is_cell_visible else "hidden"
                    for count, size, is_cell_visible in zip(
                        row_counts, sizes, row_visibility, strict=False
                    )
                ]
                rows.append(
                    ((name, _format_levels(characteristic.name, levels, display_labels)), cells)
                )
    index = pd.MultiIndex.from_tuples([key for key, _ in rows], names=["Characteristic", ""])
    return pd.DataFrame([cells for _, cells in rows], index, list(column_masks))


def _select_visible_cells(counts: Array, rule: DisclosureRule) -> Array:
    """Return a mask of the cells of the contingency table `counts` that may be published.

    The others are small under `rule`, or would reveal such a count by subtraction from the row and
    column totals.
    """
    occupied = np.nonzero(counts)
    cells = pd.DataFrame({"n": counts[occupied]}, pd.MultiIndex.from_arrays(occupied))
    is_visible = np.ones(counts.shape, dtype=bool)
    is_visible[occupied] = suppress_small_counts(TypedTable(cells, _CROSS_TABLE), rule).is_visible
    return is_visible


def _format_levels(column: str, levels: Sequence[str | None], display_labels: DisplayLabels) -> str:
    """Return the label of a table row that merges the categories `levels`, as in "A or missing".

    Each category of `column` gets its display label. None is "missing", and "" is "other".
    """
    return " or ".join(
        "missing" if level is None else display_labels.format_group_level(column, level) or "other"
        for level in levels
    )


def _format_mean_and_sd(values: Array, rule: DisclosureRule) -> str:
    """Format the non-missing `values` as "mean (SD)", or "" if there are none.

    Return "hidden" if the number of values, or the number that differ from their median, is small
    under the disclosure `rule`. The SD gets two significant digits, and the mean as many decimals.
    """
    observed = values[~np.isnan(values)]
    if not len(observed):
        return ""
    text = ""
    if len(observed) > 1:
        mean, sd = observed.mean(), observed.std(ddof=1)
        digits = int(np.clip(1 - np.floor(np.log10(sd)), 1, 12)) if sd > 0 else 2
        text = f"{mean:z.{digits}f} ({sd:.{digits}f})".replace("-", MINUS_SIGN)
    supporting_counts = [len(observed), int(np.count_nonzero(observed != np.median(observed)))]
    return suppress_small_counts(CountDependent(text, supporting_counts, "hidden"), rule)
