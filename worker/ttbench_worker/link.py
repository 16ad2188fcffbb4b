"""A worker's line to the database."""

import logging
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Concatenate, ParamSpec, TypeVar

from ttbench.errors import Unavailable
from ttbench_store.database import Database, Session

P = ParamSpec("P")
T = TypeVar("T")

log = logging.getLogger(__name__)

_RETRY_S = 0.5


class Link:
    """Runs each store function in a transaction of its own, again and again through an outage,
    so that finished work is never lost."""

    def __init__(self, database: Database) -> None:
        self.database = database

    def read(
        self, query: Callable[Concatenate[Session, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        return _insist(self.database.read, lambda session: query(session, *args, **kwargs))

    def write(
        self, query: Callable[Concatenate[Session, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        return _insist(self.database.write, lambda session: query(session, *args, **kwargs))


def _insist(
    transaction: Callable[[], AbstractContextManager[Session]], query: Callable[[Session], T]
) -> T:
    warned = False
    while True:
        try:
            with transaction() as session:
                return query(session)
        except Unavailable as error:
            if not warned:
                log.warning("%s; waiting for it", error)
            warned = True
            time.sleep(_RETRY_S)
