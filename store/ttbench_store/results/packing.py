"""Between a result's model and the rows that hold it."""

import hashlib
import math
import struct
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from typing import Any

from pydantic_core import to_json
from sqlalchemy import Row, select

from ttbench.hardware import device_class
from ttbench.kinds import content_digest, get_kind, series_id
from ttbench.models.results import Measurement, Result
from ttbench.text import printable
from ttbench_store.database import Session
from ttbench_store.results.sql import chunks
from ttbench_store.tables.results import DocumentRow

_YEAR_ONE = datetime(1, 1, 1, tzinfo=timezone.utc)
_MICROSECOND = timedelta(microseconds=1)
_FIGURES = ("time_s", "bandwidth_mb_s", "max_abs_error", "pcc", "flops", "peak_share")
_SENSORS = ("clock_mhz", "temperature_c", "power_w")
_FIXTURES = ("name", "host", "backend", "arch", "card", "mesh", "firmware")
_REMEMBERED = 50_000


@dataclass
class Batch:
    """Results as rows, with the documents, series and long patterns that they refer to."""

    rows: list[dict[str, Any]] = field(default_factory=list)
    labels: list[list[str]] = field(default_factory=list)  # of each row, as KEY=VALUE
    documents: dict[bytes, dict[str, Any]] = field(default_factory=dict)
    series: dict[str, dict[str, Any]] = field(default_factory=dict)
    blobs: dict[str, bytes] = field(default_factory=dict)


class Packer:
    """Fills batches. Digests are slow to work out and results repeat them, so it keeps some."""

    def __init__(self) -> None:
        self.batch = Batch()
        self._digests: dict[bytes, bytes] = {}
        self._series: dict[tuple[object, ...], dict[str, Any]] = {}

    def take(self) -> Batch:
        full, self.batch = self.batch, Batch()
        if len(self._digests) + len(self._series) > _REMEMBERED:
            self._digests, self._series = {}, {}
        return full

    def add(self, result: Measurement, blobs: Mapping[str, bytes] | None = None) -> None:
        device = result.device
        setup = self._document({"config": result.config, "options": result.options})
        fixtures = {key: getattr(device, key) for key in _FIXTURES}
        series = self._series_of(result, setup)
        row = {
            "job_id": result.job_id,
            "case": result.case,
            "created_at": result.created_at,
            "imported": result.imported,
            "series": series["id"],
            "kind": result.kind,
            "kernel": series["kernel"],
            "backend": device.backend,
            "arch": device.arch,
            "card": device.card,
            "fidelity": result.fidelity,
            "device": device.name,
            "user": result.user,
            "name": result.name,
            "setup": setup,
            "platform": self._document({"device": fixtures, "software": result.software}),
            "labels": self._document(result.labels),
            "verified": result.verified,
            "error": result.error and printable(result.error),
            "cache": result.cache,
            "bytes": result.bytes,
            "samples": struct.pack(f"<{len(result.samples_s)}d", *result.samples_s),
            "device_cycles": result.device_cycles,
            "cores": result.cores,
            "neighbours": device.neighbours,
            **{key: _finite(getattr(result, key)) for key in _FIGURES},
            **{key: _finite(getattr(device, key)) for key in _SENSORS},
        }
        row["fingerprint"] = _fingerprint(row)
        self.batch.rows.append(row)
        self.batch.labels.append([f"{key}={value}" for key, value in result.labels.items()])
        self.batch.blobs.update(blobs or {})

    def _document(self, body: dict[str, Any]) -> bytes:
        spelling = hashlib.sha256(to_json(body)).digest()
        if (digest := self._digests.get(spelling)) is None:
            digest = self._digests[spelling] = bytes.fromhex(content_digest(body))[:16]
            self.batch.documents[digest] = body  # batches are stored in order, so once will do
        return digest

    def _series_of(self, result: Measurement, setup: bytes) -> dict[str, Any]:
        device = result.device
        key = (result.kind, setup, result.fidelity, device.arch, device.card, device.mesh)
        if key not in self._series:
            options = self._document(result.options)
            self._series[key] = _describe_series(result) | {"options": options}
        series = self._series[key]
        self.batch.series[series["id"]] = series
        return series


def _describe_series(result: Measurement) -> dict[str, Any]:
    kind, device = get_kind(result.kind), result.device
    devices = device_class(result.fidelity, device.arch, device.card, device.mesh)
    return {
        "id": series_id(result.kind, result.config, result.options, result.fidelity, devices),
        "workload": content_digest([result.kind, kind.identity(result.config)])[:20],
        "kind": result.kind,
        "kernel": kind.kernel(result.config),
        "summary": printable(kind.summary(result.config)),
        "backend": device.backend,
        "arch": device.arch,
        "card": device.card,
        "fidelity": result.fidelity,
        "device_class": devices,
    }


def _finite(value: float | None) -> float | None:
    """JSON has no NaN or infinity and SQLite no -0.0, and a result must survive both."""
    return value + 0.0 if value is not None and math.isfinite(value) else None


def _fingerprint(row: Mapping[str, Any]) -> bytes:
    """The time, so that the index grows at one end, and a digest of all else but ids and the
    import mark. Stored fingerprints depend on this recipe."""
    figures = [math.inf if row[key] is None else row[key] for key in _FIGURES + _SENSORS]
    names = ("case", "kind", "fidelity", "user", "name", "verified", "error", "cache", "bytes")
    counts = ("device_cycles", "cores", "neighbours")
    parts = [row["setup"], row["platform"], row["labels"], struct.pack("<9d", *figures)]
    parts += [to_json([row[key] for key in names + counts]), row["samples"]]
    microseconds: int = (row["created_at"] - _YEAR_ONE) // _MICROSECOND
    return microseconds.to_bytes(8, "big") + hashlib.sha256(b"".join(parts)).digest()[:12]


def unpack_samples(samples: bytes) -> tuple[float, ...]:
    return struct.unpack(f"<{len(samples) // 8}d", samples)


def read_documents(session: Session, digests: Iterable[bytes]) -> dict[bytes, dict[str, Any]]:
    query = select(DocumentRow.digest, DocumentRow.body)
    return {
        digest: body
        for some in chunks(set(digests))
        for digest, body in session.execute(query.where(DocumentRow.digest.in_(some)))
    }


def unpack(session: Session, rows: Sequence[Row[Any]]) -> list[Result]:
    """The results that whole rows of the table hold."""
    documents = read_documents(
        session, (digest for row in rows for digest in (row.setup, row.platform, row.labels))
    )
    return [_result(row._asdict(), documents) for row in rows]


def _result(row: dict[str, Any], documents: Mapping[bytes, dict[str, Any]]) -> Result:
    platform = documents[row["platform"]]
    condition = {key: row[key] for key in (*_SENSORS, "neighbours")}
    return Result.model_validate(
        {
            **row,
            **documents[row["setup"]],
            "labels": documents[row["labels"]],
            "samples_s": unpack_samples(row["samples"]),
            "device": platform["device"] | condition,
            "software": platform["software"],
        }
    )
