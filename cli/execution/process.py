"""A child process that runs functions on request, and exits with its parent.

Pebble kills only the worker itself. loky kills a tree only while its root is alive, breaks the
whole pool when one worker dies, and has no timeout for a task.
"""

import gc
import os
import pickle
import queue
import subprocess
import sys
import threading
import traceback
import uuid
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import IO, Any

import psutil

from evohpo.cli.common.process_tree import (
    SIGKILL_EXIT_CODE,
    WORKER_VARIABLE,
    describe_exit_code,
    get_detaching_options,
    is_killed_externally,
    kill_marked_processes,
    kill_process_group,
    kill_process_tree,
    start_parent_watchdog,
)

# A worker whose command has vanished from a cluster must not hold its memory indefinitely.
IDLE_TIMEOUT_SECONDS = 900


class WorkerExitedError(Exception):
    def __init__(self, exit_code: int, has_timed_out: bool) -> None:
        super().__init__(exit_code, has_timed_out)
        self.exit_code, self.has_timed_out = exit_code, has_timed_out

    @property
    def is_external(self) -> bool:
        """Whether a person, a scheduler or the kernel's out-of-memory killer ended the worker."""
        return is_killed_externally(self.exit_code) and not self.has_timed_out

    def __str__(self) -> str:
        if self.has_timed_out:
            return "The trial exceeded --trial-timeout and was terminated."
        hint = ", perhaps for lack of memory" if self.exit_code == SIGKILL_EXIT_CODE else ""
        return f"The worker {describe_exit_code(self.exit_code)}{hint}."


class WorkerProcess:
    """It leads a process group, so that what an objective starts is killed with it."""

    def __init__(
        self, environment: dict[str, str], working_directory: str | None, preload_module: str
    ) -> None:
        """The child imports `preload_module` while it waits for its first call."""
        script = f"import {__name__} as process; process.serve({preload_module!r})"
        self._id, self._is_busy = uuid.uuid4().hex, False
        self._child = subprocess.Popen(
            # -P: a `cli.py` or `queue.py` in the working directory must not shadow our imports.
            [sys.executable, "-P", "-u", "-c", script],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment | {WORKER_VARIABLE: self._id},
            cwd=working_directory,
            **get_detaching_options(),
        )
        self._replies: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for target in (self._receive_replies, self._handle_exit):
            threading.Thread(target=target, daemon=True).start()

    @property
    def is_alive(self) -> bool:
        return self._child.returncode is None

    def call(
        self, function: Callable[..., Any], *arguments: Any, timeout: float | None = None
    ) -> Any:
        self._is_busy = True
        self._send_request((function, arguments))
        try:
            reply = self._replies.get(timeout=timeout)
        except queue.Empty:
            self.kill()
            raise WorkerExitedError(self._child.wait(), has_timed_out=True) from None
        if isinstance(reply, WorkerExitedError):
            raise reply
        self._is_busy = False
        return reply

    def set_affinity(self, cores: list[int]) -> None:
        with suppress(AttributeError, psutil.Error):  # macOS has no affinity.
            psutil.Process(self._child.pid).cpu_affinity(cores)

    def request_exit(self) -> None:
        """Let an idle child exit by itself, so that it flushes files and runs `atexit` handlers."""
        self._send_request(None)

    def terminate(self) -> None:
        with suppress(OSError):
            self._child.terminate()

    def wait(self, timeout: float) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(timeout)

    def kill(self) -> None:
        if self.is_alive:
            kill_process_tree(self._child.pid)
            self._child.wait()

    def _send_request(self, request: Any) -> None:
        assert self._child.stdin
        with suppress(OSError, ValueError):  # `_handle_exit` reports a dead child.
            _send_message(self._child.stdin, request)

    def _receive_replies(self) -> None:
        assert self._child.stdout
        with self._child.stdout as pipe:
            _receive_messages(pipe, self._replies)

    def _handle_exit(self) -> None:
        assert self._child.stdin
        exit_code = self._child.wait()
        kill_process_group(self._child.pid)
        if self._is_busy:  # A detached descendant has left both the group and the tree.
            kill_marked_processes(self._id)
        self._replies.put(WorkerExitedError(exit_code, has_timed_out=False))
        with suppress(OSError):
            self._child.stdin.close()


def serve(preload_module: str) -> None:
    """The child's main loop."""
    request_pipe, reply_pipe = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # What an objective prints goes to stderr, which keeps stdout for --json.
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    start_parent_watchdog()
    with suppress(Exception):  # The first call raises the error again, and reports it.
        import_module(preload_module)
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def receive_requests() -> None:
        try:
            _receive_messages(request_pipe, requests)
        except Exception:
            traceback.print_exc()
        else:
            kill_process_tree(os.getpid())  # The parent has closed the pipe.
        os._exit(1)

    threading.Thread(target=receive_requests, daemon=True).start()
    with suppress(queue.Empty):
        while request := requests.get(timeout=IDLE_TIMEOUT_SECONDS):
            function, arguments = request
            _send_message(reply_pipe, function(*arguments))
    gc.unfreeze()  # Frozen objects would not be finalized, nor their files flushed.


def _send_message(pipe: IO[bytes], message: Any) -> None:
    pickle.dump(message, pipe, protocol=5)  # This protocol sends arrays without copying them.
    pipe.flush()


def _receive_messages(pipe: IO[bytes], messages: queue.SimpleQueue[Any]) -> None:
    """Unpickling is safe, since only a parent and its own child use these pipes."""
    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            messages.put(pickle.load(pipe))
