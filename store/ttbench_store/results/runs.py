"""Reading results as comparisons see them: with their figures, and without their patterns."""

from collections.abc import Iterable
from functools import cache

from sqlalchemy import ColumnElement, select

from ttbench.history.runs import Run, circumstances, unit_of
from ttbench_store.database import Session
from ttbench_store.results.sql import among, dictionaries
from ttbench_store.results.unpacking import read_documents, unpack_samples
from ttbench_store.tables.results import ResultRow, SeriesRow

_RUNS = select(
    *ResultRow.__table__.c[
        "id", "job_id", "case", "created_at", "series", "device", "verified", "error", "time_s",
        "device_cycles", "samples", "bandwidth_mb_s", "clock_mhz", "name", "platform", "labels",
    ],
    *SeriesRow.__table__.c[
        "workload", "kind", "kernel", "summary", "device_class", "fidelity", "options"
    ],
).join_from(ResultRow, SeriesRow, SeriesRow.id == ResultRow.series)  # fmt: skip


def figure(fidelity: str, time_s: float | None, cycles: int | None) -> float | None:
    return cycles if fidelity == "simulated" else time_s


def runs_by_id(session: Session, ids: Iterable[int]) -> dict[int, Run]:
    return {run.result_id: run for run in runs_where(session, among(session, ResultRow.id, ids))}


def runs_where(session: Session, condition: ColumnElement[bool]) -> list[Run]:
    rows = dictionaries(session, _RUNS.where(condition))
    documents = read_documents(
        session, (row[key] for row in rows for key in ("platform", "labels", "options"))
    )

    @cache
    def circumstances_of(platform: bytes, labels: bytes, options: bytes) -> dict[str, str]:
        return circumstances(
            **documents[platform], labels=documents[labels], options=documents[options]
        )

    runs = []
    for row in rows:
        value = figure(row["fidelity"], row["time_s"], row["device_cycles"])
        subject = {key: row[key] for key in ("name", "kind", "kernel", "summary", "device_class")}
        runs.append(
            Run(
                result_id=row["id"],
                job_id=row["job_id"],
                case=row["case"],
                created_at=row["created_at"],
                series=row["series"],
                workload=row["workload"],
                device=row["device"],
                verified=row["verified"],
                error=row["error"],
                value=value,
                samples=unpack_samples(row["samples"]) or ([value] if value else []),
                bandwidth_mb_s=row["bandwidth_mb_s"],
                clock_mhz=row["clock_mhz"],
                subject=subject | {"unit": unit_of(row["fidelity"])},
                circumstances=circumstances_of(row["platform"], row["labels"], row["options"]),
            )
        )
    return runs
