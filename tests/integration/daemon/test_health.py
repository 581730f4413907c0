"""What an operator is told: missed occurrences and other troubles, and no command's secrets."""

import subprocess
import sys

from tests.support.terminal import as_json, printed
from tests.support.waiting import PATIENCE, until

COMMAND = "true --token=hunter2"


def test_a_missed_occurrence_shows_everywhere_until_the_schedule_has_run(daemon):
    daemon.start(at="2030-06-07T11:30", schedule=[{"tag": "sync", "when": "@hourly", "command": "true"}])
    daemon.kill()
    daemon.start(at="2030-06-07T14:30")
    daemon.wait_for_log(r"WARN +Schedule 'sync' missed 3 occurrences \(due from \S+T12:00\S+ to \S+T14:00")
    status = printed(daemon, "status")
    assert status.startswith("Needs attention: 1 schedule missed a run while the daemon was stopped.\n")
    assert "missed 3 occurrences, the last due 30m" in status
    metrics = printed(daemon, "metrics")
    assert 'warlockd_schedule_missed{schedule="sync",app="main"} 3\n' in metrics
    assert "\nwarlockd_needs_attention 1\n" in metrics
    why = as_json(daemon, "why", "sync")
    assert (why["verdict"], why["missed"]["number"]) == ("missed", 3)

    daemon.client.wait(daemon.client.run_now("sync"), PATIENCE)
    status = printed(daemon, "status")
    assert status.startswith("All is well.\n") and "it has run since" in status


def test_an_untagged_command_goes_by_its_program_and_a_digest(daemon):
    daemon.add_app("shop", schedule=[{"when": "@hourly", "command": f"{COMMAND} x"}])
    twins = [{"when": "@hourly", "command": COMMAND}, *[{"when": "@daily", "command": f"{COMMAND} y"}] * 2]
    daemon.start(at="2030-06-07T11:30", schedule=twins, task={"catchup": {"enabled": True}})
    name = daemon.client.why(COMMAND)["name"]
    assert name.startswith("true-") and daemon.client.why(f"shop/{COMMAND} x")["app"] == "shop"
    daemon.client.wait(daemon.client.run_now(name), PATIENCE)
    daemon.client.pause(COMMAND)
    public = printed(daemon, "metrics")
    daemon.stop()
    public += daemon.log
    daemon.start(at="2030-06-07T14:30", task={"catchup": {"enabled": True}})
    daemon.wait_for_log(" complete after ")
    assert f"'{name}', which is no longer scheduled" in daemon.log
    assert name in public and "hunter2" not in public + daemon.log


def test_a_log_that_cannot_be_written_needs_attention(daemon):
    with open("/dev/full", "w") as full:
        argv = [sys.executable, "-m", "warlockd", "run", "--config", daemon.config_file]
        process = subprocess.Popen(argv, stderr=full)
    try:
        until(lambda: "Needs attention: The log cannot be written" in daemon.cli("status").stdout)
        assert "\nwarlockd_store_problems 0\n" in printed(daemon, "metrics")
    finally:
        process.kill()
        process.wait()
