"""Integrations with other software, built on the client alone.

`django` is a backend for `django.tasks`, and `pytest_plugin` gives each test a daemon of its own. Neither
is imported unless that software asks for it.
"""
