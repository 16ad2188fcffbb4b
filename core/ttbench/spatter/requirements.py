"""What a Spatter case needs of a device, and what would fit when the device cannot run it."""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ttbench.hardware import Description
from ttbench.kinds import Case, Fit
from ttbench.spatter.workload import (
    ELEMENT_BYTES,
    KERNEL_PATTERNS,
    pattern_length,
    sizes_of,
    without_indices,
)

_CHUNK_ELEMENTS = 1 << 15  # of the unwrapped run, unless one iteration has more
# A pattern is also held as it arrived, and as the verifier or a copy on its way sees it.
_OTHER_PATTERN_COPIES = 3
_EXECUTOR_BYTES = 200_000_000  # Python, NumPy and Numba, which count against a cgroup's limit too

Settings = Mapping[str, Any]

RISCS = 2  # that move data, in each core
TILE_ELEMENTS = 4096  # of the dense buffer, in one RISC-V's L1 at a time
MAX_PAGE_BYTES = 64 * 1024
PADDING_SHARE = 32  # a sparse array's padding is at most this fraction of it, or a line a bank
_MAX_COUNT = 2**32 - 1  # the kernel counts iterations and elements in 32 bits

_CHUNK_SHARE = 64
_CHUNK_BYTES = (256 * 1024, 64 * 2**20)
_RECORD_BYTES = 64  # of a task, and of a report


def fit(case: Case, device: Description, timeout_s: float) -> Fit:
    case = replace(case, config=without_indices(case.config))  # a refusal sizes it many times
    host_bytes, device_bytes = _memory(case.config, case.options, device)
    refusal = _refusal(case, device, timeout_s)
    return Fit(host_bytes=host_bytes, device_bytes=device_bytes, refusal=refusal)


def _refusal(case: Case, device: Description, timeout_s: float) -> str | None:
    if device.backend == "tenstorrent" and case.options["cores"] > device.cores:
        return f"asks for {case.options['cores']:,} cores, and the grid has {device.cores}"

    def shortage(count: int) -> str | None:
        return _shortage(case.config | {"count": count}, case.options, device, timeout_s)

    cause = shortage(case.config["count"])
    if cause is None:
        return None
    counts = range(1, case.config["count"])
    largest = bisect_left(counts, True, key=lambda count: shortage(count) is not None)
    if largest == 0:
        return f"{cause}; not even a count of 1 would fit"
    return f"{cause}; a count of {largest} would fit"


def _shortage(
    config: Mapping[str, Any], options: Mapping[str, Any], device: Description, timeout_s: float
) -> str | None:
    host_bytes, device_bytes = _memory(config, options, device)
    for memory, needed, available in [
        ("device", device_bytes, device.dram_bytes),
        ("host", host_bytes, device.host_memory_bytes),
    ]:
        if available is not None and needed > available:
            return f"needs {needed:,} bytes of {memory} memory, and {available:,} are available"
    if device.backend == "tenstorrent" and config["count"] > _MAX_COUNT:
        return "has more iterations than a chip counts in 32 bits"
    if device.fidelity == "simulated":
        seconds = simulated_seconds(config, options, device)
        if seconds > timeout_s:
            return (
                f"would take {device.card} about {seconds:,.0f} s to simulate, "
                f"and the timeout is {timeout_s:g} s"
            )
    return None


def _memory(
    config: Mapping[str, Any], options: Mapping[str, Any], device: Description
) -> tuple[int, int]:
    """The bytes needed on the host, and on the device."""
    if device.backend == "cpu":
        return cpu_host_bytes(config, options), 0
    return (
        chip_host_bytes(config, options, device),
        chip_dram_bytes(config, options, device),
    )


# What a settled Spatter case needs of the CPU backend.


def cpu_threads(config: Mapping[str, Any], options: Mapping[str, Any]) -> int:
    """The threads that have work: they divide the iterations, and never a pattern."""
    return int(min(options["threads"], config["count"]))


def cpu_arrays(config: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, int]:
    """The length of each array that the backend lays out, by name."""
    sizes = sizes_of(config)
    dense_buffers = cpu_threads(config, options) if options["dense_buffers"] else 1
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


def cpu_host_bytes(config: Mapping[str, Any], options: Mapping[str, Any]) -> int:
    other_copies = _OTHER_PATTERN_COPIES * sizes_of(config).indices
    return _EXECUTOR_BYTES + ELEMENT_BYTES * (
        sum(cpu_arrays(config, options).values()) + other_copies
    )


# What a settled Spatter case needs of the Tenstorrent backend. Each grows with the count.


@dataclass(frozen=True, kw_only=True)
class _Speed:
    """What a simulator's work takes, in seconds of one host core."""

    launch: float  # for each core
    tick: float  # a cycle of the chip, however many cores are busy
    core_tick: float  # a cycle of each busy core
    byte_in: float
    byte_out: float


_WOLFPINE = _Speed(launch=0.3, tick=0, core_tick=1.4e-4, byte_in=3e-8, byte_out=4e-7)
_TTSIM = _Speed(launch=1e-3, tick=1.8e-5, core_tick=3e-7, byte_in=5e-9, byte_out=3e-9)

# A core's cycles for an element of one sparse side, in the measured run and the unwrapped one.
_NARROW_CYCLES, _WIDE_CYCLES = 24, 42
_NARROW_SPAN = 512  # elements; such a pattern mostly lies within one page
_LOOK_UP_CYCLES = 24  # more, in the multi kernels
_OWNER_CYCLES = 8  # to pass over an element that another RISC-V owns


def element_stride(options: Settings, device: Description) -> int:
    """The bytes from one element of a sparse array to the next."""
    assert device.dram_alignment
    return device.dram_alignment if options["layout"] == "slot" else ELEMENT_BYTES


def chunk_rows(config: Settings, options: Settings, device: Description) -> int:
    """The iterations in one chunk of the run with no wrapping: small beside the sparse arrays."""
    sizes, stride = sizes_of(config), element_stride(options, device)
    least, most = _CHUNK_BYTES
    share = (sizes.source + sizes.destination) * stride // _CHUNK_SHARE
    return max(1, min(max(least, share), most) // (stride * sizes.length))


def chip_dram_bytes(config: Settings, options: Settings, device: Description) -> int:
    """The most DRAM in use at once. Only the sparse source outlives the timed runs."""
    sizes, stride = sizes_of(config), element_stride(options, device)
    timed = _padded(sizes.destination, stride, device) + _tables(config, options, device)
    rows = min(config["count"], chunk_rows(config, options, device))
    output = _padded(rows * sizes.length if sizes.destination else 0, stride, device)
    chunk = output + _tables({**config, "count": rows, "wrap": rows}, options, device)
    return _padded(sizes.source, stride, device) + max(timed, chunk)


def chip_host_bytes(config: Settings, options: Settings, device: Description) -> int:
    """An array is held twice on its way in or out, and a simulator's DRAM is the host's too."""
    arrays = chip_dram_bytes(config, options, device)
    copies = 3 if device.fidelity == "simulated" else 2
    planning = 8 * ELEMENT_BYTES * sizes_of(config).indices
    return copies * arrays + arrays // 8 + planning


def simulated_seconds(config: Settings, options: Settings, device: Description) -> float:
    """The measured run, the one with no wrapping, and the copies to and from the device."""
    speed = _WOLFPINE if device.card == "wolfpine" else _TTSIM
    sizes, stride, cores = sizes_of(config), element_stride(options, device), options["cores"]
    launches = 2 + config["count"] // chunk_rows(config, options, device)
    cycles = sizes.moved * _cycles_an_element(config, options)
    return float(
        launches * cores * speed.launch
        + cycles * (speed.tick / cores + speed.core_tick)
        + stride * (sizes.source + sizes.destination) * speed.byte_in
        + stride * sizes.destination * speed.byte_out
    )


def _cycles_an_element(config: Settings, options: Settings) -> int:
    once = sizes_of({**config, "count": 1})
    spans = [span for span in (once.source, once.destination) if span]
    cycles = sum(_NARROW_CYCLES if span <= _NARROW_SPAN else _WIDE_CYCLES for span in spans)
    if config["kernel"].startswith("multi"):
        cycles += _LOOK_UP_CYCLES
    if options["atomic_writes"] and once.destination > _NARROW_SPAN:
        cycles += _OWNER_CYCLES * options["cores"]
    return int(cycles)


def _padded(elements: int, stride: int, device: Description) -> int:
    """A sparse array, with what the banks set aside past its end."""
    assert device.dram_banks and device.dram_alignment
    size = elements * stride
    shortest_pages = device.dram_banks * stride * device.dram_alignment // ELEMENT_BYTES
    longest_pages = device.dram_banks * MAX_PAGE_BYTES
    return size and size + min(size // PADDING_SHARE, longest_pages) + shortest_pages


def _tables(config: Settings, options: Settings, device: Description) -> int:
    """An upper bound on a launch's patterns, tasks, reports and dense buffer."""
    assert device.dram_banks
    sizes, workers, banks = sizes_of(config), RISCS * int(options["cores"]), device.dram_banks
    count, wrap = int(config["count"]), int(config["wrap"])
    # A last, partial round has tiles of its own, and gs passes all its moves through tiles.
    tiled = sizes.length * min(count, 2 * wrap) if sizes.dense else sizes.moved
    tasks = 7 * workers + 4 * tiled // TILE_ELEMENTS + 4 * banks
    if options["atomic_writes"] and sizes.destination:
        tasks *= workers  # every owner may need every tile
    # Workers that take turns at a gather's tile each leave a copy of it, or two if staggered.
    spare_tiles = banks + 2 + (2 * workers if sizes.source and count > wrap else 0)
    dense = sizes.dense and tiled + spare_tiles * min(tiled, TILE_ELEMENTS)
    patterns = 2 * (sizes.indices + banks * min(sizes.indices, TILE_ELEMENTS))
    return ELEMENT_BYTES * (patterns + dense) + 2 * _RECORD_BYTES * tasks
