"""A lane names the devices that may claim a waiting job. A job waits in exactly one."""

from collections.abc import Iterable


def of_class(device_class: str, runtime: str) -> str:
    return f"class {device_class} {runtime}"


def of_device(device: str, runtime: str) -> str:
    return f"device {device} {runtime}"


def served_by(device: str, device_class: str, runtimes: Iterable[str]) -> list[str]:
    return [
        lane
        for runtime in runtimes
        for lane in (of_class(device_class, runtime), of_device(device, runtime))
    ]
