"""The command line: commands and their tables."""

import importlib
from typing import Any

import click

from warlockd import __version__
from warlockd.errors import ConfigError, WarlockdError
from warlockd.model import printable

EXIT_BAD_CONFIG = 78

# Each command's module is imported only when it is run, which keeps every start-up short.
_SECTIONS = {
    "The daemon": {
        "run": "service:run",
        "stop": "service:stop",
        "restart": "service:restart",
        "reload": "service:reload",
    },
    "Schedules": {
        "check": "service:check",
        "next": "foresight:next_",
        "plan": "foresight:plan",
        "history": "foresight:history",
        "import-crontab": "crontab:import_crontab",
    },
}
_COMMANDS = {name: home for section in _SECTIONS.values() for name, home in section.items()}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module, _, name = _COMMANDS[cmd_name].partition(":")
        command: click.Command = getattr(importlib.import_module(f"warlockd.cli.{module}"), name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in _SECTIONS.items():
            commands = {name: self.get_command(ctx, name) for name in section}
            with formatter.section(title):
                formatter.write_dl(
                    [(name, each.get_short_help_str(70)) for name, each in commands.items() if each]
                )

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except WarlockdError as error:
            for line in str(error).split("\n"):
                click.echo(f"warlockd: {printable(line)}", err=True)
            ctx.exit(EXIT_BAD_CONFIG if isinstance(error, ConfigError) else 1)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="warlockd", message="%(prog)s %(version)s")
def group() -> None:
    """Background tasks and cron schedules for the applications on one Linux host.

    \b
    Example:
      warlockd run --config agent.toml
    """


def main() -> None:
    group(prog_name="warlockd")
