"""The kinds of request, and how each survives a lost connection: calls, waits, listings and streams.

These coroutines await nothing but their transport and its connections. Both clients can therefore use them.
"""

from __future__ import annotations

import io
import itertools
import json
import re
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from warlockd import errors
from warlockd.client import clock, testing
from warlockd.client.connection import TIMED_OUT, Connection
from warlockd.client.results import Event, Json, read_event
from warlockd.client.transport import Transport
from warlockd.client.variables import variable
from warlockd.errors import InvalidTask, Unavailable, WaitTimeout, WarlockdError
from warlockd.protocol import MAX_DEPTH, MAX_MESSAGE, VERSION, nests_deeper

T = TypeVar("T")

ANSWER_SECONDS = 120.0
"""How long to wait for an answer. It is longer than systemd's watchdog takes to restart a hung daemon."""

_MAX_LOSSES = 3
_MAX_REMEMBERED = 2**20
_PAGE = 100
_ROOM_FOR_REF = 24
_TOO_DEEP = f"the arguments are nested deeper than the limit of {MAX_DEPTH}"
_refs = itertools.count(1)
_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


def encode_request(op: str, fields: Json, members: str = "", room: int = 0) -> bytes:
    """Returns a request without its `ref` and closing brace. `room` is kept for further members."""
    try:
        request = (_encode({"op": op, **fields, "v": VERSION})[:-1] + members).encode()
    except RecursionError:
        raise InvalidTask(_TOO_DEEP) from None
    except UnicodeEncodeError as error:
        field = next(name for name, value in fields.items() if error.object[error.start] in _encode(value))
        raise InvalidTask(f"{field} holds text that is not UTF-8, which JSON cannot carry") from None
    except (TypeError, ValueError) as error:
        raise InvalidTask(f"the options must be JSON: {error}") from None
    if len(request) + room > MAX_MESSAGE - _ROOM_FOR_REF:
        raise InvalidTask(
            f"the request is over the limit of {MAX_MESSAGE >> 20} MiB: pass a path, not the data"
        )
    if len(request) > 2 * MAX_DEPTH and nests_deeper(request, MAX_DEPTH + 2):
        raise InvalidTask(_TOO_DEEP)
    return request


def _encode_given(op: str, fields: Json) -> bytes:
    return encode_request(op, {name: value for name, value in fields.items() if value is not None})


class Call(Generic[T]):
    """A request that has one answer, which `read` converts.

    If the connection breaks before the answer comes, the daemon may or may not have acted. A `repeatable`
    request is then sent again, which is safe for a submission because the client chose the task's id. If
    no answer ever comes, the error carries `task_id`, so that the caller can look the task up later.
    """

    _is_callers_own = False

    def __init__(
        self,
        op: str,
        fields: Json | bytes,
        read: Callable[[Any], T],
        *,
        task_id: str | None = None,
        repeatable: bool = True,
    ) -> None:
        """`fields` may be what `encode_request` has made of them."""
        self.ref = next(_refs)
        self._op = op
        self._request = fields if isinstance(fields, bytes) else _encode_given(op, fields)
        self._read = read
        self._task_id = task_id
        self._repeatable = repeatable
        self._losses = 0
        self._sent_to: str | None = None
        """The socket that took the request. A resend goes there too, since another daemon would repeat it."""

    async def run(self, transport: Transport) -> T:
        if testing.is_diverted(transport._socket):
            return self.outcome(testing.answer(self.line()))
        connection, answer = await self.ask(transport)
        connection.release(self.ref, is_answered=answer["ref"] is not None and "item" not in answer)
        if "item" in answer:
            raise InvalidTask(f"{self._op} has many answers: call the method of that name")
        return self.outcome(answer)

    async def ask(self, transport: Transport, *, is_private: bool = False) -> tuple[Connection, Json]:
        """Sends the request until there is an answer, and returns it with the connection that it came on."""
        while True:
            line, answer = self.line(), None
            try:
                idle = None if is_private or self._sent_to else transport.reuse()
                connection = idle or await transport.connect(self._sent_to, is_private=is_private)
            except Unavailable as error:
                raise self._unanswered(error) from None
            was_in_use = connection.has_answered
            try:
                was_sent = connection.send(self.ref, line)
                answer = await connection.receive(self.ref, self._answer_timeout())
            finally:
                if answer is None or answer is TIMED_OUT:
                    connection.release(self.ref, is_answered=False)
            if answer is not None and answer is not TIMED_OUT:
                return connection, answer
            if was_sent:
                self._sent_to = connection.path
            if answer is TIMED_OUT:
                raise self._timed_out()
            # A used connection that refuses the request only went stale while idle, which is not a loss.
            if was_sent or not was_in_use:
                self._losses += 1
                await transport.sleep(self._pause_after_loss())

    def line(self) -> bytes:
        return b'%b,"ref":%d}\n' % (self._request, self.ref)

    def outcome(self, answer: Json) -> T:
        if not (failure := answer.get("error")):
            return self._read(answer["ok"])
        if not self._is_callers_own and (field := re.search(r"unknown field `(\w+)`$", failure["message"])):
            raise InvalidTask(
                f"the daemon is older than this client, and does not know `{field[1]}`: "
                "upgrade the daemon's warlockd, and restart it"
            )
        kind: type[WarlockdError] = getattr(errors, failure["type"], WarlockdError)
        error = kind(failure["message"], failure.get("task_id"))
        if isinstance(error, Unavailable):
            raise self._unanswered(error, is_in_doubt=answer["ref"] is None)
        raise error

    def _answer_timeout(self) -> float | None:
        """Seconds to wait for an answer before assuming that the daemon has hung."""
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


class RawCall(Call[Json]):
    """A request that the caller wrote. Repeating it may not be safe, and an unknown field may be a slip."""

    _is_callers_own = True

    def __init__(self, op: str, fields: Json) -> None:
        super().__init__(op, fields, dict, repeatable=False)


def _waiting_run() -> str | None:
    """The task whose run this process belongs to. The daemon lends its slot to the task that it waits for."""
    return variable("WARLOCKD_TASK_ID") or None


class Wait(Call[T]):
    """A wait for a task's end. It may take any time, so it is resent after any number of restarts."""

    def __init__(self, task_id: str, timeout: float | None, read: Callable[[Any], T]) -> None:
        self._fields: Json = {"id": task_id, "timeout": timeout, "run": _waiting_run()}
        super().__init__("wait", self._fields, read)
        self._deadline = None if timeout is None else clock.now() + timeout

    def _answer_timeout(self) -> float | None:
        return None if self._deadline is None else max(0, self._deadline - clock.now()) + 1

    def _pause_after_loss(self) -> float:
        if self._deadline is not None:
            self._fields["timeout"] = max(0, self._deadline - clock.now())
            self._request = _encode_given("wait", self._fields)
            if not self._fields["timeout"] and self._losses > _MAX_LOSSES:
                raise self._timed_out()
        return min(0.01 * (self._losses - 1), 0.5)

    def _timed_out(self) -> WarlockdError:
        task_id = self._fields["id"]
        return WaitTimeout(f"the task {task_id} is not known to be over: the daemon did not answer", task_id)


async def read_pages(
    transport: Transport, op: str, fields: Json, read: Callable[[Any], T], limit: int | None = None
) -> list[T]:
    """Fetches a listing one page at a time, so that no single request holds the daemon for long."""
    items: list[T] = []
    while (wanted := _PAGE if limit is None else limit - len(items)) > 0:
        if op == "tasks":
            fields = fields | {"limit": min(_PAGE, wanted)}
        page: Json = await Call(op, fields, dict).run(transport)
        items += map(read, page["items"])
        if page["next"] is None:
            break
        fields = fields | {"after": page["next"]}
    return items[:limit]


class Feed(Generic[T]):
    """A request with many answers. It has a private connection, so a slow reader blocks no other call."""

    def __init__(self, op: str, fields: Json, read: Callable[[Json, bool], T | None]) -> None:
        """`read` is told whether an item is the first on its connection, and returns None to skip it."""
        self._op = op
        self._fields = fields
        self._read = read
        self._call: Call[Json] = Call(op, fields, dict)
        self._connection: Connection | None = None
        self._first: Json | None = None
        self._is_closed = False

    async def open(self, transport: Transport) -> None:
        if self._connection is None and not self._is_closed:
            self._call = Call(self._op, self._fields, dict)
            if testing.is_diverted(transport._socket):
                testing.answer(self._call.line())  # The recorder has no streams, and raises Unavailable.
            self._connection, self._first = await self._call.ask(transport, is_private=True)
            if self._is_closed or "item" not in self._first:
                self._end(self._first)

    async def next(self, transport: Transport, timeout: float | None) -> T | None:
        """Returns the next item, or None at the end. A lost connection is opened again."""
        while True:
            await self.open(transport)
            if not (connection := self._connection):
                return None
            first, self._first = self._first, None
            answer = first or (await connection.receive(self._call.ref, timeout))
            if answer is TIMED_OUT:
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


def event_feed(pattern: str) -> Feed[Event]:
    # The first item on a connection only confirms the subscription.
    return Feed("subscribe", {"pattern": pattern}, lambda item, first: None if first else read_event(item))


def output_feed(task_id: str) -> Feed[str]:
    seen = io.StringIO()

    def read(item: Json, is_first: bool) -> str | None:
        text: str = item["output"]
        if is_first:  # After a reconnection the daemon repeats the latest run's output from its beginning.
            text = "" if seen.getvalue().endswith(text) else text.removeprefix(seen.getvalue())
        if seen.tell() < _MAX_REMEMBERED:
            seen.write(text)
        return text or None

    return Feed("follow", {"id": task_id, "run": _waiting_run()}, read)
