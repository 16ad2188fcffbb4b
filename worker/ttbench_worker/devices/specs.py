"""From a device SPEC, as a user types it, to the devices that it names."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypedDict

from ttbench.errors import InvalidInput
from ttbench.kinds import content_digest
from ttbench.models.topology import Chip as ListedChip
from ttbench.settings import Settings
from ttbench.topology.descriptor import read_descriptor
from ttbench.topology.meshes import TWO_CHIP_BOARDS
from ttbench_worker.devices import sysfs
from ttbench_worker.devices.cores import allowed_cores, format_cores, parse_cores
from ttbench_worker.devices.device import Device, Lock, file_name
from ttbench_worker.devices.locks import chip_lock
from ttbench_worker.devices.sysfs import Chip

_FORMS = (
    "cpu, cpu:CORES, tt:ADDRESS, tt:NUMBER, tt:all, sim:blackhole, sim:wormhole, "
    "sim:PATH/libttsim.so, sim:ARCH:FILE.yaml:CHIPS, mock:FILE.yaml or mock:FILE.yaml:CHIPS"
)
_SIMULATOR = re.compile(r"(blackhole|wormhole|.*?\.so)(?::(.+?)(?::([\d, ]+))?)?", re.IGNORECASE)
_MOCK = re.compile(r"(.*?\.ya?ml)(?::(.*))?", re.IGNORECASE)

_SHORT_ADDRESS = re.compile(r"[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")  # as lspci prints it


class _Names(TypedDict):
    name: str
    identity: str


def resolve(spec: str, settings: Settings) -> list[Device]:
    """Only `tt:all` gives more than one device, and nothing gives none."""
    kind, colon, rest = spec.strip().partition(":")
    resolver = _RESOLVERS.get(kind.lower())
    try:
        if resolver is None or not (rest.strip() or (kind.lower(), colon) == ("cpu", "")):
            raise ValueError(f"use {_FORMS}")
        devices = resolver(rest.strip(), settings)
    except (ValueError, OSError, RuntimeError, InvalidInput) as error:  # Runtime: ~nobody, loops
        raise InvalidInput(f"device {spec[:300]!r}: {error}") from error
    typed = set() if rest.strip().lower() == "all" else {spec.strip()}
    return [replace(d, aliases=tuple(sorted({*d.aliases, *typed} - {d.spec}))) for d in devices]


def has_cards() -> bool:
    """Whether this process was given a chip: a container may see all in sysfs, but have none."""
    return any(chip.arch and chip.node.exists() for chip in sysfs.chips())


def joined(specs: Sequence[str], settings: Settings) -> Device:
    """The one device that has the chips of all these, which are cards or parts of one simulator."""
    if specs[0].startswith("tt:"):
        start, chips = "tt", [spec.removeprefix("tt:") for spec in specs]
    else:
        start, chips = specs[0].rpartition(":")[0], [spec.rpartition(":")[2] for spec in specs]
    return resolve(f"{start}:{','.join(chips)}", settings)[0]


def pool_of(device: Device, settings: Settings) -> str | None:
    """The same for workers that see the same chips and share their locks. Those in two pods, or
    in two allocations of a batch system, each see only their own."""
    if not device.use_locks:
        return None
    folder = device.use_locks[0].path.parent.stat()
    if device.kind == "card":
        reach = [chip.address for chip in sysfs.chips() if not chip.open_error()]
    else:
        reach = [device.spec.rpartition(":")[0]]
    return content_digest([settings.host_name, folder.st_dev, folder.st_ino, reach])[:16]


def _cpu(text: str, settings: Settings) -> list[Device]:
    cores = sorted(parse_cores(text)) if text else []
    allowed = allowed_cores()
    if cores and not allowed:
        raise ValueError("this system cannot pin a process to cores; use cpu")
    if not allowed.issuperset(cores):
        raise ValueError(f"this process may use only cores {format_cores(allowed)}")
    spec = f"cpu:{format_cores(cores)}" if cores else "cpu"
    locks = [_lock(settings, "cpu", "the CPU, or a part of it,", shared=bool(cores))]
    locks += [_lock(settings, f"cpu-{core}", f"core {core} of the CPU") for core in cores]
    names = _names(settings, spec)
    return [Device(**names, spec=spec, kind="cpu", locks=tuple(locks), cores=tuple(cores))]


def _cards(text: str, settings: Settings) -> list[Device]:
    if text.lower() == "all":
        return [_card([chip], settings) for chip in _granted_chips()]
    return [_card(_named_chips(text), settings)]


def _card(chips: Sequence[sysfs.Chip], settings: Settings) -> Device:
    addresses = ",".join(chip.address for chip in chips)
    return Device(
        name=f"{settings.host_name}/{addresses}",
        spec=f"tt:{addresses}",
        identity=f"{settings.host_name}/{addresses}",
        kind="card",
        locks=tuple(chip_lock(chip.address) for chip in chips),
        card=chips[0].card,
        arch=chips[0].arch,
        chips=tuple(chip.address for chip in chips),
        aliases=("tt:" + ",".join(map(str, sorted(chip.number for chip in chips))),),
    )


def _simulator(text: str, settings: Settings) -> list[Device]:
    found = _SIMULATOR.fullmatch(text)
    if not found:
        raise ValueError("use sim:blackhole, sim:wormhole or sim:PATH/libttsim.so")
    library, arch = None, found[1].lower()
    if arch.endswith(".so"):
        path = _existing(found[1])
        # ttnn reads the descriptor beside the path that it is given, so a link is not followed.
        library = path.parent.resolve() / path.name
        arch = _ttsim_arch(library.with_name("soc_descriptor.yaml"))
    label, spec = f"sim:ttsim-{arch}" if library else f"sim:{arch}", f"sim:{library or arch}"
    cluster = _existing(found[2]).resolve() if found[2] else None
    chips = read_descriptor(cluster).chips if cluster else []
    if any(chip.arch != arch for chip in chips):
        raise ValueError(f"the file's chips are not all {arch}, as the simulator's are")
    if cluster:
        label, spec = f"{label}:{cluster.name}", f"{spec}:{cluster}"
    ids, locks = [str(chip.id) for chip in chips], [_lock(settings, label, label)]
    if found[3]:
        ids = _chosen(chips, found[3])
        locks = [_lock(settings, f"{label}-{n}", f"chip {n} of {label}") for n in ids]
        label, spec = (f"{start}:{','.join(ids)}" for start in (label, spec))
    device = Device(
        **_names(settings, label),
        spec=spec,
        kind="ttsim" if library else "wolfpine",
        card="ttsim" if library else "wolfpine",
        locks=tuple(locks),
        arch=arch,
        chips=tuple(ids),
        is_part=bool(found[3]),
        library=library,
        cluster=cluster,
    )
    return [device]


def _ttsim_arch(descriptor: Path) -> str:
    found = re.search(r"(?im)^arch_name:\W*(blackhole|wormhole)", sysfs.read(descriptor) or "")
    if not found:
        raise ValueError(
            f"ttsim needs {descriptor}: copy blackhole_140_arch.yaml or wormhole_b0_80_arch.yaml "
            "there, from tt_metal/soc_descriptors in the ttnn package"
        )
    return found[1].lower()


def _mock(text: str, settings: Settings) -> list[Device]:
    found = _MOCK.fullmatch(text)
    if not found:
        raise ValueError("use mock:FILE.yaml or mock:FILE.yaml:CHIPS")
    file = _existing(found[1]).resolve()
    cluster = read_descriptor(file).chips
    ids = [str(chip.id) for chip in cluster] if found[2] is None else _chosen(cluster, found[2])
    suffix = f":{','.join(ids)}" if len(ids) < len(cluster) else ""
    locks = [_lock(settings, f"mock-{file.name}-{n}", f"chip {n} of {file.name}") for n in ids]
    device = Device(
        **_names(settings, f"mock:{file.name}{suffix}"),
        spec=f"mock:{file}{suffix}",
        kind="mock",
        locks=tuple(locks),
        arch=next(chip.arch for chip in cluster if str(chip.id) in ids),
        chips=tuple(ids),
        cluster=file,
    )
    return [device]


def _chosen(cluster: Sequence[ListedChip], text: str) -> list[str]:
    """The ids of the chips of a file that the text names."""
    by_name = {name: chip for chip in cluster for name in (str(chip.id), chip.pci_address)}
    names = [name.strip().lower() for name in text.split(",")]
    if unknown := [name for name in names if name not in by_name]:
        known = format_cores(chip.id for chip in cluster)
        raise ValueError(f"the file has no chip {unknown[0]!r}; its chips are {known}")
    named = [by_name[name] for name in names]
    # ttnn widens a selection from a file to the whole board, so the locks must widen too.
    boards = {chip.board_id for chip in named if (chip.board or "").startswith(TWO_CHIP_BOARDS)}
    return [str(c.id) for c in cluster if c in named or c.board_id in boards - {None}]


def _existing(text: str) -> Path:
    path = Path(text).expanduser().absolute()
    if not path.is_file():
        raise ValueError(f"there is no file {path}")
    return path


def _names(settings: Settings, label: str) -> _Names:
    host = settings.host_name
    return {"name": f"{host}/{label}", "identity": f"{host}/{label}@{settings.data}"}


def _lock(settings: Settings, key: str, subject: str, *, shared: bool = False) -> Lock:
    # Hosts may share a home folder, and with it the data folder.
    name = file_name(f"{settings.host_name}/{key}")
    return Lock(settings.data / "locks" / f"{name}.lock", subject, shared)


_RESOLVERS = {"cpu": _cpu, "tt": _cards, "sim": _simulator, "mock": _mock}


# Choosing chips by what follows `tt:`. A choice that finds none raises `ValueError`.


def _named_chips(text: str) -> list[Chip]:
    present = _present()
    chips = sorted(_named(name.strip().lower(), present) for name in text.split(","))
    if len(set(chips)) < len(chips):
        raise ValueError("a chip is named twice")
    if len({chip.arch for chip in chips}) > 1:
        raise ValueError("the chips of a mesh must be of one architecture")
    return chips


def _granted_chips() -> list[Chip]:
    """The chips that this process may open, narrowed as ttnn would by `TT_VISIBLE_DEVICES`."""
    errors = {chip: chip.open_error() for chip in _present()}
    chips = [chip for chip, error in errors.items() if not error]
    if not chips:
        raise ValueError(f"no chip can be opened: {next(iter(errors.values()))}")
    visible = os.environ.get("TT_VISIBLE_DEVICES")
    if visible is not None:
        names = [name.strip().lower() for name in visible.split(",")]
        chips = [chip for place, chip in enumerate(chips) if _is_visible(chip, place, names)]
        if not chips:
            raise ValueError(f"TT_VISIBLE_DEVICES={visible!r} leaves no chip")
    supported = [chip for chip in chips if chip.arch]
    if not supported:
        raise ValueError("no chip is a Wormhole or a Blackhole")
    return supported


def _is_visible(chip: Chip, place: int, names: Sequence[str]) -> bool:
    """A number there is a place in the order of addresses, unlike the number of `tt:N`."""
    return any(
        int(name) == place if name.isdecimal() else bool(name) and name in chip.address
        for name in names
    )


def _present() -> list[Chip]:
    chips = sysfs.chips()
    if not chips:
        raise ValueError("the driver lists no Tenstorrent chip; `ttbench doctor` says more")
    return chips


def _named(name: str, present: Sequence[Chip]) -> Chip:
    address = f"0000:{name}" if _SHORT_ADDRESS.fullmatch(name) else name
    for chip in present:
        if address in (chip.address, str(chip.number)):
            if not chip.arch:
                raise ValueError(f"chip {chip.address} is neither a Wormhole nor a Blackhole")
            return chip
    known = ", ".join(f"tt:{chip.address} (tt:{chip.number})" for chip in present)
    raise ValueError(f"there is no chip {name!r}; this host has {known}")
