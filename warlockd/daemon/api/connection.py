"""One client's connection: its requests are served in order, and its answers leave at the end of a turn.

Serving a request is a series of steps, and most requests take just one. A connection takes one step as soon
as its socket is readable, so a small request never waits behind other clients' long work. Any further steps
and pipelined requests wait in the server's `FairQueue`. The socket is read only when nothing is left to
serve, so a flood stays in the client's own buffer.

After every event, `_adjust` decides from the buffers alone what the connection waits for next.
"""

import contextlib
import math
import socket
import time
from collections.abc import Callable
from functools import partial

from warlockd.daemon.access import Caller
from warlockd.daemon.api.fair_queue import FairQueue
from warlockd.daemon.api.inbox import Inbox
from warlockd.daemon.api.outbox import Part, encode_answer, error_line
from warlockd.daemon.api.quota import Quota
from warlockd.daemon.api.requests import Ref
from warlockd.errors import InvalidTask, WarlockdError
from warlockd.host.loop import Callback, Loop, Timer
from warlockd.steps import Steps, pieces

MAX_STREAMS = 100_000
MAX_STREAMS_PER_USER = 250_000
_MAX_BACKLOG = 2**20
_SHORT_READ = 2**16
_LONG_READ = 2**18
_CHUNKS_PER_WRITE = 4
_STREAMS_PER_STEP = 500
_ENDED = -1.0
"""Stands for the end of a request's steps, which is quicker than catching StopIteration."""


class Connection:
    """Moves lines between one socket and the server. It outlives the socket until its requests end."""

    def __init__(
        self,
        loop: Loop,
        client: socket.socket,
        caller: Caller,
        quota: Quota,
        queue: FairQueue,
        *,
        serve: Callable[["Connection", bytes], Steps[None]],
        on_news: Callable[["Connection"], object],
        on_close: Callable[["Connection"], object],
    ) -> None:
        """`on_news` asks for a call of `flush` or `abort` at the end of the turn."""
        self.caller = caller
        self._loop = loop
        self._socket: socket.socket | None = client
        self._quota = quota
        self._queue = queue
        self._serve = serve
        self._on_news = on_news
        self._on_close = on_close
        self._usage = quota.join(self._evict)
        self._inbox = Inbox()
        self._outbox = self._usage.outbox
        self._streams: dict[Ref, Callback] = {}
        self._steps: Steps[None] | None = None
        """The rest of the request that is being served."""
        self._line_length = 0
        self._pause = Timer(loop, self._adjust)
        self._interest: tuple[bool, bool] | None = None
        self._has_news = False
        self._is_input_over = False
        self._is_closed = False
        self._last_line: bytes | None = None
        """What an evicted client is told at the end of the turn. None unless it has been evicted."""
        self._adjust()

    @property
    def backlog(self) -> int:
        """How many bytes of answers the client has yet to be sent."""
        return self._outbox.backlog

    def send(self, ref: Ref, kind: str, body: object) -> None:
        """Queues an answer. It leaves at the end of the turn, once the changes it reports are on disk."""
        self._add(encode_answer(ref, kind, body))

    def send_error(self, ref: Ref, error: WarlockdError) -> None:
        self._add([error_line(ref, error)])

    def open_stream(self, ref: Ref, on_close: Callback) -> None:
        """Notes a request whose answer comes later. `on_close` is called once, however the request ends."""
        if ref in self._streams or len(self._streams) >= MAX_STREAMS:
            raise InvalidTask(f"a connection can have {MAX_STREAMS:,} open requests, each with its own ref")
        if self._quota.streams >= MAX_STREAMS_PER_USER:
            raise InvalidTask(f"a user can have {MAX_STREAMS_PER_USER:,} open requests: let some end first")
        self._streams[ref] = on_close
        self._quota.streams += 1

    def close_stream(self, ref: Ref) -> None:
        if on_close := self._streams.pop(ref, None):
            self._quota.streams -= 1
            on_close()

    def flush(self, *, write: bool) -> None:
        """Lets this turn's answers leave. Without `write`, they wait for the socket's next event."""
        self._has_news = False
        if self._last_line is not None:
            if self._socket:
                send_last_line(self._socket, self._last_line)
            self.abort()
        else:
            self._outbox.commit()
            if write:
                self._write()
            else:
                self._adjust()

    def abort(self) -> None:
        """Hangs up, and drops unsent answers and unserved requests. A request that has begun goes on."""
        self._inbox.clear()
        self._close_socket()
        self._adjust()

    def close(self) -> None:
        """Ends everything at once, even a request that has begun."""
        if self._is_closed:
            return
        self._is_closed = True
        self._close_socket()
        self._pause.close()
        self._queue.discard(self._work)
        self._quota.leave(self._usage)
        self._on_close(self)
        if self._steps:
            self._steps.close()
        for ref in list(self._streams):
            self.close_stream(ref)

    def _add(self, parts: list[Part]) -> None:
        if self._socket and self._last_line is None:
            self._outbox.add(parts)
            self._note_news()
            self._quota.enforce_ceiling()

    def _note_news(self) -> None:
        self._has_news = True
        self._on_news(self)

    def _evict(self, error: WarlockdError) -> None:
        """Frees the buffers now. Hanging up waits, because the caller may be iterating over the streams."""
        # An error after half of a line would be read as the rest of that line.
        self._last_line = b"" if self._outbox.is_sending else error_line(None, error)
        self._inbox.clear()
        self._outbox.clear()
        self._quota.update(self._usage, self._line_length)
        self._note_news()

    def _read(self) -> None:
        if not self._socket or self._last_line is not None:
            return
        try:
            data = self._socket.recv(_LONG_READ if len(self._inbox.data) >= _SHORT_READ else _SHORT_READ)
        except BlockingIOError:
            return
        except OSError:
            self._on_hangup()
            return
        # A client such as socat stops sending, perhaps without a last newline, and still wants its answers.
        self._is_input_over = not data
        self._inbox.data += data or b"\n"
        self._usage.stalled_since = math.inf
        try:
            self._step()
        finally:
            # After a lone request, nothing has changed that this turn's `flush` will not deal with.
            if self._steps or self._inbox.data or not self._has_news:
                self._adjust()

    def _work(self, until: float) -> None:
        try:
            while self._step() and time.perf_counter() < until:
                pass
        finally:
            self._adjust()

    def _step(self) -> bool:
        """Takes a step of the current request or of the next. Returns False if there is need to wait."""
        if not self._steps:
            if self._outbox.backlog > _MAX_BACKLOG or not self._quota.may_serve():
                return False
            try:
                line = self._inbox.next_line()
            except InvalidTask as error:
                self.send_error(None, error)
                return True
            if not line or line.isspace():
                return line is not None
            self._steps, self._line_length = self._serve(self, line), len(line)
        try:
            pause = next(self._steps, _ENDED)
        except Exception:
            self._steps = None
            raise
        if pause == _ENDED:
            self._steps = None
            return True
        # If this turn's sync fails, the step's writes may be lost, so the client must not hear of success.
        self._note_news()
        if pause:
            self._pause.set(pause)
        return not pause

    def _write(self) -> None:
        outbox, chunks = self._outbox, _CHUNKS_PER_WRITE
        try:
            while outbox.backlog and chunks and self._socket and (chunk := outbox.peek()):
                outbox.consume(self._socket.send(chunk))
                self._usage.stalled_since = math.inf
                chunks -= 1
        except BlockingIOError:
            pass
        except OSError:
            self._on_hangup()
        except Exception:
            self.abort()  # The line cannot be completed.
            raise
        self._adjust()

    def _on_hangup(self) -> None:
        """Takes in what the client sent before it left. Those requests are served, and get no answers."""
        if self._socket and self._last_line is None:
            with contextlib.suppress(OSError):
                # A client that has only stopped reading could otherwise go on sending for ever.
                self._socket.shutdown(socket.SHUT_RDWR)
                while data := self._socket.recv(_LONG_READ):
                    self._inbox.data += data
            if self._inbox.data:
                self._inbox.data += b"\n"
        self._close_socket()
        self._adjust()

    def _close_socket(self) -> None:
        if self._socket:
            self._loop.unwatch(self._socket.fileno())
            self._socket.close()
            self._socket, self._is_input_over = None, True
            self._outbox.clear()

    def _close_streams(self) -> Steps[None]:
        for refs in pieces(list(self._streams), _STREAMS_PER_STEP):
            for ref in refs:
                self.close_stream(ref)
            yield

    def _adjust(self) -> None:
        if self._is_closed:
            return
        quota, usage, reads = self._quota, self._usage, False
        if not self._steps:
            self._line_length = 0
            is_busy = self._inbox.data or self._outbox.backlog or usage.received or self._is_input_over
            if not is_busy and self._interest == (True, False) and not quota.waiting:
                return  # It was waiting for a request, has answered one, and waits for the next.
        quota.update(usage, len(self._inbox.data) + self._line_length)
        if self._steps:
            if not self._pause.is_set:
                self._queue.add(self._work)
        elif self._inbox.may_have_line:
            if not quota.may_serve():
                quota.wait(usage, quota.may_serve, self._adjust)
            elif self._outbox.backlog <= _MAX_BACKLOG:
                self._queue.add(self._work)
        elif not self._is_input_over:
            if not (reads := quota.may_receive(usage)):
                quota.wait(usage, partial(quota.may_receive, usage), self._adjust)
        elif not self._socket and len(self._streams) > _STREAMS_PER_STEP:
            self._steps = self._close_streams()
            self._queue.add(self._work)
        elif not self._socket or not (self._streams or self._outbox.backlog or self._last_line):
            self.close()
        self._watch(reads, self._outbox.is_sending)

    def _watch(self, reads: bool, writes: bool) -> None:
        if not (writes or (reads and self._inbox.data)):
            self._usage.stalled_since = math.inf
        elif self._usage.stalled_since == math.inf:
            self._usage.stalled_since = self._loop.clock.monotonic()
        if self._socket and (reads, writes) != self._interest:
            self._interest, fd = (reads, writes), self._socket.fileno()
            if reads or writes:
                self._loop.watch(fd, self._read if reads else None, self._write if writes else None)
            else:
                self._loop.watch_hangup(fd, self._on_hangup)


def send_last_line(client: socket.socket, line: bytes) -> None:
    """Tells a client why the daemon is hanging up, if the socket has room for that."""
    with contextlib.suppress(OSError):
        client.send(line, socket.MSG_DONTWAIT)


class Exchange:
    """What a handler knows of a request's sender, and how it answers later or more than once."""

    __slots__ = ("caller", "connection", "ref")

    def __init__(self, connection: Connection, ref: Ref) -> None:
        self.connection = connection
        self.caller = connection.caller
        self.ref = ref

    def keep_open(self, on_close: Callable[[], object]) -> None:
        self.connection.open_stream(self.ref, on_close)

    def item(self, body: object) -> None:
        self.connection.send(self.ref, "item", body)

    def finish(self, body: object) -> None:
        self.connection.close_stream(self.ref)
        self.connection.send(self.ref, "ok", body)

    def fail(self, error: WarlockdError) -> None:
        self.connection.close_stream(self.ref)
        self.connection.send_error(self.ref, error)
