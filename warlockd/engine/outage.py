"""Working out, at the start, which occurrences fell while no daemon was running.

A running daemon marks each occurrence as it starts or skips it, and a schedule's `Watch` says when it was
taken up. Whatever fell due after both was missed. So a stop need write nothing, and a kill loses nothing.
"""

from collections.abc import Iterable, Mapping

from warlockd.engine.schedules import Schedule
from warlockd.host.log import Log, fields_for
from warlockd.model import Level
from warlockd.schedule.missed import Missed, find_missed
from warlockd.schedule.record import Record
from warlockd.schedule.words import count
from warlockd.schedule.zones import format_time

_MAX_LINES = 20


def account_for_outage(
    schedules: Iterable[Schedule], records: Mapping[str, Record], now: float, log: Log
) -> list[Schedule]:
    """Notes and logs what each has missed. Returns those whose state has changed.

    `records` is what the history held before this start. The catch-ups must have been decided.
    """
    changed, lost, made_up = [], [], []
    for schedule in schedules:
        state, entry = schedule.state, schedule.entry
        before = state.watch, state.missed
        since = _accounted_through(schedule, records.get(schedule.key))
        if since is None or (state.missed and state.missed.has_run_since):
            state.missed = None
        missed = None if since is None else find_missed(entry.when, since, now - entry.offset)
        if missed and since is not None and schedule.boot_run:
            # They stay unaccounted for, in case the daemon stops again before the catch-up starts.
            schedule.watch_from(since)
            schedule.awaited = missed
            made_up += [(schedule, missed)] if missed.number > 1 else []
        elif missed or since is None or not state.watch or state.watch.through > now:
            schedule.watch_from(now - entry.offset)
            if missed and not state.paused:
                schedule.note_missed(missed)
                lost.append((schedule, missed))
        if (state.watch, state.missed) != before:
            changed.append(schedule)
    _report(log, Level.NOTICE, made_up, "one catch-up serves for all")
    _report(log, Level.WARN, lost, "no catch-up follows")
    return changed


def _accounted_through(schedule: Schedule, record: Record | None) -> float | None:
    """None if the schedule is new, or has another `when` than it had."""
    when, watch, mark = schedule.entry.when, schedule.state.watch, schedule.state.mark
    if watch and not when.is_written(watch.when, watch.timezone):
        return None
    times = [watch.through] if watch else []
    if record and when.is_written(record["when"], record["timezone"]):
        times.append(record["handled_through"])
    # A mark has no time zone, so alone it counts only if it names one of the schedule's due times.
    if mark and when.is_written(mark.when, when.timezone) and (times or when.previous(mark.due) == mark.due):
        times.append(mark.handled_through)
    return max(times, default=None)


def _report(log: Log, level: Level, found: list[tuple[Schedule, Missed]], outcome: str) -> None:
    cause = f"while the daemon was not running, and {outcome}"
    for schedule, (number, first, last, _) in found[:_MAX_LINES]:
        entry = schedule.entry
        span = f"due at {format_time(first, entry.when.timezone)}"
        if number > 1:
            span = f"{span.replace(' at ', ' from ')} to {format_time(last, entry.when.timezone)}"
        message = f"Schedule '{entry.name}' missed {count(number, 'occurrence')} ({span}) {cause}"
        log.log(level, message, fields_for(entry.tag, entry.app))
    if rest := found[_MAX_LINES:]:
        total = count(sum(missed.number for _, missed in rest), "occurrence")
        log.log(level, f"{count(len(rest), 'more schedule')} missed {total} {cause}")
