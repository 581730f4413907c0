"""Going into the background, with an exit status that says whether start-up worked."""

import contextlib
import os
import signal
from collections.abc import Callable

from warlockd.errors import WarlockdError
from warlockd.host.processes import close_fds, open_fds

Announce = Callable[[], None]


def run_detached(serve: Callable[[Announce], None]) -> None:
    """Calls `serve` in a detached process, and returns once that has announced that it is ready.

    Raises WarlockdError with the cause if it ends before then.
    """
    if os.getpid() == 1:
        raise WarlockdError("a container ends when its first process detaches: leave out --daemon")
    reader, writer = os.pipe()
    if child := os.fork():
        os.close(writer)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])  # Unblock signals, so that Ctrl-C can end the wait.
        with open(reader, "rb") as pipe:
            report = pipe.readline()
            if report != b"\n":
                raise WarlockdError(os.fsdecode(report + pipe.read()) or "the daemon died as it started")
        os.waitpid(child, 0)
        return

    def announce() -> None:
        with contextlib.suppress(BrokenPipeError):
            os.write(writer, b"\n")
        # This closes the pipe but keeps its number taken, so a later error is not written to another file.
        os.dup2(2, writer, inheritable=False)

    status = 1
    try:
        _detach(keep=writer)
        serve(announce)
        status = 0
    except Exception as error:
        os.write(writer, os.fsencode(str(error)))
    finally:
        os._exit(status)


def _detach(keep: int) -> None:
    os.setsid()
    if os.fork():  # Only the leader of a session can come to have a terminal again.
        os._exit(0)
    null = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1, 2):
        os.dup2(null, stream)
    close_fds(open_fds() - {0, 1, 2, keep})
