"""Someone deletes or moves the daemon's files while it runs."""

import os
import shutil
import signal
import socket
from pathlib import Path

import pytest

from warlockd import Client, Unavailable
from warlockd.protocol import use_address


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


def _leave_a_dead_socket(path):
    with socket.socket(socket.AF_UNIX) as dead:
        use_address(dead.bind, f"{path}.new")
    os.rename(f"{path}.new", path)


def _put_a_file(path):
    path.with_name("new").write_text("precious")
    path.with_name("new").rename(path)


def test_the_socket_comes_back_by_itself_whatever_becomes_of_it(daemon):
    path = daemon.folder / "run" / "private" / "socket"
    path.parent.mkdir(0o750, parents=True)
    daemon.start(socket={"path": str(path)})
    mishaps = [
        Path.unlink,
        lambda path: path.rename(daemon.folder / "moved"),
        lambda path: path.parents[1].rename(daemon.folder / "elsewhere"),
        lambda path: shutil.rmtree(path.parents[1]),
        _leave_a_dead_socket,
        _put_a_file,
    ]
    for count, mishap in enumerate(mishaps, 1):
        mishap(path)
        daemon.wait_for_log("Listening again", count)
        with Client(path) as client:
            assert client.request("ping")["pid"] == daemon.pid
    assert path.parent.stat().st_mode & 0o777 == 0o750
    assert [file.read_text() for file in path.parent.glob("socket.displaced-*")] == ["precious"]
    assert daemon.stop() == 0 and not path.exists()


def test_the_socket_is_not_taken_from_another_listener_until_that_has_gone(running):
    with socket.socket(socket.AF_UNIX) as other:
        use_address(other.bind, f"{running.socket}.new")
        other.listen()
        os.rename(f"{running.socket}.new", running.socket)
        running.wait_for_log("ERROR.*something else is listening")
        assert "Listening again" not in running.log
    running.wait_for_log("Listening again")
    assert running.run("jobs:add", 1, 2).result == 3


@pytest.mark.root
def test_the_socket_is_not_made_in_a_folder_that_another_user_has_put_in_the_place_of_its_own(daemon):
    folder = daemon.folder / "run"
    daemon.start(socket={"path": str(folder / "socket")})
    (foreign := daemon.folder / "foreign").mkdir()
    os.chown(foreign, 4321, 4321)
    daemon.process.send_signal(signal.SIGSTOP)
    shutil.rmtree(folder)
    foreign.rename(folder)
    daemon.process.send_signal(signal.SIGCONT)
    daemon.wait_for_log("ERROR.*belongs to another user")
    assert not list(folder.iterdir())
