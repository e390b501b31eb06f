"""The exceptions and the warning that a user's input can cause."""

from prsrecal._core.exceptions import DataWarning, FitError, InputError

__all__ = ["DataWarning", "FitError", "InputError"]
