"""Chips that are slower than others of their class."""

from collections import defaultdict

from sqlalchemy import select

from ttbench.analysis import find_slow_chips
from ttbench.models.results import SERVICE
from ttbench_store.database import Session
from ttbench_store.results.queries import EARLIEST
from ttbench_store.results.runs import OF_ITS_RESULT
from ttbench_store.tables.devices import DeviceRow
from ttbench_store.tables.results import LineRow, MetricRow, ResultRow

_LINES_PER_DEVICE = 8
_POINTS_PER_DEVICE = 8
_LOOK_BACK = 5000  # results of a device, which may have run only users' code for years


def recent_slow_devices(session: Session) -> dict[str, str]:
    """Why each flagged device is, judged within the lines that the chips of its class ran last.

    Only ttbench's own runs count, so neither an import nor a user's code can raise a flag.
    """
    classes = defaultdict(list)
    for name, device_class in session.execute(select(DeviceRow.name, DeviceRow.device_class)):
        classes[device_class].append(name)
    flagged = {}
    for names in classes.values():
        if len(names) > 1:
            lines = {line for name in names for line in _latest_lines(session, name)}
            limit = _POINTS_PER_DEVICE * len(names)
            for chip in find_slow_chips(_latest_times(session, line, limit) for line in lines):
                flagged[chip.device] = (
                    f"takes {chip.ratio - 1:.0%} longer than its siblings in "
                    f"{chip.slow_series} of the {chip.shared_series} recent series that they share"
                )
    return flagged


def _latest_lines(session: Session, device: str) -> list[str]:
    of_its_jobs = ResultRow.device == device, ResultRow.job_id.is_not(None)
    times = select(ResultRow.created_at).where(*of_its_jobs).order_by(ResultRow.created_at.desc())
    since = session.scalar(times.offset(_LOOK_BACK).limit(1)) or EARLIEST
    origin = select(LineRow.origin).where(LineRow.id == MetricRow.line).scalar_subquery()
    query = (
        select(MetricRow.line)
        .join_from(ResultRow, MetricRow, OF_ITS_RESULT & (MetricRow.number == 0))
        .where(*of_its_jobs, ResultRow.created_at >= since, origin == SERVICE)
        .where(ResultRow.retracted.is_(None), ResultRow.fidelity == "measured")
        .order_by(ResultRow.created_at.desc())
    )
    return list(filter(None, session.scalars(query.limit(_LINES_PER_DEVICE))))


def _latest_times(session: Session, line: str, limit: int) -> dict[str, list[float]]:
    query = select(MetricRow.device, MetricRow.value).where(MetricRow.line == line)
    query = query.order_by(MetricRow.ordered_at.desc(), MetricRow.result_id.desc())
    times = defaultdict(list)
    for device, time_s in session.execute(query.limit(limit)):
        if time_s:
            times[device].append(time_s)
    return times
