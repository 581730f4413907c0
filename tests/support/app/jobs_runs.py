"""Tasks that try the edges of a run. Each imports what it needs, so that the others stay quick."""

import functools
import os
import signal
import sys
import time

import jobs

import warlockd

kept = []


def doubled(function):
    @functools.wraps(function)
    def wrapper(*params):
        return 2 * function(*params)

    return wrapper


@doubled
def decorated(number):
    return number


class Shelf(jobs.Till):
    @doubled
    def decorated(self, number):
        return number * self.rate

    @functools.cache  # noqa: B019
    def cached(self, number):
        return number * self.rate

    async def later(self, number):
        return number * self.rate


async def nested_loop():
    raise RuntimeError("from a coroutine")


def evaluate(source):
    """Runs statements, and returns what they leave in `result`."""
    names = {"os": os, "sys": sys, "signal": signal, "time": time, "warlockd": warlockd, "result": None}
    kept.append(names)
    exec(source, names)
    return names["result"]


def itself():
    run = warlockd.current()
    return [run.task_id, run.tag, run.due.timestamp(), run.attempt, run.catchup]


def lineage():
    return {"runner": os.getpid(), "fork_server": os.getppid()}


def square(number):
    return number * number


def pool(method):
    import multiprocessing

    with multiprocessing.get_context(method).Pool(2) as workers:
        return workers.map(square, [1, 2, 3])


def trigger_from_all(count):
    """Threads and forked children all trigger events that are larger than the channel's buffer."""
    import threading

    def send(letter):
        for _ in range(count):
            warlockd.current().trigger("sent", letter * 300_000)

    threads = [threading.Thread(target=send, args=letter) for letter in "ab"]
    for thread in threads:
        thread.start()
    for letter in "cd":
        if not os.fork():
            send(letter)
            os._exit(0)
    os.wait()
    os.wait()
    return "sent"


def descriptors():
    links = {int(name): f"/proc/self/fd/{name}" for name in os.listdir("/proc/self/fd")}
    return [os.readlink(link).partition(":")[0] for _, link in sorted(links.items()) if os.path.islink(link)]


def family(then):
    """Starts a child, an orphan, and one in a session of its own, and prints their pids."""
    import subprocess

    child = subprocess.Popen(["sleep", "600"])
    kept.append(child)
    line = "sleep 600 >/dev/null & echo $!; setsid sleep 600 >/dev/null & echo $!"
    print("family", child.pid, *subprocess.check_output(line, shell=True, text=True).split())
    if then == "stop the fork server":
        os.kill(os.getppid(), signal.SIGSTOP)
    if then != "return":
        jobs.hang()


def end_at(gate, ending, size=0):
    """Waits for the file, and then returns `size` characters, raises or exits."""
    jobs.wait_for_file(gate)
    if ending == "raise":
        raise ValueError("x" * size)
    if ending == "exit":
        os._exit(0)
    return "x" * size


def spin_in_c():
    for number in (signal.SIGTERM, signal.SIGALRM, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)
    print(f"hanging as {os.getpid()}")
    sum(range(10**15))


def tidy_up_on_term():
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(print("tidied up")))
    jobs.hang()


def end_as(how):
    """`how` is an exit status, a signal's number below zero, or None to hang."""
    if how is None:
        signal.pause()
    if how < 0:
        os.kill(os.getpid(), -how)
    os._exit(how)


def flood(megabytes):
    for _ in range(megabytes):
        os.write(1, b"o" * 2**20)
        os.write(2, b"e" * 2**20)


def write_to_channel(lines):
    """Writes on the channel to the daemon, as a broken library might."""
    for line in lines:
        warlockd.current()._send(line.encode("latin-1") + b"\n")
    return "written"


def record_failure(failure):
    jobs.note(os.environ["FAILURES"], {**failure, "app": os.environ["WARLOCKD_APP"]})


def slow_handler(failure):
    jobs.wait_for_file(os.environ["GATE"])


def boot():
    print("booted")
    os.environ["BOOTED"] = warlockd.current().task_id
