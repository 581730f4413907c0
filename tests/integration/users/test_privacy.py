"""What one user can learn of, or do to, another's work: nothing."""

import json
import os

import pytest

from tests.integration.users.host import USERS
from tests.support.waiting import PATIENCE, until
from warlockd import InvalidTask, PermissionDenied, UnknownTask

pytestmark = pytest.mark.root


@pytest.fixture(scope="module")
def alice(service):
    return service.log_in("alice")


@pytest.fixture(scope="module")
def bob(service):
    return service.log_in("bob")


@pytest.fixture(scope="module")
def hers(alice):
    """A task that is pending, and one that failed."""
    return alice.exec_delay(3600, "jobs:nothing", tag="hers"), alice.run("jobs:fail", "her secret")["id"]


def refusal(call, *args, **kwargs):
    with pytest.raises(UnknownTask) as caught:
        call(*args, **kwargs)
    return str(caught.value)


@pytest.mark.parametrize("op", ["get", "wait", "runs", "retry", "follow"])
def test_anothers_task_is_as_unknown_as_one_that_never_was(bob, hers, op):
    call = bob.read if op == "follow" else lambda id: bob.ask(op, id=id)
    for id in (*hers, hers[0][:6]):
        assert refusal(call, id).replace(id, "ID") == refusal(call, "f" * 20).replace("f" * 20, "ID")


def test_anothers_task_is_not_listed_or_cancelled(service, alice, bob, hers):
    for where in ({}, {"tag": "hers"}, {"owner": USERS["alice"]}):
        assert not {task["id"] for task in bob.ask("tasks", where=where)["items"]} & set(hers)
        assert hers[0] not in bob.ask("cancel_where", where=where)["items"]
    assert (bob.cancel_task(hers[0]), bob.cancel_task(hers[0][:6])) == (False, False)
    assert alice.get(hers[0][:6])["status"] == service.client.get(hers[0]).status == "pending"


def test_tags_and_intervals_are_each_users_own(alice, bob, hers):
    his = [
        bob.exec_delay(3600, "jobs:nothing", tag="hers", overwrite=overwrite) for overwrite in (False, True)
    ]
    assert [bob.get(id)["status"] for id in his] == ["cancelled", "pending"]
    assert alice.get(hers[0])["status"] == "pending"
    assert alice.interval(3600, "jobs:nothing") != bob.interval(3600, "jobs:nothing")


def test_sending_anothers_id_is_no_resend_and_replaces_nothing(alice, bob, hers):
    before = [alice.get(id) for id in hers]
    for ids in ([hers[0]], [hers[1]], [os.urandom(10).hex(), hers[0]]):
        with pytest.raises(InvalidTask):
            bob.ask("submit", action="jobs:say", ids=ids, batch=[[]] * len(ids))
    assert [alice.get(id) for id in hers] == before


def test_events_reach_only_the_owner_and_root(service, alice):
    carol = service.log_in("carol")
    carol.listen()
    with service.client.subscribe("shouted") as events:
        hers = alice.run("jobs_users:shout", "her secret")["id"]
        assert next(events).task_id == hers
    own = carol.run("jobs:nothing")["id"]
    assert [carol.hear(), carol.hear()] == [["task.started", own], ["task.finished", own]]


def test_status_tells_nothing_of_others(service, hers):
    status = service.log_in(4243, groups=[USERS["warlockd"]]).ask("status")
    assert (sum(status["tasks"].values()), status["schedules"]["total"], status["problems"]) == (0, 0, [])
    assert not any(word in json.dumps(status) for word in ("alice", "shop", "nightly", "secret"))
    assert "secret_name" in service.client.request("status")["problems"][0]


def test_a_schedule_and_an_app_are_only_their_users_and_roots(service, bob):
    assert bob.ask("schedules")["items"] == []
    for op in ("schedule", "run_now", "pause", "resume"):
        for name in ("nightly", "shop/nightly"):
            assert "you have no schedule" in refusal(bob.ask, op, name=name)
    with pytest.raises(PermissionDenied, match="only root and the app's own user"):
        service.log_in("bob", app="shop").exec("jobs:nothing")

    shop = service.log_in("shop")
    execution = shop.ask("run_now", name="shop/nightly")["id"]
    assert shop.wait(execution, PATIENCE)["result"]["uids"] == [USERS["shop"]]
    assert "you have no task" in refusal(bob.ask, "retry", id=execution)
    by_root = service.client.request("submit", action="jobs_users:identity", app="shop")["ids"][0]
    assert service.client.wait(by_root, PATIENCE).result["uids"] == [USERS["shop"]]


def test_arguments_results_and_variables_stay_out_of_the_log(service):
    person = service.log_in("alice", env={"TOKEN": "hush-variable"})
    assert person.run("jobs:echo", "hush-argument", tag="quiet")["result"] == [["hush-argument"], {}]
    person.run("jobs:say", "said aloud")
    service.wait_for_log("said aloud")
    assert "hush" not in service.log


@pytest.mark.parametrize(("user", "may_read"), [("shop", False), ("alice", True), ("root", True)])
def test_the_main_handler_reads_only_what_its_user_could(host, user, may_read):
    host.configure(
        f"app.user = '{user}'\napp.path = '{host.software.lib}'\ntask.error_handler = 'jobs_users:repeat'"
    )
    host.start()
    failed = host.log_in("alice").run("jobs_users:shout", "her secret")["id"]
    [call] = until(lambda: [task for task in host.client.request("tasks")["items"] if task["id"] != failed])
    heard = host.client.wait(call["id"], PATIENCE).result
    assert (heard["uid"], heard["id"], heard["status"]) == (USERS[user], failed, "error")
    assert [heard[field] is not None for field in ("action", "error", "output")] == [may_read] * 3
