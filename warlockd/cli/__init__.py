"""The `warlockd` program.

This module has the group of commands, and turns errors into messages and exit statuses. The commands are
in `commands`. Each finds its daemon through `target`, gets its data from the client or `warlockd.reports`,
and prints through `render`. The other modules here hold options and steps that are not tied to one command.
"""

import errno
import importlib
import os
import sys
from typing import Any

import click

from warlockd import __version__
from warlockd.errors import ConfigError, WarlockdError
from warlockd.model import printable

EXIT_BAD_CONFIG = 78
_WRITE_ERRORS = (errno.EBADF, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.ENOSPC)

# Each command's module is imported only when it is run, which keeps every start-up short.
_SECTIONS = {
    "The daemon": {
        "run": "run:run",
        "stop": "service:stop",
        "restart": "service:restart",
        "reload": "service:reload",
    },
    "Looking": {
        "status": "status:status",
        "top": "top:top",
        "tasks": "tasks:tasks",
        "show": "tasks:show",
        "logs": "logs:logs",
        "metrics": "metrics:metrics",
    },
    "Steering": {
        "exec": "exec:exec_",
        "wait": "wait:wait",
        "cancel": "control:cancel",
        "retry": "control:retry",
        "run-now": "control:run_now",
        "pause": "control:pause",
        "resume": "control:resume",
    },
    "Schedules": {
        "schedules": "status:schedules",
        "why": "why:why",
        "check": "check:check",
        "next": "plan:next_",
        "plan": "plan:plan",
        "history": "history:history",
        "import-crontab": "crontab:import_crontab",
    },
}
_COMMANDS = {name: home for section in _SECTIONS.values() for name, home in section.items()}


class _Commands(click.Group):
    """A group that imports each command on demand, and lists the commands in sections."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module, _, name = _COMMANDS[cmd_name].partition(":")
        command: click.Command = getattr(importlib.import_module(f"warlockd.cli.commands.{module}"), name)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _COMMANDS and not args[0].startswith("-") and not ctx.resilient_parsing:
            from warlockd.reports.nearest import nearest

            near = nearest(args[0], _COMMANDS)
            ctx.fail(f"No such command {args[0]!r}." + (f" Did you mean {near!r}?" if near else ""))
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in _SECTIONS.items():
            commands = {name: self.get_command(ctx, name) for name in section}
            with formatter.section(title):
                formatter.write_dl(
                    [(name, each.get_short_help_str(100)) for name, each in commands.items() if each]
                )

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except WarlockdError as error:
            for line in str(error).split("\n"):
                click.echo(f"warlockd: {printable(line)}", err=True)
            ctx.exit(EXIT_BAD_CONFIG if isinstance(error, ConfigError) else 1)
        finally:
            # Flush now, while click still handles a closed pipe. At exit, Python would print an error.
            print(end="", flush=True)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="warlockd", message="%(prog)s %(version)s")
def group() -> None:
    """Background tasks and cron schedules for the applications on one Linux host.

    \b
    Examples:
      warlockd run --config agent.toml
      warlockd status
      warlockd why nightly-report
    """


def main() -> None:
    _replace_closed_streams()
    try:
        group(prog_name="warlockd")
    except OSError as error:
        if error.errno not in _WRITE_ERRORS or error.filename:
            raise
        # Discard the buffered output, which would fail again as the interpreter exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(f"warlockd: cannot write the output: {error.strerror}")


def _replace_closed_streams() -> None:
    """Python sets a closed stream to None. The new stdout is read-only, so that output still fails."""
    for name, flags, mode in (
        ("stdin", os.O_RDONLY, "r"),
        ("stdout", os.O_RDONLY, "w"),
        ("stderr", os.O_WRONLY, "w"),
    ):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, flags), mode, errors="backslashreplace"))
