"""Verify a converted model against the predictions of the library that fitted it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from prsrecal._core.arrays import Array
from prsrecal._core.exceptions import InputError, require

_PROBE_ROW_COUNT = 200
"""The number of synthetic rows on which the predictions are compared."""
_PROBE_SPREAD_RANGE = (1e-4, 3.0)
"""The relative spread of the first and last row. Narrow rows keep risks away from 0 and 1."""
_RELATIVE_TOLERANCE = 1e-4
_ABSOLUTE_TOLERANCE = 1e-9
"""The accepted difference in risk, which allows for a library's single-precision arithmetic."""


def call_library(method: Callable[..., Any], *arguments: Any) -> Any:
    """Return ``method(*arguments)``, or raise `InputError` if the library's `method` fails."""
    try:
        with np.errstate(all="ignore"):
            return method(*arguments)
    except Exception as error:  # each library and formula engine has its own exception classes
        raise InputError(
            f"The conversion cannot be verified, because the library's own prediction raised "
            f"{type(error).__name__}."
        ) from error


def find_mismatches(risks: Any, library_risks: Any) -> Array:
    """Return a mask of the rows where `risks` differ from `library_risks`."""
    return ~np.isclose(risks, library_risks, rtol=_RELATIVE_TOLERANCE, atol=_ABSOLUTE_TOLERANCE)


def verify_risks(risks: Any, library_risks: Any) -> None:
    """Raise `InputError` unless `risks` equal `library_risks` in every row, and there is a row."""
    actual, expected = np.ravel(risks), np.ravel(library_risks)
    require(len(expected), "The conversion cannot be verified: the library predicts no test row.")
    is_mismatch = find_mismatches(actual, expected)
    if is_mismatch.any():
        index = is_mismatch.argmax()
        raise InputError(
            f"The converted risks differ from the library's in {is_mismatch.sum():,} of "
            f"{len(expected):,} test rows, such as {actual[index]:.4g} for {expected[index]:.4g}. "
            "A function or operator in a formula may have another meaning there: in I(age^2), ^ "
            "is exclusive or, and a power is written **."
        )


def build_scaled_probe(coefficients: Array) -> Array:
    """Build a design matrix whose product with `coefficients` has an SD of at most 1.

    Its random rows are test inputs for comparing a converted model with the library that fitted it.
    """
    scales = np.where(coefficients == 0, 1.0, np.abs(coefficients)) * np.sqrt(len(coefficients))
    return np.random.default_rng(0).normal(size=(_PROBE_ROW_COUNT, len(coefficients))) / scales


def build_central_probe(
    central_values: pd.DataFrame, columns: Sequence[str], levels: Mapping[str, Sequence[Any]]
) -> pd.DataFrame:
    """Build random test rows for comparing a converted model with the library that fitted it.

    `columns` vary around the first row of `central_values`, the training medians or modes.
    Categorical columns take their `levels`. The others keep their dtype, on which the result of an
    operator can depend. Columns that `central_values` lacks are standard normal.
    """
    rng = np.random.default_rng(0)
    spreads = np.geomspace(*_PROBE_SPREAD_RANGE, _PROBE_ROW_COUNT)
    probe = central_values.iloc[np.zeros(_PROBE_ROW_COUNT, dtype=int)].reset_index(drop=True)
    for name in columns:
        noise = rng.normal(size=_PROBE_ROW_COUNT)
        if name in levels:
            level_indices = rng.integers(len(levels[name]), size=_PROBE_ROW_COUNT)
            probe[name] = pd.Series(levels[name]).to_numpy()[level_indices]
        elif name not in probe:
            probe[name] = noise
        elif probe[name].dtype.kind == "b":
            probe[name] = noise > 0
        elif probe[name].dtype.kind in "iuf":
            centre, dtype = float(probe[name].iloc[0]), probe[name].to_numpy().dtype
            values = centre + (abs(centre) or 1.0) * spreads * noise
            if dtype.kind in "iu":
                values = values.round().clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
            probe[name] = values.astype(dtype)
    return probe
