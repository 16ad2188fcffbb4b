"""Where a series may have a step: too many places rather than too few."""

import numpy as np

from ttbench.analysis.robust import Floats

MIN_LENGTH = 5
"""The points that a level must last."""
MIN_END_LENGTH = 3
"""The same for a series' first and last levels, which may go on beyond it."""

_PENALTY = 10.0
_BLOCK = 300  # PELT is quadratic where nothing changes, so it sees one block at a time
_CONTEXT = 50


def propose_steps(signal: Floats) -> list[int]:
    """Indexes in order, far enough from each other and from the ends for every level to last."""
    pad = MIN_LENGTH - MIN_END_LENGTH
    padded = np.pad(signal, pad, mode="reflect")
    proposed = _exact_steps(padded)
    for start in range(0, len(padded), _BLOCK):
        first = max(start - _CONTEXT, 0)
        found = (first + step for step in _pelt(padded[first : start + _BLOCK + _CONTEXT]))
        proposed += [step for step in found if start <= step < start + _BLOCK]
    steps = [0]
    for step in sorted(proposed):
        if step - steps[-1] >= MIN_LENGTH:
            steps.append(step)
    return [step - pad for step in steps[1:]]


def _pelt(block: Floats) -> list[int]:
    from ruptures import KernelCPD  # takes about a second, so not at the top

    size = np.ptp(block)
    if size == 0:
        return []
    scaled = (block - block[0]) / size
    noise = max(np.median(np.abs(np.diff(scaled))), 1e-4)
    search = KernelCPD(kernel="linear", min_size=MIN_LENGTH)
    return [int(end) for end in search.fit_predict(scaled / noise, pen=_PENALTY)[:-1]]


def _exact_steps(signal: Floats) -> list[int]:
    """Where one repeated value gives way to another, by however little."""
    moves = np.flatnonzero(np.diff(signal)) + 1
    lasting = np.diff([0, *moves, len(signal)]) >= MIN_LENGTH
    return [int(move) for move in moves[lasting[:-1] & lasting[1:]]]
