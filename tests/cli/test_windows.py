"""Windows has never run the command. These tests only simulate it."""

import os
import sys
from pathlib import Path

from running import write_objective

from evohpo.cli.common import process_tree
from evohpo.cli.execution.process import WorkerExitedError
from evohpo.cli.problems.file_function import FileFunctionProblem
from evohpo.cli.problems.protocol import StoredIdentity


def test_processes_and_quoting_follow_the_platform(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    is_retried = [WorkerExitedError(code, False).is_external for code in (1, 15, 0xC0000005)]
    options, command = process_tree.get_detaching_options(), process_tree.join_command(["a b", "c"])
    monkeypatch.undo()
    assert is_retried == [True, True, False]
    assert (options, command) == ({"creationflags": 0x200}, '"a b" c')


def test_an_objective_on_another_drive_has_an_identity(monkeypatch):
    def fail_across_drives(*paths):
        raise ValueError("path is on mount 'D:', start on mount 'C:'")

    problem = FileFunctionProblem(*write_objective("return 0").split(":"), {})
    monkeypatch.setattr(os.path, "relpath", fail_across_drives)
    stored = StoredIdentity("", problem.get_scoring_settings(Path()), "", [], 3, None)
    assert problem.is_same_objective(stored, Path())
