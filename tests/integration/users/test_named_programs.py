"""Which programs a command is taken to name, where it runs as another user than its app's."""

import os

import pytest

from warlockd.runner.environment import CannotStart
from warlockd.runner.trust import AppUser

pytestmark = pytest.mark.root

SHOP = AppUser(2005, (), "shop")


@pytest.fixture
def check(tmp_path):
    """In the command, DIR is a folder of shop's, with the program `tidy` and the plain file `lock`."""
    (tmp_path / "tidy").touch(0o755)
    (tmp_path / "lock").touch(0o644)
    os.chown(tmp_path, 2005, -1)
    return lambda line: SHOP.check_command(line.replace("DIR", str(tmp_path)), {"PATH": "/usr/bin:/bin"})


@pytest.mark.parametrize(
    "line",
    [
        "timeout -s KILL 5m DIR/tidy",
        "/usr/bin/env A=1 /usr/bin/nice -n 5 DIR/tidy",
        "flock -n DIR/lock sh DIR/tidy",
        "flock DIR/lock -c 'true; DIR/tidy now'",
        "cd DIR && bash -lc 'exec ./tidy'",
        "while DIR/tidy; do true; done",
        "setsid DIR/tidy &",
    ],
)
def test_no_wrapper_hides_the_apps_program(check, line):
    with pytest.raises(CannotStart, match="tidy can be changed by the app's user"):
        check(line)


@pytest.mark.parametrize(
    "line", ["nice cp DIR/tidy /backup", "flock DIR/lock true", "runuser -u shop DIR/tidy", "env", "A=1"]
)
def test_the_apps_files_may_be_data_or_run_as_its_user(check, line):
    check(line)
