"""The nine rules that decide, when the daemon starts, whether a missed occurrence runs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from warlockd.model import Level, format_duration, printable
from warlockd.schedule.decision import Decision, Reason
from warlockd.schedule.entry import Entry
from warlockd.schedule.record import BASELINE, INTERRUPTED, SKIPPED, Record
from warlockd.schedule.zones import format_time

Message = tuple[Level, str]

DISABLED_MESSAGE = "Schedule catch-up is disabled because the schedule history is unavailable."


_NEW_BASELINE = (Reason.NO_HISTORY, Reason.WHEN_CHANGED, Reason.HISTORY_IN_FUTURE)
_IGNORE_STATUS = (*_NEW_BASELINE, Reason.OPTED_OUT)
_SKIPS = (Reason.TOO_OLD, Reason.NEXT_IS_FIRST, Reason.WITHIN_BUFFER)


def decide(entry: Entry, record: Record | None, now: float, start: float) -> "Ruling":
    """What becomes of the schedule's most recent occurrence, given that a catch-up would begin at `start`."""
    # An occurrence that is due, but still waiting out its jitter, has not been missed.
    latest = entry.when.previous(now - entry.offset) or 0.0
    rule = _first_match(entry, record, latest, now, start)
    due = latest if record is None or rule in _NEW_BASELINE else _at_stake(record, latest)
    return Ruling(entry, rule, due, latest, record or {}, now, start)


def _is_cut_off(record: Record, latest: float) -> bool:
    """Whether an execution was interrupted, and nothing has been missed since."""
    return bool(record["status"] in INTERRUPTED and record["handled_through"] == latest)


def _at_stake(record: Record, latest: float) -> float:
    return record["due"] if _is_cut_off(record, latest) else latest


def _first_match(entry: Entry, record: Record | None, latest: float, now: float, start: float) -> Reason:
    policy = entry.catchup
    if record is None:
        return Reason.NO_HISTORY
    if not entry.when.is_written(record["when"], record["timezone"]):
        return Reason.WHEN_CHANGED
    if record["handled_through"] > now:
        return Reason.HISTORY_IN_FUTURE
    if not policy.wanted:
        return Reason.OPTED_OUT
    rerun = policy.rerun_interrupted and _is_cut_off(record, latest)
    if record["handled_through"] >= latest and not rerun:
        return Reason.ALREADY_HANDLED
    if policy.max_age and now - _at_stake(record, latest) > policy.max_age:
        return Reason.TOO_OLD
    if (next_due := entry.when.next(latest)) is not None:
        gap = next_due + entry.offset - start
        if gap <= 0:
            return Reason.NEXT_IS_FIRST
        if gap <= policy.buffer:
            return Reason.WITHIN_BUFFER
    return Reason.CATCH_UP


def decide_all(
    entries: Iterable[Entry], records: Mapping[str, Record], now: float, boot_delay: float, stagger: float
) -> "list[Ruling]":
    """A ruling for each tracked schedule, in order, with the catch-ups `stagger` apart."""
    rulings, scheduled = [], 0
    for entry in entries:
        ruling = decide(entry, records.get(entry.key), now, now + boot_delay + scheduled * stagger)
        if ruling.rule is Reason.CATCH_UP:
            scheduled += 1
        rulings.append(ruling)
    return rulings


def tracked(entries: Iterable[Entry]) -> tuple[list[Entry], list[Message]]:
    """The schedules that have a history, and a warning for each that recurs but cannot have one."""
    by_key: dict[str, Entry] = {}
    warnings = []
    for entry in entries:
        if not entry.when.recurs:
            continue
        if entry.key in by_key:
            warnings.append(same_identity_warning(entry))
        by_key.setdefault(entry.key, entry)
    return list(by_key.values()), warnings


def same_identity_warning(entry: Entry) -> Message:
    return Level.WARN, (
        f"Schedule '{printable(entry.name)}' has the same identity as another schedule, "
        "so it can't be caught up. Give each schedule a unique tag."
    )


def running_message(entry: Entry, due: float) -> str:
    missed = format_time(due, entry.when.timezone)
    return f"Running the catch-up of schedule '{printable(entry.name)}', missed at {missed}"


def too_old_reason(entry: Entry) -> str:
    return f"it is older than the catch-up window of {entry.catchup.max_age:.15g} seconds"


def scheduled_message(count: int) -> str:
    return f"Scheduled {count} catch-up executions"


@dataclass(frozen=True, slots=True)
class Ruling:
    """The rule that matched, and what follows from it. Its texts are only built when they are asked for."""

    entry: Entry
    rule: Reason
    due: float
    """The occurrence that it is about: `latest`, or an interrupted one for which those since were skipped."""
    latest: float
    """The schedule's most recent due time."""
    record: Record
    """What the history held: empty if nothing."""
    now: float
    start: float

    @property
    def run_at(self) -> float | None:
        return self.start if self.rule is Reason.CATCH_UP else None

    @property
    def is_new_baseline(self) -> bool:
        return self.rule in _NEW_BASELINE

    @property
    def was_interrupted(self) -> bool:
        """Whether `due` began, and was cut off."""
        return self._follows_interruption and _is_cut_off(self.record, self.latest)

    @property
    def is_behind(self) -> bool:
        """Whether an occurrence has passed that the record does not cover."""
        return bool(self.record["handled_through"] < self.latest)

    @property
    def write(self) -> str | None:
        """The status to record for `due`, if the history has to change."""
        if self.is_new_baseline or (self.rule is Reason.OPTED_OUT and self.is_behind):
            return BASELINE
        return SKIPPED if self.rule in _SKIPS else None

    @property
    def decision(self) -> Decision | None:
        """The occurrence's fate. None if nothing was missed."""
        if self.run_at is not None:
            return Decision(self.run_at, self.due, "catchup", self.rule, self.reason, missed=True)
        if self.is_new_baseline:
            return Decision(self.now, self.due, "baseline", self.rule, self.reason)
        if self.write or self.record["status"] in INTERRUPTED:
            return Decision(self.now, self.due, "skip", self.rule, self.reason, missed=True)
        return None

    @property
    def messages(self) -> list[Message]:
        """What the daemon logs."""
        name, messages = printable(self.entry.name), []
        if self._follows_interruption:
            due = self._time(self.record["due"])
            text = f"The last execution of schedule '{name}', due at {due}, was interrupted."
            messages.append((Level.NOTICE, text))
        if message := self._ruling_message(name):
            messages.append(message)
        return messages

    @property
    def reason(self) -> str:
        """Why, for a reader who already knows the schedule and the due time: a clause in lower case."""
        match self.rule:
            case Reason.NO_HISTORY:
                return "it has no history yet, so only a baseline is recorded"
            case Reason.WHEN_CHANGED:
                return f"it changed {self._change()}, so only a new baseline is recorded"
            case Reason.HISTORY_IN_FUTURE:
                return "its history is in the future, so only a new baseline is recorded"
            case Reason.OPTED_OUT:
                return "it has opted out of catch-up"
            case Reason.ALREADY_HANDLED if self.was_interrupted:
                return "it was interrupted, and rerun_interrupted is off"
            case Reason.ALREADY_HANDLED if self.record["due"] < self.latest:
                return "its latest occurrence was skipped during an earlier execution"
            case Reason.ALREADY_HANDLED:
                return f"its latest occurrence is already recorded as {self.record['status']}"
            case Reason.CATCH_UP:
                lost = "interrupted, and due" if self.was_interrupted else "missed"
                return f"{lost} {format_duration(self.now - self.due)} before the daemon's start"
            case Reason.TOO_OLD:
                return too_old_reason(self.entry)
            case Reason.NEXT_IS_FIRST:
                return "the next scheduled execution is due first"
            case _:
                buffer = f"{self.entry.catchup.buffer:.15g} seconds"
                return f"the next scheduled execution is within the catch-up buffer of {buffer}"

    @property
    def _follows_interruption(self) -> bool:
        return self.rule not in _IGNORE_STATUS and self.record["status"] in INTERRUPTED

    def _ruling_message(self, name: str) -> Message | None:
        match self.rule:
            case Reason.NO_HISTORY:
                due = self._time(self.due)
                return Level.DEBUG, f"Schedule '{name}' has no history. Recording a baseline at {due}"
            case Reason.WHEN_CHANGED:
                return Level.NOTICE, f"Schedule '{name}' changed {self._change()}. Recording a new baseline."
            case Reason.HISTORY_IN_FUTURE:
                return Level.WARN, (
                    f"The history of schedule '{name}' is in the future. "
                    "Has the system clock changed? Recording a new baseline."
                )
            case Reason.OPTED_OUT | Reason.ALREADY_HANDLED:
                return None
            case Reason.CATCH_UP:
                return Level.NOTICE, (
                    f"Schedule '{name}' missed its execution at {self._time(self.due)}. "
                    f"Running a catch-up at {self._time(self.start)}"
                )
            case _:
                return Level.NOTICE, (
                    f"Skipping the catch-up of schedule '{name}', missed at {self._time(self.due)}, "
                    f"because {self.reason}."
                )

    def _change(self) -> str:
        old, new = self.record["when"], self.entry.when.text
        if self.record["timezone"] != self.entry.when.timezone:
            old, new = f"{old} ({self.record['timezone']})", f"{new} ({self.entry.when.timezone})"
        return printable(f"from '{old}' to '{new}'")

    def _time(self, timestamp: float) -> str:
        return format_time(timestamp, self.entry.when.timezone)
