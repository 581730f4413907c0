"""The script that the daemon gives to an app's interpreter. It loads this package under a private name."""

import os
import sys

if __name__ == "__main__":
    here = os.path.dirname(__file__)
    if sys.path[0] == os.path.realpath(here):
        del sys.path[0]
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("warlockd needs Python 3.11 or later, and " + sys.executable + " is older")
    package = sys.modules["_warlockd_runner"] = type(sys)("_warlockd_runner")
    package.__path__ = [here]
    __import__("_warlockd_runner.fork_server").fork_server.main(__file__)
