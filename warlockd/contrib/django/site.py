"""Importing this module sets the site up. It is preloaded for a site's tasks, and an app may name it too."""

from warlockd.contrib.django.startup import set_up

set_up()
