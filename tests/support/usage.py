"""Jobs that ran in the past, for reports of usage."""

from datetime import timedelta

from ttbench_store.jobs import lifecycle
from ttbench_store.tables.jobs import JobRow


def ran(queue, user, device, start, seconds, waited_s, **job):
    """Submit a job, and end it as if it had waited and then held the device from `start`."""
    job_id, end = queue.submit(user, **job), start + timedelta(seconds=seconds)
    with queue.database.write() as session:
        row = session.get(JobRow, job_id)
        row.state, row.device, row.held_until = "running", device, end
        row.submitted_at = start - timedelta(seconds=waited_s)
        row.started_at = row.claimed_at = start
        lifecycle.end(session, row, end, "succeeded")
