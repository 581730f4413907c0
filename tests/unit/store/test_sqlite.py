"""What is particular to the SQLite store: its file's name, and its format."""

import contextlib
import sqlite3
from pathlib import Path

import pytest

from tests.support.stores import Store, assert_sound
from warlockd.model import Status
from warlockd.store.records import ScheduleState, Selection


@pytest.mark.parametrize("name", ["a b?#%41.db", "caf\udce9.db"])
def test_any_path_will_do(tmp_path, name):
    store = Store(tmp_path / name)
    store.commit(ScheduleState("key", paused=True))
    store.close()
    with contextlib.closing(Store(tmp_path / name)) as store:
        assert store.schedule_states()["key"].paused
        assert not store.reports


def test_a_version_1_file_opens_whole(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "tasks.db")) as connection:
        connection.executescript((Path(__file__).parents[2] / "data" / "tasks-v1.sql").read_text())
    with contextlib.closing(Store(tmp_path / "tasks.db")) as store:
        [waiting] = store.unfinished_with_tag("invoice", 1000)
        assert (waiting.queue, waiting.priority, waiting.start_at) == ("mail", 3, 10.0)
        assert bytes(store.payload(waiting).params) == b"[1234]"
        assert store.unfinished_in_series("interval:1")[0].period == 60
        [done], _ = store.page(Selection(status=(Status.COMPLETE,)), 5, None)
        [run] = store.runs(done, 5)
        assert (run.output, run.result, run.exit_code) == ("café\n", b"42", 0)
        assert store.schedule_states() == {"key": ScheduleState("key", paused=True, last_success=5.0)}
        store.add()
        assert not store.reports
    assert_sound(tmp_path / "tasks.db")
