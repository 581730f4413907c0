import os
import random
import re
import resource
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing, contextmanager

import pytest

from warlockd.schedule.entry import Entry
from warlockd.schedule.when import parse_when
from warlockd.store.files import move_aside
from warlockd.store.history import History

ENTRIES = [Entry(parse_when("@daily", "UTC"), "jobs:run", tag=f"job{number}") for number in range(40)]
FIRST = ENTRIES[0]


class Errors(list):
    def log(self, level, message):
        if level >= 40:
            self.append(message)


@pytest.fixture
def errors():
    return Errors()


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "schedule.db"
    with History.open(path, write=True) as history, history.batch():
        for entry in ENTRIES:
            history.baseline(entry, 100)
    return path


def run_sql(file, statement):
    with closing(sqlite3.connect(file)) as db:
        db.executescript(statement)


@contextmanager
def stalled(file, statements):
    """Another process, which runs the statements and keeps its locks until it is killed."""
    program = (
        "import sqlite3, sys; db = sqlite3.connect(sys.argv[1], isolation_level=None);"
        "[db.execute(sql).fetchall() for sql in sys.argv[2].split(';')]; print(flush=True); input()"
    )
    command = [sys.executable, "-c", program, file, statements]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"\n"
            yield
        finally:
            process.kill()


def make_foreign(file):
    file.unlink()
    run_sql(file, "CREATE TABLE history (line); PRAGMA user_version = 7")


@pytest.mark.parametrize(
    "damage",
    [
        lambda file: file.write_bytes(b""),
        lambda file: file.write_bytes(file.read_bytes()[:6000]),
        lambda file: file.write_bytes(random.Random(0).randbytes(9000)),
        lambda file: file.write_bytes(file.read_bytes().replace(b'"due":100', b'"due":900')),
        lambda file: file.write_bytes(file.read_bytes().replace(b"3\0\x10\0\1", b"3\0\x10\0\x11", 1)),
        make_foreign,
    ],
    ids=["empty", "cut-off", "random", "wrong-value", "header", "foreign"],
)
def test_a_damaged_file_is_moved_aside(file, errors, damage):
    damage(file)
    damaged = file.read_bytes()
    with History.open(file, errors, write=True) as history:
        assert history.all() == {}
        assert history.baseline(FIRST, 200)
    [aside] = file.parent.glob("schedule.db.corrupt-*")
    assert aside.read_bytes() == damaged
    [error] = errors
    assert re.fullmatch(
        r"The schedule history file is unreadable or corrupt \(.+\)\. "
        rf"Moving it to {re.escape(str(file))}\.corrupt-\d+ and starting a new history\.",
        error,
    )
    assert list(History.open(file).all()) == [FIRST.key]


def test_a_reader_leaves_a_damaged_file_where_it_is(file, errors):
    file.write_bytes(b"nonsense" * 100)
    assert History.open(file, errors) is None
    assert errors == [f"Unable to open the schedule history {file}: file is not a database"]
    assert list(file.parent.iterdir()) == [file]


def test_the_journal_goes_with_a_damaged_file(file):
    file.write_bytes(b"nonsense")
    file.with_name("schedule.db-journal").write_bytes(b"journal")
    History.open(file, write=True).close()
    assert [path.read_bytes() for path in sorted(file.parent.glob("*.corrupt-*"))] == [
        b"nonsense",
        b"journal",
    ]


def test_moving_aside_keeps_every_earlier_file(tmp_path):
    for number in range(3):
        (tmp_path / "db").write_text(str(number))
        move_aside(str(tmp_path / "db"))
    assert sorted(path.read_text() for path in tmp_path.iterdir()) == ["0", "1", "2"]


def test_no_damage_gives_a_crash_or_a_wrong_record(file, errors):
    rng, sound, records, refused = random.Random(5), file.read_bytes(), History.open(file).all(), 0
    for round in range(1000):
        data = bytearray(sound)
        if round % 5 == 0:
            del data[rng.randrange(len(data)) :]
        else:
            data[rng.randrange(rng.choice([120, len(data), len(data)]))] ^= rng.randint(1, 255)
        for path in file.parent.iterdir():
            path.unlink()
        file.write_bytes(data)
        if reader := History.open(file, errors):
            assert reader.all() == records
        refused += reader is None
        if writer := History.open(file, errors, write=True):
            with writer:
                assert writer.all() in ({}, records)
                assert writer.baseline(FIRST, 200)
        else:
            assert "format version" in errors[-1]
    assert refused > 500


@pytest.mark.parametrize("write", [False, True])
def test_a_newer_format_is_refused_and_left_alone(file, errors, write):
    run_sql(file, "PRAGMA user_version = 2; ALTER TABLE history RENAME TO records")
    before = file.read_bytes()
    assert History.open(file, errors, write=write) is None
    assert "format version 2" in errors[0]
    assert (file.read_bytes(), list(file.parent.iterdir())) == (before, [file])


def test_what_is_not_a_file_is_left_alone(tmp_path, errors):
    (tmp_path / "folder").mkdir()
    os.mkfifo(tmp_path / "pipe")
    for name in ("folder", "pipe", "pipe/schedule.db"):
        assert (
            History.open(tmp_path / name, errors, write=True) is History.open(tmp_path / name, errors) is None
        )
    assert len(errors) == 6
    assert sorted(os.listdir(tmp_path)) == ["folder", "pipe"]


@contextmanager
def unprivileged():
    user = os.geteuid()
    os.seteuid(user or 65534)
    try:
        yield
    finally:
        os.seteuid(user)


@pytest.mark.parametrize(("folder_mode", "file_mode"), [(0o777, 0o444), (0o555, 0o666)])
def test_an_unwritable_history_can_only_be_read(file, errors, folder_mode, file_mode):
    # Not in tmp_path, whose parents are closed to other users.
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copy(file, folder)
        os.chmod(copy, file_mode)
        os.chmod(folder, folder_mode)
        with unprivileged():
            assert History.open(copy, errors, write=True) is None
            assert len(History.open(copy, errors).all()) == len(ENTRIES)
        assert os.listdir(folder) == ["schedule.db"]
    assert errors == [f"Unable to open the schedule history {copy}: attempt to write a readonly database"]


@pytest.mark.parametrize("lock", ["BEGIN; SELECT * FROM history", "BEGIN IMMEDIATE", "BEGIN EXCLUSIVE"])
def test_a_stalled_lock_loses_nothing(file, errors, lock):
    with stalled(file, lock):
        history = History.open(file, errors, write=True)
        assert len(history.all()) == len(ENTRIES)
        assert history.prune([FIRST.key]) == len(ENTRIES) - 1
        assert not history.mark_started(FIRST, 200, False)
        assert not history.mark_finished(FIRST, "complete", 0)
        assert (history.compact(), history.flush(), history.behind) == (False, False, True)
        assert history.get(FIRST.key)["status"] == "complete"
        if "EXCLUSIVE" not in lock:
            assert History.open(file).get(FIRST.key)["status"] == "baseline"
    assert errors == ["Unable to write the schedule history: database is locked"]
    assert (history.flush(), history.behind) == (True, False)
    assert History.open(file).all() == history.all()
    with stalled(file, lock):
        assert not history.baseline(FIRST, 300)
    history.close()
    assert (len(errors), History.open(file).get(FIRST.key)["due"]) == (2, 300)


def test_a_write_that_was_killed_halfway_is_rolled_back(file, errors):
    records = History.open(file).all()
    with stalled(file, "PRAGMA cache_size = 1; BEGIN; UPDATE history SET record = zeroblob(9000)"):
        assert file.stat().st_size > 100_000
    with History.open(file, errors, write=True) as history:
        assert (history.all(), errors) == (records, [])


def test_records_wait_for_room_on_the_disk(file, errors):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with History.open(file, errors, write=True) as history:
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
        try:
            written = [history.mark_started(entry, 200, False) for entry in ENTRIES]
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert (any(written), len(errors), history.flush()) == (False, 1, True)
    assert {record["status"] for record in History.open(file).all().values()} == {"running"}
    assert list(file.parent.iterdir()) == [file]


@pytest.mark.parametrize("mishap", [os.unlink, lambda file: file.write_bytes(b"nonsense" * 999)])
def test_a_file_that_is_lost_while_open_is_written_again(file, errors, mishap):
    with History.open(file, errors, write=True) as history:
        mishap(file)
        assert history.mark_started(FIRST, 200, False)
        assert History.open(file).all() == history.all()
        assert len(history.all()) == len(ENTRIES)
