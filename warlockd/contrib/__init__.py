"""Integrations with other software, built on the client.

`django` is a backend for Django's tasks, and `recorder` takes the daemon's place while a site's tests run.
`pytest_plugin` gives a test a daemon of its own. None is imported unless that software asks for it.
"""
