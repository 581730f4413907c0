"""What a power cut could leave of the task store, rebuilt from a trace of a real daemon's writes.

A sector that was written since its file's last sync may hold any of its contents since then.
"""

import json
import random
import re
import shutil
from collections import defaultdict

import pytest

from tests.support.stores import Store, assert_sound

pytestmark = pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")

SECTOR = 512
CALLS = "trace=pwrite64,ftruncate,fdatasync,fsync,sendto"
CALL = re.compile(r'(\w+)\(\d+<(.*?)>(?:, "(.*?)", \d+)?(?:, (\d+))?.*\) += \d')


class File:
    """A file as the daemon sees it, and as the disk may have it."""

    def __init__(self, content=b""):
        self.content = bytearray(content)
        self.sync()

    def sync(self):
        self.synced, self.unsynced = bytes(self.content), defaultdict(list)

    def truncate(self, size):
        self.content = self.content[:size].ljust(size, b"\0")

    def write(self, data, offset):
        self.content += bytes(max(0, offset - len(self.content)))
        self.content[offset : offset + len(data)] = data
        for start in range(offset - offset % SECTOR, offset + len(data), SECTOR):
            self.unsynced[start].append(self.content[start : start + SECTOR])

    def after_a_cut(self, chance):
        size = chance.choice([len(self.synced), len(self.content)])
        left = bytearray(self.synced).ljust(max(self.unsynced, default=0) + SECTOR, b"\0")
        # The disk may have got to any share of the writes, and need not have begun at the start.
        share, first = chance.choice([0.1, 0.5, 1]), chance.choice([0, chance.choice([0, *self.unsynced])])
        for start, versions in self.unsynced.items():
            if start >= first and chance.random() < share:
                version = chance.choice(versions)
                left[start : start + len(version)] = version
        return left[:size].ljust(size, b"\0")


def cuts(trace, files):
    """Replays the trace. Just before each sync, yields the file's name and the ids acknowledged so far."""
    acknowledged = set()
    for found in filter(None, map(CALL.match, trace.read_text().splitlines())):
        call, number = found[1], int(found[4] or 0)
        path, data = (bytes.fromhex((text or "").replace("\\x", "")) for text in found.group(2, 3))
        file = files.get(name := path.decode().rpartition("/")[2])
        if call == "sendto" and b'"ok":{"ids"' in data:
            acknowledged.update(json.loads(data)["ok"]["ids"])
        elif file and call == "pwrite64":
            file.write(data, number)
        elif file and call == "ftruncate":
            file.truncate(number)
        elif file:
            yield name, acknowledged
            file.sync()


def test_no_cut_loses_a_task_while_others_are_deleted_and_erased(daemon, tmp_path):
    chance, trace, kept = random.Random(1), tmp_path / "trace", {}
    daemon.start(at="2030-01-01T00:00", task={"keep": "1h"}).stop()
    files = {"tasks.db": File((daemon.runtime / "tasks.db").read_bytes()), "tasks.db-wal": File()}
    daemon.start(under=["strace", "-D", "-o", trace, "-y", "-xx", "-s", "70000", "-e", CALLS])
    for _ in range(6):
        for _ in range(12):
            argument = "x" * chance.choice([1, 300, 900, 5000])
            task_id = daemon.client.exec_delay(10**6, "jobs:echo", [argument])
            if chance.random() < 0.5:
                daemon.client.cancel_task(task_id)
            else:
                kept[task_id] = argument
        daemon.advance(4000)
    assert daemon.stop() == 0

    synced, checked = [], set()
    for name, acknowledged in cuts(trace, files):
        synced.append(name)
        # The syncs around a checkpoint are few, and the most at risk.
        for _ in range(4 if "tasks.db" in synced[-4:] else chance.random() < 0.3):
            (folder := tmp_path / "cut").mkdir()
            for each, file in files.items():
                (folder / each).write_bytes(file.after_a_cut(chance))
            store = Store(folder / "tasks.db")
            for task_id in (checked := acknowledged & kept.keys()):
                assert json.loads(bytes(store.payload(store.get(task_id)).params)) == [kept[task_id]]
            store.close()
            assert not store.reports
            assert_sound(folder / "tasks.db")
            shutil.rmtree(folder)
    assert checked == kept.keys() and synced.count("tasks.db") >= 6
