"""From rows to the results that they hold."""

import struct
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import Select, select

from ttbench.history.lines import line_key
from ttbench.history.metrics import first_metric
from ttbench.kinds import get_kind
from ttbench.models.results import Result, verification_of
from ttbench_store.database import Session
from ttbench_store.results.rows import SENSORS
from ttbench_store.results.sql import among, chunks, dictionaries
from ttbench_store.tables.results import DocumentRow, MetricRow, SeriesRow

_RESULTS = TypeAdapter(list[Result])
_NAMED_METRICS = (
    select(
        *MetricRow.__table__.c["result_id", "value", "better", "samples", "series"],
        SeriesRow.metric.label("name"),
        SeriesRow.unit,
    )
    .join_from(MetricRow, SeriesRow, SeriesRow.id == MetricRow.series)
    .where(MetricRow.number > 0)
    .order_by(MetricRow.result_id, MetricRow.number)
)


def read_results(session: Session, query: Select[Any]) -> list[Result]:
    """The query selects whole rows of the table."""
    rows = dictionaries(session, query)
    documents = read_documents(
        session, (row[key] for row in rows for key in ("setup", "platform", "labels"))
    )
    named = _named_metrics(session, [row["id"] for row in rows])

    @cache
    def summary(kind: str, setup: bytes) -> str:
        return get_kind(kind).summary(documents[setup]["config"])

    for row in rows:
        _fill_in(row, documents, named[row["id"]], summary(row["kind"], row["setup"]))
    return _RESULTS.validate_python(rows)


def read_documents(session: Session, digests: Iterable[bytes]) -> dict[bytes, dict[str, Any]]:
    query = select(DocumentRow.digest, DocumentRow.body)
    return {
        digest: body
        for some in chunks(set(digests))
        for digest, body in session.connection().execute(query.where(DocumentRow.digest.in_(some)))
    }


def unpack_samples(samples: bytes) -> tuple[float, ...]:
    return struct.unpack(f"<{len(samples) // 8}d", samples)


def _named_metrics(session: Session, ids: list[int]) -> dict[int, list[dict[str, Any]]]:
    found, query = defaultdict(list), _NAMED_METRICS.where(among(session, MetricRow.result_id, ids))
    for row in dictionaries(session, query):
        found[row["result_id"]].append(row | {"samples": unpack_samples(row["samples"])})
    return found


def _fill_in(
    row: dict[str, Any],
    documents: Mapping[bytes, dict[str, Any]],
    metrics: list[dict[str, Any]],
    summary: str,
) -> None:
    """Add the fields of a result that its row holds only by reference."""
    platform, labels = documents[row["platform"]], documents[row["labels"]]
    samples = unpack_samples(row["samples"])
    name, unit = first_metric(row["fidelity"])
    if (value := row["time_s" if unit == "s" else "device_cycles"]) is not None:
        first = {"name": name, "value": value, "unit": unit, "better": "lower"}
        metrics = [first | {"samples": samples, "series": row["series"]}, *metrics]
    row.update(
        documents[row["setup"]],
        **line_key(labels, platform["software"], row["user"], imported=row["imported"])._asdict(),
        labels=labels,
        samples_s=samples,
        device=platform["device"] | {key: row[key] for key in SENSORS},
        software=platform["software"],
        metrics=metrics,
        summary=summary,
        verification=verification_of(row["kind"], row["backend"], imported=row["imported"]),
    )
