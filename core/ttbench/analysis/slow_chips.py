"""Chips that are steadily slower than others of their kind."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import median

from ttbench.analysis.robust import MAD_TO_SIGMA

MIN_RUNS = 3
_STANDARD_ERRORS = 4.0


@dataclass(frozen=True)
class SlowChip:
    """A chip that lags in most of the series that it shares with others."""

    device: str
    ratio: float
    """Its time over that of the other chips: the median over the series where it lags."""
    slow_series: int
    shared_series: int


def find_slow_chips(
    series: Iterable[Mapping[str, Sequence[float | None]]], *, threshold: float = 0.05
) -> list[SlowChip]:
    """The chips that lag by more than `threshold`, slowest first.

    Each item of `series` maps a chip's name to its recent times in that series, one a run.
    """
    lags: dict[str, list[float | None]] = defaultdict(list)
    for times_by_chip in series:
        for device, lag in _lags(times_by_chip, threshold):
            lags[device].append(lag)
    chips = []
    for device, shared in lags.items():
        slow = [lag for lag in shared if lag is not None]
        if 2 * len(slow) > len(shared):
            chips.append(SlowChip(device, math.exp(median(slow)), len(slow), len(shared)))
    return sorted(chips, key=lambda chip: (-chip.ratio, chip.device))


def _lags(
    times_by_chip: Mapping[str, Sequence[float | None]], threshold: float
) -> Iterator[tuple[str, float | None]]:
    """Each chip that can be judged in one series, with its log ratio if it lags."""
    runs = {
        device: logs
        for device, times in times_by_chip.items()
        if len(logs := sorted(math.log(t) for t in times if t and 0 < t < math.inf)) >= MIN_RUNS
    }
    if len(runs) < 2:
        return
    levels = {device: median(logs) for device, logs in runs.items()}
    deviations = [abs(log - levels[device]) for device, logs in runs.items() for log in logs]
    noise = MAD_TO_SIGMA * median(deviations)
    for device, logs in runs.items():
        usual = median(level for other, level in levels.items() if other != device)
        lag = levels[device] - usual
        error = noise * math.sqrt(1 / len(logs) + 1 / (len(deviations) - len(logs)))
        lower_quartile = logs[len(logs) // 4]
        steady = lower_quartile - usual > math.log1p(threshold)
        yield device, lag if steady and lag > _STANDARD_ERRORS * error else None
