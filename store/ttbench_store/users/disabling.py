"""Disabling a user, which ends all that they hold or wait for, and enabling them again."""

from sqlalchemy import select, update

from ttbench.models.users import User
from ttbench_store.database import Session, now, serialise
from ttbench_store.devices import reservations
from ttbench_store.jobs import service as jobs
from ttbench_store.tables.devices import DeviceRow
from ttbench_store.tables.jobs import JobRow
from ttbench_store.users import audit
from ttbench_store.users import service as users


def disable(session: Session, name: str, actor: str) -> User:
    """Queued jobs end now, and a running one when its worker has stopped it. Results stay."""
    users.require_another_admin(session, name)
    serialise(session, "claims")  # meanwhile no job of theirs starts, and they reserve nothing
    # A worker locks a job or a device before its user, so the same order avoids a deadlock.
    theirs = (JobRow.user == name) & (JobRow.role == "run")
    jobs.lock_unended(session, theirs)
    reserved = select(DeviceRow).where(DeviceRow.reserved_by == name).order_by(DeviceRow.name)
    lent = session.scalars(reserved.with_for_update()).all()
    users.set_disabled(session, name, disabled=True)

    unended = jobs.lock_unended(session, theirs)  # with any that were submitted since
    jobs.cancel_locked(session, unended)
    parents = {job.parent_id for job in unended if job.parent_id}
    session.execute(update(JobRow).where(JobRow.id.in_(parents)).values(cancel_requested=True))
    for device in lent:
        reservations.end(session, device, now(session))
    names = [device.name for device in lent]
    audit.record(session, actor, "user.disable", name, jobs=len(unended), devices=names)
    return users.get(session, name)


def enable(session: Session, name: str, actor: str) -> User:
    """Their tokens and logins work again. The jobs that were cancelled stay so."""
    users.set_disabled(session, name, disabled=False)
    audit.record(session, actor, "user.enable", name)
    return users.get(session, name)
