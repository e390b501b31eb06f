"""Time a call, and print rows of a Markdown table."""

import os
import time
from collections.abc import Callable
from typing import Any, NamedTuple

# On a busy machine, PRSRECAL_CLOCK=cpu counts this process's time only.
clock = time.process_time if os.environ.get("PRSRECAL_CLOCK") == "cpu" else time.perf_counter

MIN_RUNS, MAX_RUNS = 2, 200
"""Bounds on the repetitions of a call. The first may include imports and cache misses."""


class Timing(NamedTuple):
    """The duration of a call in `seconds`, and the `answer` that it returned."""

    seconds: float
    answer: Any


def time_call(function: Callable[[], Any], budget_seconds: float = 2.0) -> Timing:
    """Return the shortest duration of repeated calls to `function`, and its last return value.

    Calls repeat until they total `budget_seconds`, between `MIN_RUNS` and `MAX_RUNS` times.
    """
    durations = []
    while len(durations) < MIN_RUNS or (
        sum(durations) < budget_seconds and len(durations) < MAX_RUNS
    ):
        start = clock()
        answer = function()
        durations.append(clock() - start)
    return Timing(min(durations), answer)


def format_duration(seconds: float) -> str:
    """Format `seconds` to three significant digits, in milliseconds if below one second."""
    return f"{seconds:.3g} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


def print_header(title: str, *column_names: str) -> None:
    """Print `title` as a heading, then the header of a Markdown table with `column_names`."""
    print(f"\n## {title}\n")
    print_row(*column_names)
    print_row(*["---"] * len(column_names))


def print_row(*cells: object) -> None:
    """Print `cells` as one row of a Markdown table."""
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
