"""Works out what became of a schedule's latest occurrence. These functions do no I/O.

There are three sources, and any may be missing: the schedule's executions, the daemon's latest decision
about it, and its mark, which is the record that outlives the daemon. An unfinished execution settles the
matter. Otherwise a decision about this occurrence comes first, because only a decision has a reason, and
the mark comes second. With none of the three, the verdict is inferred from when the daemon loaded the
schedule. A decision is judged by its `kind`, `code` and `missed`, and its `reason` is only ever quoted.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple, cast

from warlockd.client.results import Task
from warlockd.model import Status, format_duration
from warlockd.reports import phrases
from warlockd.reports.clock import Clock
from warlockd.schedule.decision import Reason

if TYPE_CHECKING:
    from warlockd.replies import Decision, Mark, Schedule, ScheduleDetail

_MIN_LATENESS = 1


class Verdict(NamedTuple):
    """What became of an occurrence, as a code and as sentences."""

    kind: str
    """The code, for scripts. docs/command-line.md lists the kinds."""
    headline: str
    reason: str = ""


def judge(schedule: ScheduleDetail, executions: list[Task], clock: Clock) -> Verdict:
    """`executions` are the schedule's latest, oldest first."""
    previous, mark = schedule["previous"], _latest_mark(schedule)
    if mark and previous and _outlasts_the_skips(schedule, mark, previous):
        verdict = _judge_occurrence(schedule, mark["due"], mark, executions, clock)
        since = f"What fell due after it, up to its run {clock.spoken(previous)}, was skipped."
        return verdict._replace(reason=f"{verdict.reason} {since}".strip())
    latest = schedule["decision"] or mark
    due = previous or (latest["due"] if latest else None)
    return _not_due(schedule) if due is None else _judge_occurrence(schedule, due, mark, executions, clock)


def _outlasts_the_skips(schedule: ScheduleDetail, mark: Mark, previous: float) -> bool:
    """Whether later occurrences were skipped during an execution that was then cut off or rerun."""
    if mark["due"] >= previous or _decision_since(schedule, previous):
        return False
    return mark["status"] in ("running", "cancelled") or (mark["started"] or 0) >= previous


def _judge_occurrence(
    schedule: ScheduleDetail, due: float, mark: Mark | None, executions: list[Task], clock: Clock
) -> Verdict:
    at, decision = clock.spoken(due), _decision_since(schedule, due)
    # Compare with a margin, because a task's times are rounded to microseconds.
    own = [task for task in executions if task.kind != "manual" and task.due.timestamp() >= due - 1e-5]
    if own and not own[-1].status.is_over:
        return _under_way(own[-1], at, len(schedule["active"]) > 1 and schedule["overlap"] == "queue", clock)
    has_run = mark and mark["started"] is not None and mark["started"] >= due and mark["status"] != "skipped"
    if decision and decision["kind"] == "catchup" and decision["at"] > clock.now:
        return _awaiting_catchup(schedule, at, clock.spoken(decision["at"]), bool(has_run))
    if decision and decision["kind"] == "skip" and has_run:
        return Verdict(
            "interrupted", f"Its run due {at} was cut off.", f"It was not run again: {decision['reason']}."
        )
    if decision and decision["kind"] == "skip":
        return _skipped(schedule, decision, at)
    if mark and has_run:
        return _ran(mark, own[-1] if own else None, at, clock)
    if decision and decision["kind"] == "baseline":
        return Verdict(
            "baseline", "It has not been due since the daemon took it up.", _baseline(at, decision["reason"])
        )
    if mark and not (schedule["reloaded"] and due < (schedule["known_since"] or 0)):
        return _not_run(mark, at)
    return _unhandled(schedule, due, at, clock)


def is_at_boot(schedule: Schedule) -> bool:
    return schedule["when"].strip().lower() in ("@reboot", "@boot")


def is_once_per_boot(schedule: Schedule) -> bool:
    return schedule["when"].strip().lower() == "@boot"


def _decision_since(schedule: ScheduleDetail, due: float) -> Decision | None:
    decision = schedule["decision"]
    return decision if decision and decision["due"] >= due else None


def _marks(schedule: ScheduleDetail) -> list[Mark]:
    """The task store's mark, and then the history's record, which has every field of a mark."""
    return [mark for mark in (schedule["mark"], cast("Mark | None", schedule["record"])) if mark]


def _latest_mark(schedule: ScheduleDetail) -> Mark | None:
    """The first mark that covers the latest occurrence."""
    marks = _marks(schedule)
    if schedule["previous"] is None and not schedule.get("done_for_boot"):
        # Only an @reboot or an @boot runs with no previous due time. Ignore its runs under earlier daemons.
        marks = [each for each in marks if (each["started"] or each["due"]) >= (schedule["known_since"] or 0)]
    return next((mark for mark in marks if mark["handled_through"] >= (schedule["previous"] or 0)), None)


def _not_due(schedule: ScheduleDetail) -> Verdict:
    if not is_at_boot(schedule):
        return Verdict("not-due", "It has not been due yet.")
    if schedule["known_since"] is None:
        return Verdict("not-due", "It is not due until the daemon starts.")
    if schedule.get("done_for_boot"):
        return Verdict("not-due", "It is not due until the host's next boot.", "It was added by a reload.")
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
    if is_behind_another:
        reason = "Its last execution is still running, and its overlap is queue."
    else:
        obstacle = f"It waits for {task.waiting_for}" if task.waiting_for else "No slot is free"
        reason = f"{obstacle}: see process.schedule_limit, and process.queues if it has a queue."
    return Verdict("waiting", f"It was due {at}, and has waited {clock.since(task.due)} to start.", reason)


def _awaiting_catchup(schedule: ScheduleDetail, at: str, start: str, was_cut_off: bool) -> Verdict:
    headline = f"Its run due {at} was cut off." if was_cut_off else f"It missed its run {at}."
    outlook = (
        "It is paused, so its catch-up will be skipped."
        if schedule["paused"]
        else f"It is caught up {start}."
    )
    return Verdict("catching-up", headline, ("" if was_cut_off else "The daemon was not running. ") + outlook)


def _skipped(schedule: ScheduleDetail, decision: Decision, at: str) -> Verdict:
    reason = decision["reason"]
    if decision["missed"]:
        cause = f"The daemon was not running, and it was not caught up, because {reason}."
        return Verdict("missed", f"It missed its run {at}.", cause)
    if decision["code"] == Reason.PAUSED and not schedule["paused"]:
        reason = "it was paused then"
    return Verdict("skipped", f"It did not run {at}.", f"It was skipped, because {reason}.")


def _ran(mark: Mark, task: Task | None, at: str, clock: Clock) -> Verdict:
    # No execution is under way here, so a mark that says running means that the daemon died.
    recorded = Status.INTERRUPTED if mark["status"] == "running" else Status(mark["status"])
    status = task.status if task else recorded
    success = "caught-up" if mark["catchup"] else "ran"
    kind = {Status.COMPLETE: success, Status.ERROR: "failed", Status.TIMEOUT: "failed"}.get(
        status, str(status)
    )
    ending = phrases.ending(status)
    if status is Status.CANCELLED and not task:
        ending = "was cancelled, or cut off by the daemon's stop"
    assert mark["started"] is not None
    if mark["catchup"]:
        reason = f"It was due {at}, and the daemon was not there to see it through."
        return Verdict(kind, f"It was caught up {clock.spoken(mark['started'])}, and {ending}.", reason)
    late = mark["started"] - mark["due"]
    lateness = f"It started {format_duration(late)} after its due time." if late >= _MIN_LATENESS else ""
    return Verdict(kind, f"It ran {at}, and {ending}.", lateness)


def _baseline(at: str, reason: str) -> str:
    return f"Its last due time, {at}, is not caught up: {reason}."


def _not_run(mark: Mark, at: str) -> Verdict:
    """The verdict when the mark shows that the occurrence did not run, and no decision says why."""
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


def _unhandled(schedule: ScheduleDetail, due: float, at: str, clock: Clock) -> Verdict:
    """The verdict when nothing is on record about the occurrence."""
    loaded, earlier = schedule["known_since"], _marks(schedule)
    was_known = schedule.get("missed") or (earlier and earlier[0]["when"] == schedule["when"])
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
    if schedule["next"] is None and schedule.get("missed"):
        reason = "The daemon was not running, and a one-off is never caught up."
        return Verdict("missed", f"It missed its run {at}.", reason)
    if schedule["next"] is None:
        reason = f"The daemon took it up later, {clock.spoken(loaded)}, and a one-off is never caught up."
        return Verdict("missed", f"It did not run {at}.", reason)
    rule = "the history had nothing to go by" if schedule["catchup"] else "its catch-up is off"
    if was_known:
        reason = f"The daemon was not running, and {rule} (task.catchup.enabled)."
        return Verdict("missed", f"It missed its run {at}.", reason)
    headline = f"It has not been due since the daemon took it up, {clock.spoken(loaded)}."
    return Verdict("not-due", headline, _baseline(at, rule))
