"""PostgreSQL and Dask, both real and on loopback."""

import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from running import (
    count_states,
    find_free_port,
    find_workers,
    load_stored_study,
    run_cli,
    start_command,
    wait_until,
    write_objective,
)

distributed = pytest.importorskip("distributed")

SLEEPING_BODY = """
    x = trial.suggest_float("x", -5, 5)
    print(trial.number, os.getppid(), file=open("started.log", "a"), flush=True)
    time.sleep(0.1)
    return x ** 2
"""


def read_start_log():
    return [line.split() for line in Path("started.log").read_text().splitlines()]


@pytest.fixture
def arguments(postgres, request):
    return f"--direction minimize --storage {postgres.url} --study-name {request.node.name}"


@pytest.fixture
def study(postgres, request):
    return lambda: load_stored_study(request.node.name, postgres.url)


@pytest.fixture
def cluster(tmp_path, request):
    address = f"tcp://127.0.0.1:{find_free_port()}"
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker = ["worker", address, "--nthreads", "1", getattr(request, "param", "--no-nanny"), *local]
    with ExitStack() as stack:
        processes = []
        for arguments in (["scheduler", "--port", address.split(":")[-1], *local], worker, worker):
            process = subprocess.Popen(
                [sys.executable, "-m", "dask", *arguments], stderr=subprocess.DEVNULL
            )
            stack.enter_context(process)
            stack.callback(process.terminate)
            processes.append(process)
        with distributed.Client(address, timeout=60) as client:
            client.wait_for_workers(2, timeout=60)
        yield address, processes[1:]


def test_cluster_runs_each_trial_once_and_tolerates_worker_loss(
    arguments, study, cluster, tmp_path
):
    address, workers = cluster
    with start_command(
        f"study {write_objective(SLEEPING_BODY)} {arguments} --scheduler {address} --trials 40"
    ) as process:
        wait_until(lambda: Path("started.log").exists() and len(read_start_log()) > 10)
        workers[0].kill()
        assert process.wait() == 0, process.stderr.read()
    assert count_states(study())["COMPLETE"] == 40
    assert count_states(study()).keys() <= {"COMPLETE", "INTERRUPTED"}
    assert len({number for number, _ in read_start_log()}) == len(read_start_log())
    assert {int(pid) for _, pid in read_start_log()} >= {worker.pid for worker in workers}
    wait_until(lambda: not find_workers(tmp_path), 10)


def test_file_missing_on_cluster_worker_fails_at_startup(arguments, study, cluster):
    # The first worker to import it makes it unavailable to the others.
    Path("train.py").write_text("import os\nos.remove(__file__)\ndef objective(trial): return 0")
    result = run_cli(f"study train.py:objective {arguments} --scheduler {cluster[0]}")
    assert "A cluster worker cannot start" in result.err
    assert (result.code, [trial.state.name for trial in study().trials]) == (1, ["WAITING"])


@pytest.mark.parametrize("cluster", ["--nanny"], indirect=True)
def test_dask_nanny_variables_are_not_treated_as_user_settings(arguments, study, cluster):
    body = """
        names = ["MALLOC_TRIM_THRESHOLD_", "OMP_NUM_THREADS"]
        trial.set_user_attr("variables", list(map(os.environ.get, names)))
        return 0
    """
    assert (
        run_cli(
            f"study {write_objective(body)} {arguments} --scheduler {cluster[0]} --trials 1"
        ).code
        == 0
    )
    thread_count = max(1, len(os.sched_getaffinity(0)) // 2)
    assert study().trials[0].user_attrs["variables"] == [None, str(thread_count)]


def test_command_in_other_time_zone_expires_no_running_trial(arguments, study, monkeypatch):
    body = 'open("started", "w")\ntime.sleep(0 if trial.number else 8)\nreturn 0'
    command = f"study {write_objective(body)} {arguments} --trials 3"
    with start_command(command) as first:
        wait_until(Path("started").exists)
        monkeypatch.setenv("PGTZ", "Europe/Berlin")
        assert run_cli(command).code == first.wait() == 0
    assert count_states(study()).keys() == {"COMPLETE"}


def test_two_hosts_share_a_study(arguments, study):
    command = f"study {write_objective(SLEEPING_BODY)} {arguments} --trials 40"
    with start_command(command) as first, start_command(command) as second:
        assert (first.wait(), second.wait()) == (0, 0)
    assert 40 <= count_states(study())["COMPLETE"] == len(read_start_log()) <= 41


def test_postgresql_restart_recovers_or_reports_storage_error(arguments, study, postgres):
    command = f"study {write_objective(SLEEPING_BODY)} {arguments} --trials 25"
    with start_command(command) as process:
        wait_until(lambda: Path("started.log").exists() and len(read_start_log()) > 3)
        postgres.control("restart")
        errors = process.stderr.read()
        assert process.wait() == 0 or "The storage failed" in errors
        assert "Traceback" not in errors
    assert run_cli(command).code == 0
    assert count_states(study())["COMPLETE"] == 25
    assert not count_states(study())["RUNNING"]


def test_password_is_absent_from_output_storage_and_report(arguments, study, postgres):
    objective = write_objective(f"assert trial.number, {postgres.url!r}\nreturn 0")
    results = [
        run_cli(f"study {objective} {arguments} --trials 2"),
        run_cli(
            f"report --storage {postgres.url} --study-name {study().study_name} --output r.html"
        ),
        run_cli(f"report --storage {postgres.url} --study-name other"),
        run_cli(f"report --storage {postgres.url}_none"),
    ]
    assert [result.code for result in results] == [0, 0, 1, 1]
    assert (
        "hunter2"
        not in f"{results}{study().user_attrs}{study().trials}{Path('r.html').read_text()}"
    )
