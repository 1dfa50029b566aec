import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from running import find_free_port


@pytest.fixture(autouse=True)
def in_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EVOHPO_GRACE_SECONDS", "3")


@pytest.fixture
def page():
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("needs Chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        yield browser.new_page(viewport={"width": 1500, "height": 1000})
        browser.close()


@pytest.fixture(scope="session")
def postgres():
    """A temporary server on loopback, with a password."""
    initdb = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=shutil.which("initdb"))
    if not initdb:
        pytest.skip("needs PostgreSQL's initdb")
    # PostgreSQL refuses to run as root.
    user = "postgres" if os.geteuid() == 0 else None
    port = find_free_port()
    with tempfile.TemporaryDirectory() as directory:

        def run_tool(name, *arguments):
            command = [Path(initdb).with_name(name), "-D", "data", *arguments]
            subprocess.run(command, cwd=directory, user=user, check=True, stdout=subprocess.DEVNULL)

        def control(action):
            settings = f"-h 127.0.0.1 -p {port} -k {directory}"
            run_tool("pg_ctl", action, "-w", "-m", "fast", "-l", "log", "-o", settings)

        Path(directory, "password").write_text("hunter2secret")
        if user:
            shutil.chown(directory, user)
        run_tool(
            "initdb", "-U", "tuner", "-A", "scram-sha-256", "--pwfile", "password", "--no-sync"
        )
        control("start")
        url = f"postgresql://tuner:hunter2secret@127.0.0.1:{port}/postgres"
        yield SimpleNamespace(url=url, control=control)
        control("stop")
