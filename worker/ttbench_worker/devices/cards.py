"""Choosing chips by what follows `tt:`. A choice that finds none raises `ValueError`."""

import os
import re
from collections.abc import Sequence

from ttbench_worker.devices import sysfs
from ttbench_worker.devices.sysfs import Chip

_SHORT_ADDRESS = re.compile(r"[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")  # as lspci prints it


def named_chips(text: str) -> list[Chip]:
    present = _present()
    chips = sorted(_named(name.strip().lower(), present) for name in text.split(","))
    if len(set(chips)) < len(chips):
        raise ValueError("a chip is named twice")
    if len({chip.arch for chip in chips}) > 1:
        raise ValueError("the chips of a mesh must be of one architecture")
    return chips


def granted_chips() -> list[Chip]:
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
