"""Today's daemon takes over a task store that the released daemon wrote, and was killed over."""

import json
import os
import sqlite3
import subprocess
import sys
import time
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pytest

import warlockd
from tests.support.daemon import APP
from tests.support.stores import assert_sound, query
from tests.support.waiting import PATIENCE, until

RELEASE = "89e62bf"
CURRENT = Path(warlockd.__file__).parent
NEVER = "0 0 29 2 *"
SETTINGS = {
    "schedule": [
        {"tag": "paused", "when": NEVER, "action": "jobs:nothing"},
        {"tag": "flaky", "when": NEVER, "action": "jobs_upgrade:succeed_on_retry", "retries": 1},
        {"tag": "queued", "when": NEVER, "action": "builtins:sum", "args": [5, 6], "queue": "one"},
    ],
    "task": {"retry": 3600},
    "process": {"queues": {"one": 1}},
}

pytestmark = pytest.mark.skipif(sqlite3.sqlite_version_info < (3, 35), reason="the release needs SQLite 3.35")


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """The folder of the released package."""
    git = ["git", "-C", Path(__file__).parents[2], "archive", RELEASE, "warlockd"]
    try:
        archive = subprocess.run(git, capture_output=True, check=True).stdout
    except (FileNotFoundError, subprocess.CalledProcessError):
        pytest.skip("needs the git history")
    folder = tmp_path_factory.mktemp("released")
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder / "warlockd"


def install(daemon, package):
    """An environment that imports that package. Its path is always the same, as it is part of a task."""
    link = daemon.folder / "site" / "warlockd"
    link.parent.mkdir(exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(package)
    return {**os.environ, "PYTHONPATH": str(link.parent)}


def call(daemon, name, package):
    env = install(daemon, package)
    argv = [sys.executable, "jobs_upgrade.py", daemon.socket, name]
    return json.loads(subprocess.run(argv, cwd=APP, env=env, stdout=subprocess.PIPE, check=True).stdout)


def write_a_store(daemon, released):
    """Returns the ids by name, and what the released daemon last said of every task."""
    client = daemon.start(popen={"env": install(daemon, released)}, **SETTINGS).client
    ids = call(daemon, "submit", released)
    client.pause("paused")
    ids["flaky"] = client.run_now("flaky")
    for name in ("retry", "flaky"):
        until(lambda: (task := client.get(ids[name])).attempts and task.status == "pending")  # noqa: B023
    ids["running"] = client.request("submit", action="jobs:hang", queue="one", app="main")["ids"][0]
    daemon.wait_for_log("hanging as")
    ids["queued"] = client.run_now("queued")
    before = call(daemon, "survey", released)
    daemon.kill()
    return ids, before


def test_an_upgrade_keeps_every_task_and_runs_the_pending_ones(daemon, released):
    ids, before = write_a_store(daemon, released)
    install(daemon, CURRENT)
    client = daemon.start(at=datetime.fromtimestamp(time.time(), UTC).isoformat()).client
    daemon.wait_for_log("Upgrading the task store from format version 1")

    assert client.wait(ids["queued"], PATIENCE).result == 11
    # Version 1 does not hold the time of a schedule's retry, so that is due at once.
    assert client.wait(ids["flaky"], PATIENCE).result == 2
    assert client.get(ids["running"]).status == "interrupted"
    assert [each["tag"] for each in client.schedules() if each["paused"]] == ["paused"]
    after = call(daemon, "survey", CURRENT)
    assert call(daemon, "survey", released) == after
    assert before.keys() <= after.keys() and len(before) > 450
    for task_id in before.keys() - {ids[name] for name in ("running", "queued", "flaky")}:
        assert after[task_id] == before[task_id]
    assert after[ids["flaky"]][2][1:] == before[ids["flaky"]][2] != []

    for package in (released, CURRENT):
        assert call(daemon, "intervals", package).items() <= ids.items()

    daemon.advance(3600)
    expected = {"closure": 42, "fixed": 5, "retry": 2}
    assert {name: client.wait(ids[name], PATIENCE).result for name in expected} == expected
    for name, result in {"interval": 7, "closure interval": 2, "large interval": 200_000}.items():
        assert until(lambda: client.runs(ids[name]))[0].result == result  # noqa: B023
    assert daemon.stop() == 0 and "damaged" not in daemon.log
    assert query(daemon.runtime / "tasks.db", "PRAGMA user_version") != [(1,)]
    assert_sound(daemon.runtime / "tasks.db")


def test_an_upgrade_gives_the_stored_tasks_the_project_of_its_config(daemon, released):
    client = daemon.start(popen={"env": install(daemon, released)}, app={"path": str(APP)}).client
    ids = call(daemon, "intervals", released)
    daemon.stop()
    install(daemon, CURRENT)
    daemon.start(at=datetime.fromtimestamp(time.time(), UTC).isoformat())
    assert call(daemon, "intervals", CURRENT) == ids
    daemon.stop()
    daemon.start(app={"path": str(daemon.folder)}).advance(3600)
    assert all(str(APP) in client.get(task_id).waiting_for for task_id in ids.values())


def test_every_method_of_the_released_clients_works_with_todays_daemon(daemon, released):
    assert call(daemon.start(**SETTINGS), "use", released) == []


def test_the_released_client_reads_typed_values_as_plain_ones(running, released):
    running.run("jobs_upgrade:typed", Decimal("1.10"), tag="typed", queue="typed")
    running.run("builtins:object", tag="unavailable", queue="typed")
    plain = {"amount": "1.10", "odd": "NaN", "days": ["2030-01-02"]}
    assert call(running, "read_typed", released) == {
        "typed": ["complete", ["1.10"], plain, plain],
        "unavailable": ["complete", [], None, None],
        "event": ["1.10"],
    }


def test_the_released_command_line_works_with_todays_daemon(daemon, released):
    daemon.start(**SETTINGS)
    task = daemon.run("jobs_upgrade:typed", Decimal("1.10"))
    env = {**install(daemon, released), "WARLOCKD_SOCKET": daemon.socket}
    for *arguments, expected in (
        ("status", "All is well"),
        ("tasks", "jobs_upgrade:typed"),
        ("wait", task.id, "completed"),
        ("schedules", "flaky"),
        ("metrics", "warlockd_"),
    ):
        done = daemon.cli(*arguments, env=env)
        assert done.returncode == 0 and expected in done.stdout, done
