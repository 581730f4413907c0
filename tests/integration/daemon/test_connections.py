"""The server with made-up handlers, on a loop that the test turns: order, fairness and backpressure."""

import contextlib
import json
import socket

import pytest
from msgspec import Raw

from tests.support.waiting import until
from warlockd.config.load import ConfigSource
from warlockd.daemon.access import Access
from warlockd.daemon.api import connection, fair_queue, quota, requests
from warlockd.daemon.api.server import LATER, Server
from warlockd.errors import UnknownTask
from warlockd.host.clock import Clock
from warlockd.host.log import Log
from warlockd.host.loop import Loop
from warlockd.model import Level
from warlockd.protocol import use_address

MIB = 2**20


class StillClock(Clock):
    elapsed = 0.0

    def monotonic(self):
        return self.elapsed

    wall = monotonic


class Bench:
    """`get` calls the function in `actions` that its id names, and `wait` stays open."""

    def __init__(self, folder):
        (folder / "agent.json").write_text("{}")
        self.faults, self.actions, self.open, self.peers = [], {}, [], []
        self.path = str(folder / "socket")
        self.loop = Loop(StillClock(), self.faults.append)
        config = ConfigSource(str(folder / "agent.json"), None).load()
        access = Access(self.loop.clock, lambda: config)
        handlers = {
            requests.Ping: lambda *_: "pong",
            requests.Get: lambda _, request: self.actions[request.id](),
            requests.Wait: self._keep_open,
        }
        self.server = Server(self.loop, Log(self.loop, Level.ERROR), access, self.path, handlers)
        self.loop.turn_enders.append(self.server.flush)

    def connect(self):
        self.peers.append(Peer(self))
        return self.peers[-1]

    def turn(self, count=1):
        for _ in range(count):
            self.loop.turn(block=False)

    def turn_until(self, condition):
        until(lambda: any(self.turn() or condition() for _ in range(100)))

    def close(self):
        self.server.close()
        self.loop.close()
        for peer in self.peers:
            peer.socket.close()

    def _keep_open(self, exchange, _):
        exchange.keep_open(lambda: self.open.remove(exchange))
        self.open.append(exchange)
        return LATER


class Peer:
    def __init__(self, bench):
        self.bench, self.received, self.is_cut_off = bench, bytearray(), False
        self.socket = socket.socket(socket.AF_UNIX)
        use_address(self.socket.connect, bench.path)
        self.socket.setblocking(False)
        bench.turn()

    def send(self, *wanted):
        """Each is `ping`, `wait`, or the name of an action."""
        for name in wanted:
            fields = (
                {"op": name} if name == "ping" else {"op": "wait" if name == "wait" else "get", "id": name}
            )
            self.socket.sendall(json.dumps({"v": 1, **fields}).encode() + b"\n")
        return self

    def push(self, data):
        """Sends until the server stops reading, and returns the rest."""
        data, refusals = memoryview(data), 0
        while data and refusals < 20:
            try:
                data, refusals = data[self.socket.send(data) :], 0
            except BlockingIOError:
                refusals += 1
            self.bench.turn()
        return data

    def has_answer(self):
        with contextlib.suppress(BlockingIOError):
            try:
                data = self.socket.recv(MIB)
            except ConnectionResetError:
                data = b""
            self.received += data
            self.is_cut_off = not data
        return self.is_cut_off or b"\n" in self.received

    def answer(self):
        """The body of the next answer, or None if the server has hung up."""
        self.bench.turn_until(self.has_answer)
        line, newline, self.received = self.received.partition(b"\n")
        return list(json.loads(line).values())[-1] if newline else None


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.setattr(fair_queue, "_SECONDS_PER_TURN", 0)  # The queue then takes one step a turn.
    bench = Bench(tmp_path)
    yield bench
    bench.close()
    assert not bench.faults


class Gate:
    """An action that takes steps until it is opened."""

    def __init__(self, bench, name="gate", error=None):
        self.is_open, self.steps, self.ending, self._error = False, 0, None, error
        bench.actions[name] = self._run

    def _run(self):
        self.ending = "closed"
        while not self.is_open:
            self.steps += 1
            yield
        self.ending = "finished"
        if self._error:
            raise self._error
        return "passed"


def test_steps_hold_back_later_requests_of_their_own_connection_only(bench):
    gate, peer = Gate(bench), bench.connect().send("wait", "gate", "ping")
    bench.turn_until(lambda: gate.steps)
    assert bench.connect().send("ping").answer() == "pong"
    bench.open[0].item("news")
    assert peer.answer() == "news" and not peer.has_answer()
    gate.is_open = True
    assert [peer.answer(), peer.answer()] == ["passed", "pong"]
    assert bench.open  # The steps had the stream's ref, and did not end it.


def test_steps_that_never_pause_are_answered_in_the_same_turn(bench):
    Gate(bench).is_open = True
    peer = bench.connect().send("gate")
    bench.turn()
    assert peer.has_answer()


@pytest.mark.parametrize(
    ("error", "kind"), [(UnknownTask("no"), "UnknownTask"), (KeyError(), "WarlockdError")]
)
def test_an_exception_in_a_later_step_is_answered_and_a_bug_is_logged(bench, error, kind):
    gate, peer = Gate(bench, error=error), bench.connect().send("gate", "ping")
    bench.turn(3)
    gate.is_open = True
    assert (peer.answer()["type"], peer.answer()) == (kind, "pong")
    assert bench.faults == ([error] if kind == "WarlockdError" else [])
    bench.faults.clear()


def test_what_a_client_sent_before_it_hung_up_is_served_to_the_end(bench):
    first, second = Gate(bench, "first"), Gate(bench, "second")
    peer = bench.connect().send("wait", "first")
    bench.turn(3)
    peer.send("second").socket.close()
    bench.turn(3)
    first.is_open = second.is_open = True
    bench.turn_until(lambda: not bench.open)
    assert first.ending == second.ending == "finished"


def test_closing_the_server_closes_the_steps(bench):
    gate, peer = Gate(bench), bench.connect().send("gate")
    bench.turn(3)
    peer.socket.close()
    bench.turn(3)
    steps = gate.steps
    bench.server.close()
    bench.server.close = list
    bench.turn(3)
    assert (gate.steps, gate.ending) == (steps, "closed")


def test_steps_that_wait_are_resumed_after_their_pause(bench):
    def sleep():
        yield 5
        return "awake"

    bench.actions["sleep"] = sleep
    peer = bench.connect().send("sleep")
    bench.turn(5)
    assert not peer.has_answer()
    bench.loop.clock.elapsed += 5
    assert peer.answer() == "awake"


def test_pipelined_requests_are_served_in_rotation_and_a_newcomer_at_once(bench):
    served = []
    for name in "abc":
        bench.actions[name] = lambda name=name: served.append(name)
    peers = [bench.connect() for _ in range(4)]
    for peer, name in zip(peers, "abc", strict=False):
        peer.send(*name * 50)
    bench.turn(20)
    assert peers[3].send("ping").answer() == "pong"
    assert len(served) < 30 and {served[-18:].count(name) for name in "abc"} == {6}


def test_a_long_line_is_decoded_while_others_are_served(bench):
    peer = bench.connect()
    assert not peer.push(b'{"v":1,"op":"ping"%b}\n' % (b" " * 4 * MIB))
    bench.turn(10)
    assert bench.connect().send("ping").answer() == "pong" and not peer.has_answer()
    assert peer.answer() == "pong"


def test_an_answer_waits_for_the_flush_and_a_failed_sync_takes_it_back(bench):
    Gate(bench)
    earlier, waiter, idle, stepping = bench.connect(), bench.connect(), bench.connect(), bench.connect()
    bench.actions["large"] = lambda: {"output": "x" * 4 * MIB}
    earlier.send("large")
    waiter.send("wait")
    bench.turn(3)
    bench.loop.turn_enders.clear()
    stepping.send("gate")
    bench.open[0].finish({"output": "x" * MIB})
    bench.turn(3)
    assert not waiter.has_answer() and not waiter.received
    bench.server.retract()
    bench.loop.turn_enders.append(bench.server.flush)
    assert waiter.answer() is None and stepping.answer() is None
    assert len(earlier.answer()["output"]) == 4 * MIB and idle.send("ping").answer() == "pong"


@pytest.fixture
def small_quota(monkeypatch):
    for name, size in {"MAX_RECEIVED": 4, "MAX_UNSENT": 4, "UNSENT_CEILING": 12}.items():
        monkeypatch.setattr(quota, name, size * MIB)


def test_200_followers_share_their_output_and_their_result(bench, small_quota):
    peers = [bench.connect().send("wait") for _ in range(200)]
    bench.turn_until(lambda: len(bench.open) == 200)
    output, result = 'é\0"' * 30_000, b'"%b"' % (b"x" * 300_000)
    for exchange in list(bench.open):
        exchange.item({"output": output})
        exchange.finish({"result": Raw(result), "small": 1, "output": output})
    assert bench.connect().send("ping").answer() == "pong"
    for peer in peers:
        assert peer.answer() == {"output": output}
        assert peer.answer() == {"result": "x" * 300_000, "small": 1, "output": output}


def fill_with_answers(bench, count):
    made = []
    bench.actions["large"] = lambda: made.append(1) or {"output": str(len(made)) * 3 * MIB}
    peers = [bench.connect().send("large") for _ in range(count)]
    bench.turn(50)
    return peers, made


def test_at_the_limit_requests_wait_until_answers_are_read(bench, small_quota):
    peers, made = fill_with_answers(bench, 6)
    assert len(made) == 2
    bench.turn_until(lambda: all([peer.has_answer() for peer in peers]))  # noqa: C419
    assert sorted(peer.answer()["output"][0] for peer in peers) == list("123456")


def test_only_a_client_that_has_stopped_reading_is_dropped(bench, small_quota):
    (slow, stalled, waiting), _ = fill_with_answers(bench, 3)
    for _ in range(3):
        bench.loop.clock.elapsed += quota.STALL_SECONDS * 0.4
        slow.has_answer()
        bench.turn(5)
    assert waiting.answer() and slow.answer() and stalled.answer() is None


def test_a_stalled_client_stays_while_nobody_waits(bench, small_quota):
    peers, _ = fill_with_answers(bench, 2)
    bench.loop.clock.elapsed += 1000
    bench.turn(5)
    assert all(peer.answer() for peer in peers)


def test_unread_answers_to_open_requests_have_a_ceiling(bench, small_quota):
    greedy, modest = bench.connect().send("wait"), bench.connect()
    bench.turn(3)
    for number in range(13):
        bench.open[0].item({"output": chr(65 + number) * MIB})
    assert "over the limit of 12 MiB" in greedy.answer()["message"]
    assert greedy.answer() is None and modest.send("ping").answer() == "pong"


def test_a_client_that_stalls_in_mid_request_makes_way_in_the_end(bench, small_quota):
    stalled, waiting = bench.connect(), bench.connect()
    assert not stalled.push(b" " * 5 * MIB)
    rest = waiting.push(b'{"v":1,"op":"ping"%b}\n' % (b" " * 5 * MIB))
    assert rest and bench.connect().send("ping").answer() == "pong"
    bench.loop.clock.elapsed += quota.STALL_SECONDS
    assert not waiting.push(rest) and waiting.answer() == "pong"
    assert "4 MiB of unfinished requests" in stalled.answer()["message"]


def test_a_user_has_a_limit_of_open_requests(bench, monkeypatch):
    monkeypatch.setattr(connection, "MAX_STREAMS_PER_USER", 1)
    first = bench.connect().send("wait")
    assert "a user can have 1 open" in bench.connect().send("wait").answer()["message"]
    first.socket.close()
    bench.turn_until(lambda: not bench.open)
    bench.connect().send("wait")
    bench.turn_until(lambda: bench.open)


def test_many_streams_are_closed_over_several_turns(bench):
    peer = bench.connect()
    peer.push(b"".join(b'{"v":1,"op":"wait","id":"","ref":%d}\n' % ref for ref in range(2000)))
    bench.turn_until(lambda: len(bench.open) == 2000)
    peer.socket.close()
    bench.turn()
    assert bench.open
    bench.turn_until(lambda: not bench.open)
