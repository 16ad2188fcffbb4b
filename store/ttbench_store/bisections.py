"""Bisections: creating, reading and cancelling them, and going from one experiment to the next.

Whatever changes a bisection first locks its row, and only then a job or a user.
"""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from pydantic_core import to_json
from sqlalchemy import func, or_, select

from ttbench.errors import Conflict, InvalidInput, LimitReached, NotFound, TTBenchError, Unavailable
from ttbench.experiments.bisection import Answer, Question, Search
from ttbench.models.bisections import MAX_EXPERIMENTS, Bisection, Step
from ttbench.models.common import Page
from ttbench.models.experiments import Contender, Experiment, ExperimentSettings
from ttbench.models.jobs import FINAL_STATES, Job
from ttbench.models.users import User
from ttbench.submission.bisections import BisectionPlan, as_step, plan_step
from ttbench.submission.planning import Plan
from ttbench.text import printable
from ttbench_store import experiments, files
from ttbench_store.database import Database, Session, now
from ttbench_store.devices import service as devices
from ttbench_store.jobs import service as jobs
from ttbench_store.jobs import storage
from ttbench_store.jobs.service import Idempotency
from ttbench_store.notifications import outbox
from ttbench_store.paging import newest_first
from ttbench_store.tables.bisections import BisectionRow
from ttbench_store.tables.jobs import JobRow
from ttbench_store.tables.results import DocumentRow
from ttbench_store.tables.schedules import ExplanationRow
from ttbench_store.users import audit
from ttbench_store.users import service as users

log = logging.getLogger(__name__)

_AT_ONCE = 8  # so that the API's child gets to its other work in between
_MAX_FAILED = 3  # experiments, each of which may have cost the cluster a chip
_SHORT_COMMIT = 12
_NOTIFIED_SIDES = 20


def repeated(session: Session, user: str, idempotency: Idempotency) -> Bisection | None:
    """The bisection that this user already sent under this key."""
    theirs = (BisectionRow.user == user) & (BisectionRow.idempotency_key == idempotency.key)
    row = session.scalar(select(BisectionRow).where(theirs))
    if row and row.body_digest != idempotency.body_digest:
        raise InvalidInput(f"bisection {row.id} used it with another body", field="Idempotency-Key")
    return get(session, row.id) if row else None


def create(
    session: Session,
    user: str,
    plan: BisectionPlan,
    idempotency: Idempotency | None = None,
    quota: int | None = None,
) -> Bisection:
    """Store what `plan_bisection` gave, and queue its first experiment. The caller wakes the
    workers for that, which is `steps[0].experiment_id`."""
    owner = users.locked(session, user)
    if idempotency and (earlier := repeated(session, user, idempotency)):
        return earlier
    for number, source in enumerate(plan.sources):
        if source:
            users.require_commands(owner)
            try:
                files.keep_source(session, user, source)
            except InvalidInput as error:
                message = str(error).removeprefix(f"{error.field}: ")
                raise InvalidInput(message, field=f"jobs[{number}].{error.field}") from None
    sides = [side.model_dump() for side in plan.sides]
    documents = [storage.keep_document(session, user, dict(job)).hex() for job in plan.request.jobs]
    size = len(to_json([sides, documents]))
    storage.hold(session, user, size, {}, quota=None if owner.admin else quota)
    row = BisectionRow(
        user=user,
        sides=sides,
        documents=documents,
        settings=plan.settings.model_dump(),
        device_class=plan.ends.placements[0].device_class,
        state="running",
        steps=[],
        spent_s=0,
        submitted_at=now(session),
        **plan.request.model_dump(include={"labels", "priority", "budget_s"}),
    )
    if idempotency:
        row.idempotency_key, row.body_digest = idempotency
    search = _search(row)
    question, row.findings = search.replay([]), _findings(row, search)
    assert question is not None
    session.add(row)
    session.flush()
    _submit(session, row, question, plan.ends, quota)
    return get(session, row.id)


def get(session: Session, bisection_id: int) -> Bisection:
    row = _found(session.get(BisectionRow, bisection_id), bisection_id)
    its = _experiments(session, row)
    return _bisection(row, its[-1].job, its)


def page(session: Session, user: str | None, limit: int, cursor: str | None) -> Page[Bisection]:
    query = select(BisectionRow).where(*[BisectionRow.user == user] * (user is not None))
    rows, following = newest_first(session, query, BisectionRow.id, limit, cursor)
    latest = {job.id: job for job in jobs.get_many(session, [row.job_id for row in rows])}
    return Page(items=[_bisection(row, latest[row.job_id], []) for row in rows], next=following)


def current_job(session: Session, bisection_id: int) -> Job | None:
    """Its latest experiment, or None once the bisection has ended."""
    query = select(BisectionRow.job_id).filter_by(id=bisection_id, state="running")
    return jobs.get(session, job_id) if (job_id := session.scalar(query)) else None


def cancel(session: Session, bisection_id: int, caller: User) -> Bisection:
    row = _locked(session, bisection_id)
    users.require_owner(caller, row.user, f"cancel bisection {bisection_id}")
    if row.state == "running":
        jobs.cancel_locked(session, jobs.lock_unended(session, JobRow.id == row.job_id))
        _end(session, row, "cancelled", "it was cancelled")
        if caller.name != row.user:
            audit.record(session, caller.name, "bisection.cancel", str(row.id), owner=row.user)
    return get(session, bisection_id)


# From one experiment to the next.


def due(session: Session) -> Sequence[int]:
    """Some of the bisections whose latest experiment has ended."""
    query = (
        select(BisectionRow.id)
        .join(JobRow, JobRow.id == BisectionRow.job_id)
        .where(BisectionRow.state == "running", JobRow.state.in_(FINAL_STATES))
        .where(or_(BisectionRow.retry_at.is_(None), BisectionRow.retry_at <= now(session)))
    )
    return session.scalars(query.order_by(JobRow.finished_at).limit(_AT_ONCE)).all()


def advance_due(database: Database, max_timeout_s: float, quota: int | None) -> list[int]:
    """Returns the experiments that it queued. Any number of processes may call it at once."""
    with database.autocommit() as session:
        waiting = due(session)
    queued = [_advance(database, each, max_timeout_s, quota) for each in waiting]
    return [job_id for job_id in queued if job_id is not None]


@dataclass(frozen=True)
class _Ending:
    state: str
    reason: str | None = None  # why it stops before the search is over


def _advance(
    database: Database, bisection_id: int, max_timeout_s: float, quota: int | None
) -> int | None:
    """The next experiment is planned outside any transaction, as a large suite takes long."""
    with database.read() as session:
        seen = session.get_one(BisectionRow, bisection_id)
        done, fleet = _experiments(session, seen), devices.all_devices(session)
        spent = select(func.sum(JobRow.run_s)).where(JobRow.id.in_([each.id for each in done]))
        spent_s = session.scalar(spent) or 0.0
    if seen.state != "running" or not done[-1].job.ended:
        return None
    findings, ending = seen.findings, None

    def still_due(session: Session) -> BisectionRow | None:
        row = _locked(session, bisection_id)
        if (row.state, row.job_id) != ("running", seen.job_id):
            return None
        row.findings, row.spent_s = findings, spent_s
        return row

    try:
        search, answered = _search(seen), [each for each in done if each.state != "cancelled"]
        question = search.replay(map(_answer, answered))
        _require_same_questions(seen, search)
        findings = _findings(seen, search)
        if (ending := _ending(seen, done, spent_s, is_over=question is None)) is None:
            assert question is not None
            with database.read() as session:
                body = _request(session, seen, question, spent_s)
            plan = plan_step(body, fleet, seen.device_class, max_timeout_s)
            with database.write() as session:
                row = still_due(session)
                return _submit(session, row, question, plan, quota) if row else None
    except Unavailable:
        raise
    except TTBenchError as error:
        if isinstance(error, LimitReached) and error.field == "max_queued":
            with database.write() as session:
                if row := still_due(session):
                    row.waiting = str(error)
                    row.retry_at = now(session) + timedelta(seconds=error.retry_after)
            return None
        ending = _Ending("failed", f"its next experiment was refused: {error}")
    except Exception:  # or it would come first at every look, and hold up all the others
        log.exception("could not advance bisection %d", bisection_id)
        ending = _Ending("failed", "the service met an error, which its log describes")
    with database.write() as session:
        if row := still_due(session):
            _end(session, row, ending.state, ending.reason)
    return None


def _require_same_questions(row: BisectionRow, search: Search) -> None:
    """A newer service may search otherwise, and would take answers for those of other sides."""
    for step, asked in zip(row.steps, search.answered, strict=False):
        if (step["purpose"], step["base"], step["head"]) != (asked.purpose, asked.base, asked.head):
            raise Conflict("another version of the service began this search, so submit it again")


def _ending(
    row: BisectionRow, done: Sequence[Experiment], spent_s: float, *, is_over: bool
) -> _Ending | None:
    latest, failed = done[-1], sum(each.state == "failed" for each in done)
    if latest.state == "cancelled":
        return _Ending("cancelled", f"experiment {latest.id} was cancelled")
    gives_up = failed == len(done) if is_over else failed >= _MAX_FAILED
    if latest.state == "failed" and gives_up:
        return _Ending("failed", f"experiment {latest.id} failed: {latest.job.error}")
    if is_over:
        return _Ending("succeeded")
    if row.budget_s and spent_s >= row.budget_s:
        return _Ending("succeeded", f"its budget of {row.budget_s:g} s is spent")
    if len(done) >= MAX_EXPERIMENTS:
        return _Ending("succeeded", f"it reached the limit of {MAX_EXPERIMENTS} experiments")
    return None


def _answer(experiment: Experiment) -> Answer:
    if experiment.state != "succeeded":
        return Answer()
    return Answer(experiment.metrics, experiment.rounds, experiment.verdict)


def _request(
    session: Session, row: BisectionRow, question: Question, spent_s: float
) -> dict[str, Any]:
    body = question.settings.model_dump()
    body.update(labels=row.labels, priority=row.priority)
    if row.budget_s:
        body["max_time_s"] = min(question.settings.max_time_s, row.budget_s - spent_s)
    for side, number in (("base", question.base), ("head", question.head)):
        body[side] = session.get_one(DocumentRow, bytes.fromhex(row.documents[number])).body
    return body


def _submit(
    session: Session, row: BisectionRow, question: Question, plan: Plan, quota: int | None
) -> int:
    base, head = question.base, question.head
    names = [row.sides[number]["name"] for number in (base, head)]
    job = jobs.submit(session, row.user, as_step(plan, row.id, names, question.focus), quota=quota)
    step = Step(experiment_id=job.id, purpose=question.purpose, base=base, head=head)
    row.steps, row.job_id = [*row.steps, step.model_dump()], job.id
    row.waiting = row.retry_at = None
    return job.id


def _end(session: Session, row: BisectionRow, state: str, reason: str | None) -> None:
    row.state, row.finished_at, row.waiting, row.retry_at = state, now(session), None, None
    if reason := reason and printable(reason).rstrip("."):
        row.error = reason if state == "failed" else None
        so_far = f"{row.findings['summary']}; the search" if row.findings["verdict"] else "It"
        row.findings = row.findings | {"summary": f"{so_far} stopped, as {reason}"}
    if session.scalar(select(ExplanationRow.id).filter_by(state="running", bisection_id=row.id)):
        return  # the notification of the change that it explains tells of it
    found = row.findings | {"summary": f"{row.findings['summary']}."}
    data = {"id": row.id, "state": state, "labels": row.labels} | {
        key: value[:_NOTIFIED_SIDES] if isinstance(value, list) else value
        for key, value in found.items()
    }
    outbox.emit(
        session,
        "bisection.ended",
        text=f"Bisection {row.id}: {found['summary']}",
        data=data,
        path=f"/bisections/{row.id}",
        user=row.user,
        problem=state == "failed" or found["verdict"] in ("slower", "broken"),
    )


def _search(row: BisectionRow) -> Search:
    names = [
        name[:_SHORT_COMMIT] if name == side["commit"] else name
        for side, name in zip(row.sides, _identities(row), strict=True)
    ]
    return Search(names, ExperimentSettings.model_validate(row.settings))


def _identities(row: BisectionRow) -> list[str]:
    return identities(list(map(Contender.model_validate, row.sides)))


def identities(sides: Sequence[Contender]) -> list[str]:
    """Wheels that are tried from one checkout share its commit, which then says nothing."""
    commits = Counter(side.commit for side in sides)
    names = [
        side.commit if side.commit and commits[side.commit] == 1 else side.name for side in sides
    ]
    uses = Counter(names)
    return [name if uses[name] == 1 else f"{name} (side {n})" for n, name in enumerate(names)]


def _findings(row: BisectionRow, search: Search) -> dict[str, Any]:
    names, ends = _identities(row), search.ends
    return {
        "summary": search.summary,
        "culprit": None if search.culprit is None else names[search.culprit],
        "culprits": [names[side] for side in sorted(search.culprits)],
        "suspects": [names[side] for side in search.suspects],
        "skipped": [names[side] for side in sorted(search.skipped)],
        "verdict": search.verdict,
        "metric": ends and ends.name,
        "ratio": ends.ratio if ends and not ends.error else None,
    }


def _experiments(session: Session, row: BisectionRow) -> list[Experiment]:
    return experiments.get_many(session, [step["experiment_id"] for step in row.steps])


def _bisection(row: BisectionRow, latest: Job, its: list[Experiment]) -> Bisection:
    stored = {name: getattr(row, name) for name in Bisection.model_fields if hasattr(row, name)}
    derived = {
        "summary": f"{row.findings['summary']}.",
        "threshold": row.settings["threshold"],
        "experiments": its,
    }
    if row.state == "running":
        derived["waiting"] = row.waiting or latest.waiting
        if len(row.steps) == 1 and latest.started_at is None:
            derived["state"] = "queued"
    return Bisection.model_validate(stored | row.findings | derived)


def _locked(session: Session, bisection_id: int) -> BisectionRow:
    lock = {"key_share": True}
    row = session.get(BisectionRow, bisection_id, with_for_update=lock, populate_existing=True)
    return _found(row, bisection_id)


def _found(row: BisectionRow | None, bisection_id: int) -> BisectionRow:
    if row is None:
        raise NotFound(f"there is no bisection {bisection_id}")
    return row
