"""The fixture, in someone else's test run."""

import subprocess
import sys

from tests.support.waiting import is_alive

THEIR_TESTS = """
import os
import pytest
from warlockd import Client

shared_by_the_app = Client()

def double(number):
    return 2 * number

def note(*pids):
    with open("pids", "a") as file:
        print(*pids, file=file)

@pytest.mark.parametrize("turn", [1, 2])
def test_each_has_a_daemon_of_its_own(warlockd_client, turn):
    assert warlockd_client.tasks() == []
    assert warlockd_client.wait(shared_by_the_app.exec(double, [turn]), 30).result == 2 * turn
    hanging = warlockd_client.exec(lambda: print(os.getpid()) or os.system("sleep 999"))
    note(warlockd_client.daemon_pid(), warlockd_client.follow(hanging).next(30))

def test_the_variables_are_put_back():
    assert (os.environ["WARLOCKD_SOCKET"], os.environ["WARLOCKD_APP"]) == ("/nowhere", "production")

class TestConfigured:
    @pytest.fixture
    def warlockd_config(self):
        return {"task": {"retries": 1, "retry": 0}}

    @pytest.fixture
    def warlockd_apps(self, tmp_path):
        return {"shop": {"app": {"path": tmp_path}}}

    def test_it(self, warlockd_client, tmp_path):
        assert warlockd_client.wait(warlockd_client.exec(double, [None]), 30).attempts == 2
        assert warlockd_client.wait(Client(app="shop").exec("os:getcwd"), 30).result == str(tmp_path)

class TestMisconfigured:
    @pytest.fixture
    def warlockd_config(self):
        return {"process": {"timout": 1}}

    def test_it(self, warlockd_client):
        pass
"""


def run_pytest(folder, tests):
    (folder / "test_theirs.py").write_text(tests)
    argv = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        f"--basetemp={folder}/temporary",
        "-p",
        "no:hypothesispytest",
    ]
    return subprocess.run(argv, cwd=folder, capture_output=True, text=True).stdout


def test_the_fixture_gives_a_private_daemon_and_cleans_up(tmp_path, monkeypatch):
    monkeypatch.setenv("WARLOCKD_SOCKET", "/nowhere")
    monkeypatch.setenv("WARLOCKD_APP", "production")
    report = run_pytest(tmp_path, THEIR_TESTS)
    assert "4 passed, 1 error" in report, report
    assert "did you mean timeout?" in report
    pids = set((tmp_path / "pids").read_text().split())
    assert len(pids) == 4 and not any(map(is_alive, pids))


def test_a_run_that_does_not_use_it_loads_nothing_more(tmp_path):
    tests = """
import sys

def test_modules():
    ours = {name for name in sys.modules if name.startswith("warlockd")}
    assert ours == {"warlockd", "warlockd.contrib", "warlockd.contrib.pytest_plugin"}
"""
    assert "1 passed" in run_pytest(tmp_path, tests)
