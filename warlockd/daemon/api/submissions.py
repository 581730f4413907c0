"""From a submit request to the tasks that it asks for, or to the reason why it cannot have them."""

import msgspec
import xxhash
from msgspec.structs import replace

from warlockd.config.resolved import App
from warlockd.daemon.access import Caller
from warlockd.daemon.api.requests import Submit
from warlockd.daemon.shared import Shared
from warlockd.errors import InvalidTask, PermissionDenied
from warlockd.model import check_environment, check_queue_name, parse_action, parse_rlimit
from warlockd.protocol import MAX_DEPTH, nests_deeper, new_ids
from warlockd.store.records import Context, Kind, Payload, Submission, Task, encode_action
from warlockd.store.sqlite.tasks import check_count

_LONGEST_LABEL = 2000
_SHORTEST_PERIOD = 0.001


def draft(shared: Shared, caller: Caller, request: Submit) -> Submission | None:
    """None for an empty batch."""
    shared.access.confirm(caller.submitter)  # A connection can outlive its permission.
    app = _choose_app(shared, caller, request)
    try:
        task, work = _draft_one(shared, caller, request, app)
        batch = _check_batch(request)
    except ValueError as error:
        raise InvalidTask(str(error)) from None
    if not batch:
        return None
    ids = request.ids or new_ids(len(batch))
    task.id, work.params = ids[0], batch[0].copy()
    return Submission(task, work, ids, batch)


def _choose_app(shared: Shared, caller: Caller, request: Submit) -> App | None:
    """None is the caller's own context."""
    config, access = shared.config, shared.access
    if request.app is None:
        return (
            config.main if config.main.path_is_set and access.uid_of(config.main.user) == caller.uid else None
        )
    app = config.apps.get(request.app)
    if app is None:
        raise InvalidTask(f"no app is named {request.app!r}: describe it in conf.d/{request.app}.toml")
    if not caller.may_see(access.uid_of(app.user)):
        raise PermissionDenied(f"only root and the app's own user may use the app {app.name}")
    return app


def _draft_one(shared: Shared, caller: Caller, request: Submit, app: App | None) -> tuple[Task, Payload]:
    now = shared.now()
    action, label = _read_action(request.action)
    if "command" in action and bytes(request.kwargs) != b"{}":
        raise ValueError("a command takes no kwargs: put its arguments in params")
    check_environment(request.env)
    work = Payload(
        action,
        request.params,
        request.kwargs,
        context=None if app else _check_context(shared, request.context),
        env=request.env,
        timeout=request.timeout,
        retries=request.retries,
        rerun_interrupted=request.rerun_interrupted,
        rlimits=_read_rlimits(request.rlimits, app or shared.config.main),
        submitter=caller.submitter,
    )
    due = _first_due(request, now)
    task = Task(
        id="",
        kind=Kind.INTERVAL if request.every else Kind.TASK,
        owner=shared.access.uid_of(app.user) if app else caller.uid,
        app=app.name if app else "",
        action=label[:_LONGEST_LABEL],
        submitted=now,
        due=due,
        changed=now,
        tag=request.tag,
        queue=check_queue_name(request.queue) if request.queue is not None else "",
        priority=request.priority,
        period=request.every,
        start_at=due,
        relative=request.at is None or due <= now,
    )
    if task.period:
        task.series = _fingerprint(task, work)
    return task, work


def _read_action(value: object) -> tuple[dict[str, object], str]:
    """The action as a runner wants it, and its name for people."""
    match value:
        case {"pickle": str(pickle), "magic": str(magic), "python": str(python), "name": str(name)}:
            return {"pickle": pickle, "magic": magic, "python": python}, name
    try:
        action = parse_action(value)
    except ValueError as error:
        raise ValueError(f"action {repr(value)[:200]}: {error}") from None
    return encode_action(action), str(action)


def _first_due(request: Submit, now: float) -> float:
    if (request.delay, request.at, request.every).count(None) < 2:
        raise ValueError("give only one of delay, at and every")
    if request.every is not None and request.every < _SHORTEST_PERIOD:
        raise ValueError("an interval's period is at least a millisecond")
    return now + (request.delay or request.every or 0) if request.at is None else max(request.at, 0)


def _check_context(shared: Shared, context: Context | None) -> Context:
    if context is None:
        return Context(shared.config.main.python, "/")  # For a caller in another language.
    if not context.directory.startswith("/") or not context.python:
        raise ValueError("a context needs an interpreter, and a directory that starts with /")
    if "\0" in "".join((context.python, context.directory, *context.path)):
        raise ValueError("a path cannot hold a NUL character")
    return context


def _read_rlimits(wanted: dict[str, object], app: App) -> dict[str, int]:
    limits = {}
    for name, value in wanted.items():
        try:
            limits[name] = parse_rlimit(name, value)
        except ValueError as error:
            raise ValueError(f"rlimits.{name[:50]} = {repr(value)[:50]}: {error}") from None
        if limits[name] > app.rlimits.get(name, limits[name]):
            raise ValueError(f"rlimits.{name} is over process.rlimits.{name}, and a client can only lower it")
    return limits


def _check_batch(request: Submit) -> list[msgspec.Raw]:
    batch = [request.params] if request.batch is None else request.batch
    check_count(len(batch))
    if request.batch is not None and (request.tag or request.every):
        raise ValueError("a batch can have no tag, and cannot repeat")
    if request.ids is not None and len(request.ids) != len(batch):
        raise ValueError("give one id for each task")
    if memoryview(request.kwargs)[0] != ord("{"):
        raise ValueError("kwargs must be an object")
    for params in batch:
        if memoryview(params)[0] != ord("["):
            raise ValueError("params must be a list")
    # The request as a whole has been checked, with room for the extra level that a batch has.
    for arguments in (request.kwargs, request.params):
        if len(arguments) > 2 * MAX_DEPTH and nests_deeper(bytes(arguments), MAX_DEPTH):
            raise ValueError(f"the arguments are nested deeper than the limit of {MAX_DEPTH}")
    return batch


def _fingerprint(task: Task, work: Payload) -> str:
    """Equal for intervals that would do the same thing in the same way."""
    body = msgspec.json.encode(replace(work, submitter=None))
    try:
        meaning = msgspec.json.Decoder(float_hook=msgspec.Raw).decode(body)
    except msgspec.DecodeError:  # Such as half of a surrogate pair, which the run's own parser takes.
        meaning = msgspec.Raw(body)
    parts = [task.owner, task.app, task.tag, task.period, task.queue, task.priority, meaning]
    return "interval:" + xxhash.xxh128_hexdigest(msgspec.json.encode(parts, order="sorted"))
