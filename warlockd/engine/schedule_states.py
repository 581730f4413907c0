"""Finding each schedule's stored state, among those of every project that uses this runtime folder.

A state's key is also the series of its schedule's executions. It is the schedule's own key, unless another
project had that first: then `@` and a random word follow. So two projects never share a pause, an overlap or
an occurrence.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping

from warlockd.config.resolved import Config
from warlockd.host.log import Log
from warlockd.model import Level
from warlockd.protocol import new_ids
from warlockd.schedule.entry import Entry
from warlockd.store.changes import ForgetSchedule
from warlockd.store.interface import TaskStore
from warlockd.store.records import ScheduleState


def schedule_key(series: str) -> str:
    return series.partition("@")[0]


class ScheduleStates:
    """Gives each schedule the state that its project has left, or a new one."""

    def __init__(self, store: TaskStore, config: Callable[[], Config], log: Log) -> None:
        self._store = store
        self._config = config
        self._log = log
        self._known: set[str] = set()
        """The keys that may be in the store."""
        self._further_keys: defaultdict[str, list[str]] = defaultdict(list)

    def load(self, entries: Mapping[str, Entry], boot: str | None) -> dict[str, ScheduleState]:
        """Returns a state for each entry, and forgets the schedules that this project no longer has."""
        config, stored = self._config(), self._store.schedule_states()
        self._known = {*stored, *entries}
        for key in stored:
            if "@" in key:
                self._further_keys[schedule_key(key)].append(key)
        states = {key: self._choose(key, entry, stored) for key, entry in entries.items()}
        for message in dict.fromkeys(self._remarks(entries, states, stored)):
            self._log.log(Level.WARN, message)
        if not config.problems:
            unused = stored.keys() - {state.key for state in states.values()}
            # An `@boot` that has run must not run again if it is put back before the next boot.
            kept = {key for key in unused if boot and stored[key].boot == boot}
            gone = [key for key in unused - kept if config.owns(stored[key].project)]
            self._store.record(*map(ForgetSchedule, gone))
        return states

    def find(self, key: str, entry: Entry) -> ScheduleState:
        if key not in self._known and key not in self._further_keys:
            self._known.add(key)
            return ScheduleState(key)
        return self._choose(key, entry, self._store.schedule_states(self._candidates(key)))

    def _remarks(
        self,
        entries: Mapping[str, Entry],
        states: Mapping[str, ScheduleState],
        stored: Mapping[str, ScheduleState],
    ) -> Iterator[str]:
        """The daemon cannot tell a project that has moved from another, so it says what it has assumed."""
        for key, state in states.items():
            project, other = self._config().projects[entries[key].app], stored.get(key)
            if state.key not in stored and other and other.project:
                yield (
                    f"Schedules of the app {project.app} start afresh, since the pauses and history under "
                    f"their names are the project {other.project.path}'s. If that has only moved, "
                    "make its old path a link to its new folder, and go back to that app.path"
                )
            elif state.project and not project.path and state.project.home != project.home:
                yield (
                    f"Schedules of the app {project.app} go on with the pauses and history left by "
                    f"the config in {state.project.home or 'another folder'}. "
                    "If that is another project, set app.path in both"
                )

    def _candidates(self, key: str) -> list[str]:
        return [key, *self._further_keys.get(key, ())]

    def _choose(self, key: str, entry: Entry, stored: Mapping[str, ScheduleState]) -> ScheduleState:
        project = self._config().projects[entry.app]
        found = [stored[each] for each in self._candidates(key) if each in stored]
        if usable := [state for state in found if project.may_adopt(state.project)]:
            return max(usable, key=lambda state: (state.project == project, _last_active(state)))
        if not found:
            return ScheduleState(key)
        self._further_keys[key].append(further := f"{key}@{new_ids(1)[0]}")
        return ScheduleState(further)


def _last_active(state: ScheduleState) -> float:
    return state.mark.handled_through if state.mark else 0
