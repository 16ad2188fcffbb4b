"""Profiles in the terminal."""

from collections.abc import Iterable, Sequence

from ttbench.history.metrics import DEVICE_TIME
from ttbench.models.profiles import (
    OpDetail,
    Pair,
    Profile,
    ProfileComparison,
    ProfileOp,
    ProfileTotals,
)
from ttbench.models.results import Result
from ttbench.profiles import report
from ttbench.profiles.report import difference, share, time
from ttbench_cli.terminal import print_table, say

_TOTALS_SHOWN, _CAUSES_SHOWN = 20, 15
_OP_HEADERS = (
    "op#", "code", "size", "time#", "share#", "gap#", "cores#", "fidelity", "TFLOP/s#", "of peak#",
    "GB/s#", "of peak#", "bound",
)  # fmt: skip


def print_list(results: Sequence[Result]) -> None:
    rows = [
        (
            result.id,
            result.name,
            time(next((m.value for m in result.metrics if m.name == DEVICE_TIME), None)),
            result.device.card,
            result.job_id,
            f"{result.created_at:%Y-%m-%d %H:%M}",
            " ".join(f"{key}={value}" for key, value in result.labels.items()) or None,
            "RETRACTED" if result.retracted else "",
        )
        for result in results
    ]
    hint = "No profiles. `ttbench import FILE.csv --name MODEL --card MODEL` stores one."
    print_table(["id", "name", "device time", "card", "job", "at (UTC)", "labels", ""], rows, hint)


def print_profile(found: Profile) -> None:
    whole = found.device_time_s
    say(_describe("Profile", found))
    for title, totals in (
        ("code", found.codes),
        ("after signpost", found.signposts),
        ("replay", found.replays),
    ):
        rows = (report.total_cells(total, whole) for total in totals[:_TOTALS_SHOWN])
        _table([title, "ops#", "time#", "share#", "gaps#"], rows)
        if rest := totals[_TOTALS_SHOWN:]:
            say(f"and {len(rest):,} more, which take {time(sum(each.time_s for each in rest))}")
    gaps = ([time(op.gap_s), str(op.number), op.code] for op in found.longest_gaps)
    _table(["longest gaps#", "before op#", "code"], gaps)
    _table(_OP_HEADERS, (_op_cells(op, whole) for op in found.ops))
    say("")
    if len(found.ops) < found.matching:
        say(
            f"These are {len(found.ops):,} of {found.matching:,} ops. "
            "--sort time puts the slowest first, and --all lists every one."
        )
    if found.peaks and whole:
        say(f"{report.peaks(found.peaks)}\n{report.RATES}")
    for note in found.notes:
        say(report.sentence(note))


def print_op(op: OpDetail) -> None:
    say(f"Op {op.number} is row {op.row} of its file.")
    if op.devices > 1:
        say(f"It ran on {op.devices} devices, of which the fastest took {time(op.fastest_s)}.")
    _table(_OP_HEADERS, [_op_cells(op, None)])
    tensors = (
        [
            each.name,
            _shape(each.shape),
            _shape(each.padded_shape),
            each.dtype,
            each.layout,
            each.memory,
        ]
        for each in op.tensors
    )
    _table(["tensor", "shape", "padded", "dtype", "layout", "memory"], tensors)
    _table(["attribute", "value"], op.attributes.items())
    say("")
    if op.job:
        say("--spec writes the op job that repeats it.")
    for left_out in op.not_carried:
        say(f"{'Not carried over' if op.job else 'No job repeats it'}: {left_out}")


def print_comparison(found: ProfileComparison, *, op_by_op: bool) -> None:
    say(_describe("Base", found.base))
    say(_describe("Head", found.head))
    say(report.headline(found))
    pairs = found.pairs if op_by_op else found.causes[:_CAUSES_SHOWN]
    headers = ["difference#", "base#", "head#", "times#", "base op#", "head op#", "status", "code"]
    _table([*headers, "size", "what changed"], map(_pair_cells, pairs))
    if not op_by_op:
        if rest := round(found.difference_s - sum(pair.difference_s for pair in pairs), 12):
            say(f"All other ops together: {difference(rest)}")
        codes = (
            [
                *(difference(each.difference_s), time(each.base_s), time(each.head_s)),
                *(f"{each.base_ops:,}", f"{each.head_ops:,}", each.code),
            ]
            for each in found.codes[:_TOTALS_SHOWN]
        )
        _table(["difference#", "base#", "head#", "base ops#", "head ops#", "code"], codes)
    say("")
    if not op_by_op:
        say("Ops that were called alike are summed. --sort order lists both sides op by op.")
    elif len(pairs) < found.matching:
        say(f"These are {len(pairs):,} of {found.matching:,} pairs. --all lists every one.")
    for note in [report.ONE_RUN, *map(report.sentence, found.notes)]:
        say(note)


def _describe(role: str, side: ProfileTotals) -> str:
    result, host = side.result, f", {side.host_ops:,} on the host in {time(side.host_time_s)}"
    return (
        f"{role} {result.id}{' (RETRACTED)' if result.retracted else ''}: {result.name}, on "
        f"{f'{side.devices} x ' * (side.devices > 1)}{result.device.card}. "
        f"{side.device_ops:,} device ops in {time(side.device_time_s)}, "
        f"gaps of {time(side.gap_s)}{host * bool(side.host_ops)}."
    )


def _op_cells(op: ProfileOp, whole: float | None) -> list[str]:
    return [
        *(str(op.number), op.code, op.size, report.op_time(op), share(op.time_s, whole)),
        *("" if op.gap_s is None else time(op.gap_s), str(op.cores or ""), op.math_fidelity or ""),
        *(report.tflops(op.flops), share(op.flops_share)),
        *(report.gb_s(op.bandwidth_mb_s), share(op.peak_share), op.bound or ""),
    ]


def _pair_cells(pair: Pair) -> list[str]:
    return [
        difference(pair.difference_s),
        time(pair.base_s) if pair.base else "",
        time(pair.head_s) if pair.head else "",
        f"{pair.count:,}" if pair.count > 1 else "",
        *(report.numbers(pair.base), report.numbers(pair.head)),
        *(pair.status, report.what(pair), report.size(pair), "; ".join(pair.changes)),
    ]


def _shape(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


def _table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """`print_table` is too slow for 100,000 rows. A header that ends in # is over numbers, and an
    empty column is left out."""
    columns = []
    for header, *cells in zip(headers, *rows, strict=True):
        if any(cells):
            texts = [header.rstrip("#"), *cells]
            width, pad = max(map(len, texts)), str.rjust if header.endswith("#") else str.ljust
            columns.append([pad(text, width) for text in texts])
    if columns:
        say("\n" + "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True)))
