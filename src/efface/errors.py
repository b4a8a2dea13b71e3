"""What efface raises and warns with."""

import importlib
import warnings
from types import ModuleType
from typing import Any


class InputError(ValueError):
    """Something the caller gave cannot be used. The message says what, where, and what to do."""


class TargetNotMet(RuntimeError):
    """The audit of a fit to a target failed. The estimator is left unfitted.

    Parameters
    ----------
    message : str
        What was found, and what to try.
    eraser : Eraser
        The eraser that failed.
    report : Audit
        Its audit.
    """

    def __init__(self, message: str, eraser: Any, report: Any) -> None:
        super().__init__(message)
        self.eraser, self.report = eraser, report

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.eraser, self.report)  # so that it can leave a worker process


class MissingExtra(ImportError):
    """An optional dependency is not installed. The message has the command that installs it."""


class EffaceWarning(UserWarning):
    """The work goes on, but the caller should know how something was read or why it fell short."""


class FitShortfall(EffaceWarning):
    """A fit kept its eraser, but did not do all that was asked. The eraser's record says the same."""


def warn(message: str, category: type[EffaceWarning] = EffaceWarning) -> None:
    warnings.warn(message, category, stacklevel=3)


def require(module: str, extra: str) -> ModuleType:
    """Import a module that one of the package's extras provides."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtra(
            f'This needs {module}. In efface\'s source folder, run: pip install ".[{extra}]"'
        ) from error
