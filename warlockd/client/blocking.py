"""`Client`, whose methods block the calling thread.

The methods are coroutines, shared with `AsyncClient`. A coroutine suspends only where something that it
awaits does, and the transport here never does: it blocks in `poll` or `select` instead. One `send` therefore
runs a whole method, with no event loop, and asyncio is never imported.

The functions of `select` are looked up at each call, so that gevent and eventlet can patch them at any time.
"""

import contextlib
import os
import select
from _socket import SHUT_RDWR
from collections import deque
from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

from warlockd.client import clock
from warlockd.client.connection import TIMED_OUT, Connection
from warlockd.client.methods import BaseClient, ClientMethods
from warlockd.client.operations import Feed, event_feed, output_feed
from warlockd.client.results import Event, Json
from warlockd.client.transport import Transport

P = ParamSpec("P")
T = TypeVar("T")

_MAX_IDLE = 8
_MAX_POLL_SECONDS = 86400.0


def _run(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    raise AssertionError("a client's method awaited something other than its transport")


class _Connection(Connection):
    """A connection that serves one call at a time, and blocks until the answer comes."""

    def __init__(self, path: str, pool: "_Pool") -> None:
        super().__init__(path)
        self.pool: _Pool | None = pool
        """None while idle: a reference cycle would keep the sockets of a dropped client open."""
        self._answers: deque[Json] = deque()

    async def receive(self, ref: int, timeout: float | None) -> Json | None:
        deadline = clock.now() + (float("inf") if timeout is None else timeout)
        while self.is_open and not self._answers:
            left = max(0, deadline - clock.now())
            if self._wait_until_ready(min(left, _MAX_POLL_SECONDS)):
                self._exchange()
            elif left <= _MAX_POLL_SECONDS:
                return TIMED_OUT
        return self._answers.popleft() if self._answers else None

    def release(self, ref: int, *, is_answered: bool) -> None:
        pool, self.pool = self.pool, None
        if is_answered and pool:
            pool.keep(self)
        else:
            self.close()

    def close(self) -> None:
        # Another thread may be polling the descriptor, so only `__del__` closes it.
        self.is_open = False
        if not self.is_inherited:
            with contextlib.suppress(OSError):
                self._socket.shutdown(SHUT_RDWR)

    def _wait_until_ready(self, seconds: float) -> bool:
        # eventlet removes `poll`. Its `select` lets other green threads run, and takes any descriptor.
        descriptor = self._socket.fileno()
        if not hasattr(select, "poll"):
            return any(select.select([descriptor], [descriptor] if self._unsent else [], [], seconds))
        poll = select.poll()
        poll.register(descriptor, select.POLLIN | (select.POLLOUT if self._unsent else 0))
        return bool(poll.poll(1000 * seconds))

    def _exchange(self) -> None:
        if self._unsent:
            self._write()
        if (answers := self._read()) is None:
            self.is_open = False
        else:
            self._answers += answers


class _Pool(Transport):
    """The blocking transport. Each call takes a whole connection, so there is no lock that a fork could copy.

    A stored closure may hold a pickled pool, so this class must keep its name and its module.
    """

    def __init__(self, socket: str | os.PathLike[str] | None, connect_timeout: float) -> None:
        super().__init__(socket, connect_timeout)
        self._idle: list[_Connection] = []

    def reuse(self) -> Connection | None:
        while self._idle:
            try:
                connection = self._idle.pop()
            except IndexError:  # Another thread took the last connection.
                break
            if connection.is_reusable:
                connection.pool = self
                return connection
        return None

    def open(self, path: str, *, is_private: bool) -> Connection:
        return _Connection(path, self)

    async def sleep(self, seconds: float) -> None:
        select.select([], [], [], seconds)  # Tests often replace `time.sleep` with something that returns.

    def keep(self, connection: _Connection) -> None:
        if len(self._idle) < _MAX_IDLE:
            self._idle.append(connection)

    def close(self) -> None:
        self._idle.clear()


class Stream(Generic[T]):
    """A live stream of events or output. Iterate over it, and close it or leave its `with` block."""

    def __init__(self, transport: Transport, feed: Feed[T]) -> None:
        self._transport = transport
        self._feed = feed
        _run(feed.open(transport))

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        return self.next()

    def next(self, timeout: float | None = None) -> T:
        """Works like `next(stream)`, but raises TimeoutError after that many seconds of silence."""
        if (item := _run(self._feed.next(self._transport, timeout))) is None:
            raise StopIteration
        return item

    def close(self) -> None:
        """Ends the stream. Any thread may call this, to end a loop in another thread."""
        self._feed.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _blocking(
    coroutine: "Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]",
) -> "Callable[Concatenate[Client, P], T]":
    """Makes a method of `Client` that has the coroutine's name, signature and docstring."""

    @wraps(coroutine, assigned=("__name__", "__doc__", "__annotations__"))
    def method(self: "Client", /, *args: "P.args", **kwargs: "P.kwargs") -> T:
        return _run(coroutine(self, *args, **kwargs))

    method.__qualname__ = f"Client.{coroutine.__name__}"
    return method


class Client(BaseClient):
    """Submits tasks to the daemon and asks about them. One client is safe across threads and forks."""

    _transport_class = _Pool

    exec = _blocking(ClientMethods.exec)
    exec_delay = _blocking(ClientMethods.exec_delay)
    schedule = _blocking(ClientMethods.schedule)
    interval = _blocking(ClientMethods.interval)
    exec_many = _blocking(ClientMethods.exec_many)
    _send = _blocking(ClientMethods._send)
    get = _blocking(ClientMethods.get)
    wait = _blocking(ClientMethods.wait)
    cancel_task = _blocking(ClientMethods.cancel_task)
    cancel_tasks = _blocking(ClientMethods.cancel_tasks)
    retry = _blocking(ClientMethods.retry)
    tasks = _blocking(ClientMethods.tasks)
    runs = _blocking(ClientMethods.runs)
    schedules = _blocking(ClientMethods.schedules)
    why = _blocking(ClientMethods.why)
    run_now = _blocking(ClientMethods.run_now)
    pause = _blocking(ClientMethods.pause)
    resume = _blocking(ClientMethods.resume)
    status = _blocking(ClientMethods.status)
    request = _blocking(ClientMethods.request)
    daemon_pid = _blocking(ClientMethods.daemon_pid)

    def subscribe(self, pattern: str = "*") -> Stream[Event]:
        """Streams the events whose names match a shell glob, from the moment that this returns."""
        return Stream(self._transport, event_feed(pattern))

    def follow(self, task_id: str) -> Stream[str]:
        """Streams what a task has printed, and then what it prints, until it is over."""
        return Stream(self._transport, output_feed(task_id))

    def connect(self) -> Self:
        """Checks now that the daemon will serve this user. Without it, the first call does."""
        self.request("ping")
        return self

    def close(self) -> None:
        """Closes the client's idle connections. A later call connects again."""
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
