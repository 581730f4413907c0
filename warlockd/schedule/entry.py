"""A configured schedule, with every inherited setting filled in."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date, time
from functools import cached_property
from typing import Literal

import xxhash

from warlockd.model import MAIN_APP, Action, Command, public_name, split_name
from warlockd.schedule.when import When

Overlap = Literal["skip", "queue", "allow"]


def history_key(identity: str) -> str:
    return xxhash.xxh128_hexdigest(identity.encode(errors="surrogatepass"))


def tag_identity(app: str, tag: str) -> str:
    return f"{_scope(app)}tag:{tag}"


def _typed(moment: date | time) -> dict[str, str]:
    return {type(moment).__name__: moment.isoformat()}


def _scope(app: str) -> str:
    # No app's name holds a slash and no prefix does, so two identities cannot collide.
    return "" if app == MAIN_APP else f"{app}/"


@dataclass(frozen=True)
class CatchupPolicy:
    """What one schedule wants done about an occurrence that it has missed."""

    wanted: bool = True
    max_age: float = 0
    buffer: float = 0
    rerun_interrupted: bool = False


@dataclass(frozen=True)
class Entry:
    """One schedule, as its config file describes it."""

    when: When
    action: Action
    app: str = MAIN_APP
    tag: str | None = None
    params: tuple[object, ...] = ()
    """Empty, or the schedule's `args` as its one item."""
    timeout: float | None = None
    """None leaves it to the app, as with `retries` and `user`."""
    retries: int | None = None
    user: str | None = None
    rlimits: Mapping[str, int] = field(default_factory=dict)
    queue: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    jitter: float = 0
    overlap: Overlap = "skip"
    catchup: CatchupPolicy = CatchupPolicy()
    grace: float | None = None
    retry_timeouts: bool = False
    stdin: str | None = None
    success_codes: tuple[int, ...] = (0,)
    leave_running: bool = False

    @property
    def name(self) -> str:
        """What the log and the command line call it."""
        return _scope(self.app) + (self.tag or public_name(self.action))

    @property
    def aliases(self) -> set[str]:
        """What else the command line finds it by. They may hold a command's secrets."""
        if self.tag:
            return {self.tag}
        return {public_name(self.action), str(self.action), _scope(self.app) + str(self.action)}

    @property
    def identity(self) -> str:
        """What makes it the same schedule from one start to the next."""
        if self.tag is not None:
            return tag_identity(self.app, self.tag)
        scope = _scope(self.app)
        if isinstance(self.action, Command):
            return f"{scope}command:{json.dumps([self.action.command, self.params], sort_keys=True)}"
        call = json.dumps([split_name(self.action), self.params], sort_keys=True, default=_typed)
        return f"{scope}action:{call}"

    def is_written_as(self, other: "Entry") -> bool:
        """Stricter than equality, to which `1` is `true`, and `@daily` is `@DAILY`."""
        return self == other and self.when.text == other.when.text and repr(self.params) == repr(other.params)

    @cached_property
    def key(self) -> str:
        return history_key(self.identity)

    @property
    def offset(self) -> float:
        """How long after each due time it starts: its own, stable share of `jitter`."""
        return self.jitter and self.jitter * int(self.key[:8], 16) / 2**32
