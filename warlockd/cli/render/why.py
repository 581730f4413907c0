"""Draws the explanation of a schedule: the verdict, and then the facts around it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any

from warlockd.cli.render import terminal
from warlockd.cli.render.status import sparkline
from warlockd.cli.render.table import print_facts
from warlockd.cli.render.terminal import Styled
from warlockd.client.results import Task
from warlockd.model import Status
from warlockd.reports import phrases
from warlockd.reports.clock import Clock
from warlockd.reports.verdicts import is_at_boot, is_once_per_boot
from warlockd.reports.why import Explanation, LeftOut, Live, Stopped

if TYPE_CHECKING:
    from warlockd.replies import Schedule

Facts = list[tuple[str, str]]

_STYLES = {
    **dict.fromkeys(("ran", "caught-up"), "green"),
    **dict.fromkeys(("running", "catching-up"), "cyan"),
    **dict.fromkeys(("failed", "interrupted", "left-out"), "red"),
    **dict.fromkeys(("skipped", "missed", "waiting", "retrying", "cancelled"), "yellow"),
}


def print_explanation(explanation: Explanation, start_command: str) -> None:
    if isinstance(explanation, LeftOut):
        name, when = explanation.name, ""
        facts = _rows("Mistake", explanation.problems)
        facts.append(("Next run", "none until that is corrected; `warlockd check` tells when it is"))
    else:
        schedule = explanation.schedule
        name, when = schedule["name"], f"  {schedule['description']} ({schedule['timezone']})"
        facts = _live(explanation) if isinstance(explanation, Live) else _stopped(explanation, start_command)
    verdict = explanation.verdict
    terminal.print_line(Styled(name, "bold"), Styled(when, "dim"))
    terminal.print_line()
    terminal.print_line(Styled(verdict.headline, f"bold {_STYLES.get(verdict.kind, '')}"))
    if verdict.reason:
        terminal.print_line(verdict.reason)
    terminal.print_line()
    print_facts(facts)


def _live(explanation: Live) -> Facts:
    schedule, task = explanation.schedule, explanation.last_started
    clock = Clock.of(schedule)
    facts = _last_execution(task, clock) if task else _last_recorded(schedule["mark"], clock)
    if schedule["last_success"] and not (task and task.status is Status.COMPLETE):
        facts.append(("Last success", _moment(schedule["last_success"], clock)))
    if missed := phrases.missed(schedule, clock):
        facts.append(("Missed", missed))
    if len(schedule["recent"]) > 1:
        completed = sum(result["status"] == Status.COMPLETE for result in schedule["recent"])
        marks = "".join(mark.text for mark in sparkline(schedule["recent"]))
        facts.append(("Recent", f"{marks}  {completed} of {len(schedule['recent'])} completed"))
    facts += [("Next run", _next_run(schedule, clock)), ("Runs", schedule["action"])]
    if schedule["problems"]:
        preface = "part of its file is refused, and this is the last good version"
        facts += _rows("Config", [preface, *schedule["problems"]])
    return facts


def _stopped(explanation: Stopped, start_command: str) -> Facts:
    schedule, clock = explanation.schedule, Clock.of(explanation.schedule)
    facts = _last_recorded(explanation.record, clock)
    facts.append(("Daemon", f"stopped, so nothing runs: start it with `{start_command}`"))
    if decision := explanation.at_start:
        unless = ", unless it has run since the host booted" if is_once_per_boot(schedule) else ""
        prospects = {
            "catchup": f"is caught up {clock.relative(decision.at)}, unless it is paused",
            "skip": f"is not caught up, because {decision.reason}",
            "run": f"runs {clock.relative(decision.at)}{unless}",
        }
        facts.append(("If started now", f"it {prospects[decision.kind]}"))
    if schedule["next"]:
        facts.append(("Next due", _moment(schedule["next"], clock)))
    return [*facts, ("Runs", schedule["action"])]


def _last_execution(task: Task, clock: Clock) -> Facts:
    assert task.started
    if task.status.is_over:
        state = phrases.outcome(task)
    elif task.status is Status.RUNNING:
        state = "is still running"
    else:
        state = f"failed, and is {phrases.prospect(task, clock)}"
    by_hand = ", by hand" if task.kind == "manual" else ""
    facts = [("Last run", f"{_moment(task.started, clock)}{by_hand}: {state}")]
    if task.error:
        facts.append(("Error", phrases.cause(task)))
    return [*facts, ("Details", f"warlockd show {phrases.short(task.id)}")]


def _last_recorded(record: Mapping[str, Any] | None, clock: Clock) -> Facts:
    if not record or record["started"] is None:
        return []
    ending = "" if record["exit_code"] is None else f": exit {record['exit_code']}"
    return [("Last run", _moment(record["started"], clock) + ending)]


def _next_run(schedule: Schedule, clock: Clock) -> str:
    if schedule["paused"]:
        return f"none while it is paused: `warlockd resume {schedule['name']}` ends that"
    if schedule["next"]:
        return _moment(schedule["next"], clock)
    if is_once_per_boot(schedule):
        return "after the host's next boot" if schedule.get("done_for_boot") else "at the daemon's next start"
    return "at the daemon's next start" if is_at_boot(schedule) else "never"


def _moment(at: float | datetime, clock: Clock) -> str:
    return f"{clock.spoken(at, before_date='')}, {clock.relative(at)}"


def _rows(label: str, texts: Iterable[str]) -> Facts:
    return [("" if index else label, text) for index, text in enumerate(texts)]
