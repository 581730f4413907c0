"""An execution that waits is a task like any other, and what a schedule has promised outlasts the daemon."""

import pytest

from tests.support.schedules import at, schedule, witnessed
from tests.support.waiting import PATIENCE

ENDINGS = pytest.mark.parametrize("ending", ["stop", "kill"])
CATCHUP = pytest.mark.parametrize("catchup", [True, False])
HOG = schedule("hog", "1 12 * * *", "hold")


@ENDINGS
@CATCHUP
def test_a_retry_outlasts_the_daemon_and_the_handler_hears_once(stage, ending, catchup):
    job = schedule("job", "1 12 * * *", "fail", retries=1)
    stage.configure(job, catchup=catchup, task={"retry": 570, "error_handler": "jobs_schedules:note"})
    stage.start("12:00")
    assert stage.go_to("12:01") == ["job 12:01"]
    getattr(stage.daemon, ending)()
    stage.start("12:05")
    assert stage.new() == []
    stage.go_to("12:12")
    stage.restart("12:15")
    stage.go_to("13:00")
    first, second, call = witnessed(stage.witness)
    assert (second.id, second.due, second.attempt) == (first.id, at("12:01"), 2)
    assert [call.args[0][name] for name in ("id", "status", "attempts")] == [first.id, "error", 2]
    assert [result["status"] for result in stage.why("job")["recent"]] == ["error"]


@ENDINGS
def test_an_execution_that_awaits_a_retry_still_holds_off_the_next_after_a_restart(stage, ending):
    stage.configure(schedule("job", "1,6 12 * * *", "fail", retries=1, overlap="queue"), task={"retry": 570})
    stage.start("12:00")
    assert stage.go_to("12:01") == ["job 12:01"]
    getattr(stage.daemon, ending)()
    stage.start("12:05")
    assert stage.go_to("12:07") == []
    assert stage.go_to("12:12") == ["job 12:01", "job 12:06"]


@ENDINGS
def test_a_run_now_that_awaits_a_slot_outlasts_the_daemon(stage, ending):
    stage.configure(HOG, schedule("job", "@yearly"), process={"schedule_limit": 1})
    stage.start("12:00")
    assert stage.go_to("12:01") == ["hog 12:01"]
    task_id = stage.client.request("run_now", name="job")["id"]
    assert stage.new() == []
    getattr(stage.daemon, ending)()
    stage.start("12:05")
    assert stage.client.wait(task_id, PATIENCE).status == "complete"
    assert [run.id for run in stage.new_runs()] == [task_id]


@pytest.mark.parametrize("obstacle", ["slot", "queue", "overlap"])
@pytest.mark.parametrize("by_filter", [True, False])
def test_an_occurrence_that_waits_is_listed_and_cancelled(stage, obstacle, by_filter):
    hog = {**HOG, "queue": "one"}
    schedules, process = {
        "slot": ([hog, schedule("job", "2,4 12 * * *")], {"schedule_limit": 1}),
        "queue": ([hog, schedule("job", "2,4 12 * * *", queue="one")], {"queues": {"one": 1}}),
        "overlap": ([schedule("job", "1,2,4 12 * * *", "hold", overlap="queue")], {}),
    }[obstacle]
    stage.configure(*schedules, process=process)
    stage.start("12:00")
    [blocker] = stage.go_to("12:01")
    assert stage.go_to("12:02") == []
    client = stage.client
    [waiting] = client.tasks(status="pending")
    assert (waiting.tag, client.status()["tasks"]["pending"]) == ("job", 1)
    if by_filter:
        assert client.cancel_tasks(tag="job", status="pending") == [waiting.id]
    else:
        assert client.cancel_task(waiting.id)
    assert client.wait(waiting.id, PATIENCE).status == "cancelled"
    assert "called off" in stage.why("job")["decision"]["reason"]
    stage.release(blocker.split()[0])
    assert stage.new() == []
    stage.restart("12:03")
    assert stage.new() == [], "what was cancelled is not caught up"
    assert stage.go_to("12:04") == ["job 12:04"]


@ENDINGS
@CATCHUP
def test_the_reason_for_a_skip_outlasts_the_daemon(stage, ending, catchup):
    busy, paused = schedule("busy", "1,2 12 * * *", "hold"), schedule("paused", "2 12 * * *")
    stage.configure(busy, paused, catchup=catchup)
    stage.start("12:00")
    stage.client.request("pause", name="paused")
    assert stage.go_to("12:01") == ["busy 12:01"]
    assert stage.go_to("12:02") == []
    stage.client.request("resume", name="paused")
    stage.release("busy")
    before = {name: stage.why(name)["decision"] for name in ("busy", "paused")}
    getattr(stage.daemon, ending)()
    stage.start("12:05")
    for name, words in [("busy", "still running"), ("paused", "it was paused")]:
        assert stage.why(name)["decision"] == before[name]
        assert words in " ".join(stage.daemon.cli("why", name).stdout.split())


@ENDINGS
def test_why_knows_that_a_one_off_was_waiting_when_the_daemon_stopped(stage, ending):
    stage.configure(HOG, schedule("once", at("12:02")), process={"schedule_limit": 1})
    stage.start("12:00")
    assert stage.go_to("12:01") == ["hog 12:01"]
    assert stage.go_to("12:02") == []
    getattr(stage.daemon, ending)()
    stage.start("12:05")
    assert stage.why("once")["decision"]["code"] == "stopped"
    assert "still waiting to start" in " ".join(stage.daemon.cli("why", "once").stdout.split())
