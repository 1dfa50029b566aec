"""Errors that are shown to the user as a message, without a traceback."""

import shlex
import sys
from importlib.util import find_spec


class InputError(ValueError):
    """The user's input is invalid or incomplete."""


def check_format(found: int, known: int, what: object) -> None:
    if found > known:
        raise InputError(f"A newer evohpo saved {what}. Upgrade evohpo.")


def require_extra(extra: str, *modules: str) -> None:
    missing = [module for module in modules if find_spec(module) is None]
    if missing:
        # pip reads the extra's requirements from the installed evohpo, which is not on PyPI.
        command = shlex.join([sys.executable, "-m", "pip", "install", f"evohpo[{extra}]"])
        raise InputError(f"This needs {', '.join(missing)}. Install with: {command}")
