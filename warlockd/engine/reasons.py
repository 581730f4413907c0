"""What a pending task waits for, in words."""

from warlockd.config.resolved import Config
from warlockd.engine import gates
from warlockd.engine.projects import awaited_project
from warlockd.store.records import SLOT, TIME, Task


def waiting_for(task: Task, config: Config) -> str | None:
    """The end of a sentence that begins "It waits for". None unless the task is pending."""
    if not task.waiting_for:
        return None
    if project := awaited_project(task, config):
        return f"the config of the project {project}: the daemon has another project's"
    if task.waiting_for == TIME:
        return "its next attempt" if task.attempts else "its next period" if task.runs else "its time"
    if task.waiting_for == SLOT or task.waiting_for.startswith(gates.PROJECT):
        return "a free slot"
    if task.waiting_for.startswith(gates.QUEUE):
        if task.queue.startswith(gates.HANDLER_QUEUE):
            return "an earlier call of the error handler"
        return f"its turn in the queue {task.queue}"
    if task.waiting_for.startswith(gates.SHARE):
        return "a slot: its schedule holds half of process.schedule_limit already"
    if task.waiting_for.startswith(gates.SCHEDULE):
        return "an earlier execution of its schedule"
    return "the run of the task that had its tag"
