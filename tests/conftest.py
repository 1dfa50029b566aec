import optuna
import pytest

optuna.logging.set_verbosity(optuna.logging.ERROR)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Every test that needs a browser or a database server is slow."""
    for item in items:
        if {"page", "postgres"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)
