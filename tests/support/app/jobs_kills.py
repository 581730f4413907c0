"""Tasks that the tests of faults run. Most leave a line for each time that they start."""

import time

import jobs

import warlockd


def start(path, seconds):
    _leave(path, warlockd.current().task_id)
    time.sleep(seconds)


def occur(path):
    run = warlockd.current()
    _leave(path, f"{run.tag}@{run.due.timestamp()}")
    time.sleep(0.1)


def large_result(path, size):
    jobs.wait_for_file(path)
    return "x" * size


def _leave(path, line):
    with open(path, "a") as file:
        file.write(f"{line}\n")
