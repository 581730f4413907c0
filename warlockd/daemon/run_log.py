"""What the log says of a task. Arguments, results and environment values stay out of it."""

from warlockd.host.log import Log, fields_for
from warlockd.model import Level, Status, format_duration, format_size, printable
from warlockd.store.records import Kind, Payload, Run, Task

_ENDINGS = {
    Status.COMPLETE: (Level.INFO, "complete"),
    Status.ERROR: (Level.ERROR, "ended in error"),
    Status.TIMEOUT: (Level.ERROR, "ended by timeout"),
    Status.CANCELLED: (Level.NOTICE, "cancelled"),
    Status.INTERRUPTED: (Level.WARN, "interrupted"),
}
_NOUNS = {Kind.TASK: "Task", Kind.INTERVAL: "Interval", Kind.HANDLER: "Error handler"}


class RunLog:
    """Writes the lines about one task, each with its name and its fields for the journal."""

    def __init__(self, log: Log, task: Task, payload: Payload | None = None, user: str = "") -> None:
        name = task.qualified_tag or task.action
        if not task.tag and not task.kind.is_scheduled and (not payload or "command" in payload.action):
            name = next(iter(name.split()), "").partition("=")[0]  # The rest of a command is its arguments.
        name = printable(name[:200])
        self.speaker = f"{task.id} {name[:40]}"
        self.fields = fields_for(task.tag, task.app, task.id)
        self._log = log
        self._subject = f"{_NOUNS.get(task.kind, 'Schedule')} '{name}' ({task.id})"

    def say(self, level: Level, predicate: str, status: Status | None = None) -> None:
        fields = {**self.fields, "WARLOCKD_STATUS": status} if status else self.fields
        self._log.log(level, f"{self._subject} {predicate}", fields)

    def started(self, attempt: int) -> None:
        self.say(Level.INFO, "started" if attempt == 1 else f"started, attempt {attempt}", Status.RUNNING)

    def ended(self, run: Run, retry_delay: float | None) -> None:
        level, ending = _ENDINGS[run.status]
        text = f"{ending} after {format_duration(max(0, (run.finished or run.started) - run.started))}"
        if run.cpu is not None and run.memory is not None:
            text += f" (CPU {format_duration(run.cpu)}, peak memory {format_size(run.memory)})"
        if retry_delay is not None:
            level = Level.WARN
            text += f", to run again in {format_duration(retry_delay)}" if retry_delay else ", to run again"
        if run.error:
            *traceback, last_line = run.error.split("\n")
            self._log.quote(level, self.speaker, traceback, self.fields)
            text += f": {last_line}"
        self.say(level, text, run.status)
