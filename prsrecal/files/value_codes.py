"""Replace the codes that represent a missing value."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Real

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from prsrecal._core.arguments import convert_to_list
from prsrecal._core.categorical import format_level
from prsrecal._core.exceptions import InputError
from prsrecal._core.messages import Setting

type _CodeOrCodes = str | float | Sequence[str | float]
type MissingCodes = _CodeOrCodes | Mapping[str | None, _CodeOrCodes]
"""Codes for every column, or codes by column name. The key None means every column."""

_MAX_DECIMAL_PLACES = 8  # A numeric code matches text with up to this many decimal places.


def parse_missing_codes(missing: MissingCodes) -> dict[str | None, list[str]]:
    """Validate `missing`, and return its codes as strings by column. None means every column."""
    mapping = missing if isinstance(missing, Mapping) else {None: missing}
    codes_by_column = {name: convert_to_list(codes) for name, codes in mapping.items()}
    for codes in codes_by_column.values():
        for code in codes:
            if not isinstance(code, str | Real):
                raise InputError(
                    t"{Setting('missing')} takes numbers and strings, such as "
                    t"[-3, 'Prefer not to answer']; got {type(code).__name__}."
                )
    return {name: list(map(format_level, codes)) for name, codes in codes_by_column.items()}


def mask_missing_codes(cells: pa.ChunkedArray, codes: Iterable[str]) -> pa.ChunkedArray:
    """Replace each of `codes` in `cells` with "" (string cells) or null (numeric cells).

    Letter case and number format are ignored: -3 also matches -3.0, and NO also matches No.
    """
    tokens = {code.strip().lower() for code in codes}
    numbers = pd.to_numeric(pd.Series(list(tokens), dtype=object), errors="coerce").dropna()
    if not pa.types.is_string(cells.type):
        is_code = pc.is_in(cells.cast(pa.float64(), safe=False), pa.array(numbers, pa.float64()))
        return pc.if_else(is_code, None, cells)
    spellings = pa.array([*tokens, *_list_number_spellings(list(numbers))], pa.string())
    is_code = pc.is_in(pc.utf8_lower(pc.utf8_trim_whitespace(cells)), spellings)
    return pc.if_else(is_code, "", cells)


def _list_number_spellings(numbers: list[float]) -> list[str]:
    """List the ways to write `numbers` with trailing zeros, decimal commas or a Unicode minus."""
    precisions = range(_MAX_DECIMAL_PLACES + 1)
    spellings = {f"{number:.{precision}f}" for number in numbers for precision in precisions}
    spellings = {text for text in spellings if float(text) in numbers}
    # Skip three decimal places, because -3,000 can mean minus three thousand.
    spellings |= {text.replace(".", ",") for text in spellings if not text[-4:].startswith(".")}
    return [*spellings, *(text.replace("-", "−") for text in spellings)]
