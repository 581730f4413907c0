"""The real daemon, with real runs, on a clock that stands still until it is moved."""

import json
import mmap
import os
import signal
import struct
import traceback

from tests.support.daemon import APP
from tests.support.schedules import witnessed
from tests.support.waiting import until
from warlockd import Client
from warlockd.config.load import ConfigSource
from warlockd.daemon.daemon import Daemon
from warlockd.engine import lifecycle
from warlockd.host.clock import Clock


class StillClock(Clock):
    """Shared with the processes that are forked from this one."""

    def __init__(self, wall):
        self._times = mmap.mmap(-1, 16)
        self.move(wall, 0)

    def wall(self):
        return struct.unpack("dd", self._times)[0]

    def monotonic(self):
        return struct.unpack("dd", self._times)[1]

    def move(self, wall, monotonic):
        self._times[:] = struct.pack("dd", self.wall() + wall, self.monotonic() + monotonic)


class Rig:
    """Each life of the daemon is a fork, which starts quickly and can really be killed."""

    def __init__(self, folder, wall):
        self.folder = folder
        self.clock = StillClock(wall)
        self.client = Client(str(folder / "socket"), app="main")
        self.pid = None
        self._seen = 0

    def configure(self, **settings):
        app = {"path": str(APP), "runtime_path": "state", "env": {"WITNESS": str(self.folder / "witness")}}
        draft = self.folder / "draft"
        draft.write_text(json.dumps({"socket": {"path": "socket"}, "app": app, **settings}))
        draft.rename(self.folder / "agent.json")

    def start(self):
        ready, announce = os.pipe()
        if not (pid := os.fork()):
            try:
                lifecycle.MAX_JITTER = 0  # The model must know when a retry is due.
                source = ConfigSource(str(self.folder / "agent.json"), None)
                daemon = Daemon(source, source.load(), self.clock, str(self.folder / "log"))
                os.write(announce, b"!")
                daemon.serve()
                os._exit(0)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
        self.pid = pid
        os.close(announce)
        with open(ready, "rb") as pipe:
            assert pipe.read(1), "the daemon did not start"

    def stop(self, number):
        pid, self.pid = self.pid, None
        os.kill(pid, number)
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        self.client.close()
        assert code == (-number if number == signal.SIGKILL else 0)
        assert "Internal error" not in (log := (self.folder / "log").read_text()), log

    def move_clock(self, wall, monotonic):
        """The daemon is held meanwhile, so that it cannot read one clock before and the other after."""
        if self.pid:
            os.kill(self.pid, signal.SIGSTOP)
            os.waitpid(self.pid, os.WUNTRACED)
            self.clock.move(wall, monotonic)
            os.kill(self.pid, signal.SIGCONT)
        else:
            self.clock.move(wall, monotonic)

    def count_running(self):
        self.client.request("ping")
        self.client.request("ping")
        return len(self.client.request("tasks", where={"status": ["running"]}, limit=200)["items"])

    def await_end(self, run):
        """Until the daemon has recorded it."""

        def is_recorded():
            ended = self.client.request("runs", id=run.id)["items"]
            return ended and ended[0]["number"] == run.number

        until(is_recorded, "the run to end")

    def new_runs(self, alive):
        """Those that have started beside the `alive` that are known, in their own words."""
        count = self._seen + self.count_running() - alive
        until(lambda: len(witnessed(self.folder / "witness")) >= count, "the runs to begin")
        runs = witnessed(self.folder / "witness")
        for number, run in enumerate(runs[self._seen :], self._seen):
            run.number = sum(earlier.id == run.id for earlier in runs[: number + 1])
        new, self._seen = runs[self._seen :], len(runs)
        return new
