"""What a tag means on the command line when several tasks hold it."""

import os

from tests.support.daemon import APP
from tests.support.runs import finished
from warlockd import Client


def test_cancelling_a_tag_ends_its_running_holder_and_the_follower(running):
    holder = running.client.exec("jobs:hang", tag="reindex")
    running.wait_for_log("hanging as")
    follower = running.client.exec("jobs:nothing", tag="reindex", overwrite=True)
    assert running.cli("cancel", "reindex").returncode == 0
    assert finished(running, holder).status == "cancelled"
    assert (finished(running, follower).status, running.client.runs(follower)) == ("cancelled", [])


def test_a_tag_that_two_apps_hold_needs_the_app(daemon):
    apps, ids = ("staging", "production"), []
    for app in apps:
        daemon.add_app(app, app={"path": str(APP)})
    daemon.start()
    for app in apps:
        with Client(daemon.socket, app=app) as client:
            ids.append(client.interval(3600, "jobs:nothing", tag="report"))
    refused = daemon.cli("cancel", "report")
    assert refused.returncode == 1 and all(f"in the app {app}" in refused.stderr for app in apps)
    daemon.cli(
        "cancel", "report", env={**os.environ, "WARLOCKD_SOCKET": daemon.socket, "WARLOCKD_APP": "staging"}
    )
    assert [daemon.client.get(each).status for each in ids] == ["cancelled", "pending"]
