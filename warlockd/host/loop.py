"""The event loop: descriptors, timers and signals behind one epoll. An idle loop never wakes.

A turn handles ready descriptors, then fires due timers, and then calls the `turn_enders`. The first two
phases each have a time budget, and what does not fit is left for the next turn.

A timer fires only once every descriptor that was ready at its deadline has been handled. Otherwise a slow
turn could make a run time out although its result was waiting to be read. So the loop notes the time of each
poll, handles all of that poll's events, and then fires only the timers that were due by that time.
"""

import heapq
import itertools
import math
import os
import select
import signal
import time
from collections.abc import Callable
from functools import partial

from warlockd.host.clock import Alarm, Clock, StepAlarm
from warlockd.host.histogram import Histogram

Callback = Callable[[], object]

_SECONDS_PER_PHASE = 0.01
_HUNG_UP = select.EPOLLHUP | select.EPOLLERR
_READABLE = select.EPOLLIN | _HUNG_UP
_WRITABLE = select.EPOLLOUT | _HUNG_UP
_ALARM_PRECISION = 0.00002
_SMALLEST_DRIFT = 0.001
_SMALLEST_STEP = 0.25
_LAG_BOUNDS = (0.001, 0.01, 0.05, 0.1, 0.5, 1.0, 10.0)


_Watch = tuple[Callback | None, Callback | None, int]
"""A descriptor's callbacks for reading and for writing, and the events that call the first."""


class Loop:
    """Calls back when a descriptor is ready, a timer is due or a signal has come."""

    def __init__(self, clock: Clock, on_error: Callable[[Exception], object]) -> None:
        self.clock = clock
        self.step_listeners: list[Callable[[float], object]] = []
        """Each listener is told by how many seconds the wall clock has jumped."""
        self.turn_enders: list[Callback] = []
        """These callbacks end each turn, in this order."""
        self.lag = Histogram(_LAG_BOUNDS)
        """How long each turn took, in real time. Whatever happens during a turn waits for its end."""
        self._wake_at = math.inf
        self._on_error = on_error
        self._epoll = select.epoll()
        self._watches: dict[int, _Watch] = {}
        self._events: dict[int, int] = {}
        """The last poll's events that have not been handled yet, by descriptor."""
        self._polled_at = clock.monotonic()
        self._deadlines: list[tuple[float, int]] = []
        """A heap of deadlines and tickets. An entry whose ticket is not in `_timers` has been cancelled."""
        self._timers: dict[int, Timer] = {}
        self._tickets = itertools.count()
        self._alarm = Alarm()
        self._alarm_time = -math.inf
        """When the alarm rings, in real time."""
        self._step_alarm = StepAlarm()
        self._clock_offset = clock.wall() - clock.monotonic()
        self._signal_handlers: dict[int, Callback] = {}
        self._signal_pipe = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self.watch(self._alarm.fd, self._on_alarm)
        self.watch(self._step_alarm.fd, self._step_alarm.rearm)
        self.watch(self._signal_pipe[0], self._handle_signals)

    def watch(self, fd: int, on_readable: Callback | None, on_writable: Callback | None = None) -> None:
        """Replaces the callbacks for `fd`. They may be called in vain, so `fd` must not block."""
        events = (select.EPOLLIN if on_readable else 0) | (select.EPOLLOUT if on_writable else 0)
        self._register(fd, events, (on_readable, on_writable, _READABLE))

    def watch_hangup(self, fd: int, on_hangup: Callback) -> None:
        """Watches a socket that is not being read just now. `on_hangup` is never called in vain."""
        self._register(fd, 0, (on_hangup, None, _HUNG_UP))

    def unwatch(self, fd: int) -> None:
        if self._watches.pop(fd, None):
            self._events.pop(fd, None)  # The number may soon belong to another file.
            self._epoll.unregister(fd)

    def on_signal(self, number: int, callback: Callback) -> None:
        signal.set_wakeup_fd(self._signal_pipe[1], warn_on_full_buffer=False)
        signal.signal(number, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
        self._signal_handlers[number] = callback

    def wake_after(self, delay: float) -> None:
        """For a turn ender: has the next turn begin within `delay`. It is cheaper than setting a timer."""
        self._wake_at = self.clock.monotonic() + delay

    def turn(self, *, block: bool = True) -> None:
        """Waits until something happens, and handles as much as fits in one turn."""
        if not self._events:
            timeout = -1 if self._set_alarm() and block else 0
            self._events = dict(self._epoll.poll(timeout, len(self._watches)))
            self._polled_at = self.clock.monotonic()
        began = time.perf_counter()
        if abs(self.clock.wall() - self.clock.monotonic() - self._clock_offset) >= _SMALLEST_DRIFT:
            self._notice_step()
        self._handle_events(began + _SECONDS_PER_PHASE)
        if not self._events and self._deadlines and self._deadlines[0][0] <= self._polled_at:
            self._fire_timers(time.perf_counter() + _SECONDS_PER_PHASE)
        self._wake_at = math.inf
        for callback in self.turn_enders:
            try:
                callback()
            except Exception as error:
                self._on_error(error)
        self.lag.add(time.perf_counter() - began)

    def close(self) -> None:
        if self._signal_handlers:
            signal.set_wakeup_fd(-1)
        self._epoll.close()
        for fd in (self._alarm.fd, self._step_alarm.fd, *self._signal_pipe):
            os.close(fd)

    def _register(self, fd: int, events: int, watch: _Watch) -> None:
        (self._epoll.modify if fd in self._watches else self._epoll.register)(fd, events)
        self._watches[fd] = watch

    def _handle_events(self, until: float) -> None:
        while self._events:
            fd = next(iter(self._events))
            on_readable, _, read_events = self._watches[fd]
            if on_readable and self._events[fd] & read_events:
                self._call(on_readable)
            # The first callback may have replaced the watch, or removed it along with its event.
            if self._events.pop(fd, 0) & _WRITABLE and (on_writable := self._watches[fd][1]):
                self._call(on_writable)
            if self._events and time.perf_counter() > until:
                break

    def _call(self, callback: Callback) -> None:
        # A bug in one callback must not end the daemon, with all of its schedules and runs.
        try:
            callback()
        except Exception as error:
            self._on_error(error)

    def _handle_signals(self) -> None:
        for number in os.read(self._signal_pipe[0], 4096):
            if handler := self._signal_handlers.get(number):
                self._call(handler)

    def _notice_step(self) -> None:
        while True:
            before, wall, after = self.clock.monotonic(), self.clock.wall(), self.clock.monotonic()
            if after - before < _SMALLEST_STEP / 2:  # A pause between the readings would look like a step.
                break
        step, self._clock_offset = wall - after - self._clock_offset, wall - after
        if abs(step) >= _SMALLEST_STEP:
            for listener in self.step_listeners:
                self._call(partial(listener, step))

    def _schedule(self, timer: "Timer", delay: float) -> int:
        if len(self._deadlines) > 64 + 2 * len(self._timers):
            self._deadlines = [entry for entry in self._deadlines if entry[1] in self._timers]
            heapq.heapify(self._deadlines)
        # A timer without a delay counts as due at the last poll, so that it can fire in this turn.
        deadline = self.clock.monotonic() + delay if delay > 0 else self._polled_at
        ticket = next(self._tickets)
        self._timers[ticket] = timer
        heapq.heappush(self._deadlines, (deadline, ticket))
        return ticket

    def _next_deadline(self) -> float:
        while self._deadlines:
            deadline, ticket = self._deadlines[0]
            if ticket in self._timers:
                return deadline
            heapq.heappop(self._deadlines)
        return math.inf

    def _set_alarm(self) -> bool:
        """Sets the alarm for the next deadline. Returns False if a timer is due already."""
        delay = min(self._next_deadline(), self._wake_at) - self.clock.monotonic()
        if delay <= 0:
            return False
        # Setting the alarm is a system call, which most turns can do without.
        alarm_time = time.monotonic() + delay
        if not math.isclose(alarm_time, self._alarm_time, rel_tol=0, abs_tol=_ALARM_PRECISION):
            self._alarm_time = alarm_time
            self._alarm.set(delay)
        return True

    def _on_alarm(self) -> None:
        self._alarm_time = -math.inf  # The next turn then sets the alarm again, which also clears it.

    def _fire_timers(self, until: float) -> None:
        # A timer that is set in this phase waits for the next turn, so that descriptors come in between.
        last_ticket = next(self._tickets)
        while self._next_deadline() <= self._polled_at and self._deadlines[0][1] < last_ticket:
            timer = self._timers.pop(heapq.heappop(self._deadlines)[1])
            timer._ticket = None
            self._call(timer.callback)
            if time.perf_counter() > until:
                break


class Timer:
    """Calls back once for each time that it is set. The loop refers to a timer only while it is set."""

    __slots__ = ("_loop", "_ticket", "callback")

    def __init__(self, loop: Loop, callback: Callback) -> None:
        self._loop = loop
        self.callback = callback
        self._ticket: int | None = None

    @property
    def is_set(self) -> bool:
        return self._ticket is not None

    def set(self, delay: float) -> None:
        """Replaces any earlier deadline."""
        self.cancel()
        self._ticket = self._loop._schedule(self, delay)

    def ensure(self, delay: float) -> None:
        """Sets the timer, unless it is set already."""
        if self._ticket is None:
            self.set(delay)

    def cancel(self) -> None:
        if self._ticket is not None:
            del self._loop._timers[self._ticket]
            self._ticket = None

    def close(self) -> None:
        """Cancels the timer for good, and drops its callback.

        An object whose timer calls one of its methods is in a reference cycle. Without `close` it stays in
        memory until the garbage collector runs, which in an idle daemon is never.
        """
        self.cancel()
        self.callback = _do_nothing


def _do_nothing() -> None:
    pass
