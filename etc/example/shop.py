"""The example app. Tasks are ordinary functions: no decorator, no base class."""

import os
import random

import warlockd


def greet(name):
    print(f"Hello, {name}, from process {os.getpid()}")


def add(a, b):
    return a + b


def report():
    run = warlockd.current()
    run.log(f"Reporting on {run.due:%d %B}{', late' if run.catchup else ''}", level="notice")


def report_failure(failure):
    print(f"{failure['action']} ended as {failure['status']} after {failure['attempts']} attempts")


class Warehouse:
    def count(self):
        left = random.randint(0, 99)
        print(f"{left} items in stock")
        warlockd.current().trigger("stock.counted", {"left": left})
        return left
