"""Counting the cycles of ttnn's own ops, from what `stamps.h` leaves in each core's L1.

A card's kernels stamp only on the cores that the host has armed. A simulator's always do, because
Wolfpine takes long to build each core that the host writes to. There, arming a core makes its
kernels wait for a common start: firmware polls for work, so they would start some cycles apart,
and differently each time.
"""

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import ttnn
from numpy.typing import NDArray

from ttbench_backend.protocol import STAMPS_SWITCH, OpenRequest
from ttbench_backend.tenstorrent import stamped_root
from ttbench_backend.tenstorrent.stamped_root import (
    ARMED,
    HEAD_WORDS,
    MAX_PROGRAMS,
    PERIOD,
    RECORD_WORDS,
    RISCS,
    NoCycles,
)

_CARD_RUNS = 5
_TRIES_TO_ALIGN = 16
_LEAST_DELAY = 32  # cycles, in which a kernel gets from its stamp to its wait
_MOST_WOLFPINE_WAITS = 1_000_000  # cycles, over all kernels: about a minute of simulating
_DELAY = 1  # its place in a record

Words = NDArray[np.uint32]


class Core(NamedTuple):
    chip: tuple[int, int]  # its row and column in the mesh
    x: int
    y: int


class Stamp(NamedTuple):
    """One run of one kernel. Its times are by its own core's clock."""

    core: Core
    risc: int
    turn: int  # how many programs this RISC-V had run before it, in the same call
    program: int
    arrival: int
    start: int  # later than the arrival only if it waited for a common start
    end: int


class Count(NamedTuple):
    cycles: int
    cores: int


def total(stamps: Iterable[Stamp]) -> Count:
    """Each program takes as long as its slowest core, and each chip as long as all its programs.

    Only times of one core are subtracted, as a card's cores do not share a clock.
    """
    of_chip: dict[tuple[int, int], int] = defaultdict(int)
    cores = set()
    for program in _programs(stamps):
        of_core = defaultdict(list)
        for stamp in program:
            of_core[stamp.core].append(stamp)
        of_chip[program[0].core.chip] += max(
            max(each.end for each in own) - min(each.start for each in own)
            for own in of_core.values()
        )
        cores |= set(of_core)
    if not cores:
        raise NoCycles("the op ran no kernel that stamps the clock")
    return Count(max(of_chip.values()), len(cores))


def _programs(stamps: Iterable[Stamp]) -> list[list[Stamp]]:
    found = defaultdict(list)
    for stamp in stamps:
        found[stamp.core.chip, stamp.program].append(stamp)
    for program in found.values():
        if len({(each.core, each.risc) for each in program}) < len(program):
            raise NoCycles("this build of ttnn does not number an op's programs")
    return list(found.values())


def overlapping(program: Iterable[Stamp]) -> list[list[Stamp]]:
    """A simulated program's kernels in groups, each of which ended before the next one's cores
    began. No kernel can have waited for one of another group."""
    of_core = defaultdict(list)
    for stamp in sorted(program, key=lambda each: each.arrival):
        of_core[stamp.core].append(stamp)
    groups: list[list[Stamp]] = []
    end = -1
    for own in of_core.values():
        if own[0].arrival > end:
            groups.append([])
        groups[-1] += own
        end = max(end, *(each.end for each in own))
    return groups


@dataclass(frozen=True, kw_only=True)
class Stamping:
    """How this process's kernels were compiled."""

    simulated: bool = False
    on_wolfpine: bool = False
    addresses: Mapping[str, int] = field(default_factory=dict)  # by architecture
    problem: str | None = None  # why they have no stamps

    @classmethod
    def start(cls, opening: OpenRequest) -> "Stamping":
        """Call this once, before ttnn opens a device."""
        simulated = opening.fidelity == "simulated"
        installed = stamped_root.metal_root(Path(ttnn.__file__).resolve().parent)
        root = Path(os.environ.get("TT_METAL_RUNTIME_ROOT") or installed).absolute()
        try:
            _require_use(opening)
            addresses = stamped_root.use(root, Path(opening.cache_folder), simulated=simulated)
        except NoCycles as problem:
            return cls(problem=str(problem))
        return cls(simulated=simulated, on_wolfpine=opening.card == "wolfpine", addresses=addresses)


def _require_use(opening: OpenRequest) -> None:
    if opening.fidelity == "mock":
        raise NoCycles("a mock runs no kernels")
    if os.environ.get(STAMPS_SWITCH, "").lower() in ("off", "0", "false"):
        raise NoCycles(f"the worker has {STAMPS_SWITCH}=off")
    for name in ("TT_METAL_DEVICE_PROFILER", "TT_METAL_STREAMING_PROFILER"):
        if os.environ.get(name, "0") != "0":
            raise NoCycles(f"{name} is set, and that profiler needs the same L1")
    if not hasattr(getattr(ttnn._ttnn.multi_device, "experimental", None), "read_core_l1"):
        raise NoCycles("this build of ttnn has no read_core_l1")


def digest() -> str:
    return hashlib.sha256(stamped_root.HEADER.read_bytes()).hexdigest()[:12]


class CycleCounter:
    """The cycles of one case. Its first call runs inside `warming_up`, and `count` makes more."""

    def __init__(self, stamping: Stamping, mesh: ttnn.MeshDevice, arch: str) -> None:
        self._mesh, self._simulated, self._problem = mesh, stamping.simulated, stamping.problem
        self._on_wolfpine = stamping.on_wolfpine
        self._address = stamping.addresses.get(arch, 0)
        if not (self._address or self._problem):
            self._problem = f"ttbench has no stamps for {arch}"
        grid, (rows, columns) = mesh.compute_with_storage_grid_size(), mesh.shape
        chips = product(range(rows), range(columns))
        self._cores = [Core(*each) for each in product(chips, range(grid.x), range(grid.y))]
        self._seen: list[Stamp] = []

    @contextmanager
    def warming_up(self) -> Iterator[None]:
        """On a simulator, this call shows which cores the op uses, and when each starts."""
        before = None
        with self._noting_a_problem():
            if self._simulated and not self._problem:
                before = self._counts()
            elif not self._problem:
                self._disarm(self._cores)  # an executor may have been killed while it counted
        yield
        if before is not None:
            with self._noting_a_problem():
                self._seen = self._stamps_since(before)

    def count(self, call: Callable[[], object], runs: int) -> Count:
        """On a card, the least of a few calls. Raises `NoCycles`."""
        if self._problem:
            raise NoCycles(self._problem)
        if self._simulated:
            return self._count_aligned(call)
        arming = dict.fromkeys(self._cores, _armed(0))
        return min(total(self._run(call, arming)) for _ in range(min(runs, _CARD_RUNS)))

    @contextmanager
    def _noting_a_problem(self) -> Iterator[None]:
        try:
            yield
        except NoCycles as problem:
            self._problem = str(problem)

    def _count_aligned(self, call: Callable[[], object]) -> Count:
        """Each kernel waits as long as it was early in the call before, then until a period ends.

        Kernels that reach the end of one may start a period apart. The next try shifts them all.
        """
        seen = self._seen
        total(seen)  # with no kernel, there is nothing to call again for
        for attempt in range(_TRIES_TO_ALIGN):
            arming = {core: _armed(MAX_PROGRAMS) for core in {each.core for each in seen}}
            shift, waits = _LEAST_DELAY + attempt * (PERIOD * 3 // 8 + 1) % PERIOD, 0
            for group in self._groups(seen):
                last = max(each.arrival for each in group)
                for each in group:
                    records = arming[each.core][HEAD_WORDS:].reshape(-1, RISCS, RECORD_WORDS)
                    records[each.turn, each.risc, _DELAY] = last - each.arrival + shift
                    waits += last - each.arrival
            if self._on_wolfpine and waits > _MOST_WOLFPINE_WAITS:
                raise NoCycles("Wolfpine takes too long to start so many cores together; use ttsim")
            seen = self._run(call, arming)
            if all(len({each.start for each in group}) == 1 for group in self._groups(seen)):
                return total(seen)
        raise NoCycles("the simulator did not start the op's kernels together")

    def _groups(self, stamps: Iterable[Stamp]) -> list[list[Stamp]]:
        """The kernels to start together. Wolfpine starts cores thousands of cycles apart, and is
        slow to simulate a wait, so there only cores that may depend on each other wait."""
        programs = _programs(stamps)
        if not self._on_wolfpine:
            return programs
        return [group for program in programs for group in overlapping(program)]

    def _run(self, call: Callable[[], object], arming: Mapping[Core, Words]) -> list[Stamp]:
        ttnn.synchronize_device(self._mesh)
        try:
            for core, words in arming.items():
                self._write(core, words.tolist())
            before = self._counts()  # reading also makes sure that those writes have landed
            call()
            return self._stamps_since(before)
        finally:
            self._disarm(arming)

    def _disarm(self, cores: Iterable[Core]) -> None:
        for core in cores:
            self._write(core, [0])

    def _counts(self) -> dict[Core, Words]:
        ttnn.synchronize_device(self._mesh)
        return {core: self._read(core, 1, RISCS) for core in self._cores}

    def _stamps_since(self, before: Mapping[Core, Words]) -> list[Stamp]:
        return [
            stamp
            for core, counts in self._counts().items()
            if (added := counts - before[core]).any()
            for stamp in self._stamps(core, before[core].tolist(), added.tolist())
        ]

    def _stamps(self, core: Core, firsts: list[int], added: list[int]) -> Iterator[Stamp]:
        if max(added) > MAX_PROGRAMS:
            raise NoCycles(f"the op runs more than {MAX_PROGRAMS} programs on one core")
        slots = {
            (risc, turn): (firsts[risc] + turn) % MAX_PROGRAMS
            for risc in range(RISCS)
            for turn in range(added[risc])
        }
        words = self._read(core, HEAD_WORDS, (max(slots.values()) + 1) * RISCS * RECORD_WORDS)
        records = words.reshape(-1, RISCS, RECORD_WORDS)
        for (risc, turn), slot in slots.items():
            program, _, wait, low, high, end_low, end_high = records[slot, risc].tolist()
            arrival, end = high << 32 | low, end_high << 32 | end_low
            yield Stamp(core, risc, turn, program, arrival, arrival + wait, end)

    def _read(self, core: Core, first: int, words: int) -> Words:
        return np.array(self._access("read_core_l1", core, first, 4 * words), np.uint32)

    def _write(self, core: Core, words: list[int]) -> None:
        self._access("write_core_l1", core, 0, words)

    def _access(self, name: str, core: Core, first: int, argument: int | list[int]) -> Any:
        """ttnn calls these two functions experimental, so their failure is not the case's."""
        place, chip = ttnn.CoreCoord(core.x, core.y), ttnn.MeshCoordinate(*core.chip)
        try:
            function = getattr(ttnn._ttnn.multi_device.experimental, name)
            return function(self._mesh, place, self._address + 4 * first, argument, chip)
        except (AttributeError, TypeError, RuntimeError) as error:
            cause = str(error).strip().partition("\n")[0][:100]
            raise NoCycles(f"ttnn's {name} failed: {cause}") from error


def _armed(programs: int) -> Words:
    """The start of an armed core's area, with no records yet."""
    words = np.zeros(HEAD_WORDS + programs * RISCS * RECORD_WORDS, np.uint32)
    words[0] = ARMED
    return words
