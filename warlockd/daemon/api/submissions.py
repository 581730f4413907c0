"""The `submit` request: from its fields to the tasks that it asks for, or to the reason why it is refused."""

import contextlib
from collections.abc import Callable
from functools import lru_cache

import msgspec
import xxhash
from msgspec import Raw
from msgspec.structs import replace

from warlockd import replies
from warlockd.config.resolved import App, Config
from warlockd.daemon.access import Access, Caller
from warlockd.daemon.api import arguments
from warlockd.daemon.api.connection import Exchange
from warlockd.daemon.api.inheritance import Inheritances
from warlockd.daemon.api.requests import NULL, Submit
from warlockd.daemon.api.sources import Sources
from warlockd.daemon.events import Events
from warlockd.engine.engine import Engine
from warlockd.engine.intake import Prepare
from warlockd.errors import InvalidTask, PermissionDenied, WarlockdError
from warlockd.host.clock import Clock
from warlockd.model import (
    MAIN_APP,
    Command,
    check_environment,
    check_queue_name,
    format_size,
    parse_action,
    parse_rlimit,
)
from warlockd.protocol import new_ids
from warlockd.steps import Steps, pieces
from warlockd.store.changes import Batch
from warlockd.store.owners import uid_in
from warlockd.store.records import Context, Kind, Payload, Task, encode_action

_LONGEST_LABEL = 2000
_SHORTEST_PERIOD = 0.001
_LARGE_INTERVAL = 2**17
_MAX_EXEC_SIZE = 6 * 2**20
"""The most that Linux lets a program have of arguments and variables, whatever its limits."""
_NO_KWARGS = Raw(b"{}")

Draft = tuple[Task, Payload, bytes | None]
"""A task without its id, its payload, and the JSON of the environment that it inherits."""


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
        self._intake = engine.intake
        self._prepare = prepare
        self._events = events
        self._access = access
        self._config = config
        self._now = clock.wall
        self._inheritances = Inheritances()
        self._sources = Sources(clock)

    def submit(self, exchange: Exchange, request: Submit) -> replies.Submitted | Steps[replies.Submitted]:
        """One small task is stored at once. Anything longer is read in steps."""
        params, caller = request.params, exchange.caller
        size = len(params) + len(request.kwargs) + len(request.params_types) + len(request.kwargs_types)
        if size + len(request.ids) > arguments.SHALLOW or not request.batch == request.batch_types == NULL:
            return self._submit_in_steps(caller, request)
        ids = arguments.read_few_ids(request.ids)
        try:
            arguments.check_outline(params, request.kwargs)
            return {"ids": self._store_one(caller, request, ids, params, request.params_types)}
        except (WarlockdError, ValueError) as error:
            return self._answer_resend(caller, ids, error)

    def _submit_in_steps(self, caller: Caller, request: Submit) -> Steps[replies.Submitted]:
        ids = yield from arguments.read_ids(request.ids)
        try:
            arguments.check_outline(request.params, request.kwargs)
            yield from arguments.check_depth(request)
            batch, types = yield from arguments.read_batch(request)
            if len(batch) == 1:
                return {"ids": self._store_one(caller, request, ids, batch[0], types[0] if types else NULL)}
            return {"ids": (yield from self._store_many(caller, request, ids, batch, types))}
        except (WarlockdError, ValueError) as error:
            return (yield from self._answer_resend(caller, ids, error))

    def _store_one(
        self, caller: Caller, request: Submit, ids: list[str] | None, params: Raw, types: Raw
    ) -> list[str]:
        if ids is not None and len(ids) != 1:
            raise InvalidTask("give one id for each task")
        task, payload, environment = self._draft(caller, request)
        [task.id], payload.params = ids or new_ids(1), params
        if types != NULL:
            payload.params_types = types
        if task.period:
            task.series = _fingerprint(task, payload)
        task_id = self._intake.submit(task, payload, request.overwrite, self._prepare, environment)
        self._events.touch(task.owner)
        return [task_id]

    def _store_many(
        self, caller: Caller, request: Submit, ids: list[str] | None, batch: list[Raw], types: list[Raw]
    ) -> Steps[list[str]]:
        if ids is None:
            ids = yield from arguments.make_ids(len(batch))
        elif len(ids) != len(batch):
            raise InvalidTask("give one id for each task")
        task, payload, environment = self._draft(caller, request)
        if batch:
            yield from self._intake.submit_batch(Batch(task, payload, ids, batch, types, environment))
        self._events.touch(task.owner)
        return ids

    def _answer_resend(
        self, caller: Caller, ids: list[str] | None, error: WarlockdError | ValueError
    ) -> Steps[replies.Submitted]:
        """Raises the error, unless the tasks are all stored.

        An id can be stored only once, so a resend ends up here, and costs other requests no look-up.
        """
        if ids and (yield from self._are_stored(caller, ids)):
            return {"ids": ids}
        raise error if isinstance(error, WarlockdError) else InvalidTask(str(error)) from None

    def _are_stored(self, caller: Caller, ids: list[str]) -> Steps[bool]:
        for piece in pieces(ids, 200):
            tasks = map(self._intake.stored_before, piece)
            if not all(task and caller.may_see(task.owner) for task in tasks):
                return False
            yield
        return True

    def _draft(self, caller: Caller, request: Submit) -> Draft:
        config, now = self._config(), self._now()
        self._access.confirm(caller.submitter)  # A connection can outlive its permission.
        sent = request.action
        action, label = _read_name(sent) if isinstance(sent, str) else _read_action(sent)
        if "command" in action and request.kwargs != _NO_KWARGS:
            raise ValueError("a command takes no kwargs: put its arguments in params")
        if request.env:
            _check_size("env", [*request.env, *request.env.values()])
            check_environment(request.env)
        app = self._choose_app(caller, request, action, config)
        payload = Payload(
            action,
            request.params,
            request.kwargs,
            env=request.env,
            timeout=request.timeout,
            retries=request.retries,
            rerun_interrupted=request.rerun_interrupted,
            submitter=caller.submitter,
            grace=request.grace,
            retry_timeouts=request.retry_timeouts,
            preload=request.preload,
        )
        # A field that keeps its default is left out of the payload's JSON, and so of an interval's identity.
        if request.kwargs_types != NULL:
            payload.kwargs_types = request.kwargs_types
        if request.rlimits:
            payload.rlimits = _read_rlimits(request.rlimits, app or config.main)
        due = now if request.delay is request.at is request.every is None else _first_due(request, now)
        task = Task(
            "",
            Kind.INTERVAL if request.every else Kind.TASK,
            caller.owner,
            "",
            (request.name or label)[:_LONGEST_LABEL],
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
        environment = None
        if app:
            task.owner, task.app, task.project = self._access.owner_of(app.user), app.name, app.project
        else:
            payload.context = _check_context(request.context, action, config)
            if request.inherited:
                payload.inherited, environment = self._inheritances.read(request.inherited, task.owner)
        return task, payload, environment

    def _choose_app(
        self, caller: Caller, request: Submit, action: dict[str, object], config: Config
    ) -> App | None:
        """None is the caller's own context."""
        access = self._access
        if request.app is None:
            main = config.apps[MAIN_APP]
            if not main.path_is_set or access.owner_of(main.user) != caller.owner:
                return None
            if request.source and self._sources.is_another_project(request.source, action, main):
                return None
            return main
        app = config.apps.get(request.app)
        if app is None:
            raise InvalidTask(f"no app is named {request.app!r}: describe it in conf.d/{request.app}.toml")
        if not caller.may_see(access.owner_of(app.user)):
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
    if isinstance(action, str):
        return encode_action(action), action
    words = [action.command] if isinstance(action.command, str) else action.command
    _check_size("the command", words)
    # Quoting all of a long command would take a while, and only its start is shown.
    shown = action if words is not action.command else Command([w[:_LONGEST_LABEL] for w in words[:1000]])
    return encode_action(action), str(shown)


_read_name = lru_cache(256)(_read_action)


def _check_size(subject: str, texts: list[str]) -> None:
    if sum(map(len, texts)) > _MAX_EXEC_SIZE:
        limit = format_size(_MAX_EXEC_SIZE)
        raise ValueError(f"{subject} is over {limit}, and no program could start with it: use a file")


def _first_due(request: Submit, now: float) -> float:
    if (request.delay, request.at, request.every).count(None) < 2:
        raise ValueError("give only one of delay, at and every")
    if request.every is not None and request.every < _SHORTEST_PERIOD:
        raise ValueError("an interval's period is at least a millisecond")
    return now + (request.delay or request.every or 0) if request.at is None else max(request.at, 0)


def _check_context(context: Context | None, action: dict[str, object], config: Config) -> Context:
    if context is None:
        return Context(config.main.python, "/")  # A client in another language has none to send.
    if not context.python and "command" in action:
        context = Context(config.main.python, context.directory)  # A command needs no Python of its caller's.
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


def _fingerprint(task: Task, payload: Payload) -> str:
    """Equal for intervals that would do the same thing in the same way.

    The order of keys makes no difference, except in a payload that would take too long to parse.
    Intervals are stored with their fingerprints, so a change here needs a migration.
    """
    body = msgspec.json.encode(replace(payload, submitter=None, inherited=None))
    meaning = Raw(body)
    if len(body) <= _LARGE_INTERVAL:
        # The decoder refuses half of a surrogate pair, which the run's own parser takes.
        with contextlib.suppress(msgspec.DecodeError):
            meaning = msgspec.json.Decoder(float_hook=Raw).decode(body)
    parts = [uid_in(task.owner), task.app, task.tag, task.period, task.queue, task.priority, meaning]
    return "interval:" + xxhash.xxh128_hexdigest(msgspec.json.encode(parts, order="sorted"))
