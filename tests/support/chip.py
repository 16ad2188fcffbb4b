"""Simulated chips for the Tenstorrent backend's tests, and cases to run on them."""

import os
import random
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support.needs import need_simulator
from ttbench.settings import Settings
from ttbench_worker.devices.specs import resolve
from ttbench_worker.executor.supervisor import (
    ExecutorSupervisor,
    SupervisorOptions,
    spatter_request,
)

KERNELS = ("gather", "scatter", "gs", "multigather", "multiscatter")
_ALTERED = Path(__file__).with_name("altered_backend.py")
_REDIRECT = f"""
import sys
from importlib.util import spec_from_file_location

class Redirect:
    def find_spec(name, path, target=None):
        if name == "ttbench_backend.tenstorrent.device":
            return spec_from_file_location(name, {str(_ALTERED)!r})

sys.meta_path.insert(0, Redirect)
"""


class Simulated:
    """A chip in an executor, held as a worker holds it."""

    def __init__(self, spec, folder):
        need_simulator()
        settings = Settings(data=folder)
        (device,) = resolve(spec, settings)
        self.supervisor = ExecutorSupervisor(device, settings, SupervisorOptions())

    def request(self, case, *, alter=None, **options):
        request = spatter_request(case, self.supervisor.open(), {"cores": 1} | options)
        return replace(request, options=request.options | {"alter": alter})

    def run(self, case, **options):
        return self.supervisor.run(self.request(case, **options), timeout_s=280)


@contextmanager
def simulated(spec, folder):
    chip = Simulated(spec, folder)
    try:
        yield chip
    finally:
        chip.supervisor.release()


@contextmanager
def altered(spec, folder):
    """A chip whose executor runs altered_backend.py."""
    (folder / "sitecustomize.py").write_text(_REDIRECT)
    with pytest.MonkeyPatch.context() as patch, simulated(spec, folder) as chip:
        patch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
        yield chip


def random_case(seed, *, cores, moves):
    """A case of at most `moves` elements, and its options. The kernel goes round with the seed."""
    rng = random.Random(seed)
    kernel = KERNELS[seed % len(KERNELS)]
    length = min(moves, rng.choice([1, 2, 3, 7, 8, 8, 8, 9, 16, 37, rng.randint(1, moves)]))
    count = rng.choice([1, 2, 3, rng.randint(1, moves), moves]) % (moves // length) + 1
    case = {"kernel": kernel, "count": count, "nruns": 1}
    if kernel == "gs":
        for side in ("gather", "scatter"):
            case[f"pattern_{side}"] = _random_pattern(rng, length)
            case[f"delta_{side}"] = _random_delta(rng, length)
    else:
        case["pattern"] = _random_pattern(rng, length)
        case["delta"] = _random_delta(rng, length)
        case["wrap"] = rng.choice([1, 1, 2, 3, count, count + 2, rng.randint(1, count)])
    if kernel.startswith("multi"):
        outer = rng.choice([length, rng.randint(1, 2 * length)])
        case["pattern"] = _random_pattern(rng, outer)
        inner = [index % outer for index in _random_pattern(rng, length)]
        case[f"pattern_{kernel.removeprefix('multi')}"] = inner
    options = {
        "layout": rng.choice(["packed", "packed", "slot"]),
        "coalesce": rng.random() < 0.5,
        "atomic_writes": rng.random() < 0.4,
        "cores": rng.choice(cores),
    }
    return case, options


def _random_pattern(rng, length):
    """Runs of neighbours, strides, or indices at random. Narrow ones are sure to repeat some."""
    if rng.random() < 0.4:
        start, stride = rng.randrange(10), rng.choice([1, 1, 2, 5])
        return [start + stride * k for k in range(length)]
    width, longest = rng.choice([4, 40, 3000]), rng.choice([1, 1, 12])
    pattern = []
    while len(pattern) < length:
        start = rng.randrange(width)
        pattern += range(start, start + rng.randint(1, longest))
    return pattern[:length]


def _random_delta(rng, length):
    return rng.choice([0, 1, 3, 8, length, 61, 500])
