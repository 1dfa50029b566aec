"""Running one trial's command, with its output copied to a log."""

import os
import queue
import re
import socket
import subprocess
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import TracebackType

from evohpo.cli.common.process_tree import terminate_descendants
from evohpo.cli.problems.command.metrics import COLOR_CODE

CHUNK_SIZE, MAX_QUEUED_CHUNKS = 2**16, 16
# After the command exits, what it left running gets this long to finish its output.
DRAIN_SECONDS = 1.0
TAIL_SIZE, TAIL_LINE_COUNT = 4000, 20


class ScriptProcess:
    """A context manager that ends every process that the command started."""

    def __init__(self, arguments: list[str], log_path: Path) -> None:
        self._log_path = log_path
        self._chunks: queue.Queue[bytes] = queue.Queue(MAX_QUEUED_CHUNKS)
        self._is_drained = threading.Event()
        self._write_error: OSError | None = None
        self._process = subprocess.Popen(
            arguments,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            # One pipe keeps the order of the two streams.
            stderr=subprocess.STDOUT,
            bufsize=0,
            env=_build_environment(),
        )
        self._threads = [
            threading.Thread(target=target, daemon=True)
            for target in (self._copy_output, self._end_leftovers)
        ]
        for thread in self._threads:
            thread.start()

    def __enter__(self) -> "ScriptProcess":
        return self

    def __exit__(
        self,
        error_type: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error:
            threading.Thread(target=terminate_descendants, daemon=True).start()
            while self._threads[0].is_alive():
                with suppress(queue.Empty):
                    self._chunks.get(timeout=0.01)
        for thread in self._threads:
            thread.join()
        if self._write_error:
            raise self._write_error

    @property
    def is_running(self) -> bool:
        return self._process.returncode is None

    def read_chunks(self) -> Iterator[bytes]:
        return iter(self._chunks.get, b"")

    def wait(self) -> int:
        return self._process.wait()

    def read_log_tail(self) -> list[str]:
        """The last non-empty lines, as a terminal would show them."""
        with self._log_path.open("rb") as log:
            log.seek(max(self._log_path.stat().st_size - TAIL_SIZE, 0))
            text = COLOR_CODE.sub("", log.read().decode(errors="replace"))
        lines = [re.split(r"[\r\x08]", line.rstrip())[-1] for line in text.split("\n")]
        return list(filter(None, lines))[-TAIL_LINE_COUNT:]

    def _copy_output(self) -> None:
        assert self._process.stdout
        try:
            with self._process.stdout as pipe, self._log_path.open("wb", buffering=0) as log:
                while chunk := pipe.read(CHUNK_SIZE):
                    log.write(chunk)
                    self._chunks.put(chunk)
        except OSError as error:
            self._write_error = error
        finally:
            self._is_drained.set()
            self._chunks.put(b"")

    def _end_leftovers(self) -> None:
        self._process.wait()
        self._is_drained.wait(DRAIN_SECONDS)
        terminate_descendants()


def _build_environment() -> dict[str, str]:
    """Concurrent torchrun commands would all listen on its default port."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    return {"PET_MASTER_PORT": port, **os.environ, "PYTHONUNBUFFERED": "1"}
