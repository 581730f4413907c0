"""A history that is lost, damaged or locked stops no run, and repeats none."""

import contextlib
import sqlite3

import pytest

from tests.support.schedules import at, schedule
from tests.support.waiting import until

HOURLY = "0 * * * *"


@contextlib.contextmanager
def stalled_reader(file):
    with contextlib.closing(sqlite3.connect(file, isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM history").fetchall()
        yield


def test_a_corrupt_or_deleted_history_begins_again_with_baselines(stage):
    stage.configure(schedule("job", HOURLY))
    stage.start("11:30")
    assert stage.go_to("12:00") == ["job 12:00"]
    stage.daemon.stop()
    damaged = stage.history_file.read_bytes().replace(b"complete", b"complexe")
    stage.history_file.write_bytes(damaged)
    stage.start("13:30")
    [aside] = stage.daemon.runtime.glob("schedule.db.corrupt-*")
    assert aside.read_bytes() == damaged
    stage.expect_log(
        "ERROR",
        f"The schedule history file is unreadable or corrupt (...). Moving it to {aside} and starting a new "
        "history.",
    )
    assert (stage.new(), stage.records()) == ([], {"job": "baseline 13:00"})

    stage.daemon.stop()
    stage.history_file.unlink()
    stage.start("14:30")
    assert (stage.new(), stage.records()) == ([], {"job": "baseline 14:00"})
    stage.history_file.unlink()
    assert stage.go_to("15:00") == ["job 15:00"]
    assert stage.records() == {"job": "complete 15:00"}


def test_an_unwritable_history_disables_catch_up_until_a_reload_finds_it_mended(stage):
    stage.configure(schedule("job", HOURLY))
    stage.history_file.mkdir(parents=True)
    stage.start("11:30")
    stage.expect_log("ERROR", f"Unable to open the schedule history {stage.history_file}: ...")
    stage.expect_log("ERROR", "Schedule catch-up is disabled because the schedule history is unavailable.")
    assert stage.go_to("12:00") == ["job 12:00"]
    stage.history_file.rmdir()
    stage.client.request("reload")
    assert (stage.new(), stage.records()) == ([], {"job": "baseline 12:00"})


def test_a_stalled_reader_delays_no_run_and_a_kill_then_repeats_none(stage):
    stage.configure(
        *(schedule(tag, HOURLY, "hold") for tag in ("ended", "cut", "paused")),
        schedule("cut+", HOURLY, "hold", catchup_rerun_interrupted=True),
        schedule("long+", "0 12 * * *", "hold", catchup_rerun_interrupted=True, timeout=0),
    )
    stage.start("11:30")
    with stalled_reader(stage.history_file):
        assert len(stage.go_to("12:00")) == 5
        stage.expect_log("ERROR", "Unable to write the schedule history: database is locked")
        assert stage.records()["cut"] == "baseline 11:00"
    stage.daemon.advance(2)
    until(lambda: stage.records()["cut"] == "running 12:00")

    for tag in ("ended", "cut", "cut+", "paused"):
        stage.release(tag)
    stage.client.request("pause", name="paused")
    with stalled_reader(stage.history_file):
        assert stage.go_to("13:00") == ["cut 13:00", "cut+ 13:00", "ended 13:00"]
        stage.release("ended")
        stage.release("long+")
        stage.client.request("resume", name="paused")
        stage.daemon.kill()
        stage.start("13:30")
        assert stage.new() == ["cut+ 13:00*"]
    stage.daemon.stop()
    assert stage.records() == {
        "ended": "complete 13:00",
        "cut": "running 13:00",
        "cut+": "cancelled 13:00",
        "long+": "complete 12:00",
        "paused": "skipped 13:00",
    }


def test_an_edit_during_a_run_leaves_the_history_true(stage):
    def schedules(spelling, timezone):
        return [
            schedule("respelled", spelling, "hold", catchup_rerun_interrupted=True),
            schedule("moved", "0 12 * * *", "hold", timezone=timezone),
        ]

    back = schedule("back", HOURLY, "hold")
    stage.configure(*schedules("0 12 * * *", "UTC"), back, process={"timeout": 0})
    stage.start("11:30")
    assert len(stage.go_to("12:00")) == 3
    stage.reload(*schedules("0 12 * * *", "UTC"))
    assert stage.go_to("13:30") == []
    stage.reload(*schedules("0  12 * * *", "Atlantic/Cape_Verde"), back)
    for tag in ("respelled", "moved", "back"):
        stage.release(tag)
    stage.restart("13:40")
    assert stage.new() == []
    assert stage.records() == {
        "respelled": "complete 12:00",
        "moved": "baseline 13:00",
        "back": "complete 12:00",
    }
    assert stage.daemon.history()["back"]["handled_through"] == at("13:00")


@pytest.mark.parametrize("ending", ["stop", "kill"])
@pytest.mark.parametrize("lags", [False, True])
def test_an_execution_that_outlasted_skips_is_rerun_as_itself(stage, ending, lags):
    rerun = {"catchup_rerun_interrupted": True, "timeout": 0}
    stage.configure(
        schedule("rerun", HOURLY, "hold", **rerun),
        schedule("stale", HOURLY, "hold", catchup_max_age=3600, **rerun),
        schedule("once", HOURLY, "hold", timeout=0),
    )
    stage.start("11:30")
    assert len(stage.go_to("12:00")) == 3
    with stalled_reader(stage.history_file) if lags else contextlib.nullcontext():
        assert stage.go_to("13:00") == stage.go_to("14:00") == []
        getattr(stage.daemon, ending)()
    stage.start("14:10")
    stage.expect_log(
        "NOTICE", "The last execution of schedule 'rerun', due at ...T12:00:00+00:00, was interrupted."
    )
    stage.expect_log("NOTICE", "Skipping the catch-up of schedule 'stale', missed at ...T12:00:00+00:00, ...")
    assert stage.new() == ["rerun 12:00*"]

    stage.restart("14:20")
    assert stage.new() == ["rerun 12:00*"]
    stage.release("rerun")
    stage.restart("14:30")
    assert stage.new() == []
    left = "running" if ending == "kill" else "cancelled"
    assert stage.records() == {"rerun": "complete 12:00", "stale": "skipped 12:00", "once": f"{left} 12:00"}
    assert {record["handled_through"] for record in stage.daemon.history().values()} == {at("14:00")}


def test_what_is_missed_after_the_skips_is_caught_up_in_place_of_the_rerun(stage):
    stage.configure(schedule("job", HOURLY, "hold", catchup_rerun_interrupted=True, timeout=0))
    stage.start("11:30")
    assert stage.go_to("12:00") + stage.go_to("13:00") == ["job 12:00"]
    stage.restart("14:10")
    stage.expect_log(
        "NOTICE", "The last execution of schedule 'job', due at ...T12:00:00+00:00, was interrupted."
    )
    assert stage.new() == ["job 14:00*"]


def test_a_skip_after_the_clock_went_far_back_brings_the_record_back_too(stage):
    stage.configure(schedule("job", HOURLY, "hold", timeout=0))
    stage.start("19:30")
    assert stage.go_to("20:00") == ["job 20:00"]
    assert stage.step_to("09:30") + stage.go_to("10:00") == []
    stage.release("job")
    stage.restart("11:10")
    assert stage.new() == ["job 11:00*"]
