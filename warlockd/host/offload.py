"""Calling a function in a forked child, for long work that cannot be cut into steps, such as parsing TOML.

A thread would not do. It shares the interpreter's lock, so the loop would wait for that lock after every
system call and every SQLite row. A child has all of the daemon's state as of the fork, and is gone once it
has answered.

The answer is pickled, and loading a large pickle cannot be paused either. So the child first sends the
objects inside the answer, a few hundred in each pickle and the innermost first. Both sides number the
objects that they have in common, and a later pickle refers to those by number.
"""

import contextlib
import gc
import io
import itertools
import os
import pickle
import select
import signal
from collections.abc import Callable, Iterable, Iterator
from typing import IO, NoReturn, TypeVar

from warlockd.errors import WarlockdError
from warlockd.steps import Steps, pieces

T = TypeVar("T")

_OBJECTS_PER_STEP = 500
_PAUSE_SECONDS = 0.01


class OffloadError(Exception):
    """The child could not be started, or ended without an answer."""


def call_in_child(function: Callable[[], T], known: Iterable[object] = ()) -> Steps[T]:
    """Returns what `function` returns, or raises its WarlockdError. Its side effects stay in the child.

    The result must hold no cycle. Objects in `known` come back as themselves, and not as copies.
    """
    common = list(known)
    try:
        stream = yield from _run_child(function, common)
        while isinstance(answer := _Unpickler(stream, common).load(), list):
            common += answer
            yield
    except (OSError, EOFError, pickle.UnpicklingError) as error:
        raise OffloadError(str(error)) from None
    if isinstance(answer, WarlockdError):
        raise answer
    result: T = answer[0]
    while common:  # Even dropping this many references takes a while.
        yield
        del common[-10 * _OBJECTS_PER_STEP :]
    return result


def _run_child(function: Callable[[], object], known: list[object]) -> Steps[io.BytesIO]:
    reader, writer = os.pipe()
    with open(reader, "rb", buffering=0) as pipe:
        try:
            if not (pid := os.fork()):
                _answer(function, known, writer)
        finally:
            os.close(writer)
        try:
            stream, poll = io.BytesIO(), select.poll()
            poll.register(pipe, select.POLLIN)
            while True:
                # Once the child has begun to write, it needs only a moment to refill the pipe.
                if not poll.poll(1 if stream.tell() else 0):
                    yield _PAUSE_SECONDS
                elif stream.write(pipe.read(2**16)):
                    yield
                else:
                    stream.seek(0)
                    return stream
        finally:
            with contextlib.suppress(ChildProcessError):  # The daemon may have reaped the child already.
                if not os.waitpid(pid, os.WNOHANG)[0]:
                    os.kill(pid, signal.SIGKILL)
                    os.waitpid(pid, 0)


def _answer(function: Callable[[], object], known: list[object], fd: int) -> NoReturn:
    try:
        gc.disable()  # A collection could run the finalizer of something that belongs to the daemon.
        signal.set_wakeup_fd(-1)
        # The daemon's locks and connections must end when the daemon closes them.
        for inherited in map(int, os.listdir("/proc/self/fd")):
            if inherited > 2 and inherited != fd:
                os.closerange(inherited, inherited + 1)
        answer: object
        try:
            answer = (function(),)
        except WarlockdError as error:
            answer = error
        stream = io.BytesIO()
        numbers = {id(each): number for number, each in enumerate(known)}
        next_number = itertools.count(len(known))
        for piece in pieces(_parts(answer, set(numbers)), _OBJECTS_PER_STEP):
            _Pickler(stream, numbers).dump(piece)
            numbers.update(zip(map(id, piece), next_number, strict=False))
        _Pickler(stream, numbers).dump(answer)
        with open(fd, "wb", closefd=False) as pipe:
            pipe.write(stream.getbuffer())
    finally:
        os._exit(0)


def _parts(container: object, seen: set[int]) -> Iterator[object]:
    """The tuples and warlockd's own objects inside `container`, each after those that it refers to."""
    for value in filter(gc.is_tracked, gc.get_referents(container)):
        is_part = isinstance(value, tuple) or type(value).__module__.startswith("warlockd.")
        if id(value) not in seen and (is_part or isinstance(value, list | dict)):
            seen.add(id(value))
            yield from _parts(value, seen)
            if is_part:
                yield value


class _Pickler(pickle.Pickler):
    """Sends an object that the daemon has already as its number."""

    def __init__(self, file: IO[bytes], numbers: dict[int, int]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._numbers = numbers

    def persistent_id(self, value: object) -> int | None:
        return self._numbers.get(id(value))


class _Unpickler(pickle.Unpickler):
    """Looks up the objects that were sent as numbers."""

    def __init__(self, file: IO[bytes], common: list[object]) -> None:
        super().__init__(file)
        self._common = common

    def persistent_load(self, number: int) -> object:
        return self._common[number]
