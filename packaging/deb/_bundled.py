"""The Debian package's private libraries, offered without changing anyone's `sys.path`."""

import sys
from importlib.machinery import ModuleSpec, PathFinder

# So that `warlockd._bundled.croniter` can live beside an application's own, older, croniter.
__path__ = ["/usr/lib/warlockd"]


class _Finder:
    def __init__(self, *names: str) -> None:
        self._names = names

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, __path__) if name in self._names else None


def prefer() -> None:
    """For our own program, which gets the versions that it was tested with."""
    sys.meta_path.insert(0, _Finder("cloudpickle", "msgspec"))


def fall_back() -> None:
    """For the client. Like a fork server it takes the application's cloudpickle first, so the two agree."""
    sys.meta_path.append(_Finder("cloudpickle"))
