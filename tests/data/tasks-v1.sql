-- A dump of a version 1 task store. Every later warlockd must open it whole.
PRAGMA page_size = 2048;
PRAGMA application_id = 1464617812;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE runs (
    task INTEGER, number INTEGER, execution INTEGER, attempt INTEGER,
    due REAL, started REAL, finished REAL, status TEXT, exit_code INTEGER, cpu REAL, memory INTEGER,
    size INTEGER, error TEXT, output TEXT, result BLOB,
    PRIMARY KEY (task, number)
);
INSERT INTO "runs" VALUES(3,1,1,1,10.0,20.0,20.0,'complete',0,NULL,NULL,208,NULL,'café
',X'3432');
CREATE TABLE schedules (key TEXT PRIMARY KEY, state BLOB) WITHOUT ROWID;
INSERT INTO "schedules" VALUES('key',X'7B226B6579223A226B6579222C22706175736564223A747275652C226C6173745F73756363657373223A352E307D');
CREATE TABLE tasks (
    seq INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE, kind TEXT, owner INTEGER, app TEXT, action TEXT,
    submitted REAL, due REAL, changed REAL,
    tag TEXT, queue TEXT, priority INTEGER, period REAL, series TEXT,
    status TEXT, start_at REAL, relative INTEGER, cancelling INTEGER,
    execution INTEGER, attempts INTEGER, runs INTEGER, started REAL,
    size INTEGER, checksum BLOB, work BLOB
);
INSERT INTO "tasks" VALUES(1,'4a7c458d9dfda700346f','task',1000,'','jobs:nothing',1.0,10.0,1.0,'invoice','mail',3,NULL,NULL,'pending',10.0,0,0,1,0,0,NULL,276,X'69E386DEAF18A0C9',X'7B22616374696F6E223A7B226E616D65223A226A6F62733A6E6F7468696E67227D2C22706172616D73223A5B313233345D7D');
INSERT INTO "tasks" VALUES(2,'5acfa058d2cc30f3a017','interval',0,'','jobs:nothing',1.0,10.0,1.0,NULL,'',0,60.0,'interval:1','pending',10.0,0,0,1,0,0,NULL,258,X'7226DCEC79DD9160',X'7B22616374696F6E223A7B226E616D65223A226A6F62733A6E6F7468696E67227D2C22706172616D73223A5B5D7D');
INSERT INTO "tasks" VALUES(3,'7342596ea3b9c0d911e0','task',0,'','jobs:nothing',1.0,10.0,20.0,NULL,'',0,NULL,NULL,'complete',NULL,0,0,1,0,1,NULL,466,X'6357719F461184E8',X'7B22616374696F6E223A7B226E616D65223A226A6F62733A6E6F7468696E67227D2C22706172616D73223A5B5D7D');
CREATE TABLE totals (
    owner INTEGER, status TEXT, app TEXT, queue TEXT, tasks INTEGER, size INTEGER,
    PRIMARY KEY (owner, status, app, queue)
) WITHOUT ROWID;
INSERT INTO "totals" VALUES(0,'complete','','',1,466);
INSERT INTO "totals" VALUES(0,'pending','','',1,258);
INSERT INTO "totals" VALUES(1000,'pending','','mail',1,276);
CREATE INDEX by_lane ON tasks (owner, queue, priority, start_at) WHERE start_at IS NOT NULL;
CREATE INDEX by_change ON tasks (owner, status, app, queue, changed);
CREATE INDEX by_tag ON tasks (tag, owner, status, app, queue, changed) WHERE tag IS NOT NULL;
CREATE INDEX by_series ON tasks (series, due) WHERE series IS NOT NULL;
CREATE INDEX live_intervals ON tasks (series) WHERE period IS NOT NULL AND status IN ('pending', 'running');
CREATE INDEX in_hand ON tasks (seq) WHERE status IN ('pending', 'running') AND start_at IS NULL;
CREATE TRIGGER task_added AFTER INSERT ON tasks BEGIN 
    INSERT INTO totals VALUES (new.owner, new.status, new.app, new.queue, 1, new.size)
    ON CONFLICT DO UPDATE SET tasks = tasks + 1, size = size + new.size;
 END;
CREATE TRIGGER task_changed AFTER UPDATE OF status, size ON tasks BEGIN
    
    INSERT INTO totals VALUES (new.owner, new.status, new.app, new.queue, 1, new.size)
    ON CONFLICT DO UPDATE SET tasks = tasks + 1, size = size + new.size;
 
    UPDATE totals SET tasks = tasks - 1, size = size - old.size
    WHERE (owner, status, app, queue) = (old.owner, old.status, old.app, old.queue);
    DELETE FROM totals
    WHERE (owner, status, app, queue) = (old.owner, old.status, old.app, old.queue) AND tasks = 0;

END;
CREATE TRIGGER task_dropped AFTER DELETE ON tasks BEGIN
    
    UPDATE totals SET tasks = tasks - 1, size = size - old.size
    WHERE (owner, status, app, queue) = (old.owner, old.status, old.app, old.queue);
    DELETE FROM totals
    WHERE (owner, status, app, queue) = (old.owner, old.status, old.app, old.queue) AND tasks = 0;

    DELETE FROM runs WHERE task = old.seq;
END;
COMMIT;
