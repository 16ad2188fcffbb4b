"""Whether a device can run a case, and what would fit when it cannot."""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ttbench.hardware import Description
from ttbench.kinds import Case, Fit
from ttbench.spatter import chip_needs, cpu_needs
from ttbench.spatter.sizes import without_indices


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
    if device.backend == "tenstorrent" and config["count"] > chip_needs.MAX_COUNT:
        return "has more iterations than a chip counts in 32 bits"
    if device.fidelity == "simulated":
        seconds = chip_needs.simulated_seconds(config, options, device)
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
        return cpu_needs.host_bytes(config, options), 0
    return (
        chip_needs.host_bytes(config, options, device),
        chip_needs.device_bytes(config, options, device),
    )
