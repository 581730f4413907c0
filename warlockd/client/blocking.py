"""`Client`: the calls of the core, waited for by blocking the calling thread."""

import contextlib
import os
import select
import time
from _socket import SHUT_RDWR
from collections import deque
from collections.abc import Callable
from typing import Concatenate, Generic, ParamSpec, Self, TypeVar

from warlockd.client import methods
from warlockd.client.connection import SILENCE, Connection
from warlockd.client.operations import Feed, Operation, Steps, Transport
from warlockd.client.outline import present
from warlockd.client.results import Event, Json

P = ParamSpec("P")
T = TypeVar("T")

_MAX_IDLE = 8
_LONGEST_POLL = 86400.0


def _drive(steps: Steps[T]) -> T:
    try:
        step = next(steps)
        while True:
            step = steps.send(step() if callable(step) else time.sleep(step))  # type: ignore[func-returns-value]
    except StopIteration as end:
        outcome: T = end.value
        return outcome
    finally:
        steps.close()


class _Connection(Connection):
    """Serves one call at a time."""

    def __init__(self, path: str, pool: "_Pool") -> None:
        super().__init__(path)
        self.pool: _Pool | None = pool
        """None while it lies in the pool, so that a client that is dropped closes its sockets at once."""
        self._answers: deque[Json] = deque()

    def receive(self, ref: int, timeout: float | None) -> Json | None:
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        poll = select.poll()
        while self.is_open and not self._answers:
            left = max(0, deadline - time.monotonic())
            poll.register(self._socket, select.POLLIN | (select.POLLOUT if self._unsent else 0))
            if poll.poll(1000 * min(left, _LONGEST_POLL)):
                self._exchange()
            elif left <= _LONGEST_POLL:
                return SILENCE
        return self._answers.popleft() if self._answers else None

    def release(self, ref: int, *, is_answered: bool) -> None:
        pool, self.pool = self.pool, None
        if is_answered and pool:
            pool.keep(self)
        else:
            self.close()

    def close(self) -> None:
        # The descriptor goes with the last reference, when no thread can be polling it.
        self.is_open = False
        if not self.is_inherited:
            with contextlib.suppress(OSError):
                self._socket.shutdown(SHUT_RDWR)

    def _exchange(self) -> None:
        if self._unsent:
            self._write()
        if (answers := self._read()) is None:
            self.is_open = False
        else:
            self._answers += answers


class _Pool(Transport):
    """Each call has a connection to itself, so there is no lock for a fork to catch held."""

    def __init__(self, socket: str | os.PathLike[str] | None, connect_timeout: float) -> None:
        super().__init__(socket, connect_timeout)
        self._idle: list[_Connection] = []

    def reuse(self) -> Connection | None:
        while self._idle:
            with contextlib.suppress(IndexError):  # Another thread took it.
                if (connection := self._idle.pop()).is_reusable:
                    connection.pool = self
                    return connection
        return None

    def dial(self, path: str, *, is_private: bool) -> Connection:
        return _Connection(path, self)

    def keep(self, connection: _Connection) -> None:
        if len(self._idle) < _MAX_IDLE:
            self._idle.append(connection)

    def close(self) -> None:
        self._idle.clear()


class Stream(Generic[T]):
    """What the daemon sends as it happens. Iterate over it, and close it or leave its `with` block."""

    def __init__(self, transport: Transport, feed: Feed[T]) -> None:
        self._link = transport
        self._feed = feed
        _drive(feed.open(transport))

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        return self.next()

    def next(self, timeout: float | None = None) -> T:
        """Like `next(stream)`, but raises TimeoutError after that many seconds of silence."""
        if (item := _drive(self._feed.next(self._link, timeout))) is None:
            raise StopIteration
        return item

    def close(self) -> None:
        """Any thread may call it, and so end another's loop."""
        self._feed.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _method(
    describe: Callable[Concatenate[methods.BaseClient, P], Operation[T]],
) -> Callable[Concatenate["Client", P], T]:
    def method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return _drive(describe(self, *args, **kwargs).steps(self._link))

    return present(method, describe, "Client")


class Client(methods.BaseClient):
    """Submits tasks to the daemon and asks after them. One client is safe across threads and forks."""

    _transport_class = _Pool

    exec = _method(methods.exec)
    exec_delay = _method(methods.exec_delay)
    schedule = _method(methods.schedule)
    interval = _method(methods.interval)
    exec_many = _method(methods.exec_many)
    get = _method(methods.get)
    wait = _method(methods.wait)
    cancel_task = _method(methods.cancel_task)
    cancel_tasks = _method(methods.cancel_tasks)
    retry = _method(methods.retry)
    tasks = _method(methods.tasks)
    runs = _method(methods.runs)
    schedules = _method(methods.schedules)
    why = _method(methods.why)
    run_now = _method(methods.run_now)
    pause = _method(methods.pause)
    resume = _method(methods.resume)
    status = _method(methods.status)
    request = _method(methods.request)
    daemon_pid = _method(methods.daemon_pid)

    def subscribe(self, pattern: str = "*") -> Stream[Event]:
        """The events whose names match a shell glob, from the moment that this returns."""
        return Stream(self._link, methods.subscribe(pattern))

    def follow(self, task_id: str) -> Stream[str]:
        """What a task has printed, and then what it prints, until it is over."""
        return Stream(self._link, methods.follow(task_id))

    def connect(self) -> Self:
        """Optional: it finds out now, and not at the first call, whether the daemon will serve us."""
        self.request("ping")
        return self

    def close(self) -> None:
        """Closes its idle connections. A later call connects again."""
        self._link.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
