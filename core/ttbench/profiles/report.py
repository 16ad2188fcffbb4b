"""A profile's figures in words, for the terminal and the dashboard alike."""

from collections.abc import Sequence

from ttbench.history.report import quantity
from ttbench.models.profiles import OpTime, Pair, Peaks, ProfileComparison, ProfileOp, Total

RATES = (
    "Rates are one chip's, and count padding. FLOP/s are against the peak of the cores that the op "
    "used, at its fidelity. From 65% of a peak, an op is bound by it."
)
ONE_RUN = "Each side is one run, so a small difference may be noise."


def time(seconds: float | None) -> str:
    return "0 s" if seconds == 0 else quantity(seconds, "s")


def difference(seconds: float) -> str:
    return f"{'+' * (seconds > 0)}{time(seconds)}"


def share(part: float | None, whole: float | None = 1) -> str:
    return f"{part / whole:.1%}" if whole and part is not None else ""


def short_code(code: str) -> str:
    return code.removesuffix("DeviceOperation") or code


def op_time(op: ProfileOp) -> str:
    return f"{time(op.host_time_s)} on host" if op.type == "host" else time(op.time_s)


def tflops(flops: float | None) -> str:
    return "" if flops is None else f"{flops / 1e12:,.2f}"


def gb_s(mb_s: float | None) -> str:
    return "" if mb_s is None else f"{mb_s / 1000:,.2f}"


def peaks(of: Peaks) -> str:
    each = ", ".join(f"{flops / 1e12:.0f} at {name}" for name, flops in of.flops.items())
    return (
        f"A chip's peaks are {of.bandwidth_mb_s / 1000:.0f} GB/s of DRAM and, in TFLOP/s on "
        f"{of.cores} cores, {each}."
    )


def sentence(note: str) -> str:
    return f"{note[:1].upper()}{note[1:]}."


def total_cells(total: Total, whole: float | None) -> list[str]:
    times = time(total.time_s), share(total.time_s, whole), time(total.gap_s)
    return [total.name, f"{total.ops:,}", *times]


def headline(found: ProfileComparison) -> str:
    base, head = found.base.device_time_s, found.head.device_time_s
    change = f", {head / base - 1:+.1%}" if base and head else ""
    return (
        f"Device time went from {time(base)} to {time(head)} "
        f"({difference(found.difference_s)}{change})."
    )


def numbers(ops: Sequence[OpTime]) -> str:
    if len(ops) > 1:
        return f"{ops[0].number}-{ops[-1].number}"
    return str(ops[0].number) if ops else ""


def what(pair: Pair) -> str:
    """Such as `Matmul + Unary -> Matmul`."""
    sides = (" + ".join(op.code for op in side) for side in (pair.base, pair.head) if side)
    return " -> ".join(dict.fromkeys(sides))


def size(pair: Pair) -> str:
    return (pair.head or pair.base)[0].size
