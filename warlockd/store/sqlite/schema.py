"""The format of `tasks.db`. A file is checked against this text, so any edit to it is a new version."""

APPLICATION_ID = int.from_bytes(b"WLKT")
VERSION = 1

_ADD_TO_TOTALS = """
    INSERT INTO totals VALUES (new.owner, new.status, new.app, new.queue, 1, new.size)
    ON CONFLICT DO UPDATE SET tasks = tasks + 1, size = size + new.size;
"""
_TAKE_FROM_TOTALS = """
    UPDATE totals SET tasks = tasks - 1, size = size - old.size
    WHERE (owner, status, app, queue) = (old.owner, old.status, old.app, old.queue);
    DELETE FROM totals
    WHERE (owner, status, app, queue) = (old.owner, old.status, old.app, old.queue) AND tasks = 0;
"""

# Large values come last in a row, where reading the others does not touch them.
SCHEMA = f"""
PRAGMA page_size = 2048;
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {VERSION};
BEGIN;

CREATE TABLE tasks (
    seq INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE, kind TEXT, owner INTEGER, app TEXT, action TEXT,
    submitted REAL, due REAL, changed REAL,
    tag TEXT, queue TEXT, priority INTEGER, period REAL, series TEXT,
    status TEXT, start_at REAL, relative INTEGER, cancelling INTEGER,
    execution INTEGER, attempts INTEGER, runs INTEGER, started REAL,
    size INTEGER, checksum BLOB, work BLOB
);
CREATE INDEX by_lane ON tasks (owner, queue, priority, start_at) WHERE start_at IS NOT NULL;
CREATE INDEX by_change ON tasks (owner, status, app, queue, changed);
CREATE INDEX by_tag ON tasks (tag, owner, status, app, queue, changed) WHERE tag IS NOT NULL;
CREATE INDEX by_series ON tasks (series, due) WHERE series IS NOT NULL;
CREATE INDEX live_intervals ON tasks (series) WHERE period IS NOT NULL AND status IN ('pending', 'running');
CREATE INDEX in_hand ON tasks (seq) WHERE status IN ('pending', 'running') AND start_at IS NULL;

CREATE TABLE runs (
    task INTEGER, number INTEGER, execution INTEGER, attempt INTEGER,
    due REAL, started REAL, finished REAL, status TEXT, exit_code INTEGER, cpu REAL, memory INTEGER,
    size INTEGER, error TEXT, output TEXT, result BLOB,
    PRIMARY KEY (task, number)
);

CREATE TABLE schedules (key TEXT PRIMARY KEY, state BLOB) WITHOUT ROWID;

-- Counts, so that nothing has to walk the tasks. Each row is also one range of by_change.
CREATE TABLE totals (
    owner INTEGER, status TEXT, app TEXT, queue TEXT, tasks INTEGER, size INTEGER,
    PRIMARY KEY (owner, status, app, queue)
) WITHOUT ROWID;

CREATE TRIGGER task_added AFTER INSERT ON tasks BEGIN {_ADD_TO_TOTALS} END;
CREATE TRIGGER task_changed AFTER UPDATE OF status, size ON tasks BEGIN
    {_ADD_TO_TOTALS} {_TAKE_FROM_TOTALS}
END;
CREATE TRIGGER task_dropped AFTER DELETE ON tasks BEGIN
    {_TAKE_FROM_TOTALS}
    DELETE FROM runs WHERE task = old.seq;
END;

COMMIT;
"""
