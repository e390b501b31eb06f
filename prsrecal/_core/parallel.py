"""Run independent tasks through joblib, in order, with a progress bar."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from numbers import Integral
from typing import Any

import numpy as np

from prsrecal._core.arguments import validate_integer
from prsrecal._core.exceptions import InputError
from prsrecal._core.messages import make_unquoted_setting


def resolve_seed(seed: int | None) -> int:
    """Validate and return `seed`. If it is None, draw a random seed, which can be reported."""
    if seed is None:
        return int(np.random.default_rng().integers(2**31))
    return validate_integer("seed", seed, 0)


def split_into_batches(count: int, batch_size: int) -> list[range]:
    """Split ``range(count)`` into consecutive ranges of at most `batch_size`.

    The ranges do not depend on the number of worker processes, so neither does the rounding of
    floating-point sums over them.
    """
    return [range(start, min(start + batch_size, count)) for start in range(0, count, batch_size)]


def run_tasks(
    function: Callable[..., Any], tasks: Iterable[Any], task_count: int, n_jobs: int, title: str
) -> Iterator[Any]:
    """Yield ``function(task)`` for each of `tasks`, in order, computed by `n_jobs` processes.

    After five seconds, a progress bar of length `task_count`, labelled `title`, appears on stderr.
    """
    from joblib import Parallel, delayed
    from tqdm import tqdm

    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise InputError(
            t"{make_unquoted_setting('n_jobs')} must be a number of processes, or -1 for all; got "
            t"{n_jobs!r}."
        )
    calls = (delayed(_call_single_threaded)(function, task) for task in tasks)
    results = Parallel(n_jobs=n_jobs, return_as="generator")(calls)
    yield from tqdm(results, desc=title, total=task_count, delay=5, leave=False, mininterval=1)


@cache
def _get_thread_pool_controller() -> Any:
    """Return this process's controller of BLAS thread pools."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def _call_single_threaded(function: Callable[..., Any], task: Any) -> Any:
    """Return ``function(task)``, computed with one BLAS thread.

    BLAS rounding depends on the thread count, which would otherwise vary with `n_jobs`.
    """
    with _get_thread_pool_controller().limit(limits=1, user_api="blas"):
        return function(task)
