"""The socket server: it admits clients, and hands each of their requests to its handler.

A `Listener` accepts a socket, and a `Connection` reads lines from it. `decoding` turns a line into a
request, and the handler's answer goes into the connection's `Outbox`. Answers stay there until the daemon has
synced the store and calls `flush`. A `FairQueue` shares time between connections, and a `Quota` for each user
bounds their memory.
"""

import socket
import time
from collections import OrderedDict, defaultdict
from collections.abc import Callable
from types import GeneratorType
from typing import Any

from warlockd.daemon.access import Access
from warlockd.daemon.api import requests
from warlockd.daemon.api.connection import Connection, Exchange, send_last_line
from warlockd.daemon.api.decoding import BadRequest, decode_long_line, decode_short_line
from warlockd.daemon.api.fair_queue import FairQueue
from warlockd.daemon.api.listener import Listener
from warlockd.daemon.api.outbox import error_line
from warlockd.daemon.api.quota import Quota
from warlockd.daemon.api.requests import Request
from warlockd.daemon.api.socket_file import SocketFile
from warlockd.errors import InvalidTask, PermissionDenied, Unavailable, WarlockdError
from warlockd.host import credentials
from warlockd.host.log import Log
from warlockd.host.loop import Loop
from warlockd.model import Level
from warlockd.protocol import PIECE
from warlockd.steps import Steps

MAX_CONNECTIONS = 1024
LATER = object()
"""What a handler returns when it has kept the exchange open, and will answer through it."""

Handlers = dict[type[Request], Callable[[Exchange, Any], object]]
"""A handler returns the answer, or `LATER`, or `Steps` that return one of those.

The first step is taken at once, and the connection serves no later request until the last. The steps run to
their end even if the client hangs up. Only `Server.close` cuts them short.
"""

_QUIET_SECONDS = 60
_FLUSH_SECONDS = 0.005


class Server:
    """Serves the protocol on one Unix socket. Each turn must end with `flush`."""

    def __init__(self, loop: Loop, log: Log, access: Access, path: str, handlers: Handlers) -> None:
        self._loop = loop
        self._log = log
        self._access = access
        self._handlers: Handlers = {**handlers, requests.Forget: _forget}
        self._path = path
        self._connections: set[Connection] = set()
        self._quotas: defaultdict[int, Quota] = defaultdict(lambda: Quota(loop))
        self._queue = FairQueue(loop)
        self._with_news: OrderedDict[Connection, None] = OrderedDict()
        """The connections that got an answer, or took a step towards one, in this turn."""
        self._quiet_until: dict[str, float] = {}
        self._socket_file = SocketFile(loop, log, path, self._listen)

    def restore_socket(self) -> None:
        """Listens anew at once if the socket's file has gone. That also happens by itself."""
        self._socket_file.restore()

    def flush(self) -> None:
        """Lets this turn's answers leave. Those that there is no time to write go in the next turns."""
        if not self._with_news:
            return
        deadline = time.perf_counter() + _FLUSH_SECONDS
        while self._with_news:
            connection, _ = self._with_news.popitem(last=False)
            connection.flush(write=time.perf_counter() < deadline)

    def retract(self) -> None:
        """The sync failed, so this turn's answers may acknowledge lost writes. Their clients must resend."""
        for connection in list(self._with_news):
            connection.abort()

    def close(self) -> None:
        self._socket_file.close()
        for connection in list(self._connections):
            connection.close()

    def _listen(self) -> Listener:
        def complain(error: OSError) -> None:
            self._complain(Level.ERROR, f"Clients must wait, since none can be accepted: {error.strerror}")

        return Listener(self._loop, self._path, self._admit, complain)

    def _admit(self, client: socket.socket) -> None:
        try:
            caller = self._access.admit(credentials.identify(client))
            quota = self._quotas[caller.owner]
            if quota.connections >= MAX_CONNECTIONS:
                raise Unavailable(
                    f"the user {self._access.name_of(caller.owner)} is at the limit of "
                    f"{MAX_CONNECTIONS:,} connections: share one Client between threads"
                )
        except (PermissionDenied, Unavailable) as error:
            self._complain(Level.WARN, f"Refused a connection: {error}")
            send_last_line(client, error_line(None, error))
            client.close()
        except BaseException:
            client.close()
            raise
        else:
            client.setblocking(False)
            connection = Connection(
                self._loop,
                client,
                caller,
                quota,
                self._queue,
                serve=self._serve,
                on_news=self._note_news,
                on_close=self._connections.remove,
            )
            self._connections.add(connection)

    def _serve(self, connection: Connection, line: bytes) -> Steps[None]:
        ref = None
        try:
            if len(line) <= PIECE:
                request = decode_short_line(line)
            else:
                decoding = decode_long_line(line)
                del line  # The decoder replaces the line with a copy, and only one need be kept.
                request = yield from decoding
            ref = request.ref
            answer = self._handlers[type(request)](Exchange(connection, ref), request)
            if isinstance(answer, GeneratorType):
                answer = yield from answer
            if answer is not LATER:
                connection.send(ref, "ok", answer)
        except BadRequest as error:
            connection.send_error(error.ref, InvalidTask(str(error)))
        except WarlockdError as error:
            connection.send_error(ref, error)
        except Exception:
            connection.send_error(
                ref, WarlockdError("the daemon failed on this request: its log has the details")
            )
            raise

    def _note_news(self, connection: Connection) -> None:
        self._with_news[connection] = None

    def _complain(self, level: Level, message: str) -> None:
        """Logs each message once a minute at most, so that nobody can fill the log by connecting."""
        now = self._loop.clock.monotonic()
        if now >= self._quiet_until.get(message, now):
            self._quiet_until = {text: until for text, until in self._quiet_until.items() if until > now}
            self._quiet_until[message] = now + _QUIET_SECONDS
            self._log.log(level, message)


def _forget(exchange: Exchange, request: requests.Forget) -> object:
    exchange.connection.close_stream(request.stream)
    return {}
