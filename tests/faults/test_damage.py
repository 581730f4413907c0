"""A real daemon whose task store is damaged, of a newer format, or open to others."""

import base64
import contextlib
import random
import stat

import pytest

from tests.support.stores import assert_sound, query, rename_a_column, replace_bytes
from tests.support.waiting import PATIENCE
from warlockd import ResultUnavailable


def test_each_kind_of_damage_is_moved_aside_and_tasks_run(daemon):
    store, other = daemon.runtime / "tasks.db", daemon.folder / "other.db"
    query(other, "CREATE TABLE invoices (total)")
    daemon.start().stop()
    whole = store.read_bytes()
    harms = [b"", whole[:5000], random.Random(1).randbytes(9000), other.read_bytes()]
    for content in harms:
        store.write_bytes(content)
        daemon.start()
        aside = daemon.wait_for_log(r"ERROR.*The task store is damaged.*Moved it to (\S+)\. ")[1]
        assert (daemon.runtime / aside).read_bytes() == content
        assert daemon.run("jobs:add", 1, 2).result == 3
        daemon.stop()
    assert len(list(daemon.runtime.glob("tasks.db.corrupt-*"))) == len(harms)
    assert "damaged" not in daemon.start().log


def test_what_a_kill_left_in_the_log_is_salvaged(daemon):
    daemon.start(at="2030-01-01T00:00").stop()
    daemon.start()
    waiting = daemon.client.exec_delay(3600, "jobs:add", [1, 2])
    cut_off = daemon.client.exec("jobs:hang")
    daemon.wait_for_log("hanging as")
    daemon.kill()
    store = daemon.runtime / "tasks.db"
    rename_a_column(store)
    daemon.start()
    daemon.wait_for_log("damaged.*with the 2 unfinished tasks")
    assert daemon.client.get(cut_off).status == "interrupted"
    daemon.advance(3600)
    assert daemon.client.wait(waiting, PATIENCE).result == 3


def test_damage_under_a_running_daemon_loses_no_result(running, tmp_path):
    under_way = running.client.exec("jobs:wait_for_file", [str(tmp_path / "go")])
    waiting = running.client.exec_delay(3600, "jobs:nothing")
    with open(running.runtime / "tasks.db", "r+b") as file:
        file.write(bytes(1000))
    assert running.run("jobs:add", 1, 2).result == 3
    running.wait_for_log("ERROR.*The task store is damaged")
    (tmp_path / "go").touch()
    assert running.client.wait(under_way, PATIENCE).status == "complete"
    running.kill()
    assert running.start().client.get(waiting).status == "pending"
    running.stop()
    assert_sound(running.runtime / "tasks.db")


def test_a_task_whose_arguments_have_changed_on_disk_does_not_run(daemon):
    daemon.start(at="2030-01-01T00:00")
    task_id = daemon.client.exec_delay(60, "jobs:echo", ["pay 100"])
    daemon.stop()
    store = daemon.runtime / "tasks.db"
    store.write_bytes(store.read_bytes().replace(b"pay 100", b"pay 900"))
    daemon.start().advance(60)
    task = daemon.client.wait(task_id, PATIENCE)
    assert task.status == "error" and "damaged" in task.error


@pytest.mark.parametrize(
    ("stored", "flipped"),
    [
        (base64.b64encode(b"1234567"), base64.b64encode(b"1234568")),
        (b"ABABAB", b"ABACAB"),
        (b'"complete",0,', b'"complete",1,'),
        (b'"task",', b'"tusk",'),
    ],
    ids=["result", "output", "run", "task"],
)
def test_a_finished_task_that_has_changed_on_disk_says_so(daemon, stored, flipped):
    task = daemon.start().run(lambda: print("AB" * 3) or 1234560 + len("seven.."))
    daemon.stop()
    replace_bytes(daemon.runtime / "tasks.db", stored, flipped)
    found = daemon.start().client.get(task.id)
    assert "damaged" in found.error
    assert found.output in (task.output, "")
    with contextlib.suppress(ResultUnavailable):
        assert (found.status, found.result) in (("complete", task.result), ("error", None))
    daemon.wait_for_log("ERROR.*damaged")


def test_a_newer_format_stops_the_daemon_and_is_left_alone(daemon):
    daemon.start().stop()
    store = daemon.runtime / "tasks.db"
    query(store, "PRAGMA user_version = 99")
    before = store.read_bytes()
    refusal = daemon.cli("run", "--config", daemon.config_file)
    assert refusal.returncode != 0 and "format version 99" in refusal.stderr
    assert store.read_bytes() == before and list(daemon.runtime.glob("tasks.db*")) == [store]


def test_only_the_daemons_user_can_read_its_state(daemon):
    schedule = [{"when": "@daily", "action": "jobs:nothing"}]
    daemon.start(popen={"umask": 0}, schedule=schedule, task={"catchup": {"enabled": True}}).stop()
    (daemon.runtime / "tasks.db").chmod(0o644)  # As a restored backup may be.
    daemon.start(popen={"umask": 0}).run("jobs:nothing")
    modes = {
        path.name: stat.S_IMODE(path.stat().st_mode) for path in (daemon.runtime, *daemon.runtime.iterdir())
    }
    assert {"tasks.db", "tasks.db-wal", "schedule.db"} <= modes.keys()
    assert {name: mode for name, mode in modes.items() if mode & 0o077} == {}
