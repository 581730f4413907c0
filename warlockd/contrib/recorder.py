"""Takes the daemon's place under Django's tests: it records tasks, and runs them in the test's process.

`warlockd.client.testing` hands it each request as the client has encoded it. Arguments and results therefore
make the same trip through JSON as they do with a daemon. The record is emptied before each test.
"""

import json
import logging
import os
import sys
import time
import unittest
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache, wraps
from typing import Any

from warlockd import values
from warlockd.client.results import Json
from warlockd.errors import DuplicateTag, InvalidTask, Unavailable, UnknownTask, WaitTimeout
from warlockd.model import Command, Status, parse_action, split_name
from warlockd.runner import actions, failures

_NO_OUTCOME = dict.fromkeys(("started", "finished", "exit_code", "result", "error", "cpu", "memory"))


@dataclass
class Recorded:
    """A task that a test has submitted. While it runs, it is also what `warlockd.current()` returns."""

    task_id: str
    request: Json
    action: Json
    """The action as a runner wants it."""
    label: str
    submitted: float
    status: Status = Status.PENDING
    attempt: int = 0
    runs: list[Json] = field(default_factory=list)
    catchup = False

    @property
    def tag(self) -> str | None:
        return self.request.get("tag")

    @property
    def due(self) -> datetime:
        delay = self.request.get("delay") or self.request.get("every") or 0
        return datetime.fromtimestamp(self.request.get("at", self.submitted + delay), UTC)

    @property
    def can_run(self) -> bool:
        """A command would find the real database, and an interval has no end."""
        return self.status is Status.PENDING and "command" not in self.action and "every" not in self.request

    def log(self, message: object, level: str | int = "info") -> None:
        number = logging.getLevelNamesMapping().get(level.upper(), 25) if isinstance(level, str) else level
        logging.getLogger("warlockd").log(number, "%s", message)

    def trigger(self, event: str, data: object = None) -> None:
        values.encode(data)  # Nobody can subscribe under test, but the data must still be fit to send.

    def view(self) -> Json:
        return {
            **dict.fromkeys(("next_run", "queue", "app", "tag")),
            "kwargs": {},
            "priority": 0,
            "output": "",
            "user": str(os.getuid()),
            **self.request,
            **(self.runs[-1] if self.runs else _NO_OUTCOME),
            "id": self.task_id,
            "action": self.label,
            "name": self.tag or self.label,
            "kind": "interval" if "every" in self.request else "task",
            "period": self.request.get("every"),
            "status": self.status,
            "attempts": self.attempt,
            "submitted": self.submitted,
            "due": self.due.timestamp(),
        }


recorded: dict[str, Recorded] = {}
"""The present test's tasks, by id, in the order of their submission."""


def run_all(*, raise_errors: bool = True) -> None:
    """Runs the tasks that are due, highest priority first, and then any that those have submitted."""
    while True:
        now = datetime.now(UTC)
        ready = [task for task in list(recorded.values()) if task.can_run and task.due <= now]
        if not ready:
            return
        run(max(ready, key=lambda task: task.request.get("priority", 0)).task_id, raise_errors=raise_errors)


def run(task_id: str, *, raise_errors: bool = True) -> None:
    """Runs a task now, whenever it is due. Its retries follow at once."""
    task = _find(task_id)
    if not task.can_run:
        reason = "a command or an interval" if task.status is Status.PENDING else task.status
        raise InvalidTask(f"{task.label} cannot be run under test: it is {reason}")
    while (error := _attempt(task)) and task.attempt <= task.request.get("retries", 0):
        continue
    task.status = Status.ERROR if error else Status.COMPLETE
    if error and raise_errors:
        raise error


def answer(line: bytes) -> Json:
    """Returns the daemon's answer to a request, or raises its error."""
    request = json.loads(line)
    match request["op"]:
        case "ping":
            return {"ok": {}}
        case "submit":
            return {"ok": {"ids": _submit(request)}}
        case "get":
            return {"ok": _find(request.get("id")).view()}
        case "wait":
            return {"ok": _wait(_find(request.get("id"))).view()}
        case "cancel":
            return {"ok": {"cancelled": _cancel(recorded.get(request.get("id")))}}
        case "runs":
            return _page(_find(request.get("id")).runs[::-1])
        case "tasks":
            return _page([task.view() for task in _select(request["where"])])
        case "cancel_where":
            return _page([task.task_id for task in _select(request["where"]) if _cancel(task)])
    raise Unavailable(
        f"under Django's tests no request reaches a daemon, and {request['op']} cannot be answered without "
        "one: use the fixture warlockd_client, or name the tests' own daemon in $WARLOCKD_TEST_SOCKET"
    )


def _submit(request: Json) -> list[str]:
    _forget_between_tests()
    ids: list[str] = request["ids"]
    action, label = _read_action(request["action"])
    for holder in _select({"tag": request["tag"], "status": [Status.PENDING]}) if "tag" in request else ():
        if "every" in request and holder.action == action:
            return [holder.task_id]
        if not request.get("overwrite"):
            raise DuplicateTag(f"the task {holder.task_id} has the tag {holder.tag} already", holder.task_id)
        _cancel(holder)
    batch = request.pop("batch", [request.get("params", [])])
    types = request.pop("batch_types", [request.get("params_types")] * len(batch))
    for task_id, params, params_types in zip(ids, batch, types, strict=True):
        own = request | {"params": params, "params_types": params_types}
        recorded[task_id] = Recorded(task_id, own, action, request.get("name", label), time.time())
    return ids


def _read_action(value: Any) -> tuple[Json, str]:
    if isinstance(value, dict) and "pickle" in value:
        return value, value["name"]
    try:
        action = parse_action(value)
    except ValueError as error:
        raise InvalidTask(f"action {value!r:.200}: {error}") from None
    if isinstance(action, Command):
        return {"command": action.command}, str(action)
    module, attributes = split_name(action)
    return {"module": module, "attributes": attributes}, action


def _attempt(task: Recorded) -> BaseException | None:
    task.status, task.attempt = Status.RUNNING, task.attempt + 1
    request = json.loads(json.dumps(task.request))  # The action may change its arguments.
    params = values.restore(request["params"], request["params_types"])
    kwargs = values.restore(request.get("kwargs", {}), request.get("kwargs_types"))
    outcome: Json = {**_NO_OUTCOME, "number": task.attempt, "execution": 1, "attempt": task.attempt}
    outcome |= {"status": Status.COMPLETE, "due": task.due.timestamp(), "started": time.time(), "output": ""}
    outer, failure = vars(sys).get("warlockd_run"), None
    vars(sys)["warlockd_run"] = task
    try:
        outcome |= _describe_result(actions.call(task.action, params, kwargs))
    except (Exception, SystemExit) as error:
        if not isinstance(error, SystemExit) or error.code:
            failure = error.with_traceback(error.__traceback__ and error.__traceback__.tb_next)
            outcome |= {"status": Status.ERROR, "error": failures.describe(failure)}
    finally:
        del vars(sys)["warlockd_run"]
        vars(sys).update({"warlockd_run": outer} if outer else {})
    task.runs.append(outcome | {"finished": time.time(), "exit_code": int(failure is not None)})
    return failure


def _describe_result(result: object) -> Json:
    try:
        plain, types = values.encode(result, is_result=True)
    except (TypeError, ValueError) as error:
        return {"result_unavailable": True, "error": f"the result was not kept: {error}"}
    return {"result": json.loads(plain), "result_types": types and json.loads(types)}


def _wait(task: Recorded) -> Recorded:
    """Nothing else would ever run the task, so waiting for it does."""
    if task.status is Status.RUNNING:
        raise WaitTimeout(f"the task {task.task_id} is still running", task.task_id)
    if task.status is Status.PENDING:
        run(task.task_id, raise_errors=False)
    return task


def _cancel(task: Recorded | None) -> bool:
    if task is None or task.status is not Status.PENDING:
        return False
    task.status = Status.CANCELLED
    return True


def _find(task_id: object) -> Recorded:
    if isinstance(task_id, str) and task_id in recorded:
        return recorded[task_id]
    raise UnknownTask(f"this test has submitted no task with the id {task_id}")


def _select(where: Json) -> list[Recorded]:
    """The newest come first."""
    return [
        task
        for task in reversed(list(recorded.values()))
        if task.status in where.get("status", Status)
        and all(task.request.get(name) == where[name] for name in ("tag", "app", "queue") if name in where)
        and where.get("since", 0) <= task.submitted <= where.get("until", float("inf"))
    ]


def _page(items: list[Any]) -> Json:
    return {
        "ok": {"items": [item.copy() if isinstance(item, dict) else item for item in items], "next": None}
    }


@cache
def _forget_between_tests() -> None:
    """Django's runner announces no test, so this wraps the method that runs each. pytest has our plugin."""
    if "warlockd.contrib.pytest_plugin" in sys.modules:
        return
    run_test = unittest.TestCase.run

    @wraps(run_test)
    def run_afresh(*args: Any, **kwargs: Any) -> Any:
        recorded.clear()
        return run_test(*args, **kwargs)

    unittest.TestCase.run = run_afresh  # type: ignore[method-assign]
