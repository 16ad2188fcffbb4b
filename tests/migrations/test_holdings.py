"""The migration that finds the holders of long patterns gives those that today's code records."""

from contextlib import closing

from sqlalchemy import select

from tests.support.migrations import copy_as_of
from tests.support.queue import Queue
from ttbench_migrations import upgrade
from ttbench_store.database import Database
from ttbench_store.jobs import service as jobs
from ttbench_store.tables.jobs import HoldingRow

BEFORE = "0004"


def holders(database):
    columns = [each for each in HoldingRow.__table__.c if each.name != "id"]
    with database.read() as session:
        return set(session.execute(select(*columns).where(HoldingRow.digest.is_not(None))))


def test_results_and_waiting_jobs_hold_their_patterns(database_url, tmp_path):
    def cases(*firsts):
        return [{"pattern": list(range(first, first + 2000)), "count": 1} for first in firsts]

    with closing(Database(f"sqlite:///{tmp_path}/today.db")) as today:
        upgrade(today)
        queue = Queue(today)
        registration, ann = queue.add_device(), queue.add_user("ann")
        queue.submit(cases=cases(0, 1))
        queue.finish(registration, queue.claim(registration))
        queue.write(jobs.cancel, queue.submit(cases=cases(2)), ann)
        queue.submit(cases=cases(3, 4, 3))
        queue.submit(cases=cases(4), target={"each": True})
        expected = holders(today)
        with closing(Database(database_url)) as earlier:
            copy_as_of(BEFORE, today, earlier)
            upgrade(earlier)
            assert holders(earlier) == expected
    assert len(expected) == 5
