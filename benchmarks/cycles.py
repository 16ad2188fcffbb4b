"""Cycles an element of the Spatter kernels on a simulated Blackhole, beside a plain kernel's.

It uses ttsim if TTBENCH_TTSIM names its library, and else Wolfpine, which counts the same cycles
more slowly. Both count the instructions that a core issues, so load on the host changes nothing,
and the figures say nothing of DRAM or the NoC on a card. Every run is verified.
"""

import os
import sys
import tempfile
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from benchmarks.support.tables import print_table
from ttbench.settings import Settings
from ttbench_backend.protocol import OpenRequest
from ttbench_worker.devices import environment
from ttbench_worker.devices.specs import resolve
from ttbench_worker.doctor import simulator_problem
from ttbench_worker.executor.supervisor import spatter_request

ELEMENTS = 4096
KERNELS = ("gather", "scatter", "gs", "multigather", "multiscatter")
WIDE = np.random.default_rng(0).choice(2**18, ELEMENTS, replace=False).tolist()

# A name, the pattern, its options, and a target for each kernel that has one.
PATTERNS = [
    ("`UNIFORM:8:4`", list(range(0, 32, 4)), {}, (7, 10, 15, None, None)),
    ("Random, 256 indices over 2 MiB", WIDE[:256], {}, (20, 24, None, None, None)),
    ("Random, 4,096 indices, count 1", WIDE, {}, (20, 24, None, 25, 25)),
    ("`UNIFORM:8:1`, coalesced", list(range(8)), {"coalesce": True}, (1.5, 1.5, 3, None, None)),
]


def case_of(kernel, pattern, elements):
    case = {"kernel": kernel, "count": elements // len(pattern)}
    if kernel == "gs":
        return case | {"pattern_gather": pattern, "pattern_scatter": pattern}
    if kernel.startswith("multi"):
        case[f"pattern_{kernel.removeprefix('multi')}"] = list(range(len(pattern)))
    return case | {"pattern": pattern}


def unlike_cases():
    """Above, gs has the same pattern twice and an inner pattern counts up, which costs least."""
    rng = np.random.default_rng(1)

    def gs(gather, scatter):
        return case_of("gs", list(gather), ELEMENTS) | {"pattern_scatter": list(scatter)}

    def multigather(outer_length):
        outer = rng.choice(2**18, outer_length, replace=False).tolist()
        inner = rng.choice(outer_length, ELEMENTS, replace=False).tolist()
        return case_of("multigather", WIDE, ELEMENTS) | {"pattern": outer, "pattern_gather": inner}

    coalesced = {"coalesce": True}
    return [
        ("`UNIFORM:8:1` to `UNIFORM:8:4`", gs(range(8), range(0, 32, 4)), {}),
        ("`UNIFORM:8:4` to the same plus 1", gs(range(0, 32, 4), range(1, 33, 4)), {}),
        ("`UNIFORM:8:1` to the same plus 1, coalesced", gs(range(8), range(1, 9)), coalesced),
        ("4,096 random indices to the same reversed", gs(WIDE, WIDE[::-1]), {}),
        ("4,096 random inner indices, of 4,096 outer", multigather(ELEMENTS), {}),
        ("4,096 random inner indices, of 65,536 outer", multigather(16 * ELEMENTS), {}),
    ]


def open_chip(folder):
    """Here, not in an executor, as the plain kernel is no kind of job."""
    library = os.environ.get("TTBENCH_TTSIM")
    if not library:
        print("not found: ttsim (set TTBENCH_TTSIM to Blackhole's libttsim.so); using Wolfpine\n")
    (device,) = resolve(f"sim:{library or 'blackhole'}", Settings(data=folder))
    ttnn_folder = Path(find_spec("ttnn").origin).parent
    os.environ |= environment.for_device(device, {}, library=ttnn_folder, cache=folder, logs=folder)
    os.environ |= {"WOLFPINE_PYTHON": sys.executable, "TT_LOGGER_LEVEL": "error"}

    from ttbench_backend.tenstorrent.chip import Chip  # ttnn reads the environment on import

    return Chip(
        OpenRequest(
            backend="tenstorrent", fidelity="simulated", card=device.card, cache_folder=folder
        )
    )


def report(chip):
    from benchmarks.support.plain_spatter import plain_cycles
    from ttbench_backend.tenstorrent.spatter import runner

    def tuned_cycles(case, **options):
        outcome = runner.run(chip, spatter_request(case, chip.description, {"cores": 1} | options))
        return outcome.device_cycles if outcome.verified else sys.exit(outcome.error)

    rows = []
    for name, pattern, options, targets in PATTERNS:
        for kernel, target in zip(KERNELS, targets, strict=True):
            case = case_of(kernel, pattern, ELEMENTS)
            tuned = tuned_cycles(case, **options) / ELEMENTS
            plain = plain_cycles(chip, spatter_request(case, chip.description, {})) / ELEMENTS
            figures = f"{tuned:.2f}", str(target or ""), f"{plain:.1f}", f"{plain / tuned:.1f}"
            rows.append([name, kernel, *figures])
    print(f"Cycles an element: one core, packed, {ELEMENTS:,} elements, {chip.description.card}.\n")
    print_table(["Pattern", "Kernel", "ttbench", "Target", "Plain kernel", "Plain / ttbench"], rows)

    rows = [
        [name, case["kernel"], f"{tuned_cycles(case, **options) / ELEMENTS:.2f}"]
        for name, case, options in unlike_cases()
    ]
    print("Cycles an element, where a kernel's two patterns are less alike.\n")
    print_table(["Patterns", "Kernel", "ttbench"], rows)

    rows = []
    for kernel in KERNELS:
        case = case_of(kernel, PATTERNS[0][1], 4 * ELEMENTS)
        one, eight = tuned_cycles(case), tuned_cycles(case, cores=8)
        target = "7" if kernel in KERNELS[:2] else ""
        rows.append([kernel, f"{one:,}", f"{eight:,}", f"{one / eight:.2f}", target])
    print(f"Cycles for {4 * ELEMENTS:,} elements of `UNIFORM:8:4`.\n")
    print_table(["Kernel", "1 core", "8 cores", "Times as fast", "Target"], rows)


def main():
    if problem := simulator_problem():
        print(f"not found: a simulated chip ({problem})")
        return
    with tempfile.TemporaryDirectory() as folder, closing(open_chip(Path(folder))) as chip:
        report(chip)


if __name__ == "__main__":
    main()
