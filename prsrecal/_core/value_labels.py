"""Represent the value labels of Stata, SPSS and R files, together with their numeric codes.

The code is stored in each cell, and not in the table's metadata. It therefore survives joins,
concatenation and row selection, and cannot outlive a column that the user replaces.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

from prsrecal._core.categorical import format_level, normalize_spelling, normalize_synonym
from prsrecal._core.exceptions import InputError
from prsrecal._core.messages import Message, Setting, format_row_count


class ValueLabel(str):
    """A string that is the label of the number `code` in a file."""

    code: float

    def __new__(cls, text: str, code: float) -> Self:
        """Create the label `text` for `code`."""
        label = super().__new__(cls, text)
        label.code = code
        return label

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.code)


def is_yes_no(values: Iterable[object]) -> bool:
    """Return whether each of `values` is a `ValueLabel` that means yes or no."""
    return all(
        isinstance(value, ValueLabel) and normalize_synonym(value) in ("0", "1") for value in values
    )


def describe_non_numeric_labels(column: str, row_counts: Mapping[ValueLabel, int]) -> Message:
    """Build the message that `column` holds value labels (text for numeric codes), not numbers.

    `row_counts` gives the number of rows with each label. The message quotes the rarest label,
    preferring one other than yes and no, because that most likely means missing.
    """
    label = min(row_counts, key=lambda label: (is_yes_no([label]), row_counts[label]))
    code = format_level(label.code)
    missing = Setting("missing", f"{column}={code}", text=f"missing={ {column: code} }")
    return Message(
        t"{column!r} holds {label!r} in {format_row_count(row_counts[label])}, which is the file's "
        t"label for the code {code}. If it means missing, read the file with {missing}. If the "
        t"codes are the numbers to use, read it with {Setting('codes', column)}."
    )


def resolve_level_name(column: str, levels: Sequence[Any], value: int | str) -> str:
    """Return the name of the one of `levels` that `value` gives by its label or by its code.

    If `value` matches none, it is returned as a string. If it is the label of one level of `column`
    and the code of another, an `InputError` is raised.
    """
    name = format_level(value)
    spellings = [normalize_spelling(format_level(level)) for level in levels]
    # The reader returns a column that is labelled 0 = No and 1 = Yes as numbers.
    is_numeric_yes_no = all(level in (0, 1) for level in levels)
    if is_numeric_yes_no and normalize_synonym(name) in spellings:
        return normalize_synonym(name)
    for level, spelling in zip(levels, spellings, strict=True):
        if isinstance(level, ValueLabel) and format_level(level.code) == name.strip():
            if spelling != name.strip() and name.strip() in spellings:
                raise InputError(
                    t"In {column!r}, {name} is the code of {level!r} and also the label of another "
                    t"code. Read the file with {Setting('codes', column)}, and give the code."
                )
            return str(level)
    return name
