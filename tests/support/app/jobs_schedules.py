"""Jobs that bear witness to their own start, in the file that $WITNESS names."""

import json
import os
import signal

import warlockd

SUCCEED, FAIL = signal.SIGUSR1, signal.SIGUSR2


def note(*args):
    run = warlockd.current()
    line = {
        "id": run.task_id,
        "tag": run.tag,
        "due": float(os.environ["WARLOCKD_DUE"]),
        "attempt": run.attempt,
        "catchup": run.catchup,
        "args": args,
        "colour": os.environ.get("COLOUR"),
        "pid": os.getpid(),
    }
    with open(os.environ["WITNESS"], "a") as file:
        file.write(json.dumps(line) + "\n")


def fail():
    note()
    raise SystemExit(3)


def hold(*args):
    """Goes on until it is told how to end."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [SUCCEED, FAIL])
    note(*args)
    if signal.sigwaitinfo([SUCCEED, FAIL]).si_signo == FAIL:
        raise SystemExit(3)
