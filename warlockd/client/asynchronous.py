"""`AsyncClient`: the calls of the core, many at once on one asyncio connection."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Coroutine, Generator
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

from warlockd.client import methods
from warlockd.client.connection import SILENCE, Connection, parting
from warlockd.client.operations import Call, Feed, Operation, Steps, Transport
from warlockd.client.outline import present
from warlockd.client.results import Event, Json

P = ParamSpec("P")
T = TypeVar("T")

_MAX_UNREAD = 1000


async def _drive(steps: Steps[T]) -> T:
    try:
        step = next(steps)
        while True:
            step = steps.send(await (step() if callable(step) else asyncio.sleep(step)))
    except StopIteration as end:
        outcome: T = end.value
        return outcome
    finally:
        steps.close()


class _Connection(Connection):
    """Belongs to one event loop, and routes each answer to its call."""

    def __init__(self, path: str, *, is_private: bool) -> None:
        super().__init__(path)
        self._loop = asyncio.get_running_loop()
        self._is_private = is_private
        self._is_writing = False
        self._inboxes: dict[int, asyncio.Queue[Json | None]] = {}
        self._loop.add_reader(self._socket.fileno(), self._route)

    def send(self, ref: int, line: bytes) -> bool:
        self._inboxes[ref] = asyncio.Queue()
        return super().send(ref, line)

    async def receive(self, ref: int, timeout: float | None) -> Json | None:
        inbox = self._inboxes[ref]
        if self.is_open and inbox.qsize() == _MAX_UNREAD // 2:
            self._loop.add_reader(self._socket.fileno(), self._route)
        try:
            async with asyncio.timeout(timeout):
                return await inbox.get()
        except TimeoutError:
            return SILENCE

    def release(self, ref: int, *, is_answered: bool) -> None:
        del self._inboxes[ref]
        if self._is_private:
            self.close()
        elif not is_answered and self.is_open and not self._loop.is_closed():
            super().send(ref, Call("forget", {"stream": ref}, dict).line())

    def close(self, last_answer: Json | None = None) -> None:
        if self.is_inherited or self._loop.is_closed():
            self.is_open = False
            self._socket.close()
        elif asyncio._get_running_loop() is self._loop:
            self._close_in_loop(last_answer)
        else:
            with contextlib.suppress(RuntimeError):  # Its thread has closed the loop just now.
                self._loop.call_soon_threadsafe(self._close_in_loop, last_answer)

    def _close_in_loop(self, last_answer: Json | None) -> None:
        if self.is_open:
            self.is_open = False
            self._loop.remove_reader(self._socket.fileno())
            self._loop.remove_writer(self._socket.fileno())
            self._socket.close()
            for inbox in self._inboxes.values():
                inbox.put_nowait(last_answer)

    def _write(self) -> bool:
        was_sent = super()._write()
        if self._unsent and not self._is_writing:
            self._loop.add_writer(self._socket.fileno(), self._write)
        elif self._is_writing and not self._unsent:
            self._loop.remove_writer(self._socket.fileno())
        self._is_writing = bool(self._unsent)
        return was_sent

    def _route(self) -> None:
        if (answers := self._read()) is None:
            self.close()
        for answer in answers or ():
            if answer["ref"] is None:
                self.close(answer)
            elif inbox := self._inboxes.get(answer["ref"]):
                inbox.put_nowait(answer)
                if inbox.qsize() >= _MAX_UNREAD and self.is_open:  # Only a stream gets this far behind.
                    self._loop.remove_reader(self._socket.fileno())


class AsyncTransport(Transport):
    """One shared connection for each event loop that uses the client."""

    def __init__(self, socket: str | os.PathLike[str] | None, connect_timeout: float) -> None:
        super().__init__(socket, connect_timeout)
        self._by_loop: dict[asyncio.AbstractEventLoop, _Connection] = {}

    def reuse(self) -> Connection | None:
        connection = self._by_loop.get(asyncio.get_running_loop())
        return connection if connection and connection.is_reusable else None

    def dial(self, path: str, *, is_private: bool) -> Connection:
        connection = _Connection(path, is_private=is_private)
        if not is_private:
            running = asyncio.get_running_loop()
            for loop in list(self._by_loop):
                if (loop is running or loop.is_closed()) and (old := self._by_loop.pop(loop, None)):
                    old.close()
            self._by_loop[running] = connection
        return connection

    def close(self) -> None:
        while self._by_loop:
            self._by_loop.popitem()[1].close(parting("the client was closed"))

    __del__ = close


class AsyncStream(Generic[T]):
    """What the daemon sends as it happens. It begins when it is awaited, entered or first iterated."""

    def __init__(self, transport: Transport, feed: Feed[T]) -> None:
        self._link = transport
        self._feed = feed

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        return await self.next()

    async def next(self, timeout: float | None = None) -> T:
        """Like `anext(stream)`, but raises TimeoutError after that many seconds of silence."""
        if (item := await _drive(self._feed.next(self._link, timeout))) is None:
            raise StopAsyncIteration
        return item

    def close(self) -> None:
        self._feed.close()

    __del__ = close

    async def __aenter__(self) -> Self:
        await _drive(self._feed.open(self._link))
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()


def _method(
    describe: Callable[Concatenate[methods.BaseClient, P], Operation[T]],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    async def method(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await _drive(describe(self, *args, **kwargs).steps(self._link))

    return present(method, describe, "AsyncClient")


class AsyncClient(methods.BaseClient):
    """`Client` for asyncio. Cancelling a call is safe, though a submission may have been made by then."""

    _transport_class = AsyncTransport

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

    def subscribe(self, pattern: str = "*") -> AsyncStream[Event]:
        """The events whose names match a shell glob."""
        return AsyncStream(self._link, methods.subscribe(pattern))

    def follow(self, task_id: str) -> AsyncStream[str]:
        """What a task has printed, and then what it prints, until it is over."""
        return AsyncStream(self._link, methods.follow(task_id))

    async def connect(self) -> Self:
        """Optional: it finds out now, and not at the first call, whether the daemon will serve us."""
        await self.request("ping")
        return self

    async def close(self) -> None:
        """Calls that are still in flight raise Unavailable. A later call connects again."""
        self._link.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()


# Closures that version 0.1 stored refer to the transport by this name.
_Switchboard = AsyncTransport
