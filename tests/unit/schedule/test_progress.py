from hypothesis import given, settings
from hypothesis import strategies as st

from warlockd.schedule.progress import Progress
from warlockd.schedule.when import parse_when

MINUTELY = parse_when("@every 60s", "UTC")
START = 1_900_000_800


def test_a_step_back_of_over_three_hours_is_a_correction():
    progress = Progress(MINUTELY, START)
    for due in range(START + 60, START + 5 * 3600 + 1, 60):
        assert progress.take(due) == due
        assert progress.claim(due)
    progress.aim(START + 3 * 3600)
    assert progress.next_due == START + 5 * 3600 + 60
    progress.aim(START + 3600)
    assert progress.next_due == START + 3660


@settings(derandomize=True, max_examples=200)
@given(st.lists(st.integers(-400, 400), max_size=8))
def test_each_latest_overdue_occurrence_is_claimed_exactly_once(steps):
    progress, now, claimed = Progress(MINUTELY, START), START, []
    for step in steps:
        before, now = now, now + step
        latest = now // 60 * 60
        expected = claimed + [latest] * (latest > before and latest not in claimed)
        if step < 0:
            progress.aim(now)
        elif progress.next_due <= now and progress.claim(due := progress.take(now)):
            claimed.append(due)
        assert claimed == expected
        assert progress.next_due > now
