"""How a command finds its daemon."""

import functools
import os
from collections.abc import Callable
from typing import Any

import click

from warlockd.client.blocking import Client
from warlockd.errors import ConfigError
from warlockd.protocol import known_sockets

_LOCAL_FILES = ("configs/agent.json", "configs/agent.toml")
_SYSTEM_FILE = "/etc/warlockd/warlockd.toml"
_CONNECT_TIMEOUT = 0.3


def socket_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds --socket and --config, and passes the command `socket`: a path, or None for the usual places."""

    @click.option(
        "--socket",
        metavar="PATH",
        help="The daemon's socket. Default: $WARLOCKD_SOCKET, or the usual places.",
    )
    @click.option("--config", "config_file", metavar="FILE", help="Take the socket from this config file.")
    @click.option("--env", "environment", metavar="NAME", hidden=True)
    @functools.wraps(command)
    def with_socket(
        socket: str | None, config_file: str | None, environment: str | None, **options: Any
    ) -> None:
        command(socket=socket or _configured_socket(config_file, environment), **options)

    return with_socket


def connect(socket: str | None, **options: Any) -> Client:
    """Someone at a terminal wants to hear at once that the daemon is not running."""
    return Client(socket, connect_timeout=_CONNECT_TIMEOUT, **options)


def _configured_socket(config_file: str | None, environment: str | None) -> str | None:
    if not config_file:
        if os.environ.get("WARLOCKD_SOCKET"):
            return None
        has_local_file = any(map(os.path.exists, _LOCAL_FILES))
        # Loading a config would double a command's start-up, so the usual places come first.
        if not has_local_file and (
            not os.path.exists(_SYSTEM_FILE) or any(map(os.path.exists, known_sockets()))
        ):
            return None
    from warlockd.config.load import load_config

    try:
        path = load_config(config_file, environment, or_system=True).socket_path
    except ConfigError:
        if config_file and not any(map(os.path.exists, known_sockets())):
            raise
        return None  # The daemon is still running on the file's last good version.
    return path if config_file or path not in known_sockets() else None
