"""Call statsmodels and lifelines without their side effects."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from prsrecal._core.exceptions import WARNINGS_LOCK


@contextmanager
def suppress_library_warnings() -> Iterator[None]:
    """Suppress the fitting libraries' warnings inside the block, and then restore the filters.

    The solver verifies each solution with its own score vector, so the warnings are redundant.
    lifelines replaces the process's filters in every fit, and statsmodels adds filters on import.
    Concurrent changes can leak a filter, so the block holds `WARNINGS_LOCK`.
    """
    with WARNINGS_LOCK, warnings.catch_warnings(), np.errstate(all="ignore"):
        # A warning is attributed to the library, or to the line here that called it.
        module_pattern = (
            r"statsmodels|lifelines|autograd|formulaic|patsy|prsrecal\.(fitting\.families|data)"
        )
        warnings.filterwarnings("ignore", module=module_pattern)
        yield
