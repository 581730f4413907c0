"""From a configured schedule to the task that one of its executions is."""

import msgspec

from warlockd.daemon.shared import Shared
from warlockd.schedule.entry import Entry
from warlockd.store.records import Kind, Payload, Task, encode_action


def owner_of(shared: Shared, entry: Entry) -> int:
    """Raises PermissionDenied if its user no longer exists."""
    app = shared.config.apps.get(entry.app) or shared.config.main
    return shared.access.uid_of(entry.user or app.user)


def draft(
    shared: Shared, entry: Entry, key: str, task_id: str, kind: Kind, due: float
) -> tuple[Task, Payload]:
    now = shared.now()
    task = Task(
        id=task_id,
        kind=kind,
        owner=owner_of(shared, entry),
        app=entry.app,
        action=str(entry.action),
        submitted=now,
        due=due,
        changed=now,
        tag=entry.tag,
        queue=entry.queue or "",
        series=key,
    )
    work = Payload(
        encode_action(entry.action),
        msgspec.Raw(msgspec.json.encode(entry.params)),
        env=dict(entry.env),
        timeout=entry.timeout,
        retries=entry.retries,
        rlimits=dict(entry.rlimits),
    )
    return task, work
