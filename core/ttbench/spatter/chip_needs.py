"""What a settled Spatter case needs of the Tenstorrent backend. Each grows with the count."""

from collections.abc import Mapping
from typing import Any

from ttbench.hardware import Description
from ttbench.spatter.sizes import sizes_of
from ttbench.spatter.workload import ELEMENT_BYTES


def device_bytes(config: Mapping[str, Any], options: Mapping[str, Any], device: Description) -> int:
    sizes = sizes_of(config)
    slot = (options["layout"] == "slot" and device.dram_alignment) or ELEMENT_BYTES
    sparse = sizes.source + sizes.destination
    return slot * sparse + ELEMENT_BYTES * (sizes.dense + sizes.indices)


def host_bytes(config: Mapping[str, Any], options: Mapping[str, Any], device: Description) -> int:
    copies = 3 if device.fidelity == "simulated" else 2  # a simulator's DRAM is the host's
    return copies * device_bytes(config, options, device)


def simulated_seconds(
    config: Mapping[str, Any], options: Mapping[str, Any], device: Description
) -> float:
    """The measured run, the untimed one that verifies it, and copying to and from the device."""
    if device.card == "wolfpine":
        launch_s, elements_a_second, bytes_a_second = 1 + 0.4 * options["cores"], 800, 5e6
    else:
        launch_s, elements_a_second, bytes_a_second = 1, 5000 * options["cores"], 1e8
    run_s = launch_s + sizes_of(config).moved / elements_a_second
    return float(2 * run_s + 2 * device_bytes(config, options, device) / bytes_a_second)
