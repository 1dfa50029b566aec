"""Errors that are shown to the user as a message, without a traceback."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec


class InputError(ValueError):
    """The user's input is invalid or incomplete."""


def check_format(stored_version: int, supported_version: int, source: object) -> None:
    if stored_version > supported_version:
        raise InputError(f"A newer evohpo saved {source}. Upgrade evohpo.")


@contextmanager
def convert_model_errors(path: object) -> Iterator[None]:
    """The archive, its JSON and the framework each raise their own exception types if corrupt."""
    try:
        yield
    except (InputError, ImportError, MemoryError):
        raise
    except Exception as error:
        cause = type(error).__name__
        raise InputError(f"{path} is not a whole model that evohpo saved ({cause}).") from None


def require_extra(extra: str, *modules: str) -> None:
    missing = [module for module in modules if find_spec(module) is None]
    if missing:
        # pip reads the extra's requirements from the installed evohpo, which is not on PyPI.
        command = shlex.join([sys.executable, "-m", "pip", "install", f"evohpo[{extra}]"])
        raise InputError(f"This needs {', '.join(missing)}. Install with: {command}")


def format_argument(name: str, value: str) -> str:
    """A message names an argument as «name», «name=PLACEHOLDER» or, from here, «name='value'»."""
    return f"«{name}={value!r}»"
