"""Optuna's journal file, with heartbeats and bulk writes."""

import sys
import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalFileSymlinkLock
from optuna.storages.journal._storage import JournalOperation

from evohpo.objectives.errors import InputError

JOURNAL_HEADER = b'{"op_code"'
# A worker that is killed while it writes leaves its lock behind for this long.
LOCK_GRACE_SECONDS = 10


class JournalFileStorage(JournalStorage):
    """A heartbeat is a file's modification time, since the journal could only grow with them."""

    def __init__(self, path: Path) -> None:
        if path.exists():
            with path.open("rb") as file:
                if not JOURNAL_HEADER.startswith(file.read(len(JOURNAL_HEADER))):
                    raise InputError("it is not a journal file. For SQLite, give sqlite:///FILE")
        # On Windows, an ordinary account cannot make a symbolic link.
        lock_class = JournalFileOpenLock if sys.platform == "win32" else JournalFileSymlinkLock
        lock = lock_class(str(path), LOCK_GRACE_SECONDS)
        try:
            super().__init__(JournalFileBackend(str(path), lock))
        except (ValueError, KeyError) as error:
            raise InputError(f"the journal is corrupt ({error})") from None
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
            self._sync_with_backend()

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
