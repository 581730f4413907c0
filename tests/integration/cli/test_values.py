"""Values that JSON lacks, in a schedule's `args` and in what the command line prints."""

import datetime
import json
from decimal import Decimal

from tests.support.terminal import printed
from tests.support.waiting import PATIENCE


def strict(text):
    def refuse(word):
        raise AssertionError(f"{word} is not JSON")

    return json.loads(text, parse_constant=refuse)


def test_show_has_the_types_and_its_json_stays_plain(shared):
    task = shared.run("copy:copy", [Decimal("1.10"), float("nan")])
    assert printed(shared, "show", task.id).count("[Decimal('1.10'), nan]") == 2
    shown = strict(printed(shared, "show", task.id, "--json"))
    assert shown["result"] == shown["runs"][0]["result"] == shown["params"][0] == ["1.10", "NaN"]
    assert shown["result_types"] and shown["params_types"]


def test_show_says_why_a_result_is_unavailable(shared):
    task = shared.run("builtins:object")
    assert "Result  unavailable: " in printed(shared, "show", task.id)
    assert strict(printed(shared, "show", task.id, "--json"))["result_unavailable"] is True


def test_a_pending_task_says_what_it_waits_for(daemon):
    daemon.start(process={"queues": {"mail": 1}})
    _, second = daemon.client.exec_many("jobs:hang", [[], []], queue="mail")
    for arguments in (["tasks"], ["show", second]):
        assert "waiting for its turn in the queue mail" in printed(daemon, *arguments)


def test_toml_dates_and_times_arrive_as_such(daemon):
    (daemon.folder / "conf.d").mkdir()
    (daemon.folder / "conf.d/shop.toml").write_text(
        "[[schedule]]\nwhen = '@yearly'\naction = 'copy:copy'\n"
        "args = [2030-01-31, 09:30:00, 2030-01-31T09:30:00Z]"
    )
    daemon.start()
    day, time = datetime.date(2030, 1, 31), datetime.time(9, 30)
    result = daemon.client.wait(daemon.client.run_now("shop/copy:copy"), PATIENCE).result
    assert result == [day, time, datetime.datetime.combine(day, time, datetime.UTC)]
