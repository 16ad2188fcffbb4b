"""Looking for changes in the background, as results arrive.

The work is done in a process of its own, as a large job leaves thousands of lines to analyse and
a thread would slow every request meanwhile. It starts when a line first needs it. It waits while
this API imports a file, whose every batch would have the same lines analysed again.
"""

import asyncio
import logging
import multiprocessing
from collections.abc import Sized
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from functools import cache

from ttbench.errors import Unavailable
from ttbench_store.database import Database
from ttbench_store.results import detection
from ttbench_store.results.staging import end_with_parent

log = logging.getLogger(__name__)

_POLL_S = 2


async def keep_detecting(database: Database, url: str, imports: Sized) -> None:
    while True:
        pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), end_with_parent)
        try:
            await _serve(pool, database, url, imports)
        except BrokenExecutor:
            log.warning("the process that looks for changes ended, and will be replaced")
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


async def _serve(pool: ProcessPoolExecutor, database: Database, url: str, imports: Sized) -> None:
    loop = asyncio.get_running_loop()
    while True:
        await asyncio.sleep(_POLL_S)
        try:
            left = await asyncio.to_thread(_pending, database)
            while left and not imports:
                left = await loop.run_in_executor(pool, _catch_up, url)
        except Unavailable as error:
            log.debug("%s", error)  # upkeep reports an outage
        except BrokenExecutor:
            raise
        except Exception:
            log.exception("could not look for changes")


def _pending(database: Database) -> int:
    with database.glance() as session:
        return detection.pending(session)


def _catch_up(url: str) -> int:
    return detection.catch_up(_database(url))


_database = cache(Database)
