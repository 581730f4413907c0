"""A Django site's settings. As a script, it enqueues a task that makes one query, and prints the costs."""

import os
import statistics
import sys
import time

INSTALLED_APPS = ["django.contrib.auth", "django.contrib.contenttypes"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": os.environ["BENCH_DATABASE"]}}
TASKS = {"default": {"BACKEND": "warlockd.contrib.django.Backend"}}


def measure(count):
    import django
    from django.core.management import call_command

    django.setup()
    call_command("migrate", verbosity=0)
    from django_work import count_users

    def run(size):
        began = time.perf_counter()
        for result in [count_users.enqueue() for _ in range(size)][-2:]:
            task = count_users.get_backend().client.wait(result.id, 120)
            assert task.status == "complete", task.error
        return time.perf_counter() - began

    print(
        1000 * statistics.median(run(1) for _ in range(50)), count / run(count), 10 * count / run(10 * count)
    )


if __name__ == "__main__":
    measure(int(sys.argv[1]))
