"""Tasks, runs and schedules as clients see them."""

from typing import cast

import msgspec
from msgspec.structs import asdict

from warlockd import replies
from warlockd.daemon.api.requests import NULL
from warlockd.engine.schedules import Schedule
from warlockd.model import Status
from warlockd.schedule.decision import Decision
from warlockd.store.records import Kind, Mark, Payload, Run, Task


def task_view(task: Task, run: Run | None, user: str, waiting_for: str | None = None) -> replies.Task:
    """`run` is the last that has ended. `waiting_for` is what holds the task up, in words."""
    if task.status is Status.RUNNING or (run and run.execution != task.execution and not task.period):
        run = None
    between_executions = task.kind is Kind.INTERVAL and not task.attempts
    finished = task.changed if task.status.is_over else None
    if run and between_executions:
        finished = run.finished
    return {
        "id": task.id,
        "tag": task.tag,
        "action": task.action,
        "status": task.status,
        "due": task.due,
        "started": task.started if task.attempts or run else None,
        "finished": finished,
        "attempts": run.attempt if run else task.attempts,
        **_outcome(run),
        "kind": task.kind,
        "name": task.qualified_tag or task.action,
        "app": task.app or None,
        "user": user,
        "queue": task.queue if task.queue and task.kind is not Kind.HANDLER else None,
        "priority": task.priority,
        "period": task.period,
        "submitted": task.submitted,
        "next_run": task.start_at,
        "waiting_for": waiting_for,
    }


def detail_view(view: replies.Task, payload: Payload) -> replies.TaskDetail:
    """Adds the arguments. Nothing else of a payload is ever shown, since its environment holds secrets."""
    detail = {**view, "params": payload.params, "kwargs": payload.kwargs}
    if payload.params_types != NULL:
        detail["params_types"] = payload.params_types
    if payload.kwargs_types != NULL:
        detail["kwargs_types"] = payload.kwargs_types
    return cast(replies.TaskDetail, detail)


def run_view(run: Run) -> replies.Run:
    return {
        "number": run.number,
        "execution": run.execution,
        "attempt": run.attempt,
        "status": run.status,
        "due": run.due,
        "started": run.started,
        "finished": run.finished,
        **_outcome(run),
    }


def schedule_view(schedule: Schedule, executions: list[Task]) -> replies.Schedule:
    entry, state = schedule.entry, schedule.state
    return {
        "name": entry.name,
        "tag": entry.tag,
        "app": entry.app,
        "action": str(entry.action),
        "when": entry.when.text,
        "timezone": entry.when.timezone,
        "description": entry.when.describe(),
        "overlap": entry.overlap,
        "paused": state.paused,
        "next": schedule.next_start,
        "active": [task.id for task in executions],
        "last_success": state.last_success,
        "recent": [cast(replies.RecentResult, asdict(result)) for result in state.recent],
    }


def decision_view(decision: Decision) -> replies.Decision:
    return cast(replies.Decision, decision._asdict())


def mark_view(mark: Mark) -> replies.Mark:
    return cast(replies.Mark, asdict(mark))


def _outcome(run: Run | None) -> replies.Outcome:
    if not run:
        return {"exit_code": None, "result": None, "error": None, "output": "", "cpu": None, "memory": None}
    outcome: replies.Outcome = {
        "exit_code": run.exit_code,
        "result": msgspec.Raw(run.result) if run.result else None,
        "error": run.error,
        "output": run.output,
        "cpu": run.cpu,
        "memory": run.memory,
    }
    if run.result_types:
        outcome["result_types"] = msgspec.Raw(run.result_types)
    if run.error and not run.result and run.status is Status.COMPLETE:
        outcome["result_unavailable"] = True
    return outcome
