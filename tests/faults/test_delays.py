"""Submitted tasks across steps of the clock. None may run early, and none that is due may be put off."""

from datetime import UTC, datetime

import pytest


def seconds_left(daemon, task_id):
    return daemon.client.get(task_id).next_run.timestamp() - daemon.now()


def about(seconds):
    return pytest.approx(seconds - 30, abs=31)  # Real time passes too.


@pytest.fixture
def client(daemon):
    return daemon.start(at="2030-01-01T12:00", process={"limit": 1}).client


def test_a_step_back_is_not_followed_a_second_time_after_a_kill(daemon, client):
    client.exec("jobs:hang")
    before, daily = client.exec_delay(1800, "jobs:nothing"), client.interval(86400, "jobs:nothing")
    daemon.step_clock(-3600)
    after = client.exec_delay(600, "jobs:nothing")
    daemon.kill()
    daemon.start()
    assert [seconds_left(daemon, each) for each in (before, daily, after)] == [
        *map(about, (1800, 86400, 600))
    ]


def test_a_step_forward_and_its_undoing_change_nothing(daemon, client):
    before = client.exec_delay(7200, "jobs:nothing")
    for _ in range(2):
        daemon.step_clock(3600)
        between = client.exec_delay(600, "jobs:nothing")
        daemon.step_clock(-3600)
        assert [seconds_left(daemon, each) for each in (before, between)] == [about(7200), about(600)]
    daemon.step_clock(-1000)
    assert seconds_left(daemon, before) == about(7200)


def test_a_time_in_the_past_stays_due_when_the_clock_goes_back(daemon, client):
    blocker = client.exec("jobs:hang")
    overdue = client.schedule(datetime.fromtimestamp(daemon.now() - 1, UTC), "jobs:nothing")
    daemon.step_clock(-3600)
    client.cancel_task(blocker)
    assert client.wait(overdue, 30).status == "complete"
