"""What a device is, as its executor found it on opening it."""

from dataclasses import dataclass, field
from typing import Literal

BackendName = Literal["cpu", "tenstorrent"]
DEFAULT_RUNTIME = "default"

# Published DRAM bandwidth of one chip. Galaxy chips have no confirmed figure.
DRAM_PEAK_GB_S = {
    "n150": 288,
    "n300": 288,
    "p100a": 448,
    "p150a": 512,
    "p150b": 512,
    "p300c": 512,
}


@dataclass(frozen=True, kw_only=True)
class Description:
    """The facts of an open device. Sizes are those of one chip; a CPU has none of a chip's."""

    backend: BackendName
    arch: str  # blackhole, wormhole, or the host's machine type
    card: str  # p150a, the CPU's model, wolfpine or ttsim
    fidelity: Literal["measured", "simulated", "mock"]
    cores: int  # Tensix cores, or the CPU cores that the executor may use
    host_memory_bytes: int  # within the executor's cgroup limit
    mesh: tuple[int, int] = (1, 1)
    grid: tuple[int, int] | None = None
    dram_bytes: int | None = None  # what can be allocated, over all banks
    dram_banks: int | None = None
    l1_bytes: int | None = None  # what can be allocated on one core
    dram_alignment: int | None = None
    l1_alignment: int | None = None
    circular_buffers: int | None = None
    software: dict[str, str] = field(default_factory=dict)
    cluster: str | None = None  # the cluster descriptor that ttnn gives, as YAML

    @property
    def device_class(self) -> str:
        return device_class(self.fidelity, self.arch, self.card, self.mesh)


def device_class(fidelity: str, arch: str, card: str, mesh: tuple[int, int] = (1, 1)) -> str:
    """Name the devices whose results are comparable. Series digests depend on this spelling."""
    parts = ["mock"] if fidelity == "mock" else []
    parts += [arch, card]
    if tuple(mesh) != (1, 1):
        parts.append("{}x{}".format(*mesh))
    return "/".join(parts)


def dram_peak_share(card: str | None, bandwidth_mb_s: float | None, chips: int = 1) -> float | None:
    """The fraction of the card's published DRAM bandwidth, where both are known."""
    peak = DRAM_PEAK_GB_S.get(card or "")
    if peak is None or bandwidth_mb_s is None:
        return None
    return bandwidth_mb_s / (peak * 1000 * chips)
