"""`warlockd exec`."""

import contextlib
import json
import os
import sys
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import click

from warlockd.cli.follow import print_id_or_wait, wait_option
from warlockd.cli.options import DURATION, TIME_FORMS, json_option, parse_time, parsed_by
from warlockd.cli.render import terminal
from warlockd.cli.target import Target, target_options_without_env
from warlockd.model import RLIMITS, Action, Command, parse_rlimit, split_name
from warlockd.reports.clock import Clock


class _Exec(click.Command):
    """A command that keeps what follows `--` apart, because that marks a program. click would merge it."""

    # A negative number looks like an option. `_read_action` refuses the real unknown options.
    ignore_unknown_options = True

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        dashes = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:dashes])
        ctx.params["after_dashes"] = args[dashes + 1 :]
        return rest


def read_argument(word: str) -> Any:
    """Parses a word as JSON, or else takes it as text. A word that only starts like JSON is an error."""
    try:
        return json.loads(word, parse_constant=str)
    except (ValueError, RecursionError) as error:
        if word.lstrip().startswith(("{", "[", '"')):
            cure = "put names and text in double quotes, and the whole in single ones"
            raise ValueError(f"{word[:100]!r} is not JSON ({error}): {cure}") from None
        return word


def _split(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise ValueError(f"{text!r} is not NAME=VALUE")
    return name, value


def _read_keyword(text: str) -> tuple[str, Any]:
    name, value = _split(text)
    return name, read_argument(value)


def _read_variable(text: str) -> tuple[str, str]:
    if "=" not in text and text not in os.environ:
        raise ValueError(f"{text} is not set here: write {text}=VALUE")
    return _split(text) if "=" in text else (text, os.environ[text])


def _read_rlimit(text: str) -> tuple[str, int]:
    name, value = _split(text)
    return name.lower(), parse_rlimit(name.lower(), read_argument(value))


@click.command("exec", cls=_Exec, epilog=f"TIME is in the config's time zone. Write {TIME_FORMS}.")
@click.argument("words", metavar="ACTION [JSON]... | -- COMMAND...", nargs=-1)
@click.option("--in", "delay", type=DURATION, help="Run it after a delay, such as 90s or 2h.")
@click.option("--at", metavar="TIME", help="Run it at a time.")
@click.option("--every", type=DURATION, help="Run it once a period, until it is cancelled.")
@wait_option
@click.option("--tag", metavar="TAG", help="A name that is unique among your unfinished tasks.")
@click.option(
    "--overwrite", is_flag=True, help="Replace the task that has the tag; if it is running, follow it."
)
@click.option(
    "--timeout", type=DURATION, help="Kill it after this long; 0 for never. Default: process.timeout."
)
@click.option("--grace", type=DURATION, help="Send SIGTERM this long before that. Default: process.grace.")
@click.option(
    "--retries", type=click.IntRange(0), metavar="N", help="Retry a failure. Default: task.retries."
)
@click.option("--retry-timeouts", is_flag=True, help="Use its retries after a timeout too.")
@click.option("--rerun-interrupted", is_flag=True, help="Run it again if the daemon's end cuts it off.")
@click.option("--priority", type=int, default=0, metavar="N", help="Higher starts first. Default: 0.")
@click.option("--queue", metavar="NAME", help="A queue, which process.queues may cap.")
@click.option("--app", metavar="NAME", help="Run it in a configured app. Default: $WARLOCKD_APP.")
@click.option(
    "--kwarg",
    "kwargs",
    type=parsed_by("NAME=JSON", _read_keyword),
    multiple=True,
    help="A keyword argument. Repeatable.",
)
@click.option(
    "--env",
    "variables",
    type=parsed_by("NAME[=VALUE]", _read_variable),
    multiple=True,
    help="A variable for the run; with no value, yours. Repeatable.",
)
@click.option("--no-inherit-env", is_flag=True, help="Start from a clean environment, and not from yours.")
@click.option(
    "--rlimit",
    "rlimits",
    type=parsed_by("NAME=VALUE", _read_rlimit),
    multiple=True,
    help=f"A limit such as as=512M, on {', '.join(RLIMITS)}. Repeatable.",
)
@json_option
@target_options_without_env
def exec_(
    target: Target,
    words: tuple[str, ...],
    after_dashes: list[str],
    delay: float | None,
    at: str | None,
    every: float | None,
    wait: bool,
    app: str | None,
    variables: tuple[tuple[str, str], ...],
    no_inherit_env: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Submit a function or a program, and print the task's id.

    ACTION is a function such as shop.mail:remind. Each argument is JSON, or else is taken as text. After
    `--` comes a program with its arguments, or one quoted line for the shell. Unless a configured app takes
    the task, it runs in this directory, with your environment and umask, and can import from here.

    \b
    Examples:
      warlockd exec --in 10m --tag remind shop:greet Ada
      warlockd exec --wait --timeout 1h -- rsync -a src/ backup/
    """
    if sum(timing is not None for timing in (delay, at, every)) > 1:
        raise click.UsageError("give only one of --in, --at and --every")
    if options["overwrite"] and not options["tag"]:
        raise click.UsageError("--overwrite needs --tag")
    action, params = _read_action(words, after_dashes)
    options |= {name: dict(options[name]) or None for name in ("kwargs", "rlimits")}
    client = target.connect(app=app, env=dict(variables), inherit_env=not no_inherit_env)
    if at is not None:
        clock = Clock.of(client.status())
        due = parse_time(at, "--at", clock.timezone, clock.now)
    with _importing_from_here():
        if at is not None:
            task_id = client.schedule(datetime.fromtimestamp(due, UTC), action, params, **options)
        elif every is not None:
            task_id = client.interval(every, action, params, **options)
        else:
            task_id = client.exec_delay(delay or 0, action, params, **options)
    if at is not None:
        past = ", so it runs now" if due < clock.now else ""
        terminal.warn(f"Due {clock.spoken(due)} {clock.timezone}, {clock.relative(due)}{past}.")
    print_id_or_wait(target, task_id, wait, as_json)


def _read_action(words: tuple[str, ...], after_dashes: list[str]) -> tuple[Action, list[Any]]:
    cure = "To run a program, put -- before it."
    for word in words:
        if word.startswith("-") and word != "-" and isinstance(read_argument(word), str):
            raise click.UsageError(f"No such option: {word!r}. {cure}")
    if not words:
        if not after_dashes:
            raise click.UsageError("name a function, or a program after --")
        is_shell_line = len(after_dashes) == 1 and not os.path.exists(after_dashes[0])
        return Command(after_dashes[0] if is_shell_line else after_dashes), []
    try:
        split_name(words[0])
    except ValueError as error:
        raise click.UsageError(f"{words[0]!r} is {error}. {cure}") from None
    try:
        return words[0], [read_argument(word) for word in (*words[1:], *after_dashes)]
    except ValueError as error:
        raise click.UsageError(str(error)) from None


@contextlib.contextmanager
def _importing_from_here() -> Iterator[None]:
    """Puts the working directory on `sys.path`, which the client sends as the task's import path.

    The change is brief, so that this program does not import its own modules from that directory.
    """
    before = sys.path[:]
    with contextlib.suppress(FileNotFoundError):  # The client reports a deleted directory.
        sys.path[:] = dict.fromkeys([os.getcwd(), *before])
    try:
        yield
    finally:
        sys.path[:] = before
