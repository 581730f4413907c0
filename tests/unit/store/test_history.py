import logging

import pytest
import xxhash

from warlockd.model import Command
from warlockd.schedule.entry import Entry
from warlockd.schedule.when import parse_when
from warlockd.store.history import History

DAILY = parse_when("30 2 * * *", "Europe/Berlin")
NIGHTLY = Entry(DAILY, "reports:nightly", tag="nightly")


@pytest.fixture
def file(tmp_path):
    return tmp_path / "state #1?" / "schedule%41.db"


@pytest.fixture
def history(file):
    with History.open(file, write=True) as history:
        yield history


def test_the_life_of_a_record(history, file):
    reader = History.open(file)
    expected = {
        "tag": "nightly",
        "action": "reports:nightly",
        "when": "30 2 * * *",
        "timezone": "Europe/Berlin",
        "due": 100,
        "started": None,
        "finished": None,
        "status": History.STATUS_BASELINE,
        "exit_code": None,
        "catchup": False,
    }
    steps = [
        (lambda: history.baseline(NIGHTLY, 100.0), {}),
        (
            lambda: history.mark_started(NIGHTLY, 200.0, True, now=250.5),
            {"due": 200, "started": 250.5, "status": "running", "catchup": True},
        ),
        (
            lambda: history.mark_finished(NIGHTLY, History.STATUS_ERROR, 3, now=260.0),
            {"finished": 260, "status": "error", "exit_code": 3},
        ),
        (lambda: history.baseline(NIGHTLY, 300, History.STATUS_SKIPPED), {"due": 300, "status": "skipped"}),
        (
            lambda: history.mark_started(NIGHTLY, 400, False, now=400),
            {
                "due": 400,
                "started": 400,
                "finished": None,
                "status": "running",
                "exit_code": None,
                "catchup": False,
            },
        ),
    ]
    for step, changes in steps:
        assert step() is True
        expected |= changes
        expected["handled_through"] = expected["due"]
        assert history.all() == reader.all() == {NIGHTLY.key: expected}
        assert history.get(NIGHTLY.key) == reader.get(NIGHTLY.key) == expected
        assert type(reader.get(NIGHTLY.key)["due"]) is int
    assert history.get("other") is reader.get("other") is None


def test_a_path_may_be_bytes(file):
    with History.open(bytes(file), write=True) as history:
        assert history.baseline(NIGHTLY, 100)
    assert History.open(bytes(file)).file == str(file)


@pytest.mark.parametrize("wrong", [None, "nightly", [[]], object()])
def test_an_argument_of_the_wrong_type_raises_nothing_and_changes_nothing(history, caplog, wrong):
    history.baseline(NIGHTLY, 100)
    before = history.all()
    assert History.open(wrong) is None
    assert history.get(wrong) is history.get(History.key(wrong)) is None
    assert history.prune(wrong) == 0
    assert not history.baseline(wrong, 200)
    assert not history.baseline(NIGHTLY, wrong)
    assert not history.mark_started(wrong, 200, False)
    assert not history.mark_finished(wrong, "complete", 0)
    assert not history.mark_finished(NIGHTLY, wrong, 0)
    assert history.all() == before
    assert "expected an Entry" in caplog.text


def test_the_file_is_private(history, file):
    assert history.file == str(file)
    assert file.stat().st_mode & 0o777 == 0o600


def test_keys_are_hashes_of_identities():
    assert History.key("tag:nightly") == NIGHTLY.key == xxhash.xxh128_hexdigest(b"tag:nightly")


def test_identity_is_the_tag_or_else_the_action_and_args():
    def keys(*entries):
        return len({entry.key for entry in entries})

    assert keys(NIGHTLY, Entry(DAILY, "other:action", tag="nightly", params=(1,))) == 1
    assert keys(NIGHTLY, Entry(DAILY, "reports:nightly"), Entry(DAILY, "a:b", "shop", "nightly")) == 3
    assert (
        keys(
            Entry(DAILY, "a:B.c", params=({"x": 1, "y": 2},)),
            Entry(DAILY, "a.B::c", params=({"y": 2, "x": 1},)),
        )
        == 1
    )
    assert keys(Entry(DAILY, "a:b"), Entry(DAILY, "a:b", params=(None,)), Entry(DAILY, Command("a:b"))) == 3


def test_names_in_records(history):
    entries = [Entry(DAILY, "a:b", "shop", "n\u00e4chtlich \ud800"), Entry(DAILY, Command(["echo", "a b"]))]
    for entry in entries:
        history.baseline(entry, 1)
    records = [History.open(history.file).get(entry.key) for entry in entries]
    assert [(record["tag"], record["action"]) for record in records] == [
        ("shop/n\u00e4chtlich \ud800", "a:b"),
        (None, "echo 'a b'"),
    ]


def test_a_batch_reaches_the_file_as_it_ends(history, file):
    with history.batch():
        with history.batch():
            history.baseline(NIGHTLY, 1)
        assert (len(history.all()), History.open(file).all()) == (1, {})
    assert History.open(file).all() == history.all()


def test_pruning_and_compacting(history, file, caplog):
    with history.batch():
        for number in range(500):
            history.baseline(Entry(DAILY, f"jobs:job{number}"), 1)
        history.baseline(NIGHTLY, 1)
    size = file.stat().st_size
    with caplog.at_level(logging.DEBUG):
        assert history.prune(key for key in [NIGHTLY.key]) == 500
    message = "Removing the schedule history of 'jobs:job7', which is no longer scheduled"
    assert ("warlockd", 25, message) in caplog.record_tuples
    assert history.compact()
    assert file.stat().st_size < size / 10
    assert list(History.open(file).all()) == [NIGHTLY.key]


def test_recording_an_execution_rewrites_a_few_pages_however_many_records_there_are(history, file):
    with history.batch():
        for number in range(10_000):
            history.baseline(Entry(DAILY, "a:b", tag=f"job{number}"), 1)
    before = file.read_bytes()
    history.mark_started(Entry(DAILY, "a:b", tag="job77"), 2, False)
    after = file.read_bytes()
    assert 0 < sum(before[at : at + 4096] != after[at : at + 4096] for at in range(0, len(after), 4096)) < 12


def test_a_reader_changes_nothing(history, file, caplog):
    history.baseline(NIGHTLY, 1)
    history.close()
    before = file.read_bytes()
    for reader in (History.open(file), history):
        results = reader.baseline(NIGHTLY, 2), reader.mark_started(NIGHTLY, 2, False), reader.compact()
        assert (results, reader.prune([]), len(reader.all())) == ((False, False, False), 0, 1)
    assert (file.read_bytes(), list(file.parent.iterdir())) == (before, [file])
    assert "open it with write=True" in caplog.text


def test_a_reader_does_not_create_the_file(tmp_path, caplog):
    assert History.open(tmp_path / "schedule.db") is None
    assert "No such file or directory" in caplog.text
    assert not list(tmp_path.iterdir())


def test_misuse_is_logged_and_not_raised(history, caplog):
    assert not history.mark_finished(NIGHTLY, "complete", 0)
    assert not history.baseline(NIGHTLY, 1, "done")
    assert not history.baseline(NIGHTLY, float("nan"))
    assert History.open("a\0b", write=True) is None
    assert [level for _, level, _ in caplog.record_tuples] == [logging.ERROR] * 4
    assert (history.all(), history.behind) == ({}, False)
