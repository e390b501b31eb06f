"""The definition of a simulation study, and the seeding, execution and caching of its draws."""

import zlib
from collections.abc import Callable, Sequence
from copy import replace
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import prsrecal as pr
from prsrecal.data import Cohort
from prsrecal.updating.estimator import fit_result

DrawResult = dict[str, float]
"""The statistics of one draw, by name."""


@dataclass(frozen=True)
class Study:
    """A simulation that is repeated for each combination of parameter values (a cell).

    Each of `cells` has one value for each of `parameter_names`. ``simulate_draw(rng, *cell)``
    returns the statistics of one replicate (a draw), and `summarise_draws` reduces a table of draws
    to the reported figures. `draw_count` is the default number of draws in a cell.
    """

    parameter_names: Sequence[str]
    cells: Sequence[tuple]
    draw_count: int
    simulate_draw: Callable[..., DrawResult]
    summarise_draws: Callable[[pd.DataFrame], pd.Series]

    def simulate_draws(self, cell: tuple, draw_indices: range, job_count: int = 1) -> pd.DataFrame:
        """Return one row for each of `draw_indices` in `cell`, using `job_count` processes.

        A draw's seed depends only on its cell's label and its index, so a short run is a prefix of
        a longer one.
        """
        seed = zlib.crc32(format_cell_label(cell).encode())
        tasks = (
            delayed(self.simulate_draw)(np.random.default_rng([seed, i]), *cell)
            for i in draw_indices
        )
        return pd.DataFrame(Parallel(job_count)(tasks), index=draw_indices)

    def run(
        self,
        draw_count: int | None = None,
        job_count: int = 1,
        only: str = "",
        cache_directory: Path | None = None,
    ) -> pd.DataFrame:
        """Return one row of summary figures for each cell whose label contains `only`.

        Each cell has `draw_count` draws, run in `job_count` processes. Draws stored in
        `cache_directory` are reused, and new ones are added to it.
        """
        summaries = {}
        draw_count = draw_count or self.draw_count
        for cell in self.cells:
            if only not in format_cell_label(cell):
                continue
            cache_path = cache_directory and cache_directory / f"{format_cell_label(cell)}.parquet"
            draws = pd.DataFrame()
            if cache_path and cache_path.exists():
                draws = pd.read_parquet(cache_path)
            if len(draws) < draw_count:
                new_draws = self.simulate_draws(cell, range(len(draws), draw_count), job_count)
                draws = pd.concat([draws, new_draws])
                if cache_path:
                    cache_path.parent.mkdir(parents=True, exist_ok=True)
                    draws.to_parquet(cache_path)
            summaries[cell] = self.summarise_draws(draws[:draw_count])
        return pd.DataFrame(
            list(summaries.values()),
            pd.MultiIndex.from_tuples(summaries, names=self.parameter_names),
        )


def compute_percentages(draws: pd.DataFrame) -> pd.Series:
    """Return the mean of each indicator column of `draws`, as a percentage."""
    return 100 * draws.mean()


def format_cell_label(cell: tuple) -> str:
    """Join the values of `cell` with commas. The label determines the cell's random seeds."""
    return ",".join(map(str, cell))


def fit_without_warnings(estimator: Any, data: Any, outcome: Any) -> pr.Result:
    """Fit `estimator` to `outcome` in `data` with the fast solver, emitting no warnings."""
    cohort = Cohort.from_data(data, outcome, estimator.columns)
    return fit_result(with_fast_solver(estimator), [cohort])


def with_fast_solver(estimator: Any) -> Any:
    """Return a copy of `estimator` whose innermost estimator has ``solver="fast"``."""
    if hasattr(estimator, "estimator"):
        return replace(estimator, estimator=with_fast_solver(estimator.estimator))
    return replace(estimator, solver="fast")
