"""Optuna's journal file, with heartbeats, bulk writes, and the repair of torn lines."""

import json
import os
import re
import sys
import time
import uuid
from collections.abc import Callable, Generator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import optuna
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalFileSymlinkLock
from optuna.storages.journal._file import get_lock_file
from optuna.storages.journal._storage import JournalOperation

from evohpo.cli.studies.optuna_private.choices import decode_choices, encode_choices
from evohpo.objectives.errors import InputError

JOURNAL_HEADER = b'{"op_code"'
# A worker that is killed while it writes leaves its lock behind for this long.
LOCK_GRACE_SECONDS = 10


class _RepairingBackend(JournalFileBackend):
    """A writer that is killed leaves part of an entry, to which Optuna would append the next.

    That part is overwritten with spaces, which JSON ignores, so that no reader's offset moves.
    """

    def __init__(self, path: Path, lock: Any, has_encoded_choices: bool) -> None:
        super().__init__(str(path), lock)
        self._path = path
        self._convert_choices = encode_choices if has_encoded_choices else self._decode_choices
        # The offset and the length of each torn part that this has read and not repaired.
        self._torn_parts: dict[int, int] = {}
        # Format 2 stored list choices as they are, and one study cannot have both forms.
        self._unencoded_distributions: set[str] = set()

    def read_logs(self, log_number_from: int) -> Generator[dict[str, Any], None, None]:
        number = log_number_from if log_number_from in self._log_number_offset else 0
        with self._path.open("rb") as file:
            offset = file.seek(self._log_number_offset[number])
            for line in file:
                if not line.endswith(b"\n"):  # It is torn, or still being written.
                    return
                entry = self._parse_line(line, offset)
                number, offset = number + 1, offset + len(line)
                self._log_number_offset[number] = offset
                if number > log_number_from:
                    yield _convert_distributions(entry, self._convert_choices)

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        entries = [_convert_distributions(dict(log), self._encode_choices) for log in logs]
        text = "".join(json.dumps(entry, separators=(",", ":")) + "\n" for entry in entries)
        with get_lock_file(self._lock):
            self._repair_parts()
            with self._path.open("ab") as file:
                file.write(text.encode())
                file.flush()
                os.fsync(file.fileno())

    def repair(self) -> None:
        with get_lock_file(self._lock):
            self._repair_parts()

    def _repair_parts(self) -> None:
        """Under the lock nobody is writing, so an unfinished last line is torn too."""
        with self._path.open("r+b") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(size - 1, 0))
            if file.read(1) not in (b"", b"\n"):
                file.seek(next(reversed(self._log_number_offset.values())))
                length = len(file.read().rpartition(b"\n")[2])
                self._torn_parts[size - length] = length
            while self._torn_parts:
                offset, length = self._torn_parts.popitem()
                file.seek(offset)
                file.write(b" " * length)

    def _parse_line(self, line: bytes, offset: int) -> dict[str, Any]:
        with suppress(ValueError):
            return dict(json.loads(line))
        for header in re.finditer(re.escape(JOURNAL_HEADER), line):
            with suppress(ValueError):
                entry = dict(json.loads(line[header.start() :]))
                self._torn_parts[offset] = header.start()
                return entry
        raise InputError(f"the journal is corrupt at byte {offset:,}")

    def _decode_choices(self, text: str) -> str:
        if text.count("[") > 1 or text.count("{") > 2:
            self._unencoded_distributions.add(text)
        return decode_choices(text)

    def _encode_choices(self, text: str) -> str:
        return text if text in self._unencoded_distributions else encode_choices(text)


def _convert_distributions(entry: dict[str, Any], convert: Callable[[str], str]) -> dict[str, Any]:
    if "distribution" in entry:
        entry["distribution"] = convert(entry["distribution"])
    if "distributions" in entry:
        entry["distributions"] = {name: convert(d) for name, d in entry["distributions"].items()}
    return entry


class JournalFileStorage(JournalStorage):
    """A heartbeat is a file's modification time, since the journal could only grow with them."""

    def __init__(self, path: Path, may_repair: bool, has_encoded_choices: bool) -> None:
        if path.exists():
            with path.open("rb") as file:
                if not JOURNAL_HEADER.startswith(
                    file.readline(2**16).lstrip()[: len(JOURNAL_HEADER)]
                ):
                    raise InputError("it is not a journal file. For SQLite, give sqlite:///FILE")
        # On Windows, an ordinary account cannot make a symbolic link.
        lock_class = JournalFileOpenLock if sys.platform == "win32" else JournalFileSymlinkLock
        lock = lock_class(str(path), LOCK_GRACE_SECONDS)
        try:
            super().__init__(backend := _RepairingBackend(path, lock, has_encoded_choices))
        except (KeyError, TypeError) as error:
            raise InputError(f"the journal is corrupt ({error})") from None
        if may_repair:
            backend.repair()
        self._heartbeat_directory = Path(f"{path}.heartbeats")

    def close(self) -> None:
        """It holds no open file."""

    def record_heartbeat(self, trial_id: int) -> None:
        self._heartbeat_directory.mkdir(exist_ok=True)
        (self._heartbeat_directory / str(trial_id)).touch()

    def remove_heartbeat(self, trial_id: int) -> None:
        (self._heartbeat_directory / str(trial_id)).unlink(missing_ok=True)

    def find_stale_trial_ids(self, study_id: int, grace_seconds: float) -> list[int]:
        stale_ids = []
        deadline = self._read_clock() - grace_seconds
        for path in self._heartbeat_directory.glob("[0-9]*"):
            with suppress(FileNotFoundError):
                stale_ids += [int(path.name)] if path.stat().st_mtime < deadline else []
        return stale_ids

    def add_intermediate_values(self, trial_id: int, values: Mapping[int, float]) -> None:
        with self._thread_lock:
            common = {
                "op_code": JournalOperation.SET_TRIAL_INTERMEDIATE_VALUE,
                "worker_id": self._replay_result.worker_id,
                "trial_id": trial_id,
            }
            logs = [common | {"step": s, "intermediate_value": v} for s, v in values.items()]
            self._backend.append_logs(logs)
            # If someone else has finished the trial, each of the entries raises in turn.
            for _ in range(len(logs) + 1):
                with suppress(optuna.exceptions.UpdateFinishedTrialError):
                    return self._sync_with_backend()
        return None

    def _read_clock(self) -> float:
        """The file server's time, so that the hosts' clocks need not agree."""
        probe = self._heartbeat_directory / f"clock-{uuid.uuid4().hex}"
        try:
            probe.touch()
            return probe.stat().st_mtime
        except OSError:  # No trial has a heartbeat, or the directory is read-only.
            return time.time()
        finally:
            with suppress(OSError):
                probe.unlink()
