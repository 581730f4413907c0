"""The event loop: descriptors, timers and signals behind one epoll. Nothing polls."""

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

_READABLE = select.EPOLLIN | select.EPOLLHUP | select.EPOLLERR
_WRITABLE = select.EPOLLOUT | select.EPOLLHUP | select.EPOLLERR
_SMALLEST_STEP = 0.25
_LAG_BOUNDS = (0.001, 0.01, 0.05, 0.1, 0.5, 1.0, 10.0)


class Loop:
    def __init__(self, clock: Clock, on_error: Callable[[Exception], object]) -> None:
        self.clock = clock
        self.step_listeners: list[Callable[[float], object]] = []
        """Told by how many seconds the wall clock has jumped."""
        self.turn_enders: list[Callback] = []
        """Called in order once the events of a turn are handled."""
        self.lag = Histogram(_LAG_BOUNDS)
        """How long each turn took, in real time. Whatever happens during a turn waits for its end."""
        self._on_error = on_error
        self._epoll = select.epoll()
        self._watches: dict[int, tuple[Callback | None, Callback | None]] = {}
        self._deadlines: list[tuple[float, int, Timer]] = []
        self._tickets = itertools.count()
        self._compact_at = 64
        self._alarm = Alarm()
        self._step_alarm = StepAlarm()
        self._clock_offset = clock.wall() - clock.monotonic()
        self._signal_handlers: dict[int, Callback] = {}
        self._signal_pipe = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self.watch(self._alarm.fd, lambda: None)  # The next turn sets it again, which also clears it.
        self.watch(self._step_alarm.fd, self._step_alarm.rearm)
        self.watch(self._signal_pipe[0], self._handle_signals)

    def watch(self, fd: int, on_readable: Callback | None, on_writable: Callback | None = None) -> None:
        """Replaces the callbacks for `fd`. They may be called in vain, so `fd` must not block."""
        events = (select.EPOLLIN if on_readable else 0) | (select.EPOLLOUT if on_writable else 0)
        self._register(fd, events, on_readable, on_writable)

    def watch_hangup(self, fd: int, on_hangup: Callback) -> None:
        """For a socket that is not being read just now."""
        self._register(fd, 0, on_hangup, None)

    def unwatch(self, fd: int) -> None:
        if self._watches.pop(fd, None):
            self._epoll.unregister(fd)

    def on_signal(self, number: int, callback: Callback) -> None:
        signal.set_wakeup_fd(self._signal_pipe[1], warn_on_full_buffer=False)
        signal.signal(number, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
        self._signal_handlers[number] = callback

    def turn(self, *, block: bool = True) -> None:
        """Waits until something happens, and handles all that has."""
        events = self._epoll.poll(-1 if self._set_alarm() and block else 0, 256)
        began = time.perf_counter()
        self._notice_step()
        for fd, ready in events:
            if ready & _READABLE and (watch := self._watches.get(fd)) and watch[0]:
                self._call(watch[0])
            if ready & _WRITABLE and (watch := self._watches.get(fd)) and watch[1]:
                self._call(watch[1])
        self._fire_timers()
        for callback in self.turn_enders:
            self._call(callback)
        self.lag.add(time.perf_counter() - began)

    def close(self) -> None:
        if self._signal_handlers:
            signal.set_wakeup_fd(-1)
        self._epoll.close()
        for fd in (self._alarm.fd, self._step_alarm.fd, *self._signal_pipe):
            os.close(fd)

    def _register(self, fd: int, events: int, reader: Callback | None, writer: Callback | None) -> None:
        (self._epoll.modify if fd in self._watches else self._epoll.register)(fd, events)
        self._watches[fd] = reader, writer

    def _call(self, callback: Callback) -> None:
        # One fault must not take every schedule and every running task with it.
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
            if after - before < _SMALLEST_STEP / 2:  # Or we were held up between the readings.
                break
        step, self._clock_offset = wall - after - self._clock_offset, wall - after
        if abs(step) >= _SMALLEST_STEP:
            for listener in self.step_listeners:
                self._call(partial(listener, step))

    def _schedule(self, timer: "Timer", deadline: float) -> int:
        if len(self._deadlines) >= self._compact_at:
            self._deadlines = [entry for entry in self._deadlines if entry[2].ticket == entry[1]]
            heapq.heapify(self._deadlines)
            self._compact_at = 64 + 2 * len(self._deadlines)
        ticket = next(self._tickets)
        heapq.heappush(self._deadlines, (deadline, ticket, timer))
        return ticket

    def _next_deadline(self) -> float:
        while self._deadlines:
            deadline, ticket, timer = self._deadlines[0]
            if timer.ticket == ticket:
                return deadline
            heapq.heappop(self._deadlines)
        return math.inf

    def _set_alarm(self) -> bool:
        """False if a timer is due already."""
        deadline = self._next_deadline()
        delay = deadline - self.clock.monotonic()
        if delay <= 0:
            return False
        self._alarm.set(delay)
        return True

    def _fire_timers(self) -> None:
        # A timer that is set in this pass waits for the next, so that descriptors get their turn.
        now, last_ticket = self.clock.monotonic(), next(self._tickets)
        while self._next_deadline() <= now and self._deadlines[0][1] < last_ticket:
            timer = heapq.heappop(self._deadlines)[2]
            timer.ticket = None
            self._call(timer.callback)


class Timer:
    """Calls back once for each time that it is set. Setting it again replaces the deadline."""

    __slots__ = ("_loop", "callback", "ticket")

    def __init__(self, loop: Loop, callback: Callback) -> None:
        self._loop = loop
        self.callback = callback
        self.ticket: int | None = None

    @property
    def is_set(self) -> bool:
        return self.ticket is not None

    def set(self, delay: float) -> None:
        self.ticket = self._loop._schedule(self, self._loop.clock.monotonic() + max(delay, 0))

    def ensure(self, delay: float) -> None:
        """Sets it, unless it is set already."""
        if self.ticket is None:
            self.set(delay)

    def cancel(self) -> None:
        self.ticket = None


class WallTimer:
    """Calls back when the wall clock reads a given time: never before, however the clock is moved."""

    def __init__(self, loop: Loop, callback: Callback) -> None:
        self._clock = loop.clock
        self._callback = callback
        self._timer = Timer(loop, self._expire)
        self._time = math.inf
        loop.step_listeners.append(lambda _: self._arm())

    def set(self, time: float) -> None:
        """Infinity is never."""
        if time != self._time:
            self._time = time
            self._arm()

    def _arm(self) -> None:
        if self._time == math.inf:
            self._timer.cancel()
        else:
            self._timer.set(self._time - self._clock.wall())

    def _expire(self) -> None:
        if self._clock.wall() < self._time:
            self._arm()
        else:
            self._time = math.inf
            self._callback()
