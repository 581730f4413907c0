"""The two clocks, and the kernel timers that wake the loop for them."""

import ctypes
import math
import os
import time

from warlockd.host.libc import checked, libc

_ABSOLUTE = 1
_CANCEL_ON_SET = 2
_FAR_FUTURE = 2 ** (8 * ctypes.sizeof(ctypes.c_long) - 1) - 1


class Clock:
    """Due times follow the wall clock. Timeouts follow the monotonic one, which nobody can set."""

    # These are read many times in each turn, so they are not wrapped in methods.
    wall = staticmethod(time.time)
    monotonic = staticmethod(time.monotonic)


class _TimerFd:
    """A kernel timer that the loop can watch as a descriptor."""

    def __init__(self, clock_id: int) -> None:
        self.fd = checked(libc.timerfd_create(clock_id, os.O_NONBLOCK | os.O_CLOEXEC))
        self._setting = (ctypes.c_long * 4)()

    def _set(self, flags: int, seconds: int, nanoseconds: int) -> None:
        self._setting[2:] = [seconds, nanoseconds]
        libc.timerfd_settime(self.fd, flags, self._setting, None)


class Alarm(_TimerFd):
    """A descriptor that is readable after a delay. epoll's own timeout rounds up to a millisecond."""

    def __init__(self) -> None:
        super().__init__(time.CLOCK_MONOTONIC)
        self._delay = math.inf

    def set(self, delay: float) -> None:
        """An infinite delay turns the alarm off."""
        if delay == math.inf == self._delay:
            return
        self._delay = delay
        nanoseconds = 0 if delay == math.inf else max(1, int(min(delay, 2**30) * 1e9))
        self._set(0, *divmod(nanoseconds, 10**9))


class StepAlarm(_TimerFd):
    """A descriptor that is readable once the wall clock has been set, or the host has woken from suspend."""

    def __init__(self) -> None:
        super().__init__(time.CLOCK_REALTIME)
        self.rearm()

    def rearm(self) -> None:
        self._set(_ABSOLUTE | _CANCEL_ON_SET, _FAR_FUTURE, 0)
