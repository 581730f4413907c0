"""A Python that was built for old systems, as conda's and uv's are, lacks the newer system calls."""

import os

LACKING = """
import os, signal

for module, name in ((os, "pidfd_open"), (os, "memfd_create"), (signal, "pidfd_send_signal")):
    vars(module).pop(name, None)

def closerange(low, high, real=os.closerange):
    assert high - low < 100_000, "it would close them one by one, for minutes"
    real(low, high)

os.closerange = closerange
"""


def test_it_serves_as_the_daemons_and_the_apps(daemon, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(LACKING)
    (tmp_path / "env").write_text("COLOUR=red")
    variables = {**os.environ, "PYTHONPATH": f"{tmp_path}/site:{os.environ.get('PYTHONPATH', '')}"}
    daemon.start(
        popen={"env": variables},
        app={"env_file": str(tmp_path / "env")},
        task={"error_handler": {"command": "echo $COLOUR $(cat)"}},
        schedule=[{"when": "@reboot", "command": "sleep 60", "timeout": 0.2}],
    )
    daemon.wait_for_log(r'\| red {.*"status":"timeout"')
    assert daemon.cli("stop", env={**variables, "WARLOCKD_SOCKET": daemon.socket}).returncode == 0
    assert daemon.wait() == 0
