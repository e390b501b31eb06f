"""Validate the arguments that a user passes."""

import math
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any

from prsrecal._core.exceptions import InputError
from prsrecal._core.messages import Setting, make_unquoted_setting, suggest_closest_name


def validate_bool(setting: str, value: object) -> bool:
    """Return `value` as a bool, or raise an `InputError` that names the argument `setting`."""
    if type(value).__name__ != "bool":  # comparing the type's name also accepts numpy.bool
        raise InputError(
            t"{make_unquoted_setting(setting)} must be True or False; got {_describe_value(value)}."
        )
    return bool(value)


def check_choice(setting: str, value: object, choices: Iterable[str]) -> None:
    """Raise an `InputError` that names the argument `setting` unless `value` is in `choices`."""
    choices = list(choices)
    if not isinstance(value, str) or value not in choices:
        raise InputError(
            t"{Setting(setting, value, f'{setting}={value!r}')} is not known. "
            t"{suggest_closest_name(value, choices)}",
        )


def validate_float(
    setting: str, value: object, above: float = -math.inf, below: float = math.inf
) -> float:
    """Return `value` as a finite float that is strictly between `above` and `below`.

    Any other value raises an `InputError` that names the argument `setting`.
    """
    if isinstance(value, bool) or not isinstance(value, Real) or not above < float(value) < below:
        lower_text = f" above {above:g}" if above > -math.inf else ""
        upper_text = f" and below {below:g}" if below < math.inf else ""
        raise InputError(
            t"{make_unquoted_setting(setting)} must be a finite number{lower_text + upper_text}; "
            t"got {_describe_value(value)}."
        )
    return float(value)


def validate_integer(setting: str, value: object, minimum: int) -> int:
    """Return `value` as an integer of at least `minimum`.

    Any other value raises an `InputError` that names the argument `setting`.
    """
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(
            t"{make_unquoted_setting(setting)} must be a whole number of at least {minimum}; "
            t"got {_describe_value(value)}."
        )
    return int(value)


def convert_to_list(values: Any) -> list[Any]:
    """Convert the iterable `values` to a list, or wrap a string or a scalar in a list."""
    values = values.tolist() if hasattr(values, "tolist") else values
    if isinstance(values, Iterable) and not isinstance(values, str):
        return list(values)
    return [values]


def _describe_value(value: object) -> str:
    """Describe `value` for an error message: its repr if it is a scalar, or else its type.

    Only the type of a container is given, so that no individual-level data is printed.
    """
    is_scalar = value is None or isinstance(value, str | Real)
    return repr(value) if is_scalar else f"a {type(value).__name__}"
