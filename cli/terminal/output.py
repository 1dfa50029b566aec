"""Printing. Users' text is never interpreted as markup or as control codes."""

import re
import shutil
import sys
from typing import Any

from tqdm import tqdm

from evohpo.cli.common.files import format_json
from evohpo.cli.common.option_fields import translate_arguments
from evohpo.cli.common.options import DEFAULT_STORAGE
from evohpo.cli.common.process_tree import join_command
from evohpo.cli.common.redaction import redact_passwords

# C0 and C1 controls but the newline, bidirectional overrides, and undecodable bytes.
CONTROL_CHARACTER = re.compile(r"[\0-\t\v-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# A table is never wrapped, so that its rows can be searched and pasted.
TABLE_WIDTH = 10_000


def escape_control_characters(text: str) -> str:
    return CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text)


def print_message(text: str) -> None:
    """Print to stderr, above any progress bar."""
    tqdm.write(escape_control_characters(redact_passwords(translate_arguments(text))), sys.stderr)


def print_result(text: str, end: str = "\n") -> None:
    print(escape_control_characters(text), end=end)


def print_json(value: Any) -> None:
    print(format_json(value))


def render_table(rows: list[list[str]]) -> list[str]:
    # Slow imports, which most commands do not need.
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table.grid(padding=(0, 3))
    for row in rows:
        table.add_row(*map(Text, row))
    console = Console(width=TABLE_WIDTH, color_system=None, force_jupyter=False)
    with console.capture() as capture:
        console.print(table)
    return [f"  {line.rstrip()}" for line in capture.get().splitlines()]


def format_command(name: str, storage: str, *arguments: str) -> str:
    """A command that the user can paste, even if the virtual environment is not activated."""
    if sys.argv[0].endswith("__main__.py"):
        program = [sys.executable, "-m", "evohpo.cli"]
    else:
        program = ["evohpo" if shutil.which("evohpo") == sys.argv[0] else sys.argv[0]]
    storage_option = [] if storage == DEFAULT_STORAGE else ["--storage", storage]
    return join_command([*program, name, *arguments, *storage_option])
