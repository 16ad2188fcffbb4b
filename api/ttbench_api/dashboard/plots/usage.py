"""Usage, step by step: stacked bars of chip time, and points of median waits."""

from collections import defaultdict
from datetime import datetime

from ttbench.models.usage import Usage, UsageRow
from ttbench.usage import unit_for
from ttbench_api.dashboard import formatting
from ttbench_api.dashboard.plots import parts
from ttbench_api.dashboard.plots.parts import Json

_NAMED = len(parts.COLOURS) - 1  # the last colour is for all the others
_HEIGHT = 300
_STEP_MS = {"hour": 3600e3, "day": 86_400e3, "week": 7 * 86_400e3}
_FOUR_DAYS_MS = 4 * 86_400e3  # from the start of 1970 to a Monday
_WAIT_UNITS = (("hours", 3600), ("minutes", 60), ("seconds", 1))


def use(report: Usage) -> Json:
    keys = _heaviest(report)
    amounts = {key: defaultdict[datetime, float](float) for key in keys}
    others, sums = defaultdict[datetime, float](float), defaultdict[datetime, float](float)
    for row in report.steps:
        for by_step in amounts.get(row.key, others), sums:
            by_step[row.since] += row.chip_seconds
    unit, seconds = unit_for(max(sums.values(), default=0))
    named = [(_name(key), amounts[key]) for key in keys]
    if others:
        named.append((f"{len(report.items) - len(keys)} more", others))
    traces = [
        parts.trace(
            name,
            [_middle(report, start) for start in by_step],
            [amount / seconds for amount in by_step.values()],
            type="bar",
            width=0.85 * _step_ms(report),
            marker={"color": parts.colour(index), "line": {"width": 0}},
            hovertext=[
                parts.text(name, _when(report, start), f"{amount / seconds:,.2f} {unit}")
                for start, amount in by_step.items()
            ],
        )
        for index, (name, by_step) in enumerate(named)
    ]
    title = f"{unit.capitalize()} each {report.step}"
    return _figure(report, "Use", traces, title, barmode="stack")


def waits(report: Usage) -> Json:
    steps: dict[str | None, list[UsageRow]] = {key: [] for key in _heaviest(report)}
    started = sorted((row for row in report.steps if row.jobs), key=_median)
    worst_of_others: dict[datetime, UsageRow] = {}
    for row in started:
        if row.key in steps:
            steps[row.key].append(row)
        else:
            worst_of_others[row.since] = row
    named = [(_name(key), rows) for key, rows in steps.items()]
    named.append((f"worst of {len(report.items) - len(steps)} more", [*worst_of_others.values()]))
    for _, rows in named:
        rows.sort(key=lambda row: row.since)
    longest = max(map(_median, started), default=0)
    unit, seconds = next((u for u in _WAIT_UNITS if longest >= 2 * u[1]), _WAIT_UNITS[-1])
    traces = [
        parts.trace(
            name,
            [_middle(report, row.since) for row in rows],
            [_median(row) / seconds for row in rows],
            mode="markers",
            marker={"color": parts.colour(index), "symbol": parts.symbol(index), "size": 7},
            hovertext=[_hover(report, row) for row in rows],
        )
        for index, (name, rows) in enumerate(named)
        if rows
    ]
    return _figure(report, "Waits", traces, f"Median wait ({unit})")


def _figure(report: Usage, what: str, traces: list[Json], values: str, **layout: str) -> Json:
    half = _step_ms(report) / 2
    span = [_middle(report, report.since) - half, _middle(report, report.until) + half]
    return parts.whole(
        f"{what} by {report.by.replace(':', ' ', 1)}",
        traces,
        f"{formatting.moment(report.since)} to {formatting.moment(report.until)}",
        height=_HEIGHT,
        xaxis=parts.axis("Time (UTC)", type="date", range=span, showgrid=False),
        yaxis=parts.value_axis(values, "linear", rangemode="tozero"),
        **layout,
    )


def _heaviest(report: Usage) -> list[str | None]:
    return [row.key for row in report.items[:_NAMED]]


def _median(row: UsageRow) -> float:
    return row.median_wait_s or 0


def _name(key: str | None) -> str:
    return "(no label)" if key is None else parts.shortened(key or '""', 40)


def _step_ms(report: Usage) -> float:
    assert report.step is not None
    return _STEP_MS[report.step]


def _middle(report: Usage, time: datetime) -> float:
    """Of the whole step that holds this time, in milliseconds since 1970."""
    at, step = 1000 * time.timestamp(), _step_ms(report)
    return at - (at - _FOUR_DAYS_MS) % step + step / 2


def _when(report: Usage, start: datetime) -> str:
    return f"The {report.step} from {start:%Y-%m-%d %H:%M}"


def _hover(report: Usage, row: UsageRow) -> str:
    median, longest = map(formatting.duration, (row.median_wait_s, row.max_wait_s))
    figures = f"{formatting.count(row.jobs, 'job')}: median {median}, longest {longest}"
    return parts.text(_name(row.key), _when(report, row.since), figures)
