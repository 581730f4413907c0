"""The reloader on a loop that the test turns: one reload at a time, and large configs out of the loop."""

import gc
import json
import os

import pytest

from warlockd.config.load import ConfigSource
from warlockd.daemon.reload import Reloader
from warlockd.errors import ConfigError, Unavailable
from warlockd.host.clock import Clock
from warlockd.host.log import Log
from warlockd.host.loop import Loop
from warlockd.model import Level
from warlockd.steps import finish


class Bench:
    def __init__(self, folder):
        self.folder, self.events, self.faults = folder, [], []
        (folder / "conf.d").mkdir()
        self.write("main.json", 1)
        source = ConfigSource(str(folder / "main.json"), None)
        self.config = source.load()
        self.loop = Loop(Clock(), self.faults.append)
        self.log = Log(self.loop, Level.WARN)
        self.log.use_file(str(folder / "log"))
        self.reloader = Reloader(self.loop, self.log, source, lambda: self.config, self._apply)

    def write(self, name, count, when="30 2 * * mon"):
        schedules = [{"tag": f"t{number}", "when": when, "command": "true"} for number in range(count)]
        (self.folder / name).write_text(json.dumps({"timezone": "Europe/Paris", "schedule": schedules}))

    def step_until_applying(self):
        steps = self.reloader.reload()
        while not self.events:
            next(steps)
        return steps

    def _apply(self, config):
        self.events.append("begin")
        for _ in range(5):
            yield
        self.config = config
        self.events.append(len(config.schedules))
        return "applied"


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.setattr("warlockd.host.stepper._SECONDS_PER_TURN", 0)
    monkeypatch.setattr("warlockd.daemon.reload._SETTLE_SECONDS", 1000)
    bench = Bench(tmp_path)
    yield bench
    bench.reloader.close()
    bench.log.close()
    bench.loop.close()
    gc.unfreeze()
    assert not bench.faults


def test_a_reload_that_is_asked_for_during_another_runs_after_it(bench):
    first = bench.step_until_applying()
    bench.write("main.json", 2)
    assert finish(bench.reloader.reload())["changes"] == finish(first)["changes"] == "applied"
    assert bench.events == ["begin", 1, "begin", 2]


def test_requests_that_come_during_a_reload_are_served_by_one_more(bench):
    bench.step_until_applying()
    for _ in range(5):
        bench.reloader.request()
    for _ in range(200):
        bench.loop.turn(block=False)
    assert bench.events == ["begin", 1] * 2


def test_applying_is_completed_although_its_caller_and_the_reloader_are_closed(bench):
    bench.step_until_applying().close()
    bench.reloader.stop()
    assert bench.reloader.is_applying and bench.events == ["begin"]
    bench.reloader.close()
    assert not bench.reloader.is_applying and bench.events == ["begin", 1]


def test_stopping_abandons_a_reload_that_is_still_reading(bench):
    bench.write("main.json", 2000)
    steps = bench.reloader.reload()
    while not next(steps):
        pass
    bench.reloader.request()
    bench.reloader.stop()
    for abandoned in (steps, bench.reloader.reload()):
        with pytest.raises(Unavailable, match="stopping"):
            finish(abandoned)
    bench.loop.turn(block=False)
    assert not bench.events


@pytest.mark.parametrize(("files", "count"), [(1, 1000), (30, 2)])
def test_a_large_config_is_parsed_in_a_child_to_the_same_effect(bench, monkeypatch, files, count):
    for number in range(files):
        bench.write(f"conf.d/app{number}.json", count)
    expected = ConfigSource(bench.config.file, None).load()
    with monkeypatch.context() as patch:
        parse, parsed_here = json.loads, []
        patch.setattr(json, "loads", lambda text, **options: parsed_here.append(1) or parse(text, **options))
        assert finish(bench.reloader.preview()) == expected
        assert "added app" in finish(bench.reloader.reload())["changes"]
    assert bench.config == expected and not parsed_here
    assert bench.config.schedules[-1].when.next(0) == expected.schedules[-1].when.next(0)

    before = bench.config.apps["app0"].schedules
    bench.write("conf.d/app0.json", count, when="never")
    bench.write("main.json", 3)
    assert len(finish(bench.reloader.reload())["problems"]) == count
    assert bench.config.apps["app0"].schedules is before and len(bench.config.main.schedules) == 3


@pytest.mark.parametrize("size", [1, 10**5])
def test_a_preview_refuses_what_a_start_would(bench, size):
    (bench.folder / "main.json").write_text("{" * size)
    with pytest.raises(ConfigError, match="not valid JSON"):
        finish(bench.reloader.preview())


def test_without_a_child_the_config_is_read_all_the_same(bench, monkeypatch):
    def refuse():
        raise BlockingIOError("no more processes")

    monkeypatch.setattr(os, "fork", refuse)
    bench.write("main.json", 1000)
    finish(bench.reloader.reload())
    bench.log.flush()
    assert bench.events == ["begin", 1000] and "no more processes" in (bench.folder / "log").read_text()


def test_a_file_name_that_is_not_utf8_is_refused_and_does_not_stop_the_watching(daemon):
    daemon.add_app(os.fsdecode(b"caf\xe9"))
    daemon.start()
    assert "rename this file" in daemon.log
    daemon.add_app("shop")
    daemon.wait_for_log("added app shop")
    assert "Cannot watch" not in daemon.log
