"""Fast access to this process's environment, which every request consults."""

import os
from collections.abc import Mapping
from typing import Any


def raw_variables() -> Mapping[Any, Any]:
    """The dict behind `os.environ`, which is many times faster to read, unless a test has replaced it."""
    return getattr(os.environ, "_data", os.environ)


def variable(name: str) -> str | None:
    """Works like `os.environ.get`, which is slow for a variable that is not set."""
    raw = getattr(os.environ, "_data", None)
    return os.environ.get(name) if raw is None or name.encode() in raw else None
