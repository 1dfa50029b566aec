"""Terminating a process together with everything that it started."""

import ctypes
import os
import shlex
import signal
import subprocess
import sys
import time
from contextlib import suppress
from typing import Any

import psutil

PR_SET_CHILD_SUBREAPER = 36
TERMINATE_TIMEOUT_SECONDS = 2
SIGKILL_EXIT_CODE, SIGTERM_EXIT_CODE = -9, -15
# Of taskkill, psutil, Stop-Process, and a closed console.
WINDOWS_KILL_EXIT_CODES = (1, 15, 0xFFFFFFFF, 0xC000013A)
CREATE_NEW_PROCESS_GROUP = 0x200
# A worker's descendants inherit it, and it identifies them after their parents exit.
WORKER_VARIABLE = "EVOHPO_WORKER_ID"
SHELLS = {"sh", "bash", "dash", "zsh", "ksh"}
POLL_SECONDS = 0.02


def get_detaching_options() -> dict[str, Any]:
    """Popen's arguments for a child that a Ctrl-C in the terminal does not reach."""
    if sys.platform == "win32":
        return {"creationflags": CREATE_NEW_PROCESS_GROUP}
    return {"start_new_session": True}


def is_killed_externally(exit_code: int) -> bool:
    if sys.platform == "win32":
        return exit_code in WINDOWS_KILL_EXIT_CODES
    return exit_code in (SIGKILL_EXIT_CODE, SIGTERM_EXIT_CODE)


def get_external_signal(exit_code: int) -> str | None:
    """The signal that ended a command. A shell, or a handler, exits with 128 plus its number."""
    return {-9: "SIGKILL", 137: "SIGKILL", -15: "SIGTERM", 143: "SIGTERM"}.get(exit_code)


def describe_exit_code(exit_code: int) -> str:
    if exit_code >= 0:
        return f"exited with code {exit_code}"
    names = {member.value: member.name for member in signal.Signals}
    return f"was killed by {names.get(-exit_code, f'signal {-exit_code}')}"


def kill_process_tree(leader_pid: int) -> None:
    """Descendants can leave the leader's process group, as torchrun's workers do."""
    with suppress(psutil.Error):
        leader = psutil.Process(leader_pid)
        if leader_pid != os.getpid():
            leader.suspend()  # It could otherwise start another child meanwhile.
        _signal_processes(leader.children(recursive=True), "kill")
        if sys.platform == "win32":
            leader.kill()
    kill_process_group(leader_pid)


def kill_process_group(leader_pid: int) -> None:
    if sys.platform != "win32":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(leader_pid, signal.SIGKILL)


def adopt_orphans() -> None:
    """On Linux, a descendant whose parent exits then remains a descendant of this process."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def kill_marked_processes(worker_id: str) -> None:
    _signal_processes(_find_marked_processes(worker_id), "kill")


def _find_marked_processes(worker_id: str | None) -> list[psutil.Process]:
    return [
        process
        for process in (psutil.process_iter(["environ"]) if worker_id else ())
        if (process.info["environ"] or {}).get(WORKER_VARIABLE) == worker_id
        and process.pid != os.getpid()
    ]


def terminate_descendants(timeout: float, may_have_orphans: bool) -> None:
    """Send SIGTERM to this process's descendants, and kill any that remain after `timeout` seconds.

    A program gets SIGTERM only once its parent has exited, or is a shell. A script could not save
    while its data loaders are terminated, and a launcher forwards the signal itself.
    """
    if not may_have_orphans and not _has_children():
        return
    remaining = set(
        _find_marked_processes(os.environ.get(WORKER_VARIABLE)) if may_have_orphans else ()
    )
    signalled: set[psutil.Process] = set()
    deadline = time.monotonic() + timeout
    while remaining := remaining | set(psutil.Process().children(recursive=True)):
        if (seconds_past_deadline := time.monotonic() - deadline) > TERMINATE_TIMEOUT_SECONDS:
            return
        if seconds_past_deadline >= 0:
            _signal_processes(list(remaining), "kill")
        roots = [process for process in remaining - signalled if _is_root(process, remaining)]
        _signal_processes(roots, "terminate")
        signalled.update(roots)
        alive = psutil.wait_procs(list(remaining), POLL_SECONDS)[1]
        remaining = set(filter(_is_alive, alive))


def _is_root(process: psutil.Process, tree: set[psutil.Process]) -> bool:
    with suppress(psutil.Error):
        parent = process.parent()
        return parent not in tree or (parent.name() in SHELLS and _is_root(parent, tree))
    return False


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return bool(process.status() != psutil.STATUS_ZOMBIE)
    return False


def start_parent_watchdog() -> None:
    """Kill this process's group when its parent exits, even while this process holds the GIL."""
    if sys.platform != "win32":
        script = f"while kill -0 {os.getppid()} 2>/dev/null; do sleep 1; done; sleep 0.2; kill -9 0"
        # In the background, so that it is no child for which an objective's `os.wait` would wait.
        environment = {name: value for name, value in os.environ.items() if name != WORKER_VARIABLE}
        subprocess.run(["sh", "-c", f"({script}) &"], env=environment)


def join_command(arguments: list[str]) -> str:
    """Quote `arguments` for this platform's shell."""
    return subprocess.list2cmdline(arguments) if sys.platform == "win32" else shlex.join(arguments)


def _has_children() -> bool:
    """One system call, where psutil would read every process on the machine."""
    if sys.platform != "linux":
        return True
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _signal_processes(processes: list[psutil.Process], method_name: str) -> None:
    for process in processes:
        with suppress(psutil.Error):
            getattr(process, method_name)()
