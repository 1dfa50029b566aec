"""Running one trial's command, with its output copied to a log."""

import os
import queue
import re
import signal
import socket
import subprocess
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from types import TracebackType

from evohpo.cli.common.process_tree import TERMINATE_TIMEOUT_SECONDS, terminate_descendants
from evohpo.cli.common.redaction import MASK
from evohpo.cli.problems.command.metrics import COLOR_CODE

CHUNK_SIZE, MAX_QUEUED_CHUNKS = 2**16, 16
# After the command exits, what it left running gets this long to finish its output.
DRAIN_SECONDS = 1.0
POLL_SECONDS = 0.1
TAIL_SIZE, TAIL_LINE_COUNT = 4000, 20
# Replacing a shorter secret in the log could change a number.
MIN_MASKED_LENGTH = 6


class ScriptProcess:
    """A context manager that ends every process that the command started.

    A SIGTERM to this process is forwarded to the command, as is an exception in the block. The
    command then has `grace_seconds` to exit.
    """

    def __init__(
        self, arguments: list[str], log_path: Path, grace_seconds: float, secrets: Sequence[str]
    ) -> None:
        self._log_path, self._grace_seconds = log_path, grace_seconds
        self._secrets = [s.encode() for s in secrets if len(s) >= MIN_MASKED_LENGTH]
        self._chunks: queue.Queue[bytes] = queue.Queue(MAX_QUEUED_CHUNKS)
        self._is_drained, self._should_end = threading.Event(), threading.Event()
        self._write_error: OSError | None = None
        self.is_signalled = False
        self._process = subprocess.Popen(
            arguments,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            # One pipe keeps the order of the two streams.
            stderr=subprocess.STDOUT,
            bufsize=0,
            env=_build_environment(),
        )
        self._supervisor = threading.Thread(target=self._end_processes, daemon=True)
        self._supervisor.start()
        for target in (self._copy_output, self._wait_for_exit):
            threading.Thread(target=target, daemon=True).start()

    def __enter__(self) -> "ScriptProcess":
        self._previous_handler = signal.signal(signal.SIGTERM, self._record_signal)
        return self

    def __exit__(
        self,
        error_type: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._should_end.set()
        for _ in self.read_chunks():
            pass
        signal.signal(signal.SIGTERM, self._previous_handler)
        if self._write_error:
            raise self._write_error

    @property
    def is_running(self) -> bool:
        return self._process.returncode is None and not self.is_signalled

    def read_chunks(self) -> Iterator[bytes]:
        """Yield the output, and nothing at regular intervals, until the command has ended.

        An orphan can keep the pipe open, so its end is not waited for.
        """
        while self._supervisor.is_alive() or not self._chunks.empty():
            if self.is_signalled:
                self._should_end.set()
            if self._is_drained.is_set() and self._chunks.empty():
                self._supervisor.join(POLL_SECONDS)
                yield b""
                continue
            chunk = b""
            with suppress(queue.Empty):
                chunk = self._chunks.get(timeout=POLL_SECONDS)
            yield chunk

    def stop(self) -> None:
        """Send the SIGTERM. The output goes on until the command has ended."""
        self._should_end.set()

    def wait(self) -> int:
        return self._process.wait()

    def _record_signal(self, *arguments: object) -> None:
        self.is_signalled = True

    def _copy_output(self) -> None:
        assert self._process.stdout
        try:
            with self._process.stdout as pipe, self._log_path.open("wb", buffering=0) as log:
                while chunk := pipe.read(CHUNK_SIZE):
                    for secret in self._secrets:
                        chunk = chunk.replace(secret, MASK.encode())
                    log.write(chunk)
                    self._chunks.put(chunk)
        except OSError as error:
            self._write_error = error
            self._should_end.set()
        finally:
            self._is_drained.set()
            self._chunks.put(b"")

    def _wait_for_exit(self) -> None:
        self._process.wait()
        self._should_end.set()

    def _end_processes(self) -> None:
        self._should_end.wait()
        # A scheduler signals every process, so a wrapper may be gone while its script still saves.
        has_exited = self._process.returncode is not None
        if has_exited:
            self._is_drained.wait(DRAIN_SECONDS)
        is_leftover = has_exited and not self.is_signalled
        timeout = TERMINATE_TIMEOUT_SECONDS if is_leftover else self._grace_seconds
        terminate_descendants(timeout, may_have_orphans=not self._is_drained.is_set())
        self._is_drained.wait(DRAIN_SECONDS)


def read_log_tail(path: Path) -> list[str]:
    """The last non-empty lines, as a terminal would show them."""
    with path.open("rb") as log:
        log.seek(max(path.stat().st_size - TAIL_SIZE, 0))
        text = COLOR_CODE.sub("", log.read().decode(errors="replace"))
    lines = [re.split(r"[\r\x08]", line.rstrip())[-1] for line in text.split("\n")]
    return list(filter(None, lines))[-TAIL_LINE_COUNT:]


def _build_environment() -> dict[str, str]:
    """Concurrent torchrun commands would all listen on its default port."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    return {"PET_MASTER_PORT": port, **os.environ, "PYTHONUNBUFFERED": "1"}
