"""Tasks, runs and schedules in a few words, the same in every command."""

import signal
from datetime import datetime
from typing import NamedTuple

from warlockd.cli.render import terminal
from warlockd.cli.render.table import Line
from warlockd.cli.render.terminal import Styled
from warlockd.client.results import Json, Run, Task
from warlockd.model import Status, format_duration, format_size
from warlockd.protocol import SHORT_ID
from warlockd.schedule.words import count

_ENDINGS = {
    Status.COMPLETE: "completed",
    Status.ERROR: "failed",
    Status.TIMEOUT: "timed out",
    Status.CANCELLED: "was cancelled",
    Status.INTERRUPTED: "was interrupted",
}


class Clock(NamedTuple):
    """The daemon's idea of now, and the zone that times are told in."""

    now: float
    timezone: str

    @classmethod
    def of(cls, answer: Json) -> "Clock":
        return cls(answer["now"], answer["timezone"])

    def relative(self, at: float | datetime) -> str:
        told = terminal.format_relative(_seconds(at), self.now)
        return "just now" if told == "now" and _seconds(at) < self.now else told

    def exact(self, at: float | datetime) -> str:
        return terminal.format_moment(_seconds(at), self.timezone)

    def spoken(self, at: float | datetime) -> str:
        """Such as "today at 02:30" or "on Thu 7 Mar 2030 at 14:00:05"."""
        local, today = (terminal.local_time(each, self.timezone) for each in (_seconds(at), self.now))
        near = {-1: "yesterday", 0: "today", 1: "tomorrow"}.get((local.date() - today.date()).days)
        day = near or f"on {local:%a} {local.day} {local:%b %Y}"
        return f"{day} at {terminal.format_clock(_seconds(at), self.timezone)}"

    def since(self, at: float | datetime) -> str:
        return format_duration(max(round(self.now - _seconds(at)), 0))


def short(task_id: str) -> str:
    return task_id[:SHORT_ID]


def ending(status: str) -> str:
    return _ENDINGS[Status(status)]


def took(run: Task | Run) -> str | None:
    if run.started and run.finished:
        return format_duration(max((run.finished - run.started).total_seconds(), 0))
    return None


def cause(run: Task | Run) -> str:
    """The line of an error that says most: a traceback's last."""
    return terminal.lines_of((run.error or "").strip())[-1]


def usage(run: Task | Run) -> list[str]:
    facts = []
    if run.exit_code is not None:
        name = signal.strsignal(-run.exit_code) if run.exit_code < 0 else None
        facts.append(f"signal {-run.exit_code} ({name})" if name else f"exit {run.exit_code}")
    if run.cpu is not None:
        facts.append(f"{format_duration(run.cpu)} of CPU")
    if run.memory is not None:
        facts.append(f"{format_size(run.memory)} of memory at its peak")
    return facts


def outcome(task: Task) -> str:
    """For a task that is over: such as "failed after 1.2s, on attempt 3"."""
    length = f" {'in' if task.status is Status.COMPLETE else 'after'} {took(task)}" if took(task) else ""
    return ending(task.status) + length + (f", on attempt {task.attempts}" if task.attempts > 1 else "")


def prospect(task: Task, clock: Clock) -> str:
    """What a pending task is waiting for."""
    is_retry = task.attempts and task.error and not task.finished
    if task.next_run is None:
        return "awaiting a retry" if is_retry else "waiting to start"
    if task.next_run.timestamp() <= clock.now:
        return f"waiting for a slot, due {clock.relative(task.next_run)}"
    start = clock.relative(task.next_run)
    if is_retry:
        return f"retries {start}"
    return f"every {format_duration(task.period)}, next {start}" if task.period else f"starts {start}"


def sparkline(results: list[Json]) -> Line:
    """Oldest first. A bar's height is the execution's length. What did not complete has a mark instead."""
    *bars, failed, cancelled = list(terminal.drawable("▁▂▃▄▅▆▇█✕·", "__..--==xo"))
    longest = max((each["seconds"] for each in results if each["status"] == Status.COMPLETE), default=0)
    line = []
    for result in results:
        status = Status(result["status"])
        if status is Status.COMPLETE:
            mark = bars[round(result["seconds"] / (longest or 1) * (len(bars) - 1))]
        else:
            mark = failed if status.is_failure else cancelled
        line.append(Styled(mark, terminal.status_cell(status).style))
    return line


def backlog(report: Json) -> str | None:
    waiting = report["backlog"]
    at_least = "at least " if waiting["more"] else ""
    parts = [
        at_least + count(waiting["tasks"], "task") if waiting["tasks"] else "",
        count(waiting["schedules"], "schedule") if waiting["schedules"] else "",
    ]
    if not any(parts):
        return None
    longest = format_duration(max(round(waiting["seconds"]), 1))
    return f"{' and '.join(filter(None, parts))} waiting up to {longest} for a slot"


def _seconds(at: float | datetime) -> float:
    return at.timestamp() if isinstance(at, datetime) else at
