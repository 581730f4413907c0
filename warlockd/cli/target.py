"""How a command finds its daemon."""

import functools
import os
from collections.abc import Callable
from typing import Any

import click

from warlockd.client.blocking import Client
from warlockd.config.files import LOCAL_FILES, SYSTEM_FILE
from warlockd.errors import ConfigError, Unavailable
from warlockd.protocol import known_sockets

_CONNECT_TIMEOUT = 0.3
_RESTART_TIMEOUT = 10


def socket_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds --socket and --config, and passes the command `socket`: a path, or None for the usual places."""
    environment_option = click.option("--env", "environment", metavar="NAME", hidden=True)
    return environment_option(socket_options_without_env(command))


def socket_options_without_env(command: Callable[..., None]) -> Callable[..., None]:
    """For a command whose --env means something else."""

    @click.option(
        "--socket",
        metavar="PATH",
        help="The daemon's socket. Default: $WARLOCKD_SOCKET, or the usual places.",
    )
    @click.option("--config", "config_file", metavar="FILE", help="Take the socket from this config file.")
    @functools.wraps(command)
    def with_socket(
        socket: str | None, config_file: str | None, environment: str | None = None, **options: Any
    ) -> None:
        try:
            command(socket=socket or _configured_socket(config_file, environment), **options)
        except Unavailable as error:
            cure = f"`{start_command(config_file, environment)}`"
            raise Unavailable(str(error).replace("`warlockd run`", cure), error.task_id) from None

    return with_socket


def start_command(config_file: str | None, environment: str | None) -> str:
    import shlex

    if config_file == SYSTEM_FILE:
        return "sudo systemctl start warlockd"
    words = ["warlockd", "run"]
    if config_file:
        words += ["--config", config_file]
    if environment:
        words += ["--env", environment]
    return shlex.join(words)


def connect(socket: str | None, **options: Any) -> Client:
    """Someone at a terminal wants to hear at once that the daemon is not running."""
    return Client(socket, connect_timeout=_CONNECT_TIMEOUT, **options)


def connect_patiently(socket: str | None) -> Client:
    """For a long wait on a daemon that has been found already: it outlasts a restart."""
    return Client(socket, connect_timeout=_RESTART_TIMEOUT)


def _configured_socket(config_file: str | None, environment: str | None) -> str | None:
    if not config_file:
        if os.environ.get("WARLOCKD_SOCKET"):
            return None
        has_local_file = any(map(os.path.exists, LOCAL_FILES))
        # Loading a config would double a command's start-up, so the usual places come first.
        if not has_local_file and (
            not os.path.exists(SYSTEM_FILE) or any(map(os.path.exists, known_sockets()))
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
