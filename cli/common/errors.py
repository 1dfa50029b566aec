"""Turning failures of the input or the environment into one-line messages."""

from collections.abc import Iterator
from contextlib import contextmanager

import optuna
from optuna.exceptions import StorageInternalError
from sqlalchemy.exc import SQLAlchemyError

from evohpo.objectives.errors import InputError

STORAGE_EXCEPTIONS = (StorageInternalError, SQLAlchemyError)


class StorageError(OSError):
    """The database failed while it was in use. Finished trials are kept."""


def get_root_cause(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    return " ".join(str(error).splitlines()[:1])


def format_expected_error(error: Exception) -> str | None:
    """Return None for a bug, which needs its traceback."""
    if isinstance(error, STORAGE_EXCEPTIONS):
        return (
            f"The storage failed: {get_root_cause(error)}. Finished trials are kept; once it works "
            "again, the same command resumes."
        )
    return str(error) if isinstance(error, InputError | OSError) else None


@contextmanager
def convert_storage_errors() -> Iterator[None]:
    try:
        yield
    except STORAGE_EXCEPTIONS as error:
        # The cause can quote the URL with its password.
        raise StorageError(format_expected_error(error)) from None


def require_optuna_5() -> None:
    if int(optuna.__version__.split(".")[0]) < 5:
        raise InputError("Running studies from the command line needs: pip install 'optuna>=5'")
