"""Going into the background, with an exit status that says whether start-up worked."""

import os
from collections.abc import Callable

import daemon

from warlockd.errors import WarlockdError

Announce = Callable[[], None]


def run_detached(serve: Callable[[Announce], None]) -> None:
    """Calls `serve` in a detached process, and returns once that has announced that it is ready.

    Raises WarlockdError with the cause if it ends before then.
    """
    reader, writer = os.pipe()
    if child := os.fork():
        os.close(writer)
        with open(reader, "rb") as pipe:
            report = pipe.readline()
            if report != b"\n":
                raise WarlockdError(os.fsdecode(report + pipe.read()) or "the daemon died as it started")
        os.waitpid(child, 0)
        return

    def announce() -> None:
        os.write(writer, b"\n")
        os.dup2(2, writer, inheritable=False)  # Lets go of the pipe; the number stays harmless.

    status = 1
    try:
        umask = os.umask(0o022)
        daemon.DaemonContext(
            working_directory=os.getcwd(),
            umask=umask,
            files_preserve=[writer],
            detach_process=True,
            prevent_core=False,
            signal_map={},
        ).open()
        serve(announce)
        status = 0
    except Exception as error:
        os.write(writer, os.fsencode(str(error)))
    finally:
        os._exit(status)
