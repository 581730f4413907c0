"""A Django site's settings. As a script, it enqueues a task that makes one query, and prints the costs."""

import json
import os
import statistics
import sys
import time

INSTALLED_APPS = ["django.contrib.auth", "django.contrib.contenttypes"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": os.environ["BENCH_DATABASE"]}}
TASKS = {
    "default": {"BACKEND": "warlockd.contrib.django.Backend"},
    "preloaded": {"BACKEND": "warlockd.contrib.django.Backend", "OPTIONS": {"app": "preloaded"}},
}


def seconds_for(task, count):
    began = time.perf_counter()
    for result in [task.enqueue() for _ in range(count)][-2:]:
        finished = task.get_backend().client.wait(result.id, 120)
        assert finished.status == "complete", finished.error
    return time.perf_counter() - began


def measure(count):
    """The two backends take turns. Each gets its time for one task, and its rates for two sizes."""
    import django
    from django.core.management import call_command

    django.setup()
    call_command("migrate", verbosity=0)
    from django_work import count_users

    tasks = {alias: count_users.using(backend=alias) for alias in TASKS}
    figures = {alias: [] for alias in tasks}
    for size, rounds in ((1, 100), (count, 3), (10 * count, 1)):
        times = [{alias: seconds_for(task, size) for alias, task in tasks.items()} for _ in range(rounds)]
        for alias in tasks:
            seconds = statistics.median(each[alias] for each in times)
            figures[alias].append(1000 * seconds if size == 1 else size / seconds)
    return figures


if __name__ == "__main__":
    print(json.dumps(measure(int(sys.argv[1]))))
