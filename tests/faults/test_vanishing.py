"""Someone deletes or moves the daemon's files while it runs."""

import os
import shutil
import signal

import pytest

from warlockd import Client, Unavailable


def test_a_deleted_runtime_folder_is_made_again_with_the_unfinished_tasks(running):
    before = running.client.exec_delay(3600, "jobs:nothing")
    shutil.rmtree(running.runtime)
    after = running.client.exec_delay(3600, "jobs:nothing")
    running.kill()
    running.start()
    assert {task.id for task in running.client.tasks(status="pending")} == {before, after}


@pytest.mark.parametrize("name", ["tasks.db", "tasks.db-wal", "."])
def test_a_store_that_is_moved_away_is_made_again_too(running, name):
    before = running.client.exec_delay(3600, "jobs:nothing")
    (running.runtime / name).rename(running.folder / "elsewhere")
    after = running.client.exec_delay(3600, "jobs:nothing")
    running.stop()
    running.start()
    assert {task.id for task in running.client.tasks(status="pending")} == {before, after}


@pytest.mark.parametrize(
    "name", ["parent/state/tasks.db", "parent/state/tasks.db-wal", "parent/state", "parent"]
)
def test_a_store_that_is_deleted_just_before_a_stop_is_rebuilt(daemon, name):
    daemon.start(app={"runtime_path": str(daemon.folder / "parent/state")})
    done = daemon.run("jobs:add", 1, 2).id
    waiting = daemon.client.exec_delay(3600, "jobs:nothing")
    (shutil.rmtree if (daemon.folder / name).is_dir() else os.unlink)(daemon.folder / name)
    assert daemon.stop() == 0
    daemon.wait_for_log("it was deleted.*with the 1 unfinished")
    daemon.start()
    assert (daemon.client.get(waiting).status, daemon.client.get(done).result) == ("pending", 3)


def test_nothing_is_acknowledged_while_a_deleted_store_cannot_be_replaced(running):
    shutil.rmtree(running.runtime)
    running.runtime.write_text("in the way")
    for _ in range(3):
        with pytest.raises(Unavailable, match="cannot be replaced"):
            running.client.exec_delay(3600, "jobs:nothing")
    running.runtime.unlink()
    running.wait_for_log("The task store can be written again")
    stored = running.client.exec_delay(3600, "jobs:nothing")
    running.kill()
    assert running.start().client.get(stored).status == "pending"


def test_sighup_restores_a_deleted_socket(running):
    os.unlink(running.socket)
    running.process.send_signal(signal.SIGHUP)
    running.wait_for_log("Listening again")
    assert running.run("jobs:add", 1, 2, client=Client(running.socket)).result == 3
