"""What the config and the history file say when there is no daemon to ask."""

import os

from warlockd.config.resolved import Config
from warlockd.errors import WarlockdError
from warlockd.model import Level
from warlockd.schedule.plan import StartPolicy
from warlockd.schedule.record import Record


def start_policy(config: Config) -> StartPolicy:
    return StartPolicy(config.catchup, config.boot_delay, config.stagger)


def records_at_start(config: Config) -> dict[str, Record]:
    """The records that the daemon would go by if it started now."""
    return read_history(config.history_file) if config.catchup else {}


class _RaisingLog:
    """Turns the errors that `History` would only log into exceptions."""

    def log(self, level: int, message: str) -> None:
        if level >= Level.ERROR:
            raise WarlockdError(message)


def read_history(file: str) -> dict[str, Record]:
    """Returns no records if the file is missing, and raises an error if it cannot be read."""
    from warlockd.store.history import History

    try:
        os.stat(file)
    except FileNotFoundError:
        return {}
    except OSError:
        pass  # `History.open` fails too, with a better message.
    reader = History.open(file, _RaisingLog())
    return reader.all() if reader else {}
