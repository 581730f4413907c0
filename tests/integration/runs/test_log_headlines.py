"""The log's line about a failure names the exception, whatever follows that in the traceback."""

import pytest

from tests.support.waiting import PATIENCE

CASES = {
    "raise ExceptionGroup('two failed', [KeyError(1), OSError(2)])": "ExceptionGroup: two failed",
    "raise ValueError('first\\nsecond')": "ValueError: first",
    "error = KeyError('card'); error.add_note('try again'); raise error": "KeyError: 'card'",
}


@pytest.mark.parametrize("source", CASES)
def test_the_summary_names_the_exception(shared, source):
    task_id = shared.client.exec("builtins:exec", [source, {}])
    shared.client.wait(task_id, PATIENCE)
    shared.wait_for_log(f"{task_id}.* ended in error")
    [summary] = [line for line in shared.lines if task_id in line and "ended in error" in line]
    assert f": {CASES[source]}" in summary
