"""Spatter's printed table and its suite, as lines to import."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from pydantic_core import to_json

from ttbench.errors import InvalidInput
from ttbench.history.configs import inlined
from ttbench.kinds import Suite, get_kind
from ttbench.spatter.options import CPU_DEFAULTS
from ttbench.spatter.parsing import read_kernel, without_sweep
from ttbench.spatter.table import Row, Table, read_table
from ttbench.spatter.values import choice, shown
from ttbench.submission.body import read_request

BACKENDS = ("serial", "openmp", "cuda")
_PEAKS_GB_S = (0.001, 1_000_000)
_UNSWEPT = "`sweep` is ignored, as Spatter ignores it; `ttbench suites FILE` writes one out for it"


@dataclass(frozen=True, kw_only=True)
class TableOrigin:
    """What a table does not say of itself."""

    device: str = "unknown"
    arch: str = "unknown"
    card: str | None = None
    backend: str | None = None  # as Spatter's -b names it
    threads: int | None = None
    peak_gb_s: float | None = None  # of the device's memory
    created_at: datetime | str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)


def table_lines(
    text: Iterable[str], suite: bytes, origin: TableOrigin
) -> tuple[Iterator[bytes], list[str]]:
    """Check the whole table against its suite. Give its lines as they are wanted, and warnings."""
    table = read_table(text)
    backend = _backend(table, origin)
    peak = _peak(table, origin)
    request = read_request(suite)
    cases = list(map(without_sweep, request.cases))
    resolved = get_kind("spatter").resolve(cases, request.options)
    if cases != request.cases and len(table.rows) > len(cases):
        raise InvalidInput(f"the table has more rows than the suite has cases. {_UNSWEPT}")
    _check_rows(table, resolved)
    shared = _shared_fields(table, origin, backend)
    threads = origin.threads or table.threads or (1 if backend == "serial" else None)

    def line(row: Row) -> bytes:
        case = resolved.cases[row.case]
        options = {key: case.options.get(key, value) for key, value in CPU_DEFAULTS.items()}
        options["threads"] = threads
        if backend == "cuda":
            options = {"atomic_writes": options["atomic_writes"]}
        own = {
            "case": row.case,
            "name": case.name,
            "config": inlined(case.config, resolved.blobs),
            "options": options | ({"ranks": row.ranks} if row.ranks > 1 else {}),
            "bytes": case.bytes,
        }
        return to_json(shared | own | _outcome(row, peak)) + b"\n"

    warnings = [*_warnings(table, backend), *_peak_warnings(table, peak)]
    return map(line, table.rows), warnings + [_UNSWEPT] * (cases != request.cases)


def _backend(table: Table, origin: TableOrigin) -> str | None:
    if table.backend not in (None, *BACKENDS):
        raise InvalidInput(f"the table is of Spatter's {table.backend} backend, which is not read")
    given = origin.backend and choice(origin.backend, "backend", BACKENDS)
    if given and table.backend and given != table.backend:
        raise InvalidInput(f"the table says that it is {table.backend}", field="backend")
    return table.backend or given


def _peak(table: Table, origin: TableOrigin) -> float | None:
    least, most = _PEAKS_GB_S
    if origin.peak_gb_s is not None and not least <= origin.peak_gb_s <= most:
        message = f"give GB/s, from {least} to {most:,}, not {origin.peak_gb_s:g}"
        raise InvalidInput(message, field="peak")
    return origin.peak_gb_s or table.peak_gb_s


def _peak_warnings(table: Table, peak: float | None) -> Iterator[str]:
    if peak is None:
        return
    if table.peak_gb_s not in (None, peak):
        yield f"the output gives a peak of {table.peak_gb_s:g} GB/s, and yours of {peak:g} is used"
    if any(row.ranks > 1 for row in table.rows):
        yield f"each share is one rank's bandwidth over the whole peak of {peak:g} GB/s"
    if above := [row for row in table.rows if (row.bandwidth_mb_s or 0) > 1000 * peak]:
        yield (
            f"config {above[0].case} is faster than the peak of {peak:g} GB/s: "
            "its data fitted a cache, or the peak is wrong"
        )


def _warnings(table: Table, backend: str | None) -> Iterator[str]:
    if backend is None:
        yield "the output names no backend, so cpu is assumed; for a GPU, give --backend cuda"
    if table.skipped:
        more = f" and {len(table.skipped) - 1:,} more" if table.skipped[1:] else ""
        yield f"text that is no row was skipped, at {table.skipped[0]}{more}"


def _check_rows(table: Table, suite: Suite) -> None:
    # Spatter 2 prints six digits of a time, and earlier versions four.
    times = [row.time_s for row in table.rows if row.time_s]
    rounding = 1e-3 if all(float(f"{time:.4g}") == time for time in times) else 1e-4
    for row in table.rows:
        place = f"config {row.case} of the table"
        if row.case >= len(suite.cases):
            raise InvalidInput(f"the suite ends at case {len(suite.cases) - 1}", field=place)
        case = suite.cases[row.case]
        listed = table.configs[row.case] if row.case < len(table.configs) else {}
        if difference := _difference(listed, inlined(case.config, suite.blobs) if listed else {}):
            raise InvalidInput(f"{difference}: is this the suite that was run?", field=place)
        if row.bytes not in (None, case.bytes):
            raise InvalidInput(
                f"it moved {row.bytes:,} bytes, and that case of the suite moves "
                f"{case.bytes:,}: is this the suite that was run?",
                field=place,
            )
        # The mean of ranks' bandwidths does not follow from the mean of their times.
        if row.time_s and row.bandwidth_mb_s and row.ranks == 1:
            implied = case.bytes / row.time_s / 1e6
            if not math.isclose(row.bandwidth_mb_s, implied, rel_tol=rounding):
                doubt = "was the file cut short" if row.bytes else "is this the suite that was run"
                raise InvalidInput(
                    f"its bytes and time give {implied:g} MB/s, not {row.bandwidth_mb_s:g}: "
                    f"{doubt}?",
                    field=place,
                )


def _difference(listed: Mapping[str, Any], config: Mapping[str, Any]) -> str | None:
    """The first thing in which the case that Spatter listed is not the suite's."""
    for key, value in get_kind("spatter").identity(config).items() if listed else ():
        if key not in listed:
            continue
        if key == "kernel" and read_kernel(listed[key], "the listed kernel") != value:
            return f"it ran {listed[key]}, not {value}"
        expected = ",".join(map(str, value)) if isinstance(value, list) else value
        if key != "kernel" and listed[key] != expected:
            return f"its {key} was {shown(listed[key])}, not {shown(expected)}"
    return None


def _shared_fields(table: Table, origin: TableOrigin, backend: str | None) -> dict[str, Any]:
    software = {"spatter": table.version or "unknown", "compiler": table.compiler}
    on_gpu = backend == "cuda"
    return {
        "kind": "spatter",
        "fidelity": "measured",
        "created_at": origin.created_at,
        "labels": origin.labels,
        "device": {
            "name": origin.device,
            "backend": "cuda" if on_gpu else "cpu",
            "arch": origin.arch,
            "card": origin.card or (table.card if on_gpu else None) or "unknown",
        },
        "software": {name: version for name, version in software.items() if version},
    }


def _outcome(row: Row, peak_gb_s: float | None) -> dict[str, Any]:
    if row.time_s is None or row.bandwidth_mb_s is None:
        return {"verified": False, "error": "Spatter printed no usable figure"}
    share = {"peak_share": row.bandwidth_mb_s / (1000 * peak_gb_s)} if peak_gb_s else {}
    return {"verified": True, "time_s": row.time_s, "bandwidth_mb_s": row.bandwidth_mb_s} | share
