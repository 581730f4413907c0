"""The arithmetic of clock steps."""

import random

import msgspec
import pytest

from tests.support.stores import new_task
from warlockd.model import Status
from warlockd.store.clocks import FIXED, Clocks, shifted
from warlockd.store.records import Kind

FIRST = Clocks().current


def after(*steps, in_use=()):
    clocks = Clocks()
    for seconds in steps:
        clocks = clocks.stepped(seconds, in_use)
    return clocks


@pytest.mark.parametrize(
    ("steps", "offsets"),
    [
        ([], [0]),
        ([-5], [-5, 0]),
        ([5], [0, 0]),
        ([-5, -3], [-8, -3, 0]),
        ([100, -100], [0, -100, 0]),
        ([100, -30], [0, -30, 0]),
        ([100, -130], [-30, -130, 0]),
        ([-100, 100], [-100, 0, 0]),
        ([60, 40, -100], [0, -60, -100, 0]),
    ],
)
def test_an_epoch_follows_each_step_back_that_does_not_undo_a_later_step_forward(steps, offsets):
    clocks = after(*steps)
    assert [clocks.offset(FIRST + number) for number in range(len(offsets))] == offsets
    assert clocks.offset(FIXED) == 0


def test_the_clock_with_set_back_added_never_goes_back():
    chance, clocks, wall = random.Random(1), Clocks(), 0
    for _ in range(100):
        before, seconds = wall + clocks.set_back, chance.randint(-50, 50)
        clocks, wall = clocks.stepped(seconds, ()), wall + seconds
        assert wall + clocks.set_back == before + max(0, seconds)


def test_only_recent_epochs_and_those_in_use_are_kept():
    clocks = after(*[-1] * 1000, in_use={FIRST + 1})
    assert len(clocks.earlier) < 100
    assert clocks.offset(FIRST + 1) == -999
    assert clocks.offset(FIRST) == -999, "a forgotten epoch takes the offset of the next that is known"


def test_clocks_come_back_from_json_as_they_were():
    clocks = after(10, -25.5)
    assert msgspec.json.decode(msgspec.json.encode(clocks), type=Clocks) == clocks


RUNNING = {"status": Status.RUNNING, "start_at": None, "started": 12.0}


@pytest.mark.parametrize(
    ("fields", "seconds", "moved"),
    [
        ({}, -4, {}),
        ({"relative": True}, -4, {"start_at": 6, "due": 6}),
        ({"relative": True, "kind": Kind.OCCURRENCE}, -4, {"start_at": 6}),
        (RUNNING, -4, {"started": 8}),
        ({**RUNNING, "period": 60}, -4, {"started": 8, "due": 6}),
        ({**RUNNING, "period": 60}, 4, {"started": 16}),
    ],
)
def test_which_times_a_step_moves(fields, seconds, moved):
    task = new_task(**fields)
    assert shifted(task, seconds) == new_task(**{**fields, **moved}, id=task.id, changed=1 + seconds)
    assert task == new_task(**fields, id=task.id)
