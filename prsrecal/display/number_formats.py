"""Format numbers, p-values, intervals and table cells as text."""

from typing import Any

import numpy as np
import pandas as pd

MINUS_SIGN = "−"
"""The typographic minus, for reports and plots. Terminal output uses the ASCII hyphen."""
_ROUNDING_ERROR = 1e-12
"""A smaller magnitude is printed as 0."""
_MIN_P_VALUE = 1e-300
"""A smaller p-value is near floating-point underflow, and is printed as a bound."""


def format_number(value: object) -> str:
    """Format `value`: a float to four significant digits, an integer in full, and NaN as ""."""
    if isinstance(value, int | np.integer) and not isinstance(value, bool):
        return f"{value:,}"
    if not isinstance(value, float):
        return str(value)
    if np.isnan(value):
        return ""
    if 1000 <= abs(value) < 1e9:
        return f"{value:,.0f}"
    return "0" if abs(value) < _ROUNDING_ERROR else f"{value:#.4g}".rstrip(".")


def format_p_value(value: float) -> str:
    """Format the p-value `value` to two significant digits, and NaN as ""."""
    if np.isnan(value):
        return ""
    return f"<{_MIN_P_VALUE}" if value < _MIN_P_VALUE else f"{value:.2g}"


def format_table(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with every cell as text. Columns that end in ``p_value`` hold p-values."""
    cells = {}
    for column in table:
        formatter = format_p_value if str(column).endswith("p_value") else format_number
        cells[column] = [formatter(value) for value in table[column].tolist()]
    return pd.DataFrame(cells, index=table.index)


def format_interval(row: Any, digits: int = 2, minus: str = MINUS_SIGN) -> str:
    """Format the ``estimate``, ``lower`` and ``upper`` attributes of `row` to `digits` decimals.

    A missing interval is omitted, and a missing estimate gives "". `minus` is the negative sign.

    Examples
    --------
    >>> format_interval(pd.Series({"estimate": 0.5, "lower": -0.25, "upper": 1.25}))
    '0.50 (−0.25 to 1.25)'
    """
    if np.isnan(row.estimate):
        return ""
    estimate, lower, upper = (
        f"{value:z.{digits}f}" if abs(value) < 1000 else f"{value:.0e}"
        for value in (row.estimate, row.lower, row.upper)
    )
    text = f"{estimate} ({lower} to {upper})" if row.lower <= row.upper else estimate
    return text.replace("-", minus)


def format_estimate(row: Any, decimals: int | None, is_percent: bool = False) -> str:
    """Format `row` as `format_interval` does, for a report's table, or return "not estimable".

    If `decimals` is None, the estimate or the interval's half-width, whichever is larger, gets
    three significant digits. `is_percent` multiplies the values by 100.
    """
    values = pd.Series({"estimate": row.estimate, "lower": row.lower, "upper": row.upper})
    if is_percent:
        values = 100 * values
    if decimals is None:
        size = np.fmax(abs(values.estimate), (values.upper - values.lower) / 2)
        decimals = int(np.clip(2 - np.floor(np.log10(size)), 1, 6)) if 0 < size < np.inf else 2
    return format_interval(values, decimals) or "not estimable"
