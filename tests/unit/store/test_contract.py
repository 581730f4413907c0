"""What every task store must do. These tests use nothing but the interface."""

import itertools
import math

import pytest
from msgspec import Raw
from msgspec.structs import replace

from tests.support.stores import PAYLOAD, add, listed, new_batch, new_task, run_to_end
from warlockd.engine import lifecycle
from warlockd.model import Status
from warlockd.steps import finish
from warlockd.store.changes import ClockStep, Conflict, ForgetSchedule, Insert, Update
from warlockd.store.interface import KEPT_EXECUTIONS, OUTPUT_DROPPED
from warlockd.store.records import (
    SLOT,
    TIME,
    Context,
    Kind,
    Lane,
    Mark,
    Payload,
    Pool,
    Result,
    Run,
    ScheduleState,
    Selection,
    Submitter,
    Total,
    size_of,
)

LANE = Lane(Pool.TASKS, 0)
GATE = "queue mail"
SEVERAL_PIECES = 2500
DELAYED = {"waiting_for": TIME, "relative": True}


def insert(store, **fields):
    store.commit(Insert(task := new_task(**fields), PAYLOAD))
    return task


def update(store, task_id, **fields):
    old = store.get(task_id)
    store.commit(Update(old, task := replace(old, **fields)))
    return task


def end(store, task_id, at=20.0, **outcome):
    run_to_end(store, task_id, at, **outcome)
    return store.get(task_id)


def ended(store, at=20.0, owner=0, **outcome):
    return end(store, insert(store, owner=owner).id, at, **outcome)


def step(store, seconds, now=0.0):
    store.record(ClockStep(seconds, now))


def ids(tasks):
    return [task.id for task in tasks]


def numbers(store, task, count=1000, before=None):
    return [run.number for run in store.runs(task, count, before)]


def exhaust(piece):
    """How many pieces of work there were."""
    return next(count for count in range(10_000) if not piece())


def everything(store, probes=()):
    """The answer of every read. `probes` are tasks to ask about, which need not be stored."""
    lines = {
        (waiting_for, lane): (
            store.first(waiting_for, lane, 10_000),
            store.earliest(waiting_for, lane),
            store.count(waiting_for, lane, 10_000),
        )
        for waiting_for in (SLOT, TIME, GATE)
        for lane in {LANE, *store.lanes(waiting_for)}
    }
    single = [
        (
            store.get(task.id),
            store.starting_with(task.id[:12], None),
            store.payload(task),
            store.runs(task, 100),
            task.tag and store.unfinished_with_tag(task.tag, task.owner),
            task.series and store.unfinished_in_series(task.series),
        )
        for task in probes
    ]
    return (
        *(lines, single, store.gates(), [store.lanes(each) for each in (SLOT, TIME, GATE)]),
        *(store.due(LANE, 1e9, 10_000), store.due(LANE, 1e9, 2), sorted(store.totals())),
        *(listed(store), listed(store, 1), listed(store, queue="mail"), listed(store, tag="tag")),
        *(store.latest_change(), store.schedule_states(), store.scheduled_series(), store.oldest_end()),
        {owner: size for owner, size in store.history_sizes().items() if size},
    )


# Writing


def test_an_empty_store_has_nothing(store):
    task = new_task()
    assert (store.get(task.id), store.payload(task), store.runs(task, 5)) == (None, None, [])
    assert (
        store.gates()
        == store.lanes(SLOT)
        == store.totals()
        == store.scheduled_series()
        == listed(store)
        == []
    )
    assert (store.earliest(TIME, LANE), store.count(SLOT, LANE, 5), store.due(LANE, 99, 5)) == (None, 0, [])
    assert (store.latest_change(), store.oldest_end(), store.error) == (0, None, None)
    assert store.schedule_states() == store.history_sizes() == {}
    assert not (store.drop_earlier_runs(0, 1) or store.drop_outputs(0, 1) or store.drop_finished(None, 99, 1))
    assert not store.tidy()
    assert store.space().free > store.space().reserve > 0


@pytest.mark.parametrize("size", [1, 300_000])
@pytest.mark.parametrize("write", ["commit", "record"])
def test_every_field_is_read_at_once_and_after_reopening(store, write, size):
    task = new_task(
        kind=Kind.CATCHUP,
        owner=2**32 - 2,
        app="café",
        tag="🎂\0'",
        queue="mail",
        priority=-7,
        period=0.1,
        series="key",
        relative=True,
        cancelling=True,
        execution=3,
        started=1 / 3,
        occurrence=1e9 + 0.1,
        may_overlap=True,
    )
    payload = Payload(
        *({"command": "true"}, Raw(b'[1.10, "%s"]' % (b"x" * size)), Raw(b'{"a": 100000000000000000000}')),
        *(
            Context("/python", "/srv", ("lib",)),
            {"A": "é"},
            1.5,
            0,
            True,
            {"nofile": 9},
            Submitter(1, 2, (3,)),
        ),
    )
    getattr(store, write)(Insert(task, payload))
    for _ in range(2):
        assert (store.get(task.id), store.payload(task)) == (task, payload)
        assert store.unfinished_with_tag(task.tag, task.owner) == [task]
        store.reopen()


@pytest.mark.parametrize(
    "since",
    [{"status": Status.ERROR}, {"waiting_for": GATE}, {"execution": 2}, {"runs": 1}, {"cancelling": True}],
)
def test_an_update_conflicts_if_the_state_has_changed(store, since):
    stale = insert(store)
    current = update(store, stale.id, **since)
    with pytest.raises(Conflict):
        store.commit(Update(stale, replace(stale, priority=9)))
    assert store.get(stale.id) == current


def test_an_update_expects_only_the_state(store):
    stale = insert(store)
    update(store, stale.id, priority=1, changed=5.0)
    store.commit(Update(stale, begun := lifecycle.begun(stale, 20)))
    assert store.get(stale.id) == begun


def test_only_a_payload_lets_an_update_restore_a_missing_task(store):
    task = new_task()
    with pytest.raises(Conflict):
        store.commit(Update(task, task))
    done = replace(lifecycle.begun(task, 20), status=Status.COMPLETE)
    run = Run(1, 1, 1, 10, 20, 21, Status.COMPLETE, result=b"1")
    store.commit(Update(task, done, run, PAYLOAD))
    assert (store.get(task.id), store.payload(task), store.runs(done, 5)) == (done, PAYLOAD, [run])


def test_a_payload_is_replaced_unless_a_run_ends(store):
    task, other = insert(store), replace(PAYLOAD, params=Raw(b'["other"]'))
    store.commit(Update(task, task, payload=other))
    store.commit(Update(task, begun := lifecycle.begun(task, 20)))
    store.commit(Update(begun, begun, replace(lifecycle.current_run(begun), finished=21.0), PAYLOAD))
    assert store.payload(task) == other
    assert [total.size for total in store.totals()] == [size_of(task, other)]


def test_no_two_tasks_hold_one_id_or_one_occurrence(store):
    held = insert(store, series="a", occurrence=60.0)
    free = insert(store, series="a", occurrence=120.0)
    insert(store, series="b", occurrence=60.0)
    end(store, held.id)
    for change in (
        Insert(new_task(id=held.id), PAYLOAD),
        Insert(new_task(series="a", occurrence=60.0), PAYLOAD),
        Update(free, replace(free, occurrence=60.0)),
    ):
        with pytest.raises(Conflict):
            store.commit(change)
    assert [store.has_occurrence("a", due) for due in (60, 120, 180)] == [True, True, False]
    update(store, free.id, occurrence=None)
    assert not store.has_occurrence("a", 120)


def test_a_commit_stores_all_or_nothing_and_spares_what_was_recorded(store):
    task, new = insert(store, **DELAYED), new_task()
    store.record(Insert(recorded := new_task(), PAYLOAD), ScheduleState("old"))
    before = everything(store, [task, new, recorded])
    begun = lifecycle.begun(task, 20)
    changes = (
        *(Insert(new, PAYLOAD), Update(task, begun)),
        *(ScheduleState("new"), ForgetSchedule("old"), ClockStep(-5, 0)),
    )
    with pytest.raises(Conflict):
        store.commit(*changes, Update(task, begun))
    assert everything(store, [task, new, recorded]) == before
    store.reopen()
    assert everything(store, [task, new, recorded]) == before
    store.commit(*changes)
    assert store.get(new.id) and list(store.schedule_states()) == ["new"]


def test_record_skips_only_the_change_that_conflicts(store):
    task, first, last = insert(store), new_task(), new_task()
    store.record(
        Insert(first, PAYLOAD),
        Insert(replace(task, priority=9), Payload({})),
        Update(replace(task, runs=5), replace(task, priority=9), Run(1, 1, 1, 1, 1, 2, Status.ERROR)),
        Insert(last, PAYLOAD),
    )
    for _ in range(2):
        assert store.first(SLOT, LANE, 9) == [task, first, last]
        assert (store.payload(task), store.runs(task, 9)) == (PAYLOAD, [])
        store.reopen()


def test_flush_says_whether_there_was_anything(store):
    generation = store.generation
    store.flush()
    for write in (store.commit, store.record):
        assert not store.flush()
        before = store.bytes_written
        write(Insert(new_task(), replace(PAYLOAD, params=Raw(b'["%s"]' % (b"x" * 50_000)))))
        assert 50_000 < store.bytes_written - before < 100_000
        store.confirm()
        assert store.flush()
    before = store.bytes_written
    add(store, 10, b'["%s"]' % (b"x" * 5000))
    assert store.flush() and 50_000 < store.bytes_written - before < 100_000
    assert (store.generation, store.error) == (generation, None)


# Runs


def test_a_run_is_on_record_from_its_start_and_is_listed_once_it_has_ended(store):
    begun = lifecycle.begun(new_task(), 20.0)
    run = lifecycle.current_run(begun)
    store.commit(Insert(begun, PAYLOAD))
    store.reopen()
    assert store.runs(begun, 5) == [] and not any(store.history_sizes().values())
    assert lifecycle.current_run(store.get(begun.id)) == run
    run = replace(run, finished=21.0, status=Status.ERROR, exit_code=-9, cpu=0.5, memory=2**40, error="é")
    store.record(Update(begun, done := replace(begun, status=Status.ERROR), run))
    assert store.runs(done, 5) == [run]


@pytest.mark.parametrize("size", [1, 300_000])
def test_a_run_comes_back_whole_or_brief(store, size):
    outcome = {"error": "é" * size + "the end", "output": "\0🎂" * size, "result": b"1" * size}
    task = ended(store, **outcome)
    store.reopen()
    assert store.runs(task, 5) == [Run(1, 1, 1, 10, 20, 20, Status.COMPLETE, **outcome)]
    [brief] = store.runs(task, 5, brief=True)
    assert (brief.output, brief.result) == ("", None)
    assert brief.error.endswith("éthe end") and len(brief.error) < 1000


def test_runs_are_listed_newest_first_from_any_point(store):
    task = insert(store)
    for _ in range(5):
        task = end(store, task.id)
    store.commit(Update(task, task := lifecycle.begun(task, 30)))
    assert numbers(store, task) == numbers(store, task, before=99) == [5, 4, 3, 2, 1]
    assert (numbers(store, task, 2), numbers(store, task, 2, 4)) == ([5, 4], [3, 2])
    assert numbers(store, task, before=1) == []


def test_only_the_latest_executions_keep_their_runs(store):
    task = insert(store, period=1.0)
    for execution in range(1, KEPT_EXECUTIONS + 4):
        update(store, task.id, execution=execution)
        end(store, task.id)
        task = end(store, task.id)
    assert numbers(store, task) == list(range(task.runs, 6, -1))


def test_text_that_is_not_unicode_is_stored_spelt_out(store):
    task = ended(store, error="no such folder: /srv/\udcff", output="\ud800")
    assert [(run.error, run.output) for run in store.runs(task, 1)] == [
        ("no such folder: /srv/\\udcff", "\\ud800")
    ]
    assert store.runs(task, 1, brief=True)[0].error == "no such folder: /srv/\\udcff"


# Finding single tasks


def test_a_prefix_finds_up_to_five_of_an_owners_tasks(store):
    for digit in "09abcef":
        insert(store, id=f"ab{digit * 18}", owner=int(digit == "f"))
    insert(store, id="ac" + "0" * 18)
    assert len(store.starting_with("ab", None)) == 5
    assert (
        ids(store.starting_with("ab", 1))
        == ids(store.starting_with("ab" + "f" * 18, None))
        == ["ab" + "f" * 18]
    )
    assert store.starting_with("abf", 0) == store.starting_with("a%", None) == []


def test_tags_and_series_find_unfinished_tasks(store):
    fields = {"tag": "tag", "series": "key", "kind": Kind.OCCURRENCE}
    running, done, pending = [insert(store, **fields, changed=9.0 - age) for age in range(3)]
    store.commit(Update(running, running := lifecycle.begun(running, 20)))
    end(store, done.id)
    insert(store, tag="tag", owner=1, series="interval", kind=Kind.INTERVAL)
    end(store, insert(store, series="over", kind=Kind.MANUAL).id)
    assert sorted(ids(store.unfinished_with_tag("tag", 0))) == sorted([running.id, pending.id])
    assert store.unfinished_in_series("key") == [running, pending]
    assert store.unfinished_in_series("key", newest=1) == [pending]
    assert store.scheduled_series() == ["key"]


def test_schedule_states_are_stored_as_they_were_when_given(store):
    mark, result = Mark("@daily", 5.0, "complete"), Result("id", Status.ERROR, 6.0, 1.0)
    state = ScheduleState("a", True, 4.0, (result,), mark)
    store.record(ScheduleState("a"), given := replace(state), ScheduleState("b"), ScheduleState("c"))
    given.paused = False
    with pytest.raises(Conflict):
        store.commit(Update(new_task(), new_task()))
    store.commit(ForgetSchedule("c"), ForgetSchedule("unknown"))
    store.reopen()
    assert store.schedule_states() == {"a": state, "b": ScheduleState("b")}
    assert (store.schedule_states(["a", "c"]), store.schedule_states([])) == ({"a": state}, {})


# Waiting


@pytest.mark.parametrize("waiting_for", [SLOT, GATE])
def test_tasks_wait_by_priority_then_time_then_age(store, waiting_for):
    places = [(0, 5.0), (-1, 1.0), (0, 4.0), (7, 9.0), (0, 5.0)]
    tasks = [insert(store, waiting_for=waiting_for, priority=rank, start_at=at) for rank, at in places]
    insert(store, waiting_for=waiting_for, owner=1, priority=9)
    insert(store, waiting_for=waiting_for, kind=Kind.HANDLER, priority=9)
    insert(store, waiting_for="other", priority=9)
    assert store.first(waiting_for, LANE, 9) == [tasks[place] for place in (3, 2, 0, 4, 1)]
    assert store.first(waiting_for, LANE, 2) == [tasks[3], tasks[2]]
    assert store.earliest(waiting_for, LANE) == tasks[1]
    assert [store.count(waiting_for, LANE, most) for most in (3, 9)] == [3, 5]
    assert sorted(store.lanes(waiting_for)) == [Lane(Pool.HANDLERS, 0), LANE, Lane(Pool.TASKS, 1)]


def test_of_very_many_priorities_earliest_looks_at_the_highest(store):
    tasks = [insert(store, priority=-number, start_at=1.0 if number == 2 else 5.0) for number in range(100)]
    assert store.earliest(SLOT, LANE) == tasks[2]


def test_a_task_waits_for_one_thing_at_a_time(store):
    task = insert(store, waiting_for=TIME)
    for waiting_for in (GATE, SLOT, TIME):
        update(store, task.id, waiting_for=waiting_for)
        assert [each for each in (TIME, GATE, SLOT) if store.lanes(each)] == [waiting_for]
        assert store.gates() == [GATE] * (waiting_for == GATE)
    end(store, task.id)
    assert not store.lanes(TIME)


def test_due_gives_the_earliest_and_some_of_the_latest(store):
    tasks = [
        insert(store, waiting_for=TIME, start_at=float(at), relative=at % 2 == 0, priority=at)
        for at in range(30)
    ]
    assert store.due(LANE, -0.1, 9) == store.due(Lane(Pool.TASKS, 1), 99, 9) == []
    assert store.due(LANE, 5, 6) == tasks[:6]
    assert store.earliest(TIME, LANE) == tasks[0]
    for count in (2, 5, 20):
        found = store.due(LANE, 20, count)
        assert len(set(ids(found))) == count and tasks[0] in found and tasks[20] in found
        assert all(task.start_at <= 20 for task in found)
    assert store.due(LANE, 20, 1) == tasks[:1]


# Batches


def probes_of(batch):
    return [replace(batch.task, id=batch.ids[place]) for place in (0, len(batch.ids) // 2, -1)]


@pytest.mark.parametrize(
    "fields",
    [{}, {"waiting_for": GATE}, DELAYED, {"tag": "tag", "series": "key", "kind": Kind.MANUAL}],
    ids=["ready", "parked", "delayed", "named"],
)
@pytest.mark.parametrize("has_neighbours", [False, True])
def test_no_read_sees_a_batch_until_its_last_step(store, fields, has_neighbours):
    batch = new_batch(SEVERAL_PIECES, queue="mail", **fields)
    batch = batch._replace(params=[Raw(b"[%d]" % place) for place in range(SEVERAL_PIECES)])
    older = [insert(store, queue="mail", **fields).id for _ in range(2 * has_neighbours)]
    before, steps = everything(store, probes_of(batch)), 0
    for _ in store.insert_batch(batch):
        steps += 1
        assert not store.tidy()
        assert everything(store, probes_of(batch)) == before
    assert steps > 1
    assert ids(store.first(batch.task.waiting_for, batch.task.lane, 9999)) == [*older, *batch.ids]
    for task in probes_of(batch):
        assert store.get(task.id) == task
        assert bytes(store.payload(task).params) == b"[%d]" % batch.ids.index(task.id)


@pytest.mark.parametrize("waiting_for", [SLOT, GATE, TIME])
def test_tasks_on_both_sides_of_two_unfinished_batches_are_found(store, waiting_for):
    singles, batches, writers = [insert(store, waiting_for=waiting_for).id], [], []
    for _ in range(2):
        batches.append(new_batch(SEVERAL_PIECES, waiting_for=waiting_for))
        writers.append(store.insert_batch(batches[-1]))
        next(writers[-1])
        singles.append(insert(store, waiting_for=waiting_for).id)
    assert ids(store.first(waiting_for, LANE, 9)) == listed(store, 1)[::-1] == singles
    assert ids(store.due(LANE, 99, 2)) == (singles[::2] if waiting_for == TIME else [])
    finish(writers[1])
    assert sorted(listed(store)) == sorted([*singles, *batches[1].ids])
    finish(writers[0])
    store.reopen()
    assert store.count(waiting_for, LANE, 9999) == store.totals()[0].tasks == 3 + 2 * SEVERAL_PIECES


def test_a_batch_of_few_large_tasks_takes_several_steps_too(store):
    batch = new_batch(4, b'["%s"]' % (b"x" * 2**20))
    assert len(list(store.insert_batch(batch))) > 1
    assert store.payload(probes_of(batch)[-1]).params == batch.params[-1]


@pytest.mark.parametrize("tidied", [False, True])
@pytest.mark.parametrize("how", ["closed", "reopened"])
def test_an_abandoned_batch_leaves_nothing_and_can_be_sent_again(store, how, tidied):
    single, batch = insert(store), new_batch(SEVERAL_PIECES)
    before, writer = everything(store, probes_of(batch)), store.insert_batch(batch)
    next(writer), next(writer)
    writer.close() if how == "closed" else store.reopen()
    if tidied:
        exhaust(store.tidy)
    assert everything(store, probes_of(batch)) == before
    finish(store.insert_batch(batch))
    exhaust(store.tidy)
    assert ids(store.first(SLOT, LANE, 9999)) == [single.id, *batch.ids]
    assert store.totals() == [
        Total(0, Status.PENDING, "", 1 + SEVERAL_PIECES, (1 + SEVERAL_PIECES) * size_of(single, PAYLOAD))
    ]


@pytest.mark.parametrize("place", [0, 1, -1])
@pytest.mark.parametrize("holder", ["another task", "the batch"])
def test_a_batch_with_an_id_that_is_taken_is_refused_whole(store, place, holder):
    single, batch = insert(store), new_batch(SEVERAL_PIECES)
    batch.ids[place] = single.id if holder == "another task" else batch.ids[2]
    before = everything(store, probes_of(batch))
    with pytest.raises(Conflict):
        finish(store.insert_batch(batch))
    assert everything(store, probes_of(batch)) == before
    exhaust(store.tidy)
    assert everything(store, probes_of(batch)) == before


def test_a_conflict_between_the_steps_of_a_batch_does_it_no_harm(store):
    batch = new_batch(SEVERAL_PIECES)
    for _ in store.insert_batch(batch):
        with pytest.raises(Conflict):
            insert(store, id=batch.ids[0])
        store.record(Insert(new_task(owner=1), PAYLOAD))
    assert ids(store.first(SLOT, LANE, 9999)) == batch.ids


# Steps of the clock


def test_a_step_back_moves_delays_and_leaves_fixed_times_and_history(store):
    delayed, fixed = insert(store, **DELAYED), insert(store, waiting_for=TIME, start_at=8.0)
    running, done = insert(store), ended(store)
    store.commit(Update(running, lifecycle.begun(running, 20.0)))
    step(store, -4, 16)
    later = insert(store, **DELAYED, start_at=7.0)
    for _ in range(2):
        assert [(task.id, task.start_at) for task in store.due(LANE, 8, 9)] == [
            (delayed.id, 6),
            (later.id, 7),
            (fixed.id, 8),
        ]
        assert store.due(LANE, 6, 9) == [store.earliest(TIME, LANE)] == [store.get(delayed.id)]
        assert store.due(LANE, 5.9, 9) == []
        assert (store.get(running.id).started, store.get(done.id), store.latest_change()) == (16, done, 16)
        store.reopen()


def test_a_step_forward_that_is_undone_moves_only_the_tasks_from_in_between(store):
    before = insert(store, **DELAYED)
    step(store, 1000, 1001)
    assert store.get(before.id) == before
    between = insert(store, **DELAYED, start_at=1005.0)
    store.reopen()
    step(store, -1000, 1)
    assert [(task.id, task.start_at) for task in store.due(LANE, 10, 9)] == [(between.id, 5), (before.id, 10)]


def test_every_delay_follows_any_number_of_steps(store):
    tasks = []
    for number in range(150):
        tasks.append(insert(store, **DELAYED, start_at=1000.0))
        step(store, -1)
        if number % 50 == 0:
            store.reopen()
    assert [(task.id, task.start_at) for task in store.due(LANE, 1000, 999)] == list(
        zip(ids(tasks), range(850, 1000), strict=True)
    )


def test_a_task_that_is_written_after_a_step_is_not_moved_again(store):
    task = insert(store, **DELAYED)
    step(store, -4)
    update(store, task.id, priority=1)
    assert store.get(task.id).start_at == 6


def test_ready_tasks_keep_their_order_through_a_step_back(store):
    first = insert(store, start_at=1000.0)
    step(store, -900, 100)
    second = insert(store, start_at=101.0)
    assert ids(store.first(SLOT, LANE, 9)) == [first.id, second.id]


def test_a_step_in_the_middle_of_a_batch_moves_all_of_it(store):
    batch = new_batch(SEVERAL_PIECES, **DELAYED, changed=100.0, start_at=110.0)
    writer = store.insert_batch(batch)
    next(writer)
    step(store, -60, 40)
    finish(writer)
    assert [(task.id, task.start_at) for task in store.due(LANE, 50, 9999)] == [
        (each, 50) for each in batch.ids
    ]
    assert store.latest_change() == 40, "or the next start would take the clock for set back again"


# Listing and counting


def test_each_selection_lists_its_tasks_by_their_last_change(store):
    choices = itertools.product([0, 1], ["", "shop"], [None, "tag"], ["", "mail"], [False, True])
    tasks = []
    for number, (owner, app, tag, queue, is_over) in enumerate(choices):
        at = float(number * 7 % 32)
        task = insert(store, owner=owner, app=app, tag=tag, queue=queue, changed=at)
        tasks.append(end(store, task.id, at) if is_over else task)
    tasks.sort(key=lambda task: -task.changed)
    filters = [
        *({}, {"owner": 0}, {"app": ""}, {"app": "shop"}, {"tag": "tag"}, {"tag": "absent"}, {"queue": ""}),
        *({"queue": "mail"}, {"status": (Status.COMPLETE, Status.ERROR)}, {"since": 9.0}, {"until": 20.0}),
    ]
    for one, other in itertools.combinations(filters, 2):
        selection = {**one, **other}
        expected = ids(filter(Selection(**selection).matches, tasks))
        assert listed(store, 3, **selection) == listed(store, 99, **selection) == expected


def test_a_full_last_page_has_no_cursor(store):
    stored = add(store, 4)
    tasks, cursor = store.page(Selection(), 4, None)
    assert (ids(tasks), cursor) == (stored[::-1], None)


@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.parametrize("pace", [1, -1], ids=["forward", "set back"])
def test_tasks_that_keep_changing_are_listed_once_each(store, pace, count):
    stored, clock = add(store, 30, changed=500.0), itertools.count(500.0 + pace, pace)

    def change_some(page):
        for task_id in stored[int(next(clock)) % 3 :: 3]:
            update(store, task_id, changed=next(clock))

    assert sorted(listed(store, count, change_some)) == sorted(stored)


def test_one_listing_does_not_hide_tasks_from_another(store):
    stored = add(store, 9, changed=500.0)
    first, cursor = store.page(Selection(), 3, None)
    for task in first:
        update(store, task.id, changed=1.0)
    store.page(Selection(), 3, cursor)
    assert sorted(listed(store, 3)) == sorted(stored)


def test_a_page_can_be_asked_for_again(store):
    stored = add(store, 9)
    _, cursor = store.page(Selection(), 3, None)
    update(store, stored[0], changed=5.0)
    assert store.page(Selection(), 3, cursor) == store.page(Selection(), 3, cursor)


@pytest.mark.parametrize("recorded", [False, True])
def test_a_commit_that_conflicts_between_pages_lists_nothing_twice(store, recorded):
    stored = add(store, 9)
    oldest = store.get(stored[0])
    jump = Update(oldest, replace(oldest, changed=5.0))
    if recorded:
        store.record(jump)

    def conflict(page):
        with pytest.raises(Conflict):
            store.commit(*[] if recorded else [jump], Insert(oldest, PAYLOAD))

    assert sorted(listed(store, 2, conflict)) == sorted(stored)


def test_a_listing_goes_on_while_its_tasks_are_cancelled_and_the_store_is_reopened(store):
    stored = add(store, 25)

    def cancel(page):
        store.commit(*(Update(task, lifecycle.cancelled(task, 30.0)) for task in page))
        store.reopen()

    assert listed(store, 10, cancel, status=(Status.PENDING,)) == stored[::-1]


def test_totals_and_the_latest_change_follow_each_change(store):
    task, other = insert(store, tag="tag"), insert(store, owner=1, app="shop", changed=3.0)
    assert store.totals(0) == [Total(0, Status.PENDING, "", 1, size_of(task, PAYLOAD))]
    assert store.latest_change() == 3 and not any(store.history_sizes().values())
    end(store, task.id, 20.0, output="x" * 5000)
    assert sorted(store.totals()) == [
        Total(0, Status.COMPLETE, "", 1, size_of(task, PAYLOAD)),
        Total(1, Status.PENDING, "shop", 1, size_of(other, PAYLOAD)),
    ]
    assert store.latest_change() == store.oldest_end() == 20
    assert 5000 < store.history_sizes()[0] - size_of(task, PAYLOAD) < 6000
    store.drop_finished(None, 20, math.inf)
    assert store.totals(0) == [] and not any(store.history_sizes().values())


# Making room

OUTPUT = "x" * 10_000


def test_earlier_runs_go_oldest_first_and_only_as_many_as_asked(store):
    tasks = [insert(store), insert(store), insert(store, owner=1)]
    for at in (30.0, 40.0, 50.0):
        tasks = [end(store, task.id, at - place, output=OUTPUT) for place, task in enumerate(tasks)]
    store.commit(Update(tasks[0], begun := lifecycle.begun(tasks[0], 60)))
    tasks[0] = begun
    assert store.drop_earlier_runs(0, 1)
    assert [numbers(store, task) for task in tasks] == [[3, 2, 1], [3, 2], [3, 2, 1]]
    assert store.drop_earlier_runs(0, 15_000)
    assert [numbers(store, task) for task in tasks] == [[3, 2], [3], [3, 2, 1]]
    assert exhaust(lambda: store.drop_earlier_runs(0, math.inf))
    assert [numbers(store, task) for task in tasks] == [[3], [3], [3, 2, 1]]


def test_outputs_go_oldest_first_and_leave_results_and_errors(store):
    outcome = {"output": OUTPUT, "result": b"42", "error": "why"}
    tasks = [ended(store, 40.0, **outcome), ended(store, 30.0, **outcome), ended(store, 20.0, 1, **outcome)]
    before = store.history_sizes()[0]
    assert store.drop_outputs(0, 1)
    assert [store.runs(task, 1)[0].output for task in tasks] == [OUTPUT, OUTPUT_DROPPED, OUTPUT]
    assert before - store.history_sizes()[0] == pytest.approx(len(OUTPUT), abs=100)
    assert exhaust(lambda: store.drop_outputs(0, math.inf))
    store.reopen()
    assert [(run.output, run.result, run.error) for task in tasks for run in store.runs(task, 1)] == [
        (output, b"42", "why") for output in (OUTPUT_DROPPED, OUTPUT_DROPPED, OUTPUT)
    ]


def test_finished_tasks_go_oldest_first_by_owner_time_and_size(store):
    pending, other = insert(store), ended(store, 5.0, 1)
    statuses = [status for status in Status if status.is_over]
    tasks = [ended(store, 50.0 - age, status=statuses[age], output=OUTPUT) for age in range(4)]
    assert store.drop_finished(0, math.inf, 15_000)
    assert listed(store) == [*ids(tasks[:2]), other.id, pending.id]
    assert (store.get(tasks[3].id), store.payload(tasks[3]), store.runs(tasks[3], 1)) == (None, None, [])
    assert not store.drop_finished(0, 48.9, math.inf) and store.oldest_end() == 5
    assert store.drop_finished(None, 49, math.inf)
    assert (listed(store), store.oldest_end()) == ([tasks[0].id, pending.id], 50)


def test_much_history_goes_in_several_pieces_and_a_task_keeps_its_result_to_the_last(store):
    task = insert(store)
    for number in range(1200):
        task = end(store, task.id, result=b"%d" % number)
    add(store, SEVERAL_PIECES, status=Status.CANCELLED, start_at=None, waiting_for=None, changed=30.0)
    assert store.drop_finished(None, math.inf, math.inf)
    while store.get(task.id):
        assert store.runs(task, 1)[0].result == b"1199"
        store.drop_finished(None, math.inf, math.inf)
    assert exhaust(lambda: store.drop_finished(None, math.inf, math.inf)) > 1
    assert store.totals() == [] and not any(store.history_sizes().values())


def test_expiry_passes_over_the_tasks_that_are_kept(store):
    ids = add(store, 600)
    for number, task_id in enumerate(ids):
        run_to_end(store, task_id, 20.0 + number)
    store.flush()
    kept, place = set(ids[:300] + ids[400:410]), None
    while (oldest := store.oldest_end(place)) <= 519:
        place = store.drop_expired(519, place, lambda task: task.id in kept)
    assert (oldest, store.oldest_end()) == (520, 20)
    assert set(listed(store)) == kept | set(ids[500:])


@pytest.mark.parametrize("count", [1, 1000], ids=["small", "large"])
def test_the_types_of_a_result_are_kept_and_counted(store, count):
    result, types = b"[%b]" % b",".join([b'"1.10"'] * count), b'["list"%b]' % (b',"decimal"' * count)
    plain, typed = (
        ended(store, owner=1, result=result),
        ended(store, owner=2, result=result, result_types=types),
    )
    store.reopen()
    [run], [brief] = store.runs(typed, 1), store.runs(typed, 1, brief=True)
    assert (run.result, run.result_types, brief.result_types) == (result, types, None)
    assert store.runs(plain, 1)[0].result_types is None
    assert store.history_sizes()[2] - store.history_sizes()[1] == len(types)


def test_each_task_of_a_batch_has_its_own_types(store):
    types = [Raw(b"null" if number % 2 else b'{"0":"t%d"}' % number) for number in range(SEVERAL_PIECES)]
    finish(store.insert_batch(batch := new_batch(SEVERAL_PIECES)._replace(params_types=types)))
    assert [store.payload(store.get(task_id)).params_types for task_id in batch.ids] == types
