"""The list of jobs, and one job."""

import shlex
from collections.abc import Iterable, Mapping
from itertools import islice
from math import ceil
from typing import Any, NamedTuple

from pydantic import BaseModel, Field

from ttbench.errors import Forbidden
from ttbench.history.metrics import MAX_METRICS, named_metrics
from ttbench.models.common import Id
from ttbench.models.experiments import KIND as EXPERIMENT
from ttbench.models.jobs import Job, JobFilter
from ttbench.models.results import COMMAND, Result
from ttbench.models.users import User
from ttbench.text import printable
from ttbench_api.dashboard.filters import Parameters, read, why_empty
from ttbench_api.dashboard.views import experiments
from ttbench_store import files
from ttbench_store.database import Database, Session
from ttbench_store.experiments import outlines as outlines_of
from ttbench_store.jobs import lifecycle, queue
from ttbench_store.jobs import service as jobs
from ttbench_store.results import queries

_CASES_A_PAGE = 100
_COMMANDS_A_PAGE = 10  # as each may have 1,000 metrics
_CASES_IN_SIGHT = 10  # a longer table has its first failures repeated above it
_FIRST_FAILURES = 5
_LOG_LINES, _LOG_CHARACTERS = 500, 50_000
_METRIC_ROWS = MAX_METRICS + 1  # all of one command's, with its wall time
_ARTIFACT_ROWS = 1000
_COMMAND_CHARACTERS = 2000


class _Command(NamedTuple):
    line: str
    variables: list[str]  # only their names, as the values may be secrets


class _OneJob(BaseModel):
    job_id: Id
    verified: bool | None = None
    page: int = Field(default=1, ge=1)
    metric: str | None = None


def show_all(database: Database, parameters: Parameters) -> dict[str, Any]:
    wanted = read(JobFilter, parameters)
    with database.read() as session:
        found = jobs.page(session, wanted)
        outlines = outlines_of(session, found.items)
    return {
        "jobs": found,
        "outlines": outlines,
        "ignored": [name for name in parameters if name not in JobFilter.model_fields],
        "reasons": [] if found.items else why_empty(database, wanted.label),
    }


def show_one(database: Database, parameters: Parameters, caller: User) -> dict[str, Any]:
    wanted = read(_OneJob, parameters)
    with database.read() as session:
        job = jobs.get(session, wanted.job_id)
        if job.kind == EXPERIMENT:
            found = experiments.findings(session, job.id, wanted.metric, wanted.page)
            queue.add_places(session, [found["job"]])
            return {"children": [], "queued": [], **found, **_private(session, job, caller)}
        children = jobs.get_many(session, job.children)
        queue.add_places(session, [job, *children])
        cases = _cases(session, job, wanted)
        return {
            "job": job,
            "experiment": None,
            "children": children,
            "queued": [child.queue for child in children if child.queue],
            "commands": _commands({r.case: r.config for r in cases["cases"] if r.kind == COMMAND}),
            **cases,
            **_metrics(cases["cases"]),
            **_private(session, job, caller),
        }


def _private(session: Session, job: Job, caller: User) -> dict[str, Any]:
    """Everything that not everyone may see of a job that runs a user's own code."""
    try:
        jobs.get_private(session, job.id, caller, "output")
    except Forbidden:
        return {"may_read": False, "source": None, "artifacts": [], "side_code": [[], []]}
    tail = lifecycle.read_tail(session, job.id, lines=_LOG_LINES, characters=_LOG_CHARACTERS)
    found: dict[str, Any] = {"may_read": True, "tail": tail, "source": None, "artifacts": []}
    if job.kind == EXPERIMENT:
        request = jobs.request_of(session, job.id)
        found["side_code"] = list(map(_code_of_side, request.cases if request else [{}, {}]))
    elif job.own_code and (request := jobs.request_of(session, job.id)):
        artifacts = list(islice(files.artifacts(session, job.id), _ARTIFACT_ROWS + 1))
        found["source"] = request.source
        found["artifacts"] = artifacts[:_ARTIFACT_ROWS]
        found["more_artifacts"] = len(artifacts) > _ARTIFACT_ROWS
        if job.kind == COMMAND:  # with those that have no result yet
            found["commands"] = _commands(dict(enumerate(request.cases)))
    return found


def _code_of_side(side: Mapping[str, Any]) -> list[tuple[str, str]]:
    """What a side runs, as names and lines. Variables are left out, as they may be secrets."""
    cases = side["cases"] if side.get("kind") == COMMAND else []
    source = side.get("source") or {}
    lines = [("Command", _command_line(case["argv"])) for case in cases[:_COMMANDS_A_PAGE]]
    if more := cases[_COMMANDS_A_PAGE:]:
        lines.append((f"and {len(more):,} more", ""))
    lines += [("Setup", step) for step in source.get("setup", [])]
    if wanted := source.get("requirements"):
        lines.append(("Requirements", ", ".join(wanted)))
    return lines


def _commands(cases: Mapping[int, Mapping[str, Any]]) -> dict[int, _Command]:
    return {
        number: _Command(_command_line(case["argv"]), sorted(case.get("env", ())))
        for number, case in sorted(cases.items())
    }


def _command_line(argv: Iterable[str]) -> str:
    line = printable(shlex.join(argv))
    return line if len(line) <= _COMMAND_CHARACTERS else f"{line[:_COMMAND_CHARACTERS]}…"


def _metrics(cases: list[Result]) -> dict[str, Any]:
    rows = [
        (result, metric)
        for result in cases
        for metric in (result.metrics if result.kind == COMMAND else named_metrics(result))
    ]
    return {"metrics": rows[:_METRIC_ROWS], "more_metrics": len(rows[_METRIC_ROWS:])}


def _cases(session: Session, job: Job, wanted: _OneJob) -> dict[str, Any]:
    a_page = _COMMANDS_A_PAGE if job.kind == COMMAND else _CASES_A_PAGE
    counts = queries.count_of_job(session, wanted.job_id)
    by_filter = {None: counts.total, False: counts.failed, True: counts.total - counts.failed}
    matching = by_filter[wanted.verified]
    pages = max(ceil(matching / a_page), 1)
    page = min(wanted.page, pages)
    offset = (page - 1) * a_page
    shown = queries.cases_of_job(
        session, wanted.job_id, verified=wanted.verified, limit=a_page, offset=offset
    )
    failures = []
    if counts.failed and counts.total > _CASES_IN_SIGHT and wanted.verified is None:
        failures = queries.cases_of_job(
            session, wanted.job_id, verified=False, limit=_FIRST_FAILURES
        )
    return {
        "cases": shown,
        "counts": counts,
        "page": page,
        "pages": pages,
        "failures": failures,
        "has_strides": any(r.config.get("stride") and not r.retracted for r in shown),
    }
