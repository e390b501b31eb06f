"""Write files atomically, so that a failure leaves no partial output."""

import os
import signal
import sys
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from prsrecal._core.exceptions import InputError

_MAX_NAME_SUFFIX_LENGTH = 50
"""The trailing characters of the target's name that the temporary file's name includes."""


def as_path(path: object) -> Path:
    """Convert `path` to a `Path`, or raise an `InputError` if it is not a string or path-like."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Expected a file's name, not {type(path).__name__}.")
    return Path(path)


@contextmanager
def _convert_signals_to_exit() -> Iterator[None]:
    """Raise `SystemExit` on SIGTERM or SIGHUP inside the block, so that cleanup code runs.

    The exit status is 128 plus the signal number, as in a shell. Handlers that the application
    installed are unchanged. Outside the main thread, which alone can set one, this does nothing.
    """
    signals = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    is_main_thread = threading.current_thread() is threading.main_thread()
    default_signals = [
        signal_number
        for signal_number in signals
        if is_main_thread and signal.getsignal(signal_number) is signal.SIG_DFL
    ]
    for signal_number in default_signals:
        signal.signal(signal_number, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        for signal_number in default_signals:
            signal.signal(signal_number, signal.SIG_DFL)


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path that is renamed to `path` if the block succeeds, and else deleted.

    It has the directory, extension and permissions of `path`. An `OSError` becomes an `InputError`.
    """
    target = as_path(path).resolve()
    temporary_path = (
        target.parent / f".{uuid.uuid4().hex[:8]}.{target.name[-_MAX_NAME_SUFFIX_LENGTH:]}"
    )
    with _convert_signals_to_exit():
        try:
            if target.exists() and not target.is_file():
                raise InputError(
                    f"Cannot write {path}: it is not an ordinary file. Give a file's name."
                )
            temporary_path.touch()
            if target.exists():
                temporary_path.chmod(target.stat().st_mode)
            yield temporary_path
            temporary_path.replace(target)
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error
        finally:
            with suppress(OSError):
                temporary_path.unlink()
