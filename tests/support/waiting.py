"""Waiting for something to be so, never for a while."""

import os
import select
import time

from warlockd.host.libc import pidfd_open

PATIENCE = 30


def until(condition, what=None):
    """The first true value that `condition` gives. For states that send no event of their own."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting for {what or condition}"
        time.sleep(0.01)
    return value


def is_alive(pid):
    """A zombie counts as alive: someone has failed to reap it."""
    return os.path.exists(f"/proc/{pid}")


def until_dead(pid):
    try:
        process = pidfd_open(pid)
    except ProcessLookupError:
        return
    try:
        assert select.select([process], [], [], PATIENCE)[0], f"process {pid} lives on"
    finally:
        os.close(process)


def children_of(pid):
    children = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{name}/stat") as file:
                parent = int(file.read().rpartition(")")[2].split()[1])
        except OSError:
            continue
        if parent == pid:
            children.append(int(name))
    return children


def descendants_of(pid):
    return [each for child in children_of(pid) for each in (child, *descendants_of(child))]
