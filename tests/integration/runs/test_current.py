from collections import Counter
from itertools import islice

import pytest

import warlockd

EVALUATE = "jobs_runs:evaluate"


def test_a_run_knows_itself(shared):
    task = shared.run("jobs_runs:itself", tag="mirror")
    assert task.result == [task.id, "mirror", pytest.approx(task.due.timestamp(), abs=1e-5), 1, False]


def test_there_is_no_current_run_outside_one():
    with pytest.raises(RuntimeError, match="only inside a run"):
        warlockd.current()


@pytest.mark.parametrize(("level", "logged"), [("'warn'", "WARN"), ("'Notice'", "NOTICE"), ("50", "ERROR")])
def test_log_has_levels(shared, level, logged):
    task = shared.run(EVALUATE, f"warlockd.current().log('one\\ntwo', level={level})")
    shared.wait_for_log(rf"{logged} +{task.id} \S+ \| two")
    assert task.output == ""


@pytest.mark.parametrize(
    ("call", "error"),
    [
        ("log('x', level='loud')", "not a log level"),
        ("trigger('task.finished')", "only the daemon"),
        ("trigger('')", "1 to 200 characters"),
        ("trigger('x', object())", "cannot carry a value of type object"),
        ("trigger('x', 'x' * 2**24)", "over the limit of 16 MiB"),
    ],
)
def test_a_bad_call_raises_in_the_task(shared, call, error):
    assert error in shared.run(EVALUATE, f"warlockd.current().{call}").error


def test_threads_and_forked_children_do_not_garble_each_other(shared):
    with shared.client.subscribe("sent") as events:
        task_id = shared.client.exec("jobs_runs:trigger_from_all", [3])
        received = Counter((event.data[0], len(event.data), event.task_id) for event in islice(events, 12))
    assert received == {(letter, 300_000, task_id): 3 for letter in "abcd"}
    assert shared.client.wait(task_id, 30).result == "sent"


def test_a_writer_that_was_cut_off_does_not_cost_the_result(shared):
    source = 'os.write(warlockd.current()._channel, b\'{"op":"lo\'); result = 1'
    assert shared.run(EVALUATE, source).result == 1


def test_a_run_submits_and_waits_for_another(shared):
    source = "c = warlockd.Client(); result = c.wait(c.exec('jobs:add', [1, 2]), 30).result"
    assert shared.run(EVALUATE, source).result == 3
