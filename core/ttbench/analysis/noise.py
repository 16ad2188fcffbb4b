"""How far a case's figure moves by chance, for many cases at once. All in log ratios."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

HISTORY_RUNS = 50
"""How many of a series' latest runs a comparison reads."""


class Groups:
    """The logarithms of several lists of figures, laid end to end so that NumPy does the loops."""

    def __init__(self, values: Floats, owners: NDArray[np.intp], count: int) -> None:
        self.values = values
        self.owners = owners
        self.sizes = np.bincount(owners, minlength=count)
        self._sorted = np.append(values[np.lexsort((values, owners))], np.nan)

    @classmethod
    def of_logs(cls, lists: Sequence[Sequence[float | None]]) -> "Groups":
        """Figures that are missing, or not positive and finite, are left out."""
        figures = np.array(list(chain.from_iterable(lists)), dtype=float)
        owners = np.repeat(np.arange(len(lists)), [len(each) for each in lists])
        usable = np.isfinite(figures) & (figures > 0)
        return cls(np.log(figures[usable]), owners[usable], len(lists))

    def quantile(self, share: float) -> Floats:
        """Each group's value that far up its order, rounding down. NaN for an empty group."""
        starts = np.cumsum(self.sizes) - self.sizes
        ranks = (share * (self.sizes - 1)).astype(int)
        return self._sorted[np.where(self.sizes > 0, starts + ranks, -1)]

    def moves(self) -> "Groups":
        """The size of the move from each value to the next."""
        within = self.owners[1:] == self.owners[:-1]
        sizes = np.abs(np.diff(self.values))
        return Groups(sizes[within], self.owners[1:][within], len(self.sizes))
