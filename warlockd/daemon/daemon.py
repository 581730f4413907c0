"""The daemon: its services wired together, the order of a turn, and the way that it stops."""

import contextlib
import os
import signal

from warlockd import __version__
from warlockd.config.load import ConfigSource
from warlockd.config.resolve import find_obstacles
from warlockd.config.resolved import Config
from warlockd.daemon import locks
from warlockd.daemon.access import Access
from warlockd.daemon.api import requests
from warlockd.daemon.api.connection import Exchange
from warlockd.daemon.api.schedules import ScheduleApi
from warlockd.daemon.api.server import Handlers, Server
from warlockd.daemon.api.tasks import TaskApi
from warlockd.daemon.events import Events
from warlockd.daemon.health import Health
from warlockd.daemon.queue import Queue
from warlockd.daemon.reload import Reloader, log_problems
from warlockd.daemon.retention import Retention
from warlockd.daemon.scheduler import Scheduler
from warlockd.daemon.shared import Shared
from warlockd.daemon.supervisor import Supervisor
from warlockd.daemon.systemd import ServiceManager
from warlockd.engine.backlog import Backlog
from warlockd.errors import ConfigError, Unavailable, WarlockdError
from warlockd.execution.executor import Executor
from warlockd.execution.fork_server import GRACE
from warlockd.host.cgroups import CgroupTree
from warlockd.host.clock import Clock
from warlockd.host.log import Log
from warlockd.host.loop import Loop, Timer
from warlockd.model import Level, format_duration
from warlockd.protocol import new_ids
from warlockd.steps import Steps
from warlockd.store.sqlite.tasks import TaskStore


class Daemon:
    def __init__(
        self,
        source: ConfigSource,
        config: Config,
        clock: Clock,
        log_file: str | None = None,
        pidfile: str | None = None,
    ) -> None:
        """Ready to serve once this returns. Raises WarlockdError, with nothing disturbed, if it cannot be."""
        self.wants_restart = False
        self.loop = Loop(clock, self._log_fault)
        self._log = Log(self.loop, config.log_level)
        self._log_file = log_file
        self._source = source
        self._exit_timer = Timer(self.loop, self._interrupt)
        self._cleanup = contextlib.ExitStack()
        self._cleanup.callback(self.loop.close)
        self._cleanup.callback(self._log.close)
        is_logging_to_file = False
        try:
            self._cleanup.enter_context(locks.claim(config, pidfile))
            if log_file:
                self._log.use_file(log_file)
                is_logging_to_file = True
            self._start(config)
        except BaseException as error:
            if is_logging_to_file:  # After a restart, nobody may be reading standard error.
                self._log.log(Level.ERROR, f"Cannot start: {error}")
            self.close()
            if isinstance(error, OSError):
                raise WarlockdError(f"cannot start: {error}") from None
            raise

    @property
    def is_done(self) -> bool:
        return (
            self._supervisor.is_stopping and not self._supervisor.running and not self._executor.has_processes
        )

    def serve(self) -> None:
        try:
            while not self.is_done:
                self.loop.turn()
            self._log.log(Level.NOTICE, "Restarting" if self.wants_restart else "Stopped")
            self._log.flush()  # Before the locks go, so that no successor's line comes first.
        finally:
            self.close()

    def stop(self) -> None:
        """Starts nothing more, and gives runs `process.exit_wait`. Called again, it waits no longer."""
        if self._supervisor.is_stopping:
            self._interrupt()
            return
        wait, running = self._shared.config.exit_wait, len(self._supervisor.running)
        self._supervisor.is_stopping = True
        self._scheduler.stop()
        self._reloader.close()
        self._exit_timer.set(wait)
        self._shared.events.touch()
        self._manager.announce_stop(wait + 3 * GRACE, restarting=self.wants_restart)
        if running:
            self._log.log(
                Level.NOTICE, f"Stopping: waiting up to {format_duration(wait)} for {running} running"
            )

    def close(self) -> None:
        # Kept pending from here on, so that a restart neither loses one nor dies of it.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
        self._cleanup.close()

    def _start(self, config: Config) -> None:
        store = TaskStore(os.path.join(config.runtime_path, "tasks.db"), self._log.log)
        self._cleanup.callback(store.close)
        shared = self._shared = Shared(self.loop, self._log, store, Access(self.loop.clock, config), Events())
        backlog = Backlog(store)
        self._executor = Executor(self.loop, self._log, CgroupTree.delegated())
        self._supervisor = Supervisor(shared, self._executor, backlog)
        self._queue = Queue(shared, self._supervisor, backlog)
        self._scheduler = Scheduler(shared, self._supervisor)
        self._retention = Retention(shared)
        schedules = ScheduleApi(shared, self._scheduler)
        tasks = TaskApi(shared, self._queue, self._scheduler, schedules)
        health = Health(shared, self._queue, backlog, self._scheduler, schedules)
        self._manager = ServiceManager(self.loop, health.line)
        [instance] = new_ids(1)  # Tells one start from the next, where a restart keeps the pid.
        own: Handlers = {
            requests.Ping: lambda *_: {"version": __version__, "pid": os.getpid(), "instance": instance},
            requests.Status: lambda exchange, _: health.answer(exchange),
            requests.Reload: self._on_reload,
            requests.Stop: self._on_stop,
            requests.Restart: self._on_restart,
        }
        self._server = Server(
            self.loop, self._log, shared.access, config.socket_path, tasks.handlers | schedules.handlers | own
        )
        self._cleanup.callback(self._server.close)
        self.loop.on_signal(signal.SIGTERM, self._on_signal)
        self.loop.on_signal(signal.SIGINT, self._on_signal)
        self.loop.on_signal(signal.SIGHUP, self._on_hangup)

        log_problems(self._log, config, "left out")
        with contextlib.suppress(Unavailable):  # The store has said what is wrong.
            self._queue.recover()
        self._scheduler.start()
        self._cleanup.callback(self._scheduler.close)
        self._reloader = Reloader(
            self.loop, self._log, self._source, lambda: shared.config, self._apply_config
        )
        self._cleanup.callback(self._reloader.close)
        self._retention.review()
        self._order_turn()
        self._log.log(
            Level.NOTICE,
            f"warlockd {__version__} is ready on {config.socket_path}, with {len(self._scheduler.schedules)} "
            f"schedules from {config.file or 'no config file'} ({config.environment})",
        )
        self.loop.turn(block=False)
        self._manager.announce_ready()

    def _order_turn(self) -> None:
        """A start is on disk before its process gets the task, and an answer before its client gets it."""
        self.loop.turn_enders += [
            self._scheduler.dispatch,
            self._queue.dispatch,
            self._sync,
            self._supervisor.launch,
            self._server.flush,
            self._reconcile,
            self._retention.notice_growth,
            self._log.flush,
        ]

    def _sync(self) -> None:
        try:
            if self._shared.store.database.sync():
                self._manager.refresh_status()
        except Unavailable as error:
            self._log.log(Level.ERROR, f"Cannot sync: {error}")
            self._server.retract()

    def _reconcile(self) -> None:
        if self._supervisor.is_stopping and not self._supervisor.running:
            self._executor.retire_all()
        self._executor.reconcile()

    def _on_hangup(self) -> None:
        self._reopen_files()
        if not self._supervisor.is_stopping:
            self._reloader.request()

    def _reopen_files(self) -> None:
        self._server.restore_socket()
        if self._log_file:
            try:
                self._log.use_file(self._log_file)
            except OSError as error:
                self._log.log(Level.ERROR, f"Cannot reopen {self._log_file}: {error.strerror}")

    def _apply_config(self, config: Config) -> Steps[str]:
        yield
        self._shared.access.config = config
        self._shared.events.touch()
        self._log.level = self._shared.config.log_level
        self._shared.access.refresh()
        with self._manager.reloading():
            self._retention.review()
            return self._scheduler.reload()

    def _on_reload(self, exchange: Exchange, request: requests.Reload) -> object:
        self._shared.access.require_admin(exchange.caller, "reload the daemon")
        if self._supervisor.is_stopping:
            raise Unavailable("the daemon is stopping")
        self._reopen_files()
        return self._reloader.reload()

    def _on_stop(self, exchange: Exchange, request: requests.Stop) -> object:
        self._shared.access.require_admin(exchange.caller, "stop the daemon")
        self._call_off_restart()
        if not self._supervisor.is_stopping:
            self.stop()
        return {"socket": self._shared.config.socket_path}

    def _on_restart(self, exchange: Exchange, request: requests.Restart) -> object:
        self._shared.access.require_admin(exchange.caller, "restart the daemon")
        if self._supervisor.is_stopping and not self.wants_restart:
            raise WarlockdError("the daemon is stopping: start it again once it has")
        config = self._source.preview()
        if obstacles := find_obstacles(config):
            raise ConfigError("\n".join(map(str, obstacles)))
        if not self.wants_restart:
            self.wants_restart = True
            self.stop()
        return {"socket": config.socket_path, "problems": list(map(str, config.problems))}

    def _on_signal(self) -> None:
        self._call_off_restart()
        self.stop()

    def _call_off_restart(self) -> None:
        if self.wants_restart:
            self.wants_restart = False
            self._manager.announce_stop(self._shared.config.exit_wait + 3 * GRACE, restarting=False)

    def _interrupt(self) -> None:
        self._exit_timer.cancel()
        self._supervisor.interrupt_all()

    def _log_fault(self, error: Exception) -> None:
        import traceback

        self._log.log(Level.ERROR, f"Internal error, which is a bug in warlockd: {error!r}")
        self._log.quote(Level.ERROR, "warlockd", "".join(traceback.format_exception(error)).splitlines())
