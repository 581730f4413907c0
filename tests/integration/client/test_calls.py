"""Each method, through both clients."""

import copy
import json
import os
import pickle
from datetime import UTC, datetime, timedelta, timezone

import jobs
import pytest

from tests.support.daemon import Daemon
from tests.support.waiting import PATIENCE
from warlockd import Client, Command, DuplicateTag, InvalidTask, UnknownTask, WarlockdError


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    daemon = Daemon(tmp_path_factory.mktemp("shared"))
    yield daemon.start(
        task={"retry": 0}, schedule=[{"tag": "yearly", "when": "@yearly", "action": "jobs:say"}]
    )
    daemon.close()


def nested(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value


def test_a_finished_task_tells_all(client, tag):
    before = datetime.now(UTC)
    task_id = client.exec(jobs.echo, (1, "é"), tag, kwargs={"k": None}, priority=3, queue="mail")
    task = client.wait(task_id, PATIENCE)
    assert (task.id, task.tag, task.action, task.status) == (task_id, tag, "jobs:echo", "complete")
    assert (task.result, task.error, task.output) == ([[1, "é"], {"k": None}], None, "")
    assert (task.attempts, task.exit_code, task.priority, task.queue) == (1, 0, 3, "mail")
    assert before <= task.due <= task.started <= task.finished <= datetime.now(UTC)
    assert client.get(task_id) == client.get(task_id[:12]) == task == pickle.loads(pickle.dumps(task))
    assert client.cancel_task(task_id) is False


@pytest.mark.parametrize("delay", [3600, 3600.0, timedelta(hours=1)])
def test_a_delayed_task_waits_and_can_be_cancelled(client, delay):
    task = client.get(client.exec_delay(delay, jobs.nothing))
    assert (task.status, task.started) == ("pending", None)
    assert (task.due - task.submitted).total_seconds() == pytest.approx(3600, abs=0.01)
    with pytest.raises(TimeoutError, match=task.id) as caught:
        client.wait(task.id, timedelta(milliseconds=1))
    assert isinstance(caught.value, WarlockdError)
    assert client.cancel_task(task.id) is True
    assert client.wait(task.id, 0).status == "cancelled"


def test_schedule_takes_any_zone_and_runs_the_past_now(client):
    when = datetime(2090, 1, 1, tzinfo=timezone(timedelta(hours=11)))
    assert client.get(client.schedule(when, jobs.nothing)).due == when
    assert client.wait(client.schedule(when.replace(year=1960), lambda: 7), PATIENCE).result == 7


def test_an_interval_repeats_until_it_is_cancelled(client, tag):
    events = client.subscribe("task.finished")
    task_id = client.interval(timedelta(milliseconds=20), jobs.add, [1, 2], tag)
    ours = (event for event in events if event.task_id == task_id)
    next(ours), next(ours)
    events.close()
    assert client.cancel_task(task_id)
    assert client.wait(task_id, PATIENCE).status == "cancelled"
    assert [(run.execution, run.result) for run in client.runs(task_id)][-2:] == [(2, 3), (1, 3)]
    assert len(client.runs(task_id, limit=1)) == 1


def test_a_batch_is_all_or_nothing(client, tag):
    ids = client.exec_many(jobs.add, ([n, n] for n in range(3)))
    assert [client.wait(task_id, PATIENCE).result for task_id in ids] == [0, 2, 4]
    assert client.exec_many(jobs.add, []) == []
    queue = f"q{os.urandom(4).hex()}"
    with pytest.raises(InvalidTask, match="nested deeper"):
        client.exec_many(jobs.echo, [[1], nested(201)], queue=queue)
    assert client.tasks(queue=queue) == []


def test_listing_and_cancelling_go_through_every_page(client):
    queue = f"q{os.urandom(4).hex()}"
    ids = client.exec_many(jobs.nothing, [[]] * 230, delay=3600, queue=queue)
    assert sorted(task.id for task in client.tasks(queue=queue, limit=None)) == sorted(ids)
    assert [len(client.tasks(queue=queue, limit=limit)) for limit in (0, 1, 101)] == [0, 1, 101]
    assert client.tasks(queue=queue, since=datetime.now(UTC) + timedelta(hours=2)) == []
    assert sorted(client.cancel_tasks(queue=queue, status="pending")) == sorted(ids)
    assert client.tasks(queue=queue, status=["pending", "running"]) == []


def test_a_tag_has_one_unfinished_holder(client, tag):
    first = client.exec_delay(3600, jobs.nothing, tag=tag)
    with pytest.raises(DuplicateTag, match="overwrite") as caught:
        client.exec(jobs.nothing, tag=tag)
    assert caught.value.task_id == first
    second = client.exec(jobs.nothing, tag=tag, overwrite=True)
    assert (client.get(first).status, client.wait(second, PATIENCE).status) == ("cancelled", "complete")
    assert client.exec(jobs.nothing, tag=tag) not in (first, second)


def test_an_identical_interval_keeps_its_id_and_phase(client, tag):
    first = client.get(client.interval(3600, jobs.echo, [{"a": 1, "b": tag}]))
    assert client.interval(timedelta(hours=1), "jobs:echo", ({"b": tag, "a": 1},)) == first.id
    assert client.get(first.id).due == first.due
    assert client.interval(3601, jobs.echo, [{"a": 1, "b": tag}]) != first.id


def test_retries_and_retry(client):
    task_id = client.exec(jobs.fail, retries=1)
    task = client.wait(task_id, PATIENCE)
    assert (task.status, task.attempts, task.error.splitlines()[-1]) == ("error", 2, "ValueError: boom")
    assert client.retry(task_id) == task_id
    client.wait(task_id, PATIENCE)
    assert [run.attempt for run in client.runs(task_id)] == [2, 1, 2, 1]


def test_timeout_limits_and_environment_reach_the_run(new_client, shared):
    client = new_client(shared.socket, env={"COLOUR": "teal"})
    task_id = client.exec(Command("echo $COLOUR; ulimit -n"), rlimits={"nofile": 99})
    assert client.wait(task_id, PATIENCE).output == "teal\n99\n"
    assert client.wait(client.exec(jobs.hang, timeout=timedelta(seconds=0.05)), PATIENCE).status == "timeout"


def test_grace_and_retry_timeouts_reach_the_run(client):
    # Without SIGTERM, this run would outlast the wait.
    task_id = client.exec(jobs.hang, timeout=3600, grace=3599.9, retries=1, retry_timeouts=True)
    task = client.wait(task_id, PATIENCE)
    assert (task.status, task.attempts) == ("timeout", 2)


def test_the_command_line_has_grace_and_retry_timeouts(shared):
    options = ["--timeout", "1h", "--grace", "3599.9", "--retries", "1", "--retry-timeouts"]
    done = shared.cli("exec", "--wait", "--json", *options, "jobs:hang")
    assert (done.returncode, json.loads(done.stdout)["attempts"]) == (124, 2)


def test_steering_a_schedule(client, shared):
    assert [schedule["name"] for schedule in client.schedules()] == ["yearly"]
    assert [client.pause("yearly"), client.pause("yearly"), client.why("yearly")["paused"]] == [1, 0, 1]
    assert client.wait(client.run_now("yearly"), PATIENCE).output == "hello\n"
    assert [client.resume("yearly"), client.resume("yearly")] == [True, False]
    assert client.status()["pid"] == client.daemon_pid() == client.request("ping")["pid"] == shared.pid


def test_subscribe_gives_matching_events_and_survives_silence(client):
    events = client.subscribe("order.*")
    with pytest.raises(TimeoutError):
        events.next(0.01)

    def trigger():
        import warlockd

        for name in ("other", "order.paid", "order.sent"):
            warlockd.current().trigger(name, {"n": 1})

    task_id = client.exec(trigger)
    assert events.next(PATIENCE) == ("order.paid", {"n": 1}, task_id)
    assert events.next(PATIENCE).name == "order.sent"
    events.close()
    assert list(events) == []


def test_follow_gives_output_as_it_comes(client, tmp_path):
    task_id = client.exec(jobs.wait_for_file, [str(tmp_path / "go")])
    output = client.follow(task_id)
    first = output.next(PATIENCE)
    (tmp_path / "go").touch()
    assert first + "".join(output) == client.get(task_id).output == "".join(client.follow(task_id))
    assert first.startswith("waiting")


def test_unknown_things(client):
    assert client.cancel_task("0" * 20) is False
    for call in (client.get, client.wait, client.retry, client.runs, client.follow, client.why):
        with pytest.raises(UnknownTask, match="you have no"):
            call("0" * 20)


def test_bad_input_is_refused_with_its_cause(client, new_client, shared):
    circle = []
    circle.append(circle)
    for cause, call in [
        ("no time zone", lambda: client.schedule(datetime(2090, 1, 1), jobs.nothing)),
        ("must be a datetime", lambda: client.schedule(5, jobs.nothing)),
        ("delay -1", lambda: client.exec_delay(-1, jobs.nothing)),
        ("delay inf", lambda: client.exec_delay(float("inf"), jobs.nothing)),
        ("delay nan", lambda: client.exec_delay(float("nan"), jobs.nothing)),
        ("delay True", lambda: client.exec_delay(True, jobs.nothing)),
        ("period", lambda: client.interval(0, jobs.nothing)),
        ("timeout -1", lambda: client.exec(jobs.nothing, timeout=-1)),
        ("params cannot be sent.*complex", lambda: client.exec(jobs.echo, [{1j}])),
        ("not UTF-8", lambda: client.exec(jobs.echo, ["\udc80"])),
        ("tag holds text that is not UTF-8", lambda: client.exec(jobs.echo, tag="\udc80")),
        ("holds itself", lambda: client.exec(jobs.echo, circle)),
        ("kwargs cannot be sent.*object", lambda: client.exec(jobs.echo, kwargs={"k": object()})),
        ("both become '1'", lambda: client.exec(jobs.echo, [{1: "a", "1": "b"}])),
        ("both become 'null'", lambda: client.exec_many(jobs.echo, [[], [{"k": {None: 1, "null": 2}}]])),
        ("grace -1", lambda: client.exec(jobs.nothing, grace=-1)),
        (r"write \[value\]", lambda: client.exec(jobs.echo, "abc")),
        (r"write \[value\]", lambda: client.exec_many(jobs.echo, [1, 2])),
        ("list_of_params", lambda: client.exec_many(jobs.echo, None)),
        ("not an action", lambda: client.exec(None)),
        ("pkg.mod:func", lambda: client.exec("not a name")),
        ("tag", lambda: client.exec(jobs.nothing, tag=5)),
        ("retries", lambda: client.exec(jobs.nothing, retries=-1)),
        ("rlimits.stack", lambda: client.exec(jobs.nothing, rlimits={"stack": 1})),
        ("16 MiB", lambda: client.exec(jobs.echo, ["é" * 2**23])),
        ("limit of 200", lambda: client.exec(jobs.echo, nested(201))),
        ("limit of 200", lambda: client.exec(jobs.echo, nested(300))),
        ("limit of 200", lambda: client.exec(jobs.echo, nested(100_000))),
        ("many answers", lambda: client.request("subscribe")),
        ("no app is named 'nope'", lambda: new_client(shared.socket, app="nope").exec(jobs.nothing)),
    ]:
        with pytest.raises(InvalidTask, match=cause):
            call()
    with pytest.raises(TypeError, match="unexpected keyword argument 'retrys'"):
        client.exec(jobs.nothing, retrys=1)
    assert client.connect()


def test_the_largest_and_deepest_arguments_pass(client):
    text = "x" * (16 * 2**20 - 10_000)
    assert client.wait(client.exec("builtins:str", [text]), PATIENCE).result == text
    assert client.wait(client.exec("builtins:list", nested(200)), PATIENCE).result == nested(199)


def test_inside_a_run_wait_needs_no_timeout(shared):
    client = shared.client.connect()  # The closure takes a copy of it, without its connection.
    assert shared.run(lambda: client.wait(client.exec("jobs:add", [1, 2])).result).result == 3


@pytest.mark.parametrize("kind", [WarlockdError, *WarlockdError.__subclasses__()])
def test_errors_can_be_copied_and_pickled(kind):
    error = kind("what and how", "1234")
    for twin in (error, copy.copy(error), copy.deepcopy(error), pickle.loads(pickle.dumps(error))):
        assert (type(twin), str(twin), twin.task_id) == (kind, "what and how", "1234")


def test_cancelling_by_tag_means_the_one_in_the_clients_app(daemon):
    for name in ("staging", "production"):
        daemon.add_app(name, app={"path": "."})
    daemon.start()
    with (
        Client(daemon.socket, app="staging") as staging,
        Client(daemon.socket, app="production") as production,
    ):
        own, other = (each.interval(3600, "os:getpid", tag="report") for each in (staging, production))
        assert staging.cancel_tasks(tag="report") == [own]
        assert staging.cancel_tasks(tag="report", app="production") == [other]
