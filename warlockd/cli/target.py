"""Works out which daemon a command talks to, from its options and the config files."""

import functools
import os
import shlex
from collections.abc import Callable
from typing import Any, NamedTuple

import click

from warlockd.client.blocking import Client
from warlockd.config.files import LOCAL_FILES, SYSTEM_FILE
from warlockd.errors import ConfigError
from warlockd.protocol import known_sockets

_CONNECT_TIMEOUT = 0.3
_RESTART_TIMEOUT = 10


class Target(NamedTuple):
    """The daemon that a command's options point to."""

    socket: str | None
    """None leaves the client to search the usual places."""
    config_file: str | None
    environment: str | None

    @property
    def start_command(self) -> str:
        if self.config_file == SYSTEM_FILE:
            return "sudo systemctl start warlockd"
        words = ["warlockd", "run"]
        if self.config_file:
            words += ["--config", self.config_file]
        if self.environment:
            words += ["--env", self.environment]
        return shlex.join(words)

    def connect(self, timeout: float = _CONNECT_TIMEOUT, **options: Any) -> Client:
        """The default timeout is short, so that a user hears at once that the daemon is not running."""
        client = Client(self.socket, connect_timeout=timeout, **options)
        client._transport.start_command = self.start_command
        return client

    def connect_for_waiting(self) -> Client:
        """Returns a client that outlasts a restart, for a long wait on a daemon that has already answered."""
        return self.connect(_RESTART_TIMEOUT)


def target_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds --socket, --config and --env, and passes the command a `target`."""
    environment_option = click.option("--env", "environment", metavar="NAME", hidden=True)
    return environment_option(target_options_without_env(command))


def target_options_without_env(command: Callable[..., None]) -> Callable[..., None]:
    """Works like `target_options`, for a command whose --env means something else."""

    @click.option(
        "--socket",
        metavar="PATH",
        help="The daemon's socket. Default: $WARLOCKD_SOCKET, or the usual places.",
    )
    @click.option("--config", "config_file", metavar="FILE", help="Take the socket from this config file.")
    @functools.wraps(command)
    def with_target(
        socket: str | None, config_file: str | None, environment: str | None = None, **options: Any
    ) -> None:
        socket = socket or _configured_socket(config_file, environment)
        command(target=Target(socket, config_file, environment), **options)

    return with_target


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
        return None  # The daemon may still be running on the file's last good version.
    return path if config_file or path not in known_sockets() else None
