"""`warlockd run`. It has a module to itself, because whatever that imports stays in the daemon's memory."""

import signal
from typing import Any

import click

from warlockd.cli.options import config_option, env_option


@click.command()
@config_option
@env_option
@click.option("--system", is_flag=True, help="Be the host's service, with /etc/warlockd/warlockd.toml.")
@click.option("--daemon", "detach", is_flag=True, help="Go into the background once start-up has worked.")
@click.option("--pidfile", metavar="FILE", help="Default with --daemon: warlockd.pid in the runtime folder.")
def run(config_file: str | None, environment: str | None, **options: Any) -> None:
    """Run the daemon.

    \b
    Example:
      warlockd run --config agent.toml
    """
    # Block signals until the loop handles them. An early SIGHUP would kill, and PID 1 would miss SIGTERM.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
    from warlockd.daemon import launch

    launch.run(config_file, environment, **options)
