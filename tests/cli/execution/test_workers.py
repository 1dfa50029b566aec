"""Parallel workers and their failure modes."""

import json
import os
import random
import resource
import signal
import sqlite3
import subprocess
import threading
import time
import urllib.request
from contextlib import closing, suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from running import (
    PROGRAM,
    count_states,
    find_free_port,
    find_workers,
    load_stored_study,
    run_cli,
    start_command,
    wait_until,
    write_objective,
)

from evohpo.cli.execution.resources import build_slot_environment
from evohpo.cli.studies.database import supports_wal
from evohpo.cli.studies.optuna_private import start_trial
from evosampler import lineage

pytestmark = pytest.mark.slow

STUDY_OPTIONS = "--direction minimize --sampler es-nm"
LOGGING_BODY = """
    x = trial.suggest_float("x", -5, 5)
    print(trial.number, os.getpid(), file=open("started.log", "a"), flush=True)
    time.sleep(float(os.environ.get("PAUSE", 0)))
    return x ** 2
"""


def read_start_log():
    lines = Path("started.log").read_text().splitlines() if Path("started.log").exists() else []
    return [tuple(map(int, line.split())) for line in lines]


def test_eight_workers_run_exactly_2000_trials_while_the_dashboard_reads():
    arguments, port, reads = (
        f"study {write_objective(LOGGING_BODY)} {STUDY_OPTIONS} --workers 8",
        find_free_port(),
        [],
    )
    run_cli(f"{arguments} --trials 1 --workers 1")
    with (
        start_command(f"dashboard --port {port}") as dashboard,
        start_command(f"{arguments} --trials 2000") as run,
    ):
        dashboard.stderr.readline()
        stderr_reader = threading.Thread(target=run.stderr.read)
        stderr_reader.start()
        while run.poll() is None:
            with urllib.request.urlopen(f"http://127.0.0.1:{port}/api/studies/1") as response:
                reads.append(len(json.load(response)["trials"]))
            time.sleep(3)
        stderr_reader.join()
    assert run.returncode == 0
    assert max(reads) > 1
    assert count_states(load_stored_study()) == {"COMPLETE": 2000}
    assert sorted(number for number, _ in read_start_log()) == list(range(2000))
    assert len({pid for _, pid in read_start_log()}) == 9


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("sys.exit(3)", "SystemExit"),
        ("return float('nan')", "NaN"),
        ("return None", "returned None"),
        ("os.kill(os.getpid(), signal.SIGSEGV)", "SIGSEGV"),
        ("sum(range(10**13))", "--trial-timeout"),
    ],
)
def test_worker_fault_fails_only_one_trial(fault, reason):
    objective = write_objective(
        f'x = trial.suggest_float("x", 0, 1)\nif trial.number == 1: {fault}\nreturn x'
    )
    assert run_cli(f"study {objective} {STUDY_OPTIONS} --trials 4 --trial-timeout 1.5").code == 0
    assert count_states(load_stored_study()) == {"COMPLETE": 3, "FAIL": 1}
    assert reason in load_stored_study().trials[1].user_attrs["error"]


def test_a_killed_configuration_is_retried_once():
    body = """
        x = trial.suggest_float("x", 0, 1)
        if trial.number in (5, 8, 9):
            os.kill(os.getpid(), signal.SIGKILL)
        return x
    """
    run_cli(f"study {write_objective(body)} {STUDY_OPTIONS} --trials 10")
    trials, origins = load_stored_study().trials, lineage(load_stored_study())
    assert count_states(load_stored_study()) == {"COMPLETE": 9, "FAIL": 1, "INTERRUPTED": 2}
    assert (trials[6].params, origins[6]) == (trials[5].params, origins[5])
    assert trials[8].params == trials[9].params != trials[10].params
    assert "memory" in trials[9].user_attrs["error"]


def test_a_worker_is_replaced_after_a_sticky_cuda_error():
    body = """
        if trial.number == 1 or hasattr(sys, "has_cuda_error"):
            sys.has_cuda_error = True
            raise RuntimeError("CUDA error: device-side assert triggered")
        return trial.suggest_float("x", 0, 1)
    """
    assert run_cli(f"study {write_objective(body)} {STUDY_OPTIONS} --trials 5").code == 0
    assert count_states(load_stored_study()) == {"COMPLETE": 4, "FAIL": 1}


def test_workers_exit_cleanly_and_have_no_extra_child_process(monkeypatch):
    monkeypatch.setenv("EVOHPO_GRACE_SECONDS", "2.5")
    Path("train.py").write_text(
        "import atexit, os\n"
        "log = open(f'{os.getpid()}.log', 'w')\n"
        "atexit.register(print, 'exited', file=log)\n"
        "def objective(trial):\n"
        "    try:\n"
        "        os.wait()\n"
        "    except ChildProcessError:\n"
        "        return 0\n"
    )
    assert (
        run_cli(
            f"study train.py:objective {STUDY_OPTIONS} --trials 2 --workers 9 --trial-timeout 9"
        ).code
        == 0
    )
    assert [path.read_text() for path in Path().glob("*.log")] == ["exited\n"] * 2


def test_ten_consecutive_failures_stop_study():
    result = run_cli(f"study {write_objective('raise OSError(trial.number)')} {STUDY_OPTIONS}")
    assert (result.code, count_states(load_stored_study())) == (1, {"FAIL": 10})
    assert "The first: OSError: 0 (train.py, line 5)" in result.err


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_resumed_search_matches_uninterrupted_search(stop, tmp_path):
    body = """
        x = trial.suggest_float("x", -5, 5)
        if trial.number == 6 and trial.study.study_name == "broken":
            open("waiting", "w").close()
            time.sleep(60)
        return x ** 2
    """
    arguments = f"study {write_objective(body)} {STUDY_OPTIONS} --trials 20 --study-name"
    with start_command(f"{arguments} broken") as process:
        wait_until(Path("waiting").exists)
        process.send_signal(stop)
        assert "the same command resumes" in process.stderr.read()
        assert process.wait() == 130
    assert count_states(load_stored_study()) == {"COMPLETE": 6, "INTERRUPTED": 1, "WAITING": 1}
    assert not find_workers(tmp_path)
    run_cli(f"{arguments} broken")
    resumed = [trial.value for trial in load_stored_study().trials if trial.value is not None]
    run_cli(f"{arguments} whole")
    assert resumed[:7] == [trial.value for trial in load_stored_study("whole").trials[:7]]
    assert len(resumed) == 20


def test_study_resumes_after_sigkill_at_50_random_times(tmp_path, monkeypatch):
    monkeypatch.setenv("PAUSE", "0.05")
    arguments, rng, finished = (
        f"study {write_objective(LOGGING_BODY)} {STUDY_OPTIONS} --workers 2",
        random.Random(0),
        {},
    )
    for _ in range(17):
        with start_command(f"{arguments} --trials 9999") as process:
            for kills_command in (False, False, True):
                if rng.random() < 0.7:
                    wait_until(lambda seen=len(read_start_log()): len(read_start_log()) > seen)  # noqa: B008
                time.sleep(rng.uniform(0, 0.4))
                if kills_command:
                    os.killpg(process.pid, signal.SIGKILL)
                elif workers := find_workers(tmp_path):
                    with suppress(psutil.NoSuchProcess):
                        rng.choice(workers).kill()
        wait_until(lambda: not find_workers(tmp_path), 10)
        if read_start_log():
            now = {
                t.number: t.value for t in load_stored_study().trials if t.state.name == "COMPLETE"
            }
            assert now.items() >= finished.items()
            finished = now
    total = len(finished) + count_states(load_stored_study())["FAIL"] + 40
    assert run_cli(f"{arguments} --trials {total}").code == 0
    count = count_states(load_stored_study())
    assert count["COMPLETE"] + count["FAIL"] == total
    assert count["INTERRUPTED"] > 10
    assert not count["RUNNING"]
    assert len({number for number, _ in read_start_log()}) == len(read_start_log())
    with closing(sqlite3.connect("evohpo.db")) as database:
        assert database.execute("PRAGMA integrity_check").fetchone() == ("ok",)


def test_worker_holding_gil_terminates_with_parent_process(tmp_path):
    objective = write_objective('open("busy", "w").close(); sum(range(10**13))')
    with start_command(f"study {objective} {STUDY_OPTIONS}") as process:
        wait_until(Path("busy").exists)
        assert find_workers(tmp_path)
        process.kill()
    wait_until(lambda: not find_workers(tmp_path), 10)


def test_only_evohpo_trials_expire_without_heartbeat():
    body = """
        x = trial.suggest_float("x", 0, 1)
        while trial.number == 0 and not os.path.exists("go"):
            open("waiting", "w").close()
            time.sleep(0.1)
        return x
    """
    arguments = f"study {write_objective(body)} {STUDY_OPTIONS} --trials 6"
    with start_command(arguments) as slow:
        wait_until(Path("waiting").exists)
        study = load_stored_study()
        foreign_trial = study.ask()
        start_trial(study, [], "killed job")
        assert run_cli(arguments).code == 0
        assert count_states(load_stored_study()) == {"COMPLETE": 6, "INTERRUPTED": 1, "RUNNING": 2}
        assert study.tell(foreign_trial, 1.0).state.name == "COMPLETE"
        Path("go").touch()
        assert slow.wait() == 0
    assert load_stored_study().trials[0].state.name == "COMPLETE"


def test_concurrent_commands_share_new_study(monkeypatch):
    monkeypatch.setenv("PAUSE", "0.05")
    arguments = f"study {write_objective(LOGGING_BODY)} {STUDY_OPTIONS} --trials 60"
    with (
        start_command(arguments) as first,
        start_command(arguments) as second,
        start_command(arguments) as third,
    ):
        assert [process.wait() for process in (first, second, third)] == [0, 0, 0]
    assert 60 <= count_states(load_stored_study())["COMPLETE"] == len(read_start_log()) <= 62
    assert len({pid for _, pid in read_start_log()}) > 1


def test_full_disk_reports_error_and_leaves_no_partial_file():
    def run_with_file_size_limit(arguments, size):
        """Run the command under a file size limit."""

        def set_limit():
            resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

        return subprocess.run(
            [*PROGRAM, *arguments.split()], preexec_fn=set_limit, capture_output=True, text=True
        )

    arguments = f"study {write_objective(LOGGING_BODY)} {STUDY_OPTIONS}"
    run_cli(f"{arguments} --trials 3")
    run_cli("report --output report.html")
    complete_report = Path("report.html").read_bytes()
    for completed in (
        run_with_file_size_limit("report --output report.html", 10**6),
        run_with_file_size_limit(f"{arguments} --trials 900", 10**6),
    ):
        assert completed.returncode == 1
        assert "Error: " in completed.stderr
        assert "Traceback" not in completed.stderr
    assert Path("report.html").read_bytes() == complete_report
    assert not list(Path().glob(".partial*"))
    assert run_cli(f"{arguments} --trials 60").code == 0
    assert count_states(load_stored_study()).keys() <= {"COMPLETE", "INTERRUPTED"}


def test_cores_and_gpus_are_partitioned_among_workers():
    shares = [build_slot_environment(slot, 999, ["4", "7"], 1, {}) for slot in range(3)]
    assert [share["CUDA_VISIBLE_DEVICES"] for share in shares] == ["4", "7", "4"]
    assert shares[0]["OMP_NUM_THREADS"] == "1"


def test_no_write_ahead_log_on_a_network_file_system(monkeypatch):
    mounts = [
        SimpleNamespace(mountpoint=m, fstype=t, opts="rw")
        for m, t in [("/", "ext4"), ("/net", "nfs4")]
    ]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
    assert supports_wal(Path("/network/study.db"))
    assert not supports_wal(Path("/net/study.db"))
