"""From results to the rows that hold them."""

import hashlib
import math
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from operator import itemgetter
from typing import Any

from pydantic_core import to_json

from ttbench.hardware import device_class
from ttbench.kinds import content_digest, get_kind, series_id
from ttbench.models.results import Measurement
from ttbench.text import printable
from ttbench_store.results.sql import spell_time

SENSORS = ("clock_mhz", "temperature_c", "power_w", "neighbours")

_REMEMBERED = 50_000
_YEAR_ONE = datetime(1, 1, 1, tzinfo=timezone.utc)
_MICROSECOND = timedelta(microseconds=1)
# Stored fingerprints depend on these three, and on their order.
_FIGURES = itemgetter(
    "time_s", "bandwidth_mb_s", "max_abs_error", "pcc", "flops", "peak_share", "clock_mhz",
    "temperature_c", "power_w",
)  # fmt: skip
_FACTS = itemgetter(
    "case", "kind", "fidelity", "user", "name", "verified", "error", "cache", "bytes",
    "device_cycles", "cores", "neighbours",
)  # fmt: skip
_PACKED = itemgetter("setup", "platform", "labels", "samples")


@dataclass
class Batch:
    """Results by column, with what they refer to."""

    columns: dict[str, Sequence[Any]] = field(default_factory=dict)
    documents: dict[bytes, dict[str, Any]] = field(default_factory=dict)
    labels: dict[bytes, dict[str, str]] = field(default_factory=dict)  # by digest
    series: dict[str, dict[str, Any]] = field(default_factory=dict)
    blobs: dict[str, bytes] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.columns.get("series", ()))


class Packer:
    """Fills batches. Digests are slow to work out and results repeat them, so it keeps some."""

    def __init__(self) -> None:
        self._batch = Batch()
        self._rows: list[dict[str, Any]] = []
        self._digests: dict[bytes, bytes] = {}
        self._series: dict[tuple[object, ...], dict[str, Any]] = {}

    def __len__(self) -> int:
        return len(self._rows)

    def take(self) -> Batch:
        """The results added since the last call. Batches must be stored in order."""
        batch, rows = self._batch, self._rows
        self._batch, self._rows = Batch(), []
        if len(self._digests) + len(self._series) > _REMEMBERED:
            self._digests, self._series = {}, {}
        if rows:
            columns = zip(*map(dict.values, rows), strict=True)
            batch.columns = dict(zip(rows[0], columns, strict=True))
        return batch

    def add(self, result: Measurement, blobs: Mapping[str, bytes] | None = None) -> None:
        device = result.device
        setup = self._document({"config": result.config, "options": result.options})
        fixtures = {key: value for key, value in vars(device).items() if key not in SENSORS}
        series = self._series_of(result, setup)
        row: dict[str, Any] = {
            "job_id": result.job_id,
            "case": result.case,
            "created_at": spell_time(result.created_at),
            "imported": result.imported,
            "series": series["id"],
            "kind": series["kind"],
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
            "time_s": _finite(result.time_s),
            "bandwidth_mb_s": _finite(result.bandwidth_mb_s),
            "device_cycles": result.device_cycles,
            "cores": result.cores,
            "max_abs_error": _finite(result.max_abs_error),
            "pcc": _finite(result.pcc),
            "flops": _finite(result.flops),
            "peak_share": _finite(result.peak_share),
            "clock_mhz": _finite(device.clock_mhz),
            "temperature_c": _finite(device.temperature_c),
            "power_w": _finite(device.power_w),
            "neighbours": device.neighbours,
        }
        row["fingerprint"] = _fingerprint(row, result.created_at)
        self._rows.append(row)
        self._batch.labels[row["labels"]] = result.labels
        if blobs:
            self._batch.blobs.update(blobs)

    def _document(self, body: dict[str, Any]) -> bytes:
        spelling = hashlib.sha256(to_json(body)).digest()
        if (digest := self._digests.get(spelling)) is None:
            digest = self._digests[spelling] = bytes.fromhex(content_digest(body))[:16]
            self._batch.documents[digest] = body
        return digest

    def _series_of(self, result: Measurement, setup: bytes) -> dict[str, Any]:
        device = result.device
        key = (result.kind, setup, result.fidelity, device.arch, device.card, device.mesh)
        if (series := self._series.get(key)) is None:
            options = self._document(result.options)
            series = self._series[key] = _describe_series(result) | {"options": options}
        self._batch.series[series["id"]] = series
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


def _fingerprint(row: Mapping[str, Any], time: datetime) -> bytes:
    """The time, so that the index grows at one end, then a digest of the rest of the content."""
    figures = struct.pack("<9d", *[math.inf if each is None else each for each in _FIGURES(row)])
    content = b"".join([figures, to_json(_FACTS(row)), *_PACKED(row)])
    microseconds = (time - _YEAR_ONE) // _MICROSECOND
    return microseconds.to_bytes(8, "big") + hashlib.sha256(content).digest()[:12]
