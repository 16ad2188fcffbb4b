"""One poller that serves every request that waits for news of a job."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Mapping

from ttbench.errors import Unavailable
from ttbench.models.jobs import Job
from ttbench_store.database import Database
from ttbench_store.jobs import service as jobs

log = logging.getLogger(__name__)

_PAUSE_S = 0.02
_PAUSES_PER_QUERY = 5  # so that a slow database is asked less often

Waiters = dict[asyncio.Future[Job], jobs.Version]  # those of one job, and what each has seen


class Watcher:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._waiters: dict[int, Waiters] = defaultdict(dict)
        self._wanted = asyncio.Event()

    async def next_change(self, job: Job, seconds: float) -> Job | None:
        """The job, once it differs from this. None if it has not after `seconds`."""
        future: asyncio.Future[Job] = asyncio.get_running_loop().create_future()
        self._waiters[job.id][future] = jobs.version_of(job)
        self._wanted.set()
        try:
            await asyncio.wait([future], timeout=seconds)
            return future.result() if future.done() else None
        finally:
            del self._waiters[job.id][future]
            if not self._waiters[job.id]:
                del self._waiters[job.id]

    async def until_ended(self, job: Job, seconds: float) -> Job:
        deadline = time.monotonic() + seconds
        while not job.ended and (left := deadline - time.monotonic()) > 0:
            job = await self.next_change(job, left) or job
        return job

    async def run(self) -> None:
        while True:
            if not self._waiters:
                self._wanted.clear()
                await self._wanted.wait()
            # Only those who waited before the query get its answer: for others it may be stale.
            asked = {job_id: dict(waiters) for job_id, waiters in self._waiters.items()}
            began = time.monotonic()
            try:
                _deliver(asked, await asyncio.to_thread(self._changed, asked))
            except Unavailable:
                await asyncio.sleep(0.5)
            except Exception:
                log.exception("could not read the jobs that clients wait for")
            await asyncio.sleep(min(_PAUSE_S + _PAUSES_PER_QUERY * (time.monotonic() - began), 1))

    def _changed(self, asked: Mapping[int, Waiters]) -> list[Job]:
        with self._database.autocommit() as session:
            versions = jobs.versions(session, asked.keys())
            changed = [
                key for key, version in versions.items() if set(asked[key].values()) != {version}
            ]
            return jobs.get_many(session, changed) if changed else []


def _deliver(asked: Mapping[int, Waiters], changed: list[Job]) -> None:
    for job in changed:
        for future, version in asked[job.id].items():
            if version != jobs.version_of(job) and not future.done():
                future.set_result(job)
