import os
import signal
import time

import pytest

from warlockd.errors import ConfigError
from warlockd.host.offload import OffloadError, call_in_child
from warlockd.model import Command
from warlockd.steps import finish


def test_the_result_comes_back_with_its_sharing_and_the_side_effects_do_not():
    known, effects = Command("known"), []

    def build():
        effects.append(1)
        commands = tuple(Command(str(number)) for number in range(3000))
        return {"all": commands, "again": commands, "first": commands[0], "known": known, "pid": os.getpid()}

    result = finish(call_in_child(build, [known]))
    assert result["all"] == tuple(Command(str(number)) for number in range(3000))
    assert result["again"] is result["all"] and result["first"] is result["all"][0]
    assert result["known"] is known and result["pid"] != os.getpid() and not effects


def test_a_large_result_is_loaded_a_little_in_each_step(monkeypatch):
    loaded, counts = [], [0]

    def load(command, state):
        command.command = state[1]["command"]
        loaded.append(command)

    monkeypatch.setattr(Command, "__setstate__", load, raising=False)
    for _ in call_in_child(lambda: ([Command("x") for _ in range(5000)],)):
        assert len(loaded) - counts[-1] <= 500
        counts.append(len(loaded))
    assert counts[-1] == 5000


def test_an_error_of_warlockds_own_is_raised_in_the_parent():
    def refuse():
        raise ConfigError("no good")

    with pytest.raises(ConfigError, match="no good"):
        finish(call_in_child(refuse))


@pytest.mark.parametrize("function", [lambda: 1 / 0, lambda: os.kill(os.getpid(), signal.SIGKILL)])
def test_a_child_that_gives_no_answer_is_reported(function):
    with pytest.raises(OffloadError):
        finish(call_in_child(function))


def test_the_child_holds_none_of_the_parents_files(tmp_path):
    with (tmp_path / "lock").open("w") as file:
        assert not finish(call_in_child(lambda: os.path.exists(f"/proc/self/fd/{file.fileno()}")))


def test_closing_the_steps_ends_the_child(tmp_path):
    def hang():
        (tmp_path / "pid").symlink_to(str(os.getpid()))
        time.sleep(1000)

    steps = call_in_child(hang)
    while not (tmp_path / "pid").is_symlink():
        time.sleep(next(steps))
    steps.close()
    assert not os.path.exists(f"/proc/{os.readlink(tmp_path / 'pid')}")
