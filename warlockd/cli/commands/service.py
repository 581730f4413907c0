"""The commands that control a running daemon: `stop`, `restart` and `reload`."""

import select

import click

from warlockd.cli.target import Target, target_options
from warlockd.client.blocking import Client
from warlockd.errors import ConfigError, Unavailable, WarlockdError
from warlockd.model import printable


@click.command()
@target_options
def stop(target: Target) -> None:
    """Stop the daemon, and wait until it has.

    Running tasks get process.exit_wait seconds to finish.

    \b
    Example:
      warlockd stop
    """
    client = target.connect()
    process = _open_pidfd(client)
    client.request("stop")
    _has_ended(process, None)
    click.echo("Stopped.")


@click.command()
@target_options
def restart(target: Target) -> None:
    """Stop the daemon, and have it start again as it was started.

    A config that it could not start with is refused first, and nothing is stopped.

    \b
    Example:
      warlockd restart
    """
    client = target.connect()
    before, process = client.request("ping"), _open_pidfd(client)
    answer = client.request("restart")
    for problem in answer["problems"]:
        click.echo(printable(f"warlockd: warning: {problem} (left out)"), err=True)
    successor = target._replace(socket=answer["socket"]).connect()
    while True:
        # A detached daemon's successor is ready by the time that the old process ends.
        is_last_try = _has_ended(process, 0.05)
        try:
            if successor.request("ping")["instance"] != before["instance"]:
                break
        except Unavailable:
            if is_last_try:
                raise WarlockdError("the daemon stopped, and did not start again: see its log") from None
    click.echo("Restarted.")


@click.command()
@target_options
def reload(target: Target) -> None:
    """Apply the config files, and say what changed.

    A file with any error is not applied, and its last good version stays.

    \b
    Example:
      warlockd reload
    """
    answer = target.connect().request("reload")
    if answer["changes"] or not (answer["problems"] or answer["needs_restart"]):
        click.echo(printable(f"Reloaded: {answer['changes'] or 'nothing changed'}."))
    for setting in answer["needs_restart"]:
        click.echo(f"The change of {setting} needs a restart.")
    if answer["problems"]:
        raise ConfigError("\n".join([*answer["problems"], "not applied: the last good version stays"]))


def _open_pidfd(client: Client) -> int:
    """Returns a pidfd for the daemon, which becomes readable when the daemon ends."""
    if not (pid := client.daemon_pid()):
        raise WarlockdError("the daemon is in another container: run this command there")
    from warlockd.host.libc import pidfd_open

    return pidfd_open(pid)


def _has_ended(process: int, timeout: float | None) -> bool:
    return bool(select.select([process], [], [], timeout)[0])
