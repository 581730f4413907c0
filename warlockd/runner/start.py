"""The script that the daemon gives to an app's interpreter. It loads this package under a private name."""

import os
import sys


def load(name: str) -> object:
    """Imports a module of this folder, without running warlockd's `__init__`."""
    # An app's own `resource.py` on PYTHONPATH must not stand in for the module that this package needs.
    path, standard = sys.path[:], os.path.dirname(os.__file__)
    sys.path[:0] = [standard, os.path.join(standard, "lib-dynload")]
    package = sys.modules["_warlockd"] = type(sys)("_warlockd")
    package.__path__ = [os.path.dirname(os.path.dirname(__file__))]
    module = __import__("_warlockd.runner." + name, fromlist=["*"])
    sys.path[:] = path
    return module


if __name__ == "__main__":
    if sys.path[0] == os.path.realpath(os.path.dirname(__file__)):
        del sys.path[0]
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("warlockd needs Python 3.11 or later, and " + sys.executable + " is older")
    load("fork_server").main(__file__)  # type: ignore[attr-defined]
