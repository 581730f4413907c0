"""A daemon with schedules, on a movable clock, and what its runs themselves say of their starts."""

import json
import os
import re
from datetime import UTC, datetime
from types import SimpleNamespace

from jobs_schedules import SUCCEED

from tests.support.daemon import timestamp
from tests.support.waiting import until

DAY = "2030-06-07"
"""A Friday."""


def at(moment):
    """From ISO 8601, or from a time of day on DAY."""
    return timestamp(moment if "T" in moment else f"{DAY}T{moment}")


def short(seconds):
    """The inverse of `at`."""
    text = datetime.fromtimestamp(seconds, UTC).isoformat().removesuffix("+00:00").removesuffix(":00")
    return text.removeprefix(f"{DAY}T")


def schedule(tag, when, job="note", **more):
    return {**({"tag": tag} if tag else {}), "when": when, "action": f"jobs_schedules:{job}", **more}


def witnessed(file):
    lines = file.read_text().split("\n")[:-1] if file.exists() else []
    return [SimpleNamespace(**json.loads(line)) for line in lines]


class Stage:
    def __init__(self, daemon):
        self.daemon = daemon
        self.client = daemon.client
        self.witness = daemon.folder / "witness"
        self.history_file = daemon.runtime / "schedule.db"
        self.env = {"WITNESS": str(self.witness)}
        self._seen = 0

    def configure(self, *schedules, catchup=True, task=None, **settings):
        catchup = {"enabled": catchup} if isinstance(catchup, bool) else {"enabled": True, **catchup}
        self.daemon.configure(
            schedule=schedules,
            app={"env": self.env},
            task={"catchup": catchup, **(task or {})},
            process={"exit_wait": 0, **settings.pop("process", {})},
            **settings,
        )

    def reload(self, *schedules, **settings):
        self.configure(*schedules, **settings)
        return self.client.request("reload")

    def start(self, moment):
        self.daemon.start(at=moment if "T" in moment else f"{DAY}T{moment}")

    def restart(self, moment):
        assert self.daemon.stop() == 0
        self.start(moment)

    def go_to(self, moment):
        """Lets time pass, and returns what has started, as `new` does."""
        self.daemon.advance(at(moment) - self.daemon.now())
        return self.new()

    def step_to(self, moment):
        self.daemon.step_clock(at(moment) - self.daemon.now())
        return self.new()

    def new(self):
        """The runs since the last call, sorted, as `tag due`, with a `*` on each catch-up."""
        return sorted(f"{run.tag} {short(run.due)}{'*' * run.catchup}" for run in self.new_runs())

    def new_runs(self):
        """It waits until each run has ended, or is being held."""
        until(self._is_quiet, "the runs to start and end")
        runs = witnessed(self.witness)
        new, self._seen = runs[self._seen :], len(runs)
        return new

    def release(self, tag, how=SUCCEED):
        """Ends the oldest run that is being held, and waits until the daemon knows."""
        running = {task["id"]: task["attempts"] for task in self.tasks("running")}
        run = next(
            run for run in witnessed(self.witness) if run.tag == tag and running.get(run.id) == run.attempt
        )
        os.kill(run.pid, how)
        until(lambda: run.id not in [task["id"] for task in self.tasks("running")])
        self.daemon.settle()

    def tasks(self, *statuses):
        return self.client.request("tasks", where={"status": statuses}, limit=200)["items"]

    def why(self, name):
        return self.client.request("schedule", name=name)

    def records(self):
        """Each history record, as `status due`."""
        return {
            name: f"{each['status']} {short(each['due'])}" for name, each in self.daemon.history().items()
        }

    def expect_log(self, level, message):
        """Word for word, but `...` stands for any text."""
        pattern = re.escape(message).replace(re.escape("..."), ".*")
        self.daemon.wait_for_log(rf"^\S+ \S+ {level} +{pattern}$")

    def _is_quiet(self):
        # A listing can fall between the end of one run and the start that follows it in the same turn.
        before = len(witnessed(self.witness))
        return (
            self._has_only_held_runs()
            and self._has_only_held_runs()
            and len(witnessed(self.witness)) == before
        )

    def _has_only_held_runs(self):
        self.daemon.settle()
        running = self.tasks("running")
        started = {(run.id, run.attempt) for run in witnessed(self.witness)}
        return all(
            ":hold" in task["action"] and (task["id"], task["attempts"]) in started for task in running
        )
