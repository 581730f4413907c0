"""`warlockd import-crontab`."""

import os
import pwd
from typing import BinaryIO

import click

from warlockd.config.appfile import write_app_file
from warlockd.config.crontab import local_timezone, parse_crontab
from warlockd.config.debian_cron import host_variables
from warlockd.config.files import MAX_FILE
from warlockd.errors import WarlockdError
from warlockd.model import printable


@click.command("import-crontab")
@click.option("--system", is_flag=True, help="Each job names its user, as in /etc/crontab and /etc/cron.d.")
@click.option("--user", metavar="NAME", help="Whose crontab it is. The default is you.")
@click.argument("file", type=click.File("rb"))
def import_crontab(file: BinaryIO, system: bool, user: str | None) -> None:
    """Print a crontab's jobs as a TOML app file.

    FILE may be - for standard input. What cannot carry over is named on standard error, and in a comment.
    The exit status is 1 if a line had to be left out.

    \b
    Examples:
      crontab -l | warlockd import-crontab - > configs/agent.toml
      warlockd import-crontab --system /etc/cron.d/backup > backup.toml
    """
    if system and user:
        raise click.UsageError(
            "a system crontab names a user on each line: give --system or --user, not both"
        )
    path = getattr(file, "name", "<stdin>")
    source = "standard input" if path == "<stdin>" else printable(path)
    content = file.read(MAX_FILE + 1)
    if len(content) > MAX_FILE:
        raise WarlockdError(f"{source} is larger than the limit of 64 MiB: is it a crontab?")
    timezone = local_timezone()
    owner = None if system else user or _owner(path)
    crontab = parse_crontab(content, owner, timezone or "UTC", host_variables())
    click.echo(write_app_file(crontab, source).encode(), nl=False)
    for note in crontab.notes:
        click.echo(f"{source}: {note}", err=True)
    if timezone is None:
        click.echo("the local time zone has no name, so UTC is written: correct the timezone line", err=True)
    if not crontab.jobs:
        click.echo(f"{source}: there is no job to import", err=True)
    if any(note.left_out for note in crontab.notes):
        raise SystemExit(1)


def _owner(path: str) -> str:
    if os.path.realpath(path).startswith("/var/spool/cron/"):
        return os.path.basename(path)
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        raise WarlockdError(f"uid {os.geteuid()} has no name: say whose crontab it is with --user") from None
