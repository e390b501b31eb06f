"""Interpolate the curves of imputed copies onto a common grid, so that they can be pooled."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from prsrecal._core.arrays import Array
from prsrecal.assessment.calibration_regressions import MAX_DISCRETE_RISK_COUNT

_ROC_GRID = np.linspace(0, 2, 201)
"""Values of false positive rate plus sensitivity, a sum that increases along any ROC curve."""


def align_calibration_curves(curves: Sequence[pd.DataFrame]) -> Sequence[pd.DataFrame]:
    """Interpolate the calibration `curves` of imputed copies onto one grid, for pooling.

    The grid is their mean predicted risks, clipped to the range that all cover. Curves of a few
    discrete risks are returned unchanged.
    """
    if len(curves) == 1 or min(map(len, curves)) <= MAX_DISCRETE_RISK_COUNT:
        return curves
    risks = np.array([curve["expected"] for curve in curves])
    grid = risks.mean(axis=0).clip(risks[:, 0].max(), risks[:, -1].min())
    return [_interpolate_table(curve, curve["expected"], grid) for curve in curves]


def align_roc_curves(curves: Sequence[pd.DataFrame]) -> Sequence[pd.DataFrame]:
    """Interpolate ROC `curves` at the same values of false positive rate plus sensitivity.

    The curves come from imputed copies, and can then be averaged point by point.
    """
    if len(curves) == 1:
        return curves
    return [_interpolate_table(curve, curve.sum(axis=1), _ROC_GRID) for curve in curves]


def _interpolate_table(table: pd.DataFrame, coordinates: pd.Series, grid: Array) -> pd.DataFrame:
    """Interpolate each column of `table`, whose rows lie at `coordinates`, linearly at `grid`."""
    columns = {name: np.interp(grid, coordinates, table[name]) for name in table}
    return pd.DataFrame(columns).rename_axis(table.index.name)
