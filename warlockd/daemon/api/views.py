"""Tasks, runs and schedules as clients see them."""

import msgspec

from warlockd.daemon.schedules import Schedule
from warlockd.daemon.shared import Shared
from warlockd.model import Status
from warlockd.store.records import Kind, Run, Task

View = dict[str, object]


def task_view(shared: Shared, task: Task, run: Run | None, output: str | None = None) -> View:
    """`run` is the last that ended, and `output` what a run that is under way has printed."""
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
        **({} if output is None else {"output": output}),
        "kind": task.kind,
        "name": task.qualified_tag or task.action,
        "app": task.app or None,
        "user": shared.access.name_of(task.owner),
        "queue": task.queue if task.queue and task.kind is not Kind.HANDLER else None,
        "priority": task.priority,
        "period": task.period,
        "submitted": task.submitted,
        "next_run": task.start_at,
    }


def run_view(run: Run) -> View:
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


def _outcome(run: Run | None) -> View:
    return {
        "exit_code": run and run.exit_code,
        "result": msgspec.Raw(run.result) if run and run.result else None,
        "error": run and run.error,
        "output": run.output if run else "",
        "cpu": run and run.cpu,
        "memory": run and run.memory,
    }


def schedule_view(schedule: Schedule) -> View:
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
        "active": [execution.task.id for execution in schedule.executions],
        "last_success": state.last_success,
        "recent": [msgspec.structs.asdict(result) for result in state.recent],
    }
