"""Two profiles side by side: which ops take each other's place, and what that costs."""

import heapq
import math
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from ttbench.errors import InvalidInput
from ttbench.models.profiles import (
    CodeDifference,
    OpTime,
    Pair,
    ProfileCompareQuery,
    ProfileComparison,
    Status,
    Total,
)
from ttbench.models.results import Result
from ttbench.profiles.alignment import align
from ttbench.profiles.rates import spell_shape, work_of
from ttbench.profiles.rows import Call, fields_of
from ttbench.profiles.summary import MAX_LISTED, seconds, totals_of
from ttbench.profiles.timeline import NS, Op, Timeline, by_code

Side = tuple[Result, Timeline]

_CAUSES = 100
_MAX_REPLACED = 8  # a longer stretch with no match is listed op by op
_MAX_FUSED = 3
_MAX_CHANGES = 8
_VALUE_WIDTH = 60


class _Match(NamedTuple):
    status: Status
    base: Sequence[Op]
    head: Sequence[Op]
    difference: float  # in ns


def compare(base: Side, head: Side, query: ProfileCompareQuery) -> ProfileComparison:
    old, new = (_selected(side, query) for side in (base, head))
    matches = list(_Matcher().matches(old, new))
    alike: dict[Hashable, list[_Match]] = defaultdict(list)
    for match in matches:
        alike[tuple(op.call for op in match.base), tuple(op.call for op in match.head)].append(
            match
        )
    causes = heapq.nlargest(
        _CAUSES,
        (group for group in alike.values() if _sum(group) or group[0].status != "same"),
        key=lambda group: abs(_sum(group)),
    )
    listed = matches
    if code := (query.code or "").lower():
        listed = [
            m for m in matches if any(code in op.call.lower_code for op in [*m.base, *m.head])
        ]
    if query.sort == "difference":
        listed = sorted(listed, key=lambda match: -abs(match.difference))
    describe = _Describer().pair
    return ProfileComparison(
        base=totals_of(*base, old),
        head=totals_of(*head, new),
        difference_s=_sum(matches) / NS,
        causes=list(map(describe, causes)),
        codes=_codes(old, new),
        notes=list(_notes(base, head)),
        matching=len(listed),
        pairs=[describe([match]) for match in listed[query.offset :][: query.limit]],
    )


def _selected(side: Side, query: ProfileCompareQuery) -> list[Op]:
    try:
        return side[1].select(query.signpost, query.replay)
    except InvalidInput as error:
        raise InvalidInput(str(error), field=f"profile {side[0].id}") from None


def _sum(matches: Iterable[_Match]) -> float:
    return math.fsum(match.difference for match in matches)


def _time(ops: Iterable[Op]) -> float:
    return math.fsum([op.time or 0 for op in ops])


def _match(status: Status, base: Sequence[Op], head: Sequence[Op]) -> _Match:
    return _Match(status, base, head, _time(head) - _time(base))


class _Matcher:
    def __init__(self) -> None:
        self._shape, self._differ = cache(_shape), cache(_differ)
        self._took_on_work = cache(_took_on_work)

    def matches(self, base: Sequence[Op], head: Sequence[Op]) -> Iterator[_Match]:
        places = [*self._places(base, head), (len(base), len(head))]
        yield from _unmatched(base[: places[0][0]], head[: places[0][1]])
        for (i, j), (next_i, next_j) in pairwise(places):
            old, new = base[i], head[j]
            gone, come = base[i + 1 : next_i], head[j + 1 : next_j]
            may_fuse = 0 < len(gone) <= _MAX_FUSED and not come
            if may_fuse and self._took_on_work(old.call, new.call):
                yield _match("fused", [old, *gone], [new])
                continue
            yield _match("changed" if self._differ(old.call, new.call) else "same", [old], [new])
            if gone or come:
                yield from _unmatched(gone, come)

    def _places(self, base: Sequence[Op], head: Sequence[Op]) -> Iterator[tuple[int, int]]:
        """Ops match by their code and shapes, and those between such matches by their code."""
        shapes = [[self._shape(op.call) for op in side] for side in (base, head)]
        codes = [[_family(op.call.lower_code) for op in side] for side in (base, head)]
        # After a change such as of the batch size, the few shapes that still agree would mislead.
        anchors = align(*shapes) if 2 * _in_common(*shapes) > _in_common(*codes) else []
        i = j = 0
        for next_i, next_j in [*anchors, (len(base), len(head))]:
            if i < next_i and j < next_j:
                between = align(codes[0][i:next_i], codes[1][j:next_j])
                yield from ((i + a, j + b) for a, b in between)
            if next_i < len(base):
                yield next_i, next_j
            i, j = next_i + 1, next_j + 1


def _in_common(base: Sequence[str], head: Sequence[str]) -> int:
    return (Counter(base) & Counter(head)).total()


def _family(lower_code: str) -> str:
    """Releases of ttnn have renamed `Matmul` to `MatmulDeviceOperation`, and others alike."""
    return lower_code.removesuffix("operation").removesuffix("device")


def _shape(call: Call) -> str:
    """A fused bias or another dtype leaves it as it is."""
    tensors = call.tensors()
    shapes = [tensors[name].padded_shape for name in ("INPUT_0", "OUTPUT_0") if name in tensors]
    return f"{_family(call.lower_code)} {shapes}"


def _differ(old: Call, new: Call) -> bool:
    return old.line != new.line and any(_changes(old, new))


def _took_on_work(old: Call, new: Call) -> bool:
    """Whether it gained an input, such as a bias, or an activation."""
    gained = len(new.tensors()) > len(old.tensors())
    return gained or any("activation" in change.partition(":")[0] for change in _changes(old, new))


def _unmatched(base: Sequence[Op], head: Sequence[Op]) -> Iterator[_Match]:
    if base and head and max(len(base), len(head)) <= _MAX_REPLACED:
        yield _match("fused" if len(head) == 1 < len(base) else "replaced", base, head)
    else:
        yield from (_match("removed", [op], []) for op in base)
        yield from (_match("added", [], [op]) for op in head)


def _changes(old: Call, new: Call) -> Iterator[str]:
    before, after = _settings(old), _settings(new)
    for name in before | after:
        was, now = before.get(name), after.get(name)
        # An attribute that only one side has says only that ttnn's version differs.
        if was != now and ((was and now) or re.fullmatch(r"(in|out)put_[0-9]+", name)):
            yield f"{name}: {_short(was)} -> {_short(now)}"


def _settings(call: Call) -> dict[str, str]:
    found = {"cores": str(call.cores or ""), "math_fidelity": call.math_fidelity}
    for name, tensor in call.tensors().items():
        found[name.lower()] = spell_shape(tensor.shape)
        for part in ("dtype", "layout", "memory"):
            found[f"{name.lower()} {part}"] = getattr(tensor, part)
    for name, value in call.attributes().items():
        if "semaphore" in name:  # addresses, which differ from run to run
            continue
        if fields := fields_of(value).items():
            found[name] = value.partition("(")[0]
            found |= {f"{name}.{key}": text for key, text in fields if key != "math_fidelity"}
        else:
            found[name] = value
    return found


def _short(value: str | None) -> str:
    if not value or value == "std::nullopt":
        return "none"
    value = re.sub(r"^\w+::|^MatmulMultiCore(?=\w+ProgramConfig)", "", value)
    return value if len(value) <= _VALUE_WIDTH else f"{value[:_VALUE_WIDTH]}..."


class _Describer:
    def __init__(self) -> None:
        self._work = cache(work_of)
        self._changes = cache(lambda old, new: list(_changes(old, new)))

    def pair(self, alike: Sequence[_Match]) -> Pair:
        status, base, head, _ = alike[0]
        changes = []
        if base and head and _family(base[0].call.lower_code) == _family(head[0].call.lower_code):
            changes = self._changes(base[0].call, head[0].call)
        more = [f"and {len(changes) - _MAX_CHANGES} more"] * (len(changes) > _MAX_CHANGES)
        return Pair(
            status=status,
            base=list(map(self._op, base)),
            head=list(map(self._op, head)),
            count=len(alike),
            base_s=_time(op for match in alike for op in match.base) / NS,
            head_s=_time(op for match in alike for op in match.head) / NS,
            difference_s=_sum(alike) / NS,
            changes=changes[:_MAX_CHANGES] + more,
        )

    def _op(self, op: Op) -> OpTime:
        size = self._work(op.call).size
        return OpTime(number=op.number, code=op.call.code, size=size, time_s=seconds(op.time))


def _codes(base: Sequence[Op], head: Sequence[Op]) -> list[CodeDifference]:
    before, after = ({total.name: total for total in by_code(ops)} for ops in (base, head))
    none, found = Total(name="", ops=0, time_s=0, gap_s=0), []
    for code in before | after:
        old, new = before.get(code, none), after.get(code, none)
        found.append(
            CodeDifference(
                code=code,
                base_ops=old.ops,
                head_ops=new.ops,
                base_s=old.time_s,
                head_s=new.time_s,
                difference_s=new.time_s - old.time_s,
            )
        )
    return heapq.nlargest(MAX_LISTED, found, key=lambda each: abs(each.difference_s))


def _notes(base: Side, head: Side) -> Iterator[str]:
    chips = [f"{timeline.devices} x {result.device.card}" for result, timeline in (base, head)]
    if chips[0] != chips[1]:
        yield f"base ran on {chips[0]}, and head on {chips[1]}"
    for name, (result, timeline) in (("base", base), ("head", head)):
        yield from (f"{name}: {note}" for note in timeline.notes)
        if result.retracted:
            yield f"{name} is retracted"
