"""What evohpo needs of a storage, beyond Optuna's interface."""

from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from evohpo.cli.studies.optuna_private.journal_storage import JournalFileStorage
    from evohpo.cli.studies.optuna_private.sql_storage import SqlStorage

Storage: TypeAlias = "SqlStorage | JournalFileStorage"
