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
    """A simulator's seconds of one host core."""

    launch: float  # for each core launched
    instruction: float
    byte: float  # copied to or from the device


_WOLFPINE = _Speed(launch=0.4, instruction=4e-5, byte=2e-7)
_TTSIM = _Speed(launch=0.002, instruction=1e-5, byte=1e-8)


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
    rows = min(config["count"], 2 * config["wrap"])  # a last, partial round has tiles of its own
    timed = _padded(sizes.destination, stride, device) + _tables(rows, config, options, device)
    rows = min(config["count"], chunk_rows(config, options, device))
    output = _padded(rows * sizes.length if sizes.destination else 0, stride, device)
    chunk = output + _tables(rows, {**config, "count": rows}, options, device)
    return _padded(sizes.source, stride, device) + max(timed, chunk)


def host_bytes(config: Settings, options: Settings, device: Description) -> int:
    """Arrays are held three times on their way in or out. A simulator's DRAM is the host's too."""
    copies = 4 if device.fidelity == "simulated" else 3
    planning = 8 * ELEMENT_BYTES * sizes_of(config).indices
    return copies * device_bytes(config, options, device) + planning


def simulated_seconds(config: Settings, options: Settings, device: Description) -> float:
    """The measured run, the one with no wrapping, and the copies to and from the device."""
    speed = _WOLFPINE if device.card == "wolfpine" else _TTSIM
    launches = 2 + config["count"] // chunk_rows(config, options, device)
    return float(
        launches * options["cores"] * speed.launch
        + 2 * sizes_of(config).moved * 20 * speed.instruction
        + 2 * device_bytes(config, options, device) * speed.byte
    )


def _padded(elements: int, stride: int, device: Description) -> int:
    """A sparse array, with what the banks set aside past its end."""
    assert device.dram_banks and device.dram_alignment
    size = elements * stride
    shortest_pages = device.dram_banks * stride * device.dram_alignment // ELEMENT_BYTES
    longest_pages = device.dram_banks * MAX_PAGE_BYTES
    return size and size + min(size // PADDING_SHARE, longest_pages) + shortest_pages


def _tables(rows: int, config: Settings, options: Settings, device: Description) -> int:
    """The patterns, tasks and reports of a launch, and its dense buffer of that many rows."""
    assert device.dram_banks
    sizes, workers = sizes_of(config), RISCS * options["cores"]
    tiled = sizes.length * rows if sizes.dense else sizes.moved
    tile = min(tiled, TILE_ELEMENTS)
    tasks = 3 * workers + 4 * tiled // TILE_ELEMENTS + 4 * device.dram_banks
    if options["atomic_writes"] and sizes.destination:
        tasks *= workers  # every owner may need every tile
    patterns = sizes.indices + 2 * device.dram_banks * min(sizes.indices, TILE_ELEMENTS)
    dense = sizes.dense and tiled + (workers + device.dram_banks) * tile
    return ELEMENT_BYTES * (patterns + dense) + 2 * _RECORD_BYTES * tasks
