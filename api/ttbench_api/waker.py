"""Waking workers through Celery, after a commit and off the request's path."""

import logging
import time
from collections.abc import Iterable
from queue import Empty, SimpleQueue
from threading import Thread

from ttbench import wakeups
from ttbench_store.database import Database
from ttbench_store.jobs import queue

log = logging.getLogger(__name__)

_HEAD_START_S = 0.25
_BATCH = 500
_PRUNE_EVERY = 200  # rounds


class Waker:
    """Wakes the warmest idle device for a job. If the job still waits after that device's head
    start, wakes every other. A wake-up that fails costs only the wait for the workers' timers."""

    def __init__(self, database: Database, broker: str) -> None:
        self._database = database
        self._app = wakeups.celery_app(broker, publisher=True)
        self._submitted: SimpleQueue[int | None] = SimpleQueue()
        self._failing = False
        self._thread = Thread(target=self._run, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._submitted.put(None)
        self._thread.join(timeout=5)

    def wake_for(self, job_id: int) -> None:
        self._submitted.put(job_id)

    def _run(self) -> None:
        due: dict[int, float] = {}
        rounds = 0
        while None not in (new := self._take(min(due.values(), default=None))):
            now = time.monotonic()
            fresh = [job_id for job_id in new if job_id is not None]
            late = [job_id for job_id, when in due.items() if when <= now]
            due = {job_id: when for job_id, when in due.items() if when > now}
            due |= dict.fromkeys(fresh, now + _HEAD_START_S)
            rounds += 1
            try:
                self._publish(self._choose(fresh, late))
                if rounds % _PRUNE_EVERY == 0:
                    wakeups.prune_delivered(self._app)
            except Exception as error:
                if not self._failing:
                    log.warning("could not wake a worker, so its timer will: %s", error)
                self._failing = True

    def _take(self, until: float | None) -> list[int | None]:
        try:
            taken = [self._submitted.get(timeout=until and max(until - time.monotonic(), 0))]
        except Empty:
            return []
        while len(taken) < _BATCH and not self._submitted.empty():
            taken.append(self._submitted.get())
        return taken

    def _choose(self, fresh: list[int], late: list[int]) -> set[str]:
        chosen: set[str] = set()
        with self._database.autocommit() as session:
            for devices in queue.idle_devices_for(session, fresh) if fresh else []:
                chosen.update([device for device in devices if device not in chosen][:1])
            for devices in queue.idle_devices_for(session, late) if late else []:
                chosen.update(devices)
        return chosen

    def _publish(self, devices: Iterable[str]) -> None:
        for identity in devices:
            self._app.send_task(wakeups.TASK, queue=wakeups.queue_name(identity))
            self._failing = False
