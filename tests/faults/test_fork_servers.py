"""Preloads that would be shared, code that has changed, and fork servers that misbehave."""

import os
import shutil

import pytest

from tests.support.daemon import Daemon
from tests.support.runs import NOON, finished, write
from tests.support.waiting import children_of, until, until_dead
from warlockd import Client

LOOK = "\nimport os\nimporter = os.getpid()\ndef imported_itself(): return importer == os.getpid()\n"
PRELOADS = {
    "socket": ("import socket; kept = socket.socketpair()", "keeps a socket open"),
    "database": ("import sqlite3; kept = sqlite3.connect('db'); kept.execute('vacuum')", "db open"),
    "thread": (
        "import threading, signal; threading.Thread(target=signal.pause, daemon=True).start()",
        "thread",
    ),
    "process": ("import subprocess; kept = subprocess.Popen(['sleep', '600'])", "starts a process"),
    "file_lock": ("import fcntl; kept = open('lock', 'a'); fcntl.flock(kept, fcntl.LOCK_SH)", "holds a lock"),
    "semaphore": (
        "import multiprocessing; kept = multiprocessing.get_context('fork').Lock()",
        "shared memory",
    ),
    "folder": ("import tempfile; kept = tempfile.TemporaryDirectory()", "temporary directory"),
    "run": ("import warlockd; warlockd.current()", "raised RuntimeError"),
    "harmless": ("import logging, random, ssl; logging.basicConfig(filename='log')", None),
}


@pytest.fixture(scope="module")
def preloading(tmp_path_factory):
    daemon = Daemon(tmp_path_factory.mktemp("preloading"))
    for name, (source, _) in PRELOADS.items():
        write(daemon.folder / name / "heavy.py", source + LOOK)
        daemon.add_app(name, app={"path": str(daemon.folder / name), "preload": ["heavy"]})
    yield daemon.start()
    daemon.close()


@pytest.mark.parametrize("name", [name for name in PRELOADS if name != "harmless"])
def test_a_preload_that_runs_would_share_is_refused(preloading, name):
    with Client(preloading.socket, app=name) as client:
        assert [preloading.run("heavy:imported_itself", client=client).result for _ in range(2)] == [True] * 2
    preloading.wait_for_log(f"ERROR +Refused app.preload of app {name},.*{PRELOADS[name][1]}")


def test_a_harmless_preload_is_imported_once(preloading):
    with Client(preloading.socket, app="harmless") as client:
        assert preloading.run("heavy:imported_itself", client=client).result is False
        assert len({preloading.run("random:random", client=client).result for _ in range(3)}) == 3
        for text in ("one", "two"):
            preloading.run("logging:error", text, client=client)
    assert (preloading.folder / "harmless/log").read_text() == "ERROR:root:one\nERROR:root:two\n"


@pytest.mark.parametrize("preload", [[], ["work"]])
def test_the_next_run_has_todays_code(daemon, tmp_path, preload):
    def release(name, version):
        write(tmp_path / name / "work.py", "from detail import version")
        write(tmp_path / name / "detail.py", f"def version(): return {version!r}")

    def deploy(name):
        (tmp_path / "next").symlink_to(name)
        (tmp_path / "next").rename(tmp_path / "current")

    release("old", "one")
    deploy("old")
    daemon.start(app={"path": str(tmp_path / "current"), "preload": preload})
    assert daemon.run("work:version").result == "one"
    write(tmp_path / "old/detail.py", "def version(: broken")
    assert "SyntaxError" in daemon.run("work:version").error
    write(tmp_path / "old/detail.py", "def version(): return 'mended'")
    assert daemon.run("work:version").result == "mended"
    release("new", "two")
    deploy("new")
    assert daemon.run("work:version").result == "two"
    release("newest", "three")
    deploy("newest")
    shutil.rmtree(tmp_path / "new")
    assert daemon.run("work:version").result == "three"
    until(lambda: len(children_of(daemon.pid)) == 1, "the stale fork servers to go")


def start_with_preload(daemon, source):
    write(daemon.folder / "app/odd.py", f"import os, signal\n{source}")
    daemon.start(at=NOON, app={"path": str(daemon.folder / "app"), "preload": ["odd"]})


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("print('last output', end='', flush=True); os._exit(3)", "could not start: last output"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "could not start: its fork server was killed by SIGKILL"),
        (
            "os.write(3, b'nonsense'); signal.pause()",
            "could not start: its fork server was killed by SIGKILL",
        ),
        ("os.close(3); signal.pause()", "could not start: its fork server was killed by SIGKILL"),
    ],
)
def test_a_fork_server_that_breaks_as_it_starts_fails_the_run(daemon, source, error):
    start_with_preload(daemon, source)
    task_id = daemon.client.exec("os:getpid", timeout=0)
    until(lambda: daemon.advance(0.1) or daemon.client.get(task_id).status == "error")
    assert daemon.client.get(task_id).error == error


def test_a_fork_server_may_close_its_output(daemon):
    start_with_preload(
        daemon, "os.write(1, b'bye'); null = os.open(os.devnull, 1); os.dup2(null, 1); os.dup2(null, 2)"
    )
    assert daemon.run("builtins:print", "printed").output == "printed\n"
    assert daemon.stop() == 0 and "fork server | bye" in daemon.log


def test_runners_that_die_at_birth_are_not_forked_without_end(daemon):
    start_with_preload(daemon, "os.register_at_fork(after_in_child=lambda: os._exit(1))")
    task_id = daemon.client.exec("os:getpid", timeout=10)
    until(lambda: daemon.advance(1) or daemon.client.get(task_id).status.is_over)
    assert daemon.client.get(task_id).status in ("error", "timeout")
    until(lambda: not any(map(children_of, children_of(daemon.pid))))
    assert daemon.stop() == 0


def test_a_preload_that_hangs_does_not_hold_up_runs_once_it_is_mended(daemon):
    start_with_preload(daemon, "print('hanging as', os.getpid()); signal.pause()")
    stuck = daemon.client.exec("os:getpid", timeout=0)
    fork_server = int(daemon.wait_for_log(r"hanging as (\d+)")[1])
    write(daemon.folder / "app/odd.py", "")
    daemon.advance(61)
    assert daemon.run("os:getuid").result == os.getuid()
    daemon.client.cancel_task(stuck)
    assert finished(daemon, stuck).status == "cancelled"
    until_dead(fork_server)
