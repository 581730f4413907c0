"""Values on their way through the daemon: as arguments, results and events."""

import json
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import jobs
import pytest

from tests.support.waiting import PATIENCE
from warlockd import Command, ResultUnavailable

EVALUATE = "jobs_runs:evaluate"
VALUES = [
    datetime(2030, 10, 27, 1, 30, fold=1, tzinfo=ZoneInfo("Europe/London")),
    {"naive": datetime(2030, 1, 1), "day": date(2030, 1, 1), "at": time(1, tzinfo=UTC)},
    [timedelta(microseconds=-1), Decimal("1.10"), UUID(int=7), b"\xff\0"],
    {frozenset([(1, b"")])},
    [float("nan"), float("-inf"), 2**70],
]


def test_arguments_and_results(client):
    task_id = client.exec(jobs.echo, VALUES, kwargs={"all": VALUES})
    expected = repr([VALUES, {"all": VALUES}])
    assert repr(client.wait(task_id, PATIENCE).result) == expected
    assert repr(client.get(task_id).result) == repr(client.runs(task_id)[0].result) == expected
    assert client.wait(client.exec(repr, [VALUES]), PATIENCE).result == repr(VALUES)
    assert repr(client.wait(client.retry(task_id), PATIENCE).result) == expected
    assert [task.result for task in client.tasks() if task.id == task_id] == [None]


@pytest.mark.parametrize("batch", [[Decimal(1)], ["1", *VALUES, 2]])
def test_each_task_of_a_batch_has_its_own_types(client, batch):
    ids = client.exec_many(repr, [[value] for value in batch])
    assert [client.wait(each, PATIENCE).result for each in ids] == [repr(value) for value in batch]


def test_many_typed_values_pass(shared):
    mixed = [Decimal(1), 1] * 60_000
    assert shared.run(list, mixed).result == mixed


def test_events(client):
    events = client.subscribe("sale")
    client.exec(lambda data: __import__("warlockd").current().trigger("sale", data), [VALUES])
    assert repr(events.next(PATIENCE).data) == repr(VALUES)
    events.close()


def test_an_interval_is_known_by_its_types_too(shared, tag):
    ids = [shared.client.interval(3600, jobs.echo, [tag, each]) for each in ("1", Decimal(1), Decimal(1))]
    assert ids[0] != ids[1] == ids[2]


def test_a_command_gets_the_plain_forms(shared):
    words = shared.run(Command(["echo"]), date(2030, 1, 2), Decimal("1.10"), {2, 1}, b"raw").output
    assert words == "2030-01-02 1.10 [1, 2] raw\n"


@pytest.mark.parametrize(
    "source",
    ["result = 10**5000", "sys.set_int_max_str_digits(0); result = 10**5000"],
)
def test_a_huge_integer_comes_back(shared, source):
    task = shared.run(EVALUATE, source)
    assert task.result == 10**5000
    assert shared.cli("show", task.id).returncode == 0


def test_a_result_that_was_not_kept_raises_wherever_it_is_read(client):
    task_id = client.exec(EVALUATE, ["result = object()"])
    task = client.wait(task_id, PATIENCE)
    assert task.status == "complete" and "type object" in task.error
    for record in (task, client.get(task_id), client.runs(task_id)[0]):
        with pytest.raises(ResultUnavailable, match="type object"):
            _ = record.result


def test_the_command_line_prints_plain_json_and_the_types(shared):
    source = "import decimal; result = {'total': decimal.Decimal('1.10')}"
    task = json.loads(shared.cli("exec", "--wait", "--json", EVALUATE, source).stdout)
    assert (task["result"], task["result_types"]) == ({"total": "1.10"}, {"total": "decimal"})
    for command in ("wait", "show"):
        assert json.loads(shared.cli(command, task["id"], "--json").stdout)["result"] == task["result"]
    assert "{'total': Decimal('1.10')}" in shared.cli("show", task["id"]).stdout


def test_the_command_line_says_that_a_result_was_not_kept(shared):
    done = shared.cli("exec", "--wait", "--json", EVALUATE, "result = object()")
    task = json.loads(done.stdout)
    assert (done.returncode, task["result_unavailable"]) == (0, True) and "type object" in done.stderr
    for command in ("wait", "show"):
        assert "type object" in shared.cli(command, task["id"]).stdout
