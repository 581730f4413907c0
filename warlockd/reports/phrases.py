"""Short descriptions of tasks and runs, so that every report words them alike."""

import re
import signal
from typing import TYPE_CHECKING

from warlockd.client.results import Run, Task
from warlockd.model import Status, format_duration, format_size, headline
from warlockd.protocol import SHORT_ID
from warlockd.reports.clock import Clock
from warlockd.schedule.words import count

if TYPE_CHECKING:
    from warlockd.replies import Schedule

_ENDINGS = {
    Status.COMPLETE: "completed",
    Status.ERROR: "failed",
    Status.TIMEOUT: "timed out",
    Status.CANCELLED: "was cancelled",
    Status.INTERRUPTED: "was interrupted",
}


def short(task_id: str) -> str:
    return task_id[:SHORT_ID]


def ending(status: str) -> str:
    return _ENDINGS[Status(status)]


def took(run: Task | Run) -> str | None:
    if run.started and run.finished:
        return format_duration(max((run.finished - run.started).total_seconds(), 0))
    return None


def cause(run: Task | Run) -> str:
    """The run's error in one line."""
    return lines_of(headline((run.error or "").rstrip()).strip())[-1]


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
    """How a task ended, such as "failed after 1.2s, on attempt 3"."""
    length = f" {'in' if task.status is Status.COMPLETE else 'after'} {took(task)}" if took(task) else ""
    return ending(task.status) + length + (f", on attempt {task.attempts}" if task.attempts > 1 else "")


def prospect(task: Task, clock: Clock) -> str:
    """What a pending task is waiting for."""
    is_retry = task.attempts and task.error and not task.finished
    if task.next_run is None:
        return "awaiting a retry" if is_retry else "waiting to start"
    if task.next_run.timestamp() <= clock.now:
        return f"waiting for {task.waiting_for or 'a slot'}, due {clock.relative(task.next_run)}"
    start = clock.relative(task.next_run)
    if is_retry:
        return f"retries {start}"
    return f"every {format_duration(task.period)}, next {start}" if task.period else f"starts {start}"


def missed(schedule: "Schedule", clock: Clock) -> str | None:
    """What a schedule missed while the daemon was stopped, such as "3 occurrences, the last 2h ago"."""
    if not (lost := schedule.get("missed")):
        return None
    which = "the last due" if lost["number"] > 1 else "due"
    since = "; it has run since" if lost["has_run_since"] else ""
    return f"{count(lost['number'], 'occurrence')}, {which} {clock.relative(lost['last'])}{since}"


def lines_of(text: str) -> list[str]:
    """Splits at carriage returns too, so that each state of a progress bar is a line."""
    return re.split(r"\r+\n?|\n", text)
