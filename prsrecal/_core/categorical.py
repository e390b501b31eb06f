"""Encode categorical columns, and match alternative spellings of their levels."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from prsrecal._core.arrays import Array, order_by_code
from prsrecal._core.exceptions import InputError
from prsrecal._core.messages import format_row_count, suggest_closest_name

_MAX_SORTED_LEVELS = 10_000
"""A column with more levels holds IDs, such as families, whose levels are not sorted or merged."""
_MIN_LEVEL_SIMILARITY = 0.9
"""The difflib similarity from which an error suggests a known level for an unknown one."""


def format_level(value: object) -> str:
    """Return the canonical string of the category `value`, so that 1, 1.0 and "1" are equal."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value)


def normalize_spelling(name: str) -> str:
    """Normalize the letter case, whitespace and Unicode form of the level `name`.

    A genotype written as AA, Aa or aa keeps its case.
    """
    text = " ".join(unicodedata.normalize("NFKC", name).split())
    return text if re.fullmatch(r"(?i)([a-z])\1", text) else text.casefold()


_SEX_LEVELS = {"female", "male"}
_BOOLEAN_LEVELS = {"0", "1"}
_SYNONYMS = {
    **dict.fromkeys(("f", "woman", "women"), "female"),
    **dict.fromkeys(("m", "man", "men"), "male"),
    **dict.fromkeys(("no", "n", "false"), "0"),
    **dict.fromkeys(("yes", "y", "true"), "1"),
}


def normalize_synonym(name: str) -> str:
    """Map the level `name` to "female", "male", "0" or "1" if it is a synonym, as "F" or "yes" is.

    Any other name has only its spelling normalized.
    """
    return _SYNONYMS.get(normalize_spelling(name), normalize_spelling(name))


def _factorize_values(values: Any) -> tuple[Array, Any]:
    """Encode `values` as integers, like `pd.factorize`.

    Return each row's index into the distinct values (-1 if missing), and those values in order of
    first appearance. Large arrays of dense non-negative integers, such as family numbers, use a
    lookup table, which is several times faster than hashing.
    """
    is_integer = isinstance(values, np.ndarray) and values.dtype.kind == "i"
    if not (
        is_integer
        and len(values) > _MAX_SORTED_LEVELS
        and 0 <= values.min() <= values.max() < 2 * len(values)
    ):
        return pd.factorize(values)
    row_indices = np.arange(len(values), dtype=np.min_scalar_type(len(values)))
    lookup = np.full(int(values.max()) + 1, len(values), dtype=row_indices.dtype)
    np.minimum.at(lookup, values, row_indices)  # the first row of each value
    levels = values.take(np.sort(lookup[lookup < len(values)]))
    lookup[levels] = row_indices[: len(levels)]  # the table is reused for each value's code
    return lookup.take(values).astype(np.intp), levels


@dataclass(frozen=True)
class Labels:
    """A categorical column, as one code per row that indexes `levels`, or is -1 if missing."""

    column: str
    codes: Array
    levels: Sequence[Any]

    @classmethod
    def from_values(cls, column: str, values: Any) -> Labels:
        """Encode the `values` of `column`, with blank strings as missing.

        Up to `_MAX_SORTED_LEVELS` levels are sorted, and merged if `format_level` makes them equal.
        """
        try:
            codes, unique_values = _factorize_values(values)
            if len(unique_values) > _MAX_SORTED_LEVELS:
                if unique_values.dtype.kind not in "biuf":
                    blank_codes = [
                        code for code, level in enumerate(unique_values) if not str(level).strip()
                    ]
                    codes[np.isin(codes, blank_codes)] = -1
                return cls(column, codes, unique_values)
            sorted_codes, unique_values = pd.factorize(unique_values, sort=True)
        except TypeError as error:
            raise InputError(f"{column!r} must hold numbers or text to define groups.") from error
        levels = unique_values.tolist()
        level_by_name = {
            format_level(level): level for level in levels if format_level(level).strip()
        }
        code_by_name = {name: code for code, name in enumerate(level_by_name)}
        code_map = np.array([*(code_by_name.get(format_level(level), -1) for level in levels), -1])
        return cls(
            column, code_map[np.append(sorted_codes, -1)][codes], list(level_by_name.values())
        )

    @cached_property
    def names(self) -> list[str]:
        """The column's levels (categories) as strings, in the order of `levels`."""
        return [format_level(level) for level in self.levels]

    @cached_property
    def counts(self) -> Array:
        """The number of rows at each level."""
        return np.bincount(self.codes + 1, minlength=len(self.levels) + 1)[1:]

    def recode_to_levels(self, known_levels: Sequence[str]) -> Array:
        """Return each row's index in `known_levels`, or -1 if its value is missing.

        Alternative spellings match. Any other level that occurs raises an `InputError`.
        """
        code_by_name, names = (
            {name: code for code, name in enumerate(known_levels)},
            self._match_spellings(known_levels),
        )
        for name, count in zip(names, self.counts, strict=True):
            if count and name not in code_by_name:
                raise build_unknown_level_error(self.column, name, count, known_levels)
        return np.array([*(code_by_name.get(name, -1) for name in names), -1])[self.codes]

    def _match_spellings(self, known_levels: Iterable[str]) -> list[str]:
        """Return `names`, with each variant of one of `known_levels` replaced by that level.

        Synonyms count as variants only if `known_levels` are the two sexes, or yes and no.
        """
        known_levels = set(known_levels)
        if set(self.names) <= known_levels:
            return self.names
        has_synonyms = set(map(normalize_synonym, known_levels)) in (_SEX_LEVELS, _BOOLEAN_LEVELS)
        normalize = normalize_synonym if has_synonyms else normalize_spelling
        canonical_names = {normalize(name): name for name in sorted(known_levels)}
        return [
            name if name in known_levels else canonical_names.get(normalize(name), name)
            for name in self.names
        ]

    def is_level(self, level: str) -> Array:
        """Return the mask of rows whose category is `level`.

        In a sex or yes/no column, synonyms match too, such as "F" for "female".
        """
        synonyms = {normalize_synonym(name) for name in (level, *self.names)}
        normalize = (
            normalize_synonym if synonyms <= _SEX_LEVELS or synonyms <= _BOOLEAN_LEVELS else str
        )
        return np.array([*(normalize(name) == normalize(level) for name in self.names), False])[
            self.codes
        ]

    def merge_spellings(self, known_levels: Iterable[str] | None = None) -> Labels:
        """Merge levels that differ only in spelling, or return `self` if none does.

        A merged level takes its spelling from `known_levels`, or by default the most frequent one.
        """
        if known_levels is None:
            ascending_codes = np.argsort(self.counts, kind="stable")
            known_levels = {
                normalize_spelling(self.names[code]): self.names[code] for code in ascending_codes
            }.values()
        if (names := self._match_spellings(known_levels)) == self.names:
            return self
        code_map, levels = pd.factorize(np.array(names, dtype=object), sort=True)
        return Labels(self.column, np.append(code_map, -1)[self.codes], levels.tolist())

    def iterate_groups(self) -> Iterator[tuple[Any, Array]]:
        """Yield each level that occurs, with the indices of its rows."""
        for code, row_indices in partition_by_code(self.codes):
            yield self.levels[code], row_indices


def suggest_known_level(name: str, known_levels: Sequence[str]) -> str:
    """Return a sentence that suggests the one of `known_levels` close to `name`, or lists them."""
    return suggest_closest_name(name, known_levels, _MIN_LEVEL_SIMILARITY)


def build_unknown_level_error(
    column: str, name: str, row_count: int, known_levels: Sequence[str]
) -> InputError:
    """Build the error for a category that is not among the model's `known_levels`.

    `name` is that category, and it occurs in `row_count` rows of `column`.
    """
    message = (
        f"{column!r} holds {name!r} in {format_row_count(row_count)}, a group that the model never "
        f"saw. {suggest_known_level(name, known_levels)} Recode or leave out those rows."
    )
    if name.isdecimal() and set(known_levels) == _SEX_LEVELS:
        message += " A ready-made equation takes codes as in female=0, male=1."
    return InputError(message)


def partition_by_code(codes: Array) -> Iterator[tuple[int, Array]]:
    """Yield each non-negative value in `codes`, in ascending order, with its row indices."""
    shifted_codes = codes + 1  # a missing value's code is -1
    counts, order = np.bincount(shifted_codes, minlength=1), order_by_code(shifted_codes)
    ends = np.cumsum(counts)
    for code in np.flatnonzero(counts[1:]):
        yield int(code), order[ends[code] : ends[code + 1]]
