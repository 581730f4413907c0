"""How a task moves from status to status. Each function is pure, and returns the task as it next stands.

    pending --begun--> running --ended--> complete, error, timeout, interrupted or cancelled
       ^                  |                          |
       +-----ended--------+                          |    to a retry, or an interval's next period
       +-----renewed---------------------------------+    by `warlockd retry`

These rules hold for every kind of task. `admission.py` says what a pending one waits for.
"""

import math
from typing import NamedTuple

from msgspec.structs import replace

from warlockd.config.resolved import RetryPolicy
from warlockd.model import Status
from warlockd.store.records import Kind, Payload, Run, Task

HANDLER_RETRIES = 5
MAX_JITTER = 0.1
"""The part of a retry's delay that may be added to it, so that tasks which failed together drift apart."""


class Ending(NamedTuple):
    """The end of a run, or of a task that was cancelled while it was pending."""

    task: Task
    run: Run | None = None
    retry_delay: float | None = None
    """Seconds until the next attempt. None if the execution is over."""

    @property
    def status(self) -> Status | None:
        """How the execution ended, if it has. An interval is pending again by then."""
        if self.retry_delay is not None:
            return None
        return self.run.status if self.run else self.task.status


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
        waiting_for=None,
        attempts=task.attempts + 1,
        runs=task.runs + 1,
    )


def current_run(task: Task) -> Run:
    """The run of a running task, with nothing known of its end."""
    return Run(task.runs, task.execution, task.attempts, task.due, task.started or task.changed)


def ended(task: Task, payload: Payload, run: Run, policy: RetryPolicy, now: float, chance: float) -> Ending:
    """Its run has ended, in the way that `run` says. `chance` is a random number from 0 to 1."""
    status = Status.CANCELLED if task.cancelling else run.status
    run = replace(run, finished=now, status=status)
    delay = None if status is Status.COMPLETE else _retry_delay(policy, task, payload, status, chance)
    if delay is None:
        return Ending(_concluded(task, status, now), run)
    return Ending(
        replace(task, status=Status.PENDING, start_at=now + delay, relative=True, changed=now), run, delay
    )


def set_aside(task: Task, gate: str, now: float) -> Task:
    """Its run is over, and it waits at that gate until `ended` can be given its retry policy."""
    return replace(task, status=Status.PENDING, start_at=now, waiting_for=gate, changed=now)


def overwritten(task: Task, now: float) -> Task:
    """Another task takes its tag. A run that is under way goes on, and is its last."""
    return replace(task, replaced=True) if task.status is Status.RUNNING else cancelled(task, now)


def has_future(task: Task) -> bool:
    """Whether an unfinished task may still get a retry or a further period, and so keeps its tag."""
    return not task.cancelling and not task.replaced


def cancelled(task: Task, now: float) -> Task:
    """A running task stays so until its process has gone."""
    marked = replace(task, cancelling=True)
    return marked if task.status is Status.RUNNING else _concluded(marked, Status.CANCELLED, now)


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


def waiting_since(task: Task) -> float:
    """When a pending task could first have started. A task submitted for a past time was not late then."""
    start_at = task.changed if task.start_at is None else task.start_at
    return start_at if task.kind.is_scheduled else max(start_at, task.changed)


def _retry_delay(
    policy: RetryPolicy, task: Task, payload: Payload, status: Status, chance: float
) -> float | None:
    if not has_future(task):
        return None
    if status is Status.INTERRUPTED and payload.rerun_interrupted:
        return 0
    retries = policy.retries if payload.retries is None else payload.retries
    if task.kind is Kind.HANDLER:
        retries = HANDLER_RETRIES
    if task.attempts > retries or not _is_retried(task, payload, status):
        return None
    try:
        delay = policy.delay * math.pow(policy.backoff, task.attempts - 1)
    except OverflowError:
        delay = policy.max_delay if policy.delay else 0
    # The jitter comes last, or all retries that have reached the cap would fall due together.
    return min(delay, policy.max_delay) * (1 + MAX_JITTER * chance)


def _is_retried(task: Task, payload: Payload, status: Status) -> bool:
    if status is Status.INTERRUPTED:
        return not task.kind.is_scheduled  # Catch-up decides what becomes of a schedule's.
    if status is Status.TIMEOUT:
        return payload.retry_timeouts or task.kind is Kind.HANDLER
    return status is Status.ERROR


def _concluded(task: Task, status: Status, now: float) -> Task:
    """Its execution is over. An interval goes on to its next, whatever became of this one."""
    if task.period and has_future(task):
        return renewed(task, task.due + task.period, now)
    return replace(
        task, status=status, start_at=None, waiting_for=None, changed=now, cancelling=False, replaced=False
    )
