"""`AsyncClient`: the calls of the core, many at once on one asyncio connection."""

import asyncio
import contextlib
import json
import os
import socket
from collections.abc import Callable, Coroutine, Generator
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

from warlockd.client import core
from warlockd.client.results import Event, Json, read_event
from warlockd.client.wire import Call, Pages, check_daemon
from warlockd.errors import Unavailable
from warlockd.protocol import use_address

P = ParamSpec("P")
T = TypeVar("T")

_MOST_UNREAD = 1000


def _dial(path: str) -> socket.socket:
    # A Unix socket connects or fails at once.
    with contextlib.ExitStack() as cleanup:
        connection = cleanup.enter_context(
            socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        )
        use_address(connection.connect, path)
        check_daemon(connection, path)
        cleanup.pop_all()
    return connection


class _Connection:
    """Whole lines are queued and whole answers are routed, so a cancelled call leaves nothing half done."""

    def __init__(self, connection: socket.socket) -> None:
        self.loop = asyncio.get_running_loop()
        self.pid = os.getpid()
        self.is_open = True
        self._socket = connection
        self._unsent = bytearray()
        self._unread = bytearray()
        self._inboxes: dict[int, asyncio.Queue[Json | None]] = {}
        self.loop.add_reader(connection, self._read)

    def send(self, ref: int, line: bytes) -> None:
        self._inboxes[ref] = asyncio.Queue()
        self._queue(line)

    async def receive(self, ref: int, timeout: float | None) -> Json | None:
        """None if the daemon has hung up."""
        inbox = self._inboxes[ref]
        if self.is_open and inbox.qsize() == _MOST_UNREAD // 2:
            self.loop.add_reader(self._socket, self._read)
        async with asyncio.timeout(timeout):
            return await inbox.get()

    def release(self, ref: int, *, is_answered: bool) -> None:
        del self._inboxes[ref]
        if not is_answered:
            self._queue(Call("forget", {"stream": ref}, dict).line())

    def close(self, parting: Json | None = None) -> None:
        if self.is_open:
            self.is_open = False
            if self.pid == os.getpid() and not self.loop.is_closed():
                self.loop.remove_reader(self._socket)
                self.loop.remove_writer(self._socket)
                for inbox in self._inboxes.values():
                    inbox.put_nowait(parting)
            self._socket.close()

    def __del__(self) -> None:
        self._socket.close()

    def _queue(self, line: bytes) -> None:
        if self.is_open:
            was_idle = not self._unsent
            self._unsent += line
            if was_idle and not self._write():
                self.loop.add_writer(
                    self._socket, lambda: self._write() and self.loop.remove_writer(self._socket)
                )

    def _write(self) -> bool:
        try:
            del self._unsent[: self._socket.send(self._unsent, socket.MSG_NOSIGNAL)]
        except BlockingIOError:
            return False
        except ConnectionError:
            self._unsent.clear()  # Reading will find the end, after any reason that the daemon gave.
        return not self._unsent

    def _read(self) -> None:
        try:
            data = self._socket.recv(2**18)
        except BlockingIOError:
            return
        except ConnectionError:
            data = b""
        self._unread += data
        if not data:
            self.close()
        elif b"\n" in data:
            *lines, self._unread = self._unread.split(b"\n")
            for line in lines:
                self._route(json.loads(line.decode()))

    def _route(self, answer: Json) -> None:
        if answer["ref"] is None:
            self.close(answer)
        elif inbox := self._inboxes.get(answer["ref"]):
            inbox.put_nowait(answer)
            if inbox.qsize() >= _MOST_UNREAD and self.is_open:
                self.loop.remove_reader(self._socket)  # Only a stream gets here, on a connection of its own.


class AsyncStream(Generic[T]):
    """What the daemon sends as it happens. It begins when it is awaited, entered or first iterated."""

    def __init__(self, client: "AsyncClient", call: Call[Any], read: Callable[[Json], T]) -> None:
        self._client = client
        self._call = call
        self._read = read
        self._connection: _Connection | None = None
        self._first: Json | None = None
        self._is_closed = False

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        await self._open()
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        while not self._is_closed:
            connection = await self._open()
            answer, self._first = self._first or await connection.receive(self._call.ref, None), None
            if answer is None:
                self._connection = None
            elif "item" not in answer:
                self.close()
                self._call.outcome(answer)
            elif "subscribed" not in answer["item"]:
                return self._read(answer["item"])
        raise StopAsyncIteration

    def close(self) -> None:
        self._is_closed = True
        if self._connection:
            self._connection.close()

    def __del__(self) -> None:
        self.close()

    async def _open(self) -> _Connection:
        while self._connection is None:
            connection = self._connection = await self._client._connect()
            connection.send(self._call.ref, self._call.line())
            self._first = await connection.receive(self._call.ref, self._call.patience)
            if self._first is None:
                self._connection = None
                self._call.lost()
            elif "error" in self._first:
                self.close()
                self._call.outcome(self._first)
        return self._connection


def _method(
    describe: Callable[Concatenate[core.Core, P], Call[T]],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    @wraps(describe)
    async def method(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._perform(describe(self, *args, **kwargs))

    return method


def _listing(
    describe: Callable[Concatenate[core.Core, P], Pages[T]],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, list[T]]]:
    @wraps(describe)
    async def method(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> list[T]:
        pages = describe(self, *args, **kwargs)
        for call in pages:
            await self._perform(call)
        return pages.items

    return method


class AsyncClient(core.Core):
    """`Client` for asyncio. Cancelling a call is safe, though a submission may have been made by then."""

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

    _connection: _Connection | None = None

    def subscribe(self, pattern: str = "*") -> AsyncStream[Event]:
        """The events whose names match a shell glob."""
        return AsyncStream(self, Call("subscribe", {"pattern": pattern}, dict), read_event)

    def follow(self, task_id: str) -> AsyncStream[str]:
        """What a task has printed, and then what it prints, until it is over."""
        return AsyncStream(self, Call("follow", {"id": task_id}, dict), lambda item: item["output"])

    async def connect(self) -> Self:
        """Optional: it finds out now, and not at the first call, whether the daemon will serve us."""
        await self.request("ping")
        return self

    async def close(self) -> None:
        """Calls that are still in flight raise Unavailable."""
        if self._connection:
            self._connection.close(
                {"ref": None, "error": {"type": "Unavailable", "message": "the client was closed"}}
            )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def _perform(self, call: Call[T]) -> T:
        while True:
            line, answer = call.line(), None
            try:
                connection = await self._shared_connection()
            except Unavailable as error:
                raise call.unanswered(error) from None
            connection.send(call.ref, line)
            try:
                answer = await connection.receive(call.ref, call.patience)
            except TimeoutError:
                raise call.timed_out() from None
            finally:
                connection.release(call.ref, is_answered=answer is not None)
            if answer is not None:
                return call.outcome(answer)
            call.lost()

    async def _shared_connection(self) -> _Connection:
        search = None
        # Looked at again after each pause, since another call may have connected meanwhile.
        while not ((shared := self._connection) and self._is_usable(shared)):
            search = search or self._search()
            if dialled := search.attempt(_dial):
                self._connection = _Connection(dialled)
            else:
                await asyncio.sleep(search.pause())
        return shared

    def _is_usable(self, connection: _Connection) -> bool:
        return (
            connection.is_open
            and connection.loop is asyncio.get_running_loop()
            and connection.pid == os.getpid()
        )

    async def _connect(self) -> _Connection:
        search = self._search()
        while (dialled := search.attempt(_dial)) is None:
            await asyncio.sleep(search.pause())
        return _Connection(dialled)
