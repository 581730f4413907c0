"""The fields of `submit` on the wire: types, environments and names."""

import json

import pytest

from tests.support.stores import Wire, program_with, query
from warlockd.protocol import MAX_DEPTH

LATER = {"op": "submit", "action": "jobs:nothing", "delay": 9999}
HOURLY = {"op": "submit", "action": "jobs:echo", "every": 3600}
TOO_DEEP = json.loads("[" * (MAX_DEPTH + 1) + "]" * (MAX_DEPTH + 1))


def inheriting(environment):
    return {"inherited": {"environment": environment, "umask": 0o22, "no_new_privs": False}}


def ask(daemon, **request):
    with Wire(daemon) as wire:
        answer = wire.ask(**request)
    return answer.get("ok") or answer["error"]["message"]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"params_types": TOO_DEEP}, "nested deeper"),
        ({"kwargs_types": TOO_DEEP}, "nested deeper"),
        ({"batch": [[]], "batch_types": [TOO_DEEP]}, "nested deeper"),
        ({"batch": [[], []], "batch_types": [None]}, "as long as batch"),
        ({"batch": [[]], "batch_types": [None, None]}, "as long as batch"),
        ({"batch": [], "batch_types": {}}, "as long as batch"),
        ({"batch": [[]], "params_types": {}}, "in batch_types"),
        ({"batch_types": [None]}, "needs a batch"),
        ({"preload": ["os; import sys"]}, "names of modules"),
        ({"env": {"A": "hush" * 2**21}}, "no program could start"),
        ({"action": {"command": ["echo", "hush" * 2**21]}}, "no program could start"),
        ({"grace": -1}, "grace"),
        ({"inherited": {"umask": 0o1000}}, "umask"),
        (inheriting(["hush"]), "from text to text"),
        (inheriting({"A": 1}), "from text to text"),
        (inheriting("hush"), "from text to text"),
        (inheriting("[" * 100_000), "from text to text"),
        (inheriting({"A": "hush\0"}), "NUL"),
        (inheriting({"A=B": "hush"}), "name of an environment variable"),
        (inheriting(json.dumps({"A": "hush\ud800"})), "stands for no byte"),
        (inheriting({"A": "hush" * 2**20}), "inherit_env=False"),
    ],
)
def test_a_bad_field_is_refused_each_time_with_its_cause(shared, fields, cause):
    for _ in range(2):
        message = ask(shared, **LATER | fields)
        assert cause in message and "hush" not in message


@pytest.mark.parametrize("count", [1, 60_000])
def test_each_task_of_a_batch_gets_its_own_types_back(shared, count):
    types = [None if number % 2 else {"0": "decimal"} for number in range(count)]
    shared_types = {"kwargs": {"day": "2030-01-01"}, "kwargs_types": {"day": "date"}}
    ids = ask(shared, **LATER, **shared_types, batch=[["1"]] * count, batch_types=types)["ids"]
    for place in (0, -1):
        task = ask(shared, op="get", id=ids[place])
        assert (task.get("params_types"), task["kwargs_types"]) == (types[place], {"day": "date"})


def test_a_plain_task_shows_no_types(shared):
    [task_id] = ask(shared, **LATER, params_types=None)["ids"]
    assert not [name for name in ask(shared, op="get", id=task_id) if "types" in name]


def test_types_and_options_are_part_of_an_intervals_identity_and_what_it_inherits_is_not(shared):
    def register(**fields):
        return ask(shared, **HOURLY, params=["1"], kwargs={"a": "1"}, **fields)["ids"][0]

    others = [
        {},
        {"params_types": {"0": "decimal"}},
        {"kwargs_types": {"a": "decimal"}},
        {"grace": 1},
        {"retry_timeouts": True},
    ]
    ids = [register(**fields) for fields in others]
    assert len(set(ids)) == len(others)
    assert [register(**fields, **inheriting({"A": "1"})) for fields in others] == ids
    defaults = {"params_types": None, "kwargs_types": None, "grace": None, "retry_timeouts": False}
    assert register(**defaults, preload=[]) == ids[0]


def test_a_name_is_the_label_in_listings(shared):
    [task_id] = ask(shared, **LATER, name="shop.tasks.bill")["ids"]
    assert shared.client.get(task_id).name == "shop.tasks.bill"


def test_no_answer_and_no_line_of_the_log_has_an_environment(shared):
    with Wire(shared) as wire:
        wire.send(op="subscribe")
        [task_id] = ask(shared, op="submit", action={"command": "false"}, **inheriting({"KEY": "hush"}))[
            "ids"
        ]
        answers = [ask(shared, op=op, id=task_id) for op in ("wait", "get", "runs")]
        answers += [ask(shared, op=op) for op in ("tasks", "status")] + [wire.answer() for _ in range(3)]
    assert "task.finished" in str(answers) and "hush" not in str(answers) + shared.log


def test_a_configured_app_stores_nothing_of_its_callers_environment(daemon):
    daemon.start()
    ask(daemon, **LATER, app="main", env={"SHOWN": "given"}, **inheriting({"KEY": "hush"}))
    daemon.stop()
    stored = (daemon.runtime / "tasks.db").read_bytes()
    assert b"given" in stored and b"hush" not in stored and b"umask" not in stored


def test_an_environment_counts_once_against_its_owners_limit(daemon):
    daemon.start(program=program_with(engine__intake__MAX_UNFINISHED_SIZE=1_000_000))
    for _ in range(20):
        assert "ids" in ask(daemon, **LATER, **inheriting({"A": "0" * 100_000}))
    answers = [ask(daemon, **LATER, **inheriting({"A": digit * 100_000})) for digit in "123456789"]
    assert "ids" in answers[-2] and "unfinished tasks may take up" in answers[-1]
    daemon.stop()
    assert query(daemon.runtime / "tasks.db", "SELECT count(*) FROM environments") == [(9,)]


@pytest.mark.parametrize(
    "command",
    ["false --token=hush", "TOKEN=hush false", ["false", "--token=hush"], ["no-such-program", "hush"]],
)
def test_a_commands_arguments_reach_no_log_and_no_metric(shared, command):
    submit = {"op": "submit", "action": {"command": command}, "params": ["hush"]}
    [cancelled], [task_id] = ask(shared, **submit, delay=9999)["ids"], ask(shared, **submit)["ids"]
    assert ask(shared, op="wait", id=task_id)["status"] == "error"
    metrics = shared.cli("metrics").stdout
    shared.client.cancel_task(cancelled)
    shared.wait_for_log(rf"'(false|no-such-program)-[0-9a-f]{{8}}' .*\({task_id}\) ended")
    assert "warlockd_" in metrics and "hush" not in metrics + shared.log
