"""A storage that a crash has corrupted, or that the dashboard and other commands use too."""

import io
import json
import os
import shutil
import subprocess
from pathlib import Path
from wsgiref.util import setup_testing_defaults

import optuna
import optuna_dashboard
import pytest
from optuna.storages.journal import JournalFileBackend
from running import (
    STORAGE,
    count_states,
    find_free_port,
    load_stored_study,
    run_cli,
    start_command,
    wait_until,
    write_objective,
)

from evohpo.cli.execution.cluster import assign_slots
from evohpo.cli.execution.resources import Resources

QUADRATIC = 'return trial.suggest_float("x", -1, 1) ** 2'
# The trial with the number 1 waits for the file `go`, and then writes to the storage again.
WAITING = """
x = trial.suggest_float("x", -1, 1)
while trial.number == 1 and not os.path.exists("go"):
    open("waiting", "w").close()
    time.sleep(0.02)
for step in range(3):
    trial.report(x, step)
trial.set_user_attr("done", True)
return x
"""


def open_plain_storage(location):
    if location == STORAGE:
        return optuna.storages.RDBStorage(STORAGE)
    return optuna.storages.JournalStorage(JournalFileBackend(location))


def call_dashboard(storage, path, body=None):
    data, statuses = json.dumps(body).encode(), []
    environment = {
        "PATH_INFO": path,
        "wsgi.input": io.BytesIO(data),
        "CONTENT_TYPE": "application/json",
    }
    environment |= {"REQUEST_METHOD": "POST", "CONTENT_LENGTH": str(len(data))} if body else {}
    setup_testing_defaults(environment)
    optuna_dashboard.wsgi(storage)(environment, lambda status, *rest: statuses.append(status))
    return int(statuses[0][:3])


@pytest.mark.parametrize("is_appended_to", [False, True])
def test_truncated_journal_line_is_repaired(is_appended_to):
    arguments = f"study {write_objective(QUADRATIC)} --direction minimize --storage j.log"
    run_cli(f"{arguments} --trials 2")
    lines = Path("j.log").read_bytes().splitlines(keepends=True)
    position = len(lines) - 3 * is_appended_to
    Path("j.log").write_bytes(b"".join([*lines[:position], lines[3][:40], *lines[position:]]))
    assert run_cli("recommend --storage j.log").code == 0
    assert run_cli(f"{arguments} --trials 4").code == 0
    assert count_states(load_stored_study(storage=open_plain_storage("j.log"))) == {"COMPLETE": 4}


@pytest.mark.parametrize("location", [STORAGE, "j.log"])
def test_study_with_list_choices_opens_in_plain_optuna_dashboard(location):
    body = 'return sum(trial.suggest_categorical("sizes", [(64, 64), (8,), (9, 9)]))'
    arguments = f"study {write_objective(body)} --direction minimize --storage {location} --json"
    run_cli(f"{arguments} --trials 1")
    assert json.loads(run_cli(arguments).out)["best"]["params"] == {"sizes": [8]}
    storage = open_plain_storage(location)
    assert call_dashboard(storage, f"/api/studies/{storage.get_all_studies()[0]._study_id}") == 200


@pytest.mark.slow
@pytest.mark.parametrize("location", [STORAGE, "j.log"])
@pytest.mark.parametrize("action", ["finish", "rename", "delete"])
def test_dashboard_edit_during_a_study(location, action):
    arguments = (
        f"study {write_objective(WAITING)} --direction minimize --storage {location} --trials 4"
    )
    with start_command(arguments) as process:
        wait_until(Path("waiting").exists)
        storage = open_plain_storage(location)
        study = load_stored_study(storage=storage)
        if action == "finish":
            study.tell(1, state=optuna.trial.TrialState.FAIL)
        elif action == "rename":
            assert (
                call_dashboard(
                    storage, f"/api/studies/{study._study_id}/rename", {"study_name": "new"}
                )
                == 201
            )
        else:
            storage.delete_study(study._study_id)
        Path("go").touch()
        messages = process.communicate(timeout=60)[1]
    assert "Traceback" not in messages
    if action == "delete":
        assert (process.returncode, "was deleted while it ran" in messages) == (1, True)
        return
    states = count_states(load_stored_study(storage=open_plain_storage(location)))
    assert (process.returncode, states["COMPLETE"] + states["FAIL"]) == (0, 4), messages


@pytest.fixture
def mysql(tmp_path):
    """A temporary server on loopback."""
    if not (server := shutil.which("mariadbd", path=f"{os.environ['PATH']}:/usr/sbin")):
        pytest.skip("needs MariaDB")
    pymysql, port = pytest.importorskip("pymysql"), find_free_port()
    options = [
        "--no-defaults",
        f"--datadir={tmp_path / 'data'}",
        *["--user=root"] * (os.geteuid() == 0),
    ]
    subprocess.run(["mariadb-install-db", *options], check=True, capture_output=True)
    options += ["--bind-address=127.0.0.1", f"--port={port}", "--socket=s", "--skip-grant-tables"]

    def create_database():
        try:
            pymysql.connect(host="127.0.0.1", port=port).query("CREATE DATABASE studies")
        except pymysql.OperationalError:
            return False
        return True

    with subprocess.Popen([server, *options], stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(create_database)
            yield f"mysql+pymysql://root@127.0.0.1:{port}/studies"
        finally:
            process.kill()


@pytest.mark.slow
def test_four_workers_on_mysql_do_not_deadlock(mysql):
    body = f"for n in range(8):\n    trial.set_user_attr(str(n), n)\n{QUADRATIC}"
    options = f"--direction minimize --storage {mysql} --workers 4 --trials 80"
    result = run_cli(f"study {write_objective(body)} {options}")
    assert count_states(load_stored_study(storage=mysql)) == {"COMPLETE": 80}, result.err


def test_dask_workers_partition_only_shared_resources():
    workers = {f"tcp://node:{n}": (1, Resources([2 * n, 2 * n + 1], "0,1")) for n in range(4)} | {
        "tcp://other:1": (1, Resources([4, 5], "0,1"))
    }
    assert assign_slots(workers, "tcp://node:2", "cores") == (0, 1)
    assert assign_slots(workers, "tcp://node:2", "gpus") == (2, 4)
