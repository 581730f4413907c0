"""A call on its way to the daemon and back, and the rules for reaching the daemon. No reading or writing."""

import itertools
import json
import os
import time
from _socket import socket
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

from warlockd import errors
from warlockd.client.results import Json
from warlockd.errors import InvalidTask, PermissionDenied, Unavailable, WarlockdError
from warlockd.protocol import MAX_DEPTH, MAX_MESSAGE, SYSTEM_SOCKET, VERSION, nests_deeper, peer_credentials

T = TypeVar("T")

ANSWER_SECONDS = 120.0
"""How long a daemon that has accepted a request may stay silent. It outlasts the service's watchdog."""

_MOST_LOSSES = 3
_refs = itertools.count(1)
_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


class Call(Generic[T]):
    """One request, and how to read its answer. It keeps count of its own sendings."""

    def __init__(
        self,
        op: str,
        fields: Json,
        read: Callable[[Any], T],
        *,
        task_id: str | None = None,
        repeatable: bool = True,
    ) -> None:
        self.ref = next(_refs)
        self.op = op
        self.fields = {name: value for name, value in fields.items() if value is not None}
        self.read = read
        self._task_id = task_id
        self._repeatable = repeatable
        self._losses = 0
        self._deadline = (
            time.monotonic() + self.fields["timeout"] if op == "wait" and "timeout" in self.fields else None
        )

    @property
    def patience(self) -> float | None:
        """Seconds to wait for an answer before taking the daemon for hung."""
        if self.op != "wait":
            return ANSWER_SECONDS
        return None if self._deadline is None else min(max(0, self._deadline - time.monotonic()) + 1, 2**30)

    def line(self) -> bytes:
        if self._deadline is not None and self._losses:
            self.fields["timeout"] = max(0, self._deadline - time.monotonic())
        try:
            line = _encode({"v": VERSION, "ref": self.ref, "op": self.op, **self.fields}).encode()
        except RecursionError:
            line = b"[" * 2 * MAX_DEPTH
        except (TypeError, ValueError) as error:
            raise InvalidTask(f"the arguments must be JSON: {error}") from None
        if len(line) > MAX_MESSAGE:
            raise InvalidTask(
                f"the request is over the limit of {MAX_MESSAGE >> 20} MiB: pass a path, not the data"
            )
        if len(line) > 2 * MAX_DEPTH and nests_deeper(line, MAX_DEPTH + 2):
            raise InvalidTask(f"the arguments are nested deeper than the limit of {MAX_DEPTH}")
        return line + b"\n"

    def outcome(self, answer: Json) -> T:
        if failure := answer.get("error"):
            error = read_error(failure)
            raise (
                self.unanswered(error) if answer["ref"] is None and isinstance(error, Unavailable) else error
            )
        return self.read(answer["ok"])

    def lost(self) -> None:
        """The connection broke after the request was sent. Raises unless it may be sent again."""
        self._losses += 1
        if not self._repeatable or (self._losses > _MOST_LOSSES and self.op != "wait"):
            raise self.unanswered(Unavailable("the daemon hung up without an answer: see its log"))

    def timed_out(self) -> WarlockdError:
        self._losses += 1
        if self.op == "wait":
            return errors.WaitTimeout(
                f"the task {self.fields['id']} is not known to be over", self.fields["id"]
            )
        return self.unanswered(
            Unavailable(f"the daemon has not answered in {ANSWER_SECONDS:.0f} s: see its log")
        )

    def unanswered(self, error: Unavailable) -> Unavailable:
        if self._losses and self._task_id:
            return Unavailable(f"{error}. The task {self._task_id} may have been stored", self._task_id)
        return error


class Pages(Generic[T]):
    """A listing that comes a page at a time, so that the daemon is never long about any of it."""

    def __init__(self, op: str, fields: Json, read: Callable[[Any], T], limit: int | None = None) -> None:
        self.items: list[T] = []
        self._op = op
        self._fields = fields
        self._read = read
        self._limit = limit
        self._is_complete = False

    def __iter__(self) -> Iterator[Call[None]]:
        while not self._is_complete and (self._limit is None or len(self.items) < self._limit):
            if self._op == "tasks":
                self._fields["limit"] = (
                    100 if self._limit is None else min(100, self._limit - len(self.items))
                )
            yield Call(self._op, self._fields, self._add)

    def _add(self, page: Json) -> None:
        self.items += map(self._read, page["items"])
        self._fields["after"] = page["next"]
        self._is_complete = page["next"] is None


def read_error(failure: Json) -> WarlockdError:
    kind: type[WarlockdError] = getattr(errors, failure["type"], WarlockdError)
    return kind(failure["message"], failure.get("task_id"))


class Search:
    """Looks for a daemon among `paths` until the time is up."""

    def __init__(self, paths: list[str], seconds: float) -> None:
        self._paths = paths
        self._deadline = time.monotonic() + seconds
        self._pause = 0.005

    def attempt(self, connect: Callable[[str], T]) -> T | None:
        for path in self._paths:
            try:
                return connect(path)
            except PermissionError:
                if path == self._paths[-1]:
                    raise PermissionDenied(
                        f"no permission to reach {path}: check its folder's mode"
                    ) from None
            except (FileNotFoundError, NotADirectoryError, ConnectionError, BlockingIOError):
                continue
            except OSError as error:
                raise Unavailable(f"cannot connect to {path}: {error.strerror or error}") from None
        return None

    def pause(self) -> float:
        """Seconds until the next attempt. Raises Unavailable when there is to be none."""
        left = self._deadline - time.monotonic()
        if left <= 0:
            has_service = SYSTEM_SOCKET in self._paths and os.path.exists("/etc/warlockd")
            start = "sudo systemctl start warlockd" if has_service else "warlockd run"
            where = " or ".join(dict.fromkeys([self._paths[0], self._paths[-1]]))
            raise Unavailable(f"no daemon is listening on {where}: start it with `{start}`")
        self._pause = min(2 * self._pause, 0.05)
        return min(self._pause, left)


def check_daemon(connection: socket, path: str) -> int:
    """Arguments and results are for root or ourselves alone. Returns the daemon's pid."""
    pid, uid, _ = peer_credentials(connection)
    if uid not in (0, os.geteuid()):
        raise PermissionDenied(
            f"the daemon on {path} belongs to uid {uid}, which is neither root nor you: connect as that user"
        )
    return pid
