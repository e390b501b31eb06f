"""How often `predict` refuses a batch with unseen levels, whether valid or coded differently."""

import numpy as np

import prsrecal as pr
from benchmarks.simulation.study import Study, compute_percentages
from prsrecal._core.exceptions import suppress_warnings


def is_refused(model: pr.BinaryModel, codes: np.ndarray) -> bool:
    """Return whether `model` raises `InputError` for a batch with these `codes`."""
    try:
        with suppress_warnings():
            model.predict({"code": codes})
    except pr.InputError:
        return True
    return False


def simulate_draw(rng: np.random.Generator, level_count: int, row_count: int) -> dict[str, bool]:
    """Predict for `row_count` people at `level_count` integer levels of random frequencies.

    The valid batches give a new code to one person or to 5%. The faulty ones shift every code.
    """
    model = pr.BinaryModel.from_coefficients({"code": {k: k / 10 for k in range(level_count)}}, 0)
    codes = rng.choice(level_count, row_count, p=rng.dirichlet(np.full(level_count, 3)))
    row_indices = np.arange(row_count)
    batches = {
        "valid: one at the next code": np.where(row_indices == 0, level_count, codes),
        "valid: 5% at 99": np.where(row_indices < row_count / 20, 99, codes),
        "faulty: shifted by 1": codes + 1,
    }
    return {name: is_refused(model, batch) for name, batch in batches.items()}


CELLS = [(levels, rows) for levels in (2, 5, 20) for rows in (200, 5000, 500_000)]
STUDY = Study(("levels", "n"), CELLS, 200, simulate_draw, compute_percentages)
