"""Which schedule a name on the command line means."""

from collections.abc import Sequence

from warlockd.errors import InvalidTask, UnknownTask
from warlockd.model import MAIN_APP
from warlockd.schedule.entry import Entry, history_key, tag_identity


def pick_schedule(entries: Sequence[Entry], name: str) -> int:
    """The index of the one with that full name, or with that tag or command where only one app has it."""
    exact = [index for index, entry in enumerate(entries) if entry.name == name]
    named = exact or [index for index, entry in enumerate(entries) if name in entry.aliases]
    if len(named) == 1:
        return named[0]
    if exact:
        raise InvalidTask(f"{len(exact)} schedules go by {name!r}: give each a tag of its own")
    if named:
        raise InvalidTask(f"{name!r} could mean {' or '.join(entries[index].name for index in named[:5])}")
    raise UnknownTask(f"you have no schedule named {name[:200]!r}: `warlockd schedules` lists them")


def key_of_tag(name: str, app: str) -> str:
    """The key that a schedule of this app would have, if `name` were its tag or its full name."""
    tag = name if app == MAIN_APP else name.removeprefix(f"{app}/")
    return history_key(tag_identity(app, tag))
