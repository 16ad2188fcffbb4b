"""Why a job waits."""

from collections import Counter
from collections.abc import Sequence

from ttbench.models.devices import Device
from ttbench.scheduling import lanes


def lanes_of(device: Device) -> list[str]:
    return lanes.served_by(device.name, device.device_class, device.runtimes)


def why_waiting(lane: str, devices: Sequence[Device]) -> str:
    able = [device for device in devices if lane in lanes_of(device)]
    if not able:
        return "no registered device can run it any more"
    if any(device.state == "idle" for device in able):
        return "a device is free, and takes it unless its user is at their limit of devices"
    if len(able) == 1:
        (device,) = able
        detail = f" job {device.job_id}" if device.state == "running" else ""
        return f"{device.name} is {device.state}{detail}" + (
            f": {device.reason}" if device.reason else ""
        )
    counts = Counter(device.state for device in able)
    return "no device is free: " + ", ".join(f"{n} {state}" for state, n in counts.most_common())
