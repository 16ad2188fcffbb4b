"""Recovery that any API or worker may do, at any time."""

import time
from datetime import datetime, timedelta

from sqlalchemy import select

from ttbench.errors import Unavailable
from ttbench_store import files
from ttbench_store.database import Database, Session, now
from ttbench_store.devices import reservations
from ttbench_store.jobs import leases, lifecycle, storage
from ttbench_store.tables.devices import DeviceRow, takes_work
from ttbench_store.tables.jobs import JobRow
from ttbench_store.users import shares

# After an outage or a step of the clock, every lease looks expired. Workers get this long to renew.
OUTAGE_GRACE_S = 10


class Janitor:
    def __init__(
        self,
        database: Database,
        keep_logs: timedelta | None = None,
        keep_files: timedelta | None = None,
    ) -> None:
        """Only a janitor that is told how long to keep things, as an API's is, deletes any."""
        self._database, self._keep_logs, self._keep_files = database, keep_logs, keep_files
        self._not_before = 0.0
        self._clocks: tuple[datetime, float] | None = None  # at the last sweep

    def sweep(self) -> None:
        try:
            with self._database.write() as session:
                moment = now(session)  # fails while an outage lasts, which renews the grace
                if self._clocks and shares.clock_step(*self._clocks, moment):
                    self._not_before = time.monotonic() + OUTAGE_GRACE_S
                self._clocks = moment, time.monotonic()
                if time.monotonic() >= self._not_before:
                    recover(session)
                if self._keep_logs:
                    lifecycle.prune_logs(session, moment - self._keep_logs)
                    storage.free_blobs(session)
            if self._keep_files:
                with self._database.write() as session:
                    files.expire(session, self._keep_files)
        except Unavailable:
            self._not_before = time.monotonic() + OUTAGE_GRACE_S
            raise


def recover(session: Session) -> None:
    """Requeue the jobs of lost workers, end what was lent, and free jobs from lost devices."""
    time = now(session)
    expired = select(JobRow).where(JobRow.state == "running", JobRow.held_until < time)
    for job in session.scalars(expired.with_for_update(key_share=True, skip_locked=True)).all():
        lifecycle.lose_lease(session, job, time)
    reservations.expire(session, time)
    leases.expire(session, time)

    serving = select(DeviceRow.name).where(takes_work(time))
    stranded = select(JobRow).where(
        JobRow.resumes_on.not_in(serving),
        JobRow.resumes_on.is_not(None),
        JobRow.width.is_(None),  # a gang moves by itself while its mesh is out of service
    )
    for job in session.scalars(stranded.with_for_update(key_share=True, skip_locked=True)).all():
        job.resumes_on = None
        job.lane = lifecycle.lane_of(job)
