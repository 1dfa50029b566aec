"""Optuna's own storage suite, on the two storages that the command uses."""

from contextlib import closing

import pytest

from evohpo.cli.studies.database import Database

suites = pytest.importorskip("optuna.testing.pytest_storages")
pytestmark = pytest.mark.slow


class TestConformance(suites.StorageTestCase):
    @pytest.fixture(params=["sqlite:///evohpo.db", "journal.log"])
    def storage(self, request):
        with closing(Database(request.param).open("create")) as storage:
            yield storage
