"""The keeper of a run that has `leave_running`: a parent for the processes that outlive the run.

The runner forks. The child does the run, and the parent stays behind as its keeper. Since the keeper is a
subreaper, all that the run starts remains below it, however it detaches. So a sweep spares them all by
sparing one pid, and killing the keeper lets the next sweep have them.

The keeper reports the run's exit. Once the daemon has closed the channel, it discards what the processes
still print, since a pipe with no reader would kill them with SIGPIPE. It exits after the last of them.
"""

import _signal  # type: ignore[import-not-found]
import os

from . import orphans

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

    from .context import Run

_SIGNALS = (_signal.SIGTERM, _signal.SIGHUP)


def fork_below_keeper(run: "Run") -> None:
    """Returns in the child, which is then like any runner."""
    keeper = os.getpid()
    orphans.unmark()
    apps_handler = _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)
    mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, _SIGNALS)
    if runner := os.fork():
        try:
            _keep(runner, run)
        finally:
            os._exit(0)
    orphans.on_parent_death(_signal.SIGKILL)
    if os.getppid() != keeper:
        os._exit(1)
    os.setsid()
    orphans.adopt_orphans()
    _signal.signal(_signal.SIGCHLD, apps_handler)
    _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)


def _keep(runner: int, run: "Run") -> None:
    def forward(*_: object) -> None:
        for number in (_signal.SIGTERM, _signal.SIGCONT):
            try:
                os.killpg(runner, number)
            except ProcessLookupError:
                os.kill(runner, number)  # The runner does not lead its group yet.
            except PermissionError:
                return

    _signal.signal(_signal.SIGTERM, forward)
    _signal.signal(_signal.SIGHUP, _end_all)
    orphans.on_parent_death(_signal.SIGHUP)
    _signal.pthread_sigmask(_signal.SIG_UNBLOCK, _SIGNALS)
    os.waitid(os.P_PID, runner, os.WEXITED | os.WNOWAIT)
    for number in _SIGNALS:
        _signal.signal(number, _signal.SIG_IGN)
    _, end = orphans.reap(runner)

    output = os.open("/proc/self/fd/1", os.O_RDONLY)
    os.closerange(1, 3)
    os.chdir("/")
    run._send(b'{"op":"left",%b}\n' % end)
    _read_to_end(run._channel)
    _signal.signal(_signal.SIGCHLD, _signal.SIG_IGN)  # The kernel then reaps each child.
    _read_to_end(output)
    while orphans.has_children():
        os.wait()


def _end_all(*_: object) -> "NoReturn":
    """The fork server has died during the run, and perhaps the daemon with it."""
    orphans.end_descendants()
    os._exit(1)


def _read_to_end(fd: int) -> None:
    try:
        while os.read(fd, 65536):
            pass
    except ConnectionError:
        return
