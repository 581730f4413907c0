"""Commands about the daemon itself: run, stop, restart, reload and check."""

import os
import select
import signal
from typing import Any

import click

from warlockd.cli.connecting import connect, socket_options
from warlockd.client.blocking import Client
from warlockd.errors import ConfigError, Unavailable, WarlockdError
from warlockd.model import printable


@click.command()
@click.option(
    "--config", "config_file", metavar="FILE", help="Default: configs/agent.json or configs/agent.toml."
)
@click.option(
    "--env", "environment", metavar="NAME", help="The config's environment. Default: $APPLICATION_ENV."
)
@click.option("--system", is_flag=True, help="Be the host's service, with /etc/warlockd/warlockd.toml.")
@click.option("--daemon", "detach", is_flag=True, help="Go into the background once start-up has worked.")
@click.option("--pidfile", metavar="FILE", help="Default with --daemon: warlockd.pid in the runtime folder.")
def run(config_file: str | None, environment: str | None, **options: Any) -> None:
    """Run the daemon.

    \b
    Example:
      warlockd run --config agent.toml
    """
    # These wait until the loop can handle them. Until then SIGHUP would kill, and PID 1 would miss SIGTERM.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
    from warlockd.agent import launch

    launch.run(config_file, environment, **options)


@click.command()
@socket_options
def stop(socket: str | None) -> None:
    """Stop the daemon, and wait until it has.

    Running tasks get process.exit_wait seconds to finish.

    \b
    Example:
      warlockd stop
    """
    client = connect(socket)
    process = _pin(client)
    client.request("stop")
    _has_ended(process, None)
    click.echo("Stopped.")


@click.command()
@socket_options
def restart(socket: str | None) -> None:
    """Stop the daemon, and have it start again as it was started.

    A config that it could not start with is refused first, and nothing is stopped.

    \b
    Example:
      warlockd restart
    """
    client = connect(socket)
    before, process = client.request("ping"), _pin(client)
    answer = client.request("restart")
    for problem in answer["problems"]:
        click.echo(printable(f"warlockd: warning: {problem} (left out)"), err=True)
    successor = connect(answer["socket"])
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
@socket_options
def reload(socket: str | None) -> None:
    """Apply the config files, and say what changed.

    A file with any error is not applied, and its last good version stays.

    \b
    Example:
      warlockd reload
    """
    answer = connect(socket).request("reload")
    if answer["changes"] or not (answer["problems"] or answer["needs_restart"]):
        click.echo(printable(f"Reloaded: {answer['changes'] or 'nothing changed'}."))
    for setting in answer["needs_restart"]:
        click.echo(f"The change of {setting} needs a restart.")
    if answer["problems"]:
        raise ConfigError("\n".join([*answer["problems"], "not applied: the last good version stays"]))


@click.command()
@click.option("--config", "config_file", metavar="FILE", help="Default: configs/agent.*, else the service's.")
@click.option(
    "--env", "environment", metavar="NAME", help="The config's environment. Default: $APPLICATION_ENV."
)
@click.option("--system", is_flag=True, help="Read the config as the service would, with its defaults.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def check(config_file: str | None, environment: str | None, system: bool, as_json: bool) -> None:
    """Find every problem in the config, including actions that do not import.

    Each app is started as its user, and its bootstrap is called. No action is.

    \b
    Example:
      warlockd check --config agent.toml
    """
    from warlockd.agent.check import Checker
    from warlockd.cli.display import print_json, warn
    from warlockd.config.load import load_config

    try:
        config = load_config(config_file, environment, system=system, or_system=True)
    except ConfigError as error:
        if as_json:
            print_json({"problems": str(error).split("\n"), "warnings": []})
        raise
    checker = Checker(config)
    checker.check()
    problems = [str(problem) for problem in (*config.problems, *checker.problems)]
    warnings = [str(warning) for warning in (*config.warnings, *checker.unchecked)]
    if as_json:
        print_json({"problems": problems, "warnings": warnings})
    for warning in warnings:
        warn(f"warning: {warning}")
    if problems:
        raise ConfigError("\n".join(problems))
    if not as_json:
        counts = f"{_count(len(config.schedules), 'schedule')} in {_count(len(config.apps), 'app')}"
        click.echo(
            printable(
                f"{config.file} is good: {counts}." if config.file else "No config file: the defaults apply."
            )
        )


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _pin(client: Client) -> int:
    """A pidfd for the daemon."""
    if not (pid := client.daemon_pid()):
        raise WarlockdError("the daemon is in another container: run this command there")
    return os.pidfd_open(pid)


def _has_ended(process: int, timeout: float | None) -> bool:
    return bool(select.select([process], [], [], timeout)[0])
