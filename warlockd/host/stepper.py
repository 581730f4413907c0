"""Taking the steps of long work, a few in each turn of the loop."""

import time
from collections.abc import Callable
from typing import Generic, TypeVar

from warlockd.host.loop import Loop, Timer
from warlockd.steps import Steps

T = TypeVar("T")

_SECONDS_PER_TURN = 0.005


class Stepper(Generic[T]):
    """Runs one piece of long work to its end, and passes on its result or its exception."""

    def __init__(
        self,
        loop: Loop,
        steps: Steps[T],
        on_result: Callable[[T], object] | None = None,
        on_error: Callable[[Exception], object] | None = None,
    ) -> None:
        """Nothing happens until `advance`. Without `on_error`, an exception is raised from there."""
        self._steps = steps
        self._on_result = on_result
        self._on_error = on_error
        self._timer = Timer(loop, self.advance)

    @property
    def is_paused(self) -> bool:
        """Whether steps are left, to be taken in a later turn."""
        return self._timer.is_set

    def advance(self) -> None:
        """Takes at least one step, and has the loop take those that do not fit in this turn."""
        # The budget is in real time, whatever clock the loop has been given.
        deadline = time.perf_counter() + _SECONDS_PER_TURN
        try:
            while not (pause := next(self._steps)) and time.perf_counter() < deadline:
                pass
        except StopIteration as end:
            self._timer.close()
            if self._on_result:
                self._on_result(end.value)
        except Exception as error:
            self._timer.close()
            if not self._on_error:
                raise
            self._on_error(error)
        else:
            self._timer.set(pause or 0)

    def cancel(self) -> None:
        """Abandons the work. Its `finally` clauses run, and neither callback is called."""
        self._timer.close()
        self._steps.close()
