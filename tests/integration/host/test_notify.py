"""What reaches NOTIFY_SOCKET, which here is a real datagram socket."""

import contextlib
import os
import signal
import socket
import sqlite3
import time
from pathlib import Path

import pytest

from tests.support.waiting import PATIENCE, until
from warlockd import Client, Command
from warlockd.host.notify import Notifier


class Manager:
    def __init__(self, address):
        self.address = address
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.socket.bind(address.replace("@", "\0"))
        self.socket.settimeout(PATIENCE)

    def receive(self):
        return dict(line.split("=", 1) for line in self.socket.recv(65536).decode().split("\n"))

    def wait_for(self, name, start=""):
        def matching():
            message = self.receive()
            return name in message and message[name].startswith(start) and message

        return until(matching, f"{name}={start}")

    def clog(self):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as other:
            other.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2**20)
            with contextlib.suppress(BlockingIOError):
                while True:
                    other.sendto(b"X_OTHER=1", self.address)


@pytest.fixture
def manager(tmp_path_factory, monkeypatch):
    manager = Manager(str(tmp_path_factory.mktemp("n") / "notify"))
    monkeypatch.setenv("NOTIFY_SOCKET", manager.address)
    monkeypatch.delenv("WATCHDOG_PID", raising=False)
    monkeypatch.delenv("WATCHDOG_USEC", raising=False)
    yield manager
    manager.socket.close()


@pytest.fixture
def notifier(manager):
    with contextlib.closing(Notifier()) as notifier:
        yield notifier


def test_a_status_in_any_script_does_not_lose_ready(manager, notifier):
    notifier.status("✓ größer")
    notifier.ready()
    assert notifier.flush()
    assert manager.receive() == {"STATUS": "✓ größer", "READY": "1"}


def test_a_long_status_fits_what_systemd_reads(manager, notifier):
    notifier.status("🧙" * 5000)
    notifier.reloading()
    notifier.extend_timeout(1e8)
    notifier.alive()
    notifier.flush()
    assert len(manager.socket.recv(65536)) < 4096


def test_reloading_carries_the_monotonic_time(manager, notifier):
    before = time.monotonic_ns() // 1000
    notifier.reloading()
    notifier.flush()
    assert before <= int(manager.receive()["MONOTONIC_USEC"]) <= time.monotonic_ns() // 1000


def test_an_abstract_address(monkeypatch):
    manager = Manager(f"@warlockd-test-{os.getpid()}")
    monkeypatch.setenv("NOTIFY_SOCKET", manager.address)
    with manager.socket, contextlib.closing(Notifier()) as notifier:
        notifier.ready()
        notifier.flush()
        assert manager.receive() == {"READY": "1"}


def test_a_socket_that_was_made_anew_is_found(manager, notifier):
    notifier.alive()
    notifier.flush()
    manager.socket.close()
    os.unlink(manager.address)
    notifier.ready()
    assert not notifier.flush()
    successor = Manager(manager.address)
    with successor.socket:
        assert notifier.flush()
        assert successor.receive() == {"READY": "1"}


@pytest.mark.parametrize("address", ["", "relative"])
def test_without_an_address_it_is_silent(monkeypatch, address):
    monkeypatch.setenv("NOTIFY_SOCKET", address)
    monkeypatch.setenv("WATCHDOG_USEC", "1000000")
    notifier = Notifier()
    notifier.ready()
    assert (notifier.is_heard, notifier.watchdog_period, notifier.flush()) == (False, 0, True)


@pytest.mark.parametrize(
    ("microseconds", "pid", "period"),
    [
        ("3000000", None, 1.5),
        ("3000000", "own", 1.5),
        ("3000000", "0", 0),
        ("0", None, 0),
        ("", None, 0),
        ("-1", None, 0),
        ("soon", None, 0),
    ],
)
def test_the_watchdog_period(manager, monkeypatch, microseconds, pid, period):
    monkeypatch.setenv("WATCHDOG_USEC", microseconds)
    if pid:
        monkeypatch.setenv("WATCHDOG_PID", pid.replace("own", str(os.getpid())))
    assert Notifier().watchdog_period == period


def test_a_daemons_whole_life(manager, daemon, monkeypatch):
    monkeypatch.setenv("WATCHDOG_USEC", "2000000")
    daemon.start(process={"exit_wait": 100})
    assert manager.receive() == {"READY": "1", "STATUS": "0 running, 0 pending, 0 schedules"}
    with Client(daemon.socket, connect_timeout=0) as client:
        variables = client.wait(client.exec(Command(["env"])), timeout=PATIENCE).output
        assert "NOTIFY_SOCKET" not in variables
        assert "WATCHDOG_USEC" not in variables
        client.exec(Command("sleep 600"))
    manager.wait_for("STATUS", "1 running")
    manager.wait_for("WATCHDOG")

    daemon.process.send_signal(signal.SIGHUP)
    manager.wait_for("RELOADING")
    manager.wait_for("READY")

    daemon.process.send_signal(signal.SIGTERM)
    message = manager.wait_for("STOPPING")
    assert message["STATUS"].startswith("Stopping: 1 running")
    assert int(message["EXTEND_TIMEOUT_USEC"]) > 105e6
    assert daemon.stop() == 0


def test_a_stalled_systemd_stalls_nothing_and_still_hears_ready(manager, daemon):
    manager.clog()
    daemon.start()
    task = daemon.client.wait(daemon.client.exec(Command("true")), timeout=PATIENCE)
    assert task.status == "complete"
    manager.wait_for("READY")


def test_systemd_is_asked_to_wait_while_the_task_store_is_upgraded(manager, daemon):
    daemon.runtime.mkdir()
    with contextlib.closing(sqlite3.connect(daemon.runtime / "tasks.db")) as connection:
        connection.executescript((Path(__file__).parents[2] / "data" / "tasks-v1.sql").read_text())
    daemon.start()
    first = manager.receive()
    assert "READY" not in first and int(first["EXTEND_TIMEOUT_USEC"]) > 600e6
    manager.wait_for("READY")
