"""Convert the codes in an outcome column to boolean event indicators."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from prsrecal._core.arrays import Array
from prsrecal._core.categorical import format_level, normalize_spelling
from prsrecal._core.columns import Table, reject_invalid_rows
from prsrecal._core.exceptions import InputError, require, warn
from prsrecal._core.messages import Message, Setting, suggest_closest_name
from prsrecal._core.value_labels import ValueLabel, resolve_level_name

_EVENT_CODES = {"1", "1.0", "true", "t", "yes", "y", "case", "event", "dead"}
_NON_EVENT_CODES = {
    "0",
    "0.0",
    "false",
    "f",
    "no",
    "n",
    "control",
    "censored",
    "censor",
    "alive",
    "none",
}
_COMPETING_EVENT_PATTERN = re.compile(r"^[\d.]+$|death|dead|died|compet", re.IGNORECASE)
"""Matches the codes that are accepted as competing events without a warning."""
_MAX_DISTINCT_CODES = 15
"""An invalid outcome with more distinct values than this is reported as a quantitative trait."""
_INSPECTED_ROW_COUNT = 10_000
"""The leading rows in which distinct values are counted."""
_QUANTITATIVE_TRAIT_REMEDY = (
    "That looks like a quantitative trait, and prsrecal predicts only risks. Give a yes-or-no "
    "outcome, such as being above a threshold, or use linear regression."
)


def is_non_event_code(level: object) -> bool:
    """Return whether `level` is a conventional code for no event, such as 0 or "censored"."""
    return format_level(level).strip().casefold() in _NON_EVENT_CODES


def _find_censoring_levels(levels: Sequence[object], is_cause: Array | bool = False) -> Array:
    """Return the mask of the `levels` of an event column that mean no event of any cause.

    These are conventional codes such as 0 or "censored". If there is none, a value label (from a
    Stata, SPSS or R file) with the numeric code 0 is selected, unless its text names an event or
    `is_cause`, the mask of levels that are the cause of interest, selects it.
    """
    is_censoring = np.array([is_non_event_code(level) for level in levels], dtype=bool)
    if is_censoring.any():
        return is_censoring
    is_labelled_zero = [
        isinstance(level, ValueLabel)
        and level.code == 0
        and level.casefold() not in _EVENT_CODES
        and not _COMPETING_EVENT_PATTERN.search(level)
        for level in levels
    ]
    return np.array(is_labelled_zero, dtype=bool) & np.logical_not(is_cause)


def count_non_events(table: Table, column: str) -> int:
    """Count the rows of `table` whose code in `column` means no event of any cause."""
    if column not in table.columns:  # the outcome is derived from several date columns
        return 0
    values = table[column]
    if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
        return int(np.count_nonzero(values == 0))
    labels = table.get_labels(column)
    return int(labels.counts[_find_censoring_levels(labels.levels)].sum())


def parse_event_indicator(table: Table, column: str, timed: bool) -> Array:
    """Return the mask of events in `column`, which must be binary and have no missing values.

    Other codes raise an `InputError`, whose remedy depends on `timed`: whether the outcome is a
    time to event.
    """
    hint = (
        t"Otherwise name the event's code in {Setting('case')}, as in {Setting('case', 2)} for "
        t"PLINK's 1/2 coding."
    )
    if timed:
        hint = t"Otherwise, or for several causes, name the event's code in {Setting('cause')}."
    remedy = Message(
        t"Expected 0 or 1, yes or no, or case or control. {hint} Set codes such as -9 to "
        t"{Setting('missing', text='missing')}.",
    )
    values = table[column]
    if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
        event = values == 1
        if np.count_nonzero(event) + np.count_nonzero(values == 0) < len(values):
            if len(np.unique(values[:_INSPECTED_ROW_COUNT])) > _MAX_DISTINCT_CODES:
                remedy = Message(_QUANTITATIVE_TRAIT_REMEDY)
            reject_invalid_rows(column, values.astype(float), ~event & (values != 0), remedy)
        return event
    labels = table.get_labels(column)
    codes = np.array([name.strip().casefold() for name in labels.names])
    is_unrecognised = ~np.isin(codes, [*_EVENT_CODES, *_NON_EVENT_CODES])
    if any(isinstance(level, ValueLabel) for level in labels.levels):
        remedy = Message(
            t"Give the label or the code of the event in {Setting('cause' if timed else 'case')}, "
            t"and set any that means unknown to {Setting('missing', text='missing')}."
        )
    if len(codes) > _MAX_DISTINCT_CODES:
        remedy = Message(_QUANTITATIVE_TRAIT_REMEDY)
    reject_invalid_rows(
        column, np.array(labels.names)[labels.codes], is_unrecognised[labels.codes], remedy
    )
    return np.isin(codes, list(_EVENT_CODES))[labels.codes]


def parse_binary_outcome(
    table: Table, column: str, case: int | str | None
) -> tuple[Array, Array | None]:
    """Return the mask of cases and the mask of missing outcomes in the binary `column`.

    `case` is the code or the value label of a case, or None for conventional codes such as 1 or
    "yes". If it is an unlabelled 2, PLINK's coding applies, so 0 and -9 are missing. The second
    mask can be None if no outcome is missing.
    """
    is_missing = table.find_missing(column)
    if case is None:
        return parse_observed_rows(
            table,
            is_missing,
            lambda observed_table: parse_event_indicator(observed_table, column, False),
        ), is_missing
    labels = table.get_labels(column)
    codes = np.array([*map(normalize_spelling, labels.names), ""])
    case_name = resolve_level_name(column, labels.levels, case)
    is_case, is_missing_code = codes == normalize_spelling(case_name), codes == ""
    if case_name == "2":
        is_missing_code |= np.isin(codes, ["0", "-9"])
    if not is_case.any():
        raise InputError(
            t"{column!r} has no {case!r}, which {Setting('case')} names. "
            t"{suggest_closest_name(case, labels.names)}",
        )
    if len(control_codes := set(codes[~is_case & ~is_missing_code])) > 1:
        first_code, second_code = sorted(map(str, control_codes))[:2]
        raise InputError(
            t"Besides its cases, {column!r} holds {first_code!r} and {second_code!r}. "
            t"Controls have one code; set any other to {Setting('missing', text='missing')}.",
        )
    return is_case[labels.codes], is_missing_code[labels.codes]


def parse_observed_rows(
    table: Table, is_missing: Array | None, parse: Callable[[Table], Array]
) -> Array:
    """Compute event masks with `parse` from the rows of `table` whose outcome is observed.

    `is_missing` marks the other rows, which are False in the result; None means that there are
    none. `parse` returns one mask or a stack of masks, with people on the last axis.
    """
    if is_missing is None or not is_missing.any():
        return parse(table)
    observed_indices = np.flatnonzero(~is_missing)
    require(
        len(observed_indices), "The data have no usable row: the outcome is missing for everyone."
    )
    observed_masks = parse(table.take(observed_indices))
    masks = np.zeros((*observed_masks.shape[:-1], table.n), dtype=bool)
    masks[..., observed_indices] = observed_masks
    return masks


def find_control_indices(table: Table, column: str, case: int | str | None) -> Array:
    """Return the row indices of the controls in the binary `column`, whose case code is `case`."""
    event, is_missing = parse_binary_outcome(table, column, case)
    return np.flatnonzero(~event if is_missing is None else ~event & ~is_missing)


def parse_competing_events(table: Table, column: str, cause: int | str) -> tuple[Array, Array]:
    """Return two row masks from `column`: events of interest (`cause`), and competing events.

    Every code other than `cause` and the conventional codes for censoring is a competing event.
    """
    if not table.is_text(column):
        codes = table.get_floats(column)
        remedy = "Causes are coded 1, 2, ... and censoring 0. Set codes such as -9 to missing."
        reject_invalid_rows(column, codes, (codes < 0) | (codes != np.round(codes)), remedy)
    labels = table.get_labels(column)
    names = [
        format_level(float(level)) if isinstance(level, bool) else format_level(level)
        for level in labels.levels
    ]
    normalized_names = np.array([name.strip().casefold() for name in names])
    cause_name = resolve_level_name(column, labels.levels, cause)
    is_cause = normalized_names == cause_name.strip().casefold()
    is_censoring = _find_censoring_levels(labels.levels, is_cause)
    if not (is_cause & ~is_censoring).any():
        event_names = [
            name
            for name, is_censoring_code in zip(names, is_censoring, strict=True)
            if not is_censoring_code
        ]
        raise InputError(
            f"{column!r} has no event of cause {cause!r}. "
            f"{suggest_closest_name(cause, event_names)}"
        )
    if not is_censoring.any():
        problem = (
            f"No code in {column!r} means censoring, so every other code is a competing event."
        )
        if any(isinstance(level, ValueLabel) for level in labels.levels):
            raise InputError(
                t"{problem} If its code 0 means censored, read the file with "
                t"{Setting('codes', column)}. Otherwise label the censoring code 'censored'."
            )
        if table.is_text(column):
            raise InputError(f"{problem} Code censoring as 0 or 'censored'.")
        warn(f"{problem} If one of them means censored, recode it as 0.")
    competing_names = np.array(names)[~is_cause & ~is_censoring].tolist()
    if ambiguous_names := [
        name for name in competing_names if not _COMPETING_EVENT_PATTERN.search(name)
    ]:
        warn(
            f"In {column!r}, {ambiguous_names} count as competing events. "
            "Recode any censoring as 0."
        )
    return is_cause[labels.codes], (~is_cause & ~is_censoring)[labels.codes]
