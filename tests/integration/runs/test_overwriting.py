"""Tags, and what `overwrite` does to their holders."""

import pytest

from tests.support.daemon import APP
from tests.support.runs import NOON, finished, hanging
from tests.support.waiting import until
from warlockd import Client, DuplicateTag


def test_a_running_holder_finishes_and_only_the_last_follower_runs(shared, tmp_path):
    client = shared.client
    old, _ = hanging(shared, "jobs:wait_for_file", str(tmp_path / "go"), tag="index")
    dropped, new = (client.exec("jobs:nothing", tag="index", overwrite=True) for _ in range(2))
    assert [client.get(each).status for each in (old, dropped, new)] == ["running", "cancelled", "pending"]
    assert client.get(new).waiting_for == "the run of the task that had its tag"
    with pytest.raises(DuplicateTag, match=new):
        client.retry(dropped)
    (tmp_path / "go").touch()
    assert finished(shared, old).status == "complete"
    assert finished(shared, new).started >= finished(shared, old).finished
    assert finished(shared, client.retry(old)).status == "complete"


def test_a_task_can_queue_its_own_successor(shared):
    shared.client.exec("jobs_waiting:succeed_itself", [3], tag="chain")
    until(lambda: len(shared.client.tasks(tag="chain", status="complete")) == 4)
    results = [shared.client.get(task.id).result for task in shared.client.tasks(tag="chain")]
    assert results == [None, "pending", "pending", "pending"]


def test_cancelling_the_tag_cancels_both(shared):
    old, _ = hanging(shared, tag="both")
    new = shared.client.exec("jobs:nothing", tag="both", overwrite=True)
    assert shared.cli("cancel", "both").returncode == 0
    assert [finished(shared, each).status for each in (old, new)] == ["cancelled"] * 2
    assert finished(shared, new).attempts == 0


def test_a_follower_waits_through_a_step_of_the_clock_and_a_retry(daemon):
    client = daemon.start(at=NOON).client
    old, _ = hanging(daemon, tag="sync")
    new = client.exec("jobs:nothing", tag="sync", overwrite=True)
    daemon.step_clock(60)
    assert client.cancel_task(new)
    client.retry(new)
    daemon.settle()
    client.cancel_task(old)
    assert finished(daemon, new).started >= finished(daemon, old).finished


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_a_replaced_run_that_is_cut_off_does_not_come_back(daemon, end):
    daemon.start(process={"exit_wait": 0})
    old, _ = hanging(daemon, tag="sync", retries=3, rerun_interrupted=True)
    new = daemon.client.exec("jobs:nothing", tag="sync", overwrite=True)
    getattr(daemon, end)()
    daemon.start()
    assert [finished(daemon, each).status for each in (old, new)] == ["interrupted", "complete"]


def test_each_app_has_its_own_tags(daemon):
    for name in ("production", "staging"):
        daemon.add_app(name, app={"path": str(APP)})
    daemon.start()
    ids = []
    for name in ("production", "staging", None):
        with Client(daemon.socket, app=name) as client:
            ids.append(client.interval(3600, "jobs:nothing", tag="report", overwrite=True))
    assert [daemon.client.get(each).status for each in set(ids)] == ["pending"] * 3
