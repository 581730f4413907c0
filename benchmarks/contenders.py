"""Each queue behind one interface, with two slots, its task preloaded, and every submission synced."""

import importlib
import json
import sys
from datetime import UTC, datetime

from benchmarks.rig import APPS
from tests.support.waiting import until
from warlockd import Client

SLOTS = 2


class Warlockd:
    name = "warlockd"

    def __init__(self, rig, **settings):
        self.rig = rig
        self.socket = str(rig.folder / "warlockd.sock")
        self.client = Client(self.socket, connect_timeout=60)
        self.config_file = rig.folder / "configs" / "agent.json"
        self.config_file.parent.mkdir()
        self.configure(**settings)
        self.start()

    def configure(self, app=None, **settings):
        config = {
            "socket": {"path": self.socket},
            "app": {
                "runtime_path": "../state",
                **({"path": str(APPS), "preload": ["work"]} if app is None else app),
            },
            "process": {"limit": SLOTS},
        }
        draft = self.rig.folder / "draft"
        draft.write_text(json.dumps(config | settings))
        draft.rename(self.config_file)

    def start(self):
        self.process = self.rig.spawn(sys.executable, "-m", "warlockd", "run", "--config", self.config_file)
        self.client.connect()

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def submit(self):
        self.client.exec("work:stamp", [self.rig.pipe])

    def submit_at(self, due):
        self.client.schedule(datetime.fromtimestamp(due, UTC), "work:stamp", [self.rig.pipe, due])


class _Peer:
    module = None
    uses_redis = True

    def __init__(self, rig):
        self.rig = rig
        if self.uses_redis:
            socket = rig.folder / "redis.sock"
            durable = ("--appendonly", "yes", "--appendfsync", "always", "--save", "")
            rig.spawn("redis-server", "--port", "0", "--unixsocket", socket, "--dir", rig.folder, *durable)
            until(socket.exists)
        sys.modules.pop(self.module, None)  # It reads the rig's folder as it is imported.
        self.app = importlib.import_module(self.module)
        self.start_workers()


class RQ(_Peer):
    name = "RQ"
    module = "rq_app"

    def start_workers(self):
        for _ in range(SLOTS):
            self.rig.spawn(sys.executable, "rq_app.py")
        until(lambda: self.app.rq.Worker.count(self.app.redis) == SLOTS)

    def submit(self):
        self.app.queue.enqueue("work.stamp", self.rig.pipe, result_ttl=0)

    def submit_at(self, due):
        self.app.queue.enqueue_at(
            datetime.fromtimestamp(due, UTC), "work.stamp", self.rig.pipe, due, result_ttl=0
        )


class Huey(_Peer):
    name = "Huey"
    module = "huey_app"
    uses_redis = False

    def start_workers(self):
        polling = ("--delay", "0.001", "--max-delay", "0.001")
        consumer = ("-m", "huey.bin.huey_consumer", "huey_app.huey", "-k", "process", "-w", str(SLOTS))
        self.rig.spawn(sys.executable, *consumer, *polling)

    def submit(self):
        self.app.stamp(self.rig.pipe)

    def submit_at(self, due):
        self.app.stamp.schedule((self.rig.pipe, due), eta=datetime.fromtimestamp(due, UTC))


class Dramatiq(_Peer):
    name = "Dramatiq"
    module = "dramatiq_app"

    def start_workers(self):
        workers = ("--processes", str(SLOTS), "--threads", "1")
        self.rig.spawn(
            sys.executable, "-m", "dramatiq", "dramatiq_app", *workers, dramatiq_worker_timeout="1"
        )

    def submit(self):
        self.app.stamp.send(self.rig.pipe)

    def submit_at(self, due):
        delay = datetime.fromtimestamp(due, UTC) - datetime.now(UTC)
        self.app.stamp.send_with_options(args=(self.rig.pipe, due), delay=delay)


class Celery(_Peer):
    name = "Celery"
    module = "celery_app"

    def start_workers(self):
        alone = ("--without-gossip", "--without-mingle", "--without-heartbeat")
        worker = ("-m", "celery", "-A", "celery_app", "worker", "-c", str(SLOTS), "-l", "info")
        self.rig.spawn(sys.executable, *worker, *alone, C_FORCE_ROOT="1")

    def submit(self):
        self.app.stamp.delay(self.rig.pipe)

    def submit_at(self, due):
        self.app.stamp.apply_async((self.rig.pipe, due), eta=datetime.fromtimestamp(due, UTC))


ALL = [Warlockd, RQ, Huey, Dramatiq, Celery]
