"""The real Spatter runner, in a real executor, with something altered for one request.

A request's `alter` option names a function below. For `run` it is given a `MonkeyPatch`, and for
`check` it gives the answer.
"""

import time
from dataclasses import replace
from itertools import product
from types import SimpleNamespace

import numpy as np
import ttnn
from pytest import MonkeyPatch

from ttbench.spatter.workload import Workload
from ttbench_backend.tenstorrent.chip import Chip
from ttbench_backend.tenstorrent.spatter import dram, launch, program, runner
from ttbench_backend.tenstorrent.spatter.dram import choose_paging
from ttbench_backend.tenstorrent.spatter.runner import Case

# One faulty kernel serves every test, as each takes seconds to compile. The pattern's length picks
# the fault, which strikes iteration 2.
_FAULTY_SWEEP = """
template <class Way>
uint32_t sweep(const Side& side, uint32_t first, uint32_t iterations) {
    enum { WRONG_INDEX = 4, SKIPPED_ELEMENT, SKIPPED_ITERATION, SKIPPED_BUT_COUNTED };
    uint32_t moved = 0;
    for (uint32_t i = 0; i < iterations; i++) {
        const uint32_t fault = first + i == 2 ? side.columns : 0;
        Side one = side;
        one.slots += i % side.rows * side.columns * Way::SLOT;
        one.entry_count -= fault == SKIPPED_ELEMENT;
        const_cast<Entry&>(side.entries[2]).index += fault == WRONG_INDEX;
        if (fault == SKIPPED_BUT_COUNTED) {
            moved += side.columns;
        } else if (fault != SKIPPED_ITERATION) {
            moved += real_sweep<Way>(one, first + i, 1);
        }
        const_cast<Entry&>(side.entries[2]).index -= fault == WRONG_INDEX;
    }
    return moved;
}
"""


def faulty_kernel(patch, _chip):
    _edit_kernel(patch, "uint32_t sweep(", "uint32_t real_sweep(")
    _edit_kernel(patch, "class Worker {", _FAULTY_SWEEP + "class Worker {")


def wrong_index(patch, _chip):
    cut_pattern = launch.cut_pattern

    def cut_wrongly(stored, indices, columns, coalesce):
        return cut_pattern(np.append(stored[:-1], stored[0]), indices, columns, coalesce=coalesce)

    patch.setattr(launch, "cut_pattern", cut_wrongly)


def stale_source(patch, _chip):
    """The source is allocated and never filled, so it holds what the job before left there."""

    def allocate_only(self, chip, elements, stride, poison, fill=None):
        (_allocate if fill else fill_as_usual)(self, chip, elements, stride, poison)

    fill_as_usual = dram.Array.__init__
    patch.setattr(dram.Array, "__init__", allocate_only)


def stale_output(patch, _chip):
    """The report and the output of the job before are read in place of this job's."""
    patch.setattr(launch.Launch, "run", lambda _self: None)
    patch.setattr(dram, "_upload", lambda pages, device: _unwritten(pages.shape, device))


def stray_write(patch, _chip):
    """Each transfer is twice as long as it should be, so it spoils its neighbour."""
    _edit_kernel(patch, "return elements * ELEMENT;", "return 2 * elements * ELEMENT;")


def as_on_a_card(patch, chip):
    patch.setattr(chip, "description", replace(chip.description, fidelity="measured"))


def watching_uploads(patch, chip):
    """Reading the clock fails unless the device has been waited for since the last upload."""
    as_on_a_card(patch, chip)
    upload, synchronize, pending = dram._upload, ttnn.synchronize_device, []

    def clock():
        assert not pending, "the clock was read while an upload could be under way"
        return time.perf_counter()

    patch.setattr(dram, "_upload", lambda *args: pending.append(1) or upload(*args))
    patch.setattr(ttnn, "synchronize_device", lambda *args: pending.clear() or synchronize(*args))
    patch.setattr(runner, "time", SimpleNamespace(perf_counter=clock))


def evicted_after_warm_up(patch, chip):
    as_on_a_card(patch, chip)
    time_runs = runner._time_runs

    def evict_and_time(*arguments):
        chip.device.clear_program_cache()
        return time_runs(*arguments)

    patch.setattr(runner, "_time_runs", evict_and_time)


def with_full_caches(patch, chip):
    patch.setattr("ttbench_backend.tenstorrent.chip.MAX_PROGRAMS", 1)
    chip.trim_caches()


def with_a_crowded_small_region(_patch, chip):
    core = ttnn.num_cores_to_corerangeset(1, ttnn.CoreCoord(1, 1))
    shard = ttnn.ShardSpec(core, [1, 3072], ttnn.ShardOrientation.ROW_MAJOR)
    sharding = ttnn.TensorMemoryLayout.HEIGHT_SHARDED
    small = ttnn.MemoryConfig(sharding, ttnn.BufferType.L1_SMALL, shard)
    held = ttnn.empty([1, 3072], ttnn.uint32, ttnn.ROW_MAJOR_LAYOUT, chip.device, small)
    chip.trim_caches()
    held.deallocate()


def l1_sizes(chip, _request):
    kinds = (ttnn.BufferType.L1, ttnn.BufferType.L1_SMALL)
    return {k.name: ttnn.get_memory_view(chip.device, k).total_bytes_per_bank for k in kinds}


def fabrics(chip, request):
    """What the chip would choose for the whole, and for a row, if it were that Galaxy."""
    galaxy = replace(chip.description, mesh=(8, 4), cluster=request.options["cluster"])
    with MonkeyPatch.context() as patch:
        patch.setattr(chip, "description", galaxy)
        return {"fabrics": [chip._fabric_for(each, False).name for each in [(8, 4), (1, 4)]]}


def weighed_and_not_run(chip, request):
    """The DRAM that each launch of the case takes, by ttnn's allocator."""
    case, taken = Case(chip, request), []
    first_chunk = range(case.workload.count)[: case.chunk_rows]
    for prepare in (case.launch, lambda: case.launch_unwrapped(first_chunk)):
        held = prepare()
        view = ttnn.get_memory_view(chip.device, ttnn.BufferType.DRAM)
        taken.append(view.num_banks * view.total_bytes_allocated_per_bank)
        del held
    return {"taken": taken}


def _edit_kernel(patch, old, new):
    source = program.kernel_source()
    assert source.count(old) == 1, f"the kernel no longer has {old!r}"
    patch.setattr(program, "kernel_source", lambda: source.replace(old, new))


def _unwritten(shape, device):
    return ttnn.allocate_tensor_on_device(
        ttnn.Shape(list(shape)), ttnn.uint32, ttnn.ROW_MAJOR_LAYOUT, device, ttnn.DRAM_MEMORY_CONFIG
    )


def _allocate(array, chip, elements, stride, _poison):
    facts = chip.description
    paging = choose_paging(elements, stride, facts.dram_banks, facts.dram_alignment)
    array.tensor = _unwritten((paging.pages, paging.page_elements * stride // 4), chip.device)
    array.arguments = [array.tensor.buffer_address(), paging.page_elements, paging.reciprocal]


def _read_element(chip, array, index):
    """By ttnn's own addressing, in which the kernel has no part."""
    page, place = divmod(index, array.arguments[1])
    row = ttnn.slice(array.tensor, [page, 0], [page + 1, array.tensor.shape[1]])
    return int(dram._download(row).view(np.uint64)[0, place])


def scatter_and_gather_unfilled(chip, request):
    """Scatters 1, 2, 3... into an array too large to fill, and reads them back in two ways."""
    workload = Workload.from_config(request.config, request.blobs)
    values = np.arange(1, workload.count * workload.length + 1, dtype=np.uint64)
    poison = np.uint64(0)

    def run(kernel, source):
        variant = program.Variant.of(kernel, request.options, chip.description)
        ready = launch.Launch(chip, variant, replace(workload, kernel=kernel), source, poison)
        ready.run()
        return ready

    with MonkeyPatch.context() as patch:
        patch.setattr(dram.Array, "__init__", _allocate)
        array = run("scatter", values)._write.array
    gathered = [
        int(value)
        for share, page in run("gather", array).read_tiles()
        for value in page[: len(share.iterations) * len(share.elements)]
    ]
    moves = product(range(workload.count), workload.pattern.tolist())
    found = [_read_element(chip, array, index + workload.delta * i) for i, index in moves]
    return {"found": found, "gathered": gathered}


class Altered:
    def __init__(self, opening):
        self.chip = Chip(opening)
        self.close = self.chip.close

    def describe(self):
        return self.chip.description

    def run(self, request):
        with MonkeyPatch.context() as patch:
            if name := request.options.get("alter"):
                globals()[name](patch, self.chip)
            return runner.run(self.chip, request)

    def check(self, request):
        return globals()[request.options["alter"]](self.chip, request)


open_device = Altered
