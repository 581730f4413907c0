import random
from datetime import datetime

import pytest

from warlockd.model import Level
from warlockd.schedule.catchup import decide, decide_all, running_message, tracked
from warlockd.schedule.decision import Reason
from warlockd.schedule.entry import CatchupPolicy, Entry
from warlockd.schedule.record import handled
from warlockd.schedule.when import parse_when

TWICE_DAILY = "0 0,12 * * *"


def at(time, day=7):
    """7 March 2030 is a Thursday."""
    return datetime.fromisoformat(f"2030-03-{day:02}T{time}Z").timestamp()


def schedule(when=TWICE_DAILY, tag="job", timezone="UTC", jitter=0, **policy):
    return Entry(
        parse_when(when, timezone), "app:job", tag=tag, jitter=jitter, catchup=CatchupPolicy(**policy)
    )


def restart(entry, last_due, now, status="complete"):
    return decide(entry, handled(entry, last_due, status), now, now + 5)


def outcome(decision):
    return decision.rule, decision.due, decision.run_at, decision.write


def skip_message(missed, reason):
    text = (
        f"Skipping the catch-up of schedule 'job', missed at 2030-03-07T{missed}:00+00:00, because {reason}."
    )
    return Level.NOTICE, text


def test_a_missed_occurrence_runs_after_the_boot_delay():
    decision = restart(schedule(), at("00:00"), at("14:00"))
    assert outcome(decision) == (Reason.CATCH_UP, at("12:00"), at("14:00:05"), None)
    text = (
        "Schedule 'job' missed its execution at 2030-03-07T12:00:00+00:00. "
        "Running a catch-up at 2030-03-07T14:00:05+00:00"
    )
    assert decision.messages == [(Level.NOTICE, text)]
    assert decision.reason == "missed 2h before the daemon's start"
    assert running_message(decision.entry, decision.due) == (
        "Running the catch-up of schedule 'job', missed at 2030-03-07T12:00:00+00:00"
    )


def test_a_long_outage_catches_up_only_the_latest():
    decision = restart(schedule(), at("00:00", day=4), at("15:00"))
    assert outcome(decision) == (Reason.CATCH_UP, at("12:00"), at("15:00:05"), None)


def test_the_buffer():
    decision = restart(schedule("0 * * * *", buffer=600.0), at("13:00"), at("14:50"))
    assert outcome(decision) == (Reason.WITHIN_BUFFER, at("14:00"), None, "skipped")
    reason = "the next scheduled execution is within the catch-up buffer of 600 seconds"
    assert decision.messages == [skip_message("14:00", reason)]


def test_the_window():
    decision = restart(schedule(max_age=28800.0), at("00:00"), at("21:00"))
    assert outcome(decision) == (Reason.TOO_OLD, at("12:00"), None, "skipped")
    reason = "it is older than the catch-up window of 28800 seconds"
    assert decision.messages == [skip_message("12:00", reason)]
    assert decision.reason == reason


def test_the_next_run_comes_first():
    decision = restart(schedule(), at("00:00"), at("23:59:57"))
    assert outcome(decision) == (Reason.NEXT_IS_FIRST, at("12:00"), None, "skipped")
    assert decision.messages == [skip_message("12:00", "the next scheduled execution is due first")]


def test_first_enabling_records_a_baseline():
    decision = decide(schedule(timezone="Asia/Tokyo"), None, at("14:00"), at("14:00:05"))
    assert outcome(decision) == (Reason.NO_HISTORY, at("03:00"), None, "baseline")
    text = "Schedule 'job' has no history. Recording a baseline at 2030-03-07T12:00:00+09:00"
    assert decision.messages == [(Level.DEBUG, text)]


@pytest.mark.parametrize(
    ("stopped", "started", "runs"),
    [
        ("11:00", "14:00", [at("14:00:05"), None, None]),
        ("11:00", "21:00", [None, None, None]),
        ("02:00", "14:00", [at("14:00:05"), at("14:00:15"), None]),
        ("02:00", "21:00", [None, at("21:00:05"), None]),
    ],
)
def test_three_schedules_with_a_stagger(stopped, started, runs):
    entries = [
        schedule(TWICE_DAILY, "distribute", max_age=28800, buffer=3600),
        schedule("30 2 * * *", "nightly-report"),
        schedule("15 * * * *", "check-failed", wanted=False),
    ]
    records = {entry.key: handled(entry, entry.when.previous(at(stopped)), "complete") for entry in entries}
    assert [decision.run_at for decision in decide_all(entries, records, at(started), 5, 10)] == runs


def test_the_stagger_counts_towards_the_buffer():
    entries = [schedule("0 * * * *", tag, buffer=600) for tag in "ab"]
    records = {entry.key: handled(entry, at("13:00"), "complete") for entry in entries}
    decisions = decide_all(entries, records, at("14:45"), 5, 300)
    assert [decision.rule for decision in decisions] == [Reason.CATCH_UP, Reason.WITHIN_BUFFER]


@pytest.mark.parametrize(
    ("policy", "now", "rule"),
    [
        ({"max_age": 7200}, "14:00:00", Reason.CATCH_UP),
        ({"max_age": 7200}, "14:00:01", Reason.TOO_OLD),
        ({"buffer": 600}, "23:49:54", Reason.CATCH_UP),
        ({"buffer": 600}, "23:49:55", Reason.WITHIN_BUFFER),
        ({}, "23:59:54", Reason.CATCH_UP),
        ({}, "23:59:55", Reason.NEXT_IS_FIRST),
        ({}, "11:59:59", Reason.ALREADY_HANDLED),
        ({}, "12:00:00", Reason.CATCH_UP),
        ({"max_age": 1, "buffer": 600}, "23:59:59", Reason.TOO_OLD),
    ],
)
def test_boundaries(policy, now, rule):
    assert restart(schedule(**policy), at("00:00"), at(now)).rule is rule


@pytest.mark.parametrize(
    ("new", "change"),
    [
        (schedule("0 9 * * *"), "from '0 3 * * *' to '0 9 * * *'"),
        (schedule("0 3 * * *", timezone="Asia/Tokyo"), "from '0 3 * * * (UTC)' to '0 3 * * * (Asia/Tokyo)'"),
    ],
)
def test_editing_when_does_not_run_it(new, change):
    decision = decide(
        new, handled(schedule("0 3 * * *"), at("03:00"), "complete"), at("14:00"), at("14:00:05")
    )
    assert (decision.rule, decision.run_at, decision.write) == (Reason.WHEN_CHANGED, None, "baseline")
    assert decision.messages == [
        (Level.NOTICE, f"Schedule 'job' changed {change}. Recording a new baseline.")
    ]


def test_spacing_and_letter_case_are_no_change():
    record = handled(schedule("0  3 * * THU"), at("03:00"), "complete")
    assert decide(schedule("0 3 * * thu"), record, at("14:00"), at("14:00:05")).rule is Reason.ALREADY_HANDLED


def test_a_history_in_the_future():
    decision = restart(schedule(), at("00:00", day=20), at("14:00"))
    assert outcome(decision) == (Reason.HISTORY_IN_FUTURE, at("12:00"), None, "baseline")
    text = (
        "The history of schedule 'job' is in the future. "
        "Has the system clock changed? Recording a new baseline."
    )
    assert decision.messages == [(Level.WARN, text)]


@pytest.mark.parametrize(("last_due", "write"), [("00:00", "baseline"), ("12:00", None)])
def test_opting_out_moves_on_only_a_history_that_is_behind(last_due, write):
    decision = restart(schedule(wanted=False, rerun_interrupted=True), at(last_due), at("14:00"), "running")
    assert (outcome(decision), decision.messages) == ((Reason.OPTED_OUT, at("12:00"), None, write), [])


@pytest.mark.parametrize("rerun", [False, True])
@pytest.mark.parametrize(
    "status", ["complete", "error", "timeout", "running", "cancelled", "baseline", "skipped"]
)
def test_only_an_interrupted_execution_runs_again(status, rerun):
    decision = restart(schedule(rerun_interrupted=rerun), at("12:00"), at("14:00"), status)
    interrupted = status in ("running", "cancelled")
    assert (decision.run_at, decision.write) == (at("14:00:05") if interrupted and rerun else None, None)
    text = "The last execution of schedule 'job', due at 2030-03-07T12:00:00+00:00, was interrupted."
    assert decision.messages[:1] == [(Level.NOTICE, text)] * interrupted
    assert ("interrupted" in decision.reason) == interrupted


def test_a_rerun_obeys_the_window():
    entry = schedule(rerun_interrupted=True, max_age=60)
    assert restart(entry, at("12:00"), at("14:00"), "cancelled").rule is Reason.TOO_OLD


def test_an_occurrence_that_waits_out_its_jitter_was_not_missed():
    entry = schedule(jitter=3600)
    start = at("12:00") + entry.offset
    assert at("12:00:10") < start < at("13:00")
    assert restart(entry, at("00:00"), start - 1).rule is Reason.ALREADY_HANDLED
    assert outcome(restart(entry, at("00:00"), start + 1)) == (Reason.CATCH_UP, at("12:00"), start + 6, None)
    assert restart(entry, at("00:00"), at("23:59:59")).rule is Reason.CATCH_UP


def test_only_the_first_recurring_schedule_of_an_identity_is_tracked():
    entries = [schedule(when, tag=None) for when in ("@reboot", "1893456000", "@every 5s", "@daily")]
    text = (
        "Schedule 'app:job' has the same identity as another schedule, so it can't be caught up. "
        "Give each schedule a unique tag."
    )
    assert tracked(entries) == ([entries[2]], [(Level.WARN, text)])


def test_a_name_cannot_break_the_line():
    [(_, text)] = decide(schedule(tag="a\nb"), None, at("14:00"), at("14:00")).messages
    assert text.startswith(r"Schedule 'a\nb' has")


def test_a_second_start_at_the_same_moment_finds_nothing_to_do():
    rng, seen = random.Random(4), set()
    for _ in range(3000):
        entry = schedule(
            rng.choice([TWICE_DAILY, "* * * * *", "@every 0.7s", "@weekly"]),
            wanted=rng.random() < 0.8,
            rerun_interrupted=rng.random() < 0.5,
            **{name: rng.choice([0, 30, 7200]) for name in ("jitter", "max_age", "buffer")},
        )
        now = rng.uniform(at("00:00"), at("00:00", day=20))
        earlier = handled(
            entry, entry.when.previous(now - rng.uniform(-9e3, 9e4)), rng.choice(["error", "running"])
        )
        record = rng.choice([earlier, earlier, earlier, None, earlier | {"when": "@yearly"}])
        first = decide(entry, record, now, now + 5)
        assert first.due + entry.offset <= now and first.reason
        if status := "complete" if first.run_at else first.write:
            record = handled(entry, first.due, status)
        second = decide(entry, record, now, now + 5)
        assert (second.run_at, second.write) == (None, None)
        seen.add(first.rule)
    assert seen == set(list(Reason)[:9])  # The rules of catch-up come first.


@pytest.mark.parametrize(
    ("now", "policy", "rule", "due"),
    [
        ("14:10", {}, Reason.CATCH_UP, "12:00"),
        ("14:10", {"max_age": 7800}, Reason.CATCH_UP, "12:00"),
        ("14:10", {"max_age": 7799}, Reason.TOO_OLD, "12:00"),
        ("14:10", {"buffer": 3000}, Reason.WITHIN_BUFFER, "12:00"),
        ("14:10", {"rerun_interrupted": False}, Reason.ALREADY_HANDLED, "12:00"),
        ("14:10", {"wanted": False}, Reason.OPTED_OUT, "12:00"),
        ("15:10", {"max_age": 600}, Reason.CATCH_UP, "15:00"),
        ("13:10", {}, Reason.HISTORY_IN_FUTURE, "13:00"),
    ],
)
def test_an_interrupted_execution_for_which_later_ones_were_skipped(now, policy, rule, due):
    entry = schedule("0 * * * *", **{"rerun_interrupted": True, **policy})
    record = handled(entry, at("12:00"), "running", through=at("14:00"))
    decision = decide(entry, record, at(now), at(now) + 5)
    assert (decision.rule, decision.due) == (rule, at(due))
