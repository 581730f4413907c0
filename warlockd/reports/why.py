"""Explains one schedule: why it last ran or did not, and what it does next."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from warlockd.client.blocking import Client
from warlockd.client.results import Json, Task
from warlockd.errors import UnknownTask
from warlockd.reports import lookup
from warlockd.reports.clock import Clock
from warlockd.reports.verdicts import Verdict, judge
from warlockd.schedule.decision import Decision

if TYPE_CHECKING:
    from warlockd.config.resolved import Config
    from warlockd.replies import ScheduleDetail
    from warlockd.schedule.record import Record

_MAX_EXECUTIONS = 3
_FIELDS_IN_FILES = (
    *("name", "tag", "app", "overlap", "action", "when", "timezone", "description", "previous", "next"),
    *("catchup", "record", "now", "reloaded", "decision", "mark", "known_since"),
)


class Live(NamedTuple):
    """The explanation that a running daemon gives."""

    schedule: ScheduleDetail
    verdict: Verdict
    last_started: Task | None


class Stopped(NamedTuple):
    """The explanation that the config and the history give while the daemon is stopped."""

    schedule: ScheduleDetail
    verdict: Verdict
    record: Record | None
    """The history's record, even if the schedule has changed since."""
    at_start: Decision | None
    """What the daemon would decide if it started now."""


class LeftOut(NamedTuple):
    """The explanation of a schedule that is not loaded, because of mistakes in the config."""

    name: str
    problems: list[str]
    verdict: Verdict = Verdict(
        "left-out", "It does not run.", "It is left out, because of a mistake in the config."
    )


Explanation = Live | Stopped | LeftOut


def ask_daemon(client: Client, name: str) -> Live | LeftOut:
    with lookup.advising(client, name):
        try:
            schedule = lookup.fetch_schedule(client, name)
        except UnknownTask:
            if problems := lookup.left_out_for(name, lookup.fetch_status(client)["refused"]):
                return LeftOut(name, problems)
            raise
    executions = lookup.get_each(client, lookup.execution_ids(schedule)[-_MAX_EXECUTIONS:])
    last_started = next((task for task in reversed(executions) if task.started), None)
    return Live(schedule, judge(schedule, executions, Clock.of(schedule)), last_started)


def ask_files(config: Config, name: str, now: float) -> Stopped | LeftOut:
    """Builds the reply that the daemon would give, as far as the files know it, and judges that."""
    from warlockd.reports.offline import records_at_start, start_policy
    from warlockd.schedule.names import pick_schedule
    from warlockd.schedule.plan import plan_start

    entries = config.schedules
    try:
        index = pick_schedule(entries, name)
    except UnknownTask as error:
        refused = [problem.view() for problem in config.problems]
        if problems := lookup.left_out_for(name, refused):
            return LeftOut(name, problems)
        raise lookup.with_advice(error, name, [entry.name for entry in entries], refused) from None
    records = records_at_start(config)
    outlook = plan_start(entries, records, start_policy(config), now, now).outlooks[index]
    entry, when = outlook.entry, outlook.entry.when
    record, due = records.get(entry.key), when.next(outlook.after)
    is_current = (
        record and when.is_written(record["when"], record["timezone"]) and record["handled_through"] <= now
    )
    schedule: ScheduleDetail = {
        "name": entry.name,
        "tag": entry.tag,
        "app": entry.app,
        "overlap": entry.overlap,
        "action": str(entry.action),
        "when": when.text,
        "timezone": when.timezone,
        "description": when.describe(),
        "previous": when.previous(now - entry.offset),
        "next": due and due + entry.offset,
        "catchup": config.catchup and when.recurs,
        "record": record if is_current else None,
        "now": now,
        # Only a running daemon knows the remaining fields.
        "reloaded": False,
        "decision": None,
        "mark": None,
        "known_since": None,
        "paused": False,
        "stopping": False,
        "last_success": None,
        "active": [],
        "recent": [],
        "problems": [],
    }
    return Stopped(schedule, judge(schedule, [], Clock.of(schedule)), record, outlook.at_start)


def as_json(explanation: Explanation) -> Json:
    fields: Json
    if isinstance(explanation, LeftOut):
        fields = {"name": explanation.name, "problems": explanation.problems, "next": None}
    else:
        fields = dict(explanation.schedule)
    if isinstance(explanation, Stopped):
        fields = {name: fields[name] for name in _FIELDS_IN_FILES} | {"paused": None}
    verdict = explanation.verdict
    return fields | {"verdict": verdict.kind, "summary": f"{verdict.headline} {verdict.reason}".strip()}
