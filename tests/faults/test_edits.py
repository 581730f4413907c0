"""Editing the config runs nothing, loses nothing and holds nothing up."""

import pytest

from tests.support.schedules import at, schedule, short


@pytest.mark.parametrize("catchup", [True, False])
def test_a_reload_and_a_restart_within_the_due_minute_give_one_run(stage, catchup):
    stage.configure(schedule("job", "* * * * *"), catchup=catchup)
    stage.start("11:59")
    assert stage.go_to("12:00") == ["job 12:00"]
    stage.reload(catchup=catchup)
    stage.reload(schedule("job", "*/1 * * * *", jitter=59), catchup=catchup)
    stage.daemon.kill()
    stage.start("12:00:01")
    assert stage.go_to("12:00:50") == []


def test_a_schedule_that_is_never_due_is_named_and_the_others_run(stage):
    stage.configure(schedule("poison", "0 0 31 2 *"), schedule("good", "* * * * *"))
    stage.start("12:00")
    stage.expect_log("ERROR", '...schedule[0].when: "0 0 31 2 *"...February...(left out)')
    assert stage.go_to("12:01") == ["good 12:01"]


def test_an_edited_when_gets_a_baseline_and_no_run(stage):
    stage.configure(schedule("job", "0 3 * * *"))
    stage.start("14:00")
    stage.reload(schedule("job", "0 9 * * *"), schedule("added", "0 13 * * *"))
    stage.expect_log(
        "NOTICE", "Schedule 'job' changed from '0 3 * * *' to '0 9 * * *'. Recording a new baseline."
    )
    stage.daemon.kill()
    assert stage.records() == {"job": "baseline 09:00", "added": "baseline 13:00"}
    stage.start("14:05")
    assert stage.go_to("2030-06-08T09:00") == ["job 2030-06-08T09:00"]


def test_editing_one_schedule_leaves_the_pace_and_the_runs_of_the_others(stage):
    steady = schedule("steady", "@every 500s"), schedule("long", "1 12 * * *", "hold")
    stage.configure(*steady)
    stage.start("12:00")
    runs = []
    for edit in range(1, 11):
        stage.reload(*steady, schedule("edited", f"{edit} 3 * * *"))
        runs += stage.go_to(short(at("12:00") + 200 * edit))
    first = at("12:00") // 500 * 500 + 500
    assert runs == ["long 12:01", *(f"steady {short(first + 500 * n)}" for n in range(4))]
    stage.release("long")
    assert stage.records()["long"] == "complete 12:01"
