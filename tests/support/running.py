"""Ways to run the command: in this process, which has the frameworks loaded, or in its own."""

import io
import shlex
import socket
import subprocess
import sys
import textwrap
import time
from collections import Counter
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from types import SimpleNamespace

import optuna
import psutil

from evohpo.cli.main import run_command

STORAGE = "sqlite:///evohpo.db"
PROGRAM = [sys.executable, "-m", "evohpo.cli"]


def run_cli(arguments):
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        code = run_command(shlex.split(arguments))
    return SimpleNamespace(code=code, out=out.getvalue(), err=err.getvalue())


@contextmanager
def start_command(arguments):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [*PROGRAM, *shlex.split(arguments)], start_new_session=True, **pipes
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def load_stored_study(name=None, storage=STORAGE):
    return optuna.load_study(study_name=name, storage=storage)


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def write_objective(body, name="train.py"):
    """Write an objective whose function has this body, and return its FILE:FUNCTION."""
    header = "import os, signal, sys, time\nimport optuna\n\ndef objective(trial):\n"
    Path(name).write_text(header + textwrap.indent(textwrap.dedent(body), "    "))
    return f"{name}:objective"


def count_states(study):
    """Count trials by state, with interrupted trials separate from failed ones."""
    return Counter(
        "INTERRUPTED" if "interrupted" in t.user_attrs and t.state.name == "FAIL" else t.state.name
        for t in study.trials
    )


def find_workers(directory):
    return [
        process
        for process in psutil.process_iter(["cmdline", "cwd"])
        if process.info["cwd"] == str(directory)
        and "process.serve(" in "".join(process.info["cmdline"] or ())
    ]


def assert_same_scores(predicted, tested):
    assert predicted == {
        key: value for key, value in tested.items() if key not in ("sealed", "method")
    }
