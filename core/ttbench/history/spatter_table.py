"""Spatter's printed table and its suite, as lines to import."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from pydantic_core import to_json

from ttbench.errors import InvalidInput
from ttbench.history.configs import inlined
from ttbench.kinds import Case, get_kind
from ttbench.spatter.options import CPU_DEFAULTS
from ttbench.spatter.table import Row, Table, read_table
from ttbench.submission.body import read_request

_ROUNDING = 1e-4  # Spatter prints six digits


@dataclass(frozen=True, kw_only=True)
class TableOrigin:
    """What a table does not say of itself."""

    device: str = "unknown"
    arch: str = "unknown"
    card: str = "unknown"
    threads: int | None = None
    created_at: datetime | str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)


def table_lines(text: Iterable[str], suite: bytes, origin: TableOrigin) -> Iterator[bytes]:
    """Check the whole table against its suite at once, and give its lines as they are wanted."""
    table = read_table(text)
    if table.backend not in (None, "serial", "openmp"):
        raise InvalidInput(f"the table is of Spatter's {table.backend} backend, not of a CPU")
    request = read_request(suite)
    resolved = get_kind("spatter").resolve(request.cases, request.options)
    _check_rows(table.rows, resolved.cases)
    shared = _shared_fields(table, origin)
    threads = origin.threads or table.threads or (1 if table.backend == "serial" else None)

    def line(row: Row) -> bytes:
        case = resolved.cases[row.case]
        options = {key: case.options.get(key, value) for key, value in CPU_DEFAULTS.items()}
        own = {
            "case": row.case,
            "name": case.name,
            "config": inlined(case.config, resolved.blobs),
            "options": options | {"threads": threads},
            "bytes": row.bytes,
        }
        return to_json(shared | own | _outcome(row)) + b"\n"

    return map(line, table.rows)


def _check_rows(rows: list[Row], cases: list[Case]) -> None:
    for row in rows:
        place = f"config {row.case} of the table"
        if row.case >= len(cases):
            raise InvalidInput(f"the suite ends at case {len(cases) - 1}", field=place)
        if row.bytes != cases[row.case].bytes:
            raise InvalidInput(
                f"it moved {row.bytes:,} bytes, and that case of the suite moves "
                f"{cases[row.case].bytes:,}: is this the suite that was run?",
                field=place,
            )
        if row.time_s and row.bandwidth_mb_s:
            implied = row.bytes / row.time_s / 1e6
            if not math.isclose(row.bandwidth_mb_s, implied, rel_tol=_ROUNDING):
                raise InvalidInput(
                    f"its bytes and time give {implied:g} MB/s, not {row.bandwidth_mb_s:g}: "
                    "was the file cut short?",
                    field=place,
                )


def _shared_fields(table: Table, origin: TableOrigin) -> dict[str, Any]:
    software = {"spatter": table.version or "unknown", "compiler": table.compiler}
    return {
        "kind": "spatter",
        "fidelity": "measured",
        "created_at": origin.created_at,
        "labels": origin.labels,
        "device": {
            "name": origin.device,
            "backend": "cpu",
            "arch": origin.arch,
            "card": origin.card,
        },
        "software": {name: version for name, version in software.items() if version},
    }


def _outcome(row: Row) -> dict[str, Any]:
    if row.time_s is None or row.bandwidth_mb_s is None:
        return {"verified": False, "error": "Spatter printed no usable figure"}
    return {"verified": True, "time_s": row.time_s, "bandwidth_mb_s": row.bandwidth_mb_s}
