"""A resolved Spatter case: its patterns as arrays, and its sizes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ttbench.arrays import Indices
from ttbench.spatter.patterns import from_config

ELEMENT_BYTES = 8
PATTERN_KEYS = ("pattern", "pattern_gather", "pattern_scatter")
NUMBER_KEYS = ("delta", "delta_gather", "delta_scatter", "count", "wrap", "nruns")

# The patterns that each kernel uses. The last one's length is what an iteration moves.
KERNEL_PATTERNS = {
    "gather": ("pattern",),
    "scatter": ("pattern",),
    "gs": ("pattern_gather", "pattern_scatter"),
    "multigather": ("pattern", "pattern_gather"),
    "multiscatter": ("pattern", "pattern_scatter"),
}
DELTA_OF = {
    "pattern": "delta",
    "pattern_gather": "delta_gather",
    "pattern_scatter": "delta_scatter",
}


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


# The sizes of a resolved case, in exact arithmetic and without its long patterns at hand.


@dataclass(frozen=True, kw_only=True)
class Sizes:
    """Counted in elements. An array that the kernel does not have is 0."""

    length: int  # moved by one iteration
    moved: int  # by one run
    source: int  # the sparse array that is read
    destination: int  # the sparse array that is written
    dense: int
    indices: int  # in the patterns that the kernel uses

    @property
    def data_bytes(self) -> int:
        """The sparse and dense arrays, packed."""
        return ELEMENT_BYTES * (self.source + self.destination + self.dense)


def sizes_of(config: Mapping[str, Any]) -> Sizes:
    kernel, count = config["kernel"], config["count"]
    lengths = [pattern_length(config[key]) for key in KERNEL_PATTERNS[kernel]]
    sparse = [
        _largest(config[key]) + config[DELTA_OF[key]] * (count - 1) + 1
        for key in moving_patterns(kernel)
    ]
    return Sizes(
        length=lengths[-1],
        moved=lengths[-1] * count,
        source=0 if kernel.endswith("scatter") else sparse[0],
        destination=0 if kernel.endswith("gather") else sparse[-1],
        dense=0 if kernel == "gs" else lengths[-1] * config["wrap"],
        indices=sum(lengths),
    )


def without_indices(config: Mapping[str, Any]) -> dict[str, Any]:
    """The case with each pattern as its length and largest index, which is quicker to size."""
    return dict(config) | {
        key: {"length": pattern_length(config[key]), "max": _largest(config[key])}
        for key in KERNEL_PATTERNS[config["kernel"]]
    }


def moving_patterns(kernel: str) -> tuple[str, ...]:
    """The patterns that index a sparse array, and so move by their delta."""
    return KERNEL_PATTERNS[kernel] if kernel == "gs" else ("pattern",)


def reported_bytes(kernel: str, length: int, count: int) -> int:
    """The bytes of one run as Spatter counts them: the sparse sides only."""
    return ELEMENT_BYTES * length * count * len(moving_patterns(kernel))


def pattern_length(pattern: list[int] | Mapping[str, Any]) -> int:
    return len(pattern) if isinstance(pattern, list) else int(pattern["length"])


def _largest(pattern: list[int] | Mapping[str, Any]) -> int:
    return max(pattern) if isinstance(pattern, list) else int(pattern["max"])
