"""For a longer search: WARLOCKD_MODEL_EXAMPLES=500 pytest tests/faults/model"""

import contextlib
import os
import signal
import subprocess
import sys

import pytest

from tests.support.daemon import APP, SUPPORT

EXAMPLES = int(os.environ.get("WARLOCKD_MODEL_EXAMPLES", "10"))


@pytest.mark.timeout(30 * EXAMPLES)
def test_the_daemon_keeps_to_the_rules_whatever_happens_to_it(tmp_path):
    environment = {**os.environ, "PYTHONPATH": f"{SUPPORT.parents[1]}:{APP}"}
    argv = [sys.executable, "-m", "tests.faults.model.machine", str(EXAMPLES)]
    machine = subprocess.Popen(argv, env=environment, cwd=tmp_path, start_new_session=True)
    try:
        assert machine.wait() == 0
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(machine.pid, signal.SIGKILL)
