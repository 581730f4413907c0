import random
from datetime import UTC, datetime
from itertools import islice

import pytest

from warlockd.schedule.catchup import decide
from warlockd.schedule.entry import CatchupPolicy, Entry
from warlockd.schedule.plan import StartPolicy, plan_outage, plan_running, plan_start
from warlockd.schedule.record import handled
from warlockd.schedule.when import parse_when

POLICY = StartPolicy(catchup=True, boot_delay=5, stagger=10)


def at(time):
    return datetime.fromisoformat(f"2030-03-07T{time}Z").timestamp()


def schedule(when, tag="job", jitter=0, **policy):
    return Entry(parse_when(when, "UTC"), "app:job", tag=tag, jitter=jitter, catchup=CatchupPolicy(**policy))


def told(plan):
    def clock(timestamp):
        return f"{datetime.fromtimestamp(timestamp, UTC):%H:%M:%S}"

    return [f"{clock(each.at)} {each.kind} {entry.name} {clock(each.due)}" for entry, each in plan.events()]


def test_an_outage():
    entries = [
        schedule("0 0,12 * * *", "distribute"),
        schedule("30 2 * * *", "nightly"),
        schedule("15 * * * *", "opted-out", wanted=False),
        schedule("0 9 * * *", "stale", max_age=3600),
        schedule("0 1 * * *", "unaffected", wanted=False),
        schedule("@reboot", "boot"),
        schedule(at("13:00"), "lost"),
        schedule(at("01:00"), "past"),
        schedule(at("15:00"), "ahead"),
    ]
    assert told(plan_outage(entries, POLICY, at("02:00"), at("14:00"), at("15:00"))) == [
        "14:00:00 skip opted-out 13:15:00",
        "14:00:00 skip stale 09:00:00",
        "14:00:00 skip lost 13:00:00",
        "14:00:05 catchup distribute 12:00:00",
        "14:00:05 run boot 14:00:05",
        "14:00:15 catchup nightly 02:30:00",
        "14:15:00 run opted-out 14:15:00",
        "15:00:00 run ahead 15:00:00",
    ]


def test_what_is_due_at_the_stop_ran_and_what_is_due_at_the_start_was_missed():
    entries = [schedule("0 11 * * *", "first"), schedule("0 14 * * *", "last")]
    plan = plan_outage(entries, POLICY, at("11:00"), at("14:00"), at("15:00"))
    assert told(plan) == ["14:00:05 catchup last 14:00:00"]


@pytest.mark.parametrize(
    ("enabled", "codes"),
    [(True, ["same_identity", "catch_up"]), (False, ["catchup_off"] * 2)],
)
def test_schedules_without_a_history_are_skipped(enabled, codes):
    twins = [schedule("0 12 * * *", None), schedule("0 13 * * *", None)]
    plan = plan_outage(twins, POLICY._replace(catchup=enabled), at("11:00"), at("14:00"), at("15:00"))
    assert [(each.code, each.missed) for _, each in plan.events()] == [(code, True) for code in codes]


def test_what_has_no_history_to_keep_still_has_a_code():
    entries = [schedule(at("13:00"), "once"), schedule("@reboot", "boot"), schedule(at("14:30"), "ahead")]
    plan = plan_outage(entries, POLICY, at("11:00"), at("14:00"), at("15:00"))
    assert [each.code for _, each in plan.events()] == ["one_off", "due", "due"]


@pytest.mark.parametrize("wanted", [True, False])
@pytest.mark.parametrize("status", ["complete", "running", "skipped"])
@pytest.mark.parametrize("due", ["00:00", "12:00"])
def test_a_start_foretells_the_daemons_own_decision(wanted, status, due):
    entry = schedule("0 0,12 * * *", wanted=wanted)
    record, now = handled(entry, at(due), status), at("14:00")
    [outlook] = plan_start([entry], {entry.key: record}, POLICY, now, now).outlooks
    assert outlook.at_start == decide(entry, record, now, now + POLICY.boot_delay).decision


def test_a_baseline_is_no_event():
    assert told(plan_start([schedule("0 12 * * *")], {}, POLICY, at("14:00"), at("15:00"))) == []


@pytest.mark.parametrize(
    ("due", "status", "events"),
    [
        ("00:00", "complete", ["14:00:05 catchup job 12:00:00"]),
        ("12:00", "complete", []),
        ("12:00", "running", ["14:00:00 skip job 12:00:00"]),
    ],
)
def test_a_start_follows_the_history(due, status, events):
    entry = schedule("0 0,12 * * *")
    records = {entry.key: handled(entry, at(due), status)}
    assert told(plan_start([entry], records, POLICY, at("14:00"), at("15:00"))) == events


def test_more_jitter_does_not_repeat_an_occurrence_that_ran():
    entry = schedule("0 12 * * *", jitter=3600)
    records = {entry.key: handled(entry, at("12:00"), "complete")}
    assert len(told(plan_running([entry], at("12:00:01"), at("15:00")))) == 1
    assert told(plan_start([entry], records, POLICY, at("12:00:01"), at("15:00"))) == []


def test_events_come_lazily():
    plan = plan_running([schedule("@every 1ms"), schedule("@reboot", "boot")], 0, 4e9)
    assert [event.decision.at for event in islice(plan.events(), 3)] == [0.001, 0.002, 0.003]


def test_each_occurrence_is_either_missed_or_run_and_only_the_last_missed_is_decided():
    rng = random.Random(6)
    for number in range(300):
        when = rng.choice(["*/20 * * * *", "@every 777.7s", "5 3,9 * * *"])
        entry = schedule(when, f"job{number}", rng.choice([0, 5000]), buffer=rng.choice([0, 600]))
        stop, start, until = sorted(rng.uniform(at("00:00"), at("23:00")) for _ in range(3))
        plan = plan_outage([entry], POLICY, stop, start, until)
        missed, runs = list(plan.missed(entry)), [each for _, each in plan.events() if each.kind == "run"]
        assert missed + [run.due for run in runs] == [
            each.due for _, each in plan_running([entry], stop, until).events()
        ]
        assert [event.decision.due for event in plan.start_events()] == missed[-1:]
        assert all(start < run.at == run.due + entry.offset for run in runs)
