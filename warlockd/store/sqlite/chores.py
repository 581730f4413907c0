"""Upkeep that must not be forgotten over a restart. The table `chores` has a row for each that is due."""

from collections.abc import Mapping

from warlockd.store.sqlite.checksums import seal
from warlockd.store.sqlite.tables import Tables, encode, read_record

ADOPT = "adopt"
"""The tasks up to the row in `detail` come from a format that named no project."""
RELEASE_PAGES = "release pages"
"""Some free pages have not been overwritten, so all of them must go back to the disk."""

_ROWS_PER_FETCH = 1000


def add(tables: Tables, name: str) -> None:
    tables.execute("INSERT OR IGNORE INTO chores VALUES (?, NULL)", (name,))


def is_due(tables: Tables, name: str) -> bool:
    return bool(tables.execute("SELECT 1 FROM chores WHERE name = ?", (name,)).fetchone())


def remove(tables: Tables, name: str) -> None:
    tables.execute("DELETE FROM chores WHERE name = ?", (name,))


def adopt(tables: Tables, projects: Mapping[str, tuple[str, str]]) -> None:
    last = "SELECT detail FROM chores WHERE name = ?"
    query = f"SELECT seq, record FROM tasks WHERE seq > ? AND seq <= ({last}) ORDER BY seq LIMIT ?"
    after = 0
    while rows := tables.execute(query, (after, ADOPT, _ROWS_PER_FETCH)).fetchall():
        after = rows[-1][0]
        for seq, record in rows:
            epoch, task = read_record(record)
            if any(names := projects.get(task.app, ("", ""))) and not (task.project or task.main_project):
                task.project, task.main_project = names
                record = seal("task", encode((epoch, task)))
                tables.execute("UPDATE tasks SET record = ? WHERE seq = ?", (record, seq))
    remove(tables, ADOPT)
