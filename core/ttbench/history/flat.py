"""Results as flat rows, for spreadsheets and data frames."""

import csv
import io
import json
from collections.abc import Callable, Iterable, Iterator
from statistics import median
from typing import Any

from ttbench.models.common import format_time
from ttbench.models.results import Result
from ttbench.text import displayable

_Cell = Callable[[Result], Any]
_FORMULA_STARTS = ("=", "+", "-", "@")


def _fields(*names: str) -> dict[str, _Cell]:
    return _cells(names, getattr)


def _cells(names: Iterable[str], read: Callable[[Result, str], Any]) -> dict[str, _Cell]:
    def cell(name: str) -> _Cell:
        return lambda result: read(result, name)

    return {name: cell(name) for name in names}


def _spread(result: Result) -> float | None:
    samples = result.samples_s
    return (max(samples) - min(samples)) / median(samples) if len(samples) > 1 else None


def _pattern_length(result: Result) -> int | None:
    pattern = result.config.get("pattern") or result.config.get("pattern_gather")
    if result.kind != "spatter" or not pattern:
        return None
    return int(pattern["length"]) if isinstance(pattern, dict) else len(pattern)


COLUMNS: dict[str, _Cell] = {
    **_fields("id", "job_id", "case", "created_at", "series", "kind", "name"),
    **_fields("kernel", "summary"),
    "pattern_length": _pattern_length,
    **_cells(("stride", "delta", "count", "wrap"), lambda result, key: result.config.get(key)),
    **_cells(("layout", "coalesce", "threads"), lambda result, key: result.options.get(key)),
    **_fields("verified", "fidelity", "cache", "bytes", "time_s"),
    "median_s": lambda result: median(result.samples_s) if result.samples_s else None,
    "worst_s": lambda result: max(result.samples_s, default=None),
    "spread": _spread,
    **_fields("bandwidth_mb_s", "peak_share", "flops", "device_cycles", "cores"),
    **_fields("max_abs_error", "pcc"),
    "device": lambda result: result.device.name,
    **_cells(
        ("host", "backend", "arch", "card", "firmware", "clock_mhz", "temperature_c", "power_w"),
        lambda result, key: getattr(result.device, key),
    ),
    "ttnn": lambda result: result.software.get("ttnn"),
    **_fields("user", "imported", "error", "labels", "options", "software"),
    **_fields("branch", "runtime", "origin"),
    "retracted": lambda result: result.retracted is not None,
    "metrics": lambda result: {metric.name: metric.value for metric in result.metrics},
    **_fields("verification"),
    "host_load": lambda result: result.device.host_load,
}


def flat_row(result: Result) -> dict[str, Any]:
    return {name: cell(result) for name, cell in COLUMNS.items()}


def csv_chunks(pages: Iterable[Iterable[Result]]) -> Iterator[bytes]:
    yield (",".join(COLUMNS) + "\r\n").encode()
    for page in pages:
        text = io.StringIO()
        rows = (flat_row(r) | {"created_at": format_time(r.created_at)} for r in page)
        # Text is always quoted, as a spreadsheet may split at semicolons or tabs too.
        writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows(map(csv_cell, row.values()) for row in rows)
        yield text.getvalue().encode()


def csv_cell(value: object) -> object:
    """Text that a spreadsheet would run as a formula gets an apostrophe."""
    if isinstance(value, dict | list):
        value = json.dumps(value, ensure_ascii=False)
    if not isinstance(value, str):
        return value
    text = displayable(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
