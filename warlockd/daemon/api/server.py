"""The socket: admitting clients, and handing each of their requests to its handler."""

import contextlib
import os
import re
import socket
import stat
from collections import Counter
from collections.abc import Callable
from types import GeneratorType
from typing import Any

import msgspec

from warlockd.daemon.access import Access
from warlockd.daemon.api import requests
from warlockd.daemon.api.connection import Connection, Exchange, error_line, say
from warlockd.daemon.api.requests import Request
from warlockd.errors import InvalidTask, PermissionDenied, Unavailable, WarlockdError
from warlockd.execution import messages
from warlockd.host import credentials
from warlockd.host.log import Log
from warlockd.host.loop import Loop, Timer
from warlockd.host.stepper import Stepper
from warlockd.model import Level
from warlockd.protocol import VERSION, use_address
from warlockd.steps import Steps

MAX_CONNECTIONS = 1024
LATER = object()
"""What a handler returns when it has kept the exchange open, and will answer through it."""

Handlers = dict[type[Request], Callable[[Exchange, Any], object]]
"""A handler returns the answer, or `LATER`, or `Steps` that return the answer."""

_MAX_HELD = 256 * 2**20
_HEAVY = 2**16
_QUIET_SECONDS = 60
_RETRY_SECONDS = 0.2


class Server:
    def __init__(self, loop: Loop, log: Log, access: Access, path: str, handlers: Handlers) -> None:
        """The caller holds the socket's lock, so whatever socket is at the path was left by a dead daemon."""
        self.loop = loop
        self._log = log
        self._access = access
        self._handlers: Handlers = {**handlers, requests.Forget: _forget}
        self._path = path
        self._connections: set[Connection] = set()
        self._counts: Counter[int] = Counter()
        self._held: Counter[int] = Counter()
        self._heavy: dict[Connection, None] = {}
        """Those that hold more than a little memory, the longest first."""
        self._with_news: dict[Connection, None] = {}
        self._complained: dict[str, float] = {}
        self._pause = Timer(self.loop, self._listen)
        self._bind()

    def restore_socket(self) -> None:
        """Listens anew if someone has deleted the socket's file."""
        if not os.path.lexists(self._path):
            old = self._socket
            try:
                os.makedirs(os.path.dirname(self._path), 0o755, exist_ok=True)
                self._bind()
            except (OSError, WarlockdError) as error:
                self._log.log(Level.ERROR, f"The socket has been deleted: {error}")
            else:
                self.loop.unwatch(old.fileno())
                old.close()
                self._log.log(Level.NOTICE, f"Listening again on {self._path}, which had been deleted")

    def serve(self, connection: Connection, line: bytes) -> None:
        try:
            request = messages.decode(requests.DECODER, line, wrapping=2)
            if request.v != VERSION:
                raise ValueError
        except ValueError as error:
            connection.send_line(_explain(line, error))
            return
        try:
            exchange = Exchange(connection, request.ref)
            answer = self._handlers[type(request)](exchange, request)
            if isinstance(answer, GeneratorType):
                _answer_in_steps(self.loop, exchange, answer)
            elif answer is not LATER:
                connection.send(request.ref, "ok", answer)
        except WarlockdError as error:
            connection.send_line(error_line(request.ref, error))
        except Exception:
            failure = WarlockdError("the daemon failed on this request: its log has the details")
            connection.send_line(error_line(request.ref, failure))
            raise

    def flush(self) -> None:
        while self._with_news:
            news, self._with_news = self._with_news, {}
            for connection in news:
                connection.flush()

    def retract(self) -> None:
        """Hangs up on those whose answers may not be true. They ask again."""
        for connection in list(self._with_news):
            connection.close()

    def has_news(self, connection: Connection) -> None:
        self._with_news[connection] = None

    def charge(self, connection: Connection, size: int) -> None:
        """If its user then takes up too much of the daemon's memory, the connection stalled longest goes."""
        uid = connection.caller.uid
        self._held[uid] += size - connection.held
        connection.held = size
        if size < _HEAVY:
            self._heavy.pop(connection, None)
            return
        self._heavy[connection] = None
        if self._held[uid] > _MAX_HELD:
            stalled = next(each for each in self._heavy if each.caller.uid == uid)
            limit = f"{_MAX_HELD >> 20} MiB of unfinished requests and unread answers"
            stalled.evict(Unavailable(f"this user's connections are over the limit of {limit}"))
            self.charge(stalled, 0)

    def forget(self, connection: Connection) -> None:
        self.charge(connection, 0)
        self._connections.remove(connection)
        self._with_news.pop(connection, None)
        self._counts[connection.caller.uid] -= 1

    def close(self) -> None:
        with contextlib.suppress(OSError):
            if os.path.samestat(self._file, os.lstat(self._path)):
                os.unlink(self._path)
        self.loop.unwatch(self._socket.fileno())
        self._socket.close()
        for connection in list(self._connections):
            connection.close()

    def _bind(self) -> None:
        listener = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        with contextlib.suppress(FileNotFoundError):
            if stat.S_ISSOCK(os.lstat(self._path).st_mode):
                os.unlink(self._path)
        # Anyone may knock, so that a stranger is told how to be let in. The check is on the peer.
        umask = os.umask(0o111)
        try:
            use_address(listener.bind, self._path)
        except OSError as error:
            listener.close()
            raise WarlockdError(f"cannot listen on {self._path}: {error.strerror}") from None
        finally:
            os.umask(umask)
        listener.listen(4096)
        self._socket, self._file = listener, os.lstat(self._path)
        self._listen()

    def _listen(self) -> None:
        self.loop.watch(self._socket.fileno(), self._accept)

    def _accept(self) -> None:
        for _ in range(64):
            try:
                client, _ = self._socket.accept()
            except BlockingIOError:
                return
            except OSError as error:
                self._complain(
                    Level.ERROR, f"Clients must wait, since none can be accepted: {error.strerror}"
                )
                self.loop.unwatch(self._socket.fileno())
                self._pause.set(_RETRY_SECONDS)
                return
            self._admit(client)

    def _admit(self, client: socket.socket) -> None:
        try:
            caller = self._access.admit(credentials.identify(client))
            if self._counts[caller.uid] >= MAX_CONNECTIONS:
                raise Unavailable(
                    f"the user {self._access.name_of(caller.uid)} is at the limit of "
                    f"{MAX_CONNECTIONS:,} connections: share one Client between threads"
                )
        except (PermissionDenied, Unavailable) as error:
            self._complain(Level.WARN, f"Refused a connection: {error}")
            say(client, error)
            client.close()
        except BaseException:
            client.close()
            raise
        else:
            client.setblocking(False)
            self._counts[caller.uid] += 1
            self._connections.add(Connection(self, client, caller))

    def _complain(self, level: Level, message: str) -> None:
        """Once a minute for each complaint, so that nobody can fill the log by knocking."""
        now = self.loop.clock.monotonic()
        if now >= self._complained.get(message, now):
            self._complained = {text: until for text, until in self._complained.items() if until > now}
            self._complained[message] = now + _QUIET_SECONDS
            self._log.log(level, message)


def _answer_in_steps(loop: Loop, exchange: Exchange, steps: Steps[object]) -> None:
    def fail(error: Exception) -> None:
        if not isinstance(error, WarlockdError):
            raise error
        exchange.fail(error)

    stepper = Stepper(loop, steps, exchange.finish, fail)
    exchange.keep_open(stepper.cancel)
    stepper.advance()


def _forget(exchange: Exchange, request: requests.Forget) -> object:
    exchange.connection.close_stream(request.stream)
    return {}


def _explain(line: bytes, error: ValueError) -> bytes:
    try:
        envelope = msgspec.json.decode(line, type=requests.Envelope)
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError):
        return error_line(None, InvalidTask(f"bad request: {str(error)[:500]}. Send one JSON object a line"))
    if envelope.v != VERSION:
        problem = f'this daemon speaks version {VERSION} of the protocol: send "v": {VERSION}, or upgrade it'
    elif (field := re.search(r" at (?:`key` in )?`\$\.(\w+)[^`]*`$", str(error))) and field[
        1
    ] in requests.ADVICE:
        problem = f"bad request: {field[1]} must be {requests.ADVICE[field[1]]}"
    else:
        problem = f"bad request: {str(error)[:500].replace('`$.', '`')}"
    return error_line(envelope.ref, InvalidTask(problem))
