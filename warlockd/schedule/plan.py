"""What would run: the daemon's own rules, played forward from a moment or through an outage."""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Literal, NamedTuple

from warlockd.schedule.catchup import Ruling, decide_all, tracked
from warlockd.schedule.decision import Reason
from warlockd.schedule.entry import Entry
from warlockd.schedule.record import COMPLETE, INTERRUPTED, SKIPPED, Record, handled


class StartPolicy(NamedTuple):
    """The settings that say what the daemon does as it starts."""

    catchup: bool
    boot_delay: float
    stagger: float


class Event(NamedTuple):
    at: float
    """When it starts, or when the daemon decides to skip it."""
    due: float
    entry: Entry
    kind: Literal["run", "catchup", "skip"]
    reason: str


@dataclass(frozen=True)
class Outlook:
    """What lies ahead of one schedule."""

    entry: Entry
    after: float
    """Occurrences that are due later than this run as usual."""
    at_start: Event | None = None
    """What the daemon's start brings it: a catch-up, a skip, or the run of an `@reboot`."""

    def runs(self, until: float) -> Iterator[Event]:
        """The regular runs."""
        reason = self.entry.when.describe()
        for due in self.entry.when.dues(self.after, until - self.entry.offset):
            yield Event(due + self.entry.offset, due, self.entry, "run", reason)


@dataclass(frozen=True)
class Plan:
    outlooks: list[Outlook]
    start: float
    """From here on, the daemon is up."""
    until: float
    down_since: float | None = None

    def events(self) -> Iterator[Event]:
        """Everything up to `until`, in order. Lazy, since there may be millions."""
        at_start = [event for event in self.start_events() if event.at <= self.until]
        runs = [outlook.runs(self.until) for outlook in self.outlooks]
        return heapq.merge(at_start, *runs, key=attrgetter("at"))

    def start_events(self) -> list[Event]:
        events = [outlook.at_start for outlook in self.outlooks if outlook.at_start]
        return sorted(events, key=attrgetter("at"))

    def missed(self, entry: Entry) -> Iterator[float]:
        """The due times that would have started during the outage."""
        since = self.start if self.down_since is None else self.down_since
        return entry.when.dues(since - entry.offset, self.start - entry.offset)


def plan_running(entries: Sequence[Entry], now: float, until: float) -> Plan:
    """The daemon is up, and stays up."""
    return Plan([Outlook(entry, now - entry.offset) for entry in entries], now, until)


def plan_start(
    entries: Sequence[Entry], records: Mapping[str, Record], policy: StartPolicy, now: float, until: float
) -> Plan:
    """The daemon starts now, and finds these records."""
    return Plan(_outlooks(entries, records, policy, now, None), now, until)


def plan_outage(
    entries: Sequence[Entry], policy: StartPolicy, stop: float, start: float, until: float
) -> Plan:
    """Everything runs until `stop`, and then the daemon is down until `start`."""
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
    # By id, because schedules that share an identity share a key, and only the first has a ruling.
    decided = {id(ruling.entry): ruling for ruling in rulings}
    outlooks = []
    for entry in entries:
        after, event = now - entry.offset, None
        if ruling := decided.pop(id(entry), None):
            event = _decided(ruling)
            if ruling.rule is Reason.ALREADY_HANDLED:
                after = max(after, ruling.record["handled_through"])
        elif entry.when.at_boot:
            boot = now + policy.boot_delay
            event = Event(boot + entry.offset, boot, entry, "run", entry.when.describe())
        elif (
            down_since is not None and (due := entry.when.previous(after)) and due > down_since - entry.offset
        ):
            event = Event(now, due, entry, "skip", _why_untracked(entry, policy))
        outlooks.append(Outlook(entry, after, event))
    return outlooks


def _decided(ruling: Ruling) -> Event | None:
    if ruling.run_at is not None:
        return Event(ruling.run_at, ruling.due, ruling.entry, "catchup", ruling.reason)
    passed_over = (
        ruling.write == SKIPPED
        or (ruling.rule is Reason.OPTED_OUT and ruling.write is not None)
        or (ruling.rule is Reason.ALREADY_HANDLED and ruling.record["status"] in INTERRUPTED)
    )
    return Event(ruling.now, ruling.due, ruling.entry, "skip", ruling.reason) if passed_over else None


def _why_untracked(entry: Entry, policy: StartPolicy) -> str:
    if not entry.when.recurs:
        return "a one-off is never caught up"
    if not policy.catchup:
        return "catch-up is disabled: task.catchup.enabled turns it on"
    return "it has the same identity as another schedule: give each a unique tag"
