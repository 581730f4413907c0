"""What a start makes of the time in which the daemon was stopped."""

import random

import pytest

from tests.support.engine import MIDNIGHT, Bench, config_in
from warlockd.host import boot
from warlockd.schedule.missed import find_missed
from warlockd.schedule.when import parse_when
from warlockd.steps import finish
from warlockd.store.history import History

HOUR = 3600
HOURLY = {"tag": "a", "when": "@hourly", "action": "jobs:a"}
BOOT = {"tag": "a", "when": "@boot", "action": "jobs:a"}


class Host(Bench):
    def __init__(self, folder, *schedules, **settings):
        self.folder = folder
        super().__init__(folder, **self._settings(*schedules, **settings))
        self.wait(60)

    def _settings(self, *schedules, catchup=False, path=None):
        app = {"runtime_path": str(self.folder), **({"path": path} if path else {})}
        return {"schedule": schedules, "task": {"catchup": {"enabled": catchup}}, "app": app}

    def restart(self, after, *schedules, **settings):
        """With schedules, the new daemon has another config."""
        self.close()
        self.wait(after)
        if schedules:
            self.config = config_in(self.folder, **self._settings(*schedules, **settings))
        self.lines.clear()
        self._open()

    def reload(self, *schedules, **settings):
        self.config = config_in(self.folder, **self._settings(*schedules, **settings))
        finish(self.engine.reload())

    def run_for(self, seconds, *, ends=True):
        """Returns how many runs have started."""
        before = len(self.starts)
        self.wait(seconds)
        self.settle()
        for task_id in list(self.queue.running) if ends else ():
            self.end_run(task_id)
        return len(self.starts) - before

    @property
    def a(self):
        return self.engine.scheduler.with_tag("a")[0]

    @property
    def missed(self):
        return self.a.state.missed.number if self.a.state.missed else 0

    def pause(self, paused=True):
        self.engine.scheduler.occurrences.set_paused(self.a, paused)


@pytest.fixture
def host(tmp_path):
    hosts = []
    yield lambda *schedules, **settings: hosts.append(Host(tmp_path, *schedules, **settings)) or hosts[-1]
    hosts[0].close()


@pytest.fixture
def reboot(tmp_path, monkeypatch):
    (file := tmp_path / "boot_id").write_text("first")
    monkeypatch.setattr(boot, "BOOT_ID_FILE", str(file))
    return lambda: file.write_text(file.read_text() + "+")


@pytest.mark.parametrize("seed", range(40))
def test_the_count_is_that_of_the_due_times(seed):
    chance = random.Random(seed)
    text = chance.choice(["*/20 * * * *", "0,30 0-3,23 * * *", "30 2 * * sun", "0 0 L * 1", "@every 1001.1s"])
    zone = chance.choice(["UTC", "Europe/Berlin", "America/Havana", "Australia/Lord_Howe", "America/Nuuk"])
    when, after = parse_when(text, zone), MIDNIGHT + chance.uniform(-20, 10) * 86400
    until = after + chance.choice([0.1, 30, 240]) * 86400
    dues = list(when.dues(after, until))
    assert find_missed(when, after, until) == ((len(dues), dues[0], dues[-1], False) if dues else None)


@pytest.mark.parametrize("has_run", [False, True])
@pytest.mark.parametrize("catchup", [False, True])
def test_each_missed_occurrence_is_counted_once_until_the_schedule_runs(host, has_run, catchup):
    bench = host({**HOURLY, "catchup": False}, catchup=catchup)
    assert bench.run_for(HOUR * has_run) == has_run
    bench.restart(3 * HOUR)
    assert bench.missed == 3
    assert sum("'a' missed 3 occurrences" in line for line in bench.lines) == 1
    bench.restart(1)
    assert (bench.missed, [line for line in bench.lines if " missed " in line]) == (3, [])
    bench.restart(HOUR)
    assert (bench.missed, bench.a.is_overdue) == (4, True)
    bench.run_for(HOUR)
    assert (bench.missed, bench.a.is_overdue) == (4, False)
    bench.restart(1)
    assert (bench.missed, bench.a.state.missed_total) == (0, 4)


def test_a_catch_up_serves_for_all_unless_it_never_runs(host):
    bench = host(HOURLY, catchup=True)
    bench.restart(3 * HOUR)
    assert (bench.run_for(10), bench.missed) == (1, 0)
    bench.restart(2 * HOUR)
    bench.restart(1)
    bench.reload(HOURLY, catchup=False)
    assert (bench.run_for(10), bench.missed) == (0, 2)


def test_a_paused_a_new_a_changed_and_a_returning_schedule_have_missed_nothing(host):
    bench = host(HOURLY)
    bench.pause()
    bench.restart(3 * HOUR)
    bench.pause(False)
    bench.restart(1)
    bench.restart(3 * HOUR, {**HOURLY, "timezone": "Asia/Tokyo"}, {**HOURLY, "tag": "new"})
    bench.reload()
    bench.restart(3 * HOUR, HOURLY)
    assert bench.a.state.missed_total == 0
    assert not [line for line in bench.lines if " missed " in line]


def test_a_one_off_and_a_schedule_from_a_reload_can_be_missed(host):
    bench = host()
    bench.reload({**HOURLY, "when": MIDNIGHT + 600}, {**HOURLY, "tag": "past", "when": MIDNIGHT + 30})
    bench.restart(HOUR)
    assert [line.split("'")[1] for line in bench.lines if " missed " in line] == ["a"]


def test_many_schedules_take_few_lines(host):
    bench = host(*({**HOURLY, "tag": f"s{number}"} for number in range(100)))
    bench.restart(2 * HOUR)
    lines = [line for line in bench.lines if " missed " in line]
    assert len(lines) == 21
    assert lines[-1].startswith("80 more schedules missed 160 occurrences")


def test_boot_runs_once_for_each_boot(reboot, host):
    bench = host(BOOT)
    bench.restart(0)  # It had not started yet.
    assert bench.run_for(10, ends=False) == 1
    bench.restart(1)
    bench.reload()
    bench.restart(1)
    bench.restart(1, BOOT)
    assert bench.run_for(10) == 0
    reboot()
    bench.restart(1)
    assert bench.run_for(10) == 1


def test_a_boot_that_a_reload_adds_waits_for_the_next_boot(reboot, host):
    bench = host()
    bench.reload(BOOT)
    bench.restart(1)
    assert bench.run_for(10) == 0
    reboot()
    bench.restart(1)
    assert bench.run_for(10) == 1


@pytest.mark.parametrize("other", [{"path": "/b", "catchup": True}, {"path": "/b"}, {}])
def test_another_project_neither_prunes_nor_takes_over(host, tmp_path, other):
    ours = (HOURLY, {**HOURLY, "tag": "only-ours"})
    bench = host(*ours, path="/a", catchup=True)
    assert bench.run_for(HOUR) == 2
    bench.pause()
    bench.restart(HOUR, HOURLY, **other)
    assert (bench.run_for(10), bench.missed, bench.a.state.paused, bench.a.state.recent) == (0, 0, False, ())
    assert bench.run_for(HOUR) == 1
    assert History.open(tmp_path / "schedule.db").get(History.key("tag:only-ours"))["status"] == "complete"
    bench.restart(1, *ours, path="/a", catchup=True)
    assert (bench.a.state.paused, len(bench.a.state.recent), bench.run_for(10)) == (True, 1, 1)
    bench.restart(1, HOURLY, **other)
    assert (bench.a.state.paused, len(bench.a.state.recent), bench.run_for(10)) == (False, 1, 0)


def test_two_projects_each_catch_up_the_same_occurrence(host):
    bench = host(HOURLY, path="/a", catchup=True)
    bench.restart(1, HOURLY, path="/b", catchup=True)
    assert bench.run_for(HOUR) == 1
    bench.restart(1, HOURLY, path="/a", catchup=True)
    assert bench.run_for(10) == 1
    assert [bench.store.get(task_id).project for task_id in bench.starts] == ["/b", "/a"]


def test_a_reload_that_changes_the_path_takes_the_schedule_along(host, tmp_path):
    bench = host(HOURLY, path="/a", catchup=True)
    bench.run_for(HOUR)
    bench.reload(HOURLY, path="/b", catchup=True)
    bench.restart(HOUR)
    assert (len(bench.a.state.recent), bench.run_for(10)) == (1, 1)
    bench.restart(1, {**HOURLY, "tag": "b"}, path="/b", catchup=True)
    assert [record["tag"] for record in History.open(tmp_path / "schedule.db").all().values()] == ["b"]
    assert len(bench.store.schedule_states()) == 1


def test_a_start_says_once_what_it_made_of_another_folders_schedules(host, tmp_path):
    def warned(text):
        return sum(text in line for line in bench.lines)

    both = (HOURLY, {**HOURLY, "tag": "b"})
    bench = host(*both, path="/a")
    bench.restart(1, *both, path="/moved")
    assert warned("are the project /a's") == 1
    bench.restart(1, *both)
    bench.restart(1)
    assert warned("pauses and history") == 0
    (bench.folder / "next").mkdir()
    bench.close()
    bench.config = config_in(tmp_path / "next", **bench._settings(*both))
    bench._open()
    assert warned(f"left by the config in {tmp_path}.") == 1
