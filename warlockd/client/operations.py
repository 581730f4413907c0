"""A call's way to the daemon and back: connecting, resending, paging and streaming.

All of it is written as generators that yield wherever they would wait. A client does the waiting.
"""

import itertools
import json
import os
import time
from collections.abc import Callable, Generator
from functools import partial
from typing import Any, Generic, TypeVar

from warlockd import errors
from warlockd.client.connection import SILENCE, Connection, Search
from warlockd.client.results import Json
from warlockd.errors import InvalidTask, Unavailable, WaitTimeout, WarlockdError
from warlockd.protocol import MAX_DEPTH, MAX_MESSAGE, VERSION, known_sockets, nests_deeper

T = TypeVar("T")

Steps = Generator[float | Callable[[], Any], Any, T]
"""Yields seconds to sleep, or a connection's `receive` to call, and is sent what came of it."""

ANSWER_SECONDS = 120.0
"""How long a daemon that has accepted a request may stay silent. It outlasts the service's watchdog."""

_MAX_LOSSES = 3
_PAGE = 100
_TOO_DEEP = f"the arguments are nested deeper than the limit of {MAX_DEPTH}"
_refs = itertools.count(1)
_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


class Transport:
    """A client's way to the daemon. Each kind of client keeps its connections in its own way."""

    def __init__(self, socket: str | os.PathLike[str] | None, connect_timeout: float) -> None:
        self._socket = os.path.abspath(socket) if socket else None
        self._connect_timeout = connect_timeout

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy, such as the one that a closure takes into a run, has no connection yet."""
        return type(self), (self._socket, self._connect_timeout)

    def reuse(self) -> Connection | None:
        raise NotImplementedError

    def dial(self, path: str, *, is_private: bool) -> Connection:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def reach(self, path: str | None = None, *, is_private: bool = False) -> Steps[Connection]:
        """A connection to the daemon on `path`, or else to the best that there is."""
        search = None
        while True:
            # After each pause too, since another call may have connected meanwhile.
            if not is_private and (known := self.reuse()) and path in (None, known.path):
                return known
            chosen = path or self._socket
            search = search or Search([chosen] if chosen else known_sockets(), self._connect_timeout)
            if dialled := search.attempt(partial(self.dial, is_private=is_private)):
                return dialled
            yield search.pause()


class Operation(Generic[T]):
    """What a client's method sets out to do."""

    def steps(self, transport: Transport) -> Steps[T]:
        raise NotImplementedError


class Call(Operation[T]):
    """One request, and how to read its answer."""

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
        self._op = op
        self._fields = {name: value for name, value in fields.items() if value is not None}
        self._read = read
        self._task_id = task_id
        self._repeatable = repeatable
        self._losses = 0
        self._sent_to: str | None = None
        """Only this daemon would know the request for a resend."""

    def steps(self, transport: Transport) -> Steps[T]:
        connection, answer = yield from self.ask(transport)
        connection.release(self.ref, is_answered=answer["ref"] is not None and "item" not in answer)
        if "item" in answer:
            raise InvalidTask(f"{self._op} has many answers: call the method of that name")
        return self.outcome(answer)

    def ask(self, transport: Transport, *, is_private: bool = False) -> Steps[tuple[Connection, Json]]:
        """Sends the request until there is an answer, and hands over the connection that it came by."""
        while True:
            line, answer = self.line(), None
            try:
                connection = yield from transport.reach(self._sent_to, is_private=is_private)
            except Unavailable as error:
                raise self._unanswered(error) from None
            was_in_use = connection.has_answered
            try:
                was_sent = connection.send(self.ref, line)
                answer = yield partial(connection.receive, self.ref, self._answer_timeout())
            finally:
                if answer is None or answer is SILENCE:
                    connection.release(self.ref, is_answered=False)
            if answer is not None and answer is not SILENCE:
                return connection, answer
            if was_sent:
                self._sent_to = connection.path
            if answer is SILENCE:
                raise self._timed_out()
            if was_sent or not was_in_use:  # Otherwise it had only gone stale while it lay idle.
                self._losses += 1
                yield self._pause_after_loss()

    def line(self) -> bytes:
        try:
            line = _encode({**self._fields, "v": VERSION, "ref": self.ref, "op": self._op}).encode()
        except RecursionError:
            raise InvalidTask(_TOO_DEEP) from None
        except UnicodeEncodeError as error:
            field = next(
                name for name, value in self._fields.items() if error.object[error.start] in _encode(value)
            )
            where = "the working directory or the import path" if field == "context" else field
            raise InvalidTask(f"{where} holds text that is not UTF-8, which JSON cannot carry") from None
        except (TypeError, ValueError) as error:
            raise InvalidTask(f"the arguments must be JSON: {error}") from None
        if len(line) > MAX_MESSAGE:
            raise InvalidTask(
                f"the request is over the limit of {MAX_MESSAGE >> 20} MiB: pass a path, not the data"
            )
        if len(line) > 2 * MAX_DEPTH and nests_deeper(line, MAX_DEPTH + 2):
            raise InvalidTask(_TOO_DEEP)
        return line + b"\n"

    def outcome(self, answer: Json) -> T:
        if not (failure := answer.get("error")):
            return self._read(answer["ok"])
        kind: type[WarlockdError] = getattr(errors, failure["type"], WarlockdError)
        error = kind(failure["message"], failure.get("task_id"))
        if isinstance(error, Unavailable):
            raise self._unanswered(error, is_in_doubt=answer["ref"] is None)
        raise error

    def _answer_timeout(self) -> float | None:
        """Seconds to wait for an answer before taking the daemon for hung."""
        return ANSWER_SECONDS

    def _pause_after_loss(self) -> float:
        if not self._repeatable or self._losses > _MAX_LOSSES:
            raise self._unanswered(Unavailable("the daemon hung up without an answer: see its log"))
        return 0.01 * (self._losses - 1)

    def _timed_out(self) -> WarlockdError:
        return self._unanswered(
            Unavailable(f"the daemon has not answered in {ANSWER_SECONDS:.0f} s: see its log")
        )

    def _unanswered(self, error: Unavailable, *, is_in_doubt: bool = False) -> Unavailable:
        if (self._sent_to or is_in_doubt) and self._task_id:
            return Unavailable(f"{error}. The task {self._task_id} may have been stored", self._task_id)
        return error


class Wait(Call[T]):
    """A request whose answer may take any time, and so outlast any number of the daemon's restarts."""

    def __init__(self, task_id: str, timeout: float | None, read: Callable[[Any], T]) -> None:
        super().__init__("wait", {"id": task_id, "timeout": timeout}, read)
        self._deadline = None if timeout is None else time.monotonic() + timeout

    def _answer_timeout(self) -> float | None:
        return None if self._deadline is None else max(0, self._deadline - time.monotonic()) + 1

    def _pause_after_loss(self) -> float:
        if self._deadline is not None:
            self._fields["timeout"] = max(0, self._deadline - time.monotonic())
            if not self._fields["timeout"] and self._losses > _MAX_LOSSES:
                raise self._timed_out()
        return min(0.01 * (self._losses - 1), 0.5)

    def _timed_out(self) -> WarlockdError:
        task_id = self._fields["id"]
        return WaitTimeout(f"the task {task_id} is not known to be over: the daemon did not answer", task_id)


class DaemonPid(Operation[int]):
    """Asks the kernel and not the daemon, which may be hung, or number its processes otherwise."""

    def steps(self, transport: Transport) -> Steps[int]:
        connection = yield from transport.reach(is_private=True)
        connection.close()
        return connection.daemon_pid


class Pages(Operation[list[T]]):
    """A listing that comes a page at a time, so that the daemon is never long about any of it."""

    def __init__(self, op: str, fields: Json, read: Callable[[Any], T], limit: int | None = None) -> None:
        self._op = op
        self._fields = fields
        self._read = read
        self._limit = limit

    def steps(self, transport: Transport) -> Steps[list[T]]:
        items: list[T] = []
        fields = dict(self._fields)
        while (wanted := _PAGE if self._limit is None else self._limit - len(items)) > 0:
            if self._op == "tasks":
                fields["limit"] = min(_PAGE, wanted)
            page: Json = yield from Call(self._op, fields, dict).steps(transport)
            items += map(self._read, page["items"])
            fields["after"] = page["next"]
            if page["next"] is None:
                break
        return items[: self._limit]


class Feed(Generic[T]):
    """A request with many answers. It has a connection to itself, so a slow reader holds up nobody else."""

    def __init__(self, op: str, fields: Json, read: Callable[[Json, bool], T | None]) -> None:
        """`read` is told whether an item is the first on its connection, and returns None to pass it over."""
        self._op = op
        self._fields = fields
        self._read = read
        self._call: Call[Json] = Call(op, fields, dict)
        self._connection: Connection | None = None
        self._first: Json | None = None
        self._is_closed = False

    def open(self, transport: Transport) -> Steps[None]:
        if self._connection is None and not self._is_closed:
            self._call = Call(self._op, self._fields, dict)
            self._connection, self._first = yield from self._call.ask(transport, is_private=True)
            if self._is_closed or "item" not in self._first:
                self._end(self._first)

    def next(self, transport: Transport, timeout: float | None) -> Steps[T | None]:
        """None at the end."""
        while True:
            yield from self.open(transport)
            if not (connection := self._connection):
                return None
            first, self._first = self._first, None
            answer = first or (yield partial(connection.receive, self._call.ref, timeout))
            if answer is SILENCE:
                raise WaitTimeout(f"nothing came within {timeout} s")
            if answer is None:
                self._connection = None
            elif "item" not in answer:
                self._end(answer)
            elif (item := self._read(answer["item"], first is not None)) is not None:
                return item

    def close(self) -> None:
        self._is_closed = True
        connection, self._connection = self._connection, None
        if connection:
            connection.close()

    def _end(self, answer: Json) -> None:
        self.close()
        if "error" in answer:
            self._call.outcome(answer)
