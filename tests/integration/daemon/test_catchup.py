"""Catch-up, through a daemon that is stopped, killed and started again."""

import json

import pytest
from jobs_schedules import FAIL

from tests.support.schedules import DAY, at, schedule, short

TWICE_DAILY, HOURLY = "0 0,12 * * *", "0 * * * *"
NOON = f"{DAY}T12:00:00+00:00"


def three_schedules(stage):
    stage.configure(
        schedule("distribute", TWICE_DAILY, catchup_max_age=28800, catchup_buffer=3600),
        schedule("nightly-report", "30 2 * * *"),
        schedule("check-failed", "15 * * * *", catchup=False),
        catchup={"stagger": 100},
        task={"boot_delay": 50},
    )


def test_first_enabling_runs_nothing_and_a_missed_run_is_caught_up_once(stage):
    three_schedules(stage)
    stage.start("11:00")
    stage.expect_log("NOTICE", f"Opening the schedule history: {stage.history_file}")
    stage.expect_log(
        "DEBUG", f"Schedule 'distribute' has no history. Recording a baseline at {DAY}T00:00:00+00:00"
    )
    assert stage.go_to("11:10") == []
    assert "catch-up executions" not in stage.daemon.log
    assert stage.daemon.history()["nightly-report"] == {
        "tag": "nightly-report",
        "action": "jobs_schedules:note",
        "when": "30 2 * * *",
        "timezone": "UTC",
        "due": at("02:30"),
        "handled_through": at("02:30"),
        "started": None,
        "finished": None,
        "status": "baseline",
        "exit_code": None,
        "catchup": False,
    }

    stage.restart("14:00")
    stage.expect_log(
        "NOTICE", f"Schedule 'distribute' missed its execution at {NOON}. Running a catch-up at {DAY}T14:0..."
    )
    stage.expect_log("NOTICE", "Scheduled 1 catch-up executions")
    assert stage.go_to("14:00:35") == []
    assert stage.go_to("14:02") == ["distribute 12:00*"]
    stage.expect_log("NOTICE", f"Running the catch-up of schedule 'distribute', missed at {NOON}")
    record = stage.daemon.history()["distribute"]
    assert (record["due"], record["exit_code"], record["catchup"]) == (at("12:00"), 0, True)
    assert at("14:02") <= record["started"] <= record["finished"] <= stage.daemon.now()
    assert stage.records() == {
        "distribute": "complete 12:00",
        "nightly-report": "baseline 02:30",
        "check-failed": "baseline 13:15",
    }
    assert stage.go_to("14:15") == ["check-failed 14:15"]

    stage.restart("14:20")
    assert stage.go_to("14:30") == []
    assert stage.records()["check-failed"] == "complete 14:15"
    assert stage.go_to("2030-06-08T00:00") == ["check-failed 23:15", "distribute 2030-06-08T00:00"]
    assert stage.daemon.history()["distribute"]["catchup"] is False


def test_catch_ups_are_staggered_and_one_that_has_not_started_is_still_missed(stage):
    three_schedules(stage)
    stage.start("02:00")
    stage.restart("14:00")
    stage.expect_log("NOTICE", "Scheduled 2 catch-up executions")
    first, second = (stage.why(tag)["next"] for tag in ("distribute", "nightly-report"))
    assert second - first == pytest.approx(100, abs=1)
    assert stage.go_to("14:02") == ["distribute 12:00*"]
    stage.daemon.kill()
    stage.start("14:05")
    assert stage.go_to("14:07") == ["nightly-report 02:30*"]


def test_each_reason_to_skip_and_each_new_baseline(stage):
    def configure(edited, respelled, timezone):
        stage.configure(
            schedule("window", TWICE_DAILY, catchup_max_age=28800),
            schedule("buffer", HOURLY, catchup_buffer=600),
            schedule("no-buffer", HOURLY),
            schedule("overtaken", "51 * * * *"),
            schedule("edited", edited),
            schedule("respelled", respelled),
            schedule("moved", "0 3 * * *", timezone=timezone),
            schedule("once", at("13:00")),
            task={"boot_delay": 120},
        )

    configure("0 3 * * *", "0 12 * * FRI", "UTC")
    stage.start("11:00")
    stage.daemon.stop()
    configure("0 9 * * *", "0  12 * * fri", "Asia/Tokyo")
    stage.start("21:50")
    for tag, missed, reason in [
        ("window", "12:00", "it is older than the catch-up window of 28800 seconds"),
        ("buffer", "21:00", "the next scheduled execution is within the catch-up buffer of 600 seconds"),
        ("overtaken", "20:51", "the next scheduled execution is due first"),
    ]:
        message = f"Skipping the catch-up of schedule '{tag}', missed at {DAY}T{missed}:00+00:00"
        stage.expect_log("NOTICE", f"{message}, because {reason}.")
        assert stage.records()[tag] == f"skipped {missed}"
        assert stage.why(tag)["decision"]["reason"] == reason
    stage.expect_log(
        "NOTICE", "Schedule 'edited' changed from '0 3 * * *' to '0 9 * * *'. Recording a new baseline."
    )
    assert (stage.records()["edited"], stage.records()["moved"]) == ("baseline 09:00", "baseline 18:00")
    assert stage.go_to("21:53") == ["no-buffer 21:00*", "overtaken 21:51", "respelled 12:00*"]
    assert stage.go_to("22:00") == ["buffer 22:00", "no-buffer 22:00"]
    assert "once" not in stage.records()


def test_a_long_outage_gives_one_catch_up_and_then_normal_runs(stage):
    stage.configure(schedule("twice", TWICE_DAILY), schedule("often", "* * * * *"))
    stage.start("2030-05-08T11:00")
    stage.restart("15:00")
    assert stage.new() == ["often 15:00*", "twice 12:00*"]
    assert stage.go_to("15:01") == ["often 15:01"]


@pytest.mark.parametrize(("ending", "left"), [("stop", "cancelled"), ("kill", "running")])
def test_only_an_interrupted_execution_runs_again_and_only_if_it_asked(stage, ending, left):
    kinds = {
        "complete": {},
        "error": {"job": "fail"},
        "timeout": {"job": "hold", "timeout": 100},
        "cut": {"job": "hold"},
        "retrying": {"job": "fail", "retries": 1},
        "by-hand": {"job": "hold"},
    }
    statuses = {"cut": left, "retrying": "error" if ending == "stop" else "running", "by-hand": "cancelled"}
    stage.configure(
        *(schedule(name, TWICE_DAILY, **more) for name, more in kinds.items()),
        *(
            schedule(f"{name}+", TWICE_DAILY, catchup_rerun_interrupted=True, **m)
            for name, m in kinds.items()
        ),
        schedule("stale+", TWICE_DAILY, "hold", catchup_rerun_interrupted=True, catchup_max_age=1800),
        schedule("baseline+", "0 3 * * *", catchup_rerun_interrupted=True),
        task={"retry": 3000},
    )
    stage.start("11:00")
    assert len(stage.go_to("12:00")) == 13
    stage.daemon.advance(120)
    for task in stage.tasks("running"):
        if task["tag"].startswith("by-hand"):
            stage.client.cancel_task(task["id"])
        if task["tag"].startswith(("by-hand", "timeout")):
            stage.client.wait(task["id"], 30)
    getattr(stage.daemon, ending)()
    records = stage.records()
    for name in kinds:
        assert records[name] == records[f"{name}+"] == f"{statuses.get(name, name)} 12:00"
    assert stage.daemon.history()["error"]["exit_code"] == 3

    stage.start("13:00")
    assert stage.new() == ["by-hand+ 12:00*", "cut+ 12:00*", "retrying 12:00", "retrying+ 12:00"]
    stage.expect_log("NOTICE", f"The last execution of schedule 'cut+', due at {NOON}, was interrupted.")
    assert [result["status"] for result in stage.why("cut")["recent"]] == ["interrupted"]
    assert stage.records()["stale+"] == "skipped 12:00"
    assert stage.go_to("14:00") == [], "the retries have been used"
    assert stage.records()["retrying+"] == "error 12:00"


def test_identity_is_the_tag_or_else_the_action_and_args(stage):
    def configure(version):
        stage.configure(
            schedule("t" * 5000, TWICE_DAILY, args=f"tagged {version}"),
            schedule(None, TWICE_DAILY, args={"a": 1, "b": 2} if version == 1 else {"b": 2, "a": 1}),
            schedule(None, TWICE_DAILY, args=f"untagged {version}"),
            schedule(None, TWICE_DAILY, args="twin"),
            schedule(None, "0 13 * * *", args="twin"),
        )

    configure(1)
    stage.start("11:00")
    stage.expect_log(
        "WARN",
        "Schedule 'jobs_schedules:note' has the same identity as another schedule, so it can't be caught up. "
        "Give each schedule a unique tag.",
    )
    stage.daemon.stop()
    configure(2)
    stage.start("14:00")
    stage.expect_log(
        "NOTICE", "Removing the schedule history of 'jobs_schedules:note', which is no longer scheduled"
    )
    caught_up = [run.args[0] for run in stage.new_runs()]
    assert sorted(caught_up, key=str) == ["tagged 2", "twin", {"a": 1, "b": 2}]
    stage.daemon.advance_to("2030-06-08T13:00")
    assert [run.args for run in stage.new_runs()].count(["twin"]) == 2, "both twins run"


def test_pruning_spares_only_what_an_error_may_have_left_out(stage):
    daemon, daily = stage.daemon, "0 3 * * *"
    stage.configure(schedule("kept", daily), schedule("gone", daily), schedule("misspelt", daily))
    daemon.add_app("broken", schedule=[schedule("tagged", daily), schedule(None, daily)])
    daemon.add_app("sound", schedule=[schedule("gone", daily)])
    stage.start("11:00")
    stage.client.request("pause", name="misspelt")
    daemon.stop()
    stage.configure(schedule("kept", daily), schedule("misspelt", "0 0 31 2 *"))
    (daemon.folder / "conf.d" / "broken.json").write_text("{")
    daemon.add_app("sound", schedule=[])
    stage.start("11:05")
    assert stage.records().keys() == {"kept", "misspelt", "broken/tagged", "jobs_schedules:note"}

    stage.reload(schedule("kept", daily), schedule("misspelt", daily))
    assert stage.why("misspelt")["paused"]


def test_turning_it_off_and_on_again_runs_nothing(stage):
    hourly = schedule("hourly", HOURLY)
    stage.configure(hourly)
    stage.start("10:30")
    stage.daemon.stop()
    stage.configure(hourly, catchup=False)
    stage.start("11:30")
    assert stage.go_to("12:00") == ["hourly 12:00"]
    assert "no longer scheduled" not in stage.daemon.log
    stage.daemon.stop()
    stage.configure(hourly)
    stage.start("13:30")
    assert stage.new() == []

    stage.reload(hourly, catchup=False)
    assert stage.records() == {}
    assert stage.go_to("14:00") == ["hourly 14:00"]
    stage.reload(hourly)
    assert (stage.new(), stage.records()) == ([], {"hourly": "baseline 14:00"})
    stage.restart("15:30")
    assert stage.new() == ["hourly 15:00*"]


def test_what_was_paused_or_skipped_for_overlap_was_not_missed(stage):
    def configure(**more):
        held = [schedule(tag, HOURLY, "hold") for tag in ("long", "failing")]
        stage.configure(*held, schedule("paused", HOURLY), schedule("resumed", HOURLY), **more)

    configure(process={"timeout": 0})
    stage.start("11:30")
    stage.client.request("pause", name="paused")
    stage.client.request("pause", name="resumed")
    assert stage.go_to("12:00") == ["failing 12:00", "long 12:00"]
    assert stage.go_to("13:00") == []
    stage.release("long")
    stage.release("failing", FAIL)
    stage.client.request("resume", name="resumed")
    stage.restart("13:30")
    assert stage.new() == []
    assert (stage.records()["long"], stage.records()["failing"]) == ("complete 12:00", "error 12:00")
    assert stage.daemon.history()["long"]["handled_through"] == at("13:00")

    stage.restart("14:30")
    stage.expect_log("NOTICE", "Scheduled 3 catch-up executions")
    assert stage.why("paused")["decision"]["reason"] == "it is paused"
    stage.client.request("resume", name="paused")
    assert stage.new() == ["failing 14:00*", "long 14:00*", "resumed 14:00*"]


def test_a_reload_calls_off_a_catch_up_only_if_it_no_longer_applies(stage):
    tags = ("same", "new-args", "jittered", "retimed", "opted-out", "removed")
    stage.configure(*(schedule(tag, TWICE_DAILY) for tag in tags), task={"boot_delay": 600})
    stage.start("11:00")
    stage.restart("14:00")
    stage.reload(
        schedule("same", TWICE_DAILY),
        schedule("new-args", TWICE_DAILY, args=1),
        schedule("jittered", TWICE_DAILY, jitter=60),
        schedule("retimed", "0 13 * * *"),
        schedule("opted-out", TWICE_DAILY, catchup=False),
    )
    assert stage.go_to("14:30") == ["jittered 12:00*", "new-args 12:00*", "same 12:00*"]


def test_the_plan_is_what_then_happens(stage):
    stage.configure(
        schedule("caught-up", TWICE_DAILY),
        schedule("staggered", "30 * * * *"),
        schedule("too-old", TWICE_DAILY, catchup_max_age="1h"),
        schedule("buffered", "20 * * * *", catchup_buffer="30m"),
        schedule("opted-out", "45 * * * *", catchup=False),
        schedule("jittered", "@every 50m", jitter="20m"),
        schedule("berlin", "40 16 * * *", timezone="Europe/Berlin"),
        schedule("once", f"{DAY}T14:55Z"),
        schedule("boot", "@reboot", jitter="10m"),
        catchup={"stagger": 200},
        task={"boot_delay": 100},
    )
    down = ["--down", f"{DAY}T11:00", f"{DAY}T14:00", "--until", f"{DAY}T15:35"]
    plan = json.loads(stage.daemon.cli("plan", "--config", stage.daemon.config_file, *down, "--json").stdout)
    assert {event["kind"] for event in plan} == {"run", "catchup", "skip"}
    stage.start("11:00")
    stage.restart("14:00")
    lag = stage.why("boot")["known_since"] - at("14:00")
    for event in plan:
        tag, start, due = event["tag"], at(event["at"]), at(event["due"])
        if event["kind"] == "skip":
            assert stage.why(tag)["decision"].items() >= {"due": due, "reason": event["reason"]}.items()
            continue
        start += lag if event["kind"] == "catchup" or tag == "boot" else 0
        assert stage.why(tag)["next"] == pytest.approx(start, abs=1)
        [run] = stage.go_to(short(start + 1))
        assert (
            run == f"{tag} {short(due)}{'*' * (event['kind'] == 'catchup')}"
            or run[:5] == f"{tag} " == "boot "
        )
    assert stage.go_to("15:35") == []
