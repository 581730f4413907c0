"""Predicts the daemon's decisions: its own rules, played forward from a moment or through an outage."""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

from warlockd.schedule.catchup import decide_all, tracked
from warlockd.schedule.decision import Decision, Reason
from warlockd.schedule.entry import Entry
from warlockd.schedule.record import COMPLETE, Record, handled

_UNTRACKED = {
    Reason.ONE_OFF: "a one-off is never caught up",
    Reason.CATCHUP_OFF: "catch-up is disabled: task.catchup.enabled turns it on",
    Reason.SAME_IDENTITY: "it has the same identity as another schedule: give each a unique tag",
}


class StartPolicy(NamedTuple):
    """The settings that say what the daemon does as it starts."""

    catchup: bool
    boot_delay: float
    stagger: float


class Event(NamedTuple):
    """A predicted decision, with the schedule that it is about."""

    entry: Entry
    decision: Decision


@dataclass(frozen=True)
class Outlook:
    """What lies ahead of one schedule."""

    entry: Entry
    after: float
    """Occurrences that are due later than this run as usual."""
    at_start: Decision | None = None
    """What the daemon decides as it starts: a catch-up, a skip, or the run of an `@reboot`."""

    def runs(self, until: float) -> Iterator[Event]:
        """The schedule's regular runs."""
        reason = self.entry.when.describe()
        for due in self.entry.when.dues(self.after, until - self.entry.offset):
            yield Event(self.entry, Decision(due + self.entry.offset, due, "run", Reason.DUE, reason))


@dataclass(frozen=True)
class Plan:
    """What lies ahead of every schedule, after an outage if `down_since` is set."""

    outlooks: list[Outlook]
    start: float
    """The daemon is up from this time on."""
    until: float
    down_since: float | None = None

    def events(self) -> Iterator[Event]:
        """Everything up to `until`, in order. The events come lazily, since there may be millions."""
        at_start = [event for event in self.start_events() if event.decision.at <= self.until]
        runs = [outlook.runs(self.until) for outlook in self.outlooks]
        return heapq.merge(at_start, *runs, key=attrgetter("decision.at"))

    def start_events(self) -> list[Event]:
        events = [Event(outlook.entry, outlook.at_start) for outlook in self.outlooks if outlook.at_start]
        return sorted(events, key=attrgetter("decision.at"))

    def missed(self, entry: Entry) -> Iterator[float]:
        """The due times that would have started during the outage."""
        since = self.start if self.down_since is None else self.down_since
        return entry.when.dues(since - entry.offset, self.start - entry.offset)


def plan_running(entries: Sequence[Entry], now: float, until: float) -> Plan:
    """The plan if the daemon is up, and stays up."""
    return Plan([Outlook(entry, now - entry.offset) for entry in entries], now, until)


def plan_start(
    entries: Sequence[Entry], records: Mapping[str, Record], policy: StartPolicy, now: float, until: float
) -> Plan:
    """The plan if the daemon starts now, and finds these records."""
    return Plan(_outlooks(entries, records, policy, now, None), now, until)


def plan_outage(
    entries: Sequence[Entry], policy: StartPolicy, stop: float, start: float, until: float
) -> Plan:
    """The plan if everything runs until `stop`, and the daemon is then down until `start`."""
    records = {
        entry.key: handled(entry, entry.when.previous(stop - entry.offset) or 0, COMPLETE)
        for entry in tracked(entries)[0]
    }
    return Plan(_outlooks(entries, records, policy, start, stop), start, until, stop)


def _outlooks(
    entries: Sequence[Entry],
    records: Mapping[str, Record],
    policy: StartPolicy,
    now: float,
    down_since: float | None,
) -> list[Outlook]:
    with_history = tracked(entries)[0] if policy.catchup else []
    rulings = decide_all(with_history, records, now, policy.boot_delay, policy.stagger)
    # Rulings are matched by object, not by key: of two schedules with one key, only the first has a ruling.
    by_entry = {id(ruling.entry): ruling for ruling in rulings}
    outlooks = []
    for entry in entries:
        after = now - entry.offset
        if ruling := by_entry.pop(id(entry), None):
            decision = ruling.decision
            if ruling.rule is Reason.ALREADY_HANDLED:
                after = max(after, ruling.record["handled_through"])
        else:
            decision = _decide_untracked(entry, policy, now, down_since)
        # A baseline neither runs nor skips anything, so a plan leaves it out.
        outlooks.append(Outlook(entry, after, decision if decision and decision.kind != "baseline" else None))
    return outlooks


def _decide_untracked(
    entry: Entry, policy: StartPolicy, now: float, down_since: float | None
) -> Decision | None:
    """What the daemon's start means for a schedule that has no history."""
    if entry.when.at_boot:
        boot = now + policy.boot_delay
        return Decision(boot + entry.offset, boot, "run", Reason.DUE, entry.when.describe())
    due = entry.when.previous(now - entry.offset)
    if down_since is None or not due or due <= down_since - entry.offset:
        return None
    if not entry.when.recurs:
        code = Reason.ONE_OFF
    else:
        code = Reason.SAME_IDENTITY if policy.catchup else Reason.CATCHUP_OFF
    return Decision(now, due, "skip", code, _UNTRACKED[code], missed=True)
