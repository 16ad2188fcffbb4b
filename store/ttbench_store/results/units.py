"""Warning of a metric whose unit changes, as that starts a new series."""

from collections import defaultdict

from sqlalchemy import select

from ttbench.models.results import Measurement
from ttbench_store.database import Session
from ttbench_store.results.rows import Batch, Packer
from ttbench_store.results.sql import chunks
from ttbench_store.tables.results import SeriesRow

MAX_WARNINGS = 20


def unit_warnings(session: Session, measurement: Measurement) -> list[str]:
    """Ask before the result is stored."""
    packer = Packer()
    packer.add(measurement)
    return list(new_units(session, packer.take()).values())


def new_units(session: Session, batch: Batch) -> dict[str, str]:
    """A warning for each metric whose unit is about to start a new series, by its name."""
    named = [series for key, series in batch.series.items() if key.startswith("m1-")]
    units: dict[str, list[str]] = defaultdict(list)
    in_lines = set()
    query = select(SeriesRow.workload, SeriesRow.unit, SeriesRow.results)
    query = query.order_by((SeriesRow.results > 0).desc(), SeriesRow.last_at.desc())
    for some in chunks({series["workload"] for series in named}):
        for workload, unit, results in session.execute(query.where(SeriesRow.workload.in_(some))):
            if results:
                in_lines.add(workload)
            # A unit that only a dirty run tried is still new to the first run that is in a line.
            if results or workload not in in_lines:
                units[workload].append(unit)
    found: dict[str, str] = {}
    for series in named:
        name, unit, known = series["metric"], series["unit"], units[series["workload"]]
        if known and unit not in known and len(found) < MAX_WARNINGS:
            found[name] = f"{name!r} was in {known[0]!r}, so {unit!r} starts a new series"
        known.append(unit)
    return found
