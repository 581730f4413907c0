"""Configured schedules in a running daemon: their settings, their overlap, and steering them."""

import json

import pytest
from jobs_schedules import FAIL

from tests.support.schedules import DAY, at, schedule, short
from warlockd import InvalidTask

MINUTELY = "* * * * *"


def run_now(stage, name):
    return stage.client.request("run_now", name=name)["id"]


def test_each_form_of_when_and_each_setting(stage):
    noon = "0 12 * * *"
    schedules = [
        schedule("boot", "@reboot"),
        schedule("stamp", int(at("12:00"))),
        schedule("iso", f"{DAY}T14:00+02:00"),
        schedule("past", int(at("10:00"))),
        schedule("zoned", "0 21 * * *", timezone="Asia/Tokyo"),
        schedule("list", noon, args=[1, 2], env={"COLOUR": "red"}),
        schedule("first", noon, args="first"),
        schedule("first", noon, args="second"),
        schedule("last", noon, args="first"),
        schedule("last", noon, args={"second": None}, overwrite=True),
        schedule("slow", noon, "hold", timeout=300),
        schedule("patient", noon, "hold", timeout=0),
        {"tag": "shell", "when": noon, "command": 'echo "$COLOUR $WARLOCKD_DUE"', "env": {"COLOUR": "blue"}},
        {"tag": "argv", "when": noon, "command": ["echo", "$COLOUR"]},
    ]
    stage.configure(*schedules, catchup=False, task={"boot_delay": 60})
    stage.start("11:00")
    assert stage.new() == []
    assert [run[:4] for run in stage.go_to("11:02")] == ["boot"]
    stage.reload(*schedules, schedule("boot-too", "@reboot"), catchup=False)
    assert stage.go_to("11:59") == []

    stage.daemon.advance_to(f"{DAY}T12:00")
    runs = {run.tag: run for run in stage.new_runs()}
    assert runs.keys() == {"stamp", "iso", "zoned", "list", "first", "last", "slow", "patient"}
    assert {run.due for run in runs.values()} == {at("12:00")}
    assert [runs[tag].args for tag in ("list", "first", "last")] == [[[1, 2]], ["first"], [{"second": None}]]
    assert (runs["list"].colour, runs["first"].colour) == ("red", None)
    outputs = {task["tag"]: stage.client.get(task["id"]).output for task in stage.tasks("complete")}
    assert (outputs["shell"], outputs["argv"]) == (f"blue {at('12:00'):.0f}\n", "$COLOUR\n")

    assert stage.go_to("14:00") == []
    assert "the schedule's timeout" in stage.client.wait(runs["slow"].id, 30).error
    assert stage.client.get(runs["patient"].id).status == "running"
    assert not stage.history_file.exists()
    stage.restart("14:30")
    assert [run.split()[0] for run in stage.go_to("14:32")] == ["boot", "boot-too"]


def test_an_environments_schedules_run_with_its_settings(stage):
    office = {"tag": "office", "when": "0 9-17 * * 1-5", "action": "jobs\\Till::name"}
    pair = {"tag": "pair", "when": "0 0,12 * * *", "action": ["jobs.Till", "convert"], "args": 21}
    config = json.loads(stage.daemon.config_file.read_text())
    task = {"boot_delay": 5, "catchup": {"enabled": True, "stagger": 10}}
    config["development"] = {"task": task, "schedule": [office, pair]}
    stage.daemon.config_file.write_text(json.dumps(config))
    stage.start("11:30")
    stage.go_to("12:00")
    assert {stage.client.get(task["id"]).result for task in stage.tasks()} == {"Till", 42}
    assert stage.records() == {"office": "complete 12:00", "pair": "complete 12:00"}


def test_overlap_never_piles_up(stage):
    stage.configure(*(schedule(rule, MINUTELY, "hold", overlap=rule) for rule in ("skip", "queue", "allow")))
    stage.start("12:00")
    assert stage.go_to("12:01") == ["allow 12:01", "queue 12:01", "skip 12:01"]
    for minute in ("12:02", "12:03", "12:04"):
        assert stage.go_to(minute) == [f"allow {minute}"]
        stage.expect_log("NOTICE", f"Schedule 'skip' skips its execution at {DAY}T{minute}...(overlap)")
    for name in ("skip", "queue"):
        with pytest.raises(InvalidTask, match=f"overlap is {name}"):
            run_now(stage, name)
    stage.release("skip")
    stage.release("queue")
    assert stage.new() == ["queue 12:04"]
    stage.release("queue")
    assert stage.new() == []
    assert stage.go_to("12:05") == ["allow 12:05", "queue 12:05", "skip 12:05"]


def test_retries_are_one_execution_and_the_schedule_goes_on(stage):
    stage.configure(schedule("job", MINUTELY, "hold", retries=1), task={"retry": 90})
    stage.start("12:00")
    assert stage.go_to("12:01") == ["job 12:01"]
    stage.release("job", FAIL)
    assert stage.go_to("12:02") == []
    stage.daemon.step_clock(-50)
    stage.daemon.advance(45)
    assert [(run.due, run.attempt) for run in stage.new_runs()] == [(at("12:01"), 2)]
    stage.release("job", FAIL)
    assert stage.daemon.history()["job"]["status"] == "error"
    assert stage.go_to("12:03") == ["job 12:03"]
    assert " late" not in stage.daemon.log


def test_what_waits_for_a_slot_runs_late_and_as_it_was_last_edited(stage):
    def schedules(overlap, **more):
        return [
            schedule("hog", "1 12 * * *", "hold"),
            schedule("late", "2 12 * * *", **more),
            schedule("busy", "2,3 12 * * *", "hold", overlap=overlap),
            schedule("paused", "2 12 * * *", queue="one"),
        ]

    stage.configure(*schedules("queue", args="old"), process={"schedule_limit": 1})
    stage.start("12:00")
    assert stage.go_to("12:01") == ["hog 12:01"]
    assert stage.go_to("12:02") == []
    assert stage.daemon.run("jobs:add", 1, 2).result == 3, "tasks have slots of their own"
    stage.client.request("pause", name="paused")
    process = {"schedule_limit": 9, "queues": {"one": 1}}
    stage.reload(*schedules("queue", args="new", queue="one"), process=process)
    assert {run.tag: run.args for run in stage.new_runs()} == {"late": ["new"], "busy": []}

    assert stage.go_to("12:05") == []
    stage.reload(*schedules("allow"), process=process)
    assert stage.new() == ["busy 12:03"]
    stage.expect_log("WARN", "Schedule 'busy' starts 2m... late")
    assert "'late' starts" not in stage.daemon.log


def test_jitter_is_stable_and_changing_it_neither_drops_nor_repeats(stage):
    def configure(jitter):
        stage.configure(schedule("a", "0 */6 * * *", jitter=jitter), schedule("b", "@daily", jitter="1h"))

    configure("1h")
    stage.start("11:00")
    start = stage.why("a")["next"]
    assert at("12:02") < start < at("13:00")
    assert (start - stage.why("b")["next"]) % 3600
    stage.restart("12:00:30")
    assert stage.why("a")["next"] == start
    assert stage.go_to(short(start - 30)) == []
    assert stage.go_to(short(start + 1)) == ["a 12:00"]

    assert stage.go_to("18:00:30") == []
    configure(0)
    stage.client.request("reload")
    assert stage.new() == ["a 18:00"]
    stage.daemon.stop()
    configure("1h")
    stage.start("18:01")
    assert stage.go_to("19:30") == []


def test_a_pause_outlasts_reloads_and_restarts_and_run_now_ignores_it(stage):
    stage.configure(schedule("job", MINUTELY))
    stage.start("12:00")
    stage.client.request("pause", name="job")
    stage.reload()
    stage.reload(schedule("job", "*/2 * * * *"))
    assert stage.go_to("12:02") == []
    stage.daemon.kill()
    stage.start("12:05")
    assert stage.go_to("12:06") == []

    before = stage.daemon.history()
    assert stage.client.wait(run_now(stage, "job"), 30).status == "complete"
    assert len(stage.new()) == 1
    assert stage.daemon.history() == before
    stage.client.request("resume", name="job")
    assert stage.new() == []
    assert stage.go_to("12:08") == ["job 12:08"]


def test_what_falls_due_while_it_stops_is_left_to_catch_up(stage):
    schedules = schedule("long", "1 12 * * *", "hold"), schedule("next", "2 12 * * *")
    stage.configure(*schedules, process={"exit_wait": 600})
    stage.start("12:00")
    assert stage.go_to("12:01") == ["long 12:01"]
    stage.client.request("stop")
    assert stage.go_to("12:03") == []
    stage.daemon.stop()
    stage.start("12:04")
    assert stage.new() == ["next 12:02*"]


def test_more_than_a_turns_worth_falling_due_together_are_all_recorded(stage):
    tags = [f"job-{number}" for number in range(260)]
    stage.configure(
        *({"tag": tag, "when": "0 12 * * *", "command": ["true"]} for tag in tags), log={"level": "info"}
    )
    stage.start("11:00")
    stage.daemon.advance_to(f"{DAY}T12:00")
    stage.daemon.wait_for_log(" complete after ", count=len(tags))
    stage.daemon.settle()
    assert stage.records() == dict.fromkeys(tags, "complete 12:00")


@pytest.mark.root
def test_a_retry_is_called_off_once_the_schedule_has_another_user(stage):
    stage.configure(
        schedule("job", "1 12 * * *", "fail", retries=1), task={"retry": 100, "max_retry_delay": 100}
    )
    stage.start("12:00")
    assert stage.go_to("12:01") == ["job 12:01"]
    stage.reload(schedule("job", "1 12 * * *", "fail", retries=1, user="nobody"))
    assert stage.go_to("12:05") == []
    assert stage.records() == {"job": "cancelled 12:01"}
