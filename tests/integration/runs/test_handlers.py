import json

import pytest

from tests.support.daemon import APP
from tests.support.runs import NOON, app_of_nobody, finished, hanging
from warlockd import Client

RECORD = "jobs_runs:record_failure"


@pytest.fixture
def app(tmp_path):
    return {"path": str(APP), "env": {"FAILURES": str(tmp_path / "failures"), "GATE": str(tmp_path / "gate")}}


def failures_handled(daemon, count):
    """All that the handler has been given, once it has been called that often and the daemon has stopped."""
    daemon.wait_for_log("Error handler .* complete", count)
    daemon.stop()
    return [json.loads(line) for line in (daemon.folder / "failures").read_text().splitlines()]


def test_it_is_called_once_for_each_failed_execution(daemon, app):
    daemon.start(at=NOON, app=app, task={"error_handler": RECORD, "retry": 0})
    daemon.run("jobs:fail_until", 2, retries=1)
    cancelled, _ = hanging(daemon)
    daemon.client.cancel_task(cancelled)
    finished(daemon, cancelled)
    failed = daemon.run("jobs_runs:evaluate", "print('so far'); 1 / 0", tag="sums", retries=2)
    daemon.wait_for_log("Error handler .* complete")
    slow, _ = hanging(daemon, timeout=100)
    daemon.advance(100)
    first, second = failures_handled(daemon, 2)
    assert first == {
        "id": failed.id,
        "tag": "sums",
        "action": "jobs_runs:evaluate",
        "status": "error",
        "due": pytest.approx(failed.due.timestamp(), abs=1e-5),
        "attempts": 3,
        "exit_code": 1,
        "error": failed.error,
        "output": "so far\n",
        "app": "main",
    }
    assert (second["id"], second["status"]) == (slow, "timeout")


def test_a_command_gets_json_on_its_input(daemon, app):
    daemon.start(app=app, task={"error_handler": {"command": 'cat >> "$FAILURES"'}})
    task = daemon.run("jobs:fail", "é" * 50_000)
    assert [(failure["id"], failure["error"]) for failure in failures_handled(daemon, 1)] == [
        (task.id, task.error)
    ]


def test_an_apps_own_handler_comes_before_the_main_files(daemon, app):
    daemon.add_app("own", app=app, task={"error_handler": RECORD})
    daemon.add_app("without", app=app)
    daemon.start(app=app, task={"error_handler": RECORD})
    for name in ("own", "without"):
        with Client(daemon.socket, app=name) as client:
            daemon.run("jobs:fail", tag=name, client=client)
    assert {failure["tag"]: failure["app"] for failure in failures_handled(daemon, 2)} == {
        "own": "own",
        "without": "main",
    }


@pytest.mark.root
def test_another_users_failure_comes_without_its_text(daemon):
    daemon.start(app=app_of_nobody()[0], task={"error_handler": {"command": "cat"}})
    task = daemon.run("jobs_runs:evaluate", "print('mine'); 1 / 0")
    failure = json.loads(daemon.wait_for_log(r"cat-\w+ \| (.*)")[1])
    assert (failure["id"], failure["status"]) == (task.id, "error")
    assert failure["action"] is failure["error"] is failure["output"] is None


def test_calls_come_one_at_a_time_and_take_no_slot_from_tasks(daemon, app):
    daemon.start(app=app, process={"limit": 1}, task={"error_handler": "jobs_runs:slow_handler"})
    for _ in range(3):
        daemon.run("jobs:fail")
    daemon.wait_for_log("waiting as")
    (daemon.folder / "gate").touch()
    daemon.wait_for_log("Error handler .* complete", 3)
    assert ["started" in line for line in daemon.lines if "Error handler" in line] == [True, False] * 3


def test_one_that_fails_is_tried_five_more_times_and_never_hears_of_itself(daemon, app):
    daemon.start(app=app, task={"error_handler": "jobs:fail", "retry": 0})
    daemon.run("jobs:fail")
    [call] = (task for task in daemon.client.tasks() if task.kind == "handler")
    assert (finished(daemon, call.id).status, finished(daemon, call.id).attempts) == ("error", 6)
    assert len(daemon.client.tasks()) == 2
    assert any(
        "error handler of the app main is failing" in each for each in daemon.client.status()["troubles"]
    )


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_it_is_called_for_an_interruption_at_the_next_start(daemon, app, end):
    daemon.start(app=app, process={"exit_wait": 0}, task={"error_handler": RECORD})
    task_id, _ = hanging(daemon)
    getattr(daemon, end)()
    assert "Error handler" not in daemon.log
    daemon.start()
    assert [(failure["id"], failure["status"]) for failure in failures_handled(daemon, 1)] == [
        (task_id, "interrupted")
    ]
