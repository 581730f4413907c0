"""What the log says of a task. Arguments, results and environment values stay out of it."""

import re
from functools import lru_cache

from warlockd.host.log import Fields, Log, fields_for
from warlockd.model import (
    Command,
    Level,
    Status,
    format_duration,
    format_size,
    headline,
    printable,
    public_name,
)
from warlockd.store.records import Kind, Payload, Run, Task

_ENDINGS = {
    Status.COMPLETE: (Level.INFO, "complete"),
    Status.ERROR: (Level.ERROR, "ended in error"),
    Status.TIMEOUT: (Level.ERROR, "ended by timeout"),
    Status.CANCELLED: (Level.NOTICE, "cancelled"),
    Status.INTERRUPTED: (Level.WARN, "interrupted"),
}
_FUNCTION = re.compile(r"[\w.\\]+:[\w.:<>]+")
_NOUNS = {Kind.TASK: "Task", Kind.INTERVAL: "Interval", Kind.HANDLER: "Error handler"}


class RunLog:
    """Writes the lines about one task, each with its name and its fields for the journal."""

    def __init__(self, log: Log, task: Task, payload: Payload | None = None, user: str = "") -> None:
        is_command = "command" in payload.action if payload else None
        name = task.qualified_tag if task.tag else task.action
        speaker, subject, fields = _names(name, is_command, task.tag, task.app, task.kind, user)
        self.speaker = f"{task.id} {speaker}"
        self.fields = {**fields, "WARLOCKD_TASK_ID": task.id}
        self._log = log
        self._subject = f"{subject} ({task.id})"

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
            lines = run.error.split("\n")
            summary = headline(run.error) if run.status is Status.ERROR else lines[-1]
            self._log.quote(level, self.speaker, lines[:-1] if summary == lines[-1] else lines, self.fields)
            text += f": {summary}"
        self.say(level, text, run.status)


@lru_cache(64)
def _names(
    name: str, is_command: bool | None, tag: str | None, app: str, kind: Kind, user: str
) -> tuple[str, str, Fields]:
    """What stands before a task's output and before a line about it, and the journal's fields."""
    # With no payload at hand, only a function's name can be told from a command that holds a secret.
    if not tag and (not _FUNCTION.fullmatch(name) if is_command is None else is_command):
        name = public_name(Command(name))
    name, user = printable(name[:200]), printable(user)
    subject = f"{_NOUNS.get(kind, 'Schedule')} '{name}' of {user}"
    return f"{user}:{name[:40]}", subject, fields_for(tag, app, None, user)
