"""One way to drive both clients, and a relay that loses answers."""

import asyncio
import contextlib
import inspect
import socket
import threading

from tests.support.waiting import PATIENCE
from warlockd import AsyncClient


class Awaiting:
    """An AsyncClient, or a stream of one, whose coroutines run in a loop on another thread."""

    def __init__(self, target, loop):
        self._target = target
        self._loop = loop

    def __getattr__(self, name):
        async def call(*args, **kwargs):
            outcome = getattr(self._target, name)(*args, **kwargs)
            outcome = await outcome if inspect.isawaitable(outcome) else outcome
            return Awaiting(outcome, self._loop) if hasattr(outcome, "__anext__") else outcome

        return lambda *args, **kwargs: asyncio.run_coroutine_threadsafe(
            call(*args, **kwargs), self._loop
        ).result()

    def __iter__(self):
        with contextlib.suppress(StopAsyncIteration):
            while True:
                yield self.next(PATIENCE)


@contextlib.contextmanager
def async_clients():
    """Gives a stand-in for the class `Client`."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield lambda *args, **kwargs: Awaiting(AsyncClient(*args, **kwargs), loop)
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


class Relay:
    """Passes requests on to the daemon, and hangs up in place of the next `losses` answers."""

    def __init__(self, path, daemon_socket):
        self.path = str(path)
        self.losses = 0
        self.connections = 0
        self.forged_answer = None
        self._daemon_socket = daemon_socket
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(self.path)
        self._listener.listen()
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                self.connections += 1
                threading.Thread(target=self._serve, args=[near], daemon=True).start()

    def _serve(self, near):
        with near, socket.socket(socket.AF_UNIX) as far, contextlib.suppress(OSError):
            far.connect(self._daemon_socket)
            upward = threading.Thread(target=self._pass_requests, args=[near, far], daemon=True)
            upward.start()
            while answer := far.recv(65536):
                if self.losses:
                    self.losses -= 1
                    break
                near.sendall(self.forged_answer or answer)
            near.shutdown(socket.SHUT_RDWR)
            upward.join()

    def _pass_requests(self, near, far):
        with contextlib.suppress(OSError):
            while request := near.recv(65536):
                far.sendall(request)
            far.shutdown(socket.SHUT_RDWR)
