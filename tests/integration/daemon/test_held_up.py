"""Tasks that cannot start because of other users' runs, or because the config is another project's."""

import pytest

from tests.support.runs import NOON, app_of_nobody, finished, write
from warlockd import Client, Command


@pytest.mark.root
def test_one_users_hung_tasks_hold_up_another_for_ten_seconds(daemon):
    daemon.add_app("hog", app=app_of_nobody()[0])
    daemon.start(at=NOON, process={"limit": 2})
    with Client(daemon.socket, app="hog") as hog:
        hung = hog.exec_many(Command("sleep 1000"), [[]] * 3, timeout=0)
    task_id = daemon.client.exec("jobs:nothing")
    assert daemon.client.get(task_id).waiting_for == "a free slot"
    daemon.advance(10)
    assert finished(daemon, task_id).status == "complete"
    assert daemon.client.get(hung[2]).status == "pending"
    daemon.wait_for_log(r"WARN .*\(process.limit\) has been full .* nobody holds 2")
    daemon.advance(60)
    status = daemon.cli("status")
    assert "has been full" in status.stdout and "All is well" not in status.stdout


def test_a_projects_tasks_and_history_wait_out_another_projects_daemon(daemon, tmp_path):
    for name in "ab":
        write(tmp_path / name / "tasks.py", f"def purge(): return {name!r}")

    def start(name, **task):
        return daemon.start(app={"path": str(tmp_path / name)}, task=task).client

    daemon.start(at=NOON).stop()
    client = start("a")
    done, later = daemon.run("tasks:purge").id, client.exec_delay(600, "tasks:purge", tag="purge")
    daemon.stop()
    start("b", keep=60)
    daemon.advance(600)
    assert daemon.run("tasks:purge", tag="purge").result == "b"
    assert str(tmp_path / "a") in client.get(later).waiting_for
    daemon.wait_for_log("WARN .* stored for the project")
    assert "1 task waits for another project" in daemon.cli("status").stdout
    daemon.stop()
    start("a")
    assert [finished(daemon, each).result for each in (done, later)] == ["a", "a"]


def test_registering_a_running_interval_again_leaves_its_run_and_refreshes_the_next(daemon, monkeypatch):
    daemon.start(at=NOON)
    action, ids = Command(f'echo "is $COLOUR"; until [ -e {daemon.folder}/go ]; do sleep 0.01; done'), set()
    for colour in ("red", "blue"):
        monkeypatch.setenv("COLOUR", colour)
        ids.add(daemon.client.interval(100, action, tag="paint", overwrite=True))
        daemon.advance(100)
        daemon.wait_for_log(r"\| is red")
    (daemon.folder / "go").touch()
    daemon.wait_for_log(r"\| is blue")
    assert len(ids) == 1
