"""A profile as a result: one of its own when it is imported, or a part of a command's."""

from base64 import b64encode
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pydantic_core import to_json

from ttbench.command.parsers import fitted
from ttbench.errors import InvalidInput, TooLarge
from ttbench.history.metrics import DEVICE_TIME, MAX_METRICS
from ttbench.models.devices import Device
from ttbench.models.profiles import ProfileOrigin
from ttbench.models.results import PROFILE, Metric
from ttbench.profiles.header import START_BYTES, find_header
from ttbench.profiles.rates import arch_of_card
from ttbench.profiles.reading import read_rows
from ttbench.profiles.rows import MAX_CALL_BYTES, ZLIB_START, Packed, Rows, pack, unpack
from ttbench.profiles.timeline import Op, Timeline, by_code, device_time, timeline_of


def read_file(name: str, path: Path) -> tuple[Rows, list[str]]:
    """`read_rows`, with the file's name in an error."""
    try:
        return read_rows(path)
    except (InvalidInput, TooLarge) as error:
        raise type(error)(str(error), field=fitted(name)) from None


def line_of(
    upload: Path, origin: ProfileOrigin, registered: Device | None
) -> tuple[bytes, list[str]]:
    """The line that imports a CSV, or a profile that a client has packed, and warnings."""
    if not origin.name.strip():
        raise InvalidInput("it cannot be empty", field="name")
    with upload.open("rb") as file:
        is_packed = file.read(len(ZLIB_START)) == ZLIB_START
    if is_packed and upload.stat().st_size > MAX_CALL_BYTES:
        raise TooLarge(f"a packed profile may have at most {MAX_CALL_BYTES:,} bytes")
    rows, warnings = (unpack(upload.read_bytes())[0], []) if is_packed else read_rows(upload)
    timeline = timeline_of(rows)
    warnings += timeline.notes
    result = {
        "kind": PROFILE,
        "name": origin.name,
        "config": {"name": origin.name, "ops": len(timeline.ops)},
        "created_at": origin.created_at,
        "labels": dict(sorted(pair.partition("=")[::2] for pair in origin.label)),
        "verified": True,
        "fidelity": "measured",
        "bytes": 0,
        "time_s": device_time(timeline.ops) or None,
        "device": _device(origin, registered, timeline, warnings),
        "metrics": _metrics(timeline.ops, MAX_METRICS, warnings)[1:],
        "profile": b64encode(pack(rows).data).decode(),
    }
    return to_json(result), warnings


def _device(
    origin: ProfileOrigin, registered: Device | None, timeline: Timeline, warnings: list[str]
) -> dict[str, Any]:
    given = {"arch": origin.arch and origin.arch.lower().removesuffix("_b0"), "card": origin.card}
    mesh, host = (1, max(timeline.devices, 1)), None
    if registered:
        if (registered.backend, registered.fidelity) != ("tenstorrent", "measured"):
            raise InvalidInput(
                f"{registered.name} is no card, so it cannot have given these times", field="device"
            )
        for key in given:
            if given[key] not in (None, actual := getattr(registered, key)):
                raise InvalidInput(f"that of {registered.name} is {actual}", field=key)
            given[key] = actual
        host, own = registered.host, registered.description.mesh
        mesh = own if own[0] * own[1] == mesh[1] else mesh
    stated = given["arch"] or arch_of_card(given["card"] or "")
    if timeline.arch and stated and stated != timeline.arch:
        warnings.append(f"the file is from a {timeline.arch} chip, not {stated}: check the card")
    arch = timeline.arch or stated
    if not (arch and given["card"]):
        warnings.append(
            "the class of device is unknown, so the peaks may be too. Give --card, such as p150a "
            "or n150, with --arch for other cards"
        )
    return {
        "name": registered.name if registered else origin.device or "unknown",
        "host": host,
        "backend": "tenstorrent",
        "arch": arch or "unknown",
        "card": given["card"] or "unknown",
        "mesh": mesh,
    }


def _metrics(ops: list[Op], room: int, warnings: list[str]) -> list[Metric]:
    """The device time, and then each code's, the longest first."""
    if (total := device_time(ops)) is None:
        return []
    timed = by_code(op for op in ops if op.time is not None)
    times = [(DEVICE_TIME, total), *((f"op.{code.name}", code.time_s) for code in timed)]
    if len(times) > room:
        warnings.append(f"a result has room for only {room:,} of the profile's metrics")
    return [Metric(name=name, value=time, unit="s", better="lower") for name, time in times[:room]]


class Left(NamedTuple):
    """The profile that a command left."""

    packed: Packed | None
    metrics: list[Metric]
    warnings: list[str]


def read_left(files: Mapping[str, Path], *, simulated: bool, taken: Collection[str]) -> Left:
    """`taken` are the names of the command's other metrics."""
    names = [name for name in files if Path(name).match("ops_perf_results*.csv")]
    if not (names := names or [name for name, path in files.items() if _is_profile(path)]):
        return Left(None, [], [])
    name = max(names)  # the profiler puts the time in the name
    rows, warnings = read_file(name, files[name])
    if len(names) > 1:
        warnings.append(f"a result has one profile, and this is the last of {len(names)} by name")
    if simulated:
        rows = rows.without_times()
        warnings.append("a simulator gives no times, so only its ops are kept")
    timeline = timeline_of(rows)
    warnings += [] if simulated else timeline.notes
    metrics = _metrics(timeline.ops, MAX_METRICS - 1 - len(taken), warnings)
    if twice := [each.name for each in metrics if each.name in taken]:
        warnings.append(f"the command reported {twice[0]!r} itself, and its own figure is kept")
    kept = [each for each in metrics if each.name not in twice]
    return Left(pack(rows), kept, [f"{fitted(name)}: {each}" for each in warnings])


def _is_profile(path: Path) -> bool:
    """A user's own digest of a profile has some of its columns, and must not fail the command."""
    with path.open("rb") as file:
        header = find_header(file.read(START_BYTES))
    return bool(header and header.is_whole)
