"""A real executor with real processes, on a loop and a clock that the test drives."""

import os
import subprocess
import sys
import time
from pathlib import Path

import msgspec

from tests.support.daemon import APP
from tests.support.waiting import PATIENCE
from warlockd.execution.executor import Executor
from warlockd.execution.output import Output
from warlockd.execution.specs import Job, ProcessSpec, RunSpec
from warlockd.host.clock import Clock
from warlockd.host.credentials import nameless_account
from warlockd.host.log import Log
from warlockd.host.loop import Loop
from warlockd.model import Level


def in_own_process(function, *params):
    """An executor reaps every child and adopts every orphan, so it cannot share a process with pytest."""
    source = (
        f"import runpy; runpy.run_path({function.__code__.co_filename!r})[{function.__name__!r}](*{params!r})"
    )
    root = Path(__file__).parents[2]
    done = subprocess.run([sys.executable, "-c", source], cwd=root, capture_output=True, timeout=3 * PATIENCE)
    assert done.returncode == 0, done.stderr.decode()[-3000:]


class StillClock(Clock):
    now = 0.0

    def monotonic(self):
        return self.now


class Observer:
    """Like the daemon's own observer, it refers to its run, and its output refers back to it."""

    def __init__(self, loop, log):
        self.output = Output(loop, log, "test", {}, self._on_text)
        self.run = self.outcome = None
        self.printed = ""

    def triggered(self, name, data, types):
        pass

    def warn(self, message):
        pass

    def ended(self, outcome):
        assert self.outcome is None
        self.outcome = outcome

    def _on_text(self, text):
        self.printed += text


class Rig:
    def __init__(self):
        self.clock = StillClock()
        self.loop = Loop(self.clock, _raise)
        self.log = Log(self.loop, Level.ERROR)
        self.executor = Executor(self.loop, self.log, None)

    def start(self, action, *params, timeout=100, python=sys.executable, is_held=False):
        account = nameless_account(os.geteuid(), os.getegid())
        process = ProcessSpec("", account, False, python, str(APP), (), None, (), (), 0, False)
        module, name = action.split(":")
        call = {"module": module, "attributes": [name]}
        raw = msgspec.Raw(msgspec.json.encode(params))
        job = Job("id", None, 0, 1, False, {}, {}, None, call, raw, msgspec.Raw(b"{}"))
        observer = Observer(self.loop, self.log)
        spec = RunSpec(process, job, timeout, "the test's timeout")
        observer.run = self.executor.start(spec, observer, is_held=is_held)
        return observer

    def turn_until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not (value := condition()):
            assert time.monotonic() < deadline, "the condition never became true"
            self.executor.reconcile()
            self.loop.turn(block=False)
            time.sleep(0.001)
        return value

    def outcome_of(self, observer):
        return self.turn_until(lambda: observer.outcome)

    def pid_of(self, observer):
        """Returns the runner's pid, once the task has printed it."""
        self.turn_until(lambda: observer.printed.endswith("\n"))
        return int(observer.printed.split()[-1])

    def hold_up(self, meanwhile, seconds):
        """Makes a turn last that long, so that its timers fire before what happens `meanwhile` is read."""
        reader, writer = os.pipe()

        def stall():
            self.loop.unwatch(reader)
            os.close(reader)
            meanwhile()
            self.clock.now += seconds

        os.close(writer)
        self.loop.watch(reader, stall)
        self.loop.turn(block=False)


def _raise(error):
    raise error
