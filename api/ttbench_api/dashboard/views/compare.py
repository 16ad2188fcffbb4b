"""A comparison of two sets of results."""

from math import log
from typing import Any

from ttbench.models.experiments import KIND as EXPERIMENT
from ttbench.models.filters import CompareQuery
from ttbench.models.history import ComparedCase
from ttbench.models.jobs import JobFilter
from ttbench_api.dashboard.filters import Parameters, read
from ttbench_api.dashboard.plots import ratios
from ttbench_store.database import Database
from ttbench_store.jobs import service as jobs
from ttbench_store.results import comparing

_SUGGESTED_JOBS = 10
_PLOTTED = 40


def show(database: Database, parameters: Parameters) -> dict[str, Any]:
    with database.read() as session:
        if "head" not in parameters:
            ended = jobs.page(session, JobFilter(state="succeeded", limit=_SUGGESTED_JOBS))
            return {"comparison": None, "jobs": [j for j in ended.items if j.kind != EXPERIMENT]}
        query = read(CompareQuery, {"base": ["previous"]} | parameters, include="all")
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
    verdict, rise = case.verdict, log(case.ratio or 1)
    gain = rise if case.better == "higher" else -rise
    return verdict != "broken", verdict != "slower" or case.advisory, verdict == "same", gain
