"""The `submit` request: from its fields to the tasks that it asks for, or to the reason why it is refused."""

import contextlib
from collections.abc import Callable

import msgspec
import xxhash
from msgspec import Raw
from msgspec.structs import replace

from warlockd import replies
from warlockd.config.resolved import App, Config
from warlockd.daemon.access import Access, Caller
from warlockd.daemon.api.arrays import split_array
from warlockd.daemon.api.connection import Exchange
from warlockd.daemon.api.requests import NewId, Submit
from warlockd.daemon.events import Events
from warlockd.engine.engine import Engine
from warlockd.engine.intake import Prepare, check_count
from warlockd.errors import InvalidTask, PermissionDenied, WarlockdError
from warlockd.host.clock import Clock
from warlockd.model import check_environment, check_queue_name, parse_action, parse_rlimit
from warlockd.protocol import MAX_DEPTH, PIECE, nests_deeper_in_steps, new_ids
from warlockd.steps import Steps, pieces
from warlockd.store.changes import Batch
from warlockd.store.records import Context, Kind, Payload, Task, encode_action

_LONGEST_LABEL = 2000
_SHORTEST_PERIOD = 0.001
_LARGE_INTERVAL = 2**17
_ITEMS_PER_STEP = 5000
_NULL = Raw(b"null")
_decode_ids = msgspec.json.Decoder(list[NewId]).decode


class SubmitApi:
    """Checks a submission, and hands it to the engine."""

    def __init__(
        self,
        engine: Engine,
        prepare: Prepare,
        events: Events,
        access: Access,
        config: Callable[[], Config],
        clock: Clock,
    ) -> None:
        self._engine = engine
        self._prepare = prepare
        self._events = events
        self._access = access
        self._config = config
        self._now = clock.wall

    def submit(self, exchange: Exchange, request: Submit) -> Steps[replies.Submitted]:
        ids = None
        try:
            ids = yield from _read_ids(request.ids)
            return {"ids": (yield from self._store(exchange.caller, request, ids))}
        except (WarlockdError, ValueError) as error:
            # An id can be stored only once, so a resend ends up here, and costs other requests no look-up.
            if ids and (yield from self._are_stored(exchange.caller, ids)):
                return {"ids": ids}
            raise error if isinstance(error, WarlockdError) else InvalidTask(str(error)) from None

    def _store(self, caller: Caller, request: Submit, ids: list[str] | None) -> Steps[list[str]]:
        batch = yield from _read_batch(request)
        if ids is not None and len(ids) != len(batch):
            raise InvalidTask("give one id for each task")
        if ids is None:
            ids = []
            while len(ids) < len(batch):
                ids += new_ids(min(len(batch) - len(ids), _ITEMS_PER_STEP))
                if len(batch) > 1:
                    yield
        task, payload = self._draft(caller, request)
        if len(batch) == 1:
            task.id, payload.params = ids[0], batch[0]
            ids = [self._engine.intake.submit(task, payload, request.overwrite, self._prepare)]
        elif batch:
            yield from self._engine.intake.submit_batch(Batch(task, payload, ids, batch))
        self._events.touch(task.owner)
        return ids

    def _are_stored(self, caller: Caller, ids: list[str]) -> Steps[bool]:
        for piece in pieces(ids, 200):
            tasks = map(self._engine.intake.stored_before, piece)
            if not all(task and caller.may_see(task.owner) for task in tasks):
                return False
            yield
        return True

    def _draft(self, caller: Caller, request: Submit) -> tuple[Task, Payload]:
        config, now = self._config(), self._now()
        self._access.confirm(caller.submitter)  # A connection can outlive its permission.
        app = self._choose_app(caller, request)
        action, label = _read_action(request.action)
        if "command" in action and request.kwargs != Raw(b"{}"):
            raise ValueError("a command takes no kwargs: put its arguments in params")
        check_environment(request.env)
        payload = Payload(
            action,
            request.params,
            request.kwargs,
            context=None if app else _check_context(config, request.context),
            env=request.env,
            timeout=request.timeout,
            retries=request.retries,
            rerun_interrupted=request.rerun_interrupted,
            rlimits=_read_rlimits(request.rlimits, app or config.main),
            submitter=caller.submitter,
        )
        due = _first_due(request, now)
        task = Task(
            id="",
            kind=Kind.INTERVAL if request.every else Kind.TASK,
            owner=self._access.uid_of(app.user) if app else caller.uid,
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
            task.series = _fingerprint(task, payload)
        return task, payload

    def _choose_app(self, caller: Caller, request: Submit) -> App | None:
        """None is the caller's own context."""
        config, access = self._config(), self._access
        if request.app is None:
            is_mains_user = config.main.path_is_set and access.uid_of(config.main.user) == caller.uid
            return config.main if is_mains_user else None
        app = config.apps.get(request.app)
        if app is None:
            raise InvalidTask(f"no app is named {request.app!r}: describe it in conf.d/{request.app}.toml")
        if not caller.may_see(access.uid_of(app.user)):
            raise PermissionDenied(f"only root and the app's own user may use the app {app.name}")
        return app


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


def _check_context(config: Config, context: Context | None) -> Context:
    if context is None:
        return Context(config.main.python, "/")  # A client in another language has none to send.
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


def _read_ids(raw: Raw) -> Steps[list[str] | None]:
    if raw == _NULL:
        return None
    ids: list[str] = []
    try:
        if len(raw) <= PIECE:
            return _decode_ids(raw)
        for piece in split_array(raw, _ITEMS_PER_STEP):
            ids += _decode_ids(msgspec.json.encode(piece))
            yield
    except ValueError:
        raise InvalidTask(
            "bad request: ids must be a list, each of 16 to 32 hex digits in lower case"
        ) from None
    return ids


def _read_batch(request: Submit) -> Steps[list[Raw]]:
    """The params of each task."""
    if memoryview(request.kwargs)[0] != ord("{"):
        raise ValueError("kwargs must be an object")
    # The request as a whole has been checked, with room for the extra level that a batch has.
    for arguments in (request.kwargs, request.params):
        if len(arguments) > 2 * MAX_DEPTH and (
            yield from nests_deeper_in_steps(memoryview(arguments), MAX_DEPTH)
        ):
            raise ValueError(f"the arguments are nested deeper than the limit of {MAX_DEPTH}")
    if request.batch == _NULL:
        return _check_lists([request.params])
    if request.tag or request.every:
        raise ValueError("a batch can have no tag, and cannot repeat")
    if memoryview(request.batch)[0] != ord("["):
        raise ValueError("batch must be a list")
    batch: list[Raw] = []
    for piece in split_array(request.batch, _ITEMS_PER_STEP):
        batch += _check_lists(piece)
        check_count(len(batch))
        yield
    return batch


def _check_lists(batch: list[Raw]) -> list[Raw]:
    if any(memoryview(params)[0] != ord("[") for params in batch):
        raise ValueError("params must be a list")
    return batch


def _fingerprint(task: Task, payload: Payload) -> str:
    """Equal for intervals that would do the same thing in the same way.

    The order of keys makes no difference, except in a payload that would take too long to parse.
    """
    body = msgspec.json.encode(replace(payload, submitter=None))
    meaning = Raw(body)
    if len(body) <= _LARGE_INTERVAL:
        # The decoder refuses half of a surrogate pair, which the run's own parser takes.
        with contextlib.suppress(msgspec.DecodeError):
            meaning = msgspec.json.Decoder(float_hook=Raw).decode(body)
    parts = [task.owner, task.app, task.tag, task.period, task.queue, task.priority, meaning]
    return "interval:" + xxhash.xxh128_hexdigest(msgspec.json.encode(parts, order="sorted"))
