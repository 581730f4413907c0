"""A fork server: an app's interpreter, run as the app's user, that forks runners and reports their exits.

Descriptor 3 is its channel to the daemon, and descriptor 4 a file that holds its setup.
"""

import sys

_STARTING_MODULES = set(sys.modules)

import _socket
import gc
import json
import os
import select
import time
from _signal import SIGCHLD, SIGCONT, set_wakeup_fd, signal  # type: ignore[import-not-found]
from os import close

from . import django_site, environment, orphans, staleness
from .context import _text
from .libc import memory_file
from .runner import Runner
from .termination import Cancelled

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

    from .inputs import Setup

_CHANNEL, _SETUP = 3, 4
_TWO_FDS = _socket.CMSG_SPACE(8)
_OWN_MODULES = {name for name in set(sys.modules) - _STARTING_MODULES if not name.startswith("_")}


def main(script: str) -> None:
    with open(_SETUP, "rb") as file:
        file.seek(0)
        setup = json.load(file)
    os.set_inheritable(_CHANNEL, False)
    orphans.adopt_orphans()
    sys.warlockd_cancelled = Cancelled  # type: ignore[attr-defined]
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    try:
        _prepare(script, setup)
    except environment.CannotStart as error:
        sys.exit(str(error))
    ForkServer(setup).serve()


def _prepare(script: str, setup: "Setup") -> None:
    """Makes this process the app's. It may exec itself, and then comes here again with an updated setup."""
    began, stamps = time.time_ns(), setup.setdefault("stamps", {})
    if env_file := setup["env_file"]:
        # Variables such as PYTHONPATH and LD_LIBRARY_PATH take effect only when a program starts.
        setup["env_file"] = None
        stamps[env_file] = staleness.stamp(env_file)
        _exec_again(
            script, setup, {**os.environ, **environment.read_env_file(env_file), **setup["overrides"]}
        )
    if os.environ.pop("WARLOCKD_DJANGO_SITE", None):  # The caller is a site. What its runs start may not be.
        setup["preload"].append(django_site.PRELOAD)
    variables = dict(os.environ)
    stamps.update(staleness.stamp_interpreter())
    stamps[setup["directory"]] = staleness.stamp_identity(setup["directory"])
    environment.enter(setup, _OWN_MODULES)
    if setup["by_value"]:
        import cloudpickle  # noqa: F401
    if setup["preload"] and not setup.get("refusal"):
        from .preload import prepare

        if not prepare(setup, began):
            # An import cannot be undone, so only a new interpreter is rid of the modules.
            orphans.end_descendants()
            _exec_again(script, setup, variables)
    for folder, finder in list(sys.path_importer_cache.items()):
        if finder is None:
            del sys.path_importer_cache[folder]  # The missing folder may exist by the time of a run.


def _exec_again(script: str, setup: "Setup", variables: dict[str, str]) -> "NoReturn":
    os.closerange(_SETUP, max(map(int, os.listdir("/proc/self/fd"))) + 1)
    with open(memory_file(inheritable=True), "w", closefd=False) as file:
        json.dump(setup, file)
    os.set_inheritable(_CHANNEL, True)
    os.execve(sys.executable, [sys.executable, script], variables)


def _wake_up(*_: object) -> None:
    """A signal is written to the wake-up pipe only if it has a handler."""


class ForkServer:
    """Serves the daemon's requests, `fork`, `sweep` and `leave`, until the daemon closes the channel."""

    def __init__(self, setup: "Setup") -> None:
        self._setup = setup
        self._pid = os.getpid()
        self._channel = _socket.socket(fileno=_CHANNEL)
        self._runners: set[int] = set()
        self._keepers: set[int] = set()
        """The runners whose runs are over, and whose descendants may outlive this process."""
        self._sweeps: list[int] = []
        self._swept: set[int] = set()
        self._runner = Runner(setup)
        self._wake_up = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._apps_handler = signal(SIGCHLD, _wake_up)
        set_wakeup_fd(self._wake_up[1], warn_on_full_buffer=False)

    def serve(self) -> "NoReturn":
        # If the daemon dies, this process must live on to kill the runs, even if one of them has stopped it.
        orphans.on_parent_death(SIGCONT)
        self._runner.rehearse()
        gc.collect()  # This also empties the free lists, whose objects are spread over many pages.
        gc.freeze()  # A collection in a runner would otherwise copy every page that holds an object.
        poll = select.poll()
        poll.register(_CHANNEL, select.POLLIN)
        poll.register(self._wake_up[0], select.POLLIN)
        try:
            self._report({"op": "ready", "refusal": _text(self._setup.get("refusal") or "")[:1000]})
            while True:
                for fd, _ in poll.poll():
                    if fd == _CHANNEL:
                        self._handle_request()
                    else:
                        self._reap()
        except (EOFError, ConnectionError):
            orphans.end_descendants(spared=self._keepers)
            os._exit(0)

    def _handle_request(self) -> None:
        request, ancillary, _, _ = self._channel.recvmsg(64, _TWO_FDS, _socket.MSG_CMSG_CLOEXEC)
        if not request:
            raise EOFError
        if request == b"fork":
            self._fork(memoryview(ancillary[0][2] if ancillary else b"").cast("i").tolist())
        elif request.startswith(b"leave "):
            self._keepers |= self._runners & {int(request.removeprefix(b"leave "))}
        else:
            self._sweeps.append(int(request.removeprefix(b"sweep ")))
            self._sweep()

    def _fork(self, fds: list[int]) -> None:
        try:
            channel, output = fds
            pid = os.fork()
        except (OSError, ValueError) as error:
            self._report({"op": "forkfailed", "reason": getattr(error, "strerror", "Too many open files")})
        else:
            if pid == 0:
                self._become_runner(channel, output)
            self._runners.add(pid)
            self._channel.send(b'{"op":"forked","pid":%d}' % pid)
        for fd in fds:
            close(fd)

    def _become_runner(self, channel: int, output: int) -> "NoReturn":
        """Drops the fork server's descriptors and signal handling, which a new runner must not keep."""
        set_wakeup_fd(-1)
        signal(SIGCHLD, self._apps_handler)
        close(self._channel.detach())
        close(self._wake_up[0])
        close(self._wake_up[1])
        self._runner.main(channel, output, self._pid)

    def _reap(self) -> None:
        os.read(self._wake_up[0], 256)
        while True:
            pid, end = orphans.reap(-1)
            if not pid:
                break
            if pid in self._runners:
                self._runners.remove(pid)
                self._keepers.discard(pid)
                self._channel.send(b'{"op":"exited","pid":%d,%b}' % (pid, end))
        if self._sweeps:
            self._sweep()

    def _sweep(self) -> None:
        """Kills what ended runs left. A live runner is a subreaper, so none of its orphans is among these."""
        killed = orphans.kill_children(spared=self._runners)
        self._swept.update(pid for pid, alive in killed.items() if alive)
        if not killed:
            for pid in self._sweeps:
                self._report({"op": "swept", "pid": pid, "count": len(self._swept)})
                self._swept.clear()
            self._sweeps.clear()

    def _report(self, message: dict[str, object]) -> None:
        self._channel.send(json.dumps(message).encode())
