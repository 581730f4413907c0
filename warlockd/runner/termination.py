"""What SIGTERM does to a Python run: it unwinds the task, much as SIGINT unwinds a script.

The signal interrupts only the task's own work. While the run is already unwinding, or is cleaning up and
reporting, an exception would cut short the very work that the signal is meant to allow.
"""

import _signal  # type: ignore[import-not-found]
import os
import sys
from _signal import SIGTERM
from _thread import get_ident, start_new_thread
from time import sleep

from .libc import has_handler

TYPE_CHECKING = False
if TYPE_CHECKING:
    from asyncio import Task
    from typing import Any


class Cancelled(BaseException):
    """Raised in a run's main thread when the run gets SIGTERM."""

    __module__ = "warlockd"


class Termination:
    """The run's handler for SIGTERM. The fork server makes it, once the app has had its chance to set one."""

    def __init__(self) -> None:
        self.is_armed = False
        """Whether the task's own work is under way."""
        self.has_come = False
        self.main_task: Task[Any] | None = None
        """While an async action runs, the task that is cancelled in place of an exception."""
        self._is_wanted = not has_handler(SIGTERM)
        self._is_pending = False
        self._forking: set[int] = set()

    def prepare(self) -> None:
        """Sees to it that the run's forks keep the default action. A spare does this ahead of its job."""
        if self._is_wanted:
            os.register_at_fork(
                before=self._block, after_in_parent=self._unblock, after_in_child=self._reset_in_child
            )

    def install(self) -> None:
        if self._is_wanted:
            _signal.signal(SIGTERM, self._handle)

    def rehearse(self) -> None:
        if self._is_wanted:
            _signal.signal(SIGTERM, _signal.SIG_DFL)

    def arm(self) -> None:
        """Lets SIGTERM interrupt what follows. Raises for one that has come and interrupted nothing."""
        self.is_armed = True
        if self._is_pending:
            self._is_pending = False
            raise Cancelled

    def _handle(self, number: int, frame: object) -> None:
        is_repeat, self.has_come = self.has_come, True
        if not self.is_armed:
            self._is_pending = not is_repeat or self._is_pending
        elif task := self.main_task:
            if not (is_repeat and task.cancelling()):
                task.get_loop().call_soon_threadsafe(self._cancel, task)
        elif not _is_unwinding():
            self._is_pending = False
            self._repeat_if_lost()
            raise Cancelled

    def _repeat_if_lost(self) -> None:
        """Python ignores an exception in a finalizer or a fork hook. If ours is raised there, try again."""
        apps_hook, main_thread = sys.unraisablehook, get_ident()

        def signal_again() -> None:
            sleep(0.01)
            _signal.pthread_kill(main_thread, SIGTERM)

        def hook(unraisable: "sys.UnraisableHookArgs") -> None:
            if unraisable.exc_type is Cancelled:
                sys.unraisablehook, self._is_pending = apps_hook, True
                start_new_thread(signal_again, ())
            else:
                apps_hook(unraisable)

        sys.unraisablehook = hook

    def _cancel(self, task: "Task[Any]") -> None:
        self._is_pending = not task.cancel()

    # Python discards a signal that reaches a child before its fork has returned. `Pool.terminate` sends
    # one as early as that, so the signal is held back until the child has the default action again.
    def _block(self) -> None:
        if SIGTERM not in _signal.pthread_sigmask(_signal.SIG_BLOCK, ()):
            self._forking.add(get_ident())
            _signal.pthread_sigmask(_signal.SIG_BLOCK, [SIGTERM])

    def _unblock(self) -> None:
        if get_ident() in self._forking:
            self._forking.remove(get_ident())
            _signal.pthread_sigmask(_signal.SIG_UNBLOCK, [SIGTERM])

    def _reset_in_child(self) -> None:
        if _signal.getsignal(SIGTERM) == self._handle:
            _signal.signal(SIGTERM, _signal.SIG_DFL)
        self._unblock()


def _is_unwinding() -> bool:
    error = sys.exception()
    for _ in range(100):  # A chain of exceptions can be a cycle.
        if error is None or isinstance(error, Cancelled):
            break
        error = error.__context__
    return isinstance(error, Cancelled)
