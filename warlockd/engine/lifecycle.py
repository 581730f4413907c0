"""How a task moves from state to state. Pure: each function returns the task as it next stands."""

import math

from msgspec.structs import replace

from warlockd.config.resolved import RetryPolicy
from warlockd.model import MAX_SECONDS, Status
from warlockd.store.records import Kind, Payload, Task


def begun(task: Task, now: float) -> Task:
    """Its next run starts."""
    due = task.due
    if task.period and not task.attempts:
        due += max(0, (now - due) // task.period) * task.period  # Missed periods collapse into this run.
    return replace(
        task,
        status=Status.RUNNING,
        due=due,
        started=now,
        changed=now,
        start_at=None,
        attempts=task.attempts + 1,
        runs=task.runs + 1,
    )


def retry_delay(policy: RetryPolicy, task: Task, work: Payload, status: Status) -> float | None:
    """Seconds until the next run, or None when the execution is over."""
    if task.cancelling or task.kind is Kind.HANDLER:
        return None
    if status is Status.INTERRUPTED:
        return 0 if work.rerun_interrupted else None
    retries = policy.retries if work.retries is None else work.retries
    if status is not Status.ERROR or task.attempts > retries:
        return None
    try:
        return min(policy.delay * math.pow(policy.backoff, task.attempts - 1), MAX_SECONDS)
    except OverflowError:
        return MAX_SECONDS if policy.delay else 0


def awaiting_retry(task: Task, delay: float, now: float) -> Task:
    # The scheduler keeps the time for its own executions, which do not outlive the daemon.
    start_at = None if task.kind.is_scheduled else now + delay
    return replace(task, status=Status.PENDING, start_at=start_at, relative=True, changed=now)


def concluded(task: Task, status: Status, now: float) -> Task:
    """Its execution is over. An interval goes on to its next, whatever became of this one."""
    if task.period and not task.cancelling:
        return renewed(task, task.due + task.period, now)
    return replace(task, status=status, start_at=None, changed=now, cancelling=False)


def cancelled(task: Task, now: float) -> Task:
    """One that is running stays so until its process has gone."""
    marked = replace(task, cancelling=True)
    return marked if task.status is Status.RUNNING else concluded(marked, Status.CANCELLED, now)


def renewed(task: Task, due: float, now: float) -> Task:
    """It has a new execution ahead of it."""
    return replace(
        task,
        status=Status.PENDING,
        execution=task.execution + 1,
        attempts=0,
        due=due,
        start_at=due,
        relative=True,
        changed=now,
    )


def shifted(task: Task, seconds: float) -> Task:
    """The clock has been stepped during its run. The run keeps its length, and an interval its pace."""
    due = task.due + seconds if task.period and seconds < 0 else task.due
    return replace(
        task, due=due, changed=task.changed + seconds, started=task.started and task.started + seconds
    )
