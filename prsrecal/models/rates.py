"""Parse a registry's table of rates by age, including its age bands and its unit."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from prsrecal._core.arguments import validate_float
from prsrecal._core.arrays import Array
from prsrecal._core.categorical import format_level
from prsrecal._core.column_names import get_column_names
from prsrecal._core.columns import GroupFilter, Table, TableLike, reject_invalid_rows
from prsrecal._core.exceptions import require
from prsrecal._core.messages import Message, Setting, suggest_closest_name
from prsrecal._numerics.sums import compute_prefix_sums

_AGE_HEADER = re.compile(r"(?<![a-z])ages?(?![a-z])|^age", re.IGNORECASE)
_RATE_HEADER = re.compile(r"rate|incidence|mortality|per[\s_.]*\d", re.IGNORECASE)
_NUMERIC_UNIT = re.compile(r"(?:per|/)[\s_.]*(10*(?:[\s_.,'’]?000)*)(?!\d)(k\b|k_)?", re.IGNORECASE)
_NAMED_UNITS = {"thousand": 1e3, "million": 1e6, "person": 1.0}
_NUMBER = r"(\d+(?:\.\d+)?)"
_BAND_PATTERNS = {
    "closed": rf"[(\[]?{_NUMBER}(?:[-–—,_]|to<?){_NUMBER}[)\]]?",
    "first": rf"(?:<|under|lessthan){_NUMBER}",
    "first, inclusive": rf"(?:≤|<=){_NUMBER}",
    "open": rf"(?:≥|>=)?{_NUMBER}(?:\+|(?:and|or|&)(?:over|older|above|more))?",
    "open, exclusive": rf"(?:>|over){_NUMBER}",
}
"""Maps each form of age-band label, such as 40-44, <40 or 85+, to its pattern."""
_PER_SETTING = Setting("rates_per", text="`per`")
_MIN_PLAUSIBLE_MORTALITY = 1e-4
"""Mortality per person-year that stays below this up to `_OLD_AGE` indicates a wrong unit."""
_OLD_AGE = 60


def find_rate_columns(names: Sequence[str], by: str | None) -> tuple[str, str]:
    """Find the age column and the rate column among `names`, ignoring the stratum column `by`."""
    columns: list[str] = []
    for default_name, pattern in ("age", _AGE_HEADER), ("rate", _RATE_HEADER):
        unused_names = [name for name in names if name not in (by, *columns)]
        candidates = [name for name in unused_names if name.casefold() == default_name]
        candidates = candidates or [name for name in unused_names if pattern.search(name)]
        if default_name == "age" and len(candidates) > 1:
            candidates = [name for name in candidates if not _RATE_HEADER.search(name)]
        require(
            len(candidates) == 1,
            f"A table of rates needs one column named {default_name!r}. "
            f"{suggest_closest_name(default_name, unused_names)}",
        )
        columns += candidates
    return columns[0], columns[1]


def iter_cumulative_rates(
    rates: TableLike, by: str | None, per: float | None, is_mortality: bool = False
) -> Iterator[tuple[GroupFilter, Array, Array]]:
    """Yield each stratum of `rates`, the edges of its age bands, and the cumulative rate at them.

    `by` names the stratum column, and `per` is the person-years in a rate's denominator.
    `is_mortality` marks competing death rates, which have other plausibility limits.
    """
    names = get_column_names(rates)
    age, rate = find_rate_columns(names, by) if names else ("age", "rate")
    table = Table(rates, [age, rate, *([by] if by else [])])
    groups: list[tuple[GroupFilter, Array]] = [((), np.arange(table.n))]
    if by:
        require(table.find_missing(by) is None, f"Every row of the rates needs its {by!r}.")
        level_rows = table.get_labels(by).iterate_groups()
        groups = [(((by, format_level(level)),), row_indices) for level, row_indices in level_rows]
    starts, last_ages = _parse_age_bands(table, age)
    annual_rates = _convert_to_annual_rates(table, rate, starts, per, is_mortality)
    for where, row_indices in groups:
        order = row_indices[np.argsort(starts[row_indices])]
        edges, values = (
            _compute_band_edges(age, starts[order], last_ages[order]),
            annual_rates[order],
        )
        known_indices = np.flatnonzero(~np.isnan(values))
        require(len(known_indices), "A table of rates needs two or more ages, and a rate.")
        known_range = slice(known_indices[0], known_indices[-1] + 1)
        reject_invalid_rows(
            age,
            edges[known_range],
            np.isnan(values[known_range]),
            "Its rate is missing: fill it in.",
        )
        edges = edges[known_indices[0] : known_indices[-1] + 2]
        yield where, edges, compute_prefix_sums(values[known_range] * np.diff(edges))


def _parse_age_bands(table: Table, column: str) -> tuple[Array, Array]:
    """Parse `column` of `table` into each band's first age and last age (NaN if not stated)."""
    remedy = "Give the age at which each band starts, or bands such as <40, 40-44 and 85+."
    if not table.is_text(column):
        starts, last_ages = table.get_floats(column), np.full(table.n, np.nan)
        reject_invalid_rows(column, starts, ~(starts >= 0), remedy)
        return starts, last_ages
    labels = table.get_labels(column)
    starts, last_ages = np.array([*map(_parse_age_band, labels.names), (np.nan, np.nan)])[
        labels.codes
    ].T
    reject_invalid_rows(
        column, np.array([*labels.names, ""])[labels.codes], np.isnan(starts), remedy
    )
    return starts, last_ages


def _parse_age_band(name: str) -> tuple[float, float]:
    """Parse the band label `name` into its first and last age.

    The last is NaN for an open band such as 85+. Both are NaN if the label is not recognised.
    """
    text = re.sub(r"\s|years?|yrs?|y$|aged?|old(?!er)", "", name.casefold())
    for form, pattern in _BAND_PATTERNS.items():
        if match := re.fullmatch(pattern, text):
            first, last = float(match[1]), float(match.groups()[-1])
            return {
                "closed": (first, last),
                "first": (0.0, last - 1),
                "first, inclusive": (0.0, last),
                "open": (first, np.nan),
                "open, exclusive": (first + 1, np.nan),
            }[form]
    return np.nan, np.nan


def _compute_band_edges(column: str, starts: Array, last_ages: Array) -> Array:
    """Compute the n + 1 edges of n sorted bands from their `starts` and `last_ages`.

    Bands such as 40-44 end at the next birthday, unlike 40-45, 45-50. An open last band is as wide
    as the previous one. `column` is named in errors.
    """
    remedy = Message(
        t"Each age can have one rate. For rates by sex or another group, name it in "
        t"{Setting('rates_by', text='`by`')}.",
    )
    reject_invalid_rows(column, starts[1:], np.diff(starts) == 0, remedy)
    require(len(starts) > 1, "A table of rates needs two or more ages, and a rate.")
    gaps = starts[1:] - last_ages[:-1]
    remedy = Message("That band does not begin where the one before it ends.")
    reject_invalid_rows(column, starts[1:], (gaps < 0) | (gaps > 1), remedy)
    if np.isnan(last_ages[-1]):
        return np.append(starts, 2 * starts[-1] - starts[-2])
    return np.append(starts, last_ages[-1] + (gaps[-1] != 0))


def _parse_rate_unit(header: str) -> float | None:
    """Return the person-years that `header` states, as in "rate per 100,000", or None."""
    if match := _NUMERIC_UNIT.search(header):
        return float(re.sub(r"\D", "", match[1])) * (1000 if match[2] else 1)
    named_unit = re.search(rf"per[\s_.]*({'|'.join(_NAMED_UNITS)})", header.casefold())
    return _NAMED_UNITS[named_unit[1]] if named_unit else None


def _convert_to_annual_rates(
    table: Table, column: str, ages: Array, per: float | None, is_mortality: bool
) -> Array:
    """Convert `column` of `table` to rates per person-year, and reject implausible values.

    The unit is the one in the header, else `per`, else 1. The limits depend on each band's first
    age in `ages` and on `is_mortality`.
    """
    raw_rates, header_unit = table.get_floats(column), _parse_rate_unit(column)
    reject_invalid_rows(column, raw_rates, raw_rates < 0, "A rate cannot be negative.")
    if per is not None:
        per = validate_float("per", per, above=0)
        require(
            is_mortality or header_unit in (None, per),
            t"The header {column!r} gives another unit than {_PER_SETTING}. Leave that out.",
        )
    annual_rates = raw_rates / (header_unit or per or 1)
    remedy = Message(
        t"That is implausibly high for its age, per person-year. Give the unit in {_PER_SETTING}, "
        t"as 100000, or in the header, as 'rate per 100000'. If it is per person-year, give 1.",
    )
    if header_unit or per:
        reject_invalid_rows(
            column, raw_rates, annual_rates > 1, "That is over 1 per person-year. Check its unit."
        )
    else:
        reject_invalid_rows(
            column,
            raw_rates,
            annual_rates > _compute_max_plausible_rates(ages, is_mortality),
            remedy,
        )
    if is_mortality and per and not header_unit and (ages >= _OLD_AGE).any():
        require(
            not np.nanmax(annual_rates) < _MIN_PLAUSIBLE_MORTALITY,
            t"In the unit of {_PER_SETTING}, almost no one dies. Give the competing rates their "
            t"own unit in their header, as 'rate per 1'.",
        )
    return annual_rates


def _compute_max_plausible_rates(ages: Array, is_mortality: bool) -> Array:
    """Compute the highest rate per person-year that is accepted at `ages` if no unit is stated.

    It is 0.02 up to age 50 and doubles every 10 years after that, to at most 1. If `is_mortality`,
    it is twice as high, and 0.4 under age 5 to allow for infant deaths.
    """
    max_rates = 0.02 * 2 ** (np.maximum(ages - 50, 0) / 10)
    if is_mortality:
        max_rates = np.where(ages < 5, 0.4, 2 * max_rates)
    return np.minimum(max_rates, 1)
