"""`why`: why a schedule last ran or did not, and when it runs next."""

import time
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

import click

from warlockd.cli.lookup import advising, execution_ids, get_each, left_out_for, with_advice
from warlockd.cli.options import json_option
from warlockd.cli.render import phrases, terminal
from warlockd.cli.render.phrases import Clock
from warlockd.cli.render.terminal import Styled
from warlockd.cli.target import connect, socket_options, start_command
from warlockd.cli.verdicts import Verdict, is_at_boot, judge
from warlockd.client.blocking import Client
from warlockd.client.results import Json, Task
from warlockd.errors import Unavailable, UnknownTask
from warlockd.model import Status

_STYLES = {
    **dict.fromkeys(("ran", "caught-up"), "green"),
    **dict.fromkeys(("running", "catching-up"), "cyan"),
    **dict.fromkeys(("failed", "interrupted", "left-out"), "red"),
    **dict.fromkeys(("skipped", "missed", "waiting", "retrying", "cancelled"), "yellow"),
}
_EXECUTIONS_FETCHED = 3


class Explanation(NamedTuple):
    schedule: Json
    verdict: Verdict
    facts: list[tuple[str, str]]


@click.command()
@click.argument("tag")
@json_option
@socket_options
def why(socket: str | None, tag: str, as_json: bool) -> None:
    """Say why a schedule last ran or did not, and when it runs next.

    If the daemon is stopped, the answer comes from the config and the history, by the daemon's own rules.

    \b
    Example:
      warlockd why nightly-report
    """
    try:
        explanation = _ask_daemon(connect(socket), tag)
    except Unavailable as error:
        explanation = _ask_files(tag, error)
    schedule, verdict, facts = explanation
    if as_json:
        summary = f"{verdict.headline} {verdict.reason}".strip()
        terminal.print_json({**schedule, "verdict": verdict.kind, "summary": summary})
        return
    when = f"  {schedule['description']} ({schedule['timezone']})" if "when" in schedule else ""
    terminal.print_line(Styled(schedule["name"], "bold"), Styled(when, "dim"))
    terminal.print_line()
    terminal.print_line(Styled(verdict.headline, f"bold {_STYLES.get(verdict.kind, '')}"))
    if verdict.reason:
        terminal.print_line(verdict.reason)
    terminal.print_line()
    terminal.print_table([], ([Styled(label, "dim"), text] for label, text in facts))


def _ask_daemon(client: Client, tag: str) -> Explanation:
    with advising(client, tag):
        try:
            schedule = client.why(tag)
        except UnknownTask:
            if causes := left_out_for(tag, client.status()["refused"]):
                return _left_out(tag, causes)
            raise
    clock = Clock.of(schedule)
    executions = get_each(client, execution_ids(schedule)[-_EXECUTIONS_FETCHED:])
    started = [task for task in executions if task.started]
    facts = _last_execution(started[-1], clock) if started else _last_recorded(schedule["mark"], clock)
    if schedule["last_success"] and not (started and started[-1].status is Status.COMPLETE):
        facts.append(("Last success", _moment(schedule["last_success"], clock)))
    if len(schedule["recent"]) > 1:
        completed = sum(result["status"] == Status.COMPLETE for result in schedule["recent"])
        marks = "".join(mark.text for mark in phrases.sparkline(schedule["recent"]))
        facts.append(("Recent", f"{marks}  {completed} of {len(schedule['recent'])} completed"))
    facts += [("Next run", _next_run(schedule, clock)), ("Runs", schedule["action"])]
    if schedule["problems"]:
        facts += _rows(
            "Config",
            ["part of its file is refused, and this is the last good version", *schedule["problems"]],
        )
    return Explanation(schedule, judge(schedule, executions, clock), facts)


def _ask_files(tag: str, absence: Unavailable) -> Explanation:
    from warlockd.cli.commands.history import read_history
    from warlockd.config.load import load_config
    from warlockd.host.locks import is_listening
    from warlockd.schedule.names import pick_schedule
    from warlockd.schedule.plan import StartPolicy, plan_start

    options, now = click.get_current_context().params, time.time()
    config = load_config(options["config_file"], options["environment"], or_system=True)
    if config.file is None or is_listening(config.socket_path):
        raise absence
    entries = config.schedules
    try:
        index = pick_schedule(entries, tag)
    except UnknownTask as error:
        refused = [problem.view() for problem in config.problems]
        if causes := left_out_for(tag, refused):
            return _left_out(tag, causes)
        raise with_advice(error, tag, [entry.name for entry in entries], refused) from None
    records = read_history(config.history_file) if config.catchup else {}
    policy = StartPolicy(config.catchup, config.boot_delay, config.stagger)
    outlook = plan_start(entries, records, policy, now, now).outlooks[index]
    entry, when = outlook.entry, outlook.entry.when
    record, due = records.get(entry.key), when.next(outlook.after)
    is_current = (
        record and when.is_written(record["when"], record["timezone"]) and record["handled_through"] <= now
    )
    schedule = {
        **{name: getattr(entry, name) for name in ("name", "tag", "app", "overlap")},
        "action": str(entry.action),
        "when": when.text,
        "timezone": when.timezone,
        "description": when.describe(),
        "previous": when.previous(now - entry.offset),
        "next": due and due + entry.offset,
        "catchup": config.catchup and when.recurs,
        "record": record if is_current else None,
        "now": now,
        "reloaded": False,
        **dict.fromkeys(("decision", "mark", "known_since", "paused")),
    }
    clock = Clock.of(schedule)
    start = start_command(config.file if config.system else options["config_file"], options["environment"])
    facts = [*_last_recorded(record, clock), ("Daemon", f"stopped, so nothing runs: start it with `{start}`")]
    if event := outlook.at_start:
        prospects = {
            "catchup": f"is caught up {clock.relative(event.at)}, unless it is paused",
            "skip": f"is not caught up, because {event.reason}",
            "run": f"runs {clock.relative(event.at)}",
        }
        facts.append(("If started now", f"it {prospects[event.kind]}"))
    if schedule["next"]:
        facts.append(("Next due", _moment(schedule["next"], clock)))
    return Explanation(schedule, judge(schedule, [], clock), [*facts, ("Runs", str(entry.action))])


def _left_out(tag: str, causes: list[str]) -> Explanation:
    verdict = Verdict("left-out", "It does not run.", "It is left out, because of a mistake in the config.")
    facts = [
        *_rows("Mistake", causes),
        ("Next run", "none until that is corrected; `warlockd check` tells when it is"),
    ]
    return Explanation({"name": tag, "problems": causes, "next": None}, verdict, facts)


def _last_execution(task: Task, clock: Clock) -> list[tuple[str, str]]:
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


def _last_recorded(record: Json | None, clock: Clock) -> list[tuple[str, str]]:
    if not record or record["started"] is None:
        return []
    ending = "" if record["exit_code"] is None else f": exit {record['exit_code']}"
    return [("Last run", _moment(record["started"], clock) + ending)]


def _next_run(schedule: Json, clock: Clock) -> str:
    if schedule["paused"]:
        return f"none while it is paused: `warlockd resume {schedule['name']}` ends that"
    if schedule["next"]:
        return _moment(schedule["next"], clock)
    return "at the daemon's next start" if is_at_boot(schedule) else "never"


def _moment(at: float | datetime, clock: Clock) -> str:
    return f"{clock.spoken(at).removeprefix('on ')}, {clock.relative(at)}"


def _rows(label: str, texts: Iterable[str]) -> list[tuple[str, str]]:
    return [("" if index else label, text) for index, text in enumerate(texts)]
