"""The record of what admins did."""

from sqlalchemy import select

from ttbench.models.common import Page
from ttbench.models.users import AuditEntry
from ttbench_store.database import Session, now
from ttbench_store.paging import newest_first
from ttbench_store.tables.users import AuditRow


def record(session: Session, actor: str, action: str, subject: str, /, **details: object) -> None:
    """Call it in the transaction that does the thing."""
    session.add(
        AuditRow(at=now(session), actor=actor, action=action, subject=subject, details=details)
    )


def page(session: Session, limit: int, cursor: str | None = None) -> Page[AuditEntry]:
    rows, following = newest_first(session, select(AuditRow), AuditRow.id, limit, cursor)
    items = [AuditEntry.model_validate(row, from_attributes=True) for row in rows]
    return Page(items=items, next=following)
