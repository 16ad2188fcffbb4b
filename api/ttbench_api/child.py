"""The API's child process, which does whatever takes much memory or processor time.

That is reading large jobs, importing large files and looking for changes. In a thread, such work
would slow every request. The child does one task at a time under a limit of memory, so the API's
memory is bounded however many requests wait, and those that wait hold no thread.
"""

import logging
import multiprocessing
import resource
import signal
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, Concatenate, ParamSpec, TypeVar

import psutil
from anyio import CapacityLimiter, to_thread

from ttbench.disks import complaint_of_room
from ttbench.errors import TooLarge, TTBenchError, Unavailable
from ttbench_store.database import Database

log = logging.getLogger(__name__)

STOPPED = (
    "the process that read it was stopped, perhaps after storing some of it. Send it again: an "
    "import skips what is stored, and so does a job that has an Idempotency-Key"
)
_EXIT_WAIT_S = 1

P = ParamSpec("P")
T = TypeVar("T")


class Child:
    def __init__(self, database: Database, database_url: str, memory_bytes: int) -> None:
        self._database, self._url, self._memory_bytes = database, database_url, memory_bytes
        self._turns = CapacityLimiter(1)  # first come, first served
        self._in_use = threading.Lock()  # a cancelled request leaves its thread running
        self._process: BaseProcess | None = None  # started when it is first needed

    async def run(
        self, task: Callable[Concatenate[Database, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        result: T = await to_thread.run_sync(
            partial(self._call, task, args, kwargs), limiter=self._turns
        )
        return result

    def stop(self) -> None:
        if process := self._process:
            process.kill()
            process.join()

    def _call(self, *task: object) -> Any:
        with self._in_use:
            if not (self._process and self._process.is_alive()):
                self._start()
            try:
                self._pipe.send(task)
                result, error = self._pipe.recv()
            except (EOFError, OSError):
                result, error = None, self._cause_of_death()
        if isinstance(error, MemoryError):
            raise TooLarge(
                f"reading it takes more than the {self._memory_bytes:,} bytes of memory that the "
                "service allows: split it, or ask an admin to raise TTBENCH_READER_MEMORY_BYTES"
            )
        if isinstance(error, Unavailable) and complaint_of_room(str(error)):
            self._database.note_full_disk()
        if error:
            raise error
        return result

    def _cause_of_death(self) -> Exception:
        assert self._process is not None
        self._process.join(_EXIT_WAIT_S)
        self.stop()
        log.warning("the child process ended with status %s", self._process.exitcode)
        if self._process.exitcode == -signal.SIGABRT:  # how compiled libraries meet the limit
            return MemoryError()
        return Unavailable(STOPPED)

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        arguments = theirs, self._url, self._memory_bytes
        self._process = context.Process(target=_serve, args=arguments, daemon=True)
        with theirs:
            self._process.start()


def _serve(pipe: Connection, url: str, memory_bytes: int) -> None:
    """Answer tasks until the API is gone."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the API to act on
    import_module("ttbench_api.app")  # libraries reserve memory as they load, and barely use it
    limit = psutil.Process().memory_info().data + memory_bytes
    _, ceiling = resource.getrlimit(resource.RLIMIT_DATA)
    if ceiling == resource.RLIM_INFINITY or limit < ceiling:
        resource.setrlimit(resource.RLIMIT_DATA, (limit, ceiling))
    database = Database(url)
    with suppress(EOFError, ConnectionError):
        while True:
            pipe.send(_outcome(database, *pipe.recv()))
            database.close()  # a connection keeps buffers as large as any pattern that it carried


def _outcome(
    database: Database, task: Callable[..., T], args: Any, kwargs: Any
) -> tuple[T | None, Exception | None]:
    try:
        return task(database, *args, **kwargs), None
    except MemoryError:  # the process goes on, as it may be halfway through another's import
        return None, MemoryError()
    except TTBenchError as error:
        return None, error
    except Exception:  # it may not survive pickling, and its traceback would not
        return None, RuntimeError(traceback.format_exc())
