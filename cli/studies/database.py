"""Opening a database URL, or a journal file, as an Optuna storage."""

import difflib
import gc
import os
import re
import time
import warnings
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote

import optuna
import psutil
import sqlalchemy
from filelock import FileLock
from sqlalchemy.exc import ArgumentError, IntegrityError, ProgrammingError

from evohpo.cli.common.errors import STORAGE_EXCEPTIONS, get_root_cause
from evohpo.cli.common.redaction import SECRET_KEY, redact_passwords
from evohpo.cli.studies.optuna_private.journal_storage import JournalFileStorage
from evohpo.cli.studies.optuna_private.sql_storage import SqlStorage
from evohpo.cli.studies.storage import Storage
from evohpo.objectives.errors import InputError
from evohpo.objectives.spaces import ignore_list_choice_warning

MAX_LISTED_NAMES = 10
RESULTS_DIRECTORY = "evohpo-results"
SQLITE_SUFFIXES = (".db", ".sqlite", ".sqlite3")
# A path has no scheme, and no colon but after a drive letter.
JOURNAL_PATH = re.compile(r"([A-Za-z]:)?[^:]+")
SQLITE_TIMEOUT_SECONDS = 60
# Write-ahead logging needs shared memory, which network file systems do not give.
LOCAL_FILE_SYSTEMS = {
    *("apfs", "btrfs", "ext2", "ext3", "ext4", "f2fs", "hfs"),
    *("ntfs", "overlay", "refs", "tmpfs", "xfs", "zfs"),
}


class Database:
    """A storage's location. It prints without its password."""

    def __init__(self, location: str) -> None:
        self.is_journal = bool(JOURNAL_PATH.fullmatch(location))
        self._displayed_url = location
        self._secrets: list[str] = []
        path = Path(location) if self.is_journal else self._parse_url(location)
        if path and self.is_journal and path.suffix in SQLITE_SUFFIXES and not path.exists():
            raise InputError(
                f"--storage must be a database URL, such as sqlite:///{path}, or a journal file, "
                f"such as {path.with_suffix('.log')}."
            )
        self.file = path.absolute() if path else None
        displayed_directory = path.parent if path else Path()
        self.displayed_output_directory = displayed_directory / RESULTS_DIRECTORY
        # Absolute, since a user's code may change the working directory.
        self.output_directory = self.displayed_output_directory.absolute()
        self.directory = displayed_directory.resolve()

    def _parse_url(self, text: str) -> Path | None:
        """Return the file of an SQLite database."""
        try:
            url = self._url = sqlalchemy.make_url(text)
        except (ArgumentError, ValueError):
            # The text is not echoed, since it may hold a password.
            raise InputError(
                "--storage must be a database URL, such as sqlite:///evohpo.db, or a journal file."
            ) from None
        if "@" in (url.host or ""):
            raise InputError("--storage: write an @ within a password as %40.")
        secret_keys = [key for key in url.query if re.fullmatch(SECRET_KEY, key.lower())]
        self._displayed_url = redact_passwords(
            url.difference_update_query(secret_keys).render_as_string()
        )
        secrets = [url.password, os.environ.get("PGPASSWORD")]
        secrets += [value for key in secret_keys for value in url.normalized_query[key]]
        # Masking a password that equals the user or driver name would reveal it.
        self._secrets = [s for s in secrets if s and s not in self._displayed_url]
        if url.get_backend_name() != "sqlite":
            return None
        if url.database in (None, "", ":memory:"):
            raise InputError("--storage must name a file, such as sqlite:///evohpo.db.")
        return Path(str(url.database))

    def __repr__(self) -> str:
        return self._displayed_url

    def redact(self, text: str, secrets: Iterable[str] = ()) -> str:
        return redact_passwords(text, [*self._secrets, *secrets])

    def lock(self) -> AbstractContextManager[Any]:
        """A file has no row locks, so commands that share one synchronize by a file lock."""
        suffix = ".commands.lock" if self.is_journal else ".lock"  # Optuna has a journal's .lock.
        return FileLock(f"{self.file}{suffix}") if self.file else nullcontext()

    @property
    def is_writable(self) -> bool:
        paths = [self.file, self.file.resolve().parent] if self.file else []
        return all(os.access(path, os.W_OK) for path in paths)

    def open(
        self, mode: Literal["create", "write", "read"] = "write", has_encoded_choices: bool = False
    ) -> Storage:
        """Only "create" makes a file or a table. With `has_encoded_choices`, lists are text."""
        ignore_list_choice_warning()
        create = mode == "create"
        if self.file and not create and not self.file.exists():
            raise InputError(
                f"There is no database at {self.file}. Run a study, or give --storage."
            )
        if self.file and not self.file.parent.is_dir():
            raise InputError(
                f"Cannot open {self}: the directory {self.file.parent} does not exist."
            )
        try:
            with self.lock() if create else nullcontext():
                return self._connect(mode, has_encoded_choices)
        except (*STORAGE_EXCEPTIONS, InputError, ImportError, OSError, RuntimeError) as error:
            is_missing_driver = isinstance(error, ImportError)
            hint = " The `cluster` extra has PostgreSQL's drivers." if is_missing_driver else ""
            raise InputError(
                self.redact(f"Cannot open {self}: {get_root_cause(error)}.{hint}")
            ) from None

    @contextmanager
    def open_for_reading(self) -> Iterator[Storage]:
        with closing(self.open("read")) as storage:
            yield storage

    def load_study(
        self, storage: Storage, name: str | None, flag: str = "--study-name"
    ) -> optuna.Study:
        names = optuna.get_all_study_names(storage)
        if name not in names and (name or len(names) != 1):
            problem = f"There is no study {name!r}" if name else "Which study"
            listed = (
                difflib.get_close_matches(name, names, MAX_LISTED_NAMES, 0)
                if name
                else names[-MAX_LISTED_NAMES:]
            )
            others = f" and {len(names) - len(listed):,} more" if len(listed) < len(names) else ""
            raise InputError(
                f"{problem} in {self}? Give {flag} one of: {', '.join(listed)}{others}."
            )
        return optuna.load_study(study_name=name or names[0], storage=storage)

    def _connect(self, mode: str, has_encoded_choices: bool) -> Storage:
        if self.file and self.is_journal:
            return JournalFileStorage(self.file, mode != "read", has_encoded_choices)
        if self.file:
            storage = connect_sqlite(self._url, self.file, mode, self.is_writable)
        else:
            storage = connect_server(self._url, mode)
        storage.has_encoded_choices = has_encoded_choices
        return storage


def silence_optuna() -> None:
    """For our own processes only. The API leaves its caller's logging as it is."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)


def cache_trials(study: optuna.Study) -> None:
    """Do the first, slow read without garbage collection, which would nearly double its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        study.get_trials(deepcopy=False)
    finally:
        if was_enabled:
            gc.enable()


def connect_server(url: sqlalchemy.URL, mode: str) -> SqlStorage:
    arguments = url.render_as_string(hide_password=False), {"pool_pre_ping": True}, mode == "create"
    try:
        storage = SqlStorage(*arguments)
    except (IntegrityError, ProgrammingError):
        time.sleep(2)  # Another host is creating the tables at this moment.
        storage = SqlStorage(*arguments)
    if url.get_backend_name() == "postgresql":
        _run_on_connect(storage.engine, "SET TIME ZONE 'UTC'")  # For the heartbeats.
    return storage


def connect_sqlite(url: sqlalchemy.URL, file: Path, mode: str, is_writable: bool) -> SqlStorage:
    query = {"uri": "true", **_get_sqlite_access(file, mode, is_writable)}
    url = url.set(database=f"file:{quote(os.fsencode(file))}").update_query_dict(query)
    engine_options = {"connect_args": {"timeout": SQLITE_TIMEOUT_SECONDS}}
    storage = SqlStorage(url.render_as_string(), engine_options, mode == "create")
    if mode == "read":
        return storage
    choice = f"={'WAL' if supports_wal(file) else 'DELETE'}" if mode == "create" else ""
    with storage.engine.connect() as connection:
        journal_mode = connection.exec_driver_sql(f"PRAGMA journal_mode{choice}").scalar()
    if journal_mode == "wal":
        _run_on_connect(storage.engine, "PRAGMA synchronous=NORMAL")
    return storage


def supports_wal(file: Path) -> bool:
    mounts = [
        m for m in psutil.disk_partitions(all=True) if file.resolve().is_relative_to(m.mountpoint)
    ]
    nearest = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
    return (
        nearest is not None
        and nearest.fstype.lower() in LOCAL_FILE_SYSTEMS
        and "remote" not in nearest.opts
    )


def _get_sqlite_access(file: Path, mode: str, is_writable: bool) -> dict[str, str]:
    if mode == "create":
        return {"mode": "rwc"}
    if mode == "read" and Path(f"{file.resolve()}-wal").exists():
        return {"mode": "ro"}
    if mode == "read" and not is_writable:
        return {"immutable": "1"}  # SQLite could not create the log's index here.
    # A read-only connection could not remove the empty log that it creates.
    return {"mode": "rw"}


def _run_on_connect(engine: sqlalchemy.Engine, statement: str) -> None:
    def execute_statement(connection: Any, _: Any) -> None:
        connection.cursor().execute(statement)
        connection.commit()

    sqlalchemy.event.listen(engine, "connect", execute_statement)
    engine.dispose()  # The pooled connection would miss the listener.
