"""A cluster that spans hosts, from one descriptor file for each.

A descriptor does not name its host, and each numbers its chips from 0. Only the chips' unique ids
say that two files are of one host, or that a cable joins them.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from ttbench.errors import InvalidInput, TooLarge
from ttbench.models.topology import Topology
from ttbench.text import displayable
from ttbench.topology.descriptor import MAX_BYTES, Descriptor, load, topology_of
from ttbench.topology.merge import Report, merge

_MAX_NAME = 200
_FIRST_KEY = re.compile(rb"^arch *:", re.MULTILINE)


def join(files: Sequence[Report]) -> tuple[Topology, Descriptor]:
    """Where files disagree, the earlier is believed. A file's `host` is empty if it has no name."""
    if len(files) == 1:
        return _alone(files[0]), files[0].descriptor
    named = [_file(name_of(file), file.descriptor) for file in files]
    merged = merge(named, rank=lambda file, chip: (_in_counting_order(file.host), file.host, chip))
    topology = merged.topology()
    topology.outside_links.sort(key=lambda link: (link.chip, link.channel))
    for chip, number in zip(topology.chips, merged.own_numbers, strict=True):
        chip.id_in_file = number
    return topology, merged.descriptor


def _alone(file: Report) -> Topology:
    """Its chips keep their numbers."""
    topology = topology_of(file.descriptor)
    if file.host:
        topology.hosts = [file.host]
        for chip in topology.chips:
            chip.host, chip.id_in_file = file.host, chip.id
    return topology


def name_of(file: Report) -> str:
    """Its host's name, or else one that does not depend on the other files."""
    return file.host or f"host-{min(file.unique_ids, default=0):X}"


def check_name(host: str, field: str = "host") -> str:
    if not host.strip() or len(host) > _MAX_NAME or not host.isprintable():
        raise InvalidInput(f"a name needs 1 to {_MAX_NAME} printable characters", field=field)
    return host


def _file(host: str, descriptor: Descriptor) -> Report:
    return Report(device=host, host=host, descriptor=descriptor)


def _in_counting_order(name: str) -> list[str | int]:
    """So that rank-2 comes before rank-10."""
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"([0-9]+)", name))]


# Files on disk.


def read_files(paths: Sequence[Path], hosts: Sequence[str] = ()) -> dict[Path, Report]:
    """Each host's file, once. Without `hosts`, several files name their hosts by their paths."""
    if hosts and not len(hosts) == len(set(hosts)) == len(paths):
        raise InvalidInput("give each file a name of its own, or give none", field="host")
    given = [check_name(host) for host in hosts] or [""] * len(paths)
    files: dict[Path, Report] = {}
    for path, host in zip(paths, given, strict=True):
        file = _file(host, _read(path, say_which=len(paths) > 1))
        if file in files.values():
            continue
        if path in files:
            raise InvalidInput(f"{displayable(str(path))} cannot describe two hosts")
        for earlier, other in files.items():
            if shared := file.unique_ids & other.unique_ids:
                both = displayable(f"{earlier} and {path}")
                raise InvalidInput(
                    f"{both} both have the chip {min(shared):016X}: give one file for each host"
                )
        files[path] = file
    if hosts or len(files) == 1:
        return files
    names = names_from(list(files))
    return {path: _file(names[path], file.descriptor) for path, file in files.items()}


def names_from(paths: Sequence[Path]) -> dict[Path, str]:
    """The files' names if they differ, else their folders' names, else their paths."""
    options = (
        [path.stem for path in paths],
        [path.absolute().parent.name for path in paths],
        [str(path) for path in paths],
    )
    for option in options:
        names = [
            "".join(c if c.isprintable() else "?" for c in each)[-_MAX_NAME:] for each in option
        ]
        if len(set(names)) == len(paths) and all(name.strip() for name in names):
            return dict(zip(paths, names, strict=True))
    raise InvalidInput("the files' paths do not tell their hosts apart: name them", field="host")


def _read(path: Path, *, say_which: bool) -> Descriptor:
    with path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    try:
        if len(_FIRST_KEY.findall(data)) > 1:  # YAML would keep only the last of them
            raise InvalidInput("the file holds several descriptors: give one file for each host")
        return load(data)
    except (InvalidInput, TooLarge) as error:
        if not say_which:
            raise
        raise type(error)(f"{displayable(str(path))}: {error}") from None


# The files that a service keeps.


def with_file(
    stored: Sequence[Report], given: Descriptor, host: str | None, label: str | None
) -> list[Report]:
    """The files to keep once `given` is set, newest first.

    `host` says whose file it is. Without it the chips say so, and `label` names a new host.
    """
    new = _file(host or "", given)
    if not host and (earlier := _earlier_version(stored, new)):
        new, stored = _file(earlier.host, given), [file for file in stored if file is not earlier]
    kept = [file for file in stored if not _gives_way(file, new)]
    is_one_host = new.host and (kept or not stored)  # and not a file that covers them all
    is_part = is_one_host or new.far_ids or any(new.is_cabled_to(file) for file in kept)
    if not (host or is_part):
        return [_file("", given)]  # it stands for all the cards
    if not new.host:
        new = _file(_unused(label or name_of(new), {name_of(file) for file in kept}), given)
    return [new, *kept]


def _earlier_version(stored: Sequence[Report], new: Report) -> Report | None:
    """The file that is most like it. A card that moved does not make two hosts one."""

    def shared(file: Report) -> int:
        return len(file.unique_ids & new.unique_ids)

    for file in sorted(stored, key=shared, reverse=True):
        smaller = min(len(file.unique_ids), len(new.unique_ids))
        if file.descriptor == new.descriptor or 2 * shared(file) >= smaller > 0:
            return file
    return None


def _gives_way(old: Report, new: Report) -> bool:
    has_no_chip_left = bool(old.unique_ids) and old.unique_ids <= new.unique_ids
    stood_for_all_cards = not (old.host or old.far_ids or old.is_cabled_to(new))
    return name_of(old) == new.host or has_no_chip_left or stood_for_all_cards


def _unused(name: str, taken: set[str]) -> str:
    free, number = name, 1
    while free in taken:
        number += 1
        free = f"{name[: _MAX_NAME - 8]}~{number}"
    return free
