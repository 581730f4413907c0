"""Saves that other schedulers miss, and files that they read half written."""

import os
import signal
import subprocess

import pytest

from tests.support.waiting import until


def jobs(*tags):
    return "".join(f"[[schedule]]\ntag = '{tag}'\nwhen = '@yearly'\ncommand = 'true'\n" for tag in tags)


def tags(daemon):
    return [each["tag"] for each in daemon.client.request("schedules")["items"]]


class File:
    """The main file or an app's, in a running daemon whose clock can be moved."""

    def __init__(self, daemon, name):
        self.daemon = daemon
        self.path = daemon.folder / name
        (daemon.folder / "conf.d").mkdir()
        daemon.config_file = daemon.folder / "agent.toml"
        settings = (
            f"socket.path = '{daemon.socket}'\napp.runtime_path = 'state'\ntask.catchup.enabled = true\n"
        )
        daemon.config_file.write_text(settings)
        self.head = settings if self.path == daemon.config_file else ""
        self.path.write_text(self.head + jobs("a", "b"))
        daemon.start(at="2030-06-01T12:00")

    def pause(self):
        """Longer than the daemon waits for a save to settle."""
        for _ in range(3):
            self.daemon.advance(1)

    def expect(self, *expected):
        """One second is all that passes on the daemon's clock, give or take the test's own time."""
        self.daemon.settle()
        self.daemon.advance(1)
        assert tags(self.daemon) == list(expected)


@pytest.fixture(params=["agent.toml", "conf.d/shop.toml"])
def file(daemon, request):
    return File(daemon, request.param)


def in_place(path, text):
    path.write_text(text)


def write_and_rename(path, text):
    path.with_name("draft").write_text(text)
    path.with_name("draft").rename(path)


def delete_and_create(path, text):
    path.unlink()
    path.write_text(text)


def like_vim(path, text):
    probe, backup = path.with_name("4913"), path.with_name(f"{path.name}~")
    probe.touch()
    probe.unlink()
    path.rename(backup)
    path.write_text(text)
    path.chmod(0o644)
    backup.unlink()


def link_and_forget(path, text):
    path.with_name("draft").write_text(text)
    path.unlink()
    path.hardlink_to(path.with_name("draft"))
    path.with_name("draft").unlink()


def and_set_the_time(path, text):
    path.write_text(text)
    subprocess.run(["touch", "--no-create", "-m", path], check=True)


SAVES = in_place, write_and_rename, delete_and_create, like_vim, link_and_forget, and_set_the_time


def test_every_save_is_seen(file):
    with file.path.with_name(f".{file.path.name}.swp").open("wb", buffering=0) as swap:
        for save in SAVES:
            for number in range(3):
                swap.write(b"An editor keeps this open.")
                save(file.path, file.head + jobs(f"{save.__name__}{number}"))
                file.expect(f"{save.__name__}{number}")
    file.path.unlink()
    file.pause()
    file.path.write_text(file.head + jobs("again"))
    file.expect("again")


def test_nothing_is_removed_while_a_file_is_half_written(file):
    daemon = file.daemon
    history = until(lambda: len(records := daemon.history()) == 2 and records)

    file.path.write_text("")
    file.pause()
    daemon.wait_for_log("is empty, so it is taken for half written")
    assert tags(daemon) == ["a", "b"]

    for is_new in (False, True):
        if is_new:
            daemon.process.send_signal(signal.SIGSTOP)  # So that the half is there before it can look.
            file.path.unlink()
        with file.path.open("wb", buffering=0) as writer:
            writer.write((file.head + jobs("a")).encode())
            daemon.process.send_signal(signal.SIGCONT)
            file.path.with_name(os.fsdecode(b"caf\xe9")).touch()
            file.pause()
            daemon.process.send_signal(signal.SIGHUP)
            assert "is still being written" in daemon.client.request("reload")["problems"][0]
            assert tags(daemon) == ["a", "b"]
            writer.write(jobs("b").encode())
        file.expect("a", "b")
    assert daemon.history() == history
    assert "removed " not in daemon.log


def test_a_writer_that_never_closes_the_file_is_not_waited_for_for_ever(file):
    with file.path.open("ab", buffering=0) as writer:
        writer.write(jobs("c").encode())
        file.pause()
        assert tags(file.daemon) == ["a", "b"]
        file.daemon.advance(30)
        file.expect("a", "b", "c")
