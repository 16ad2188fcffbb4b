"""Store functions from async routes: each in a thread, with a session of its own."""

from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

from fastapi.concurrency import run_in_threadpool

from ttbench_store.database import Database, Session

P = ParamSpec("P")
T = TypeVar("T")


async def ask(
    database: Database,
    query: Callable[Concatenate[Session, P], T],
    *args: P.args,
    **kwargs: P.kwargs,
) -> T:
    def read() -> T:
        with database.glance() as session:
            return query(session, *args, **kwargs)

    return await run_in_threadpool(read)


async def tell(
    database: Database,
    change: Callable[Concatenate[Session, P], T],
    *args: P.args,
    **kwargs: P.kwargs,
) -> T:
    def write() -> T:
        with database.write() as session:
            return change(session, *args, **kwargs)

    return await run_in_threadpool(write)
