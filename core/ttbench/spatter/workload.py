"""A resolved Spatter case, with its patterns as arrays."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ttbench.arrays import Indices
from ttbench.spatter.patterns import from_config

ELEMENT_BYTES = 8
PATTERN_KEYS = ("pattern", "pattern_gather", "pattern_scatter")
NUMBER_KEYS = ("delta", "delta_gather", "delta_scatter", "count", "wrap", "nruns")


@dataclass(frozen=True)
class Access:
    """One sparse side of a kernel: iteration `i` touches `indices + delta * i`."""

    indices: Indices
    delta: int
    elements: int  # the length of the sparse array


@dataclass(frozen=True, kw_only=True)
class Workload:
    kernel: str
    pattern: Indices
    pattern_gather: Indices
    pattern_scatter: Indices
    delta: int
    delta_gather: int
    delta_scatter: int
    count: int
    wrap: int
    nruns: int

    @classmethod
    def from_config(cls, config: Mapping[str, Any], blobs: Mapping[str, bytes]) -> "Workload":
        values = {key: config[key] for key in ("kernel", *NUMBER_KEYS)}
        values.update({key: from_config(config[key], blobs) for key in PATTERN_KEYS})
        return cls(**values)

    @property
    def length(self) -> int:
        """The elements that one iteration moves."""
        if self.kernel in ("gs", "multigather"):
            return len(self.pattern_gather)
        return len(self.pattern_scatter if self.kernel == "multiscatter" else self.pattern)

    def reads(self) -> Access | None:
        """The sparse source, or None where the kernel reads the dense buffer."""
        if self.kernel == "gs":
            return self._access(self.pattern_gather, self.delta_gather)
        if self.kernel == "multigather":
            return self._access(self.pattern, self.delta, self.pattern_gather)
        return self._access(self.pattern, self.delta) if self.kernel == "gather" else None

    def writes(self) -> Access | None:
        """The sparse destination, or None where the kernel writes the dense buffer."""
        if self.kernel == "gs":
            return self._access(self.pattern_scatter, self.delta_scatter)
        if self.kernel == "multiscatter":
            return self._access(self.pattern, self.delta, self.pattern_scatter)
        return self._access(self.pattern, self.delta) if self.kernel == "scatter" else None

    def _access(self, outer: Indices, delta: int, inner: Indices | None = None) -> Access:
        elements = int(outer.max()) + delta * (self.count - 1) + 1
        return Access(outer if inner is None else outer[inner], delta, elements)
