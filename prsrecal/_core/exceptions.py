"""Define the errors and the warning that a user's input can cause."""

import inspect
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from prsrecal._core.messages import Message, Text

WARNINGS_LOCK = threading.RLock()
"""The lock held while a library changes the warning filters, which all threads share."""
_WARNINGS_SUPPRESSED = ContextVar("warnings_suppressed", default=False)


class _MessageException(Exception):
    """An exception that keeps its unrendered `message`."""

    def __init__(self, text: Text) -> None:
        """Store `text` as a `Message`, and use its rendering as the exception's string."""
        self.message = Message(text)
        super().__init__(self.message.render())


class InputError(_MessageException, ValueError):
    """The data, a file or a setting cannot be used. The message gives the cause and the remedy."""

    __module__ = "prsrecal.errors"


class FitError(_MessageException, RuntimeError):
    """The data are valid but the model has no finite, unique estimate in them."""

    __module__ = "prsrecal.errors"


class DataWarning(_MessageException, UserWarning):
    """The result is right, but there is a reason to look at the input again."""

    __module__ = "prsrecal.errors"


def require(condition: object, text: Text) -> None:
    """Raise an `InputError` with the message `text` unless `condition` is true."""
    if not condition:
        raise InputError(text)


def warn(text: Text) -> None:
    """Emit `text` as a `DataWarning`, attributed to the first caller outside the package."""
    if _WARNINGS_SUPPRESSED.get():
        return
    package_directory = str(Path(__file__).parents[1])
    frame, stack_level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(package_directory):
        frame, stack_level = frame.f_back, stack_level + 1
    with WARNINGS_LOCK:
        warnings.warn(DataWarning(text), stacklevel=stack_level)


@contextmanager
def suppress_warnings() -> Iterator[None]:
    """Disable `warn` inside the block, in this thread, for work that would repeat a warning."""
    token = _WARNINGS_SUPPRESSED.set(True)
    try:
        yield
    finally:
        _WARNINGS_SUPPRESSED.reset(token)
