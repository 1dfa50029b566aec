"""The entry point of the `evohpo` command."""

import gc
import signal
import sys
from typing import Annotated

import typer

from evohpo.cli.commands.binding import bind_options
from evohpo.cli.commands.handlers import COMMANDS

ERROR_EXIT_CODE, USAGE_EXIT_CODE = 1, 2
GARBAGE_COLLECTION_THRESHOLD = 100_000

app = typer.Typer(
    help="Evolutionary hyperparameter optimisation for Optuna.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for name, handler in COMMANDS.items():
    app.command(name)(bind_options(handler))


def print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        from evohpo.cli.terminal.output import print_result

        print_result(f"evohpo {version('evohpo')}")
        raise typer.Exit


@app.callback()
def declare_global_options(
    version: Annotated[
        bool,
        typer.Option("--version", help="Print the version.", callback=print_version, is_eager=True),
    ] = False,
) -> None:
    pass


def run_command(arguments: list[str]) -> int:
    """Run one command and return its exit code."""
    try:
        return int(app(arguments or ["--help"], prog_name="evohpo", standalone_mode=False) or 0)
    except Exception as error:
        from evohpo.cli.common.errors import format_expected_error
        from evohpo.cli.terminal.output import print_message

        if isinstance(error, typer.TyperException):
            print_message(f"Error: {error.format_message()}")
            return USAGE_EXIT_CODE
        if (message := format_expected_error(error)) is None:
            raise
        print_message(f"Error: {message}")
        return ERROR_EXIT_CODE


def interrupt_once(number: int, frame: object) -> None:
    """A scheduler and a wrapper may both send the signal, which must not cut the grace period."""
    signal.signal(number, lambda *arguments: None)
    raise KeyboardInterrupt


def main() -> None:
    # The default would traverse a table's rows, and a framework's objects, many times over.
    gc.set_threshold(GARBAGE_COLLECTION_THRESHOLD)
    sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    signal.signal(signal.SIGTERM, interrupt_once)
    # Under nohup the signal is ignored, and stays so.
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
        signal.signal(signal.SIGHUP, interrupt_once)
    sys.exit(run_command(sys.argv[1:]))
