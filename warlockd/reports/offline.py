"""What the config and the history file say when there is no daemon to ask."""

import os
from collections.abc import Mapping

from warlockd.config.resolved import Config
from warlockd.errors import WarlockdError
from warlockd.model import Level
from warlockd.schedule.plan import StartPolicy
from warlockd.schedule.project import Project
from warlockd.schedule.record import Record


def start_policy(config: Config) -> StartPolicy:
    return StartPolicy(config.catchup, config.boot_delay, config.stagger)


def records_at_start(config: Config) -> dict[str, Record]:
    """The records that the daemon would go by if it started now."""
    from warlockd.store.history.labels import key_for

    records, labels = read_history(config.history_file) if config.catchup else ({}, {})
    keys = {entry.key: key_for(entry.key, config.projects[entry.app], labels) for entry in config.schedules}
    return {key: records[stored] for key, stored in keys.items() if stored in records}


class _RaisingLog:
    """Turns the errors that `History` would only log into exceptions."""

    def log(self, level: int, message: str) -> None:
        if level >= Level.ERROR:
            raise WarlockdError(message)


def read_history(file: str) -> tuple[dict[str, Record], Mapping[str, Project]]:
    """The records and their projects. A missing file has none, and one that cannot be read is an error."""
    from warlockd.store.history import History

    try:
        os.stat(file)
    except FileNotFoundError:
        return {}, {}
    except OSError:
        pass  # `History.open` fails too, with a better message.
    reader = History.open(file, _RaisingLog())
    return (reader.all(), reader.projects()) if reader else ({}, {})
