"""Handing what runs have left running to systemd, so that it outlives the daemon's unit as it would cron's.

systemd kills all of a unit's cgroup at a stop or a restart. So `systemd-run` makes a scope with this module
as its first process, which moves the others in. Naming their pids to systemd would miss those that fork
meanwhile.
"""

import os
import sys

from warlockd.host.cgroups import Cgroup, own_cgroup


def move_to_scope(cgroup: Cgroup) -> int:
    """Starts moving the cgroup's processes, and returns the pid that does it. Raises OSError."""
    argv = [
        *("systemd-run", "--user" if "/user@" in cgroup.path else "--system", "--scope", "--quiet"),
        *("--collect", "--no-ask-password", "--property=Delegate=yes"),
        f"--unit=warlockd-left-{os.urandom(4).hex()}",
        "--description=Left running by a schedule of warlockd",
        *(sys.executable, "-P", "-m", __name__, cgroup.path),
    ]
    return os.posix_spawnp(argv[0], argv, os.environ, setsigmask=())


if __name__ == "__main__":
    scope = own_cgroup()
    sys.exit(not (scope and Cgroup(sys.argv[1]).move_to(Cgroup(scope))))
