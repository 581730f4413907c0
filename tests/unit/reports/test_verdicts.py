import pytest

from warlockd.reports.clock import Clock
from warlockd.reports.verdicts import judge

DUE = 1893499200


@pytest.mark.parametrize(
    ("code", "missed", "words", "kind", "told"),
    [
        ("paused", False, "any words", "skipped", "because it was paused then."),
        ("overlap", False, "it is paused", "skipped", "because it is paused."),
        ("too_old", False, "it was missed", "skipped", "because it was missed."),
        ("too_old", True, "any words", "missed", "not caught up, because any words."),
    ],
)
def test_a_decision_is_judged_by_its_fields_and_only_quoted(code, missed, words, kind, told):
    decision = {"at": DUE, "due": DUE, "kind": "skip", "code": code, "reason": words, "missed": missed}
    schedule = {"previous": DUE, "decision": decision, "mark": None, "record": None, "paused": False}
    verdict = judge(schedule, [], Clock(DUE + 60, "UTC"))
    assert verdict.kind == kind and verdict.reason.endswith(told)
