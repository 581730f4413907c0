"""Taking the steps of long work, a few in each turn of the loop."""

import time

from warlockd.host.loop import Loop, Timer
from warlockd.steps import Steps

_SECONDS_PER_TURN = 0.005


class Stepper:
    """Runs one piece of long work to its end. Nothing happens until `advance`."""

    def __init__(self, loop: Loop, steps: Steps[object]) -> None:
        self._steps = steps
        self._timer = Timer(loop, self.advance)

    def advance(self) -> None:
        """Takes at least one step, and has the loop take those that do not fit in this turn."""
        # The budget is in real time, whatever clock the loop has been given.
        deadline = time.perf_counter() + _SECONDS_PER_TURN
        try:
            while not (pause := next(self._steps)) and time.perf_counter() < deadline:
                pass
        except Exception as error:
            self._timer.close()
            if not isinstance(error, StopIteration):
                raise
        else:
            self._timer.set(pause or 0)
