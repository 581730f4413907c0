"""Drives a daemon at random, and checks each start: python -m tests.faults.model.machine EXAMPLES

It forks, so it needs a process without threads.
"""

import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from jobs_schedules import FAIL, SUCCEED

from tests.faults.model.expectations import BOOT_DELAY, PERIODS, RETRY_DELAY, Schedule, Settings, Task
from tests.faults.model.rig import Rig
from tests.support.schedules import at, schedule

LIMIT, QUEUES = 2, {"single": 1}
TAGS = ("a", "b", "c")
MOST_RUNNING = 4
"""Of one schedule, so that schedules never want for a slot."""

SECONDS = st.sampled_from([60, 20, 1, 59, 90, 130, 300, 1000, 3600, 15000])
SETTINGS = st.builds(
    Settings,
    when=st.sampled_from(list(PERIODS)),
    overlap=st.sampled_from(["skip", "queue", "allow"]),
    catchup=st.sampled_from([True, True, True, False]),
    catchup_max_age=st.sampled_from([0, 0, 40, 200]),
    catchup_buffer=st.sampled_from([0, 0, 30]),
    catchup_rerun_interrupted=st.booleans(),
)
EDITS = st.dictionaries(st.sampled_from(TAGS), SETTINGS, max_size=1)
IS_ENABLED = st.sampled_from([True, True, True, True, False])
OPTIONS = st.fixed_dictionaries(
    {
        "tag": st.sampled_from([None, "shared"]),
        "priority": st.integers(0, 1),
        "queue": st.sampled_from([None, "single"]),
        "retries": st.integers(0, 1),
        "rerun_interrupted": st.booleans(),
    }
)
CHOICE = st.integers(0, 11)


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.rig = Rig(Path(tempfile.mkdtemp()), at("11:58:30"))
        self.client = self.rig.client
        self.latest_time = self.now
        self.elapsed = 0
        self.is_enabled = True
        self.schedules = {tag: Schedule(self.now) for tag in TAGS}
        self.tasks = {}

    @property
    def now(self):
        return self.rig.clock.wall()

    @property
    def runs(self):
        of_tasks = [task.run for task in self.tasks.values() if task.run]
        return of_tasks + [run for each in self.schedules.values() for run in each.running]

    @initialize(first=st.fixed_dictionaries(dict.fromkeys(TAGS, SETTINGS)))
    def begin(self, first):
        self.configure(first, True)
        self.start()

    @rule(form=st.sampled_from(["delay", "at", "every"]), seconds=st.just(0) | SECONDS, options=OPTIONS)
    def submit(self, form, seconds, options):
        form = form if seconds else "delay"
        for holder in self.tasks.values():
            if holder.keeps_its_tag and options["tag"] and holder.options["tag"]:
                holder.overwrite()
        timing = {form: self.now + seconds if form == "at" else seconds}
        fields = {"action": "jobs_schedules:hold", "app": "main", "overwrite": True, **timing, **options}
        fields["env"] = {"NUMBER": str(len(self.tasks))} if form == "every" else {}  # No two are identical.
        [task_id] = self.client.request("submit", **fields)["ids"]
        self.tasks[task_id] = Task(form, seconds, self.now, self.elapsed, options)

    @precondition(lambda self: self.tasks)
    @rule(choice=CHOICE)
    def cancel(self, choice):
        task_id, task = pick(list(self.tasks.items()), choice)
        is_live = task.status in ("pending", "running")
        assert self.client.cancel_task(task_id) is is_live
        if task.run:
            self.rig.await_end(task.run)
        if is_live:
            task.run_ended("cancelled", self.elapsed)

    @precondition(lambda self: self.runs)
    @rule(choice=CHOICE, fails=st.booleans())
    def finish(self, choice, fails):
        self.end(pick(self.runs, choice), fails)

    @rule(seconds=SECONDS)
    def wait(self, seconds):
        self.move(seconds, seconds)

    @rule(seconds=SECONDS, sign=st.sampled_from([1, -1]))
    def step_clock(self, seconds, sign):
        self.move(sign * seconds, 0)

    @rule(seconds=SECONDS, restarts=st.booleans())
    def live_it_again(self, seconds, restarts):
        """Chance alone seldom brings an idle schedule back to an occurrence that it has run."""
        for each in self.schedules.values():
            while each.running:
                self.end(each.running[0], fails=False)
                self.every_start_is_as_the_rules_say()
        if restarts:
            self.restart(signal.SIGTERM, -seconds, {}, self.is_enabled)
        else:
            self.move(-seconds, 0)
        self.every_start_is_as_the_rules_say()
        self.move(seconds, seconds)

    @rule(tag=st.sampled_from(TAGS), paused=st.sampled_from([False, False, True]))
    def pause(self, tag, paused):
        self.client.request("pause" if paused else "resume", name=tag)
        self.schedules[tag].set_paused(paused)

    @rule(edits=EDITS, is_enabled=IS_ENABLED)
    def reload(self, edits, is_enabled):
        self.configure(edits, is_enabled)
        assert not self.client.request("reload")["problems"]

    @rule(
        number=st.sampled_from([signal.SIGKILL, signal.SIGTERM]),
        outage=SECONDS | st.sampled_from([0, 0, -130, -15000]),
        edits=st.just({}) | EDITS,
        is_enabled=IS_ENABLED,
    )
    def restart(self, number, outage, edits, is_enabled):
        self.rig.stop(number)
        for each in self.schedules.values():
            each.daemon_stops()
            each.is_history_in_doubt |= outage < 0
        # A daemon that stops sees its runs end. After a kill, a retry's delay begins at the next start.
        ended = self.elapsed + (max(0, outage) if number == signal.SIGKILL else 0)
        for task in self.tasks.values():
            task.slack += max(0, -outage)
            if task.run:
                task.run_ended("interrupted", ended)
        self.move(outage, 0)
        self.configure(edits, is_enabled)
        self.start()

    @invariant()
    def every_start_is_as_the_rules_say(self):
        started = []
        for run in self.rig.new_runs(len(self.runs)):
            if task := self.tasks.get(run.id):
                task.run_started(run, self.now, self.elapsed)
                started.append(task)
            else:
                self.schedules[run.tag].run_started(run, self.latest_time)
        for tag, each in self.schedules.items():
            assert not each.must_start, f"dropped: {tag} {each.must_start}"
        self.check_slots(started)

    @invariant()
    def nothing_acknowledged_is_lost(self):
        for task_id, task in self.tasks.items():
            assert self.client.get(task_id).status == task.status

    def check_slots(self, started):
        queues = [task.options["queue"] for task in self.tasks.values() if task.run]
        assert len(queues) <= LIMIT, "over the limit"
        assert all(queues.count(name) <= most for name, most in QUEUES.items()), "over a queue's cap"
        tags = [task.options["tag"] for task in self.tasks.values() if task.run and task.options["tag"]]
        assert len(tags) <= 1, "beside the run that it overwrote"
        for task in self.tasks.values():
            queue, priority = task.options["queue"], task.options["priority"]
            if task.options["tag"] in tags:
                continue
            if task.is_overdue(self.now, self.elapsed) and queues.count(queue) < QUEUES.get(queue, LIMIT + 1):
                assert len(queues) == LIMIT, f"left waiting beside a free slot: {vars(task)}"
                assert all(each.options["priority"] >= priority for each in started), "overtaken"

    def configure(self, edits, is_enabled):
        for tag, each in self.schedules.items():
            each.configure(edits.get(tag, each.settings), self.now, is_up=bool(self.rig.pid))
            if self.rig.pid and is_enabled and not self.is_enabled:
                each.record(each.last_due(self.now))
            elif not self.rig.pid and not (is_enabled and self.is_enabled):
                each.recorded = None
        self.is_enabled = is_enabled
        self.rig.configure(
            schedule=[
                schedule(tag, job="hold", retries=0, **each.settings._asdict())
                for tag, each in self.schedules.items()
            ],
            process={
                "limit": LIMIT,
                "schedule_limit": 4 * MOST_RUNNING,
                "queues": QUEUES,
                "timeout": 0,
                "exit_wait": 0,
            },
            task={
                "boot_delay": BOOT_DELAY,
                "retry": RETRY_DELAY,
                "max_retry_delay": RETRY_DELAY,
                "keep": "999d",
                "catchup": {"enabled": is_enabled},
            },
        )

    def start(self):
        self.rig.start()
        self.every_start_is_as_the_rules_say()
        for each in self.schedules.values():
            each.daemon_starts(self.now, self.is_enabled)
        self.move(BOOT_DELAY, BOOT_DELAY)

    def end(self, run, fails):
        os.kill(run.pid, FAIL if fails else SUCCEED)
        self.rig.await_end(run)
        if task := self.tasks.get(run.id):
            task.run_ended("error" if fails else "complete", self.elapsed)
        else:
            self.schedules[run.tag].run_ended(run)

    def move(self, wall, monotonic):
        for each in self.schedules.values():
            if len(each.running) >= MOST_RUNNING:
                self.end(each.running[0], fails=False)
        self.rig.move_clock(wall, monotonic)
        self.elapsed += max(0, wall)
        self.latest_time = max(self.latest_time, self.now)
        for each in self.schedules.values() if self.rig.pid else ():
            each.clock_reads(self.now)

    def teardown(self):
        try:
            if self.rig.pid:
                self.rig.stop(signal.SIGTERM)
        finally:
            shutil.rmtree(self.rig.folder)
        print(".", end="", flush=True)


def pick(items, choice):
    return items[choice % len(items)]


if __name__ == "__main__":
    run_state_machine_as_test(
        Machine,
        settings=settings(
            max_examples=int(sys.argv[1]),
            stateful_step_count=40,
            derandomize=True,
            deadline=None,
            phases=[Phase.generate],  # Shrinking would start thousands of daemons.
            suppress_health_check=list(HealthCheck),
        ),
    )
