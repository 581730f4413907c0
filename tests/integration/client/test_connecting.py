"""Finding the daemon, losing it, and finding it again."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import jobs
import pytest

from tests.support.clients import Relay
from tests.support.waiting import PATIENCE, until
from warlockd import Client, Command, Unavailable, protocol
from warlockd.client import operations, transport


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A user with no daemon, whatever runs on this host."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_RUNTIME_DIR", raising=False)
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)
    monkeypatch.setattr(protocol, "SYSTEM_SOCKET", str(tmp_path / "system.sock"))
    private = lambda: [path for path in protocol.known_sockets() if not path.startswith("/run/")]  # noqa: E731
    monkeypatch.setattr(transport, "known_sockets", private)
    return tmp_path


def test_a_resent_submission_makes_one_task(new_client, relay, shared, tag, tmp_path):
    client = new_client(relay.path)
    for overwrite in (False, True):
        relay.losses = 2
        task_id = client.exec(jobs.note, [str(tmp_path / "notes")], f"{tag}{overwrite}", overwrite)
        assert relay.losses == 0
        assert client.wait(task_id, PATIENCE).status == "complete"
        assert [task.id for task in client.tasks(tag=f"{tag}{overwrite}")] == [task_id]
    assert len((tmp_path / "notes").read_text().split()) == 2

    relay.losses, queue = 1, f"q{os.urandom(4).hex()}"
    ids = client.exec_many(jobs.nothing, [[]] * 3, delay=3600, queue=queue)
    assert {task.id for task in client.tasks(queue=queue)} == set(ids)


def test_giving_up_names_the_task_that_may_be_stored(new_client, relay, shared):
    relay.losses = 100
    with pytest.raises(Unavailable, match="may have been stored") as caught:
        new_client(relay.path).exec(jobs.add, [1, 2])
    assert shared.client.wait(caught.value.task_id, PATIENCE).result == 3


def test_what_is_unsafe_to_repeat_is_sent_once(new_client, relay, shared):
    task_id = shared.run(jobs.nothing).id
    relay.losses = 1
    with pytest.raises(Unavailable, match="hung up"):
        new_client(relay.path).retry(task_id)
    assert relay.connections == 1


def test_wait_outlasts_many_losses_but_keeps_its_deadline(new_client, relay, shared):
    client, task_id = new_client(relay.path), shared.run(jobs.nothing).id
    relay.losses = 6
    assert client.wait(task_id).status == "complete"
    relay.losses = 10**6
    with pytest.raises(TimeoutError):
        client.wait(task_id, 0.05)


@pytest.mark.parametrize("answer", [b"HTTP/1.1 400 Bad Request\r\n", b"[1]\n", b"{}\n", b"\xff\n"])
def test_another_program_on_the_socket(new_client, relay, answer):
    relay.forged_answer = answer
    with pytest.raises(Unavailable, match="does not answer as warlockd does"):
        new_client(relay.path).status()


def test_no_daemon(new_client, tmp_path):
    began = time.monotonic()
    with pytest.raises(Unavailable, match=f"{tmp_path}/none.*`warlockd run`") as caught:
        new_client(tmp_path / "none", connect_timeout=0.1).exec(jobs.nothing)
    assert time.monotonic() - began >= 0.1
    assert caught.value.task_id is None


def test_calls_and_streams_ride_out_a_restart(new_client, daemon):
    client = new_client(daemon.socket, connect_timeout=PATIENCE)
    with ThreadPoolExecutor() as pool:
        early = pool.submit(client.exec_delay, 3600, jobs.nothing)
        daemon.start()
        task_id = early.result()
        idle = new_client(daemon.socket)
        idle.connect()
        events = client.subscribe("task.started")
        waiting, listening = pool.submit(client.wait, task_id), pool.submit(events.next, PATIENCE)
        daemon.settle()
        daemon.kill()
        daemon.start()
        assert daemon.client.cancel_task(task_id)
        assert waiting.result().status == "cancelled"
        until(lambda: daemon.run(jobs.nothing) and listening.done())
        assert listening.result().name == "task.started"
    # Its connection has gone stale, and even a request that is sent only once gets through.
    assert idle.request("ping")["pid"] == daemon.pid


def test_follow_repeats_nothing_after_a_reconnection(new_client, relay, shared, tmp_path):
    task_id = shared.client.exec(
        Command(f"echo one; until [ -e {tmp_path}/go ]; do sleep 0.01; done; echo two")
    )
    output = new_client(relay.path).follow(task_id)
    assert output.next(PATIENCE) == "one\n"
    relay.losses = 1
    (tmp_path / "go").touch()
    assert (list(output), relay.connections) == (["two\n"], 2)


def test_a_stale_connection_is_not_taken_for_a_lost_answer(running):
    client = Client(running.socket, connect_timeout=0).connect()
    running.kill()
    with pytest.raises(Unavailable, match="no daemon") as caught:
        client.exec(jobs.nothing)
    assert caught.value.task_id is None


def test_a_hung_daemon(new_client, shared, monkeypatch):
    client = new_client(shared.socket)
    os.kill(shared.pid, signal.SIGSTOP)
    try:
        with monkeypatch.context() as patch, pytest.raises(Unavailable, match="not answered") as caught:
            patch.setattr(operations, "ANSWER_SECONDS", 0.05)
            client.exec(jobs.nothing)
    finally:
        os.kill(shared.pid, signal.SIGCONT)
    assert caught.value.task_id in str(caught.value)
    assert client.status()["pid"] == shared.pid


def test_an_exception_from_a_signal_handler_passes_through(shared):
    def ring(*_):
        raise TimeoutError("timed out")

    task_id = shared.client.exec_delay(3600, jobs.nothing)
    previous = signal.signal(signal.SIGUSR1, ring)
    try:
        with pytest.raises(TimeoutError, match=r"^timed out$"):
            shared.client.exec_delay(0.2, "os:kill", [os.getpid(), signal.SIGUSR1])
            shared.client.wait(task_id, PATIENCE)
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert shared.client.get(task_id).status == "pending"


@pytest.mark.parametrize("runtime", [None, "run", "long" * 40])
def test_a_daemon_and_a_client_with_no_settings_find_each_other(daemon, home, monkeypatch, runtime):
    if runtime:
        (home / runtime).mkdir()
        monkeypatch.setenv("XDG_RUNTIME_DIR", str(home / runtime))
    daemon.config_file.write_text("{}")
    daemon.start()
    assert Client().status()["socket"].startswith(str(home / (runtime or ".local/state")))
    assert daemon.run(lambda: Client().status()["pid"], client=Client()).result == daemon.pid


def test_the_order_of_sockets(new_client, home, shared, monkeypatch):
    (home / ".local/state/warlockd").mkdir(parents=True)
    relays = []
    for path in (home / "system.sock", home / ".local/state/warlockd/warlockd.sock", home / "chosen"):
        monkeypatch.chdir(path.parent)  # So that the address is short enough to bind.
        relays.append(Relay(path.name, shared.socket))
        if path.name == "chosen":
            monkeypatch.setenv("WARLOCKD_SOCKET", str(path))
        new_client().connect()
        assert [relay.connections for relay in relays] == [1] * len(relays)
    new_client(shared.socket).connect()
    for relay in relays:
        assert relay.connections == 1
        relay.close()


def test_a_resend_never_goes_to_another_daemon(new_client, home, shared, monkeypatch):
    monkeypatch.chdir(home)
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(home))
    (home / "warlockd").mkdir()
    own, system = Relay("warlockd/warlockd.sock", shared.socket), Relay("system.sock", shared.socket)
    client = new_client(connect_timeout=0.05)
    client.connect()
    own.losses = 1
    own.close()
    with pytest.raises(Unavailable, match="may have been stored"):
        client.exec(jobs.nothing)
    assert system.connections == 0
    system.close()
