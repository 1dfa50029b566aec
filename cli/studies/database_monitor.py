"""Noticing that a storage's file was deleted or replaced while a study runs."""

import os
import shutil
import sqlite3
import tempfile
from abc import ABC, abstractmethod
from contextlib import closing
from pathlib import Path

from evohpo.objectives.errors import InputError


class FileMonitor(ABC):
    """It keeps a deleted file readable, so that the trials can be saved."""

    url_prefix = ""

    def __init__(self, path: Path) -> None:
        self._path = path
        files = [path, Path(f"{path.resolve()}-wal")]
        self._statuses = {file: file.stat() for file in files if file.exists()}

    @property
    def is_lost(self) -> bool:
        try:
            return not all(os.path.samestat(s, file.stat()) for file, s in self._statuses.items())
        except FileNotFoundError:
            return True

    def check(self) -> None:
        """If the file is lost, save a copy of the database and raise InputError."""
        if not self.is_lost:
            return
        path = self._path
        directory = path.parent if path.parent.is_dir() else None
        descriptor, backup = tempfile.mkstemp(path.suffix, f"{path.stem}-recovered-", directory)
        os.close(descriptor)
        self._save_copy(Path(backup))
        raise InputError(
            f"The database {path} was deleted or replaced while the study ran. Its trials "
            f"are saved in {backup}. To resume, give --storage {self.url_prefix}{backup}"
        )

    @abstractmethod
    def _save_copy(self, path: Path) -> None: ...

    @abstractmethod
    def close(self) -> None: ...


class SqliteMonitor(FileMonitor):
    url_prefix = "sqlite:///"

    def __init__(self, path: Path) -> None:
        self._connection = sqlite3.connect(path, timeout=60, check_same_thread=False)
        # The first read opens the write-ahead log, which then lasts as long as the connection.
        self._connection.execute("SELECT count(*) FROM studies").fetchall()
        super().__init__(path)

    def _save_copy(self, path: Path) -> None:
        with closing(sqlite3.connect(path)) as target:
            self._connection.backup(target)
            target.execute("PRAGMA journal_mode=DELETE")

    def close(self) -> None:
        self._connection.close()


class JournalMonitor(FileMonitor):
    def __init__(self, path: Path) -> None:
        self._file = path.open("rb")
        super().__init__(path)

    def _save_copy(self, path: Path) -> None:
        with path.open("wb") as target:
            shutil.copyfileobj(self._file, target)

    def close(self) -> None:
        self._file.close()
