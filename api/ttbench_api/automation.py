"""The loop that does what has become due, such as starting a bisection's next experiment.

Every API runs it, so each task must be safe beside itself in another process.
"""

import asyncio
import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ttbench.errors import Unavailable
from ttbench_api.child import Child
from ttbench_api.settings import ApiSettings
from ttbench_api.waker import Waker
from ttbench_store import bisections
from ttbench_store.database import Database, Session
from ttbench_store.schedules import explanations, firing

log = logging.getLogger(__name__)

_PAUSE_AFTER_ERROR_S = 5


@dataclass(frozen=True)
class Task:
    what: str  # follows "could not" in the log
    every_s: float
    is_due: Callable[[Session], object]  # a cheap look, in a thread
    # In the API's child, with `max_timeout_s` and the quota. It gives the jobs that it queued.
    work: Callable[[Database, float, int], Iterable[int]]


TASKS = [
    Task("advance bisections", 0.2, bisections.due, bisections.advance_due),
    Task("fire schedules", 1, firing.due, firing.fire_due),
    Task("explain changes", 1, explanations.due, explanations.advance_due),
]


async def run(database: Database, child: Child, waker: Waker, settings: ApiSettings) -> None:
    limits = settings.max_timeout_s, int(settings.quota_bytes)

    async def repeat(task: Task) -> None:
        while True:
            await asyncio.sleep(task.every_s)
            try:
                if await database.read_async(task.is_due):
                    for job_id in await child.run(task.work, *limits):
                        waker.wake_for(job_id)
            except Unavailable as error:
                log.debug("%s", error)  # upkeep reports an outage
            except Exception:
                log.exception("could not %s", task.what)
                await asyncio.sleep(_PAUSE_AFTER_ERROR_S)

    await asyncio.gather(*map(repeat, TASKS))
