"""Importing this module sets the site up. The backend has it preloaded, and `app.preload` may name it too."""

from warlockd.contrib.django.startup import set_up

set_up()
__import__("warlockd.contrib.django.worker")
