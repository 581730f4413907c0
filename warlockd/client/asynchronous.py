"""`AsyncClient`, which makes many calls at once over one asyncio connection."""

import asyncio
import contextlib
import os
import threading
from collections.abc import AsyncIterator, Generator
from typing import Any, Generic, Self, TypeVar

from warlockd.client import clock
from warlockd.client.connection import TIMED_OUT, Connection, fatal_answer
from warlockd.client.methods import ClientMethods
from warlockd.client.operations import Call, Feed, event_feed, output_feed
from warlockd.client.results import Event, Json
from warlockd.client.transport import Transport

T = TypeVar("T")

_MAX_UNREAD = 1000
_MAX_CLOCK_SKEW = 0.5


def _timeout(seconds: float | None) -> contextlib.AbstractAsyncContextManager[object]:
    """Works like `asyncio.timeout`, even while a tool such as freezegun has stopped the loop's clock."""
    if seconds is None or abs(asyncio.get_running_loop().time() - clock.now()) < _MAX_CLOCK_SKEW:
        return asyncio.timeout(seconds)
    return _timeout_by_thread(seconds)


@contextlib.asynccontextmanager
async def _timeout_by_thread(seconds: float) -> AsyncIterator[None]:
    loop = asyncio.get_running_loop()

    def expire() -> None:
        if is_waiting:
            scope.reschedule(float("-inf"))

    def ring() -> None:
        with contextlib.suppress(RuntimeError):  # The loop has been closed.
            loop.call_soon_threadsafe(expire)

    async with asyncio.timeout(None) as scope:
        timer, is_waiting = threading.Timer(min(seconds, threading.TIMEOUT_MAX), ring), True
        timer.daemon = True
        timer.start()
        try:
            yield
        finally:
            is_waiting = False
            timer.cancel()


class _Connection(Connection):
    """A connection that belongs to one event loop, and routes each answer to the inbox of its call.

    Reading stops when an inbox is full, and resumes when the inbox is half empty. Only a stream can fill
    one, and a stream has a private connection, so no other call is held up.
    """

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
            async with _timeout(timeout):
                return await inbox.get()
        except TimeoutError:
            return TIMED_OUT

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
            with contextlib.suppress(RuntimeError):  # The loop's thread has just closed the loop.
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
                if inbox.qsize() >= _MAX_UNREAD and self.is_open:
                    self._loop.remove_reader(self._socket.fileno())


class AsyncTransport(Transport):
    """The asyncio transport. It keeps one shared connection for each event loop that uses the client."""

    def __init__(self, socket: str | os.PathLike[str] | None, connect_timeout: float) -> None:
        super().__init__(socket, connect_timeout)
        self._by_loop: dict[asyncio.AbstractEventLoop, _Connection] = {}

    def reuse(self) -> Connection | None:
        connection = self._by_loop.get(asyncio.get_running_loop())
        return connection if connection and connection.is_reusable else None

    def open(self, path: str, *, is_private: bool) -> Connection:
        connection = _Connection(path, is_private=is_private)
        if not is_private:
            running = asyncio.get_running_loop()
            for loop in list(self._by_loop):
                if (loop is running or loop.is_closed()) and (old := self._by_loop.pop(loop, None)):
                    old.close()
            self._by_loop[running] = connection
        return connection

    async def sleep(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with _timeout(seconds):
                await asyncio.Future()

    def close(self) -> None:
        while self._by_loop:
            self._by_loop.popitem()[1].close(fatal_answer("the client was closed"))

    __del__ = close


# A closure that version 0.1 stored may hold a transport that was pickled under this name.
_Switchboard = AsyncTransport


class AsyncStream(Generic[T]):
    """A live stream of events or output. It begins when it is awaited, entered or first iterated."""

    def __init__(self, transport: Transport, feed: Feed[T]) -> None:
        self._transport = transport
        self._feed = feed

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        return await self.next()

    async def next(self, timeout: float | None = None) -> T:
        """Works like `anext(stream)`, but raises TimeoutError after that many seconds of silence."""
        if (item := await self._feed.next(self._transport, timeout)) is None:
            raise StopAsyncIteration
        return item

    def close(self) -> None:
        self._feed.close()

    __del__ = close

    async def __aenter__(self) -> Self:
        await self._feed.open(self._transport)
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()


class AsyncClient(ClientMethods):
    """`Client` for asyncio. Cancelling a call is safe, though a submission may have been made by then."""

    _transport_class = AsyncTransport

    def subscribe(self, pattern: str = "*") -> AsyncStream[Event]:
        """Streams the events whose names match a shell glob."""
        return AsyncStream(self._transport, event_feed(pattern))

    def follow(self, task_id: str) -> AsyncStream[str]:
        """Streams what a task has printed, and then what it prints, until it is over."""
        return AsyncStream(self._transport, output_feed(task_id))

    async def connect(self) -> Self:
        """Checks now that the daemon will serve this user. Without it, the first call does."""
        await self.request("ping")
        return self

    async def close(self) -> None:
        """Closes the connections. Calls in flight raise Unavailable. A later call connects again."""
        self._transport.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
