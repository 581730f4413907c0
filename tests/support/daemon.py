"""A real daemon in a folder of its own, with its log, its clocks and its command line at hand."""

import json
import os
import re
import signal
import struct
import subprocess
import sys
import threading
import time
from datetime import datetime
from pathlib import Path

from tests.support.waiting import PATIENCE
from warlockd import Client, History

SUPPORT = Path(__file__).parent
APP = SUPPORT / "app"
"""Has the module `jobs`. It is on the tests' own import path too."""


def timestamp(moment):
    """From ISO 8601 text, which is UTC unless it has an offset."""
    parsed = datetime.fromisoformat(moment)
    return (parsed if parsed.tzinfo else datetime.fromisoformat(f"{moment}+00:00")).timestamp()


class Daemon:
    def __init__(self, folder):
        self.folder = folder
        self.runtime = folder / "state"
        self.socket = str(folder / "warlockd.sock")
        self.config_file = folder / "agent.json"
        self.client = Client(self.socket)
        self.process = None
        self.lines = []
        """What this start of the daemon has logged."""
        self.faults = []
        self._offsets = [0.0, 0.0]
        self._clock_file = folder / "clock"
        self._is_shifted = False
        self._logged = threading.Condition()
        self.configure()

    def configure(self, **settings):
        """Replaces the config file. A table such as `app` is merged over what a test daemon needs."""
        config = {
            "socket": {"path": self.socket},
            "app": {"runtime_path": str(self.runtime)},
            "task": {"boot_delay": 0},
            "log": {"level": "debug"},
        }
        for name, value in settings.items():
            config[name] = {**config[name], **value} if name in config else value
        draft = self.folder / "draft"
        draft.write_text(json.dumps(config))
        draft.rename(self.config_file)

    def add_app(self, name, **settings):
        (self.folder / "conf.d").mkdir(exist_ok=True)
        (self.folder / "conf.d" / f"{name}.json").write_text(json.dumps(settings))

    def start(self, *, at=None, program=None, under=(), popen=None, **settings):
        """With `at`, its wall clock starts from that time, and both clocks can be moved.

        Its working directory, and so its main app's, is APP. `program` replaces `python -m warlockd`,
        and `under` is a command that goes before it.
        """
        if settings:
            self.configure(**settings)
        if at is not None:
            self._is_shifted = True
            self._shift(timestamp(at) - self.now(), 0)
        if self._is_shifted:
            argv = [sys.executable, SUPPORT / "shifted_daemon.py", self.config_file, self._clock_file]
        else:
            argv = [*(program or [sys.executable, "-m", "warlockd"]), "run", "--config", self.config_file]
        self.lines = []
        options = {"cwd": APP, "stdin": subprocess.DEVNULL, "stderr": subprocess.PIPE, **(popen or {})}
        self.process = subprocess.Popen([*under, *argv], **options)
        self._reader = threading.Thread(target=self._read_log, args=(self.process.stderr, self.lines))
        self._reader.start()
        self.wait_for_log(" is ready on ")
        return self

    def stop(self, number=signal.SIGTERM):
        """Returns its exit status."""
        self.process.send_signal(number)
        return self.wait()

    def kill(self):
        self.stop(signal.SIGKILL)

    def wait(self):
        status = self.process.wait(PATIENCE)
        self._reader.join()
        return status

    def close(self):
        self.client.close()
        if self.process:
            self.kill()
        assert not self.faults, self.log

    @property
    def pid(self):
        return self.process.pid

    @property
    def log(self):
        return "".join(self.lines)

    def wait_for_log(self, pattern, count=1):
        """The match in the `count`th line that has one."""
        matches, seen, deadline = [], 0, time.monotonic() + PATIENCE
        with self._logged:
            while True:
                matches += filter(None, (re.search(pattern, line) for line in self.lines[seen:]))
                if len(matches) >= count:
                    return matches[count - 1]
                seen, left = len(self.lines), deadline - time.monotonic()
                assert left > 0 and self.lines[-1:] != [""], (
                    f"{pattern!r} is not in the log:\n{self.log[-9000:]}"
                )
                self._logged.wait(left)

    def run(self, action, *params, client=None, **options):
        """The finished task."""
        client = client or self.client
        return client.wait(client.exec(action, params, **options), PATIENCE)

    def cli(self, *arguments, **options):
        """Runs `warlockd ARGUMENTS` against this daemon, and returns the finished process."""
        options = {"env": {**os.environ, "WARLOCKD_SOCKET": self.socket}, "cwd": APP, **options}
        argv = [sys.executable, "-m", "warlockd", *map(str, arguments)]
        return subprocess.run(argv, capture_output=True, text=True, timeout=PATIENCE, **options)

    def history(self):
        """The records in the history file, by tag or else by action."""
        history = History.open(self.runtime / "schedule.db")
        return {record["tag"] or record["action"]: record for record in history.all().values()}

    def now(self):
        return time.time() + self._offsets[0]

    def advance(self, seconds):
        """Lets time pass on both clocks. What has fallen due has been dealt with when this returns."""
        self._shift(seconds, seconds)
        self.settle()

    def advance_to(self, moment):
        self.advance(timestamp(moment) - self.now())

    def step_clock(self, seconds):
        """Moves the wall clock alone, as setting it or a suspend does."""
        self._shift(seconds, 0)
        self.settle()

    def settle(self):
        """Has the daemon go round its loop twice."""
        self.client.request("ping")
        self.client.request("ping")

    def _shift(self, wall, monotonic):
        assert self._is_shifted, "start the daemon with `at`"
        self._offsets = [self._offsets[0] + wall, self._offsets[1] + monotonic]
        self._clock_file.touch()
        with self._clock_file.open("r+b") as file:
            file.write(struct.pack("dd", *self._offsets))

    def _read_log(self, stream, lines):
        with stream:
            for line in stream:
                with self._logged:
                    lines.append(line.decode())
                    if b" Internal error" in line:
                        self.faults.append(line)
                    self._logged.notify_all()
        with self._logged:
            lines.append("")
            self._logged.notify_all()
