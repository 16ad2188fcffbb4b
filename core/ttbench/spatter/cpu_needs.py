"""What a settled Spatter case needs of the CPU backend."""

from collections.abc import Mapping
from typing import Any

from ttbench.spatter.sizes import KERNEL_PATTERNS, pattern_length, sizes_of
from ttbench.spatter.workload import ELEMENT_BYTES

_CHUNK_ELEMENTS = 1 << 15  # of the unwrapped run, unless one iteration has more
# A pattern is also held as it arrived, and as the verifier or a copy on its way sees it.
_OTHER_PATTERN_COPIES = 3
_EXECUTOR_BYTES = 200_000_000  # Python, NumPy and Numba, which count against a cgroup's limit too


def threads(config: Mapping[str, Any], options: Mapping[str, Any]) -> int:
    """The threads that have work: they divide the iterations, and never a pattern."""
    return int(min(options["threads"], config["count"]))


def arrays(config: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, int]:
    """The length of each array that the backend lays out, by name."""
    sizes = sizes_of(config)
    dense_buffers = threads(config, options) if options["dense_buffers"] else 1
    chunk = sizes.length * min(config["count"], max(1, _CHUNK_ELEMENTS // sizes.length))
    lengths = {
        **{key: pattern_length(config[key]) for key in KERNEL_PATTERNS[config["kernel"]]},
        **{f"dense {thread}": sizes.dense for thread in range(dense_buffers)},
        "identity": sizes.length,
        "chunk source": chunk,
        "chunk output": chunk,
        "source": sizes.source,
        "destination": sizes.destination,
    }
    return {name: length for name, length in lengths.items() if length}


def host_bytes(config: Mapping[str, Any], options: Mapping[str, Any]) -> int:
    other_copies = _OTHER_PATTERN_COPIES * sizes_of(config).indices
    return _EXECUTOR_BYTES + ELEMENT_BYTES * (sum(arrays(config, options).values()) + other_copies)
