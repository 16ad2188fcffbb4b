"""Chips that are slower than others of their class."""

from collections import defaultdict

from sqlalchemy import select

from ttbench.analysis import find_slow_chips
from ttbench.models.filters import ResultFilter
from ttbench_store.database import Session
from ttbench_store.results.listing import in_order
from ttbench_store.tables.devices import DeviceRow
from ttbench_store.tables.results import ResultRow

_SERIES_PER_DEVICE = 8
_POINTS_PER_DEVICE = 8


def recent_slow_devices(session: Session) -> dict[str, str]:
    """Why each flagged device is, judged by the series that it and its siblings ran last."""
    classes = defaultdict(list)
    for name, device_class in session.execute(select(DeviceRow.name, DeviceRow.device_class)):
        classes[device_class].append(name)
    flagged = {}
    for names in classes.values():
        if len(names) > 1:
            series = {key for name in names for key in _latest_series(session, name)}
            limit = _POINTS_PER_DEVICE * len(names)
            for chip in find_slow_chips(_latest_times(session, key, limit) for key in series):
                flagged[chip.device] = (
                    f"takes {chip.ratio - 1:.0%} longer than its siblings in "
                    f"{chip.slow_series} of the {chip.shared_series} recent series that they share"
                )
    return flagged


def _latest_series(session: Session, device: str) -> list[str]:
    query = in_order(session, select(ResultRow.series), ResultFilter(device=device))
    return list(session.scalars(query.limit(_SERIES_PER_DEVICE)))


def _latest_times(session: Session, series: str, limit: int) -> dict[str, list[float]]:
    query = in_order(
        session, select(ResultRow.device, ResultRow.time_s), ResultFilter(series=series)
    )
    times = defaultdict(list)
    for device, time_s in session.execute(query.limit(limit)):
        if time_s:
            times[device].append(time_s)
    return times
