"""Margins on a restless machine, from where base lies among its series' runs. All in logarithms.

A ratio holds the noise of two runs. The history shows whether base was a lucky or an unlucky one,
which leaves mostly the noise of head.
"""

import numpy as np

from ttbench.analysis.robust import Floats, row_medians

# These constants are frozen: `margins` says why.
FEWEST_RUNS = 4
_RUNS_TO_NARROW = 8
_RESTLESS = 0.085  # the standard deviation of one run
# Past runs may be of other builds, so they can only scale a margin by so much.
_NARROWEST, _WIDEST = 0.5, 1.2


def upward(margins: Floats, base: Floats, history: Floats, z: float) -> Floats:
    """How far head may lie above base by chance. A row of `history` is a case's runs, and NaN."""
    runs = np.isfinite(history).sum(axis=1)
    known = runs >= FEWEST_RUNS
    if not known.any():
        return margins
    margin, base, history, runs = margins[known], base[known], history[known], runs[known]
    level, own = row_medians(history), np.nanstd(history, axis=1, ddof=1)
    # Noise often has its longer tail on one side, and a few runs can look steady by luck.
    rises = np.fmax(history - level[:, None], 0)
    spread = np.maximum(own, np.sqrt(2 * (rises**2).sum(axis=1) / (runs - 1)))
    spread = np.maximum(spread, np.median(spread))
    highest = np.maximum(np.nanmax(history, axis=1), base)
    top = np.maximum(highest + spread, level + z * spread * (1 + 1 / runs))
    # The more cases of base lie above their levels together, the likelier a recent step is.
    top += max(float(np.median(base - level)), 0) * len(base) / (len(base) + 1)
    narrowest = np.where((own >= _RESTLESS) & (runs >= _RUNS_TO_NARROW), _NARROWEST, 1)
    widest = np.where(np.maximum(own, np.median(own)) >= _RESTLESS, _WIDEST, 1)
    found = margins.copy()
    found[known] = np.clip(top - base, narrowest * margin, widest * margin)
    return found
