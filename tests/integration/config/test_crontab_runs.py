"""An imported crontab, run by the real daemon."""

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
