import optuna
import pytest
from optuna.storages.journal import JournalFileBackend

import evosampler

SAMPLERS = [getattr(evosampler, name) for name in evosampler.__all__ if name.endswith("Sampler")]


@pytest.fixture(params=SAMPLERS, ids=lambda sampler: sampler.__name__)
def sampler(request):
    """Each public sampler class in turn."""
    return request.param


@pytest.fixture(params=["memory", "sqlite", "journal"])
def storage(request, tmp_path):
    if request.param == "journal":
        return optuna.storages.JournalStorage(JournalFileBackend(str(tmp_path / "journal")))
    return None if request.param == "memory" else f"sqlite:///{tmp_path}/study.db"
