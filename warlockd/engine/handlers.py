"""The error handler's call for an execution that failed, as a task of its own."""

import msgspec

from warlockd.config.resolved import Config
from warlockd.engine.gates import HANDLER_QUEUE
from warlockd.engine.projects import main_project_for
from warlockd.engine.users import ROOT, Users
from warlockd.model import Command
from warlockd.protocol import new_ids
from warlockd.store.changes import Insert
from warlockd.store.records import Kind, Payload, Run, Task, encode_action


def call_for(task: Task, run: Run, config: Config, users: Users, now: float) -> Insert | None:
    """Raises PermissionDenied if the handler's user does not exist."""
    own = config.settings_of(task.app)
    app = own if own.error_handler else config.main
    if not app.error_handler:
        return None
    owner = users.owner_of(app.user)
    # A daemon that is not root runs everything as one user, who has nothing to hide from itself.
    may_read = owner in (ROOT, task.owner) or users.own_uid != ROOT
    failure = {
        "id": task.id,
        "tag": task.tag,
        "action": task.action if may_read else None,
        "status": run.status,
        "due": run.due,
        "attempts": run.attempt,
        "exit_code": run.exit_code,
        "error": run.error if may_read else None,
        "output": run.output if may_read else None,
    }
    payload = Payload(encode_action(app.error_handler))
    if isinstance(app.error_handler, Command):
        payload.action["stdin"] = msgspec.json.encode(failure).decode() + "\n"
    else:
        payload.params = msgspec.Raw(msgspec.json.encode([failure]))
    call = Task(
        id=new_ids(1)[0],
        kind=Kind.HANDLER,
        owner=owner,
        app=app.name,
        action=str(app.error_handler),
        submitted=now,
        due=now,
        changed=now,
        queue=HANDLER_QUEUE + app.name,
        start_at=now,
        relative=True,
        project=app.project,
        main_project=main_project_for(app.name, config),
    )
    return Insert(call, payload)
