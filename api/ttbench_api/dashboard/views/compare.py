"""A comparison of two sets of results."""

from typing import Any

from ttbench.models.filters import CompareQuery
from ttbench.models.history import ComparedCase
from ttbench.models.jobs import JobFilter
from ttbench.validation import validate
from ttbench_api.dashboard.plots import ratios
from ttbench_store import jobs
from ttbench_store.database import Database
from ttbench_store.results import comparing

_SUGGESTED_JOBS = 10
_PLOTTED = 40


def show(database: Database, parameters: dict[str, Any]) -> dict[str, Any]:
    with database.read() as session:
        if "head" not in parameters:
            ended = jobs.page(session, JobFilter(state="succeeded", limit=_SUGGESTED_JOBS))
            return {"comparison": None, "jobs": ended.items}
        query = validate(CompareQuery, {"base": "previous"} | parameters)
        comparison = comparing.compare(session, query)
    cases = sorted(comparison.cases, key=_worst_first)
    with_ratio = [case for case in cases if case.ratio]
    return {
        "comparison": comparison,
        "cases": cases,
        "figure": with_ratio and ratios.figure(comparison, with_ratio[:_PLOTTED]),
        "not_plotted": len(with_ratio[_PLOTTED:]),
    }


def _worst_first(case: ComparedCase) -> tuple[bool, bool, bool, float]:
    verdict = case.verdict
    return verdict != "broken", verdict != "slower", verdict == "same", -(case.ratio or 0)
