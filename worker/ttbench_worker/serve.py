"""A worker's process: Celery's consumer, the timer, the heartbeat, and an orderly end."""

import logging
import signal
import time
from collections.abc import Callable
from queue import Empty, SimpleQueue
from threading import Event, Thread

from celery import Celery

from ttbench import wakeups
from ttbench.errors import TTBenchError, Unavailable
from ttbench.hardware import Description
from ttbench_migrations import require_current
from ttbench_store import workers
from ttbench_store.database import Database, RetryingStore
from ttbench_store.upkeep import Janitor
from ttbench_worker.commands.host import REMEDY, CommandHost
from ttbench_worker.devices import specs
from ttbench_worker.devices.device import Device
from ttbench_worker.errors import ChipInUse, DeviceBusy, DiskFull, ExecutorFailed, NoSandbox
from ttbench_worker.executor.supervisor import ExecutorSupervisor
from ttbench_worker.settings import WorkerSettings
from ttbench_worker.worker import Worker

log = logging.getLogger(__name__)

_STALL_S = 5  # its transactions take milliseconds, and one of them holds up every claim
_LEAVING_S = 100  # longer than the signals that stop a card's executor take

_BUSY_RETRY_S = 5


def serve(
    device: Device, settings: WorkerSettings, on_ready: Callable[[], None] | None = None
) -> None:
    """Serve the device until a signal, or the idle limit. A second signal stops the case now."""
    supervisor = ExecutorSupervisor(device, settings, settings.supervisor_options)
    supervisor.hold()
    store = RetryingStore(Database(settings.database, stall_s=_STALL_S))
    require_current(store.database)
    app, queue = wakeups.celery_app(settings.broker), wakeups.queue_name(device.identity)
    wakeups.prepare_queue(app, queue)
    worker, registration = register_worker(store, supervisor, settings)
    log.info("serving %s", registration.device)

    threads = _Threads()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: threads.endings.put(None))
    janitor = Janitor(store.database)
    heartbeat = threads.repeat(worker.beat, min(1, settings.lease_s / 5))
    threads.repeat(janitor.sweep, settings.lease_s / 5)
    threads.repeat(worker.tick, settings.poll_s)
    threads.repeat(lambda: _consume(app, queue, threads.guarded(worker.look_for_work)), 1)
    if on_ready:
        on_ready()

    failure = _await_end(threads, worker, settings.idle_exit_s)
    log.info("stopping")
    grace_s = 0 if failure else settings.stop_grace_s

    def leave() -> None:
        worker.stop(grace_s)
        threads.finish.set()
        heartbeat.join()  # or a last beat could make the device look alive again
        store.write(workers.leave, registration)

    leaving = Thread(target=leave, daemon=True)
    leaving.start()
    deadline = time.monotonic() + grace_s + _LEAVING_S  # the database may never answer
    while leaving.is_alive() and time.monotonic() < deadline:
        leaving.join(0.1)
        if not threads.endings.empty():
            worker.interrupt()
    if failure:
        raise failure


def _await_end(threads: "_Threads", worker: Worker, idle_exit_s: float | None) -> Exception | None:
    while idle_exit_s is None or worker.idle_s <= idle_exit_s:
        try:
            return threads.endings.get(timeout=0.5)
        except Empty:
            continue
    return None


def _consume(app: Celery, queue: str, look_for_work: Callable[[], None]) -> None:
    """Run Celery's worker. The timer finds the work while it is down, so no fault here is fatal."""
    app.set_current()
    app.task(name=wakeups.TASK, shared=False)(look_for_work)
    controller = app.WorkController(
        hostname=queue,
        queues=[queue],
        pool_cls="solo",
        concurrency=1,
        without_gossip=True,
        without_heartbeat=True,
        without_mingle=True,
    )
    controller.start()


class _Threads:
    """Background threads, and a queue of what ends them: None for a signal, or an error."""

    def __init__(self) -> None:
        self.endings: SimpleQueue[Exception | None] = SimpleQueue()  # safe in a signal handler
        self.finish = Event()

    def guarded(self, call: Callable[[], None]) -> Callable[[], None]:
        def guarded_call() -> None:
            try:
                call()
            except Unavailable as error:
                log.debug("%s", error)
            except TTBenchError as error:
                self.endings.put(error)
            except Exception:
                log.exception("unexpected fault")

        return guarded_call

    def repeat(self, call: Callable[[], None], pause_s: float) -> Thread:
        def loop() -> None:
            while not self.finish.is_set():
                self.guarded(call)()
                self.finish.wait(pause_s)

        thread = Thread(target=loop, daemon=True)
        thread.start()
        return thread


# Taking a device into service.


def register_worker(
    store: RetryingStore, supervisor: ExecutorSupervisor, settings: WorkerSettings
) -> tuple[Worker, workers.Registration]:
    """Describe the device and register it. The caller holds its locks."""
    device = supervisor.device
    runtimes, probe_reason = _describe(store, supervisor, settings.require_open)
    commands, no_commands = _command_host(settings, supervisor)
    registration = store.write(
        workers.register,
        name=device.name,
        identity=device.identity,
        spec=device.spec,
        aliases=device.aliases,
        runtimes=runtimes,
        lease_s=settings.lease_s,
        probe_reason=probe_reason,
        commands=commands is not None,
        no_commands=no_commands,
        pool=specs.pool_of(device, settings),
    )
    return Worker(store, registration, supervisor, runtimes, settings, commands), registration


def _command_host(
    settings: WorkerSettings, supervisor: ExecutorSupervisor
) -> tuple[CommandHost | None, str | None]:
    """With no working sandbox, the worker runs its other jobs, and commands are told why not."""
    if not settings.commands or supervisor.device.kind == "mock":
        return None, None
    try:
        return CommandHost(settings, supervisor), None
    except NoSandbox as error:
        log.info("commands are refused, as there is no sandbox: %s", error)
        return None, f"the worker has no sandbox: {error}. {REMEDY}"


def _describe(
    store: RetryingStore, supervisor: ExecutorSupervisor, require_open: bool
) -> tuple[dict[str, Description], str | None]:
    """The device under each runtime. A known card that is lent out, quarantined, busy or broken
    keeps its stored description, so that it is listed with its state; the text then says why
    it needs a probe."""
    stored, status = store.read(workers.known, supervisor.device.identity) or ({}, None)
    stored = {name: stored[name] for name in supervisor.runtimes if name in stored}
    if status and (status.reserved or status.held_by or status.condition == "quarantined"):
        return stored, None
    while True:
        try:
            # The default runtime is opened last, and stays open.
            return {name: supervisor.open(name) for name in reversed(supervisor.runtimes)}, None
        except (DeviceBusy, ExecutorFailed) as failure:
            if require_open:
                raise
            is_passing = isinstance(failure, ChipInUse | DiskFull)
            if stored and (supervisor.device.kind == "card" or is_passing):
                return stored, str(failure)
            if not isinstance(failure, DeviceBusy):
                raise
            log.warning("%s; waiting for it", failure)
            time.sleep(_BUSY_RETRY_S)
