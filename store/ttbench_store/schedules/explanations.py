"""Announcing new changes, and first explaining those in the lines that schedules feed.

The changes that start at one job share one explanation and one notification.
"""

import logging
import math
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import ColumnElement, and_, func, select, text, update

from ttbench.errors import TTBenchError, Unavailable
from ttbench.history import report
from ttbench.history.lines import SOURCE, user_of
from ttbench.models.bisections import Bisection
from ttbench.models.history import Change
from ttbench.models.jobs import FINAL_STATES
from ttbench.submission.bisections import BisectionPlan, plan_bisection
from ttbench.submission.devices import of_class
from ttbench.text import printable
from ttbench_store import bisections
from ttbench_store.database import Database, Session, now, serialise
from ttbench_store.devices import service as devices
from ttbench_store.notifications import outbox
from ttbench_store.results import changes, detection, marks
from ttbench_store.results.queries import family
from ttbench_store.results.sql import among, as_time, tuples
from ttbench_store.schedules import rerunning
from ttbench_store.tables.bisections import BisectionRow
from ttbench_store.tables.jobs import JobRow
from ttbench_store.tables.results import UNANNOUNCED, ChangeRow, MetricRow, ResultRow
from ttbench_store.tables.schedules import RUNNING, ExplanationRow, ScheduleRow

log = logging.getLogger(__name__)

_AT_ONCE = 8  # so that the API's child gets to its other work in between
_LONGEST_WAIT = timedelta(minutes=30)  # for the other changes of a job
_LONGEST_DETECTION = timedelta(minutes=1)  # on a busy service, some line always waits for it
_NOTIFIED = 10  # changes and suspects that a notification lists
_WHOLE_JOB = func.coalesce(JobRow.parent_id, JobRow.id)
_FIELDS = {
    "id", "name", "metric", "unit", "series", "branch", "device_class", "scope", "commit", "before",
    "after", "ratio", "verdict",
}  # fmt: skip


def due(session: Session) -> bool:
    return bool(_concluded(session) or _ready_jobs(session))


def advance_due(database: Database, max_timeout_s: float, quota: int) -> list[int]:
    """Returns the experiments that it queued. Any number of processes may call it at once."""
    with database.read() as session:
        concluded, ready = _concluded(session), _ready_jobs(session)
    for explanation_id in concluded:
        with database.write() as session:
            _conclude(session, explanation_id)
    begun = [_announce(database, job_id, max_timeout_s, quota) for job_id in ready]
    return [job_id for job_id in begun if job_id]


# New changes.


def _ready_jobs(session: Session) -> Sequence[int | None]:
    """The jobs at which new changes start, once no more are about to be found there. None stands
    for imports."""
    since = func.min(ChangeRow.unannounced_since)
    query = (
        select(_WHOLE_JOB, since)
        .join_from(ChangeRow, ResultRow, ResultRow.id == ChangeRow.result_id)
        .outerjoin(JobRow, JobRow.id == ResultRow.job_id)
        .where(text(UNANNOUNCED))
        .group_by(_WHOLE_JOB)
        .order_by(since)
    )
    if not (found := tuples(session, query.limit(10 * _AT_ONCE))):
        return []
    time, found = now(session), [(job, as_time(first)) for job, first in found]
    settled = [(job, first) for job, first in found if _is_settled(session, job, first, time)]
    is_behind = detection.pending(session)  # asked last, so it counts those jobs' last results
    ready = [job for job, first in settled if not is_behind or time - first > _LONGEST_DETECTION]
    return ready[:_AT_ONCE]


def _is_settled(session: Session, job_id: int | None, since: datetime, time: datetime) -> bool:
    """A suite's cases end one by one, and each may show a change of its own."""
    if job_id is None or time - since > _LONGEST_WAIT:
        return True
    lines = select(ChangeRow.line).where(_new_at(job_id))
    newest = select(func.max(MetricRow.result_id)).where(MetricRow.line.in_(lines))
    its_job = select(_WHOLE_JOB).join(ResultRow, ResultRow.job_id == JobRow.id)
    whole = session.scalar(its_job.where(ResultRow.id == newest.scalar_subquery()))
    return session.scalar(select(JobRow.state).where(JobRow.id == whole)) in (None, *FINAL_STATES)


def _new_at(job_id: int | None) -> ColumnElement[bool]:
    first = ResultRow.__table__.alias()
    of_job = first.c.job_id.is_(None) if job_id is None else first.c.job_id.in_(family(job_id))
    starts_there = select(first.c.id).where(first.c.id == ChangeRow.result_id, of_job).exists()
    return and_(text(UNANNOUNCED), starts_there)


def _announce(
    database: Database, job_id: int | None, max_timeout_s: float, quota: int
) -> int | None:
    """Returns the first experiment of the bisection, if it begins one. That is planned outside
    any transaction, as a large suite takes long."""
    if job_id is None:
        with database.write() as session:
            serialise(session, marks.LOCK)
            imported = update(ChangeRow).where(_new_at(None)).values(unannounced_since=None)
            session.connection().execute(imported)
        return None
    with database.read() as session:
        found = changes.where(session, _new_at(job_id))
        news = _newsworthy(found)
        schedule = rerunning.feeding_schedule(session, news[0]) if news else None
        is_known = not news or _earlier(session, job_id, news) is not None
    try:
        plan, why_not = None, "the schedule's owner has turned explanations off"
        if schedule and schedule.explain and not is_known:
            with database.read() as session:
                request = rerunning.bisection_request(session, schedule, news)
                fleet = devices.all_devices(session)
            alike = of_class(fleet, news[0].device_class)
            plan = plan_bisection(request, alike or fleet, max_timeout_s)
        with database.write() as session:
            return _record(session, job_id, found, schedule, plan or why_not, quota)
    except Unavailable:
        raise
    except TTBenchError as refusal:
        why_not = printable(str(refusal))
    except Exception:  # or it would come first at every look, and hold up all the others
        log.exception("could not explain the changes at job %d", job_id)
        why_not = "the service met an error, which its log describes"
    with database.write() as session:
        return _record(session, job_id, found, schedule, why_not, quota)


def _newsworthy(found: Sequence[Change]) -> list[Change]:
    """Regressions first, and the largest of them first."""

    def rank(change: Change) -> tuple[int, float]:
        size = abs(math.log(change.ratio)) if change.ratio else math.inf
        return ["slower", "faster", "changed"].index(change.verdict), -size

    return sorted((each for each in found if not (each.expected or each.advisory)), key=rank)


def _earlier(session: Session, job_id: int, news: Sequence[Change]) -> ExplanationRow | None:
    """What already tells of this job. A noisy metric shows its step some runs after the others."""
    query = select(ExplanationRow).where(
        ExplanationRow.job_id == job_id, ExplanationRow.state != "not_reproduced"
    )
    if news[0].verdict == "slower":
        query = query.where(ExplanationRow.is_regression)
    return session.scalar(query.order_by(ExplanationRow.id.desc()).limit(1))


def _record(
    session: Session,
    job_id: int,
    found: Sequence[Change],
    schedule: ScheduleRow | None,
    plan: BisectionPlan | str,
    quota: int,
) -> int | None:
    """`plan` may be the reason that there is none."""
    serialise(session, marks.LOCK)
    if set(session.scalars(select(ChangeRow.id).where(_new_at(job_id)))) != {c.id for c in found}:
        return None  # another API has done it, or the next look will, with what is new
    _set(session, found, unannounced_since=None)
    if not (news := _newsworthy(found)):
        return None
    if earlier := _earlier(session, job_id, news):
        _set(session, news, explanation_id=earlier.id)
        return None
    row = ExplanationRow(
        job_id=job_id,
        is_regression=news[0].verdict == "slower",
        schedule=schedule and schedule.name,
        user=schedule.user if schedule else session.get_one(JobRow, job_id).user,
    )
    first_experiment = None
    if isinstance(plan, str):
        row.state = "not_tried"
        row.summary = f"It was not run again, as {plan.rstrip('.')}." if schedule else ""
    else:
        bisection = bisections.create(session, row.user, plan, quota=quota)
        row.state, row.bisection_id = "running", bisection.id
        row.summary = f"Bisection {bisection.id} is looking among {len(plan.sides)} sides."
        first_experiment = bisection.steps[0].experiment_id
    session.add(row)
    session.flush()
    _set(session, news, explanation_id=row.id)
    if row.state != "running":
        _notify(session, row)
    return first_experiment


def _set(session: Session, some: Sequence[Change], **values: Any) -> None:
    which = among(session, ChangeRow.id, {change.id for change in some})
    session.connection().execute(update(ChangeRow).where(which).values(values))


# Bisections that have ended.


def _concluded(session: Session) -> Sequence[int]:
    running = select(ExplanationRow.id, ExplanationRow.bisection_id).where(text(RUNNING)).subquery()
    query = select(running.c.id).join(BisectionRow, BisectionRow.id == running.c.bisection_id)
    return session.scalars(query.where(BisectionRow.state != "running").limit(_AT_ONCE)).all()


def _conclude(session: Session, explanation_id: int) -> None:
    serialise(session, marks.LOCK)
    row = session.get_one(ExplanationRow, explanation_id)
    if row.state != "running" or row.bisection_id is None:
        return
    bisection = bisections.get(session, row.bisection_id)
    row.state, row.summary = _outcome(row, bisection), bisection.summary
    if row.state == "confirmed":
        row.culprit, row.suspects = bisection.culprit, bisection.suspects
        row.summary = " ".join([row.summary, *_caveats(session, row, bisection)])
    elif bisection.verdict in ("slower", "faster"):
        row.summary = f"Run again, it moved the other way: {bisection.summary}"
    session.flush()
    _notify(session, row)


def _caveats(session: Session, row: ExplanationRow, bisection: Bisection) -> Iterator[str]:
    """A side is a push, which may hold many commits. And a small step confirms no large one."""
    commits = [side.commit for side in bisection.sides]
    if row.culprit in commits[1:] and (before := commits[commits.index(row.culprit) - 1]):
        yield f"That includes any commit since {report.short_commit(before)}, the side before it."
    for change in changes.where(session, ChangeRow.explanation_id == row.id):
        if change.metric == bisection.metric and change.ratio and bisection.ratio:
            if abs(math.log(bisection.ratio)) < abs(math.log(change.ratio)) / 2:
                yield f"That is less than half of the line's step of {change.ratio - 1:+.1%}."
            return


def _outcome(row: ExplanationRow, bisection: Bisection) -> str:
    if bisection.verdict == ("slower" if row.is_regression else "faster"):
        return "confirmed"
    return "not_reproduced" if bisection.verdict in ("same", "slower", "faster") else "inconclusive"


def _notify(session: Session, row: ExplanationRow) -> None:
    """Unless, while it was being explained, it was marked as expected or shown to be noise."""
    found = _newsworthy(changes.where(session, ChangeRow.explanation_id == row.id))
    if not (news := [each for each in found if row.state == "confirmed" or not each.vanished]):
        return
    lead = news[0]
    explanation = lead.explanation and lead.explanation.model_dump()
    if explanation:
        explanation["suspects"] = explanation["suspects"][:_NOTIFIED]
    data = {
        "job_id": row.job_id,
        "count": len(news),
        "changes": [change.model_dump(include=_FIELDS) for change in news[:_NOTIFIED]],
        "explanation": explanation,
    }
    outbox.emit(
        session,
        "change.found",
        text=_sentences(row, news),
        data=data,
        path=f"/series/{lead.series}",
        user=user_of(lead.origin) if lead.origin.startswith(SOURCE) else None,
        problem=lead.verdict == "slower" and row.state != "not_reproduced",
        branch=lead.branch,
    )


def _sentences(row: ExplanationRow, news: Sequence[Change]) -> str:
    lead, others = news[0], len(news) - 1
    size = "" if lead.ratio is None else f" ({lead.ratio - 1:+.1%})"
    moved = {"slower": "got worse", "faster": "got better", "changed": "changed"}[lead.verdict]
    where = f" on {lead.branch}" if lead.branch else ""
    more = f", and {others:,} more metric{'s' * (others > 1)} changed" if others else ""
    what = f"{report.title(lead)[:150]} {moved}{size}{where}{more}."
    if row.state == "confirmed":
        return f"{what} Confirmed: {row.summary}"
    near = f"It shows from commit {report.suspects(lead)}." if lead.commit else ""
    heading = "Not reproduced:" if row.state == "not_reproduced" else near
    return " ".join(filter(None, [what, heading, row.summary]))
