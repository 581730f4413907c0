"""What became of a schedule's latest occurrence, from what the daemon or the history knows. Pure."""

from typing import NamedTuple

from warlockd.cli.render import phrases
from warlockd.cli.render.phrases import Clock
from warlockd.client.results import Json, Task
from warlockd.model import Status, format_duration
from warlockd.schedule.decision import Reason

_NOTICEABLY_LATE = 1


class Verdict(NamedTuple):
    kind: str
    """For scripts. docs/command-line.md lists the kinds."""
    headline: str
    reason: str = ""


def judge(schedule: Json, executions: list[Task], clock: Clock) -> Verdict:
    """`schedule` is the daemon's answer about it, and `executions` are its latest, oldest first."""
    previous, mark = schedule["previous"], _latest_mark(schedule)
    if mark and _outlasts_the_skips(schedule, mark):
        verdict = _judge_occurrence(schedule, mark["due"], mark, executions, clock)
        since = f"What fell due after it, up to its run {clock.spoken(previous)}, was skipped."
        return verdict._replace(reason=f"{verdict.reason} {since}".strip())
    due = previous or (schedule["decision"] or mark or {}).get("due")
    return _not_due(schedule) if due is None else _judge_occurrence(schedule, due, mark, executions, clock)


def _outlasts_the_skips(schedule: Json, mark: Json) -> bool:
    """Whether an execution is newer news than what was skipped for it: it was cut off, or has run again."""
    previous = schedule["previous"] or 0
    if mark["due"] >= previous or _note_since(schedule, previous):
        return False
    return bool(mark["status"] in ("running", "cancelled") or (mark["started"] or 0) >= previous)


def _judge_occurrence(
    schedule: Json, due: float, mark: Json | None, executions: list[Task], clock: Clock
) -> Verdict:
    at, note = clock.spoken(due), _note_since(schedule, due)
    # Less a little, since a task's times are rounded to microseconds.
    own = [task for task in executions if task.kind != "manual" and task.due.timestamp() >= due - 1e-5]
    if own and not own[-1].status.is_over:
        return _under_way(own[-1], at, len(schedule["active"]) > 1 and schedule["overlap"] == "queue", clock)
    has_run = mark and mark["started"] is not None and mark["started"] >= due and mark["status"] != "skipped"
    if note and note["kind"] == "catchup" and note["at"] > clock.now:
        return _awaiting_catchup(schedule, at, clock.spoken(note["at"]), bool(has_run))
    if note and note["kind"] == "skip" and has_run:
        return Verdict(
            "interrupted", f"Its run due {at} was cut off.", f"It was not run again: {note['reason']}."
        )
    if note and note["kind"] == "skip":
        return _skipped(schedule, note, at)
    if mark and has_run:
        return _ran(mark, own[-1] if own else None, at, clock)
    if note and note["kind"] == "baseline":
        return Verdict(
            "baseline", "It has not been due since the daemon took it up.", _baseline(at, note["reason"])
        )
    if mark and not (schedule["reloaded"] and due < schedule["known_since"]):
        return _passed_over(mark, at)
    return _unhandled(schedule, due, at, clock)


def is_at_boot(schedule: Json) -> bool:
    return bool(schedule["when"].strip().lower() == "@reboot")


def _note_since(schedule: Json, due: float) -> Json | None:
    note: Json | None = schedule["decision"]
    return note if note and note["due"] >= due else None


def _latest_mark(schedule: Json) -> Json | None:
    """What is on record about the latest occurrence. The task store knows more of it than the history."""
    marks: list[Json] = [each for each in (schedule["mark"], schedule["record"]) if each]
    if schedule["previous"] is None:
        # Only @reboot has run without a due time of its own, and a run for an earlier start is old news.
        marks = [each for each in marks if (each["started"] or each["due"]) >= (schedule["known_since"] or 0)]
    return next((mark for mark in marks if mark["handled_through"] >= (schedule["previous"] or 0)), None)


def _not_due(schedule: Json) -> Verdict:
    if not is_at_boot(schedule):
        return Verdict("not-due", "It has not been due yet.")
    if schedule["known_since"] is None:
        return Verdict("not-due", "It is not due until the daemon starts.")
    reason = "It was added by a reload." if schedule["reloaded"] else "It is waiting out task.boot_delay."
    return Verdict("not-due", "It has not run since the daemon started.", reason)


def _under_way(task: Task, at: str, is_behind_another: bool, clock: Clock) -> Verdict:
    if task.status is Status.RUNNING:
        missed = ", and missed while the daemon was not running" if task.kind == "catchup" else ""
        return Verdict("running", "It is running now.", f"It was due {at}{missed}.")
    if task.attempts:
        return Verdict(
            "retrying", f"It ran {at} and failed.", f"Attempt {task.attempts + 1} is still to come."
        )
    reason = (
        "Its last execution is still running, and its overlap is queue."
        if is_behind_another
        else "No slot is free: see process.schedule_limit, and process.queues if it has a queue."
    )
    return Verdict("waiting", f"It was due {at}, and has waited {clock.since(task.due)} to start.", reason)


def _awaiting_catchup(schedule: Json, at: str, start: str, was_cut_off: bool) -> Verdict:
    headline = f"Its run due {at} was cut off." if was_cut_off else f"It missed its run {at}."
    outlook = (
        "It is paused, so its catch-up will be skipped."
        if schedule["paused"]
        else f"It is caught up {start}."
    )
    return Verdict("catching-up", headline, ("" if was_cut_off else "The daemon was not running. ") + outlook)


def _skipped(schedule: Json, note: Json, at: str) -> Verdict:
    reason = note["reason"]
    if note["missed"]:
        cause = f"The daemon was not running, and it was not caught up, because {reason}."
        return Verdict("missed", f"It missed its run {at}.", cause)
    if note["code"] == Reason.PAUSED and not schedule["paused"]:
        reason = "it was paused then"
    return Verdict("skipped", f"It did not run {at}.", f"It was skipped, because {reason}.")


def _ran(mark: Json, task: Task | None, at: str, clock: Clock) -> Verdict:
    # A record that is left as running, with no execution under way, is one that the daemon died in.
    recorded = Status.INTERRUPTED if mark["status"] == "running" else Status(mark["status"])
    status = task.status if task else recorded
    success = "caught-up" if mark["catchup"] else "ran"
    kind = {Status.COMPLETE: success, Status.ERROR: "failed", Status.TIMEOUT: "failed"}.get(
        status, str(status)
    )
    ending = phrases.ending(status)
    if status is Status.CANCELLED and not task:
        ending = "was cancelled, or cut off by the daemon's stop"
    if mark["catchup"]:
        reason = f"It was due {at}, and the daemon was not there to see it through."
        return Verdict(kind, f"It was caught up {clock.spoken(mark['started'])}, and {ending}.", reason)
    late = mark["started"] - mark["due"]
    lateness = f"It started {format_duration(late)} after its due time." if late >= _NOTICEABLY_LATE else ""
    return Verdict(kind, f"It ran {at}, and {ending}.", lateness)


def _baseline(at: str, reason: str) -> str:
    return f"Its last due time, {at}, is not caught up: {reason}."


def _passed_over(mark: Json, at: str) -> Verdict:
    """The reason was known to an earlier daemon, and only the fact is on record."""
    if mark["status"] == "baseline":
        reason = "The history has only a baseline: it was new or changed, or opts out of catch-up."
        return Verdict("baseline", f"No run is on record for its last due time, {at}.", reason)
    if mark["status"] == "skipped":
        reason = (
            "It was skipped: for a pause, an overlap or a rule of catch-up. The log from then says which."
        )
    else:
        reason = "It was skipped while its last execution was still running."
    return Verdict("skipped", f"It did not run {at}.", reason)


def _unhandled(schedule: Json, due: float, at: str, clock: Clock) -> Verdict:
    """Nothing is on record about the occurrence."""
    loaded, earlier = schedule["known_since"], schedule["mark"] or schedule["record"]
    was_known = earlier and earlier["when"] == schedule["when"]
    if loaded is None and was_known:
        return Verdict("missed", f"It missed its run {at}.", "The daemon was not running.")
    if loaded is None:
        cause = (
            "The history has nothing on it"
            if schedule["catchup"]
            else "Catch-up is off for it, so no history is kept"
        )
        return Verdict("unknown", f"It was last due {at}.", f"{cause}: whether it ran is not known here.")
    if due >= loaded:
        reason = (
            "The daemon is stopping."
            if schedule["stopping"]
            else "It is about to, unless the clock was set back."
        )
        return Verdict("waiting", f"It was due {at}, and has not started.", reason)
    if schedule["reloaded"]:
        headline = f"It has not been due since a reload took it up, {clock.spoken(loaded)}."
        return Verdict("not-due", headline, _baseline(at, "a reload catches nothing up"))
    if schedule["next"] is None:
        reason = f"The daemon took it up later, {clock.spoken(loaded)}, and a one-off is never caught up."
        return Verdict("missed", f"It did not run {at}.", reason)
    rule = "the history had nothing to go by" if schedule["catchup"] else "its catch-up is off"
    if was_known:
        reason = f"The daemon was not running, and {rule} (task.catchup.enabled)."
        return Verdict("missed", f"It missed its run {at}.", reason)
    headline = f"It has not been due since the daemon took it up, {clock.spoken(loaded)}."
    return Verdict("not-due", headline, _baseline(at, rule))
