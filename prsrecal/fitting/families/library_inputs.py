"""Convert a sample to the inputs of statsmodels and lifelines."""

from collections.abc import Mapping

import pandas as pd

from prsrecal._core.arrays import Array
from prsrecal.data import Sample


def normalise_weights(sample: Sample) -> Array | None:
    """Return the weights of `sample` scaled to mean 1, as the libraries' stopping rules assume."""
    return None if sample.weights is None else sample.weights / sample.weights.mean()


def build_lifelines_input(
    sample: Sample, columns: Mapping[str, Array], strata: Array | None = None
) -> tuple[pd.DataFrame, dict[str, str]]:
    """Return a table for a lifelines fitter, and the arguments of `fit` that name its columns.

    The table holds `columns`, `strata` and the outcome of `sample`, for rows with follow-up.
    """
    roles = {
        "duration_col": sample.exit,
        "event_col": sample.event,
        "entry_col": sample.entry,
        "weights_col": normalise_weights(sample),
        "strata": strata,
    }
    table, arguments = dict(columns), {}
    for role, values in roles.items():
        if values is not None:
            arguments[role] = f"({role.removesuffix('_col')})"
            table[arguments[role]] = values
    return pd.DataFrame(table)[sample.follow_up > 0], arguments
