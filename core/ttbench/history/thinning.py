"""Fewer points that draw the same picture."""

from collections.abc import Sequence

import numpy as np


def thin(values: Sequence[float | None], limit: int) -> list[int]:
    """The positions of at most `limit` values, in order.

    Both ends are kept, and of each stretch its lowest value, its highest, and one that is missing.
    """
    if len(values) <= limit:
        return list(range(len(values)))
    figures = np.array(values, dtype=float)
    missing = np.isnan(figures)
    stretches = (limit - 2) // (3 if missing.any() else 2)
    kept = {0, len(values) - 1}
    for stretch in np.array_split(np.arange(len(values)), stretches):
        present = stretch[~missing[stretch]]
        if len(present):
            kept |= {
                int(present[figures[present].argmin()]),
                int(present[figures[present].argmax()]),
            }
        kept.update(stretch[missing[stretch]][:1].tolist())
    return sorted(kept)
