"""Which schedule falls due next."""

import math
import random
import weakref

from warlockd.engine.timeline import Timeline


class Due:
    """All that the timeline reads of a schedule."""

    def __init__(self, start=None):
        self.next_regular_start, self.ticket = start, None


def test_it_agrees_with_a_plain_minimum():
    dice, timeline, schedules = random.Random(1), Timeline(), [Due() for _ in range(20)]
    assert timeline.next_time == math.inf
    for _ in range(5000):
        schedule = dice.choice(schedules)
        schedule.next_regular_start = dice.choice([None, dice.randrange(50), dice.randrange(50)])
        if schedule.next_regular_start is None and dice.random() < 0.5:
            timeline.remove(schedule)
        else:
            timeline.update(schedule)
        if dice.random() < 0.05:
            starts = [each.next_regular_start for each in schedules if each.next_regular_start is not None]
            assert timeline.next_time == min(starts) == timeline.first().next_regular_start


def test_schedules_that_are_due_together_keep_their_order():
    timeline, schedules = Timeline(), [Due(5) for _ in range(10)]
    for schedule in schedules:
        timeline.update(schedule)
    for schedule in schedules:
        assert timeline.next_time == 5 and timeline.first() is schedule
        timeline.remove(schedule)
    assert timeline.next_time == math.inf


def test_removed_schedules_do_not_pile_up_behind_an_earlier_one():
    timeline, held = Timeline(), weakref.WeakSet()
    timeline.update(Due(1))
    for _ in range(5000):
        held.add(schedule := Due(2))
        timeline.update(schedule)
        timeline.remove(schedule)
    assert len(held) < 200 and timeline.next_time == 1
