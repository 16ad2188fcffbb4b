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
    # A row for each stretch. The shorter ones repeat their last position.
    edges = np.arange(stretches + 1) * len(values) // stretches
    rows = np.minimum(edges[:-1, None] + np.arange(np.diff(edges).max()), edges[1:, None] - 1)
    picks = [
        np.where(missing, np.inf, figures)[rows].argmin(axis=1),
        np.where(missing, -np.inf, figures)[rows].argmax(axis=1),
    ]
    kept = {0, len(values) - 1, *rows[np.arange(stretches), picks].ravel().tolist()}
    for row in rows[missing[rows].any(axis=1)]:
        kept.add(int(row[missing[row]][0]))
    return sorted(kept)
