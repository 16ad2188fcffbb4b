"""What one profile shows: time by op, gaps, and rates against the card's peaks."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from ttbench.errors import NotFound
from ttbench.models.profiles import (
    OpDetail,
    Profile,
    ProfileOp,
    ProfileQuery,
    ProfileTotals,
    RooflinePoint,
)
from ttbench.models.results import Result
from ttbench.profiles.rates import BOUND, arch_of_card, chip_of, work_of
from ttbench.profiles.rows import Call
from ttbench.profiles.spec import job_of
from ttbench.profiles.timeline import NS, Op, Timeline, by_code, device_time, totals

MAX_LISTED = 1000  # of each sort of total
_LONGEST_GAPS = 5
_ROOFLINE_POINTS = 300
_BOUNDS = {(1, 1): "both", (1, 0): "compute", (0, 1): "dram", (0, 0): "neither"}


def summarise(result: Result, timeline: Timeline, query: ProfileQuery) -> Profile:
    ops, rater = timeline.select(query.signpost, query.replay), _Rater(result, timeline)
    listed = [op for op in ops if (query.code or "").lower() in op.call.lower_code]
    if query.sort != "order":
        listed.sort(key=lambda op: -(getattr(op, query.sort) or 0))
    gaps = heapq.nlargest(_LONGEST_GAPS, (op for op in ops if op.gap), key=lambda op: op.gap or 0)
    return Profile(
        **dict(totals_of(result, timeline, ops)),
        peaks=rater.chip.peaks if rater.chip else None,
        codes=by_code(ops)[:MAX_LISTED],
        signposts=totals(ops, lambda op: op.signpost)[:MAX_LISTED],
        replays=totals(ops, _replay_name)[:MAX_LISTED],
        longest_gaps=list(map(rater.rate, gaps)),
        roofline=rater.roofline(ops),
        notes=[*timeline.notes, *rater.notes(ops)],
        matching=len(listed),
        ops=list(map(rater.rate, listed[query.offset :][: query.limit])),
    )


def detail(result: Result, timeline: Timeline, number: int) -> OpDetail:
    if not 1 <= number <= len(timeline.ops):
        raise NotFound(f"profile {result.id} has ops 1 to {len(timeline.ops)}, and no op {number}")
    op, rater = timeline.ops[number - 1], _Rater(result, timeline)
    name = f"{result.name[:200]} op {number}"
    job, not_carried = job_of(timeline.ops, number, name, rater.arch, rater.chip)
    return OpDetail(
        **dict(rater.rate(op)),
        tensors=list(op.call.tensors().values()),
        attributes=op.call.attributes(),
        job=job,
        not_carried=not_carried,
    )


def totals_of(result: Result, timeline: Timeline, ops: Sequence[Op]) -> ProfileTotals:
    device_ops = sum(1 for op in ops if op.devices)
    return ProfileTotals(
        result=result,
        devices=timeline.devices,
        device_rows=timeline.device_rows,
        device_ops=device_ops,
        host_ops=len(ops) - device_ops,
        device_time_s=device_time(ops),
        gap_s=math.fsum(op.gap or 0 for op in ops) / NS,
        host_time_s=math.fsum(op.host_time or 0 for op in ops) / NS,
    )


def seconds(ns: float | None) -> float | None:
    return None if ns is None else ns / NS


def _replay_name(op: Op) -> str | None:
    trace = "" if op.trace is None else f"trace {op.trace}, "
    return None if op.replay is None else f"{trace}replay {op.replay}"


class _Rater:
    def __init__(self, result: Result, timeline: Timeline) -> None:
        self.arch, self._card = timeline.arch or result.device.arch, result.device.card
        self.chip = chip_of(self.arch, self._card, timeline.worker_cores)
        self._work = cache(work_of)

    def rate(self, op: Op) -> ProfileOp:
        return ProfileOp(
            number=op.number,
            code=op.call.code,
            size=self._work(op.call).size,
            time_s=seconds(op.time),
            type="device" if op.devices else "host",
            row=op.row,
            devices=op.devices,
            fastest_s=seconds(op.fastest),
            host_time_s=seconds(op.host_time),
            gap_s=seconds(op.gap),
            signpost=op.signpost,
            trace=op.trace,
            replay=op.replay,
            cores=op.call.cores,
            math_fidelity=op.call.math_fidelity or None,
            **self._rates(op),
        )

    def _rates(self, op: Op) -> dict[str, Any]:
        _, operations, dram_bytes = self._work(op.call)
        time_s = op.time / NS if _is_timed(op) and op.time else None
        flops = operations / time_s if time_s and operations is not None else None
        mb_s = dram_bytes / time_s / 1e6 if time_s and dram_bytes else None
        peak = self.chip.peak_flops(op.call) if self.chip else None
        of_compute = flops / peak if peak and flops is not None else None
        of_dram = mb_s / 1000 / self.chip.dram_gb_s if self.chip and mb_s else None
        bound = _BOUNDS[(of_compute or 0) >= BOUND, (of_dram or 0) >= BOUND]
        return {
            "flops": flops,
            "flops_share": of_compute,
            "bandwidth_mb_s": mb_s,
            "peak_share": of_dram,
            "bound": None if of_compute is None and bound == "neither" else bound,
        }

    def roofline(self, ops: Sequence[Op]) -> list[RooflinePoint]:
        alike: dict[Call, list[Op]] = defaultdict(list)
        for op in filter(_is_timed, ops):
            alike[op.call].append(op)
        points = []
        for call, its in alike.items():
            size, operations, dram_bytes = self._work(call)
            if operations and (time_s := device_time(its)):
                point = RooflinePoint(
                    number=its[0].number,
                    code=call.code,
                    size=size,
                    math_fidelity=call.math_fidelity or None,
                    ops=len(its),
                    time_s=time_s,
                    flops=operations * len(its) / time_s,
                    intensity=operations / dram_bytes if dram_bytes else None,
                )
                points.append(point)
        return heapq.nlargest(_ROOFLINE_POINTS, points, key=lambda point: point.time_s)

    def notes(self, ops: Sequence[Op]) -> Iterator[str]:
        if not any(op.time for op in ops):
            return
        if self.chip is None:
            yield "the chip is unknown, so there are no peaks: import it with --card or --arch"
        elif arch_of_card(self._card) != self.arch:
            usual = "n150" if self.arch == "wormhole" else "p150a"
            yield f"the peaks are those of the {usual}, as the card is {self._card}"
        calls = {op.call for op in ops if "sparsematmul" in op.call.lower_code}
        if any(self._work(call).operations is None for call in calls):
            yield "a sparse matmul whose attributes give no `nnz` has no rates"


def _is_timed(op: Op) -> bool:
    """A kernel takes at least a cycle, and a rate from less could overflow."""
    return op.time is not None and op.time >= 0.5
