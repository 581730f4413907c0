"""`Client`: the calls of the core, made with blocking sockets."""

import contextlib
import json
import os
import time
from _socket import AF_UNIX, MSG_NOSIGNAL, SHUT_RDWR, SOCK_STREAM, socket
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

from warlockd.client import core
from warlockd.client.results import Event, Json, read_event
from warlockd.client.wire import ANSWER_SECONDS, Call, Pages, check_daemon
from warlockd.errors import Unavailable
from warlockd.protocol import use_address

P = ParamSpec("P")
T = TypeVar("T")

_MOST_IDLE = 8


class _Connection:
    def __init__(self, path: str) -> None:
        self.pid = os.getpid()
        self._unread = bytearray()
        self._timeout: float | None = ANSWER_SECONDS
        self._socket = socket(AF_UNIX, SOCK_STREAM)
        self._socket.settimeout(self._timeout)
        use_address(self._socket.connect, path)
        self.daemon_pid = check_daemon(self._socket, path)

    def send(self, line: bytes) -> bool:
        """False if the daemon had hung up. It may have said why, which is still there to receive."""
        try:
            self._set_timeout(ANSWER_SECONDS)
            self._socket.sendall(line, MSG_NOSIGNAL)
        except ConnectionError:
            return False
        return True

    def receive(self, timeout: float | None) -> Json | None:
        """None if the daemon has hung up."""
        self._set_timeout(timeout)
        searched = 0
        while (end := self._unread.find(b"\n", searched)) < 0:
            searched = len(self._unread)
            try:
                self._unread += self._socket.recv(2**20 if searched else 2**16)
            except ConnectionError:
                return None
            if len(self._unread) == searched:
                return None
        answer: Json = json.loads(self._unread[:end].decode())
        del self._unread[: end + 1]
        return answer

    def interrupt(self) -> None:
        """Wakes a thread that is receiving."""
        if self.pid == os.getpid():
            with contextlib.suppress(OSError):
                self._socket.shutdown(SHUT_RDWR)

    def close(self) -> None:
        self._socket.close()

    __del__ = close

    def _set_timeout(self, timeout: float | None) -> None:
        if timeout != self._timeout:
            self._timeout = timeout
            self._socket.settimeout(timeout)


class Stream(Generic[T]):
    """What the daemon sends as it happens. Iterate over it, and close it or leave its `with` block."""

    def __init__(self, client: "Client", call: Call[Any], read: Callable[[Json], T]) -> None:
        self._client = client
        self._call = call
        self._read = read
        self._is_closed = False
        self._connection, self._first = client._open_stream(call)

    def __iter__(self) -> Iterator[T]:
        return self

    def __next__(self) -> T:
        return self.next()

    def next(self, timeout: float | None = None) -> T:
        """Like `next(stream)`, but raises TimeoutError after that many seconds of silence."""
        while not self._is_closed:
            answer, self._first = self._first or self._connection.receive(timeout), None
            if answer is None and not self._is_closed:
                self._connection, self._first = self._client._open_stream(self._call)
            elif answer is None or "item" not in answer:
                self.close()
                if answer:
                    self._call.outcome(answer)
            elif "subscribed" not in answer["item"]:
                return self._read(answer["item"])
        raise StopIteration

    def close(self) -> None:
        self._is_closed = True
        self._connection.interrupt()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _method(describe: Callable[Concatenate[core.Core, P], Call[T]]) -> Callable[Concatenate["Client", P], T]:
    @wraps(describe)
    def method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._perform(describe(self, *args, **kwargs))

    return method


def _listing(
    describe: Callable[Concatenate[core.Core, P], Pages[T]],
) -> Callable[Concatenate["Client", P], list[T]]:
    @wraps(describe)
    def method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> list[T]:
        pages = describe(self, *args, **kwargs)
        for call in pages:
            self._perform(call)
        return pages.items

    return method


class Client(core.Core):
    """Submits tasks to the daemon and asks after them. One client is safe across threads and forks."""

    exec = _method(core.exec)
    exec_delay = _method(core.exec_delay)
    schedule = _method(core.schedule)
    interval = _method(core.interval)
    exec_many = _method(core.exec_many)
    get = _method(core.get)
    wait = _method(core.wait)
    cancel_task = _method(core.cancel_task)
    cancel_tasks = _listing(core.cancel_tasks)
    retry = _method(core.retry)
    tasks = _listing(core.tasks)
    runs = _listing(core.runs)
    schedules = _listing(core.schedules)
    why = _method(core.why)
    run_now = _method(core.run_now)
    pause = _method(core.pause)
    resume = _method(core.resume)
    status = _method(core.status)
    request = _method(core.request)

    def subscribe(self, pattern: str = "*") -> Stream[Event]:
        """The events whose names match a shell glob, from the moment that this returns."""
        return Stream(self, Call("subscribe", {"pattern": pattern}, dict), read_event)

    def follow(self, task_id: str) -> Stream[str]:
        """What a task has printed, and then what it prints, until it is over."""
        return Stream(self, Call("follow", {"id": task_id}, dict), lambda item: item["output"])

    def connect(self) -> Self:
        """Optional: it finds out now, and not at the first call, whether the daemon will serve us."""
        self.request("ping")
        return self

    def daemon_pid(self) -> int:
        """As this process numbers it: 0 if the daemon is in a container that it cannot see into."""
        return self._connect().daemon_pid

    def close(self) -> None:
        self._idle.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def _idle(self) -> list[_Connection]:
        # Each call has a connection to itself, so there is no lock for a fork to catch held.
        idle: list[_Connection] = self.__dict__.setdefault("_pool", [])
        return idle

    def _perform(self, call: Call[T]) -> T:
        connection, answer = self._ask(call)
        if answer["ref"] is not None and len(idle := self._idle) < _MOST_IDLE:
            idle.append(connection)
        return call.outcome(answer)

    def _open_stream(self, call: Call[Any]) -> tuple[_Connection, Json | None]:
        connection, answer = self._ask(call)
        if "error" in answer:
            call.outcome(answer)
        return connection, answer

    def _ask(self, call: Call[Any]) -> tuple[_Connection, Json]:
        while True:
            line = call.line()
            reused = self._take_idle()
            try:
                connection = reused or self._connect()
            except Unavailable as error:
                raise call.unanswered(error) from None
            try:
                was_sent = connection.send(line)
                answer = connection.receive(call.patience)
            except BaseException as error:
                connection.close()
                if isinstance(error, TimeoutError) and error.args == ("timed out",):
                    raise call.timed_out() from None
                raise
            if answer is not None:
                return connection, answer
            if was_sent or not reused:
                call.lost()

    def _take_idle(self) -> _Connection | None:
        idle = self._idle
        while idle:
            with contextlib.suppress(IndexError):  # Another thread took it.
                if (connection := idle.pop()).pid == os.getpid():
                    return connection
        return None

    def _connect(self) -> _Connection:
        search = self._search()
        while (connection := search.attempt(_Connection)) is None:
            time.sleep(search.pause())
        return connection
