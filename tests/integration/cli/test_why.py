"""`why` tells the truth in each case, with the daemon running and stopped."""

import time
from datetime import UTC, datetime

from tests.support.terminal import as_json, complaint, printed
from tests.support.waiting import PATIENCE, until
from warlockd.protocol import SHORT_ID

CATCHUP = {"catchup": {"enabled": True, "stagger": 0}}


def noon(tag, command="true", **settings):
    return {"tag": tag, "when": "0 12 * * *", "command": command, **settings}


def expect(daemon, tag, verdict, *phrases):
    told = printed(daemon, "why", tag)
    assert as_json(daemon, "why", tag)["verdict"] == verdict, told
    for phrase in phrases:
        assert phrase in told


def let_finish(daemon, *tags):
    for tag in tags:
        until(lambda tag=tag: (schedule := daemon.client.why(tag))["recent"] and not schedule["active"])


def test_while_the_daemon_runs(daemon):
    schedules = [
        noon("fine"),
        noon("broken", "exit 3"),
        noon("flaky", "exit 1", retries=1),
        noon("paused"),
        noon("slow", "sleep 600", when="0 12,13 * * *", timeout=0),
        noon("queued", "sleep 600", when="0 12,13 * * *", timeout=0, overlap="queue"),
        noon("stale", when="15 12 * * *", catchup_max_age=60),
        noon("once", when="2031-01-01T00:00:00Z"),
        noon("past", when="2020-01-01T00:00:00Z"),
        noon("boot", when="@reboot"),
        noon("poison", when="0 0 31 2 *"),
    ]
    daemon.start(at="2030-03-07T11:00", schedule=schedules, task={**CATCHUP, "retry": 86400})
    expect(daemon, "fine", "baseline", "yesterday at 12:00", "no history yet", "Next run  today at 12:00")
    expect(daemon, "once", "not-due", "Wed 1 Jan 2031 at 00:00")
    expect(daemon, "past", "missed", "one-off is never caught up", "never")
    expect(daemon, "poison", "left-out", "February")
    let_finish(daemon, "boot")
    expect(daemon, "boot", "ran", "at the daemon's next start")

    daemon.client.pause("paused")
    daemon.advance_to("2030-03-07T12:00:00")
    let_finish(daemon, "fine", "broken")
    until(lambda: daemon.client.tasks(tag="flaky", status="pending"))
    expect(daemon, "fine", "ran", "It ran today at 12:00, and completed.", "tomorrow at 12:00")
    expect(daemon, "broken", "failed", "exited with status 3", "warlockd show ")
    expect(daemon, "flaky", "retrying", "Attempt 2")
    expect(daemon, "slow", "running")
    expect(daemon, "paused", "skipped", "because it is paused", "warlockd resume paused")
    daemon.client.resume("paused")
    expect(daemon, "paused", "skipped", "because it was paused then")
    for _ in range(4):
        daemon.client.wait(daemon.client.run_now("paused"), PATIENCE)
        daemon.client.wait(daemon.client.run_now("broken"), PATIENCE)
    expect(daemon, "paused", "skipped", "by hand", "4 of 4 completed")
    expect(daemon, "broken", "failed", "It ran today at 12:00, and failed.")

    daemon.advance_to("2030-03-07T13:00:01")
    expect(daemon, "slow", "skipped", "today at 13:00", "overlap", "is still running")
    expect(daemon, "queued", "waiting", "overlap is queue")
    expect(daemon, "stale", "skipped", "older than the catch-up window")

    daemon.configure(schedule=[*schedules[:-1], noon("added")], task=CATCHUP)
    daemon.client.request("reload")
    expect(daemon, "added", "not-due", "a reload catches nothing up")
    daemon.configure(schedule=[noon("fine", when="61 * * * *")], task=CATCHUP)
    daemon.client.request("reload")
    expect(daemon, "fine", "ran", "last good version", "61")


def test_after_an_outage(daemon):
    schedules = [
        noon("wanted"),
        noon("too-old", catchup_max_age=60),
        noon("buffered", catchup_buffer=86400),
        noon("opted-out", catchup=False),
        noon("cut-off", "sleep 600", when="30 11 * * *"),
    ]
    daemon.start(at="2030-03-07T11:29", schedule=schedules, task={**CATCHUP, "boot_delay": 600})
    daemon.advance(61)
    daemon.kill()
    daemon.start(at="2030-03-07T14:00")
    expect(daemon, "wanted", "catching-up", "missed its run today at 12:00", "caught up today at 14:10")
    expect(daemon, "too-old", "missed", "older than the catch-up window of 60 seconds")
    expect(daemon, "buffered", "missed", "catch-up buffer")
    expect(daemon, "opted-out", "missed", "opted out")
    expect(daemon, "cut-off", "interrupted", "rerun_interrupted is off")
    daemon.advance(601)
    let_finish(daemon, "wanted")
    expect(daemon, "wanted", "caught-up", "due today at 12:00", "and completed")
    daemon.stop()
    daemon.start(at="2030-03-07T15:00")
    expect(daemon, "wanted", "caught-up")
    expect(daemon, "too-old", "missed", "older than the catch-up window")


def test_with_catch_up_off(daemon):
    daemon.start(at="2030-03-07T11:59", schedule=[noon("daily"), noon("paused")])
    expect(daemon, "daily", "not-due", "catch-up is off")
    daemon.client.pause("paused")
    daemon.advance(61)
    let_finish(daemon, "daily")
    daemon.stop()
    expect(daemon, "daily", "unknown", "no history is kept")
    daemon.start(at="2030-03-07T14:00")
    expect(daemon, "daily", "ran")
    expect(daemon, "paused", "skipped")
    daemon.stop()
    daemon.start(at="2030-03-08T14:00")
    expect(daemon, "daily", "missed", "missed its run today at 12:00", "catch-up is off")


def test_while_the_daemon_is_stopped(daemon):
    """The command goes by the real clock, so the daemon lives two days before it."""
    due = (time.time() - 2 * 86400) // 60 * 60
    moment = datetime.fromtimestamp(due, UTC)
    yearly = f"{moment.minute} {moment.hour} {moment.day} {moment.month} *"
    daily = f"{moment.minute} {(moment.hour + 12) % 24} * * *"
    schedules = [
        noon("fine", when=yearly),
        noon("broken", "exit 3", when=yearly),
        noon("cut-off", "sleep 600", when=yearly),
        noon("wanted", when=daily),
        noon("too-old", when=daily, catchup_max_age=60),
        noon("boot", when="@reboot"),
        noon("poison", when="0 0 31 2 *"),
    ]
    daemon.start(at=datetime.fromtimestamp(due - 60, UTC).isoformat(), schedule=schedules, task=CATCHUP)
    daemon.advance(61)
    let_finish(daemon, "fine", "broken")
    daemon.kill()
    daemon.configure(schedule=[*schedules, noon("new")], task=CATCHUP)
    expect(daemon, "fine", "ran", f"start it with `warlockd run --config {daemon.config_file}`")
    expect(daemon, "broken", "failed", "exit 3")
    expect(daemon, "cut-off", "interrupted", "rerun_interrupted is off")
    expect(daemon, "wanted", "missed", "If started now  it is caught up")
    expect(daemon, "too-old", "missed", "is not caught up, because it is older")
    expect(daemon, "boot", "not-due", "until the daemon starts")
    expect(daemon, "new", "unknown", "The history has nothing on it")
    expect(daemon, "poison", "left-out", "February")
    assert "Did you mean 'wanted'?" in complaint(daemon, "why", "wnated")


def test_with_every_slot_taken(daemon):
    schedules = [noon("hog", "sleep 600", when="59 11 * * *"), noon("starved")]
    daemon.start(at="2030-03-07T11:58", schedule=schedules, process={"schedule_limit": 1})
    daemon.advance(61)
    daemon.advance(120)
    expect(daemon, "starved", "waiting", "process.schedule_limit")


def test_a_run_that_outlasted_later_occurrences_and_was_cut_off(daemon):
    """Without a daemon the commands go by the real clock, so it skips the latest real occurrence."""
    period = 1000 * 86400
    skipped = time.time() // period * period
    long = {"when": f"@every {period}s", "timeout": 0}
    schedules = [
        noon("rerun", "sleep 600", catchup_rerun_interrupted=True, **long),
        noon("once", "sleep 600", **long),
    ]
    due, later = (datetime.fromtimestamp(at, UTC) for at in (skipped - period, skipped + 60))
    its_own = f"{due:%a} {due.day} {due:%b %Y}"
    before = datetime.fromtimestamp(skipped - period - 60, UTC)
    daemon.start(at=before.isoformat(), schedule=schedules, task={**CATCHUP, "boot_delay": 600})
    daemon.advance(61)
    daemon.advance(period)
    expect(daemon, "rerun", "skipped", "overlap")
    daemon.kill()
    expect(daemon, "rerun", "interrupted", f"It ran on {its_own}", "was skipped", "it is caught up")
    events = [event for event in as_json(daemon, "plan") if event["kind"] != "run"]
    assert {(event["tag"], event["kind"], event["due"]) for event in events} == {
        ("rerun", "catchup", due.isoformat()),
        ("once", "skip", due.isoformat()),
    }
    assert f"later ones skipped up to {later:%Y-%m-%d}" in printed(daemon, "history")

    daemon.start(at=later.isoformat())
    expect(daemon, "once", "interrupted", f"Its run due on {its_own}", "rerun_interrupted is off")
    expect(daemon, "rerun", "catching-up", f"Its run due on {its_own}", "was cut off")
    daemon.advance(601)
    expect(daemon, "rerun", "running", f"It was due on {its_own}")
    daemon.kill()


def test_a_task_is_not_taken_for_a_missing_schedule(running):
    interval = running.client.interval(3600, "jobs:nothing", tag="sweep")
    finished = running.run("jobs:nothing", tag="done").id
    for command in ("why", "pause", "resume", "run-now"):
        told = complaint(running, command, "sweep")
        assert "'sweep' is an interval" in told
        assert f"`warlockd cancel {interval[:SHORT_ID]}`" in told
    for name in ("done", finished):
        told = complaint(running, "why", name)
        assert "is a task" in told and f"`warlockd show {finished[:SHORT_ID]}`" in told
        assert "cancel" not in told
    assert "no schedule named" in complaint(running, "why", "absent")


def test_a_one_off_that_fell_during_a_stop_was_missed(daemon):
    daemon.start(at="2030-03-07T11:00", schedule=[noon("once", when="2030-03-07T12:00:00Z")])
    daemon.stop()
    daemon.start(at="2030-03-07T13:00")
    expect(daemon, "once", "missed", "It missed its run today at 12:00", "The daemon was not running")
