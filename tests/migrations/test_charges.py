"""The migration that starts the ledger gives the charges that today's code records."""

from contextlib import closing
from dataclasses import replace

from sqlalchemy import select

from tests.support.migrations import copy_as_of
from tests.support.queue import CPU, Queue
from ttbench_migrations import upgrade
from ttbench_store.database import Database
from ttbench_store.tables.usage import ChargeRow

BEFORE = "0012"


def charges(database):
    columns = [each for each in ChargeRow.__table__.c if each.name != "id"]
    with database.read() as session:
        return session.execute(select(*columns).order_by(ChargeRow.job_id)).all()


def test_jobs_that_have_run_are_charged_for_all_their_chips(database_url, tmp_path):
    with closing(Database(f"sqlite:///{tmp_path}/today.db")) as today:
        upgrade(today)
        queue = Queue(today)
        queue.add_user("ann")
        mesh = queue.add_device("host/all", replace(CPU, mesh=(2, 4)))
        for device in (queue.add_device(), mesh):
            job_id = queue.submit(target={"device": device.device})
            claim = queue.claim(device)
            queue.age(job_id, claimed_at=90)
            queue.finish(device, claim, seconds=90)
        queue.submit(target={"device": "host/cpu"})
        expected = charges(today)
        with closing(Database(database_url)) as earlier:
            copy_as_of(BEFORE, today, earlier)
            upgrade(earlier)
            assert charges(earlier) == expected
    assert [(each.device, each.chips) for each in expected] == [("host/cpu", 1), ("host/all", 8)]
