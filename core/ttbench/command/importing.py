"""Files of metrics from earlier runs, as lines to import. Each file becomes one result."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json

from ttbench.command.formats import listed, read_metrics
from ttbench.command.parsers import Facts, fitted
from ttbench.errors import InvalidInput
from ttbench.hardware import DRAM_PEAK_GB_S
from ttbench.models.common import format_time
from ttbench.models.devices import Device
from ttbench.models.filters import TypedTime

BACKENDS = ("cpu", "tenstorrent", "cuda")
_CHIPS = ("blackhole", "wormhole")
_TIME: TypeAdapter[datetime] = TypeAdapter(TypedTime)
_MAX_WARNINGS = 20


@dataclass(frozen=True, kw_only=True)
class Origin:
    """What the user says about the files. It overrules what they say themselves."""

    name: str
    device: str | None = None
    registered: Device | None = None  # the service's device of that name
    backend: str | None = None
    arch: str | None = None
    card: str | None = None
    created_at: datetime | str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    lower: Collection[str] = ()
    higher: Collection[str] = ()


class Upload(NamedTuple):
    """One request to `POST /import`."""

    lines: dict[str, bytes]  # by file
    undated: bool

    def naming_files(self, message: str) -> str:
        """The service's message, with the file in place of the line that it became."""
        files = list(self.lines)
        return re.sub(r"^line (\d+)", lambda found: files[int(found[1]) - 1], message)


def uploads(files: Mapping[str, Path], origin: Origin) -> tuple[list[Upload], list[str]]:
    """Check every file. Give what to send, and warnings.

    The service dates an undated upload by when it first saw those bytes. So each undated file goes
    alone, and is a duplicate whichever others come with it the next time.
    """
    _check(origin)
    dated: dict[str, bytes] = {}
    undated = []
    warned: dict[str, list[str]] = defaultdict(list)
    for name, path in files.items():
        result, warnings = _result(name, path, origin)
        for warning in warnings:
            warned[warning].append(name)
        if result and result["created_at"]:
            dated[name] = to_json(result) + b"\n"
        elif result:
            undated.append(Upload({name: to_json(result) + b"\n"}, undated=True))
    shown = [
        warning if len(names) == len(files) else f"{warning} (in {listed(names)})"
        for warning, names in list(warned.items())[:_MAX_WARNINGS]
    ]
    if not (dated or undated):
        raise InvalidInput("; ".join(["there is no metric to import", *shown]))
    return [Upload(dated, undated=False)] * bool(dated) + undated, shown


def _check(origin: Origin) -> None:
    if not origin.name.strip():
        raise InvalidInput("it cannot be empty", field="name")
    if origin.backend not in (None, *BACKENDS):
        raise InvalidInput(f"must be one of {', '.join(BACKENDS)}", field="backend")
    if origin.created_at is not None and _time(origin.created_at) is None:
        raise InvalidInput("give a time such as 2026-01-31T12:00:00Z", field="created_at")
    if (device := origin.registered) is None:
        return
    if device.fidelity == "mock":
        raise InvalidInput(f"{device.name} is a mock, which gives no results", field="device")
    for key in ("backend", "arch", "card"):
        if getattr(origin, key) not in (None, actual := getattr(device, key)):
            raise InvalidInput(f"that of {device.name} is {actual}", field=key)


def _result(name: str, path: Path, origin: Origin) -> tuple[dict[str, Any] | None, list[str]]:
    fidelity = origin.registered.fidelity if origin.registered else "measured"
    reading = read_metrics(
        {name: path}, simulated=fidelity == "simulated", lower=origin.lower, higher=origin.higher
    )
    if name not in reading.facts:
        unknown = (
            "this is in no format of metrics that ttbench reads. "
            "A file from `ttbench export` is imported without --name"
        )
        raise InvalidInput(next(iter(reading.warnings), unknown), field=name)
    facts, warnings = reading.facts[name], list(reading.warnings)
    if not reading.metrics:
        return None, [*warnings, "a file with no metric adds no result"]
    created_at = _time(origin.created_at or facts.created_at)
    if facts.created_at and not created_at:
        warnings.append("the file's date is not ISO 8601, so it counts as now; give --created-at")
    labels = _labels(facts, origin.labels)
    if "dirty" in labels.keys() - origin.labels.keys():
        warnings.append(
            "a run with uncommitted changes is in no line; --label commit=ID puts it in one"
        )
    device = _device(facts, origin)
    if "unknown" in (device["arch"], device["card"]):
        warnings.append(
            "the class of device is unknown, so later runs will not share these series. Give "
            "--device with a name from `ttbench devices`, or both --arch and --card"
        )
    result = {
        "kind": "command",
        "name": origin.name,
        "config": {"name": origin.name, "argv": [], "env": []},
        "created_at": created_at,
        "labels": labels,
        "verified": True,
        "fidelity": fidelity,
        "bytes": 0,
        "device": device,
        "metrics": reading.metrics,
    }
    return result, warnings


def _labels(facts: Facts, given: Mapping[str, str]) -> dict[str, str]:
    """As `ttbench run` sets them."""
    if facts.dirty is True and "commit" not in given:
        return {"dirty": "true", **given}
    commit = _text(facts.commit)
    is_that_commit = commit is None or commit.startswith(given.get("commit", ""))
    found = {
        "commit": commit,
        "commit_time": _time(facts.commit_time) if is_that_commit else None,
        "branch": None if "ref" in given else _text(facts.branch),
    }
    return dict(sorted(({key: value for key, value in found.items() if value} | {**given}).items()))


def _device(facts: Facts, origin: Origin) -> dict[str, Any]:
    if known := origin.registered:
        keys = {"name", "host", "backend", "arch", "card"}
        return known.model_dump(include=keys) | {"mesh": known.description.mesh}
    arch, card = "wormhole" if origin.arch == "wormhole_b0" else origin.arch, origin.card
    backend = origin.backend
    if backend is None:
        backend = "tenstorrent" if arch in _CHIPS or card in DRAM_PEAK_GB_S else "cpu"
    if backend == "cpu":
        arch = arch or _text(facts.arch)
        # A worker names an Arm server's processor by numbers that no file holds.
        card = card or (None if arch == "aarch64" else _text(facts.cpu))
    host = _text(facts.host)
    return {
        "name": origin.device or host or "unknown",
        "host": host,
        "backend": backend,
        "arch": arch or "unknown",
        "card": card or "unknown",
    }


def _text(value: object) -> str | None:
    return (fitted(" ".join(value.split())) or None) if isinstance(value, str) else None


def _time(value: object) -> str | None:
    try:
        return format_time(_TIME.validate_python(value)) if value else None
    except ValidationError:
        return None
