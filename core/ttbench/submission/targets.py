"""Which devices a target means."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from ttbench.errors import InvalidInput
from ttbench.hardware import Description
from ttbench.models.devices import Device
from ttbench.models.jobs import Target
from ttbench.ops.mesh import holds

Mesh = tuple[int, int]


def matching(target: Target, mesh: Mesh, devices: Sequence[Device]) -> list[Device]:
    """The matching cards; if none, the matching CPUs; if none, the matching simulators."""
    runners = [device for device in devices if device.fidelity != "mock"]
    found = [d for d in runners if matches(target, d) and holds(d.description.mesh, mesh)]
    runtimes = sorted({name for device in devices for name in device.runtimes})
    if devices and target.runtime not in runtimes:
        raise InvalidInput(
            f"no worker has the runtime {target.runtime!r}; there are: {', '.join(runtimes)}",
            field="target.runtime",
        )
    if not found:
        raise InvalidInput(_no_match(mesh, devices), field="target")
    best = min(map(_tier, found))
    return [device for device in found if _tier(device) == best]


def by_class(devices: Iterable[Device]) -> list[list[Device]]:
    """Each class's devices. Those that take work come first, and so do their classes."""
    classes = defaultdict(list)
    for device in sorted(devices, key=lambda d: (not d.takes_work, chips(d.description), d.name)):
        classes[device.device_class].append(device)
    return list(classes.values())


def smallest(siblings: Sequence[Device]) -> Description:
    """The description that a job must suit to run on any of these, such as `cpu` and `cpu:0`."""
    candidates = [device for device in siblings if device.takes_work] or siblings
    descriptions = [device.description for device in candidates]
    return min(descriptions, key=lambda d: (d.cores, d.dram_bytes or 0, d.host_memory_bytes))


def chips(description: Description) -> int:
    return description.mesh[0] * description.mesh[1]


def is_called(device: Device, name: str) -> bool:
    if name == "tt:all":
        return device.spec.startswith("tt:")
    spellings = (device.name, device.name.partition("/")[2], device.spec, *device.aliases)
    return name.lower() in (spelling.lower() for spelling in spellings)


def matches(target: Target, device: Device) -> bool:
    wanted = [
        (target.backend, device.backend),
        (target.arch, device.arch),
        (target.card, device.card),
        (target.fidelity, device.fidelity),
    ]
    return (
        target.runtime in device.runtimes
        and (target.device is None or is_called(device, target.device))
        and all(asked is None or asked.lower() == actual.lower() for asked, actual in wanted)
    )


def _tier(device: Device) -> int:
    if device.fidelity == "simulated":
        return 2
    return 1 if device.backend == "cpu" else 0


def _no_match(mesh: Mesh, devices: Sequence[Device]) -> str:
    if not devices:
        return "no device was ever registered: start one with `ttbench worker --device SPEC`"
    classes = [
        "{0.device_class} ({0.backend}, {0.fidelity}, runtimes {1}, such as {0.name})".format(
            siblings[0], "/".join(sorted({name for each in siblings for name in each.runtimes}))
        )
        for siblings in by_class(devices)
    ]
    needs = " and has a mesh of {} x {}".format(*mesh) if mesh != (1, 1) else ""
    note = " A mock answers checks, and runs nothing." * any(d.fidelity == "mock" for d in devices)
    return f"no device matches{needs}. There are: {'; '.join(classes)}.{note}"
