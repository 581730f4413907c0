"""A backend for `django.tasks`: `TASKS = {"default": {"BACKEND": "warlockd.contrib.django.Backend"}}`."""

from warlockd.contrib.django.backend import Backend
from warlockd.contrib.django.worker import run

__all__ = ["Backend", "run"]
