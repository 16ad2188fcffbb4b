"""Use and waits over a period, by user and by device."""

from datetime import datetime, timedelta, timezone
from typing import Any
from urllib.parse import urlencode

from ttbench.models.common import LabelKey, format_time
from ttbench.models.usage import Step, Usage, UsageFilter
from ttbench.usage import mean_chips, unit_for
from ttbench_api.dashboard import filters
from ttbench_api.dashboard.plots import usage as plots
from ttbench_store import usage
from ttbench_store.database import Database

_TABLE_ROWS = 300


class _Choices(UsageFilter):
    by_label: LabelKey | None = None


def show(database: Database, parameters: filters.Parameters) -> dict[str, Any]:
    wanted = filters.read(_Choices, parameters)
    step = wanted.step or _step_for(wanted)
    groupings = ["user", "device", wanted.by, *[f"label:{wanted.by_label}"] * bool(wanted.by_label)]
    reports: list[Usage] = []
    with database.read() as session:
        for by in dict.fromkeys(groupings):
            report = usage.report(session, wanted.model_copy(update={"by": by, "step": step}))
            wanted.since, wanted.until = report.since, report.until  # the same for the others
            reports.append(report)
    return {
        "whole": reports[0],
        "unit": unit_for(reports[0].total.chip_seconds),
        "mean_chips": mean_chips,
        "table_rows": _TABLE_ROWS,
        "sections": [
            {
                "report": report,
                "name": report.by.replace(":", " ", 1),
                "use": plots.use(report),
                "waits": plots.waits(report),
                "csv": _csv_address(wanted, report),
            }
            for report in reports
        ],
    }


def _step_for(wanted: UsageFilter) -> Step:
    until = wanted.until or datetime.now(timezone.utc)
    length = until - wanted.since if wanted.since else usage.DEFAULT_PERIOD
    if length <= timedelta(days=4):
        return "hour"
    return "day" if length <= timedelta(days=120) else "week"


def _csv_address(wanted: UsageFilter, report: Usage) -> str:
    query = wanted.model_dump(include={"user", "device", "label", "step"}, exclude_none=True)
    period = {"since": format_time(report.since), "until": format_time(report.until)}
    return "/v1/usage?" + urlencode({"by": report.by, **period, **query, "format": "csv"}, True)
