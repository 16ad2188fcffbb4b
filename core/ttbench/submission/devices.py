"""Which devices a target means."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from math import prod

from ttbench.errors import InvalidInput
from ttbench.hardware import Description
from ttbench.models.devices import Device
from ttbench.models.jobs import Target
from ttbench.ops.mesh import Mesh, holds
from ttbench.topology.meshes import Mesh as LinkedMesh
from ttbench.topology.meshes import find_meshes


class Gang(Device):
    """Linked devices that one job could take together, as if they were one device."""

    members: list[Device]


def with_gangs(devices: Sequence[Device], chips: int | None) -> Sequence[Device]:
    """The devices, and each set of them that has so many chips."""
    if chips in (None, 1):
        return devices
    return [*devices, *_gangs(devices, lambda mesh, _: mesh.chips == chips)]


def of_class(devices: Sequence[Device], device_class: str) -> list[Device]:
    """The devices of that class, and each set of them that makes a mesh of it."""
    gangs = _gangs(devices, lambda mesh, chip: mesh.describe(chip).device_class == device_class)
    return [*(device for device in devices if device.device_class == device_class), *gangs]


def _gangs(
    devices: Sequence[Device], is_wanted: Callable[[LinkedMesh, Description], bool]
) -> Iterator[Gang]:
    if any(isinstance(device, Gang) for device in devices):  # they have been joined already
        return
    by_name = {device.name: device for device in devices}
    for mesh in find_meshes(devices):
        if is_wanted(mesh, by_name[mesh.devices[0]].description):  # all are of one class
            members = [by_name[name] for name in mesh.devices]
            description = mesh.describe(smallest(members))
            worst = min(members, key=lambda member: (member.takes_work, member.commands))
            facts = {
                "name": mesh.name,
                "aliases": [],
                "device_class": description.device_class,
                "description": description,
                "commands": all(member.commands for member in members),
                "runtimes": {
                    name: software
                    for name, software in worst.runtimes.items()
                    if all(name in member.runtimes for member in members)
                },
            }
            yield Gang.model_validate(vars(worst) | facts | {"members": members})


def with_chips(target: Target, mesh: Mesh, devices: Sequence[Device]) -> Target:
    """If no one device in service holds the cases' mesh, the job asks for that many chips."""
    if target.chips and target.chips < prod(mesh):
        raise InvalidInput("the cases need a mesh of {} x {}".format(*mesh), field="target.chips")
    if target.each and (target.chips or 1) > 1:
        raise InvalidInput("`each` cannot be given with several chips", field="target.chips")
    if target.chips or target.each or prod(mesh) == 1:
        return target
    whole = _suited(target, mesh, devices)
    if any(device.takes_work for device in whole):
        return target
    joined = target.model_copy(update={"chips": prod(mesh)})
    if not whole:
        return joined
    # It waits for a device that is out of service only if no linked ones could stand in for it.
    linked, tier = _suited(joined, mesh, with_gangs(devices, joined.chips)), min(map(_tier, whole))
    return joined if any(each.takes_work and _tier(each) <= tier for each in linked) else target


def width(device: Device) -> int:
    return len(_members(device))


def gang_pin(named: str | None, same_class: Sequence[Device]) -> str | None:
    """The mesh that the name means, or the device that must be among a job's if it means one."""
    if named is None:
        return None
    called = {m.name for each in same_class for m in _members(each) if is_called(m, named)}
    return None if len(called) > 1 else next(iter(called), same_class[0].name)


def _members(device: Device) -> list[Device]:
    return device.members if isinstance(device, Gang) else [device]


def _suited(target: Target, mesh: Mesh, devices: Iterable[Device]) -> list[Device]:
    runners = (device for device in devices if device.fidelity != "mock")
    return [d for d in runners if matches(target, d) and holds(d.description.mesh, mesh)]


def matching_devices(target: Target, mesh: Mesh, devices: Sequence[Device]) -> list[Device]:
    """The matching cards; if none, the matching CPUs; if none, the matching simulators."""
    found = _suited(target, mesh, devices)
    runtimes = sorted({name for device in devices for name in device.runtimes})
    if devices and target.runtime not in runtimes:
        raise InvalidInput(
            f"no worker has the runtime {target.runtime!r}; there are: {', '.join(runtimes)}",
            field="target.runtime",
        )
    if not found:
        raise InvalidInput(_no_match(target, mesh, devices), field="target")
    best = min(map(_tier, found))
    return [device for device in found if _tier(device) == best]


def running_commands(found: Sequence[Device]) -> list[Device]:
    """Where the cards run no commands, a job is refused: on the CPU it would time another thing."""
    if able := [device for device in found if device.commands]:
        return able
    first = max(found, key=lambda device: (device.takes_work, bool(device.no_commands)))
    refusal = f"no matching device runs users' own code. On {first.name}, {why_no_commands(first)}"
    raise InvalidInput(refusal, field="target")


def why_no_commands(device: Device) -> str:
    return device.no_commands or "the worker was started without --commands"


def by_class(devices: Iterable[Device]) -> list[list[Device]]:
    """Each class's devices, and apart from them its gangs. Those that take work come first, and
    so do their classes. Of meshes that are equally large, the squarest has the most links."""

    def order(device: Device) -> tuple[bool, int, int, int, str]:
        mesh = device.description.mesh
        return not device.takes_work, prod(mesh), width(device), max(mesh), device.name

    classes = defaultdict(list)
    for device in sorted(devices, key=order):
        classes[device.device_class, width(device)].append(device)
    return list(classes.values())


def smallest(same_class: Sequence[Device]) -> Description:
    """The description that a job must suit to run on any of these, such as `cpu` and `cpu:0`."""
    candidates = [device for device in same_class if device.takes_work] or same_class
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
    is_single = target.chips in (None, 1)
    wanted = [
        (target.backend, device.backend),
        (target.arch, device.arch),
        (target.card, device.card),
        (target.fidelity, device.fidelity),
    ]
    return (
        target.runtime in device.runtimes
        and (width(device) == 1 if is_single else chips(device.description) == target.chips)
        and (
            target.device is None
            or any(is_called(each, target.device) for each in [device, *_members(device)])
        )
        and all(asked is None or asked.lower() == actual.lower() for asked, actual in wanted)
    )


def _tier(device: Device) -> int:
    if device.fidelity == "simulated":
        return 2
    return 1 if device.backend == "cpu" else 0


def _no_match(target: Target, mesh: Mesh, devices: Sequence[Device]) -> str:
    if not devices:
        return "no device was ever registered: start one with `ttbench worker --device SPEC`"
    devices = [device for device in devices if width(device) == 1]
    classes = [
        "{0.device_class} ({0.backend}, {0.fidelity}, runtimes {1}, such as {0.name})".format(
            same_class[0], "/".join(sorted({name for each in same_class for name in each.runtimes}))
        )
        for same_class in by_class(devices)
    ]
    needs = " and has a mesh of {} x {}".format(*mesh) if mesh != (1, 1) else ""
    if target.chips not in (None, 1):
        sizes = sorted({each.chips for each in find_meshes(devices)})
        joined = ", ".join(map(str, sizes))
        needs += (
            f" with {target.chips} chips, and "
            + (f"linked devices make meshes of only {joined}" if sizes else "no devices are linked")
        ) * (target.chips not in sizes)
    note = " A mock answers checks, and runs nothing." * any(d.fidelity == "mock" for d in devices)
    return f"no device matches{needs}. There are: {'; '.join(classes)}.{note}"
