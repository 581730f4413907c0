"""The history of the configured schedules: one record each, which catch-up decides by."""

import json
import os
import time
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Protocol, Self

from warlockd.model import Level, printable
from warlockd.schedule import record
from warlockd.schedule.entry import Entry, history_key
from warlockd.schedule.project import Project
from warlockd.schedule.record import Record
from warlockd.store.files import move_aside
from warlockd.store.history import labels, storage
from warlockd.store.history.storage import Damaged, FileError, TryLater, Writer

_encode = json.JSONEncoder(separators=(",", ":")).encode


class Log(Protocol):
    """Where the history reports, such as a `logging.Logger`."""

    def log(self, level: int, message: str, /) -> None: ...


class History:
    """Get one from `History.open`. No method raises: a failure is logged, and shows in the result.

    A reader goes to the file at each call. A writer keeps every record in memory as well, so a locked
    file, a full disk or a file that is lost while it is open costs neither time nor records.
    """

    STATUS_BASELINE = record.BASELINE
    STATUS_SKIPPED = record.SKIPPED
    STATUS_RUNNING = record.RUNNING
    STATUS_COMPLETE = record.COMPLETE
    STATUS_ERROR = record.ERROR
    STATUS_TIMEOUT = record.TIMEOUT
    STATUS_CANCELLED = record.CANCELLED

    def __init__(self, file: str, log: Log) -> None:
        self.file = file
        self.behind = False
        """Whether the last write failed, so that `flush` should be called until it succeeds."""
        self._log = log
        self._path = file
        self._writable = False
        self._writer: Writer | None = None
        self._texts: dict[str, str] = {}
        self._labels: dict[str, Project] = {}
        self._unwritten: set[str] = set()
        self._batches = 0

    @classmethod
    def open(
        cls, file: str | bytes | os.PathLike[str], log: Log | None = None, *, write: bool = False
    ) -> Self | None:
        """Opens and verifies the file, or logs why not and returns None.

        Only `write=True` creates a missing file, or moves a corrupt one aside.
        """
        if log is None:
            import logging

            log = logging.getLogger("warlockd")
        try:
            history = cls(os.fsdecode(file), log)
        except TypeError as error:
            log.log(Level.ERROR, f"Unable to open the schedule history: {error}")
            return None
        history._say(Level.NOTICE, f"Opening the schedule history: {history.file}")
        try:
            history._path = os.path.realpath(history.file)
            if write:
                history._open_for_writing()
            else:
                storage.read(history._path)
        except (FileError, OSError, ValueError) as error:
            history._detach()
            history._say(Level.ERROR, f"Unable to open the schedule history {history.file}: {error}")
            return None
        return history

    @staticmethod
    def key(identity: str) -> str:
        """The key for an identity, such as `tag:nightly`."""
        return history_key(str(identity))

    @property
    def unwritten(self) -> int:
        """How many changes are only in memory."""
        return len(self._unwritten)

    def get(self, key: str) -> Record | None:
        text = self._read(key).get(key) if isinstance(key, str) else None
        return None if text is None else _decode(text)

    def all(self) -> dict[str, Record]:
        """Every record, by key."""
        return {key: _decode(text) for key, text in self._read().items()}

    def projects(self) -> Mapping[str, Project]:
        """The project of each record that names one, by key."""
        return self._labels if self._writable else _labels_in(self._read())

    def claim(self, key: str, project: Project) -> None:
        """Has the key stand for this project's record. Another project's is set aside."""
        holder = self._labels.get(key)
        if holder == project or not self._may_write():
            return
        if (own := labels.key_for(key, project, self._labels)) != key:
            if holder:
                self._move(key, labels.key_aside(key, holder))
            self._move(own, key)
        self.label(key, project)

    def label(self, key: str, project: Project) -> None:
        """Gives a record to a project. That holds for one that is yet to be written too."""
        self._labels[key] = project
        if key in self._texts:
            self._texts[key] = labels.labelled(self._texts[key], project)
            self._changed([key])

    def baseline(
        self, entry: Entry, due: float, status: str = record.BASELINE, *, through: float = 0
    ) -> bool:
        """Records an occurrence as handled, without running it. The last execution's details stay."""
        return self._set(entry, lambda: record.handled(entry, due, status, self.get(entry.key), through))

    def mark_started(
        self, entry: Entry, due: float, catchup: bool, now: float | None = None, *, through: float = 0
    ) -> bool:
        return self._set(entry, lambda: record.started(entry, due, catchup, _or_now(now), through))

    def mark_finished(
        self, entry: Entry, status: str, exit_code: int | None, now: float | None = None
    ) -> bool:
        return self._set(entry, lambda: record.finished(self.get(entry.key), status, exit_code, _or_now(now)))

    def prune(self, keys: Iterable[str]) -> int:
        """Removes every record but those under `keys`, and returns how many went."""
        if not self._may_write():
            return 0
        # One key alone would be taken letter by letter, and every record would go.
        kept = list(keys) if isinstance(keys, Iterable) and not isinstance(keys, str) else None
        if kept is None or not all(isinstance(key, str) for key in kept):
            self._cannot_write("prune takes a list of keys")
            return 0
        gone = sorted(self._texts.keys() - kept)
        for key in gone:
            self._labels.pop(key, None)
            name = record.name_of(json.loads(self._texts.pop(key)))
            self._say(
                Level.NOTICE, f"Removing the schedule history of '{name}', which is no longer scheduled"
            )
        self._changed(gone)
        return len(gone)

    def clear(self, keep: Container[str] = ()) -> int:
        """Removes every record but those under `keep`, without a word, and returns how many went."""
        gone = [key for key in self._texts if key not in keep] if self._may_write() else []
        self._texts = {key: text for key, text in self._texts.items() if key in keep}
        self._labels = _labels_in(self._texts)
        self._changed(gone)
        return len(gone)

    def compact(self) -> bool:
        """Gives unused space back to the file system."""
        if not self._may_write() or not self.flush() or self._writer is None:
            return False
        try:
            self._writer.compact()
        except FileError as error:
            self._say(Level.WARN, f"Unable to compact the schedule history: {error}")
            return False
        return True

    @contextmanager
    def batch(self) -> Iterator[None]:
        """Holds back the writes inside it, and makes them one synced transaction as it ends."""
        self._batches += 1
        try:
            yield
        finally:
            self._batches -= 1
            self._changed(())

    def flush(self) -> bool:
        """Writes what is only in memory, without waiting. True if the file is now up to date."""
        if self._writable and (self._unwritten or self.behind):
            try:
                self._write()
            except FileError as error:
                self._fall_behind(error)
            else:
                if self.behind:
                    self._say(Level.NOTICE, "The schedule history is up to date again.")
                self.behind = False
        return not self.behind

    def close(self) -> None:
        """Makes a last attempt to write. From then on, the history can only be read."""
        self.flush()
        self._detach()
        self._writable, self._texts = False, {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _open_for_writing(self) -> None:
        self._writer, self._texts = self._attach()
        self._labels, self._writable = _labels_in(self._texts), True
        try:
            self._writer.write({})
        except (TryLater, Damaged) as error:
            self._fall_behind(error)

    def _attach(self) -> tuple[Writer, dict[str, str]]:
        """Opens the file and loads it. A damaged one makes way for a new one."""
        try:
            self._writer = Writer.open(self._path)
            return self._writer, self._writer.load()
        except FileError as error:
            self._detach()
            if not isinstance(error, Damaged):
                raise
            self._discard(error)
        return Writer.open(self._path), {}

    def _discard(self, damage: Damaged) -> None:
        try:
            aside = move_aside(self._path)
        except OSError as error:
            raise FileError(f"{damage}, and it cannot be moved aside: {error.strerror}") from error
        self._say(
            Level.ERROR,
            f"The schedule history file is unreadable or corrupt ({damage}). "
            f"Moving it to {aside} and starting a new history.",
        )

    def _detach(self) -> None:
        if self._writer is not None:
            self._writer.close()
            self._writer = None

    def _write(self) -> None:
        try:
            self._write_unwritten()
        except TryLater:
            raise
        except FileError:
            # The file was deleted, replaced or damaged under us. Memory has all that it takes to mend it.
            self._detach()
            self._write_unwritten()

    def _write_unwritten(self) -> None:
        if self._writer is None:
            self._writer, stored = self._attach()
            self._unwritten = {key for key, _ in stored.items() ^ self._texts.items()}
        if self._unwritten and not self._texts and not self._writer.is_new:
            self._writer.clear()
        else:
            self._writer.write({key: self._texts.get(key) for key in self._unwritten})
        self._unwritten.clear()

    def _fall_behind(self, error: FileError) -> None:
        if not self.behind:
            self._cannot_write(error)
        self.behind = True

    def _read(self, key: str | None = None) -> dict[str, str]:
        if self._writable:
            return self._texts
        try:
            return storage.read(self._path, key)
        except FileError as error:
            self._say(Level.ERROR, f"Unable to read the schedule history: {error}")
            return {}

    def _set(self, entry: Entry, build: Callable[[], Record]) -> bool:
        if not self._may_write():
            return False
        try:
            if not isinstance(entry, Entry):
                raise TypeError(f"expected an Entry, not {type(entry).__name__}")
            self._texts[entry.key] = labels.labelled(_encode(build()), self._labels.get(entry.key))
        except (AttributeError, OverflowError, TypeError, ValueError) as error:
            self._cannot_write(error)
            return False
        return self._changed([entry.key])

    def _move(self, old: str, new: str) -> None:
        project = self._labels.pop(old, None)
        if project and old in self._texts:
            self._texts[new], self._labels[new] = self._texts.pop(old), project
            self._unwritten.update((old, new))

    def _changed(self, keys: Iterable[str]) -> bool:
        self._unwritten.update(keys)
        return self._batches > 0 or self.flush()

    def _may_write(self) -> bool:
        if not self._writable:
            self._cannot_write("it is not open for writing; open it with write=True")
        return self._writable

    def _cannot_write(self, cause: object) -> None:
        self._say(Level.ERROR, f"Unable to write the schedule history: {cause}")

    def _say(self, level: Level, message: str) -> None:
        self._log.log(level, printable(message))


def _decode(text: str) -> Record:
    found: Record = json.loads(text)
    found.pop("project", None)
    return found


def _labels_in(texts: Mapping[str, str]) -> dict[str, Project]:
    return {key: project for key, text in texts.items() if (project := labels.label_of(text))}


def _or_now(timestamp: float | None) -> float:
    return time.time() if timestamp is None else timestamp
