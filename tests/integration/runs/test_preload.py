"""Preloading libraries that have threads or random generators."""

import contextlib
import json
import socket
import sqlite3
import subprocess
import sys

import pytest

from tests.support.daemon import Daemon
from tests.support.runs import write
from warlockd import Client

LOOK = "\nimport os\nimporter = os.getpid()\ndef is_preloaded(): return importer != os.getpid()\n"
THREAD = """
import os, socket, threading
def work(): threading.Event().wait()
def start():
    global worker
    worker = threading.Thread(target=work, daemon=True)
    worker.start()
def forget():
    global worker
    worker = None
start()
"""
REFUSALS = {
    "restarts": (THREAD + "os.register_at_fork(after_in_child=start)", None),
    "restarts_on_demand": (THREAD + "os.register_at_fork(after_in_child=forget)", None),
    "disconnects": (
        "import os, socket; kept = socket.socket(); os.register_at_fork(after_in_child=kept.close)",
        None,
    ),
    "does_nothing": (THREAD + "os.register_at_fork(after_in_child=int)", "starts a thread"),
    "misses_one": (
        THREAD + "os.register_at_fork(after_in_child=start); threading.Timer(999, int).start()",
        "starts a thread",
    ),
    "keeps_a_socket": (
        THREAD + "os.register_at_fork(after_in_child=start); kept = socket.socket()",
        "keeps a socket open",
    ),
    "green": ("from gevent import monkey; monkey.patch_all()", "patches the standard library"),
    "compresses": ("import gzip; kept = gzip.open('log.gz', 'at')", "keeps a GzipFile open"),
    "has_a_pool": (
        "import concurrent.futures as f; pool = f.ThreadPoolExecutor(); pool.submit(int).result()",
        "starts a thread",
    ),
}
SOURCES = {name: source for name, (source, _) in REFUSALS.items()}
SOURCES["numeric"] = """
import numpy, pandas, random, warnings
warnings.simplefilter("error")
numpy.ones((300, 300)) @ numpy.ones((300, 300))
with open("imports", "a") as file:
    print(random.random(), file=file)
def multiply():
    product = numpy.ones((300, 300)) @ numpy.ones((300, 300))
    return int(pandas.DataFrame(product).sum().sum())
def draw(): return [random.random(), numpy.random.random()]
"""
SOURCES["seeded"] = """
import numpy, random
random.seed(1), random.random(), numpy.random.seed(2)
own = [random.Random(3), numpy.random.default_rng(2**100), numpy.random.RandomState(5)]
def draw(): return [each.random() for each in (random, numpy.random, *own)]
"""
SOURCES["unseeded"] = """
import numpy, random, time
random.seed(int(time.time())), numpy.random.seed()
own = [random.Random(), numpy.random.default_rng(), numpy.random.RandomState()]
own[2].standard_normal()
def draw():
    drawn = [own[2].standard_normal(), own[1].spawn(1)[0].random()]
    return drawn + [each.random() for each in (random, numpy.random, *own)]
"""
SOURCES["traced"] = """
import warnings
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter
warnings.simplefilter("always")
exporter = ConsoleSpanExporter(out=open("spans", "a"), formatter=lambda span: f"{span.name}\\n")
provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=600_000))
def trace(name): provider.get_tracer(__name__).start_span(name).end()
trace("at import")
"""
SOURCES["syslog"] = """
import logging.handlers
logger = logging.getLogger("app")
logger.addHandler(logging.handlers.SysLogHandler("log"))
"""
SOURCES["outage"] = """
import contextlib, sqlite3
with contextlib.closing(sqlite3.connect("db")) as database:
    database.execute("select * from flags")
"""
SOURCES["connects_later"] = """
import os, signal, socket, threading
wanted = threading.Event()
def work():
    global kept
    wanted.wait()
    listener = socket.create_server(("127.0.0.1", 0))
    kept = socket.create_connection(listener.getsockname())
    print("connected")
    threading.Event().wait()
def start(): threading.Thread(target=work, daemon=True).start()
def start_again(): wanted.clear(), start()
def read(): return "kept" in globals() and kept.recv(1, socket.MSG_DONTWAIT).decode()
signal.signal(signal.SIGUSR1, lambda *_: wanted.set())
os.register_at_fork(after_in_child=start_again)
start()
def ask(): os.kill(os.getppid(), signal.SIGUSR1)
"""


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    daemon = Daemon(tmp_path_factory.mktemp("preload"))
    for name, source in SOURCES.items():
        write(daemon.folder / name / "heavy.py", source + LOOK)
        daemon.add_app(name, app={"path": str(daemon.folder / name), "preload": ["heavy"]})
    yield daemon.start()
    daemon.close()
    assert "Warning" not in daemon.log


def call(daemon, app, function, *params):
    with Client(daemon.socket, app=app) as client:
        task = daemon.run(f"heavy:{function}", *params, client=client)
    assert (task.error, task.output) == (None, "")
    return task.result


@pytest.mark.parametrize("app", REFUSALS)
def test_a_preload_is_judged_by_what_a_fork_leaves(daemon, app):
    if refusal := REFUSALS[app][1]:
        with Client(daemon.socket, app=app) as client:
            client.exec("os:getpid")
        daemon.wait_for_log(f"Refused app.preload of app {app},.*heavy {refusal}")
    else:
        assert call(daemon, app, "is_preloaded")


def test_numpy_and_pandas(daemon):
    assert call(daemon, "numeric", "is_preloaded")
    assert [call(daemon, "numeric", "multiply") for _ in range(2)] == [300**3] * 2
    assert len({number for _ in range(3) for number in call(daemon, "numeric", "draw")}) == 6
    assert len((daemon.folder / "numeric/imports").read_text().split()) == 1


def test_a_seed_that_the_app_chose_gives_what_it_gives_in_a_script(daemon):
    argv = [sys.executable, "-c", "import heavy; print(heavy.draw())"]
    in_a_script = json.loads(subprocess.check_output(argv, cwd=daemon.folder / "seeded"))
    assert [call(daemon, "seeded", "draw") for _ in range(2)] == [in_a_script] * 2
    assert call(daemon, "seeded", "is_preloaded")


def test_every_other_generator_is_seeded_anew(daemon):
    assert len({number for _ in range(3) for number in call(daemon, "unseeded", "draw")}) == 21
    assert call(daemon, "unseeded", "is_preloaded")


def test_the_spans_of_each_run_are_exported_once(daemon):
    for name in ("one", "two", "three"):
        call(daemon, "traced", "trace", name)
    assert call(daemon, "traced", "is_preloaded")
    assert (daemon.folder / "traced/spans").read_text() == "one\ntwo\nthree\n"


def test_a_connection_that_a_thread_makes_in_the_fork_server_is_not_shared(daemon):
    call(daemon, "connects_later", "ask")
    daemon.wait_for_log("fork server . connected")
    call(daemon, "connects_later", "is_preloaded")  # This takes the spare that was forked before.
    assert call(daemon, "connects_later", "read") == ""


def test_runs_may_share_a_connection_to_syslog(daemon):
    with (
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as syslog,
        contextlib.chdir(daemon.folder / "syslog"),
    ):
        syslog.bind("log")
        call(daemon, "syslog", "logger.error", "sent")
        assert syslog.recv(100, socket.MSG_DONTWAIT) == b"<11>sent\0"
        assert call(daemon, "syslog", "is_preloaded")


def test_a_preload_is_tried_again_after_an_outage(daemon):
    with Client(daemon.socket, app="outage") as client:
        assert "no such table" in daemon.run("heavy:is_preloaded", client=client).error
    with contextlib.closing(sqlite3.connect(daemon.folder / "outage/db")) as database:
        database.execute("create table flags (name)")
    assert call(daemon, "outage", "is_preloaded")
