"""An imported crontab, run by the real daemon."""

import os
import signal

from tests.support.waiting import PATIENCE


def test_its_job_runs_as_cron_would_run_it(daemon, tmp_path, monkeypatch):
    (tmp_path / "crontab").write_text(
        f"HOME={tmp_path}\nSHELL=/bin/bash\nGREETING = 'two words'\n"
        '30 09 * * *\techo "$GREETING" 100\\% $PWD $PATH ${BASH_VERSION:+bash}; cat%first%second\n'
    )
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    imported = daemon.cli("import-crontab", tmp_path / "crontab")
    assert imported.returncode == 0, imported.stderr
    monkeypatch.delenv("TZ")
    (tmp_path / "conf.d").mkdir()
    (tmp_path / "conf.d/cron.toml").write_text(imported.stdout)

    daemon.start(at="2030-01-01T00:20:00")
    with daemon.client.subscribe("task.finished") as events:
        daemon.advance_to("2030-01-01T09:30:01+09:00")
        task = daemon.client.get(events.next(PATIENCE).task_id)
    assert (task.status, task.due.isoformat()) == ("complete", "2030-01-01T00:30:00+00:00")
    assert task.output == f"two words 100% {tmp_path} /usr/bin:/bin bash\nfirst\nsecond\n"


def test_a_job_may_fail_leave_a_server_and_read_a_secret(daemon, tmp_path):
    (tmp_path / "crontab").write_text(
        f"HOME={tmp_path}\nPYTHONHOME=/nowhere\n"
        "@reboot sleep 60 >/dev/null 2>&1 & echo $! $(umask) $(cat) $(cat /proc/$$/cmdline); exit 3%hunter2\n"
    )
    (tmp_path / "conf.d").mkdir()
    (tmp_path / "conf.d/cron.toml").write_text(daemon.cli("import-crontab", tmp_path / "crontab").stdout)
    daemon.start(popen={"umask": 0o77})
    daemon.wait_for_log(" started")
    [task] = daemon.client.tasks()
    task = daemon.client.wait(task.id, PATIENCE)
    pid, umask, secret, arguments = task.output.split(maxsplit=3)
    os.kill(int(pid), signal.SIGKILL)  # This raises if the server has gone.
    assert (task.status, task.exit_code, umask, secret) == ("complete", 3, "0022", "hunter2")
    assert "hunter2" not in arguments

    daemon.kill()
    daemon.start()
    assert "after the host's next boot" in daemon.cli("why", task.name).stdout
    assert len(daemon.client.tasks()) == 1
