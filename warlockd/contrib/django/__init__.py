"""A backend for `django.tasks`: `TASKS = {"default": {"BACKEND": "warlockd.contrib.django.Backend"}}`.

In the site's process, `backend` submits each Django task as a call of `run`. In the runner, `worker` sets
Django up and calls the task. Both use `results` to convert between the daemon's records and Django's.
"""

from warlockd.contrib.django.backend import Backend
from warlockd.contrib.django.worker import run

__all__ = ["Backend", "run"]
