"""The daemon: its parts wired together, the order of a turn, and the way that it stops."""

import contextlib
import os
import signal
from collections.abc import Callable
from functools import partial

from warlockd import __version__, replies
from warlockd.config.load import ConfigSource
from warlockd.config.resolve import find_obstacles
from warlockd.config.resolved import Config
from warlockd.daemon import locks, states
from warlockd.daemon.access import Access
from warlockd.daemon.api import requests
from warlockd.daemon.api.connection import Exchange
from warlockd.daemon.api.schedules import ScheduleApi
from warlockd.daemon.api.server import Handlers, Server
from warlockd.daemon.api.submissions import SubmitApi
from warlockd.daemon.api.tasks import TaskApi
from warlockd.daemon.events import Events
from warlockd.daemon.health import Health
from warlockd.daemon.reload import Reloader, log_problems
from warlockd.daemon.states import Effect, Event, State
from warlockd.daemon.supervisor import Supervisor
from warlockd.daemon.systemd import ServiceManager
from warlockd.daemon.unnamed_files import find_unnamed_files
from warlockd.engine.engine import Engine
from warlockd.errors import ConfigError, Unavailable, WarlockdError
from warlockd.execution import leftovers
from warlockd.execution.executor import Executor
from warlockd.execution.fork_server import GRACE
from warlockd.host.cgroups import CgroupTree
from warlockd.host.clock import Clock
from warlockd.host.libc import return_large_blocks
from warlockd.host.log import Log
from warlockd.host.loop import Loop, Timer
from warlockd.model import Level, format_duration
from warlockd.protocol import new_ids
from warlockd.steps import Steps
from warlockd.store.sqlite.store import SqliteStore


class Daemon:
    """Owns the loop, the config and every part that runs on them."""

    def __init__(
        self,
        source: ConfigSource,
        config: Config,
        clock: Clock,
        log_file: str | None = None,
        pidfile: str | None = None,
    ) -> None:
        """Ready to serve once this returns. Raises WarlockdError, with nothing disturbed, if it cannot be."""
        self.state = State.SERVING
        self._config = config
        self.loop = Loop(clock, self._log_fault)
        self._log = Log(self.loop, config.log_level)
        self._log_file = log_file
        self._source = source
        self._exit_timer = Timer(self.loop, partial(self._handle, Event.EXIT_WAIT_OVER))
        self._cleanup = contextlib.ExitStack()
        self._cleanup.callback(self.loop.close)
        self._cleanup.callback(self._log.close)
        is_logging_to_file = False
        try:
            self._cleanup.enter_context(locks.claim(config, pidfile))
            if log_file:
                self._log.use_file(log_file)
                is_logging_to_file = True
            self._start()
        except BaseException as error:
            if is_logging_to_file:  # After a restart, nobody may be reading standard error.
                self._log.log(Level.ERROR, f"Cannot start: {error}")
            self.close()
            if isinstance(error, OSError):
                raise WarlockdError(f"cannot start: {error}") from None
            raise

    @property
    def wants_restart(self) -> bool:
        return self.state in (State.RESTARTING, State.READY_TO_RESTART)

    def serve(self) -> None:
        try:
            while self.state not in (State.STOPPED, State.READY_TO_RESTART):
                self.loop.turn()
            self._log.log(Level.NOTICE, "Restarting" if self.wants_restart else "Stopped")
            self._log.flush()  # The locks are still held, so no successor's line can come first.
        finally:
            self.close()

    def close(self) -> None:
        # Signals are kept pending from here on, so that a restart neither loses one nor dies of it.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
        self._cleanup.close()

    def _start(self) -> None:
        loop, log, clock = self.loop, self._log, self.loop.clock
        config: Callable[[], Config] = partial(getattr, self, "_config")  # A task calls this many times.
        return_large_blocks()
        if count := leftovers.take_over(config().runtime_path):
            log.log(Level.WARN, f"Killed {count} of the last start's processes, which were still running")
        self._manager = ServiceManager(loop, lambda: health.line())
        path = os.path.join(config().runtime_path, "tasks.db")
        store = self._store = SqliteStore(path, log.log, self._announce_upgrade)
        self._cleanup.callback(store.close)
        access = self._access = Access(clock, config)
        events = self._events = Events()
        engine = self._engine = Engine(store, config, access, clock, log)
        self._cleanup.callback(engine.close)
        self._executor = Executor(loop, log, CgroupTree.delegated())
        supervisor = self._supervisor = Supervisor(
            engine.queue, self._executor, events, access, config, loop, log, store.environment
        )
        engine.queue.observers.insert(0, supervisor)

        submit_api = SubmitApi(engine, supervisor.prepare, events, access, config, clock)
        schedule_api = ScheduleApi(engine, events, access, config, clock)
        task_api = TaskApi(engine, store, supervisor, schedule_api, events, access, config, loop)
        health = Health(engine, store, supervisor.metrics, schedule_api, config, loop, log)
        [instance] = new_ids(1)  # This tells one start from the next, since a restart keeps the pid.
        handlers: Handlers = {
            **task_api.handlers,
            **schedule_api.handlers,
            requests.Submit: submit_api.submit,
            requests.Ping: lambda *_: {"version": __version__, "pid": os.getpid(), "instance": instance},
            requests.Status: lambda exchange, _: health.report(exchange.caller),
            requests.Reload: self._on_reload,
            requests.Stop: self._on_stop,
            requests.Restart: self._on_restart,
        }
        self._server = Server(loop, log, access, config().socket_path, handlers)
        self._cleanup.callback(self._server.close)
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.on_signal(number, partial(self._handle, Event.SIGNAL))
        loop.on_signal(signal.SIGHUP, self._on_hangup)

        log_problems(log, config(), "left out")
        engine.start()
        loop.step_listeners.append(engine.follow_step)
        self._reloader = Reloader(loop, log, self._source, config, self._apply_config)
        self._cleanup.callback(self._reloader.close)
        # A start is on disk before its process gets the task, and an answer before its client gets it.
        loop.turn_enders += [
            engine.advance,
            self._flush_store,
            supervisor.launch,
            self._server.flush,
            engine.tidy,
            self._reconcile,
            log.flush,
        ]
        count = len(engine.scheduler.schedules)
        log.log(
            Level.NOTICE,
            f"warlockd {__version__} is ready on {config().socket_path}, with {count} "
            f"schedules from {config().file or 'no config file'} ({config().environment})",
        )
        loop.turn(block=False)
        self._manager.announce_ready()

    def _announce_upgrade(self, version: int) -> None:
        self._log.log(Level.NOTICE, f"Upgrading the task store from format version {version}")
        self._log.flush()
        self._manager.allow_slow_start()

    def _flush_store(self) -> None:
        try:
            if self._store.flush() or self._store.error:
                self._manager.refresh_status()
        except Unavailable as error:
            self._log.log(Level.ERROR, f"Cannot sync: {error}")
            self._server.retract()

    def _reconcile(self) -> None:
        """Does what no client or run is waiting for, and sets the time of the next turn."""
        self.loop.wake_after(self._engine.delay)
        is_drained = self.state is not State.SERVING and not self._engine.queue.running
        if is_drained:
            self._executor.retire_all()
        self._executor.reconcile()
        if is_drained and not self._executor.has_processes and not self._reloader.is_applying:
            self._handle(Event.DRAINED)

    def _handle(self, event: Event) -> None:
        self.state, effects = states.move(self.state, event)
        wait = self._config.exit_wait
        if Effect.DRAIN in effects:
            self._engine.stop()
            self._reloader.stop()
            self._exit_timer.set(wait)
            self._events.touch()
            if running := len(self._engine.queue.running):
                self._log.log(
                    Level.NOTICE, f"Stopping: waiting up to {format_duration(wait)} for {running} running"
                )
        if Effect.ANNOUNCE in effects:
            self._manager.announce_stop(wait + 3 * GRACE, restarting=self.wants_restart)
        if Effect.INTERRUPT in effects:
            self._exit_timer.cancel()
            self._engine.queue.is_interrupting = True
            self._supervisor.interrupt_all()

    def _on_hangup(self) -> None:
        self._reopen_files()
        if self.state is State.SERVING:
            self._reloader.request()

    def _reopen_files(self) -> None:
        self._server.restore_socket()
        if self._log_file:
            try:
                self._log.use_file(self._log_file)
            except OSError as error:
                self._log.log(Level.ERROR, f"Cannot reopen {self._log_file}: {error.strerror}")

    def _apply_config(self, config: Config) -> Steps[str]:
        self._config = config
        self._log.level = config.log_level
        self._access.refresh()
        with self._manager.reloading():
            changes = yield from self._engine.reload()
        self._events.touch()
        return changes

    def _on_reload(self, exchange: Exchange, request: requests.Reload) -> Steps[replies.Reloaded]:
        self._access.require_admin(exchange.caller, "reload the daemon")
        if self.state is not State.SERVING:
            raise Unavailable("the daemon is stopping")
        self._reopen_files()
        return self._reloader.reload()

    def _on_stop(self, exchange: Exchange, request: requests.Stop) -> replies.Stopping:
        self._access.require_admin(exchange.caller, "stop the daemon")
        self._handle(Event.STOP_REQUEST)
        return {"socket": self._config.socket_path}

    def _on_restart(self, exchange: Exchange, request: requests.Restart) -> Steps[replies.Restarting]:
        self._access.require_admin(exchange.caller, "restart the daemon")
        config = yield from self._reloader.preview()
        if obstacles := [*find_obstacles(config), *find_unnamed_files(config)]:
            raise ConfigError("\n".join(map(str, obstacles)))
        self._handle(Event.RESTART_REQUEST)
        if not self.wants_restart:
            raise WarlockdError("the daemon is stopping: start it again once it has")
        return {"socket": config.socket_path, "problems": list(map(str, config.problems))}

    def _log_fault(self, error: Exception) -> None:
        self._log.log(Level.ERROR, f"Internal error, which is a bug in warlockd: {error!r}")
        with contextlib.suppress(OSError):  # An import fails if no descriptor is free.
            import traceback

            self._log.quote(Level.ERROR, "warlockd", "".join(traceback.format_exception(error)).splitlines())
