"""What `status` is told of failing tasks and failing error handlers, and when it is no longer."""

import dataclasses

from warlockd.model import Status


def fail(bench, **fields):
    bench.settle()
    bench.end_run(bench.submit(**fields), Status.ERROR)
    bench.settle()


def test_a_burst_of_failures_is_its_own_users_trouble_for_ten_minutes(make):
    bench = make()
    for _ in range(10):
        assert not bench.engine.task_errors()
        fail(bench, owner=7)
    assert bench.engine.task_errors(7) == bench.engine.task_errors() != bench.engine.task_errors(8) == []
    assert bench.engine.task_errors()[0].startswith("10 tasks have failed in the last 10m")
    bench.wait(600)
    assert not bench.engine.task_errors()


def test_a_failing_handler_holds_up_no_other_call_and_is_a_trouble_until_one_succeeds(make):
    bench = make(task={"error_handler": "a:handler", "retry": 60})
    fail(bench)
    bench.end_run(*bench.queue.running, Status.ERROR)
    bench.reopen()
    assert "error handler of the app main is failing" in bench.engine.task_errors()[0]
    assert not bench.engine.task_errors(8)
    fail(bench)
    bench.end_run(*bench.queue.running)
    assert not bench.engine.task_errors()


def test_a_failing_handler_is_no_trouble_once_it_has_been_replaced(make):
    bench = make(task={"error_handler": "a:handler"})
    fail(bench)
    bench.end_run(*bench.queue.running, Status.TIMEOUT)
    assert bench.engine.task_errors()
    bench.reconfigure(apps={"main": dataclasses.replace(bench.config.main, error_handler="a:mended")})
    assert not bench.engine.task_errors()
