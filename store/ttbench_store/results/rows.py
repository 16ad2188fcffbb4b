"""Results as rows: packing them, storing them, and reading them back."""

import hashlib
import math
import struct
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from functools import cache
from operator import attrgetter
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import to_json
from sqlalchemy import Integer, Select, bindparam, func, select

from ttbench.hardware import device_class
from ttbench.history import lines
from ttbench.history.lines import LineKey, line_key
from ttbench.history.metrics import first_metric, first_value, metric_series_id, named_metrics
from ttbench.kinds import content_digest, get_kind, series_id
from ttbench.models.results import (
    COMMAND,
    NAMED_KINDS,
    Measurement,
    Metric,
    Result,
    ResultDevice,
    verification_of,
)
from ttbench.text import printable
from ttbench_store.database import Session, is_sqlite, together
from ttbench_store.jobs.storage import add_documents
from ttbench_store.results.sql import (
    Columns,
    among,
    chunks,
    dictionaries,
    insert_columns,
    spell_time,
    upsert_rows,
)
from ttbench_store.tables.results import (
    ChangeRow,
    DocumentRow,
    LineRow,
    MetricRow,
    ResultLabelRow,
    ResultRow,
    SeriesRow,
)

_SENSORS = ("clock_mhz", "temperature_c", "power_w", "neighbours", "host_load")
_METRIC_COLUMNS = ("number", "series", "line", "ordered_at", "commit", "value", "better", "samples")

_REMEMBERED = 20_000
_YEAR_ONE = datetime(1, 1, 1, tzinfo=timezone.utc)
_MICROSECOND = timedelta(microseconds=1)
_FIXTURES = [name for name in ResultDevice.model_fields if name not in _SENSORS]
# A row's columns, in groups. Stored fingerprints depend on the first three, and on their order.
_FIGURES = (
    "time_s", "bandwidth_mb_s", "max_abs_error", "pcc", "flops", "peak_share", "clock_mhz",
    "temperature_c", "power_w",
)  # fmt: skip
_FACTS = (
    "case", "kind", "fidelity", "user", "name", "verified", "error", "cache", "bytes",
    "device_cycles", "cores", "neighbours",
)  # fmt: skip
_PACKED = ("setup", "platform", "labels", "samples")
_REST = (
    "fingerprint", "created_at", "job_id", "imported", "series", "kernel", "device", "backend",
    "arch", "card", "retracted", "host_load", "profile", "metrics",
)  # fmt: skip
_figures_of, _facts_of = (
    attrgetter(*(f"device.{name}" if name in _SENSORS else name for name in names))
    for names in (_FIGURES, _FACTS)
)

_GROW = """ON CONFLICT (id) DO UPDATE SET {count} = {table}.{count} + excluded.{count}, last_at =
CASE WHEN excluded.last_at > {table}.last_at THEN excluded.last_at ELSE {table}.last_at END"""

_NEW_IDS = select(func.nextval("results_id_seq")).select_from(
    func.generate_series(1, bindparam("count", type_=Integer))
)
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


@dataclass
class Batch:
    """Results by column, with what they refer to.

    The column `metrics` holds each result's rows of that table, as `METRIC_COLUMNS` names them.
    """

    columns: dict[str, Sequence[Any]] = field(default_factory=dict)
    documents: dict[bytes, dict[str, Any]] = field(default_factory=dict)
    tags: dict[bytes, list[str]] = field(default_factory=dict)  # by digest of labels or setup
    lines: dict[str, dict[str, Any]] = field(default_factory=dict)
    series: dict[str, dict[str, Any]] = field(default_factory=dict)
    blobs: dict[str, bytes] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.columns.get("series", ()))


class Packer:
    """Fills batches. Digests are slow to work out and results repeat them, so it keeps some."""

    def __init__(self) -> None:
        self._batch = Batch()
        self._rows: list[tuple[Any, ...]] = []
        self._digests: dict[bytes, bytes] = {}
        self._series: dict[tuple[object, ...], dict[str, Any]] = {}
        self._lines: dict[tuple[str, LineKey], str] = {}  # those of this batch

    def take(self) -> Batch:
        """The results added since the last call. Batches must be stored in order."""
        batch, rows = self._batch, self._rows
        self._batch, self._rows, self._lines = Batch(), [], {}
        if len(self._digests) + len(self._series) > _REMEMBERED:
            self._digests, self._series = {}, {}
        if rows:
            names = (*_FIGURES, *_FACTS, *_PACKED, *_REST)
            batch.columns = dict(zip(names, zip(*rows, strict=True), strict=True))
        return batch

    def add(self, result: Measurement, blobs: Mapping[str, bytes] | None = None) -> None:
        if result.error:
            result = result.model_copy(update={"error": printable(result.error)})
        device, setup = result.device, self._setup(result)
        series = self._series_of(result, setup)
        # JSON has no NaN or infinity and SQLite no -0.0, and a result must survive both.
        *figures, host_load = [
            each + 0.0 if each is not None and math.isfinite(each) else None
            for each in (*_figures_of(result), device.host_load)
        ]
        facts = _facts_of(result)
        labels, commit_time = self._label_set(result.labels)
        packed = (setup, self._platform(result), labels, _pack_samples(result.samples_s))
        named, created_at = named_metrics(result), spell_time(result.created_at)
        rest = (
            _fingerprint(result.created_at, figures, facts, packed, named, result.profile),
            created_at,
            result.job_id,
            result.imported,
            series["id"],
            series["kernel"],
            device.name,
            device.backend,
            device.arch,
            device.card,
            result.retracted and result.retracted.model_dump_json(),
            host_load,
            result.profile,
            self._metric_rows(result, series, named, commit_time or created_at),
        )
        self._rows.append((*figures, *facts, *packed, *rest))
        if blobs:
            self._batch.blobs.update(blobs)

    def _metric_rows(
        self, result: Measurement, own: dict[str, Any], named: list[Metric], ordered_at: str
    ) -> list[tuple[Any, ...]]:
        key = lines.line_key(result.labels, result.software, result.user, imported=result.imported)
        place = ordered_at, result.labels.get("commit") or None
        better = "lower" if own["unit"] else None
        figures: list[tuple[Any, ...]] = [(own["id"], first_value(result), better, None)]
        for metric in named:
            series = _describe_metric(result, metric.name, metric.unit, own)
            if result.kind in NAMED_KINDS:
                series["summary"] = ""
            self._batch.series[series["id"]] = series
            figures.append(
                (series["id"], metric.value, metric.better, _pack_samples(metric.samples))
            )
        rows, dirty = [], lines.is_dirty(result.kind, result.labels, result.software)
        for number, (its_series, *figure) in enumerate(figures):
            line = None if dirty else self._line(its_series, key)
            rows.append((number, its_series, None if result.retracted else line, *place, *figure))
        return rows

    def _line(self, series: str, key: LineKey) -> str:
        if (line := self._lines.get((series, key))) is None:
            line = self._lines[series, key] = lines.line_id(series, key)
            self._batch.lines[line] = {"id": line, "series": series, **key._asdict()}
        return line

    def _setup(self, result: Measurement) -> bytes:
        digest = self._document({"config": result.config, "options": result.options})
        if digest not in self._batch.tags:
            self._batch.tags[digest] = lines.option_tags(result.options)
        return digest

    def _platform(self, result: Measurement) -> bytes:
        device = {name: getattr(result.device, name) for name in _FIXTURES}
        return self._document({"device": device, "software": result.software})

    def _label_set(self, labels: dict[str, str]) -> tuple[bytes, str | None]:
        """Their digest, and the commit's time if they give it."""
        digest, time = self._document(labels), lines.commit_time(labels)
        if digest not in self._batch.tags:
            self._batch.tags[digest] = lines.label_tags(labels)
        return digest, spell_time(time) if time else None

    def _document(self, body: dict[str, Any]) -> bytes:
        spelling = hashlib.sha256(to_json(body)).digest()
        if (digest := self._digests.get(spelling)) is None:
            digest = self._digests[spelling] = bytes.fromhex(content_digest(body))[:16]
            self._batch.documents[digest] = body
        return digest

    def _series_of(self, result: Measurement, setup: bytes) -> dict[str, Any]:
        device = result.device
        name = result.name if result.kind in NAMED_KINDS else None
        key = (result.kind, name, setup, result.fidelity, device.arch, device.card, device.mesh)
        if (series := self._series.get(key)) is None:
            options = self._document(result.options)
            series = self._series[key] = _describe_series(result) | {"options": options}
        self._batch.series[series["id"]] = series
        return series


def _describe_series(result: Measurement) -> dict[str, Any]:
    kind, device = get_kind(result.kind), result.device
    devices = device_class(result.fidelity, device.arch, device.card, device.mesh)
    metric, unit = first_metric(result.kind, result.fidelity)
    series = {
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
        "metric": metric,
        "unit": unit,
    }
    if result.kind not in NAMED_KINDS:
        return series
    # Its command line or its ops may change along its series, so no one result describes it.
    summary = "" if result.kind == COMMAND else metric
    return _describe_metric(result, metric, unit, series | {"summary": summary})


def _describe_metric(
    result: Measurement, name: str, unit: str, own: dict[str, Any]
) -> dict[str, Any]:
    return own | {
        "id": metric_series_id(result, name, unit, own["device_class"]),
        "workload": content_digest([result.kind, result.name, name])[:20],
        "metric": name,
        "unit": unit,
    }


def _pack_samples(samples: Sequence[float]) -> bytes:
    return struct.pack(f"<{len(samples)}d", *samples)


def _fingerprint(
    time: datetime,
    figures: list[float | None],
    facts: tuple[Any, ...],
    packed: tuple[bytes, ...],
    named: list[Metric],
    profile: str | None,
) -> bytes:
    """The time, so that the index grows at one end, then a digest of the rest of the content."""
    numbers = struct.pack("<9d", *[math.inf if each is None else each for each in figures])
    content = b"".join([numbers, to_json(facts), *packed])
    if named:
        content += to_json([(m.name, m.value, m.unit, m.better, m.samples) for m in named])
    content += (profile or "").encode()
    microseconds = (time - _YEAR_ONE) // _MICROSECOND
    return microseconds.to_bytes(8, "big") + hashlib.sha256(content).digest()[:12]


# Storing results.


def add(session: Session, measurements: Sequence[Measurement]) -> int:
    packer = Packer()
    for measurement in measurements:
        packer.add(measurement)
    return store(session, packer.take())


def store(session: Session, batch: Batch) -> int:
    """Store the batch, and return the bytes of the configurations and labels that were new.

    Shared rows are written in the order of their keys, so that writers cannot deadlock.
    """
    new = add_documents(session, batch.documents)
    if len(batch):
        columns: dict[str, Sequence[Any]] = {"id": new_ids(session, len(batch)), **batch.columns}
        metrics = _metric_columns(columns, columns.pop("metrics"))
        with together(session):
            insert_columns(session, ResultRow, columns)
            insert_columns(session, MetricRow, metrics)
            _index_tags(session, batch, columns)
            _grow(session, batch, metrics)  # last, as other writers wait for these rows
    return sum(len(to_json(batch.documents[digest])) for digest in new)


def new_ids(session: Session, count: int) -> Sequence[int]:
    """Numbers that no result and no change has."""
    if is_sqlite(session):  # this transaction is the only writer
        highest = (select(func.max(table.id)).scalar_subquery() for table in (ResultRow, ChangeRow))
        last = max(each or 0 for each in session.execute(select(*highest)).one())
        return range(last + 1, last + 1 + count)
    return session.connection().scalars(_NEW_IDS, {"count": count}).all()


def _metric_columns(results: Columns, metrics: Sequence[Sequence[tuple[Any, ...]]]) -> Columns:
    each = zip(results["id"], results["created_at"], results["device"], metrics, strict=True)
    rows = [(number, time, device, *row) for number, time, device, own in each for row in own]
    return _by_column(("result_id", "created_at", "device", *_METRIC_COLUMNS), rows)


def _index_tags(session: Session, batch: Batch, results: Columns) -> None:
    each = zip(*(results[name] for name in ("labels", "setup", "created_at", "id")), strict=True)
    rows = [
        (tag, time, number)
        for labels, setup, time, number in each
        for tag in batch.tags[labels] + batch.tags[setup]
    ]
    if rows:
        insert_columns(
            session, ResultLabelRow, _by_column(("label", "created_at", "result_id"), rows)
        )


def _by_column(names: Iterable[str], rows: Iterable[Sequence[Any]]) -> Columns:
    return dict(zip(names, zip(*rows, strict=True), strict=True))


def _grow(session: Session, batch: Batch, metrics: Columns) -> None:
    """Count the new metrics in their series and lines. One in no line counts in neither."""
    entries = sorted(zip(metrics["created_at"], metrics["series"], strict=True))
    last_at = {series: time for time, series in entries}
    places = zip(metrics["created_at"], metrics["series"], metrics["line"], strict=True)
    counted = sorted(place for place in places if place[2])
    last_at |= {line: time for time, _, line in counted}
    counts = Counter(key for _, series, line in counted for key in (series, line))
    series = [
        batch.series[key] | {"results": counts[key], "last_at": last_at[key]}
        for key in sorted(set(metrics["series"]))
    ]
    upsert_rows(session, SeriesRow, series, _GROW.format(table="series", count="results"))
    lines = [
        line | {"revision": counts[key], "analysed": 0, "last_at": last_at.get(key, when)}
        for key, line in sorted(batch.lines.items())
        if (when := last_at.get(line["series"]))
    ]
    if lines:  # dirty results have none
        upsert_rows(session, LineRow, lines, _GROW.format(table="lines", count="revision"))


# From rows to the results that they hold.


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
    name, unit = first_metric(row["kind"], row["fidelity"])
    if unit and (value := row["time_s" if unit == "s" else "device_cycles"]) is not None:
        first = {"name": name, "value": value, "unit": unit, "better": "lower"}
        metrics = [first | {"samples": samples, "series": row["series"]}, *metrics]
    row.update(
        documents[row["setup"]],
        **line_key(labels, platform["software"], row["user"], imported=row["imported"])._asdict(),
        labels=labels,
        samples_s=samples,
        device=platform["device"] | {key: row[key] for key in _SENSORS},
        software=platform["software"],
        metrics=metrics,
        summary=summary,
        verification=verification_of(
            row["kind"],
            row["backend"],
            imported=row["imported"],
            own_code=lines.is_own_code(platform["software"]),
        ),
    )
