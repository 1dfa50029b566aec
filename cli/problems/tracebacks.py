"""Describing an exception from a user's code."""

import traceback
from pathlib import Path

from evohpo.cli.problems.code_fingerprint import is_installed_file

MAX_MESSAGE_LENGTH = 2000
CLI_DIRECTORY = Path(__file__).parents[1]


class TrialError(Exception):
    """A failure whose message is the whole reason. One that a signal caused is retried."""

    def __init__(self, message: str, external_signal: str | None = None) -> None:
        super().__init__(message)
        self.external_signal = external_signal


class UnscoredTrialError(Exception):
    """The trial ran, but its score is ambiguous and the user must select it."""


def format_traceback(error: BaseException) -> str:
    """With its causes, but without the worker's own outer frames."""
    frames = error.__traceback__
    while frames and Path(frames.tb_frame.f_code.co_filename).is_relative_to(CLI_DIRECTORY):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames or error.__traceback__))


def describe_exception(error: BaseException) -> str:
    """The exception, and the last line outside any installed package that led to it."""
    frames = traceback.extract_tb(error.__traceback__)
    user_frames = [frame for frame in frames if _is_user_file(Path(frame.filename))]
    message = f"{type(error).__name__}: {error}"[:MAX_MESSAGE_LENGTH]
    if not user_frames:
        return message
    return f"{message} ({Path(user_frames[-1].filename).name}, line {user_frames[-1].lineno})"


def _is_user_file(path: Path) -> bool:
    is_cli_file = path.is_relative_to(CLI_DIRECTORY)
    return path.is_absolute() and not is_cli_file and not is_installed_file(path)
