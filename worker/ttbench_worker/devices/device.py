"""A device that a SPEC has been resolved to."""

import hashlib
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ttbench.hardware import BackendName


@dataclass(frozen=True)
class Lock:
    path: Path
    subject: str  # what a refusal names, such as "chip 0000:01:00.0"
    shared: bool = False


@dataclass(frozen=True, kw_only=True)
class Device:
    name: str
    spec: str  # canonical: it resolves to just this device
    identity: str  # the same for every spelling, and different wherever the locks are
    kind: Literal["cpu", "card", "wolfpine", "ttsim", "mock"]
    locks: tuple[Lock, ...]
    card: str | None = None
    arch: str | None = None
    chips: tuple[str, ...] = ()  # PCI addresses, or the chip ids of `cluster`
    library: Path | None = None  # ttsim's
    cluster: Path | None = None  # the file that describes a mock's chips, or a simulated mesh's
    is_part: bool = False  # whether a simulator has only some chips of `cluster`
    mesh_graph: str | None = None  # describes the mesh of several workers' devices, for ttnn
    cores: tuple[int, ...] = ()  # the host cores that the SPEC names
    aliases: tuple[str, ...] = field(default=(), compare=False)  # other spellings of the SPEC

    @property
    def backend(self) -> BackendName:
        return "cpu" if self.kind == "cpu" else "tenstorrent"

    @property
    def fidelity(self) -> Literal["measured", "simulated", "mock"]:
        if self.kind == "mock":
            return "mock"
        return "measured" if self.kind in ("cpu", "card") else "simulated"

    @property
    def use_locks(self) -> tuple[Lock, ...]:
        """Held while a chip is in use. A worker keeps `locks` for life, but gives these up when
        another worker is to open its chip as part of a mesh."""
        can_join = self.kind == "card" or self.is_part
        return tuple(
            Lock(lock.path.with_suffix(".use"), lock.subject) for lock in self.locks if can_join
        )

    @property
    def most_chips(self) -> int:
        """How many chips a pinned executor can see. An n300's second has no PCI address."""
        remote = self.kind == "card" and self.card in ("n300", None)
        return max(len(self.chips), 1) * (2 if remote else 1)


def file_name(name: str) -> str:
    """A short name for a file that is readable, and still different for every `name`."""
    readable = re.sub(r"[^A-Za-z0-9.]+", "-", name)[:80].strip(".-")
    return f"{readable}-{hashlib.sha256(os.fsencode(name)).hexdigest()[:8]}"
