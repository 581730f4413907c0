"""Helpers for the tests of config files."""

import os


def names(config):
    return [entry.name for entry in config.schedules]


def repoint(link, target):
    os.symlink(target, f"{link}.new")
    os.replace(f"{link}.new", link)
