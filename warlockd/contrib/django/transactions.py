"""Holds a submission back until every transaction that was open when it was made has committed.

The hooks go in each connection's list of `on_commit` callbacks, from which Django drops them at a rollback.
Django also stops at the first callback that raises. So the hook that submits goes ahead of the site's own
callbacks and raises nothing, and a second hook, in the usual place, raises any failure afterwards.
"""

import bisect
import logging
from collections.abc import Callable
from typing import Any

from django.db import connections

_logger = logging.getLogger("warlockd")


class Deferred:
    """A submission that waits for commits. Only its hooks keep it alive, so a rollback disposes of it."""

    def __init__(self, description: str, submit: Callable[[], None], databases: list[Any]) -> None:
        self._description = description
        self._submit = submit
        self._uncommitted = len(databases)
        self._failure: Exception | None = None
        for database in databases:
            hooks, savepoints = database.run_on_commit, set(database.savepoint_ids)
            place = bisect.bisect(hooks, False, key=lambda hook: not _is_hook(hook, Deferred._on_commit))
            hooks.insert(place, (savepoints, self._on_commit, False))
            hooks.append((savepoints, self._raise_failure, False))
            if any(block._from_testcase for block in database.atomic_blocks):
                _run_hooks_after(database, "savepoint_commit")
            elif not database.commit_on_exit:
                _run_hooks_after(database, "commit")

    def _on_commit(self) -> None:
        self._uncommitted -= 1
        if self._uncommitted:
            return
        try:
            self._submit()
        except Exception as error:
            error.add_note(f"The transaction has committed. This arose from submitting {self._description}.")
            _logger.error("Submitting %s after its transaction had committed: %s", self._description, error)
            self._failure = error

    def _raise_failure(self) -> None:
        if self._failure:
            raise self._failure


def open_transactions() -> list[Any]:
    """The connections of this thread that are inside `atomic`."""
    return [database for database in connections.all(initialized_only=True) if _is_in_transaction(database)]


def _is_in_transaction(database: Any) -> bool:
    """A `TestCase` never commits its own transaction. Inside that, the site's outermost savepoint is one."""
    blocks = database.atomic_blocks if database.in_atomic_block else []
    if any(block._from_testcase for block in blocks):
        return any(block.savepoint and not block._from_testcase for block in blocks)
    return bool(blocks)


def _is_hook(hook: tuple[Any, ...], *methods: object) -> bool:
    return getattr(hook[1], "__func__", None) in methods


def _run_hooks_after(database: Any, name: str) -> None:
    """Django runs no callbacks in a `TestCase`, or at a commit while autocommit is off. This runs ours."""
    if name in vars(database):
        return
    commit = getattr(database, name)

    def commit_and_run_hooks(*args: object) -> None:
        commit(*args)
        # At the end of an ordinary `atomic`, Django runs the hooks itself, once it has autocommit back on.
        if _is_in_transaction(database) or (name == "commit" and database.commit_on_exit):
            return
        hooks, methods = database.run_on_commit, (Deferred._on_commit, Deferred._raise_failure)
        database.run_on_commit = [hook for hook in hooks if not _is_hook(hook, *methods)]
        for hook in hooks:
            if _is_hook(hook, *methods):
                hook[1]()

    setattr(database, name, commit_and_run_hooks)
