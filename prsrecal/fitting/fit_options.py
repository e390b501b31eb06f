"""Options that control how a model is fitted, and not which model is fitted."""

from dataclasses import dataclass
from typing import Literal

from prsrecal.fitting.newton import ESTIMATE_ONLY, EXACT

type Solver = Literal["auto", "library", "fast"]

MAX_LIBRARY_ROWS = 20_000
"""The largest sample that ``solver="auto"`` passes to statsmodels or lifelines."""


@dataclass(frozen=True)
class FitOptions:
    """The solver, its convergence tolerance, and whether a covariance is computed."""

    solver: Solver = "fast"
    tolerance: float = EXACT
    """The Newton step, on the standardised scale, below which iteration stops."""
    uncertainty: bool = True
    """Whether the fitted model stores its covariance."""

    def uses_library(self, row_count: int) -> bool:
        """Return whether statsmodels or lifelines should fit a sample of `row_count` rows."""
        return self.solver == "library" or (self.solver == "auto" and row_count <= MAX_LIBRARY_ROWS)


FAST = FitOptions()
"""The Newton solver at full precision."""
RESAMPLE = FitOptions(tolerance=ESTIMATE_ONLY, uncertainty=False)
"""The options for a resample, whose model is used only for point predictions."""
