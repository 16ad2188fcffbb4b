"""Finding the sweeps over strides among Spatter's results, and naming them by what differs.

No result says which sweep it is part of. A sweep has one setup and one size, and no stride twice.
Its size is not simply its count: some suites keep the count at every stride, and others divide it
by the stride so that the array stays as large. The delta, too, is fixed or grows with the stride.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeVar

from ttbench.hardware import DEFAULT_RUNTIME
from ttbench.history.lines import LineKey
from ttbench.models.results import SERVICE, Result
from ttbench.spatter.workload import DELTA_OF, moving_patterns, sizes_of
from ttbench_api.dashboard import formatting

T = TypeVar("T")
_Size = tuple[str, str]  # the count and the delta, such as `count=4096/stride` and `delta=8`

_PLAIN_LINE = str(LineKey(None, DEFAULT_RUNTIME, SERVICE))


@dataclass
class Sweep:
    setup: tuple[str, ...]
    size: _Size
    results: list[Result]  # by stride
    superseded: bool = False  # a later sweep is of the same cases

    @property
    def id(self) -> int:
        return min(result.id for result in self.results)

    @property
    def device(self) -> str:
        device = self.results[0].device
        return f"{device.card} ({device.name})"

    @property
    def kernel(self) -> str:
        return self.results[0].kernel

    @property
    def simulated(self) -> bool:
        return self.results[0].fidelity == "simulated"

    @property
    def has_peak(self) -> bool:
        return any(result.peak_share for result in self.results)

    @property
    def settings(self) -> list[str]:
        return [*self.setup, *self.size]

    @property
    def strides(self) -> set[int]:
        return set(map(_stride, self.results))

    @property
    def commit(self) -> str | None:
        return self.results[0].labels.get("commit")

    @property
    def source(self) -> str:
        """Such as `jobs 3, 4`, or when it was measured if it was imported."""
        jobs = sorted({str(r.job_id) for r in self.results if r.job_id is not None}, key=int)
        if not jobs:
            return formatting.moment(self.results[0].created_at)
        listed = ", ".join(jobs) if len(jobs) <= 3 else f"{jobs[0]} to {jobs[-1]}"
        return f"job{'s' * (len(jobs) > 1)} {listed}"


def find(results: Iterable[Result]) -> list[Sweep]:
    """By device and kernel, and the newest first of those that are alike."""
    strided = [result for result in results if result.config.get("stride")]
    strided.sort(key=lambda result: (result.created_at, result.id))
    found = []
    for alike in _grouped(strided, lambda r: (r.device.name, r.device.card, r.kernel, _setup(r))):
        for parts in _grouped(_parts(alike), lambda part: part.size):
            found += _joined(parts)[::-1]
    return sorted(found, key=lambda sweep: (sweep.device, sweep.kernel))


def shared_settings(sweeps: Sequence[Sweep]) -> list[str]:
    common = set.intersection(*(set(sweep.settings) for sweep in sweeps))
    return [word for word in sweeps[0].settings if word in common and word != _PLAIN_LINE]


def names(sweeps: Sequence[Sweep], *, unique: bool = True) -> list[str]:
    """Each one's device, kernel and own settings. `unique` adds its jobs where those are alike."""
    hidden = {_PLAIN_LINE, *shared_settings(sweeps)} if sweeps else set()
    found = [
        " ".join([sweep.device, sweep.kernel, *(w for w in sweep.settings if w not in hidden)])
        for sweep in sweeps
    ]
    uses = Counter(found)
    return [
        f"{name}, {sweep.source}" if unique and uses[name] > 1 else name
        for name, sweep in zip(found, sweeps, strict=True)
    ]


def _setup(result: Result) -> tuple[str, ...]:
    config = result.config
    shape = {
        "length": sizes_of(config).length,
        "wrap": config["wrap"] > 1 and config["wrap"],
        "scale": config.get("scale"),
    }
    settings = [
        formatting.settings({name: value}) for name, value in (shape | result.options).items()
    ]
    return *filter(None, settings), str(LineKey(result.branch, result.runtime, result.origin))


def _parts(alike: list[Result]) -> Iterator[Sweep]:
    """What each job ran of each size, the oldest first."""
    setup, everywhere = _setup(alike[0]), _reach(alike)
    for job in _grouped(alike, lambda result: result.job_id or result.created_at):
        here = _reach(job)
        by_size = defaultdict(list)
        for result in job:  # of the sizes that it may have, the one that most strides share
            size = max(_sizes(result), key=lambda size: (here[size], everywhere[size]))
            by_size[size].append(result)
        if _is_uneven_sweep(job, list(by_size.values())):
            yield Sweep(setup, _uneven_size(job), job)
            continue
        for size, results in by_size.items():
            repeats = _grouped(results, _stride)
            for turn in range(max(map(len, repeats))):
                yield Sweep(setup, size, [same[turn] for same in repeats if turn < len(same)])


def _joined(parts: list[Sweep]) -> list[Sweep]:
    """A part continues the sweep before it, if it has other strides and the same commit."""
    sweeps: list[Sweep] = []
    for part in parts:
        last = sweeps[-1] if sweeps else None
        if last and last.commit == part.commit and not last.strides & part.strides:
            last.results += part.results
        else:
            sweeps.append(part)
    later: list[set[int]] = []
    for sweep in reversed(sweeps):
        sweep.results.sort(key=_stride)
        sweep.superseded = any(sweep.strides <= strides for strides in later)
        if not sweep.superseded:
            later.append(sweep.strides)
    return sweeps


def _sizes(result: Result) -> list[_Size]:
    """The sizes of the sweeps that a result could be part of, the plainest first."""
    stride, count, delta = _stride(result), result.config["count"], _delta(result)
    counts = f"count={count}", f"count={count * stride}/stride"
    deltas = f"delta={delta}", f"delta={Fraction(delta, stride)}\N{MULTIPLICATION SIGN}stride"
    return [(count, delta) for count in counts for delta in deltas]


def _reach(results: list[Result]) -> Counter[_Size]:
    """For each size, how many strides it was run at."""
    pairs = {(size, _stride(result)) for result in results for size in _sizes(result)}
    return Counter(size for size, _ in pairs)


def _is_uneven_sweep(job: list[Result], by_size: list[list[Result]]) -> bool:
    """Each stride once, with counts that follow no rule: picked by hand, or rounded by a scale."""
    each_once = len(set(map(_stride, job))) == len(job)
    return each_once and len(job) > 1 and min(map(len, by_size)) == 1


def _uneven_size(job: list[Result]) -> _Size:
    def span(name: str, values: list[int]) -> str:
        return f"{name}=" + "..".join(map(str, sorted({min(values), max(values)})))

    return span("count", [r.config["count"] for r in job]), span("delta", list(map(_delta, job)))


def _stride(result: Result) -> int:
    return int(result.config["stride"])


def _delta(result: Result) -> int:
    return int(result.config[DELTA_OF[moving_patterns(result.kernel)[0]]])


def _grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())
