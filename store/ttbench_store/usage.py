"""Adding up the ledger of device time, and the waits of jobs.

The database does the sums, so a report reads a few rows for each key and step, however many jobs
ran. Times are seconds since 1970 here, which both databases can subtract and divide.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta, timezone
from typing import Any

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Double,
    Select,
    Subquery,
    case,
    cast,
    func,
    literal,
    null,
    select,
)
from typing_extensions import Unpack

from ttbench.errors import InvalidInput
from ttbench.models.usage import Usage, UsageFilter, UsageRow
from ttbench_store.database import Session, is_sqlite, now
from ttbench_store.jobs import gangs
from ttbench_store.tables.devices import DeviceRow
from ttbench_store.tables.jobs import JobRow
from ttbench_store.tables.usage import ChargeRow
from ttbench_store.users import shares

DEFAULT_PERIOD = timedelta(days=30)
MAX_STEPS = 5000
MAX_ROWS = 100_000

_STEPS = {"hour": timedelta(hours=1), "day": timedelta(days=1), "week": timedelta(weeks=1)}
_A_MONDAY = datetime(1, 1, 1, tzinfo=timezone.utc)

_Place = tuple[str | None, int]  # a key, and the number of a step
_Rows = dict[_Place, UsageRow]


@dataclass(frozen=True)
class _Period:
    """The first and last steps may be cut short by `since` and `until`."""

    since: datetime
    until: datetime
    origin: datetime
    step: timedelta

    def start_of(self, number: int) -> datetime:
        return max(self.origin + number * self.step, self.since)

    def as_one_step(self) -> "_Period":
        return replace(self, origin=self.since, step=self.until - self.since + timedelta(days=1))

    def split(self, start: float, end: float) -> Iterator[tuple[int, float]]:
        """The steps that a hold touches, each with the seconds that fall in it."""
        origin, length = self.origin.timestamp(), self.step.total_seconds()
        for number in range(int((start - origin) // length), int((end - origin) // length) + 1):
            edge = origin + number * length
            if (seconds := min(end, edge + length) - max(start, edge)) > 0:
                yield number, seconds


def report(session: Session, wanted: UsageFilter) -> Usage:
    period = _period(wanted, now(session))
    whole = period.as_one_step()
    steps = _use(session, wanted, period)
    items: _Rows = {}
    total: _Rows = {(None, 0): UsageRow(key=None, since=period.since)}
    for (key, _), part in steps.items():
        for row in _row(items, whole, key, 0), total[None, 0]:
            row.chip_seconds += part.chip_seconds
            row.reserved_chip_seconds += part.reserved_chip_seconds
    _add_waits(session, items, wanted, whole, wanted.by)
    _add_waits(session, total, wanted, whole, None)
    if wanted.step:
        _add_waits(session, steps, wanted, period, wanted.by)
    return Usage(
        by=wanted.by,
        since=period.since,
        until=period.until,
        step=wanted.step,
        total=_rounded(total)[0],
        items=sorted(_rounded(items), key=lambda row: (-row.chip_seconds, row.key or "")),
        steps=sorted(_rounded(steps), key=lambda row: (row.since, row.key or ""))
        if wanted.step
        else [],
    )


def _period(wanted: UsageFilter, time: datetime) -> _Period:
    until = wanted.until or time
    since = wanted.since or until - min(DEFAULT_PERIOD, until - _A_MONDAY)
    if since >= until:
        end = "`until`" if wanted.until else "now"
        raise InvalidInput(f"the period is empty: it must start before {end}", field="since")
    if wanted.step is None:
        return _Period(since, until, since, until - since).as_one_step()
    step = _STEPS[wanted.step]
    if (until - since) / step > MAX_STEPS:
        advice = "choose a longer step or a shorter period"
        raise InvalidInput(f"the period has over {MAX_STEPS:,} of them: {advice}", field="step")
    return _Period(since, until, since - (since - _A_MONDAY) % step, step)


def _use(session: Session, wanted: UsageFilter, period: _Period) -> _Rows:
    """One statement reads both kinds of hold, so one that ends meanwhile is counted once."""
    holds = _holds(session, period)
    start = _greatest(session, holds.c.start, period.since.timestamp())
    end = _least(session, holds.c.end, period.until.timestamp())
    number = _step_of(session, start, period)
    # Only the few holds that cross the edge of a step come back one by one.
    crosses = number != _step_of(session, end, period)
    each = select(
        _key(session, wanted.by, holds.c.user, holds.c.device).label("key"),
        holds.c.purpose,
        number.label("number"),
        case((crosses, start)).label("start"),
        case((crosses, end)).label("end"),
        (holds.c.chips * (end - start)).label("chip_seconds"),
    ).where(end > start, *_conditions(session, wanted, holds.c.user, holds.c.device))
    if wanted.label or wanted.by.startswith("label:"):
        each = each.outerjoin_from(holds, JobRow, JobRow.id == holds.c.job_id)
    *keys, chip_seconds = each.subquery().c
    rows: _Rows = {}
    sums = _bounded(session, select(*keys, func.sum(chip_seconds)).group_by(*keys))
    for key, purpose, first, since, until, amount in sums:
        parts = [(int(first), 1.0)]
        if since is not None:
            parts = [(n, seconds / (until - since)) for n, seconds in period.split(since, until)]
        for step, share in parts:
            row = _row(rows, period, key, step)
            row.chip_seconds += share * amount
            row.reserved_chip_seconds += share * amount * (purpose == "reservation")
    return rows


def _holds(session: Session, period: _Period) -> Subquery:
    """The charges that touch the period, and the holds that have not ended."""
    time = now(session).timestamp()

    def so_far(*ends: Any) -> ColumnElement[float]:
        return _least(session, time, *(_seconds(session, end) for end in ends))

    ended = select(
        ChargeRow.user,
        ChargeRow.device,
        ChargeRow.purpose,
        ChargeRow.job_id,
        ChargeRow.chips,
        _seconds(session, ChargeRow.started_at).label("start"),
        _seconds(session, ChargeRow.ended_at).label("end"),
    ).where(ChargeRow.ended_at > period.since, ChargeRow.started_at < period.until)
    running = (
        select(JobRow.user, DeviceRow.name, literal("job"), JobRow.id, shares.CHIPS)
        .add_columns(_seconds(session, JobRow.claimed_at), so_far(JobRow.held_until))
        .join_from(
            JobRow,
            DeviceRow,
            (DeviceRow.name == JobRow.device) | gangs.has_member(session, DeviceRow.name),
        )
        .where(JobRow.state == "running", JobRow.role == "run")
    )
    lent = (
        select(DeviceRow.reserved_by, DeviceRow.name, literal("reservation"), null(), shares.CHIPS)
        .add_columns(_seconds(session, DeviceRow.reserved_from))
        .add_columns(so_far(DeviceRow.reserved_until, DeviceRow.alive_until))
        .where(DeviceRow.reserved_from.is_not(None))
    )
    return ended.union_all(running, lent).subquery()


def _add_waits(
    session: Session, rows: _Rows, wanted: UsageFilter, period: _Period, by: str | None
) -> None:
    started = _seconds(session, JobRow.started_at)
    jobs = (
        select(
            _key(session, by, JobRow.user, JobRow.device).label("key"),
            _step_of(session, started, period).label("number"),
            _greatest(session, started - _seconds(session, JobRow.submitted_at), 0.0).label("wait"),
        )
        .where(JobRow.role == "run", JobRow.held_until >= period.since)  # for its index
        .where(JobRow.started_at >= period.since, JobRow.started_at < period.until)
        .where(*_conditions(session, wanted, JobRow.user, JobRow.device))
        .subquery()
    )
    group = jobs.c.key, jobs.c.number
    key, number, wait, place, size = (
        select(jobs)
        .add_columns(func.row_number().over(partition_by=group, order_by=jobs.c.wait))
        .add_columns(func.count().over(partition_by=group))
        .subquery()
        .c
    )
    median = func.avg(case(((2 * place).between(size, size + 2), wait)))
    sums = select(key, number, func.count(), median, func.avg(wait), func.max(wait))
    for name, step, *figures in _bounded(session, sums.group_by(key, number)):
        row = _row(rows, period, name, int(step))
        row.jobs, row.median_wait_s, row.mean_wait_s, row.max_wait_s = figures


def _row(rows: _Rows, period: _Period, key: str | None, step: int) -> UsageRow:
    if (key, step) not in rows:
        _require_few(len(rows))
        rows[key, step] = UsageRow(key=key, since=period.start_of(step))
    return rows[key, step]


def _rounded(rows: _Rows) -> list[UsageRow]:
    """To the microsecond, which is all that was stored."""
    return [
        row.model_copy(update={k: round(v, 6) for k, v in row if isinstance(v, float)})
        for row in rows.values()
    ]


def _bounded(session: Session, query: Select[Unpack[tuple[Any, ...]]]) -> Sequence[Any]:
    """A row of the report may need a few of these, for its purposes and its edges."""
    found = session.execute(query.limit(4 * MAX_ROWS)).all()
    _require_few(len(found) // 4)
    return found


def _require_few(rows: int) -> None:
    if rows >= MAX_ROWS:
        advice = "choose a shorter period or a longer step, or add a filter"
        raise InvalidInput(f"the report is too large: {advice}")


# SQL that the two databases spell differently.


def _key(session: Session, by: str | None, user: Any, device: Any) -> Any:
    if by and by.startswith("label:"):
        return _label(session, by.removeprefix("label:"))
    return {"user": user, "device": device, None: cast(null(), JobRow.user.type)}[by]


def _conditions(session: Session, wanted: UsageFilter, user: Any, device: Any) -> Iterator[Any]:
    if wanted.user is not None:
        yield user == wanted.user
    if wanted.device is not None:
        yield device == wanted.device
    for key, _, value in (label.partition("=") for label in wanted.label):
        yield _label(session, key) == value


def _label(session: Session, key: str) -> ColumnElement[str]:
    if not is_sqlite(session):
        return func.json_extract_path_text(JobRow.labels, key)
    labels = func.json_each(JobRow.labels).table_valued("key", "value")  # a path cannot spell all
    return select(labels.c.value).where(labels.c.key == key).scalar_subquery()


def _seconds(session: Session, time: Any) -> ColumnElement[float]:
    if not is_sqlite(session):
        return func.date_part("epoch", time, type_=Double)
    # SQLite's own functions round to the millisecond, so the fraction is read from the text.
    whole = func.strftime("%s", func.substr(time, 1, 19))
    return cast(whole, Double) + cast(func.substr(time, 20), Double)


def _step_of(session: Session, seconds: ColumnElement[float], period: _Period) -> Any:
    steps = (seconds - period.origin.timestamp()) / period.step.total_seconds()
    return cast(steps, BigInteger) if is_sqlite(session) else func.floor(steps)


def _least(session: Session, *values: Any) -> ColumnElement[float]:
    return (func.min if is_sqlite(session) else func.least)(*values, type_=Double)


def _greatest(session: Session, *values: Any) -> ColumnElement[float]:
    return (func.max if is_sqlite(session) else func.greatest)(*values, type_=Double)
