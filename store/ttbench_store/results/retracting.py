"""Retracting results that are known to be bad, and bringing them back."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from sqlalchemy import bindparam, select, update

from ttbench.errors import Conflict, NotFound
from ttbench.history.lines import line_id
from ttbench.models.history import RetractReport, RetractRequest
from ttbench.models.results import Retraction
from ttbench.models.users import User
from ttbench_store.database import Session, now, serialise
from ttbench_store.jobs import service as jobs
from ttbench_store.results.queries import family
from ttbench_store.results.runs import runs_where
from ttbench_store.results.sql import among
from ttbench_store.tables.results import LineRow, MetricRow, ResultRow, SeriesRow
from ttbench_store.users import audit
from ttbench_store.users import service as users

_STATES = select(ResultRow.id, ResultRow.user, ResultRow.retracted)


def retract(session: Session, wanted: RetractRequest, user: User) -> RetractReport:
    """All of the results or, if one is missing or another user's, none."""
    serialise(session, "retract")
    named = _named(session, wanted, user)
    ids = [row.id for row in named if (row.retracted is not None) == wanted.undo]
    if ids:
        signed = Retraction(user=user.name, note=wanted.note, created_at=now(session))
        state = None if wanted.undo else signed.model_dump(mode="json")
        change = update(ResultRow).where(among(session, ResultRow.id, ids))
        session.connection().execute(change.values(retracted=state))
        _move(session, ids, back=wanted.undo)
        action = "results.restore" if wanted.undo else "results.retract"
        subject = f"{len(ids)} results" if wanted.job_id is None else f"job {wanted.job_id}"
        audit.record(session, user.name, action, subject, note=wanted.note, results=ids)
    return RetractReport(changed=len(ids), unchanged=len(named) - len(ids))


def _named(session: Session, wanted: RetractRequest, user: User) -> Sequence[Any]:
    if wanted.job_id is not None:
        job = jobs.get(session, wanted.job_id)
        users.require_owner(user, job.user, f"retract or restore job {job.id}")
        if not job.ended:  # its later results would escape
            raise Conflict(f"job {job.id} is {job.state}: cancel it or let it end first")
        return session.execute(_STATES.where(ResultRow.job_id.in_(family(job.id)))).all()
    rows = session.execute(_STATES.where(among(session, ResultRow.id, wanted.result_ids))).all()
    if missing := set(wanted.result_ids) - {row.id for row in rows}:
        raise NotFound(f"there is no result {min(missing)}; `ttbench results` shows their ids")
    for row in rows:
        users.require_owner(user, row.user, f"retract or restore result {row.id}")
    return rows


def _move(session: Session, ids: list[int], *, back: bool) -> None:
    """Take the results' metrics out of their lines, or put them back. Dirty ones have none."""
    runs = [run for run in runs_where(session, among(session, ResultRow.id, ids)) if not run.dirty]
    if not runs:
        return
    lines = [line_id(run.series, run.line_key) for run in runs]
    execute = session.connection().execute
    execute(
        update(MetricRow)
        .where(MetricRow.result_id == bindparam("result"), MetricRow.series == bindparam("of"))
        .values(line=bindparam("to")),
        [
            {"result": run.result_id, "of": run.series, "to": line if back else None}
            for run, line in zip(runs, lines, strict=True)
        ],
    )
    # In the order in which writers of results lock these rows.
    counts = sorted(Counter(run.series for run in runs).items())
    execute(
        update(SeriesRow)
        .where(SeriesRow.id == bindparam("key"))
        .values(results=SeriesRow.results + bindparam("more")),
        [{"key": series, "more": count if back else -count} for series, count in counts],
    )
    execute(
        update(LineRow)
        .where(LineRow.id == bindparam("key"))
        .values(revision=LineRow.revision + bindparam("more")),
        [{"key": line, "more": count} for line, count in sorted(Counter(lines).items())],
    )
