"""Bad requests and badly behaved clients: each gets a clear answer, and harms no other."""

import contextlib
import json
import os
import random
import resource
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.daemon import Daemon
from tests.support.stores import Wire, program_with
from tests.support.waiting import until
from warlockd import InvalidTask
from warlockd.protocol import MAX_MESSAGE

MIB = 2**20
LATER = {"op": "submit", "action": "jobs:nothing", "delay": 9999}
CASES = 50_000 if os.environ.get("WARLOCKD_SOAK") else 2500


@pytest.fixture(scope="module")
def capped(tmp_path_factory):
    """It may take up 400 MiB, and one user's requests and answers may hold 32 each."""
    daemon = Daemon(tmp_path_factory.mktemp("capped"))
    limits = program_with(
        daemon__api__quota__MAX_RECEIVED=32 * MIB,
        daemon__api__quota__MAX_UNSENT=32 * MIB,
    )
    daemon.start(program=limits, log={"level": "notice"})
    resource.prlimit(daemon.pid, resource.RLIMIT_DATA, (400 * MIB, 400 * MIB))
    yield daemon
    daemon.close()


def refusal(daemon, line=None, **request):
    """The connection is still good afterwards."""
    with Wire(daemon) as wire:
        error = wire.ask(line, **request)["error"]
        assert "ok" in wire.ask(op="ping")
    assert error["type"] == "InvalidTask" and len(error["message"]) < 1000
    return error["message"]


def submission(field, text):
    return b'{"v":1,"op":"submit","action":"jobs:echo","delay":9999,"%s":%s}' % (field.encode(), text)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (b"GET / HTTP/1.1\r", "one JSON object a line"),
        (b"[]", "one JSON object a line"),
        (b'{"v":2,"op":"ping"}', "version 1"),
        (b'{"op":"ping"}', "version 1"),
        (b'{"v":1,"op":"pong"}', "pong"),
        (b'{"v":1,"op":"tasks","where":{"owner":99999999999999999999}}', "owner"),
        (submission("params", b'["\xff"]'), "bad request"),
        (submission("params", b"{}"), "params must be a list"),
        (submission("timeout", b"1e999"), "timeout"),
        (submission("x" * 5000, b"1"), "unknown field"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_request_is_explained(capped, line, words):
    assert words in refusal(capped, line)


SAMPLES = [
    {**LATER, "params": [1], "kwargs": {"a": 1}, "tag": "t", "overwrite": True, "rlimits": {"cpu": 1}},
    {**LATER, "batch": [[1], []], "env": {"A": "b"}, "queue": "q", "priority": 1, "timeout": 1, "retries": 1},
    {**LATER, "delay": None, "every": 9999, "params": [1.5], "action": ["jobs.Till", "total"], "app": None},
    {**LATER, "context": {"python": "python3", "directory": "/", "path": ["/"]}, "ids": ["ab" * 10]},
    {"op": "tasks", "where": {"owner": 0, "tag": "t", "since": 0, "status": ["pending"]}, "after": [1e12, 9]},
    {"op": "cancel_where", "where": {"queue": "q", "app": "", "until": 1e12}, "after": None},
    {"op": "runs", "id": "abab", "after": 1},
    {"op": "wait", "id": "abab", "timeout": 0},
    {"op": "subscribe", "pattern": "task.*"},
    {"op": "forget", "stream": 1},
    {"op": "schedules", "after": 0},
    *({"op": op, "id": "abab"} for op in ("get", "cancel", "follow")),
    *({"op": op, "name": "t"} for op in ("schedule", "pause", "resume", "run_now")),
]
ODD = [
    None,
    True,
    0,
    -1,
    2**31,
    2**63,
    -(2**64),
    10**400,
    1e308,
    5e-324,
    float("nan"),
    "",
    " ",
    "\0",
    "\ud800",
]
ODD += ["[z-a", "é\n\x1b", "9" * 5000, "1e9d", "a/b", [], [[]], [None], {}, {"": {}}, {"command": []}]


def mutated(chance, value):
    if not isinstance(value, dict | list) or not value or chance.random() < 0.1:
        return chance.choice(ODD)
    value = value.copy()
    key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value[key] = mutated(chance, value[key])
    return value


def test_no_mutation_of_a_request_finds_a_fault(capped):
    chance, kinds = random.Random(1), set()
    with Wire(capped) as wire:
        for number in range(CASES):
            request = mutated(chance, {"v": 1, "ref": number, **chance.choice(SAMPLES)})
            if isinstance(request, dict) and request.get("op") == "submit":
                times = [request.get(name) for name in ("delay", "every")]
                if 9999 not in times and not any(isinstance(time, str | list | dict) for time in times):
                    continue  # It would run.
            line = bytearray(json.dumps(request).encode())
            if chance.random() < 0.2:
                line[chance.randrange(len(line))] = chance.choice(b'\0\r"\\[]{},:\x80\xff')
            wire.send(bytes(line) + b'\n{"v":1,"op":"ping","ref":"next"}')
            while (answer := wire.answer())["ref"] != "next":
                kinds.add(answer["error"]["type"] if "error" in answer else "ok")
                assert "WarlockdError" not in kinds, (line[:300], capped.log)
    assert {"ok", "InvalidTask", "UnknownTask"} <= kinds


def test_intervals_that_differ_in_the_type_of_an_argument_are_two(capped):
    ids = [capped.client.interval(9999, "jobs:echo", [each]) for each in (1.5, "1.5", 1, True, 1.5)]
    assert len(set(ids)) == 4 and ids[0] == ids[-1]


def test_a_request_may_be_16_mib_and_no_more(capped):
    padding = MAX_MESSAGE - len(submission("params", b'[""]'))
    with Wire(capped) as wire:
        assert "ok" in wire.ask(submission("params", b'["%s"]' % (b"x" * padding)))
    assert "16 MiB" in refusal(capped, submission("params", b'["%s"]' % (b"x" * (padding + 1))))


def test_a_line_without_end_is_refused_before_it_ends_and_is_not_kept(capped):
    with Wire(capped) as wire:
        for _ in range(450):
            wire.socket.sendall(b"x" * MIB)
        assert "16 MiB" in wire.answer()["error"]["message"]


@pytest.mark.parametrize(("field", "wrapping"), [("params", 0), ("batch", 1)])
def test_arguments_may_nest_200_deep_and_no_more(capped, field, wrapping):
    def nested(depth):
        return submission(field, b"[" * (depth + wrapping) + b"]" * (depth + wrapping))

    with Wire(capped) as wire:
        assert "ok" in wire.ask(nested(200))
    assert "200" in refusal(capped, nested(201))
    assert "200" in refusal(capped, nested(8_000_000))


@pytest.mark.parametrize(
    ("field", "text"),
    [
        ("env", b'{%b"last":""}' % b"".join(b'"%d":"",' % number for number in range(60_000))),
        ("rlimits", b'{"cpu":[%b0]}' % (b"0," * 60_000)),
        ("action", b"[%b0]" % (b"%b%b," % (b"[" * 100, b"]" * 100) * 1000)),
        ("where", b'{"status":[%b"error"]}' % (b'"error",' * 60_000)),
    ],
    ids=lambda value: str(value)[:10],
)
def test_a_field_that_would_make_too_many_objects_is_refused(capped, field, text):
    with Wire(capped) as wire:
        answer = wire.ask(b'{"%b":%b,"v":1,"op":"submit","ref":7}' % (field.encode(), text))
    assert answer["ref"] == 7 and f"{field} has too many values" in answer["error"]["message"]


def test_a_long_request_is_read_like_a_short_one(capped):
    padding = b" " * MIB
    with Wire(capped) as wire:
        assert "ok" in wire.ask(submission("env", b'{"A":"%b"}' % (b",[{" * 30_000)))
        assert "ok" in wire.ask(submission("params", b"[[%b0]]" % (b"0," * MIB)))
    assert "too many fields" in refusal(capped, b'{%b"op":"ping"}' % (b'"v":1,' * 60_000))
    assert "unknown field `nope`" in refusal(capped, submission("nope", b"1") + padding)
    assert "priority must be" in refusal(capped, submission("priority", b"1.5") + padding)
    assert "bad request" in refusal(capped, submission("params", b'["\xff"]') + padding)
    assert "one JSON object a line" in refusal(capped, b"[]" + padding)


def test_a_batch_over_a_limit_is_refused_before_any_of_it_is_written(capped):
    assert "1,000,000" in refusal(capped, submission("batch", b"[%s[]]" % (b"[]," * 1_000_000)))
    size = os.path.getsize(capped.runtime / "tasks.db-wal")
    env = {f"LARGE_{number}": "x" * (MIB // 16) for number in range(16)}
    assert "1 GiB" in refusal(capped, **LATER, batch=[[]] * 1100, env=env)
    assert os.path.getsize(capped.runtime / "tasks.db-wal") <= size


def test_unfinished_tasks_are_limited_in_number_and_in_size(daemon):
    limits = program_with(engine__intake__MAX_UNFINISHED=5, engine__intake__MAX_UNFINISHED_SIZE=100_000)
    client = daemon.start(program=limits).client
    ids = [client.exec_delay(9999, "jobs:nothing", tag=f"tag-{number}") for number in range(5)]
    with pytest.raises(InvalidTask, match="may have 5 unfinished tasks"):
        client.exec("jobs:nothing")
    client.exec_delay(9999, "jobs:nothing", tag="tag-0", overwrite=True)
    for task_id in ids:
        client.cancel_task(task_id)
    client.exec_delay(9999, "jobs:echo", ["x" * 60_000])
    for large in ({"params": ["x" * 60_000]}, {"tag": "x" * 60_000}):
        with pytest.raises(InvalidTask, match="unfinished tasks may take up"):
            client.exec("jobs:echo", **large)
    assert daemon.run("jobs:add", 1, 2).result == 3


def test_a_user_may_have_1024_connections(running):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 2048)), hard))
    with contextlib.ExitStack() as stack:
        wires = [stack.enter_context(Wire(running)) for _ in range(1025)]
        assert "1,024 connections" in wires[-1].answer()["error"]["message"]
        assert "ok" in wires[-2].ask(op="ping")
        wires[0].__exit__()
        wires[1].ask(op="ping")
        assert running.run("jobs:add", 1, 2).result == 3


def test_with_no_descriptor_left_clients_wait_and_are_then_served(running):
    limits = resource.prlimit(running.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(running.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    with Wire(running) as wire:
        wire.send(op="ping")
        running.wait_for_log("Clients must wait.*Too many open files")
        resource.prlimit(running.pid, resource.RLIMIT_NOFILE, limits)
        assert "ok" in wire.answer()


def test_a_request_may_come_a_byte_at_a_time_and_lack_its_newline(capped):
    with Wire(capped) as wire:
        for byte in b'\r\n{"v": 1, "op": "ping"}':
            wire.socket.send(bytes([byte]))
            capped.settle()
        wire.socket.shutdown(socket.SHUT_WR)
        assert "ok" in wire.answer() and wire.answer() is None


def test_hanging_up_at_any_point_stores_nothing_and_leaves_nothing(capped):
    def descriptors():
        return len(os.listdir(f"/proc/{capped.pid}/fd"))

    task_id, line = capped.client.exec_delay(9999, "jobs:nothing"), submission("tag", b'"cut"')
    before = descriptors()
    for end in range(len(line)):
        with Wire(capped) as wire:
            wire.send(op="wait", id=task_id)
            wire.socket.sendall(line[:end])
    capped.settle()
    until(lambda: descriptors() <= before)
    assert not capped.client.request("tasks", where={"tag": "cut"})["items"]


def test_one_that_floods_and_never_reads_is_held_back_and_loses_no_answer(capped):
    line, sent = b'{"v":1,"op":"ping"}\n', 0
    with Wire(capped) as wire:
        wire.socket.settimeout(0.3)
        with pytest.raises(TimeoutError):
            while sent < 50 * MIB:
                sent += wire.socket.send((line * 1000)[sent % len(line) :])
        capped.settle()
        wire.socket.settimeout(30)
        assert all("ok" in wire.answer() for _ in range(sent // len(line)))


def test_many_waits_for_one_large_result_share_its_memory(capped, tmp_path):
    task_id = capped.client.exec("jobs_kills:large_result", [str(tmp_path / "go"), 4 * MIB])
    with Wire(capped) as wire:
        for ref in range(120):
            wire.send(op="wait", id=task_id, ref=ref)
        assert "ok" in wire.ask(op="ping")
        (tmp_path / "go").touch()
        assert all(len(wire.answer()["ok"]["result"]) == 4 * MIB for _ in range(120))


@pytest.mark.parametrize("is_over", [False, True])
def test_40_clients_all_get_one_10_mb_result(running, tmp_path, is_over):
    task_id = running.client.exec("jobs_kills:large_result", [str(tmp_path / "go"), 10**7])
    if is_over:
        (tmp_path / "go").touch()
        running.client.wait(task_id)
    with contextlib.ExitStack() as stack:
        wires = [stack.enter_context(Wire(running)) for _ in range(40)]
        for wire in wires:
            wire.send(op="wait", id=task_id)
        running.settle()
        (tmp_path / "go").touch()
        assert all(len(wire.answer()["ok"]["result"]) == 10**7 for wire in reversed(wires))


def test_40_clients_can_each_send_10_mb_at_once(capped):
    line = b'{"v":1,"op":"ping"%b}' % (b" " * 10**7)

    def ask(_):
        with Wire(capped) as wire:
            return wire.ask(line)

    with ThreadPoolExecutor(40) as pool:
        assert all("ok" in answer for answer in pool.map(ask, range(40)))
