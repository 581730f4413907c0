"""A large batch is stored in pieces while the daemon serves others, and appears whole or not at all."""

import contextlib
import select
import signal

import pytest

from tests.support.stores import Wire, assert_sound, program_with, query
from tests.support.waiting import PATIENCE, until, until_dead
from warlockd import UnknownTask
from warlockd.protocol import new_ids

COUNT = 30_000


def batch(ids):
    return {"op": "submit", "action": "jobs:nothing", "delay": 3600, "ids": ids, "batch": [[]] * len(ids)}


def pending(daemon):
    return daemon.client.status()["tasks"]["pending"]


def is_answered(wire):
    return bool(select.select([wire.socket], [], [], 0)[0])


@pytest.fixture
def slow(daemon):
    """With small pieces, a batch takes hundreds of turns."""
    return daemon.start(program=program_with(store__sqlite__batches___ROWS_PER_PIECE=5))


@contextlib.contextmanager
def in_mid_batch(daemon, ids):
    def stored_bytes():
        return sum(file.stat().st_size for file in daemon.runtime.glob("tasks.db*"))

    with Wire(daemon) as wire:
        before = stored_bytes()
        wire.send(**batch(ids))
        until(lambda: stored_bytes() > before + 500_000)
        yield wire


def test_others_are_served_meanwhile_and_see_none_of_it_until_all(slow):
    ids, client = new_ids(COUNT), slow.client
    with in_mid_batch(slow, ids) as wire:
        for name in (ids[0], ids[0][:12]):
            with pytest.raises(UnknownTask):
                client.get(name)
        assert client.tasks() == client.cancel_tasks() == []
        assert not is_answered(wire)
        seen = set()
        while not is_answered(wire):
            seen.add(pending(slow))
        assert wire.answer()["ok"]["ids"] == ids
    assert seen <= {0, COUNT} and pending(slow) == COUNT


@pytest.mark.parametrize("is_late", [False, True])
def test_a_run_that_ends_in_time_meanwhile_is_complete(daemon, tmp_path, is_late):
    client = daemon.start(at="2030-01-01T00:00").client
    task_id = client.exec("jobs:wait_for_file", [str(tmp_path / "go")], timeout=1000)
    pid = int(daemon.wait_for_log(r"waiting as (\d+)")[1])
    with in_mid_batch(daemon, new_ids(100_000)) as wire:
        if is_late:  # The daemon reads the result only after the deadline.
            daemon.process.send_signal(signal.SIGSTOP)
        (tmp_path / "go").touch()
        if is_late:
            until_dead(pid)
            daemon._shift(2000, 2000)
            daemon.process.send_signal(signal.SIGCONT)
        assert client.wait(task_id, PATIENCE).status == "complete"
        assert not is_answered(wire)


def test_a_kill_leaves_none_of_it_and_the_resend_stores_it(slow):
    ids = new_ids(COUNT)
    with in_mid_batch(slow, ids):
        slow.kill()
    assert 0 < query(slow.runtime / "tasks.db", "SELECT count(*) FROM tasks")[0][0] < COUNT
    slow.start()
    assert pending(slow) == 0
    with Wire(slow) as wire:
        assert wire.ask(**batch(ids))["ok"]["ids"] == ids
    assert pending(slow) == COUNT
    slow.stop()
    assert_sound(slow.runtime / "tasks.db")


@pytest.mark.parametrize("hangs_up", [False, True])
def test_a_resend_in_mid_batch_stores_it_once(slow, hangs_up):
    ids = new_ids(COUNT)
    with in_mid_batch(slow, ids) as first, Wire(slow) as second:
        second.send(**batch(ids))
        assert not is_answered(first)
        if hangs_up:
            first.__exit__()
        assert second.answer()["ok"]["ids"] == ids
        assert pending(slow) == COUNT
        assert hangs_up or first.answer()["ok"]["ids"] == ids
    slow.stop()
    assert_sound(slow.runtime / "tasks.db")


@pytest.mark.parametrize(("count", "place"), [(2, 0), (2, 1), (2500, 0), (2500, 2499)])
def test_a_batch_with_one_known_id_is_refused_whole(running, count, place):
    ids = new_ids(count)
    with Wire(running) as wire:
        assert wire.ask(**batch([ids[place]]))["ok"]
        assert "id is in use" in wire.ask(**batch(ids))["error"]["message"]
        assert pending(running) == 1
        del ids[place]
        assert wire.ask(**batch(ids))["ok"]["ids"] == ids
    assert pending(running) == count


def test_a_batch_that_repeats_an_id_is_refused(running):
    with Wire(running) as wire:
        assert "id is in use" in wire.ask(**batch(new_ids(2) * 2))["error"]["message"]
    assert pending(running) == 0
