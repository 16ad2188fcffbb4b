"""What a settled Spatter case needs of the Tenstorrent backend. Each grows with the count."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ttbench.hardware import Description
from ttbench.spatter.sizes import sizes_of
from ttbench.spatter.workload import ELEMENT_BYTES

Settings = Mapping[str, Any]

RISCS = 2  # that move data, in each core
TILE_ELEMENTS = 4096  # of the dense buffer, in one RISC-V's L1 at a time
MAX_PAGE_BYTES = 64 * 1024
PADDING_SHARE = 32  # a sparse array's padding is at most this fraction of it, or a line a bank
MAX_COUNT = 2**32 - 1  # the kernel counts iterations and elements in 32 bits

_CHUNK_SHARE = 64
_CHUNK_BYTES = (256 * 1024, 64 * 2**20)
_RECORD_BYTES = 64  # of a task, and of a report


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


def device_bytes(config: Settings, options: Settings, device: Description) -> int:
    """The most DRAM in use at once. Only the sparse source outlives the timed runs."""
    sizes, stride = sizes_of(config), element_stride(options, device)
    timed = _padded(sizes.destination, stride, device) + _tables(config, options, device)
    rows = min(config["count"], chunk_rows(config, options, device))
    output = _padded(rows * sizes.length if sizes.destination else 0, stride, device)
    chunk = output + _tables({**config, "count": rows, "wrap": rows}, options, device)
    return _padded(sizes.source, stride, device) + max(timed, chunk)


def host_bytes(config: Settings, options: Settings, device: Description) -> int:
    """An array is held twice on its way in or out, and a simulator's DRAM is the host's too."""
    arrays = device_bytes(config, options, device)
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
