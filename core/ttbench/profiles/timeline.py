"""A profile's ops in the order in which they ran, with the rows of several devices merged."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ttbench.errors import InvalidInput
from ttbench.models.profiles import Total
from ttbench.profiles.rows import CALL, DEVICE, DURATION, GAP, Call, Rows

NS = 1e9  # in a second
_COLLECTIVES = ("allgather", "reducescatter", "allreduce")
_JUMP_NS = 1e6  # a device's clock that goes back further than this has been misread
_FIRST_ROW = 2  # as a spreadsheet numbers the one under the header
_NAMES_SHOWN = 12


class Op(NamedTuple):
    """Times are in ns."""

    number: int
    row: int
    call: Call
    devices: int
    time: float | None
    fastest: float | None
    gap: float | None
    host_time: float | None
    signpost: str | None
    trace: int | None
    replay: int | None


@dataclass(frozen=True)
class Timeline:
    ops: list[Op]
    arch: str
    worker_cores: int
    devices: int
    device_rows: int
    notes: list[str]

    def select(self, signpost: str | None, replay: int | None) -> list[Op]:
        ops = self.ops
        for field, wanted in (("signpost", signpost), ("replay", replay)):
            if wanted is None:
                continue
            known = dict.fromkeys(getattr(op, field) for op in ops)
            if wanted not in known:
                names = [str(name) for name in known if name is not None][:_NAMES_SHOWN]
                others = f"use {', '.join(names)}" if names else "there is none here"
                raise InvalidInput(f"no op has the {field} {wanted!r}; {others}", field=field)
            ops = [op for op in ops if getattr(op, field) == wanted]
        return ops


def timeline_of(rows: Rows) -> Timeline:
    calls = [rows.calls[number] for number in rows.columns[CALL].astype(int).tolist()]
    on_device = np.array([call.type == "device" for call in calls])
    duration, latency = rows.columns[DURATION], rows.columns[GAP]
    valid = on_device & (duration >= 0) & ~(latency < -np.maximum(_JUMP_NS, duration / 2))
    columns = rows.columns.copy()
    columns[DURATION, ~valid] = columns[GAP, ~on_device] = columns[DEVICE, ~on_device] = np.nan
    _, devices, times, gaps, host_times, traces, replays = np.where(
        np.isnan(columns), np.array(None), columns
    ).tolist()

    ops: list[Op] = []
    signpost: str | None = None
    last_is_valid: bool | None = None  # None before the first op
    for group in sorted(_groups(calls, devices), key=min):
        if calls[at := group[0]].type == "signpost":
            signpost = calls[at].code
            continue
        time = fastest = times[at]
        if len(group) > 1 and (timed := [row for row in group if times[row] is not None]):
            fastest = min(times[row] for row in timed)
            # The first chip to reach a collective waits for the last, so no one row speaks for it.
            if any(word in calls[at].lower_code for word in _COLLECTIVES):
                time = math.fsum(times[row] for row in timed) / len(timed)
            else:
                time = times[at := max(timed, key=times.__getitem__)]
        gap, is_host = gaps[at], calls[at].type == "host"
        is_sound = last_is_valid and time is not None
        if gap is None or gap < 0 or last_is_valid is None or (gap > _JUMP_NS and not is_sound):
            gap = None
        if not is_host:
            last_is_valid = time is not None
        place = len(ops) + 1, at + _FIRST_ROW, calls[at], 0 if is_host else len(group)
        figures = time, fastest, gap, host_times[at] if is_host else None
        ops.append(Op(*place, *figures, signpost, _whole(traces[at]), _whole(replays[at])))

    count = len(set(devices) - {None}) or int(on_device.any())
    invalid = np.flatnonzero(on_device & ~valid) + _FIRST_ROW
    notes = list(_notes(ops, count, invalid.tolist())) if rows.has_times else []
    if not on_device.any():
        notes.append("there is no device row, so no device time. Was the device profiler on?")
    elif not rows.has_times:
        notes.append("it has no times, as it ran on a simulator or the file gives none")
    return Timeline(ops, rows.arch, rows.worker_cores, count, int(on_device.sum()), notes)


def _groups(calls: Sequence[Call], devices: Sequence[float | None]) -> Iterator[list[int]]:
    """The rows of each op: the lowest device's next, and those of the others that have its code."""
    queues: dict[float, deque[int]] = defaultdict(deque)
    for row, device in enumerate(devices):
        if device is None:
            yield [row]
        else:
            queues[device].append(row)
    waiting = defaultdict(list)  # the devices whose next row has each code
    for device, queue in queues.items():
        waiting[calls[queue[0]].code].append(device)
    for lowest in sorted(queues):
        while queues[lowest]:
            group = []
            for device in sorted(waiting.pop(calls[queues[lowest][0]].code)):
                group.append((queue := queues[device]).popleft())
                if queue:
                    waiting[calls[queue[0]].code].append(device)
            yield group


def _whole(number: float | None) -> int | None:
    return None if number is None else int(number)


def _notes(ops: Sequence[Op], devices: int, invalid: Sequence[int]) -> Iterator[str]:
    if invalid:
        yield (
            f"rows whose duration is empty, negative or from a misread clock are left out: "
            f"{len(invalid):,}, the first being row {invalid[0]}"
        )
    if partial := [op for op in ops if 0 < op.devices < devices]:
        yield (
            f"ops that lack a row on some of the {devices} devices: {len(partial):,}, the first "
            f"being op {partial[0].number}. If rows were lost or the file was cut short, later ops "
            "may be merged wrongly"
        )


def device_time(ops: Iterable[Op]) -> float | None:
    """In seconds, unless no op has a time."""
    times = [op.time for op in ops if op.time is not None]
    return math.fsum(times) / NS if times else None


def totals(ops: Iterable[Op], name_of: Callable[[Op], str | None]) -> list[Total]:
    """Device ops by name, in the order in which the names first appear."""
    sums: dict[str, list[float]] = defaultdict(lambda: [0, 0, 0])
    for op in ops:
        if op.devices and (name := name_of(op)) is not None:
            its = sums[name]
            its[0] += 1
            its[1] += op.time or 0
            its[2] += op.gap or 0
    return [
        Total(name=name, ops=int(count), time_s=time / NS, gap_s=gap / NS)
        for name, (count, time, gap) in sums.items()
    ]


def by_code(ops: Iterable[Op]) -> list[Total]:
    return sorted(totals(ops, lambda op: op.call.code), key=lambda total: -total.time_s)
