"""Clocks that step, hosts that sleep, and daemons that stall."""

import signal
from pathlib import Path

from jobs_schedules import FAIL

from tests.support.schedules import at, schedule
from tests.support.waiting import until

MINUTELY, HOURLY = "* * * * *", "0 * * * *"
NOTE, HOLD = "jobs_schedules:note", "jobs_schedules:hold"


def submit(stage, action, **fields):
    return stage.client.request("submit", action=action, app="main", **fields)["ids"][0]


def tags_after(stage, seconds):
    stage.daemon.advance(seconds)
    return sorted(run.tag for run in stage.new_runs())


def test_ten_years_forward_gives_one_run_of_each(stage):
    stage.configure(schedule("cron", MINUTELY), schedule("every", "@every 45s"))
    stage.start("12:00")
    submit(stage, NOTE, tag="interval", every=50)
    stage.daemon.step_clock(at("2040-06-07T12:00") - stage.daemon.now())
    runs = stage.new_runs()
    assert sorted(run.tag for run in runs) == ["cron", "every", "interval"]
    assert all(0 <= stage.daemon.now() - run.due < 90 for run in runs)
    assert tags_after(stage, 60) == ["cron", "every", "interval"]


def test_a_suspend_runs_the_latest_overdue_once_and_times_nothing_out(stage):
    stage.configure(
        schedule("hourly", HOURLY),
        schedule("stale", HOURLY, catchup_max_age=600),
        schedule("once", at("13:00"), catchup_max_age=600),
    )
    stage.start("12:20")
    submit(stage, NOTE, tag="delay", delay=3600)
    submit(stage, NOTE, tag="at", at=at("13:20"))
    held = submit(stage, HOLD, tag="held", timeout=600)
    stage.new()
    runs = [run for run in stage.step_to("14:20") if not run.startswith("delay 13:20")]
    assert runs == ["at 13:20", "hourly 14:00", "once 13:00"]
    assert {task["tag"] for task in stage.tasks("complete")} == {"at", "delay", "hourly", "once"}
    assert stage.client.get(held).status == "running"
    assert stage.records()["stale"] == "skipped 14:00"
    stage.expect_log("WARN", "Schedule 'hourly' starts 20m... late")


def test_a_daemon_that_is_stalled_over_a_due_time_runs_it_late(stage):
    stage.configure(schedule("job", MINUTELY))
    stage.start("12:00")
    stage.daemon.process.send_signal(signal.SIGSTOP)
    stage.daemon._shift(200, 200)
    stage.daemon.process.send_signal(signal.SIGCONT)
    assert stage.new() == ["job 12:03"]


def test_two_minutes_back_repeats_nothing_and_keeps_every_pace(stage):
    stage.configure(schedule("cron", MINUTELY), schedule("once", at("12:02")), task={"keep": 0, "retry": 100})
    stage.start("12:00")
    assert stage.go_to("12:01") == ["cron 12:01"]
    assert stage.go_to("12:02") == ["cron 12:02", "once 12:02"]
    submit(stage, NOTE, tag="interval", every=100)
    submit(stage, NOTE, tag="delay", delay=100)
    submit(stage, NOTE, tag="at", at=at("12:02:50"))
    submit(stage, HOLD, tag="retry", retries=1)
    stage.new()
    stage.release("retry", FAIL)
    assert stage.step_to("12:00:10") == []
    stage.expect_log("NOTICE", "The clock has moved back by ...")
    assert stage.why("cron")["next"] == at("12:03")
    assert tags_after(stage, 60) == []
    assert tags_after(stage, 55) == ["delay", "interval", "retry"]
    assert stage.go_to("12:03") == ["at 12:02:50", "cron 12:03"]


def test_a_clock_that_was_briefly_ahead_silences_nothing(stage):
    stage.configure(schedule("job", "*/10 * * * *"))
    stage.start("12:00")
    assert stage.step_to("14:00") == ["job 14:00"]
    assert stage.step_to("12:01") == []
    assert stage.go_to("12:10") == ["job 12:10"]
    assert stage.go_to("13:50") == ["job 13:50"]
    assert stage.go_to("14:00") == []
    assert stage.go_to("14:10") == ["job 14:10"]


def test_a_start_in_2098_that_is_corrected_while_it_runs(stage):
    stage.configure(schedule("cron", MINUTELY), schedule("daily", "@daily"), task={"boot_delay": 600})
    stage.start("11:00")
    stage.restart("2098-01-01T12:00")
    assert stage.go_to("2098-01-01T12:01") == ["cron 2098-01-01T12:01"]
    submit(stage, NOTE, tag="interval", every=500)
    assert stage.step_to("12:00") == []
    assert stage.go_to("12:01") == ["cron 12:01"]
    assert tags_after(stage, 600) == ["cron", "interval"], "and no catch-up of a day in 2098"


def test_a_clock_that_is_corrected_from_2098_while_it_is_stopped(stage):
    stage.configure(schedule("cron", MINUTELY), task={"retry": 100})
    stage.start("2098-01-01T12:00")
    assert stage.go_to("2098-01-01T12:01") == ["cron 2098-01-01T12:01"]
    submit(stage, NOTE, tag="interval", every=100)
    submit(stage, NOTE, tag="delay", delay=100)
    submit(stage, HOLD, tag="retry", retries=1)
    stage.new()
    stage.release("retry", FAIL)
    stage.restart("12:00")
    stage.expect_log(
        "WARN",
        "The history of schedule 'cron' is in the future. Has the system clock changed? Recording a new "
        "baseline.",
    )
    assert (stage.new(), stage.records()) == ([], {"cron": "baseline 12:00"})
    assert tags_after(stage, 60) == ["cron"]
    assert tags_after(stage, 60) == ["cron", "delay", "interval", "retry"]


def test_an_interval_that_is_killed_in_2098_is_not_stuck_there(stage):
    stage.configure()
    stage.start("2098-01-01T12:00")
    interval = submit(stage, HOLD, tag="interval", every=100)
    assert tags_after(stage, 100) == ["interval"]
    stage.daemon.kill()
    stage.start("12:00")
    assert stage.client.get(interval).status == "pending"
    stage.daemon.advance(130)
    assert stage.client.get(interval).status == "running"


def test_minutes_that_pass_again_after_a_restart_are_neither_run_nor_caught_up(stage):
    stage.configure(schedule("job", MINUTELY))
    stage.start("12:00")
    for minute in ("12:01", "12:02", "12:03"):
        assert stage.go_to(minute) == [f"job {minute}"]
    stage.restart("12:00")
    assert stage.go_to("12:01") == []
    stage.restart("12:02")
    assert stage.go_to("12:03") == []
    assert "Running a catch-up" not in stage.daemon.log
    assert stage.go_to("12:04") == ["job 12:04"]


def test_time_goes_on_from_the_second_pass_of_a_repeated_hour(stage):
    def sleeps():
        status = Path(f"/proc/{stage.daemon.pid}/status").read_text()
        return status.split("State:")[1].split()[0] == "S"

    stage.configure(
        schedule("fixed", "30 1 * * *"), schedule("wild", "*/30 * * * *"), timezone="Europe/Dublin"
    )
    stage.start("2030-10-27T01:10")
    assert stage.why("fixed")["next"] == at("2030-10-28T01:30")
    assert stage.why("wild")["next"] == at("2030-10-27T01:30")
    until(sleeps, "the daemon to fall idle")
    assert stage.go_to("2030-10-27T01:30") == ["wild 2030-10-27T01:30"]
