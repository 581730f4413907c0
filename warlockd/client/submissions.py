"""Builds a `submit` request: checks its arguments, and encodes them as they are at that moment."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any

from warlockd import values
from warlockd.client.actions import ActionLike, encode_action
from warlockd.client.context import Context, own_context
from warlockd.client.fields import Duration, to_seconds
from warlockd.client.operations import Call, encode_request
from warlockd.client.results import Json
from warlockd.client.transport import Transport
from warlockd.client.variables import variable
from warlockd.errors import InvalidTask
from warlockd.model import Command
from warlockd.protocol import UNKNOWN_KEY, new_ids

Place = tuple[str | None, dict[str, str] | None, bool]
"""What a client was told about where its tasks run: `app`, `env` and `inherit_env`."""

_read_ids = itemgetter("ids")


class Draft:
    """A submission that is ready to be sent, now or later. Sending it twice makes one task."""

    def __init__(self, ids: list[str], request: bytes, context: Context | None = None) -> None:
        self.id = ids[0] if ids else ""
        self._request = request
        self._context = context

    async def submit(self, transport: Transport) -> list[str]:
        context, request = self._context, self._request
        is_short = bool(context and context.was_sent)
        if context:
            request += context.short_members if is_short else context.members
        try:
            ids: list[str] = await Call("submit", request, _read_ids, task_id=self.id).run(transport)
        except InvalidTask as error:
            if context and is_short and str(error) == UNKNOWN_KEY:
                context.was_sent = False
                return await self.submit(transport)
            # Only the daemon knows whether the task needs the caller's interpreter.
            if context and (problem := context.interpreter.problem) and "needs an interpreter" in str(error):
                raise InvalidTask(f"{problem}. A configured app can run the task: pass app=") from None
            raise
        if context:
            context.was_sent = True
        return ids


def options(
    timeout: Duration | None = None,
    kwargs: Mapping[str, Any] | None = None,
    retries: int | None = None,
    rerun_interrupted: bool = False,
    priority: int = 0,
    queue: str | None = None,
    rlimits: Mapping[str, int | str] | None = None,
    grace: Duration | None = None,
    retry_timeouts: bool = False,
) -> Json:
    """The fields that every kind of submission has. Defaults are left out, which makes both ends faster."""
    fields: Json = {}
    if timeout is not None:
        fields["timeout"] = to_seconds("timeout", timeout)
    if kwargs is not None:
        fields["kwargs"] = dict(kwargs) if isinstance(kwargs, Mapping) else kwargs
    if retries is not None:
        fields["retries"] = retries
    if rerun_interrupted is not False and rerun_interrupted is not None:
        fields["rerun_interrupted"] = rerun_interrupted
    if priority is not None and (priority or type(priority) is not int):
        fields["priority"] = priority
    if queue is not None:
        fields["queue"] = queue
    if rlimits is not None:
        fields["rlimits"] = dict(rlimits) if isinstance(rlimits, Mapping) else rlimits
    if grace is not None:
        fields["grace"] = to_seconds("grace", grace)
    if retry_timeouts:
        fields["retry_timeouts"] = retry_timeouts
    return fields


def draft_one(
    place: Place,
    fields: Json,
    action: ActionLike,
    params: Sequence[Any],
    tag: str | None,
    overwrite: bool,
    source: bytes | None = None,
) -> Draft:
    """`source` replaces the action's own."""
    if tag is not None:
        fields["tag"] = tag
    if overwrite:
        fields["overwrite"] = True
    members = "" if type(params) is tuple and not params else _encode_values("params", _check_params(params))
    return _draft(place, fields, action, new_ids(1), members, source)


def draft_batch(place: Place, fields: Json, action: ActionLike, list_of_params: Any) -> Draft:
    try:
        each = iter(list_of_params)
    except TypeError:
        raise InvalidTask(
            "list_of_params holds a list of arguments for each task: write [[1], [2]]"
        ) from None
    batch = [_check_params(params) for params in each]
    if text := values.encode_if_plain(batch):
        members = f',"batch":{text}'
    else:
        texts, types = zip(*(_encode("params", params) for params in batch), strict=True)
        members = f',"batch":[{",".join(texts)}]'
        if any(types):
            members += f',"batch_types":[{",".join(each or "null" for each in types)}]'
    return _draft(place, fields, action, new_ids(len(batch)), members, None)


def _draft(
    place: Place, fields: Json, action: ActionLike, ids: list[str], members: str, source: bytes | None
) -> Draft:
    app, env, inherit_env = place
    site = context = None
    if "django.apps" in sys.modules:
        from warlockd.client import sites

        action = sites.name_if_task(action)
        site = None if isinstance(action, Command) or "preload" in fields else sites.own_site()
    if app := app or variable("WARLOCKD_APP"):
        fields["app"] = app
    else:
        context = own_context(inherit_env, site)
    if context and type(action) is str:
        if (own_source := context.sources.get(action)) is None:
            own_source = context.sources[action] = encode_action(action)[1]
        fields["action"] = action
    else:
        fields["action"], own_source = encode_action(action, stable="every" in fields)
    fields["ids"] = ids
    if "kwargs" in fields:
        members += _encode_values("kwargs", fields.pop("kwargs"))
    if env:
        fields["env"] = env
    if not context:
        return Draft(ids, encode_request("submit", fields, members))
    source = own_source if source is None else source
    room = len(context.members) + len(source)
    return Draft(ids, encode_request("submit", fields, members, room) + source, context)


def _check_params(params: Sequence[Any] | None) -> Sequence[Any]:
    if params is not None and not isinstance(params, (list, tuple)):
        raise InvalidTask(f"params is a list of arguments, not a {type(params).__name__}: write [value]")
    return params or ()


def _encode_values(name: str, value: object) -> str:
    """Returns the members of the request that carry the value."""
    text, types = _encode(name, value)
    return f',"{name}":{text}' if types is None else f',"{name}":{text},"{name}_types":{types}'


def _encode(name: str, value: object) -> tuple[str, str | None]:
    try:
        return values.encode(value)
    except (TypeError, ValueError) as error:
        raise InvalidTask(f"{name} cannot be sent: {error}") from None
